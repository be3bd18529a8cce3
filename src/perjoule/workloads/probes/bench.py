"""One rank's device: timing work on it, and blaming it for wrong results."""

from __future__ import annotations

import time
from typing import Any, Callable, NamedTuple

import torch

from perjoule.core.errors import RunFailure
from perjoule.train.devices import is_gpu


class Bench(NamedTuple):
    device: torch.device
    name: str  # such as `GPU 2 on n017`
    facts: dict[str, Any]  # of the device, for the rank's record

    def seconds(self, work: Callable[[], object], repeats: int = 1) -> float:
        """Times that work alone: nothing else is queued, and no other rank is awaited."""
        self._wait()
        began = time.perf_counter()
        for _ in range(repeats):
            work()
        self._wait()
        return time.perf_counter() - began

    def _wait(self) -> None:
        if is_gpu(self.device):
            torch.cuda.synchronize(self.device)

    def require(self, wrong: int, total: int, what: str, own_node: bool = True) -> None:
        """Fails the run if any value is wrong. `own_node`: no other node took part, so this one is at fault."""
        if not wrong:
            return
        message = f"{self.name} got a wrong result: {wrong:,} of {total:,} values of {what}."
        if not own_node:
            raise RunFailure(f"{message} Any node or link of the job may be at fault. Run the probes on pairs of them.")
        self.facts["wrong_result"] = True
        raise RunFailure(f"{message} Take the node out of service, and have it checked.")
