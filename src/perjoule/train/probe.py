"""The devices that torch can use, and their matrix-product rates. `perjoule doctor` runs it."""

from __future__ import annotations

import json
import time

import torch

from perjoule.core.ranks import Rank
from perjoule.train.devices import find_cpu, find_gpu, is_gpu
from perjoule.train.replica import DTYPES


def matmul_flops(device: torch.device, dtype: torch.dtype, seconds: float = 1.0) -> float:
    """The mean rate over about `seconds`, for square matrices large enough to reach the device's best."""
    size = 8192 if is_gpu(device) else 2048
    left, right, out = (torch.randn(size, size, device=device).to(dtype) for _ in range(3))

    def products(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            torch.mm(left, right.t(), out=out)
        out[0, 0].item()  # waits for the device
        return time.perf_counter() - start

    products(1)
    count = max(1, int(seconds / products(1)))
    return 2 * size**3 * count / products(count)


def main() -> None:
    usable = {"CPU": find_cpu()}
    if torch.cuda.is_available():
        usable["GPU"] = find_gpu(Rank(0, 1, 0, "this machine"))
    devices = []
    for kind, (device, precision, facts) in usable.items():
        tflops = matmul_flops(device, DTYPES[precision]) / 1e12
        devices.append({"kind": kind, "name": facts["name"], "precision": precision, "matmul_tflops": tflops})
    print(json.dumps({"torch": torch.__version__, "devices": devices}))


if __name__ == "__main__":
    main()
