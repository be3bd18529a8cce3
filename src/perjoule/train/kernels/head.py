"""The head and its cross-entropy in one pass, a chunk of rows at a time, so the logits are never whole."""

from __future__ import annotations

import functools
from typing import Any, Callable

import torch
from torch import Tensor, nn

from perjoule.train.devices import is_gpu
from perjoule.train.fast_paths import compiled

# Few enough to bound the memory, and enough that each product runs at the device's full rate.
_CHUNK_ROWS_ON_CPUS, _CHUNK_ROWS = 1024, 8192


def to_gradient(scores: Tensor, targets: Tensor, picked: Tensor, vocabulary: int) -> Tensor:
    """Turn scores into the summed loss's gradient, in place. Returns that loss. `picked` are the targets' scores.

    This form is for compiling. Inductor finds the largest score and the total in one pass, and writes in a second.
    """
    columns = torch.arange(scores.shape[1], device=scores.device)
    exact = scores.float().masked_fill(columns >= vocabulary, float("-inf"))
    best = exact.amax(1, keepdim=True)
    log_total = best + (exact - best).exp().sum(1, keepdim=True).log()
    scores.copy_((exact - log_total).exp() - (columns == targets[:, None]).float())
    return (log_total[:, 0] - picked).sum()


def _to_gradient_eagerly(scores: Tensor, targets: Tensor, picked: Tensor, vocabulary: int) -> Tensor:
    """The same without a compiler: one softmax in place, which sums in fp32 whatever the type."""
    scores[:, vocabulary:] = float("-inf")
    best = scores.amax(1).float()
    torch.softmax(scores, 1, out=scores)
    # The target's probability may underflow, and the largest cannot.
    log_total = best - scores.amax(1).float().log()
    scores[_places(targets)] = (picked - log_total).expm1().to(scores.dtype)
    return (log_total - picked).sum()


def _places(targets: Tensor) -> tuple[Tensor, Tensor]:
    """To index with. scatter_ would copy all 16-bit scores to fp32."""
    return torch.arange(len(targets), device=targets.device), targets


class _HeadLoss(torch.autograd.Function):
    """The gradients are made in the forward pass, while a chunk's scores are at hand.

    Only the last chunk's product for the weight waits for the backward pass. The upstream factor can then scale its
    small operand, which saves a pass over the result.
    """

    @staticmethod
    def forward(ctx: Any, hidden: Tensor, weight: Tensor, targets: Tensor, convert: Callable, size: int) -> Tensor:
        loss = torch.zeros((), device=hidden.device)
        hidden_gradient = torch.empty_like(hidden)
        room = hidden.new_empty(min(size, len(hidden)), len(weight))
        earlier = None  # the weight's gradient from the chunks before the last
        for start in range(0, len(hidden), size):
            rows = slice(start, start + size)
            scores = torch.mm(hidden[rows], weight.t(), out=room[: len(hidden[rows])])
            loss += convert(scores, targets[rows], scores[_places(targets[rows])].float())
            torch.mm(scores, weight, out=hidden_gradient[rows])
            if rows.stop < len(hidden):
                part = scores.t() @ hidden[rows]
                earlier = part if earlier is None else earlier.float().add_(part)
        ctx.save_for_backward(hidden_gradient, scores, hidden[rows], earlier)
        return loss / len(hidden)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        hidden_gradient, scores, last_rows, earlier = ctx.saved_tensors
        factor = upstream / len(hidden_gradient)
        weight_gradient = scores.t() @ (last_rows * factor)
        if earlier is not None:
            weight_gradient.addcmul_(earlier, factor)
        return hidden_gradient * factor, weight_gradient, None, None, None


class ChunkedHead(nn.Module):
    """The embedding's rows beyond the vocabulary are padding."""

    def __init__(self, device: torch.device, vocabulary: int, compiles: bool = False) -> None:
        super().__init__()
        self._rows = _CHUNK_ROWS if is_gpu(device) else _CHUNK_ROWS_ON_CPUS
        convert = compiled(to_gradient, _to_gradient_eagerly) if compiles else _to_gradient_eagerly
        self._convert = functools.partial(convert, vocabulary=vocabulary)

    def forward(self, hidden: Tensor, embedding: Tensor, targets: Tensor) -> Tensor:
        return _HeadLoss.apply(hidden.flatten(0, 1), embedding, targets.flatten(), self._convert, self._rows)
