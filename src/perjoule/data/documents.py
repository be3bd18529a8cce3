"""Documents from text, JSON lines or Parquet, compressed or not, a few at a time."""

from __future__ import annotations

import io
import itertools
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from perjoule.core.errors import InputError
from perjoule.core.tables import as_text
from perjoule.data.download import Progress

MAX_LINE_CHARACTERS = 2**24
_LONG_DOCUMENT = 2**18
_PARQUET_ROWS = 256
_PARQUET_MAGIC = b"PAR1\x15"
_LFS_POINTER = "version https://git-lfs."  # how the text begins that Git leaves in place of a large file
_TAKEN = "Give text or JSON lines, plain or as .gz, .xz, .bz2 or .zst, or a .parquet file."


@dataclass
class Skipped:
    """Counted while the documents are read."""

    without_text: int = 0


def read_documents(
    path: Path, key: str, encoding: str | None, progress: Progress, skipped: Skipped | None = None
) -> Iterator[str]:
    """Yield a file's documents.

    In JSON lines and Parquet a document is a record's `key`. In text, it is the lines up to the next empty one.
    """
    # Opened again by descriptor, so that xopen goes by the content: browsers unpack a file and keep its suffix.
    with path.open("rb") as named, open(named.fileno(), "rb", closefd=False) as raw:
        if raw.peek().startswith(_PARQUET_MAGIC):
            yield from _texts(_parquet_values(path, key, progress), key, skipped or Skipped())
            return
        lines = _lines(path, raw, encoding, progress)
        first = next(((number, line) for number, line in lines if line.strip()), None)
        if first is None:
            return
        lines = itertools.chain([first], lines)
        if _is_json_lines(path, first[1].strip()):
            records = ((f"{path}, line {number}", line) for number, line in lines if line.strip())
            yield from _texts(((where, _field(line, key, where)) for where, line in records), key, skipped or Skipped())
        else:
            yield from _paragraphs(line for _, line in lines)


def _is_json_lines(path: Path, first: str) -> bool:
    """Tell JSON lines from prose, and refuse other text, whose markup would be trained on."""
    suffixes = {suffix.lower() for suffix in path.suffixes}
    named_json = bool({".json", ".jsonl", ".ndjson"} & suffixes)
    if first.startswith(_LFS_POINTER):
        raise InputError(f"{path} is a Git LFS pointer, not the data. Fetch that with `git lfs pull`.")
    if first.startswith(("WARC/1.", "%PDF-")):
        raise InputError(f"{path} is a web archive or a PDF document. {_TAKEN}")
    if (named_json and (first == "{" or first.startswith("["))) or first.startswith('[{"'):
        raise InputError(f"{path} is one JSON document, not JSON lines. Convert a list with `jq -c '.[]'`.")
    return named_json or isinstance(_parsed(first), dict)


def _paragraphs(lines: Iterable[str]) -> Iterator[str]:
    paragraph: list[str] = []
    size = 0
    for line in lines:
        if line.strip():
            paragraph.append(line.rstrip("\n"))
            size += len(line)
        if paragraph and (not line.strip() or size > _LONG_DOCUMENT):
            yield "\n".join(paragraph)
            paragraph, size = [], 0
    if paragraph:
        yield "\n".join(paragraph)


def _texts(values: Iterable[tuple[str, Any]], key: str, skipped: Skipped) -> Iterator[str]:
    for where, value in values:
        entries = value if isinstance(value, list) else [value]
        parts = [part for part in entries if part is not None]
        if not all(isinstance(part, str) for part in parts):
            raise InputError(f"{where}: {key!r} is neither a text nor a list of texts. Name another field with --key.")
        text = "\n\n".join(part for part in parts if part.strip())
        if text:
            yield text.encode(errors="replace").decode()  # JSON can spell half a character, which no tokenizer takes
        else:
            skipped.without_text += 1


def _parsed(line: str) -> Any:
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        return None


def _field(line: str, key: str, where: str) -> Any:
    record = _parsed(line)
    if not isinstance(record, dict):
        if line.lstrip().startswith("{") and not line.endswith("\n"):
            raise InputError(f"{where} is unfinished, so the file is truncated. Copy it again, or remove the line.")
        raise InputError(f'{where} is not a JSON object. Give one per line, such as {{"{key}": "..."}}.')
    return record[_named(key, list(record), where)]


def _named(key: str, names: list[str], where: str) -> str:
    name = key if key in names else next((name for name in names if name.lower() == key.lower()), None)
    if name is None:
        raise InputError(f"{where} has no text under {key!r}. Name one of {', '.join(names)} with --key.")
    return name


def _parquet_values(path: Path, key: str, progress: Progress) -> Iterator[tuple[str, Any]]:
    import pyarrow.parquet

    size, done = path.stat().st_size, 0
    try:
        with pyarrow.parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as table:
            column = _named(key, table.schema_arrow.names, str(path))
            for batch in table.iter_batches(_PARQUET_ROWS, columns=[column]):
                yield from ((f"{path}, row {n}", value) for n, value in enumerate(batch[0].to_pylist(), done + 1))
                done += len(batch)
                progress(size * done // table.metadata.num_rows, size)
    except (pyarrow.ArrowException, OSError, UnicodeError) as error:
        raise _damaged(path, error) from None


def _lines(path: Path, raw: io.BufferedReader, encoding: str | None, progress: Progress) -> Iterator[tuple[int, str]]:
    from xopen import xopen

    size, number = path.stat().st_size, 0
    try:
        data: Any = xopen(raw, "rb", threads=0)
        text = as_text(data, encoding)
        while line := text.readline(MAX_LINE_CHARACTERS + 1):
            number += 1
            if "\0" in line:
                raise InputError(f"{path} is binary data, not text. {_TAKEN}")
            if len(line) > MAX_LINE_CHARACTERS:
                raise InputError(f"{path}, line {number} is over {MAX_LINE_CHARACTERS} characters. Split it.")
            yield number, line
            if size and number % 64 == 0:
                progress(raw.tell(), size)
    except InputError:
        raise
    except UnicodeError:
        raise InputError(
            f"{path} is not {encoding or 'UTF-8'} text. {_TAKEN} For other text, name it, as in --encoding latin-1."
        ) from None
    except LookupError:
        raise InputError(f"unknown encoding {encoding!r}. Use a name such as latin-1 or cp1252.") from None
    except Exception as error:  # each library that xopen may choose has its own, with no common base
        raise _damaged(path, error) from None


def _damaged(path: Path, error: Exception) -> InputError:
    cause = " ".join(str(error).split())
    return InputError(f"{path} is truncated or damaged ({cause}). Copy or download it again.")
