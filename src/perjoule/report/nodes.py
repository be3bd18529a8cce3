"""The report's section on every node: a sorted chart for each metric, and the nodes that stand out."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

from perjoule.analysis.diagnosis import title_with_unit
from perjoule.analysis.fleet import DOUBTFUL, FAILS, OUTLIER, USUAL, Fleet, Member
from perjoule.analysis.readings import Place, place_name
from perjoule.analysis.repeats import RunGroup
from perjoule.analysis.roles import UNASKED, Role, traits_of
from perjoule.analysis.run import StoredRun
from perjoule.analysis.symptoms import Diagnosis
from perjoule.core.hostlist import compress
from perjoule.core.run_folder import OK
from perjoule.core.study_record import Cell, Table
from perjoule.report.chart import DASHED, DOTTED, INK, MUTED, RED, SOLID, Chart, ChartAxis, Curve, Dot, Guide, shortened
from perjoule.report.document import Section
from perjoule.report.run_charts import chart_of
from perjoule.report.wording import counted, distance, number, sentence

_MOST_CHARTS = 16
_MARKS: dict[str, dict[str, Any]] = {
    USUAL: {"marker": "o"},
    OUTLIER: {"marker": "D", "colour": INK},
    FAILS: {"marker": "X", "colour": RED},
    DOUBTFUL: {"marker": "o", "colour": MUTED, "hollow": True},
}
_ALL_NAMED = 24
_NAMED = 8  # of more than that
_BAND = 6  # rows, for all the others
_MOST_DOTS = 300  # of one kind in that band. More would only make the page larger.
_ROW = 0.185  # inches
_FAR = 0.25  # a bound further than this from the figures, as a share of the median, would squeeze them


def outlying_hosts(fleets: Sequence[Fleet]) -> set[str]:
    return set().union(*(fleet.suspects for fleet in fleets))


def _hosts(runs: Iterable[StoredRun]) -> set[str]:
    return set().union(*(run.hosts for run in runs))


def _sick_places(diagnoses: Sequence[Diagnosis]) -> set[Place]:
    """Returns the nodes and the GPUs that have a cause, under each name that a chart may give them."""
    places: set[Place] = set()
    for diagnosis in diagnoses:
        if diagnosis.has_cause:
            host = (diagnosis.host,)
            places.add((host, ""))
            for gpu in diagnosis.gpus.values():
                places.update(((host, gpu.device), (host, gpu.channel)))
    return places


def shown_hosts(fleets: Sequence[Fleet]) -> set[str]:
    hosts: set[str] = set()
    for fleet in fleets:
        for member in fleet.members:
            hosts.update(member.place[0])
    return hosts


def nodes_section(
    fleets: Sequence[Fleet],
    runs: Sequence[StoredRun],
    colour_of: Callable[[RunGroup], str],
    diagnoses: Sequence[Diagnosis] = (),
) -> Section:
    if not fleets:
        return Section()
    fleets = _without_repeats(fleets)
    outliers = outlying_hosts(fleets) | {diagnosis.host for diagnosis in diagnoses}
    standing = f"These stand out: {compress(outliers)}" if outliers else "None stands out."
    findings = [f"The charts show {counted(len(shown_hosts(fleets)), 'node')}. {standing}"]
    if absent := _hosts(runs) - _hosts(run for run in runs if run.status == OK):
        findings.append(f"Not shown, for lack of a finished run: {compress(absent)}")
    if len(fleets) > _MOST_CHARTS:
        findings.append(f"Only {_MOST_CHARTS} of {len(fleets)} charts are drawn, those with findings first.")
    sick = _sick_places(diagnoses)
    charts = [every_node(fleet, colour_of(fleet.setting), sick) for fleet in fleets[:_MOST_CHARTS]]
    return Section("Every node", findings, [_outliers(fleets)], charts, anchor="nodes")


def _without_repeats(fleets: Sequence[Fleet]) -> list[Fleet]:
    """Drops the chart of each device's figure in pairs, where that of the single nodes shows the same."""
    first: dict[Any, Fleet] = {}
    kept = []
    for fleet in fleets:
        run = fleet.setting.runs[0]
        work = frozenset(traits_of(run, UNASKED | Role.SIZE).items())
        places = frozenset(member.place for member in fleet.members)
        other = first.setdefault((run.set_name, work, fleet.metric.key, places), fleet)
        has_news = {member.place for member in fleet.outliers} - {member.place for member in other.outliers}
        if other is fleet or has_news or not run.each_node:
            kept.append(fleet)
    return kept


def _outliers(fleets: Sequence[Fleet]) -> Table:
    rows: list[list[Cell]] = []
    for fleet in fleets:
        setting = f"{fleet.setting.work.title}, {fleet.setting.label}"
        for member in fleet.outliers:
            gap = distance(member.value, fleet.median)
            rows.append([place_name(member.place), fleet.metric.title, number(member.value), gap, setting])
    return Table("What stands out", ["On", "Metric", "Figure", "From the median", "Setting"], rows)


def every_node(fleet: Fleet, colour: str, sick: Collection[Place] = ()) -> Chart:
    """Draws a dot for each node. The worst and the `sick` have a row and a name each, and the others share a band."""
    named, others = _named_and_others(fleet, sick)
    ticks: dict[float, str] = {}
    for row, member in enumerate(named):
        ticks[row] = f"{shortened(place_name(member.place), 24)}  {distance(member.value, fleet.median)}"
    rows: float = len(named)
    band = []
    if others:
        ticks[rows + _BAND / 2] = f"{len(others):,} others" if named else f"all {len(others):,}"
        stride = (_BAND - 0.5) / max(len(others) - 1, 1)
        band = [(rows + 0.3 + stride * at, member) for at, member in enumerate(others)]
        rows += _BAND + 0.5

    values = [member.value for member in fleet.members]
    guides, remarks = _guides(fleet, min(values), max(values))
    order = f"The {'lowest' if values[0] <= values[-1] else 'highest'} first, with the distance from the median."
    title = f"{fleet.metric.title} of {counted(len(values), fleet.noun)}"
    setting = sentence(fleet.setting.label)
    chart = chart_of([fleet.setting], "nodes", title, setting, order, *remarks, energy=fleet.metric.needs_energy)
    for status, mark in _MARKS.items():
        if having := fleet.having(status):
            style = {"colour": colour, "line": "", **mark}
            name = "" if status == USUAL else f"{status}: {len(having):,}"
            chart.curves.append(Curve(name, _dots(list(enumerate(named)), status), **style))
            chart.curves.append(Curve("", _dots(band, status), size=2.2 if status == USUAL else 4, **style))
    ends = [*values, *(guide.at for guide in guides)]
    pad = max(0.05 * (max(ends) - min(ends)), 0.005 * abs(fleet.median)) or 1
    chart.x = ChartAxis(title_with_unit(fleet.metric), guides, limits=(min(ends) - pad, max(ends) + pad))
    chart.y = ChartAxis(ticks=ticks, limits=(rows - 0.3, -0.7))
    chart.height = _ROW * rows + 0.1
    return chart


def _named_and_others(fleet: Fleet, sick: Collection[Place]) -> tuple[list[Member], list[Member]]:
    """Splits the members into those that get a row, with the outliers and the sick among them, and the rest."""
    members = fleet.members
    notable = {at for at, member in enumerate(members) if member.status in (FAILS, OUTLIER) or member.place in sick}
    if len(members) <= _ALL_NAMED:
        count = len(members)
    elif fleet.metric.better and members[0].value != fleet.median:
        count = _NAMED
    else:  # then the first are not the worst, and a name would point at a sound node
        count = min(len(notable), _NAMED)
    by_interest = sorted(range(len(members)), key=lambda at: (members[at].status != FAILS, at not in notable))
    named = [members[at] for at in sorted(by_interest[:count])]
    return named, [members[at] for at in sorted(by_interest[count:])]


def _dots(placed: Sequence[tuple[float, Member]], status: str) -> list[Dot]:
    dots = [Dot(member.value, row) for row, member in placed if member.status == status]
    if len(dots) <= _MOST_DOTS:
        return dots
    return [*dots[:: 1 + len(dots) // _MOST_DOTS], dots[-1]]


def _guides(fleet: Fleet, lowest: float, highest: float) -> tuple[list[Guide], list[str]]:
    """Returns the lines of the median and of the contract's bounds, and a remark for each bound that is too far."""
    guides, remarks = [Guide(f"median {number(fleet.median)}", fleet.median, line=SOLID)], []
    reach = _FAR * abs(fleet.median)
    for bound in fleet.bounds:
        if not lowest - reach <= bound.value <= highest + reach:
            remarks.append(f"The bound of {bound.value:,.10g} is off the chart.")
        elif bound.median:
            name = f"within {abs(bound.value / bound.median - 1) * 100:.4g}%"
            guides.append(Guide(name, bound.value, colour=RED, line=DOTTED))
        else:
            name = f"at {'least' if bound.sign > 0 else 'most'} {bound.value:,.10g}"
            guides.append(Guide(name, bound.value, colour=RED, line=DASHED))
    return guides, remarks
