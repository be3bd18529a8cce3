"""Layers per IPU and matmul proportions. Whether they fit is known after compiling, which needs no IPU."""

from __future__ import annotations

import itertools

from perjoule.core.errors import InputError
from perjoule.core.run_folder import COMPILED, OOM
from perjoule.policy.search.algorithm import Steps, Trial
from perjoule.policy.search.axes import MicroBatch
from perjoule.policy.search.objective import Objective
from perjoule.policy.search.space import IPU_AXES, Setting, Space, words


def _at_least(one: Setting, other: Setting) -> bool:
    return all(ours >= theirs for ours, theirs in zip(one.matmul_proportion, other.matmul_proportion))


class Ipu(MicroBatch):
    """One placement after another, so that a small budget still ends with timed results.

    A space with several micro batches, as `auto` has, is searched at the smallest. The best then rises.
    """

    axes = IPU_AXES

    def __init__(self, space: Space, objective: Objective, capacity_bytes: float | None = None) -> None:
        super().__init__(space, objective, capacity_bytes)
        if not space.base.platform.is_ipu:
            raise InputError(
                f"algorithm ipu needs --device ipu, not {space.base.device}. "
                "Choose from: auto, sharding, recompute, micro_batch."
            )

    def _steps(self) -> Steps:
        size = self.space.families[0].batch_size
        smallest = [setting for setting in self.space.families if setting.batch_size == size]
        for _, proportions in itertools.groupby(smallest, lambda setting: setting.layers_per_ipu):
            yield from self._placement(list(proportions))
        for best in self.objective.ranking(self.results)[:1]:
            yield from self._rise([s for s in self.space.families if s._replace(batch_size=size) == best])
        if all(result.status == OOM for result in self.results.values()):
            self.findings.append(
                "Nothing compiles within the IPUs' memory. Raise --embedding-serialization-factor or "
                "--ipus-per-replica, or lower --max-len."
            )

    def _placement(self, settings: list[Setting]) -> Steps:
        survivors: list[Setting] = []
        for setting in settings:
            if setting in self._pruned:
                continue
            result = yield Trial(setting, "does it compile within the memory?", compile_only=True)
            if result.status == COMPILED:
                survivors.append(setting)
            # Too low a proportion overflows as well, with code. Only above one that fits is more sure to be worse.
            elif result.status == OOM and any(_at_least(setting, fitting) for fitting in survivors):
                why = f"proportions {words(setting.matmul_proportion)} ran out of memory, and these take more"
                self._prune([other for other in settings if _at_least(other, setting)], why)
        for setting in survivors:
            yield Trial(setting, "it compiled")
