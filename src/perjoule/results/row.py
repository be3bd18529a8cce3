"""The `name: value` lines that JUBE's analyser reads into a run's row."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Sequence

from perjoule.core.hostlist import compress
from perjoule.core.run_folder import OK
from perjoule.core.secrets import mask
from perjoule.core.tables import csv_cell


def lines(values: dict[str, Any]) -> str:
    """Writes a line for each value, with text quoted as a CSV cell. What is unknown gets none, and so a blank cell."""
    return "".join(f"{name}: {_cell(value)}\n" for name, value in values.items() if value not in (None, ""))


def values_of(result: dict[str, Any], energy_file: Path) -> dict[str, Any]:
    """Returns a result's cells by name."""
    energy = result["energy"]
    values = {**result.get("labels", {}), **result.get("settings", {}), "status": result.get("status")}
    values.update(result.get("metrics", {}), total_energy_wh=energy["total_wh"])
    values.update(place_and_date(result.get("hosts", ()), result.get("started") or result.get("ended")))
    if "unit" in result.get("settings", {}):  # each run has its own, and a table has one set of columns
        keys = {"work_per_second": result["description"]["rate"], "work_per_wh": result["description"]["efficiency"]}
        values.update({column: result["metrics"].get(key) for column, key in keys.items()})
    logged = []
    for name in result.get("description", {}).get("logged", ()):
        if result["metrics"].get(name) is not None:
            logged.append(f"{name}={_cell(result['metrics'][name])}")
    values["run_logged"] = " ".join(logged)
    if energy["total_wh"] is not None:
        values["total_energy_complete"] = "yes" if energy["complete"] else "no"
        # A failed run's row has no figures, and so nothing for a source or a grade to describe.
        if result.get("status", OK) == OK:
            values.update(energy_source=energy["source"], energy_quality=energy["quality"])
        values["energy_file"] = str(energy_file.resolve())
    return values


def place_and_date(hosts: Sequence[str], date: str | None) -> dict[str, Any]:
    """Returns the last two cells of every table."""
    return {"run_hosts": compress(hosts), "run_date": date}


def _cell(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.7g}" if value < 1e6 else f"{value:.0f}"
    return csv_cell(mask(" ".join(map(str, value)) if isinstance(value, (list, tuple)) else str(value)))
