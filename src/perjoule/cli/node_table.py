"""What `perjoule run --each-node` says below its table, and which rows of a long one it shows."""

from __future__ import annotations

import shlex
from collections import defaultdict
from pathlib import Path
from typing import Any

from perjoule.core.hostlist import compress
from perjoule.core.run_folder import CANCELLED, COMPILED, OK, UNTESTED, RunFolder

MOST_ROWS = 32
Result = dict[str, Any]


def place(result: Result) -> dict[str, str]:
    """The first cells of a row."""
    return {
        "Hosts": compress(result["hosts"]),
        "Round": str(result["labels"]["round"]) if result["labels"]["nodes"] == 2 else "",
    }


def shown_rows(results: dict[RunFolder, Result]) -> dict[RunFolder, Result]:
    """Of many, up to half are those that did not end well. The others are the slowest."""
    if len(results) <= MOST_ROWS:
        return results
    fine = sorted((f for f in results if results[f]["status"] == OK), key=lambda f: _rate(results[f]))
    others = sorted((f for f in results if results[f]["status"] != OK), key=lambda f: results[f]["status"] == UNTESTED)
    others = others[: max(MOST_ROWS // 2, MOST_ROWS - len(fine))]
    return {folder: results[folder] for folder in [*others, *fine][:MOST_ROWS]}


def _rate(result: Result) -> float:
    return result["metrics"][result["description"]["rate"]]


def print_nodes(results: list[Result], run: Path) -> None:
    """A node is untested only if none of its jobs ran."""
    if len(results) > MOST_ROWS:
        print(f"These are {MOST_ROWS} of {len(results)} rows: those that are not ok, and the slowest.")
    hosts: dict[str, set[str]] = defaultdict(set)
    for result in results:
        hosts[result["status"]].update(result["hosts"])
    everyone = set().union(*hosts.values())
    untested = hosts.pop(UNTESTED, set()).difference(*hosts.values())
    print(f"{len(everyone) - len(untested)} of {len(everyone)} nodes ran.")
    for status, names in hosts.items():
        if status not in (OK, COMPILED):
            print(f"In a job whose status is {status}: {compress(names)}")
    if untested:
        print(f"Untested: {compress(untested)}")
    if any(result["status"] in (UNTESTED, CANCELLED) for result in results):
        print(f"To run what is missing: perjoule run --resume {shlex.quote(str(run))}")
