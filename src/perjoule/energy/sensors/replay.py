"""A recorded power log, played back in real time. After its last row there are no readings."""

from __future__ import annotations

import collections
import time
from pathlib import Path

from perjoule.energy.channel import NO_READING, REPLAY, Channel, Reading, Target
from perjoule.energy.logs import PowerLog, Series
from perjoule.energy.plausible import power_range


class _Playhead:
    """One sensor's readings, followed as far as the time asked for."""

    def __init__(self, series: Series) -> None:
        self._points = series.readings()
        self._possible = power_range(series.channel)
        self._gap_s = max(3 * series.interval_s(), 0.5)
        self._before: tuple[float, float] | None = None
        self._after: tuple[float, float] | None = None
        self._joules = 0.0
        self._impossible: collections.deque[tuple[float, float]] = collections.deque()

    def at(self, moment: float) -> Reading:
        """Returns the reading at a moment. An impossible one is passed on as power, and stays out of the counter."""
        reading = self._between_rows(moment)
        watts = None
        while self._impossible and self._impossible[0][0] <= moment:
            watts = self._impossible.popleft()[1]
        return reading if watts is None else (watts, reading[1], 0)

    def _between_rows(self, moment: float) -> Reading:
        while self._after is None or self._after[0] <= moment:
            point = next(self._points, None)
            if point is None:
                return NO_READING
            if not self._possible.holds(point[1]):
                self._impossible.append(point)
                continue
            if self._before and self._after:
                self._joules += (self._before[1] + self._after[1]) / 2 * (self._after[0] - self._before[0])
            self._before, self._after = self._after, point
        if self._before is None or self._after[0] - self._before[0] > self._gap_s:
            return NO_READING
        (start, first), (end, last) = self._before, self._after
        watts = first + (last - first) * (moment - start) / (end - start)
        # The counter carries every row of the log, also those between two samples.
        return watts, self._joules + (first + watts) / 2 * (moment - start), 0


def replayed_channels(log: PowerLog) -> list[Channel]:
    return [channel._replace(name=f"replay:{channel.name}", kind=REPLAY, tick_s=0.0) for channel in log.channels]


class ReplaySensor:
    def __init__(self, target: Target) -> None:
        self.doubts: list[str] = []
        log = PowerLog(Path(target.argument))
        self.channels = replayed_channels(log)
        self._playheads = [_Playhead(series) for series in log.series]
        self._log_start = next(log.rows())[0]
        self._started: float | None = None

    def read(self) -> list[Reading]:
        if self._started is None:
            self._started = time.monotonic()
        moment = self._log_start + (time.monotonic() - self._started)
        return [playhead.at(moment) for playhead in self._playheads]
