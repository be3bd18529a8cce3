"""ResNet-50, trained from random weights on synthetic images."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from perjoule.core.metrics import LOSS
from perjoule.core.parameters import parameter
from perjoule.core.spec import Spec
from perjoule.core.task import Task
from perjoule.core.training import resolve_batch
from perjoule.core.workload import Measured, Workload

_GPU_BATCH, _CPU_BATCH = 128, 8


class ResNetShape(NamedTuple):
    stem: int  # channels after the first convolution
    depths: tuple[int, ...]  # bottleneck blocks in each stage
    classes: int
    pixels: int  # on each side of an image


SHAPES = {"tiny": ResNetShape(8, (1, 1), 10, 32), "50": ResNetShape(64, (3, 4, 6, 3), 1000, 224)}


@dataclass(frozen=True)
class ResNetSpec(Spec):
    """Training ResNet-50 from random weights, on synthetic images."""

    groups = ("run", "training")
    without = ("max_len", "dropout", "epochs", "device_iterations")

    workload: str = "resnet"
    model: str = parameter("50", str, "ResNet-50, or a tiny network to try the path", choices=tuple(SHAPES))
    batch_size: int = parameter(
        0, int, f"images in a micro batch; 0: {_GPU_BATCH} on a GPU, {_CPU_BATCH} on a CPU", least=0
    )
    global_batch_size: int | None = parameter(None, int, "images per timed step, over all devices")
    loss_scaling: float = 1024.0

    @property
    def shape(self) -> ResNetShape:
        return SHAPES[self.model]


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
        most = _GPU_BATCH if spec.platform.accelerator else _CPU_BATCH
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
