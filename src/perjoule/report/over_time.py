"""The report's section on each setting over time: a chart by date, and its steps and drifts."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from perjoule.analysis.comparison import BETTER, NEEDS_REPEATS, WORSE
from perjoule.analysis.repeats import RunGroup
from perjoule.analysis.run import StoredRun
from perjoule.analysis.sessions import sessions
from perjoule.analysis.timeline import STEP, Change, MetricSeries, timelines
from perjoule.core.hostlist import compress
from perjoule.core.statistics import Estimate
from perjoule.core.study_record import Cell, Table
from perjoule.report.chart import INK, RED, SOLID, Chart, ChartAxis, Curve, Dot, Guide
from perjoule.report.document import Badge, Section
from perjoule.report.history import can_tell_changes, change_records, changed_nodes, differences, latest_in_words
from perjoule.report.run_charts import chart_of
from perjoule.report.wording import counted, listed, number, sentence

_MOST_CHARTS = 16
_MOST_SENTENCES = 3  # among the warnings, and in the lead
_MOST_LABELS = 3  # of changes, in a chart's legend
_LEAST_DATES = 3
_PLAIN_LOSS = 0.95  # worth a word even where the runs are too few to tell it from noise
_MOVE = "move"


def series_over_time(runs: Sequence[StoredRun]) -> list[MetricSeries]:
    """Returns the histories that are long enough to draw or that moved. Those that moved come first."""
    of_settings = []
    for line in timelines(_by_machine(runs)):
        if len(line.sessions) > 1:
            of_settings += line.tracks()
    of_nodes = []
    for track in of_settings:
        of_nodes += changed_nodes(track)
    shown = [track for track in (*of_settings, *of_nodes) if len(track.points) >= _LEAST_DATES or _moves(track)]
    return sorted(shown, key=lambda track: not _moves(track))


def _by_machine(runs: Sequence[StoredRun]) -> list[StoredRun]:
    """Joins the sets that used one device at different times, as one machine's. A host's name proves nothing."""
    if len({run.set_name for run in runs}) < 2:
        return list(runs)
    for session in sessions(runs):
        if len({run.set_name for run in session}) > 1:
            return list(runs)
    devices: dict[str, set[str]] = defaultdict(set)
    for run in runs:
        devices[run.set_name].update(uuid for _, uuid in run.devices if uuid)
    first_user: dict[str, str] = {}  # of each device
    machines = defaultdict(list)
    for name, own in devices.items():
        machine = next((first_user[uuid] for uuid in sorted(own) if uuid in first_user), name)
        machines[machine].append(name)
        for uuid in own:
            first_user.setdefault(uuid, machine)
    joined: dict[str, str] = {}
    for names in machines.values():
        joined.update(dict.fromkeys(names, listed(names, 2, " + ")))
    return [run._replace(set_name=joined[run.set_name]) for run in runs]


def _moves(track: MetricSeries) -> list[Change]:
    """Returns its changes, or else a plain loss in the latest runs that may yet be noise."""
    baseline, last = track.baseline, track.latest
    if track.changes or not baseline or not last or track.share(last.value, baseline.value) >= _PLAIN_LOSS:
        return track.changes
    if track.line.is_on_each_node or track.line.is_other_nodes([baseline.session], [last.session]):
        return []
    return [Change(_MOVE, baseline.session, last.session, last.value / baseline.value - 1)]


def change_warnings(settings: Sequence[RunGroup], tracks: Sequence[MetricSeries]) -> list[str]:
    """Returns a warning for each of the first settings that changed over time, and a count of the others."""
    found = {}
    for setting in settings:
        name = f"{setting.work.title}, {setting.label}"
        if setting.replaced:
            found[name] = f"{name} is not ranked, since {setting.trust(setting.work.rate).reason}."
        elif setting.changes:
            found[name] = f"{name}: {setting.changes[0]}. Runs from before that are left out."
    for track in tracks:
        name = track.line.name
        for move in _moves(track):
            if move.kind == _MOVE:
                found.setdefault(name, f"{name}: {track.metric.title} {track.line.movement(move)}. Repeat it.")
    warnings = list(found.values())
    if len(warnings) > _MOST_SENTENCES:
        warnings[_MOST_SENTENCES:] = [f"{len(warnings) - _MOST_SENTENCES:,} more changed. See Over time."]
    return warnings


def lead_sentences(tracks: Sequence[MetricSeries]) -> list[str]:
    """Returns the latest change of each of the first histories, or else says that none shows."""
    moved = [track for track in tracks if _moves(track)]
    if not moved:
        dates = counted(max(len(track.points) for track in tracks), "date")
        if all(map(can_tell_changes, tracks)):
            return [f"No step or drift shows over {dates}."]
        return [f"No step or drift shows over {dates}, but some figures have too few runs to tell one from noise."]
    several = len({track.line.name for track in tracks}) > 1
    sentences, causes = [], []
    for track in moved[:_MOST_SENTENCES]:
        change = _moves(track)[-1]
        text = f"{_subject(track)} {track.line.movement(change)}."
        sentences.append(f"{track.line.name}: {text}" if several else text)
        causes.append(differences(track.line, change.start, change.end))
    if len(moved) > _MOST_SENTENCES:
        sentences.append(f"{counted(len(moved) - _MOST_SENTENCES, 'more figure')} changed.")
    elif len(set(causes)) == 1:
        sentences.append(f"What changed then: {causes[0] or 'nothing that is recorded'}.")
    return sentences


def _subject(track: MetricSeries) -> str:
    work = track.line.setting.work
    name = {work.rate: "The speed", work.efficiency: "The energy efficiency"}.get(track.metric, track.metric.title)
    return f"{name} on {compress(track.line.place)}" if track.line.place else name


def all_change_records(tracks: Sequence[MetricSeries]) -> list[dict[str, Any]]:
    """Returns the changes as the JSON summary holds them."""
    records = []
    for track in tracks:
        about = {"setting": track.line.name, "hosts": compress(track.line.place), "metric": track.metric.key}
        records += [about | change for change in change_records(track)]
    return records


def over_time_section(tracks: Sequence[MetricSeries], colour_of: Callable[[RunGroup], str]) -> Section:
    if not tracks:
        return Section()
    rows: list[list[Cell]] = []
    for track in tracks:
        for change in reversed(_moves(track)):
            causes = differences(track.line, change.start, change.end) or "nothing that is recorded"
            finding = f"{track.title} {track.line.movement(change)}"
            rows.append([_verdict(track, change), finding, causes, track.line.name])
    moved = {track.line.setting for track in tracks if _moves(track)}
    findings = [f"{counted(len(moved), 'setting')} changed over time." if moved else "No step or drift shows."]
    if len(tracks) > _MOST_CHARTS:
        findings.append(f"Only {_MOST_CHARTS} of {len(tracks)} charts are drawn, those with findings first.")
    table = Table("Changes", ["Verdict", "Finding", "What changed then", "Setting"], rows)
    charts = [_chart(track, colour_of(track.line.setting)) for track in tracks[:_MOST_CHARTS]]
    return Section("Over time", findings, [table], charts, anchor="over-time")


def _verdict(track: MetricSeries, change: Change) -> Badge:
    if change.kind == _MOVE:
        return Badge(NEEDS_REPEATS)
    return Badge(BETTER if track.share(1 + change.size, 1) > 1 else WORSE)


def _chart(track: MetricSeries, colour: str) -> Chart:
    line = track.line
    remarks = [sentence(line.setting.label), f"{line.day(0)} to {line.day(-1)}."]
    if track.ratio:
        remarks.append(f"The latest is {latest_in_words(track, 'the best')}.")
    latest = RunGroup(line.sessions[-1])
    chart = chart_of([latest], "history", f"{track.title} over time", *remarks, energy=track.metric.needs_energy)

    dots = []
    for point in track.points:
        dots.append(Dot(_when(track, point.session), Estimate(point.value, min(point.values), max(point.values))))
    chart.curves = [Curve("typical figure and range", dots, colour, line="", size=4 if len(dots) < 60 else 2)]
    if track.changes:
        for stretch in track.stretches:
            first, last = track.steady[stretch.start].session, track.steady[stretch.stop - 1].session
            ends = [Dot(_when(track, first), stretch.first), Dot(_when(track, last), stretch.last)]
            chart.curves.append(Curve("", ends, INK, marker=""))

    best = []
    if track.baseline:
        best.append(Guide(f"best stable stretch, {number(track.baseline.value)}", track.baseline.value))
    lowest = min(min(point.values) for point in track.points)
    highest = max(max(point.values) for point in track.points)
    pad = max(0.12 * (highest - lowest), 0.02 * highest)
    chart.x = ChartAxis("Date (UTC)", _change_guides(track), dates=True)
    chart.y = ChartAxis(track.metric.title, best, limits=(lowest - pad, highest + pad))
    chart.height = 2.1
    return chart


def _change_guides(track: MetricSeries) -> list[Guide]:
    """Returns a line for each step and a band for each drift. The largest are named."""
    largest = sorted(track.changes, key=lambda change: -abs(change.size))[:_MOST_LABELS]
    guides = []
    for change in track.changes:
        name = _change_label(track, change) if change in largest else ""
        start, end = _when(track, change.start), _when(track, change.end)
        if change.kind == STEP:
            guides.append(Guide(name, (start + end) / 2, colour=RED, line=SOLID))
        else:
            guides.append(Guide(name, start, end, RED))
    return guides


def _change_label(track: MetricSeries, change: Change) -> str:
    word = "on" if change.kind == STEP else "until"
    label = f"{change.kind} of {change.size:+.1%} {word} {track.line.date(change.end):%d %b}"
    causes = differences(track.line, change.start, change.end)
    return f"{label}: {causes}" if causes else label


def _when(track: MetricSeries, session: int) -> float:
    return track.line.date(session).timestamp()
