"""The rate of a long window: what a GPU sustains once it is hot, against its first minute."""

from __future__ import annotations

from typing import NamedTuple, Sequence

from perjoule.workloads.probes.metrics import DROP, SUSTAINED

MINUTE_S = 60.0


class TimedStep(NamedTuple):
    """One step's products."""

    began: float
    ended: float
    products: int
    busy_s: float  # without their checks


def is_soak(duration: float | None) -> bool:
    """Whether a window has room for a first and a last minute."""
    return bool(duration and duration >= 2 * MINUTE_S)


def tflops(steps: Sequence[TimedStep], flops: float) -> float:
    return flops * sum(step.products for step in steps) / sum(step.busy_s for step in steps) / 1e12


def soak_figures(steps: Sequence[TimedStep], flops: float) -> dict[str, float]:
    """Returns the rate of the last minute, and how far it lies below that of the first."""
    first = tflops([step for step in steps if step.began < steps[0].began + MINUTE_S], flops)
    last = tflops([step for step in steps if step.ended > steps[-1].ended - MINUTE_S], flops)
    return {SUSTAINED.key: last, DROP.key: 100 * (1 - last / first)}
