"""How the decoder is cut over ranks: layers into stages, matrices into tensor-parallel slices, the rest sharded."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import (
    ColwiseParallel,
    ParallelStyle,
    PrepareModuleOutput,
    RowwiseParallel,
    SequenceParallel,
    parallelize_module,
)
from torch.nn import functional

from perjoule.train.devices import is_gpu
from perjoule.train.fast_paths import compiled, wants_compile
from perjoule.train.replica import Replica, weight_dtype
from perjoule.train.sharding import PipelineReplica, ShardedReplica, make_mesh, shard
from perjoule.workloads.decoder.build import finish_blocks, materialize, meta_init
from perjoule.workloads.decoder.memory import keeps_less
from perjoule.workloads.decoder.model import Decoder
from perjoule.workloads.decoder.spec import DecoderSpec


def build_parallel(spec: DecoderSpec, device: torch.device, ranks: int) -> Replica:
    mesh = make_mesh(spec, device, ranks)
    model = lay_out(spec, device, mesh)
    materialize(model, spec, device)
    if spec.pipeline_parallel == 1:
        return ShardedReplica(model, spec, device, mesh)
    tied = model.tokens.weight if spec.shape.tied and (model.first or model.last) else None
    return PipelineReplica(model, spec, device, mesh, tied, _stage_ends(model, spec))


def _stage_ends(model: Decoder, spec: DecoderSpec) -> tuple[Tensor, Tensor]:
    with torch.device("meta"):
        tokens = torch.empty(spec.batch_size, spec.length, dtype=torch.long)
        hidden = torch.empty(*tokens.shape, spec.shape.width, dtype=weight_dtype(spec), requires_grad=True)
        loss = torch.empty(1, requires_grad=True)
    return tokens if model.first else hidden, loss if model.last else hidden


def lay_out(spec: DecoderSpec, device: torch.device, mesh: DeviceMesh) -> Decoder:
    """Return this rank's part of the model, still on the meta device."""
    per_stage, stage = spec.shape.layers // spec.pipeline_parallel, mesh.get_local_rank("stage")
    model = meta_init(spec, device, range(stage * per_stage, (stage + 1) * per_stage))
    if spec.tensor_parallel > 1:
        _split_matrices(model, mesh["tensor"], is_gpu(device) and wants_compile(spec, device))
    finish_blocks(model, spec, device, keeps_less(spec, mesh.size()))
    # An embedding that is not the head too need not be held, or exchanged, together with it.
    apart = [model.tokens] if model.first and not spec.shape.tied else []
    shard([*apart, *model.blocks.values(), model], spec, mesh)
    return model


def _split_matrices(model: Decoder, mesh: DeviceMesh, compiles: bool) -> None:
    plan: dict[str, ParallelStyle] = {"qkv": ColwiseParallel(), "mlp_in": ColwiseParallel()}
    plan.update(attention_out=RowwiseParallel(), mlp_out=RowwiseParallel())
    if model.shape.gated:
        # With one distributed input, the two products' gradients are added before they are exchanged.
        whole = Replicate()
        plan["mlp_norm"] = PrepareModuleOutput(
            output_layouts=whole, desired_output_layouts=whole, use_local_output=False
        )
        plan["mlp_gate"] = ColwiseParallel()
    if model.shape.qk_norm:
        # Each rank sees its own heads, so these weights' gradients are summed over the ranks.
        plan["query_norm"] = plan["key_norm"] = SequenceParallel(sequence_dim=2, use_local_output=True)
    for block in model.blocks.values():
        parallelize_module(block, mesh, plan)
    for name in ("tokens", "unembedding"):
        if hasattr(model, name):
            setattr(model, name, _SplitTable(getattr(model, name), mesh))
    if model.last:
        model.head = _SplitHead(mesh, model.shape.vocabulary, compiles)


class _SumOverRanks(torch.autograd.Function):
    """Every rank goes on with the same sum, so each has the whole gradient already."""

    @staticmethod
    def forward(ctx: Any, part: Tensor, mesh: DeviceMesh) -> Tensor:
        distributed.all_reduce(part, group=mesh.get_group())
        ctx.mark_dirty(part)
        return part

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        return upstream, None


class _SplitTable(nn.Module):
    """Each rank holds a slice of the vocabulary, and looks up the tokens that fall in it.

    torch's RowwiseParallel would return a tensor whose exchange is still pending, and compiled code passes no gradient
    back to such a tensor. It would also make the whole table's gradient on every rank.
    """

    def __init__(self, whole: nn.Embedding, mesh: DeviceMesh) -> None:
        super().__init__()
        self.weight: Any = nn.Parameter(distribute_tensor(whole.weight, mesh, [Shard(0)], src_data_rank=None))
        self._mesh, rows = mesh, len(whole.weight) // mesh.size()
        self._first = mesh.get_local_rank() * rows
        self._padding = None
        if whole.padding_idx is not None and 0 <= whole.padding_idx - self._first < rows:
            self._padding = whole.padding_idx - self._first

    def forward(self, tokens: Tensor) -> Tensor:
        weight, local = self.weight.to_local(), tokens - self._first
        inside = local.clamp(0, len(weight) - 1)
        embedded = functional.embedding(inside, weight, self._padding) * (inside == local)[..., None]
        return _SumOverRanks.apply(embedded, self._mesh)


def _score_slice(hidden: Tensor, weight: Tensor, targets: Tensor, real_rows: int) -> Tensor:
    """For each token, the log of the slice's total, and the target's score if the slice has the target."""
    scores = functional.linear(hidden, weight)[:, :real_rows].float()
    inside = targets.clamp(0, scores.shape[1] - 1)
    picked = scores.gather(1, inside[:, None])[:, 0] * (inside == targets)
    return torch.stack([scores.logsumexp(1), picked])


class _SplitHead(nn.Module):
    """Each rank scores its slice of the vocabulary. Only two numbers per token are exchanged."""

    def __init__(self, mesh: DeviceMesh, vocabulary: int, compiles: bool) -> None:
        super().__init__()
        self._mesh, self._vocabulary = mesh, vocabulary
        self._score = compiled(_score_slice) if compiles else _score_slice

    def forward(self, hidden: Tensor, embedding: DTensor, targets: Tensor) -> Tensor:
        weight = embedding.to_local()
        first = self._mesh.get_local_rank() * len(weight)
        everywhere = DTensor.from_local(hidden.flatten(0, 1), self._mesh, [Replicate()], run_check=False)
        hidden = everywhere.to_local(grad_placements=[Partial()])
        mine = self._score(hidden, weight, targets.flatten() - first, self._vocabulary - first)
        by_rank = DTensor.from_local(mine[None], self._mesh, [Shard(0)], run_check=False).full_tensor()
        return (by_rank[:, 0].logsumexp(0) - by_rank[:, 1].sum(0)).mean()
