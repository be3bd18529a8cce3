"""The task of the self-test's own specification."""

from __future__ import annotations

import torch

from perjoule.core.task import Task
from perjoule.train.devices import is_gpu


class MatrixLoad(Task):
    """Matrix products that keep a device busy, so that its sensor has something to show."""

    def setup(self, device: torch.device) -> None:
        size, dtype = (4096, torch.float16) if is_gpu(device) else (512, torch.float32)
        self._matrix = torch.randn(size, size, device=device).to(dtype)

    def step(self, index: int) -> torch.Tensor:
        for _ in range(8):
            product = self._matrix @ self._matrix
        return product[0, 0]
