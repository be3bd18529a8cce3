"""The bytes that the fullest rank of a CPU or GPU run holds, as train/backends/memory_cap.py measures them.

States and activations are counted. The numbers of passing copies and the runtime are fitted: to CPU runs, and to what
torch's allocator reserves on the null GPU.
"""

from __future__ import annotations

from dataclasses import replace

from perjoule.workloads.decoder.spec import DecoderSpec

_MIB = 2**20
_MARGIN = 1.05  # for the model's own error
_HEAD_ROWS_ON_CPUS, _HEAD_ROWS = 1024, 8192  # of a chunk of the tuned head


def recomputed_layers(spec: DecoderSpec) -> set[int]:
    """Choose the layers to recompute.

    They are dealt out over the pipeline stages, first stage first, since it holds the most activations.
    """
    per_stage = spec.shape.layers // spec.pipeline_parallel
    order = sorted(range(spec.shape.layers), key=lambda layer: (layer % per_stage, layer))
    return set(order[: spec.recompute_layers])


def keeps_less(spec: DecoderSpec, ranks: int) -> bool:
    """Whether compiled blocks redo their norms and activations. Memory is short wherever a model is split.

    In fp8 the blocks keep 8-bit copies anyway, and the compiler would redo attention to save any more.
    """
    return spec.splits_model(ranks) and spec.precision != "fp8"


def _compiled_on_gpus(spec: DecoderSpec) -> bool:
    return spec.platform.accelerator and (spec.implementation == "tuned" if spec.compile is None else spec.compile)


def _layer_parameters(spec: DecoderSpec) -> int:
    return spec.shape.layer_parameters(spec.tensor_parallel)


def _table_parameters(spec: DecoderSpec) -> int:
    return spec.shape.padded_vocabulary // spec.tensor_parallel * spec.shape.width


def _tables(spec: DecoderSpec) -> int:
    """Count a rank's embedding tables. An untied head is one more, unless it is on another pipeline stage."""
    return 1 if spec.shape.tied or spec.pipeline_parallel > 1 else 2


def stage_parameters(spec: DecoderSpec) -> int:
    """Count the parameters on one rank of the first stage, before sharding."""
    layers = spec.shape.layers // spec.pipeline_parallel * _layer_parameters(spec)
    others = spec.shape.position_parameters(spec.length) + spec.shape.norm_parameters
    return layers + _tables(spec) * _table_parameters(spec) + others


def _element_bytes(spec: DecoderSpec) -> int:
    """Return the size of an activation's element.

    Whether a CPU has bf16 is known only on it, so the larger type is assumed.
    """
    return 4 if spec.precision == "fp32" or (not spec.platform.accelerator and not spec.precision) else 2


def _shards(spec: DecoderSpec, ranks: int) -> int:
    return spec.data_parallel(ranks) if spec.sharding_stage else 1


def state_bytes(spec: DecoderSpec, ranks: int) -> int:
    """Return the bytes of the weights, the gradients and AdamW's moments."""
    count, element = stage_parameters(spec), _element_bytes(spec)
    if not spec.splits_model(ranks):
        each, narrow = 16, element == 2 and spec.implementation == "tuned"
        if spec.platform.accelerator or ranks > 1 or (narrow and spec.accumulation > 1):
            each += 4  # the fp32 sums of the gradients
        if element == 2 and not narrow:
            each += 2  # the reference's cast weights
        return each * count
    shards, weight = _shards(spec, ranks), element if spec.implementation == "tuned" else 4
    # A pipeline exchanges gradients once per update, so it keeps weights and gradients whole till then.
    pipelined = spec.pipeline_parallel > 1
    in_use = _tables(spec) * _table_parameters(spec) + 2 * _layer_parameters(spec)
    gathered = count if spec.sharding_stage < 3 or pipelined else in_use
    summed_whole = pipelined or (spec.sharding_stage < 2 and spec.accumulation > 1)
    gradients = 4 * count // (1 if summed_whole else shards)
    if summed_whole and shards > 1 and spec.platform.accelerator:
        gradients += 4 * count // shards  # what the exchange leaves is in another stream's memory
    return 12 * count // shards + weight * min(count, gathered) + gradients


def _layer_bytes(spec: DecoderSpec, ranks: int) -> float:
    """Return what one layer keeps of one micro batch for the backward pass."""
    shape, element = spec.shape, _element_bytes(spec)
    whole, split = 4 * shape.width, shape.qkv_width + shape.attention_width + 2 * shape.mlp_inputs
    queries_and_keys = shape.attention_width + shape.kv_heads * shape.head_width
    if shape.rotary:
        split += queries_and_keys
    if shape.qk_norm:
        split += queries_and_keys
    if _compiled_on_gpus(spec):
        if shape.gated:
            split -= shape.mlp_width  # SiLU is redone
        if keeps_less(spec, ranks) or spec.precision == "fp8":  # whose 8-bit copies save about as much
            whole, split = whole - 2 * shape.width, split - shape.mlp_width
    per_token = element * (whole + split / spec.tensor_parallel)
    if shape.rms_norm and not spec.platform.accelerator and spec.implementation == "reference":
        per_token += 4 * 2 * shape.width  # the CPU's RMSNorm keeps its result before the weight too
    if spec.dropout:
        per_token += 2 * shape.width * element
    scores = shape.heads / spec.tensor_parallel * spec.length * element
    if not spec.platform.accelerator and spec.dropout:
        per_token += 3 * scores  # the CPU's fused attention has no dropout
    elif not spec.platform.accelerator and element == 2 and spec.implementation == "tuned":
        per_token += scores / 2 + 5 * shape.width * element  # train/kernels/cpu.py
    return spec.batch_size * spec.length * per_token


def _head_bytes(spec: DecoderSpec) -> float:
    tokens, element = spec.batch_size * spec.length, _element_bytes(spec)
    if spec.tensor_parallel > 1:
        each = 2 * element if _compiled_on_gpus(spec) else 16
        return tokens * spec.shape.padded_vocabulary / spec.tensor_parallel * each
    if spec.implementation == "reference":
        return tokens * spec.shape.padded_vocabulary * 12
    rows = _HEAD_ROWS if spec.platform.accelerator else _HEAD_ROWS_ON_CPUS
    return min(tokens, rows) * spec.shape.padded_vocabulary * element


def _activation_bytes(spec: DecoderSpec, ranks: int) -> int:
    """Return the activations of the fullest stage.

    The first pipeline stage has the most micro batches in flight, and the last has the head.
    """
    stages, layer = spec.pipeline_parallel, _layer_bytes(spec, ranks)
    layers, inputs = spec.shape.layers // stages, spec.batch_size * spec.length * spec.shape.width
    inputs *= _element_bytes(spec) if spec.platform.accelerator and spec.implementation == "tuned" else 4

    def kept(recomputed: int) -> float:
        return (layers - recomputed) * layer + recomputed * inputs

    first = min(stages, spec.accumulation) * kept(-(-spec.recompute_layers // stages))
    # With fewer micro batches than stages, all forward passes come first.
    waiting = spec.accumulation if spec.accumulation < stages else 1
    last = waiting * kept(spec.recompute_layers // stages)
    if _gradients_replace_activations(spec, ranks):
        # The layers' gradients, which state_bytes counts, appear only as their activations go.
        gradients = layers * _layer_parameters(spec) * _element_bytes(spec) // _shards(spec, ranks)
        first, last = 0, max(0, last - gradients)
    # torch's pipelines receive each micro batch into a buffer of its own, in a middle stage from both sides.
    received = min(2, stages - 1) * spec.accumulation * inputs if spec.platform.accelerator else 0
    return int(max(first, last + _head_bytes(spec)) + layer + received)


def _gradients_replace_activations(spec: DecoderSpec, ranks: int) -> bool:
    """Whether gradients take the room that activations leave.

    A GPU sums a whole model's after each micro batch. A split one's are on another stream, with its own memory.
    """
    if spec.platform.accelerator:
        return not spec.splits_model(ranks)
    return spec.pipeline_parallel == 1 and spec.accumulation == 1


def _passing_bytes(spec: DecoderSpec, ranks: int) -> int:
    """Return the copies of the largest weight, the embedding: its two gradients, and the buffers of their exchange."""
    table = 4 * _table_parameters(spec)
    if spec.platform.accelerator:
        # The allocator keeps each stream's buffers for gathering and reducing, of the tables and of two layers.
        return 2 * table + 12 * _layer_parameters(spec) if spec.splits_model(ranks) else table // 2
    if not spec.splits_model(ranks):
        return table if spec.accumulation == 1 else 2 * table
    # gloo copies what it sends.
    return (4 if spec.pipeline_parallel > 1 else 6) * table


def _runtime_bytes(spec: DecoderSpec, ranks: int) -> int:
    """Return what the runtime takes.

    On a CPU, Python and the parts of torch that the run imports. On a GPU, workspaces and part-used blocks.
    """
    if spec.platform.accelerator:
        return 192 * _MIB
    return (380 if spec.splits_model(ranks) else 280) * _MIB


def peak_bytes(spec: DecoderSpec, ranks: int) -> int:
    return (
        state_bytes(spec, ranks)
        + _activation_bytes(spec, ranks)
        + _passing_bytes(spec, ranks)
        + _runtime_bytes(spec, ranks)
    )


def context_bytes(spec: DecoderSpec, ranks: int) -> int:
    """Allow for what a GPU holds outside torch's allocator: CUDA's context and kernels, and NCCL's buffers."""
    if not spec.platform.accelerator:
        return 0
    return (3 if ranks > 1 else 1) * 1024 * _MIB


def fewest_recomputed(spec: DecoderSpec, ranks: int, device_bytes: float) -> int:
    """Return the fewest recomputed layers with which the job fits such a device, or all of them."""
    room = (device_bytes - context_bytes(spec, ranks)) / _MARGIN
    for layers in range(spec.shape.layers):
        if peak_bytes(replace(spec, recompute_layers=layers), ranks) <= room:
            return layers
    return spec.shape.layers
