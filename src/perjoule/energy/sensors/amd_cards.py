"""A node's AMD GPUs: which devices share a sensor and a power limit, and which of them a process has."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
import sys
from typing import Any, Callable, Sequence

from perjoule.energy.channel import SensorAbsent
from perjoule.energy.driver_calls import DriverCalls
from perjoule.energy.sensors.visible import visible_positions

try:
    with contextlib.redirect_stdout(sys.stderr):  # without its library it prints advice, then raises KeyError
        import amdsmi
except (ImportError, OSError, KeyError) as error:
    raise SensorAbsent("ROCm's Python package amdsmi is not installed") from error
except AttributeError as error:
    raise RuntimeError(f"the package amdsmi is not of the same ROCm release as its library ({error})") from error

_NOT_SUPPORTED = 2
# Where a model lacks a value, amdsmi 6.0 gives all ones, and later releases the text `N/A`.
_NO_VALUE = (0xFFFF, 0xFFFF_FFFF)
_NO_SERIAL = 2**64 - 1  # from amdsmi 7.0 on; earlier releases give no text
# By PCI id, as in libdrm's list. amdsmi's own name may be only that id, or `AMD Radeon Graphics`.
_MODELS = {
    0x7408: "MI250X",
    0x740C: "MI250X/MI250",
    0x740F: "MI210",
    0x74A0: "MI300A",
    0x74A1: "MI300X",
    0x74A2: "MI308X",
    0x74A5: "MI325X",
    0x74A9: "MI300X HF",
    0x74B5: "MI300X VF",
    0x74BD: "MI300X HF",
    0x75A0: "MI350X",
    0x75A3: "MI355X",
    0x75B0: "MI350X VF",
    0x75B3: "MI355X VF",
}


def is_lacking(error: Exception) -> bool:
    """This GPU or this release has no such call."""
    return isinstance(error, AttributeError) or getattr(error, "err_code", None) == _NOT_SUPPORTED


def watts(handle: Any) -> float:
    answer = amdsmi.amdsmi_get_power_info(handle)
    given = {key: answer.get(key) for key in ("current_socket_power", "average_socket_power")}
    numbers = [value for value in given.values() if isinstance(value, (int, float)) and value not in _NO_VALUE]
    if not numbers:
        raise LookupError(f"amdsmi gives {given}")
    return float(next(filter(None, numbers), 0))


def joules(handle: Any) -> float:
    counter = amdsmi.amdsmi_get_energy_count(handle)
    return counter.get("energy_accumulator", counter.get("power")) * counter["counter_resolution"] / 1e6


def busy_percent(handle: Any) -> int | None:
    percent = amdsmi.amdsmi_get_gpu_activity(handle)["gfx_activity"]
    return percent if isinstance(percent, int) and percent <= 100 else None


def users(handle: Any) -> set[int]:
    """Returns the processes that hold memory on a device. The list can also have those that only opened the driver."""
    pids = set()
    for process in amdsmi.amdsmi_get_gpu_process_list(handle):
        if not isinstance(process, dict):  # release 6.0 lists handles
            process = amdsmi.amdsmi_get_gpu_process_info(handle, process)
        if process["memory_usage"]["vram_mem"] not in (0, "N/A"):
            pids.add(process["pid"])
    return pids


def limit_syntax() -> str:
    """Returns what follows `amd-smi set -o`. ROCm 7.2 wants the limit's type first, and later releases last."""
    version = amdsmi.amdsmi_get_lib_version()
    number = (version["major"], version["minor"], version["release"])
    if number < (26, 2, 1):  # the library of ROCm 7.2.0
        return "{watts}"
    return "ppt0 {watts}" if number < (26, 3) else "{watts} ppt0"


def caps_w(handle: Any) -> tuple[float, float, float]:
    """Returns the power limit, the lowest and the highest, or 0. Release 6.0 gives them in W, and others in µW."""
    info = amdsmi.amdsmi_get_power_cap_info(handle)
    caps = [float(info[f"{which}power_cap"]) for which in ("", "min_", "max_")]
    now, lowest, highest = (cap / 1e6 if cap > 1e5 else cap for cap in caps)
    return now, lowest, highest


def _id_number(text: object) -> int:
    """Returns a serial number or a `hip_uuid` as a number, and 0 if there is none."""
    digits = re.fullmatch("(?:GPU-)?(?:0x)?([0-9a-fA-F]+)", str(text))
    return int(digits[1], 16) if digits and int(digits[1], 16) != _NO_SERIAL else 0


def _id_in(uuid: str) -> int | None:
    """Returns the unique id that HIP's UUID spells in 16 hexadecimal digits. 0: it has none. None: not HIP's UUID."""
    with contextlib.suppress(ValueError):
        text = bytes.fromhex(uuid.replace("-", "")).rstrip(b"\0").decode("ascii")
        return 0 if re.fullmatch("X*", text) else int(text, 16)
    return None


class Cards:
    """A device is its position in amdsmi's list. A card is the devices behind one sensor."""

    def __init__(self, calls: DriverCalls) -> None:
        self.doubts: list[str] = []
        self._calls = calls
        try:
            amdsmi.amdsmi_init()
        except amdsmi.AmdSmiException as error:
            raise SensorAbsent(f"no AMD GPU driver ({' '.join(str(error).split())})") from error
        self.handles = amdsmi.amdsmi_get_processor_handles()
        devices = range(len(self.handles))
        self._asics = [self._ask("the model", "amdsmi_get_gpu_asic_info", at) or {} for at in devices]
        # Not before ROCm 6.4.
        self._hip = [self._ask("HIP's numbering", "amdsmi_get_gpu_enumeration_info", at) or {} for at in devices]
        self.all = self._grouped()

    def _ask(self, about: str, function: str, at: int) -> Any:
        return self._calls.ask(about, lambda: getattr(amdsmi, function)(self.handles[at]), optional=True)

    def model(self, at: int) -> str | None:
        """Names a device's model by its PCI id, which is a number in amdsmi 6.0 and hexadecimal text later."""
        asic = self._asics[at]
        number = str(asic.get("device_id"))
        known = _MODELS.get(int(number, 0)) if number[:1].isdigit() else None
        return f"AMD Instinct {known}" if known else asic.get("market_name")

    def has_two_dies(self, at: int) -> bool | None:
        model = self.model(at)
        return None if model is None else "MI250" in model

    def serial(self, at: int) -> int | None:
        """Returns the serial number: 0 if the GPU has none, and None if it was not told."""
        return _id_number(self._asics[at].get("asic_serial")) if self._asics[at] else None

    def _hip_id(self, at: int) -> int:
        """Returns the id in HIP's UUID. Newer drivers give each partition its own, which is not the serial number."""
        return _id_number(self._hip[at].get("hip_uuid")) or self.serial(at) or 0

    def identity(self, at: int) -> str | None:
        """Returns the UUID, or the PCI address of a GPU without a serial number, since those all have one UUID."""
        function = "amdsmi_get_gpu_device_bdf" if self.serial(at) == 0 else "amdsmi_get_gpu_device_uuid"
        return self._calls.ask("the UUID", lambda: str(getattr(amdsmi, function)(self.handles[at])))

    def _gives(self, read: Callable[[Any], float], at: int) -> bool:
        """Whether a device gives a reading. One with no sensor says 0, no value or "unsupported"."""
        return bool(DriverCalls(lambda event: None).ask("", lambda: read(self.handles[at])))

    def has_sensor(self, at: int) -> bool:
        return self._gives(watts, at) or self._gives(joules, at)

    def _grouped(self) -> list[list[int]]:
        """Groups the devices into cards. The first reports for all: an MI250's even die, or an MI300's partition 0."""
        cards: list[list[int]] = []
        partitioned = False
        for at in range(len(self.handles)):
            partition = (self._ask("the partition", "amdsmi_get_gpu_kfd_info", at) or {}).get("current_partition_id")
            two_dies = self.has_two_dies(at)
            silent_die = (at % 2 if two_dies is None else two_dies) and not self._gives(watts, at)
            second_die = silent_die and cards[-1:] == [[at - 1]] and self.has_sensor(at - 1)
            if second_die or (partitioned and partition == len(cards[-1])):
                cards[-1].append(at)
            else:
                cards.append([at])
                partitioned = partition == 0
        return cards

    def card_of(self, at: int) -> list[int]:
        return next(card for card in self.all if at in card)

    def _visible(self) -> tuple[list[int], bool]:
        """Returns the visible devices in HIP's order, and whether they are sure to be the ones that HIP shows."""
        order = list(range(len(self.handles)))
        numbered = all(isinstance(entry.get("hip_id"), int) for entry in self._hip)
        uuids = [f"GPU-{self._hip_id(at):016x}" for at in order]
        if numbered:
            order.sort(key=lambda at: self._hip[at]["hip_id"])
        env = os.environ
        # HIP's variable, or else CUDA's, selects among what ROCr's left.
        for setting in env.get("ROCR_VISIBLE_DEVICES"), env.get("HIP_VISIBLE_DEVICES", env.get("CUDA_VISIBLE_DEVICES")):
            positions = visible_positions(setting, [uuids[at] for at in order])
            order = [order[position] for position in positions]
        return order, numbered or len(order) in (0, len(self.handles))

    def chosen(self, ids: Sequence[str] | None) -> list[int]:
        """Returns the devices with these ids, which are torch's or `identity`'s. Without ids, all that are visible."""
        visible, sure = self._visible()
        named = [self._named(one, visible) for one in ids or ()]
        if named and all(named):
            return list(dict.fromkeys(itertools.chain(*named)))
        if any(_id_in(one) is None for one in ids or ()):
            return []  # another vendor's
        if not sure:
            self.doubts.append("this amdsmi does not give HIP's numbering, so other GPUs may have been read")
        elif ids and len({self.card_of(at)[0] for at in visible}) > len(ids):
            self.doubts.append("amdsmi does not know the GPU by torch's UUID, so every visible GPU was read")
        return visible

    def _named(self, one: str, visible: Sequence[int]) -> list[int]:
        """Returns the devices with an id. Where partitions have one serial number, the environment tells them apart."""
        number, devices = _id_in(one), range(len(self.handles))
        if number is None:
            cards = next((card for card in self.all if self.identity(card[0]) == one), [])
        elif number:
            cards = [at for at in devices if self._hip_id(at) == number]
            cards = cards or [at for at in devices if self.serial(at) == number]
        else:
            cards = []
        return [at for at in visible if at in cards] or cards
