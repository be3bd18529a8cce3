"""From a log's tracks to its sensors: which rows are one device's."""

from __future__ import annotations

import heapq
import math
import re
import statistics
from array import array
from collections import Counter, defaultdict
from typing import Iterator, NamedTuple, Sequence

from perjoule.core.errors import InputError
from perjoule.energy.channel import Channel
from perjoule.energy.logs import mixing
from perjoule.energy.logs.columns import Ids, PowerColumn
from perjoule.energy.logs.parts import parts_of
from perjoule.energy.logs.reader import LogSeries, Reader

_REAL_UUID = re.compile(r"(GPU-)?[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_RANKS_AGREE = 1.1


class Series(NamedTuple):
    """One sensor's readings, in order of time."""

    channel: Channel
    ids: Ids
    times: Sequence[float]
    watts: Sequence[float]  # NaN where there is no reading
    unit_w: float = 1.0  # the unit of its cells

    def readings(self) -> Iterator[tuple[float, float]]:
        return ((moment, watts) for moment, watts in zip(self.times, self.watts) if not math.isnan(watts))

    def interval_s(self) -> float:
        """The upper quartile of its first steps, since jpwr writes its rows in pairs."""
        steps = sorted(after - before for before, after in zip(self.times, self.times[1:1000]))
        return steps[len(steps) * 3 // 4] if steps else 0.0


def series_of(reader: Reader) -> list[Series]:
    """One for each track and column. Ranks that read the same sensor still have one each."""
    parts = parts_of(reader)
    first = [column for track, column in parts if track is parts[0][0]]
    by_rank = (first[0].preference is not None or len(first) == 1) and first[0].scope in (None, "gpu", "ipu")
    totals = {track.ids.host for track, column in parts if column.scope == "node"}
    series = []
    numbers: dict[tuple[str, str], dict[object, int]] = defaultdict(dict)
    for track, column in parts:
        if column.at in reader.faults:
            raise reader.faults[column.at]
        _refuse_mixed(reader, track, column)
        known = numbers[track.ids.host, column.scope or "gpu"]
        sensor = (_device(track.ids, by_rank), column.at if column.preference is None else None)
        channel = _channel(track, column, known.setdefault(sensor, len(known)))
        if track.ids.host in totals and not column.channel and column.scope in (None, "ipu"):
            channel = channel._replace(counted=False)  # the other scopes are known to lie inside a node
        series.append(Series(channel, track.ids, track.times, track.watts[column.at], column.watts))
    amd = any(column.is_amd for _, column in parts)
    return [_unless_second_die(one, before) for one, before in zip(series, [None, *series])] if amd else series


def _channel(track: LogSeries, column: PowerColumn, number: int) -> Channel:
    """A column that does not say what it measures may be a whole rack's, so a GPU's bounds do not hold for it."""
    name, ids = f"{column.scope or 'gpu'}:{number}", track.ids
    channel = column.channel or Channel(name, name, column.scope or "meter")
    facts = {"model": ids.name, "enforced_limit_w": track.limit_w if channel.scope in ("gpu", "meter") else None}
    return channel._replace(
        device=" ".join(filter(None, (ids.uuid or ids.bus, channel.device))),
        facts={name: value for name, value in facts.items() if value} or None,
    )


def _unless_second_die(series: Series, before: Series | None) -> Series:
    """On an MI250, the even die reports both, and the odd one 0 W."""
    number = series.ids.index or series.channel.name
    if before and number[-1] in "13579" and any(before.watts) and all(watts == 0 for watts in series.watts):
        return series._replace(channel=series.channel._replace(counted=False))
    return series


def _device(ids: Ids, by_rank: bool) -> tuple[str, ...]:
    """A rank tells devices apart only where nothing else does, and each row is of one accelerator."""
    if _REAL_UUID.fullmatch(ids.uuid):
        return (ids.uuid,)
    return ids[1:] if by_rank and not any(ids[2:-1]) else ids[2:]


def _refuse_mixed(reader: Reader, track: LogSeries, column: PowerColumn) -> None:
    ids, layout = track.ids, reader.layout
    if _REAL_UUID.fullmatch(ids.uuid) and not track.backwards_at:
        return  # two loggers, perhaps, but one GPU
    numbered = layout.is_jpwr or any((ids.uuid, ids.bus, ids.index))
    if not numbered:
        add = "`index` or `uuid`"
    elif ids.host:
        add = "`uuid`"
    else:
        add = "`hostname`"
    if track.backwards_at:
        raise InputError(
            f"{reader.path}, line {track.backwards_at}: time goes backwards. Sort the rows, or split the file there. "
            f"If the clock was put back, add the zone to the times. If it holds several devices, add a column {add}."
        )
    if _seems_mixed(reader, track, column, numbered):
        remedy = f"Add a column {add}, as in --query-gpu=timestamp,uuid,power.draw."
        if not numbered:
            remedy += " If it is one device, give it `index` 0 in every row."
        raise InputError(
            f"{reader.path} seems to mix several GPUs or hosts that its columns do not tell apart, or its times lost "
            f"their fractions. {remedy}"
        )


def _seems_mixed(reader: Reader, track: LogSeries, column: PowerColumn, numbered: bool) -> bool:
    layout = reader.layout
    if mixing.in_a_quarter(track.times, mixing.has_repeated_times):
        return True
    if layout.is_jpwr:  # its own rows come in pairs
        return track.repeated_numbers > len(track.times) / 4
    if mixing.in_a_quarter(track.times, mixing.has_uneven_times):
        return True
    if numbered or (not layout.is_tool and (track.ids.serial or track.ids.name)):
        return False
    jumping = 0.45 if layout.is_tool else 0.6  # a meter can follow a load that changes every other sample
    return mixing.in_a_quarter(track.watts[column.at], lambda watts: mixing.has_alternating_power(watts, jumping))


def _merged(same: list[Series]) -> Series:
    if len(same) == 1:
        return same[0]
    times, watts = array("d"), array("d")
    for moment, value in heapq.merge(*(zip(one.times, one.watts) for one in same), key=lambda pair: pair[0]):
        times.append(moment)
        watts.append(value)
    return same[0]._replace(times=times, watts=watts)


def each_sensor_once(reader: Reader, found: list[Series]) -> list[Series]:
    """Ranks on one host that list the same devices read the same sensors, unless the log speaks against that."""
    by_sensor: dict[tuple[str, str], list[Series]] = defaultdict(list)
    for series in found:
        by_sensor[series.ids.host, series.channel.device].append(series)
    accelerators = Counter(host for (host, _), same in by_sensor.items() if same[0].channel.scope in ("gpu", "ipu"))
    for (host, _), same in by_sensor.items():
        ids, channel = same[0].ids, same[0].channel
        if len(same) == 1 or ids.uuid or (host and (ids.bus or channel.scope not in ("gpu", "ipu"))):
            continue
        if not host or len(same) > accelerators[host] or not _agree(same):
            raise InputError(
                f"{reader.path}: ranks {ids.rank} and {same[1].ids.rank} both have {channel.name}, which may be one "
                f"device or two. Add a column {'`uuid`' if host else '`hostname`'}, or keep one rank's rows."
            )
    return [_merged(same) for same in by_sensor.values()]


def _agree(same: list[Series]) -> bool:
    """Whether their mean power is alike while all of them read."""
    start, end = max(one.times[0] for one in same), min(one.times[-1] for one in same)
    means = []
    for series in same:
        shared = [watts for moment, watts in series.readings() if start <= moment <= end]
        if shared:
            means.append(statistics.fmean(shared))
    return not means or max(means) <= _RANKS_AGREE * min(means)
