"""The lines that tell a user's program how its run came out."""

from __future__ import annotations

from typing import Any

from perjoule.core.log import log
from perjoule.core.run_folder import OK, RunFolder
from perjoule.core.secrets import MASK
from perjoule.results.node_energy import node_energy_line
from perjoule.results.steadiness import Throughput

_MASKED = (
    f"a value that looks secret is stored as {MASK}, and runs that differ only in it count as repeats. If it is a "
    "setting, give it another name"
)


def announce(result: dict[str, Any], folder: RunFolder) -> None:
    title = result["description"]["title"]
    if result["status"] == OK:
        log.info(f"{title}: {_figures(result)}")
        if "node" in result["energy"]:
            log.info(node_energy_line(result["energy"]["node"]))
        notes = [*result["notes"], Throughput.of(result["throughput"]).why, *result["energy"]["reasons"][:3]]
        if MASK in f"{result['spec'].get('command')} {result['spec'].get('settings')}":
            notes.append(_MASKED)
        for note in filter(None, notes):
            log.info(f"note: {note}")
    else:
        log.warning(f"{title}: {result['status']}: {result['reason']}")
    log.info(f"run folder: {folder.path}")


def _figures(result: dict[str, Any]) -> str:
    described, figures, energy = result["description"], result["metrics"], result["energy"]
    unit, amount = described["unit"], "energy unknown"
    if "energy_wh" in figures:
        amount = f"{figures['energy_wh']:.4g} Wh ({energy['source']}, {energy['quality']})"
    if figures.get(described["efficiency"]):
        amount += f", {figures[described['efficiency']]:.6g} {unit}/Wh"
    return f"{figures[described['rate']]:.6g} {unit}/s for {figures['window_s']:.4g} s, {amount}"
