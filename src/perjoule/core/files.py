"""Atomic writes, locks and versioned JSON records."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import tempfile
import uuid
from pathlib import Path
from typing import IO, Any, Iterator

from perjoule.core.errors import InputError, is_disk_full

_LEAST_FREE_BYTES = 2**20  # a process that failed to write its records has removed their beginnings again
# Every stored record names its kind and version. Raise a version together with a migration in `check_format`.
FORMATS = {
    "result": 1,
    "job": 1,
    "rank": 1,
    "energy-journal": 1,
    "energy-summary": 1,
    "node-power": 1,
    "sweep-journal": 1,
    "tune-journal": 1,
    "recur-journal": 1,
    "study": 1,
    "summary": 1,
    "textfile": 1,
    "comparison": 1,
    "check": 1,
    "history": 1,
    "plan": 1,
    "simulation": 1,
    "package": 1,
    "suite-run": 1,
    "score": 1,
    "selftest": 1,
    "dry-run": 1,
}


def check_replaceable(path: Path, beginning: bytes, kind: str) -> None:
    """Refuses an output's path unless it is free, empty, or has an earlier output, which is known by its beginning."""
    if not path.exists():
        return
    if not path.is_file():
        raise InputError(f"{path} is a folder, or no plain file. Give a file's name.")
    with path.open("rb") as stream:
        if stream.read(len(beginning)) not in (beginning, b""):
            raise InputError(f"{path} exists and is not {kind}. Choose another name, or remove it.")


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` only if the block succeeds."""
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.part")
    try:
        yield scratch
        os.replace(scratch, path)
    except OSError as error:
        if error.filename == str(scratch) or (error.filename is None and is_disk_full(error)):
            error.filename = str(path)
        raise
    finally:
        with contextlib.suppress(OSError):
            scratch.unlink()


def write_text(path: Path, text: str, executable: bool = False, private: bool = False) -> None:
    """Writes the whole file or nothing. A `private` one is never open to anyone but its owner."""
    mode = 0o755 if executable else 0o666
    if private:
        mode &= 0o700
    with replacing(path) as scratch:
        scratch.touch(mode)
        scratch.write_text(text, encoding="utf-8")
        if executable:
            scratch.chmod(mode)


def is_private(path: Path) -> bool:
    return not path.stat().st_mode & 0o044


def make_private(path: Path) -> None:
    path.chmod(path.stat().st_mode & 0o700)


def copy_text(source: Path, target: Path, executable: bool = False) -> None:
    """Copies a file as `write_text` would write it. The copy of a private file is private."""
    write_text(target, source.read_text(encoding="utf-8"), executable, is_private(source))


def check_space(folder: Path) -> None:
    """Raises the OSError of a full disk. Only writing tells, since a quota does not show in the free space."""
    try:
        with tempfile.TemporaryFile(dir=folder) as stream:
            stream.write(os.urandom(_LEAST_FREE_BYTES))
            stream.flush()
            os.fsync(stream.fileno())
    except OSError as error:
        if is_disk_full(error):
            error.filename = str(folder)
            raise


def stamp(kind: str) -> dict[str, Any]:
    return {"format": f"perjoule-{kind}", "format_version": FORMATS[kind]}


def write_record(path: Path, kind: str, content: dict[str, Any], private: bool = False) -> None:
    write_text(path, json.dumps({**stamp(kind), **content}, indent=1, allow_nan=False) + "\n", private=private)


def check_format(record: Any, kind: str, path: Path) -> dict[str, Any]:
    if not isinstance(record, dict) or record.get("format") != f"perjoule-{kind}":
        raise InputError(f"{path} is not a perjoule {kind} file. Give the file that the run wrote.")
    if record.get("format_version") != FORMATS[kind]:
        raise InputError(
            f"{path} has format version {record.get('format_version')}, and this perjoule reads "
            f"version {FORMATS[kind]}. Update perjoule."
        )
    return record


def read_record(path: Path, kind: str) -> dict[str, Any]:
    try:
        record = json.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise InputError(f"{path} is damaged ({error}). Restore it, or repeat the run.") from None
    return check_format(record, kind, path)


def try_lock(stream: IO[Any]) -> bool:
    """Take a file's lock, and return whether no one else held it.

    The kernel releases it when its last holder ends, however that ends. For NFS, the stream must be open for writing.
    """
    try:
        fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:
        pass  # some parallel file systems have no locks
    return True
