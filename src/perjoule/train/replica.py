"""A model on one rank, and how it turns a batch into gradients."""

from __future__ import annotations

import contextlib
import functools
from typing import Any, Sequence

import torch
from torch import Tensor, distributed, nn

from perjoule.core.spec import Spec
from perjoule.train.graphs import Graph, Shapes, shapes
from perjoule.train.optimizer import Optimizer

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
DTYPES["fp8"] = torch.bfloat16  # of all but the products themselves
_BUCKETS, _LEAST_BUCKET = 4, 2**22  # about so many, unless they would have fewer elements than this


def compute_dtype(spec: Spec) -> torch.dtype:
    assert spec.precision, "the back end resolves the precision before a model is built"
    return DTYPES[spec.precision]


def weight_dtype(spec: Spec) -> torch.dtype:
    """The tuned step keeps 16-bit weights beside the fp32 masters. The reference casts on every use."""
    return compute_dtype(spec) if spec.implementation == "tuned" else torch.float32


class Replica:
    """The whole model in one process. `sharding` has the kinds that split it."""

    index = 0  # among the data-parallel replicas
    loss_share = 1.0  # the ranks' losses, each times its share, add up to the mean
    exchanges_sums = False
    whole = True  # a micro batch involves no other rank

    def __init__(self, model: nn.Module, spec: Spec, device: torch.device) -> None:
        self.model, self._spec, self._device = model, spec, device
        self.optimizer = self._make_optimizer()
        self.graphs: dict[Shapes, Graph] = {}  # a micro batch of any other shape runs as usual

    def _make_optimizer(self) -> Optimizer:
        trained = [parameter for parameter in self.model.parameters() if parameter.requires_grad]
        return Optimizer(trained, self._spec, weight_dtype(self._spec), always_sums=self.exchanges_sums)

    def _autocast(self) -> Any:
        dtype = compute_dtype(self._spec)
        if dtype == weight_dtype(self._spec):
            return contextlib.nullcontext()
        return torch.autocast(self._device.type, dtype, cache_enabled=False)  # each weight is used once per pass

    def _before_micro_batch(self, is_last: bool) -> None:
        pass

    def _after_backward(self) -> None:
        self.optimizer.collect()

    def micro_step(self, *micro_batch: Tensor) -> Tensor:
        """Add one micro batch's gradients. Returns its share of the mean loss. This is what a CUDA graph holds."""
        with self._autocast():
            loss = self.model(*micro_batch) / self._spec.accumulation
        self.optimizer.scaled(loss).backward()
        self._after_backward()
        return loss.detach()

    def _micro_batches(self, batch: Sequence[Tensor]) -> list[tuple[Tensor, ...]]:
        return list(zip(*(tensor.chunk(self._spec.accumulation) for tensor in batch)))

    def _accumulate(self, micro_batches: Sequence[Sequence[Tensor]]) -> Tensor:
        total = torch.zeros((), device=self._device)
        for number, micro_batch in enumerate(micro_batches, 1):
            graph = self.graphs.get(shapes(micro_batch))
            if not graph:
                self._before_micro_batch(number == len(micro_batches))
            total += (graph or self.micro_step)(*micro_batch)
        return total

    def gradients(self, batch: Sequence[Tensor]) -> Tensor:
        """Accumulate the gradients of one update. Returns the mean loss, without waiting for it."""
        return self._accumulate(self._micro_batches(batch))

    def rehearse(self, batch: Sequence[Tensor]) -> None:
        """Compute the gradients of as little of an update as this layout allows, which compiles all of its code."""
        self._accumulate(self._micro_batches(batch)[:1])

    def without_gradient(self) -> list[str]:
        """The names of the trained parameters whose gradient is zero throughout. It waits for the device."""
        reached = torch.stack([gradient.any() for gradient in self.optimizer.gradients()]).float()
        missed = (self._sum_over_parts(reached) == 0).tolist()
        names = {parameter: name for name, parameter in self.model.named_parameters()}
        return [names[parameter] for parameter, is_missed in zip(self.optimizer.parameters, missed) if is_missed]

    def _sum_over_parts(self, values: Tensor) -> Tensor:
        """Over the ranks that each hold a part of the same parameters."""
        return values

    @torch.no_grad()
    def predict(self, batch: Sequence[Tensor]) -> Tensor:
        """Put the model in evaluation mode first."""
        with self._autocast():
            return self.model(*batch)


class DataParallelReplica(Replica):
    """One of several whole copies, which the seed makes alike. They average their fp32 sums once per update.

    The sums travel in a few buckets, each as soon as the last backward pass has finished it. Every rank sends
    the same buckets in the same order, also one that replays a graph and so sends them all at the end.
    """

    exchanges_sums = True

    def __init__(self, model: nn.Module, spec: Spec, device: torch.device) -> None:
        super().__init__(model, spec, device)
        self.index, self.loss_share = distributed.get_rank(), 1 / distributed.get_world_size()
        layout, sums = self.optimizer.layout, self.optimizer.sums
        assert sums
        self._buckets = layout.buckets(max(_LEAST_BUCKET, layout.size // _BUCKETS))
        self._sums = [sums.whole[layout.span(bucket)] for bucket in self._buckets]
        self._awaited: list[set[int]] = []  # during the last backward pass: what each bucket still lacks
        self._exchanges: list[Any] = []
        if torch.__version__ < "2.1":  # it has no such hooks, so all is exchanged after the backward pass
            return
        for number, bucket in enumerate(self._buckets):
            for at in bucket:
                hook = functools.partial(self._on_gradient, number, at)
                self.optimizer.parameters[at].register_post_accumulate_grad_hook(hook)

    def _before_micro_batch(self, is_last: bool) -> None:
        self._awaited = [set(bucket) for bucket in self._buckets] if is_last else []

    def _on_gradient(self, bucket: int, at: int, _: Tensor) -> None:
        if self._awaited:
            self._awaited[bucket].discard(at)
            while len(self._exchanges) < len(self._buckets) and not self._awaited[len(self._exchanges)]:
                self.optimizer.collect(self._buckets[len(self._exchanges)])
                self._send_next()

    def _send_next(self) -> None:
        sums = self._sums[len(self._exchanges)].mul_(self.loss_share)
        self._exchanges.append(distributed.all_reduce(sums, async_op=True))

    def _after_backward(self) -> None:
        self._awaited = []
        rest: list[int] = []
        for bucket in self._buckets[len(self._exchanges) :]:
            rest += bucket
        if rest:
            self.optimizer.collect(rest)

    def _accumulate(self, micro_batches: Sequence[Sequence[Tensor]]) -> Tensor:
        loss = super()._accumulate(micro_batches)
        while len(self._exchanges) < len(self._buckets):
            self._send_next()
        for exchange in self._exchanges:
            exchange.wait()  # on a GPU the stream waits, and the host goes on
        self._exchanges = []
        return loss
