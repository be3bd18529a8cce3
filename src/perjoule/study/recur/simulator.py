"""Tries replayed from a trace, and what each setting costs on average."""

from __future__ import annotations

import math
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

import numpy as np

from perjoule.policy.batch_size import BatchSizePolicy, BatchSizeSearch
from perjoule.policy.cost import cost
from perjoule.policy.power_limit import cheapest_limit
from perjoule.study.recur.loop import MISSED, REACHED, CostRecord, SeriesTrial, TrialRequest, recur
from perjoule.study.recur.traces import Profiles, Runs


class Expectation(NamedTuple):
    """A setting, with its expected figures for one recurrence, restarts included and profiling not."""

    size: int
    limit_w: float | None
    energy_j: float
    time_s: float
    cost: float


@dataclass(frozen=True)
class TracedJob:
    runs: Runs
    profiles: Profiles
    max_power_w: float
    max_epochs: int
    eta: float

    def default_recurrences(self) -> int:
        limits = set().union(*self.profiles.values())
        return 2 * len(self.profiles) * len(limits)

    def _limited(self, size: int) -> dict[float, tuple[float, float]]:
        return {limit: epoch for limit, epoch in self.profiles[size].items() if limit is not None}

    def best_limit(self, size: int) -> float | None:
        profile = self._limited(size)
        return cheapest_limit(profile, self.eta, self.max_power_w) if profile else None

    def success_rate(self, size: int) -> float:
        return fmean(epochs is not None and epochs <= self.max_epochs for epochs in self.runs[size])

    def _expected(self, size: int, limit_w: float | None) -> Expectation | None:
        if not (rate := self.success_rate(size)):
            return None
        epochs = fmean(min(needed or math.inf, self.max_epochs) for needed in self.runs[size]) / rate
        power_w, epoch_s = self.profiles[size][limit_w]
        energy_j, time_s = epochs * epoch_s * power_w, epochs * epoch_s
        return Expectation(size, limit_w, energy_j, time_s, cost(energy_j, time_s, self.eta, self.max_power_w))

    def untuned(self, size: int) -> Expectation | None:
        """Return the expectation at the highest limit. None if no run of this size reaches the target in time."""
        return self._expected(size, max(self._limited(size), default=None))

    def tuned(self, size: int) -> Expectation | None:
        return self._expected(size, self.best_limit(size))

    def best(self) -> Expectation | None:
        return min(filter(None, map(self.tuned, self.runs)), key=lambda setting: setting.cost, default=None)


class Replay:
    """Runs requests as the trainer would, with a run drawn from the trace."""

    def __init__(self, job: TracedJob, seed: int) -> None:
        self._job, self._random = job, np.random.default_rng(seed)
        self._limits: dict[int, float | None] = {}  # of the sizes that have been profiled

    def __call__(self, request: TrialRequest) -> CostRecord:
        job, size = self._job, request.size
        profile, runs = job.profiles[size], job.runs[size]
        profiling = size not in self._limits
        if profiling:
            self._limits[size] = job.best_limit(size)
        power_w, epoch_s = profile[self._limits[size]]
        needed = runs[self._random.integers(len(runs))] or math.inf
        affordable = request.threshold / cost(power_w * epoch_s, epoch_s, job.eta, job.max_power_w)
        # A live trial cannot know what an epoch costs before it has run one, so no trial is free.
        epochs = max(1, int(min(needed, job.max_epochs, affordable)))
        energy_j, time_s = epochs * epoch_s * power_w, epochs * epoch_s
        if profiling:  # the first epoch is spread over all limits
            energy_j += fmean(watts * seconds for watts, seconds in profile.values()) - epoch_s * power_w
            time_s += fmean(seconds for _, seconds in profile.values()) - epoch_s
        spent = cost(energy_j, time_s, job.eta, job.max_power_w)
        return CostRecord(REACHED if epochs == needed else MISSED, epochs, energy_j, time_s, spent, self._limits[size])


def simulate(job: TracedJob, policy: BatchSizePolicy, search: BatchSizeSearch, recurrences: int) -> list[SeriesTrial]:
    return list(recur(policy, search, Replay(job, search.seed), recurrences))
