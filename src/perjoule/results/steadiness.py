"""Whether a window was steady: its step times, and the quality of the throughput that comes from them."""

from __future__ import annotations

import math
from statistics import fmean, median, quantiles, variance
from typing import Any, NamedTuple, Sequence

from perjoule.core.metrics import DRIFT, Disturbance
from perjoule.core.statistics import robust_deviation
from perjoule.energy.quality import FAIR, GRADES, POOR, severity, worst_grade

STALL, COMPILATION, ALLOCATOR_RETRIES = "stall", "compilation", "allocator_retries"

_LEAST_S = 1.0  # any busy machine may lose less than this
_STALL_FAIR, _STALL_POOR = 0.02, 0.05  # of the window
_DRIFT_FAIR, _DRIFT_POOR = 0.10, 0.25  # between two thirds of the window
_SLOW, _VERY_SLOW = 1.5, 5.0  # times the median step, and times the lower quartile
_DEVIATIONS = 6  # beyond chance
_LIMITS_SLOW_BY = 4.0  # a GPU at its lowest power limit, at most
_PHASE_WORDS = {"warmup": "the warm-up", "steady": "the window", "eval": "an evaluation"}


class Throughput(NamedTuple):
    quality: str | None = None  # None: the run recorded no step times
    reasons: tuple[Disturbance, ...] = ()

    @classmethod
    def of(cls, section: dict[str, Any] | None) -> Throughput:
        """Reads the `throughput` of result.json, or of a journal's entry."""
        if not section:
            return cls()
        if section["quality"] not in GRADES:
            raise ValueError(f"its throughput's quality is {section['quality']!r:.40}")
        return cls(section["quality"], tuple(Disturbance(r["code"], r["grade"], r["text"]) for r in section["reasons"]))

    @property
    def unsteady(self) -> bool:
        return self.quality in (FAIR, POOR)

    @property
    def stalled(self) -> bool:
        return any(reason.code == STALL for reason in self.reasons)

    @property
    def why(self) -> str:
        return "; ".join(reason.text for reason in self.reasons)


def worst(throughputs: Sequence[Throughput]) -> Throughput:
    return max(throughputs, key=lambda each: severity(each.quality), default=Throughput())


def step_figures(window: dict[str, Any]) -> dict[str, float]:
    """Returns the median step, the interquartile range and the slowest step."""
    times = window.get("step_s")
    if not times:
        return {}
    low, _, high = quantiles(times, method="inclusive") if len(times) > 1 else times * 3
    return {"step_median_s": median(times), "step_spread_s": high - low, "step_slowest_s": max(times)}


def throughput_section(windows: Sequence[dict[str, Any]]) -> dict[str, Any] | None:
    """Grades a window from every rank's record of it. Ranks wait for each other, so rank 0's step times serve."""
    lead = windows[0]
    if not lead.get("step_s"):
        return None
    times, searched, unevenness = lead["step_s"], lead["search_steps"], lead["unevenness"]
    lost_in_search, _ = _stalls(times[:searched], unevenness * _LIMITS_SLOW_BY)
    lost, usual = _stalls(times[searched:], unevenness)
    reasons = _stall_reasons(lost_in_search + lost, times)
    stopped_in: set[str] = set()
    for window in windows:
        stopped_in.update(window["stopped_in"])
    if reasons or max(times) < _STALL_FAIR * sum(times):  # the steps show how long it was, or that it was brief
        stopped_in.discard("steady")
    for phase in sorted(stopped_in):
        reasons.append(
            Disturbance(STALL, POOR, f"stall: the trainer was stopped and continued in {_PHASE_WORDS[phase]}")
        )
    reasons += _drift_reasons(usual, unevenness)
    graphs = max(window["compilations"] for window in windows)
    if graphs:
        noun = "graphs" if graphs > 1 else "graph"
        text = f"compilation: {graphs} {noun} compiled inside the window (raise warmup_steps)"
        reasons.append(Disturbance(COMPILATION, POOR, text))
    reasons += _allocator_reasons(max(window.get("allocator_retries", 0) for window in windows), len(times))
    quality = worst_grade(reason.grade for reason in reasons)
    return {"quality": quality, "reasons": [reason._asdict() for reason in reasons]}


def with_disturbances(
    section: dict[str, Any] | None, disturbances: Sequence[Disturbance] | None
) -> dict[str, Any] | None:
    """Adds a workload's own to the `throughput` of result.json. None stands for a workload that looks for none."""
    if disturbances is None:
        return section
    reasons = [*Throughput.of(section).reasons, *disturbances]
    quality = worst_grade(reason.grade for reason in reasons)
    return {"quality": quality, "reasons": [reason._asdict() for reason in reasons]}


def _allocator_reasons(retries: int, steps: int) -> list[Disturbance]:
    """Grades the allocator's retries. Those in every step slow all alike, so the step times cannot show them."""
    if not retries:
        return []
    text = (
        f"memory: a GPU was so full that its allocator had to empty its cache, {retries} time(s) in {steps} steps "
        "(lower batch_size, or raise recompute_layers, sharding_stage or nodes)"
    )
    return [Disturbance(ALLOCATOR_RETRIES, POOR if retries >= steps else FAIR, text)]


def _stalls(times: Sequence[float], unevenness: float) -> tuple[float, list[float]]:
    """Returns the seconds lost in steps that stand out, and the other steps.

    A step may have `unevenness` times the work of a light one. The quartile serves where half the steps stalled.
    """
    if not times:
        return 0.0, []
    middle, quartile = median(times), sorted(times)[(len(times) - 1) // 4]
    scatter = robust_deviation(times)
    bar = min(max(_SLOW * unevenness * middle, middle + _DEVIATIONS * scatter), _VERY_SLOW * unevenness * quartile)
    usual = [seconds for seconds in times if seconds <= bar]
    return sum(times) - fmean(usual) * len(times), usual


def _stall_reasons(lost_s: float, times: Sequence[float]) -> list[Disturbance]:
    share = lost_s / sum(times)
    if lost_s < _LEAST_S or share < _STALL_FAIR:
        return []
    text = (
        f"stall: {lost_s:.1f} s, or {share:.0%} of the window, were lost "
        f"(the slowest step took {max(times):.3g} s, and the median {median(times):.3g} s)"
    )
    return [Disturbance(STALL, POOR if share >= _STALL_POOR else FAIR, text)]


def _drift_reasons(times: Sequence[float], unevenness: float) -> list[Disturbance]:
    """Compares the slowest third with the fastest. Uneven steps must be more, to tell drift from chance."""
    count = len(times) // 3
    if count < (2 if unevenness == 1 else 10):
        return []
    thirds = {"first": times[:count], "middle": times[count:-count], "last": times[-count:]}
    means = {name: fmean(third) for name, third in thirds.items()}
    fast, _, slow = sorted(means, key=lambda name: means[name])
    gap, error = means[slow] - means[fast], math.sqrt(2 * fmean(map(variance, thirds.values())) / count)
    chance = _DEVIATIONS * error * count / (count - 1)  # a few steps may understate their own noise
    if gap < max(_DRIFT_FAIR * means[fast], chance, _LEAST_S / count):
        return []
    change = gap / means[fast]
    text = f"drift: steps took {change:.0%} longer in the {slow} third of the window than in the {fast}"
    return [Disturbance(DRIFT, POOR if change >= _DRIFT_POOR else FAIR, text)]
