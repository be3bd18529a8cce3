"""Labelled texts, as JSON lines with `text` and `label`."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any, NamedTuple

from perjoule.core.errors import InputError
from perjoule.core.locations import cache_dir
from perjoule.core.tables import as_text

TRAIN_SHARE = 0.85
MAX_BYTES = 2**31


class Examples(NamedTuple):
    texts: list[str]
    labels: list[str]


def slice_files(folder: Path, number: int) -> tuple[Path, Path]:
    return folder / f"{number}_train.json", folder / f"{number}_val.json"


def slice_numbers(folder: Path) -> list[int]:
    matches = (re.fullmatch(r"([1-9][0-9]*)_train\.json", path.name) for path in folder.glob("*_train.json"))
    return sorted(int(match[1]) for match in matches if match)


def read_examples(path: Path) -> Examples:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES >> 30} GiB, and is read into memory whole. Give a part of it.")
    examples = Examples([], [])
    try:
        with path.open("rb") as raw:
            for number, line in enumerate(as_text(raw), 1):
                if line.strip():
                    text, label = _example(line, path, number)
                    examples.texts.append(text)
                    examples.labels.append(label)
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text, as JSON must be. Unpack it, or save it as JSON lines.") from None
    if not examples.texts:
        raise InputError(f'{path} holds no rows. Give JSON lines such as {{"text": "...", "label": 1}}.')
    return examples


def _example(line: str, path: Path, number: int) -> tuple[str, str]:
    try:
        row: dict[str, Any] = {key.strip().lower(): value for key, value in json.loads(line).items()}
        text, label = row["text"], row["label"]
    except (ValueError, AttributeError, KeyError, RecursionError):
        text = label = None
    if isinstance(label, float) and label.is_integer():
        label = int(label)
    if not isinstance(text, str) or not isinstance(label, (int, str)) or not str(label).strip():
        raise InputError(
            f'{path}, line {number} is not a row such as {{"text": "...", "label": 1}}. '
            "Give one on each line, with a whole number or a name as its label."
        )
    # JSON can spell half a character, which no tokenizer takes.
    return text if text.isascii() else text.encode(errors="replace").decode(), str(label).strip().lower()


def capriccio_dir() -> Path:
    return cache_dir() / "data" / "capriccio"
