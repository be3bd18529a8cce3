"""ResNet's images and model, as the back ends ask for them. The network is that of transformers, version 1.5."""

from __future__ import annotations

from dataclasses import replace

import torch
import transformers
from torch import Tensor, nn

from perjoule.train.devices import is_gpu
from perjoule.train.fast_paths import compiled, wants_compile
from perjoule.train.kernels import tune_for_cpu
from perjoule.train.replica import DataParallelReplica, Replica
from perjoule.train.schedule import Schedule
from perjoule.train.training import TrainingTask
from perjoule.workloads.resnet.spec import ResNetShape, ResNetSpec

# Both are prime, so an image keeps meeting new labels. A model that learnt them would have gradients
# near zero, and a device draws less power for those than for real ones.
_IMAGES, _LABELS = 251, 65_521


class ImageClassifier(nn.Module):
    def __init__(self, shape: ResNetShape, layout: torch.memory_format) -> None:
        super().__init__()
        widths = [4 * shape.stem * 2**stage for stage in range(len(shape.depths))]
        config = transformers.ResNetConfig(embedding_size=shape.stem, hidden_sizes=widths, depths=list(shape.depths))
        config.num_labels = shape.classes
        self.network = transformers.ResNetForImageClassification(config).train().to(memory_format=layout)
        self._layout = layout

    def forward(self, images: Tensor, labels: Tensor) -> Tensor:
        """Images reach the device as a decoder leaves them: bytes, with the colours last."""
        pixels = (images.permute(0, 3, 1, 2).float() / 127.5 - 1).contiguous(memory_format=self._layout)
        return nn.functional.cross_entropy(self.network(pixels).logits.float(), labels)


class ResNetTask(TrainingTask):
    def __init__(self, spec: ResNetSpec) -> None:
        super().__init__(spec, Schedule(spec, 1))
        shape, random = spec.shape, torch.Generator().manual_seed(spec.seed)
        self._images = torch.randint(256, (_IMAGES, shape.pixels, shape.pixels, 3), dtype=torch.uint8, generator=random)
        self._labels = torch.randint(shape.classes, (_LABELS,), generator=random)

    def batch(self, first: int, rows: int) -> tuple[Tensor, ...]:
        numbers = torch.arange(first, first + rows)
        return self._images.index_select(0, numbers % _IMAGES), self._labels[numbers % _LABELS]

    def replica(self, spec: ResNetSpec, device: torch.device, ranks: int) -> Replica:
        tuned = spec.implementation == "tuned"
        model = ImageClassifier(spec.shape, torch.channels_last if tuned else torch.contiguous_format).to(device)
        self.facts["parameter_count"] = sum(parameter.numel() for parameter in model.parameters())
        if tuned:
            _tune(model, spec, device)
        if wants_compile(spec, device):
            model.forward = compiled(model.forward)  # type: ignore[method-assign]
        # Batch norm needs its weights in fp32, so the others are cast on use, as in the reference.
        cast_on_use = replace(spec, implementation="reference")
        return (DataParallelReplica if ranks > 1 else Replica)(model, cast_on_use, device)


def _tune(model: ImageClassifier, spec: ResNetSpec, device: torch.device) -> None:
    for module in model.modules():
        if isinstance(module, nn.ReLU):
            module.inplace = True
    # The adaptive pool's gradient has its channels first, and the backward pass would then mix the two layouts.
    side = spec.shape.pixels // 2 ** (len(spec.shape.depths) + 1)
    model.network.resnet.pooler = nn.AvgPool2d(side)
    if is_gpu(device):
        torch.backends.cudnn.benchmark = True
    else:
        tune_for_cpu(model, spec)
