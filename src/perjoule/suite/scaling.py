"""`scaling=weak|strong`: the batches that make jobs of different sizes one series."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import replace
from typing import Any

from perjoule.analysis.scaling import mixture
from perjoule.core.errors import InputError, suggest
from perjoule.suite.context import Context
from perjoule.suite.jobs import Job, read_job, resolved

WEAK, STRONG = "weak", "strong"
# The parameter that each kind works out for every size, and the one that a user may set in its place.
_DERIVED = {WEAK: ("global_batch_size", "gas"), STRONG: ("gas", "global_batch_size")}
_VARYING = {"gradient_accumulation": None, "global_batch_size": None, "steps": None, "replication_factor": 1}

Parameters = dict[str, str]


def with_scaling(context: Context, workpackages: dict[int, Parameters]) -> dict[int, Parameters]:
    """Return the workpackages with the batches that their `scaling` asks for.

    A script's defaults see one job at a time, and only here is the whole sweep known.
    """
    series: dict[Any, dict[int, Job]] = defaultdict(dict)
    for number, parameters in workpackages.items():
        kind = parameters.get("scaling", "").lower()
        if kind and _has_batch(context, kind):
            job = read_job(context, parameters)
            asked = [parameters.get(name) for name in _DERIVED[kind] if name in context.settings]
            series[kind, replace(job.spec, **_VARYING), tuple(asked)][number] = resolved(context, job)
    scaled = dict(workpackages)
    for (kind, *_), jobs in series.items():
        for number, batch in _batches(kind, jobs).items():
            scaled[number] = {**scaled[number], **batch}
    return scaled


def _has_batch(context: Context, kind: str) -> bool:
    """Whether the workload has a batch to scale. What cannot be scaled as asked is refused."""
    if kind not in _DERIVED:
        raise InputError(f"scaling cannot be {kind!r}. {suggest(kind, _DERIVED)}")
    if "global_batch_size" not in [p.name for p in context.workload.spec.parameters()]:
        if kind == STRONG:
            raise InputError(f"{context.workload.title} has no global batch to hold fixed. Drop scaling.")
        return False
    derived, instead = _DERIVED[kind]
    if derived in context.settings:
        raise InputError(f"scaling={kind} works out {derived} for each size. Drop {derived}, and set {instead}.")
    return True


def _batches(kind: str, jobs: dict[int, Job]) -> dict[int, Parameters]:
    """Return the batch parameters of each job in one series.

    The smallest job sets the batch. Under strong scaling it is rounded up until every size divides it.
    """
    smallest = min(jobs.values(), key=lambda job: job.spec.devices(job.ranks)).spec
    micro = min(job.spec.batch_size for job in jobs.values())  # a workload may choose it by the size
    units = {}
    for number, job in jobs.items():
        units[number] = replace(job.spec, batch_size=micro, gradient_accumulation=1).samples_per_step(job.ranks)
    common = math.lcm(*units.values())
    fixed = -(-smallest.global_batch_size // common) * common
    changed = {}
    for number, unit in units.items():
        gas = smallest.accumulation if kind == WEAK else fixed // unit
        values = {"batch_size": micro, "gas": gas, "global_batch_size": gas * unit, "steps": smallest.steps or ""}
        changed[number] = {name: str(value) for name, value in values.items()}
    return changed


def mixing_note(jobs: list[Job]) -> str | None:
    """Return a note on jobs that differ in size, and keep neither the global batch nor the batch of a device."""
    sweeps: dict[Any, set[tuple[int, int]]] = defaultdict(set)
    for job in jobs:
        if job.spec.global_batch_size:
            sweeps[replace(job.spec, **_VARYING)].add((job.spec.devices(job.ranks), job.spec.global_batch_size))
    return next(filter(None, map(mixture, sweeps.values())), None)
