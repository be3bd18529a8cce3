"""study.json: what a sweep, the tuner, a series of recurrences or a simulation found.

It describes itself, so the terminal and the report show every kind of study in the same way.
"""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Union

from perjoule.core.errors import InputError
from perjoule.core.files import read_record, write_record
from perjoule.core.secrets import masked

STUDY_FILE, JOURNAL_FILE = "study.json", "journal.jsonl"

Cell = Union[str, float, bool, None]  # None: unknown


def shown(cell: Cell) -> str:
    """Format a cell for people: at least three significant digits, and blank where unknown."""
    if isinstance(cell, bool):
        return "yes" if cell else "no"
    if isinstance(cell, float):
        return f"{cell:,.0f}" if abs(cell) >= 99.95 else f"{cell:#.3g}"
    return "" if cell is None else str(cell)


@dataclass(frozen=True)
class Table:
    title: str
    columns: list[str]  # with their units
    rows: list[list[Cell]]


@dataclass(frozen=True)
class StudyChart:
    title: str
    x_label: str
    y_label: str
    lines: dict[str, list[tuple[float, float]]] = field(default_factory=dict)  # by legend entry
    dots: dict[str, list[tuple[float, float]]] = field(default_factory=dict)


@dataclass(frozen=True)
class Study:
    kind: str  # the command that made it
    title: str
    findings: list[str]  # sentences, the answer first; one names the energy's source
    tables: list[Table] = field(default_factory=list)
    charts: list[StudyChart] = field(default_factory=list)

    def write(self, folder: Path) -> None:
        write_record(folder / STUDY_FILE, "study", masked(asdict(self)))


def read_study(path: Path) -> Study:
    record = masked(read_record(path, "study"))  # older releases left secrets in
    try:
        tables, charts = [Table(**t) for t in record["tables"]], [StudyChart(**c) for c in record["charts"]]
        return Study(record["kind"], record["title"], record["findings"], tables, charts)
    except (KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged ({error!r}). Repeat the command that wrote it.") from None
