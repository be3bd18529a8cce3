"""Trials as real processes, which speak Zeus's protocol: ZEUS_* variables in, train.json out."""

from __future__ import annotations

import json
import math
import os
import signal
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from perjoule.core.errors import InputError, RunFailure
from perjoule.core.run_folder import DIVERGED, OK, OOM, RunFolder
from perjoule.results.steadiness import Throughput
from perjoule.study.journal import Journal
from perjoule.study.recur.loop import CRASHED, MISSED, REACHED, CostRecord, SeriesTrial, TrialRequest
from perjoule.study.recur.options import SeriesOptions
from perjoule.study.runner import run_trial

_KILLED = (-signal.SIGKILL, 128 + signal.SIGKILL)  # as the kernel does when memory runs out
_STARTS = 2  # of a trial whose command fails
_BAD_INPUT = 2


@dataclass(frozen=True)
class CostBasis:
    """Costs compare only where this is the same."""

    energy_source: str | None
    max_power_w: float | None

    def agrees_with(self, other: CostBasis) -> bool:
        powers = (self.max_power_w, other.max_power_w)
        return self.energy_source == other.energy_source and (None in powers or powers[0] == powers[1])


class SeriesEntry(NamedTuple):
    """A line of the journal."""

    trial: SeriesTrial
    metering: CostBasis
    energy_quality: str | None
    throughput: Throughput

    @classmethod
    def from_dict(cls, entry: dict[str, Any]) -> SeriesEntry:
        request = TrialRequest(**{**entry["order"], "threshold": entry["order"]["threshold"] or math.inf})
        result = CostRecord(**entry["result"])
        whole = all(_is_positive(value) for value in (result.epochs, result.time_s, result.cost))
        if not (whole if result.status in (REACHED, MISSED) else result.status in (OOM, CRASHED)):
            raise ValueError(result)
        metering = CostBasis(entry.get("energy_source"), entry.get("max_power_w"))
        throughput = Throughput.of(entry.get("throughput"))
        return cls(SeriesTrial(request, result), metering, entry.get("energy_quality"), throughput)


def metering_of(entries: Iterable[SeriesEntry]) -> CostBasis:
    return next((entry.metering for entry in entries if entry.trial.result.cost), CostBasis(None, None))


class LiveTrials:
    """Answers a request from the journal if it is there, and else runs it and journals it."""

    def __init__(self, options: SeriesOptions, journal: Journal, say: Callable[[str], None]) -> None:
        self._options, self._journal, self._say = options, journal, say
        self._folder = journal.path.parent.absolute()
        self.earlier = journal.read(SeriesEntry.from_dict)
        self.done: list[SeriesEntry] = []
        self._finished_sizes: set[int] = set()

    def __call__(self, request: TrialRequest) -> CostRecord:
        number = len(self.done)
        entry = self.earlier[number] if number < len(self.earlier) else self._new_entry(request)
        if entry.trial.request[:3] != request[:3]:
            raise InputError(
                f"trial {number + 1} in {self._journal.path} is not the one that the policy chooses now. "
                "Resume with the perjoule that began the series, or give --out a new folder."
            )
        self.done.append(entry)
        if entry.trial.result.cost:
            self._finished_sizes.add(request.size)
        return entry.trial.result

    def _new_entry(self, request: TrialRequest) -> SeriesEntry:
        seed = self._options.seed + len(self.done)
        result, facts = self._run(request, seed)
        stored = {**request._asdict(), "threshold": None if math.isinf(request.threshold) else request.threshold}
        line = {"order": stored, "result": result._asdict(), "seed": seed, **facts}
        entry, before = SeriesEntry.from_dict(line), metering_of(self.done)
        if result.cost and self._finished_sizes and not (now := entry.metering).agrees_with(before):
            raise RunFailure(
                f"this trial has energy from {now.energy_source} at up to {now.max_power_w} W, and earlier ones from "
                f"{before.energy_source} at up to {before.max_power_w} W, so their costs do not compare. "
                "Resume on the first kind of device, or give --out a new folder."
            )
        self._journal.append(line)
        return entry

    def _run(self, request: TrialRequest, seed: int) -> tuple[CostRecord, dict[str, Any]]:
        name, size = f"rec{request.recurrence:02}+try{request.attempt:02}", request.size
        log, report = self._folder / f"{name}.train.log", self._folder / f"{name}+bs{size}.train.json"
        environment = {**os.environ, **self._options.variables(request, name, self._folder)}
        for _ in range(_STARTS):
            self._say(f"recurrence {request.recurrence}, try {request.attempt}: batch size {size}; log in {log}")
            report.unlink(missing_ok=True)  # of a start that was killed before it was journalled
            out = _new_path(self._folder / name)
            trial = run_trial(self._options.argv(request, seed, out), RunFolder(out), log, [environment], report=report)
            if trial.status == OK:
                try:
                    result, facts = _read_report(report)
                except RunFailure:
                    trial.check_disk()
                    raise
                return result, {**facts, "throughput": trial.result.get("throughput")}
            if trial.status in (OOM, DIVERGED):
                return CostRecord(CRASHED if trial.status == DIVERGED else OOM), {}
            if trial.code == _BAD_INPUT:
                raise InputError(f"the training command refused its input: {trial.reason}")
            if trial.code == 0:
                raise RunFailure(
                    f"the training command ended without writing {report.name} to $ZEUS_LOG_DIR. Train through "
                    f"ZeusDataLoader, or write that file yourself. Its output is in {log}."
                )
        if trial.code in _KILLED and size > max(self._finished_sizes, default=0):
            return CostRecord(OOM), {}
        # The command has worked, but never with this size. Two such sizes in a row point to another cause.
        just_crashed = len(self.done) > len(self.earlier) and self.done[-1].trial.result.status == CRASHED
        if self._finished_sizes and size not in self._finished_sizes and not just_crashed:
            return CostRecord(CRASHED), {}
        raise RunFailure(
            f"the training command failed {_STARTS} times, with exit code {trial.code}: {trial.reason!s:.300} "
            f"See {log}, fix the cause, and repeat this command to resume."
        )


def _new_path(path: Path) -> Path:
    number, new = 1, path
    while new.exists():
        number += 1
        new = path.with_name(f"{path.name}.{number}")
    return new


def _is_positive(value: Any) -> bool:
    return type(value) in (int, float) and 0 < value < math.inf


def _read_report(path: Path) -> tuple[CostRecord, dict[str, Any]]:
    try:
        report = dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError):
        raise RunFailure(f"{path} is not a JSON object. Fix the script that writes it.") from None
    if report.get("energy", 0) is None:
        raise RunFailure(
            f"the trial's energy is unknown, so it has no cost: see {path}. `perjoule doctor` lists the sensors."
        )
    needed, optional = ("energy", "time", "cost", "num_epochs"), ("power_limit", "max_power")
    for key in (*needed, *(key for key in optional if report.get(key) is not None)):
        if not _is_positive(report.get(key)) or (key == "num_epochs" and report[key] % 1):
            raise RunFailure(f"{path} needs a positive number as {key}, not {report.get(key)!r}. Fix its script.")
    status = {"true": REACHED, "1": REACHED, "false": MISSED, "0": MISSED}.get(str(report.get("reached")).lower())
    if status is None:
        raise RunFailure(f"{path} needs true or false as reached, not {report.get('reached')!r}. Fix its script.")
    energy_j, time_s, cost = (float(report[key]) for key in ("energy", "time", "cost"))
    facts = {key: str(report[key]) if report.get(key) else None for key in ("energy_source", "energy_quality")}
    result = CostRecord(status, int(report["num_epochs"]), energy_j, time_s, cost, report.get("power_limit"))
    return result, {**facts, "max_power_w": report.get("max_power")}
