"""A decoder's architecture, with its parameter and FLOP counts, and the sizes that have tags."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass, replace

from perjoule.data.vocabulary import VOCABULARY
from perjoule.workloads.decoder.rotary import Rotary

_PADDING = 128  # suits tensor cores, and divides by the usual tensor-parallel and serialisation factors


@dataclass(frozen=True)
class Shape:
    """A decoder's architecture. The defaults are GPT-2's."""

    width: int
    layers: int
    heads: int
    length: int  # the default sequence length
    kv_heads: int
    head_width: int
    mlp_width: int
    family: str = "GPT-2"
    vocabulary: int = VOCABULARY
    tied: bool = True  # whether the head's weight is the embedding
    rotary: Rotary | None = None  # else the positions are learned
    gated: bool = False  # SwiGLU, else GELU
    rms_norm: bool = False  # else LayerNorm
    norm_epsilon: float = 1e-5
    qk_norm: bool = False  # whether each head's query and key are normalised
    qkv_bias: bool = True
    attention_out_bias: bool = True
    mlp_bias: bool = True
    deviation: float = 0.02  # of the initial weights
    padding_token: int | None = None  # looking it up gives its embedding no gradient
    window: int | None = None  # a sliding window, which the sequences must not exceed

    @property
    def padded_vocabulary(self) -> int:
        return -(-self.vocabulary // _PADDING) * _PADDING

    @property
    def attention_width(self) -> int:
        return self.heads * self.head_width

    @property
    def qkv_width(self) -> int:
        return (self.heads + 2 * self.kv_heads) * self.head_width

    @property
    def mlp_inputs(self) -> int:
        """The outputs of the MLP's first products, together."""
        return 2 * self.mlp_width if self.gated else self.mlp_width

    @property
    def tensor_degrees(self) -> list[int]:
        """The tensor-parallel degrees that fit.

        Each rank needs whole key-value heads, an equal part of the MLP, and some of the vocabulary.
        """
        common = math.gcd(self.kv_heads, math.gcd(self.mlp_width, self.padded_vocabulary))
        padding = self.padded_vocabulary - self.vocabulary
        return [degree for degree in divisors(common) if self.padded_vocabulary // degree > padding]

    @property
    def norm_parameters(self) -> int:
        return self.width * (1 if self.rms_norm else 2)

    @property
    def layer_weights(self) -> int:
        """The weights of a layer's matrix products."""
        return self.width * (self.qkv_width + self.attention_width + self.mlp_inputs + self.mlp_width)

    def layer_parameters(self, tensor_parallel: int = 1) -> int:
        """Count a layer's parameters on one rank."""
        split, whole = self.layer_weights, 2 * self.norm_parameters
        if self.qkv_bias:
            split += self.qkv_width
        if self.attention_out_bias:
            whole += self.width
        if self.mlp_bias:
            split += self.mlp_inputs
            whole += self.width
        if self.qk_norm:
            whole += 2 * self.head_width
        return split // tensor_parallel + whole

    def position_parameters(self, length: int) -> int:
        return 0 if self.rotary else length * self.width

    def parameters(self, length: int) -> int:
        """Count the parameters, without vocabulary padding, and with a tied head counted once."""
        tables = (1 if self.tied else 2) * self.vocabulary * self.width
        return self.layers * self.layer_parameters() + tables + self.position_parameters(length) + self.norm_parameters

    def flops_per_token(self, length: int) -> int:
        """6N + 12 x layers x heads x head width x length, where N counts the weights of matrix products."""
        weights = self.layers * self.layer_weights + self.vocabulary * self.width
        return 6 * weights + 12 * self.layers * self.attention_width * length


def divisors(number: int) -> list[int]:
    return [divisor for divisor in range(1, number + 1) if number % divisor == 0]


@functools.lru_cache(maxsize=None)
def gpt2_shape(width: int, layers: int, heads: int, length: int, rotary: bool = False) -> Shape:
    return Shape(width, layers, heads, length, heads, width // heads, 4 * width, rotary=Rotary() if rotary else None)


SHAPES = {
    "tiny": gpt2_shape(64, 12, 4, 1024),
    "117M": gpt2_shape(768, 12, 12, 1024),
    "800M": gpt2_shape(2048, 16, 8, 2048),
    "13B": gpt2_shape(5120, 40, 32, 2048),
    "175B": gpt2_shape(12288, 96, 96, 2048),
}


def _llama_3(width: int, layers: int, heads: int, mlp_width: int, factor: float = 8.0, tied: bool = False) -> Shape:
    return Shape(
        *(width, layers, heads, 8192, 8, width // heads, mlp_width),
        family="Llama",
        vocabulary=128256,
        tied=tied,
        rotary=Rotary("llama3", 500000.0, factor, 8192),
        gated=True,
        rms_norm=True,
        qkv_bias=False,
        attention_out_bias=False,
        mlp_bias=False,
    )


LLAMAS = {
    "tiny": replace(_llama_3(128, 12, 8, 384), length=1024, kv_heads=4, vocabulary=4000),
    "1B": _llama_3(2048, 16, 32, 8192, factor=32.0, tied=True),  # Llama 3.2
    "8B": _llama_3(4096, 32, 32, 14336),  # Llama 3.1
    "70B": _llama_3(8192, 80, 64, 28672),
}
