"""Steps on CPUs and GPUs."""

from __future__ import annotations

import contextlib
from dataclasses import replace
from pathlib import Path
from typing import Callable, Iterator, Sequence

import torch
from torch import Tensor

from perjoule.core.ranks import Rank
from perjoule.core.spec import Spec
from perjoule.train import fast_paths, graphs
from perjoule.train.backends.memory_cap import peak_memory
from perjoule.train.devices import find_cpu, find_gpu
from perjoule.train.training import TrainingTask, no_gradient


class TorchBackend:
    def __init__(self, spec: Spec, rank: Rank, compile_only: bool, cache: Path | None) -> None:
        self._on_gpu = spec.platform.accelerator
        self.device, precision, self.facts = find_gpu(rank, spec.platform) if self._on_gpu else find_cpu()
        # A task that takes no precision has its own, which the result must not misname.
        takes_precision = any(parameter.name == "precision" for parameter in spec.parameters())
        self.spec = replace(spec, precision=spec.precision or precision) if takes_precision else spec
        self.device_ids = [self.facts["uuid"]] if self.facts.get("uuid") else None
        # The host prepares and queues the next step while the GPU runs this one.
        self.lookahead = int(self._on_gpu)
        self.prediction_rows = 4 * spec.batch_size  # without gradients they take less memory than a step
        self._ranks = rank.world

    def build(self, task: TrainingTask) -> None:
        self._task = task
        if self._on_gpu and self.spec.precision == "fp32":
            # TF32 has fp16's mantissa. torch turns it on for convolutions, and NVIDIA's images for all products.
            torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
        self._replica = task.replica(self.spec, self.device, self._ranks)
        self._seed()
        if self._on_gpu:
            torch.cuda.empty_cache()  # what set-up left cached has sizes that no step can use

    def _seed(self) -> None:
        # Tensor-parallel ranks must drop the same activations, and replicas different ones.
        torch.manual_seed(self.spec.seed + self._replica.index)

    def compile(self) -> None:
        """Compile the step by computing some gradients, check them, and throw them away."""
        # The capture comes first: an autograd node that outlived a pass on the default stream would spoil it.
        if self._wants_graphs():
            self._capture()
        self._replica.rehearse(self._batch(0))
        self._check_gradients()
        self._replica.optimizer.discard_gradients()
        self._seed()

    def _wants_graphs(self) -> bool:
        if self.spec.cuda_graphs is not None:
            return self.spec.cuda_graphs
        return self._on_gpu and self._replica.whole and self.spec.implementation == "tuned" and self._task.capturable

    def _capture(self) -> None:
        replica = self._replica
        if not self._on_gpu:
            fast_paths.lose(fast_paths.CUDA_GRAPHS, "they need a GPU")
        elif not replica.whole:
            fast_paths.lose(fast_paths.CUDA_GRAPHS, "they need the whole model on each GPU, and this layout splits it")
        else:
            examples = [self._moved(example) for example in self._task.graph_examples()]
            replica.graphs = graphs.capture(replica.micro_step, examples, replica.optimizer)

    def _check_gradients(self) -> None:
        """A run in which a parameter does not learn skips work, and would look faster than it is."""
        missed = [name for name in self._replica.without_gradient() if self._task.needs_gradient(name)]
        if len(missed) > 1:
            raise no_gradient(f"{missed[0]} and {len(missed) - 1} more parameters", self.spec)
        if missed:
            raise no_gradient(missed[0], self.spec)

    def _batch(self, update: int) -> list[Tensor]:
        rows = self.spec.batch_size * self.spec.accumulation
        first = (update * self.spec.data_parallel(self._ranks) + self._replica.index) * rows
        return self._moved((self._task.graph_batch if self._replica.graphs else self._task.batch)(first, rows))

    def _moved(self, batch: Sequence[Tensor]) -> list[Tensor]:
        return [t.pin_memory().to(self.device, non_blocking=True) if self._on_gpu else t for t in batch]

    def step(self, index: int, learning_rate: float) -> Tensor:
        updates = self.spec.device_iterations
        total = torch.zeros((), device=self.device)
        for update in range(index * updates, (index + 1) * updates):
            total += self._replica.gradients(self._batch(update))
            self._replica.optimizer.step(learning_rate)
        return total * (self._replica.loss_share / updates)

    @contextlib.contextmanager
    def predicting(self) -> Iterator[Callable[[Sequence[Tensor]], Tensor]]:
        def right(batch: Sequence[Tensor]) -> Tensor:
            moved = self._moved(batch)
            return self._replica.predict(moved) == moved[-1]

        self._replica.model.eval()
        yield right
        self._replica.model.train()

    def peak_memory(self) -> int | None:
        return peak_memory(self.device)

    def close(self) -> None:
        pass
