"""Making a run fit to go on, after a kill or a full disk."""

from __future__ import annotations

import contextlib
import shutil
import time
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

from perjoule.core.errors import InputError, is_disk_full
from perjoule.core.files import check_space, copy_text, read_record
from perjoule.core.run_folder import CANCELLED, SAYS_DISK_FULL, UNTESTED, RunFolder
from perjoule.results.hosts import forgotten, never_ran
from perjoule.results.node_power import lacks_node_power
from perjoule.results.status import log_tail, run_status
from perjoule.suite import parts
from perjoule.suite.jube_files import FIRST_STATE, STATE, job_folders, stored_workpackages


def disk_is_full(folder: Path) -> bool:
    """Whether the disk is full that holds a folder, or would hold it."""
    try:
        check_space(next(filter(Path.exists, [folder, *folder.parents])))
    except OSError as error:
        return is_disk_full(error)
    return False


def blame_full_disk(folders: Sequence[RunFolder]) -> None:
    """Mark the jobs that failed without a result, since on a full disk they may have had no room to say so."""
    for folder in folders:
        with contextlib.suppress(OSError):
            if folder.ending.read_text() != "exit 0\n" and not folder.result.exists():
                folder.disk_full.touch()


def _is_spoiled(folder: RunFolder) -> bool:
    """Whether a full disk made a job fail."""
    if not folder.ending.exists() or not folder.job.exists():
        return False
    if folder.ending.read_text() == "exit 0\n":  # a warning about some other disk spoils nothing
        return False
    log = log_tail(folder.path / read_record(folder.job, "job")["error_log"])
    return folder.disk_full.exists() or bool(SAYS_DISK_FULL.search(log))


def _is_missing(folder: RunFolder) -> bool:
    """Whether Slurm forgot a job, or one of --each-node left its nodes untested. One that failed stands."""
    if forgotten(folder):
        return True
    if not folder.ending.exists() or not folder.job.exists() or "group" not in read_record(folder.job, "job"):
        return False
    if folder.result.exists():
        return read_record(folder.result, "result")["status"] in (UNTESTED, CANCELLED)
    log = log_tail(folder.path / read_record(folder.job, "job")["error_log"])
    cancelled = run_status([], 1, folder.ending.read_text(), log)[0] == CANCELLED
    return cancelled or bool(never_ran(folder))


def repair(jube_run: Path) -> None:
    """Has JUBE repeat its steps that failed, the jobs that a full disk spoiled, and those of untested nodes."""
    run = parts.whole_run(jube_run)
    (jube_run / "analyse.xml").unlink(missing_ok=True)  # it may be cut, and is made again anyway
    if jube_run != run and not (jube_run / FIRST_STATE).exists():
        shutil.rmtree(jube_run)  # none of its jobs was submitted
        return
    spoiled = [folder.path.parent for folder in job_folders(jube_run) if _is_spoiled(folder) or _is_missing(folder)]
    failed = [marker.parent for marker in jube_run.glob("[0-9]*_*/error")]
    to_combine_again = any(map(lacks_node_power, job_folders(jube_run)))
    if not spoiled and not failed and not to_combine_again and _is_whole(jube_run / STATE):
        return
    if not (jube_run / FIRST_STATE).exists():  # a run of the first release
        if not _is_whole(jube_run / STATE):
            raise InputError(f"{jube_run / STATE} was cut short, so JUBE cannot go on. Start the run again.")
        return

    # JUBE knows what is done from markers in the folders. It numbers later steps as they come, so those begin again.
    jobs = stored_workpackages(jube_run)
    copy_text(jube_run / FIRST_STATE, jube_run / STATE)
    for workpackage in list(jube_run.glob("[0-9]*_*")):
        if int(workpackage.name.partition("_")[0]) not in jobs:
            shutil.rmtree(workpackage)
        elif workpackage in spoiled:
            (run / ".spoiled").mkdir(exist_ok=True)
            workpackage.rename(run / ".spoiled" / f"{workpackage.name}.{time.time_ns()}")
        elif workpackage in failed:
            for name in ("work/stdout", "work/stderr", "error"):
                (workpackage / name).unlink(missing_ok=True)


def _is_whole(state: Path) -> bool:
    """Whether JUBE's state can be read. JUBE empties the file before it works out what to write."""
    try:
        ElementTree.parse(state)
    except (ElementTree.ParseError, FileNotFoundError):
        return False
    return True
