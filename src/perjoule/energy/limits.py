"""A GPU's power limit: changed only on request, and put back on every ending."""

from __future__ import annotations

import contextlib
import os
import select
import socket
import subprocess
import sys
import threading
import time
from typing import NamedTuple, Sequence

from perjoule.core.locations import PACKAGE
from perjoule.core.platforms import PLATFORMS, Platform
from perjoule.energy import limit_guard, site_commands
from perjoule.energy.channel import Target
from perjoule.energy.limit_drivers import DRIVERS, READ_BACK_S, NoControl
from perjoule.energy.sampler import OPEN_TIMEOUT_S

_START = "import sys; sys.path[0] = sys.argv[1]; from perjoule.energy.limit_guard import main; main(*sys.argv[2:])"
_CLAIM_WAIT_S = 3.0  # the guard of a killed run may still be at work
_GUARD_TIMEOUT_S = site_commands.TIMEOUT_S + READ_BACK_S + 10
_FOLLOW_S = 90.0  # ranks start that far apart on a slow file system


class Gpu(NamedTuple):
    """What has one power limit. That is the card, where several devices are on one."""

    uuid: str
    model: str
    method: str = "pynvml"  # its sensor
    follows: bool = False  # this process has a later device of the card, and the first one's rank sets the limit
    part: int = 0  # which of the card's devices this process has

    @property
    def platform(self) -> Platform:
        return next(platform for platform in PLATFORMS.values() if platform.sensor == self.method)


def _nvidia_gpus(target: Target) -> list[Gpu]:
    from perjoule.energy.sensors.nvml import NvmlSensor

    return [Gpu(c.device, (c.facts or {})["model"]) for c in NvmlSensor(target).channels if c.scope == "gpu"]


def _amd_gpus(target: Target) -> list[Gpu]:
    from perjoule.energy.sensors.amd import AmdSensor

    sensor = AmdSensor(target)
    cards, gpus = sensor.cards, []
    for at in sensor.devices:
        first = cards.card_of(at)[0]
        gpus.append(Gpu(str(cards.identity(first)), cards.model(first) or "", "rocm", at != first, at - first))
    return gpus


def visible_gpus(uuid: str | None = None) -> list[Gpu]:
    """Returns the GPU with the framework's UUID, else all that the environment shows."""
    gpus: list[Gpu] = []
    target = Target("", os.getpid(), 0, [uuid] if uuid else None)

    def look() -> None:
        for gpus_of_vendor in (_nvidia_gpus, _amd_gpus):
            # With no driver, or one that fails or blocks, there is no limit to set, and the collector says why.
            with contextlib.suppress(Exception):
                gpus.extend(gpus_of_vendor(target))
            if gpus:
                return

    thread = threading.Thread(target=look, daemon=True)
    thread.start()
    thread.join(OPEN_TIMEOUT_S)
    return list(gpus)


def own_gpu(uuid: str | None, local_rank: int) -> Gpu | None:
    """Returns the GPU with the framework's UUID, else this rank's among those that the environment shows."""
    gpus = visible_gpus(uuid)
    return gpus[local_rank % len(gpus)] if gpus else None


class GpuControl:
    """Sets a GPU's power limit, through the site's command where `command` or the environment names one."""

    def __init__(self, gpu: Gpu, command: Sequence[str] = ()) -> None:
        self._gpu, self._driver = gpu, DRIVERS[gpu.method](gpu.uuid, command or site_commands.limit_command())
        self._guard: subprocess.Popen[bytes] | None = None
        self._followed_w: float | None = None

    def bounds_w(self) -> tuple[float, float]:
        return self._driver.bounds_w()

    def in_force_w(self) -> float:
        """Returns the limit in force, which is below the one that was set where the node has a cap of its own."""
        return self._followed_w or self._driver.in_force_w()  # the card's first rank may end, and restore, earlier

    def set(self, watts: float) -> None:
        if self._gpu.follows:
            self._follow(watts)
            return
        guard = self._guard or self._post_guard()
        assert guard.stdin
        with contextlib.suppress(OSError):
            guard.stdin.write(b"%r\n" % float(watts))
        self._await(guard)

    def try_out(self) -> None:
        """Set the limit that the GPU has, which shows whether this user may."""
        try:
            self._post_guard()
            self.set(self._found_w)
        finally:
            self.restore()

    def _follow(self, watts: float) -> None:
        if not self._driver.reaches(watts, _FOLLOW_S):
            raise NoControl("the limit is the whole card's, and no rank on its first device set it. Use whole cards")
        self._followed_w = self._driver.in_force_w()

    def _await(self, guard: subprocess.Popen[bytes]) -> None:
        assert guard.stdout
        answer = guard.stdout.readline() if select.select([guard.stdout], [], [], _GUARD_TIMEOUT_S)[0] else b""
        if not answer:
            self.restore()  # a late answer would be taken for the next one
            raise NoControl("the process that sets and restores the GPU's power limit does not answer")
        if answer.strip():
            raise NoControl(answer.decode(errors="replace").strip())

    def _post_guard(self) -> subprocess.Popen[bytes]:
        with self._claim() as claim:
            self._found_w = self._driver.limit_w()
            about = [self._gpu.method, self._gpu.uuid, repr(self._found_w), str(os.getpid()), *self._driver.command]
            guard = self._guard = subprocess.Popen(
                [sys.executable, "-c", _START, str(PACKAGE.parent), *about],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                pass_fds=[claim.fileno()],
                start_new_session=True,
            )
        self._await(guard)
        return guard

    def _claim(self) -> socket.socket:
        """Claims the GPU until the guard ends, or a second run would take this one's limit for the one to restore."""
        claim, deadline = socket.socket(socket.AF_UNIX), time.monotonic() + _CLAIM_WAIT_S
        while time.monotonic() < deadline:
            with contextlib.suppress(OSError):
                claim.bind(f"\0perjoule-power-limit-{self._gpu.uuid}")
                return claim
            time.sleep(0.1)
        claim.close()
        raise NoControl("another run is setting this GPU's power limit")

    def restore(self) -> None:
        guard, self._guard, self._followed_w = self._guard, None, None
        if guard:
            with contextlib.suppress(OSError, subprocess.TimeoutExpired):
                guard.communicate(b"\n", _GUARD_TIMEOUT_S)
            if guard.returncode != 0:  # someone ended it
                limit_guard.restore(self._driver, self._found_w)
