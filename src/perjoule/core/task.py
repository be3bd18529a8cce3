"""What the timed loop runs on each rank, and what it calls on the way."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, Callable, Iterable

from perjoule.core.errors import RunFailure

if TYPE_CHECKING:
    import torch


class Callback:
    """Every rank has its own. They are called in their order, but finished and closed in reverse."""

    def attach_recorder(self, recorder: Any) -> None:
        """Before the first step, for perjoule's own callbacks that read the run's sampler."""

    def before_step(self) -> None:
        pass

    def before_evaluation(self) -> None:
        """For a task with `epoch_steps`: the window has paused, after an epoch or at its end."""

    def evaluate(self, steps: int) -> None:
        """In the phase `eval`, with the steps taken so far."""

    def should_stop(self) -> bool:
        """After each evaluation and outside every phase, so that it costs the run nothing. Ranks must agree."""
        return False

    def finish(self, record: dict[str, Any]) -> None:
        """After a whole run. It may add to this rank's record."""

    def close(self) -> None:
        """After every ending."""


class Task:
    """One rank's work. A simple one has only `setup` and `step`, and perhaps `figures`.

    Creating it may read data and raise InputError. It must not touch the device yet.
    """

    lookahead = 0  # steps that may be queued while an earlier one is awaited
    epoch_steps: int | None = None  # the window pauses this often, for the callbacks to evaluate
    unevenness = 1.0  # how many times the work of a light step a step can have
    begin_phase: Callable[[str], object]  # from `start` on. A phase's time and energy are recorded apart

    def __init__(self, spec: Any) -> None:
        self.spec = spec
        self.warmup_steps: int = spec.warmup_steps
        self.window_steps: int | None = spec.steps  # None: until `spec.duration` has passed
        self.facts: dict[str, Any] = {}  # for the result's provenance
        self.record: dict[str, Any] = {}  # for rank 0's record, however the run ends

    def start(self, backend: Any) -> None:
        """Set up on the device that the back end has found, and with its precision."""
        self.spec = backend.spec
        self.setup(backend.device)

    def setup(self, device: torch.device) -> None:
        """Put the model and the data on the device. This is timed apart."""

    def compile(self) -> None:
        """Do whatever must happen once before steps run at full speed. This is timed apart."""

    def step(self, index: int) -> torch.Tensor | None:
        """Launch one step. The loop waits for the device. A scalar that is returned is summed over the ranks."""
        raise NotImplementedError(f"{type(self).__name__} has no step()")

    def progress(self, total: float) -> str:
        """Return the text for the step's line in the log, from that sum."""
        return ""

    def check(self, number: int, total: float) -> None:
        """Raise if that sum shows that the run is no result."""
        if not math.isfinite(total):
            raise RunFailure(f"step {number} returned {total}, so the run is no result. Correct what it computes.")

    def callbacks(self) -> Iterable[Callback]:
        return ()

    def figures(self) -> dict[str, float]:
        """Return the task's own measurements after the window, by metric key.

        The result has their mean over the ranks.
        """
        return {}

    def close(self) -> None:
        """Clean up after a run that ended well."""
