"""Zeus's trace files: the epochs that training took, and the time and power of an epoch at each power limit."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from perjoule.core.errors import InputError
from perjoule.core.tables import DecimalMarks, find_table, is_number, may_be_cut, number

TRAIN_FILE = "summary_train.csv"
_JOB = ("dataset", "network", "batch_size", "optimizer")
TRAIN_COLUMNS = (*_JOB, "target_metric", "target_epoch")
POWER_COLUMNS = (*_JOB, "power_limit", "time_per_epoch", "average_power")
# Exported traces add these. With `max_power`, a device that has no limit leaves `power_limit` blank.
OUR_POWER_COLUMNS = ("max_power", "energy_source")
_FRACTIONAL = ("target_metric", "time_per_epoch", "average_power")
MOST_BYTES = 2**24
MOST_SIZES = 256


class TracedWorkload(NamedTuple):
    dataset: str
    model: str
    optimizer: str


class Epoch(NamedTuple):
    power_w: float
    time_s: float


Runs = dict[int, list[int | None]]  # by batch size: each run's epochs to the target, None for never
Profiles = dict[int, dict[float | None, Epoch]]  # by batch size and power limit


@dataclass(frozen=True)
class Trace:
    """Only the workloads and batch sizes that both files have."""

    runs: dict[TracedWorkload, dict[float, Runs]]  # by target
    profiles: dict[TracedWorkload, Profiles]
    max_power_w: float
    energy_source: str | None
    unmatched: set[tuple[TracedWorkload, int]]  # the batch sizes that only one file has
    cut: tuple[str, ...] = ()  # last rows that were dropped

    def left_out(self, workload: TracedWorkload) -> str | None:
        """Name the cut rows, and what only one file has of this workload or under a name that may be a slip for it."""
        sizes: dict[TracedWorkload, list[str]] = {}
        for other, size in sorted(self.unmatched):
            differing = sum(ours != theirs for ours, theirs in zip(workload, other, strict=True))
            if other == workload or (differing == 1 and other not in self.profiles):
                sizes.setdefault(other, []).append(str(size))
        listed = "; ".join(f"{' '.join(other)!r} at batch size {', '.join(some)}" for other, some in sizes.items())
        notes = []
        if listed:
            notes.append(f"Left out, since only one of the two trace files has it: {listed}.")
        for row in self.cut:
            notes.append(f"Left out, since it may have been cut: {row}. If it is whole, end it with a line break.")
        return " ".join(notes) or None


def power_file(gpu: str) -> str:
    return f"summary_power_{gpu}.csv"


def traced_gpus(folder: Path) -> list[str]:
    if not (folder / TRAIN_FILE).is_file():
        raise InputError(
            f"{folder} has no {TRAIN_FILE}. Give --trace-dir a folder of traces; `perjoule data zeus-traces` makes one."
        )
    gpus = sorted(path.stem.removeprefix("summary_power_") for path in folder.glob(power_file("*")))
    if not gpus:
        raise InputError(f"{folder} has no {power_file('NAME')}. Put it beside {TRAIN_FILE}.")
    return gpus


class _TraceRow:
    def __init__(self, where: str, cells: dict[str, str]) -> None:
        self.where, self.cells = where, cells
        names = [cells.get(column, "").lower().removeprefix("'") for column in ("dataset", "network", "optimizer")]
        if not all(names):
            raise InputError(f"{where} lacks its dataset, network or optimizer. Fill it in, or remove the row.")
        self.workload, self.size = TracedWorkload(*names), self.count("batch_size")

    def value(self, column: str) -> float | None:
        return number(self.cells.get(column, ""), f"{self.where}, {column}")

    def positive(self, column: str) -> float:
        value = self.value(column)
        if value is None or not 1e-12 < value < 1e15:
            raise InputError(f"{self.where}: {column} is {self.cells.get(column) or 'empty'}. Give a positive number.")
        return value

    def count(self, column: str) -> int:
        value, text = self.positive(column), self.cells[column]
        if not value.is_integer() or text[-4:-3] in (",", "."):  # 1.000 may well be a thousand
            raise InputError(f"{self.where}: {column} is {text}. Give a whole number, without separators.")
        return int(value)


def _rows(path: Path, columns: tuple[str, ...], cut: list[str]) -> Iterator[_TraceRow]:
    """Yield a trace file's rows. A last row that may have been cut is named in `cut` instead."""
    if path.stat().st_size > MOST_BYTES:
        raise InputError(f"{path} is larger than {MOST_BYTES >> 20} MiB. Keep only the workloads that you simulate.")

    def names(cells: list[str]) -> list[str]:
        return ["_".join(cell.lower().replace("-", " ").split()) for cell in cells]

    table = find_table(path, lambda cells: len(set(columns) & set(names(cells))) > 1)
    header = names(table.first.cells) if table else []
    lacking = [column for column in columns if header.count(column) != 1]
    if lacking or not table:
        raise InputError(f"{path} needs one column each named {', '.join(lacking)}. Correct its header.")
    for row in table.above:
        if sum(map(is_number, row.cells)) > 1 and row.width >= len(header):
            raise InputError(f"{path}, line {row.line} is a row of data above the header. Move the header to the top.")
    body, marks = list(table.rows()), DecimalMarks(table)
    last_used = max(at for at, name in enumerate(header) if name in columns + OUR_POWER_COLUMNS)
    if body and not body[-1].ended and may_be_cut(body[-1], body[:-1], last_used):
        cut.append(f"{path.name}, line {body.pop().line}")
    for row in body:
        for name, cell in zip(header, row.cells, strict=False):
            if name in (*_FRACTIONAL, "power_limit", "max_power"):
                marks.see(cell, row.line, name)
    marks.check()
    for line, cells, *_ in body:
        if len(cells) > len(header):
            raise InputError(f"{path}, line {line} has more cells than the header. Quote cells that hold a separator.")
        if cells[0].lower() != header[0] or names(cells) != header:  # files joined with `cat` repeat it
            yield _TraceRow(f"{path}, line {line}", dict(zip(header, cells, strict=False)))


def _read_runs(path: Path, cut: list[str]) -> dict[TracedWorkload, dict[float, Runs]]:
    runs: dict[TracedWorkload, dict[float, Runs]] = defaultdict(lambda: defaultdict(dict))
    for row in _rows(path, TRAIN_COLUMNS, cut):
        target = row.value("target_metric")
        if target is None:
            raise InputError(f"{row.where} has no target_metric. Fill it in, or remove the row.")
        epochs = None if row.value("target_epoch") is None else row.count("target_epoch")
        runs[row.workload][target].setdefault(row.size, []).append(epochs)
    return runs


def read_trace(folder: Path, gpu: str) -> Trace:
    cut: list[str] = []
    runs, path = _read_runs(folder / TRAIN_FILE, cut), folder / power_file(gpu)
    trained = set()
    for workload, by_target in runs.items():
        for sizes in by_target.values():
            trained.update([(workload, size) for size in sizes])
    profiles: dict[TracedWorkload, Profiles] = {}
    max_power_w, sources, powered = 0.0, set(), set()
    for row in _rows(path, POWER_COLUMNS, cut):
        epoch = Epoch(row.positive("average_power"), row.positive("time_per_epoch"))
        most = None if row.value("max_power") is None else row.positive("max_power")
        limit = None if most and row.value("power_limit") is None else row.positive("power_limit")
        powered.add((row.workload, row.size))
        if (row.workload, row.size) not in trained:
            continue
        profile = profiles.setdefault(row.workload, {}).setdefault(row.size, {})
        if profile.setdefault(limit, epoch) != epoch or (None in profile and len(profile) > 1):
            raise InputError(f"{row.where} contradicts an earlier row of batch size {row.size}. Keep one of them.")
        if len(profiles[row.workload]) > MOST_SIZES:
            raise InputError(f"{path} has over {MOST_SIZES} batch sizes for {row.workload.dataset}. Keep fewer.")
        max_power_w = max(max_power_w, most or 0, limit or 0)
        sources.add(row.cells.get("energy_source") or None)
    if not profiles:
        raise InputError(f"{path} and {TRAIN_FILE} share no workload and batch size. Give files that belong together.")
    if len(sources) > 1:
        raise InputError(f"{path} mixes energy sources, which cannot be compared. Keep the rows of one.")
    joined = {workload: _with_profile(runs[workload], profiles[workload]) for workload in profiles}
    return Trace(joined, profiles, max_power_w, sources.pop(), trained ^ powered, tuple(cut))


def _with_profile(by_target: dict[float, Runs], profiles: Profiles) -> dict[float, Runs]:
    """Keep the batch sizes that have a power profile, and the targets that have any of those."""
    kept = {}
    for target, runs in sorted(by_target.items()):
        profiled = {size: runs[size] for size in sorted(runs) if size in profiles}
        if profiled:
            kept[target] = profiled
    return kept
