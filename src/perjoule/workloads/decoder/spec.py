"""The parameters of GPT-2 and of Llama."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import ClassVar

from perjoule.core.parameters import PATH, parameter
from perjoule.core.spec import Spec, ipu_parameter, layout_parameter
from perjoule.workloads.decoder.hf_config import shape_of
from perjoule.workloads.decoder.shapes import LLAMAS, SHAPES, Shape, gpt2_shape

_shape_parameter = functools.partial(parameter, None, group="shape")


@dataclass(frozen=True)
class DecoderSpec(Spec):
    groups: ClassVar[tuple[str, ...]] = ("run", "training")

    precision: str | None = parameter(
        None, str, "default: the 16-bit type the hardware has, else fp32", choices=("fp32", "bf16", "fp16", "fp8")
    )
    model: str = parameter("", str, "model size", jube="llm_model_size")
    dataset: str = parameter("generated", str, "random tokens, or token files", choices=("generated", "mmap"))
    input_files: str | None = parameter(
        None, str, "prefix of a Megatron .idx/.bin pair, for --dataset mmap", role=PATH, staged=True
    )
    dropout: float = parameter(0.0, float, "dropout probability")

    sharding_stage: int = layout_parameter(
        0, int, "shard 1: optimiser, 2: and gradients, 3: and weights", least=0, most=3
    )
    tensor_parallel: int = layout_parameter(1, int, "ranks that share each layer", least=1, jube="tp_size")
    pipeline_parallel: int = layout_parameter(1, int, "pipeline stages", least=1, jube="pp_size")
    recompute_layers: int = layout_parameter(0, int, "layers whose activations are recomputed", least=0)

    @property
    def tag(self) -> str:
        return self.model

    @property
    def size(self) -> str:
        """The tag, unless parameters have changed its shape. A row never bears the name of another model."""
        raise NotImplementedError

    @property
    def shape(self) -> Shape:
        raise NotImplementedError

    @property
    def length(self) -> int:
        return self.max_len or self.shape.length

    @property
    def ranks_per_replica(self) -> int:
        return self.tensor_parallel * self.pipeline_parallel

    def splits_model(self, ranks: int) -> bool:
        """Otherwise every rank holds a whole copy."""
        return ranks > 1 and bool(self.sharding_stage or self.ranks_per_replica > 1)


@dataclass(frozen=True)
class Gpt2Spec(DecoderSpec):
    """Training GPT-2 from random weights."""

    groups = ("run", "training", "ipu")
    tied_head = True

    workload: str = "gpt2"
    model: str = parameter("gpt2", str, "model size; gpt2 is 117M", choices=("gpt2", *SHAPES))

    embedding_serialization_factor: int = ipu_parameter(
        4, int, "slices of the head's product", least=1, jube="embedding_serial_fact"
    )
    remap_logit: bool = ipu_parameter(True, bool, "accepted for CARAML's scripts; changes nothing")
    enable_sequence_serialized: bool = ipu_parameter(True, bool, "compute the loss in chunks of 128 rows")

    nhidden: int | None = _shape_parameter(int, "the model's width; default: the size's", least=1, most=2**20)
    nlayers: int | None = _shape_parameter(int, "its layers; default: the size's", least=1, most=1024)
    nheads: int | None = _shape_parameter(int, "its attention heads; default: the size's", least=1, most=2**20)
    position_embedding: str | None = _shape_parameter(str, "default: learned", choices=("learned", "rotary"))

    @property
    def tag(self) -> str:
        return "117M" if self.model == "gpt2" else self.model

    @property
    def reshaped(self) -> bool:
        usual, shape = SHAPES[self.tag], self.shape
        return (shape.width, shape.layers, shape.heads) != (usual.width, usual.layers, usual.heads)

    @property
    def size(self) -> str:
        shape = self.shape
        name = f"{shape.width}x{shape.layers}x{shape.heads}" if self.reshaped else self.tag
        return f"{name}-rotary" if shape.rotary else name

    @property
    def shape(self) -> Shape:
        usual = SHAPES[self.tag]
        sizes = self.nhidden or usual.width, self.nlayers or usual.layers, self.nheads or usual.heads
        return gpt2_shape(*sizes, usual.length, self.position_embedding == "rotary")


@dataclass(frozen=True)
class LlamaSpec(DecoderSpec):
    """Training a model of the Llama, Mistral, Qwen2 or Qwen3 family from random weights."""

    workload: str = "llama"
    model: str = parameter("1B", str, "model size", choices=tuple(LLAMAS))
    model_config: str | None = _shape_parameter(
        str, "a Hugging Face config.json, folder or name, in place of the size's shape", role=PATH, staged=True
    )
    architecture: tuple[str, ...] = parameter(
        (), str, "what was read from the config, as KEY=VALUE words", group="shape", many=True, staged=True
    )

    @property
    def size(self) -> str:
        """By its parameters, since a config's name and place differ by machine."""
        if not self.architecture:
            return self.tag
        count = self.shape.parameters(self.length)
        return f"{count / 1e9:.2f}B" if count >= 999.5e6 else f"{count / 1e6:.3g}M"

    @property
    def shape(self) -> Shape:
        return shape_of(self.architecture) if self.architecture else LLAMAS[self.tag]
