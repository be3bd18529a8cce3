"""A document as one HTML file, with no script and nothing to fetch."""

from __future__ import annotations

import base64
import re
import time
from importlib import resources
from itertools import chain

import jinja2

from perjoule.core.study_record import Table, shown
from perjoule.core.version import __version__
from perjoule.report.chart import Chart
from perjoule.report.document import Badge, Document, filled
from perjoule.report.outputs import MARK
from perjoule.report.render.figures import draw

_FIGURE = re.compile(r"(at (least|most) )?[\d,.e+-]*%?( (±|to) [\d,.e+-]+%?)?")
_SHORT = 20  # characters of a cell that is never wrapped


def as_html(document: Document) -> str:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(
        shown=shown, filled=filled, embedded=_embedded, column_classes=_column_classes, has_badges=_has_badges
    )
    environment.tests["badge"] = lambda cell: isinstance(cell, Badge)
    files = resources.files(__package__)
    template = environment.from_string((files / "page.html.j2").read_text(encoding="utf-8"))
    style = (files / "page.css").read_text(encoding="utf-8")
    return template.render(document=document, style=style, mark=MARK, version=__version__, today=time.strftime("%F"))


def _column_classes(table: Table) -> list[str]:
    """Returns `number`, `short` or `text` for each column, by what it holds."""
    classes = []
    for column in zip(*table.rows, strict=True):
        cells = [shown(cell) for cell in column]
        if all(map(_FIGURE.fullmatch, cells)):
            classes.append("number")
        elif max(map(len, cells)) <= _SHORT:
            classes.append("short")
        else:
            classes.append("text")
    return classes


def _has_badges(table: Table) -> bool:
    return any(isinstance(cell, Badge) for cell in chain.from_iterable(table.rows))


def _embedded(chart: Chart) -> str:
    """Returns the address of a chart as an image, so that nothing in it can reach the page."""
    return "data:image/svg+xml;base64," + base64.b64encode(draw(chart, "svg")).decode()
