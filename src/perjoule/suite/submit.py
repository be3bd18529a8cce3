"""Starting one planned job, through Slurm or on this machine."""

from __future__ import annotations

import os
import signal
import subprocess
import time
from pathlib import Path
from typing import Any

from perjoule.core import supervisor
from perjoule.core.files import copy_text, is_private, read_record, try_lock, write_text
from perjoule.core.run_folder import RunFolder
from perjoule.core.secrets import without_secrets
from perjoule.results import row
from perjoule.suite import parts
from perjoule.suite.jube_files import STATE, keep_first_state, make_state_private, work_folder
from perjoule.suite.slurm import sbatch
from perjoule.workloads import stored


def submit(work: Path, number: int) -> dict[str, Any]:
    """Start a planned job, and return its record with its id.

    JUBE repeats this after an interruption, and a job still starts only once.
    """
    run = parts.whole_run(work.parents[1])
    if is_private(run / STATE):
        make_state_private(work.parents[1])
    keep_first_state(work.parents[1])
    folder = work_folder(run, number, work.parent.name.partition("_")[2])
    if run != work.parents[1]:
        parts.link(folder.path.parent, work.parent)
    staged = RunFolder(run / "planned" / str(number))
    record = read_record(staged.job, "job")
    if not (folder.job_id.exists() or folder.unanswered.exists() or folder.ending.exists()):
        copy_text(staged.script, folder.script, executable=True)
        copy_text(staged.job, folder.job)
        if "group" not in record:  # suite/submission_queue.py submits those
            _start(folder, record, f"local-{int(run.name)}.{number}")
    elif record["scheduler"] == "local":
        while still_runs(folder):
            time.sleep(0.5)
    record["labels"]["job_id"] = folder.job_id.read_text().strip() if folder.job_id.exists() else None
    return record


def _start(folder: RunFolder, record: dict[str, Any], local_id: str) -> None:
    # The job has its own way to its code.
    os.environ["PYTHONPATH"] = os.environ.get("PYTHONPATH", "").partition(":")[2]
    if not os.environ["PYTHONPATH"]:
        del os.environ["PYTHONPATH"]
    for name in ("PERJOULE_OWNED", "PERJOULE_SPLIT", "PERJOULE_WORKLOAD_DIR"):  # these are for this JUBE alone
        os.environ.pop(name, None)
    # An interruption between starting a job and noting its id would lose the job.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    if record["scheduler"] == "local":
        folder.running.touch()
        write_text(folder.job_id, local_id + "\n")
        run_locally(folder, record["seconds"])
    else:
        sbatch(record["submit"], folder)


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
    """Whether a local job is still at work.

    A job may outlive the JUBE that started it. One that was killed outright gets its marker here.
    """
    if folder.ending.exists() or not folder.running.exists():
        return False
    with folder.running.open("a") as running:
        if not try_lock(running):
            return True
    if not folder.ending.exists():
        folder.end("signal")
    return False


def row_lines(record: dict[str, Any]) -> str:
    """Return the lines for JUBE's table that are known before the job has run."""
    workload, spec = stored(record["spec"])
    shown = without_secrets({**record, "settings": workload.settings(spec, record["world"])})
    return row.lines({**shown["labels"], **shown["settings"]})
