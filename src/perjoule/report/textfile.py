"""Each node's status in Prometheus' text format, for node_exporter's textfile collector."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime

from perjoule.analysis.findings import FAILED, PASSED, UNDECIDED, Finding, overall
from perjoule.analysis.node_status import LatestFigures, MachineStatus, NodeStatus
from perjoule.core.files import FORMATS
from perjoule.core.hostlist import compress
from perjoule.report.document import Badge, Section
from perjoule.report.outputs import MARK

_MOST_FINDINGS = 10  # on the terminal
_CODES = {PASSED: 0, FAILED: 1, UNDECIDED: 2}  # as the exit codes
# A metric's key is a label, since a user's key or a unit such as ms would make a name that promtool refuses.
_FAMILIES = {
    "report_timestamp_seconds": "When this file was written.",
    "verdict": "Of the whole machine: 0 passed, 1 failed, 2 undecided.",
    "node_verdict": "Of one node: 0 passed, 1 failed, 2 undecided.",
    "finding": "1 for each cause of a verdict that did not pass.",
    "run_timestamp_seconds": "When a setting's latest finished run on a node began.",
    "run_age_seconds": "How old that run was when this file was written.",
    "figure": "A metric of a setting's latest runs on a node, in the metric's own unit.",
    "device_figure": "The same of one device.",
    "figure_ratio": "That figure as a share of the node's best stable stretch. Below 1 is worse.",
    "doubt": "1 for each cause that keeps a figure of the latest runs out of this file.",
    "device_health": "A health figure of a GPU, from the latest run on it.",
}


class _Exposition:
    """Keeps one value for each set of labels. node_exporter would drop a second without a word."""

    def __init__(self, report: str) -> None:
        self._report = report
        self._values: dict[str, dict[str, float]] = {family: {} for family in _FAMILIES}

    def add(self, family: str, value: float, **labels: str) -> None:
        pairs = [f'{name}="{_escaped(text)}"' for name, text in {"report": self._report, **labels}.items() if text]
        self._values[family][",".join(pairs)] = value

    def text(self) -> str:
        lines = [f"# {MARK}, format {FORMATS['textfile']}"]
        for family, values in self._values.items():
            if values:
                lines += [f"# HELP perjoule_{family} {_FAMILIES[family]}", f"# TYPE perjoule_{family} gauge"]
                lines += [f"perjoule_{family}{{{labels}}} {value:.12g}" for labels, value in values.items()]
        return "\n".join(lines) + "\n"


def _escaped(text: str) -> str:
    return text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")


def as_textfile(status: MachineStatus, report: str, now: datetime) -> str:
    """Writes the file. `report` labels every series, so that several files can share one collector."""
    series = _Exposition(report)
    series.add("report_timestamp_seconds", now.timestamp())
    series.add("verdict", _CODES[overall(status.findings)])
    _add_findings(series, "", [finding for finding in status.findings if not finding.hosts])
    for host, node in status.nodes.items():
        _add_node(series, host, node, now)
    return series.text()


def status_section(status: MachineStatus, bar: float, remarks: Sequence[str]) -> Section:
    """Says on the terminal what the file holds."""
    ordered = sorted(status.findings, key=lambda finding: finding.verdict != FAILED)
    sentences = [str(finding) for finding in ordered[:_MOST_FINDINGS]]
    if len(ordered) > _MOST_FINDINGS:
        sentences.append(f"The file has {len(ordered) - _MOST_FINDINGS:,} more findings.")
    for verdict, words in ((FAILED, "Failing nodes"), (UNDECIDED, "Undecided nodes")):
        if hosts := [host for host, node in status.nodes.items() if overall(node.findings) == verdict]:
            sentences.append(f"{words}: {compress(hosts)}")
    title = f"Each node's latest runs, at {bar:g} of its best stable stretch"
    return Section(title, [*remarks, *sentences], verdict=Badge(overall(status.findings)))


def _add_findings(series: _Exposition, host: str, findings: Sequence[Finding]) -> None:
    for finding in findings:
        series.add("finding", 1, host=host, device=finding.device, code=finding.code, verdict=finding.verdict)


def _add_node(series: _Exposition, host: str, node: NodeStatus, now: datetime) -> None:
    if node.judged:
        series.add("node_verdict", _CODES[overall(node.findings)], host=host)
    _add_findings(series, host, node.findings)
    for latest in node.settings:
        _add_setting(series, host, latest, now)
    for device, gpu in node.health.items():
        for key, value in gpu.metrics.items():
            series.add("device_health", value, host=host, device=device, metric=key)


def _add_setting(series: _Exposition, host: str, latest: LatestFigures, now: datetime) -> None:
    labels = {"host": host, "benchmark": latest.line.setting.work.workload, "setting": latest.line.name}
    series.add("run_timestamp_seconds", latest.date.timestamp(), **labels)
    series.add("run_age_seconds", round((now - latest.date).total_seconds()), **labels)
    for (device, key), value in latest.values.items():
        series.add("device_figure" if device else "figure", value, **labels, device=device, metric=key)
    for key, ratio in latest.ratios.items():
        series.add("figure_ratio", ratio, **labels, metric=key)
    for code in latest.doubts:
        series.add("doubt", 1, **labels, code=code)
