"""All axes together: start at the best guess that fits, and move to a better neighbour until there is none.

Recomputation only adds work, so each family of settings is tried with the least that is expected to fit.
"""

from __future__ import annotations

import itertools
import math
from typing import Callable, Iterable, Iterator

from perjoule.core.accelerators import GIB
from perjoule.core.run_folder import OK, OOM
from perjoule.policy.search.algorithm import Algorithm, Steps, Trial
from perjoule.policy.search.forecast import Forecast
from perjoule.policy.search.objective import Objective, fastest
from perjoule.policy.search.space import Setting, Space

# Of the capacity. Up to here the model may be wrong, and by less once it has seen a family's own peak.
_HOPELESS, _HOPELESS_ONCE_MEASURED = 1.1, 1.03
_RETREAT = 0.7  # of the capacity, for each trial that runs out before any has fitted
_WORTH_A_TRIAL = 1.01  # the least gain
_CLOSE = 0.95  # of the best score
_FAILURES_AT_THE_START = 4


class Auto(Algorithm):
    axes = Setting._fields

    def __init__(self, space: Space, objective: Objective, capacity_bytes: float | None = None) -> None:
        super().__init__(space, objective, capacity_bytes)
        self._forecast = Forecast(space, self.results, capacity_bytes)
        self._accumulation = {family: space.spec(family).accumulation for family in space.families}

    def _steps(self) -> Steps:
        while True:
            trial = self._improvement() if self._with_status(OK) else self._start()
            if trial is None:
                return
            yield trial

    def _with_status(self, status: str) -> list[Setting]:
        return [setting for setting, result in self.results.items() if result.status == status]

    def _failed(self) -> list[Setting]:
        return [setting for setting, result in self.results.items() if result.status not in (OK, OOM)]

    def _guess(self, setting: Setting) -> float:
        """A step's time, in no unit. It orders the trials and decides nothing."""
        accumulation, tokens = self._accumulation[setting.family], setting.batch_size * self.space.base.length
        bubble = (accumulation + setting.pipeline_parallel - 1) / accumulation
        talk = 1 + 0.1 * math.log2(setting.tensor_parallel) + 0.05 * math.log2(setting.pipeline_parallel)
        return self._work(setting) * bubble * (talk + 0.02 * setting.sharding_stage) * (1 + 256 / tokens)

    def _work(self, setting: Setting) -> float:
        """A forward pass is at most a third of a step."""
        return 1 + setting.recompute_layers / self.space.layers / 3

    def _first(self, family: Setting, holds: Callable[[Setting], bool]) -> int:
        """The place of the least recomputation for which it holds, by bisection."""
        low, high = 0, len(self.space.recomputed)
        while low < high:
            middle = (low + high) // 2
            if holds(family.recomputing(self.space.recomputed[middle])):
                high = middle
            else:
                low = middle + 1
        return low

    def _within(self, family: Setting, share: float) -> list[Setting]:
        """Those of a family that are expected to need at most this share of the capacity, least recomputed first."""
        forecast = self._forecast
        room = share * forecast.capacity / forecast.correction(family)
        first = self._first(family, lambda s: forecast.count(s) <= room and not forecast.ran_out_with_less(s))
        return [family.recomputing(layers) for layers in self.space.recomputed[first:]]

    def _hopeful(self, family: Setting) -> list[Setting]:
        measured = any(setting.family == family for setting in self._with_status(OK))
        return self._within(family, _HOPELESS_ONCE_MEASURED if measured else _HOPELESS)

    def _entry(self, family: Setting) -> Setting | None:
        """The setting with which to try a family that has no time yet."""
        tried = [result.status for setting, result in self.results.items() if setting.family == family]
        if set(tried) - {OOM}:
            return None
        safe = self._within(family, 1)
        if safe:
            return safe[len(safe) // 2 if len(tried) > 1 else 0]
        return next(reversed(self._hopeful(family)), None)

    def _best_entry(self, families: Iterable[Setting]) -> Setting | None:
        return min(filter(None, map(self._entry, families)), key=self._guess, default=None)

    def _start(self) -> Trial | None:
        failed, forecast = self._failed(), self._forecast
        if len(failed) >= _FAILURES_AT_THE_START:
            self.findings.append(f"The search gave up: {len(failed)} trials failed before any had worked.")
            return None
        ran_out = len(self._with_status(OOM))
        failed_families = {setting.family for setting in failed}
        guesses = []
        for family in self.space.families:
            if family not in failed_families:
                guesses += self._within(family, _RETREAT**ran_out)[:1]
        if guesses and ran_out < 2:
            guess = min(guesses, key=lambda s: (sum(s.degrees == other.degrees for other in failed), self._guess(s)))
            return Trial(guess, "the best guess with room to spare" if ran_out else "the best guess that should fit")
        # The model has no peak to go by. The leanest setting gives it one, or shows that nothing fits.
        leanest = [family.recomputing(self.space.recomputed[-1]) for family in self.space.families]
        leanest = [setting for setting in leanest if setting not in failed]
        chosen = min(leanest, key=forecast.count, default=None)
        if chosen is None or chosen not in self.results:
            return chosen and Trial(chosen, "holds the least")
        # The model may have the order wrong, so those that it counts alike get their turn.
        alike = [s for s in leanest if forecast.count(s) <= _HOPELESS * forecast.count(chosen)]
        tried = {setting.degrees for setting in self.results if setting in leanest}
        untried = [setting for setting in alike if setting.degrees not in tried]
        if untried:
            return Trial(min(untried, key=forecast.count), "holds the least of its layout")
        self._prune(self.space.settings(), "what holds the least ran out of memory")
        self.findings.append(
            "Nothing fits, not even the setting that holds the least. Add ranks, lower --max-len, or allow more "
            "memory, sharding or recomputation."
        )
        return None

    def _improvement(self) -> Trial | None:
        """A bound on the slowdown rests on the fastest setting, so that is sought first."""
        pace = fastest(self.results) if self.objective.max_slowdown is not None else None
        for leader in filter(None, [pace, *self.objective.ranking(self.results)[:1]]):
            lighter = list(self._less_recomputed(leader, by_time=leader is pace))
            # What is all but sure to gain comes first, in case the budget ends.
            sure = [trial for trial in lighter if trial.setting in self._within(leader.family, 1)]
            steps = [Trial(entry, why) for entry, why in self._neighbours(leader) if entry]
            for trial in [*sure, *sorted(steps, key=lambda step: self._guess(step.setting)), *lighter]:
                return trial
        return self._for_a_rival()

    def _for_a_rival(self) -> Trial | None:
        """Other degrees that came close may have been tried with the wrong micro batch."""
        ranking = self.objective.ranking(self.results)
        scores = [self.objective.score(self.results[setting]) or 0 for setting in ranking]
        for rival, score in zip(ranking, scores):
            if score >= _CLOSE * scores[0] and rival.degrees != ranking[0].degrees:
                line = [[f] for f in self.space.families if f._replace(batch_size=rival.batch_size) == rival.family]
                for entry, why in self._along(line, rival, "micro batch than a close rival"):
                    if entry:
                        return Trial(entry, why)
        return None

    def _neighbours(self, leader: Setting) -> Iterator[tuple[Setting | None, str]]:
        families = self.space.families
        layout = [family for family in families if family.degrees == leader.degrees]
        sizes = [[f] for f in layout if f.sharding_stage == leader.sharding_stage]
        stages = [[f] for f in layout if f.batch_size == leader.batch_size]
        layouts = [list(group) for _, group in itertools.groupby(families, lambda family: family.degrees)]
        pipelines = [group for group in layouts if group[0].tensor_parallel == leader.tensor_parallel]
        for name, line in (("micro batch", sizes), ("stage", stages), ("pipeline degree", pipelines)):
            yield from self._along(line, leader, f"{name} than the best so far")
        # A node has few tensor degrees, and the highest may win where the next does not.
        for group in layouts:
            if group[0].pipeline_parallel == leader.pipeline_parallel and leader.family not in group:
                yield self._step([group]), "another tensor degree"
                alike = [family for family in group if family.batch_size == leader.batch_size]
                yield self._step([alike]), "another tensor degree, at the best micro batch so far"
        # What a higher stage saves may pay only together with a larger micro batch or less recomputation.
        yield self._step([layout]), "a better guess for the same degrees"
        larger = [family for family in layout if family.batch_size > leader.batch_size]
        yield self._step([larger]), "a higher micro batch, at the stage that makes room for it"

    def _along(self, line: list[list[Setting]], start: Setting, what: str) -> Iterator[tuple[Setting | None, str]]:
        at = next(place for place, group in enumerate(line) if start.family in group)
        yield self._step(line[at + 1 :]), f"a higher {what}"
        yield self._step(line[:at][::-1]), f"a lower {what}"

    def _step(self, line: list[list[Setting]]) -> Setting | None:
        """The best guess in the first group of families that can run, unless the group has a time as promising."""
        for group in line:
            timed = [self._guess(setting) for setting in self._with_status(OK) if setting.family in group]
            # What fails twice is passed over, or it would be tried in every one of its forms.
            entry = self._best_entry(group) if sum(s.family in group for s in self._failed()) < 2 else None
            if entry and self._guess(entry) * _WORTH_A_TRIAL < min(timed, default=math.inf):
                return entry
            if timed:
                break
        return None

    def _less_recomputed(self, leader: Setting, by_time: bool) -> Iterator[Trial]:
        """Bisects towards the memory's edge, in each family that could take the lead by it."""
        score = (Objective() if by_time else self.objective).score
        for setting in sorted(self._with_status(OK), key=lambda s: -(score(self.results[s]) or 0)):
            fitting = min(s.recompute_layers for s in self._with_status(OK) if s.family == setting.family)
            fewer = [s for s in self._hopeful(setting.family) if s.recompute_layers < fitting]
            fewer = [s for s in fewer if s not in self.results]
            if not fewer or any(other.family == setting.family for other in self._failed()):
                continue
            at_best = (score(self.results[setting]) or 0) * self._work(setting) / self._work(fewer[0])
            if at_best > _WORTH_A_TRIAL * (score(self.results[leader]) or 0):
                safe = [s for s in self._within(setting.family, 1) if s in fewer]
                yield Trial(safe[0] if safe else fewer[len(fewer) // 2], "less recomputation may fit")

    def pruned(self) -> dict[Setting, str]:
        forecast, reasons = self._forecast, dict(self._pruned)
        for family in self.space.families:
            hopeful = self._hopeful(family)
            members = [family.recomputing(layers) for layers in self.space.recomputed]
            outdone = self._first(family, lambda setting: not forecast.ran_out_with_less(setting))
            hopeless = members[outdone : len(members) - len(hopeful)]
            reasons.update(dict.fromkeys(members[:outdone], "a trial that holds less ran out of memory"))
            if hopeless and not self._pruned:
                needed = forecast.count(hopeless[-1]) * forecast.correction(family)
                amount = "over twice" if needed > 2 * forecast.capacity else f"{needed / GIB:.3g} GiB or more, of"
                why = f"the model expects {amount} the {forecast.capacity / GIB:.3g} GiB allowed"
                reasons.update(dict.fromkeys(hopeless, why))
            fitting = [s.recompute_layers for s in self._with_status(OK) if s.family == family]
            for setting in members:
                if fitting and setting.recompute_layers > min(fitting):
                    reasons[setting] = f"it fits with {min(fitting)} layers recomputed, and more only add work"
        return {setting: why for setting, why in reasons.items() if setting not in self.results}
