"""Sensors that cover the same hardware, which must count once.

Some CPUs have a RAPL zone for each die, and every one gives the whole socket. perjoule's own recordings show such
mirrors by their counters, and name each GPU's model. Other tools' tables and logs hold too little for either.
"""

from __future__ import annotations

import itertools
import math
import re
from typing import Any, Iterable, NamedTuple, Sequence

from perjoule.energy.channel import Channel
from perjoule.energy.quality import Figure

# Two reads of one counter differ only by the moment between them. Two counters under one load come close too.
_SAME, _ALIKE = 0.0005, 0.005
_PACKAGE = re.compile(r"rapl:(package-\d+)\b")
_AGREEING = 0.8  # of the samples: a wrap or a glitch breaks the order for a moment


class Entry(NamedTuple):
    """One sensor's figure, and the position of the recording it was taken from."""

    source: int
    host: str
    channel: Channel
    figure: Figure


def sibling_zones(channels: Sequence[Channel]) -> list[tuple[int, int]]:
    """Returns the positions of each two zones that have one scope and one socket."""
    sockets = {}
    for channel in channels:
        if package := _PACKAGE.search(channel.name):
            sockets[channel.device] = package[1]
    # A DRAM zone, such as intel-rapl:1:0, lies under its package's.
    keys = [(sockets.get(c.device) or sockets.get(c.device.rpartition(":")[0]), c.scope) for c in channels]
    zones = [at for at, (socket, _) in enumerate(keys) if socket]
    return [(a, b) for a, b in itertools.combinations(zones, 2) if keys[a] == keys[b]]


def without_mirrors(channels: Sequence[Channel], samples: Iterable[Any]) -> list[Channel]:
    """Returns the channels with each mirror uncounted.

    Zones are read in turn, so a mirror's value lies between the original's last and next.
    """
    result, pairs = list(channels), sibling_zones(channels)
    if not pairs:
        return result
    moved, agreed = dict.fromkeys(pairs, 0), dict.fromkeys(pairs, 0)
    last: list[Any] = []
    now: list[Any] = []
    for _, *readings in samples:
        following = [joules for _, joules, _ in readings]
        for a, b in pairs:
            if last and None not in (last[a], now[b], following[a]) and last[a] != following[a]:
                moved[a, b] += 1
                agreed[a, b] += last[a] <= now[b] <= following[a]
        last, now = now or following, following
    for a, b in reversed(pairs):
        if moved[a, b] and agreed[a, b] >= _AGREEING * moved[a, b]:
            facts = {**(channels[b].facts or {}), "mirrors": channels[a].name}
            result[b] = channels[b]._replace(counted=False, facts=facts)
    return result


def without_overlaps(on_host: Sequence[Entry]) -> tuple[list[Entry], list[str], list[str]]:
    """Returns one host's entries with each piece of hardware once, notes on those left out, and doubts about that."""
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
