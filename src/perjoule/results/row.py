"""The `name: value` lines that JUBE's analyser reads into a run's row."""

from __future__ import annotations

from typing import Any, Sequence

from perjoule.core.hostlist import compress
from perjoule.core.secrets import mask
from perjoule.core.tables import csv_cell


def lines(values: dict[str, Any]) -> str:
    """Writes a line for each value, with text quoted as a CSV cell. What is unknown gets none, and so a blank cell."""
    return "".join(f"{name}: {_cell(value)}\n" for name, value in values.items() if value not in (None, ""))


def place_and_date(hosts: Sequence[str], date: str | None) -> dict[str, Any]:
    """Returns the last two cells of every table."""
    return {"run_hosts": compress(hosts), "run_date": date}


def _cell(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.7g}" if value < 1e6 else f"{value:.0f}"
    return csv_cell(mask(" ".join(map(str, value)) if isinstance(value, (list, tuple)) else str(value)))
