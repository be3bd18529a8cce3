"""Adding recordings up: each physical sensor once, and nested scopes never."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple, Sequence

from perjoule.energy.channel import ESTIMATED, MEASURED, REPLAY, Channel
from perjoule.energy.coverage import left_out, shared_hardware
from perjoule.energy.overlaps import Entry, without_overlaps
from perjoule.energy.quality import FAIR, GOOD, POOR, Figure, Reason, shared_device, worst_grade
from perjoule.energy.recording import Recording
from perjoule.energy.scopes import INSIDE

_KINDS = (MEASURED, REPLAY, ESTIMATED)
_METHOD_ORDER = ("gh", "rapl", "pynvml", "pm_counters")  # where two report one host scope, the first that is there
_ACCELERATORS = ("gpu", "ipu")


class Total(NamedTuple):
    joules: float | None
    complete: bool
    counted: list[Entry]
    apart: list[Entry]  # nested in the counted ones, or outside the figure's scope
    duplicates: int
    reasons: list[Reason]

    @property
    def quality(self) -> str | None:
        return None if self.joules is None else worst_grade(reason.grade for reason in self.reasons)

    @property
    def source(self) -> str | None:
        """`estimated`, `replay`, or the methods with their scopes, such as `pynvml:gpu`."""
        channels = [entry.channel for entry in self.counted if entry.figure.joules is not None]
        labels = {f"{c.method}:{c.scope}" if c.kind == MEASURED else c.kind for c in channels}
        return "+".join(sorted(labels)) or None


def add_up(recordings: Sequence[Recording], window: str | None = None, devices: int | None = None) -> Total:
    """Returns the total of a window, by default each recording's main one. `devices`: accelerators the run used."""
    entries, duplicates, reasons = _each_sensor_once(recordings, window)
    kinds = {entry.channel.kind for entry in entries if entry.channel.counted}
    kind = min(kinds, key=_KINDS.index, default=None)
    by_host: dict[str, list[Entry]] = defaultdict(list)
    for entry in entries:
        if entry.channel.counted and entry.channel.kind == kind:
            by_host[entry.host].append(entry)
    counted: list[Entry] = []
    holes: list[str] = []
    for recording in recordings:
        holes += [f"{recording.host}: {text}" for text in recording.missing]
    for on_host in by_host.values():
        kept, notes, unsure = without_overlaps(_outermost(on_host))
        counted += kept
        reasons += [Reason(FAIR, text) for text in notes]
        holes += unsure
    chosen = set(map(id, counted))

    holes += left_out(recordings, counted)
    unmeasured = dict.fromkeys(r.host for r in recordings if kind and r.host not in by_host)
    holes += [f"{host}: no sensor of the same kind as the others'" for host in unmeasured]
    holes += [_name(e) + " covers only a part of the window, or none" for e in counted if not e.figure.complete]
    for recording in recordings:
        figures = recording.windows.get(window or recording.main_window)
        if figures and figures.cut_short:
            who = recording.host if recording.rank is None else f"rank {recording.rank}"
            holes.append(f"{who}: the window was cut short")
    covered = sum(entry.channel.covers for entry in counted if _counts_devices(entry.channel))
    if devices and covered and kind == MEASURED and covered != devices:
        mismatch = f"the run used {devices} devices, and the sensors that were read cover {covered}"
        if covered < devices:
            holes.append(mismatch)
        else:
            reasons.append(shared_device(mismatch))
    reasons += map(shared_device, shared_hardware(recordings, entries, counted, devices))
    if len({_scopes(on_host) for on_host in by_host.values()}) > 1:
        reasons.append(Reason(POOR, "the nodes' sensors cover different scopes"))

    reasons += [Reason(POOR, text) for text in holes]
    for recording in recordings:
        reasons += [Reason(POOR, f"{recording.host}: {text}") for text in recording.doubts]
    reasons += _grouped(counted) + _errors(recordings)
    values = [entry.figure.joules for entry in counted if entry.figure.joules is not None]
    apart = [entry for entry in entries if id(entry) not in chosen]
    complete = bool(values) and not holes
    return Total(sum(values) if values else None, complete, counted, apart, duplicates, list(dict.fromkeys(reasons)))


def _scopes(entries: Sequence[Entry]) -> frozenset[str]:
    return frozenset(entry.channel.scope for entry in entries)


def _counts_devices(channel: Channel) -> bool:
    """Whether a channel is an accelerator's. An MI300A's one sensor has the scope of a module."""
    return channel.scope in _ACCELERATORS or channel.method == "rocm"


def _name(entry: Entry) -> str:
    return f"{entry.host} {entry.channel.name}"


def _each_sensor_once(recordings: Sequence[Recording], name: str | None) -> tuple[list[Entry], int, list[Reason]]:
    """Keeps the largest whole one of several readings of one sensor, since its window is the widest."""
    kept: dict[tuple[str, ...], Entry] = {}
    reasons: list[Reason] = []
    duplicates = 0
    for source, recording in enumerate(recordings):
        window = recording.windows.get(name or recording.main_window)
        reasons += window.reasons if window else ()
        for channel in recording.channels:
            figure = window.figures[channel.name] if window else Figure(None, complete=False)
            if figure.joules is None and (channel.facts or {}).get("only_if_read"):
                continue
            entry = Entry(source, recording.host, channel, figure)
            key = (recording.host, channel.method, channel.device, channel.scope)
            duplicates += key in kept
            if key not in kept or _merit(entry) > _merit(kept[key]):
                kept[key] = entry
    if any(not recording.has_ids for recording in recordings) and len(recordings) > 1:
        text = "the files have no device ids, so sensors were told apart by node name and column"
        reasons.append(Reason(FAIR, text))
    return list(kept.values()), duplicates, reasons


def _merit(entry: Entry) -> tuple[bool, float]:
    return entry.figure.complete, -1.0 if entry.figure.joules is None else entry.figure.joules


def _outermost(entries: list[Entry]) -> list[Entry]:
    present = {entry.channel.scope for entry in entries}
    hidden = set().union(*(INSIDE.get(scope, ()) for scope in present))
    outer = [entry for entry in entries if entry.channel.scope not in hidden]
    preferred: dict[str, str] = {}
    for method in _METHOD_ORDER:
        for entry in outer:
            if entry.channel.method == method and entry.channel.scope not in _ACCELERATORS:
                preferred.setdefault(entry.channel.scope, method)
    return [e for e in outer if preferred.get(e.channel.scope, e.channel.method) == e.channel.method]


def _grouped(counted: list[Entry]) -> list[Reason]:
    """Returns the sensors' own reasons, each with the first few sensors that have it."""
    names: dict[Reason, list[str]] = defaultdict(list)
    for entry in counted:
        for reason in entry.figure.reasons:
            names[reason].append(_name(entry))
    grouped = []
    for reason, sensors in names.items():
        who = "" if len(sensors) == len(counted) else f"{_some(sensors)}: "
        grouped.append(reason._replace(text=who + reason.text))
    return grouped


def _errors(recordings: Sequence[Recording]) -> list[Reason]:
    """Returns the sensors' errors as reasons that lower no grade: what an error cost has a reason of its own."""
    hosts: dict[str, dict[str, None]] = defaultdict(dict)
    for recording in recordings:
        for text in recording.errors:
            hosts[text][recording.host] = None
    return [Reason(GOOD, f"{_some(list(names))}: {text}") for text, names in hosts.items()]


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:4]) + (f" and {len(names) - 4} more" if len(names) > 4 else "")
