"""The decoder of GPT-2 and of Llama. Devices and layouts swap its `Attend` and `Head`, or wrap its modules."""

from __future__ import annotations

import math
import zlib

import torch
from torch import Tensor, nn
from torch.nn import functional

from perjoule.workloads.decoder.shapes import Shape


def _norm(shape: Shape, width: int) -> nn.Module:
    return nn.RMSNorm(width, shape.norm_epsilon) if shape.rms_norm else nn.LayerNorm(width, shape.norm_epsilon)


def _table(rows: int, width: int, padding_token: int | None = None) -> nn.Embedding:
    """Left unfilled: drawing numbers on the meta device would import torch's compiler, which takes seconds."""
    return nn.Embedding.from_pretrained(torch.empty(rows, width), freeze=False, padding_idx=padding_token)


class Rotate(nn.Module):
    """Rotary positions. Channel i of a head turns with channel i + head width / 2, as in transformers."""

    cos: Tensor
    sin: Tensor  # negated in its first half

    def __init__(self, shape: Shape, length: int) -> None:
        super().__init__()
        self._shape, self._length = shape, length
        for name in ("cos", "sin"):
            self.register_buffer(name, torch.empty(length, 1, shape.head_width), persistent=False)

    def fill(self) -> None:
        rotary = self._shape.rotary
        assert rotary
        frequencies = torch.tensor(rotary.frequencies(self._shape.head_width, self._length), dtype=torch.float64)
        angles = torch.arange(self._length)[:, None, None] * torch.cat([-frequencies, frequencies])
        self.cos.copy_(angles.cos() * rotary.attention_factor)
        self.sin.copy_(angles.sin() * rotary.attention_factor)

    def forward(self, heads: Tensor) -> Tensor:
        """(batch, length, heads, head width)"""
        length, half = heads.shape[1], heads.shape[3] // 2
        swapped = torch.cat([heads[..., half:], heads[..., :half]], 3)
        return heads * self.cos[:length].to(heads.dtype) + swapped * self.sin[:length].to(heads.dtype)


class Attend(nn.Module):
    """Causal attention. Each is (batch, heads, length, head width), and several queries may share a key and value."""

    def __init__(self, dropout: float) -> None:
        super().__init__()
        self.dropout = dropout
        self.repeats_keys = False  # for a kernel that needs a key and a value for each query

    def forward(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        dropout = self.dropout if self.training else 0.0
        if self.repeats_keys:
            key, value = (heads.repeat_interleave(query.shape[1] // key.shape[1], 1) for heads in (key, value))
        grouped: dict = {"enable_gqa": True} if query.shape[1] != key.shape[1] else {}  # torch 2.0 has no such word
        return functional.scaled_dot_product_attention(query, key, value, dropout_p=dropout, is_causal=True, **grouped)


class Block(nn.Module):
    def __init__(self, shape: Shape, dropout: float, rotate: nn.Module | None) -> None:
        super().__init__()
        width, self.head_width, self.group = shape.width, shape.head_width, shape.heads // shape.kv_heads
        self.attention_norm = _norm(shape, width)
        # Its outputs are ordered (key-value head, queries/key/value, head width), so an even split holds whole heads.
        self.qkv = nn.Linear(width, shape.qkv_width, shape.qkv_bias)
        self.query_norm = _norm(shape, shape.head_width) if shape.qk_norm else None
        self.key_norm = _norm(shape, shape.head_width) if shape.qk_norm else None
        self.rotate = rotate
        self.attend: nn.Module = Attend(dropout)
        self.attention_out = nn.Linear(shape.attention_width, width, shape.attention_out_bias)
        self.mlp_norm = _norm(shape, width)
        self.mlp_gate = nn.Linear(width, shape.mlp_width, shape.mlp_bias) if shape.gated else None
        self.mlp_in = nn.Linear(width, shape.mlp_width, shape.mlp_bias)
        self.mlp_out = nn.Linear(shape.mlp_width, width, shape.mlp_bias)
        self.dropout = nn.Dropout(dropout) if dropout else nn.Identity()

    def forward(self, hidden: Tensor) -> Tensor:
        return self.last_product(*self.before_last_product(hidden))

    def before_last_product(self, hidden: Tensor) -> tuple[Tensor, Tensor]:
        """The stream after attention, and the MLP's activations. The backward pass needs no more to be recomputed."""
        hidden = hidden + self.dropout(self._attention(self.attention_norm(hidden)))
        return hidden, self._activations(self.mlp_norm(hidden))

    def last_product(self, hidden: Tensor, activations: Tensor) -> Tensor:
        return hidden + self.dropout(self.mlp_out(activations))

    def _attention(self, normed: Tensor) -> Tensor:
        batch, length, _ = normed.shape
        *queries, key, value = self.qkv(normed).view(batch, length, -1, self.group + 2, self.head_width).unbind(3)
        query = torch.stack(queries, 3).flatten(2, 3) if self.group > 1 else queries[0]
        if self.query_norm and self.key_norm:
            query, key = self.query_norm(query), self.key_norm(key)
        if self.rotate:
            query, key = self.rotate(query), self.rotate(key)
        mixed = self.attend(query.transpose(1, 2), key.transpose(1, 2), value.transpose(1, 2))
        return self.attention_out(mixed.transpose(1, 2).reshape(batch, length, -1))

    def _activations(self, normed: Tensor) -> Tensor:
        if self.mlp_gate:
            return functional.silu(self.mlp_gate(normed)) * self.mlp_in(normed)
        return functional.gelu(self.mlp_in(normed), approximate="tanh")


class Head(nn.Module):
    """The mean cross-entropy of the next token. The weight's rows beyond the vocabulary are padding."""

    def __init__(self, vocabulary: int) -> None:
        super().__init__()
        self.vocabulary = vocabulary

    def logits(self, hidden: Tensor, weight: Tensor) -> Tensor:
        return functional.linear(hidden, weight)[..., : self.vocabulary]

    def forward(self, hidden: Tensor, weight: Tensor, targets: Tensor) -> Tensor:
        return functional.cross_entropy(self.logits(hidden, weight).flatten(0, 1).float(), targets.flatten())


class Decoder(nn.Module):
    """The whole model, or the pipeline stage that holds `layers`.

    It takes tokens if it holds the first layer, and returns the loss if it holds the last and gets targets.
    """

    def __init__(self, shape: Shape, length: int, dropout: float = 0.0, layers: range | None = None) -> None:
        super().__init__()
        layers = layers or range(shape.layers)
        self.shape, self.first, self.last = shape, layers[0] == 0, layers[-1] == shape.layers - 1
        if self.first or (self.last and shape.tied):
            self.tokens = _table(shape.padded_vocabulary, shape.width, shape.padding_token)
        if self.first:
            self.positions = None if shape.rotary else _table(length, shape.width)
            self.dropout = nn.Dropout(dropout) if dropout else nn.Identity()
        rotate = Rotate(shape, length) if shape.rotary else None
        self.blocks = nn.ModuleDict({str(layer): Block(shape, dropout, rotate) for layer in layers})
        if self.last:
            self.final_norm = _norm(shape, shape.width)
            if not shape.tied:
                self.unembedding = _table(shape.padded_vocabulary, shape.width)
            self.head: nn.Module = Head(shape.vocabulary)

    @property
    def head_weight(self) -> Tensor:
        return (self.tokens if self.shape.tied else self.unembedding).weight

    def forward(self, inputs: Tensor, targets: Tensor | None = None) -> Tensor:
        hidden = inputs
        if self.first:
            hidden = self.tokens(inputs)
            if self.positions:
                hidden = hidden + self.positions(torch.arange(inputs.shape[1], device=inputs.device))
            hidden = self.dropout(hidden)
        for block in self.blocks.values():
            hidden = block(hidden)
        if self.last:
            hidden = self.final_norm(hidden)
            if targets is not None:
                return self.head(hidden, self.head_weight, targets)
        return hidden


def initial_value(name: str, size: torch.Size, shape: Shape, seed: int, device: torch.device) -> Tensor:
    """One parameter's start. It depends on the name alone, so every layout starts from the same model."""
    if len(size) == 1:
        return torch.full(size, float(name.endswith("weight")), device=device)
    generator = torch.Generator(device).manual_seed(zlib.crc32(f"{seed} {name}".encode()))
    feeds_residual = name.endswith("_out.weight")
    deviation = shape.deviation / math.sqrt(2 * shape.layers) if feeds_residual else shape.deviation
    return torch.empty(size, device=device).normal_(std=deviation, generator=generator)
