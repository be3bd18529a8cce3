"""Energy against latency over a sweep of loads, and the cheapest load within the limits."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

from perjoule.analysis.findings import FAILED, overall
from perjoule.analysis.loads import LoadSweep, cheapest_load, is_too_slow, load_sweeps
from perjoule.analysis.repeats import RunGroup, by_work
from perjoule.core.metrics import Metric
from perjoule.core.study_record import Cell, Table
from perjoule.report.chart import COLOURS, MARKERS, RED, Chart, ChartAxis, Curve, Dot, Guide
from perjoule.report.document import BAD, GOOD, UNSURE, Badge, Section
from perjoule.report.run_charts import chart_of
from perjoule.report.wording import filled_table, with_margin


def load_sections(settings: Sequence[RunGroup], with_tables: bool = True) -> list[Section]:
    """Returns a section for each work whose result declares a load curve."""
    sections = []
    for work, own in by_work(settings).items():
        sweeps = load_sweeps(own)
        if sweeps:
            section = Section(f"{work.title}: energy against latency", list(map(_answer, sweeps)))
            section.charts = _charts(sweeps)
            if with_tables:
                section.tables.append(_table(sweeps))
            if with_tables and 0 < sum(bool(setting.beyond_limits) for setting in own) < len(own):
                section.notes.append("A load beyond the limits is not named as the fastest or the most efficient.")
            sections.append(section)
    return sections


def _answer(sweep: LoadSweep) -> str:
    leader, findings = cheapest_load(sweep)
    limits = " and ".join(f"{m.title} at most {limit:,g}" for m, limit in sweep.settings[0].latency_limits.items())
    if overall(findings) == FAILED:
        return f"{sweep.label}: no load stays within the limits, {limits}."
    if not leader:
        return f"{sweep.label}: the cheapest load within the limits is undecided. For {findings[0]}"
    cost = leader.mean(sweep.cost)
    assert cost
    answer = f"{sweep.load_of(leader)}, with {with_margin(cost)} {sweep.cost.title}"
    if findings:
        return f"{sweep.label}: the cheapest load within the limits seems to be {answer}. Undecided, for {findings[0]}"
    if len(sweep.settings) == 1:
        return f"{sweep.label}: {answer}, stays within the limits, {limits}. No other load was run."
    return f"{sweep.label}: the cheapest load within the limits is {answer}. The limits are {limits}."


def _charts(sweeps: Sequence[LoadSweep]) -> list[Chart]:
    """Returns a chart for each latency. Only energy of one kind and scope shares a chart."""
    by_basis: dict[object, list[LoadSweep]] = {}
    for sweep in sweeps:
        priced = [setting for setting in sweep.settings if setting.values(sweep.cost)]
        for basis in dict.fromkeys(setting.energy_basis for setting in priced):
            alike = [setting for setting in priced if setting.energy_basis == basis]
            by_basis.setdefault(basis, []).append(sweep._replace(settings=alike))
    charts = []
    for group in by_basis.values():
        if any(len(sweep.settings) > 1 for sweep in group):
            charts += [_chart(group, latency) for latency in group[0].settings[0].latency_limits]
    return charts


def _chart(sweeps: Sequence[LoadSweep], latency: Metric) -> Chart:
    settings = list(chain.from_iterable(sweep.settings for sweep in sweeps))
    limits = sorted({setting.latency_limits[latency] for setting in settings if latency in setting.latency_limits})
    cost, curves, labelled = sweeps[0].cost, [], set()
    for number, sweep in enumerate(sweeps):
        dots = []
        for setting in sweep.settings:
            x, y = setting.mean(latency), setting.mean(cost)
            if x and y:
                label = sweep.load_of(setting) + ("" if setting.trust(latency).judged else " (doubted)")
                dots.append(Dot(x, y, "" if label in labelled else label))  # curves often lie close together
                labelled.add(label)
        colour, marker = COLOURS[number % len(COLOURS)], MARKERS[number % len(MARKERS)]
        curves.append(Curve(sweep.label, dots, colour, marker=marker))
    guides = [Guide(f"limit {limit:,g}", limit, colour=RED) for limit in limits]
    return replace(
        chart_of(settings, f"load_{latency.key}", f"{cost.title} against {latency.title}"),
        x=ChartAxis(latency.title, guides, logarithmic=True),
        y=ChartAxis(cost.title, logarithmic=True),
        curves=curves,
        in_terminal=True,
    )


def _table(sweeps: Sequence[LoadSweep]) -> Table:
    rows = []
    for sweep in sweeps:
        for setting in sweep.settings:
            row: dict[str, Cell] = {"Setting": sweep.label if len(sweeps) > 1 else None, "Load": sweep.load_of(setting)}
            for metric in (setting.work.rate, sweep.cost, *setting.latency_limits):
                mean = setting.mean(metric)
                row[metric.title] = mean.value if mean else None
            rows.append({**row, "Limits": _standing(setting)})
    return filled_table("", rows)


def _standing(setting: RunGroup) -> Badge:
    if is_too_slow(setting):
        return Badge("beyond", BAD)
    return Badge("within", GOOD) if setting.trust(setting.work.rate).judged else Badge("undecided", UNSURE)
