"""One job under Zeus: the cheapest power limit, the account of its cost, and when to stop."""

from __future__ import annotations

import contextlib
import json
import math
import os
from typing import Any, NamedTuple

import torch

from perjoule.core.accelerators import watts_per_core
from perjoule.core.files import write_text
from perjoule.core.log import log
from perjoule.core.platforms import Platform
from perjoule.core.ranks import Rank
from perjoule.energy.collector import Collector
from perjoule.energy.limits import Gpu, GpuControl, NoControl
from perjoule.policy.cost import cost
from perjoule.recording.collectives import all_gather
from perjoule.recording.limit_search import LimitSearch
from perjoule.recording.meter import Meter, Spent
from perjoule.recording.zeus.profile_file import ProfileFile
from perjoule.recording.zeus.settings import ZeusSettings


class Hardware(NamedTuple):
    """What one rank trains on."""

    platform: Platform
    gpu: Gpu | None
    devices: int = 1


class ZeusJob:
    """For each epoch, every rank calls the methods from `begin_training` to `should_continue`, in their order here.

    `work` names what is trained.
    """

    def __init__(
        self, settings: ZeusSettings, rank: Rank, hardware: Hardware, batch_size: int, work: dict[str, Any]
    ) -> None:
        self._settings, self._rank, self._hardware, self._work = settings, rank, hardware, work
        self._leads, self._path = rank.index == 0, settings.account(batch_size)
        self._profile_path = self._path.with_name(f"bs{batch_size}.power.json")
        self._window: str | None = None
        self._epochs = self._iterations = 0
        self._reached = False
        self._totals = [Spent(0.0, 0.0, None, None)] * 2
        self._search: LimitSearch | None = None
        self.changed_limit = False
        self.searched_iterations = 0  # the first so many ran at limits that were on trial

    def start(self, collector: Collector) -> None:
        """Begins the account on a running sampler, and the search if the power limit can be set."""
        self._meter = Meter(collector, self._hardware.gpu)
        own_power_w = self._own_max_power() if self._meter.counts else 0.0
        self._max_power_w = sum(watts for (watts,) in all_gather([own_power_w]))
        try:
            self._start_search()
        except NoControl as why:
            self._only_measure(why)

    def _start_search(self) -> None:
        settings, gpu = self._settings, self._hardware.gpu
        steps = (settings.warmup_iterations, settings.measured_iterations)
        search = self._search = LimitSearch(self._meter, steps, "ZEUS_PROFILE_PARAMS", self._say)
        search.uses_cheapest = settings.use_optimal_limit
        search.prepare(gpu, settings.eta)
        assert gpu
        self.changed_limit = True
        work = {**self._work, "gpus": [self._rank.world, gpu.model], "iterations": list(steps)}
        self._profile = ProfileFile(self._profile_path, search.policy, settings.job_id, work, self._leads)
        self._profile.load()
        search.switch()

    def _own_max_power(self) -> float:
        """Returns the watts that weigh time against energy. They must be the same for every try of a job."""
        platform, gpu, devices = self._hardware
        if gpu:
            with contextlib.suppress(NoControl):
                return GpuControl(gpu).bounds_w()[1]
            with contextlib.suppress(NoControl):
                return GpuControl(gpu).in_force_w()
        if platform.power_control or gpu:
            return math.nan
        if platform.nominal_watts:
            return devices * platform.nominal_watts
        return min(torch.get_num_threads(), len(os.sched_getaffinity(0))) * watts_per_core()

    def _say(self, text: str) -> None:
        if self._leads:
            log.info(f"zeus: {text}")

    def _only_measure(self, why: NoControl) -> None:
        self.close()
        self._search = None
        self._say(f"{why}: measuring only")

    def _enter(self, window: str | None) -> None:
        if window != self._window:
            self._meter.mark(begin=window, end=self._window)
            self._window = window

    def begin_training(self) -> None:
        self._enter("train")

    def before_iteration(self) -> None:
        """Training may go on after an evaluation in the middle of an epoch."""
        self._enter("train")
        self._iterations += 1
        if not self._search or self._search.policy.settled:
            return
        self.searched_iterations += 1
        profile = self._search.policy.profile
        known = len(profile)
        try:
            self._search.before_step()
        except NoControl as why:
            self._only_measure(why)
        if len(profile) > known:
            self._profile.save()

    def begin_evaluation(self) -> None:
        if self._window == "train":
            if self._search:
                self._search.pause()
            self._enter("eval")

    def end_epoch(self, eval_batches: int) -> None:
        self.begin_evaluation()
        self._enter(None)
        self._epochs, self._eval_batches = self._epochs + 1, eval_batches

    def _cost(self, joules: float | None, seconds: float) -> float | None:
        if joules is None or math.isnan(self._max_power_w):
            return None
        return cost(joules, seconds, self._settings.eta, self._max_power_w)

    def should_continue(self, reached: bool) -> bool:
        """Settles the epoch's account. False at the target, or if another epoch would cost too much."""
        before, self._totals = self._totals, [self._meter.spent("train"), self._meter.spent("eval")]
        seconds, joules = [], []
        for old, new in zip(before, self._totals):
            seconds.append(new.seconds - old.seconds)
            joules.append(math.nan if new.joules is None or old.joules is None else new.joules - old.joules)
        search = self._search
        if search and self._eval_batches and joules[1] >= 0:
            self._profile.note_evaluation(search.limit_w, joules[1] / seconds[1], self._eval_batches / seconds[1])
        if search and search.policy.settled:  # the last pass may have run at other limits too
            watts, per_iteration = search.policy.profile[search.limit_w]
            seconds[0] = per_iteration * self._iterations
            joules[0] = watts * seconds[0]
        self._iterations = 0
        self._reached = bool(all_gather([reached])[0][0])
        if self._reached:
            return False
        so_far, threshold = self._record()["cost"], self._settings.cost_threshold
        coming = self._cost(sum(joules), sum(seconds))
        if so_far is None or coming is None or math.isnan(coming):
            if threshold < math.inf:
                self._say("the cost is unknown, so ZEUS_COST_THRESH has no effect")
            return True
        if so_far + coming >= threshold:
            self._say(f"stopping early: a cost of {so_far:.4g} and {coming:.4g} more would reach {threshold:.4g}")
        return so_far + coming < threshold

    def _record(self) -> dict[str, Any]:
        train, evaluation = self._totals
        seconds = train.seconds + evaluation.seconds
        joules = None if train.joules is None or evaluation.joules is None else train.joules + evaluation.joules
        return {
            "energy": joules,
            "time": seconds,
            "cost": self._cost(joules, seconds),
            "num_epochs": self._epochs,
            "reached": self._reached,
            "max_power": None if math.isnan(self._max_power_w) else self._max_power_w,
            "power_limit": self._search.limit_w if self._search and self._search.policy.settled else None,
            "energy_source": train.source,
            "energy_quality": train.quality,
        }

    def finish(self) -> None:
        """Write train.json. A job that broke off has none."""
        if self._leads:
            write_text(self._path, json.dumps(self._record(), indent=1) + "\n")

    def close(self) -> None:
        if self._search:
            self._search.restore()
