"""One JUBE command, as a process that Ctrl-C ends together with the job that it runs in place."""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import IO, NamedTuple

from perjoule.core.processes import group_members
from perjoule.core.secrets import mask_message
from perjoule.core.supervisor import GRACE_S, end_processes
from perjoule.suite.jube import Jube


class Answer(NamedTuple):
    code: int
    output: str
    tracebacks: str


def call(
    jube: Jube, arguments: Sequence[str], env: dict[str, str], waiting: Callable[[], None], lock: IO[str] | None
) -> Answer:
    """JUBE inherits the `lock`, and so keeps it if this process is killed."""
    with ThreadPoolExecutor(2) as readers:
        process = subprocess.Popen(
            [jube.path, "--force", *arguments],
            env={**os.environ, "PERJOULE_PYTHON": sys.executable, "PERJOULE_OWNED": "1" if lock else "", **env},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
            start_new_session=True,
            pass_fds=[lock.fileno()] if lock else [],
        )
        assert process.stdout and process.stderr
        output, tracebacks = readers.submit(process.stdout.read), readers.submit(_pass_on, process.stderr)
        try:
            while True:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(0.5)
                    break
                waiting()
        except BaseException:
            _interrupt(process)
            raise
    return Answer(process.returncode, output.result(), tracebacks.result())


def _pass_on(messages: IO[str]) -> str:
    """Returns all from the first traceback on. On a full disk JUBE prints one for each line that it cannot log."""
    for line in messages:
        if line.startswith(("Traceback (", "--- Logging error")):
            return line + messages.read()
        with contextlib.suppress(OSError):
            print(mask_message(line), end="", file=sys.stderr, flush=True)
    return ""


def _interrupt(process: subprocess.Popen[str]) -> None:
    """Ends JUBE's process group. A job that runs in place gets the time that its own supervisor allows it."""
    end_processes(lambda: group_members(process.pid), grace_s=1.5 * GRACE_S)
    process.wait()
