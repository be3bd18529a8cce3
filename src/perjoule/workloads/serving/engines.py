"""How each engine is started, and what it needs to be told in a request."""

from __future__ import annotations

import sys
from typing import Any, Callable, NamedTuple

_LLAMA_CPP_SLOTS = 256  # at most
_PAGE = 256  # tokens in a block of transformers' cache

# A running count in every chunk tells exactly when each token came.
_RUNNING_USAGE = {"include_usage": True, "continuous_usage_stats": True}
# For vLLM, SGLang, and a server of unknown make.
USUAL_FIELDS: dict[str, Any] = {"ignore_eos": True, "stream_options": _RUNNING_USAGE}


class Launch(NamedTuple):
    model: str  # a path
    random_weights: bool  # the path holds none
    host: str
    port: int
    gpus: int
    threads: int
    slots: int  # the requests that it should be able to work on at once
    context: int  # tokens in each


class Engine(NamedTuple):
    argv: Callable[[Launch], list[object]]
    fields: dict[str, Any]  # of each request
    package: str | None = None  # of Python, which tells its version
    invents_weights: bool = False
    takes_gguf: bool = False
    lists_its_model: bool = True  # at /v1/models. Otherwise it answers to the path that it was given.


def _vllm(launch: Launch) -> list[object]:
    argv: list[object] = ["vllm", "serve", launch.model, "--host", launch.host, "--port", launch.port]
    argv += ["--tensor-parallel-size", launch.gpus or 1, "--max-model-len", launch.context]
    argv += ["--no-enable-prefix-caching", "--enable-prompt-tokens-details"]
    if launch.random_weights:
        argv += ["--load-format", "dummy"]
    return argv


def _sglang(launch: Launch) -> list[object]:
    argv: list[object] = [sys.executable, "-m", "sglang.launch_server", "--model-path", launch.model]
    argv += ["--host", launch.host, "--port", launch.port, "--tensor-parallel-size", launch.gpus or 1]
    argv += ["--disable-radix-cache", "--enable-cache-report"]
    if launch.random_weights:
        argv += ["--load-format", "dummy"]
    if not launch.gpus:
        argv += ["--device", "cpu"]
    return argv


def _llama_cpp(launch: Launch) -> list[object]:
    slots = min(launch.slots, _LLAMA_CPP_SLOTS)
    argv: list[object] = ["llama-server", "--model", launch.model, "--host", launch.host, "--port", launch.port]
    argv += ["--parallel", slots, "--ctx-size", slots * launch.context]  # it divides the context among the slots
    argv += ["--threads", launch.threads, "--gpu-layers", 999 if launch.gpus else 0]
    return [*argv, "--no-cache-prompt", "--cache-ram", 0, "--offline", "--no-webui"]


def _transformers(launch: Launch) -> list[object]:
    argv: list[object] = ["transformers", "serve", launch.model, "--host", launch.host, "--port", launch.port]
    argv += ["--continuous-batching", "--device", "auto" if launch.gpus else "cpu"]
    if not launch.gpus:  # its cache would take most of the machine's memory. It keeps some of the blocks free.
        argv += ["--cb-num-blocks", 2 * launch.slots * -(-launch.context // _PAGE), "--cb-max-batch-tokens", _PAGE]
    return argv


ENGINES = {
    "vllm": Engine(_vllm, USUAL_FIELDS, "vllm", invents_weights=True),
    "sglang": Engine(_sglang, USUAL_FIELDS, "sglang", invents_weights=True),
    "llama.cpp": Engine(_llama_cpp, {**USUAL_FIELDS, "cache_prompt": False}, takes_gguf=True),
    # It refuses ignore_eos, and ignores min_new_tokens when it batches.
    "transformers": Engine(
        _transformers,
        {"generation_config": '{"eos_token_id": -1}', "stream_options": {"include_usage": True}},
        "transformers",
        lists_its_model=False,  # some releases list the hub's cache
    ),
}
