"""One trial of the tuner, a sweep or a series of recurrences: running it, and telling how it ended."""

from __future__ import annotations

import contextlib
import math
import os
import re
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from perjoule.core import supervisor
from perjoule.core.errors import InputError
from perjoule.core.files import check_space, read_record
from perjoule.core.run_folder import (
    CANCELLED,
    COMPILED,
    FAILED,
    OK,
    OOM,
    SAYS_DISK_FULL,
    SAYS_OUT_OF_MEMORY,
    TIMEOUT,
    RunFolder,
)
from perjoule.core.secrets import mask, secrets_in
from perjoule.results.combine import combine_run
from perjoule.results.status import log_tail

_NOT_INHERITED = re.compile("RANK|LOCAL_RANK|WORLD_SIZE|TORCHELASTIC_.*|RAY_.*")
# Under a memory cap, libraries and threads' stacks count too. A thread may fail for other causes, unless it is near.
_NO_LIBRARY = "failed to map segment from shared object"
_NO_THREAD = re.compile(
    "Resource temporarily unavailable|can't start new thread|terminate called without an active exception"
)
_NEAR_THE_CAP = 0.9


class TrialRun(NamedTuple):
    status: str  # as in result.json
    reason: str | None
    code: int | None  # None: it was ended at the time-out
    seconds: float
    result: dict[str, Any]  # its result.json; empty if it has none
    log: Path
    output: str  # the end of what this trial added to the log

    def check_disk(self) -> None:
        """Raise if a full disk is why the trial left less than it should. Its log may then say nothing."""
        check_space(self.log.parent)
        for line in reversed(self.output.splitlines()):
            if match := SAYS_DISK_FULL.search(line):
                raise InputError(
                    f"the disk is full: a trial could not write ({match[0]}). See {self.log}. "
                    "Free some space, then repeat the command to resume."
                )
            if SAYS_OUT_OF_MEMORY.search(line):  # it went on after whatever it said before
                return


def run_trial(
    command: Sequence[str],
    folder: RunFolder,
    log: Path,
    environments: Sequence[Mapping[str, str]],
    *,
    timeout_s: float = math.inf,
    as_job: bool = False,
    report: Path | None = None,
    share_of_cap: float | None = None,
) -> TrialRun:
    """Run a trial, and tell how it ended. A full disk raises, so that the study stops and remembers nothing of it.

    `as_job`: the folder has a job.json, so the command runs there and its ranks' records are combined afterwards.
    `report`: the trial has succeeded if it ends cleanly and has written this file, whatever result.json says.
    `share_of_cap`: how much of a limit on its address space the trial is expected to need.
    """
    logged, start = log.stat().st_size if log.exists() else 0, time.monotonic()
    code = run_processes(command, log, environments, timeout_s, folder.path if as_job else None)
    seconds, output = time.monotonic() - start, mask(log_tail(log, logged), secrets_in(command))
    result = _combined(folder, code) if as_job else stored_result(folder)
    status = result.get("status") or FAILED
    if report and code == 0 and report.exists():
        status = OK
    elif report and status == OK:
        status = FAILED
    trial = TrialRun(status, result.get("reason"), code, seconds, result, log, output)
    if code != 0 or status not in (OK, COMPILED):
        trial.check_disk()
    if code is None and status in (CANCELLED, FAILED):
        return trial._replace(status=TIMEOUT)
    if status != FAILED:
        return trial
    reason = trial.reason or _last_words(code, output)
    if _ran_out_of_memory(output, len(folder.rank_files()) == result.get("ranks"), share_of_cap):
        return trial._replace(status=OOM, reason=f"out of memory ({reason})")
    return trial._replace(reason=reason)


def _ran_out_of_memory(output: str, all_recorded: bool, share_of_cap: float | None) -> bool:
    """Whether a failed trial ran out of memory.

    A native library may end a process before Python hears of it. Ranks that all gave another cause are believed.
    """
    if share_of_cap is None:
        return not all_recorded and bool(SAYS_OUT_OF_MEMORY.search(output))
    no_thread = share_of_cap > _NEAR_THE_CAP and _NO_THREAD.search(output)
    return bool(SAYS_OUT_OF_MEMORY.search(output) or _NO_LIBRARY in output or no_thread)


def _last_words(code: int | None, output: str) -> str:
    if code and code < 0:
        return f"It was ended by signal {-code}."
    return next(reversed(output.strip().splitlines()), "It printed nothing.").removeprefix("perjoule: ")


def _combined(folder: RunFolder, code: int | None) -> dict[str, Any]:
    folder.end("signal" if code is None else f"exit {code}")
    try:
        return combine_run(folder, folder.path / "combined_energy.csv")
    except InputError as damage:
        return {"reason": str(damage)}


def stored_result(folder: RunFolder) -> dict[str, Any]:
    with contextlib.suppress(OSError, InputError):
        return read_record(folder.result, "result")
    return {}


def rank_environments(ranks: int | None, **variables: str) -> list[dict[str, str]]:
    """Return an environment for each rank, or with None, one for a launcher that starts the ranks itself."""
    shared = {name: value for name, value in os.environ.items() if not _NOT_INHERITED.fullmatch(name)} | variables
    numbers = map(str, range(ranks or 0))
    return [{**shared, "RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": str(ranks)} for rank in numbers] or [shared]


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
