"""A run's parameters as the cells of a table, under the names that its user knows."""

from __future__ import annotations

import functools
import re
from typing import Any

from perjoule.analysis.run import StoredRun
from perjoule.core.platforms import PLATFORMS
from perjoule.core.spec import Spec
from perjoule.workloads import WORKLOADS, find

# What a run found out about itself. A user's parameter of such a name gets a suffix, and any other name is the user's.
_FACTS = {"workload", "model", "system", "system_version", "device", "device_name", "devices", "nodes", "ranks"}
_FACTS |= {"unit", "window", "power_limit"}
_OF_THE_JOB = ("repeat", "account", "queue", "taskspernode", "threadspertask", "gpus_per_node", "scaling", "datadir")
_SUFFIX = "_parameter"
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(?P<fraction>(\.\d+)?([eE][+-]?\d{1,2})?)", re.ASCII)


def parameters_of(run: StoredRun) -> dict[str, Any]:
    """Returns what a run's repeats share with it: its workload's parameters, and those of a user's own program."""
    workload = run.description.workload
    names, unused = _names_for_users(workload), _unused(workload, run.traits.get("device"))
    if workload == "custom" and run.traits.get("window") == "steady":  # `track` counts the work itself
        unused = {*unused, "work"}
    if workload not in WORKLOADS:
        unused = _filled_in(run)
    cells = {}
    for name, value in run.traits.items():
        if value is not None and name not in unused:
            cells[names.get(name, name)] = value
    for name, text in run.own_parameters.items():
        cells[apart(name) if name in _FACTS else name] = typed(text)
    return cells


def _filled_in(run: StoredRun) -> set[str]:
    """Returns the defaults that loading gave a user's workload for groups that it lacks, such as an optimiser's."""
    groups = {"run"}
    if "optimizer" in run.description.work:
        groups.add("training")
    platform = PLATFORMS.get(run.traits.get("device") or "")
    if platform and platform.is_ipu:
        groups.add("ipu")
    lacking = [p for p in Spec.inherited() if p.group not in groups and p.name not in run.description.work]
    return {p.name for p in lacking if run.traits.get(p.name) == p.default}


def job_parameters_of(run: StoredRun) -> dict[str, Any]:
    """Returns what may differ between its repeats, such as the queue and the paths. JUBE's helpers are left out."""
    names = _names_for_users(run.description.workload)
    cells = {}
    for name in (*_OF_THE_JOB, *(names.get(path, path) for path in sorted(run.description.paths))):
        if text := run.job_parameters.get(name):
            cells[name] = typed(text)
    return cells


def apart(name: str) -> str:
    """Returns the column of a parameter whose own name is taken."""
    return name + _SUFFIX


def typed(text: str) -> int | float | str:
    """Returns a number where the text is plainly one. `007` stays text."""
    number = _NUMBER.fullmatch(text)
    if not number:
        return text
    return float(text) if number["fraction"] else int(text)


@functools.cache
def _names_for_users(workload: str) -> dict[str, str]:
    """Returns each parameter's name for -p. A user's workload is never imported for a result that names it."""
    names = {"max_len": "sequence_length"}
    if workload in WORKLOADS:
        names.update({p.name: p.jube for p in find(workload).spec.parameters() if p.name not in _FACTS})
    return names


@functools.cache
def _unused(workload: str, device: str | None) -> set[str]:
    """Returns what a result stores and the run did not use, such as an optimiser beside a user's own program."""
    if workload not in WORKLOADS:
        return set()
    platform, declared = PLATFORMS.get(device or ""), find(workload).spec.parameters()
    other_group = "layout" if platform and platform.is_ipu else "ipu"
    used = {p.name for p in declared if p.group != other_group}
    unused = {*Spec.__dataclass_fields__, *(p.name for p in declared)} - used - _FACTS
    return {*unused, "settings"}  # a user's settings get a column each
