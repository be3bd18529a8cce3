"""What a series of recurrences found, live or simulated, as a study."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from perjoule.core.run_folder import OOM
from perjoule.core.study_record import Cell, Study, StudyChart, Table, shown
from perjoule.energy.channel import ESTIMATED, REPLAY
from perjoule.study.recur.live import SeriesEntry, metering_of
from perjoule.study.recur.loop import CRASHED, REACHED, CostRecord, SeriesTrial, finished
from perjoule.study.recur.simulator import Expectation, TracedJob

_MOST_POINTS = 1000
_MOST_NAMED = 5


def _by_size(trials: list[SeriesTrial]) -> dict[int, list[CostRecord]]:
    results: dict[int, list[CostRecord]] = {}
    for request, result in trials:
        results.setdefault(request.size, []).append(result)
    return dict(sorted(results.items()))


def _per_success(results: list[CostRecord], figure: str) -> float | None:
    """Return a figure for each success, with the misses charged to the successes."""
    successes = sum(result.status == REACHED for result in results)
    return sum(getattr(result, figure) or 0.0 for result in results) / successes if successes else None


def _columns(label: str) -> list[str]:
    note = f", {label}" if label else ""
    return [f"Energy (J{note})", "Time (s)", f"Cost (J{note})"]


def _size_table(trials: list[SeriesTrial], label: str) -> Table:
    rows: list[list[Cell]] = []
    for size, results in _by_size(trials).items():
        figures = [_per_success(results, figure) for figure in ("energy_j", "time_s", "cost")]
        limit = next((result.limit_w for result in reversed(results) if result.cost), None)
        ruled_out = {OOM: "out of memory", CRASHED: "crashed"}.get(results[-1].status)
        rows.append([size, limit, len(results), sum(r.status == REACHED for r in results), *figures, ruled_out])
    columns = ["Batch size", "Limit (W)", "Tries", "Reached", *_columns(label), "Ruled out"]
    return Table("By batch size, for each run that reached the target", columns, rows)


def _charts(trials: list[SeriesTrial], label: str) -> list[StudyChart]:
    sizes: dict[str, list[tuple[float, float]]] = {}
    costs: dict[str, list[tuple[float, float]]] = {}
    for request, result in trials[:_MOST_POINTS]:
        sizes.setdefault(result.status, []).append((request.recurrence, request.size))
        if result.cost:
            costs.setdefault(result.status, []).append((request.recurrence, result.cost))
    which = "each trial" if len(trials) <= _MOST_POINTS else f"the first {_MOST_POINTS} trials"
    return [
        StudyChart(f"Batch size of {which}", "Recurrence", "Batch size", dots=sizes),
        StudyChart(f"Cost of {which}", "Recurrence", _columns(label)[2], dots=costs),
    ]


def _setting(size: int, limit_w: float | None) -> str:
    return f"batch size {size}" + ("" if limit_w is None else f" at {limit_w:g} W")


def _change(new: float, old: float, what: str) -> str:
    percent = f"{abs(new / old - 1):.1%}"
    if percent == "0.0%":
        return f"the same {what}"
    return f"{percent} {'less' if new < old else 'more'} {what}"


def _trials(number: int) -> str:
    return "1 trial" if number == 1 else f"{number:,} trials"


def _progress(trials: list[SeriesTrial], planned: int, policy: str) -> str:
    return f"{finished(trials):,} of {planned:,} recurrences took {_trials(len(trials))}, with {policy}."


def _unsteady(entries: Sequence[SeriesEntry]) -> list[str]:
    named = []
    for entry in entries:
        request = entry.trial.request
        if entry.throughput.unsteady:
            trial = f"Recurrence {request.recurrence}, try {request.attempt} (batch size {request.size})"
            named.append(f"{trial}: {entry.throughput.why}.")
    warning = (
        f"Not steady: {_trials(len(named))}. The policy took such a trial's cost as it was, "
        "so it may have misjudged that batch size and its power limit."
    )
    return [warning, *named[:_MOST_NAMED]] if named else []


def live_study(entries: Sequence[SeriesEntry], planned: int, policy: str, first: int, chosen: int | None) -> Study:
    trials, source = [entry.trial for entry in entries], metering_of(entries).energy_source
    label = source if source in (ESTIMATED, REPLAY) else ""
    by_size = _by_size(trials)
    findings = ["No batch size is known to reach the target."]
    if chosen is not None:
        findings = [f"Chosen: {_setting(chosen, by_size[chosen][-1].limit_w)}."]
        now, before = (_per_success(by_size.get(size, []), "cost") for size in (chosen, first))
        if now and before and chosen != first:
            counts = " and ".join(str(len(by_size[size])) for size in (chosen, first))
            findings.append(
                f"Its runs had {_change(now, before, f'{label} cost'.strip())} than those of batch size {first}, "
                f"judged by {counts} trials, each on its own recurrence's data."
            )
    findings += [*_unsteady(entries), _progress(trials, planned, policy)]
    if known := [result for _, result in trials if result.cost]:
        energy_j = sum(result.energy_j or 0.0 for result in known)
        time_s = sum(result.time_s or 0.0 for result in known)
        origin = f"Energy source: {source}" if source else "The energy is what the training command reported"
        grades = {entry.energy_quality for entry in entries if entry.energy_quality}
        quality = f", of {' and '.join(sorted(grades))} quality" if grades else ""
        unknown = len(trials) - len(known)
        rest = f", without {_trials(unknown)} that left no figures" if unknown else ""
        findings.append(f"{origin}{quality}. In all {shown(energy_j)} J and {shown(time_s)} s{rest}.")
    rows: list[list[Cell]] = []
    for request, result in trials:
        figures = (result.epochs, result.energy_j, result.time_s, result.cost)
        rows.append([request.recurrence, request.attempt, request.size, result.limit_w, result.status, *figures])
    columns = ["Recurrence", "Try", "Batch size", "Limit (W)", "Status", "Epochs", *_columns(label)]
    if any(entry.throughput.quality for entry in entries):
        columns.append("Throughput")
        rows = [[*row, entry.throughput.quality] for row, entry in zip(rows, entries, strict=True)]
    tables = [Table("Tries", columns, rows), _size_table(trials, label)]
    return Study("recur", "A recurring job", findings, tables, _charts(trials, source or ""))


@dataclass(frozen=True)
class Simulation:
    job: TracedJob
    trials: list[SeriesTrial]
    planned: int
    policy: str
    first: int
    chosen: int | None
    description: str  # of the workload and the trace
    trace_energy_source: str | None
    left_out: str | None

    def _settings(self) -> dict[str, Expectation | None]:
        chosen = None if self.chosen is None else self.job.tuned(self.chosen)
        return {"default": self.job.untuned(self.first), "chosen": chosen, "best": self.job.best()}

    def _regret(self) -> list[float]:
        """Return the cost so far above the best setting's, after each recurrence and in runs of that setting."""
        best = self.job.best()
        assert best
        totals = itertools.accumulate((result.cost or 0) / best.cost for _, result in self.trials)
        pairs = zip(self.trials, totals, strict=True)
        return [total - request.recurrence for (request, result), total in pairs if result.status == REACHED]

    def record(self) -> dict[str, Any]:
        keys, whole = ("bs", "pl", "energy", "time", "cost"), finished(self.trials) == self.planned
        return {
            "policy": self.policy,
            "energy_source": "replay",
            "trace_energy_source": self.trace_energy_source,
            "max_power": self.job.max_power_w,
            "recurrences": finished(self.trials),
            **{name: setting and dict(zip(keys, setting, strict=True)) for name, setting in self._settings().items()},
            "regret": self._regret()[-1] if whole else None,
            "history": [_history_entry(trial) for trial in self.trials],
        }

    def _findings(self) -> list[str]:
        default, chosen, best = self._settings().values()
        assert best
        findings = [f"Chosen: {_setting(*chosen[:2])}." if chosen else "No batch size was seen to reach the target."]
        if chosen and default:
            pairs = zip(chosen[2:], default[2:], ("energy", "time", "cost"), strict=True)
            changes = [_change(*pair) for pair in pairs]
            findings.append(f"Saving against the default, {_setting(*default[:2])}: {', '.join(changes)}.")
        elif chosen:
            findings.append(f"No saving can be given: the default, batch size {self.first}, never reaches the target.")
        if finished(self.trials) == self.planned:
            regret = round(self._regret()[-1], 6) + 0.0  # never "-0.00" from rounding errors
            luck = " It is negative because the runs drawn were shorter than average." if regret < 0 else ""
            findings.append(
                f"Regret against the best possible, {_setting(*best[:2])}: {regret:.2f} of its runs, "
                f"or {regret / self.planned:.1%}.{luck}"
            )
        source = f" The trace's energy source: {self.trace_energy_source}." if self.trace_energy_source else ""
        replay = f"A replay, not a measurement: {self.description}.{source}"
        return [*findings, _progress(self.trials, self.planned, self.policy), replay, *filter(None, [self.left_out])]

    def study(self) -> Study:
        label = "estimated replay" if self.trace_energy_source == "estimated" else "replay"
        rows: list[list[Cell]] = [[name, *setting] for name, setting in self._settings().items() if setting]
        expected = Table("Expected for one recurrence", ["Setting", "Batch size", "Limit (W)", *_columns(label)], rows)
        points: list[tuple[float, float]] = list(enumerate(self._regret(), 1))
        line = {self.policy: points[:: 1 + len(points) // _MOST_POINTS]}
        regret = StudyChart(f"Regret ({label})", "Recurrence", "Extra cost, in runs of the best setting", lines=line)
        tables, charts = [_size_table(self.trials, label), expected], [*_charts(self.trials, label), regret]
        return Study("simulate", "A recurring job, simulated", self._findings(), tables, charts)


def _history_entry(trial: SeriesTrial) -> dict[str, Any]:
    """Return a trial under the names that Zeus's simulator gives its figures."""
    request, result = trial
    reached = result.status == REACHED
    return {
        "bs": request.size,
        "pl": result.limit_w,
        "energy": result.energy_j,
        "reached": reached,
        "time": result.time_s,
    }
