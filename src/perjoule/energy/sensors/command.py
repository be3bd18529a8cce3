"""A whole node's power from a command of the site's, such as `ipmitool dcmi power reading` or a PDU's script."""

from __future__ import annotations

import math
import os
import re
import shutil
import threading
import time
from typing import Sequence

from perjoule.core.secrets import hide_arguments
from perjoule.energy import site_commands
from perjoule.energy.channel import NO_READING, SHARED, Channel, Reading, SensorAbsent, Target
from perjoule.energy.driver_calls import DriverCalls
from perjoule.energy.sharing import node_is_shared

EVERY_S = 1.0  # a BMC has no newer value, and each call is a process and a line in sudo's log
FRESH_S = 2.0  # an answer stands for this long, and after that there is a gap
_QUANTITY = r"(\d+(?:\.\d+)?|\d+,\d{1,2})\s*(watts?|[km]?w)?"
_LABELLED = re.compile(rf"^\s*(?:instantaneous power reading|current power)\s*:\s*{_QUANTITY}\s*$", re.I | re.M)
# A BMC whose meter is off still prints a number.
_METER_OFF = re.compile(r"power reading state is:\s*deactivated|power measurement\s*:\s*not available", re.I)
_UNITS = {"kw": 1000.0, "mw": 0.001}


def watts_in(output: str, argv: Sequence[str] = ()) -> float:
    """Reads the power from ipmitool's or FreeIPMI's report, or from a number alone."""
    if _METER_OFF.search(output):
        raise ValueError("the BMC says that its power reading is off")
    matches = _LABELLED.findall(output) or re.findall(rf"\A\s*{_QUANTITY}\s*\Z", output, re.I)
    if len(matches) != 1:
        printed = hide_arguments(output.strip(), argv)[:80]
        raise ValueError(f"the command printed {printed!r}, which is not one number of watts")
    number, unit = matches[0]
    return float(number.replace(",", ".")) * _UNITS.get(unit.lower(), 1.0)


class CommandSensor:
    """The command runs in a thread of its own, and `read` gives its last answer, so no other sensor waits for it."""

    def __init__(self, target: Target) -> None:
        variable = site_commands.NODE_POWER
        self._argv = site_commands.split(target.argument or os.environ.get(variable, ""), variable)
        if not self._argv:
            raise SensorAbsent(f"no command for the node's power: set node_power_command in the site, or {variable}")
        if not shutil.which(self._argv[0]):
            raise FileNotFoundError(f"{site_commands.program(self._argv)} is not a program that can be run here")
        self.doubts: list[str] = []
        self.channels = [Channel("command:node", "node", "node")]
        self._calls = DriverCalls(target.on_event)
        self._state = SHARED if node_is_shared() else 0
        self._answer: tuple[float, float | None] = (-math.inf, None)
        self._asked = threading.Event()
        if target.owns_node:
            threading.Thread(target=self._keep_asking, daemon=True).start()
            self._asked.wait(FRESH_S)  # so that the first window does not begin unmeasured

    def _ask(self) -> float:
        return watts_in(site_commands.run(self._argv), self._argv)

    def _keep_asking(self) -> None:
        while True:
            began = time.monotonic()
            watts = self._calls.ask("the node's power", self._ask)
            self._answer = (time.monotonic(), watts)
            self._asked.set()
            time.sleep(max(0.0, began + EVERY_S - time.monotonic()))

    def read(self) -> list[Reading]:
        moment, watts = self._answer
        if time.monotonic() - moment > FRESH_S:
            self._calls.failed("the node's power in time", f"the command took over {FRESH_S:g} s")
            return [NO_READING]
        return [(watts, None, self._state)]
