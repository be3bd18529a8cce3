"""Zeus's power.json, through which a later job takes over the figures of each power limit."""

from __future__ import annotations

import contextlib
import json
import math
from pathlib import Path
from typing import Any

from perjoule.core.files import write_text
from perjoule.policy.power_limit import LimitPolicy
from perjoule.recording.collectives import all_gather


def _key(limit_w: float) -> str:
    return str(round(1000 * limit_w))


class ProfileFile:
    """`work` says what the figures hold for: those of other work are not taken over. Only one rank `writes`."""

    def __init__(self, path: Path, policy: LimitPolicy, job_id: str, work: dict[str, Any], writes: bool) -> None:
        self._path, self._policy, self._job_id, self._work, self._writes = path, policy, job_id, work, writes
        self._evaluation: dict[str, dict[str, float]] = {"eval_power": {}, "eval_throughput": {}}

    def load(self) -> None:
        """Gives the policy the stored figures. Every rank gets rank 0's, as nodes may see different files."""
        limits = self._policy.limits_w
        figures = [math.nan] * (2 * len(limits))
        with contextlib.suppress(OSError, ValueError, TypeError, AttributeError, KeyError, ZeroDivisionError):
            stored = json.loads(self._path.read_text(encoding="utf-8-sig"))
            if stored.get("work") == self._work:
                self._evaluation = {name: dict(stored[name]) for name in self._evaluation}
                known = []
                for limit in limits:
                    for name in ("train_power", "train_throughput"):
                        known.append(float(stored[name].get(_key(limit), math.nan)))
                figures = known
        figures = all_gather(figures)[0]
        for limit, watts, rate in zip(limits, figures[::2], figures[1::2]):
            if watts > 0 and rate > 0:
                self._policy.observe(limit, watts, 1 / rate)

    def note_evaluation(self, limit_w: float, watts: float, batches_per_second: float) -> None:
        self._evaluation["eval_power"][_key(limit_w)] = watts
        self._evaluation["eval_throughput"][_key(limit_w)] = batches_per_second
        self.save()

    def save(self) -> None:
        policy = self._policy
        record = {
            "job_id": self._job_id,
            "train_power": {_key(limit): watts for limit, (watts, _) in policy.profile.items()},
            "train_throughput": {_key(limit): 1 / seconds for limit, (_, seconds) in policy.profile.items()},
            **self._evaluation,
            "optimal_pl": round(1000 * policy.propose()) if policy.settled else None,
            "work": self._work,
        }
        if self._writes:
            write_text(self._path, json.dumps(record, indent=1) + "\n")
