"""Reading and writing one GPU's power limit: through its vendor's library, or the site's command."""

from __future__ import annotations

import abc
import shlex
import time
from typing import Any, Callable, Sequence

from perjoule.energy import site_commands
from perjoule.energy.driver_calls import DriverCalls

TOLERANCE_W = 1.0  # a GPU may round a limit to whole watts
READ_BACK_S = 3.0
_NO_PERMISSION = "no permission to set the GPU's power limit, which takes root or the site's power_limit_command"


class NoControl(Exception):
    """The limit cannot be changed. The message says why."""


class LimitDriver(abc.ABC):
    """`command` is the site's. The limit is always read through the library, which needs no privilege."""

    tool: str  # how a person sets a limit

    def __init__(self, uuid: str, command: Sequence[str]) -> None:
        self.uuid, self.command = uuid, command

    @abc.abstractmethod
    def bounds_w(self) -> tuple[float, float]: ...

    @abc.abstractmethod
    def limit_w(self) -> float:
        """Returns the limit that was set."""

    def in_force_w(self) -> float:
        return self.limit_w()

    @abc.abstractmethod
    def _write(self, watts: float) -> None: ...

    def set(self, watts: float) -> None:
        """Sets the limit and reads it back, since a command's success says nothing of the GPU."""
        if self.command:
            try:
                site_commands.run(site_commands.filled(self.command, self.uuid, watts))
            except site_commands.CommandFailed as why:
                raise NoControl(f"the site's command {why}") from None
        else:
            self._write(watts)
        if not self.reaches(watts, READ_BACK_S):
            how = f"`{site_commands.program(self.command)}`" if self.command else "the driver"
            raise NoControl(f"the GPU's power limit reads {self.limit_w():g} W after {how} took {watts:g} W")

    def reaches(self, watts: float, within_s: float) -> bool:
        deadline = time.monotonic() + within_s
        while abs(self.limit_w() - watts) >= TOLERANCE_W:
            if time.monotonic() > deadline:
                return False
            time.sleep(0.02)
        return True

    def by_hand(self, watts: float) -> str:
        if self.command:
            return f"the site's power_limit_command, for {self.uuid} and {watts:g} W"
        return shlex.join(site_commands.filled(self.tool.split(), self.uuid, watts))


class NvmlDriver(LimitDriver):
    tool = "nvidia-smi -i {uuid} -pl {watts}"

    def __init__(self, uuid: str, command: Sequence[str]) -> None:
        import pynvml

        super().__init__(uuid, command)
        self._nvml = pynvml
        self._ask("nvmlInit")
        self._handle = self._ask("nvmlDeviceGetHandleByUUID", uuid.encode())

    def _ask(self, function: str, *arguments: Any) -> Any:
        try:
            return getattr(self._nvml, function)(*arguments)
        except self._nvml.NVMLError_NoPermission:
            raise NoControl(_NO_PERMISSION) from None
        except self._nvml.NVMLError as error:
            raise NoControl(f"the GPU has no power limit that can be set ({error})") from None

    def bounds_w(self) -> tuple[float, float]:
        lowest, highest = self._ask("nvmlDeviceGetPowerManagementLimitConstraints", self._handle)
        return lowest / 1000, highest / 1000

    def limit_w(self) -> float:
        return self._ask("nvmlDeviceGetPowerManagementLimit", self._handle) / 1000

    def in_force_w(self) -> float:
        return self._ask("nvmlDeviceGetEnforcedPowerLimit", self._handle) / 1000

    def _write(self, watts: float) -> None:
        self._ask("nvmlDeviceSetPowerManagementLimit", self._handle, round(1000 * watts))


class AmdDriver(LimitDriver):
    _NO_PERM = 10

    def __init__(self, uuid: str, command: Sequence[str]) -> None:
        from perjoule.energy.sensors import amd_cards

        super().__init__(uuid, command)
        self._amdsmi, self._caps_w = amd_cards.amdsmi, amd_cards.caps_w
        calls = DriverCalls(lambda event: None)
        cards = self._ask(lambda: amd_cards.Cards(calls))
        self._handle = next((cards.handles[at] for at, *_ in cards.all if cards.identity(at) == uuid), None)
        if self._handle is None:
            raise NoControl(f"amdsmi has no GPU {uuid}")
        self.tool = "amd-smi set -g {uuid} -o " + (calls.ask("", amd_cards.limit_syntax) or "{watts}")

    def _ask(self, call: Callable[[], Any]) -> Any:
        try:
            return call()
        except self._amdsmi.AmdSmiException as error:
            if getattr(error, "err_code", None) == self._NO_PERM:
                raise NoControl(_NO_PERMISSION) from None
            raise NoControl(f"the GPU has no power limit that can be set ({' '.join(str(error).split())})") from None

    def _caps(self) -> tuple[float, float, float]:
        now, lowest, highest = self._ask(lambda: self._caps_w(self._handle))
        if not (now and highest):
            raise NoControl("the GPU has no power limit that can be set (an MI250's is on its card's first die)")
        return now, lowest, highest

    def bounds_w(self) -> tuple[float, float]:
        """Returns the lowest and the highest limit. Many give 0 as the lowest, which no GPU can keep to."""
        _, lowest, highest = self._caps()
        return lowest or highest // 4, highest

    def limit_w(self) -> float:
        return self._caps()[0]

    def _write(self, watts: float) -> None:
        self._ask(lambda: self._amdsmi.amdsmi_set_power_cap(self._handle, 0, round(1e6 * watts)))


DRIVERS: dict[str, Callable[[str, Sequence[str]], LimitDriver]] = {"pynvml": NvmlDriver, "rocm": AmdDriver}
