"""The one place that says which section of the report goes where, for the page, Markdown and the terminal."""

from __future__ import annotations

from perjoule.report import acceptance, first_page, studies
from perjoule.report.all_settings import MOST_WORKS, work_sections
from perjoule.report.caveats import caution_section, problems_section
from perjoule.report.content import Report
from perjoule.report.diagnosis import blocks_section, overview_section
from perjoule.report.document import Document, Section, charts_of, walk
from perjoule.report.loads import load_sections
from perjoule.report.method import method_section
from perjoule.report.nodes import nodes_section
from perjoule.report.over_time import over_time_section
from perjoule.report.power import power_section
from perjoule.report.side_by_side import per_device_section, verdicts_section

_PICTURE = "picture"
_MOST_LEADS = 3


def report_document(report: Report, title: str | None = None) -> Document:
    """Returns the first page with its answer, and the appendix. A section with nothing in it is not shown."""
    document = Document(title or first_page.heading(report), subtitle=first_page.extent(report))
    document.appendix = _appendix(report)
    if report.acceptance:
        _open_with_contract(document, report, title)
    else:
        _open_with_answers(document, report)
    _show_each_chart_once(document)
    return document


def _open_with_answers(document: Document, report: Report) -> None:
    document.lead = first_page.lead(report)
    picture = Section(charts=first_page.pictures(report, document.charts), anchor=_PICTURE)
    of_studies = studies.answer_sections(report.catalog.studies)
    if not report.works:
        document.sections = [*of_studies[:1], picture, *of_studies[1:], caution_section(report)]
        return
    loads = _load_sections(report)
    if len(report.works) == 1 and charts_of(loads) and not (report.comparisons or report.over_time):
        # A sweep of loads is made for this one answer.
        answers, picture.charts = loads[0].findings, []
        document.lead, loads[0].findings = answers[:_MOST_LEADS], answers[_MOST_LEADS:]
    document.sections = [
        picture,
        overview_section(report.diagnoses),
        verdicts_section(report.comparisons),
        *loads,
        *first_page.answer_sections(report),
        *of_studies,
        caution_section(report),
    ]


def _load_sections(report: Report) -> list[Section]:
    sections = []
    for results in report.works:
        if not results.is_node_test:
            sections += load_sections(results.settings)
    return sections


def _open_with_contract(document: Document, report: Report, title: str | None) -> None:
    assert report.acceptance
    page = acceptance.acceptance_document(report.acceptance)
    *verdicts, signatures = page.sections
    if report.catalog.imported:
        verdicts[-1].notes.append("Imported rows are not judged.")
    if report.catalog.recomputed:
        verdicts[-1].notes.append("The runs' figures were recomputed from their raw samples.")
    document.title, document.subtitle = title or page.title, page.subtitle
    document.verdict, document.lead = page.verdict, page.lead
    answers = studies.answer_sections(report.catalog.studies)
    document.sections = [*verdicts, *answers, caution_section(report), signatures]
    document.appendix = [*page.appendix, *document.appendix]


def _appendix(report: Report) -> list[Section]:
    works = work_sections(report)
    if report.acceptance or len(report.works) > first_page.MOST_WITH_CARDS:
        for section, results in zip(works, report.works, strict=True):
            if not results.is_node_test:
                section.cards = [answer.card for answer in results.answers]
    if report.acceptance:
        works += _load_sections(report)
    compared = [results.settings for results in report.works] if report.comparisons else []
    return [
        *(each.section(f"against-{number}") for number, each in enumerate(report.comparisons, 1)),
        per_device_section(compared, report.colours, MOST_WORKS),
        blocks_section([] if report.acceptance else report.diagnoses),  # a contract's page begins with them
        nodes_section(report.fleets, report.catalog.runs, report.colour_of, report.diagnoses),
        over_time_section(report.over_time, report.colour_of),
        *works,
        problems_section(report),
        power_section(report),
        *studies.study_sections(report.catalog.studies),
        method_section(report),
    ]


def _show_each_chart_once(document: Document) -> None:
    """Takes the charts that the first page shows out of the appendix."""
    shown = {id(chart) for chart in charts_of(document.sections)}
    for section in walk(document.appendix):
        section.charts = [chart for chart in section.charts if id(chart) not in shown]


def terminal_sections(document: Document) -> list[Section]:
    """Returns the first page without its picture."""
    opening = Section(document.title, document.lead, subtitle=document.subtitle, verdict=document.verdict)
    return [opening, *(section for section in document.sections if section.anchor != _PICTURE)]
