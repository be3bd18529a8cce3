"""The arithmetic of a score: a weighted geometric mean, its interval, and the weights at which a lead is lost.

A score depends on one offer alone, and a lead on two. So no further offer can change either.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from perjoule.core.statistics import Estimate, standard_error, t_quantile

# Of calling one pair of equal offers different. It is not shared among the pairs, or a new offer could turn a win
# into a tie. It is small enough for the six pairs of four offers.
TIE_RISK = 0.01
# Noise that could hide a larger lead than this makes no tie. Otherwise one wild repeat would buy any offer a tie.
WIDEST_TIE = 1.1
_WIDEST_LOG = 50


class Term(NamedTuple):
    """One benchmark's part in a score."""

    share: float  # of the weights
    log: float  # of the runs' mean, with the sign that makes more better
    variance: float  # of that logarithm
    freedom: int  # 0: one run says nothing of the noise

    @classmethod
    def of(cls, share: float, values: Sequence[float], lower_is_better: bool = False) -> Term:
        centre = fmean(values)
        log = -math.log(centre) if lower_is_better else math.log(centre)
        variance = (standard_error(values) / centre) ** 2 if len(values) > 1 else 0.0
        return cls(share, log, variance, len(values) - 1)


Terms = Mapping[str, Term]  # by benchmark


class BreakEven(NamedTuple):
    """The share of one benchmark at which a rival draws level, while the others keep their proportions."""

    benchmark: str
    rival: str
    share: float
    level_at: float


def log_score(terms: Terms) -> float:
    return math.fsum(term.share * term.log for term in terms.values())


def score(terms: Terms) -> Estimate:
    """Returns the weighted geometric mean, of which more is better."""
    return _with_interval(log_score(terms), list(terms.values()))


def lead(terms: Terms, other: Terms) -> Estimate:
    """Returns the ratio of two scores. They tie if its interval holds 1."""
    return _with_interval(log_score(terms) - log_score(other), [*terms.values(), *other.values()])


def is_tie(ratio: Estimate) -> bool:
    """Whether noise may explain the ratio. Rounding is no lead either."""
    return ratio.low is not None and ratio.high is not None and ratio.low - 1e-9 <= 1 <= ratio.high + 1e-9


def is_vague(ratio: Estimate) -> bool:
    """Whether the interval leaves room for a lead that no one would call a tie."""
    return ratio.low is not None and ratio.high is not None and max(ratio.high, 1 / ratio.low) > WIDEST_TIE


def variance_of(terms: Iterable[Term]) -> float:
    return math.fsum(term.share**2 * term.variance for term in terms)


def _with_interval(log: float, terms: Sequence[Term]) -> Estimate:
    """Student's interval for a sum of independent means, with Satterthwaite's degrees of freedom."""
    value = math.exp(log)
    if not all(term.freedom for term in terms):
        return Estimate(value)
    variance = variance_of(terms)
    if not variance:
        return Estimate(value, value, value)
    freedom = 1 / math.fsum((term.share**2 * term.variance / variance) ** 2 / term.freedom for term in terms)
    spread = math.exp(min(t_quantile(freedom, 1 - TIE_RISK / 2) * math.sqrt(variance), _WIDEST_LOG))
    return Estimate(value, value / spread, value * spread)


def break_evens(leader: Terms, rivals: Mapping[str, Terms]) -> list[BreakEven]:
    """Returns how far each weight can rise and fall before the leader is caught, the smallest move first."""
    nearest: dict[tuple[str, bool], BreakEven] = {}
    for rival, terms in rivals.items():
        total = log_score(leader) - log_score(terms)
        for name, term in leader.items():
            if term.share == 1:
                continue
            own = term.log - terms[name].log
            rest = (total - term.share * own) / (1 - term.share)
            if own * rest >= 0:  # the lead is between these two, whatever the share
                continue
            point = BreakEven(name, rival, term.share, rest / (rest - own))
            key = name, point.level_at > point.share
            nearest[key] = min(nearest.get(key, point), point, key=_move)
    return sorted(nearest.values(), key=_move)


def _move(point: BreakEven) -> float:
    return abs(point.level_at - point.share)


def weight_margin(leader: Terms, rivals: Mapping[str, Terms]) -> float | None:
    """Returns the factor by which all weights may be raised or lowered at once. None: no weights catch the leader."""
    factors = []
    for terms in rivals.values():
        gaps = [term.share * (term.log - terms[name].log) for name, term in leader.items()]
        ahead = math.fsum(gap for gap in gaps if gap > 0)
        behind = -math.fsum(gap for gap in gaps if gap < 0)
        if behind:
            factors.append(math.sqrt(ahead / behind))
    return min(factors, default=None)
