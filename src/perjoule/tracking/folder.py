"""The run folder of ranks that never talk to each other: which one they take, and who combines their records."""

from __future__ import annotations

import itertools
import json
import os
import shutil
import tempfile
import time
from pathlib import Path
from typing import Any

from perjoule.core.files import read_record
from perjoule.core.log import log
from perjoule.core.ranks import Rank
from perjoule.core.run_folder import RunFolder
from perjoule.results.combine import combine_run

JOB_FOLDER = "PERJOULE_JOB_FOLDER"  # set by `perjoule run custom` for its command
_CLAIMS = ".claims"
# All ranks of a launch agree on these, and two launches seldom do.
_LAUNCH = ("SLURM_JOB_ID", "SLURM_RESTART_COUNT", "PBS_JOBID", "MASTER_PORT", "TORCHELASTIC_RESTART_COUNT")
_RUN_FILES = ("result.json", "rank.*.json", "*.journal.jsonl", "study.json")
_AWAIT_END_S, _AWAIT_START_S = 60.0, 10.0
_CLOCKS_S = 2.0  # by which a file server's clock may be behind


def _first_to(folder: RunFolder, deed: str, text: str = "") -> bool:
    try:
        with (folder.path / _CLAIMS / deed).open("x") as stream:
            stream.write(text)
    except FileExistsError:
        return False
    return True


def is_claimed(folder: RunFolder) -> bool:
    return (folder.path / _CLAIMS).exists()


def _predates_this_process(folder: RunFolder) -> bool:
    """A launch that broke early leaves places free. Ranks that took them would be a folder apart from then on."""
    records = folder.rank_files()
    if not records:
        return False
    import psutil

    return records[0].stat().st_mtime < psutil.Process().create_time() - _CLOCKS_S


def claim(folder: RunFolder, rank: Rank) -> bool:
    """False where another run has the folder, be it finished or still running."""
    holds_a_run = any(any(folder.path.glob(pattern)) for pattern in _RUN_FILES)
    if holds_a_run and (not is_claimed(folder) or _predates_this_process(folder)):
        return False
    (folder.path / _CLAIMS).mkdir(parents=True, exist_ok=True)
    launch = json.dumps([rank.world, *map(os.environ.get, _LAUNCH)])
    _first_to(folder, "launch", launch)
    for _ in range(100):  # another rank may have made the file and not yet filled it
        if found := (folder.path / _CLAIMS / "launch").read_text():
            return found == launch and _first_to(folder, str(rank.index))
        time.sleep(0.05)
    return False


def release(folder: RunFolder, rank: Rank) -> None:
    """For a run that was refused, so that its folder can be given again."""
    claims = folder.path / _CLAIMS
    (claims / str(rank.index)).unlink()
    if os.listdir(claims) == ["launch"]:
        shutil.rmtree(claims, ignore_errors=True)


def take(out: Path | None, parent: Path, rank: Rank) -> RunFolder:
    """`out`, or a numbered folder in `parent`. A job that was requeued must still train, so nothing is refused."""
    numbered = ((out or parent) / f"run-{number}" for number in itertools.count(2 if out else 1))
    candidates = (RunFolder(path.absolute()) for path in itertools.chain([out] if out else [], numbered))
    try:
        folder = next(folder for folder in candidates if claim(folder, rank))
    except OSError as error:
        folder = RunFolder(Path(tempfile.mkdtemp(prefix="perjoule-")))
        claim(folder, rank)
        log.warning(f"{out or parent} cannot be written ({error.strerror}). This run goes to {folder.path}.")
        return folder
    if out and folder.path != out.absolute() and rank.index == 0:
        log.warning(f"{out} holds another run, which is kept. This one goes to {folder.path}.")
    return folder


def _combine(folder: RunFolder) -> dict[str, Any]:
    """A result from fewer records must not replace one from more, so it is made again until none has come."""
    while True:
        before = folder.rank_files()
        result = combine_run(folder, folder.path / "combined_energy.csv")
        if folder.rank_files() == before:
            return result


def combine_if_due(folder: RunFolder, rank: Rank, ended_well: bool) -> dict[str, Any] | None:
    """By the last rank to end, and by the first to fail, since its launcher may now kill the others."""
    if len(folder.rank_files()) >= rank.world:
        due = _first_to(folder, "last")
    else:
        due = not ended_well and _first_to(folder, "failed")
    return _combine(folder) if due else None


def final_result(folder: RunFolder, rank: Rank) -> tuple[dict[str, Any], bool]:
    """Waits a while for the other ranks. Also returns whether this process made the result."""
    began = time.monotonic()
    while len(folder.rank_files()) < rank.world:
        started = sum(name.isdecimal() for name in os.listdir(folder.path / _CLAIMS))
        if time.monotonic() - began > (_AWAIT_END_S if started == rank.world else _AWAIT_START_S):
            return _combine(folder), True
        time.sleep(0.05 + rank.world / 1000)
    if _first_to(folder, "last"):  # on a network file system, no rank may have seen that it was the last
        return _combine(folder), True
    while time.monotonic() - began < _AWAIT_END_S:
        if folder.result.exists():
            result = read_record(folder.result, "result")
            if len(result["devices"]) == rank.world:
                return result, False
        time.sleep(0.05 + rank.world / 1000)
    return _combine(folder), True
