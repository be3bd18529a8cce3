"""The tuner's algorithms, by name. They propose trials and observe results, and do no I/O."""

from __future__ import annotations

from perjoule.policy.search.algorithm import Algorithm
from perjoule.policy.search.auto import Auto
from perjoule.policy.search.axes import MicroBatch, Recompute, Sharding
from perjoule.policy.search.ipu import Ipu
from perjoule.policy.search.objective import Objective
from perjoule.policy.search.space import Space

ALGORITHMS: dict[str, type[Algorithm]] = {
    "auto": Auto,
    "sharding": Sharding,
    "recompute": Recompute,
    "micro_batch": MicroBatch,
    "ipu": Ipu,
}


def start_search(name: str, space: Space, objective: Objective, capacity_bytes: float | None) -> Algorithm:
    """On IPUs there is no memory model, and what applies of `auto` is the `ipu` search and the micro batch."""
    kind = Ipu if name == "auto" and space.base.platform.is_ipu else ALGORITHMS[name]
    return kind(space, objective, capacity_bytes)
