"""Writing a package. It takes only the files that it knows, so logs, job scripts and JUBE's state stay behind."""

from __future__ import annotations

import contextlib
import gzip
import hashlib
import io
import json
import os
import tarfile
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from perjoule.analysis.loading import Catalog, load_runs
from perjoule.analysis.package import MANIFEST, MAX_FILES, SUFFIXES, SUITE_COPY, is_package, sha256_of, unpacked_limit
from perjoule.analysis.run import StoredRun
from perjoule.core.errors import InputError
from perjoule.core.files import read_record, replacing, stamp
from perjoule.core.run_folder import SELFTEST_RECORD, SELFTEST_REPORT, RunFolder
from perjoule.core.secrets import holds_secrets, mask, masked, secrets_in, without_secrets
from perjoule.core.study_record import STUDY_FILE
from perjoule.core.version import __version__
from perjoule.core.yaml_file import read_settings
from perjoule.energy.files import files_of

_TOP = "runs"  # the one folder that `tar -x` makes of a package

File = tuple[Path, bytes]


class Packed(NamedTuple):
    catalog: Catalog
    digest: str
    codes: list[str]  # of the code that its runs executed
    has_suite: bool


def pack(folder: Path, out: Path) -> Packed:
    """Writes the runs under `folder` to a new package. The same runs always give the same bytes."""
    if not out.name.lower().endswith(SUFFIXES):
        raise InputError(f"--out {out} must end in {SUFFIXES[0]}, by which a package is known.")
    if os.path.lexists(out):
        raise InputError(f"{out} exists, and a package replaces no file. Choose another name, or remove it.")
    if folder.is_file() or is_package(folder):
        raise InputError(f"{folder} is a file or a package. Give the folder that `perjoule run` wrote.")
    folder = Path(os.path.abspath(folder))
    catalog = load_runs([folder])
    codes = sorted({run.submission.code for run in catalog.runs if run.submission.code})
    out.parent.mkdir(parents=True, exist_ok=True)
    with replacing(out) as scratch:
        files, size = _write(scratch, folder, catalog, codes)
        if files > MAX_FILES or size > unpacked_limit(scratch.stat().st_size):
            raise InputError(
                f"{folder} has {files:,} files of {size / 2**20:,.0f} MiB to pack, which is more than a package may "
                "unpack to. Pack its folders one by one."
            )
    return Packed(catalog, sha256_of(out), codes, (folder / SUITE_COPY).is_file())


def _write(path: Path, folder: Path, catalog: Catalog, codes: list[str]) -> tuple[int, int]:
    """Returns the number of files, and the bytes that they unpack to."""
    checksums: dict[str, str] = {}
    with path.open("wb") as raw, gzip.GzipFile("", "wb", 6, raw, mtime=0) as stream:
        with tarfile.open(fileobj=stream, mode="w|") as archive:
            for source, content in _contents(folder, catalog):
                name = source.relative_to(folder).as_posix()
                if name not in checksums:
                    checksums[name] = hashlib.sha256(content).hexdigest()
                    _add(archive, name, content)
            unread = []
            for finding in catalog.unread:
                reason = finding.reason.replace(f"{folder}/", "").replace(str(folder), "its folder")
                unread.append([finding.code, mask(reason)])
            manifest = {"perjoule": __version__, "code": codes, "runs": len(catalog.runs), "unread": unread}
            _add(archive, MANIFEST, _as_json({**stamp("package"), **manifest, "files": checksums}))
        return len(checksums), stream.tell()


def _add(archive: tarfile.TarFile, name: str, content: bytes) -> None:
    member = tarfile.TarInfo(f"{_TOP}/{name}")  # with no owner and no date
    member.size = len(content)
    archive.addfile(member, io.BytesIO(content))


def _contents(folder: Path, catalog: Catalog) -> Iterator[File]:
    secrets_of_origin: dict[Path | None, set[str]] = {None: set()}
    for run in catalog.runs:
        if run.origin not in secrets_of_origin:
            secrets_of_origin[run.origin] = _secrets_of_site(run.origin)
        yield from _run_files(run, secrets_of_origin[run.origin])
    if (suite := folder / SUITE_COPY).is_file():
        yield suite, _masked_suite(suite)
    for study, _ in catalog.studies:
        yield study / STUDY_FILE, _as_json(masked(read_record(study / STUDY_FILE, "study")))
    for report in sorted(folder.rglob(SELFTEST_REPORT)):
        verdicts = _masked_text(report, _secrets_of_site(report.parent.parent.parent)).partition(b"\n\n")[0]
        yield report, verdicts + b"\n"  # the rest of it quotes logs
    for record in sorted(folder.rglob(SELFTEST_RECORD)):
        yield record, _as_json(masked(read_record(record, "selftest")))


def _masked_suite(path: Path) -> bytes:
    """Returns a suite's file as it was written, unless it has a secret. Only its structure tells where one is."""
    suite = read_settings(path, "Remove it, or put the suite's copy back.").values
    if holds_secrets(suite):
        return yaml.safe_dump(masked(suite), sort_keys=False, encoding="utf-8")
    return _masked_text(path, ())


def _secrets_of_site(origin: Path | None) -> set[str]:
    """Returns the secrets in the site and the settings of one `perjoule run`, which a message may have quoted."""
    if origin is None:
        return set()
    try:
        return secrets_in(json.loads((origin / "context.json").read_bytes()))
    except (OSError, ValueError):
        return set()


def _run_files(run: StoredRun, site_secrets: set[str]) -> Iterator[File]:
    folder, known = RunFolder(run.folder), set(site_secrets)
    if folder.job.exists():
        job = read_record(folder.job, "job")
        known |= secrets_in(job)
        yield folder.job, _as_json(masked(_safe_record(job, known)))
    yield folder.result, _as_json(_safe_record(read_record(folder.result, "result"), known))
    for note in (folder.job_id, folder.queue, folder.nodelist, folder.ending):
        if note.is_file() and not note.is_symlink():
            yield note, _masked_text(note, known)
    if folder.node_power.is_file():
        yield folder.node_power, _masked_json(folder.node_power.read_bytes(), known)
    for path in folder.rank_files():
        record = read_record(path, "rank")
        yield path, _as_json(_safe_record(record, known))
        if "energy_file" in record:
            yield from _samples(folder, record["energy_file"], known)


def _samples(folder: RunFolder, energy_file: str, known: Collection[str]) -> Iterator[File]:
    """Yields a rank's journal and summary beside its record, wherever ENERGY_PATH put them."""
    named = folder.path / energy_file
    for files in (files_of(folder.path / named.name), files_of(named)):
        if files and files.journal.is_file():
            yield folder.path / files.journal.name, _masked_journal(files.journal, known)
            if files.summary.is_file():
                yield folder.path / files.summary.name, _masked_json(files.summary.read_bytes(), known)
            return


def _masked_journal(path: Path, known: Collection[str]) -> bytes:
    lines = []
    for line in path.read_bytes().splitlines(keepends=True):
        if line.startswith(b"["):  # a sample, which holds only numbers
            lines.append(line)
        elif line.endswith(b"\n"):
            lines.append(_masked_json(line, known))
    return b"".join(lines)


def _masked_json(text: bytes, known: Collection[str]) -> bytes:
    """Returns one line of JSON. What cannot be parsed cannot be masked, and is left out."""
    with contextlib.suppress(ValueError):
        return json.dumps(_without_quoted(json.loads(text), known)).encode() + b"\n"
    return b""


def _safe_record(record: dict[str, Any], known: Collection[str]) -> dict[str, Any]:
    return _without_quoted(without_secrets(record, known), known)


def _without_quoted(value: Any, known: Collection[str]) -> Any:
    """Masks the messages in nested lists and dicts. A single word is a name, which the figures may depend on."""
    if isinstance(value, dict):
        return {key: _without_quoted(item, known) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_quoted(item, known) for item in value]
    if isinstance(value, str) and " " in value:
        return mask(value, known)
    return value


def _masked_text(path: Path, known: Collection[str]) -> bytes:
    return mask(path.read_text(encoding="utf-8", errors="replace"), known).encode()


def _as_json(record: dict[str, Any]) -> bytes:
    return json.dumps(record, indent=1).encode() + b"\n"
