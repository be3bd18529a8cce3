"""The cost of one unit of work, in device-seconds or watt-hours, at a number of devices that was not measured.

A few sizes cannot tell how the cost grows, and that doubt is larger than the noise. So many laws of the form
`a + b * shape(devices)` are fitted, and the interval spans those of all the laws that the runs do not rule out.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from perjoule.core.statistics import RISK, Estimate, t_quantile

_STEPS = 40  # of a shape's parameter, for each 1
_LEAST_ERROR = 0.025  # of one run, with 95%: assumed where there are too few repeats to know the noise
_STEEP = 2.0  # steeper laws would widen every interval manyfold, so they count only where one of them fits best
_EXACT = 1e-18  # a sum of squared relative errors that is only rounding

Point = tuple[int, float]  # devices, and one run's cost


class _ScalingLaw(NamedTuple):
    """A power of -1 is a ring's all-reduce, 0 stands for a tree's logarithm, and 1 is Amdahl's law."""

    power: float
    square: float = 0  # the share of a quadratic term, as in the universal scalability law

    @property
    def steepness(self) -> float:
        """How much the shape grows from the largest size to four times that, with 1 for Amdahl's law."""
        return (self.of(4) - self.of(1)) / 3 if self.power > 0 else 0

    def of(self, size: float) -> float:
        """`size` is 1 at the largest that was measured."""
        return (1 - self.square) * size**self.power + self.square * size**2 if self.power else math.log(size)


_SHAPES = [_ScalingLaw(step / _STEPS) for step in range(-_STEPS, 2 * _STEPS + 1)]
_SHAPES += [_ScalingLaw(1, step / _STEPS) for step in reversed(range(_STEPS))]


class _Law(NamedTuple):
    shape: _ScalingLaw
    centre: float  # the weighted mean of the sizes' shapes
    level: float  # the cost there
    slope: float
    weight: float
    spread: float  # of the shapes about their centre
    misfit: float  # the sum of squared relative errors

    def at(self, size: float, noise: float = 0) -> float:
        """With `noise`, that many relative errors of one run above the fit, carried to this size."""
        distance = self.shape.of(size) - self.centre
        return self.level + self.slope * distance + noise * math.sqrt(1 / self.weight + distance**2 / self.spread)

    def beyond(self, size: float, noise: float = 0) -> float:
        """Nothing is promised to scale better than linearly past the largest measured size."""
        return max(self.at(size, noise), self.at(1, noise) if size > 1 else 0)


def _fit(sizes: dict[float, list[float]], shape: _ScalingLaw) -> _Law:
    """Fits a law by least squares, with noise in proportion to the cost."""
    rows = []  # each run's weight, shape and cost
    for size, costs in sizes.items():
        w, x = fmean(costs) ** -2, shape.of(size)
        rows += [(w, x, cost) for cost in costs]
    weight = sum(w for w, _, _ in rows)
    centre, level = sum(w * x for w, x, _ in rows) / weight, sum(w * y for w, _, y in rows) / weight
    spread = sum(w * (x - centre) ** 2 for w, x, _ in rows)
    slope = sum(w * (x - centre) * (y - level) for w, x, y in rows) / spread
    misfit = sum(w * (y - level - slope * (x - centre)) ** 2 for w, x, y in rows)
    return _Law(shape, centre, level, slope, weight, spread, max(misfit, _EXACT))


def _allowance(best: float, runs: int, sizes: int) -> float:
    """How much more misfit than the best law's an F test lets pass. The shape is bounded, so it counts as half."""
    freedom = max(runs - 2.5, 1)
    if runs - sizes >= 2:
        return t_quantile(freedom, 1 - RISK / 2) ** 2 * best / freedom
    # An assumed noise needs no allowance for having been estimated, and it guards against a few runs that agree.
    return max(t_quantile(max(freedom, 1.5), 1 - RISK / 2) ** 2 * best / freedom, _LEAST_ERROR**2)


def extrapolated(points: Sequence[Point], devices: int) -> Estimate | None:
    """From runs at two sizes or more. Two runs give no interval. None where no law gives a cost above 0."""
    largest, runs = max(count for count, _ in points), len(points)
    sizes: dict[float, list[float]] = defaultdict(list)
    for count, cost in points:
        sizes[count / largest].append(cost)
    size, fitted = devices / largest, [_fit(sizes, shape) for shape in _SHAPES]
    best = min(fitted, key=lambda law: law.misfit)
    limit = best.misfit + _allowance(best.misfit, runs, len(sizes))
    # The truth may lie between two shapes, so each gets the room that its neighbours have.
    noise = {}
    for at, law in enumerate(fitted):
        room = limit - min(near.misfit for near in fitted[max(at - 1, 0) : at + 2])
        if room >= 0:
            noise[law] = math.sqrt(room)
    steepest = math.inf if best.shape.steepness > _STEEP else _STEEP
    laws = [law for law in noise if law.beyond(size) > 0 and law.shape.steepness <= steepest]
    if not laws:
        return None
    # Laws steeper than Amdahl's bound the interval, and give the figure only where the runs rule the others out.
    usual = [law for law in laws if law.shape.steepness <= 1] or laws
    least = min(law.misfit for law in usual)
    likelihoods = [(least / law.misfit) ** (runs / 2) for law in usual]
    value = sum(share * law.beyond(size) for share, law in zip(likelihoods, usual, strict=True)) / sum(likelihoods)
    if runs < 3:
        return Estimate(value)
    # A gain that levels off, as from a larger share of cache, may go on. One that grows without end is only noise.
    low = min((law.at if law.shape.power <= 0 else law.beyond)(size, -noise[law]) for law in laws)
    high = max(law.beyond(size, noise[law]) for law in laws)
    # A straight line may run down to zero, and a cost cannot. So it falls by no larger a factor than it may rise.
    if low < value / 2:
        low = max(low, min(value**2 / high, value / 2))
    return Estimate(value, min(low, value), high)
