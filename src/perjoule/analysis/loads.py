"""Settings that differ only in their load, and the cheapest load within the latency limits."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain
from statistics import fmean
from typing import Any, NamedTuple

from perjoule.analysis.findings import FAILED, UNDECIDED, Finding
from perjoule.analysis.labels import phrase
from perjoule.analysis.repeats import RunGroup
from perjoule.analysis.roles import Role, altered_code, traits_of
from perjoule.analysis.run import StoredRun
from perjoule.core.metrics import LoadCurve, Metric

_LEAST_REQUESTS = 100  # of which one can be the slowest hundredth


class LoadSweep(NamedTuple):
    curve: LoadCurve
    settings: list[RunGroup]  # by their load

    @property
    def cost(self) -> Metric:
        return self.settings[0].metrics[self.curve.cost]

    @property
    def label(self) -> str:
        """That of its settings, without the load."""
        first = self.settings[0]
        details = [detail for detail in first.details if detail != self.load_of(first)]
        return first.named(", ".join([first.hardware, *details]))

    def load_of(self, setting: RunGroup) -> str:
        return ", ".join(phrase(name, setting.traits[name]) for name in self.curve.loads if setting.traits.get(name))


class CheapestLoad(NamedTuple):
    leader: RunGroup | None  # the cheapest within the limits, with every figure taken at face value
    findings: list[Finding]  # why that is not known, or why there is none


def load_sweeps(settings: Sequence[RunGroup]) -> list[LoadSweep]:
    """Groups the current settings of workloads that declare a load curve. A sweep may have a single load."""
    groups: dict[Any, list[RunGroup]] = defaultdict(list)
    for setting in settings:
        curve = setting.runs[0].description.load_curve
        if curve and not setting.replaced:
            traits = traits_of(setting.runs[0], Role.MEASURING | Role.CODE)
            shared = frozenset(item for item in traits.items() if item[0] not in curve.loads)
            groups[setting.set_name, shared].append(setting)
    sweeps = []
    for group in groups.values():
        curve = group[0].runs[0].description.load_curve
        assert curve
        sweeps.append(LoadSweep(curve, sorted(group, key=functools.partial(_load_order, curve))))
    return sweeps


def _load_order(curve: LoadCurve, setting: RunGroup) -> list[float]:
    return [setting.traits.get(name) or 0 for name in reversed(curve.loads)]


def cheapest_load(sweep: LoadSweep) -> CheapestLoad:
    within = [setting for setting in sweep.settings if not setting.beyond_limits]
    priced = [setting for setting in within if setting.values(sweep.cost)]
    leader = min(priced, key=lambda setting: fmean(setting.values(sweep.cost)), default=None)
    findings: list[Finding] = []
    for setting in sweep.settings:
        if not leader or _may_be_as_cheap(setting, leader, sweep.cost):
            findings += _doubts(sweep, setting)
    if leader:
        findings += _against_peers(sweep, leader, priced)
    elif not findings:
        findings.append(Finding("beyond_limits", FAILED, "no load stays within the latency limits"))
    return CheapestLoad(leader, findings)


def _may_be_as_cheap(setting: RunGroup, leader: RunGroup, cost: Metric) -> bool:
    return not setting.values(cost) or fmean(setting.values(cost)) <= fmean(leader.values(cost))


def _doubts(sweep: LoadSweep, setting: RunGroup) -> Iterator[Finding]:
    """Yields why a load is neither known to be beyond the limits, nor known to be within them at its cost."""
    load = sweep.load_of(setting)
    if is_too_slow(setting):
        return
    for metric in (*setting.latency_limits, sweep.cost):
        doubt = setting.trust(metric)
        if not doubt.judged:
            yield Finding(doubt.code, UNDECIDED, doubt.reason, load)
            return
    yield from near_limits(setting, load)


def is_too_slow(setting: RunGroup) -> bool:
    """Whether it is known to be beyond its limits. A server that cannot sustain its load has no excuse."""
    return bool(setting.beyond_limits) and not setting.trust(setting.work.rate).excuses_all


def too_few_requests(repeats: Sequence[StoredRun]) -> str | None:
    """Says so if these runs cannot show that a 99th percentile is below a limit."""
    requests = sum(run.metrics.get("window_requests", _LEAST_REQUESTS) for run in repeats)
    if requests >= _LEAST_REQUESTS:
        return None
    return f"it had only {requests:g} of the {_LEAST_REQUESTS} requests that a 99th percentile needs. Add repeats"


def near_limits(setting: RunGroup, subject: str) -> Iterator[Finding]:
    """Yields why its latencies may be past their limits: too few requests, or an interval that reaches there."""
    if setting.latency_limits and (reason := too_few_requests(setting.runs)):
        yield Finding("too_noisy", UNDECIDED, reason, subject)
    for metric, limit in setting.latency_limits.items():
        mean = setting.mean(metric)
        if mean and mean.highest > limit:
            reason = f"within its noise, {metric.title} may reach past the limit of {limit:g}. Add repeats"
            yield Finding("too_noisy", UNDECIDED, reason, subject, value=mean.highest)


def _against_peers(sweep: LoadSweep, leader: RunGroup, priced: Sequence[RunGroup]) -> Iterator[Finding]:
    for setting in priced:
        if setting.energy_basis != leader.energy_basis:
            reason = f"its energy has another source than that of {sweep.load_of(leader)}"
            yield Finding("other_scope", UNDECIDED, reason, sweep.load_of(setting))
    if altered := altered_code(chain.from_iterable(setting.runs for setting in priced)):
        yield Finding("code_differs", UNDECIDED, altered)
