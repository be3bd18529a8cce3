"""The table of workloads, and the names that a workload of one's own is written with."""

from __future__ import annotations

import functools
import importlib
import re
import sys
from pathlib import Path
from typing import Any

from perjoule.core.errors import InputError, suggest
from perjoule.core.metrics import HIGHER, LOWER, Metric
from perjoule.core.migrations import workload_name
from perjoule.core.parameters import MEANS, PATH, WORK, parameter
from perjoule.core.spec import Spec
from perjoule.core.task import Callback, Task
from perjoule.core.workload import Measured, Workload

__all__ = ["HIGHER", "LOWER", "MEANS", "PATH", "WORK", "Callback", "Measured", "Metric", "Spec", "Task", "Workload"]
__all__ += ["WORKLOADS", "find", "parameter", "stored"]

WORKLOADS = {
    "gpt2": "perjoule.workloads.decoder:Gpt2",
    "llama": "perjoule.workloads.decoder:Llama",
    "capriccio": "perjoule.workloads.capriccio:Capriccio",
    "resnet": "perjoule.workloads.resnet:ResNet",
    "probes": "perjoule.workloads.probes:Probes",
    "serving": "perjoule.workloads.serving:Serving",
    "custom": "perjoule.workloads.custom:Custom",
}
IPU_BENCHMARKS = {"gpt2": "gpt2-ipu"}  # where `perjoule run` has another name for a workload on IPUs
NODE_TEST = "probes"  # the workload that tests a node where no other is known
# The cells of every row, beside its parameters and metrics.
_ROW = {"job_id", "queue", "timelimit", "system_version", "nodes", "devices", "status", "throughput_quality"}
_ROW |= {"energy_source", "energy_quality", "energy_file", "total_energy_wh", "total_energy_complete"}
_ROW |= {"run_hosts", "run_date"}


def find(name: str, folder: Path | None = None) -> Workload[Any]:
    """Return a workload by its name in the table, or as `module:Class`.

    The module is on Python's path, or in `folder`.
    """
    if name not in WORKLOADS and not re.fullmatch(r"\w+(\.\w+)*:\w+", name):
        raise InputError(f"unknown workload {name!r}. {suggest(name, WORKLOADS)} Name your own as module:Class.")
    if folder and name not in WORKLOADS and str(folder) not in sys.path:
        sys.path.append(str(folder))
    return _loaded(name)


@functools.lru_cache(maxsize=None)
def _loaded(name: str) -> Workload[Any]:
    module, _, attribute = WORKLOADS.get(name, name).partition(":")
    try:
        kind = getattr(importlib.import_module(module), attribute, None)
    except Exception as error:  # whatever the user's file raises
        raise InputError(
            f"the workload {name} cannot be imported ({type(error).__name__}: {error}). "
            f"Correct {module}.py, or put its folder on PYTHONPATH."
        ) from None
    if not (isinstance(kind, type) and issubclass(kind, Workload)):
        raise InputError(f"{module} has no subclass of perjoule.workloads.Workload named {attribute}. Name one.")
    workload = kind(name)
    _check_declaration(workload)
    return workload


def _check_declaration(workload: Workload[Any]) -> None:
    """Refuse a declaration that lacks something, or whose names collide."""
    can_run = workload.runs_itself or type(workload).build is not Workload.build
    if not hasattr(workload, "title") or not can_run:
        raise InputError(f"{workload.name} needs a `title` and a `build` method. Add them.")
    if "__dataclass_fields__" not in vars(workload.spec):
        raise InputError(f"{workload.spec.__name__} is no dataclass. Put @dataclass(frozen=True) above it.")
    keys = [metric.key for metric in workload.all_metrics]
    added = [p.name for p in workload.spec.parameters() if p.name not in Spec.__dataclass_fields__]
    taken = [name for name in added if name in keys] + sorted(_ROW & {*added, *keys})
    if taken:
        raise InputError(f"a parameter or metric of {workload.name} cannot have the name {taken[0]}. Rename it.")
    for metric in workload.all_metrics:
        if not re.fullmatch("[a-z][a-z0-9_]*", metric.key) or keys.count(metric.key) > 1:
            raise InputError(
                f"{workload.name} cannot have the metric {metric.key!r}. Give its unit and each of its metrics "
                "a name of its own, in lower-case letters, digits and underscores."
            )
        if metric.better not in (HIGHER, LOWER, None):
            raise InputError(f"the metric {metric.key} has better={metric.better!r}. Give 'higher', 'lower' or None.")


def stored(values: dict[str, Any]) -> tuple[Workload[Any], Spec]:
    """Return the workload and the specification of a record's `spec`."""
    workload = find(workload_name(values))
    try:
        return workload, workload.spec.from_dict(values)
    except TypeError as error:
        raise InputError(f"this perjoule does not know that specification ({error}). Update perjoule.") from None
