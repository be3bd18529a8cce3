"""What the declarations of GPT-2 and Llama share."""

from __future__ import annotations

import functools
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from perjoule.core.accelerators import peak_tflops
from perjoule.core.errors import InputError
from perjoule.core.flags import check_values
from perjoule.core.metrics import HIGHER, LOSS, Metric, rate
from perjoule.core.task import Task
from perjoule.core.training import resolve_batch
from perjoule.core.workload import Measured, Memory, Staged, Workload
from perjoule.workloads.decoder.checks import check_fp8_sizes, check_layout, check_window
from perjoule.workloads.decoder.memory import context_bytes, peak_bytes, state_bytes
from perjoule.workloads.decoder.spec import DecoderSpec

OwnSpec = TypeVar("OwnSpec", bound=DecoderSpec)
_LAYOUT = ("ipus_per_replica", "tensor_parallel", "pipeline_parallel", "sharding_stage")


class DecoderWorkload(Workload[OwnSpec]):
    unit = "tokens"
    metrics = (
        rate("samples"),
        Metric("tflops_per_device", "TFLOPs/device", "TFLOPs/Device", "TFLOP/s", HIGHER, headline=True),
        Metric("mfu_percent", "MFU %", "MFU(%)", "%", HIGHER, headline=True),
        LOSS,
    )
    terminal = (
        ("Tokens/s", "tokens_per_second"),
        ("MFU %", "mfu_percent"),
        ("Loss", "loss"),
        ("Wh", "energy_wh"),
        ("W/device", "power_per_device_w"),
        ("Tokens/Wh", "tokens_per_wh"),
    )
    unshown = ("model_size", *_LAYOUT)

    def build(self, spec: OwnSpec) -> Task:
        from perjoule.workloads.decoder.task import DecoderTask

        return DecoderTask(spec)

    def total_work(self, spec: OwnSpec, ranks: int) -> int:
        return spec.samples_per_step(ranks) * spec.length

    def figures(self, spec: OwnSpec, measured: Measured) -> dict[str, Any]:
        tokens_per_second, peak = measured.figures["tokens_per_second"], measured.peak_tflops
        if peak and spec.precision == "fp8":  # there is none if the ranks' devices differ
            peak = peak_tflops(measured.record["device"]["name"], "fp8")
        tflops = tokens_per_second * spec.shape.flops_per_token(spec.length) / spec.devices(measured.ranks) / 1e12
        return {
            "samples_per_second": tokens_per_second / spec.length,
            "tflops_per_device": tflops,
            # No peak is listed for fp32.
            "mfu_percent": 100 * tflops / peak if peak and spec.precision != "fp32" else None,
            "loss": measured.record["losses"][-1],
        }

    def notes(self, spec: OwnSpec, figures: dict[str, Any], record: dict[str, Any]) -> list[str]:
        notes = []
        if spec.precision == "fp8" and figures.get("mfu_percent"):
            notes.append("MFU is a share of the device's fp8 peak, though attention and the head run in bf16")
        if record.get("provenance", {}).get("data_folded"):
            notes.append(f"token ids are taken modulo the model's vocabulary of {spec.shape.vocabulary}")
        return notes

    def resolve(self, spec: OwnSpec, ranks: int) -> OwnSpec:
        spec = self.canonical(super().resolve(spec, ranks))
        if spec.input_files:
            spec = replace(spec, dataset="mmap")
        elif spec.dataset == "mmap":
            raise InputError("--dataset mmap needs token files. Add --input-files PREFIX.")
        check_window(spec)
        check_layout(spec, ranks)
        if spec.precision == "fp8":
            check_fp8_sizes(spec)
        return resolve_batch(spec, ranks)

    def stage(self, spec: OwnSpec, datadir: Path | None, synthetic: bool, folder: Path) -> Staged:
        check_values(spec)
        spec = self.canonical(spec)
        if synthetic:
            return Staged(spec, self.dataset(spec))
        prefix, name = _corpus(datadir, spec.shape.vocabulary)
        return Staged(replace(spec, dataset="mmap", input_files=str(prefix)), name)

    def folders(self, spec: OwnSpec) -> list[Path]:
        return [Path(spec.input_files).parent] if spec.input_files else []

    def memory(self, spec: OwnSpec, ranks: int) -> Memory | None:
        if spec.platform.is_ipu:
            return None
        return Memory(peak_bytes(spec, ranks), state_bytes(spec, ranks), context_bytes(spec, ranks))

    def model(self, spec: OwnSpec) -> str:
        return f"{spec.shape.family} {spec.size}"

    def dataset(self, spec: OwnSpec) -> str:
        return "Synthetic" if spec.dataset == "generated" else Path(spec.input_files or "").name

    def settings(self, spec: OwnSpec, ranks: int) -> dict[str, Any]:
        used = {p.name for p in spec.parameters() if p.group != spec.platform.unused_group}
        layout = {name: getattr(spec, name) if name in used else None for name in _LAYOUT}
        work = {"model": spec.shape.family, "model_size": spec.size, "precision": spec.precision}
        return {**work, **spec.batch_settings(ranks), **layout}


@functools.lru_cache(maxsize=None)
def _corpus(datadir: Path | None, vocabulary: int) -> tuple[Path, str]:
    from perjoule.data.corpus import default_corpus, oscar_prefix
    from perjoule.data.tokens import check_ids, open_tokens, pair

    if datadir:
        indexes = list(datadir.glob("*.idx"))
        prefix = pair(indexes[0] if len(indexes) == 1 else datadir)[0].with_suffix("")
        name = "OSCAR" if prefix == oscar_prefix() else prefix.name
    else:
        prefix, name = default_corpus()
    check_ids(open_tokens(prefix), pair(prefix)[1], vocabulary)
    return prefix, name
