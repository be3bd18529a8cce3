"""Figures, hardware and energy sources in words."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from perjoule.analysis.repeats import RunGroup
from perjoule.analysis.run import SMALLEST
from perjoule.core.metrics import LOWER, Metric
from perjoule.core.statistics import Estimate
from perjoule.core.study_record import Cell, Table
from perjoule.energy.channel import ESTIMATED, REPLAY
from perjoule.energy.quality import severity

_NOT_MEASURED = {ESTIMATED: "estimated from CPU time, not measured", REPLAY: "replayed from a log, not measured"}


def _decimals(value: float) -> int:
    return max(0, 2 - math.floor(math.log10(max(abs(value), SMALLEST)))) if value else 0


def number(value: float) -> str:
    """At least three significant digits, and no exponent."""
    return f"{value:,.{_decimals(value)}f}"


def margin(estimate: Estimate) -> str:
    """Has the value's decimals, and one more where it is small. Only a true zero reads as zero."""
    if estimate.values:
        return f"(runs: {listed(map(number, estimate.values), 6, '; ')})"
    if not estimate.margin:
        return "" if estimate.margin is None else "± 0"
    decimals = _decimals(estimate.value)
    decimals += estimate.margin < 10**-decimals
    return f"± {max(estimate.margin, 10**-decimals):,.{decimals}f}"


def with_margin(estimate: Estimate) -> str:
    return f"{number(estimate.value)} {margin(estimate)}".strip()


def with_interval(estimate: Estimate) -> str:
    if estimate.low is None or estimate.high is None:
        return with_margin(estimate)
    return f"{number(estimate.value)} ({number(estimate.low)} to {number(estimate.high)})"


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


def comparative_of(metric: Metric) -> Comparative:
    """Returns the words in which two figures of a metric are compared."""
    if metric.better != LOWER and metric.key.endswith("_per_second"):
        return SPEED
    if metric.better != LOWER and metric.key.endswith("_per_wh"):
        return EFFICIENCY
    return AMOUNT


def gain_in_words(metric: Metric, *gains: float) -> str:
    """Writes the judge's ratio, or the range of several. Those are above 1 for the better side, also of a time."""
    ratios = [1 / gain if metric.better == LOWER else gain for gain in gains]
    return relative_range(min(ratios), max(ratios), comparative_of(metric))


def distance(value: float, usual: float) -> str:
    return f"{round(value / usual - 1, 3) + 0.0:+.1%}" if usual else ""  # adding 0.0 makes -0.0 a plain zero


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun[:-1] + 'ie' if noun.endswith('y') else noun}s"


def listed(items: Iterable[str], most: int = 4, separator: str = ", ") -> str:
    distinct = list(dict.fromkeys(filter(None, items)))
    rest = f" and {len(distinct) - most} more" if len(distinct) > most else ""
    return separator.join(map(str, distinct[:most])) + rest


def filled_table(title: str, rows: Iterable[Mapping[str, Cell]]) -> Table:
    """Without the columns that are empty."""
    records = list(rows)
    columns = list(dict.fromkeys(name for row in records for name in row))
    filled = [name for name in columns if any(row.get(name) not in (None, "") for row in records)]
    return Table(title, filled, [[row.get(name) for name in filled] for row in records])


def hardware_words(settings: Sequence[RunGroup]) -> str:
    return listed(setting.traits["device_name"] or setting.traits["system"] for setting in settings)


def energy_words(settings: Sequence[RunGroup]) -> str:
    energies = [energy for setting in settings if (energy := setting.energy)]
    if not energies:
        return "energy unknown"
    sources = listed(_NOT_MEASURED.get(energy.source, f"measured by {energy.source}") for energy in energies)
    grades = sorted({energy.quality for energy in energies}, key=severity)
    quality = f"{grades[-1]} to {grades[0]}" if len(grades) > 1 else grades[0]
    return f"energy {sources} (quality {quality})"
