"""Measuring the leaders again, in turn, and saying whether one of them is really better.

The search's own figures only choose the finalists: the best of many noisy values is biased upwards.
"""

from __future__ import annotations

import math
import statistics
from typing import Callable, Mapping, NamedTuple, Sequence

from perjoule.core.run_folder import OK
from perjoule.core.statistics import RISK, t_quantile
from perjoule.policy.search.algorithm import Search, Steps, Trial
from perjoule.policy.search.objective import Measurement, Objective, fastest
from perjoule.policy.search.space import Setting

MIN_ROUNDS = 2
SAME = 0.01  # a lead that is no larger is a tie, however steady the machine
_CLOSE = (1.0, 0.75, 0.9)  # of the best score: what the first, the second and the third need to be a finalist


class Decision(NamedTuple):
    choice: Setting
    tied: list[Setting]  # finalists that the choice was not told apart from
    not_ruled_out: list[Setting]  # measured once, and no further behind than the noise allows
    means: dict[Setting, Measurement]  # of the finalists, over the rounds
    noise: float | None  # standard deviation between repeats, as a share


def choose_finalists(results: Mapping[Setting, Measurement], objective: Objective) -> list[Setting]:
    """Those that matter most come first. A bound on the slowdown needs the fastest setting as its measure."""
    ranking = objective.ranking(results)
    if not ranking:
        return []
    # One that missed the bound by a little may meet it when measured again.
    rivals = [setting for setting in objective.ranking(results, allowance=0.03) if setting != ranking[0]]
    best = objective.score(results[ranking[0]]) or 0
    close = [s for s, share in zip([ranking[0], *rivals], _CLOSE) if (objective.score(results[s]) or 0) >= share * best]
    pace = fastest(results) if objective.max_slowdown is not None else None
    return list(dict.fromkeys(filter(None, [close[0], pace, *close[1:]])))


class Confirmation(Search):
    """Every other round runs backwards, so that a drifting machine favours nobody. A finalist that fails is out."""

    def __init__(self, finalists: Sequence[Setting], rounds: int, objective: Objective) -> None:
        super().__init__()
        self._rounds, self._objective = rounds, objective
        self._measured: dict[Setting, list[Measurement]] = {setting: [] for setting in finalists}
        self.dropped: list[Setting] = []

    def _steps(self) -> Steps:
        for number in range(self._rounds):
            for setting in list(self._measured)[:: -1 if number % 2 else 1]:
                result = yield Trial(setting, f"finalist, round {number + 1}")
                if result.status == OK and self._objective.score(result):
                    self._measured[setting].append(result)
                else:
                    del self._measured[setting]
                    self.dropped.append(setting)

    def verdict(self, searched: Mapping[Setting, Measurement]) -> Decision | None:
        """None without enough whole rounds. `searched` has the results that chose the finalists."""
        rounds = min(map(len, self._measured.values()), default=0)
        if rounds < MIN_ROUNDS:
            return None
        objective, measured = self._objective, {s: results[:rounds] for s, results in self._measured.items()}
        means = {setting: _mean(results) for setting, results in measured.items()}
        logs = {}
        for setting, results in measured.items():
            logs[setting] = [math.log(objective.score(result) or 0) for result in results]
        ranking = objective.ranking(means)
        least_lead = max(math.log1p(SAME), _least_clear_lead(list(logs.values())))
        level = {setting: statistics.fmean(values) for setting, values in logs.items()}
        equals = [setting for setting in ranking if level[ranking[0]] - level[setting] <= least_lead]
        # Of equals, the one that does the least work is the likeliest to be better.
        choice = min(equals, key=lambda s: any(o.family == s.family and o < s for o in equals))

        # The others were measured at another time, so the drift since then counts as noise too.
        repeats = [[math.log(objective.score(searched[s]) or 0), *values] for s, values in logs.items()]
        noise = math.sqrt(statistics.fmean(map(statistics.variance, repeats)))
        reach = t_quantile(len(repeats) * rounds, 1 - RISK) * noise * math.sqrt(1 + 1 / rounds)
        others = [s for s in objective.ranking(searched) if s not in measured and s not in self.dropped]
        near = [s for s in others if level[choice] - math.log(objective.score(searched[s]) or 0) <= max(reach, SAME)]
        return Decision(choice, [setting for setting in equals if setting != choice], near, means, noise)


def _least_clear_lead(logs: list[list[float]]) -> float:
    """Analysis of variance with the rounds as blocks, and Bonferroni's bound over all pairs of finalists."""
    count, rounds = len(logs), len(logs[0])
    if count == 1:
        return 0.0
    by_round = [statistics.fmean(values) for values in zip(*logs)]
    gaps = []
    for values in logs:
        gaps.append([value - mean for value, mean in zip(values, by_round)])
    freedom = (count - 1) * (rounds - 1)
    variance = sum(statistics.variance(values) for values in gaps) / (count - 1)
    return t_quantile(freedom, 1 - RISK / (count * (count - 1))) * math.sqrt(2 * variance / rounds)


def _mean(results: Sequence[Measurement]) -> Measurement:
    def geometric(figure: Callable[[Measurement], float | None]) -> float | None:
        values = [value for value in map(figure, results) if value]
        return statistics.geometric_mean(values) if len(values) == len(results) else None

    peak = max(result.peak_bytes or 0 for result in results) or None
    return Measurement(OK, geometric(lambda r: r.tokens_per_second), geometric(lambda r: r.tokens_per_wh), peak)
