"""All of the project's statistics, for the report, `compare`, the tuner and the sweep.

A sample is one run: the steps of one run are not independent. SciPy is needed only for an interval, never in a job.
"""

from __future__ import annotations

import itertools
import math
from statistics import NormalDist, median
from typing import NamedTuple, Sequence

RISK = 0.05
_SIGMA_PER_MAD = 1.4826
_MAD_EFFICIENCY = 0.37  # a robust deviation of 100 values is as certain as the standard deviation of 37
_WIDEST = 0.95  # of a positive mean. A larger margin would reach zero, or read as if it did.
TOO_WIDE = "too wide to tell"
TYPICAL = 0.07  # how far a sound run may lie from its best repeats. A disturbed one loses 12% or more.


class Estimate(NamedTuple):
    value: float
    low: float | None = None  # None: one run says nothing of the noise
    high: float | None = None
    values: tuple[float, ...] = ()  # the runs' own, where they are too few or too far apart for an interval

    @property
    def margin(self) -> float | None:
        return None if self.high is None else self.high - self.value

    @property
    def highest(self) -> float:
        """The most that the figure may be, as far as the runs tell."""
        return max(self.values, default=self.value) if self.high is None else self.high

    def scaled(self, factor: float) -> Estimate:
        if self.low is None or self.high is None:
            return Estimate(self.value * factor, values=tuple(value * factor for value in self.values))
        return Estimate(self.value * factor, self.low * factor, self.high * factor)

    def plus(self, other: Estimate) -> Estimate:
        """Add two estimates. The ends add up, as they do for figures that rise and fall together."""
        if self.low is None or self.high is None or other.low is None or other.high is None:
            return Estimate(self.value + other.value)
        return Estimate(self.value + other.value, self.low + other.low, self.high + other.high)


def t_quantile(freedom: float, probability: float) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(freedom, probability))


def _average(values: Sequence[float]) -> float:
    return values[0] if len(set(values)) == 1 else math.fsum(values) / len(values)


def standard_error(values: Sequence[float]) -> float:
    """Return the standard error of the mean of at least two values."""
    centre = _average(values)
    return math.sqrt(math.fsum((value - centre) ** 2 for value in values) / (len(values) - 1) / len(values))


def robust_deviation(values: Sequence[float]) -> float:
    """Return the standard deviation as the median absolute deviation gives it, which outliers do not move."""
    middle = median(values)
    return _SIGMA_PER_MAD * median(abs(value - middle) for value in values)


def mean(values: Sequence[float]) -> Estimate:
    """Returns the mean with Student's 95% interval, or with the values where that would reach zero."""
    centre = _average(values)
    if len(values) < 2:
        return Estimate(centre)
    margin = t_quantile(len(values) - 1, 1 - RISK / 2) * standard_error(values)
    if min(values) > 0 and margin > _WIDEST * centre:
        return Estimate(centre, values=tuple(sorted(values)))
    return Estimate(centre, centre - margin, centre + margin)


def typical(values: Sequence[float], lower_is_better: bool = False) -> list[float]:
    """Returns the positive values that lie near the best quarter, without the runs that something held up.

    A machine's noise is one-sided, and two repeats in three may be slow. So not even the median is safe.
    """
    reference = sorted(values, reverse=not lower_is_better)[(len(values) - 1) // 4]
    return [value for value in values if min(value / reference, reference / value) >= 1 - TYPICAL]


def deviations_among(count: int, risk: float) -> float:
    """Returns how many standard deviations the lowest of so many normal values exceeds only with that risk."""
    return NormalDist().inv_cdf(1 - risk / count)


def robust_deviations_among(count: int, risk: float) -> float:
    """Returns how many of their own robust deviations any of so many normal values strays only with that risk.

    Among few values that deviation is often far too small, hence Student's distribution.
    """
    return t_quantile(_MAD_EFFICIENCY * count, 1 - risk / count / 2)


def ratio(above: Sequence[float], below: Sequence[float], among: int = 1, risk: float = RISK) -> Estimate:
    """Return the ratio of two means of positive values.

    The intervals of `among` ratios hold together, but for `risk`.
    """
    value = _average(above) / _average(below)
    fewer, more = sorted((len(above) - 1, len(below) - 1))
    if not fewer:
        return Estimate(value)
    parts = [((standard_error(side) / _average(side)) ** 2, len(side) - 1) for side in (above, below)]
    variance = sum(part for part, _ in parts)
    if not variance:
        return Estimate(value, value, value)
    welch = 1 / sum((part / variance) ** 2 / freedom for part, freedom in parts)
    # Welch's degrees of freedom are too generous when a few noisy runs happen to agree: with 3 runs against 10 they
    # call up to a fifth of equal sweeps different. So they are drawn towards the smaller side's, which are safe.
    freedom = fewer + (welch - fewer) * fewer / more / 2
    spread = math.exp(min(t_quantile(freedom, 1 - risk / among / 2) * math.sqrt(variance), 50))
    return Estimate(value, value / spread, value * spread)


def interval_text(estimate: Estimate, decimals: int) -> str:
    """Returns the ends of a ratio's interval, unless the lower one would read as nothing."""
    if estimate.low is None or estimate.high is None:
        return ""
    if estimate.low < max((1 - _WIDEST) * estimate.value, 10**-decimals):
        return TOO_WIDE
    return f"{estimate.low:.{decimals}f} to {estimate.high:.{decimals}f}"


def chance_of_at_least(count: int, trials: int, probability: float) -> float:
    """Returns the upper tail of the binomial distribution."""
    from scipy.special import bdtrc

    return float(bdtrc(count - 1, trials, probability))


def chance_if_equal(groups: Sequence[Sequence[float]]) -> float:
    """Return the chance of means this far apart, by an analysis of variance. Some group must have two values."""
    from scipy.special import fdtrc

    count, means = sum(map(len, groups)), [_average(group) for group in groups]
    centre = _average(list(itertools.chain.from_iterable(groups)))
    between = math.fsum(len(group) * (average - centre) ** 2 for group, average in zip(groups, means))
    squares = []
    for group, average in zip(groups, means):
        squares += [(value - average) ** 2 for value in group]
    within = math.fsum(squares)
    if not within:
        return float(not between)
    above, below = len(groups) - 1, count - len(groups)
    return float(fdtrc(above, below, between / above / (within / below)))


def pareto_front(points: Sequence[tuple[float, float]]) -> list[int]:
    """Return the positions of the (time, energy) points that no other beats in one without losing in the other.

    They come fastest first. Of equal points, the first stands for all.
    """
    kept, least_energy = [], math.inf
    for position in sorted(range(len(points)), key=points.__getitem__):
        if points[position][1] < least_energy:
            kept.append(position)
            least_energy = points[position][1]
    return kept
