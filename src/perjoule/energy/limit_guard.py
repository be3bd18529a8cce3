"""The process that sets a GPU's power limit and puts it back, also when the run that asked for it was killed.

It does the setting too, so that a slow command of a killed run cannot take effect after the restoring one.
Each line of its input is a limit in watts, which it answers with a line: empty, or why it failed.
"""

from __future__ import annotations

import os
import select
import signal

from perjoule.core.log import log
from perjoule.energy.limit_drivers import DRIVERS, LimitDriver, NoControl


def restore(driver: LimitDriver, found_w: float) -> None:
    try:
        if driver.limit_w() != found_w:
            driver.set(found_w)
    except NoControl as why:
        log.error(f"the power limit was not restored: {why}. Run: {driver.by_hand(found_w)}")


def _answer(driver: LimitDriver, order: bytes) -> bytes:
    try:
        driver.set(float(order))
    except NoControl as why:
        return " ".join(str(why).split()).encode(errors="replace") + b"\n"
    return b"\n"


def main(method: str, uuid: str, found_w: str, parent: str, *command: str) -> None:
    driver, signals = DRIVERS[method](uuid, command), []
    # Handlers, since a command would inherit a signal that is ignored.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, lambda number, _: signals.append(number))
    try:
        os.write(1, b"\n")
        # A forked child may keep the pipe open after its parent has died.
        while os.getppid() == int(parent):
            # Slurm sends this to every process of a job, and SIGKILL to all that are left soon after.
            if signals and signals.pop() == signal.SIGTERM:
                restore(driver, float(found_w))
            if select.select([0], [], [], 0.1)[0]:
                order = os.read(0, 64)
                if not order.strip():
                    break
                os.write(1, _answer(driver, order))
    except BrokenPipeError:
        pass
    finally:
        restore(driver, float(found_w))
