"""What a sensor is, and what it reports."""

from __future__ import annotations

from typing import Any, Callable, Dict, NamedTuple, Optional, Protocol, Sequence, Tuple

MEASURED, ESTIMATED, REPLAY = "measured", "estimated", "replay"

# Bits of a reading's state.
THROTTLED, POWER_CAPPED, SHARED = 1, 2, 4
# From this bit on, the state holds 1 + the percentage of recent time in which the device was busy. 0: unknown.
BUSY_SHIFT = 16

# Watts, the counter in joules, and the state. What could not be read is None, never 0.
Reading = Tuple[Optional[float], Optional[float], int]
NO_READING: Reading = (None, None, 0)

# Puts an `error`, or a `channel`'s raised `limit_w`, into the journal.
OnEvent = Callable[[Dict[str, Any]], None]


class Channel(NamedTuple):
    """One physical sensor. Host, `device` and `scope` identify it; `name` is only its column."""

    name: str
    device: str
    scope: str
    kind: str = MEASURED
    counted: bool = True  # False: recorded, but inside another channel or outside the figure's scope
    tick_s: float | None = None  # how old a counter value can be; None where there is no counter
    wrap_j: float | None = None
    covers: int = 1  # devices behind this sensor
    facts: dict[str, Any] | None = None
    owned: Sequence[int] | None = None  # which of the devices that it covers this process was given

    @property
    def method(self) -> str:
        return self.name.partition(":")[0]

    def counter_rise(self, before: float, after: float) -> float:
        return after - before + ((self.wrap_j or 0) if after < before else 0)


class Target(NamedTuple):
    """What a sensor is asked to measure."""

    argument: str  # what followed the colon in `method:argument`
    pid: int  # this process and its descendants do the work
    rank: int
    devices: Sequence[str] | None  # UUIDs from the framework; None: those the environment shows
    on_event: OnEvent = lambda event: None
    owns_node: bool = True  # False: another rank reads what covers the whole node
    world: int = 1  # the ranks of its launch


class SensorAbsent(Exception):
    """This machine has no such sensor. Any other exception means that it has one that fails."""


class Sensor(Protocol):
    """A sensor of GPUs also has a method `health`, which returns a `health.GpuHealth` for each of them."""

    channels: list[Channel]
    doubts: list[str]  # reasons to distrust every reading

    def __init__(self, target: Target) -> None: ...

    def read(self) -> list[Reading]:
        """Returns one reading per channel."""
