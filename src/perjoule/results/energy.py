"""A run's energy: the part of result.json, and CARAML's combined table."""

from __future__ import annotations

from collections import defaultdict
from typing import Any, Iterable

from perjoule.core.tables import csv_text
from perjoule.energy.overlaps import Entry
from perjoule.energy.quality import POOR, Reason, worst_grade
from perjoule.energy.totals import Total, add_up
from perjoule.results.sources import Loaded


def _watt_hours(joules: float | None) -> float | None:
    return None if joules is None else joules / 3600


def total_of(loaded: Loaded, window: str | None = None, devices: int | None = None) -> Total:
    total = add_up(loaded.recordings, window, devices)
    holes = list(loaded.holes)
    if loaded.missing_ranks:
        holes.insert(0, f"no energy file for rank {ranges(loaded.missing_ranks)}")
    reasons = [*(Reason(POOR, hole) for hole in holes), *total.reasons]
    return total._replace(complete=total.complete and not holes, reasons=reasons)


def ranges(numbers: Iterable[int]) -> str:
    """Writes ascending numbers as `2, 5-7`."""
    runs: list[list[int]] = []
    for number in numbers:
        if runs and number == runs[-1][1] + 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return ", ".join(str(low) if low == high else f"{low}-{high}" for low, high in runs)


def _sums(pairs: Iterable[tuple[str, Entry]]) -> dict[str, float]:
    sums: dict[str, float] = defaultdict(float)
    for key, entry in pairs:
        if entry.figure.joules is not None:
            sums[key] += entry.figure.joules / 3600
    return dict(sums)


def _sensor(entry: Entry, counted: bool) -> dict[str, Any]:
    channel, figure = entry.channel, entry.figure
    return {
        "host": entry.host,
        "channel": channel.name,
        "device": channel.device,
        "scope": channel.scope,
        "kind": channel.kind,
        "counted": counted,
        "energy_wh": _watt_hours(figure.joules),
        "basis": figure.basis,
        "integral_wh": _watt_hours(figure.integral_j),
        "counter_wh": _watt_hours(figure.counter_j),
        "samples": figure.samples,
        "throttled_s": figure.throttled_s,
        "power_capped_s": figure.power_capped_s,
        "busy_percent": figure.busy_percent,
        "complete": figure.complete,
        "quality": worst_grade(reason.grade for reason in figure.reasons),
        "reasons": [reason.text for reason in figure.reasons],
        **{name: value for name, value in (channel.facts or {}).items() if name != "only_if_read"},
    }


def energy_section(loaded: Loaded, total: Total) -> dict[str, Any]:
    notes = list(loaded.notes)
    if total.duplicates:
        keyed = "device id" if all(r.has_ids for r in loaded.recordings) else "node name and column"
        notes.append(
            f"{total.duplicates} readings repeat a sensor, going by {keyed}: "
            "the largest was kept and its duplicates are blank"
        )
    names: dict[str, None] = {}
    not_read: set[str] = set()
    for recording in loaded.recordings:
        names.update(dict.fromkeys(recording.windows))
        not_read.update(recording.unused)
    phases = {}
    for name in names:
        phase = total_of(loaded, name)
        phases[name] = {
            "energy_wh": _watt_hours(phase.joules),
            "complete": phase.complete,
            "quality": phase.quality,
        }
    return {
        "window": loaded.recordings[0].main_window if loaded.recordings else None,
        "total_wh": _watt_hours(total.joules),
        "complete": total.complete,
        "source": total.source,
        "quality": total.quality,
        "reasons": [reason.text for reason in total.reasons],
        "reason_codes": sorted({reason.code for reason in total.reasons if reason.code}),
        "notes": notes,
        "missing_ranks": loaded.missing_ranks,
        "by_node_wh": _sums((entry.host, entry) for entry in total.counted),
        "by_phase": phases,
        "sensors": [_sensor(e, True) for e in total.counted] + [_sensor(e, False) for e in total.apart],
        "sensors_not_read": sorted(not_read),
    }


def combined_table(loaded: Loaded, total: Total) -> str:
    """Returns a row per rank and a column per channel, in Wh. Its cells add up to the total."""
    cells = {(entry.source, entry.channel.name): _watt_hours(entry.figure.joules) for entry in total.counted}
    # Every rank has its own estimate, and a column for each would make the table grow as ranks squared.
    column_of = {name: "estimate:0" if name.startswith("estimate:") else name for _, name in cells}
    columns = list(dict.fromkeys(column_of.values()))
    rows: dict[int, dict[str, float | None]] = defaultdict(dict)
    for (source, name), value in cells.items():
        rows[source][column_of[name]] = value

    table: list[list[object]] = [["", "nodename", "rank", *columns]]
    order = sorted(range(len(loaded.recordings)), key=lambda source: loaded.recordings[source].rank or 0)
    for number, source in enumerate(order):
        recording = loaded.recordings[source]
        rank = number if recording.rank is None else recording.rank
        table.append([number, recording.host, rank, *map(rows[source].get, columns)])
    return csv_text(table)
