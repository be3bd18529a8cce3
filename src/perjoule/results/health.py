"""The `health` of result.json: one entry for each GPU, with its host, its identity and its figures."""

from __future__ import annotations

from collections import defaultdict
from typing import Any, Sequence

from perjoule.energy.journal import WHOLE
from perjoule.energy.recording import Recording

# Beside the health metrics, an entry has these of its power sensor.
POWER, LIMIT, BUSY = "power_w", "enforced_limit_w", "busy_percent"


def health_section(recordings: Sequence[Recording], records: Sequence[dict[str, Any]] = ()) -> list[dict[str, Any]]:
    """Returns each GPU once, however many ranks read it. One that is a rank's only GPU has that rank's name for it."""
    labels = {record["rank"]: record.get("device", {}).get("label") for record in records}
    entries: dict[tuple[str, str], dict[str, Any]] = {}
    for recording in sorted(recordings, key=lambda recording: (len(recording.health), recording.rank or 0)):
        rank = recording.rank if len(recording.health) == 1 else None
        for gpu in recording.health:
            device = labels.get(rank) or f"GPU {gpu['name'].partition(':')[2]}"
            entry = {"host": recording.host, "device": device, "rank": rank, **gpu}
            entry["metrics"] = {**gpu["metrics"], **_power_figures(recording, gpu)}
            del entry["name"]
            entries.setdefault((recording.host, gpu["uuid"]), entry)
    by_host = defaultdict(list)
    for entry in entries.values():
        by_host[entry["host"]].append(entry)
    for gpus in by_host.values():
        if len({gpu["device"] for gpu in gpus}) < len(gpus):  # under a cgroup, every task's only GPU is 0
            for number, gpu in enumerate(sorted(gpus, key=lambda gpu: gpu["pci_address"] or "")):
                gpu["device"] = f"GPU {number}"
    return list(entries.values())


def _power_figures(recording: Recording, gpu: dict[str, Any]) -> dict[str, float]:
    channel = next((channel for channel in recording.channels if channel.name == gpu["channel"]), None)
    if channel is None:
        return {}
    window = recording.windows.get(recording.main_window) or recording.windows[WHOLE]
    figure = window.figures[channel.name]
    figures = {LIMIT: (channel.facts or {}).get(LIMIT), BUSY: figure.busy_percent}
    # An MI250's first die reports the power of both.
    if figure.joules and figure.complete and window.seconds and gpu["name"] == channel.name:
        figures[POWER] = figure.joules / window.seconds
    return {key: round(value, 3) for key, value in figures.items() if value is not None}
