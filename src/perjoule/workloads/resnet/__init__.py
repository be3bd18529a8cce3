"""ResNet-50, trained from random weights on synthetic images."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from perjoule.core.metrics import LOSS
from perjoule.core.parameters import parameter as parameter
from perjoule.core.spec import Spec as Spec
from perjoule.core.task import Task
from perjoule.core.training import resolve_batch
from perjoule.core.workload import Measured, Workload
from perjoule.workloads.resnet.spec import CPU_BATCH, GPU_BATCH, SHAPES, ResNetSpec


class ResNet(Workload[ResNetSpec]):
    title = "ResNet"
    unit = "images"
    spec = ResNetSpec
    sizes = tuple(SHAPES)
    metrics = (LOSS,)

    def build(self, spec: ResNetSpec) -> Task:
        from perjoule.workloads.resnet.task import ResNetTask

        return ResNetTask(spec)

    def total_work(self, spec: ResNetSpec, ranks: int) -> int:
        return spec.samples_per_step(ranks)

    def figures(self, spec: ResNetSpec, measured: Measured) -> dict[str, Any]:
        return {"loss": measured.record["losses"][-1]}

    def resolve(self, spec: ResNetSpec, ranks: int) -> ResNetSpec:
        spec = super().resolve(spec, ranks)
        most = GPU_BATCH if spec.platform.accelerator else CPU_BATCH
        if not spec.batch_size and spec.global_batch_size:  # the largest that the global batch divides into
            each = spec.global_batch_size // (ranks * spec.accumulation) or 1
            most = each if spec.gradient_accumulation else max(size for size in range(1, most + 1) if each % size == 0)
        return resolve_batch(replace(spec, batch_size=spec.batch_size or most), ranks)

    def model(self, spec: ResNetSpec) -> str:
        return f"{self.title}-{spec.model}"

    def dataset(self, spec: ResNetSpec) -> str:
        return "Synthetic"

    def settings(self, spec: ResNetSpec, ranks: int) -> dict[str, Any]:
        batches = {"batch_size": spec.batch_size, "global_batch_size": spec.samples_per_step(ranks)}
        return {"model": self.model(spec), "devices": spec.devices(ranks), **batches, "precision": spec.precision}
