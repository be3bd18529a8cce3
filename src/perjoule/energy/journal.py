"""From a journal, or another tool's log, to a recording.

A journal is JSON lines: a header, then marks (objects) and samples (arrays) as they were appended.
A sensor's event, such as an error or a raised power limit, is a mark that begins and ends nothing.
"""

from __future__ import annotations

import json
import math
from collections import Counter
from pathlib import Path
from typing import Any, Dict, Iterable, Iterator, List, Mapping, Sequence, Tuple

from perjoule.core.errors import InputError
from perjoule.core.files import check_format
from perjoule.energy.channel import Channel
from perjoule.energy.health import summarise
from perjoule.energy.integrate import CounterSeries, PowerSeries
from perjoule.energy.logs import PowerLog
from perjoule.energy.overlaps import without_mirrors
from perjoule.energy.plausible import power_range
from perjoule.energy.quality import judge, window_reasons
from perjoule.energy.recording import Extent, Recording, Window

WHOLE = "all"

Spans = Dict[str, List[Tuple[float, float]]]


def entries(path: Path, opening: bytes, offset: int = 0) -> Iterator[Any]:
    """Yields the lines of one kind. One that a kill or a full disk cut short is left out."""
    with path.open("rb") as stream:
        if offset:
            stream.seek(offset - 1)
            stream.readline()  # up to the start of a line
        for line in stream:
            if line.startswith(opening):
                try:
                    yield json.loads(line)
                except ValueError:
                    continue


def read_journal(path: Path, live: bool = False) -> Recording:
    """Integrates a journal. `live`: the measurement goes on, so its open windows are whole so far."""
    objects = entries(path, b"{")
    header = check_format(next(objects, None), "energy-journal", path)
    try:
        marks = [mark for mark in objects if "health" not in mark]
        spans, cut = window_spans(marks, path)
        channels = without_mirrors([Channel(**channel) for channel in header["channels"]], entries(path, b"["))
        limits = {mark["channel"]: mark["limit_w"] for mark in marks if "limit_w" in mark}
        windows = windows_of(channels, spans, entries(path, b"["), header["interval_s"], header["epoch"], limits)
        fields = {name: header[name] for name in ("host", "rank", "world", "main_window")}
        fields.update({name: header[name] for name in ("peers", "missing", "doubts", "unused")})
        fields["errors"] = [f"{mark['method']}: {mark['error']}" for mark in marks if "error" in mark]
        fields["extent"] = header.get("extent") and Extent(**header["extent"])
        # A run that failed before its window still says what became of its GPUs.
        if window := spans.get(header["main_window"]) or spans.get(WHOLE):
            fields["health"] = summarise((mark for mark in entries(path, b"{") if "health" in mark), window)
    except (KeyError, TypeError, ValueError, IndexError) as error:
        raise InputError(f"{path} is damaged ({error!r}). Restore it, or repeat the run.") from None
    if not live:
        for name in cut:
            windows[name] = windows[name]._replace(cut_short=True)
    return Recording(channels=channels, windows=windows, recovered=WHOLE in cut, **fields)


def unix_spans(path: Path) -> Spans:
    """Returns each window's occurrences in Unix time, for samples that were taken by another clock."""
    header, *marks = (entry for entry in entries(path, b"{") if "health" not in entry)
    spans = {}
    for name, occurrences in window_spans(marks, path)[0].items():
        spans[name] = [(start + header["epoch"], end + header["epoch"]) for start, end in occurrences]
    return spans


def window_spans(marks: Iterable[dict[str, Any]], path: Path) -> tuple[Spans, set[str]]:
    """Returns each window's occurrences, and the names of those never ended, which end with the samples."""
    spans: Spans = {}
    begun: dict[str, float] = {}
    for mark in marks:
        if mark["end"] in begun:
            spans[mark["end"]].append((begun.pop(mark["end"]), mark["at"]))
        if mark["begin"]:
            begun[mark["begin"]] = mark["at"]
            spans.setdefault(mark["begin"], [])
    if begun:
        ended = spans.get(WHOLE)
        last = ended[0][1] if ended else max((sample[0] for sample in entries(path, b"[")), default=0)
        for name, start in begun.items():
            spans[name].append((start, max(start, last)))
    return spans, set(begun)


def windows_of(
    channels: Sequence[Channel],
    spans: Spans,
    samples: Iterable[Any],
    interval_s: float,
    epoch: float,
    later_limits: Mapping[str, float],
) -> dict[str, Window]:
    edge_moments: set[float] = set()
    for occurrences in spans.values():
        edge_moments.update(*occurrences)
    moments = sorted(edge_moments)
    position = {moment: at for at, moment in enumerate(moments)}
    gap_s = max(3 * interval_s, 0.5)
    ranges = [power_range(channel, later_limits.get(channel.name, 0.0)) for channel in channels]
    series = []
    for channel, possible in zip(channels, ranges):
        arguments = (moments, gap_s, channel, possible)
        series.append((PowerSeries(*arguments), CounterSeries(*arguments)))
    for moment, *readings in samples:
        for (power, counter), (watts, joules, state) in zip(series, readings):
            if watts is not None:
                power.add(moment, watts, state)
            if joules is not None:
                counter.add(moment, joules, state)
    for power, _ in series:
        power.finish()

    windows = {}
    for name, occurrences in spans.items():
        seconds = sum(end - start for start, end in occurrences)
        edges = [(position[start], position[end]) for start, end in occurrences]
        figures = {}
        for channel, possible, (power, counter) in zip(channels, ranges, series):
            tallies = power.between(edges), counter.between(edges)
            figures[channel.name] = judge(channel, *tallies, seconds, len(edges), power.rejected(edges), possible)
        reasons = tuple(window_reasons(seconds / len(edges)))
        windows[name] = Window(occurrences[0][0] + epoch, seconds, figures, reasons)
    return windows


def read_log(log: PowerLog, host: str, rank: int | None, channels: list[Channel]) -> Recording:
    """Integrates another tool's samples as one window, from the first row to the last."""
    start, end, interval_s = _timing(log.rows())
    if end <= start:
        raise InputError(f"{log.path} spans no time. Check that its time column kept its seconds.")
    windows = windows_of(channels, {WHOLE: [(start, end)]}, _samples_of(log), interval_s, 0.0, {})
    return Recording(host, rank, None, WHOLE, channels, windows, has_ids=False)


def _samples_of(log: PowerLog) -> Iterator[list[Any]]:
    for moment, row in log.rows():
        yield [moment, *((watts, None, 0) for watts in row)]


def _timing(rows: Iterable[tuple[float, Sequence[float | None]]]) -> tuple[float, float, float]:
    """Returns the first and the last time, and the usual step between two readings of one device."""
    start, end = math.inf, -math.inf
    latest: dict[int, float] = {}
    steps: Counter[float] = Counter()  # rounded, so that it stays small
    for moment, watts in rows:
        start, end = min(start, moment), max(end, moment)
        for at, value in enumerate(watts):
            if value is not None:
                if moment > latest.get(at, moment):
                    steps[float(f"{moment - latest[at]:.1e}")] += 1
                latest[at] = moment
    # The upper quartile, since jpwr writes its rows in pairs.
    longer = sum(steps.values()) / 4
    for step in sorted(steps, reverse=True):
        longer -= steps[step]
        if longer < 0:
            return start, end, step
    return start, end, 0.0
