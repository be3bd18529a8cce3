"""A search and its confirmation runs, within a budget. What the journal holds already is not run again."""

from __future__ import annotations

import json
import math
import statistics
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

from perjoule.core.errors import InputError
from perjoule.core.run_folder import COMPILED, OK, OOM, TIMEOUT
from perjoule.policy.search.algorithm import Algorithm, Search, Trial
from perjoule.policy.search.confirmation import MIN_ROUNDS, Confirmation, Decision, choose_finalists
from perjoule.policy.search.objective import THROUGHPUT, Measurement
from perjoule.policy.search.space import Setting
from perjoule.study.journal import Journal
from perjoule.study.tuner.trials import Trainer, TrialRecord

CONCLUSIVE = (OK, OOM, COMPILED)  # other trials are run again when a study resumes


@dataclass(frozen=True)
class Budget:
    """Trials and seconds count the confirmation runs, and what an earlier start of the same study has spent."""

    trials: float = math.inf
    seconds: float = math.inf
    timeout_s: float = 900
    rounds: int = 3
    fresh_seconds: float = math.inf  # from now: what is left of a job's time limit


class CompletedTrial(NamedTuple):
    trial: Trial
    record: TrialRecord
    resumed: bool


class Session:
    def __init__(
        self, algorithm: Algorithm, trainer: Trainer, journal: Journal, budget: Budget, tell: Callable[[], None]
    ) -> None:
        self.algorithm, self.budget = algorithm, budget
        self._trainer, self._journal, self._tell = trainer, journal, tell
        stored = dict(journal.read(lambda entry: (json.dumps(entry["trial"]), TrialRecord.from_dict(entry["outcome"]))))
        self._stored = {key: record for key, record in stored.items() if self._is_conclusive(record)}
        self._deadline = time.monotonic() + budget.fresh_seconds
        self.done: list[CompletedTrial] = []
        self.set_aside: set[str] = set()  # the folders of stalled trials that the search never saw
        self.verdict: Decision | None = None
        self.dropped: list[Setting] = []
        self.cut_short: str | None = None  # why the search did not reach its end
        self._energy_source: str | None = None

    def _is_conclusive(self, record: TrialRecord) -> bool:
        unusable = record.result.status == OK and not self.algorithm.objective.score(record.result)
        return record.result.status in CONCLUSIVE and not unusable and not record.steadiness.stalled

    def candidates(self) -> dict[Setting, Measurement]:
        return {setting: result for setting, result in self.algorithm.results.items() if setting not in self.dropped}

    def run(self) -> None:
        try:
            self._drive(self.algorithm, [], self._search_may_go_on)
            while self._confirm():
                pass
        except KeyboardInterrupt:
            self.cut_short = "it was interrupted"
            raise
        except (InputError, OSError):
            self.cut_short = "an error stopped it"
            raise

    def _seconds_left(self) -> float:
        spent = sum(done.record.seconds for done in self.done)
        return min(self.budget.seconds - spent, self._deadline - time.monotonic())

    def _trials_left(self) -> float:
        """Return how many trials the budget still allows, going by the time of those that ran to their end."""
        whole = [done.record.seconds for done in self.done if done.record.result.status == OK]
        seconds = self._seconds_left()
        by_time = math.inf if seconds > 0 else 0
        if whole:
            by_time = seconds / statistics.fmean(whole)
        return min(self.budget.trials - len(self.done), by_time)

    def _search_may_go_on(self) -> bool:
        """Whether the budget allows another trial.

        Two finalists' rounds are kept back, if that is no more than half of the budget.
        """
        left, results = self._trials_left(), self.algorithm.results
        timed = [result for result in results.values() if result.status == OK]
        if self.algorithm.objective.name != THROUGHPUT and timed and not self._energy_source:
            self.cut_short = "the energy could not be measured"
            return False
        rounds = int(min(self.budget.rounds, (left + len(self.done)) / 4))
        if left - 1 < (2 * rounds if timed and rounds >= MIN_ROUNDS else 0):
            self.cut_short = "the budget was spent"
        return not self.cut_short

    def _confirm(self) -> bool:
        """Measure the finalists again. Returns whether that must be repeated, since one dropped out and others wait."""
        objective = self.algorithm.objective
        finalists, left = choose_finalists(self.candidates(), objective), self._trials_left()
        while len(finalists) > 2 and len(finalists) * self.budget.rounds > left:
            finalists.pop()
        rounds = int(min(self.budget.rounds, left / len(finalists))) if finalists else 0
        if rounds < MIN_ROUNDS:
            return False
        confirmation, before = Confirmation(finalists, rounds, objective), len(self.dropped)
        try:
            self._drive(confirmation, finalists, lambda: self._seconds_left() > 0)
        finally:
            self.dropped += confirmation.dropped
            self.verdict = confirmation.verdict(self.candidates())
        successors = set(choose_finalists(self.candidates(), objective)) - set(finalists)
        return len(self.dropped) > before and bool(successors)

    def _drive(self, search: Search, field: list[Setting], may_go_on: Callable[[], bool]) -> None:
        """Run a search's trials, or take them from the journal.

        Rounds compare only within one `field` of finalists, so it is part of a trial's name in the journal.
        """
        repeating = False
        while (trial := search.next_trial()) and may_go_on():
            key = [trial.setting, trial.compile_only, field, trial.why if field else None]
            record = self._stored.get(json.dumps(key))
            resumed, timeout_s = record is not None, min(self.budget.timeout_s, self._seconds_left())
            record = self._comparable(record or self._run(trial, key, timeout_s))
            if record.result.status == TIMEOUT and timeout_s < self.budget.timeout_s:
                self.cut_short = self.cut_short or "the budget was spent"
                self._note(CompletedTrial(trial, replace(record, reason="the budget ended during it"), resumed))
                return
            self._note(CompletedTrial(trial, record, resumed))
            # A stall would turn the search away from a good setting. One that comes again may be the setting's own.
            repeating = record.steadiness.stalled and not repeating
            if repeating:
                self.set_aside.add(record.folder)
            else:
                search.update(record.result)

    def _run(self, trial: Trial, key: list[Any], timeout_s: float) -> TrialRecord:
        record = self._trainer.run(self.algorithm.space.spec(trial.setting), trial.compile_only, timeout_s)
        self._journal.append({"trial": key, "why": trial.why, "outcome": asdict(record)})
        return record

    def _note(self, done: CompletedTrial) -> None:
        self.done.append(done)
        self._tell()

    def _comparable(self, record: TrialRecord) -> TrialRecord:
        """Set a trial's energy aside if it is from another source than the first trial's."""
        self._energy_source = self._energy_source or record.energy_source
        if record.energy_source in (None, self._energy_source):
            return record
        reason = f"its energy is from {record.energy_source}, and the others' from {self._energy_source}"
        result = record.result._replace(tokens_per_wh=None)
        return replace(record, result=result, reason=reason, energy_source=None, energy_quality=None)
