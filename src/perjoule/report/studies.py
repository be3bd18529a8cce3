"""What a sweep, the tuner, a series of recurrences or a simulation found, as sections."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from pathlib import Path

from perjoule.analysis.description import printable
from perjoule.core.secrets import mask
from perjoule.core.study_record import Study, StudyChart
from perjoule.report.chart import COLOURS, MARKERS, SOLID, Chart, ChartAxis, Curve, Dot
from perjoule.report.document import BOXED, Section

_MOST_CHARTS = 30
_MOST_MARKED = 11  # points of a line that each get a marker


def terminal_sections(study: Study) -> list[Section]:
    """Returns the tables and then the findings, which is where the eye is when the command ends."""
    return [Section(tables=study.tables), Section(findings=[mask(finding) for finding in study.findings])]


def answer_sections(studies: Sequence[tuple[Path, Study]]) -> list[Section]:
    """Returns each study's findings, for the first page."""
    return [Section(study.title, study.findings[:1], notes=study.findings[1:], look=BOXED) for _, study in studies]


def study_sections(studies: Sequence[tuple[Path, Study]]) -> list[Section]:
    """Returns each study's charts and tables, for the appendix."""
    sections, room = [], _MOST_CHARTS
    for number, (folder, study) in enumerate(studies, 1):
        subtitle = f"perjoule {study.kind}, in {printable(folder)}"
        section = Section(study.title, tables=study.tables, subtitle=subtitle, anchor=f"study-{number}")
        section.charts = [_chart(stored, study) for stored in study.charts[:room]]
        if len(study.charts) > room:
            section.notes.append(f"Only the studies' first {_MOST_CHARTS} charts are drawn.")
        if section.is_empty:
            section.notes.append("It has no tables.")
        room -= len(section.charts)
        sections.append(section)
    return sections


def _chart(stored: StudyChart, study: Study) -> Chart:
    chart = Chart(study.kind, stored.title, f"{study.title}.", ChartAxis(stored.x_label), ChartAxis(stored.y_label))
    styles = itertools.cycle(zip(COLOURS, MARKERS, strict=True))
    for line, series in ((SOLID, stored.lines), ("", stored.dots)):
        for name, points in series.items():
            colour, marker = next(styles)
            if line and len(points) > _MOST_MARKED:
                marker = ""
            chart.curves.append(Curve(name, [Dot(x, y) for x, y in points], colour, line, marker, size=4.5))
    return chart
