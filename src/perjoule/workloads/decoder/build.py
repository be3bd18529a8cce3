"""One rank's part of the decoder. It is laid out on the meta device first, so the whole model never exists."""

from __future__ import annotations

import importlib
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from perjoule.train.devices import is_gpu
from perjoule.train.fast_paths import compiled, wants_compile
from perjoule.train.kernels import attention, cpu, tune_for_cpu
from perjoule.train.kernels.fp8 import convert_to_fp8
from perjoule.train.kernels.head import ChunkedHead
from perjoule.train.replica import compute_dtype
from perjoule.workloads.decoder.memory import recomputed_layers
from perjoule.workloads.decoder.model import Attend, Decoder, Rotate, initial_value
from perjoule.workloads.decoder.spec import DecoderSpec


def whole_model(spec: DecoderSpec) -> Decoder:
    """Build the plain model, on the CPU."""
    with torch.device("meta"):
        model = Decoder(spec.shape, spec.length, spec.dropout)
    materialize(model, spec, torch.device("cpu"))
    return model


def meta_init(spec: DecoderSpec, device: torch.device, layers: range | None = None) -> Decoder:
    """Build some or all layers on the meta device, with the kernels that the run will use."""
    with torch.device("meta"):
        model = Decoder(spec.shape, spec.length, spec.dropout, layers)
    if spec.precision == "fp8":
        convert_to_fp8(model.blocks, device)
    if spec.implementation == "tuned":
        _tune(model, spec, device)
    if _kernel(spec, device, grouped=True) == attention.UNFUSED != _kernel(spec, device, grouped=False):
        for module in model.modules():
            if isinstance(module, Attend):
                module.repeats_keys = True
    return model


def _kernel(spec: DecoderSpec, device: torch.device, grouped: bool) -> str:
    shape = spec.shape
    heads = shape.heads // spec.tensor_parallel
    kv_heads = shape.kv_heads // spec.tensor_parallel if grouped else heads
    sizes = attention.Sizes(spec.batch_size, heads, kv_heads, spec.length, shape.head_width)
    return attention.kernel(sizes, compute_dtype(spec), device, spec.dropout)


def attention_kernel(model: Decoder, spec: DecoderSpec, device: torch.device) -> str:
    for module in model.modules():
        if isinstance(module, Attend):
            return _kernel(spec, device, grouped=not module.repeats_keys)
    return "blocked"  # cpu.BlockedAttend


def _tune(model: Decoder, spec: DecoderSpec, device: torch.device) -> None:
    if model.last:
        model.head = ChunkedHead(device, spec.shape.vocabulary, is_gpu(device) and wants_compile(spec, device))
    if is_gpu(device):
        return
    tune_for_cpu(model, spec)
    if model.first and model.last and spec.shape.tied and spec.tensor_parallel == 1:
        model.tokens.sparse = True  # the few rows used are added straight to the head's gradient
    if spec.precision == "bf16" and not spec.dropout:
        for block in model.blocks.values():
            block.attend = cpu.BlockedAttend()


def finish_blocks(model: Decoder, spec: DecoderSpec, device: torch.device, keeps_less: bool = False) -> None:
    """Compile and checkpoint the blocks, after tensor parallelism and before sharding.

    A checkpoint inside compiled code fails on split matrices.
    """
    recomputed = recomputed_layers(spec)
    block: Any
    for layer, block in model.blocks.items():
        # Block by block, the first compilation serves all of them.
        if wants_compile(spec, device) and int(layer) in recomputed and spec.precision != "fp8":
            # Recomputation stops at the last tensor that the backward pass needs, but not inside compiled code.
            # So the last product and its exchange stay outside, unless fp8 needs the compiler for its casts.
            block.before_last_product = compiled(block.before_last_product)
        elif wants_compile(spec, device):
            block.forward = compiled(block.forward)
            if keeps_less and int(layer) not in recomputed:
                _keep_less(block)
        if int(layer) in recomputed:
            _recompute(block, bool(spec.dropout))


def _keep_less(block: nn.Module) -> None:
    """Let the compiler redo norms and activations in the backward pass, which costs far less than a whole layer.

    With any budget below 1 it drops all that is cheap, and it redoes a product only if that is not enough.
    """
    plain, config = block.forward, importlib.import_module("torch._functorch.config")
    settings: dict[str, Any] = {"activation_memory_budget": 0.99}
    if hasattr(config, "unsafe_treat_script_objects_as_zero_size"):  # here those are device meshes
        settings["unsafe_treat_script_objects_as_zero_size"] = True

    def forward(hidden: Tensor) -> Any:
        with config.patch(settings):
            return plain(hidden)

    block.forward = forward


def _recompute(block: nn.Module, drops: bool) -> None:
    plain = block.forward

    def forward(hidden: Tensor) -> Any:
        return checkpoint(plain, hidden, use_reentrant=False, preserve_rng_state=drops)

    block.forward = forward


@torch.no_grad()
def materialize(model: Decoder, spec: DecoderSpec, device: torch.device) -> None:
    """Give a model on the meta device its memory and its initial weights."""
    if any(hasattr(parameter, "placements") for parameter in model.parameters()):
        model.to_empty(device=device)
    else:  # to_empty would import sympy, which is a sixth of a short run
        model._apply(lambda tensor: tensor.new_empty(tensor.shape, device=device))
    for name, parameter in model.named_parameters():
        value = initial_value(name, parameter.shape, spec.shape, spec.seed, device)
        if hasattr(parameter, "placements"):
            from perjoule.train.sharding import local_part

            value = local_part(value, parameter)
        parameter.copy_(value)
    for module in model.modules():
        if isinstance(module, Rotate):
            module.fill()
