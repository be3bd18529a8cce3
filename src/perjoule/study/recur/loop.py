"""The recurrence loop, which live runs and the simulator share."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from perjoule.core.run_folder import OOM
from perjoule.policy.batch_size import BatchSizePolicy, BatchSizeSearch, Observation
from perjoule.policy.surrogate import SurrogatePolicy
from perjoule.policy.zeus import ZeusPolicy

POLICIES: dict[str, Callable[[BatchSizeSearch], BatchSizePolicy]] = {"surrogate": SurrogatePolicy, "zeus": ZeusPolicy}

REACHED, MISSED, CRASHED = "reached", "missed", "crashed"  # and OOM


class TrialRequest(NamedTuple):
    recurrence: int  # from 1
    attempt: int  # within the recurrence, from 1
    size: int
    threshold: float


class CostRecord(NamedTuple):
    """A trial that reached or missed the target knows its epochs, energy, time and cost."""

    status: str
    epochs: int | None = None
    energy_j: float | None = None
    time_s: float | None = None
    cost: float | None = None
    limit_w: float | None = None


class SeriesTrial(NamedTuple):
    request: TrialRequest
    result: CostRecord


def recur(
    policy: BatchSizePolicy, search: BatchSizeSearch, run: Callable[[TrialRequest], CostRecord], recurrences: int
) -> Iterator[SeriesTrial]:
    """Yield the trials of a series.

    A recurrence is trials until one reaches the target. The series ends early if the policy gives up.
    """
    recurrence = attempt = 1
    while recurrence <= recurrences and (proposal := policy.propose()):
        request = TrialRequest(recurrence, attempt, *proposal)
        result = run(request)
        if result.status == OOM:
            policy.rule_out([size for size in search.sizes if size >= request.size])
        elif result.status == CRASHED:
            policy.rule_out([request.size])
        else:
            assert result.cost and result.epochs
            policy.observe(Observation(request.size, result.cost, result.epochs, result.status == REACHED))
        yield SeriesTrial(request, result)
        recurrence, attempt = (recurrence + 1, 1) if result.status == REACHED else (recurrence, attempt + 1)


def finished(trials: list[SeriesTrial]) -> int:
    return sum(result.status == REACHED for _, result in trials)


def why_it_ended(trials: list[SeriesTrial], planned: int) -> str | None:
    """Say why the policy gave up. None if the series is complete."""
    if finished(trials) >= planned:
        return None
    request, result = trials[-1]
    if result.status == OOM:
        return f"even batch size {request.size} ran out of memory. Lower --b_min, or train a smaller model."
    if result.status == CRASHED:
        return "no batch size is left that trains. See the trials' logs, and lower --lr_0 if they diverged."
    if len(trials) == 1:
        return (
            f"the first batch size, {request.size}, did not reach the target. "
            "Change --b_0, ease --target_metric, raise --max_epochs, or let --policy surrogate look further."
        )
    return (
        f"recurrence {request.recurrence} did not reach the target in {request.attempt} trials. "
        "Ease --target_metric, or raise --max_epochs."
    )
