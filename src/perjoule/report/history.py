"""What `perjoule history` found, in words, as tables, as JSON and as JUnit."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from perjoule.analysis.findings import FAILED, UNDECIDED, Finding, Gate
from perjoule.analysis.history import History, is_judged, subject
from perjoule.analysis.timeline import MetricSeries, Timeline
from perjoule.core.files import stamp
from perjoule.core.hostlist import compress
from perjoule.core.study_record import Cell, Table
from perjoule.report.junit import TestCase
from perjoule.report.wording import counted, listed, number

_LATEST_ROWS = 14
_MOST_CHANGES = 10  # of one metric, in words
_MOST_NODES = 20
_LONGEST_FACT = 44
_FREEDOM_TO_TELL = 6  # with fewer degrees of freedom, even a large change may go unnoticed


def differences(line: Timeline, start: int, end: int) -> str:
    def short(text: str) -> str:
        half = _LONGEST_FACT // 2
        return text if len(text) <= _LONGEST_FACT else f"{text[:half]}...{text[-half:]}"

    changed = line.differences(start, end).items()
    return "; ".join(f"{name} from {short(before)} to {short(after)}" for name, (before, after) in changed)


def changed_nodes(track: MetricSeries) -> list[MetricSeries]:
    """Returns the nodes whose figure changed otherwise than that of the whole setting, the worst first."""
    common = {(track.line.day(change.end), change.size > 0) for change in track.changes}
    own = [
        node
        for node in track.of_nodes
        if any((node.line.day(change.end), change.size > 0) not in common for change in node.changes)
    ]
    return sorted(own, key=lambda node: node.ratio or 1)


def _changes(track: MetricSeries) -> Iterator[str]:
    line, title, changes = track.line, track.title, track.changes
    if len(changes) > _MOST_CHANGES:
        yield f"{title} changed {len(changes)} times. The last {_MOST_CHANGES} follow."
    for change in changes[-_MOST_CHANGES:]:
        causes = differences(line, change.start, change.end)
        yield f"{title} {line.movement(change)}. " + (f"Changed: {causes}." if causes else "No recorded fact changed.")


def findings(track: MetricSeries) -> Iterator[str]:
    line, title = track.line, track.metric.title
    if not track.points:
        yield f"{title} is left out: {track.doubts[len(line.sessions) - 1].reason}."
        return
    yield from _changes(track)
    if not track.changes and len(track.points) > 1:
        if track.noise.freedom >= _FREEDOM_TO_TELL:
            yield f"{title} shows no step or drift beyond its noise of {track.noise.deviation:.1%}."
        else:
            yield f"{title} has too few runs to tell a change from noise."
    if lone := [line.day(point.session) for point in reversed(track.lone)]:
        yield f"{title} stood alone, which is no step, on {listed(lone)}."
    if track.baseline and track.ratio:
        ends = dict.fromkeys(line.day(track.baseline.points[at].session) for at in (0, -1))
        best = f"{number(track.baseline.value)}, {' to '.join(ends)}"
        yield f"{title} on {line.day(-1)} is {track.ratio:.3f} of its best stable stretch ({best})."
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


def table(line: Timeline, tracks: Sequence[MetricSeries]) -> Table:
    """Returns the latest dates, and those that a finding names."""
    count, tracks = len(line.sessions), [track for track in tracks if track.points]
    named = {at for track in tracks for change in track.changes[-_MOST_CHANGES:] for at in (change.start, change.end)}
    values = [{point.session: point.value for point in track.points} for track in tracks]
    rows = []
    for at in sorted({0, *named, *range(max(count - _LATEST_ROWS, 0), count)}):
        row: list[Cell] = [f"{line.date(at):%Y-%m-%d %H:%M}", len(line.sessions[at])]
        for track, own in zip(tracks, values, strict=True):
            share = track.baseline and at in own and f"{track.share(own[at], track.baseline.value):.3f}"
            row += [own.get(at), share or None]
        rows.append([*row, differences(line, max(at - 1, 0), at)])
    columns = ["Date (UTC)", "n", *(name for track in tracks for name in (track.metric.title, "Of best")), "Changed"]
    return Table(f"{line.name} ({len(rows)} of {count:,} dates)" if len(rows) < count else line.name, columns, rows)


def _failing_nodes(gate: Gate) -> str:
    return compress(host for finding in gate.findings for host in finding.blamed)


def as_blocks(found: History) -> Iterator[str | Table]:
    for line, tracks in found.tracks.items():
        yield table(line, tracks)
        lines = [text for track in tracks for text in findings(track)]
        if line.is_on_each_node:
            lines.append(f"Each of its {len(line.nodes):,} nodes or groups also has a history of its own.")
        yield "\n".join([*lines, ""])
    yield from found.remarks
    if gate := found.gate:
        for verdict in (FAILED, UNDECIDED):
            sentences = gate.sentences(verdict)
            yield from (f"{verdict.capitalize()}: {text}" for text in sentences[:_MOST_NODES])
            if len(sentences) > _MOST_NODES:
                yield f"and {len(sentences) - _MOST_NODES:,} more, which --json lists."
        yield f"{gate.verdict.upper()} at --fail-below {gate.bar:g}."
        if nodes := _failing_nodes(gate):
            yield f"Failing nodes: {nodes}"


def _changed(line: Timeline, start: int, end: int) -> dict[str, Any]:
    return {name: {"from": old, "to": new} for name, (old, new) in line.differences(start, end).items()}


def change_records(track: MetricSeries) -> list[dict[str, Any]]:
    return [
        {
            "kind": change.kind,
            "from": track.line.date(change.start).isoformat(),
            "to": track.line.date(change.end).isoformat(),
            "size": change.size,
            "changed": _changed(track.line, change.start, change.end),
        }
        for change in track.changes
    ]


def _track_record(track: MetricSeries) -> dict[str, Any]:
    def date(session: int) -> str:
        return track.line.date(session).isoformat()

    best = track.baseline
    return {
        "points": [
            {"date": date(p.session), "n": len(p.values), "mean": sum(p.values) / len(p.values), "typical": p.value}
            for p in track.points
        ],
        "left_out": [{"date": date(at), "code": why.code, "reason": why.reason} for at, why in track.doubts.items()],
        "lone": [date(point.session) for point in track.lone],
        "noise": track.noise.deviation if track.noise.freedom >= 1 else None,
        "changes": change_records(track),
        "best": best
        and {"value": best.value, "from": date(best.points[0].session), "to": date(best.points[-1].session)},
        "ratio": track.ratio,
    }


def _setting_record(line: Timeline, tracks: Sequence[MetricSeries]) -> dict[str, Any]:
    of_nodes: dict[tuple[str, ...], dict[str, Any]] = defaultdict(dict)
    for track in tracks:
        for node in track.of_nodes:
            of_nodes[node.line.place][track.metric.key] = _track_record(node)
    return {
        "setting": line.name,
        "workload": line.runs[-1].description.workload,
        "dates": [
            {
                "date": line.date(at).isoformat(),
                "runs": [str(run.folder) for run in session],
                "changed": _changed(line, max(at - 1, 0), at),
            }
            for at, session in enumerate(line.sessions)
        ],
        "metrics": {track.metric.key: _track_record(track) for track in tracks},
        "nodes": [{"hosts": compress(place), "metrics": metrics} for place, metrics in of_nodes.items()],
    }


def as_record(found: History) -> dict[str, Any]:
    return {
        **stamp("history"),
        "settings": [_setting_record(line, tracks) for line, tracks in found.tracks.items()],
        "remarks": found.remarks,
        "check": found.gate and {**found.gate.record(), "failing_nodes": _failing_nodes(found.gate)},
    }


def test_cases(found: History, gate: Gate) -> list[TestCase]:
    """Returns one for each metric that is judged, one for each setting's presence, and one for the runs."""
    about: dict[str, list[Finding]] = defaultdict(list)
    for finding in sorted(gate.findings, key=lambda finding: finding.verdict != FAILED):
        about[finding.subject].append(finding)

    def case(name: str, key: str, output: str = "") -> TestCase:
        return TestCase(name, about[key], list(map(str, about[key])), output)

    cases = []
    for line, tracks in found.tracks.items():
        judged = (track for track in tracks if is_judged(track, found.chosen))
        cases += [case(subject(track), subject(track), "\n".join(findings(track))) for track in judged]
        cases.append(case(f"{line.name} goes on running", line.name))
    return [*cases, case("every run finished", "")]
