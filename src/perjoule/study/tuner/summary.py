"""What a session found, as a study: every trial, what was pruned, the Pareto front and the winner."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from perjoule.core.accelerators import GIB
from perjoule.core.run_folder import OK
from perjoule.core.spec import Spec
from perjoule.core.statistics import pareto_front
from perjoule.core.study_record import Cell, Study, StudyChart, Table, shown
from perjoule.core.workload import tuning_of
from perjoule.energy.quality import POOR, worst_grade
from perjoule.policy.search.objective import ENERGY, THROUGHPUT, Measurement, fastest
from perjoule.policy.search.space import Setting, merged, words
from perjoule.report.wording import counted
from perjoule.results.energy import ranges
from perjoule.results.status import log_tail
from perjoule.results.steadiness import worst
from perjoule.study.tuner.session import CONCLUSIVE, CompletedTrial, Session
from perjoule.study.tuner.trials import LOG_FILE

_TIGHT = 0.95  # of the memory
_LOG_LINES = 5


class Summary:
    def __init__(self, session: Session, folder: Path, command: Callable[[Spec], str]) -> None:
        """`command` gives the `perjoule run` command of a specification."""
        self._session, self._folder, self._command = session, folder, command
        self._space, self._objective = session.algorithm.space, session.algorithm.objective
        self._axes = self._space.varying()  # the others never change
        self._titles = {axis.name: axis.title for axis in tuning_of(self._space.workload).axes}
        self._rate, self._efficiency, *_ = self._space.workload.all_metrics

    def describe(self, setting: Setting) -> str:
        return ", ".join(f"{self._titles[axis].lower()} {words(getattr(setting, axis))}" for axis in self._axes)

    def progress(self) -> str:
        """Return a line about the latest trial."""
        trial, record, resumed = self._session.done[-1]
        rate = record.result.tokens_per_second
        how = record.result.status
        if rate:
            how += f", {shown(rate)} tokens/s"
        if record.steadiness.unsteady:
            how += ", unsteady"
        if resumed:
            how += " (from the journal)"
        return f"{len(self._session.done)}. {self.describe(trial.setting)}: {how}"

    def _best_known(self) -> dict[Setting, Measurement]:
        """Return the finalists by their means, and the others by their one trial."""
        verdict = self._session.verdict
        known = {**self._session.candidates(), **(verdict.means if verdict else {})}
        return {setting: result for setting, result in known.items() if result.status == OK}

    def choice(self) -> Setting | None:
        verdict = self._session.verdict
        return verdict.choice if verdict else next(iter(self._objective.ranking(self._session.candidates())), None)

    def _verdict_word(self) -> str:
        verdict = self._session.verdict
        if not verdict:
            return "unconfirmed"
        return "tie" if verdict.tied or verdict.not_ruled_out else "winner"

    def _energy(self) -> tuple[str, str] | None:
        """Return the energy's source, and its worst quality."""
        records = [done.record for done in self._session.done if done.record.energy_source]
        qualities = [str(record.energy_quality) for record in records]
        return (str(records[0].energy_source), worst_grade(qualities)) if records else None

    def study(self) -> Study:
        base, workload = self._space.base, self._space.workload
        title = (
            f"Tuning {workload.model(base)} for {self._objective.name}, on {base.devices(self._space.ranks)} x "
            f"{base.system or 'GPU'}, length {base.length}, global batch {base.global_batch_size}"
        )
        front, charts = self._pareto_front()
        tables = [table for table in (self._trials(), self._pruned(), self._finalists(), front) if table.rows]
        findings = [
            *self._answer(),
            *self._unsteady(),
            *self._session.algorithm.findings,
            *self._scope(),
            *self._failures(),
        ]
        if choice := self.choice():
            findings.append(f"Run it with: {self._command(self._space.spec(choice))}")
        return Study("tune", title, findings, tables, charts)

    def row(self) -> dict[str, Any]:
        """Return the answer, by the names that JUBE's patterns read."""
        choice = self.choice()
        counts: dict[str, Any] = {"objective": self._objective.name, "trials": len(self._session.done)}
        counts.update(finished=not self._session.cut_short, tuned_global_batch_size=self._space.base.global_batch_size)
        if not choice:
            return {**counts, "verdict": "none"}
        spec, result = self._space.spec(choice), self._best_known()[choice]
        axes = [p.name for p in spec.parameters() if p.name in self._titles and p.group != spec.platform.unused_group]
        source, quality = (self._energy() if result.tokens_per_wh else None) or (None, None)
        return {
            **counts,
            "verdict": self._verdict_word(),
            **{f"tuned_{axis}": words(getattr(choice, axis)) for axis in axes},
            self._rate.key: result.tokens_per_second,
            self._efficiency.key: result.tokens_per_wh,
            "peak_gib": result.peak_bytes and result.peak_bytes / GIB,
            "energy_source": source,
            "energy_quality": quality,
            "command": self._command(spec),
            "throughput_quality": worst([done.record.steadiness for done in self._counted(choice)]).quality,
        }

    def _counted(self, setting: Setting) -> list[CompletedTrial]:
        """Return the timed trials of a setting that the search went by."""
        trials = (done for done in self._session.done if done.trial.setting == setting)
        return [d for d in trials if d.record.result.status == OK and d.record.folder not in self._session.set_aside]

    def _unsteady(self) -> list[str]:
        lines = []
        for trial, record, _ in self._session.done:
            if record.steadiness.unsteady:
                name = f"Trial {int(Path(record.folder).name)} ({self.describe(trial.setting)})"
                effect = "is set aside" if record.folder in self._session.set_aside else "may have misled the search"
                lines.append(f"{name} was not steady, and {effect}: {record.steadiness.why}.")
        return lines

    def _columns(self, *before: str) -> list[str]:
        return [*before, *(self._titles[axis] for axis in self._axes)]

    def _cells(self, setting: Setting) -> list[Cell]:
        values = (getattr(setting, axis) for axis in self._axes)
        return [words(value) if isinstance(value, tuple) else value for value in values]

    def _energy_title(self, unit: str) -> str:
        energy = self._energy()
        return f"{unit} ({energy[0]})" if energy else unit

    def _figure_columns(self) -> list[str]:
        return [self._rate.title, self._energy_title(self._efficiency.title), "Peak GiB"]

    def _trials(self) -> Table:
        rows: list[list[Cell]] = []
        for trial, record, _ in self._session.done:
            number, status = int(Path(record.folder).name), record.result.status
            if record.steadiness.unsteady:
                status += ", unsteady"
            rows.append([number, *self._cells(trial.setting), status, *_figures(record.result), trial.why])
        return Table("Trials", [*self._columns("Trial"), "Status", *self._figure_columns(), "Why it ran"], rows)

    def _pruned(self) -> Table:
        rows: list[list[Cell]] = []
        for cells, why in merged(self._session.algorithm.pruned(), ranges):
            rows.append([*(cells[axis] for axis in self._axes), why])
        return Table("Pruned", [*self._columns(), "Why"], rows)

    def _finalists(self) -> Table:
        means = self._session.verdict.means if self._session.verdict else {}
        order = sorted(means, key=lambda setting: -(self._objective.score(means[setting]) or 0))
        rows = [[*self._cells(setting), *_figures(means[setting])] for setting in order]
        return Table("Finalists, means of the rounds", [*self._columns(), *self._figure_columns()], rows)

    def _pareto_front(self) -> tuple[Table, list[StudyChart]]:
        known = {setting: result for setting, result in self._best_known().items() if result.tokens_per_wh}
        points = [(1e6 / (r.tokens_per_second or 0), 1e6 / (r.tokens_per_wh or 0)) for r in known.values()]
        kept, settings = pareto_front(points), list(known)
        labels = ("s per million tokens", self._energy_title("Wh per million tokens"))
        rows = [[*self._cells(settings[at]), *points[at]] for at in kept]
        chart = StudyChart("Time and energy", *labels, {"frontier": [points[at] for at in kept]}, {"settings": points})
        return Table("Time-energy frontier", [*self._columns(), *labels], rows), [chart] if points else []

    def _answer(self) -> list[str]:
        choice, verdict = self.choice(), self._session.verdict
        if not choice:
            return ["There is no winner."]
        result, energy = self._best_known()[choice], self._energy()
        figures = f"{shown(result.tokens_per_second)} tokens/s"
        if energy and result.tokens_per_wh:
            figures += f" and {shown(result.tokens_per_wh)} tokens/Wh ({', '.join(energy)})"
        opening = {"winner": "Winner", "tie": "A tie. One of the best", "unconfirmed": "Best so far, measured once"}
        among = " among those tried" if verdict and self._session.cut_short else ""
        lines = [f"{opening[self._verdict_word()]}{among}: {self.describe(choice)}, with {figures}."]
        if verdict and verdict.tied:
            lines.append(f"Measured in turn, it could not be told from: {self._list(verdict.tied)}.")
        if verdict and verdict.not_ruled_out:
            lines.append(f"Within the noise of it, and measured only once: {self._list(verdict.not_ruled_out)}.")
        if verdict:
            hint = " More --rounds or a longer --duration may part them." if self._verdict_word() == "tie" else ""
            lines.append(f"Repeated trials differ by {verdict.noise:.1%} (standard deviation).{hint}")
        if self._objective.name == ENERGY:
            field = verdict.means if verdict else self._session.candidates()
            pace = field[fastest(field) or choice].tokens_per_second or 0
            slowdown = pace / (result.tokens_per_second or pace) - 1
            lines.append(
                f"It is {slowdown:.1%} slower than the fastest, of {self._objective.max_slowdown:.1%} allowed."
            )
        if energy and energy[1] == POOR and self._objective.name != THROUGHPUT:
            lines.append("The energy's quality is poor, and so is this ranking. The trials' result.json say why.")
        capacity = min(filter(None, [self._session.algorithm.capacity_bytes, self._device_bytes()]), default=None)
        if capacity and (result.peak_bytes or 0) > _TIGHT * capacity:
            lines.append(
                f"Its peak is {(result.peak_bytes or 0) / capacity:.0%} of the memory allowed, and a long run may "
                "need a little more. For headroom, tune with a lower --memory-limit than you run with."
            )
        return lines

    def _device_bytes(self) -> int | None:
        return min(filter(None, (done.record.result.device_bytes for done in self._session.done)), default=None)

    def _list(self, settings: Iterable[Setting]) -> str:
        return "; ".join(map(self.describe, settings))

    def _scope(self) -> list[str]:
        session, algorithm = self._session, self._session.algorithm
        total = len(self._space.families) * len(self._space.recomputed)
        tried, pruned = len(algorithm.results), len(algorithm.pruned())
        minutes = sum(done.record.seconds for done in session.done) / 60
        trials = counted(len(session.done), "trial")
        line = f"{trials} took {minutes:.1f} min. Of {total} settings, {tried} ran, {pruned} were pruned"
        rest = total - tried - pruned
        if rest and not session.cut_short and self.choice():
            line += f", and the other {rest} were not tried, since the steps towards them brought no gain"
        lines = [line + "."]
        if session.cut_short:
            lines.append(f"The search is not finished: {session.cut_short}. It can be resumed in {self._folder}.")
        if session.dropped:
            lines.append(f"Out, for failing when measured again: {self._list(session.dropped)}.")
        if not self._energy() and self._best_known():
            lines.append("The energy is unknown, so there is no frontier.")
        return lines

    def _failures(self) -> list[str]:
        """Describe the trials that failed. The log is quoted once for each reason."""
        lines, seen = [], set()
        for trial, record, _ in self._session.done:
            number, log = int(Path(record.folder).name), self._folder / record.folder / LOG_FILE
            if record.result.status not in CONCLUSIVE:
                lines.append(
                    f"Trial {number} ({self.describe(trial.setting)}) pruned nothing. {record.result.status}: "
                    f"{record.reason}\n  log: {log}"
                )
                tail = [] if record.reason in seen else log_tail(log).strip().splitlines()[-_LOG_LINES:]
                lines[-1] += "".join(f"\n  | {line[:200]}" for line in tail)
            elif record.result.status == OK and record.reason and record.reason not in seen:
                lines.append(f"Trial {number} has no energy: {record.reason}.")
            seen.add(record.reason)
        return lines


def _figures(result: Measurement) -> list[Cell]:
    return [result.tokens_per_second, result.tokens_per_wh, result.peak_bytes and result.peak_bytes / GIB]
