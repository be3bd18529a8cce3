"""Running a job on this machine, with the time limit that Slurm would enforce."""

from __future__ import annotations

import subprocess

from perjoule.core import supervisor
from perjoule.core.locks import try_lock
from perjoule.core.run_folder import RunFolder


def run_locally(folder: RunFolder, seconds: float | None) -> None:
    """Runs the job's script and waits, so that no two jobs share this machine's cores or sensors."""
    with folder.running.open("a") as running:
        try_lock(running)  # every process of the job inherits it
        job = supervisor.start(["bash", str(folder.script)], ends_with_caller=False, pass_fds=[running.fileno()])
    try:
        code = job.wait(seconds)
    except subprocess.TimeoutExpired:
        supervisor.stop([job])
        folder.end("timeout")
    else:
        if not folder.ending.exists():
            folder.end(f"exit {code:d}")


def still_runs(folder: RunFolder) -> bool:
    """A job may outlive the JUBE that started it. One that was killed outright gets its marker here."""
    if folder.ending.exists() or not folder.running.exists():
        return False
    with folder.running.open("a") as running:
        if not try_lock(running):
            return True
    if not folder.ending.exists():
        folder.end("signal")
    return False
