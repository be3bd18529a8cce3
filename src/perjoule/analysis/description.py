"""What a result says of its own workload, so that it can be read where that workload is not installed."""

from __future__ import annotations

import dataclasses
import functools
import json
import re
from typing import Any, NamedTuple

from perjoule.core.metrics import HIGHER, LOWER, LoadCurve, Metric
from perjoule.core.migrations import upgrade_result, workload_name
from perjoule.core.spec import Spec
from perjoule.core.workload import Workload
from perjoule.energy.health import HEALTH_METRICS
from perjoule.workloads import WORKLOADS, find

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


class Description(NamedTuple):
    workload: str
    title: str
    unit: str
    rate: Metric
    efficiency: Metric
    paths: frozenset[str]
    work: frozenset[str]  # the parameters that change the work
    metrics: dict[str, Metric]
    load_curve: LoadCurve | None = None

    @property
    def leading(self) -> list[Metric]:
        """The speed and the efficiency that people read. A result from before its workload named others has none."""
        keys = self.declared.leading
        if keys and self.metrics.keys() >= set(keys):
            return [self.metrics[key] for key in keys]
        return [self.rate, self.efficiency]

    @property
    def declared(self) -> Workload[Any]:
        """The built-in workload's declaration, or the defaults: a user's code is never imported to read a result."""
        return _declared(self.workload)


@functools.cache
def _declared(name: str) -> Workload[Any]:
    return find(name) if name in WORKLOADS else Workload(name)


def printable(value: Any) -> str:
    """One line, with nothing that a terminal would obey or XML refuse."""
    text = "" if value is None else str(value)
    return text if text.isprintable() else _UNPRINTABLE.sub(" ", text)


def upgraded(result: dict[str, Any]) -> dict[str, Any]:
    """Return a result with every field of its specification, and with a description.

    A user's workload is never imported for a result that names it, so it gains only the fields that all have.
    """
    name = workload_name(result["spec"])
    if name not in WORKLOADS:
        return {**result, "spec": {**_defaults(None), **result["spec"]}}
    workload = find(name)
    return upgrade_result(result, _defaults(name), lambda values: workload.description(workload.spec(**values)))


@functools.cache
def _defaults(workload: str | None) -> dict[str, Any]:
    return dataclasses.asdict(find(workload).spec() if workload else Spec())


def description_from(stored: dict[str, Any]) -> Description:
    """Checks a stored description. Thousands of runs have the same, and share one object."""
    return _description(json.dumps(stored))


@functools.lru_cache(maxsize=256)
def _description(text: str) -> Description:
    stored = json.loads(text)
    metrics = {key: _metric(key, entry) for key, entry in stored["metrics"].items()}
    for metric in HEALTH_METRICS:  # the same for every workload, so no result stores them
        metrics.setdefault(metric.key, metric)
    rate, efficiency = metrics[stored["rate"]], metrics[stored["efficiency"]]
    if {rate.better, efficiency.better} != {HIGHER} or rate.needs_energy or not efficiency.needs_energy:
        raise ValueError("its rate or its efficiency is wrongly described")
    workload, title, unit = (printable(stored[name]) for name in ("workload", "title", "unit"))
    paths, work = (frozenset(map(printable, stored[name])) for name in ("paths", "work"))
    return Description(workload, title, unit, rate, efficiency, paths, work, metrics, _load_curve(stored, metrics))


def _load_curve(stored: dict[str, Any], metrics: dict[str, Metric]) -> LoadCurve | None:
    curve = stored.get("load_curve")
    if not curve:
        return None
    if not {curve["cost"], *curve["limits"]} <= set(metrics):
        raise ValueError("its load curve names a metric that it lacks")
    limits = {key: printable(name) for key, name in curve["limits"].items()}
    return LoadCurve(tuple(map(printable, curve["loads"])), curve["cost"], limits)


def _metric(key: str, entry: dict[str, Any]) -> Metric:
    if not key.isidentifier() or entry["better"] not in (HIGHER, LOWER, None):
        raise ValueError(f"the metric {key!r:.40} is wrongly described")
    return Metric(
        key,
        printable(entry["title"]),
        unit=printable(entry["unit"]),
        better=entry["better"],
        needs_energy=bool(entry["needs_energy"]),
        headline=bool(entry["headline"]),
    )
