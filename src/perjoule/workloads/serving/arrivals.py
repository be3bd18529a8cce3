"""When the requests of an open loop are due."""

from __future__ import annotations

import itertools
import math
import random
from typing import Iterator, NamedTuple


class Arrivals(NamedTuple):
    """Poisson times, given their number in a period, and the same in every period.

    So a window of whole periods has the asked rate and the same bursts, wherever it begins. Free Poisson times
    miss the rate by a third in a window of ten requests, and the energy of a token follows the rate.
    """

    requests: int  # in a period
    period_s: float
    seed: int

    @classmethod
    def lasting(cls, seconds: float, rate: float, least: int, seed: int) -> Arrivals:
        requests = max(least, math.ceil(round(seconds * rate, 6)))
        return cls(requests, requests / rate, seed)

    def times(self) -> Iterator[float]:
        """Yields the seconds from the first request, without end."""
        for period in itertools.count():
            draws, share = random.Random(self.seed), 0.0
            yield period * self.period_s
            for left in range(self.requests - 1, 0, -1):
                # The earliest of the requests that are left, each anywhere in the rest of the period.
                share += (1 - share) * (1 - draws.random() ** (1 / left))
                yield (period + share) * self.period_s
