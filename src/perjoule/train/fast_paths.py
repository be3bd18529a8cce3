"""The fast paths of this process: those that are on, and those that were wanted and lost. None may cost the run."""

from __future__ import annotations

import atexit
import importlib
import os
import shutil
import sys
import tempfile
from typing import Any, Callable, NamedTuple

import torch

from perjoule.core.log import log
from perjoule.core.run_folder import SAYS_OUT_OF_MEMORY
from perjoule.core.spec import Spec
from perjoule.train.devices import is_gpu

COMPILE, CUDA_GRAPHS = "compile", "cuda_graphs"
_COMPILER_NEEDS = "It needs a C and C++ compiler, Python's headers and room in TORCHINDUCTOR_CACHE_DIR"

_on: set[str] = set()
_lost: dict[str, str] = {}


def turn_on(code: str) -> None:
    _on.add(code)


def lose(code: str, why: str) -> None:
    """A path that only a part of the model has kept counts as lost."""
    if code not in _lost:
        _lost[code] = why
        log.warning(f"going on without {code}: {why}")


def check_asked(spec: Spec) -> None:
    """After the task has compiled. A parameter that nothing heeded must not pass for one that took effect."""
    for code in (COMPILE, CUDA_GRAPHS):
        if getattr(spec, code) and code not in _on:
            lose(code, f"{spec.workload} does not use it on {spec.platform.noun}s")


def record() -> dict[str, Any]:
    return {"fast_paths": sorted(_on - set(_lost)), "fast_paths_lost": dict(_lost)}


def reset() -> None:
    _on.clear()
    _lost.clear()


def describe(error: BaseException) -> str:
    """One line, from the error that the compiler wrapped."""
    error = getattr(error, "inner_exception", error)
    return f"{type(error).__name__}: {next(iter(str(error).strip().splitlines()), '')[:300]}".rstrip(".: ")


def secure_compile_cache() -> None:
    """Importing torch's compiler makes its cache folder, and sharding and recomputation import it too."""
    folder = os.environ.get("TORCHINDUCTOR_CACHE_DIR")
    if not folder:
        return
    try:
        os.makedirs(folder, exist_ok=True)
    except OSError as error:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = spare = tempfile.mkdtemp(prefix="perjoule-compile-")
        atexit.register(shutil.rmtree, spare, ignore_errors=True)
        log.warning(f"the compiler's cache is {spare}, since {error}")


def wants_compile(spec: Spec, device: torch.device) -> bool:
    return spec.implementation == "tuned" and is_gpu(device) if spec.compile is None else spec.compile


def compiled(function: Callable[..., Any], plain: Callable[..., Any] | None = None) -> Callable[..., Any]:
    """`function` under torch.compile. Where that cannot work it runs as it is, or `plain` runs in its place."""
    return _Compiled(function, plain or function)


class _Compiled:
    def __init__(self, function: Callable[..., Any], plain: Callable[..., Any]) -> None:
        self._function, self._plain = function, plain
        self._fast: Callable[..., Any] | None = None  # once it has worked

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        if self._fast is None and COMPILE in _lost:
            return self._plain(*arguments, **named)
        before = _dynamo_counts()
        try:
            fast = self._fast or _compile(self._function)
            result = fast(*arguments, **named)
        except Exception as error:
            if not self._is_the_compilers(error):
                raise
            self._fast, why = None, describe(error)
        else:
            self._fast = fast
            _note_outcome(before, _dynamo_counts())
            return result
        result = self._plain(*arguments, **named)  # a fault of the function itself is raised here
        lose(COMPILE, f"torch.compile failed ({why}). {_COMPILER_NEEDS}")
        return result

    def _is_the_compilers(self, error: Exception) -> bool:
        if self._fast:  # a new shape is compiled anew. Recomputation, though, ends a call early by raising.
            return isinstance(error, sys.modules["torch._dynamo.exc"].TorchDynamoException)
        return not isinstance(error, MemoryError) and not SAYS_OUT_OF_MEMORY.search(str(error))


class _DynamoCounts(NamedTuple):
    graphs: int
    frames_given_up: int


def _dynamo_counts() -> _DynamoCounts:
    dynamo = sys.modules.get("torch._dynamo.utils")
    if not dynamo:
        return _DynamoCounts(0, 0)
    frames = dynamo.counters["frames"]
    return _DynamoCounts(dynamo.counters["stats"]["unique_graphs"], frames["total"] - frames["ok"])


def _note_outcome(before: _DynamoCounts, after: _DynamoCounts) -> None:
    """Where dynamo is turned off, or gives a function up, it runs that function as it is and raises nothing."""
    if after.frames_given_up > before.frames_given_up:
        lose(COMPILE, "torch.compile gave up on a part of the model. TORCH_LOGS=dynamo says why")
    elif not after.graphs:
        lose(COMPILE, "torch.compile is turned off. Unset TORCH_COMPILE_DISABLE and TORCHDYNAMO_DISABLE")
    else:
        turn_on(COMPILE)


def _compile(function: Callable[..., Any]) -> Callable[..., Any]:
    # Otherwise the backward pass is compiled on its first use, where nothing can fall back.
    config: Any = importlib.import_module("torch._functorch.config")
    if hasattr(config, "force_non_lazy_backward_lowering"):
        config.force_non_lazy_backward_lowering = True
    return torch.compile(function, dynamic=False)
