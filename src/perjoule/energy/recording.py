"""What one process measured, window by window, and the two files that hold it."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Mapping, NamedTuple, Sequence

from perjoule.core.errors import InputError
from perjoule.core.files import read_record, write_record, write_text
from perjoule.core.migrations import upgrade_energy_summary, upgrade_reason
from perjoule.core.tables import csv_cell
from perjoule.energy.channel import Channel
from perjoule.energy.files import EnergyFiles
from perjoule.energy.quality import Figure, Reason


class Window(NamedTuple):
    start: float | None  # Unix time
    seconds: float | None
    figures: dict[str, Figure]  # by channel name
    reasons: tuple[Reason, ...] = ()
    cut_short: bool = False  # it was never ended, and stops where the samples do


class Extent(NamedTuple):
    """How large the measured job is. None: its launcher does not say."""

    nodes: int | None = None
    ranks_here: int | None = None
    world_known: bool = True
    devices_chosen: bool = False  # a variable such as CUDA_VISIBLE_DEVICES may hide other ranks' devices


class Recording(NamedTuple):
    host: str
    rank: int | None
    world: int | None
    main_window: str
    channels: list[Channel]
    windows: dict[str, Window]
    peers: Sequence[int] | None = None  # the ranks that measure, where not all of the world do
    missing: Sequence[str] = ()  # sensors that should have counted and could not be opened
    doubts: Sequence[str] = ()
    unused: Sequence[str] = ()
    recovered: bool = False  # its process never stopped the collector
    has_ids: bool = True
    errors: Sequence[str] = ()  # the first of each kind, in the sensor's own words
    extent: Extent | None = None
    health: Sequence[dict[str, Any]] = ()  # of each GPU


def write_recording(recording: Recording, files: EnergyFiles) -> None:
    windows = {}
    for name, window in recording.windows.items():
        figures = {channel: figure._asdict() for channel, figure in window.figures.items()}
        windows[name] = {**window._asdict(), "figures": figures}
    channels = [channel._asdict() for channel in recording.channels]
    nested = {"channels": channels, "windows": windows, "extent": recording.extent and recording.extent._asdict()}
    write_record(files.summary, "energy-summary", {**recording._asdict(), **nested})

    write_energy_table(files, recording.host, watt_hours(recording, recording.main_window))


def write_energy_table(files: EnergyFiles, host: str, values: Mapping[str, float | None]) -> None:
    rows: list[tuple[str, Any]] = [("", 0), *values.items()]
    if files.rank is not None:
        rows += [("nodename", csv_cell(host)), ("rank", files.rank)]
    write_text(files.energy, "".join(f"{csv_cell(name)},{'' if v is None else v}\n" for name, v in rows))


def watt_hours(recording: Recording, window: str) -> dict[str, float | None]:
    """Returns each channel's energy, or None unless samples cover the whole window: a table has no room for caveats."""
    found = recording.windows.get(window)
    figures = found.figures if found and not found.cut_short else {}
    known = {name: f.joules / 3600 for name, f in figures.items() if f.joules is not None and f.complete}
    return {channel.name: known.get(channel.name) for channel in recording.channels}


def read_summary(path: Path) -> Recording:
    record = read_record(path, "energy-summary")
    try:
        record = upgrade_energy_summary(record)
        fields = {name: record[name] for name in Recording._fields}
        fields["extent"] = record["extent"] and Extent(**record["extent"])
        fields["channels"] = [Channel(**channel) for channel in record["channels"]]
        fields["windows"] = {name: _window(window) for name, window in record["windows"].items()}
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is damaged ({error!r}). Remove it, and the journal is used instead.") from None
    return Recording(**fields)


def _reasons(stored: dict[str, Any]) -> tuple[Reason, ...]:
    return tuple(Reason(*upgrade_reason(fields)) for fields in stored["reasons"])


def _window(stored: dict[str, Any]) -> Window:
    figures = {name: Figure(**{**figure, "reasons": _reasons(figure)}) for name, figure in stored["figures"].items()}
    return Window(stored["start"], stored["seconds"], figures, _reasons(stored), stored["cut_short"])
