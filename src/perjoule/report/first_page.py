"""How a report opens: what it is about, the answer in a few sentences, and the figures behind that.

It is written for a committee, so it has none of perjoule's own terms, such as a set, a setting or a sensor's name.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from perjoule.analysis.repeats import RunGroup
from perjoule.core.hostlist import compress
from perjoule.core.run_folder import COMPILED
from perjoule.core.study_record import Cell
from perjoule.report import over_time, run_charts
from perjoule.report.chart import Chart
from perjoule.report.content import Report, WorkResults
from perjoule.report.document import Section
from perjoule.report.headline import contenders
from perjoule.report.nodes import outlying_hosts, shown_hosts
from perjoule.report.ranking import best_of_each_machine, by_energy_basis, machines_of
from perjoule.report.side_by_side import speed_against_the_first
from perjoule.report.wording import counted, filled_table, joined

MOST_WITH_CARDS = 2  # works. More get a row of a table each, and their cards go to the appendix.
_MOST_SENTENCES = 3
_MOST_CHARTS = 2


def heading(report: Report) -> str:
    """Says what the report is about."""
    if not report.works:
        titles = [study.title for _, study in report.catalog.studies]
        if len(titles) > 1:
            return f"The findings of {len(titles)} studies"
        return titles[0] if titles else "Runs that gave no figures"
    names = list(dict.fromkeys(results.work.model for results in report.works))
    models = joined(names) if len(names) <= 2 else f"{len(names)} benchmarks"
    if len(report.sets.names) > 1:
        return f"{joined(report.sets.names)} compared on {models}"
    systems = joined([setting.traits["system"] for setting in report.settings], 3)
    if _is_about_nodes(report):
        return f"{models} on {counted(len(shown_hosts(report.fleets)), 'node')} of {systems}"
    if report.over_time:
        return f"{models} on {systems} over time"
    if len(report.settings) == 1:
        return f"{models} on {report.settings[0].hardware}"
    if len(report.works) == 1:
        return f"{models} on {systems}: {len(report.settings):,} configurations compared"
    return f"{models} on {systems}"


def extent(report: Report) -> str:
    """Says what went into the report."""
    catalog, parts = report.catalog, []
    if catalog.runs:
        measured = [setting for setting in report.settings if not setting.imported_from]
        parts.append(counted(sum(len(each.runs) + len(each.earlier) for each in measured), "finished run"))
    if catalog.imported:
        parts.append(counted(len(catalog.imported), "imported row"))
    if compiled := sum(run.status == COMPILED for run in catalog.runs):
        parts.append(f"{counted(compiled, 'run')} that only compiled")
    if catalog.studies:
        parts.append(counted(len(catalog.studies), "study"))
    text = " and ".join(parts)
    if days := sorted({f"{run.date:%Y-%m-%d}" for run in catalog.runs if run.date}):
        text += f", on {days[0]}" if len(days) == 1 else f", from {days[0]} to {days[-1]}"
    if catalog.recomputed:
        text += ". The runs' figures were recomputed from their raw samples"
    return f"{text}."


def lead(report: Report) -> list[str]:
    """Returns the answer to the question that such runs are made for."""
    if not report.works and not report.catalog.studies:
        return ["No run finished with a figure."]
    if report.comparisons and len(report.works) > 1:
        return [comparison.sentence for comparison in report.comparisons[:_MOST_SENTENCES]]
    sentences = []
    if not report.comparisons:
        if _is_about_nodes(report):
            sentences.append(_on_nodes(report))
        if report.over_time:
            sentences += over_time.lead_sentences(report.over_time)
    if sentences:
        return sentences
    if len(report.works) == 1:
        return list(dict.fromkeys(answer.sentence for answer in report.works[0].answers if answer.question.winner))
    return [f"{each.work.title}: {each.answers[0].sentence}" for each in report.works[:_MOST_SENTENCES]]


def _is_about_nodes(report: Report) -> bool:
    return bool(report.fleets) and any(results.is_node_test for results in report.works)


def _on_nodes(report: Report) -> str:
    nodes = counted(len(shown_hosts(report.fleets)), "node")
    if outliers := outlying_hosts(report.fleets) | {diagnosis.host for diagnosis in report.diagnoses}:
        return f"Of {nodes} with a finished run, these stand out: {compress(outliers)}."
    return f"Of {nodes} with a finished run, none stands out."


def cards_section(results: WorkResults) -> Section:
    cards = [answer.card for answer in results.answers]
    return Section(results.work.title, subtitle=results.description, cards=cards)


def answer_sections(report: Report) -> list[Section]:
    """Returns the cards of a few works, or a table with a row for each of many. Means over nodes decide nothing."""
    works = report.works
    if _is_about_nodes(report):
        works = [results for results in works if not results.is_node_test]
    if len(works) <= MOST_WITH_CARDS:
        return [cards_section(results) for results in works]
    rows = []
    for results in works:
        row: dict[str, Cell] = {"Benchmark": results.work.title}
        for answer in results.answers:
            if answer.question.winner:
                row[answer.question.topic.capitalize()] = answer.brief
        rows.append(row)
    return [Section("The best in each benchmark", tables=[filled_table("", rows)], subtitle="Against the next best.")]


def pictures(report: Report, appendix: Sequence[Chart]) -> list[Chart]:
    """Returns the charts that show the lead. Most are among those of the appendix."""

    def named(*names: str) -> list[Chart]:
        return [chart for chart in appendix if chart.name in names]

    charts = []
    if report.comparisons and len(report.works) > 1:
        charts += speed_against_the_first(report.comparisons, report.colours)
    if not report.comparisons:
        if _is_about_nodes(report):
            charts += named("nodes")
        charts += named("history")
    if not charts and report.works:
        charts += _machines_at_equal_size(report.works[0], report.colours)
    if not charts:
        charts += named("throughput", "efficiency")
    if not charts and len(report.settings) == 1:
        each_run = run_charts.each_run(report.settings[0], report.colour_of(report.settings[0]))
        charts += filter(None, [*named("power"), each_run])
    return (charts or list(appendix))[:_MOST_CHARTS]


def _machines_at_equal_size(results: WorkResults, colours: dict[str, str]) -> list[Chart]:
    """Draws the best setting of each machine, unless that is what the charts of all settings show."""
    rivals = contenders(results.settings)
    if not 1 < len(machines_of(rivals)) < len(results.settings):
        return []
    metered: list[RunGroup] = next(iter(by_energy_basis(rivals)), [])
    charts = []
    for settings, metric in zip((rivals, metered), rivals[0].leading, strict=True):
        if chart := run_charts.bars(best_of_each_machine(settings, metric), metric, colours):
            title = f"{chart.title} on {counted(rivals[0].traits['devices'], 'device')}"
            charts.append(replace(chart, name=f"{chart.name}_at_equal_size", title=title))
    return charts
