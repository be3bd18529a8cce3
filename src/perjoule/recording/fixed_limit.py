"""--power-limit."""

from __future__ import annotations

import contextlib
from typing import Callable, Iterator, Sequence

from perjoule.core.errors import RunFailure
from perjoule.energy.limits import Gpu, GpuControl, NoControl


@contextlib.contextmanager
def fixed_limit(gpu: Gpu | None, watts: float) -> Iterator[Callable[[], float | None]]:
    """Yields a function for the limit in force, which gives None if that cannot be read.

    A run that cannot have its limit fails: a sweep would otherwise measure one setting many times.
    """
    with contextlib.ExitStack() as stack:
        try:
            if not gpu:
                raise NoControl("neither NVML nor amdsmi shows its GPU")
            control = GpuControl(gpu)
            stack.callback(control.restore)
            lowest, highest = control.bounds_w()
            if not lowest <= watts <= highest:
                raise RunFailure(f"this GPU takes no power limit of {watts:g} W. Give {lowest:g} to {highest:g}.")
            control.set(watts)
        except NoControl as why:
            raise RunFailure(f"the run asked for {watts:g} W, and {why}. Drop power_limit.") from None

        def in_force_w() -> float | None:
            with contextlib.suppress(NoControl):
                return control.in_force_w()
            return None

        yield in_force_w


@contextlib.contextmanager
def fixed_limits(gpus: Sequence[Gpu], watts: float) -> Iterator[None]:
    """Holds all of a task's GPUs at one limit."""
    limited: Sequence[Gpu | None] = gpus or [None]  # without a GPU, fixed_limit gives the reason
    with contextlib.ExitStack() as stack:
        for gpu in limited:
            stack.enter_context(fixed_limit(gpu, watts))
        yield
