"""The report as one HTML file, with no script and nothing to fetch."""

from __future__ import annotations

import base64
import re
import time
from collections.abc import Callable
from importlib import resources

import jinja2

from perjoule.analysis.description import printable
from perjoule.core.study_record import Table, shown
from perjoule.core.version import __version__
from perjoule.report.canvas import Picture, render
from perjoule.report.content import Report
from perjoule.report.gallery import Gallery
from perjoule.report.outputs import MARK

_FIGURE = re.compile(r"(at (least|most) )?[\d,.e+-]*( (±|to) [\d,.e+-]+)?")


def column_classes(table: Table) -> list[str]:
    """`number`, `short` or `text`, by what each column holds."""
    columns = ([shown(row[at]) for row in table.rows] for at in range(len(table.columns)))
    return [
        "number" if all(map(_FIGURE.fullmatch, cells)) else "short" if max(map(len, cells)) <= 20 else "text"
        for cells in columns
    ]


def _embedded(picture: Picture) -> str:
    """As an image, so that nothing in it can reach the page."""
    return "data:image/svg+xml;base64," + base64.b64encode(render(picture, "svg")).decode()


def page(report: Report, gallery: Gallery, title: str) -> str:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    filters: dict[str, Callable[..., object]] = {"shown": shown, "embedded": _embedded, "printable": printable}
    environment.filters.update(filters, column_classes=column_classes)
    files = resources.files(__package__)
    return environment.from_string((files / "page.html.j2").read_text(encoding="utf-8")).render(
        report=report,
        gallery=gallery,
        title=title,
        style=(files / "page.css").read_text(encoding="utf-8"),
        mark=MARK,
        version=__version__,
        today=time.strftime("%Y-%m-%d"),
    )
