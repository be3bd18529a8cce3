"""What an energy figure covers, and which of a run's figures a bill takes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from perjoule.energy.channel import MEASURED
from perjoule.energy.quality import POOR
from perjoule.energy.scopes import INSIDE

NODE, ACCELERATORS = "node", "accelerators"
_NAMES = {"gpu": ACCELERATORS, "ipu": "ipu chips"}
_SCOPES = {name: scope for scope, name in _NAMES.items()}
# Results from before each sensor had a grade hold only its reasons' texts. These are never graded poor.
_HARMLESS = ("less than one sample a second",)


def scope_name(scopes: Iterable[str]) -> str:
    return "+".join(sorted({_NAMES.get(scope, scope) for scope in scopes}))


def covers(wider: str, narrower: str) -> bool:
    """Whether a figure of the first scope leaves out nothing that one of the second has."""
    if wider == NODE:
        return True
    parts = {_SCOPES.get(name, name) for name in wider.split("+")}
    parts = parts.union(*(INSIDE.get(part, ()) for part in parts))
    if "gpu" in parts:  # a board has its memory and its converters, and a chip has neither
        parts.add("ipu")
    return {_SCOPES.get(name, name) for name in narrower.split("+")} <= parts


def watt_hours_by_scope(sensors: Sequence[dict[str, Any]]) -> dict[str, float]:
    """Returns the widest total that the sensors of a result.json give, and that of its GPUs alone.

    Sensors beside those of the run's own figure, such as a node's, count where every host has them and all are sound.
    """
    hosts = {sensor["host"] for sensor in sensors if sensor["counted"]}
    by_source = defaultdict(list)
    for sensor in sorted(sensors, key=lambda sensor: not sensor["counted"]):
        if "mirrors" not in sensor:
            by_source[sensor["scope"], sensor["channel"].partition(":")[0]].append(sensor)
    totals: dict[str, float] = {}
    for (scope, _), group in by_source.items():
        group = [sensor for sensor in group if sensor["counted"]] or group
        if {sensor["host"] for sensor in group} == hosts and all(map(_is_sound, group)):
            totals.setdefault(scope, sum(sensor["energy_wh"] for sensor in group))
    inner = set().union(*(INSIDE.get(scope, ()) for scope in totals))
    outer = [scope for scope in totals if scope not in inner]
    by_scope = {scope_name(outer): sum(totals[scope] for scope in outer)} if outer else {}
    if "gpu" in totals:
        by_scope[ACCELERATORS] = totals["gpu"]
    return by_scope


def _is_sound(sensor: dict[str, Any]) -> bool:
    if sensor.get("kind") != MEASURED or not 0 < (sensor.get("energy_wh") or 0) < 1e30:
        return False
    if sensor["counted"]:  # the run's own grade speaks for it
        return True
    if "quality" in sensor:
        return sensor["quality"] != POOR and sensor.get("complete", True)
    return all(reason in _HARMLESS for reason in sensor.get("reasons", ()))
