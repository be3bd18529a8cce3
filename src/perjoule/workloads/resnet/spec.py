"""The sizes and the parameters of ResNet."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from perjoule.core.parameters import parameter
from perjoule.core.spec import Spec

GPU_BATCH, CPU_BATCH = 128, 8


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
        0, int, f"images in a micro batch; 0: {GPU_BATCH} on a GPU, {CPU_BATCH} on a CPU", least=0
    )
    global_batch_size: int | None = parameter(None, int, "images per timed step, over all devices")
    loss_scaling: float = 1024.0

    @property
    def shape(self) -> ResNetShape:
        return SHAPES[self.model]
