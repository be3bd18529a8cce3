"""How a trainer ends: a signal or the deadline raises an exception, and the run records its status."""

from __future__ import annotations

import contextlib
import signal
import time
import traceback
from types import FrameType

from perjoule.core.run_folder import CANCELLED, TIMEOUT
from perjoule.recording.status import Ending, Termination, status_of

_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGALRM)


def _on_signal(number: int, _: FrameType | None) -> None:
    ignore_signals()  # Slurm and Apptainer may each send one
    if number == signal.SIGALRM:
        raise Termination(TIMEOUT, "the time limit came before the steady window ended. Raise timelimit.")
    raise Termination(CANCELLED, f"stopped by {signal.Signals(number).name}")


def watch_signals(deadline: float | None) -> None:
    for number in _SIGNALS:
        signal.signal(number, _on_signal)
    if deadline is not None:
        signal.setitimer(signal.ITIMER_REAL, max(0.001, deadline - time.time()))


def ignore_signals() -> None:
    """While the records are written."""
    for number in _SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def ending_of(error: BaseException) -> Ending:
    """Returns the run's status, and prints the traceback of what nobody foresaw."""
    ending = status_of(error)
    if not ending.foreseen:
        with contextlib.suppress(OSError):  # the record may still find room
            traceback.print_exception(type(error), error, error.__traceback__)
    return ending
