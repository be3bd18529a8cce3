"""Zeus's batch-size policy (You, Chung and Chowdhury, NSDI 2023): two rounds of pruning, then Thompson sampling.

Its decisions and its random numbers are those of Zeus 0.1. Where that would crash, this starts over.
"""

from __future__ import annotations

import math
from typing import Collection, Sequence

import numpy as np

from perjoule.policy.batch_size import MOST_MISSES, BatchSizeSearch, Observation, Proposal
from perjoule.policy.window import RollingWindow

_ROUNDS = 2


class _Round:
    """From the start down until a size fails, and then up until one fails."""

    def __init__(self, sizes: Sequence[int], start: int) -> None:
        self._down = [size for size in reversed(sizes) if size <= start]
        self._up = [size for size in sizes if size > start]
        self.costs: dict[int, float] = {}  # of the sizes that succeeded, in the order tried

    def next_size(self) -> int | None:
        return next(iter(self._down or self._up), None)

    def observe(self, observation: Observation) -> None:
        leg = self._down or self._up
        if observation.reached:
            self.costs[leg.pop(0)] = observation.cost
        else:
            leg.clear()

    def keep(self, sizes: Collection[int]) -> None:
        self._down = [size for size in self._down if size in sizes]
        self._up = [size for size in self._up if size in sizes]
        self.costs = {size: cost for size, cost in self.costs.items() if size in sizes}


class ZeusPolicy:
    def __init__(self, search: BatchSizeSearch) -> None:
        self._search, self._sizes = search, list(search.sizes)
        self._random = np.random.default_rng(search.seed)
        self._cheapest: dict[int, float] = {}  # each size's cheapest success
        self._hopeless = self._started_over = False
        self._begin(search.first)

    def _begin(self, start: int) -> None:
        self._round: _Round | None = _Round(self._sizes, start)
        self._rounds_left = _ROUNDS
        self._arms = {size: RollingWindow(self._search.window) for size in self._sizes}
        self._least_cost = math.inf  # of a whole recurrence
        self._spent, self._misses, self._stopped_early = 0.0, 0, False

    def propose(self) -> Proposal | None:
        if self._hopeless:
            return None
        size = self._round.next_size() if self._round else self._sample()
        assert size is not None
        return Proposal(size, self._search.beta * self._least_cost)

    def _sample(self) -> int:
        count = len(self._arms)
        self._random.choice(count, count, replace=False)  # unused, but Zeus draws it, and the seeds must agree
        draws = zip(self._arms.items(), self._random.standard_normal(count).tolist())
        return min((arm.mean - draw * math.sqrt(arm.variance / arm.count), size) for (size, arm), draw in draws)[1]

    def observe(self, observation: Observation) -> None:
        self._arms[observation.size].add(observation.cost)
        self._spent += observation.cost
        if observation.reached:
            self._least_cost = min(self._least_cost, self._spent)
            self._cheapest[observation.size] = min(self._cheapest.get(observation.size, math.inf), observation.cost)
            self._spent, self._misses, self._stopped_early, self._started_over = 0.0, 0, False, False
        else:
            self._misses += 1
            self._stopped_early |= observation.epochs < self._search.max_epochs
            # Zeus takes the user's word that the first size works, and 20 full runs that miss leave no hope.
            self._hopeless = not self._cheapest or (self._misses == MOST_MISSES and not self._stopped_early)
        if self._round:
            self._round.observe(observation)
        self._move_on()

    def rule_out(self, sizes: Collection[int]) -> None:
        self._sizes = [size for size in self._sizes if size not in sizes]
        self._arms = {size: arm for size, arm in self._arms.items() if size not in sizes}
        self._cheapest = {size: cost for size, cost in self._cheapest.items() if size not in sizes}
        if self._round:
            self._round.keep(self._sizes)
        self._move_on()

    def _move_on(self) -> None:
        if self._round and self._round.next_size() is None:
            costs = self._round.costs
            self._arms = {size: self._arms[size] for size in sorted(costs)}
            self._rounds_left -= 1
            again = costs and self._rounds_left
            self._round = _Round(sorted(costs), min(costs, key=costs.__getitem__)) if again else None
        if not self._arms or self._misses == MOST_MISSES:
            self._hopeless |= self._started_over or not self._sizes
            if not self._hopeless:
                self._started_over = True
                self._begin(self.favourite() or self._sizes[-1])

    def favourite(self) -> int | None:
        if self._round or not self._arms:
            return min(self._cheapest, key=self._cheapest.__getitem__, default=None)
        return min(self._arms, key=lambda size: self._arms[size].mean)
