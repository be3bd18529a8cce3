"""A trial's processes: fresh, logged, bounded in time, and never left behind."""

from __future__ import annotations

import math
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from perjoule.core import supervisor


def run_processes(
    command: Sequence[str],
    log: Path,
    environments: Sequence[Mapping[str, str]],
    timeout_s: float = math.inf,
    cwd: Path | None = None,
) -> int | None:
    """Run `command` once in each environment, all at once. The first that fails ends the others.

    Returns that one's exit code, else 0, or None at the time-out.
    """
    log.parent.mkdir(parents=True, exist_ok=True)
    processes: list[subprocess.Popen[bytes]] = []
    deadline = time.monotonic() + timeout_s
    try:
        with log.open("ab") as stream:
            for environment in environments:
                options = {"env": environment, "cwd": cwd, "stdout": stream, "stderr": stream}
                processes.append(supervisor.start(command, ends_with_caller=True, **options))
        while time.monotonic() < deadline:
            codes = [process.poll() for process in processes]
            if any(codes) or None not in codes:
                return next(filter(None, codes), 0)
            time.sleep(0.02)
        return None
    finally:
        supervisor.stop(processes)
