"""NVIDIA GPUs, through NVML."""

from __future__ import annotations

import os
import re
from typing import Any, NamedTuple

from perjoule.energy.channel import BUSY_SHIFT, POWER_CAPPED, SHARED, THROTTLED, Channel, Reading, SensorAbsent, Target
from perjoule.energy.driver_calls import DriverCalls, SlowCalls
from perjoule.energy.sensors.visible import bare, unidentified, visible_positions
from perjoule.energy.sharing import has_strangers, node_is_shared

try:
    import pynvml
except ImportError as error:
    raise SensorAbsent("the Python package nvidia-ml-py is not installed") from error
else:
    from perjoule.energy.sensors.nvml_health import NvmlHealth

_TICK_S = 0.1
_POWER_FIELDS = (185, 186)  # one-second average, instant
_MODULE_SCOPE = 1
_POWER_CAP_BIT = 0x4
_SLOWDOWN_BITS = 0x8 | 0x20 | 0x40 | 0x80  # hardware, software thermal, hardware thermal, power brake
_SUPERCHIP = re.compile(r"\b(GH200|GB[23]00)\b")


def _is_lacking(error: Exception) -> bool:
    return isinstance(error, pynvml.NVMLError_NotSupported)


def _text(answer: Any) -> Any:
    """Decodes the bytes that old bindings return."""
    return answer.decode() if isinstance(answer, bytes) else answer


def _milli(value: int | None) -> float | None:
    return None if value is None else value / 1000


class _Nvml(DriverCalls):
    def get(self, about: str, function: str, *arguments: Any, optional: bool = True) -> Any:
        """Calls a function by its name, since old bindings lack some."""
        return self.ask(about, lambda: _text(getattr(pynvml, function)(*arguments)), optional)


# For calls that many GPUs and drivers are known to refuse.
_PROBE = _Nvml(lambda event: None)


class _Board(NamedTuple):
    uuid: str | None
    handle: Any
    for_slice: bool = False


class _GpuReader:
    def __init__(self, nvml: _Nvml, handle: Any, index: int, uuid: str, is_slice: bool, target: Target) -> None:
        self._nvml, self._handle, self._target = nvml, handle, target
        sliced = is_slice or (nvml.get("the MIG mode", "nvmlDeviceGetMigMode", handle) or [0])[0]
        self._state = self._fixed_state = SHARED if sliced else 0
        self._module_state = SHARED if node_is_shared() else 0  # the module's CPU may run other jobs
        self._reasons_call = "nvmlDeviceGetCurrentClocksEventReasons"
        if _PROBE.get("", self._reasons_call, handle) is None:
            self._reasons_call = "nvmlDeviceGetCurrentClocksThrottleReasons"
        self._module_field = next((f for f in _POWER_FIELDS if self._module_watts(_PROBE, f) is not None), None)
        model = nvml.get("the model", "nvmlDeviceGetName", handle) or ""
        self._superchip = self._module_field is not None or bool(_SUPERCHIP.search(model))
        self._limit = self._enforced_limit()
        name, driver = f"pynvml:{index}", nvml.get("the driver's version", "nvmlSystemGetDriverVersion")
        facts = {"model": model, "driver": driver, "enforced_limit_w": self._limit}
        if self._superchip:
            # There the counter covers the whole module, CPU included, while the power covers the GPU.
            has_gpu_power = _PROBE.get("", "nvmlDeviceGetPowerUsage", handle) is not None
            self.channels = [
                Channel(name, uuid, "gpu", counted=has_gpu_power, facts=facts),
                Channel(f"{name}:module", uuid, "module", counted=not has_gpu_power, tick_s=_TICK_S),
            ]
        else:
            self.channels = [Channel(name, uuid, "gpu", tick_s=_TICK_S, facts=facts)]

    def health(self) -> NvmlHealth:
        return NvmlHealth(self._handle, self.channels[0])

    def _enforced_limit(self) -> float | None:
        return _milli(self._nvml.get("the power limit", "nvmlDeviceGetEnforcedPowerLimit", self._handle))

    def _module_watts(self, nvml: _Nvml, field: int | None) -> float | None:
        wanted = [(field, _MODULE_SCOPE)]
        values = field and nvml.get("the module's power", "nvmlDeviceGetFieldValues", self._handle, wanted)
        # The call succeeds if any field was filled, so the entry's own code decides.
        return values[0].value.uiVal / 1000 if values and values[0].nvmlReturn == 0 else None

    def renew_state(self) -> None:
        reasons = self._nvml.get("the throttle reasons", self._reasons_call, self._handle) or 0
        asked = _PROBE if self._fixed_state else self._nvml  # under MIG it takes root, and would add nothing
        running = asked.get("the GPU's other users", "nvmlDeviceGetComputeRunningProcesses", self._handle)
        state = self._fixed_state
        if has_strangers({user.pid for user in running or ()}, self._target):
            state |= SHARED
        if reasons & _SLOWDOWN_BITS:
            state |= THROTTLED
        if reasons & _POWER_CAP_BIT:
            state |= POWER_CAPPED
        self._state = state

    def _follow_limit(self, watts: float | None) -> None:
        """Reports a limit that was raised since the start, because readings are judged by it."""
        if watts and self._limit and watts > 1.1 * self._limit:
            limit = self._enforced_limit() or 0
            if limit > self._limit:
                self._limit = limit
                self._target.on_event({"channel": self.channels[0].name, "limit_w": limit})

    def read(self) -> list[Reading]:
        get, handle = self._nvml.get, self._handle
        rates = _PROBE.get("", "nvmlDeviceGetUtilizationRates", handle)  # refused under MIG
        state = self._state | (rates.gpu + 1 << BUSY_SHIFT if rates is not None and rates.gpu <= 100 else 0)
        watts = _milli(get("the power", "nvmlDeviceGetPowerUsage", handle, optional=self._superchip))
        joules = _milli(get("the energy counter", "nvmlDeviceGetTotalEnergyConsumption", handle))
        self._follow_limit(watts)
        if self._superchip:
            module_watts = self._module_watts(self._nvml, self._module_field)
            return [(watts, None, state), (module_watts, joules, state | self._module_state)]
        return [(watts, joules, state)]


class NvmlSensor:
    def __init__(self, target: Target) -> None:
        self.doubts: list[str] = []
        self._target, self._nvml = target, _Nvml(target.on_event, _is_lacking)
        try:
            pynvml.nvmlInit()
        except (pynvml.NVMLError_LibraryNotFound, pynvml.NVMLError_DriverNotLoaded) as error:
            raise SensorAbsent(f"no NVIDIA driver ({error})") from error
        self._gpus = [self._open(place, *board) for place, board in enumerate(self._select())]
        self.channels: list[Channel] = []
        for gpu in self._gpus:
            self.channels += gpu.channels
        if not self.channels:
            raise SensorAbsent("no NVIDIA GPU is visible to this process")
        self._states = SlowCalls(self._nvml, "throttling and other users", self._renew_states)

    def _open(self, place: int, uuid: str | None, handle: Any, is_slice: bool) -> _GpuReader:
        index = self._nvml.get("the GPU's number", "nvmlDeviceGetIndex", handle)
        index = place if index is None else index
        uuid = uuid or unidentified(index, self._target, self.doubts)
        return _GpuReader(self._nvml, handle, index, uuid, is_slice, self._target)

    def _select(self) -> list[_Board]:
        setting = os.environ.get("CUDA_VISIBLE_DEVICES")
        wanted = self._target.devices
        if wanted is None and setting and setting.startswith("MIG-"):
            wanted = setting.split(",")
        by_uuid = (setting or "").startswith("GPU-")
        boards = self._boards(numbers_matter=wanted is None and not by_uuid)
        if wanted is not None:
            named = [self._board_of(uuid, boards) for uuid in wanted]
            return list({board.uuid: board for board in named}.values())
        uuids = [board.uuid or "" for board in boards]
        chosen = [boards[at] for at in visible_positions(setting, uuids)]
        models = {self._nvml.get("the model", "nvmlDeviceGetName", board.handle) for board in boards} - {None}
        by_number = setting and not by_uuid and len(chosen) < len(boards)
        if by_number and len(models) > 1 and os.environ.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID":
            self.doubts.append(
                "the node mixes GPU models, so CUDA may number them differently: set CUDA_DEVICE_ORDER=PCI_BUS_ID"
            )
        if setting and by_uuid and len(chosen) < setting.count("GPU-"):
            self.doubts.append("CUDA_VISIBLE_DEVICES names a GPU that was not found")
        return chosen

    def _boards(self, numbers_matter: bool) -> list[_Board]:
        """Lists the GPUs, without those that a device cgroup denies: CUDA does not number them either."""
        boards = []
        for index in range(pynvml.nvmlDeviceGetCount()):
            try:
                handle = pynvml.nvmlDeviceGetHandleByIndex(index)
            except pynvml.NVMLError as error:
                if numbers_matter and not isinstance(error, pynvml.NVMLError_NoPermission):
                    self.doubts.append(f"GPU {index} cannot be opened ({error}), so numbers may be shifted")
                continue
            boards.append(_Board(self._nvml.get("the UUID", "nvmlDeviceGetUUID", handle, optional=False), handle))
        return boards

    def _board_of(self, uuid: str, boards: list[_Board]) -> _Board:
        """Finds a GPU by its UUID. A MIG slice has no sensor of its own, so its board stands for it."""
        name = bare(bare(uuid)).partition("/")[0]  # old drivers write MIG-GPU-<board>/<instance>/<slice>
        listed = next((board.handle for board in boards if bare(board.uuid or "") == name), None)
        handle = listed or _PROBE.get("", "nvmlDeviceGetHandleByUUID", f"GPU-{name}".encode())
        if handle:
            return _Board(f"GPU-{name}", handle, for_slice="/" in uuid)
        piece = pynvml.nvmlDeviceGetHandleByUUID(f"MIG-{name}".encode())
        board = pynvml.nvmlDeviceGetDeviceHandleFromMigDeviceHandle(piece)
        return _Board(self._nvml.get("the UUID", "nvmlDeviceGetUUID", board, optional=False), board, True)

    def health(self) -> list[NvmlHealth]:
        return [gpu.health() for gpu in self._gpus]

    def _renew_states(self) -> None:
        for gpu in self._gpus:
            gpu.renew_state()

    def read(self) -> list[Reading]:
        self._states.watch()
        readings = []
        for gpu in self._gpus:
            readings += gpu.read()
        return readings
