"""Which sensors a measurement asks for."""

from __future__ import annotations

import math
from pathlib import Path
from typing import NamedTuple, Sequence

from perjoule.core.errors import InputError, suggest
from perjoule.core.platforms import PLATFORMS
from perjoule.energy import site_commands
from perjoule.energy.sensors import ACCELERATOR_METHODS, NODE_METHODS, SENSORS


class Selection(NamedTuple):
    """Each method's role: `required`, `optional` (counted if it is there) or `context` (never counted)."""

    roles: dict[str, str]
    estimate_if_none: bool = False


def select(methods: Sequence[str], device: str | None = None) -> Selection:
    """Returns the methods named. Else those of a training device, or with no device whatever is there."""
    if methods:
        return Selection(dict.fromkeys(checked(methods), "required"))
    if device and (own := PLATFORMS[device].sensor):
        # The figure is the accelerators' on every system, so host sensors never stand in for them.
        return Selection({own: "required", **dict.fromkeys(NODE_METHODS, "context")})
    candidates = NODE_METHODS if device else ACCELERATOR_METHODS + NODE_METHODS
    return Selection(dict.fromkeys(candidates, "optional"), estimate_if_none=True)


def checked(methods: Sequence[str]) -> list[str]:
    """Refuse unknown, repeated and mixed methods, and make the paths in them absolute."""
    entries: dict[str, str] = {}
    for entry in dict.fromkeys([methods] if isinstance(methods, str) else methods):
        method, _, argument = entry.partition(":")
        if method not in SENSORS:
            raise InputError(f"unknown energy method {method!r}. {suggest(method, SENSORS)}")
        if method in entries:
            raise InputError(f"energy method {method} is given twice. Give it once.")
        entries[method] = f"{method}:{_argument(method, argument)}".rstrip(":")
    if len(entries) > 1 and entries.keys() & {"replay", "estimate"}:
        raise InputError("a replay or an estimate is never mixed with other methods. Give it alone.")
    return list(entries.values())


def _argument(method: str, argument: str) -> str:
    if method == "replay":
        from perjoule.energy.logs import PowerLog

        if not argument:
            raise InputError("replay needs a log to play. Write it as replay:FILE.")
        for _ in PowerLog(Path(argument)).rows():
            pass  # a fault is better found now than halfway through the run
    elif argument and method in ACCELERATOR_METHODS:
        raise InputError(f"{method} takes no argument. Choose devices with CUDA_VISIBLE_DEVICES or its like.")
    elif method == "command":
        site_commands.split(argument, "the energy method `command`")
        return argument
    elif argument and method == "estimate":
        try:
            watts = float(argument)
        except ValueError:
            watts = math.nan
        if not 0 < watts < math.inf:
            raise InputError(f"estimate:{argument} is not a power per core. Write it as estimate:4.5.")
        return argument
    return str(Path(argument).absolute()) if argument else ""
