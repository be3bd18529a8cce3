"""A tracked loop's way from its warm-up, through the search for a power limit, to its steady window."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, Callable, ContextManager

from perjoule.core.errors import InputError
from perjoule.core.log import log
from perjoule.core.run_folder import DIVERGED, FAILED, OK
from perjoule.energy import own_devices
from perjoule.energy.limits import Gpu, visible_gpus
from perjoule.policy.power_limit import LimitPolicy
from perjoule.recording.devices import device_facts, measure_on, system_name
from perjoule.recording.limit_search import LimitSearch
from perjoule.recording.meter import Meter
from perjoule.recording.recorder import STEADY, Recorder
from perjoule.tracking.options import Options
from perjoule.tracking.window import StepWindow
from perjoule.train.disturbances import allocator_retries, compiled_graphs

WARMUP, SEARCH, PAUSED = "warmup", "search", "paused"
_IDLE_END, _IDLE_END_S = 0.05, 0.5  # of the window, and at least


class Phases:
    """They go on after a fault, which `guarded` keeps, since the other ranks expect this one in the search."""

    def __init__(self, options: Options, recorder: Recorder, guarded: Callable[[], ContextManager[None]]) -> None:
        self._options, self._recorder, self._guarded = options, recorder, guarded
        self._planned = recorder.spec  # in a job, it names the device and the system
        recorder.record["device"] = device_facts([])
        self._stage = WARMUP
        self._steps = self._pauses = self._compilations = self._retries = 0
        self._window, self._stopped = StepWindow(), False
        self._search: LimitSearch | None = None
        self._loss: Any = None
        self._gpus: list[Gpu] = []

    def start(self) -> None:
        with self._guarded():
            self._measure(self._own_gpus())
        self._turn(None, WARMUP)
        if not self._options.warmup_steps:
            self._end_warmup()

    def _say(self, text: str) -> None:
        if self._recorder.rank.index == 0:
            log.info(text)

    def _own_gpus(self) -> list[Gpu]:
        numbers, planned = self._options.gpus, self._planned
        if planned.device and not planned.platform.accelerator and not planned.measures_gpus:
            return []
        if numbers is None:
            return [] if self._steps and own_devices.leaves_gpus_idle() else own_devices.own_gpus(self._recorder.rank)
        visible = visible_gpus() if numbers else []
        if numbers and max(numbers) >= len(visible):
            raise InputError(f"gpus names GPU {max(numbers)}, and {len(visible)} are visible")
        return [visible[number] for number in dict.fromkeys(numbers)]

    def _measure(self, gpus: list[Gpu]) -> None:
        recorder, self._gpus, planned = self._recorder, gpus, self._planned
        if not planned.system or (planned.platform.accelerator and not gpus):
            platform = own_devices.platform_of(gpus)
            system = system_name(gpus) if gpus else platform.noun
            recorder.spec = replace(recorder.spec, device=platform.name, system=system)
        measure_on(recorder, gpus, STEADY)

    def _turn(self, before: str | None, after: str | None) -> None:
        """The edge of a phase, and the only place where the device is waited for."""
        with self._guarded():
            own_devices.wait_for_gpus()
            now = self._recorder.begin(after)
            if before == STEADY:
                self._window.close(now)
                self._compilations += compiled_graphs()
                self._retries += allocator_retries()
            if after == STEADY:
                self._window.open(now)
                self._compilations -= compiled_graphs()
                self._retries -= allocator_retries()

    def _enter(self, stage: str) -> None:
        self._turn(self._stage, stage)
        self._stage = stage

    def _end_warmup(self) -> None:
        with self._guarded():  # only now is it sure where the program has put its model
            if own_devices.torch_has_gpus() and (gpus := self._own_gpus()) != self._gpus:
                self._measure(gpus)
        if self._options.search_power_limit:
            self._enter(SEARCH)
            self._search_on()
        else:
            self._enter(STEADY)

    def _start_search(self) -> LimitSearch:
        options, gpus = self._options, self._gpus
        gpu, obstacle = gpus[0] if gpus else None, None
        if self._recorder.spec.power_limit:
            obstacle = "the job has a fixed power_limit"
        elif len(gpus) != 1:
            obstacle = f"the search needs one GPU for each rank, and this rank has {len(gpus)}"
        meter = Meter(self._recorder.collector, gpu)
        search = self._search = LimitSearch(meter, options.search_steps, "search_steps", self._say)
        search.prepare(gpu, options.search_eta, options.max_slowdown, obstacle)
        search.switch()
        return search

    def _search_on(self) -> None:
        """Takes the search one step further. When it has ended, well or not, the steady window begins."""
        try:
            search = self._search or self._start_search()
            search.before_step()
            if not search.policy.settled:
                return
            self._record_search(search.policy)
        except Exception as why:  # whatever it was, the training must not stay at a limit that was on trial
            self.restore_limit()
            self._recorder.record["notes"].append(f"no power limit was chosen: {why}")
            self._say(f"{why}: measuring only")
        self._enter(STEADY)

    def _record_search(self, policy: LimitPolicy) -> None:
        recorder, objective, chosen_w = self._recorder, self._options.search_objective, policy.propose()
        tried = [{"limit_w": limit, "watts": watts, "step_s": s} for limit, (watts, s) in policy.profile.items()]
        recorder.record["power_limit_search"] = {"objective": objective, "tried": tried, "chosen_w": chosen_w}
        recorder.spec = replace(recorder.spec, search=objective, power_limit=chosen_w)

    def restore_limit(self) -> None:
        search, self._search = self._search, None
        if search:
            search.restore()

    def step(self, work: Any, loss: Any) -> None:
        if self._pauses:
            return
        self._loss = loss
        self._steps += 1
        if self._stage == STEADY:
            self._window.add(work)
        elif self._search:
            self._search_on()
        elif self._steps == self._options.warmup_steps:
            self._end_warmup()

    def pause(self) -> None:
        self._pauses += 1
        if self._pauses == 1:
            if self._search:
                self._search.pause()
            self._turn(self._stage, PAUSED)

    def resume(self) -> None:
        if self._pauses == 1:
            self._turn(PAUSED, self._stage)
            if self._search:
                self._search.resume()
        self._pauses = max(0, self._pauses - 1)

    def note_stop(self) -> None:
        """The process was suspended."""
        self._stopped |= self._stage == STEADY and not self._pauses

    def close(self) -> tuple[str, str | None]:
        """For a loop that ended well. Returns the status and its reason."""
        window, record = self._window, self._recorder.record
        self._turn(PAUSED if self._pauses else self._stage, None)
        if not window.steps:
            before, knob = f"its warm-up of {self._options.warmup_steps}", "warmup_steps"
            if self._search:
                before, knob = f"{before} and its search of {self._search.steps_needed}", "search_steps"
            return FAILED, f"the loop took {self._steps} steps, and none after {before}. Lower {knob}, or train longer."
        in_use = own_devices.numbers_in_use()
        if in_use and not set(self._own_gpus()) <= set(self._gpus):
            return FAILED, "the loop went on to a GPU that was not measured. Raise warmup_steps, or name it in gpus."
        loss = self._loss.detach().mean() if hasattr(self._loss, "detach") else self._loss
        if loss is not None and not math.isfinite(loss := float(loss)):
            return DIVERGED, f"the loss was {loss} at the last step. Lower the learning rate."
        record["window"] = window.record(timed=self._recorder.rank.index == 0, queued=bool(in_use))
        record["window"].update(stopped_in=[STEADY] if self._stopped else [], compilations=self._compilations)
        record["window"]["allocator_retries"] = self._retries
        if self._stopped:  # for a window with too many steps to store their times
            record["window"]["suspended_s"] = window.slowest_step_s
        record["figures"] = {"loss": loss}
        record["power_limit_w"] = self._search.in_force_w() if self._search else self._recorder.common_limit_w()
        if self._gpus and self._options.gpus is None and not in_use:
            record["notes"].append("torch used no GPU, so each rank is taken to work on the GPU of its local rank")
        if window.idle_end_s > max(_IDLE_END * window.seconds, _IDLE_END_S):
            record["notes"].append(
                "the window went on well after its last step. Unless that was the device catching up, end the "
                "`with` block at the loop's end"
            )
        return OK, None
