"""Trying each power limit for a few steps of the real job. All ranks switch at the same step."""

from __future__ import annotations

import contextlib
import math
from typing import Callable

from perjoule.energy.limits import Gpu, GpuControl, NoControl
from perjoule.policy.power_limit import LimitPolicy, limits_between
from perjoule.recording.collectives import all_gather
from perjoule.recording.meter import Meter

_SENSOR_LAG_S = 1.0  # a GPU's power reading is a mean over up to this long


class LimitSearch:
    """Every rank makes every call: `prepare`, `switch`, and then `before_step` for each step.

    Where the search cannot go on, all ranks get NoControl. `steps` are those of warm-up and of measurement at each
    limit, and `knob` is where a user sets them.
    """

    policy: LimitPolicy
    limit_w: float  # the one that was set last

    def __init__(self, meter: Meter, steps: tuple[int, int], knob: str, say: Callable[[str], None]) -> None:
        self._meter, self._knob, self._say = meter, knob, say
        self._warmup, self._measured = steps
        self._control: GpuControl | None = None
        self._steps = 0  # at this limit
        self._measuring = False
        self.uses_cheapest = True  # otherwise the job goes on at the highest limit

    def prepare(
        self, gpu: Gpu | None, eta: float, max_slowdown: float | None = None, obstacle: str | None = None
    ) -> None:
        """Takes control of the GPU, and agrees on the limits to try. `obstacle` is why this rank cannot search."""
        lowest_w = highest_w = max_power_w = math.nan
        if gpu and gpu.follows and self._meter.counts:
            obstacle = "the limit is the whole card's, and no rank of this process group has its first device"
        if gpu and not obstacle:
            try:
                self._control = GpuControl(gpu)
                lowest_w, max_power_w = self._control.bounds_w()
                self._control.set(max_power_w)
                highest_w = self._control.in_force_w()
            except Exception as error:  # the other ranks must hear of it, and they do so below
                obstacle = str(error)
        own_power_w = max_power_w if self._meter.counts else 0.0
        lows, highs, powers = zip(*all_gather([lowest_w, highest_w, own_power_w]))
        if math.isnan(highest_w):
            raise NoControl(obstacle or "this device has no power limit")
        if any(map(math.isnan, highs)) or max(lows) > min(highs):
            raise NoControl("the ranks' GPUs have no power limit that all can take")
        self.policy = LimitPolicy(limits_between(max(lows), min(highs)), eta, sum(powers), max_slowdown)

    @property
    def steps_needed(self) -> int:
        return len(self.policy.limits_w) * (self._warmup + self._measured)

    def switch(self) -> None:
        """Sets the limit that the policy proposes."""
        assert self._control
        policy, self._steps = self.policy, 0
        self.limit_w = policy.limits_w[0] if policy.settled and not self.uses_cheapest else policy.propose()
        problem = None
        try:
            self._control.set(self.limit_w)
        except NoControl as error:
            problem = error
        if any(failed for (failed,) in all_gather([bool(problem)])):  # or the others would wait for this rank's figures
            raise problem or NoControl(f"another rank cannot set {self.limit_w:g} W")
        if policy.settled:
            self._say(f"the cheapest power limit is {policy.propose():g} W; going on at {self.limit_w:g} W")

    def before_step(self) -> None:
        if self.policy.settled:
            return
        if self._steps == self._warmup + self._measured:
            self.pause()
            self._observe()
        self._steps += 1
        self.resume()

    def pause(self) -> None:
        """Interrupts the measurement, as for an evaluation. It goes on at the next step."""
        if self._measuring:
            self._meter.mark(end=self._window)
            self._measuring = False

    def resume(self) -> None:
        if not self.policy.settled and not self._measuring and self._steps > self._warmup:
            self._meter.mark(begin=self._window)
            self._measuring = True

    @property
    def _window(self) -> str:
        return f"{self.limit_w} W"

    def _observe(self) -> None:
        spent = self._meter.spent(self._window)
        if spent.joules is None:
            raise NoControl("the GPU's energy cannot be read, so power limits cannot be compared")
        watts, step_s = spent.joules / spent.seconds, spent.seconds / self._measured
        message = f"at {self.limit_w:g} W: {watts:.1f} W, {1 / step_s:.2f} iterations/s"
        if min(spent.seconds, step_s * self._warmup) < _SENSOR_LAG_S:
            message += f"; too short to trust: raise {self._knob}"
        self._say(message)
        self.policy.observe(self.limit_w, watts, step_s)
        self.switch()

    def in_force_w(self) -> float | None:
        """Returns the limit that the GPU has now, if it can be read."""
        with contextlib.suppress(NoControl):
            return self._control.in_force_w() if self._control else None
        return None

    def restore(self) -> None:
        """Puts back the limit that was found."""
        if self._control:
            self._control.restore()
