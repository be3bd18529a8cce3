"""Running totals of one channel, noted at given moments. Memory grows with the moments, not the samples."""

from __future__ import annotations

import bisect
import math
from typing import NamedTuple, Sequence

from perjoule.energy.channel import BUSY_SHIFT, POWER_CAPPED, SHARED, THROTTLED, Channel
from perjoule.energy.plausible import COUNTER_LAG_S, PowerRange

# Power may hold one value for a while, but a counter moves several times a second.
_POWER_STUCK_AFTER_S, _COUNTER_STUCK_AFTER_S = 5.0, 1.0
# A BMC or a PDU may renew its value only every 10 or 20 s, and can give the same one twice.
_METER_STUCK_AFTER_S, _METER_SCOPES = 30.0, ("node", "meter")
# Added to a reading's state here. `_STATES` is in the order of Tally's fields.
_GAP, _STUCK, _JUMPED, _HELD = 256, 512, 1024, 2048
_STATES = (_GAP, _STUCK, _JUMPED, THROTTLED, POWER_CAPPED, SHARED, _HELD)


class Tally(NamedTuple):
    """Totals since the first sample. The difference of two describes the window between them."""

    seconds: float = 0.0  # between samples: none before the first or after the last
    joules: float = 0.0
    samples: float = 0.0
    changes: float = 0.0  # samples whose power differs from the one before
    gap_s: float = 0.0  # bridged by a straight line
    stuck_s: float = 0.0  # the value had stopped changing
    jumped_s: float = 0.0  # the counter made a step that cannot be real
    throttled_s: float = 0.0
    power_capped_s: float = 0.0
    shared_s: float = 0.0
    held_s: float = 0.0  # the power had been the same for longer than a device's own sensor keeps one
    busy_s: float = 0.0  # the device ran a kernel
    busy_known_s: float = 0.0


class _RunningTally:
    def __init__(self, moments: Sequence[float], gap_s: float) -> None:
        self._moments = [*moments, math.inf]
        self._gap_s = gap_s
        self._totals = [0.0] * len(Tally._fields)
        self._noted: list[Tally] = []
        self._last: tuple[float, float] | None = None
        self._changed = 0.0

    def _advance(self, start: float, end: float, first: float, last: float, state: int) -> None:
        """Add a stretch over which the power goes in a straight line from `first` to `last`."""
        if end - start > self._gap_s:
            state |= _GAP
        while self._moments[len(self._noted)] < end:
            moment = self._moments[len(self._noted)]
            if moment > start:
                watts = first + (last - first) * (moment - start) / (end - start)
                self._add(moment - start, (first + watts) / 2, state)
                start, first = moment, watts
            self._noted.append(Tally(*self._totals))
        self._add(end - start, (first + last) / 2, state)
        self._totals[2] += 1

    def _add(self, seconds: float, watts: float, state: int) -> None:
        totals = self._totals
        totals[0] += seconds
        totals[1] += seconds * watts
        if not state:
            return
        for at, bit in enumerate(_STATES, 4):
            if state & bit:
                totals[at] += seconds
        if state >> BUSY_SHIFT and not state & _GAP:
            totals[-2] += seconds * ((state >> BUSY_SHIFT) - 1) / 100
            totals[-1] += seconds

    def between(self, spans: Sequence[tuple[int, int]]) -> Tally:
        """Returns the sum over spans, each a pair of positions in `moments`."""
        total = [0.0] * len(Tally._fields)
        for span in spans:
            before, after = (self._noted[at] if at < len(self._noted) else self._totals for at in span)
            total = [so_far + b - a for so_far, a, b in zip(total, before, after)]
        return Tally(*total)


class RejectedReadings(NamedTuple):
    """The power readings of a window that the device cannot have drawn."""

    samples: int = 0
    first_watts: float = 0.0


class PowerSeries(_RunningTally):
    """The trapezoid rule, with the power interpolated at a window's edges and across impossible readings."""

    def __init__(self, moments: Sequence[float], gap_s: float, channel: Channel, possible: PowerRange) -> None:
        super().__init__(moments, gap_s)
        self._possible = possible
        self._stuck_after_s = _POWER_STUCK_AFTER_S
        if channel.scope in _METER_SCOPES:  # one that is read once a minute is not stuck for giving a value twice
            self._stuck_after_s = max(_METER_STUCK_AFTER_S, gap_s)
        self._rejected_span: tuple[float, float] | None = None  # since the last good reading
        # For each stretch between two moments that has rejections: its end's position, and the first of them.
        self._stretches: list[int] = []
        self._first_watts: list[float] = []
        self._rejected_before = [0]

    def add(self, moment: float, watts: float, state: int) -> None:
        if not self._possible.holds(watts):
            self._reject(moment, watts)
            return
        last, self._last = self._last, (moment, watts)
        if last is None or watts != last[1]:
            self._changed = moment
        if last is not None:
            age = moment - self._changed
            if age > _POWER_STUCK_AFTER_S:
                state |= _HELD
            if age > self._stuck_after_s:
                state |= _STUCK
            self._advance(last[0], moment, last[1], watts, state)
            self._totals[3] += watts != last[1]
        elif self._rejected_span:
            self._hold(self._rejected_span[0], moment, watts)
        self._rejected_span = None

    def finish(self) -> None:
        if self._last and self._rejected_span:
            self._hold(self._last[0], self._rejected_span[1], self._last[1])

    def _hold(self, start: float, end: float, watts: float) -> None:
        """Bridges a brief fault at either end of the samples with its one good neighbour."""
        if end - start <= self._gap_s:
            self._advance(start, end, watts, watts, 0)

    def _reject(self, moment: float, watts: float) -> None:
        self._rejected_span = (self._rejected_span[0] if self._rejected_span else moment, moment)
        stretch = min(max(bisect.bisect_left(self._moments, moment), 1), len(self._moments) - 2)
        if not self._stretches or stretch > self._stretches[-1]:
            self._stretches.append(stretch)
            self._first_watts.append(watts)
            self._rejected_before.append(self._rejected_before[-1])
        self._rejected_before[-1] += 1

    def rejected(self, spans: Sequence[tuple[int, int]]) -> RejectedReadings:
        samples, first_watts = 0, 0.0
        for span in spans:
            start, end = (bisect.bisect_right(self._stretches, at) for at in span)
            if start < end and not samples:
                first_watts = self._first_watts[start]
            samples += self._rejected_before[end] - self._rejected_before[start]
        return RejectedReadings(samples, first_watts)


class CounterSeries(_RunningTally):
    """Differences of an energy counter. Across a step that cannot be real, the last rate stands in."""

    def __init__(self, moments: Sequence[float], gap_s: float, channel: Channel, possible: PowerRange) -> None:
        super().__init__(moments, gap_s)
        self._channel, self._most_watts = channel, possible.high
        self._watts = 0.0
        # The time whose energy the next step can hold. A counter that stood still, or was read late, catches up.
        self._unspent_s = COUNTER_LAG_S

    def add(self, moment: float, joules: float, state: int) -> None:
        last = self._last
        if last is None or joules != last[1]:
            self._changed = moment
        if last is not None:
            if moment <= last[0]:
                return
            step, seconds = self._channel.counter_rise(last[1], joules), moment - last[0]
            self._unspent_s += seconds
            real = 0 <= step <= self._most_watts * self._unspent_s
            if real:
                self._watts = step / seconds
            if step:
                self._unspent_s = min(self._unspent_s - step / self._most_watts, COUNTER_LAG_S) if real else 0.0
            if not real:
                state |= _JUMPED
            if moment - self._changed > _COUNTER_STUCK_AFTER_S:
                state |= _STUCK
            self._advance(last[0], moment, self._watts, self._watts, state)
        self._last = (moment, joules)
