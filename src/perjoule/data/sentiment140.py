"""Sentiment140's tweets, from the original file or from a copy that someone has saved again."""

from __future__ import annotations

import contextlib
import csv
import functools
import itertools
import re
import zipfile
import zlib
from collections.abc import Iterator
from datetime import datetime, timezone
from pathlib import Path
from typing import IO, NamedTuple

from perjoule.core.errors import InputError
from perjoule.core.tables import SEPARATORS, as_text
from perjoule.data.download import Progress

URL = "https://cs.stanford.edu/people/alecmgo/trainingandtestdata.zip"
MAX_BYTES = 2**30
NEGATIVE, NEUTRAL, POSITIVE = 0, 2, 4

_HEAD_LINES = 20
_LABELS = {"0": 0, "1": 4, "2": 2, "4": 4, "negative": 0, "neutral": 2, "positive": 4}
_LABEL_NAMES = {"polarity", "target", "sentiment", "label", "labels", "class"}
_TEXT_NAMES = {"text", "tweet", "tweets"}
_ORIGINAL_DATE = re.compile(r"\w{3} (\w{3} +\d\d?) (\d\d:\d\d:\d\d) \S+ (\d{4})")
_ISO_DATE = re.compile(r"(\d{4}-\d\d-\d\d)[ T](\d\d:\d\d:\d\d)(?:\.\d+)? ?(?:Z|[+-]\d\d:?\d\d)?")


class Tweet(NamedTuple):
    seconds: int  # since 1970, on the clock that the file uses
    text: str
    label: int


class _Columns(NamedTuple):
    width: int
    date: int
    text: int
    label: int


@functools.lru_cache(maxsize=2**17)  # every second of a day, and the days
def _parse(text: str, pattern: str) -> int:
    return int(datetime.strptime(text, pattern).replace(tzinfo=timezone.utc).timestamp())


def _seconds(cell: str) -> int | None:
    """Return the cell's time, or None if it is none. The zone is left aside: days are the file's own."""
    try:
        if match := _ORIGINAL_DATE.fullmatch(cell.strip()):
            midnight = _parse(f"{match[1]} {match[3]}", "%b %d %Y")
        elif match := _ISO_DATE.fullmatch(cell.strip()):
            midnight = _parse(match[1], "%Y-%m-%d")
        else:
            return None
        return midnight + _parse(f"1970 {match[2]}", "%Y %H:%M:%S")
    except ValueError:
        return None


def _label_key(cell: str) -> str:
    return re.sub(r"[.,]0+$", "", cell.strip().lower()) if len(cell) > 1 else cell


def _repaired(text: str) -> str:
    """Decode one tweet. The original mixes UTF-8 and Latin-1 rows, and copies were read as one or the other."""
    if text.isascii():
        return text
    import ftfy.fixes

    decoded, _ = ftfy.guess_bytes(text.encode(errors="surrogateescape"))
    return ftfy.fix_encoding(ftfy.fixes.fix_c1_controls(decoded))


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[tuple[IO[bytes], int]]:
    with contextlib.ExitStack() as stack:
        stream: IO[bytes] = stack.enter_context(path.open("rb"))
        size = path.stat().st_size
        if stream.read(2) == b"PK":
            archive = stack.enter_context(zipfile.ZipFile(stream))
            tables = [member for member in archive.infolist() if member.filename.lower().endswith(".csv")]
            if not tables:
                raise InputError(f"{path} holds no CSV file. Give Sentiment140's zip, or save the table as CSV.")
            largest = max(tables, key=lambda member: member.file_size)  # the other is the test set
            stream, size = stack.enter_context(archive.open(largest)), largest.file_size
        if size > MAX_BYTES:
            raise InputError(f"{path} holds over {MAX_BYTES >> 20} MiB, four times Sentiment140. Give that file.")
        stream.seek(0)
        yield stream, size


def read_tweets(path: Path, progress: Progress) -> Iterator[Tweet]:
    try:
        with _opened(path) as (raw, size):
            lines = as_text(raw, errors="surrogateescape")
            for count, tweet in enumerate(_tweets(path, iter(lines))):
                if count % 4096 == 0:
                    progress(raw.tell(), size)
                yield tweet
    except (zipfile.BadZipFile, zlib.error, EOFError, UnicodeError, csv.Error) as error:
        raise InputError(f"{path} is damaged, or not a CSV file ({error}). Copy or download it again.") from None


def _tweets(path: Path, lines: Iterator[str]) -> Iterator[Tweet]:
    head = list(itertools.islice(lines, _HEAD_LINES))
    first, separator = _first_tweet(path, head)
    above = [row for row in csv.reader(head[:first], delimiter=separator) if any(row)]
    columns = _columns(path, above[-1] if above else [], next(csv.reader(head[first:], delimiter=separator)))
    reader = csv.reader(_uncut(path, itertools.chain(head[first:], lines)), delimiter=separator)
    seen: set[str] = set()
    has_text = False
    for row in reader:
        if not any(cell.strip() for cell in row):
            continue
        seconds = _seconds(row[columns.date]) if len(row) == columns.width else None
        key = "" if seconds is None else _label_key(row[columns.label])
        seen.add(key)
        if seconds is None or key not in _LABELS:
            raise InputError(
                f"{path}, line {first + reader.line_num}: expected {columns.width} cells, with a date in cell "
                f"{columns.date + 1} and a polarity of 0, 2 or 4 in cell {columns.label + 1}. Correct or remove it."
            )
        has_text = has_text or bool(row[columns.text].strip())
        yield Tweet(seconds, _repaired(row[columns.text]), _LABELS[key])
    if not has_text:
        raise InputError(f"{path} has no tweets in cell {columns.text + 1} of its rows. Give a copy with their text.")
    if "1" in seen and seen & {"2", "4"}:
        raise InputError(f"{path} has the label 1 beside 2 or 4, so its meaning is unclear. Use 0, 2 and 4.")


def _uncut(path: Path, lines: Iterator[str]) -> Iterator[str]:
    """Pass the lines on, and refuse a file that ends inside a row.

    The original is sorted by label, so a copy that was cut has lost most of one class.
    """
    for line in lines:
        if not line.endswith("\n") and re.match(r'"\d', line) and line.count('"') % 2:
            raise InputError(f"{path} is truncated: it ends inside a row. Copy or download it again.")
        yield line


def _first_tweet(path: Path, head: list[str]) -> tuple[int, str]:
    """Find the line with the first date, and the separator that sets it apart."""
    for number, line in enumerate(head):
        for separator in SEPARATORS:
            cells = next(csv.reader([line], delimiter=separator), [])
            if len(cells) > 1 and any(_seconds(cell) is not None for cell in cells):
                return number, separator
    raise InputError(
        f"{path} has no column of dates such as `Mon Apr 06 22:19:45 PDT 2009` or `2009-04-06 22:19:45`. "
        "Give Sentiment140's zip, or save the table as CSV."
    )


def _columns(path: Path, header: list[str], row: list[str]) -> _Columns:
    """Find the columns by the header's names. Without them, they must be the original's, perhaps after an index."""
    date = next(at for at, cell in enumerate(row) if _seconds(cell) is not None)
    names = [name.strip().lower() for name in header[: len(row)]]
    labels = [at for at, name in enumerate(names) if name in _LABEL_NAMES]
    texts = [at for at, name in enumerate(names) if name in _TEXT_NAMES]
    if len(labels) == 1 and len(texts) == 1:
        return _Columns(len(row), date, texts[0], labels[0])
    if date in (2, 3) and len(row) == date + 4 and len(labels) < 2 and _label_key(row[date - 2]) in _LABELS:
        original = _Columns(len(row), date, text=date + 3, label=date - 2)
        if labels in ([], [original.label]) and texts in ([], [original.text]):
            return original
    raise InputError(
        f"{path} does not have Sentiment140's six columns. Add a header that names one column `polarity`, with 0 for "
        "negative and 4 for positive, and one column `text`."
    )
