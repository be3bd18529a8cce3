"""A node's energy from samples that a monitoring system took by its own clock, and not at the windows' edges."""

from __future__ import annotations

import bisect
import math
from statistics import fmean, median
from typing import Sequence

from perjoule.energy.channel import Channel
from perjoule.energy.journal import windows_of
from perjoule.energy.plausible import power_range
from perjoule.energy.quality import FAIR, POOR, STUCK, Figure, Reason

CHANNEL = Channel("prometheus:node", "node", "node", counted=False)
LEAST_SAMPLES = 5
_DENSE_S = 1.1  # a meter that is read this often misses nothing that ours would catch
_STEADY = 0.05  # of the mean, within which a steady load's readings lie
_RENEWS_S = 65.0  # the slowest meters renew their value once a minute
_MOST_ERROR = 0.05  # of the mean, as twice its standard error


def withheld(why: str) -> Figure:
    return Figure(None, complete=False, reasons=(Reason(POOR, why),))


def usual_step_s(times: Sequence[float]) -> float:
    """Returns the scrape interval, or 0 if the samples are too few to tell it."""
    return median([after - before for before, after in zip(times, times[1:])] or [0.0])


def scraped_figure(
    times: Sequence[float], watts: Sequence[float], spans: list[tuple[float, float]], state: int = 0
) -> Figure:
    """Integrates and grades the samples over a window's occurrences, which are in Unix time."""
    inside: list[int] = []
    for start, end in spans:
        inside += range(bisect.bisect_left(times, start), bisect.bisect_right(times, end))
    if not inside:
        return withheld(f"no sample of the window: {_interval(times, spans)}")
    samples = [[moment, (value, None, state)] for moment, value in zip(times, _held_at_edges(times, watts, inside))]
    figure = windows_of([CHANNEL], {"": spans}, samples, usual_step_s(times), 0.0, {})[""].figures[CHANNEL.name]
    if not figure.complete:
        return figure
    possible = power_range(CHANNEL)
    readings = [watts[at] for at in inside if possible.holds(watts[at])]
    if len(readings) < LEAST_SAMPLES:
        return withheld(f"samples too sparse: the window has under {LEAST_SAMPLES}, and {_interval(times, spans)}")
    if usual_step_s(times) > _DENSE_S and (error := _sampling_error(readings)) > _MOST_ERROR:
        return withheld(f"samples too sparse for how the power varies: the mean may be {error:.0%} off. Run for longer")
    if _is_steady([watts[at] for at in inside]) and _is_alive_at_end(times, watts, inside[-1], spans[-1][1]):
        coarse = Reason(FAIR, "coarse sensor: it keeps one value for long under a steady load")
        reasons = [coarse if reason.text.startswith(STUCK) else reason for reason in figure.reasons]
        return figure._replace(reasons=tuple(reasons))
    return figure


def _is_steady(readings: Sequence[float]) -> bool:
    mean = fmean(readings)
    return all(abs(value - mean) <= _STEADY * mean for value in readings)


def _is_alive_at_end(times: Sequence[float], watts: Sequence[float], last: int, end: float) -> bool:
    """Whether a meter moved shortly before a window's end, or fell with the load after it.

    A BMC reports in steps of up to 50 W, so under a steady load it keeps one value for minutes without being stuck.
    """
    before = watts[bisect.bisect_left(times, end - _RENEWS_S) : last]
    has_moved = any(0 < abs(value / watts[last] - 1) <= 2 * _STEADY for value in before)
    return has_moved or _has_fallen(times, watts, last, end)


def _has_fallen(times: Sequence[float], watts: Sequence[float], last: int, end: float) -> bool:
    after = watts[last + 1 : bisect.bisect_right(times, end + _RENEWS_S)]
    return any(0 < value < (1 - _STEADY) * watts[last] for value in after)


def awaits_fall(times: Sequence[float], watts: Sequence[float], end: float) -> bool:
    """Whether a meter kept one value up to a job's end, and later samples may yet show that it is not stuck."""
    last = bisect.bisect_right(times, end) - 1
    if last < 1 or times[-1] >= end + _RENEWS_S:
        return False
    first = min(bisect.bisect_left(times, end - _RENEWS_S / 2), last - 1)
    return len(set(watts[first : last + 1])) == 1 and not _has_fallen(times, watts, last, end)


def _interval(times: Sequence[float], spans: Sequence[tuple[float, float]]) -> str:
    if times and times[-1] < spans[0][0]:
        return "the series ends before it"
    if len(times) < 2:
        return "the series has hardly any"
    return f"they come every {usual_step_s(times):.2g} s. Run for longer"


def _held_at_edges(times: Sequence[float], watts: Sequence[float], inside: Sequence[int]) -> list[float]:
    """Gives the samples next to a window the power of their neighbours inside it.

    The load steps at an edge. A line to the idle node's next sample would take a tenth off a minute's energy.
    """
    held, members = list(watts), set(inside)
    for at in inside:
        for beside in (at - 1, at + 1):
            if 0 <= beside < len(times) and beside not in members:
                held[beside] = watts[at]
    return held


def _sampling_error(readings: Sequence[float]) -> float:
    """Returns twice the mean's standard error, as a share. Differences of neighbours leave a slow trend out of it."""
    variance = fmean((after - before) ** 2 for before, after in zip(readings, readings[1:])) / 2
    return 2 * math.sqrt(variance / len(readings)) / fmean(readings)
