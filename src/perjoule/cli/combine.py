"""aux/combine_energy.py: combine the ranks' energy files, counting each sensor once."""

from __future__ import annotations

import sys
from collections import Counter
from pathlib import Path
from typing import Any, Sequence

from perjoule.core.errors import InputError, Parser, exit_code
from perjoule.core.run_folder import RunFolder
from perjoule.results import row
from perjoule.results.combine import combine_files, combine_run
from perjoule.results.node_energy import node_energy_remark
from perjoule.results.node_power import fetch_node_power

_LISTED = 16


def print_result(result: dict[str, Any], output: Path) -> None:
    """Print the `name: value` lines that JUBE's patterns read, and then the energy's parts and the notes."""
    energy = result["energy"]
    print(f"Writing combined energy DataFrame to {output}")
    print(row.lines(row.values_of(result, output)), end="")

    _print_parts("node", list(energy["by_node_wh"].items()))
    _print_parts("device", _devices(energy["sensors"]))
    phases = energy["by_phase"]
    for name, phase in list(phases.items())[:_LISTED]:
        caveat = " (incomplete)" if phase["energy_wh"] is not None and not phase["complete"] else ""
        print(f"  phase {name}: {_amount(phase['energy_wh'])}{caveat}")
    if len(phases) > _LISTED:
        print(f"  ... and {len(phases) - _LISTED} more in result.json")
    if energy["total_wh"] is not None and not energy["complete"]:
        print("warning: the total is incomplete")
    remarks = [result.get("reason"), *result.get("notes", []), *energy["notes"], *energy["reasons"][:_LISTED]]
    for remark in filter(None, [*remarks, node_energy_remark(energy)]):
        print("note:", " ".join(remark.splitlines()))
    if len(energy["reasons"]) > _LISTED:
        print(f"note: {len(energy['reasons']) - _LISTED} more in result.json")


def _devices(sensors: Sequence[dict[str, Any]]) -> list[tuple[str, float | None]]:
    """Return each counted sensor's name and energy.

    Under a device cgroup every task's GPU is its number 0, and only the id tells them apart.
    """
    counted = [(f"{sensor['host']} {sensor['channel']}", sensor) for sensor in sensors if sensor["counted"]]
    uses = Counter(name for name, _ in counted)
    devices = []
    for name, sensor in counted:
        devices.append((f"{name} ({sensor['device']})" if uses[name] > 1 else name, sensor["energy_wh"]))
    return devices


def _print_parts(title: str, parts: list[tuple[str, float | None]]) -> None:
    """Print the parts of the total. The lines add up to the total, so a long list ends with the sum of the rest."""
    rest = [watt_hours for _, watt_hours in parts[_LISTED:]]
    known = [watt_hours for watt_hours in rest if watt_hours is not None]
    listed = parts[:_LISTED]
    if rest:
        listed.append((f"... {len(rest)} more, listed in result.json", sum(known) if known else None))
    for name, watt_hours in listed:
        print(f"  {title} {name}: {_amount(watt_hours)}")


def _amount(watt_hours: float | None) -> str:
    return "unknown" if watt_hours is None else f"{watt_hours:.6g} Wh"


def _combine(argv: Sequence[str]) -> int:
    parser = Parser(prog="combine_energy.py", description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, metavar="FILE", help="from perjoule, CARAML or jpwr")
    parser.add_argument("--output", type=Path, required=True, help="the table; result.json is put beside it")
    parser.add_argument("--run", type=Path, metavar="DIR", help="take the files from this run folder")
    parser.add_argument("--ranks", type=int, help="how many ranks there were, for files that do not say")
    parser.add_argument(
        "--suffix-parts", type=int, choices=range(10), metavar="N", help="parts of jpwr's file names before the host"
    )
    arguments = parser.parse_intermixed_args(argv)
    if bool(arguments.run) == bool(arguments.files):
        raise InputError("give either energy files or --run DIR.")
    if arguments.ranks is not None and not 0 < arguments.ranks <= 10**7:
        raise InputError(f"--ranks is {arguments.ranks}. Give the job's number of ranks.")
    if arguments.run:
        fetch_node_power(RunFolder(arguments.run))
        result = combine_run(RunFolder(arguments.run), arguments.output)
    else:
        result = combine_files(arguments.files, arguments.output, arguments.ranks, arguments.suffix_parts)
    print_result(result, arguments.output)
    return 0


def main() -> int:
    return exit_code(lambda: _combine(sys.argv[1:]))
