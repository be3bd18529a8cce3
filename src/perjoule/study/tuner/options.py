"""What the user asked the tuner for, checked, and the search that answers it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from perjoule.core.accelerators import GIB
from perjoule.core.errors import InputError
from perjoule.core.flags import check_values
from perjoule.core.spec import Spec
from perjoule.energy.quality import FAIR_BELOW_S
from perjoule.policy.search import ALGORITHMS, start_search
from perjoule.policy.search.algorithm import Algorithm
from perjoule.policy.search.confirmation import MIN_ROUNDS
from perjoule.policy.search.objective import ENERGY, OBJECTIVES, THROUGHPUT, Objective
from perjoule.policy.search.space import Setting, make_space
from perjoule.study.tuner.session import Budget
from perjoule.workloads import find

WINDOW_S = 10.0
USUAL_BATCH = 32  # CARAML's
_IPU_ACCUMULATION = 128
TIMEOUT_S, IPU_TIMEOUT_S = 900, 3600  # beside the window; a pipeline takes long to compile


@dataclass(frozen=True)
class TuneOptions:
    algorithm: str = "auto"
    objective: str = THROUGHPUT
    max_slowdown: float | None = None  # percent
    max_trials: int | None = None
    max_minutes: float | None = None
    timeout: float | None = None
    rounds: int = 3

    def __post_init__(self) -> None:
        for name, known in (("algorithm", list(ALGORITHMS)), ("objective", OBJECTIVES)):
            if getattr(self, name) not in known:
                raise InputError(f"unknown {name} {getattr(self, name)!r}. Choose from: {', '.join(known)}.")
        for name in ("max_trials", "max_minutes", "timeout"):
            if getattr(self, name) is not None and not 0 < getattr(self, name) < 10**7:
                raise InputError(f"--{name.replace('_', '-')} is {getattr(self, name)}. Give a number above 0.")
        if self.rounds and not MIN_ROUNDS <= self.rounds <= 100:
            raise InputError(f"--rounds is {self.rounds}. Give {MIN_ROUNDS} to 100, or 0 to measure nothing again.")
        if (self.objective == ENERGY) != (self.max_slowdown is not None):
            raise InputError("--objective energy and --max-slowdown PERCENT go together. Give both, or neither.")
        if self.max_slowdown is not None and not 0 <= self.max_slowdown < math.inf:
            raise InputError(f"--max-slowdown is {self.max_slowdown}. Give a percentage of 0 or more.")

    def budget(self, base: Spec) -> Budget:
        beside_s = IPU_TIMEOUT_S if base.platform.is_ipu else TIMEOUT_S
        timeout_s = self.timeout or beside_s + (base.duration or 0)
        return Budget(self.max_trials or math.inf, 60 * (self.max_minutes or math.inf), timeout_s, self.rounds)

    def search(
        self, spec: Spec, given: Mapping[str, Sequence[Any]], ranks: int, per_node: int, device_bytes: float | None
    ) -> Algorithm:
        """Start the search. `given` has the allowed values of the axes that the user named."""
        base = self._base(spec, ranks)
        space = make_space(find(base.workload), base, ranks, per_node, ALGORITHMS[self.algorithm].axes, given)
        objective = Objective(self.objective, None if self.max_slowdown is None else self.max_slowdown / 100)
        capacity = min(filter(None, [device_bytes, base.memory_limit and base.memory_limit * GIB]), default=None)
        return start_search(self.algorithm, space, objective, capacity)

    def _base(self, spec: Spec, ranks: int) -> Spec:
        """Return the specification that all trials share, checked and with its batch and window filled in."""
        check_values(spec)
        for p in spec.parameters():
            if p.name in Setting._fields and getattr(spec, p.name) != p.default:
                raise InputError(f"args_exec cannot set what is tuned. Use the parameter {p.jube}.")
        on_ipus = spec.platform.is_ipu
        if not on_ipus and (spec.gradient_accumulation or spec.device_iterations > 1):
            raise InputError("the tuner derives the accumulation from each micro batch. Give --global-batch-size.")
        usual = -(-USUAL_BATCH // ranks) * ranks
        if on_ipus:
            accumulation = spec.gradient_accumulation or _IPU_ACCUMULATION
            usual = replace(spec, gradient_accumulation=accumulation).samples_per_step(ranks)
        if spec.global_batch_size and spec.gradient_accumulation:
            raise InputError("give only one of --global-batch-size and --gradient-accumulation.")
        # One spelling of each, or a journal would take the same request for another.
        spec = find(spec.workload).canonical(spec)
        spec = replace(spec, global_batch_size=spec.global_batch_size or usual, gradient_accumulation=None)
        if spec.steps or spec.duration or spec.epochs:
            return spec
        return replace(spec, duration=WINDOW_S if self.objective == THROUGHPUT else FAIR_BELOW_S)
