"""The report's section on one work: every setting's figures, bills and scaling."""

from __future__ import annotations

from perjoule.analysis.repeats import RunGroup
from perjoule.analysis.scaling import efficiency_table
from perjoule.analysis.summary import accelerators_percent, energy_label, throughput_label
from perjoule.core.metrics import NODE_ENERGY
from perjoule.core.study_record import Cell, Table
from perjoule.report import run_charts
from perjoule.report.chart import Chart
from perjoule.report.content import Report, WorkResults
from perjoule.report.cost_tables import cost_chart, electricity_table, ownership_table
from perjoule.report.document import UNSURE, Badge, Section
from perjoule.report.ranking import by_billed_scope, by_energy_basis, own_rankings, ranked
from perjoule.report.wording import filled_table, listed, with_margin

MOST_WORKS = 6  # that have charts
_MOST_BASES = 3  # of energy, each with charts of its own


def work_sections(report: Report) -> list[Section]:
    sections = []
    for number, results in enumerate(report.works, 1):
        if report.acceptance and results.is_node_test:  # a mean over nodes accepts none of them
            sections.append(Section())
            continue
        section = Section(f"{results.work.title}: all settings", subtitle=results.description, anchor=f"work-{number}")
        section.tables = _tables(report, results)
        if number > MOST_WORKS:
            section.notes.append(f"Only the {MOST_WORKS} workloads, models and lengths with the most runs have charts.")
        elif not results.is_node_test:
            section.charts = _charts(report, results)
        sections.append(section)
    return sections


def _tables(report: Report, results: WorkResults) -> list[Table]:
    tables = [
        filled_table("Results: the mean of n runs ± its 95% interval", map(_row, results.settings)),
        ownership_table(results.settings, report.tariff),
        electricity_table(results.settings, report.tariff),
    ]
    if not results.is_node_test:
        scaling = efficiency_table(results.scaling)
        rows = [dict(zip(scaling.columns, row, strict=True)) for row in scaling.rows]
        tables.append(filled_table(scaling.title, rows))
    return tables


def _row(setting: RunGroup) -> dict[str, Cell]:
    row: dict[str, Cell] = {"Setting": setting.label, "n": len(setting.runs)}
    for metric in setting.telling:
        mean = setting.mean(metric)
        row[metric.title] = with_margin(mean) if mean else None
    node_energy, share = setting.mean(NODE_ENERGY), accelerators_percent(setting)
    row[NODE_ENERGY.title] = with_margin(node_energy) if node_energy else None
    row["Accelerators' share"] = f"{share:.0f}%" if share else None
    row["Reached target"] = setting.target and setting.reached
    row["Energy"] = energy_label(setting) or "unknown"
    row["Throughput"] = throughput_label(setting)
    row["Over time"] = "since a change" if setting.changes else ""
    attempted = [metric for metric in setting.judged if setting.attempted(metric)]
    doubts = listed(setting.trust(metric).code for metric in attempted)
    row["Cannot be judged"] = Badge(doubts, UNSURE) if doubts else None
    return row


def _charts(report: Report, results: WorkResults) -> list[Chart]:
    settings, work, colours = results.settings, results.work, report.colours
    alike_in_energy = by_energy_basis(settings)[:_MOST_BASES]
    speed, efficiency = settings[0].leading
    charts = [run_charts.bars(settings, speed, colours)]
    for group in alike_in_energy:
        charts.append(run_charts.bars(group, efficiency, colours))
    for metric, group in own_rankings(settings).items():
        charts.append(run_charts.bars(group, metric, colours))
    charts.append(run_charts.scaling(results.scaling, colours))
    for group in alike_in_energy:
        charts.append(run_charts.time_and_energy(ranked(group, work.efficiency), colours))
    for group in alike_in_energy:
        charts.append(run_charts.energy_by_phase(group, colours))
    for group in by_billed_scope(settings, report.tariff, "cost_to_own")[:_MOST_BASES]:
        charts.append(cost_chart(group, report.tariff, colours))
    return [chart for chart in charts if chart]
