"""One rank's run, from the specification to its record. Every ending leaves a record."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Callable

import torch

from perjoule.core.accelerators import system_of, systems
from perjoule.core.errors import InputError, RunFailure
from perjoule.core.log import log
from perjoule.core.ranks import Rank
from perjoule.core.run_folder import COMPILED, OK, RunFolder
from perjoule.core.spec import Spec
from perjoule.core.workload import Workload
from perjoule.energy.files import rank_files
from perjoule.energy.limits import own_gpu
from perjoule.energy.methods import checked
from perjoule.recording.fixed_limit import fixed_limit
from perjoule.recording.provenance import main_script
from perjoule.recording.recorder import Recorder
from perjoule.recording.status import full_disk
from perjoule.train import fast_paths, heap, termination
from perjoule.train.backends import backend_class
from perjoule.train.backends.memory_cap import cap_memory
from perjoule.train.loop import TimedLoop
from perjoule.train.process_group import ProcessGroup
from perjoule.train.training import Backend


@dataclass(frozen=True)
class RunOptions:
    """How a run is carried out, where that does not change what is measured."""

    folder: RunFolder
    rank: Rank
    deadline: float | None = None  # Unix time
    compile_only: bool = False
    compile_cache: Path | None = None


def _system(backend: Backend) -> str:
    """A row never bears the name of a device that it did not run on."""
    asked, kind, name = backend.spec.system, backend.spec.platform, backend.facts["name"]
    system = system_of(name) if kind.accelerator else kind.noun
    if asked in systems() and not systems()[asked].has(name if kind.accelerator else kind.noun):
        raise RunFailure(
            f"the run asked for {asked} and found {name}. Use that device's tag, another queue, "
            "or a site file with a `system` name of your own."
        )
    return asked or system or name


class RankRun:
    """Creating it checks the input and raises InputError. After that, only a full disk is raised."""

    def __init__(self, workload: Workload[Any], spec: Spec, options: RunOptions) -> None:
        self._workload, self._options, self._rank = workload, options, options.rank
        checked(spec.energy_methods)
        folder, index = options.folder, self._rank.index
        energy_files = rank_files(folder.power_base(spec.system or "CPU"), index)
        for path in (folder.rank(index), folder.result, *energy_files.paths):
            if path.exists():
                raise InputError(f"{path} is from an earlier run. Give --out a new folder.")
        fast_paths.reset()
        self._task = workload.build(spec)
        folder.path.mkdir(parents=True, exist_ok=True)
        self._recorder = Recorder(folder, self._rank, self._task.spec, main_script())
        self._record = self._recorder.record
        self._clean_ups: list[Callable[[], None]] = []
        self._on_every_ending = contextlib.ExitStack()

    def execute(self) -> str:
        """Runs the task, saves its record, and returns the status."""
        full = None
        try:
            termination.watch_signals(self._options.deadline)
            self._run()
            termination.ignore_signals()
            status, reason = COMPILED if self._options.compile_only else OK, None
        except BaseException as error:
            termination.ignore_signals()
            status, reason, _ = termination.ending_of(error)
            full = full_disk(error)
            if not full:
                log.error(f"rank {self._rank.index}: {status}: {reason}")
        self._record.update(fast_paths.record())
        if self._rank.index == 0:
            self._record.update(self._task.record)
            self._recorder.provenance.update(self._task.facts)
        try:
            with self._on_every_ending:
                self._recorder.save(status, reason)
        except (OSError, InputError):  # a journal that found no room is no journal
            if not full:
                raise
        if full:
            raise full
        if status in (OK, COMPILED):
            for clean_up in self._clean_ups:
                with contextlib.suppress(Exception):  # the record stands, whatever became of the device or the others
                    clean_up()
        return status

    def _run(self) -> None:
        options, task, recorder = self._options, self._task, self._recorder
        backend = backend_class(task.spec)(task.spec, self._rank, options.compile_only, options.compile_cache)
        spec = recorder.spec = backend.spec = replace(backend.spec, system=_system(backend))
        self._record["device"] = backend.facts
        if predicted := self._workload.memory(spec, self._rank.world):
            self._record["predicted_memory_bytes"] = predicted.peak
        in_force_w = None
        if spec.power_limit and not options.compile_only:  # otherwise NVML is the sampler's alone
            gpu = own_gpu(backend.facts.get("uuid"), self._rank.local)
            in_force_w = self._on_every_ending.enter_context(fixed_limit(gpu, spec.power_limit))
        collector = recorder.start_sampler(options.folder.power_base(spec.system or ""), backend.device_ids)

        recorder.begin("setup")
        group = ProcessGroup(self._rank, backend.device, options.folder.path)
        self._clean_ups.append(group.leave)
        if spec.memory_limit:
            cap_memory(backend.device, spec.memory_limit)
        torch.manual_seed(spec.seed)
        task.begin_phase = recorder.begin
        task.start(backend)
        heap.end_set_up()
        recorder.begin("compile")
        task.compile()
        fast_paths.check_asked(spec)
        if options.compile_only:
            recorder.begin(None)
            return
        collector.flush()  # an IPU reports power only while attached, so each end needs a sample inside that time
        callbacks = []
        for callback in task.callbacks():
            self._on_every_ending.callback(callback.close)
            callback.attach_recorder(recorder)
            callbacks.append(callback)
        loop = TimedLoop(task, group, self._workload.total_work(spec, self._rank.world), callbacks, options.deadline)
        window = self._record["window"] = loop.run(recorder.begin)
        if self._rank.index == 0:
            step_s = [round(seconds, 9) for seconds in loop.step_s]
            window.update(step_s=step_s, unevenness=task.unevenness, search_steps=0)
        at_the_end = [in_force_w()] if in_force_w else []
        self._record["power_limit_w"] = recorder.common_limit_w(*at_the_end)
        for callback in reversed(callbacks):
            callback.finish(self._record)
        figures = task.figures()
        self._workload.check_figures(figures)
        self._record["figures"] = figures
        termination.ignore_signals()  # the result is complete, whatever comes now
        collector.flush()
        self._record["peak_memory_bytes"] = backend.peak_memory()
        recorder.provenance.update(group.facts())
        self._clean_ups.append(task.close)
