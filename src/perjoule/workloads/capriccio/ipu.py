"""A classifier on a replica's IPUs: the embeddings on the first, and the head on the last."""

from __future__ import annotations

from typing import Any

import poptorch
import transformers
from torch import nn

from perjoule.core.errors import RunFailure
from perjoule.core.training import layer_ipus
from perjoule.workloads.capriccio.classifier import Classifier, can_pack
from perjoule.workloads.capriccio.spec import FineTuneSpec

_MASKED = -1e4  # finite in fp16


def _checkpoint(_: nn.Module, __: Any, output: Any) -> Any:
    if isinstance(output, tuple):  # it may hold None, which PopTorch refuses
        return (poptorch.recomputationCheckpoint(output[0]), *output[1:])
    return poptorch.recomputationCheckpoint(output)


def _with_ready_mask(model: Any, arguments: Any, keywords: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """transformers 5 looks at a mask's values, which a compiled program cannot, unless it is ready to be added."""
    hidden = 1 - keywords["attention_mask"][:, None, None, :].to(model.dtype)
    return arguments, {**keywords, "attention_mask": hidden * _MASKED}


def placed_on_ipus(classifier: Classifier, spec: FineTuneSpec) -> Classifier:
    ipus = layer_ipus(spec)
    layers = next((m for m in classifier.modules() if isinstance(m, nn.ModuleList) and len(m) == len(ipus)), None)
    if layers is None and spec.ipus_per_replica > 1:
        raise RunFailure(f"{spec.model_name_or_path} has no list of layers to spread. Use --ipus_per_replica 1.")
    poptorch.BeginBlock(classifier.model, "embeddings", ipu_id=0)
    if can_pack(classifier.model.config) and not transformers.__version__.startswith("4."):
        classifier.model.register_forward_pre_hook(_with_ready_mask, with_kwargs=True)
    for number, (layer, before, ipu) in enumerate(zip(layers or (), [0, *ipus], ipus)):
        if ipu != before:
            poptorch.BeginBlock(layer, f"from_layer_{number}", ipu_id=ipu)
        if spec.recompute_checkpoint_every_layer and number < len(ipus) - 1:
            layer.register_forward_hook(_checkpoint)
    return classifier
