"""One result.json, checked, as the summaries and the report read it."""

from __future__ import annotations

import functools
import math
import re
import sys
from collections.abc import Mapping
from datetime import datetime, timezone
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

from perjoule.analysis.description import Description, description_from, printable, upgraded
from perjoule.analysis.scopes import scope_name, watt_hours_by_scope
from perjoule.core.code import short_code
from perjoule.core.errors import InputError
from perjoule.core.metrics import HIGHER
from perjoule.core.run_folder import CANCELLED, COMPILED, DIVERGED, FAILED, OK, OOM, TIMEOUT, UNTESTED
from perjoule.core.spec import Spec
from perjoule.energy.channel import ESTIMATED, MEASURED, REPLAY
from perjoule.energy.health import HEALTH_METRICS, IDENTITY
from perjoule.energy.quality import GRADES
from perjoule.results.fast_paths import FAST_PATH_LOST
from perjoule.results.steadiness import Disturbance, Throughput
from perjoule.workloads import WORKLOADS

SMALLEST = 1e-30  # of the figures that a ratio is taken of
UNNAMED_SYSTEM = "GPU"
_REHEARSAL = "this is a rehearsal"  # so begins the note of such a run
_ALWAYS_WORK = frozenset(("workload", "model", "max_len", "global_batch_size", "data"))
_NOT_OWN = {*_ALWAYS_WORK, *vars(Spec()), "dataset"}
_DIGESTS = ("code_digest", "script_digest")
_SOFTWARE = ("transformers", "commit", "script_commit", "image", "nccl", "nccl_transport", "attention")


class SensorTotal(NamedTuple):
    host: str
    device: str
    channel: str
    scope: str
    energy_wh: float | None
    throttled_s: float | None
    limit_w: float | None


class Energy(NamedTuple):
    source: str  # such as `pynvml:gpu`, or `estimated`
    quality: str
    reasons: list[str]
    by_phase: dict[str, float | None]  # Wh
    sensors: list[SensorTotal]  # those that count
    by_scope: Mapping[str, float] = MappingProxyType({})  # Wh, of the widest scope that was read and of the GPUs

    @property
    def kind(self) -> str:
        return self.source if self.source in (ESTIMATED, REPLAY) else MEASURED

    @property
    def scope(self) -> str:
        return scope_name(sensor.scope for sensor in self.sensors)


class DeviceFigures(NamedTuple):
    host: str
    device: str
    metrics: dict[str, float]  # those that are known


class DeviceHealth(NamedTuple):
    host: str
    device: str  # such as `GPU 2`
    channel: str  # its power sensor
    identity: dict[str, str]  # what is known of its serial number, firmware and so on
    metrics: dict[str, float]  # those that are known
    xids: tuple[int, ...] = ()


class Submission(NamedTuple):
    """How a job was asked for. It is empty for a run that JUBE did not start."""

    given: frozenset[str] = frozenset()  # the parameters that were set, by their names for -p
    tags: frozenset[str] = frozenset()  # those that choose the work
    code: str = ""  # the digests of its code and of its scripts' defaults
    devices_per_node: int = 0  # as its site says. It is 0 where that is unknown.


class StoredRun(NamedTuple):
    folder: Path
    description: Description
    status: str
    reason: str
    notes: list[str]
    traits: dict[str, Any]  # what its repeats share with it
    work_traits: frozenset[str]  # those that change the work. The others are the means of doing it.
    dataset: str
    metrics: dict[str, float]  # those that are known
    energy: Energy | None  # None unless the whole window's energy is known
    energy_warnings: list[str]  # why it is not
    devices: list[tuple[str, str]]  # each rank's host, and its device's id where it has one
    phases_s: dict[str, float]
    provenance: dict[str, str]
    job_id: str
    throughput: Throughput
    partial_energy: bool  # it has a total, but of only some of its nodes, devices or time
    hosts: tuple[str, ...] = ()
    started: datetime | None = None  # in UTC
    ended: datetime | None = None
    round: int = 1  # of --each-node
    device_metrics: tuple[DeviceFigures, ...] = ()
    aliases: tuple[tuple[str, str], ...] = ()  # what else a contract may know it by, beside its traits
    set_name: str = ""  # runs of different sets are never pooled
    imported_from: str = ""  # whose table it is a row of. Its notes are then the differences of method.
    origin: Path | None = None  # the numbered folder of the `perjoule run` that made it
    misdated: str = ""  # why its date cannot be right
    each_node: bool = False
    note_codes: frozenset[str] = frozenset()
    lost_paths: str = ""  # the names of the fast paths that it lost
    wrong_hosts: tuple[str, ...] = ()  # those on which a device computed a wrong value
    own_parameters: Mapping[str, str] = MappingProxyType({})  # those of a user's command or loop
    job_parameters: Mapping[str, str] = MappingProxyType({})  # JUBE's, by their names for -p
    submission: Submission = Submission()
    health: tuple[DeviceHealth, ...] = ()  # of each GPU, also in a run that failed. Earlier releases recorded none.
    unpacked: Path | None = None  # where its files are, if `folder` lies in a package

    @property
    def date(self) -> datetime | None:
        return None if self.misdated else self.started or self.ended

    @property
    def place(self) -> tuple[str, ...]:
        return tuple(sorted(self.hosts))

    @property
    def is_rehearsal(self) -> bool:
        return any(note.startswith(_REHEARSAL) for note in self.notes)

    @property
    def own_work(self) -> list[str]:
        """Its workload's own parameters that change the work."""
        return [name for name in self.traits if name in self.work_traits and name not in _NOT_OWN]


def run_from(result: dict[str, Any], folder: Path) -> StoredRun:
    if "spec" not in result and "status" not in result and "energy" in result:
        raise InputError(f"{folder} holds only energy, and no training run.")
    try:
        return _run(upgraded(result), folder)
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
        what = f"it has no {error}" if isinstance(error, KeyError) else str(error)
        raise InputError(
            f"{folder}: the result is damaged ({what}). `aux/combine_energy.py --run` makes it again."
        ) from None


def _number(value: Any, name: str) -> float | None:
    if value is not None and not (isinstance(value, (int, float)) and math.isfinite(value) and abs(value) < 1e30):
        raise ValueError(f"{name} is {value!r:.40}")
    return None if value is None else float(value)


def _numbers(values: dict[str, Any]) -> dict[str, float]:
    """Returns the values that are known, each checked."""
    numbers = {}
    for name, value in values.items():
        number = _number(value, name)
        if number is not None:
            numbers[printable(name)] = number
    return numbers


def _run(result: dict[str, Any], folder: Path) -> StoredRun:
    status, section = result["status"], result["energy"]
    if status not in (OK, OOM, TIMEOUT, CANCELLED, DIVERGED, FAILED, COMPILED, UNTESTED):
        raise ValueError(f"its status is {status!r:.40}")
    description = description_from(result["description"])
    metrics = _numbers(result["metrics"]) if status == OK else {}
    energy = _energy(section) if "energy_wh" in metrics and section["complete"] and section["source"] else None
    available = [key for key, metric in description.metrics.items() if energy or not metric.needs_energy]
    metrics = {key: metrics[key] for key in available if key in metrics}
    if status == OK:
        divisors = metrics[description.rate.key], metrics["window_s"], metrics.get(description.efficiency.key, 1)
        if min(divisors) < SMALLEST:
            raise ValueError(f"its rate, its efficiency or its window is {min(divisors)}")
    health = tuple(map(_device_health, result.get("health") or ()))
    if status == OK:
        metrics.update(_worst_health(health, description))
    traits, work_traits = _traits(result, description)
    lost_paths = ", ".join(map(printable, result.get("fast_paths_lost") or ()))
    note_codes = set(map(printable, result.get("note_codes") or ()))
    if lost_paths:
        note_codes.add(FAST_PATH_LOST)
    hosts = result.get("hosts") or [device["host"] for device in result["devices"]]
    wrong_hosts = [device["host"] for device in result["devices"] if device.get("wrong_result")]
    return StoredRun(
        folder,
        description,
        status,
        printable(result.get("reason")),
        [printable(note) for note in result.get("notes", [])],
        traits,
        work_traits,
        printable(result["labels"].get("dataset")),
        metrics,
        energy,
        [] if energy else [printable(reason) for reason in section["reasons"]],
        [(printable(device["host"]), printable(device.get("uuid"))) for device in result["devices"]],
        _numbers(result["phases_s"]),
        _provenance(result),
        printable(result["labels"].get("job_id")),
        _throughput(result.get("throughput")),
        section.get("total_wh") is not None and not section.get("complete"),
        hosts=_distinct_hosts(hosts),
        started=_date(result.get("started")),
        ended=_date(result.get("ended")),
        round=int(result["labels"].get("round") or 1),
        device_metrics=_device_figures(result) if status == OK else (),
        aliases=_aliases(result, description),
        each_node="round" in result["labels"],
        note_codes=frozenset(note_codes),
        lost_paths=lost_paths,
        wrong_hosts=_distinct_hosts(wrong_hosts),
        own_parameters=_own_parameters(result["spec"]),
        job_parameters=_parameters(result["provenance"].get("parameters") or {}),
        submission=_submission(result["provenance"]),
        health=health,
    )


def _device_health(entry: dict[str, Any]) -> DeviceHealth:
    host, device, channel = (printable(entry[name]) for name in ("host", "device", "channel"))
    identity = {name: sys.intern(printable(entry[name])) for name in IDENTITY if entry.get(name)}
    return DeviceHealth(host, device, channel, identity, _numbers(entry["metrics"]), tuple(map(int, entry["xids"])))


def _worst_health(gpus: tuple[DeviceHealth, ...], description: Description) -> dict[str, float]:
    """Returns the worst GPU's figure for each health metric that all of them have."""
    worst: dict[str, float] = {}
    if not gpus:
        return worst
    for metric in HEALTH_METRICS:
        values = [gpu.metrics[metric.key] for gpu in gpus if metric.key in gpu.metrics]
        if len(values) == len(gpus) and description.metrics[metric.key] is metric:
            worst[metric.key] = min(values) if metric.better == HIGHER else max(values)
    return worst


def _distinct_hosts(hosts: list[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(printable, hosts)))


def _device_figures(result: dict[str, Any]) -> tuple[DeviceFigures, ...]:
    figures = []
    for entry in result.get("device_metrics") or ():
        figures.append(DeviceFigures(printable(entry["host"]), printable(entry["device"]), _numbers(entry["metrics"])))
    return tuple(figures)


def _own_parameters(spec: dict[str, Any]) -> dict[str, str]:
    """Returns the `name=value` settings that a user gave to a command or a loop of their own."""
    values = {}
    if isinstance(spec.get("settings"), list):
        for setting in spec["settings"]:
            name, _, value = setting.partition("=")
            values[name] = value
    return _parameters(values)


def _submission(provenance: dict[str, Any]) -> Submission:
    stored, code = provenance.get("submission"), provenance.get("code_digest")
    if not (stored and code):
        return Submission()
    given, tags = frozenset(map(printable, stored["given"])), frozenset(map(printable, stored["tags"]))
    size = int(_number(stored.get("devices_per_node"), "devices_per_node") or 0)
    return Submission(given, tags, printable(short_code(code, stored["defaults_digest"])), size)


@functools.lru_cache(maxsize=4096)
def parameter_key(name: str) -> str:
    """Returns a name as a contract's keys are spelled."""
    return re.sub(r"[-\s]", "_", name.lower())


def _parameters(values: dict[str, Any]) -> dict[str, str]:
    """Thousands of runs have the same few values, so those are kept once."""
    return {parameter_key(name): sys.intern(str(value)) for name, value in values.items()}


def _date(text: str | None) -> datetime | None:
    if not text:
        return None
    date = datetime.fromisoformat(text.replace("Z", "+00:00"))
    return date.astimezone(timezone.utc) if date.tzinfo else date.replace(tzinfo=timezone.utc)


def _aliases(result: dict[str, Any], description: Description) -> tuple[tuple[str, str], ...]:
    size = result["settings"].get("model_size")  # not the tag, whose shape may have been changed
    aliases = [("model", size or result["spec"].get("model"))]
    aliases.append(("model", dict(description.declared.size_aliases).get(size)))
    for name in ("queue", "dataset"):
        aliases.append((name, result["labels"].get(name)))
    return tuple((name, printable(value)) for name, value in aliases if value)


def _throughput(section: dict[str, Any] | None) -> Throughput:
    quality, reasons = Throughput.of(section)
    return Throughput(quality, tuple(Disturbance._make(map(printable, reason)) for reason in reasons))


def _energy(section: dict[str, Any]) -> Energy:
    if section["quality"] not in GRADES:
        raise ValueError(f"its energy's quality is {section['quality']!r:.40}")
    phases = {}
    for name, phase in section["by_phase"].items():
        phases[printable(name)] = _number(phase["energy_wh"], name) if phase["complete"] else None
    sensors = [_sensor_total(sensor) for sensor in section["sensors"] if sensor["counted"]]
    reasons = [printable(reason) for reason in section["reasons"]]
    by_scope = {printable(scope): total for scope, total in watt_hours_by_scope(section["sensors"]).items()}
    return Energy(printable(section["source"]), section["quality"], reasons, phases, sensors, by_scope)


def _sensor_total(sensor: dict[str, Any]) -> SensorTotal:
    names = [printable(sensor[key]) for key in ("host", "device", "channel", "scope")]
    figures = [_number(sensor.get(key), key) for key in ("energy_wh", "throttled_s", "enforced_limit_w")]
    return SensorTotal._make([*names, *figures])


def _plain(value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return " ".join(map(printable, value)) or None
    if isinstance(value, float):
        return _number(value, "a setting")
    return value if isinstance(value, int) else printable(value) or None


def _traits(result: dict[str, Any], description: Description) -> tuple[dict[str, Any], frozenset[str]]:
    labels, settings, devices, spec = result["labels"], result["settings"], result["devices"], result["spec"]
    if int(settings["devices"]) < 1:
        raise ValueError("it has no devices")
    sensors = [sensor for sensor in result["energy"]["sensors"] if sensor["counted"]]

    def distinct(records: list[dict[str, Any]], name: str) -> str | None:
        values = {record[name] for record in records if record.get(name)}
        return " + ".join(f"{v:g}" if isinstance(v, float) else printable(v) for v in sorted(values)) or None

    traits = {name: value for name, value in spec.items() if name not in description.paths}
    if "precision" not in {*description.work, *settings}:  # it trains no model, and stores these without using them
        traits.update(precision=None, batch_size=None if spec.get("batch_size") == 1 else spec.get("batch_size"))
    traits.update(
        max_len=settings.get("sequence_length", spec.get("max_len")),
        global_batch_size=settings.get("global_batch_size", spec.get("global_batch_size")),
        system=printable(labels["system"] or spec["system"] or UNNAMED_SYSTEM),
    )
    _number(traits["global_batch_size"], "its global batch")
    observed = {
        "model": description.title,
        "system_version": labels.get("system_version"),
        "devices": int(settings["devices"]),
        "ranks": int(result["ranks"]),
        "nodes": len({device["host"] for device in devices}) or None,
        "device_name": distinct(devices, "name"),
        "threads": distinct(devices, "threads"),
        "enforced_limit_w": distinct(sensors, "enforced_limit_w"),
        "watts_per_core": distinct(sensors, "watts_per_core"),
        "fast_paths": result.get("fast_paths"),
        "data": result["provenance"].get("data_digest") or labels.get("dataset"),
    }
    for name in _DIGESTS:
        if result["provenance"].get(name):
            observed[name] = result["provenance"][name]
    if script := result["provenance"].get("script"):
        observed["script"] = Path(script).name  # its folder differs between machines
    # A user's parameter may have one of these names, and must not be lost.
    moved = {name: f"{name}_parameter" for name in observed if description.workload not in WORKLOADS}
    traits = {moved.get(name, name): value for name, value in traits.items()} | observed
    asked = traits.get("power_limit")
    if asked and result["metrics"].get("power_limit_w", asked) != asked:
        traits.update(power_limit=None, limit_not_held=asked)
    work = _ALWAYS_WORK | {moved.get(name, name) for name in description.work}
    return {printable(name): _plain(value) for name, value in traits.items()}, work


def _provenance(result: dict[str, Any]) -> dict[str, str]:
    provenance = result["provenance"]
    facts = dict(provenance.get("versions", {}))
    for name in _SOFTWARE:
        if provenance.get(name):
            facts[name] = provenance[name]
    hardware = [*result["devices"], *result["energy"]["sensors"]]
    for name in ("cuda", "rocm", "poptorch", "driver"):
        facts[name] = ", ".join(sorted({str(part[name]) for part in hardware if part.get(name)}))
    return {printable(name): printable(value) for name, value in facts.items() if value}
