"""Settings in order: by a metric or by their bill, and only among those that can be judged."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from perjoule.analysis.costs import Tariff
from perjoule.analysis.repeats import RunGroup
from perjoule.analysis.run import StoredRun
from perjoule.core.metrics import LOWER, Metric
from perjoule.energy.channel import MEASURED


def ranked(settings: Sequence[RunGroup], metric: Metric) -> list[RunGroup]:
    """Returns the settings that can be judged, the best first."""
    judged = [setting for setting in settings if setting.trust(metric).judged]
    return sorted(judged, key=lambda setting: fmean(setting.values(metric)), reverse=metric.better != LOWER)


def ranked_first(settings: Sequence[RunGroup], metric: Metric) -> list[RunGroup]:
    """Returns all settings. Those that cannot be judged come last, as they were."""
    return ranked(settings, metric) + [setting for setting in settings if not setting.trust(metric).judged]


def machines_of(settings: Sequence[RunGroup]) -> list[str]:
    return list(dict.fromkeys(setting.machine for setting in settings))


def runs_of(settings: Sequence[RunGroup]) -> list[StoredRun]:
    runs = []
    for setting in settings:
        runs += setting.runs
    return runs


def best_of_each_machine(settings: Sequence[RunGroup], metric: Metric) -> list[RunGroup]:
    best: dict[str, RunGroup] = {}
    for setting in ranked_first(settings, metric):
        best.setdefault(setting.machine, setting)
    return list(best.values())


def fastest_at_each_size(settings: Sequence[RunGroup]) -> list[RunGroup]:
    """Returns each machine's fastest setting of one work on each number of devices."""
    groups: dict[tuple[int, str], list[RunGroup]] = defaultdict(list)
    for setting in settings:
        groups[setting.traits["devices"], setting.machine].append(setting)
    fastest = []
    for key in sorted(groups):
        fastest += ranked(groups[key], settings[0].work.rate)[:1]
    return fastest


def on_equal_terms(settings: Sequence[RunGroup]) -> list[RunGroup]:
    """Returns the settings on which the most machines meet: as many devices, and the same work if there is one."""
    groups: dict[tuple[int, tuple[Any, ...]], list[RunGroup]] = defaultdict(list)
    for setting in ranked_first(settings, settings[0].work.rate):
        work = tuple(map(setting.traits.get, ("precision", "global_batch_size", *setting.runs[0].own_work)))
        groups[setting.traits["devices"], work].append(setting)
        groups[setting.traits["devices"], ()].append(setting)

    def merit(key: tuple[int, tuple[Any, ...]]) -> tuple[int, bool, int]:
        devices, work = key
        return len(machines_of(groups[key])), bool(work), devices

    return groups[max(groups, key=merit)]


def by_energy_basis(settings: Sequence[RunGroup]) -> list[list[RunGroup]]:
    """Groups the settings whose energy can share a chart, measurements first."""
    groups: dict[Any, list[RunGroup]] = defaultdict(list)
    for setting in settings:
        if setting.values(setting.work.efficiency):
            groups[setting.energy_basis].append(setting)
    bases = sorted(groups, key=lambda basis: (basis[0] != MEASURED, -len(groups[basis])))
    return [groups[basis] for basis in bases]


def own_rankings(settings: Sequence[RunGroup]) -> dict[Metric, list[RunGroup]]:
    """Returns a workload's own metrics, each with the settings that have it, if those share their data and target."""
    metrics: list[Metric] = []
    for setting in settings:
        metrics += [metric for metric in setting.judged[2:] if not metric.needs_energy]
    rankings = {}
    for metric in dict.fromkeys(metrics):
        having = [setting for setting in settings if setting.values(metric)]
        tasks = {(setting.traits["data"], setting.target) for setting in having}
        if len(tasks) == 1 and all(setting.positive(metric) for setting in having):
            rankings[metric] = having
    return rankings


def cheapest_first(settings: Sequence[RunGroup], tariff: Tariff, name: str) -> list[RunGroup]:
    """Returns the settings that have sound energy and that figure in their bill, the lowest first."""
    if not tariff.given:
        return []
    figures = {}
    for setting in settings:
        if tariff.metering(setting) and (figure := tariff.of(setting).get(name)):
            figures[setting] = figure.value
    return sorted(figures, key=figures.__getitem__)


def billed_scope(setting: RunGroup, tariff: Tariff) -> str:
    metering = tariff.metering(setting)
    return metering.scope if metering else ""


def bound_words(setting: RunGroup, tariff: Tariff, name: str) -> str:
    """Returns what goes before a figure of a setting's bill, such as "at least "."""
    metering = tariff.metering(setting)
    return metering.bound(name) if metering else ""


def by_billed_scope(settings: Sequence[RunGroup], tariff: Tariff, name: str) -> list[list[RunGroup]]:
    """Groups the settings whose bill has that figure by what their energy covers, each group the lowest first."""
    groups = defaultdict(list)
    for setting in cheapest_first(settings, tariff, name):
        groups[billed_scope(setting, tariff)].append(setting)
    return sorted(groups.values(), key=len, reverse=True)
