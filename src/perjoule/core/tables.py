"""CSV as people save it, and cells that stay text in a spreadsheet."""

from __future__ import annotations

import csv
import io
import itertools
import json
import math
import re
from pathlib import Path
from typing import Any, Callable, Iterable, Iterator, NamedTuple

from perjoule.core.errors import InputError

SEPARATORS = ",;\t|"
_HEADER_WITHIN_LINES = 20
_LONGEST_LINE = 2**17  # what the csv module takes in one cell
_NO_VALUE = re.compile(r"\[.*\]|n/?a|nan|null|none|-|#n/a|", re.IGNORECASE)
_NUMBER = re.compile(r"[+-]?(\d+(?:[.,]\d*)?|[.,]\d+)(e[+-]?\d+)?", re.IGNORECASE)
_LIKE_A_NUMBER = re.compile(r"[+-]?[.,]?\d[\d.,']*(e[+-]?\d+)?\s?[a-zµ]{0,3}", re.IGNORECASE)
_FULL_PRECISION = re.compile(r"[0.,]*[1-9][\d.,]{14,}")  # as Python writes a float
_CLOSED = re.compile(r"(W|[eE][+-]\d\d)$")  # by a unit or an exponent
_TINY = re.compile(r"0[.,]00\d*[1-9]\d*|[\d.,]+[eE]-\d+")
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}(?![\deE])")


def as_text(raw: Any, encoding: str | None = None, errors: str = "strict") -> io.TextIOWrapper:
    """Decode a buffered stream as UTF-8, or as its byte-order mark says."""
    # Jobs use this, so the library is Python's own. Given three bytes, it goes by the mark alone.
    return io.TextIOWrapper(raw, encoding or json.detect_encoding(raw.peek(3)[:3]), errors)


class Row(NamedTuple):
    line: int
    cells: list[str]  # stripped, and without the empty ones on the right
    width: int  # with them
    ended: bool  # by a line break. Without one, the file may have been cut here.


class CsvTable(NamedTuple):
    path: Path
    separator: str
    above: list[Row]  # titles, unless the reader knows better
    first: Row

    def rows(self) -> Iterator[Row]:
        """Stream the rows below the first, without the empty ones."""
        for line, text in itertools.islice(_lines(self.path), self.first.line, None):
            row = _row(line, text, self.separator)
            if row.cells:
                yield row


def find_table(path: Path, starts_table: Callable[[list[str]], bool]) -> CsvTable | None:
    """Find the first row that `starts_table`, and with it the separator.

    A row behind `#` may be set apart by spaces.
    """
    head = list(itertools.islice(_lines(path), _HEADER_WITHIN_LINES))
    for line, text in head:
        separators = sorted(SEPARATORS, key=lambda s: (s == ",", s))
        if text.startswith("#"):
            separators.append(" ")
        for separator in separators:
            row = _row(line, text, separator)
            if separator in text and row.cells and starts_table(row.cells):
                return CsvTable(path, separator, [_row(*above, separator) for above in head[: line - 1]], row)
    return None


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    with path.open("rb") as raw:
        stream = as_text(raw, errors="replace")
        for line, text in enumerate(iter(lambda: stream.readline(_LONGEST_LINE), ""), 1):
            text = text.replace("\0", "")  # a crash leaves zeros where data had not reached the disk
            if len(text) == _LONGEST_LINE:
                raise InputError(f"{path} is not a CSV file: line {line} is too long. Give the file as it was written.")
            yield line, text


def _row(line: int, text: str, separator: str) -> Row:
    """Split one line alone, so that a stray quote cannot swallow the rows below it."""
    if separator == " ":
        cells = text.lstrip("#").split()
    elif '"' in text:
        cells = next(csv.reader([text], delimiter=separator, skipinitialspace=True))
    else:
        cells = text.split(separator)
    cells, width = [cell.strip() for cell in cells], len(cells)
    while cells and not cells[-1]:
        cells.pop()
    return Row(line, cells, width, text.endswith("\n"))


def is_number(cell: str) -> bool:
    """Whether a cell looks like a number, also with a unit or thousands separators, which `number` may yet refuse."""
    return bool(_LIKE_A_NUMBER.fullmatch(cell))


def is_blank(cell: str) -> bool:
    """Whether a cell is empty, or holds a word for that, such as `[N/A]`."""
    return bool(_NO_VALUE.fullmatch(cell))


def may_be_cut(row: Row, above: Iterable[Row], last_used: int) -> bool:
    """Whether a row that lacks its line break may have lost something of its cells up to column `last_used`.

    That cell is whole if a separator follows it, or if it is written out as fully as the cells above it.
    """
    if row.width - 1 > last_used:
        return False
    if len(row.cells) <= last_used:
        return True
    cell = row.cells[last_used]
    column = {other.cells[last_used] for other in above if len(other.cells) > last_used}
    if not is_number(cell) and {other for other in column if other.startswith(cell)} == {cell}:
        return False
    alike = [other for other in column if not is_blank(other) and is_number(other) == is_number(cell)]
    if not alike:
        return True
    if is_number(cell) and _CLOSED.search(cell):
        return False
    if not cell.startswith("0") and any(map(_TINY.fullmatch, alike)):
        return True  # it may have lost its exponent
    if _FULL_PRECISION.fullmatch(cell):
        return False
    if longest := max(map(_after_whole_part, alike)):
        return _after_whole_part(cell) < longest
    return len(cell) < max(map(len, alike))


def _after_whole_part(cell: str) -> int:
    return len(cell.lstrip("+-0123456789"))


class DecimalMarks:
    """Whether `1,234` and `1.234` are fractions. Only the table's other numbers can tell."""

    def __init__(self, table: CsvTable) -> None:
        self._table = table
        self._certain: set[str] = set()
        self._ambiguous: dict[str, tuple[int, str]] = {}

    def see(self, cell: str, line: int, column: str) -> None:
        """Note the decimal mark of one cell."""
        mark = "," if "," in cell else "."
        if mark in cell and mark not in self._certain and is_number(cell):
            if _MAYBE_THOUSANDS.match(cell):
                self._ambiguous.setdefault(mark, (line, f"{column} is {cell}"))
            else:
                self._certain.add(mark)

    def check(self) -> None:
        """Refuse a table whose numbers may be fractions or thousands.

        Where no number tells, a table has decimal commas only if semicolons set its cells apart.
        """
        usual = "," if self._table.separator == ";" and "," in self._ambiguous else "."
        for mark, (line, value) in self._ambiguous.items():
            if mark not in (self._certain or {usual}):
                raise InputError(
                    f"{self._table.path}, line {line}: {value}, which may be a fraction or over a thousand. "
                    "Write the numbers with a decimal point, and without thousands separators."
                )


def number(cell: str, where: str, unit: str = "") -> float | None:
    """Return a cell's value, with a decimal point or comma and perhaps `unit`. None where it holds no reading."""
    text = cell[: -len(unit)].rstrip() if unit and cell.lower().endswith(unit.lower()) else cell
    if _NUMBER.fullmatch(text):
        value = float(text.replace(",", "."))
        if math.isfinite(value):
            return value
    if _NO_VALUE.fullmatch(cell):
        return None
    raise InputError(f"{where}: {cell!r} is not a number. Correct it, without thousands separators.")


def escape_formula(text: str) -> str:
    """Return one line of text that a spreadsheet will not take for a formula."""
    text = " ".join(text.splitlines())
    if _NUMBER.fullmatch(text):
        return text
    return "'" + text if text.startswith(("=", "+", "-", "@", "\t")) else text


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    """Return the text of a CSV file, with formulas escaped."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    for row in rows:
        writer.writerow([escape_formula(cell) if isinstance(cell, str) else cell for cell in row])
    return text.getvalue()


def csv_cell(text: str) -> str:
    """Return a text as a quoted cell, since JUBE joins cells without quoting them."""
    text = escape_formula(text)
    return '"' + text.replace('"', '""') + '"' if "," in text or '"' in text else text
