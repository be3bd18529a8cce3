"""Running a command as if nothing stood between it and its caller."""

from __future__ import annotations

import signal
import subprocess
import threading
import time
from typing import NamedTuple, Sequence

from perjoule.core.log import log
from perjoule.core.processes import is_stopped
from perjoule.core.supervisor import GRACE_S, tied_to_parent

_PASSED_ON = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2}
_SENT_BY_KERNEL = 0x80
_LOOK_EVERY_S = 0.2
_SUSPENDED_S = 1.0  # between two looks: this process was stopped or frozen, and the command with it


class CommandExit(NamedTuple):
    code: int  # 128 + N after signal N
    signals: Sequence[int] = ()  # that came for the command; SIGALRM is the deadline
    suspended_s: float = 0.0


def run_command(argv: Sequence[str], deadline: float | None = None) -> CommandExit:
    """Runs a command to its end, or ends it at `deadline`, a Unix time.

    Signals stay blocked afterwards, so that results can be saved.
    """
    awaited = _PASSED_ON | {signal.SIGCHLD} | ({signal.SIGALRM} if deadline else set())
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    try:
        # SIGKILL cannot be passed on, so the kernel does it. Open descriptors stay open: an MPI launcher hands its
        # ranks a socket that way.
        process = subprocess.Popen(argv, preexec_fn=tied_to_parent(signal.SIGKILL, blocked), close_fds=False)
    except OSError as error:
        log.error(f"cannot run {argv[0]}: {error.strerror}")
        return CommandExit(126)
    if deadline:
        signal.setitimer(signal.ITIMER_REAL, max(0.001, deadline - time.time()), GRACE_S)
    signals: list[int] = []
    watch = _SuspensionWatch(process.pid)
    while process.poll() is None:
        received = signal.sigwaitinfo(awaited)
        if received.si_signo == signal.SIGCHLD:
            continue
        if received.si_signo == signal.SIGALRM:
            process.send_signal(signal.SIGKILL if signal.SIGALRM in signals else signal.SIGTERM)
        elif received.si_code != _SENT_BY_KERNEL:
            # A terminal's Ctrl-C has reached the command already, and a second one often means "abort".
            process.send_signal(received.si_signo)
        signals.append(received.si_signo)
    code = process.returncode if process.returncode >= 0 else 128 - process.returncode
    return CommandExit(code, signals, watch.finish())


class _SuspensionWatch(threading.Thread):
    """Adds up the time for which a command is stopped. Looking also finds a frozen cgroup, which sends no signal."""

    def __init__(self, pid: int) -> None:
        super().__init__(daemon=True)
        self._pid, self._ended = pid, threading.Event()
        self._seconds, self._looked = 0.0, time.monotonic()
        self.start()

    def run(self) -> None:
        ended = False
        while not ended:
            was_stopped = is_stopped(self._pid)
            ended = self._ended.wait(_LOOK_EVERY_S)
            before, self._looked = self._looked, time.monotonic()
            if was_stopped or self._looked - before > _SUSPENDED_S:
                self._seconds += self._looked - before

    def finish(self) -> float:
        self._ended.set()
        self.join()
        return self._seconds
