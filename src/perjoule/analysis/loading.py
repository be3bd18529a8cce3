"""The runs and studies in the folders that a user names."""

from __future__ import annotations

import contextlib
import json
import math
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from perjoule.analysis.description import printable
from perjoule.analysis.recompute import recompute
from perjoule.analysis.run import StoredRun, run_from
from perjoule.core.errors import InputError
from perjoule.core.files import read_record
from perjoule.core.run_folder import OK, SELFTEST_TEXT, RunFolder
from perjoule.core.secrets import without_secrets
from perjoule.core.study_record import JOURNAL_FILE, STUDY_FILE, Cell, Chart, Study, Table, read_study

_MAX_RECORD_BYTES = 2**26
_JUBE_RUN = "configuration.xml"
_JUBE_JOB = re.compile(r"\d+_benchmark")
_RUN_FILE = re.compile(r"result\.json|job\.json|rank\.\d+\.json|.+\.\d+\.journal\.jsonl")


@dataclass
class Catalog:
    runs: list[StoredRun] = field(default_factory=list)
    studies: list[tuple[Path, Study]] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)  # each names its file or folder
    disputed: list[str] = field(default_factory=list)  # what the raw samples do not bear out
    recomputed: bool = False
    imported: list[StoredRun] = field(default_factory=list)  # rows of tables, which are never judged

    def require_verified(self) -> None:
        if self.disputed:
            raise InputError(
                "the stored results and the raw samples do not agree. Ask for the folders as they were written."
            )


def find(paths: Sequence[Path], from_samples: bool = False) -> Catalog:
    """`from_samples`: every run's figures are worked out again, and those stored are only checked."""
    found = Catalog(recomputed=from_samples)
    visited: set[str] = set()
    for path in paths:
        if not path.exists():
            raise InputError(f"{path} does not exist. Give the folder that `perjoule run` wrote.")
        skipped_before = len(found.skipped)
        entries = list(_walk(path, set(), found.skipped)) if path.is_dir() else [_named_file(path)]
        if not entries and len(found.skipped) == skipped_before:
            raise InputError(f"{path} holds no run and no study. Give the folder that `perjoule run` wrote.")
        for entry in entries:
            if os.path.realpath(entry) not in visited:
                visited.add(os.path.realpath(entry))
                _load(entry, found)
    _drop_copies(found)
    found.skipped = [printable(text) for text in dict.fromkeys(found.skipped)]
    found.disputed = [printable(text) for text in found.disputed]
    return found


def _named_file(path: Path) -> Path:
    if path.suffix.lower() != ".json":
        raise InputError(f"{path} is not a result.json or a {STUDY_FILE}. Give the folder that holds the runs.")
    return path


def _walk(folder: Path, seen: set[str], skipped: list[str]) -> Iterator[Path]:
    """Each result.json and study.json, also where it is missing. A study's trials are no benchmark runs."""
    if os.path.realpath(folder) in seen:
        return
    seen.add(os.path.realpath(folder))
    try:
        names = sorted(os.listdir(folder))
    except OSError as error:
        skipped.append(f"{folder} cannot be read: {error.strerror}.")
        return
    if STUDY_FILE in names or _is_study_journal(folder / JOURNAL_FILE):
        yield folder / STUDY_FILE
        return
    if SELFTEST_TEXT in names:  # nor are a self-test's
        return
    if _JUBE_RUN in names and "planned" in names:
        planned = len(list((folder / "planned").iterdir()))
        jobs = sum(bool(re.fullmatch(r"\d+_(?!combine_energy).+", name)) for name in names)
        if jobs < planned:
            skipped.append(f"{folder}: {planned - jobs} of its {planned} jobs have no folder.")
        names = [name for name in names if not re.fullmatch(r"code|planned|\d+_get_container", name)]
    below = [folder / name for name in names if not name.startswith(".") and (folder / name).is_dir()]
    inner = [entry for child in below for entry in _walk(child, seen, skipped)]
    # A job that ran a study has no result of its own.
    if "result.json" in names or (not inner and any(map(_RUN_FILE.fullmatch, names))):
        yield RunFolder(folder).result
    elif not inner and _JUBE_JOB.fullmatch(folder.name):
        yield RunFolder(folder / "work").result
    yield from inner


def _is_study_journal(path: Path) -> bool:
    try:
        with path.open("rb") as stream:
            return bool(re.search(rb'"perjoule-(?!energy)\w+-journal"', stream.read(200)))
    except OSError:
        return False


def _load(path: Path, found: Catalog) -> None:
    is_study = path.name == STUDY_FILE
    try:
        if not path.is_file():
            remedy = "Repeat its command to resume it" if is_study else "If it has ended, `jube continue` writes one"
            raise InputError(f"{path.parent} is not finished: it has no {path.name}. {remedy}.")
        if path.stat().st_size > _MAX_RECORD_BYTES:
            raise InputError(f"{path} is larger than the limit of 64 MiB.")
        if is_study:
            study = _checked_study(path)
            if study not in [other for _, other in found.studies]:
                found.studies.append((path.parent, study))
            return
        stored = without_secrets(read_record(path, "result"))  # older releases left them in
        run = run_from(stored, path.parent)
        found.runs.append(_dated(_from_samples(run, stored, found) if found.recomputed else run))
    except InputError as error:
        found.skipped.append(str(error))
    except (OSError, RecursionError) as error:
        found.skipped.append(f"{path} cannot be read: {getattr(error, 'strerror', 'it is nested too deeply')}.")


def _dated(run: StoredRun) -> StoredRun:
    """The first release kept the time only in its rank records. A file's own date does not survive a copy."""
    for path in [] if run.date else RunFolder(run.folder).rank_files():
        with contextlib.suppress(OSError, KeyError, TypeError, ValueError, OverflowError):
            return run._replace(ended=datetime.fromtimestamp(read_record(path, "rank")["ended_at"], timezone.utc))
    return run


def _from_samples(run: StoredRun, stored: dict[str, Any], found: Catalog) -> StoredRun:
    try:
        result, differences = recompute(RunFolder(run.folder), stored)
        again = run_from(result, run.folder)
    except InputError as error:
        found.disputed.append(f"{run.folder} cannot be verified: {error}")
        raise InputError(f"{run.folder} cannot be verified.") from None
    found.disputed += [f"{run.folder}: {difference}" for difference in differences]
    return again


def identity(run: StoredRun) -> str:
    """Equal for copies. A finished run is known by its clock readings, which no later step rounds."""
    ending = [] if run.status == OK else [run.status, run.reason, run.job_id, run.traits, run.hosts, run.round]
    clocks = [run.phases_s, run.metrics.get(run.description.rate.key), str(run.started)]
    if not run.devices:  # no rank read a clock
        clocks.append(str(run.ended))
    return json.dumps([run.devices, clocks, ending], sort_keys=True)


def _drop_copies(found: Catalog) -> None:
    kept: dict[str, StoredRun] = {}
    for run in found.runs:
        first = kept.setdefault(identity(run), run)
        energies = (first.metrics.get("energy_wh", 0), run.metrics.get("energy_wh", 0))
        if first.traits != run.traits or not math.isclose(*energies, rel_tol=1e-6):
            found.skipped.append(f"{run.folder} is a copy of {first.folder} that differs from it. Try --recompute.")
    found.runs = list(kept.values())


def _checked_study(path: Path) -> Study:
    study = read_study(path)

    def cell(value: Any) -> Cell:
        if isinstance(value, float):
            return value if math.isfinite(value) else None
        return value if value is None or isinstance(value, int) else printable(value)

    def table(stored: Table) -> Table:
        if any(len(row) != len(stored.columns) for row in stored.rows):
            raise ValueError("a row does not fit its columns")
        rows = [[cell(value) for value in row] for row in stored.rows]
        return Table(printable(stored.title), [printable(name) for name in stored.columns], rows)

    def series(stored: dict[str, Any]) -> dict[str, list[tuple[float, float]]]:
        return {
            printable(name): [(float(x), float(y)) for x, y in points if None not in (x, y) and abs(x) + abs(y) < 1e100]
            for name, points in stored.items()
        }

    try:
        charts = [
            Chart(printable(c.title), printable(c.x_label), printable(c.y_label), series(c.lines), series(c.dots))
            for c in study.charts
        ]
        findings = [printable(finding) for finding in study.findings]
        return Study(printable(study.kind), printable(study.title), findings, list(map(table, study.tables)), charts)
    except (TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{path} is damaged ({error}). Repeat the command that wrote it.") from None
