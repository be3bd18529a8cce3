"""AdamW with clipping and loss scaling, on fp32 masters. Nothing here waits for the device."""

from __future__ import annotations

from typing import Any, Iterable, NamedTuple, Sequence

import torch
from torch import Tensor, distributed, nn
from torch.optim.adamw import adamw

from perjoule.core.spec import Spec
from perjoule.train.devices import is_gpu
from perjoule.train.flat import FlatLayout, GradientSums

BETAS = (0.9, 0.999)
EPSILON = 1e-6  # the smallest that suits IPUs in fp16, and so the one for all devices
_SCALE_GROWS_AFTER = 1000
# A CPU wants each piece cast, updated and cast back while it is in cache. Some GPU kernels count in 32 bits.
_CACHED_ELEMENTS, _INDEXED_ELEMENTS = 2**20, 2**30


def decay_groups(parameters: Iterable[Tensor], weight_decay: float) -> list[dict[str, Any]]:
    tensors = list(parameters)
    return [
        {"params": [p for p in tensors if p.dim() > 1], "weight_decay": weight_decay},
        {"params": [p for p in tensors if p.dim() <= 1], "weight_decay": 0.0},
    ]


def _local(tensor: Any) -> Tensor:
    """Unlike to_local(), this is no operation."""
    return getattr(tensor, "_local_tensor", tensor)


class _Piece(NamedTuple):
    """Some rows of one of the tensors that are updated, with their state."""

    tensor: int
    rows: slice | None  # None: all
    mean: Tensor
    variance: Tensor
    steps: Tensor

    def of(self, tensors: Sequence[Tensor]) -> Tensor:
        return tensors[self.tensor] if self.rows is None else tensors[self.tensor][self.rows]


def _pieces(number: int, mean: Tensor, variance: Tensor, most: int, fused: bool) -> list[_Piece]:
    def steps() -> Tensor:
        return torch.zeros((), device=mean.device if fused else "cpu")

    if mean.numel() <= most:
        return [_Piece(number, None, mean, variance, steps())] if mean.numel() else []
    size = max(1, most // mean.shape[1:].numel())
    cuts = (slice(start, start + size) for start in range(0, len(mean), size))
    return [_Piece(number, rows, mean[rows], variance[rows], steps()) for rows in cuts]


class Optimizer:
    """Works on each rank's own part of the parameters, so one fused update serves every layout.

    Masters, weights, gradient sums and moments are one flat buffer each, and the parameters become views. An update
    then works on two tensors: the matrices and the vectors. It works parameter by parameter where there are no sums:
    on sharded parameters, which FSDP holds, and on a CPU that can use the gradients as they are.

    `dtype`: the model's weights are cast to it, and their fp32 values stay here.
    `always_sums`: gradients are gathered in `sums` even where they could be used as they are.
    `copies`: for sharded parameters, on how many ranks each one's part exists.
    """

    def __init__(
        self,
        parameters: Sequence[nn.Parameter],
        spec: Spec,
        dtype: torch.dtype = torch.float32,
        copies: Sequence[int] | None = None,
        always_sums: bool = False,
    ) -> None:
        self.parameters, self._clip = list(parameters), spec.clip_grad
        self.layout = FlatLayout([_local(parameter).detach() for parameter in parameters])
        device = _local(parameters[0]).device
        self._on_gpu = is_gpu(device)
        self._scale = torch.tensor(spec.loss_scaling, device=device) if spec.precision == "fp16" else None
        self._good_updates = torch.zeros((), device=device)
        self._fused = self._on_gpu or torch.__version__ >= "2.4"  # torch 2.0 has none for CPUs

        # An fp16 gradient's norm would overflow.
        rounds = dtype != torch.float32 and (spec.accumulation > 1 or dtype == torch.float16)
        self._flat = not copies and (always_sums or rounds or self._on_gpu)
        self._masters, self._weights = ([], []) if copies else self._adopt(dtype)
        self.sums = GradientSums(self.layout, dtype, spec.accumulation > 1, self._on_gpu) if self._flat else None
        self._summed = self._updated(self.sums) if self.sums else []

        most = _INDEXED_ELEMENTS if self._on_gpu else _CACHED_ELEMENTS
        moments = zip(self._updated(self.layout.zeros()), self._updated(self.layout.zeros()))
        pieces: list[_Piece] = []
        for at, (first, second) in enumerate(moments):
            pieces += _pieces(at, first, second, most, self._fused)
        decays = [True, False] if self._flat else [parameter.dim() > 1 for parameter in parameters]
        matrices = [piece for piece in pieces if decays[piece.tensor]]
        vectors = [piece for piece in pieces if not decays[piece.tensor]]
        batches = [matrices] if self._on_gpu else [[piece] for piece in matrices]
        self._batches = [*((batch, spec.weight_decay) for batch in batches), (vectors, 0.0)]
        self._pieces = pieces
        self._norm_weights = None
        if copies:
            self._norm_weights = 1 / torch.tensor([copies[piece.tensor] for piece in pieces], device=device)

    def _updated(self, buffer: Any) -> list[Tensor]:
        """A buffer as the tensors that an update works on."""
        return [buffer.whole[self.layout.matrices], buffer.whole[self.layout.vectors]] if self._flat else buffer.parts

    @torch.no_grad()
    def _adopt(self, dtype: torch.dtype) -> tuple[list[Tensor], list[Tensor]]:
        """Returns the masters, and the weights if they are apart."""
        masters = self.layout.zeros()
        weights = masters if dtype == torch.float32 else self.layout.zeros(dtype)
        for parameter, master, weight in zip(self.parameters, masters.parts, weights.parts):
            master.copy_(parameter)
            parameter.data = weight.copy_(master)  # which leaves each parameter a version counter of its own
        return self._updated(masters), [] if weights is masters else self._updated(weights)

    def scaled(self, loss: Tensor) -> Tensor:
        return loss if self._scale is None else loss * self._scale

    def _gradient(self, at: int) -> Tensor:
        """A parameter that took no part has a gradient of zero."""
        parameter = self.parameters[at]
        return torch.zeros_like(_local(parameter)) if parameter.grad is None else _local(parameter.grad)

    @torch.no_grad()
    def collect(self, neighbours: Sequence[int] | None = None) -> None:
        """Call after each micro batch's backward pass, for all parameters or for one of the layout's buckets."""
        if self.sums:
            neighbours = neighbours or self.layout.order
            self.sums.add(neighbours, [self._gradient(at) for at in neighbours])
            for at in neighbours:
                self.parameters[at].grad = None

    @torch.no_grad()
    def gradients(self) -> list[Tensor]:
        """In the order of the parameters."""
        return self.sums.parts if self.sums else [self._gradient(at) for at in range(len(self.parameters))]

    def discard_gradients(self) -> None:
        if self.sums:
            self.sums.clear()
        for parameter in self.parameters:
            parameter.grad = None

    def _norm(self, gradients: list[Tensor]) -> Tensor:
        # In pieces, since a CPU's one long sum would lose its small terms, and a GPU's may count in 32 bits.
        norms = torch.stack(torch._foreach_norm([piece.of(gradients) for piece in self._pieces])).float()
        if self._norm_weights is None:
            return torch.linalg.vector_norm(norms)
        total = norms.square().dot(self._norm_weights)
        distributed.all_reduce(total)
        return total.sqrt()

    def _divisor(self, gradients: list[Tensor]) -> tuple[Tensor | None, Tensor | None]:
        """What unscales and clips the gradients, and 1 if they overflowed. It moves the loss scale on."""
        if self._scale is None:
            return (self._norm(gradients) / self._clip).clamp_min(1) if self._clip else None, None
        norm = self._norm(gradients)
        divisor = torch.maximum(self._scale, norm / self._clip) if self._clip else self._scale.clone()
        finite = norm < float("inf")
        self._good_updates.add_(1).mul_(finite).remainder_(_SCALE_GROWS_AFTER)
        overflowed = (~finite).float()
        # The count is 0 when the scale is due to double, and after an overflow, which halves it.
        self._scale.mul_((self._good_updates == 0).add(1).sub(overflowed, alpha=1.5))
        return divisor, overflowed

    @torch.no_grad()
    def step(self, learning_rate: float) -> None:
        gradients = self._summed or self.gradients()
        divisor, overflowed = self._divisor(gradients)
        # FSDP may move its shards until the first forward pass.
        all_masters = self._masters or [_local(parameter) for parameter in self.parameters]
        for pieces, weight_decay in self._batches:
            masters = [piece.of(all_masters) for piece in pieces]
            parts = [piece.of(gradients).float() for piece in pieces]
            adamw(
                masters,
                parts if self._fused or divisor is None else [part / divisor for part in parts],
                [piece.mean for piece in pieces],
                [piece.variance for piece in pieces],
                [],
                [piece.steps for piece in pieces],
                fused=self._fused,
                grad_scale=divisor if self._fused else None,  # it divides as it reads
                found_inf=overflowed,
                amsgrad=False,
                beta1=BETAS[0],
                beta2=BETAS[1],
                lr=learning_rate,
                weight_decay=weight_decay,
                eps=EPSILON,
                maximize=False,
            )
            if self._weights:
                for piece, master in zip(pieces, masters):
                    piece.of(self._weights).copy_(master)
        self.discard_gradients()
