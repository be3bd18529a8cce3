"""The steps of a steady window, and the work of each. Counting never waits for the device."""

from __future__ import annotations

import math
import time
from array import array
from typing import Any, Sequence

_MOST_TIMED = 500_000  # steps whose times are stored
_MOST_ON_DEVICE = 1024
_QUEUE_S = 0.5


class StepWindow:
    def __init__(self) -> None:
        self.seconds = 0.0  # of the parts that have ended
        self._origin = 0.0  # of a clock that stands still in pauses
        self._ends = array("d")
        self._work = array("d")
        self._on_device: list[Any] = []
        self._stacked: list[Any] = []

    @property
    def steps(self) -> int:
        return len(self._ends)

    def open(self, now: float) -> None:
        self._origin = now - self.seconds

    def close(self, now: float) -> None:
        self.seconds = now - self._origin

    def add(self, work: Any) -> None:
        if hasattr(work, "detach"):
            # A copy, since the loop may reuse the tensor. In float64, sums of counts are exact.
            self._on_device.append(work.detach().sum(dtype=float))
            if len(self._on_device) == _MOST_ON_DEVICE:
                self._stack()
        else:
            self._work.append(work)
        self._ends.append(time.monotonic() - self._origin)

    def _stack(self) -> None:
        import torch

        device = self._on_device[0].device
        self._stacked.append(torch.stack([work.to(device) for work in self._on_device]))
        self._on_device = []

    @property
    def idle_end_s(self) -> float:
        """From the last step to the window's end."""
        return self.seconds - self._ends[-1]

    @property
    def slowest_step_s(self) -> float:
        return max(end - begin for begin, end in zip([0.0, *self._ends], [*self._ends, self.seconds]))

    def record(self, timed: bool, queued: bool) -> dict[str, Any]:
        """`timed`: with each step's time. `queued`: the host has run ahead of the device."""
        if self._on_device:
            self._stack()
        work = list(self._work)
        for stacked in self._stacked:
            work += stacked.tolist()
        work.sort()
        if not (math.isfinite(sum(work)) and work[0] >= 0):
            raise ValueError("run.step was given work that is negative or not finite")
        total = math.fsum(work)
        record: dict[str, Any] = {
            "steps": self.steps,
            "seconds": self.seconds,
            "work": int(total) if total.is_integer() else total,
        }
        if timed and self.steps <= _MOST_TIMED:
            ends = [*self._ends[:-1], self.seconds]
            times = [end - begin for begin, end in zip([0.0, *ends], ends)]
            light = work[len(work) // 4]
            if queued:
                times = _evened(times)
            record["step_s"] = [round(seconds, 9) for seconds in times]
            record.update(search_steps=0, unevenness=work[-1] / light if light else 1.0)
        return record


def _evened(times: Sequence[float]) -> list[float]:
    """A loop that reads its loss now and then sees many short steps and one long one, which is no stall."""
    evened: list[float] = []
    seconds = 0.0
    for done, step_s in enumerate(times, 1):
        seconds += step_s
        if seconds >= _QUEUE_S or done == len(times):
            count = done - len(evened)
            evened += [seconds / count] * count
            seconds = 0.0
    return evened
