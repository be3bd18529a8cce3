"""What `perjoule history` found, as sections, as JSON and as JUnit."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain
from statistics import fmean
from typing import Any

from perjoule.analysis.diagnosis import diagnose_history
from perjoule.analysis.findings import FAILED, UNDECIDED, Finding, Gate
from perjoule.analysis.health import HEALTH, HEALTHY, is_told
from perjoule.analysis.history import History, is_judged, subject
from perjoule.analysis.timeline import MetricSeries, Timeline
from perjoule.core.files import stamp
from perjoule.core.hostlist import compress
from perjoule.core.study_record import Cell, Table
from perjoule.report.diagnosis import across_devices, diagnosis_records, node_sections
from perjoule.report.document import Badge, Section
from perjoule.report.junit import TestCase
from perjoule.report.wording import AMOUNT, compared_to, counted, listed, number, relative

_LATEST_ROWS = 14
_MOST_CHANGES = 10  # of one metric, in words
_MOST_NODES = 20
_LONGEST_FACT = 44
_FREEDOM_TO_TELL = 6  # with fewer degrees of freedom, even a large change may go unnoticed


def differences(line: Timeline, start: int, end: int) -> str:
    """Names the facts that changed between two sessions, with their values."""

    def short(text: str) -> str:
        half = _LONGEST_FACT // 2
        return text if len(text) <= _LONGEST_FACT else f"{text[:half]}...{text[-half:]}"

    changed = line.differences(start, end).items()
    return "; ".join(f"{name} from {short(before)} to {short(after)}" for name, (before, after) in changed)


def changed_nodes(track: MetricSeries) -> list[MetricSeries]:
    """Returns the nodes whose figure changed otherwise than that of the whole setting, the worst first."""
    common = {(track.line.day(change.end), change.size > 0) for change in track.changes}
    own = []
    for node in track.of_nodes:
        if any((node.line.day(change.end), change.size > 0) not in common for change in node.changes):
            own.append(node)
    return sorted(own, key=lambda node: node.ratio or 1)


def can_tell_changes(track: MetricSeries) -> bool:
    """Whether it has enough runs for the lack of a step or a drift to mean something."""
    return track.noise.freedom >= _FREEDOM_TO_TELL


def latest_in_words(track: MetricSeries, best: str) -> str:
    """Compares its latest figure with its best stable stretch, which `best` names."""
    assert track.latest and track.baseline
    return compared_to(relative(track.latest.value / track.baseline.value, AMOUNT), best)


def _changes(track: MetricSeries) -> Iterator[str]:
    line, title, changes = track.line, track.title, track.changes
    if len(changes) > _MOST_CHANGES:
        yield f"{title} changed {len(changes)} times. The last {_MOST_CHANGES} follow."
    for change in changes[-_MOST_CHANGES:]:
        causes = differences(line, change.start, change.end)
        yield f"{title} {line.movement(change)}. " + (f"Changed: {causes}." if causes else "No recorded fact changed.")


def findings(track: MetricSeries) -> Iterator[str]:
    """Yields the sentences on one metric of one setting."""
    line, title = track.line, track.metric.title
    if not track.points:
        yield f"{title} is left out: {track.doubts[len(line.sessions) - 1].reason}."
        return
    yield from _changes(track)
    if not track.changes and len(track.points) > 1:
        if can_tell_changes(track):
            yield f"{title} shows no step or drift beyond its noise of {track.noise.deviation:.1%}."
        else:
            yield f"{title} has too few runs to tell a change from noise."
    if lone := [line.day(point.session) for point in reversed(track.lone)]:
        yield f"{title} stood alone, which is no step, on {listed(lone)}."
    if track.baseline and track.ratio:
        ends = dict.fromkeys(line.day(track.baseline.points[at].session) for at in (0, -1))
        best = f"{number(track.baseline.value)}, {' to '.join(ends)}"
        latest, stretch = line.day(-1), "its best stable stretch"
        before, now = ({run.place for run in line.sessions[at]} for at in (track.baseline.session, -1))
        if line.is_on_each_node and 2 * len(now) <= len(before):  # nodes that ran again do not speak for the machine
            latest += f", when only {compress(chain.from_iterable(now))} ran,"
            stretch = "the best stable stretch of all nodes"
        yield f"{title} on {latest} is {latest_in_words(track, stretch)} ({best})."
        causes = differences(line, track.baseline.session, len(line.sessions) - 1)
        if causes and not track.changes and track.ratio < 1 - 3 * track.noise.deviation:
            yield f"Changed since then: {causes}."
    if track.doubts:
        dates = counted(len(track.doubts), "date")
        yield f"{title} leaves out runs of {dates}, the last because {track.doubts[max(track.doubts)].reason}."
    nodes = changed_nodes(track)
    for node in nodes[:_MOST_NODES]:
        yield from _changes(node)
    if len(nodes) > _MOST_NODES:
        yield f"{title} changed on {counted(len(nodes) - _MOST_NODES, 'more node')}, which --json lists."


def _table(line: Timeline, tracks: Sequence[MetricSeries]) -> Table:
    """Returns the first date, the latest ones, and those that a finding names."""
    count = len(line.sessions)
    shown = {0, *range(max(count - _LATEST_ROWS, 0), count)}
    columns = ["Date (UTC)", "n"]
    values = {}
    for track in tracks:
        if track.points:
            columns += [track.metric.title, "Of best"]
            values[track] = {point.session: point.value for point in track.points}
            for change in track.changes[-_MOST_CHANGES:]:
                shown.update((change.start, change.end))
    rows = []
    for session in sorted(shown):
        row: list[Cell] = [f"{line.date(session):%Y-%m-%d %H:%M}", len(line.sessions[session])]
        for track, by_session in values.items():
            value = by_session.get(session)
            row += [value, f"{track.share(value, track.baseline.value):.3f}" if value and track.baseline else None]
        rows.append([*row, differences(line, max(session - 1, 0), session)])
    title = f"{line.name} ({len(rows)} of {count:,} dates)" if len(rows) < count else line.name
    return Table(title, [*columns, "Changed"], rows)


def _failing_nodes(gate: Gate) -> str:
    return compress(chain.from_iterable(finding.blamed for finding in gate.findings))


def as_sections(history: History) -> list[Section]:
    """Returns each setting's dates and findings. The verdict comes last, where the eye is when the command ends."""
    sections = [_setting_section(line, tracks) for line, tracks in history.tracks.items()]
    sections += node_sections(diagnose_history(history))
    sections.append(Section(findings=history.remarks))
    if history.gate:
        sections += _gate_sections(history.gate)
    return sections


def _setting_section(line: Timeline, tracks: Sequence[MetricSeries]) -> Section:
    section = Section(tables=[_table(line, tracks)])
    for track in tracks:
        section.notes += findings(track)
    if line.is_on_each_node:
        section.notes.append(f"Each of its {len(line.nodes):,} nodes or groups also has a history of its own.")
    return section


def _gate_sections(gate: Gate) -> list[Section]:
    reasons = []
    for verdict in (FAILED, UNDECIDED):
        sentences = [str(finding) for finding in across_devices(gate.findings) if finding.verdict == verdict]
        reasons += [f"{verdict.capitalize()}: {text}" for text in sentences[:_MOST_NODES]]
        if len(sentences) > _MOST_NODES:
            reasons.append(f"and {len(sentences) - _MOST_NODES:,} more, which --json lists.")
    closing = [f"The bar is --fail-below {gate.bar:g}."]
    if nodes := _failing_nodes(gate):
        closing.append(f"Failing nodes: {nodes}")
    return [Section(findings=reasons), Section(findings=closing, verdict=Badge(gate.verdict))]


def _changed(line: Timeline, start: int, end: int) -> dict[str, Any]:
    return {name: {"from": old, "to": new} for name, (old, new) in line.differences(start, end).items()}


def change_records(track: MetricSeries) -> list[dict[str, Any]]:
    """Returns its steps and drifts as JSON holds them."""
    line, records = track.line, []
    for change in track.changes:
        dates = {"from": line.date(change.start).isoformat(), "to": line.date(change.end).isoformat()}
        changed = _changed(line, change.start, change.end)
        records.append({"kind": change.kind, **dates, "size": change.size, "changed": changed})
    return records


def _track_record(track: MetricSeries) -> dict[str, Any]:
    def date(session: int) -> str:
        return track.line.date(session).isoformat()

    points = []
    for point in track.points:
        count = len(point.values)
        points.append({"date": date(point.session), "n": count, "mean": fmean(point.values), "typical": point.value})
    best = None
    if baseline := track.baseline:
        first, last = baseline.points[0], baseline.points[-1]
        best = {"value": baseline.value, "from": date(first.session), "to": date(last.session)}
    return {
        "points": points,
        "left_out": [{"date": date(at), "code": why.code, "reason": why.reason} for at, why in track.doubts.items()],
        "lone": [date(point.session) for point in track.lone],
        "noise": track.noise.deviation if track.noise.freedom >= 1 else None,
        "changes": change_records(track),
        "best": best,
        "ratio": track.ratio,
    }


def _setting_record(line: Timeline, tracks: Sequence[MetricSeries]) -> dict[str, Any]:
    of_nodes: dict[tuple[str, ...], dict[str, Any]] = defaultdict(dict)
    for track in tracks:
        for node in track.of_nodes:
            of_nodes[node.line.place][track.metric.key] = _track_record(node)
    dates = []
    for at, session in enumerate(line.sessions):
        runs = [str(run.folder) for run in session]
        dates.append({"date": line.date(at).isoformat(), "runs": runs, "changed": _changed(line, max(at - 1, 0), at)})
    return {
        "setting": line.name,
        "workload": line.runs[-1].description.workload,
        "dates": dates,
        "metrics": {track.metric.key: _track_record(track) for track in tracks},
        "nodes": [{"hosts": compress(place), "metrics": metrics} for place, metrics in of_nodes.items()],
    }


def as_record(history: History) -> dict[str, Any]:
    return {
        **stamp("history"),
        "settings": [_setting_record(line, tracks) for line, tracks in history.tracks.items()],
        "remarks": history.remarks,
        "check": history.gate and {**history.gate.record(), "failing_nodes": _failing_nodes(history.gate)},
        "diagnoses": diagnosis_records(diagnose_history(history)),
    }


def test_cases(history: History, gate: Gate) -> list[TestCase]:
    """Returns one for each metric that is judged, one for each setting's presence, and those of runs and health."""
    about: dict[str, list[Finding]] = defaultdict(list)
    for finding in sorted(gate.findings, key=lambda finding: finding.verdict != FAILED):
        about[finding.subject].append(finding)

    def case(name: str, key: str, output: str = "") -> TestCase:
        return TestCase(name, about[key], list(map(str, about[key])), output)

    cases = []
    for line, tracks in history.tracks.items():
        for track in tracks:
            if is_judged(track, history.chosen):
                cases.append(case(subject(track), subject(track), "\n".join(findings(track))))
        cases.append(case(f"{line.name} goes on running", line.name))
    cases.append(case("every run finished", ""))
    if about[HEALTH] or is_told(history.runs):
        cases.append(case(HEALTHY, HEALTH))
    return cases
