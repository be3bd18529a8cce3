"""CUDA graphs: a micro batch's kernels are recorded once, and the host then launches them all with one call."""

from __future__ import annotations

import contextlib
import warnings
from typing import Any, Callable, NamedTuple, Sequence, Tuple

import torch
from torch import Tensor

from perjoule.train import fast_paths
from perjoule.train.optimizer import Optimizer

Shapes = Tuple[torch.Size, ...]
Step = Callable[..., Tensor]

_SAMPLED = 2**20
# Kernels that add atomically differ from launch to launch by some roundings. A stale input is off by the whole.
_LOSS_TOLERANCE, _GRADIENT_TOLERANCE, _NEGLIGIBLE = 0.01, 0.05, 1e-4


def shapes(batch: Sequence[Tensor]) -> Shapes:
    return tuple(tensor.shape for tensor in batch)


class Graph:
    """It reads and writes fixed addresses. Graphs share their memory, so use an output before the next replay."""

    def __init__(self, step: Step, inputs: Sequence[Tensor], pool: Any) -> None:
        self._inputs, self._graph = list(inputs), torch.cuda.CUDAGraph()
        # In the default mode, NCCL's watchdog thread would spoil the capture by asking about its events.
        self._graph.capture_begin(pool=pool, capture_error_mode="thread_local")
        try:
            self._output = step(*self._inputs)
        except BaseException:
            with contextlib.suppress(RuntimeError):  # it would hide the cause
                self._graph.capture_end()
            raise
        self._graph.capture_end()

    def __call__(self, *inputs: Tensor) -> Tensor:
        torch._foreach_copy_(self._inputs, inputs)
        self._graph.replay()
        return self._output


class _Fingerprint(NamedTuple):
    """Enough of a micro batch's results to tell them from another's, with no copy of all gradients."""

    loss: Tensor
    norms: Tensor  # of each parameter's gradient
    sample: Tensor  # of all gradients' elements


class _WrongReplay(Exception):
    pass


def capture(step: Step, examples: Sequence[Sequence[Tensor]], optimizer: Optimizer) -> dict[Shapes, Graph]:
    """A graph for each example's shapes, or none at all. `step` adds its gradients to the optimiser's sums.

    Each graph is captured on made-up inputs, and must then give for the example what the plain launch gave.
    """
    # The others reuse the largest's memory.
    examples = sorted(examples, key=lambda batch: -sum(tensor.numel() for tensor in batch))
    pool, graphs = torch.cuda.graph_pool_handle(), {}
    made_up = [list(map(torch.ones_like, example)) for example in examples]
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):  # the default stream cannot be captured
        try:
            for batch in made_up:
                step(*batch)  # libraries set themselves up in the first pass
            expected = [_fingerprint(_never_waiting(step), example, optimizer) for example in examples]
            torch.cuda.synchronize()
            torch.cuda.empty_cache()  # a capture cannot use what the plain launches left cached
            for batch in made_up:
                graphs[shapes(batch)] = Graph(step, batch, pool)
            for example, plain in zip(examples, expected):
                _check_replay(_fingerprint(graphs[shapes(example)], example, optimizer), plain)
            fast_paths.turn_on(fast_paths.CUDA_GRAPHS)
        except _WrongReplay as error:
            fast_paths.lose(fast_paths.CUDA_GRAPHS, str(error))
            graphs.clear()
        except Exception as error:
            fast_paths.lose(fast_paths.CUDA_GRAPHS, f"the capture failed ({fast_paths.describe(error)})")
            graphs.clear()
            _recover(pool)
        optimizer.discard_gradients()
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    return graphs


def _never_waiting(step: Step) -> Step:
    """`step`, but it raises where the host would wait for the GPU, which no graph can hold."""

    def strict(*batch: Tensor) -> Tensor:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that the mode is a prototype
            torch.cuda.set_sync_debug_mode("error")
        try:
            return step(*batch)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    return strict


def _fingerprint(step: Step, batch: Sequence[Tensor], optimizer: Optimizer) -> _Fingerprint:
    sums = optimizer.sums
    assert sums, "a GPU that holds the whole model has them"
    sums.whole.zero_()
    torch.manual_seed(0)  # a replay drops the same activations as a plain launch with that seed
    loss = step(*batch)
    norms = torch.stack([torch.linalg.vector_norm(part) for part in sums.parts])
    stride = len(sums.whole) // _SAMPLED | 1  # odd, so that it meets every column
    # An overflow in fp16 is no fault, as long as both launches have it.
    return _Fingerprint(*(part.nan_to_num(0.0, 0.0, 0.0) for part in (loss, norms, sums.whole[::stride])))


def _check_replay(replayed: _Fingerprint, plain: _Fingerprint) -> None:
    norm = torch.linalg.vector_norm
    # Some gradients are zero but for rounding, such as that of a key's bias.
    allowed = _GRADIENT_TOLERANCE * plain.norms + _NEGLIGIBLE * norm(plain.norms)
    if (replayed.loss - plain.loss).abs() > _LOSS_TOLERANCE * plain.loss.abs():
        raise _WrongReplay("a replay gave another loss than the plain launch")
    norms_differ = ((replayed.norms - plain.norms).abs() > allowed).any()
    if norms_differ or norm(replayed.sample - plain.sample) > _GRADIENT_TOLERANCE * norm(plain.sample):
        raise _WrongReplay("a replay gave other gradients than the plain launch")


def _recover(pool: Any) -> None:
    """Where CUDA rejects a capture, torch leaves its allocator and its random generator in their capturing states."""
    allocator: Any = torch._C
    with contextlib.suppress(RuntimeError, AttributeError):  # unless the allocator was left so
        allocator._cuda_endAllocateToPool(torch.cuda.current_device(), pool)
        allocator._cuda_releasePool(torch.cuda.current_device(), pool)
    # A capture that ends well resets the generator. The first may meet the last one's error.
    for _ in range(2):
        with contextlib.suppress(RuntimeError):
            Graph(torch.neg, [torch.zeros(1, device=torch.cuda.current_device())], torch.cuda.graph_pool_handle())
            return
