"""What a Ray worker does: one trial, in a fresh process."""

from __future__ import annotations

import itertools
import sys
from pathlib import Path
from typing import Any

from perjoule.core.locations import suite_root
from perjoule.core.run_folder import OK, RunFolder
from perjoule.study.runner import rank_environments, run_trial, stored_result

_ENERGY_KEYS = ("source", "quality", "reasons", "reason_codes")


def _entry(out: Path, status: str, reason: str | None, result: dict[str, Any]) -> dict[str, Any]:
    """Return what the journal keeps of a trial."""
    entry: dict[str, Any] = {"status": status, "reason": reason, "folder": out.name}
    if result:
        entry["energy"] = {name: value for name, value in result["energy"].items() if name in _ENERGY_KEYS}
        entry["devices"] = [{"host": device["host"], "name": device["name"]} for device in result["devices"]]
        entry.update(metrics=result["metrics"], throughput=result.get("throughput"))
    return entry


def attempt(flags: list[str], folder: str, ranks: int, variables: dict[str, str]) -> dict[str, Any]:
    """Run a trial in a folder of its own. One that succeeded while nobody was left to hear of it is not repeated."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    for number in itertools.count(1):
        out = Path(folder, f"try-{number}")
        try:
            out.mkdir()
            break
        except FileExistsError:
            if (earlier := stored_result(RunFolder(out))).get("status") == OK:
                return _entry(out, OK, None, earlier)
    command = [sys.executable, str(suite_root() / "benchmarks/capriccio/train.py"), *flags, "--out", str(out)]
    trial = run_trial(command, RunFolder(out), out / "train.log", rank_environments(ranks, **variables))
    return _entry(out, trial.status, trial.reason, trial.result)
