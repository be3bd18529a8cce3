"""Searches along one axis. Only out-of-memory prunes: any other failure says nothing about a neighbour."""

from __future__ import annotations

from perjoule.core.errors import InputError
from perjoule.core.run_folder import OK, OOM
from perjoule.policy.search.algorithm import Algorithm, Steps, Trial
from perjoule.policy.search.objective import Objective
from perjoule.policy.search.space import Setting, Space


class Sharding(Algorithm):
    """From the highest stage down, since each lower one holds more."""

    axes = ("sharding_stage",)

    def __init__(self, space: Space, objective: Objective, capacity_bytes: float | None = None) -> None:
        super().__init__(space, objective, capacity_bytes)
        if space.base.platform.is_ipu or space.spec(space.families[0]).data_parallel(space.ranks) == 1:
            raise InputError(
                "there is nothing to shard over: that takes two or more data-parallel ranks on CPUs or GPUs. "
                "Raise --ranks, or choose from: auto, "
                + ("ipu" if space.base.platform.is_ipu else "recompute")
                + ", micro_batch."
            )

    def _steps(self) -> Steps:
        stages = sorted(self.space.settings(), reverse=True)
        for at, setting in enumerate(stages):
            result = yield Trial(setting, "the next lower stage" if at else "the highest stage, which holds the least")
            if result.status == OOM:
                self._prune(stages[at + 1 :], f"stage {setting.sharding_stage} ran out of memory, and this holds more")
                if not at:
                    self.findings.append(
                        f"Even stage {setting.sharding_stage} does not fit. Lower --batch-size, recompute layers, "
                        "add ranks, or try --algorithm auto."
                    )
                return


class Recompute(Algorithm):
    """All layers, then none, then a bisection for the fewest that fit."""

    axes = ("recompute_layers",)

    def __init__(self, space: Space, objective: Objective, capacity_bytes: float | None = None) -> None:
        super().__init__(space, objective, capacity_bytes)
        if space.base.platform.is_ipu:
            raise InputError("IPUs recompute every layer or none. Choose from: auto, ipu, micro_batch.")

    def _steps(self) -> Steps:
        family, counts = self.space.families[0], self.space.recomputed
        undecided, fewest = list(counts), None
        while undecided:
            if counts[-1] in undecided:
                layers, why = counts[-1], "the most layers, which holds the least"
            elif counts[0] in undecided:
                layers, why = counts[0], "the fewest layers, which is fastest if it fits"
            else:
                layers, why = undecided[len(undecided) // 2], f"bisects {undecided[0]} to {undecided[-1]}"
            result = yield Trial(family.recomputing(layers), why)
            fewer, more = [n for n in undecided if n < layers], [n for n in undecided if n > layers]
            if result.status == OOM:
                self._prune(map(family.recomputing, fewer), f"{layers} layers ran out of memory, and this holds more")
                undecided = more
            elif result.status == OK:
                self._prune(map(family.recomputing, more), f"{layers} layers fit, and more only add work")
                undecided, fewest = fewer, layers
            else:
                undecided = fewer + more
        self._conclude(family, fewest)

    def _conclude(self, family: Setting, fewest: int | None) -> None:
        most = self.space.recomputed[-1]
        if fewest is not None:
            too_few = max((s.recompute_layers for s, r in self.results.items() if r.status == OOM), default=-1)
            unknown = [str(n) for n in self.space.recomputed if too_few < n < fewest]
            warning = f" Whether {', '.join(unknown)} would fit is unknown: that failed otherwise." if unknown else ""
            self.findings.append(f"The fewest recomputed layers that fit: {fewest}.{warning}")
        elif self.results[family.recomputing(most)].status == OOM:
            self.findings.append(
                f"It does not fit even with {most} layers recomputed. Lower --batch-size, raise --sharding-stage, "
                "add ranks, or try --algorithm auto."
            )


class MicroBatch(Algorithm):
    """From the smallest up. Accumulation makes up the global batch, so the mathematics stays the same."""

    axes: tuple[str, ...] = ("batch_size",)

    def _steps(self) -> Steps:
        sizes = self.space.settings()
        yield from self._rise(sizes)
        if all(result.status == OOM for result in self.results.values()):
            self.findings.append(
                f"Even micro batch {sizes[0].batch_size} does not fit. Recompute layers, shard, add ranks, or try "
                "--algorithm auto."
            )

    def _rise(self, sizes: list[Setting]) -> Steps:
        for at, setting in enumerate(sizes):
            if setting in self.results or setting in self._pruned:
                continue
            result = yield Trial(setting, "the next larger micro batch" if at else "the smallest micro batch")
            if result.status == OOM:
                # With no accumulation there is one set of gradients less, so the largest may hold less.
                larger = [other for other in sizes[at + 1 :] if self._count(other) >= self._count(setting)]
                self._prune(larger, f"micro batch {setting.batch_size} ran out of memory, and this holds more")

    def _count(self, setting: Setting) -> int:
        if self.space.base.platform.is_ipu:
            return setting.batch_size
        return self.space.peak_bytes(setting)
