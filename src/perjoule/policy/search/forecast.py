"""The memory model, corrected by what the trials so far have shown."""

from __future__ import annotations

import math
from typing import Mapping

from perjoule.core.run_folder import OOM
from perjoule.policy.search.objective import Measurement
from perjoule.policy.search.space import Setting, Space

_BEYOND = 1.02  # of the capacity: the least that a trial needed if it ran out


def distance(one: Setting, other: Setting) -> tuple[float, ...]:
    """Most telling first."""
    degrees = abs(math.log(one.tensor_parallel / other.tensor_parallel))
    degrees += abs(math.log(one.pipeline_parallel / other.pipeline_parallel))
    sizes = abs(math.log(one.batch_size / other.batch_size))
    return degrees, sizes, abs(one.sharding_stage - other.sharding_stage), other.recompute_layers


class Forecast:
    """`results` is the search's own mapping, which grows."""

    def __init__(self, space: Space, results: Mapping[Setting, Measurement], capacity_bytes: float | None) -> None:
        self._space, self._results, self._stated = space, results, capacity_bytes or math.inf
        self._counts: dict[Setting, int] = {}

    @property
    def capacity(self) -> float:
        return min([self._stated, *(result.device_bytes for result in self._results.values() if result.device_bytes)])

    def count(self, setting: Setting) -> int:
        """The model's own figure."""
        if setting not in self._counts:
            self._counts[setting] = self._space.peak_bytes(setting)
        return self._counts[setting]

    def correction(self, family: Setting) -> float:
        """Measured over counted, for the most similar trial. One more similar that ran out raises it."""
        peaks = {setting: result.peak_bytes for setting, result in self._results.items() if result.peak_bytes}
        nearest = min(peaks, key=lambda setting: distance(family, setting), default=None)
        factor = peaks[nearest] / self.count(nearest) if nearest else 1.0
        for setting, result in self._results.items():
            # Stages are not told apart here, since the model errs most in what a micro batch takes.
            closer = not nearest or distance(family, setting)[:2] < distance(family, nearest)[:2]
            telling = setting.family == family or (closer and setting.degrees == family.degrees)
            if result.status == OOM and telling and self.capacity < math.inf:
                factor = max(factor, _BEYOND * self.capacity / self.count(setting))
        return factor

    def ran_out_with_less(self, setting: Setting) -> bool:
        """Whether a trial ran out of memory that held no more than this setting would, in every respect."""
        for other, result in self._results.items():
            if (
                result.status == OOM
                and other.degrees == setting.degrees
                and other.sharding_stage >= setting.sharding_stage
                and other.batch_size <= setting.batch_size
                and other.recompute_layers >= setting.recompute_layers
                and self.count(other) <= self.count(setting)
            ):
                return True
        return False
