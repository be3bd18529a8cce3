"""The run folder of ranks that never talk to each other: which one they take, and who combines their records."""

from __future__ import annotations

import contextlib
import itertools
import os
import tempfile
import time
from pathlib import Path
from typing import Any

from perjoule.core.files import read_record
from perjoule.core.log import log
from perjoule.core.processes import has_ended, own_signature, own_start_time
from perjoule.core.ranks import Rank, launch_id, launch_key
from perjoule.core.rendezvous import wait_for
from perjoule.core.run_folder import RunFolder
from perjoule.results.combine import combine_run

JOB_FOLDER = "PERJOULE_JOB_FOLDER"  # set by `perjoule run custom` for its command
# Each file in this folder is made by one process only. A rank's place is named by its number.
_CLAIMS = ".claims"
_LAUNCH, _LAST, _FAILED = "launch", "last", "failed"
_RUN_FILES = ("result.json", "rank.*.json", "*.journal.jsonl", "study.json")
_AWAIT_END_S, _AWAIT_START_S, _AWAIT_TEXT_S = 60.0, 10.0, 5.0
_CLOCKS_S = 2.0  # by which a file server's clock may be behind


def _claim_once(folder: RunFolder, name: str, *lines: str) -> bool:
    """Returns whether this process is the first to claim `name`. The claim has its signature, and then `lines`."""
    path = folder.path / _CLAIMS / name
    try:
        stream = path.open("x")
    except FileExistsError:
        return False
    try:
        with stream:
            stream.write("\n".join([own_signature(), *lines]))
    except BaseException:  # as on a full disk. Nobody could use an empty claim, or take it
        path.unlink()
        raise
    return True


def _claim_lines(folder: RunFolder, name: str) -> list[str]:
    try:
        return (folder.path / _CLAIMS / name).read_text().splitlines()
    except FileNotFoundError:
        return []


def _claimant_has_ended(folder: RunFolder, name: str) -> bool:
    return any(map(has_ended, _claim_lines(folder, name)[:1]))


def is_claimed(folder: RunFolder) -> bool:
    return (folder.path / _CLAIMS).exists()


def _is_open_to(folder: RunFolder, rank: Rank) -> bool:
    """Whether this rank's own launch has claimed the folder.

    A launch that broke early leaves places free, and its restart may look just like it. Ranks that took those
    places would be a folder apart from the others.
    """
    # Another rank may have made the file, and not yet filled it.
    wait_for(folder.path, lambda _: bool(_claim_lines(folder, _LAUNCH)), rank.world, _AWAIT_TEXT_S)
    lines = _claim_lines(folder, _LAUNCH)
    if len(lines) != 3 or lines[2] != launch_key(rank.world):
        return False
    if has_ended(lines[0]) and not folder.rank(int(lines[1])).exists():  # its first rank was killed
        return False
    if launch_id(rank.world) not in (None, os.environ.get("TORCHELASTIC_RUN_ID")):  # users choose that one
        return True  # no restart has this id, however late this rank comes
    records = folder.rank_files()
    return not records or records[0].stat().st_mtime >= own_start_time() - _CLOCKS_S


def claim(folder: RunFolder, rank: Rank) -> bool:
    """Takes this rank's place in a folder. False where another run has it, be it finished or still running."""
    if any(any(folder.path.glob(pattern)) for pattern in _RUN_FILES) and not is_claimed(folder):
        return False
    (folder.path / _CLAIMS).mkdir(parents=True, exist_ok=True)
    try:
        is_first = _claim_once(folder, _LAUNCH, str(rank.index), launch_key(rank.world))
        return (is_first or _is_open_to(folder, rank)) and _claim_once(folder, str(rank.index))
    except OSError as error:
        error.filename = str(folder.path)
        _remove_unused_claims(folder)
        raise


def release(folder: RunFolder, rank: Rank) -> None:
    """Gives up the place of a run that never began, so that its folder can be given again."""
    (folder.path / _CLAIMS / str(rank.index)).unlink()
    _remove_unused_claims(folder)


def _remove_unused_claims(folder: RunFolder) -> None:
    claims = folder.path / _CLAIMS
    with contextlib.suppress(OSError):
        if os.listdir(claims) == [_LAUNCH]:
            (claims / _LAUNCH).unlink()
        claims.rmdir()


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
    """A result from older records must not replace one from newer, so it is made again until none has changed."""
    while True:
        before = _versions(folder)
        result = combine_run(folder, folder.path / "combined_energy.csv")
        if _versions(folder) == before:
            return result


def _versions(folder: RunFolder) -> list[tuple[Path, int]]:
    return [(path, path.stat().st_mtime_ns) for path in folder.rank_files()]


def combine_again(folder: RunFolder, rank: Rank) -> dict[str, Any] | None:
    """Makes the result anew after a rank has added to its record. While a rank is missing, that one will make it."""
    return _combine(folder) if len(folder.rank_files()) >= rank.world else None


def _combine_once(folder: RunFolder, name: str) -> dict[str, Any] | None:
    """Makes the result, unless another rank has claimed that. If it fails, others may try."""
    if not _claim_once(folder, name):
        return None
    try:
        return _combine(folder)
    except BaseException:
        (folder.path / _CLAIMS / name).unlink()
        raise


def combine_if_due(folder: RunFolder, rank: Rank, ended_well: bool) -> dict[str, Any] | None:
    """Makes the result in the last rank to end, and in the first to fail, whose launcher may now kill the others."""
    if len(folder.rank_files()) >= rank.world:
        return _combine_once(folder, _LAST)
    return None if ended_well else _combine_once(folder, _FAILED)


def _missing_ranks(folder: RunFolder, world: int) -> list[int]:
    names = set(os.listdir(folder.path))
    return [index for index in range(world) if folder.rank(index).name not in names]


def final_result(folder: RunFolder, rank: Rank) -> tuple[dict[str, Any], bool]:
    """Waits a while for the other ranks, and returns the result and whether this process made it."""
    began = time.monotonic()

    def none_to_wait_for(_: list[str]) -> bool:
        missing = _missing_ranks(folder, rank.world)
        if all(_claimant_has_ended(folder, str(index)) for index in missing):
            return True
        started = sum(name.isdecimal() for name in os.listdir(folder.path / _CLAIMS))
        return started < rank.world and time.monotonic() - began > _AWAIT_START_S

    wait_for(folder.path, none_to_wait_for, rank.world, _AWAIT_END_S)
    if not _missing_ranks(folder, rank.world):
        # On a network file system, no rank may have seen that it was the last.
        if result := _combine_once(folder, _LAST):
            return result, True

        def nobody_is_combining(_: list[str]) -> bool:
            if _whole_result(folder, rank.world):
                return True
            return not (folder.path / _CLAIMS / _LAST).exists() or _claimant_has_ended(folder, _LAST)

        wait_for(folder.path, nobody_is_combining, rank.world, _AWAIT_END_S)
        if result := _whole_result(folder, rank.world):
            return result, False
    return _combine(folder), True


def _whole_result(folder: RunFolder, world: int) -> dict[str, Any] | None:
    if not folder.result.exists():
        return None
    result = read_record(folder.result, "result")
    return result if len(result["devices"]) == world else None
