"""Sensors that cover the same hardware, in files that hold too little to say so themselves.

perjoule's own recordings name each GPU's model and keep each counter. Other tools' tables and logs do neither.
"""

from __future__ import annotations

import math
import re
from typing import TYPE_CHECKING, Sequence

from perjoule.energy.mirrors import sibling_zones

if TYPE_CHECKING:
    from perjoule.energy.totals import Entry

# Two reads of one counter differ only by the moment between them. Two counters under one load come close too.
_SAME, _ALIKE = 0.0005, 0.005


def without_overlaps(on_host: Sequence[Entry]) -> tuple[list[Entry], list[str], list[str]]:
    """One host's entries with each piece of hardware once, notes on those left out, and doubts about that."""
    kept, notes, doubts = list(on_host), [], []
    zones = [entry for entry in on_host if entry.figure.joules and entry.figure.counter_j is None]
    for a, b in sibling_zones([entry.channel for entry in zones]):
        first, second = zones[a], zones[b]
        joules = first.figure.joules or 0, second.figure.joules or 0
        if first not in kept or second not in kept or not math.isclose(*joules, rel_tol=_ALIKE):
            continue
        kept.remove(second)
        names = f"{first.host} {first.channel.name} and {second.channel.name}"
        if math.isclose(*joules, rel_tol=_SAME):
            notes.append(f"{names} show one counter, which counts once")
        else:
            doubts.append(f"{names} may be one counter, so only the first counts. If so, remove the second")
    if _may_be_mi300a(kept):
        notes.append(
            f"{kept[0].host} has an AMD GPU for each CPU package, as an MI300A has, whose sensor covers its CPU too. "
            "RAPL is therefore not added"
        )
        kept = [entry for entry in kept if not _is_named(entry, "rapl:")]
    return kept, notes, doubts


def _is_named(entry: Entry, start: str) -> bool:
    return entry.channel.name.startswith((start, f"replay:{start}"))


def _may_be_mi300a(entries: Sequence[Entry]) -> bool:
    """Whether AMD GPUs of no known model are as few as the CPU packages. A partition reads 0, and is not a GPU."""
    gpus = [entry for entry in entries if _is_named(entry, "rocm:") and entry.figure.joules]
    if not gpus or any((gpu.channel.facts or {}).get("model") for gpu in gpus):
        return False
    zones = [entry.channel.name for entry in entries if _is_named(entry, "rapl:") and entry.channel.scope == "cpu"]
    return len(gpus) <= len({re.sub(r"-(die|zone)-.*", "", name) for name in zones})
