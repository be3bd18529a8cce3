"""The shapes, layouts and precisions that cannot work."""

from __future__ import annotations

from perjoule.core.errors import InputError
from perjoule.workloads.decoder.shapes import divisors
from perjoule.workloads.decoder.spec import DecoderSpec, Gpt2Spec

_IPU_BYTES = 0.9e9
_FP8_MULTIPLE = 16


def _listed(numbers: list[int]) -> str:
    return ", ".join(map(str, numbers))


def check_gpt2_shape(spec: Gpt2Spec) -> None:
    shape = spec.shape
    if shape.width % shape.heads:
        near = sorted(sorted(divisors(shape.width), key=lambda heads: abs(heads - shape.heads))[:4])
        raise InputError(
            f"nhidden must be a multiple of nheads, and {shape.width} / {shape.heads} is not whole. "
            f"Use nheads {_listed(near)}, or another nhidden."
        )
    if shape.rotary and shape.head_width % 2:
        raise InputError(
            f"rotary positions turn a head's channels in pairs, so nhidden / nheads must be even, and "
            f"{shape.width} / {shape.heads} is {shape.head_width}. Use nhidden {shape.width + shape.heads}."
        )


def check_window(spec: DecoderSpec) -> None:
    window = spec.shape.window
    if window and spec.length > window:
        raise InputError(
            f"the config has a sliding window (sliding_window is {window}), which is in use at length {spec.length}, "
            f"and which perjoule does not compute. Use a sequence_length (--max-len) of at most {window}."
        )


def check_layout(spec: DecoderSpec, ranks: int) -> None:
    shape, tensor, stages = spec.shape, spec.tensor_parallel, spec.pipeline_parallel
    if spec.platform.is_ipu and (spec.sharding_stage, spec.recompute_layers, tensor, stages) != (0, 0, 1, 1):
        raise InputError(
            "sharding stages, recomputed layers and tensor or pipeline degrees are for CPUs and GPUs. "
            "On IPUs use --layers-per-ipu, --replication-factor and --replicated-tensor-sharding."
        )
    if tensor > 1 and tensor not in shape.tensor_degrees:
        parts = {"heads": shape.heads, "key-value heads": shape.kv_heads, "MLP channels": shape.mlp_width}
        parts["rows in its padded vocabulary"] = shape.padded_vocabulary
        uneven = [f"{n} {name}, and {n} / {tensor} is not whole" for name, n in parts.items() if n % tensor]
        why = uneven[0] if uneven else f"a vocabulary of {shape.vocabulary}, too small for {tensor} ranks"
        raise InputError(
            f"{spec.size} has {why}. Use a tensor-parallel degree (tp_size) from {_listed(shape.tensor_degrees)}."
        )
    if shape.layers % stages:
        raise InputError(
            f"{spec.size} has {shape.layers} layers, and {shape.layers} / {stages} is not whole. "
            f"Use a pipeline-parallel degree (pp_size) from {_listed(divisors(shape.layers))}."
        )
    if ranks % (tensor * stages):
        raise InputError(
            f"one model copy takes tensor {tensor} x pipeline {stages} = {tensor * stages} ranks, and the "
            f"job has {ranks}. Use a multiple of {tensor * stages} ranks, or lower tp_size or pp_size."
        )
    if spec.recompute_layers > shape.layers:
        raise InputError(
            f"{spec.size} has {shape.layers} layers, so {spec.recompute_layers} cannot be recomputed. "
            f"Give 0 to {shape.layers}."
        )


def check_fp8_sizes(spec: DecoderSpec) -> None:
    shape, tensor = spec.shape, spec.tensor_parallel
    sizes = {
        "the width": shape.width,
        "a rank's part of the heads": shape.attention_width // tensor,
        "a rank's part of the queries, keys and values": shape.qkv_width // tensor,
        "a rank's part of the MLP": shape.mlp_width // tensor,
        "batch_size x sequence_length": spec.batch_size * spec.length,
    }
    for name, size in sizes.items():
        if size % _FP8_MULTIPLE:
            raise InputError(
                f"fp8 products need sizes that divide by {_FP8_MULTIPLE}, and {name} is {size}. "
                "Change that, or use precision bf16."
            )


def check_placement(spec: Gpt2Spec) -> None:
    placed, padded = spec.layers_per_ipu, spec.shape.padded_vocabulary
    weight_bytes = 2 * max(placed) * spec.shape.layer_parameters()
    if weight_bytes > _IPU_BYTES and spec.platform.is_ipu:
        raise InputError(
            f"{max(placed)} layers of {spec.size} have {weight_bytes / 1e9:.1f} GB of weights, and an IPU holds "
            f"{_IPU_BYTES / 1e9} GB. Use more ipus_per_replica, or size 117M."
        )
    factor = spec.embedding_serialization_factor
    if padded % factor:
        nearest = max(divisor for divisor in divisors(padded) if divisor <= factor)
        raise InputError(
            f"embedding_serial_fact {factor} does not divide the padded vocabulary of {padded}. Use {nearest}."
        )
