"""Products of square matrices. Every element of every product is checked."""

from __future__ import annotations

import math
from typing import Callable

import torch
from torch import Tensor

from perjoule.workloads.probes.bench import Bench

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
_ROWS = 1024  # that are checked at a time
_ROUNDINGS = 4  # that a right element may be off by
_FINEST = 2.0**-10  # a long sum in fp32 is off by many of its own roundings


class Products:
    """The entries are normally distributed, as in training: plainer numbers draw less power, and run faster."""

    def __init__(self, bench: Bench, size: int, precision: str, seed: int) -> None:
        self._bench, self._size, dtype = bench, size, _DTYPES[precision]
        torch.set_float32_matmul_precision("highest")  # NVIDIA's images would compute fp32 products in TF32
        generator = torch.Generator(bench.device).manual_seed(seed)
        a, b = (torch.randn(size, size, generator=generator, device=bench.device).to(dtype) for _ in range(2))
        self._operands = [(a, b), (b, a)]  # in turn, so that a product that writes nothing is wrong too
        self._out = torch.empty_like(a)
        self._right: list[Tensor] = []
        self._turn = 0
        self._tolerance = _ROUNDINGS * max(torch.finfo(dtype).eps, _FINEST)
        self.flops = 2 * size**3

    def prove(self) -> None:
        """Checks both products against ones in higher precision, which other kernels and other units compute."""
        for a, b in self._operands:
            torch.mm(a, b, out=self._out)
            wide = b.double() if b.dtype == torch.float32 else b.float()
            self._check(lambda rows, a=a, wide=wide: a[rows].to(wide.dtype) @ wide)  # type: ignore[misc]
            self._right.append(self._out.clone())

    def multiply(self) -> float:
        """Returns the seconds of one product, without its check."""
        (a, b), right = self._operands[self._turn], self._right[self._turn]
        self._turn = 1 - self._turn
        seconds = self._bench.seconds(lambda: torch.mm(a, b, out=self._out))
        if not torch.equal(self._out, right):  # a library may add in another order from one call to the next
            self._check(lambda rows: right[rows].float())
        return seconds

    def _check(self, expected: Callable[[slice], Tensor]) -> None:
        wrong, usual = 0, math.sqrt(self._size)
        for first in range(0, self._size, _ROWS):
            rows = slice(first, first + _ROWS)
            true = expected(rows)
            close = (self._out[rows].to(true.dtype) - true).abs() <= self._tolerance * (true.abs() + usual)
            wrong += int((~close).sum())
        self._bench.require(wrong, self._out.numel(), "a matrix product")
