"""The two trials that are no training run: loading one device at a time, and timing steps beside the collector."""

from __future__ import annotations

import itertools
import os
import time
from typing import Any, Callable, NamedTuple

from perjoule.core.errors import RunFailure
from perjoule.core.files import write_record
from perjoule.core.ranks import Rank
from perjoule.core.rendezvous import meet
from perjoule.core.run_folder import OK, RunFolder
from perjoule.core.spec import Spec
from perjoule.core.task import Task
from perjoule.energy.channel import MEASURED
from perjoule.energy.collector import Collector
from perjoule.energy.files import rank_files
from perjoule.energy.methods import select
from perjoule.selftest.declaration import IDLE, TOGETHER, SelftestTrial, turn
from perjoule.train import heap, termination
from perjoule.train.backends import backend_class
from perjoule.train.training import Backend
from perjoule.workloads import stored

_PAIRS = 8
_SETTLING, _TURN, _BLOCK = 0.375, 0.25, 0.1  # shares of the duration. Some GPUs report a mean over the last second.


class LoadedDevice(NamedTuple):
    """One rank's device, with a task that is ready to step on it."""

    spec: Spec
    backend: Backend
    task: Task
    rank: Rank
    folder: RunFolder
    deadline: float

    def collector(self) -> Collector:
        """Make a collector as a benchmark does."""
        files = rank_files(self.folder.path / "power.csv", self.rank.index)
        selection = select(self.spec.energy_methods, self.spec.device)
        return Collector(files, selection, self.spec.energy_interval, self.rank, self.backend.device_ids)

    def meet(self, name: str, vote: bool = False) -> bool:
        answer = meet(self.folder.path / f".{name}", self.rank, self.deadline, vote)
        if answer is None:
            raise RunFailure("another rank never arrived. See its log.")
        return answer


def recorded(
    measure: Callable[[LoadedDevice, float], dict[str, Any]],
    trial: SelftestTrial,
    rank: Rank,
    folder: RunFolder,
    seconds: float,
    deadline: float,
) -> int:
    """Run `measure` on this rank's device, leave the rank's record however it ends, and return the exit code."""
    record: dict[str, Any] = {"rank": rank.index, "host": rank.host, "local": rank.local, "status": OK, "reason": None}
    try:
        termination.watch_signals(deadline)
        workload, spec = stored(trial.spec)
        task = workload.build(spec)
        backend = backend_class(spec)(spec, rank, False, None)
        record.update(device=backend.facts, cores=sorted(os.sched_getaffinity(0)))
        task.start(backend)
        heap.end_set_up()
        task.compile()
        record.update(measure(LoadedDevice(spec, backend, task, rank, folder, deadline), seconds))
        task.close()
    except BaseException as error:
        end = termination.ending_of(error)
        record.update(status=end.status, reason=end.reason)
    termination.ignore_signals()
    write_record(folder.rank(rank.index), "rank", {**record, "ended_at": time.time()})
    return int(record["status"] != OK)


def load_in_turn(bench: LoadedDevice, seconds: float) -> dict[str, Any]:
    """Record the sensors with no device loaded, then each of a node's alone, then all together.

    The nodes do that side by side.
    """
    collector = bench.collector()

    def window(name: str, loaded: bool, length: float) -> None:
        _spend(bench.task if loaded else None, _SETTLING * seconds)
        collector.phase(name)
        _spend(bench.task if loaded else None, length)
        collector.phase(None)
        collector.flush()

    collector.start()
    try:
        if bench.meet("sensors", any(channel["kind"] == MEASURED for channel in collector.sensors["channels"])):
            window(IDLE, False, _TURN * seconds)
            for local in itertools.count():
                if not bench.meet(turn(local), bench.rank.local >= local):
                    break
                window(turn(local), bench.rank.local == local, _TURN * seconds)
            window(TOGETHER, True, seconds)
    finally:
        collector.stop()
    return {"summary": collector.files.summary.name}


def _spend(load: Task | None, seconds: float) -> None:
    end = time.monotonic() + seconds
    while load and time.monotonic() < end:
        _steps(load, 0, 1)
    time.sleep(max(0.0, end - time.monotonic()))


def _steps(task: Task, first: int, count: int) -> float:
    """Take some steps, and return their seconds with the wait for the device."""
    start = time.monotonic()
    scalars = [task.step(index) for index in range(first, first + count)]
    if scalars and scalars[-1] is not None:
        scalars[-1].item()
    return time.monotonic() - start


def steps_with_and_without_collector(bench: LoadedDevice, seconds: float) -> dict[str, Any]:
    """Time pairs of blocks of the same steps. Their order alternates, so that a drift of the machine cancels."""
    task = bench.task
    _steps(task, 0, 2)
    count = max(1, round(_BLOCK * seconds / (_steps(task, 0, 2) / 2)))

    def block(collecting: bool) -> float:
        collector = bench.collector()
        if collecting:
            collector.start()
        try:
            _steps(task, 0, (count + 2) // 4)  # the device has been idle, which one long step does not feel
            return _steps(task, 0, count)
        finally:
            if collecting:
                collector.discard()

    ratios = []
    for pair in range(_PAIRS):
        if pair % 2:
            collecting_s, plain_s = block(True), block(False)
        else:
            plain_s, collecting_s = block(False), block(True)
        ratios.append(collecting_s / plain_s)
    return {"ratios": ratios}
