"""Which of a log's columns and rows measure different hardware, and which lie inside others."""

from __future__ import annotations

import bisect
import math
import re
from collections import defaultdict

from perjoule.core.errors import InputError
from perjoule.energy.logs.columns import TOTALS, Ids, PowerColumn, scope_of, stem_of
from perjoule.energy.logs.reader import LogSeries, Reader

_USABLE = 0.9  # of the readings in the fullest of a tool's columns
_REPEATED = 0.9  # of a host's readings are the same in each of its devices' rows
_SUMMARIES = TOTALS | {"avg", "average", "mean", "median", "min", "max"}
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def _filled(track: LogSeries, column: PowerColumn) -> int:
    return sum(watts > 0 for watts in track.watts[column.at])


def _best(track: LogSeries, columns: list[PowerColumn]) -> PowerColumn:
    filled = [_filled(track, column) for column in columns]
    return next(column for column, count in zip(columns, filled) if count >= _USABLE * max(filled))


def parts_of(reader: Reader) -> list[tuple[LogSeries, PowerColumn]]:
    """The columns to read in each track, with the scopes that the titles or the rows' labels give them."""
    columns, of_host = _counted_columns(reader)
    is_tool = columns[0].preference is not None
    by_host: dict[str, list[LogSeries]] = defaultdict(list)
    for track in reader.tracks.values():
        by_host[track.ids.host].append(track)
    summaries = [host for host in by_host if host.lower() in _SUMMARIES]
    if len(by_host) > 1 and summaries:
        raise InputError(f"{reader.path}: the rows of {summaries[0]!r} repeat the other hosts' power. Remove them.")
    scopes: dict[Ids, str] = {}
    for tracks in by_host.values():
        scopes.update(_row_scopes(reader, tracks, is_tool or len(columns) == 1))
    parts = []
    for track in reader.tracks.values():
        chosen = [_best(track, columns)] if is_tool else columns
        for column in chosen:
            parts.append((track, column._replace(scope=scopes.get(track.ids, column.scope))))
    for tracks in by_host.values():
        for column in of_host:
            parts.append((_host_track(reader, tracks, column), column))
    return parts


def _counted_columns(reader: Reader) -> tuple[list[PowerColumn], list[PowerColumn]]:
    """Those of a row's own device, a tool's best first, and those of the hardware that the rows have in common."""
    layout = reader.layout
    if layout.is_jpwr:
        return layout.powers, []
    filled = []
    for column in layout.powers:
        if column.at in reader.faults or any(_filled(track, column) for track in reader.tracks.values()):
            filled.append(column)
    own = [column for column in filled or layout.powers if column.preference is not None]
    if own and not any(c.stem == own[0].stem for c in filled if c.preference is None):
        of_host = [column for column in filled if column.scope in ("cpu", "node")]
        _refuse_overlap(reader, "columns", {c.stem: (c.title, c.scope) for c in of_host})
        return sorted(own, key=lambda column: column.preference or 0), of_host
    # An empty `GPU 1 (W)` beside `GPU 0 (W)` is a device with no readings, and stays.
    stems = {column.stem for column in filled or layout.powers[:1]}
    columns = [column._replace(preference=None) for column in layout.powers if column.stem in stems]
    own = [column for column in columns if column.scope in (None, "gpu", "ipu")]
    by_row = bool(own and layout.ids.keys() - {"host", "rank"})
    if by_row and len(own) == 1 and layout.lists_gpus:
        own = [own[0]._replace(scope=own[0].scope or "gpu")]
        columns = [own[0] if column.at == own[0].at else column for column in columns]
    kinds = {column.stem: (column.title, column.scope) for column in columns}
    if {column.scope for column in columns} == {"gpu", "dram"}:  # the memory may be the GPU's own
        kinds.update({c.stem: (c.title, None) for c in columns if c.scope == "dram" and "ram" not in c.stem})
    _refuse_overlap(reader, "columns", kinds)
    return (own, [column for column in columns if column not in own]) if by_row else (columns, [])


def _refuse_overlap(reader: Reader, what: str, kinds: dict[str, tuple[str, str | None]]) -> None:
    """`kinds`: a name and a scope for each stem. They must plainly be different parts, or lie inside one another."""
    scopes = [scope for _, scope in kinds.values()]
    if len(scopes) > 1 and (None in scopes or len(set(scopes)) < len(scopes)):
        names = ", ".join(repr(name) for name, _ in list(kinds.values())[:4])
        examples = "`GPU 0 (W)`, `GPU 1 (W)` and `CPU (W)`" if what == "columns" else "`gpu0`, `gpu1` and `cpu`"
        raise InputError(
            f"{reader.path}: the {what} {names} may measure the same hardware twice. Keep one, or name each "
            f"after its device, as in {examples}."
        )


def _row_scopes(reader: Reader, tracks: list[LogSeries], one_column: bool) -> dict[Ids, str]:
    """Labels such as `gpu0`, `cpu` and `total` on one host are read as column titles are."""
    labels, scopes = {}, {}
    for ids in (track.ids for track in tracks):
        name = "" if reader.layout.is_tool else ids.name
        label = labels[ids] = " ".join(filter(None, (ids.index, ids.serial, name)))
        scopes[ids] = scope_of(label.lower())
    stems = {ids: stem_of(_UUID.sub("", label.lower())) for ids, label in labels.items()}
    summarised = any(_SUMMARIES.intersection(stem.split()) for stem in stems.values())
    if len(set(stems.values())) < 2 or not (summarised or any(scopes.values())):
        return {}
    kinds = {stem: (labels[ids], scopes[ids] if one_column else None) for ids, stem in stems.items()}
    # Devices that are only numbered lie inside a total, whatever they are.
    if not (one_column and len(kinds) == 2 and "" in kinds and TOTALS.intersection(kinds)):
        _refuse_overlap(reader, "rows of", kinds)
    return {ids: scope for ids, scope in scopes.items() if scope}


def _host_track(reader: Reader, tracks: list[LogSeries], column: PowerColumn) -> LogSeries:
    """One of the tracks that all repeat the host's readings, or leave them blank."""
    fullest = max(tracks, key=lambda track: _filled(track, column))
    known = fullest.watts[column.at]
    for track in tracks:
        readings = zip(track.times, track.watts[column.at])
        places = [(bisect.bisect_left(fullest.times, at), watts) for at, watts in readings if not math.isnan(watts)]
        if sum(watts in known[max(at - 1, 0) : at + 1] for at, watts in places) < _REPEATED * len(places):
            raise InputError(
                f"{reader.path}: column {column.title!r} differs between the devices of one host, so it may be one "
                "sensor or one for each. Remove it, or give each sensor its own column, as in `CPU 0 (W)`."
            )
    return fullest
