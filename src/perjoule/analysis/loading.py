"""The runs, studies and result tables in the folders that a user names."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

from perjoule.analysis.description import printable
from perjoule.analysis.findings import UNDECIDED, Finding
from perjoule.analysis.imports import is_table, read_table
from perjoule.analysis.package import MANIFEST, Package, check_self_contained, is_package, open_package
from perjoule.analysis.recompute import recompute
from perjoule.analysis.reconciling import (
    with_all_logged_figures,
    with_checked_dates,
    with_one_name_for_each_device,
    without_copies,
)
from perjoule.analysis.run import StoredRun, run_from
from perjoule.core.errors import InputError, is_disk_full
from perjoule.core.files import read_record
from perjoule.core.migrations import end_of_undated_run
from perjoule.core.run_folder import COMPILED, OK, SELFTEST_REPORT, SELFTEST_TEXT, RunFolder
from perjoule.core.secrets import without_secrets
from perjoule.core.study_record import JOURNAL_FILE, STUDY_FILE, Cell, Study, StudyChart, Table, read_study

_MAX_RECORD_BYTES = 2**26
_JUBE_RUN = "configuration.xml"
_JUBE_JOB = re.compile(r"\d+_benchmark")
_TRACE_OF_A_RANK = re.compile(r"\.claims|rank\.\d+\.json|.+\.\d+\.journal\.jsonl")
_IF_IT_HAS_ENDED = "If its job has ended, `jube continue` writes one. If it was killed, move its files away"
_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".dat")


@dataclass
class Catalog:
    runs: list[StoredRun] = field(default_factory=list)
    studies: list[tuple[Path, Study]] = field(default_factory=list)
    unread: list[Finding] = field(default_factory=list)  # each names its file or folder
    disputed: list[str] = field(default_factory=list)  # what the raw samples do not bear out
    recomputed: bool = False
    imported: list[StoredRun] = field(default_factory=list)  # rows of tables, which are never judged
    packages: list[Package] = field(default_factory=list)  # those that runs came from

    @property
    def skipped(self) -> list[str]:
        return [finding.reason for finding in self.unread]

    @property
    def lost(self) -> list[StoredRun]:
        """The runs and rows that were meant to give figures, and have none."""
        return [run for run in (*self.runs, *self.imported) if run.status not in (OK, COMPILED)]

    @property
    def findings(self) -> list[Finding]:
        """What keeps every verdict on these folders from passing."""
        return [*(Finding("not_verified", UNDECIDED, text) for text in self.disputed), *self.unread]

    def skip(self, code: str, reason: str) -> None:
        self.unread.append(Finding(code, UNDECIDED, printable(reason)))

    def require_verified(self) -> None:
        if self.disputed:
            raise InputError(
                "the stored results and the raw samples do not agree. Ask for the folders as they were written."
            )


def load_runs(
    paths: Sequence[Path | Package], from_samples: bool = False, tables: bool = False, as_of: datetime | None = None
) -> Catalog:
    """Reads all that lies under the paths, or in the packages that they name.

    With `from_samples`, every run's figures are worked out again, and those stored are only checked. With `tables`,
    a path that holds no run may be a result table, or a folder of them. No date up to `as_of` is in the future.
    """
    catalog = Catalog(recomputed=from_samples)
    visited: set[str] = set()
    table_files = []
    for path in paths:
        if isinstance(path, Package):  # the caller has opened it, and sees to its faults
            _load_package(path, catalog)
            continue
        if is_package(path):
            _load_intact(path, catalog)
            continue
        files = _tables_in(path) if tables else []
        if files:
            table_files += files
            continue
        for entry in _entries(path, catalog):
            real = os.path.realpath(entry)
            if real not in visited:
                visited.add(real)
                if entry.name == MANIFEST and is_package(entry.parent):
                    _load_intact(entry.parent, catalog)
                else:
                    _load(entry, catalog)
    runs, differing = without_copies(catalog.runs)
    catalog.runs = with_one_name_for_each_device(with_checked_dates(with_all_logged_figures(runs), as_of))
    catalog.unread = list(dict.fromkeys([*catalog.unread, *differing]))
    catalog.disputed = [printable(text) for text in catalog.disputed]
    catalog.imported = _rows_of(table_files)
    if from_samples and catalog.imported:
        raise InputError(f"{catalog.imported[0].folder} is imported, and has no samples. Drop it, or --recompute.")
    return catalog


def _load_intact(path: Path, catalog: Catalog) -> None:
    package = open_package(path)
    package.require_intact()
    _load_package(package, catalog)


def _load_package(package: Package, catalog: Catalog) -> None:
    """Adds a package's runs, named as if it were a folder."""
    inside = Catalog(recomputed=catalog.recomputed, packages=[package])
    for entry in list(_walk(package.root, set(), inside)):
        _load(entry, inside)
    for run in inside.runs:
        origin = package.shown(run.origin) if run.origin and run.origin.is_relative_to(package.root) else None
        catalog.runs.append(run._replace(folder=package.shown(run.folder), origin=origin, unpacked=run.folder))
    catalog.studies += [(package.shown(folder), study) for folder, study in inside.studies]
    catalog.unread += [finding._replace(reason=package.reworded(finding.reason)) for finding in inside.unread]
    catalog.unread += package.unread
    catalog.disputed += map(package.reworded, inside.disputed)
    catalog.packages.append(package)


def _entries(path: Path, catalog: Catalog) -> list[Path]:
    if not path.exists():
        raise InputError(f"{path} does not exist. Give the folder that `perjoule run` wrote.")
    unread_before = len(catalog.unread)
    entries = list(_walk(path, set(), catalog)) if path.is_dir() else [_named_file(path)]
    if not entries and len(catalog.unread) == unread_before:
        raise InputError(f"{path} holds no run and no study. Give the folder that `perjoule run` wrote.")
    return entries


def _tables_in(path: Path) -> list[Path]:
    """Returns the result tables at a path, unless it holds runs."""
    if not path.is_dir():
        return [path] if path.is_file() and path.suffix.lower() != ".json" else []
    candidates = []
    for folder, folders, files in os.walk(path):
        if {"result.json", "study.json", "job.json", "context.json"} & set(files):
            return []
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(files):
            if name.lower().endswith(_TABLE_SUFFIXES):
                candidates.append(Path(folder, name))
    return [file for file in candidates if file.is_file() and is_table(file)]


def _rows_of(files: Sequence[Path]) -> list[StoredRun]:
    """Returns each row once, since JUBE's tables repeat the rows of earlier ones."""
    unique: dict[str, StoredRun] = {}
    for file in files:
        for row in read_table(file):
            setting = {name: value for name, value in row.traits.items() if name != "line"}
            unique.setdefault(repr([row.job_id or row.folder.resolve(), row.metrics, sorted(setting.items())]), row)
    return list(unique.values())


def _named_file(path: Path) -> Path:
    if path.suffix.lower() != ".json":
        raise InputError(f"{path} is not a package, a result.json or a {STUDY_FILE}. Give the runs' folder.")
    return path


def _walk(folder: Path, seen: set[str], catalog: Catalog) -> Iterator[Path]:
    """Yields each result.json and study.json, also where it is missing, and the manifest of each unpacked package.

    A study's trials are no benchmark runs.
    """
    real = os.path.realpath(folder)
    if real in seen:
        return
    seen.add(real)
    try:
        with os.scandir(folder) as listing:
            entries = {entry.name: entry for entry in listing}
    except OSError as error:
        catalog.skip("damaged", f"{folder} cannot be read: {error.strerror}.")
        return
    names = sorted(entries)
    if MANIFEST in entries and is_package(folder) and not _is_in_a_package(folder, catalog):
        yield folder / MANIFEST  # only that says which runs were unfinished
        return
    if STUDY_FILE in entries or (JOURNAL_FILE in entries and _is_study_journal(folder / JOURNAL_FILE)):
        yield folder / STUDY_FILE
        return
    if SELFTEST_TEXT in entries:  # nor are a self-test's
        return
    if _JUBE_JOB.fullmatch(folder.name) and (folder / "work" / SELFTEST_REPORT).is_file():  # all that a package has
        return
    if _JUBE_RUN in entries and "planned" in entries:
        planned = len(list((folder / "planned").iterdir()))
        jobs = sum(bool(re.fullmatch(r"\d+_(?!combine_energy).+", name)) for name in names)
        if jobs < planned:
            catalog.skip("missing_job", f"{folder}: {planned - jobs} of its {planned} jobs have no folder.")
        names = [name for name in names if not re.fullmatch(r"code|planned|\d+_get_container", name)]
    inner: list[Path] = []
    for name in names:
        if entries[name].is_symlink() and not os.path.exists(folder / name):
            if _JUBE_JOB.fullmatch(name) or name.isdecimal():
                catalog.skip("missing_job", f"{folder / name} is a link to nothing. Copy the whole folder again.")
        elif not name.startswith(".") and entries[name].is_dir():
            inner += _walk(folder / name, seen, catalog)
    # A job that ran a study has no result of its own. A rank that was killed lacks one, whatever came after it.
    if "result.json" in entries or any(map(_TRACE_OF_A_RANK.fullmatch, names)) or ("job.json" in entries and not inner):
        yield RunFolder(folder).result
    elif not inner and _JUBE_JOB.fullmatch(folder.name):
        yield RunFolder(folder / "work").result
    yield from inner


def _is_in_a_package(folder: Path, catalog: Catalog) -> bool:
    return any(folder.is_relative_to(package.root) for package in catalog.packages)


def _origin(folder: Path) -> Path | None:
    """Returns the numbered folder of the `perjoule run` that made a run."""
    job = folder.parent
    if not _JUBE_JOB.fullmatch(job.name):
        return None
    above = job.parent.parent
    return above.parent if above.name == "parts" else job.parent  # a large run is split into several of JUBE's


def _is_study_journal(path: Path) -> bool:
    try:
        with path.open("rb") as stream:
            return bool(re.search(rb'"perjoule-(?!energy)\w+-journal"', stream.read(200)))
    except OSError:
        return False


def _load(path: Path, catalog: Catalog) -> None:
    is_study = path.name == STUDY_FILE
    try:
        if not path.is_file():
            remedy = "Repeat its command to resume it" if is_study else _IF_IT_HAS_ENDED
            catalog.skip("unfinished", f"{path.parent} is not finished: it has no {path.name}. {remedy}.")
            return
        if path.stat().st_size > _MAX_RECORD_BYTES:
            raise InputError(f"{path} is larger than the limit of 64 MiB.")
        if is_study:
            study = _checked_study(path)
            if study not in [other for _, other in catalog.studies]:
                catalog.studies.append((path.parent, study))
            return
        stored = without_secrets(read_record(path, "result"))  # older releases left them in
        run = run_from(stored, path.parent)
        if catalog.recomputed:
            run = _from_samples(run, stored, catalog)
        catalog.runs.append(_dated(run)._replace(origin=_origin(path.parent)))
    except InputError as error:
        catalog.skip("damaged", str(error))
    except (OSError, RecursionError) as error:
        if is_disk_full(error):
            raise
        catalog.skip("damaged", f"{path} cannot be read: {getattr(error, 'strerror', 'it is nested too deeply')}.")


def _dated(run: StoredRun) -> StoredRun:
    return run if run.date else run._replace(ended=end_of_undated_run(RunFolder(run.folder)))


def _from_samples(run: StoredRun, stored: dict[str, Any], catalog: Catalog) -> StoredRun:
    try:
        if _is_in_a_package(run.folder, catalog):
            check_self_contained(RunFolder(run.folder), run.status)
        result, differences = recompute(RunFolder(run.folder), stored)
        again = run_from(result, run.folder)
    except InputError as error:
        catalog.disputed.append(f"{run.folder} cannot be verified: {error}")
        raise InputError(f"{run.folder} cannot be verified.") from None
    catalog.disputed += [f"{run.folder}: {difference}" for difference in differences]
    return again


def _checked_study(path: Path) -> Study:
    """Reads a study's record, with all its text printable and all its numbers finite."""
    study = read_study(path)
    try:
        findings = [printable(finding) for finding in study.findings]
        tables = [_checked_table(table) for table in study.tables]
        charts = [_checked_chart(chart) for chart in study.charts]
        return Study(printable(study.kind), printable(study.title), findings, tables, charts)
    except (TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{path} is damaged ({error}). Repeat the command that wrote it.") from None


def _checked_table(table: Table) -> Table:
    rows = []
    for row in table.rows:
        if len(row) != len(table.columns):
            raise ValueError("a row does not fit its columns")
        rows.append([_checked_cell(value) for value in row])
    return Table(printable(table.title), [printable(name) for name in table.columns], rows)


def _checked_cell(value: Any) -> Cell:
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, int) else printable(value)


def _checked_chart(chart: StudyChart) -> StudyChart:
    title, x_label, y_label = printable(chart.title), printable(chart.x_label), printable(chart.y_label)
    return StudyChart(title, x_label, y_label, _checked_series(chart.lines), _checked_series(chart.dots))


def _checked_series(stored: dict[str, Any]) -> dict[str, list[tuple[float, float]]]:
    series = {}
    for name, points in stored.items():
        known = [(x, y) for x, y in points if x is not None and y is not None]
        series[printable(name)] = [(float(x), float(y)) for x, y in known if abs(x) + abs(y) < 1e100]
    return series
