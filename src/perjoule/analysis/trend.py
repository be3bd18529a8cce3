"""A series of figures without its lone dips, split by optimal partitioning into level and sloping stretches."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean, median, median_low
from typing import NamedTuple

import numpy as np

from perjoule.core.statistics import RISK, t_quantile

_LEAST_NOISE = 0.002  # figures that repeat exactly must not make every digit a change
_SIGMA_PER_MAD = 1.4826
_JUMP = 5  # deviations. A larger difference between neighbours is a change, and not noise.
_FREEDOM_PER_DIFFERENCE = 0.6  # neighbouring differences share a point
_FREEDOM_OF_REPEATS = 4
_USUAL_REPEATS = 3
_LEAST_TO_SLOPE = 4  # points
_LOOK_BACK = 100  # points
_LONE = 4  # deviations, by which a lone point differs from both sides
_LEAST_LONE = 0.03
_RUNS_IN_A_DIP = 3  # at most, if it spans several points


class Noise(NamedTuple):
    deviation: float  # of a point's logarithm
    freedom: float


class Segment(NamedTuple):
    start: int
    stop: int  # after its last point
    first: float  # the fitted figure at either end
    last: float

    @property
    def level(self) -> bool:
        return self.first == self.last


def lone_points(logs: Sequence[float], runs: Sequence[int], slow_runs: int) -> set[int]:
    """Returns the positions of the dips and peaks after which a series came back. Higher `logs` are better.

    `runs` counts those of each point, and `slow_runs` the ones that were slow beside their own repeats. The last point
    is a dip too if it is one slow run, on a machine that often has such.
    """
    if len(logs) < 3:
        return set()
    sizes = [abs(after - before) / math.sqrt(2) for before, after in pairwise(logs)]
    deep = max(_LONE * _SIGMA_PER_MAD * sorted(sizes)[len(sizes) // 3], _LEAST_LONE)
    lone: set[int] = set()
    level = math.inf  # of the last point that was no dip
    for at, log in enumerate(logs):
        if at not in lone and log < level - deep:
            lone.update(_dip_from(at, logs, runs, level, deep))
        if at not in lone:
            level = log
    rest = [at for at in range(len(logs)) if at not in lone]
    often_slow = (slow_runs + sum(runs[at] for at in lone)) / sum(runs) > RISK
    if often_slow and len(rest) > 2 and runs[-1] == 1 and logs[-1] < logs[rest[-2]] - deep:
        lone.add(rest.pop())
    for before, at, after in zip(rest, rest[1:], rest[2:], strict=False):
        if logs[at] > max(logs[before], logs[after]) + deep:
            lone.add(at)
    return lone


def _dip_from(start: int, logs: Sequence[float], runs: Sequence[int], level: float, deep: float) -> range:
    """Returns the points from `start` on that lie well below both `level` and the point after them."""
    for stop in range(start + 1, len(logs)):
        # Nothing shows that the series came back to where it began, so there only a few runs are taken for a dip.
        longest = _RUNS_IN_A_DIP if start else _RUNS_IN_A_DIP - 1
        if (stop > start + 1 or not start) and sum(runs[start:stop]) > longest:
            break
        if max(logs[start:stop]) < min(level, logs[stop]) - deep:
            return range(start, stop)
    return range(0)


def noise_of(points: Sequence[Sequence[float]]) -> Noise:
    """Mostly from the differences between neighbours: nights differ by more than one night's repeats show."""
    logs = [math.log(fmean(point)) for point in points]
    squares, repeats = 0.0, sum(len(point) - 1 for point in points)
    for point in points:
        centre = fmean(point)
        squares += sum((value / centre - 1) ** 2 for value in point) / min(len(point), _USUAL_REPEATS)
    of_repeats, weight = squares / (repeats or 1), min(repeats, _FREEDOM_OF_REPEATS)

    steps = [(after - before) / math.sqrt(2) for before, after in pairwise(logs)]
    slope = median(steps) if len(steps) >= _LEAST_TO_SLOPE - 1 else 0
    sizes = [abs(step - slope) for step in steps]
    typical = max(_SIGMA_PER_MAD * median_low(sizes or [0]), math.sqrt(of_repeats), _LEAST_NOISE)
    kept = [size for size in sizes if size <= _JUMP * typical]
    spare = max(len(kept) - 1, 0)
    of_neighbours, own = sum(size**2 for size in kept) / (spare or 1), _FREEDOM_PER_DIFFERENCE * spare
    pooled = (own * of_neighbours + weight * of_repeats) / (own + weight or 1)
    return Noise(max(math.sqrt(max(pooled, of_neighbours if spare else 0)), _LEAST_NOISE), own + weight)


def stretches(figures: Sequence[float], noise: Noise, risk: float) -> list[Segment]:
    """The split with the least squared error, where each step and each slope must earn its place.

    `risk` is the chance of any in a series that has none. A stretch may begin at a recent point, or where the best
    one so far began, which keeps the time linear.
    """
    logs, count = np.log(figures) - math.log(figures[0]), len(figures)
    penalty = (t_quantile(noise.freedom, 1 - risk / count / 2) * noise.deviation) ** 2 if noise.freedom >= 1 else 1e30
    sums, squares, moments = (np.concatenate([[0], np.cumsum(x)]) for x in (logs, logs**2, logs * np.arange(count)))
    costs = np.zeros(count + 1)
    best: list[tuple[int, float, float]] = [(0, 0, 0)]  # for each stop: the last stretch's start, mean and slope
    for stop in range(1, count + 1):
        starts = np.arange(max(stop - _LOOK_BACK, 0) - 1, stop)
        starts[0] = best[-1][0]
        n = (stop - starts).astype(float)
        means = (sums[stop] - sums[starts]) / n
        covariances = moments[stop] - moments[starts] - means * n * (starts + stop - 1) / 2
        slopes = np.where(n >= _LEAST_TO_SLOPE, covariances / np.maximum(n * (n * n - 1) / 12, 1), 0)
        gains = np.maximum(slopes * covariances - penalty, 0)
        for_the_step = np.where(starts > 0, penalty, 0)
        totals = costs[starts] + squares[stop] - squares[starts] - n * means**2 - gains + for_the_step
        at = int(totals.argmin())
        costs[stop] = totals[at]
        best.append((int(starts[at]), float(means[at]), float(slopes[at]) if gains[at] else 0.0))
    segments, stop = [], count
    while stop:
        start, mean, slope = best[stop]
        ends = (figures[0] * math.exp(mean + side * slope * (stop - start - 1) / 2) for side in (-1, 1))
        segments.append(Segment(start, stop, *ends))
        stop = start
    return segments[::-1]
