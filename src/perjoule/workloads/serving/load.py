"""The load on a server: a closed or an open loop of requests, and the window in which it is steady."""

from __future__ import annotations

import asyncio
import threading
import time
from typing import Any, Callable, Coroutine, NamedTuple

from perjoule.core.errors import RunFailure
from perjoule.recording.recorder import STEADY
from perjoule.workloads.serving.answer import Answer
from perjoule.workloads.serving.arrivals import Arrivals
from perjoule.workloads.serving.client import Client
from perjoule.workloads.serving.spec import MOST_OPEN, ServingSpec

_LEAST_REQUESTS = 3  # that begin in a window
_TICK_S = 0.02


class Observed(NamedTuple):
    """What the client saw of a window. Times are those of time.monotonic."""

    start: float
    end: float
    answers: list[Answer]  # all that were due before its end, each whole
    lags_s: list[float]  # how late the client was for each tick of a clock
    cpu_s: float  # the client's own


class Load:
    """The requests run in the client's thread. `measure` directs them from the caller's."""

    def __init__(self, client: Client, spec: ServingSpec, prompt: Callable[[], str]) -> None:
        self._client, self._spec, self._prompt = client, spec, prompt
        self._answers: list[Answer] = []  # in the order in which they were due
        self._open: set[Answer] = set()
        self._lags_s: list[float] = []
        self._tasks: set[asyncio.Task[None]] = set()
        self._failure: BaseException | None = None
        self._completed = threading.Event()
        self._released_until = 0.0  # every request that was due before this has been sent
        self._arrivals: Arrivals | None = None
        if spec.request_rate and spec.duration:
            self._arrivals = Arrivals.lasting(spec.duration, spec.request_rate, _LEAST_REQUESTS, spec.seed)

    def measure(self, begin: Callable[[str | None], float], watch: Callable[[], None]) -> Observed:
        """Runs the load through its warm-up and window. `begin` marks a phase, and `watch` raises if the server died.

        The load goes on until the window's last request is done, so that no request has the server to itself.
        """
        spec, self._watch = self._spec, watch
        assert spec.warmup_seconds is not None
        warm = begin("warmup") + spec.warmup_seconds
        running = self._client.submit(self._run())
        try:
            self._wait(lambda: time.monotonic() >= warm and self._are_done(spec.concurrency or 1))
            self._await_edge()
            start, cpu_s, ticks, earlier = begin(STEADY), time.process_time(), len(self._lags_s), len(self._answers)
            if self._arrivals:
                self._await_whole_periods(start, self._arrivals.period_s, earlier)
            else:
                self._await_duration(start, earlier)
            end, cpu_s = begin("drain"), time.process_time() - cpu_s
            self._wait(lambda: self._released_until >= end)
            answers = [answer for answer in self._answers[:] if answer.due < end]
            self._wait(lambda: self._open.isdisjoint(answers))
            begin(None)
            return Observed(start, end, answers, self._lags_s[ticks:], cpu_s)
        finally:
            running.cancel()

    def _await_duration(self, start: float, earlier: int) -> None:
        """Waits out a closed loop's window, before which `earlier` requests were due."""
        assert self._spec.duration
        self._wait_until(start + self._spec.duration)
        self._wait(lambda: self._are_done(earlier + 1) and len(self._answers) >= earlier + _LEAST_REQUESTS)
        self._await_edge()

    def _await_whole_periods(self, start: float, period_s: float, earlier: int) -> None:
        """Waits out an open loop's window. What is open at its end then mirrors what was open at its start."""
        end = start + period_s
        self._wait_until(end)
        while not self._are_done(earlier + 1):
            end += period_s
            self._wait_until(end)

    def _are_done(self, count: int) -> bool:
        """Whether the first `count` requests have been answered."""
        return len(self._answers) >= count and self._open.isdisjoint(self._answers[:count])

    def _wait(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self._check()
            time.sleep(0.05)
        self._check()

    def _wait_until(self, moment: float) -> None:
        while (left_s := moment - time.monotonic()) > 0:
            time.sleep(min(left_s, 0.05))
            self._check()

    def _await_edge(self) -> None:
        """A closed loop's window begins and ends with a request, so that it holds prompts and outputs in proportion."""
        self._completed.clear()
        while self._spec.concurrency and not self._completed.wait(0.05):
            self._check()

    def _check(self) -> None:
        self._watch()
        if self._failure:
            raise self._failure

    async def _run(self) -> None:
        spec = self._spec
        assert spec.output_tokens
        if spec.concurrency:
            self._released_until = float("inf")
            for user in range(1, spec.concurrency + 1):
                # First answers of different lengths keep the users from moving in step for the whole run.
                self._spawn(self._keep_one_open(max(1, spec.output_tokens * user // spec.concurrency)))
        else:
            self._spawn(self._release_at_poisson_times())
        try:
            await self._tick()
        finally:
            for task in self._tasks:
                task.cancel()

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.ensure_future(work)
        self._tasks.add(task)
        task.add_done_callback(self._note_end)

    def _note_end(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and task.exception():
            self._failure = self._failure or task.exception()

    async def _tick(self) -> None:
        """Ticks that are missed are made up for, so that a long pause weighs as much as it lasted."""
        due = time.monotonic()
        while True:
            due += _TICK_S
            if due > time.monotonic():
                await asyncio.sleep(due - time.monotonic())
            self._lags_s.append(max(0.0, time.monotonic() - due))

    async def _keep_one_open(self, length: int) -> None:
        assert self._spec.output_tokens
        while True:
            prompt = self._prompt()
            await self._request(prompt, self._enter(time.monotonic(), length))
            length = self._spec.output_tokens

    async def _release_at_poisson_times(self) -> None:
        """The times depend on the seed alone, so every node gets the same, and never on the server's answers."""
        spec = self._spec
        assert self._arrivals and spec.output_tokens
        first = time.monotonic()
        for seconds in self._arrivals.times():
            due = self._released_until = first + seconds
            if len(self._open) >= MOST_OPEN:
                raise RunFailure(f"{MOST_OPEN} requests are open: this load cannot be sustained. Lower request_rate.")
            prompt = self._prompt()
            if due > time.monotonic():
                await asyncio.sleep(due - time.monotonic())
            self._spawn(self._request(prompt, self._enter(due, spec.output_tokens)))

    def _enter(self, due: float, length: int) -> Answer:
        answer = Answer(due, length)
        self._open.add(answer)
        self._answers.append(answer)
        return answer

    async def _request(self, prompt: str, answer: Answer) -> None:
        await self._client.complete(prompt, answer)
        self._open.remove(answer)
        self._completed.set()
