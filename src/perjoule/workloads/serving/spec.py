"""The parameters of a serving run."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from perjoule.core.parameters import MEANS, PATH, parameter
from perjoule.core.spec import Spec
from perjoule.workloads.serving.engines import ENGINES

SIZES = ("tiny", "8B", "70B")
MOST_OPEN = 8192  # requests at a time


@dataclass(frozen=True)
class ServingSpec(Spec):
    """A language model's server under a load."""

    without: ClassVar[tuple[str, ...]] = ("steps", "warmup_steps", "memory_limit", "device_count", "weights_mib")

    workload: str = "serving"
    size: str | None = parameter(
        None, str, "a Llama with random weights; default: 8B on GPUs, tiny on a CPU", choices=SIZES, jube="model_size"
    )
    model: str | None = parameter(
        None, str, "in place of a size: a hub's name, a folder or a GGUF file; with url, the server's name", role=PATH
    )
    engine: str | None = parameter(
        None,
        str,
        "default: llama.cpp for a GGUF file, transformers for tiny and on a CPU, else vllm",
        choices=tuple(ENGINES),
        role=MEANS,
    )
    server_options: str | None = parameter(None, str, "more flags for the server", role=MEANS, sweeps=False)
    server_command: str | None = parameter(
        None, str, "in place of the engine's, with the words {port}, {host} and {model}", role=MEANS, sweeps=False
    )
    directory: str | None = parameter(
        None, str, "where a server with such flags or command starts; default: here", role=PATH, sweeps=False
    )
    url: str | None = parameter(None, str, "of a server that is already running, as http://HOST:PORT", role=MEANS)
    ready_timeout: float = parameter(1200.0, float, "seconds in which the server must start", above=0, role=MEANS)

    input_tokens: int | None = parameter(None, int, "in each prompt; default: 1024, for tiny 64", least=16, most=2**22)
    output_tokens: int | None = parameter(None, int, "in each answer; default: 256, for tiny 32", least=2, most=2**20)
    concurrency: int | None = parameter(
        None, int, "requests that are kept open; default: 32, for tiny 4", least=1, most=MOST_OPEN
    )
    request_rate: float | None = parameter(
        None, float, "in place of concurrency: requests a second, at Poisson times", above=0, most=10_000
    )
    ttft_limit_ms: float = parameter(2000.0, float, "a good request's time to its first token", above=0)
    tpot_limit_ms: float = parameter(100.0, float, "a good request's time per output token", above=0)
    duration: float | None = parameter(None, float, "seconds in the window; default: 60, for tiny 3")
    warmup_seconds: float | None = parameter(
        None, float, "of load before the window, at least; default: 10, for tiny 1", least=0, role=MEANS
    )
    seed: int = parameter(42, int, "for the prompts and their times")

    # What is found out, and not set.
    device_count: int | None = None  # the job's GPUs
    weights_mib: float | None = None  # of a user's model. It tells two of one name apart, as a quantised copy.

    def devices(self, ranks: int) -> int:
        return self.device_count or 1

    @property
    def context(self) -> int:
        """The tokens of one request."""
        assert self.input_tokens and self.output_tokens
        return self.input_tokens + self.output_tokens

    @property
    def provides_model(self) -> bool:
        """Whether perjoule hands the server its model. Otherwise the server says which it has."""
        return not self.url and (not self.server_command or "{model}" in self.server_command)
