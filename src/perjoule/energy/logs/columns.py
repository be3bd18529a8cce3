"""What a log's header says: where the time, the power and the devices' ids are, and in which units."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple, Sequence

from perjoule.core.errors import InputError
from perjoule.energy.channel import REPLAY, Channel
from perjoule.energy.scopes import channel_from_column

_WATTS = {"w": 1.0, "watt": 1.0, "watts": 1.0, "kw": 1e3, "mw": 1e-3, "milliwatts": 1e-3, "uw": 1e-6}
_SECONDS = {"s": 1.0, "sec": 1.0, "seconds": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9, "min": 60.0, "h": 3600.0}
_BRACKETED = re.compile(r"(.*?)[\[(]([^\[(]*)[\])]")
_RATIO = re.compile(r"(?<!power)(?<!time)(?<! ) ?/ ?\w+$")  # `tokens/W`, but `Power/W` names a unit
_SINCE = ("unix_time", "unix", "epoch_time", "elapsed_time", "time_elapsed", "elapsed")
_TIMES = ("timestamp", "timestamps", "time_stamp", "datetime", "date_time", "time", *_SINCE, "ts", "t")
# One device's power under the names that nvidia-smi, dmon and amd-smi give it, all in watts. The best is first.
_AMD = ("socket_power", "current_socket_power", "average_socket_power", "power_usage")
_TOOLS = ("power_draw", "power_draw_average", "power_draw_instant", "pwr", *_AMD)
_LIMITS = ("power_max_limit", "enforced_power_limit", "power_limit", "power_cap", "max_power")
_NOT_A_DRAW = {"limit", "cap", "tdp", "max", "min", "peak", "maximum", "minimum", "budget", "target", "std", "per"}
_NOT_A_DRAW |= {"efficiency", "headroom", "stddev", "stdev", "error"}
_SCOPE_WORDS = {
    "gpu": {"gpu", "gpus", "card", "accelerator", "board", "graphics", "tbp", "tgp"},
    "ipu": {"ipu"},
    "cpu": {"cpu", "cpus", "package", "pkg"},
    "dram": {"dram", "ram", "memory", "mem"},
    "module": {"module"},
    "node": {"node", "system", "server", "wall", "psu"},
}
TOTALS = {"total", "sum", "all", "overall", "combined", "aggregate"}
_PLAIN_WORDS = {"power", "draw", "consumption", "usage", "input", "active", "ac", "dc", "avg", "average", "mean"}
# Numbers that name an averaging time or a percentile, and no device.
_STATISTIC = r"\d+_?(?:ms|s|sec|m|min|h|hz|th|pct)(?![a-z])|(?<![a-z])(?:[pq]\d\d+|percentile_?\d+)"
# Ids only if the rows show it.
_POSSIBLE_IDS = {
    "serial": ("id", "channel", "outlet", "socket"),
    "name": ("name", "device_name", "gpu_name", "sensor_name", "label"),
    "host": ("instance",),
}
_IDS = {
    "host": ("nodename", "hostname", "host", "node", "host_name", "node_name", "node_id", "machine", "server"),
    "rank": ("rank", "global_rank", "local_rank"),
    "uuid": ("uuid", "gpu_uuid"),
    "bus": ("pci_bus_id", "gpu_bus_id", "bus_id", "bdf"),
    "index": ("gpu", "gpu_index", "gpu_id", "device", "device_id", "device_index", "index", "card", "sensor", "meter"),
    "serial": ("serial", "gpu_serial"),
    "name": ("name", "gpu_name"),
}


class Ids(NamedTuple):
    """All that a row says of its device. Each is "" where it does not."""

    host: str = ""
    rank: str = ""
    uuid: str = ""
    bus: str = ""
    index: str = ""  # type: ignore[assignment]
    serial: str = ""
    name: str = ""


class PowerColumn(NamedTuple):
    at: int
    title: str
    watts: float  # in one of its units
    unit: str
    scope: str | None
    channel: Channel | None = None  # where the title is a channel's name, as in jpwr
    preference: int | None = None  # among a tool's columns, which all describe one device

    @property
    def is_amd(self) -> bool:
        return _split(self.title)[0] in _AMD if self.channel is None else self.channel.method == "rocm"

    @property
    def stem(self) -> str:
        """The same for `GPU 0 (W)` and `GPU 1 (W)`, which are devices of one kind."""
        return stem_of(_split(self.title)[0])


def stem_of(name: str) -> str:
    return " ".join(re.findall(_STATISTIC + r"|[^\W\d_]{2,}", name))


def _split(cell: str) -> tuple[str, str]:
    """`Power (W)`, `power.draw [W]`, `power_w` and `Watts` as a name and a unit, in lower case."""
    text = cell.lstrip("# ").replace("µ", "u").replace("\u03bc", "u").lower()
    bracketed = _BRACKETED.fullmatch(text)
    words = re.findall(r"[^\W_]+", bracketed[1] if bracketed else text)
    if bracketed:
        unit = bracketed[2].strip()
    elif words and words[-1] in (*_WATTS, *_SECONDS) and not _RATIO.search(text):
        unit = words.pop()
    else:
        unit = ""
    if unit and words[-1:] == ["in"]:
        words.pop()
    return "_".join(words), unit


def scope_of(name: str) -> str | None:
    words = set(re.findall(r"[a-z]+", name))
    if "graphics" in words:
        words.discard("package")
    scopes = [scope for scope, known in _SCOPE_WORDS.items() if words & known]
    if words & TOTALS and words <= TOTALS | _PLAIN_WORDS:
        return "node"
    return scopes[0] if len(scopes) == 1 else None


def named_channel(cell: str) -> Channel | None:
    """A channel by its name, also by those that a replay gives, which end in `@HOST` if there are several hosts."""
    name, at, host = cell.partition("@")
    played = re.fullmatch(r"replay:(ipu|cpu|dram|module|node):\d+", name)
    channel = Channel(name, name, played[1], REPLAY) if played else channel_from_column(name)
    return channel and channel._replace(name=channel.name + at + host, device=channel.device + at + host)


def _power_columns(cells: Sequence[str]) -> list[PowerColumn]:
    """A unit that is not one of power is kept, with 0 watts in it."""
    columns = []
    for at, cell in enumerate(cells):
        name, unit = _split(cell)
        watts = _WATTS.get(unit or "w", 0.0)
        channel = named_channel(cell.partition("[")[0].strip())
        if channel:
            columns.append(PowerColumn(at, cell, watts, unit, channel.scope, channel))
        elif name in _TOOLS:
            columns.append(PowerColumn(at, cell, watts, unit, "gpu", preference=_TOOLS.index(name)))
        elif name == "power" or (unit in _WATTS and _NOT_A_DRAW.isdisjoint(name.split("_"))):
            columns.append(PowerColumn(at, cell, watts, unit, scope_of(name)))
    return columns


def _find(cells: Sequence[str], names: Sequence[str], units: Sequence[str] | None = None) -> int | None:
    """Returns the column with the first of these names, in one of the units if any are given."""
    split = [_split(cell) for cell in cells]
    for wanted in names:
        for at, (name, unit) in enumerate(split):
            if name == wanted and (not units or unit in units):
                return at
    return None


def _time_column(cells: Sequence[str]) -> int | None:
    at = _find(cells, _TIMES)
    return _find(cells, ("",), ("s", "sec", "seconds")) if at is None else at


def is_log_header(cells: list[str]) -> bool:
    """Only the tools' own logs may lack a time."""
    columns = _power_columns(cells)
    timed = _time_column(cells) is not None or _find(cells, ("date",)) is not None
    return any(timed or column.preference is not None for column in columns)


class Layout:
    def __init__(self, path: Path, header: list[str]) -> None:
        self.header = header
        self.powers = _power_columns(header)
        self.is_jpwr = any(column.channel for column in self.powers)
        self.is_tool = not self.is_jpwr and any(column.preference is not None for column in self.powers)
        self.is_zeus = sorted(cell.lower() for cell in header) == ["power", "time"]
        self.time, self.date = _time_column(header), _find(header, ("date",))
        if self.time is None and not self.is_tool:
            self.time, self.date = self.date, None
        self.time_unit_s = None if self.time is None else _SECONDS.get(_split(header[self.time])[1])
        if self.is_jpwr and self.time is not None and header[self.time].lower() == "timestamps":
            self.time_unit_s = 1.0
        self.limit = _find(header, _LIMITS, ("w", ""))
        kinds = list(Ids._fields)
        if self.is_jpwr:
            kinds = ["host", "rank", "uuid"]
        elif not self.is_tool:
            kinds.remove("name")
        columns = {kind: _find(header, _IDS[kind], ("",)) for kind in kinds}
        self.ids = {kind: at for kind, at in columns.items() if at is not None}
        columns = {kind: _find(header, names, ("",)) for kind, names in _POSSIBLE_IDS.items() if not self.is_jpwr}
        self.possible_ids = {kind: at for kind, at in columns.items() if at is not None and kind not in self.ids}
        if self.is_jpwr:
            self.powers = [column for column in self.powers if column.channel]
        elif self.is_zeus:
            self.powers = [self.powers[0]._replace(watts=1e-3, unit="mw", scope="gpu")]
        else:
            self.powers = [c for c in self.powers if c.unit or c.preference is not None] or self.powers
        self.lists_gpus = "index" in self.ids and "gpu" in header[self.ids["index"]].lower()
        if len(self.powers) == 1 and self.lists_gpus:
            self.powers = [column._replace(scope=column.scope or "gpu") for column in self.powers]
        self.places = (self.time, self.date, dict(self.ids), [column._replace(title="") for column in self.powers])
        self._check(path)

    def _check(self, path: Path) -> None:
        for column in self.powers:
            if not column.watts or re.search(r"\bMW\b", column.title):
                raise InputError(f"{path}: column {column.title!r} is in another unit. Convert it to W, mW or kW.")
            if not (column.unit or column.channel or column.preference is not None):
                raise unknown_unit(path)
            if sum(column.title.lower() == other.title.lower() for other in self.powers) > 1:
                raise InputError(f"{path} has two columns named {column.title!r}. Name each after its device.")
        for cell in self.header:
            if re.fullmatch(r"\w+:\w+", cell) and cell not in (column.title for column in self.powers):
                raise InputError(f"{path}: column {cell!r} is of no known method, so its scope is unknown. Remove it.")


def unknown_unit(path: Path) -> InputError:
    return InputError(
        f"{path}: the unit of its power column is unknown. Name it `Power (W)`, or `Power (mW)` if Zeus wrote it."
    )
