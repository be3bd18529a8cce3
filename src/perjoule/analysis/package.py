"""Reading a package: one tar.gz of runs, with a manifest of checksums.

A package comes from someone else. So only plain files are unpacked, only into a scratch folder, and only up to a limit.
"""

from __future__ import annotations

import atexit
import gzip
import hashlib
import os
import shutil
import sys
import tarfile
import tempfile
import zlib
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from perjoule.analysis.description import printable
from perjoule.analysis.findings import UNDECIDED, Finding
from perjoule.core.errors import InputError, is_disk_full
from perjoule.core.files import read_record
from perjoule.core.migrations import workload_name
from perjoule.core.run_folder import OK, RunFolder
from perjoule.energy.files import files_of
from perjoule.energy.journal import entries
from perjoule.workloads import WORKLOADS

MANIFEST, SUITE_COPY = "manifest.json", "suite.yaml"
SUFFIXES = (".tar.gz", ".tgz")
MAX_FILES = 500_000

_MAX_BYTES = 8 * 2**30
_MAX_GROWTH = 200  # times its packed size. Real runs shrink to about a tenth.
_ALWAYS_ALLOWED_BYTES = 16 * 2**20
_MAX_HEADER_BYTES = 2**16  # tarfile reads a header whole, however long it claims to be
_MAX_MANIFEST_BYTES = 2**27
_MAX_DEPTH = 32
_CHUNK = 2**20
_DESKTOP_FILES = (".DS_Store", "__MACOSX", "Thumbs.db", "desktop.ini")
ASK_AGAIN = "Ask for the file as `perjoule pack` wrote it."


class NoRoom(InputError):
    """The reader's own disk is full, which says nothing of the package."""


class Package(NamedTuple):
    path: Path  # as the user named it. Its runs are shown as if they lay under it.
    root: Path  # where its files are
    digest: str = ""  # of the file. A folder has none.
    has_manifest: bool = False
    faults: tuple[str, ...] = ()  # where its files and its manifest disagree
    unread: tuple[Finding, ...] = ()  # what was missing or unfinished when it was packed

    @property
    def has_suite(self) -> bool:
        return (self.root / SUITE_COPY).is_file()

    def shown(self, path: Path) -> Path:
        return self.path / path.relative_to(self.root)

    def reworded(self, text: str) -> str:
        """Returns a message with the package's name in place of the scratch folder's."""
        return text.replace(str(self.root), str(self.path))

    def require_intact(self) -> None:
        if self.faults:
            raise InputError(f"{self.path} was changed after it was packed: {self.faults[0]}. {ASK_AGAIN}")


def is_package(path: Path) -> bool:
    """Whether the path is a package, or a folder that one was unpacked to."""
    if path.is_file():
        return path.name.lower().endswith(SUFFIXES)
    if not (path / MANIFEST).is_file():
        return False
    with (path / MANIFEST).open("rb") as stream:
        return b'"perjoule-package"' in stream.read(200)


def unpacked_limit(packed_bytes: int) -> int:
    return min(_MAX_BYTES, _ALWAYS_ALLOWED_BYTES + _MAX_GROWTH * packed_bytes)


def sha256_of(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as stream:
        while chunk := stream.read(_CHUNK):
            digest.update(chunk)
    return digest.hexdigest()


def open_package(path: Path) -> Package:
    """Unpacks a package and compares it with its manifest. The scratch folder lasts until this process ends."""
    if path.is_dir():
        return _verified(Package(path, path))
    scratch = Path(tempfile.mkdtemp(prefix="perjoule-package-"))
    try:
        _unpack(path, scratch)
        package = _verified(Package(path, _root(path, scratch), sha256_of(path)))
    except BaseException:
        shutil.rmtree(scratch, ignore_errors=True)
        raise
    atexit.register(shutil.rmtree, scratch, ignore_errors=True)
    return package


def check_self_contained(folder: RunFolder, status: str) -> None:
    """Refuses records that would make a recomputation read outside their folder, or import a module."""
    records = [read_record(path, "rank") for path in folder.rank_files()]
    job = read_record(folder.job, "job") if folder.job.exists() else {}
    try:
        is_recomputed = status == OK or all(record["status"] == OK for record in records)
        for record in records:
            _check_workload(workload_name(record["spec"]))
            if is_recomputed:
                _check_journal(folder, record, len(records))
        if "/" in job.get("error_log", ""):
            raise InputError("job.json names a log outside its folder.")
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(f"its records are damaged ({error!r}).") from None


def _check_workload(name: str) -> None:
    if name not in WORKLOADS and name.partition(":")[0] not in sys.modules:
        raise InputError(
            f"it names the workload {name!r:.80}, and nothing is imported for a package. "
            "`perjoule score` verifies it, with a suite that names that workload."
        )


def _check_journal(folder: RunFolder, record: dict[str, Any], ranks: int) -> None:
    files = files_of(folder.path / Path(record["energy_file"]).name)
    if not files or not files.journal.is_file():
        raise InputError(f"rank {record['rank']!r:.20}'s journal is missing.")
    header: dict[str, Any] = next(entries(files.journal, b"{"), {})
    claimed = max(record["world"], header.get("world") or 0, header.get("rank") or 0)
    if claimed > MAX_FILES:  # the missing ranks would be listed
        raise InputError(f"it has the records of {ranks} of {claimed} ranks.")


class _RationedStream:
    """The unpacked bytes of an archive, of which only `allowance` more may be read."""

    def __init__(self, stream: gzip.GzipFile, limit: int) -> None:
        self._stream, self._limit = stream, limit
        self._used = 0
        self.allowance = _MAX_HEADER_BYTES

    def check_room(self, size: int) -> None:
        if self._used + size > self._limit:
            raise InputError(f"it unpacks to over {self._limit / 2**20:,.0f} MiB, the limit for a file of its size")

    def read(self, size: int) -> bytes:
        data = self._stream.read(size)
        self.check_room(len(data))
        self._used += len(data)
        self.allowance -= len(data)
        if self.allowance < 0:
            raise InputError("one of its headers is too long")
        return data


def _unpack(path: Path, scratch: Path) -> None:
    with gzip.open(path) as unpacked:
        try:
            _unpack_members(_RationedStream(unpacked, unpacked_limit(path.stat().st_size)), scratch)
        except InputError as error:
            raise InputError(f"{path} is refused, since {error}. {ASK_AGAIN}") from None
        except (tarfile.TarError, zlib.error, OSError, EOFError, ValueError, RecursionError) as error:
            if is_disk_full(error):
                remedy = "Set TMPDIR to a folder with more room."
                raise NoRoom(f"{path} cannot be unpacked, since {scratch.parent} is full. {remedy}") from None
            cause = printable(getattr(error, "strerror", None) or error)
            raise InputError(f"{path} is damaged, or is no package ({cause:.100}). {ASK_AGAIN}") from None


def _unpack_members(stream: _RationedStream, scratch: Path) -> None:
    folders: set[Path] = set()
    with tarfile.open(fileobj=stream, mode="r|") as archive:  # type: ignore[call-overload]
        for count, member in enumerate(archive, 1):
            target = scratch / _checked_name(member)
            if count + len(folders) > 2 * MAX_FILES:
                raise InputError(f"it has over {MAX_FILES:,} files")
            if member.isfile():
                stream.check_room(member.size - tarfile.RECORDSIZE)  # tarfile has read ahead by up to that
                stream.allowance = member.size + _MAX_HEADER_BYTES
                if target.parent not in folders:
                    target.parent.mkdir(parents=True, exist_ok=True)
                    folders.update(target.parents)
                with target.open("xb") as file:
                    shutil.copyfileobj(archive.extractfile(member), file)
            stream.allowance = _MAX_HEADER_BYTES
    while stream.read(tarfile.RECORDSIZE):  # gzip's own checksum is at the end
        stream.allowance = _MAX_HEADER_BYTES


def _checked_name(member: tarfile.TarInfo) -> PurePosixPath:
    name = PurePosixPath(member.name)
    if name.is_absolute() or ".." in name.parts:
        raise InputError(f"{member.name!r:.80} lies outside it")
    if len(name.parts) > _MAX_DEPTH:
        raise InputError(f"{member.name!r:.80} is nested too deeply")
    if not (member.isfile() or member.isdir()) or member.issparse() or member.size < 0:
        raise InputError(f"{member.name!r:.80} is a link, or another file that is not plain")
    return name


def _root(path: Path, scratch: Path) -> Path:
    """Returns the folder that holds all else. Whoever packed it again may have put more folders around it."""
    root = scratch
    while not (root / MANIFEST).is_file():
        inside = [entry for entry in root.iterdir() if not _is_litter(entry.name)]
        if len(inside) != 1 or not inside[0].is_dir():
            raise InputError(f"{path} is no package, since it has no {MANIFEST}. {ASK_AGAIN}")
        root = inside[0]
    return root


def _is_litter(name: str) -> bool:
    """Whether a desktop left this file in a folder that it showed or packed. perjoule reads no such file."""
    return name.startswith("._") or name in _DESKTOP_FILES


def _verified(package: Package) -> Package:
    manifest_file = package.root / MANIFEST
    try:
        if manifest_file.stat().st_size > _MAX_MANIFEST_BYTES:
            raise ValueError("it is too large")
        manifest = read_record(manifest_file, "package")
        faults = _faults(package.root, dict(manifest["files"]))
        unread = []
        for code, reason in manifest["unread"]:
            unread.append(Finding(printable(code), UNDECIDED, printable(f"in {package.path}, {reason}")))
    except InputError as error:
        raise InputError(package.reworded(str(error))) from None
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        raise InputError(f"the manifest of {package.path} is damaged ({error!r:.80}). {ASK_AGAIN}") from None
    return package._replace(has_manifest=True, faults=tuple(faults), unread=tuple(unread))


def _faults(root: Path, checksums: dict[str, str]) -> list[str]:
    """Goes by the files that are there, so that no name in the manifest is ever opened."""
    faults = []
    for folder, folders, files in os.walk(root):
        for file_name in sorted([*folders, *files]):
            path = Path(folder, file_name)
            name = path.relative_to(root).as_posix()
            if path.is_symlink():
                raise InputError(f"{path} is a link, and a package has none. {ASK_AGAIN}")
            if name == MANIFEST or not path.is_file():
                continue
            if name not in checksums:
                if not _is_litter(file_name):
                    faults.append(f"{name} is not in the manifest")
            elif checksums.pop(name) != sha256_of(path):
                faults.append(f"{name} does not have its checksum")
    faults += [f"{name} is missing" for name in checksums]
    return sorted(map(printable, faults))
