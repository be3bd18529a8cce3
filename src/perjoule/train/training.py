"""The task of training a model. A subclass gives batches and the model, and a back end takes the steps."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any, Callable, ContextManager, Protocol, Sequence

import torch

from perjoule.core.errors import RunFailure
from perjoule.core.ranks import Rank
from perjoule.core.run_folder import DIVERGED
from perjoule.core.spec import Spec
from perjoule.core.task import Task
from perjoule.recording.status import Termination
from perjoule.train.replica import Replica
from perjoule.train.schedule import Schedule


class Backend(Protocol):
    """What takes the steps on one kind of device. train/backends has one for each."""

    spec: Spec  # with the precision that will run
    device: torch.device  # where the ranks' collectives run
    device_ids: list[str] | None  # for the sensors
    facts: dict[str, Any]  # `name` at least
    lookahead: int  # steps that may be queued while an earlier one's loss is awaited
    prediction_rows: int  # in each batch for `predicting`

    def __init__(self, spec: Spec, rank: Rank, compile_only: bool, cache: Path | None) -> None:
        """Find the device, or raise RunFailure."""

    def build(self, task: TrainingTask) -> None: ...

    def compile(self) -> None:
        """Whatever must happen once before steps run at full speed. It leaves the weights as they are."""

    def step(self, index: int, learning_rate: float) -> torch.Tensor:
        """Launch one step. Returns this rank's share of the mean loss."""

    def predicting(self) -> ContextManager[Callable[[Sequence[torch.Tensor]], torch.Tensor]]:
        """For a classifier, between steps: a function that says which rows of a batch the model gets right."""

    def peak_memory(self) -> int | None: ...

    def close(self) -> None: ...


def no_gradient(named: str, spec: Spec) -> RunFailure:
    remedy = "Try compile=False, another layout or another version of torch, and please report it."
    if spec.precision == "fp16":
        remedy = f"Raise loss_scaling, in case fp16 rounded it away. {remedy}"
    return RunFailure(f"{named} got no gradient, so the run would not train the whole model. {remedy}")


class TrainingTask(Task):
    predicts = False  # whether the model is evaluated too
    capturable = True  # whether a micro batch is known to fit in a CUDA graph, which cannot wait for the device

    def __init__(self, spec: Any, schedule: Schedule) -> None:
        super().__init__(spec)
        self._schedule = schedule
        self.warmup_steps, self.window_steps = schedule.warmup_steps, schedule.window_steps
        self.record["losses"] = []

    def batch(self, first: int, rows: int) -> tuple[torch.Tensor, ...]:
        """The model's arguments, targets last, for samples `first` onwards."""
        raise NotImplementedError

    def graph_examples(self) -> list[tuple[torch.Tensor, ...]]:
        """A micro batch of each shape that gets a CUDA graph."""
        count = self.spec.accumulation
        return [tuple(tensor.chunk(count)[0] for tensor in self.batch(0, count * self.spec.batch_size))]

    def graph_batch(self, first: int, rows: int) -> tuple[torch.Tensor, ...]:
        """As `batch`, padded to one of those shapes where its own varies. The loss must stay the same."""
        return self.batch(first, rows)

    def needs_gradient(self, name: str) -> bool:
        """Whether the run is no result if the first batch gives this parameter a gradient of zero."""
        return True

    def replica(self, spec: Any, device: torch.device, ranks: int) -> Replica:
        """This rank's part of the model, for CPUs and GPUs. `spec` is the back end's, with the precision resolved."""
        raise NotImplementedError

    def ipu_model(self, spec: Any) -> torch.nn.Module:
        """The model, placed on IPUs and returning its loss."""
        raise NotImplementedError

    def start(self, backend: Backend) -> None:
        self.spec, self.backend, self.lookahead = backend.spec, backend, backend.lookahead
        backend.build(self)

    def compile(self) -> None:
        self.backend.compile()

    def step(self, index: int) -> torch.Tensor:
        return self.backend.step(index, self._schedule.learning_rate(index))

    def progress(self, total: float) -> str:
        return f"loss: {total:.6f}"

    def check(self, number: int, total: float) -> None:
        if not math.isfinite(total):
            raise Termination(DIVERGED, f"the loss was {total} at step {number}. Lower the learning rate.")
        self.record["losses"].append(total)

    def close(self) -> None:
        self.backend.close()
