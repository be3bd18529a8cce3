"""A back end owns the whole optimiser step, as PopTorch demands. Each platform names its own."""

from __future__ import annotations

import importlib
import importlib.util
from typing import Sequence

import torch

from perjoule.core.platforms import runs_on
from perjoule.core.ranks import Rank as Rank
from perjoule.core.spec import Spec
from perjoule.train.devices import gpu_platform
from perjoule.train.training import Backend


def backend_class(spec: Spec) -> type[Backend]:
    module, _, name = spec.platform.backend.partition(".")
    return getattr(importlib.import_module(f"{__name__}.{module}"), name)


def default_device(platforms: Sequence[str]) -> str:
    """The accelerator that is there, of those that the workload runs on."""
    if gpu_platform() in runs_on(platforms) and torch.cuda.is_available():
        return gpu_platform().name
    return "ipu" if "ipu" in platforms and importlib.util.find_spec("poptorch") else "cpu"
