"""Power logs that other tools wrote: nvidia-smi, amd-smi, jpwr (and CARAML), Zeus, or any CSV with units."""

from __future__ import annotations

import copy
import heapq
import itertools
import math
import re
from collections import defaultdict
from pathlib import Path
from typing import Iterator, List, Optional, Tuple

from perjoule.core.errors import InputError
from perjoule.core.tables import find_table
from perjoule.energy.channel import Channel
from perjoule.energy.logs.columns import Ids, is_log_header, named_channel
from perjoule.energy.logs.devices import Series, each_sensor_once, series_of
from perjoule.energy.logs.reader import Reader
from perjoule.energy.plausible import with_faults

__all__ = ["PowerLog", "Series", "is_log_header", "named_channel"]

Row = Tuple[float, List[Optional[float]]]


class PowerLog:
    """A whole log, read once. `FILE@SECONDS` gives the interval of one that has no times."""

    def __init__(self, path: Path) -> None:
        timed = None if path.exists() else re.fullmatch(r"(.+)@(\d*\.?\d+)s?", path.name)
        self.path = path.with_name(timed[1]) if timed else path
        table = find_table(self.path, is_log_header)
        if table is None:
            raise InputError(
                f"{self.path} is not a power log: no header with a time and a power column was found. Give a log "
                "from nvidia-smi, amd-smi, jpwr or Zeus with its header, or an unpacked CSV file with the columns "
                "`Time (s)` and `Power (W)`."
            )
        reader = Reader(table, float(timed[2]) if timed else None)
        if all(len(track.times) < 2 for track in reader.tracks.values()):
            remedy = "Remove the column that numbers its rows." if len(reader.tracks) > 64 else "Record for longer."
            raise InputError(f"{self.path} has fewer than two samples of each device. {remedy}")
        self.cut_line = reader.cut_line
        self._by_rank = series_of(reader)
        series = each_sensor_once(reader, self._by_rank)
        if len({one.ids.host for one in series}) > 1:
            series = [_on_its_host(one) for one in series]
        self._hold(_named_apart(series) + _lost(series, reader.lost_at))

    def _hold(self, series: list[Series]) -> None:
        self.series = [one._replace(channel=with_faults(one.channel, one.watts, one.unit_w)) for one in series]
        self.channels = [one.channel for one in self.series]
        self.labels = {"nodename": series[0].ids.host, "rank": series[0].ids.rank}

    def by_rank(self) -> list[PowerLog]:
        """A log for each host and rank, as if each had written its own."""
        owned: dict[tuple[str, str], list[Series]] = defaultdict(list)
        for series in self._by_rank:
            owned[series.ids.host, series.ids.rank].append(series)
        parts = [copy.copy(self) for _ in owned]
        for part, own in zip(parts, owned.values()):
            part._hold(_named_apart(own))
        return parts

    def rows(self) -> Iterator[Row]:
        """(seconds, watts per channel), in order of time."""
        points = (zip(one.times, itertools.repeat(at), one.watts) for at, one in enumerate(self.series))
        for moment, readings in itertools.groupby(heapq.merge(*points), key=lambda point: point[0]):
            row: list[float | None] = [None] * len(self.series)
            for _, at, watts in readings:
                if row[at] is not None:  # a coarse clock gave two readings one time
                    yield moment, row
                    row = [None] * len(self.series)
                row[at] = None if math.isnan(watts) else watts
            yield moment, row


def _on_its_host(series: Series) -> Series:
    channel, host = series.channel, "@" + series.ids.host
    return series._replace(channel=channel._replace(name=channel.name + host, device=channel.device + host))


def _named_apart(series: list[Series]) -> list[Series]:
    """Two GPUs that are both `pynvml:0` differ by UUID, and each needs a column of its own."""
    if len({one.channel.name for one in series}) == len(series):
        return series
    return [one._replace(channel=one.channel._replace(name=f"{one.channel.name}@{one.ids.uuid}")) for one in series]


def _lost(series: list[Series], lost_at: float | None) -> list[Series]:
    """A GPU with no readings, if nvidia-smi complains to the end and no known GPU's rows stop early."""
    late = max(one.times[-1] for one in series) - 1.5 * max(series, key=lambda one: len(one.times)).interval_s()
    if lost_at is None or lost_at < late or any(one.times[-1] < late for one in series):
        return []
    return [Series(Channel("gpu:lost", "gpu:lost", "gpu"), Ids(), (), ())]
