"""Figures, ratios, hardware and energy sources in words."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from perjoule.analysis.repeats import RunGroup
from perjoule.analysis.run import SMALLEST
from perjoule.analysis.scopes import NODE
from perjoule.core.metrics import LOWER, Metric
from perjoule.core.statistics import TOO_WIDE, Estimate, interval_text
from perjoule.core.study_record import Cell, Table
from perjoule.energy.channel import ESTIMATED, MEASURED, REPLAY
from perjoule.energy.quality import severity

_NOT_MEASURED = {ESTIMATED: "estimated from CPU time, not measured", REPLAY: "replayed from a log, not measured"}


def _decimals(value: float) -> int:
    return max(0, 2 - math.floor(math.log10(max(abs(value), SMALLEST)))) if value else 0


def number(value: float) -> str:
    """Writes a number with at least three significant digits, and no exponent."""
    return f"{value:,.{_decimals(value)}f}"


def margin(estimate: Estimate) -> str:
    """Writes "± x" with the value's decimals, and one more if it is small. Only a true zero reads as zero."""
    if estimate.values:
        return f"(runs: {listed(map(number, estimate.values), 6, '; ')})"
    if not estimate.margin:
        return "" if estimate.margin is None else "± 0"
    decimals = _decimals(estimate.value)
    if estimate.margin < 10**-decimals:
        decimals += 1
    return f"± {max(estimate.margin, 10**-decimals):,.{decimals}f}"


def with_margin(estimate: Estimate) -> str:
    return f"{number(estimate.value)} {margin(estimate)}".strip()


def with_interval(estimate: Estimate) -> str:
    if estimate.low is None or estimate.high is None:
        return with_margin(estimate)
    return f"{number(estimate.value)} ({number(estimate.low)} to {number(estimate.high)})"


def ratio_cells(ratio: Estimate) -> list[str]:
    """Writes a ratio and its interval. A small ratio keeps two digits, and a wide interval says if it excludes 1."""
    decimals = max(3, _decimals(ratio.value) - 1)
    interval = interval_text(ratio, decimals)
    if ratio.low is not None and ratio.high is not None and interval == TOO_WIDE and not ratio.low <= 1 <= ratio.high:
        interval = "wide, but above 1" if ratio.low > 1 else "wide, but below 1"
    return [f"{ratio.value:.{decimals}f}", interval]


def estimate_record(estimate: Estimate, name: str) -> dict[str, Any]:
    """Returns it as JSON holds it, with its value under `name`."""
    record: dict[str, Any] = {name: estimate.value, "low": estimate.low, "high": estimate.high}
    if estimate.values:
        record["values"] = list(estimate.values)
    return record


class Comparative(NamedTuple):
    """The words for more and for less of something."""

    more: str
    less: str
    times: str  # as in "3 times as fast"


SPEED = Comparative("faster", "slower", "as fast")
EFFICIENCY = Comparative("more energy-efficient", "less energy-efficient", "as energy-efficient")
COST = Comparative("more expensive", "cheaper", "as expensive")
AMOUNT = Comparative("higher", "lower", "as high")


def relative(ratio: float, words: Comparative) -> str:
    """Writes a figure's ratio to another as people say it: "8% faster", "1.2% cheaper", "2.4 times as fast"."""
    if ratio >= 1.995:
        return f"{ratio:,.{1 if ratio < 10 else 0}f} times {words.times}"
    percent, word = 100 * abs(ratio - 1), words.more if ratio > 1 else words.less
    if percent < 0.05:
        return f"equally {words.times.removeprefix('as ')}"
    if ratio < 0.01:
        return f"over 99% {word}"
    return f"{percent:.{1 if percent < 4.95 else 0}f}% {word}"


def relative_range(low: float, high: float, words: Comparative) -> str:
    """Writes two such ratios, as in "6% to 9% faster" or "2.0% slower to 3.1% faster"."""
    if high < 1:
        low, high = high, low  # the smaller loss comes first
    first, last = relative(low, words), relative(high, words)
    if first == last:
        return first
    (amount, word), (_, last_word) = first.split(" ", 1), last.split(" ", 1)
    return f"{amount} to {last}" if word == last_word else f"{first} to {last}"


def compared_to(words: str, other: str) -> str:
    """Completes what `relative` wrote: "8% faster than A", "2.4 times as fast as A"."""
    is_percent = "%" in words.rpartition(" to ")[2]
    return f"{words} {'than' if is_percent else 'as'} {other}"


def comparative_of(metric: Metric) -> Comparative:
    """Returns the words in which two figures of a metric are compared."""
    if metric.better == LOWER:
        return AMOUNT
    if metric.key.endswith("_per_second"):
        return SPEED
    if metric.key.endswith("_per_wh"):
        return EFFICIENCY
    return AMOUNT


def gain_in_words(metric: Metric, *gains: float) -> str:
    """Writes the judge's ratio, or the range of several. Those are above 1 for the better side, also of a time."""
    ratios = [1 / gain if metric.better == LOWER else gain for gain in gains]
    return relative_range(min(ratios), max(ratios), comparative_of(metric))


def distance(value: float, usual: float) -> str:
    return f"{round(value / usual - 1, 3) + 0.0:+.1%}" if usual else ""  # adding 0.0 makes -0.0 a plain zero


def counted(count: int, noun: str) -> str:
    """Writes a count with its noun: "1 run", "2 runs", "2 studies"."""
    if count == 1:
        return f"1 {noun}"
    plural = f"{noun[:-1]}ies" if noun.endswith("y") else f"{noun}s"
    return f"{count:,} {plural}"


def sentence(text: str) -> str:
    """Gives a phrase a capital and a full stop."""
    return f"{text[:1].upper()}{text[1:]}."


def joined(items: Iterable[str], most: int = 4) -> str:
    """Writes the distinct items as "A, B and C", or as "A, B and 3 more"."""
    distinct = list(dict.fromkeys(filter(None, items)))
    if not 1 < len(distinct) <= most + 1:
        return listed(distinct, most)
    return f"{', '.join(distinct[:-1])} and {distinct[-1]}"


def listed(items: Iterable[str], most: int = 4, separator: str = ", ") -> str:
    """Writes the first of the distinct items, and counts the rest."""
    distinct = list(dict.fromkeys(filter(None, items)))
    rest = f" and {len(distinct) - most} more" if len(distinct) > most else ""
    return separator.join(map(str, distinct[:most])) + rest


def filled_table(title: str, rows: Iterable[Mapping[str, Cell]]) -> Table:
    """Makes a table of rows that are keyed by their columns, and leaves out the columns that are empty."""
    records = list(rows)
    is_filled: dict[str, bool] = {}
    for row in records:
        for name, cell in row.items():
            is_filled[name] = is_filled.get(name) or cell not in (None, "")
    columns = [name for name in is_filled if is_filled[name]]
    return Table(title, columns, [list(map(row.get, columns)) for row in records])


def hardware_words(settings: Sequence[RunGroup]) -> str:
    return listed(setting.traits["device_name"] or setting.traits["system"] for setting in settings)


def scope_words(scope: str) -> str:
    """Says what an energy figure covers."""
    return "whole nodes" if scope == NODE else f"the {scope.replace('+', ' and ')} only"


def energy_words(settings: Sequence[RunGroup]) -> str:
    """Says in plain words whether the energy was measured, what it covers and how good it is."""
    energies = [setting.energy for setting in settings if setting.energy]
    if not energies:
        return "energy unknown"
    origins = []
    for energy in energies:
        measured = f"measured for {scope_words(energy.scope)}" if energy.scope else MEASURED
        origins.append(_NOT_MEASURED.get(energy.source, measured))
    grades = sorted({energy.quality for energy in energies}, key=severity)
    quality = f"{grades[-1]} to {grades[0]}" if len(grades) > 1 else grades[0]
    return f"energy {listed(origins)} (quality {quality})"


def sensor_words(settings: Sequence[RunGroup]) -> str:
    """Names the sensors that measured the energy, in a sentence. It is empty if none did."""
    energies = [setting.energy for setting in settings if setting.energy]
    sources = listed(energy.source for energy in energies if energy.kind == MEASURED)
    return f"Measured by {sources}." if sources else ""
