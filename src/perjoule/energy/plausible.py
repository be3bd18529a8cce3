"""What a device can draw. Every sensor's and every log's readings are held against this one rule."""

from __future__ import annotations

import heapq
import itertools
import math
from typing import Any, NamedTuple, Sequence

from perjoule.energy.channel import Channel

# Watts, wide enough for any device of the kind, idle or at its peak.
_BY_SCOPE = {
    "gpu": (1.0, 3_000.0),
    "ipu": (1.0, 1_000.0),
    "module": (1.0, 6_000.0),
    "grace": (0.1, 1_500.0),
    "cpu": (0.1, 1_500.0),
    "sysio": (0.0, 500.0),
    "dram": (0.0, 1_000.0),
    "node": (1.0, 50_000.0),
    "process": (0.0, math.inf),
}
_UNKNOWN_SCOPE = (1.0, 1_000_000.0)
_NO_VALUE = 0xFFFF
# What sensors write for "no value": all ones, in the file's unit or after a tool has moved the decimal point.
_SCALES = (1, 10, 100, 1000, 10**6)
_SENTINELS = (0x7FFF, 0x7FFFFFFF, *(0xFFFF / scale for scale in _SCALES), *(0xFFFFFFFF / scale for scale in _SCALES))
# A spike is this many times all other readings. An idle GPU can leap as far, but not to so many watts.
_SPIKE_TIMES, _SPIKE_W, _SPIKE_SAMPLES = 10, 1_000.0, 3
_LONGEST_RUN_H = 90 * 24
# As shares of a device's power limit. A limit holds the mean down, and single readings overshoot it.
_IDLE, _SUSTAINED, _PEAK = 0.005, 1.3, 2.0
# A counter's value may be this much newer or older than its sample's time.
COUNTER_LAG_S = 1.0


class PowerRange(NamedTuple):
    low: float
    high: float
    limit: float | None = None
    sentinels: Sequence[float] = ()

    def holds(self, watts: float) -> bool:
        return self.low <= watts <= self.high and watts != _NO_VALUE and watts not in self.sentinels

    def sustains(self, mean_watts: float) -> bool:
        return self.limit is None or mean_watts <= _SUSTAINED * self.limit

    def __str__(self) -> str:
        limit = f" at its limit of {self.limit:g} W" if self.limit else ""
        codes = "".join(f", and {watts:.7g} W means no value" for watts in self.sentinels if watts <= self.high)
        return f"{self.low:.4g} to {self.high:.0f} W{limit}{codes}"


def power_range(channel: Channel, later_limit: float = 0.0) -> PowerRange:
    """Returns what a sensor can read: by its scope, and narrower where the device's power limit is known."""
    low, high = _BY_SCOPE.get(channel.scope, _UNKNOWN_SCOPE)
    facts = channel.facts or {}
    stated = (facts.get("enforced_limit_w"), facts.get("max_limit_w"), later_limit)
    # A limit is a reading too, and can be a sentinel.
    limits = [watts for watts in stated if watts and low < watts < high]
    sentinels = facts.get("sentinels_w", ())
    if not limits:
        return PowerRange(low, min(high, facts.get("spikes_above_w", high)), None, sentinels)
    return PowerRange(max(low, _IDLE * min(limits)), _PEAK * max(limits), max(limits), sentinels)


def counter_step(channel: Channel, before: float, after: float, seconds: float) -> float | None:
    """Returns the joules between two counter values; None if the step cannot be real."""
    step = channel.counter_rise(before, after)
    return step if 0 <= step <= power_range(channel).high * (seconds + COUNTER_LAG_S) else None


def with_faults(channel: Channel, watts: Sequence[float], unit_w: float) -> Channel:
    """Adds to a channel the faults that only its whole log shows. `unit_w` is the log's unit."""
    codes = {code / (1 / unit_w) for code in _SENTINELS}
    # 65535 mW is also a true reading of a device that draws about that much.
    sentinels = []
    for code in sorted(codes.intersection(watts)):
        if not any(0 < abs(other - code) < code / 10 for other in watts):
            sentinels.append(code)
    possible = power_range(channel)._replace(sentinels=sentinels)
    ceiling = None if possible.limit else _spikes_above([value for value in watts if possible.holds(value)])
    faults: dict[str, Any] = {"sentinels_w": sentinels, "spikes_above_w": ceiling}
    facts = {**(channel.facts or {}), **{name: value for name, value in faults.items() if value}}
    return channel._replace(facts=facts or None)


def _spikes_above(watts: Sequence[float]) -> float | None:
    """Returns the bound that only a few brief readings pass, if there is one."""
    top = heapq.nlargest(min(max(_SPIKE_SAMPLES, len(watts) // 20), len(watts) // 4) + 1, watts)
    for spike, rest in reversed(list(zip(top, top[1:]))):
        bound = max(_SPIKE_TIMES * rest, _SPIKE_W)
        if spike > bound:
            above = (value > bound for value in watts)
            if max(sum(run) for _, run in itertools.groupby(above)) <= _SPIKE_SAMPLES:
                return bound
    return None


def possible_energy(scope: str, watt_hours: float) -> bool:
    """Whether a device can have used this much, in a run whose duration is unknown."""
    high = _BY_SCOPE.get(scope, _UNKNOWN_SCOPE)[1]
    return watt_hours <= high * _LONGEST_RUN_H and not (watt_hours.is_integer() and watt_hours in _SENTINELS)


def fits_beside(watt_hours: float, alike: Sequence[float]) -> bool:
    """Whether most of a node's like devices, itself among them, differ from it no more than idle and peak do."""
    return 2 * sum(_IDLE / _PEAK <= other / watt_hours <= _PEAK / _IDLE for other in alike) > len(alike)
