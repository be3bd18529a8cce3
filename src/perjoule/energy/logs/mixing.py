"""Signs that rows with the same ids come from several devices. Read as one, they would give a part of the energy."""

from __future__ import annotations

import math
from typing import Callable, Iterable, Sequence

_CHUNK, _MOST_CHUNKS, _MOST_DEVICES = 256, 16, 64
_TURNS = 8


def steps_of(times: Sequence[float]) -> list[float]:
    return [after - before for before, after in zip(times, times[1:])]


def in_a_quarter(values: Sequence[float], shows: Callable[[Sequence[float]], bool]) -> bool:
    """Whether a quarter of the log shows a sign. A second logger may have run for only a part of the time."""
    starts = range(0, max(1, len(values) - _CHUNK // 2), max(_CHUNK, len(values) // _MOST_CHUNKS))
    return 4 * sum(shows(values[start : start + _CHUNK + 1]) for start in starts) >= len(starts)


def _is_periodic(values: Sequence[float], least_jump: float) -> bool:
    """Whether neighbours differ by over `least_jump`, and yet each value is like the one a fixed lag before it."""

    def difference(lag: int) -> float:
        return sum(abs(a - b) for a, b in zip(values, values[lag:])) / (len(values) - lag)

    if len(values) < 12 or difference(1) <= least_jump:
        return False
    close = difference(1) / 4
    return any(difference(lag) < close for lag in range(2, min(_MOST_DEVICES, len(values) // 3) + 1))


def has_repeated_times(times: Sequence[float]) -> bool:
    steps = steps_of(times)
    return len(steps) > 2 and steps.count(0) >= max(2, len(steps) / 5)


def has_uneven_times(times: Sequence[float]) -> bool:
    """Whether the rows come in bursts, or in the rhythm of several loggers. One device's rows come evenly."""
    steps = steps_of(times)
    if len(steps) < 3:
        return False
    pause = sorted(steps)[len(steps) * 15 // 16]
    short = sum(step <= pause / 8 for step in steps)
    if short >= 0.45 * len(steps) and len(steps) - short > 1:
        return True
    # A coarse clock gives a rhythm too, such as 1, 1, 2, 1, 1, 2 seconds.
    return max(steps) - min(steps) > 1.5 * _resolution(steps) and _is_periodic(steps, sum(steps) / len(steps) / 20)


def _resolution(steps: Sequence[float]) -> float:
    for tick in (1, 0.1, 0.01):
        if all(abs(math.remainder(step, tick)) < 1e-5 for step in steps):
            return tick
    return 0.016  # of Windows's clock


def has_alternating_power(watts: Sequence[float], jumping: float) -> bool:
    """Whether the readings repeat in turns, with at least the share `jumping` unlike the one before."""
    readings = [value for value in watts if not math.isnan(value)]
    jumps = sum(abs(a - b) > 0.2 * max(a, b) for a, b in zip(readings, readings[1:]))
    if not readings or jumps < jumping * len(readings):
        return False
    return _is_periodic(readings, 0.2 * sum(readings) / len(readings))


def labels_take_turns(rows: Iterable[tuple[Sequence[str], str]]) -> bool:
    """Whether, among rows with the same ids, each row's label keeps giving way to another that was there before."""
    seen: dict[tuple[str, ...], set[str]] = {}
    latest: dict[tuple[str, ...], tuple[str, int]] = {}
    for ids, label in rows:
        key = tuple(ids)
        before, turns = latest.get(key, (label, 0))
        turns = turns + 1 if label != before and label in seen.get(key, ()) else 0
        if turns >= _TURNS:
            return True
        seen.setdefault(key, set()).add(label)
        latest[key] = (label, turns)
    return False
