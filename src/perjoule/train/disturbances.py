"""What the timed loop notes, so that a window which was not steady can be told afterwards."""

from __future__ import annotations

import contextlib
import signal
import sys
from statistics import median
from types import FrameType
from typing import Callable, Iterator


def compiled_graphs() -> int:
    """By torch.compile, in this process so far. Importing it only to ask would take seconds."""
    dynamo = sys.modules.get("torch._dynamo.utils")
    return dynamo.counters["stats"]["unique_graphs"] if dynamo else 0


def allocator_retries() -> int:
    """How often a GPU's allocator has found no room so far, and has waited for the device to empty its cache."""
    torch = sys.modules.get("torch")
    if not torch or not torch.cuda.is_initialized():
        return 0
    return torch.cuda.memory_stats().get("num_alloc_retries", 0)


@contextlib.contextmanager
def when_continued(note: Callable[[], None]) -> Iterator[None]:
    """A process cannot hear that it is stopped, as by `scontrol suspend`, but it hears that it may go on."""
    before = signal.getsignal(signal.SIGCONT)

    def continued(number: int, frame: FrameType | None) -> None:
        note()
        if callable(before):  # a user's own, under `track`
            before(number, frame)

    signal.signal(signal.SIGCONT, continued)
    signal.siginterrupt(signal.SIGCONT, False)
    try:
        yield
    finally:
        signal.signal(signal.SIGCONT, before or signal.SIG_DFL)


def without_lookahead(times: list[float]) -> list[float]:
    """A host that queues steps ahead sees the first end up to a step late, and the last right after the one before."""
    if len(times) < 2:
        return times
    first, *between, last = times
    late = max(0.0, min(median(times) - last, (first - last) / 2))
    return [first - late, *between, last + late]
