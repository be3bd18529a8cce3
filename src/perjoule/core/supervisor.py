"""The process between perjoule and a trial or a local job. It ends all that the command started, however that ends.

A wrapper script does not pass signals on, and its children may leave its process group, as under `timeout`.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import resource
import signal
import subprocess
import sys
import time
from typing import Any, Callable, Iterable, Sequence

from perjoule.core.errors import exit_code
from perjoule.core.locations import PACKAGE
from perjoule.core.processes import family, is_running

GRACE_S = 10.0  # for saving records, between SIGTERM and SIGKILL
_SET_PARENT_DEATH_SIGNAL, _SET_CHILD_SUBREAPER = 1, 36  # of prctl
_AWAITED = {signal.SIGTERM, signal.SIGCHLD}
# Slurm and a terminal send these to every process of a job, so the command gets its own.
_UNHEARD = {signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2}
_START = (
    "import sys; sys.path.append(sys.argv[1]); from perjoule.core.supervisor import main; sys.exit(main(*sys.argv[2:]))"
)


def start(argv: Sequence[str], ends_with_caller: bool, **options: Any) -> subprocess.Popen[bytes]:
    """Starts a command under a supervisor, which exits as the command does. `options` are Popen's.

    With `ends_with_caller`, Ctrl-C does not reach the command, and it is ended if this process dies. Otherwise it
    stays in this process group, and may outlive this process.
    """
    caller = os.getpid() if ends_with_caller else 0
    supervisor = [sys.executable, "-I", "-S", "-c", _START, str(PACKAGE.parent), str(caller)]
    # No preexec_fn, whose fork hooks would swallow a Ctrl-C.
    return subprocess.Popen(
        [*supervisor, *argv], stdin=subprocess.DEVNULL, start_new_session=ends_with_caller, **options
    )


def stop(supervisors: Sequence[subprocess.Popen[bytes]]) -> None:
    """Has each supervisor end its command, and waits for that."""
    for process in supervisors:
        process.terminate()
    for process in supervisors:
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(3 * GRACE_S)


def end_processes(find: Callable[[], Iterable[int]], grace_s: float = GRACE_S) -> None:
    """Sends SIGTERM to the processes that `find` gives, and SIGKILL to those that it still gives after `grace_s`.

    It returns when none is left. One that hangs in a driver is given up after twice that time.
    """
    began = time.monotonic()
    _send(filter(is_running, find()), signal.SIGTERM, signal.SIGCONT)
    while running := list(filter(is_running, find())):
        waited = time.monotonic() - began
        if waited > 2 * grace_s:
            return
        if waited > grace_s:
            _send(running, signal.SIGKILL)
        time.sleep(0.05)


def _send(pids: Iterable[int], *numbers: int) -> None:
    for pid in pids:
        for number in numbers:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.kill(pid, number)


def tied_to_parent(number: int, blocked: Iterable[int] = ()) -> Callable[[], None]:
    """Returns a `preexec_fn` for a child that gets signal `number` if this process dies, and has only `blocked` so."""
    prctl, parent = ctypes.CDLL(None).prctl, os.getpid()

    def prepare() -> None:
        prctl(_SET_PARENT_DEATH_SIGNAL, number)
        if os.getppid() != parent:  # it died before it could be watched
            os._exit(128 + number)
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)

    return prepare


def _reap(codes: dict[int, int]) -> bool:
    """Notes the exit code of each child that has ended, and returns whether any is left."""
    try:
        while True:
            pid, status = os.waitpid(-1, os.WNOHANG)
            if not pid:
                return True
            codes[pid] = -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
    except ChildProcessError:
        return False


def _supervise(caller: int, argv: Sequence[str]) -> int:
    prctl = ctypes.CDLL(None).prctl
    if caller:
        prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGTERM)
        if os.getppid() != caller:
            return 1
    prctl(_SET_CHILD_SUBREAPER, 1)  # orphans become this process's children
    signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED | _UNHEARD)
    prepare = tied_to_parent(signal.SIGTERM)
    process = subprocess.Popen(argv, preexec_fn=prepare, start_new_session=bool(caller), close_fds=False)
    codes: dict[int, int] = {}
    while process.pid not in codes and signal.sigwait(_AWAITED) == signal.SIGCHLD:
        _reap(codes)
    end_processes(lambda: family(os.getpid())[1:] if _reap(codes) else [])
    _reap(codes)
    return codes.get(process.pid, -signal.SIGKILL)


def main(caller: str, *argv: str) -> int:
    """Ends as the command did, also where that was by a signal. `caller` is the id of the process to end with, or 0."""
    code = exit_code(lambda: _supervise(int(caller), argv))
    if code < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with contextlib.suppress(OSError):  # SIGKILL has no handler to take away
            signal.signal(-code, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {-code})
        signal.raise_signal(-code)
    return code


def interrupt_on_termination() -> None:
    """Make SIGTERM and SIGHUP act as Ctrl-C, so that a command can still write what it has found."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
