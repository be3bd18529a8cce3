"""Capriccio: overlapping windows of Sentiment140, one for each day, whose content drifts."""

from __future__ import annotations

import bisect
import calendar
import json
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from perjoule.core.errors import InputError
from perjoule.data.download import Progress
from perjoule.data.examples import TRAIN_SHARE, slice_files, slice_numbers
from perjoule.data.sentiment140 import NEUTRAL, Tweet

FULL_WINDOW = 500_000
LEAST_WINDOW = 20
_FIRST_DAY = calendar.timegm((2009, 5, 1, 0, 0, 0))  # April has too many empty days
_MAX_SLICES = 366
_SEED = 42


class Lines(NamedTuple):
    kept: list[bytes]  # JSON, by date
    neutral: int
    source: str


def _line_start(seconds: int) -> bytes:
    """Return the start of a line, with its date in milliseconds as in Zeus's files. The fixed width sorts by date."""
    return b'{"date":%13d,' % (1000 * seconds)


def refuse_existing(folder: Path) -> None:
    if slice_numbers(folder):
        raise InputError(f"{folder} holds slices already. Remove them, or choose another --out.")
    if folder.exists() and not folder.is_dir():
        raise InputError(f"--out {folder} is a file. Give a folder.")


def sorted_lines(tweets: Iterable[Tweet], source: str) -> Lines:
    """Return the tweets that are not neutral as JSON lines, by date."""
    lines, labels, neutral = [], set(), 0
    for seconds, text, label in tweets:
        if label == NEUTRAL:
            neutral += 1
            continue
        labels.add(label)
        lines.append(_line_start(seconds) + b'"text":%b,"label":%d}\n' % (json.dumps(text).encode(), label))
    if len(labels) < 2:
        raise InputError(
            f"{source} does not have both negative and positive tweets. The original is sorted by label: "
            "give all of it, or a random sample."
        )
    lines.sort()  # tweets of one second by their text, so that the file's order does not matter
    return Lines(lines, neutral, source)


def write_slices(lines: Lines, window: int, folder: Path, progress: Progress) -> list[int]:
    """Write the slices, and return each one's first tweet. Slices of days with no tweets begin where the next does."""
    starts, written = _starts(lines.kept, lines.source, window), 0
    order = np.random.default_rng(_SEED).permutation(window).tolist()
    parts = order[: int(window * TRAIN_SHARE)], order[int(window * TRAIN_SHARE) :]
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".slicing-") as scratch:
        for number, start in enumerate(starts, 1):
            for path, part in zip(slice_files(Path(scratch), number), parts, strict=True):
                written += path.write_bytes(b"".join([lines.kept[start + at] for at in part]))
            progress(written, written * len(starts) // number)
        for path in Path(scratch).iterdir():
            path.rename(folder / path.name)
    return starts


def _starts(lines: list[bytes], source: str, window: int) -> list[int]:
    firsts = [bisect.bisect_left(lines, _line_start(_FIRST_DAY + 86400 * day)) for day in range(_MAX_SLICES + 1)]
    starts = [first for first in firsts if first + window <= len(lines)]
    usable = len(lines) - firsts[0]
    if len(starts) > _MAX_SLICES:
        raise InputError(f"{source} runs on for over a year after 2009-05-01, where slices begin. Give Sentiment140.")
    if len(set(starts)) > 1:
        return starts
    suggested = len(lines) * 5 // 16  # the full set's share
    if suggested >= LEAST_WINDOW and len({first for first in firsts if first + suggested <= len(lines)}) > 1:
        raise InputError(
            f"{source} has {usable} tweets from 2009-05-01 on: too few days fill a window of {window}. "
            f"Use --window {suggested}."
        )
    raise InputError(
        f"{source} covers too few days: slices begin on 2009-05-01, and its {usable} tweets from then on make no two "
        "that differ. Give a random sample of the whole set."
    )
