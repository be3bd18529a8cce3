"""Replicas that span ranks. Every sharding stage is FSDP2, told what to keep whole and for how long."""

from __future__ import annotations

import importlib
import math
from typing import Any, Sequence

import torch
from torch import Tensor, distributed, nn
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.pipelining import PipelineStage, Schedule1F1B, ScheduleGPipe
from torch.distributed.tensor import distribute_tensor

from perjoule.train.optimizer import Optimizer
from perjoule.train.replica import Replica, weight_dtype

LayoutSpec = Any  # a Spec with sharding_stage, tensor_parallel and pipeline_parallel


def make_mesh(spec: LayoutSpec, device: torch.device, ranks: int) -> DeviceMesh:
    """Tensor-parallel ranks are neighbours, since they talk most. Stage 0 is a shard count of one."""
    replicas = spec.data_parallel(ranks)
    shards = replicas if spec.sharding_stage else 1
    sizes = (spec.pipeline_parallel, replicas // shards, shards, spec.tensor_parallel)
    return init_device_mesh(device.type, sizes, mesh_dim_names=("stage", "copy", "shard", "tensor"))


def shard(units: Sequence[nn.Module], spec: LayoutSpec, mesh: DeviceMesh) -> None:
    """`units` are gathered one at a time. The whole model comes last."""
    policy = MixedPrecisionPolicy(param_dtype=weight_dtype(spec), reduce_dtype=torch.float32)
    data_mesh = mesh["copy", "shard"] if mesh["copy"].size() > 1 else mesh["shard"]
    for unit in units:
        frees_weights = spec.sharding_stage == 3 and unit is not units[-1]
        fully_shard(unit, mesh=data_mesh, mp_policy=policy, reshard_after_forward=frees_weights)
        if mesh["shard"].size() == 1:
            _reduce_by_sum(unit)


def _reduce_by_sum(unit: Any) -> None:
    """Up to 2.9, torch reduce-scatters even over one rank, where NCCL's average can drop a tensor's tail."""
    if hasattr(unit, "set_force_sum_reduction_for_comms"):
        unit.set_force_sum_reduction_for_comms(True)
    else:  # NVIDIA's 2.8.0a0 builds have no such switch. They sum where they are given divisors for before and after.
        collectives: Any = importlib.import_module("torch.distributed.fsdp._fully_shard._fsdp_collectives")
        collectives._get_gradient_divide_factors = lambda _, copies, *__: (1.0, copies.size() if copies else 1.0)


def local_part(whole: Tensor, like: Any) -> Tensor:
    """Every rank made the same `whole`, so it is cut without any exchange."""
    return distribute_tensor(whole, like.device_mesh, like.placements, src_data_rank=None)


class ShardedReplica(Replica):
    whole = False
    model: Any
    _spec: LayoutSpec

    def __init__(self, model: nn.Module, spec: LayoutSpec, device: torch.device, mesh: DeviceMesh) -> None:
        self._mesh, self._stage_ranks = mesh, mesh.size() // spec.pipeline_parallel
        self.index = distributed.get_rank() % self._stage_ranks // spec.tensor_parallel
        self.loss_share = 1 / self._stage_ranks
        super().__init__(model, spec, device)

    def _copies(self, parameter: Any) -> int:
        mesh = parameter.device_mesh
        cuts = [mesh.size(at) for at, placement in enumerate(parameter.placements) if not placement.is_replicate()]
        return self._stage_ranks // math.prod(cuts)

    def _make_optimizer(self) -> Optimizer:
        parameters = list(self.model.parameters())
        return Optimizer(parameters, self._spec, copies=[self._copies(p) for p in parameters])

    def _sum_over_parts(self, values: Tensor) -> Tensor:
        for dimension in ("shard", "tensor"):
            if self._mesh[dimension].size() > 1:
                distributed.all_reduce(values, group=self._mesh.get_group(dimension))
        return values

    def _before_micro_batch(self, is_last: bool) -> None:
        stage = self._spec.sharding_stage
        self.model.set_is_last_backward(is_last or stage >= 2)
        self.model.set_requires_gradient_sync(is_last or stage >= 2)
        self.model.set_reshard_after_backward(is_last or stage == 3)


class PipelineReplica(ShardedReplica):
    """One stage. `tied` is the weight that the first and the last stage both hold.

    `ends` are like the stage's input and output for one micro batch. Without them, torch would find their shapes by
    running the stages one after the other.
    """

    def __init__(
        self,
        model: nn.Module,
        spec: LayoutSpec,
        device: torch.device,
        mesh: DeviceMesh,
        tied: Tensor | None,
        ends: tuple[Tensor, Tensor],
    ) -> None:
        self._tied, self._like_input = tied, ends[0]
        super().__init__(model, spec, device, mesh)
        stages, count = spec.pipeline_parallel, spec.accumulation
        number, group = mesh.get_local_rank("stage"), mesh.get_group("stage")
        self._stage = PipelineStage(model, number, stages, device, input_args=ends[0], output_args=ends[1], group=group)
        kind = Schedule1F1B if count >= stages else ScheduleGPipe
        # The last stage returns its loss itself, because the head needs a weight that only it gathers.
        if self._stage.is_last:
            model.register_forward_hook(lambda _, __, loss: loss.reshape(1))  # the schedule joins outputs
        self._schedule = kind(
            self._stage,
            count,
            loss_fn=lambda loss, _: self.optimizer.scaled(loss[0] / count),
            scale_grads=False,
        )
        pairs = [[rank, rank + (stages - 1) * self._stage_ranks] for rank in range(self._stage_ranks)]
        self._tied_group, _ = distributed.new_subgroups_by_enumeration(pairs)

    def _copies(self, parameter: Any) -> int:
        return super()._copies(parameter) * (2 if parameter is self._tied else 1)

    def rehearse(self, batch: Sequence[Tensor]) -> None:
        """Each stage first compiles on its own. In turn, a deep pipeline's would take longer than NCCL waits."""
        like = self._like_input
        made_up = torch.ones(like.shape, dtype=like.dtype, device=self._device, requires_grad=like.requires_grad)
        targets = {"targets": self._micro_batches(batch)[0][-1]} if self._stage.is_last else {}
        with self._autocast():
            output = self.model(made_up, **targets)
        output.backward(torch.ones_like(output))
        self.optimizer.discard_gradients()
        self.gradients(batch)

    def gradients(self, batch: Sequence[Tensor]) -> Tensor:
        *inputs, targets = batch
        losses: list[Tensor] = []
        with self._autocast():
            if self._stage.is_last:
                self._schedule.step(target=targets, losses=losses, targets=targets)
            else:
                self._schedule.step(*(inputs if self._stage.is_first else ()))
        if self._tied is not None:
            gradient: Any = self._tied.grad
            distributed.all_reduce(gradient.to_local(), group=self._tied_group)
        total = torch.zeros((), device=self._device)
        for loss in losses:
            total += loss.detach()
        return total / self.optimizer.scaled(torch.ones_like(total))
