"""Figures, hardware and energy sources in words."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from perjoule.analysis.repeats import RunGroup
from perjoule.analysis.run import SMALLEST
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
