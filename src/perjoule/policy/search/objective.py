"""What a trial measured, and what makes one result better than another."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Mapping, NamedTuple

from perjoule.policy.search.space import Setting

THROUGHPUT, TOKENS_PER_WH, ENERGY = OBJECTIVES = ("throughput", "tokens-per-wh", "energy")


class Measurement(NamedTuple):
    status: str
    tokens_per_second: float | None = None
    tokens_per_wh: float | None = None
    peak_bytes: int | None = None
    device_bytes: int | None = None  # all that the device has


@dataclass(frozen=True)
class Objective:
    name: str = THROUGHPUT
    max_slowdown: float | None = None  # of ENERGY: the share by which a step may outlast the fastest setting's

    def score(self, result: Measurement) -> float | None:
        """Higher is better. All settings do the same work, so the least energy is the most tokens per Wh."""
        return result.tokens_per_second if self.name == THROUGHPUT else result.tokens_per_wh

    def fast_enough(self, result: Measurement, fastest: Measurement, allowance: float = 0.0) -> bool:
        if self.max_slowdown is None:
            return True
        slowest = (fastest.tokens_per_second or 0) / (1 + self.max_slowdown + allowance)
        return (result.tokens_per_second or 0) >= slowest

    def ranking(self, results: Mapping[Setting, Measurement], allowance: float = 0.0) -> list[Setting]:
        """The settings that may win, best first. `allowance` is added to the slowdown."""
        pace = fastest(results)
        eligible = []
        for setting, result in results.items():
            if pace and self.score(result) and self.fast_enough(result, results[pace], allowance):
                eligible.append(setting)
        return sorted(eligible, key=lambda setting: -(self.score(results[setting]) or 0))


def fastest(results: Mapping[Setting, Measurement]) -> Setting | None:
    timed = [setting for setting, result in results.items() if result.tokens_per_second]
    return max(timed, key=lambda setting: results[setting].tokens_per_second or 0, default=None)
