"""The one timed loop: warm-up, then a steady window that the clock and the energy marks share.

If the task has epochs, the window pauses after each, while the callbacks evaluate.
"""

from __future__ import annotations

import math
import time
from collections import deque
from statistics import median
from typing import Any, Callable, Sequence

from perjoule.core.run_folder import TIMEOUT
from perjoule.core.spec import DEFAULT_WINDOW_S, MIN_WINDOW_STEPS
from perjoule.core.task import Callback, Task
from perjoule.recording.status import Termination
from perjoule.train.disturbances import allocator_retries, compiled_graphs, when_continued, without_lookahead
from perjoule.train.process_group import PendingSums, ProcessGroup


class TimedLoop:
    """`work` is that of one step on all ranks, for the log. `deadline` is a Unix time."""

    def __init__(
        self,
        task: Task,
        group: ProcessGroup,
        work: float,
        callbacks: Sequence[Callback] = (),
        deadline: float | None = None,
    ) -> None:
        self._task, self._group, self._work, self._callbacks = task, group, work, callbacks
        self._deadline = deadline or math.inf
        self._launched = self._finished = 0
        self._finished_at = self._step_s = 0.0
        self._out_of_time = self._long_enough = False
        self._phase: str | None = None
        self._times: list[float] = []  # of the steps since the phase began
        self._queue_s: list[float] = []  # what the host spent in launching each of the window's steps
        self.step_s: list[float] = []  # of the window's steps, which add up to it

    def run(self, phase: Callable[[str | None], float]) -> dict[str, Any]:
        """`phase` begins a named phase and returns the instant. Returns the window's record."""

        def begin(name: str | None) -> float:
            now = phase(name)
            self._phase = name
            return now

        stopped_in: set[str | None] = set()
        with when_continued(lambda: stopped_in.add(self._phase)):
            window = self._run(begin)
        # The time to a target counts the other phases too.
        counted = ("warmup", "steady", "eval") if self._task.epoch_steps else ("steady",)
        return {**window, "stopped_in": [name for name in counted if name in stopped_in]}

    def _run(self, phase: Callable[[str | None], float]) -> dict[str, Any]:
        task, epoch = self._task, self._task.epoch_steps
        duration = task.spec.duration or (math.inf if task.window_steps else DEFAULT_WINDOW_S)
        self._group.barrier()
        self._finished_at = phase("warmup")
        self._steps("warmup", task.warmup_steps, math.inf)
        if self._out_of_time:
            raise Termination(TIMEOUT, "the time limit came during warm-up. Raise timelimit, or shorten the step.")

        steps, seconds, compilations, complete, evaluated = 0, 0.0, 0, False, False
        retries = 0
        while not complete and not self._out_of_time:
            left = task.window_steps - steps if task.window_steps else math.inf
            to_epochs_end = epoch - self._launched % epoch if epoch else math.inf
            self._group.barrier()
            graphs, retries_before = compiled_graphs(), allocator_retries()
            self._finished_at = start = phase("steady")
            steps += self._steps("steady", min(left, to_epochs_end), start + duration - seconds)
            complete = self._long_enough or steps == task.window_steps
            evaluates = epoch and (complete or not self._out_of_time)
            end = phase("eval" if evaluates else None)
            seconds, compilations = seconds + end - start, compilations + compiled_graphs() - graphs
            retries += allocator_retries() - retries_before
            self._times[-1] += end - self._finished_at
            self.step_s += without_lookahead(self._times) if task.lookahead else self._times
            if evaluates:
                complete, evaluated = self._evaluate(phase) or complete, True

        if not complete and (steps < MIN_WINDOW_STEPS or (epoch and not evaluated)):
            least = f"an epoch's {epoch}" if epoch else f"at least {MIN_WINDOW_STEPS}"
            raise Termination(
                TIMEOUT, f"the time limit left room for {steps} of {least} steps. Raise timelimit, or shorten the step."
            )
        window = {"steps": steps, "seconds": seconds, "shortened_by_time_limit": not complete}
        return {**window, "compilations": compilations, "allocator_retries": retries, "queue_s": median(self._queue_s)}

    def _evaluate(self, phase: Callable[[str | None], float]) -> bool:
        """Returns whether to stop. Every callback is asked, since asking may involve all ranks."""
        for callback in self._callbacks:
            callback.before_evaluation()
        for callback in self._callbacks:
            callback.evaluate(self._launched)
        phase(None)
        answers = [callback.should_stop() for callback in self._callbacks]
        return any(answers)

    def _steps(self, name: str, most: float, until: float) -> int:
        """Ranks stop by a vote that travels with the step's scalar, so all of them run the same steps."""
        task, count, stop, self._times = self._task, 0, False, []
        pending: deque[PendingSums] = deque()
        while not stop and count != most:
            for callback in self._callbacks:
                callback.before_step()
            began = time.monotonic()
            scalar = task.step(self._launched)
            self._launched, count = self._launched + 1, count + 1
            now = time.monotonic()
            if name == "steady":
                self._queue_s.append(now - began)
            reserve = (2 + task.lookahead) * max(self._step_s, now - self._finished_at)
            enough = self._launched >= task.warmup_steps + MIN_WINDOW_STEPS
            votes = (now >= until and enough, time.time() + reserve > self._deadline)
            pending.append(self._group.all_reduce(scalar, votes))
            if len(pending) > task.lookahead:
                stop = self._finish(pending.popleft(), name)
        while pending:
            self._finish(pending.popleft(), name)
        return count

    def _finish(self, sums: PendingSums, name: str) -> bool:
        total, long_enough, late = sums.wait()
        now = time.monotonic()
        self._step_s, self._finished_at = now - self._finished_at, now
        self._times.append(self._step_s)
        self._finished += 1
        if self._group.rank.index == 0:
            speed = f"step_time: {self._step_s:.6f}"
            if self._work > 0:
                speed += f" throughput: {self._work / self._step_s:.2f}"
            parts = (f"step {self._finished} ({name})", self._task.progress(total), speed)
            print(" ".join(filter(None, parts)), flush=True)
        self._task.check(self._finished, total)
        self._out_of_time |= bool(late)
        # Every rank must agree, so that no rank's window falls short.
        self._long_enough |= long_enough == self._group.rank.world
        return self._out_of_time or self._long_enough
