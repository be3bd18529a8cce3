"""Sections on a terminal. Lines are never wrapped, so that a script can take them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Table as RichTable
from rich.text import Text

from perjoule.core.study_record import Cell, Table, shown
from perjoule.report.chart import Chart, ChartAxis, tick_text
from perjoule.report.document import BAD, GOOD, NEUTRAL, UNSURE, Badge, Section, filled

_STYLES = {GOOD: "bold green", BAD: "bold red", UNSURE: "bold yellow", NEUTRAL: ""}
_INDENT = "  "
_WIDTH_IN_A_FILE = 200
_PLOT_COLUMNS, _PLOT_ROWS, _BAR_COLUMNS = 56, 12, 32


def print_sections(sections: Iterable[Section]) -> None:
    """Prints the sections with an empty line between them. What stands under a title is indented."""
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = _WIDTH_IN_A_FILE
    for position, section in enumerate(filled(sections)):
        if position:
            print()
        _print_section(console, section, "")


def _print_section(console: Console, section: Section, indent: str) -> None:
    lines = [*section.findings, *map(str, section.cards)]
    if section.title:
        _print_heading(console, section, indent)
        indent += _INDENT
    elif section.verdict:
        verdict = (f"{section.verdict.upper()}.", _STYLES[section.verdict.tone])
        console.print(Text.assemble(indent, verdict, f" {lines.pop(0)}" if lines else ""), soft_wrap=True)
    if section.subtitle:
        lines.insert(0, section.subtitle)
    for chart in section.charts:
        if chart.in_terminal:
            lines += chart_lines(chart)
    _print_lines(lines, indent)
    for position, table in enumerate(table for table in section.tables if table.rows):
        if position:
            print()
        _print_table(console, table, indent)
    _print_lines(section.commands, indent + _INDENT)
    for inner in filled(section.sections):
        _print_section(console, inner, indent)
    _print_lines(section.notes, indent)


def _print_heading(console: Console, section: Section, indent: str) -> None:
    heading = Text(indent)
    if section.verdict:
        heading.append(f"{section.verdict.capitalize()}: ", _STYLES[section.verdict.tone])
    heading.append(section.title, "bold")
    console.print(heading, soft_wrap=True)


def _print_lines(lines: Iterable[str], indent: str) -> None:
    for line in lines:
        print(indent + line)


def _print_table(console: Console, table: Table, indent: str) -> None:
    """Prints a table without the columns that have nothing in them."""
    grid = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    kept = []
    for at, name in enumerate(table.columns):
        cells = [row[at] for row in table.rows]
        if any(map(shown, cells)):
            kept.append(at)
            is_number = any(type(cell) in (int, float) for cell in cells)
            grid.add_column(Text(name), justify="right" if is_number else "left", overflow="fold")
    for row in table.rows:
        grid.add_row(*(_cell(row[at]) for at in kept))
    if table.title:
        print(indent + table.title)
    console.print(Padding.indent(grid, len(indent)) if indent else grid)


def _cell(cell: Cell) -> Text:
    return Text(shown(cell), _STYLES[cell.tone] if isinstance(cell, Badge) else "")


def chart_lines(chart: Chart) -> list[str]:
    """Draws a chart in plain characters: its bars, or its points with their labels and its guides that are lines."""
    return [chart.title, *(_bar_lines(chart) if chart.bars else _plot_lines(chart))]


def _bar_lines(chart: Chart) -> list[str]:
    longest = max(bar.figure.value for bar in chart.bars) or 1
    width = max(len(bar.label) for bar in chart.bars)
    lines = []
    for bar in chart.bars:
        drawn = "#" * round(_BAR_COLUMNS * bar.figure.value / longest)
        lines.append(f"{bar.label:{width}}  {drawn:{_BAR_COLUMNS}}  {bar.text}")
    return lines


class _TextAxis:
    """Maps the values of an axis to so many cells."""

    def __init__(self, axis: ChartAxis, values: Sequence[float], cells: int) -> None:
        self.guides = [guide for guide in axis.guides if guide.until is None]
        values = [*values, *(guide.at for guide in self.guides)]
        self._logarithmic = axis.logarithmic and min(values) > 0
        if axis.from_zero and not self._logarithmic:
            values.append(0)
        self.low, self.high, self._cells = min(values), max(values), cells

    def cell(self, value: float) -> int:
        scale = math.log if self._logarithmic else float
        span = scale(self.high) - scale(self.low)
        return round((self._cells - 1) * (scale(value) - scale(self.low)) / span) if span else 0


def _plot_lines(chart: Chart) -> list[str]:
    dots = []
    for curve in chart.curves:
        dots += [dot for dot in curve.dots if all(map(math.isfinite, dot.position))]
    if not dots:
        return []
    x = _TextAxis(chart.x, [dot.position[0] for dot in dots], _PLOT_COLUMNS)
    y = _TextAxis(chart.y, [dot.position[1] for dot in dots], _PLOT_ROWS)
    room_for_labels = max(len(dot.label) for dot in dots) + 1
    rows = [[" "] * (_PLOT_COLUMNS + room_for_labels) for _ in range(_PLOT_ROWS)]  # the lowest first
    for guide in y.guides:
        rows[y.cell(guide.at)][:_PLOT_COLUMNS] = "." * _PLOT_COLUMNS
    for guide in x.guides:
        for row in rows:
            row[x.cell(guide.at)] = ":"
    places = [(rows[y.cell(dot.position[1])], x.cell(dot.position[0]), dot.label) for dot in dots]
    for row, column, _ in places:
        row[column] = "*"
    for row, column, label in places:
        room = slice(column + 2, column + 2 + len(label))
        if set(row[column + 1 : room.stop + 1]) <= set(" .:"):  # a label never covers a point or another label
            row[room] = label

    ticks = {0: _short(y.low), y.cell(y.high): _short(y.high)}
    margin = max(map(len, ticks.values()))
    lines = [chart.y.title]
    for at in reversed(range(_PLOT_ROWS)):
        lines.append(f"{ticks.get(at, ''):>{margin}} |{''.join(rows[at])}".rstrip())
    lines.append(f"{'':{margin}} +{'-' * _PLOT_COLUMNS}")
    lines.append(f"{'':{margin}}  {_short(x.low):<8}{chart.x.title:^{_PLOT_COLUMNS - 16}}{_short(x.high):>8}")
    lines += [f"{'':{margin}}  : {guide.name}" for guide in x.guides if guide.name]
    lines += [f"{'':{margin}}  . {guide.name}" for guide in y.guides if guide.name]
    return lines


def _short(value: float) -> str:
    return tick_text(float(f"{value:.3g}"))
