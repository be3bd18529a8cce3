"""GPT-2 and Llama: two declarations of one decoder, which is trained from random weights."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any, Mapping

from perjoule.core.accelerators import GIB, systems
from perjoule.core.training import check_pipeline, place_layers
from perjoule.data.configs import read_config
from perjoule.workloads.decoder.checks import check_gpt2_shape, check_placement
from perjoule.workloads.decoder.hf_config import architecture_of
from perjoule.workloads.decoder.memory import fewest_recomputed
from perjoule.workloads.decoder.shapes import LLAMAS, SHAPES
from perjoule.workloads.decoder.spec import Gpt2Spec, LlamaSpec
from perjoule.workloads.decoder.tuning import IPU_AXES, LAYOUT_AXES, DecoderTuning
from perjoule.workloads.decoder.workload import DecoderWorkload

_USUAL_GIB = 79  # of a GPU that neither a tag nor the site describes


class Gpt2(DecoderWorkload[Gpt2Spec]):
    title = "GPT-2"
    spec = Gpt2Spec
    platforms = (*DecoderWorkload.platforms, "ipu")
    sizes = tuple(SHAPES)
    tuning = DecoderTuning((*LAYOUT_AXES, *IPU_AXES))
    compared = ("throughput", "efficiency")
    size_aliases = (("117M", "gpt2"),)

    def canonical(self, spec: Gpt2Spec) -> Gpt2Spec:
        check_gpt2_shape(spec)
        shape, reshaped = spec.shape, spec.reshaped
        return replace(
            spec,
            model="gpt2" if spec.tag == "117M" else spec.model,
            max_len=spec.length,
            nhidden=shape.width if reshaped else None,
            nlayers=shape.layers if reshaped else None,
            nheads=shape.heads if reshaped else None,
            position_embedding="rotary" if shape.rotary else None,
        )

    def resolve(self, spec: Gpt2Spec, ranks: int) -> Gpt2Spec:
        spec = super().resolve(spec, ranks)
        if spec.platform.is_ipu:
            spec = self.place(spec)
            check_pipeline(spec, ranks)
        return spec

    def place(self, spec: Gpt2Spec) -> Gpt2Spec:
        spec = place_layers(spec, spec.size, spec.shape.layers)
        check_placement(spec)
        return spec

    def settings(self, spec: Gpt2Spec, ranks: int) -> dict[str, Any]:
        return {**super().settings(spec, ranks), "model": "GPT"}


class Llama(DecoderWorkload[LlamaSpec]):
    title = "Llama"
    spec = LlamaSpec
    sizes = tuple(LLAMAS)
    tuning = DecoderTuning(LAYOUT_AXES)

    def canonical(self, spec: LlamaSpec) -> LlamaSpec:
        if spec.model_config and not spec.architecture:
            spec = replace(spec, architecture=architecture_of(read_config(spec.model_config), spec.model_config))
        return replace(spec, max_len=spec.length)

    def in_job(self, spec: LlamaSpec, parameters: Mapping[str, str], folder: Path) -> LlamaSpec:
        """Where the benchmark leaves recompute_layers open, take the fewest with which the job fits its GPUs."""
        if "device_memory_gib" not in parameters or parameters["recompute_layers"] or spec.recompute_layers:
            return spec
        system, ranks = systems().get(spec.system or ""), int(parameters["tasks"])
        gib = float(parameters["device_memory_gib"]) or (system and system.memory_gib) or _USUAL_GIB
        # More GPUs than usual keep the usual number, so that a sweep over nodes changes nothing else.
        counted = max(spec.ranks_per_replica, min(ranks, int(parameters["usual_tasks"])))
        return replace(spec, recompute_layers=fewest_recomputed(self.resolve(spec, ranks), counted, gib * GIB))

    def settings(self, spec: LlamaSpec, ranks: int) -> dict[str, Any]:
        if not spec.model_config:
            return super().settings(spec, ranks)
        path = Path(spec.model_config)
        name = path.stem if path.suffix == ".json" else path.name
        if path.name == "config.json":
            name = path.parent.name
        return {**super().settings(spec, ranks), "model": name or spec.shape.family}
