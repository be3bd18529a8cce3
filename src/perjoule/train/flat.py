"""Many tensors in one buffer, so that one operation serves them all."""

from __future__ import annotations

from typing import NamedTuple, Sequence

import torch
from torch import Tensor

_ALIGNMENT = 8  # elements. Vectorised GPU kernels need 16 bytes.


class Buffer(NamedTuple):
    whole: Tensor
    parts: list[Tensor]  # views, in the order of the tensors


class FlatLayout:
    """Matrices come first, since they alone decay, and in reverse, as the backward pass finishes them.

    Each part keeps its tensor's strides, such as those of a channels-last convolution. The gaps hold zeros.
    """

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self._forms = [torch.empty_like(tensor, device="meta") for tensor in tensors]
        self._device = tensors[0].device
        matrices = [at for at, tensor in enumerate(tensors) if tensor.dim() > 1]
        self.order = [*reversed(matrices), *(at for at, tensor in enumerate(tensors) if tensor.dim() <= 1)]
        self._starts, self.size = {}, 0
        for at in self.order:
            self._starts[at] = -(-self.size // _ALIGNMENT) * _ALIGNMENT
            self.size = self._starts[at] + tensors[at].numel()
        self.matrices, self.vectors = self.span(self.order[: len(matrices)]), self.span(self.order[len(matrices) :])

    def span(self, neighbours: Sequence[int]) -> slice:
        if not neighbours:
            return slice(0, 0)
        return slice(self._starts[neighbours[0]], self._starts[neighbours[-1]] + self._forms[neighbours[-1]].numel())

    def zeros(self, dtype: torch.dtype = torch.float32) -> Buffer:
        whole = torch.zeros(self.size, dtype=dtype, device=self._device)
        parts = [whole.as_strided(form.shape, form.stride(), self._starts[at]) for at, form in enumerate(self._forms)]
        return Buffer(whole, parts)

    def buckets(self, size: int) -> list[list[int]]:
        """Runs of neighbours with about `size` elements at most. The vectors, which are small, join the last."""
        buckets: list[list[int]] = [[]]
        held = 0
        for at in self.order:
            form = self._forms[at]
            if held and form.dim() > 1 and held + form.numel() > size:
                buckets.append([])
                held = 0
            buckets[-1].append(at)
            held += form.numel()
        return buckets


class GradientSums:
    """The fp32 sums of an update's gradients. Many small terms would round away in 16 bits.

    Adding does the same for every micro batch, so a CUDA graph can replay it.
    """

    def __init__(self, layout: FlatLayout, dtype: torch.dtype, accumulates: bool, few_launches: bool) -> None:
        self._accumulates, self._few_launches = accumulates, few_launches
        self.whole, self.parts = layout.zeros()
        # torch adds lists of two types tensor by tensor. That is one pass over each matrix, but a launch for each of
        # the many small vectors, so those are first gathered in their own type.
        self._vectors = [at for at, part in enumerate(self.parts) if part.dim() <= 1]
        self._vector_sums = self.whole[layout.vectors]
        self._gathered = None
        if few_launches and accumulates and dtype != torch.float32 and self._vectors:
            self._gathered = FlatLayout([self.parts[at] for at in self._vectors]).zeros(dtype)

    def add(self, neighbours: Sequence[int], gradients: list[Tensor]) -> None:
        """`neighbours` are in the layout's order, with all of the vectors or none."""
        totals = [self.parts[at] for at in neighbours]
        if self._gathered and neighbours[-1] == self._vectors[-1]:
            matrices = len(neighbours) - len(self._vectors)
            torch._foreach_copy_(self._gathered.parts, gradients[matrices:])
            totals = [*totals[:matrices], self._vector_sums]
            gradients = [*gradients[:matrices], self._gathered.whole]
        if self._accumulates:
            torch._foreach_add_(totals, gradients)
        elif self._few_launches:
            torch._foreach_copy_(totals, gradients)
        else:  # torch 2.0 has no _foreach_copy_
            for total, gradient in zip(totals, gradients):
                total.copy_(gradient)

    def clear(self) -> None:
        if self._accumulates:
            self.whole.zero_()
