"""The life of a server that the job starts itself."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path
from typing import Callable, Mapping, Sequence

from perjoule.core import supervisor
from perjoule.core.errors import RunFailure
from perjoule.core.run_folder import OOM, SAYS_OUT_OF_MEMORY, TIMEOUT
from perjoule.recording.status import Termination

HOST = "127.0.0.1"
_NO_REPORTING = ("HF_HUB_DISABLE_UPDATE_CHECK", "HF_HUB_DISABLE_TELEMETRY", "VLLM_NO_USAGE_STATS", "DO_NOT_TRACK")
_TAIL_BYTES, _LAST_LINES, _LINE_LENGTH = 2**15, 3, 300
_COMPLAINT, _EXCEPTION = re.compile("error|failed", re.IGNORECASE), re.compile(r"\wError: ")
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")


def free_port() -> int:
    with socket.create_server((HOST, 0)) as probe:
        return probe.getsockname()[1]


def find_program(name: str) -> str | None:
    """Looks beside this Python first, since a job does not activate its environment."""
    return shutil.which(name, path=os.pathsep.join([os.path.dirname(sys.executable), *os.get_exec_path()]))


class Server:
    """Runs under the supervisor, which ends all of its processes, also when this one is killed."""

    def __init__(self, argv: Sequence[str], variables: Mapping[str, str], directory: str | None, log: Path) -> None:
        self._log = log
        env = {**os.environ, **variables, **dict.fromkeys(_NO_REPORTING, "1"), "PYTHONUNBUFFERED": "1"}
        # A server may print its own key.
        with open(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), "ab") as stream:
            self._process = supervisor.start(argv, True, env=env, cwd=directory, stdout=stream, stderr=stream)

    def stop(self) -> None:
        supervisor.stop([self._process])

    def await_ready(self, is_ready: Callable[[], bool], limit_s: float) -> None:
        deadline = time.monotonic() + limit_s
        try:
            while not is_ready():
                self.check(0.1)
                if time.monotonic() > deadline:
                    raise RunFailure(
                        f"the server was not ready after {limit_s:g} s. Raise ready_timeout. {self._last_words()}"
                    )
        except Termination as ending:
            if ending.status != TIMEOUT:
                raise
            reason = f"the time limit came before the server was ready. Raise timelimit. {self._last_words()}"
            raise Termination(TIMEOUT, reason) from None

    def check(self, wait_s: float = 0) -> None:
        """Raises if the server has ended, or does so within `wait_s`."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            code = self._process.wait(wait_s)
            how = f"by signal {-code}" if code < 0 else f"with exit code {code}"
            reason = f"the server ended {how}. {self._last_words()}"
            # Engines also advise on running out of memory when all is well.
            if any(SAYS_OUT_OF_MEMORY.search(line) and _COMPLAINT.search(line) for line in self._tail()):
                raise Termination(OOM, f"out of memory. Use more GPUs, or a lower load: {reason}")
            raise RunFailure(reason)

    def _tail(self) -> list[str]:
        with self._log.open("rb") as stream:
            stream.seek(max(0, self._log.stat().st_size - _TAIL_BYTES))
            text = _COLOURS.sub("", stream.read().decode(errors="replace"))
        return [line.strip() for line in text.splitlines() if line.strip()]

    def _last_words(self) -> str:
        """They begin with the first exception, since an engine's last one only says that a worker has died."""
        lines = self._tail()
        if not lines:
            return "It printed nothing."
        exceptions = [line for line in lines[:-_LAST_LINES] if _EXCEPTION.search(line)]
        words = " | ".join(line[:_LINE_LENGTH] for line in [*exceptions[:1], *lines[-_LAST_LINES:]])
        return f"Its last words, from {self._log.name}: {words}"
