"""The report's parts on a machine's health: the contract, every node, and each setting over time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from perjoule.analysis.acceptance import Acceptance
from perjoule.analysis.fleet import Fleet, fleets, like_settings, suspects
from perjoule.analysis.loading import Catalog
from perjoule.analysis.readings import place_name
from perjoule.analysis.repeats import RunGroup
from perjoule.analysis.run import StoredRun
from perjoule.analysis.sessions import sessions
from perjoule.analysis.timeline import Change, MetricSeries, timelines
from perjoule.core.hostlist import compress
from perjoule.core.run_folder import OK
from perjoule.core.study_record import Cell, Table
from perjoule.report import acceptance, history
from perjoule.report.wording import counted, distance, listed, number

CONTRACT, NODES, OVER_TIME = "contract", "nodes", "over-time"
_MOST_CHARTS = 16  # of each kind
_MOST_WARNINGS = 3
_LEAST_DATES = 3
_PLAIN_LOSS = 0.95  # worth a word even where the runs are too few to tell it from noise
_MOVE = "move"


class Part(NamedTuple):
    anchor: str
    title: str
    findings: list[str]
    tables: list[Table]
    verdict: str = ""


def _moves(track: MetricSeries) -> list[Change]:
    """Returns its changes, or else a plain loss in the latest runs that may yet be noise."""
    baseline, last = track.baseline, track.latest
    if track.changes or not baseline or not last or track.share(last.value, baseline.value) >= _PLAIN_LOSS:
        return track.changes
    if track.line.is_on_each_node or track.line.is_other_nodes([baseline.session], [last.session]):
        return []
    return [Change(_MOVE, baseline.session, last.session, last.value / baseline.value - 1)]


def _current_runs(settings: Sequence[RunGroup]) -> list[StoredRun]:
    return [run for s in settings if not (s.replaced or s.imported_from) for run in s.runs]


def _by_machine(runs: Sequence[StoredRun]) -> list[StoredRun]:
    """Sets that used one device at different times are one machine's history. A host's name proves nothing."""
    names = list(dict.fromkeys(run.set_name for run in runs))
    if len(names) < 2 or any(len({run.set_name for run in own}) > 1 for own in sessions(runs)):
        return list(runs)
    devices: dict[str, set[str]] = defaultdict(set)
    for run in runs:
        devices[run.set_name].update(uuid for _, uuid in run.devices if uuid)
    first: dict[str, str] = {}
    machines = defaultdict(list)
    for name, own in devices.items():
        machine = next((first[uuid] for uuid in sorted(own) if uuid in first), name)
        machines[machine].append(name)
        first = dict.fromkeys(own, machine) | first
    joined = {name: listed(own, 2, " + ") for own in machines.values() for name in own}
    return [run._replace(set_name=joined[run.set_name]) for run in runs]


class Watch:
    def __init__(self, found: Catalog, settings: Sequence[RunGroup], judged: Acceptance | None) -> None:
        self._found, self._settings, self.acceptance = found, settings, judged
        # A contract takes all runs for one machine's. Without one, each set is a machine, as it is now.
        alike = like_settings(judged.runs if judged else _current_runs(settings))
        self._fleets = fleets(alike, judged)
        self.suspects = suspects(alike, self._fleets)
        self.outlying_hosts = {host for fleet in self._fleets for host in fleet.suspects}
        lines = [line for line in timelines(_by_machine(found.runs)) if len(line.sessions) > 1]
        tracks = [track for line in lines for track in line.tracks()]
        tracks += [node for track in tracks for node in history.changed_nodes(track)]
        self._tracks = [track for track in tracks if len(track.points) >= _LEAST_DATES or _moves(track)]
        self._tracks.sort(key=lambda track: not _moves(track))

    @property
    def fleets(self) -> list[Fleet]:
        return self._fleets[:_MOST_CHARTS]

    @property
    def tracks(self) -> list[MetricSeries]:
        return self._tracks[:_MOST_CHARTS]

    @property
    def warnings(self) -> list[str]:
        found = {}
        for setting in self._settings:
            name = f"{setting.work.title}, {setting.label}"
            if setting.replaced:
                found[name] = f"{name} is not ranked, since {setting.trust(setting.work.rate).reason}."
            elif setting.changes:
                found[name] = f"{name}: {setting.changes[0]}. Runs from before that are left out."
        for track in self._tracks:
            name = track.line.name
            for move in _moves(track):
                if move.kind == _MOVE:
                    found.setdefault(name, f"{name}: {track.metric.title} {track.line.movement(move)}. Repeat it.")
        warnings = list(found.values())
        if len(warnings) > _MOST_WARNINGS:
            warnings[_MOST_WARNINGS:] = [
                f"{counted(len(warnings) - _MOST_WARNINGS, 'more setting')} changed over time."
            ]
        return warnings

    @cached_property
    def parts(self) -> list[Part]:
        return [*self._nodes(), *self._over_time()]

    @property
    def record(self) -> dict[str, Any]:
        changes = [
            {"setting": track.line.name, "hosts": compress(track.line.place), "metric": track.metric.key, **change}
            for track in self._tracks
            for change in history.change_records(track)
        ]
        return {"check": self.acceptance and acceptance.as_record(self.acceptance), "changes": changes}

    @cached_property
    def contract(self) -> Part | None:
        if not (judged := self.acceptance):
            return None
        section = acceptance.page_section(judged)
        if self._found.imported:
            section.findings.append("Imported rows are not judged.")
        tables = [table for table in section.tables if table.rows]
        return Part(CONTRACT, section.title, section.findings, tables, judged.verdict)

    def _nodes(self) -> Iterator[Part]:
        if not self._fleets:
            return
        hosts = {host for fleet in self._fleets for member in fleet.members for host in member.place[0]}
        runs = self._found.runs
        absent = {host for run in runs for host in run.hosts} - {h for r in runs if r.status == OK for h in r.hosts}
        standing = f"These stand out: {compress(self.outlying_hosts)}" if self.outlying_hosts else "None stands out."
        findings = [f"The charts show {counted(len(hosts), 'node')}. {standing}"]
        if absent:
            findings.append(f"Not shown, for lack of a finished run: {compress(absent)}")
        findings += _more(self._fleets)
        rows: list[list[Cell]] = [
            [
                place_name(member.place),
                fleet.metric.title,
                number(member.value),
                distance(member.value, fleet.median),
                f"{fleet.setting.work.title}, {fleet.setting.label}",
            ]
            for fleet in self._fleets
            for member in fleet.outliers
        ]
        table = Table("What stands out", ["On", "Metric", "Figure", "From the median", "Setting"], rows)
        yield Part(NODES, "Every node", findings, [table] if rows else [])

    def _over_time(self) -> Iterator[Part]:
        if not self._tracks:
            return
        changes = [(track, change) for track in self._tracks for change in _moves(track)[::-1]]
        rows: list[list[Cell]] = [
            [
                f"{track.title} {track.line.movement(change)}",
                history.differences(track.line, change.start, change.end) or "nothing that is recorded",
                track.line.name,
            ]
            for track, change in changes
        ]
        moved = {track.line.setting for track, _ in changes}
        finding = f"{counted(len(moved), 'setting')} changed over time." if moved else "No step or drift shows."
        table = Table("Changes", ["Finding", "What changed then", "Setting"], rows)
        yield Part(OVER_TIME, "Over time", [finding, *_more(self._tracks)], [table] if rows else [])


def _more(charts: Sequence[Any]) -> list[str]:
    if len(charts) <= _MOST_CHARTS:
        return []
    return [f"Only {_MOST_CHARTS} of {len(charts)} charts are drawn, those with findings first."]
