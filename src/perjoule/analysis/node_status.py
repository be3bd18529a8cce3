"""Each node as it was last seen: its figures, its GPUs' health and its verdict. A monitoring system takes this."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from statistics import fmean
from typing import NamedTuple

from perjoule.analysis.findings import FAILED, Finding
from perjoule.analysis.health import recent_on_each_host
from perjoule.analysis.history import History, subject
from perjoule.analysis.run import DeviceHealth, StoredRun
from perjoule.analysis.sessions import date_of
from perjoule.analysis.timeline import MetricSeries, Timeline
from perjoule.analysis.trust import trust
from perjoule.core.metrics import LOWER, Metric
from perjoule.core.statistics import typical
from perjoule.energy.health import HEALTH_BY_KEY


class LatestFigures(NamedTuple):
    """Of one setting on one node. A run on several nodes stands for each of them."""

    line: Timeline
    date: datetime
    values: dict[tuple[str, str], float]  # by device and metric. The whole run's have no device.
    ratios: dict[str, float]  # by metric: the share of the node's best stable stretch
    doubts: list[str]  # the codes of what keeps a figure out of `values`


@dataclass
class NodeStatus:
    settings: list[LatestFigures] = field(default_factory=list)
    health: dict[str, DeviceHealth] = field(default_factory=dict)  # by device
    findings: list[Finding] = field(default_factory=list)
    judged: bool = False  # a node that the scheduler last chose some time ago is not, and so has not passed


class MachineStatus(NamedTuple):
    nodes: dict[str, NodeStatus]
    findings: list[Finding]  # all, also those that name no node


def machine_status(history: History, of_contract: Sequence[Finding] = ()) -> MachineStatus:
    """Sorts the verdicts of a history and of a contract by node."""
    nodes: dict[str, NodeStatus] = defaultdict(NodeStatus)
    about: dict[str, Timeline] = {}  # by a finding's subject
    for line, tracks in history.tracks.items():
        about.update(dict.fromkeys([line.name, *map(subject, tracks)], line))
        ratios = _ratios(line, tracks)
        for host, runs in _latest_on_each_host(line).items():
            nodes[host].settings.append(_figures(line, host, runs, ratios))
        for host in _judged_hosts(line):
            nodes[host].judged = True
    for host, runs in recent_on_each_host(history.runs).items():
        for run in reversed(runs):
            nodes[host].health.update({gpu.device: gpu for gpu in run.health if gpu.host == host})
    findings = [*(history.gate.findings if history.gate else ()), *of_contract]
    for finding in findings:
        for host in _hosts_of(finding, about.get(finding.subject)):
            nodes[host].findings.append(finding)
            nodes[host].judged = True
    return MachineStatus(dict(sorted(nodes.items())), findings)


def _latest_on_each_host(line: Timeline) -> dict[str, list[StoredRun]]:
    latest: dict[str, list[StoredRun]] = {}
    for session in line.sessions:
        latest.update(_by_host(session))
    return latest


def _by_host(runs: Iterable[StoredRun]) -> dict[str, list[StoredRun]]:
    by_host = defaultdict(list)
    for run in runs:
        for host in run.hosts:
            by_host[host].append(run)
    return by_host


def _judged_hosts(line: Timeline) -> Iterable[str]:
    return _by_host(line.runs if line.is_on_each_node else line.sessions[-1])


def _hosts_of(finding: Finding, line: Timeline | None) -> Iterable[str]:
    """Returns the nodes that a finding counts against. One about a whole setting names none itself."""
    if finding.hosts:
        return finding.blamed or finding.hosts
    if not line or (line.is_on_each_node and finding.verdict == FAILED):  # its nodes have bars of their own
        return ()
    return _judged_hosts(line)


def _ratios(line: Timeline, tracks: Sequence[MetricSeries]) -> dict[tuple[str, ...], dict[str, float]]:
    """Returns, for each node or group, each metric's share of its own best stable stretch."""
    ratios: dict[tuple[str, ...], dict[str, float]] = defaultdict(dict)
    for track in tracks:
        of_places = track.of_nodes if line.nodes else [track]
        for own in of_places:
            if own.ratio:
                ratios[own.line.runs[-1].place][track.metric.key] = own.ratio
    return ratios


def _figures(
    line: Timeline, host: str, runs: Sequence[StoredRun], ratios: dict[tuple[str, ...], dict[str, float]]
) -> LatestFigures:
    readings: dict[tuple[str, Metric], list[float]] = defaultdict(list)
    doubts = []
    own_ratios: dict[str, float] = {}
    for run in runs:
        on_host = [(device.device, device.metrics) for device in run.device_metrics if device.host == host]
        for device, figures in [("", run.metrics), *on_host]:
            for key, value in figures.items():
                metric = run.description.metrics.get(key)
                if not metric or key in HEALTH_BY_KEY:
                    continue
                if (doubt := trust(run, metric)).judged:
                    readings[device, metric].append(value)
                else:
                    doubts.append(doubt.code)
        for key, ratio in ratios.get(run.place, {}).items():
            own_ratios[key] = max(ratio, own_ratios.get(key, 0))  # a slow partner holds a sound node back
    values = {(device, metric.key): _typical(metric, own) for (device, metric), own in readings.items()}
    return LatestFigures(line, max(map(date_of, runs)), values, own_ratios, list(dict.fromkeys(doubts)))


def _typical(metric: Metric, values: list[float]) -> float:
    """Returns the figure that the history goes by: the mean without the runs that something held up."""
    return fmean(typical(values, metric.better == LOWER) if metric.better and min(values) > 0 else values)
