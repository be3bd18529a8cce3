"""What `perjoule run NAME` runs: a workload, with a JUBE script and a launcher."""

from __future__ import annotations

import importlib.util
import re
import sys
from pathlib import Path
from typing import Any, NamedTuple

from perjoule.core.errors import InputError, suggest
from perjoule.core.parameters import Parameter
from perjoule.core.platforms import GPUS, IPU, Platform, runs_on
from perjoule.core.workload import Workload
from perjoule.workloads import IPU_BENCHMARKS, WORKLOADS, find

TUNE = "tune"
# The kinds of job. cli/kinds.py says how each is planned, run and shown.
TRAINING, IMAGE, TUNER, SELFTEST = "training", "image", "tuner", "selftest"


class Benchmark(NamedTuple):
    name: str
    script: str
    workload: str
    launcher: tuple[str, ...]  # a file in benchmarks/, and its first arguments
    accelerators: tuple[Platform, ...]  # the first, unless the tag, the site or the machine has another
    kind: str = TRAINING
    command: tuple[str, ...] = ()  # a user's own, whose words {NAME} add parameters to the script

    @property
    def outpath(self) -> str:
        return self.script.removesuffix(".yaml") + "_run"


_GPT2, _LLAMA = ("gpt2/train_gpt2.py",), ("llama/train_llama.py",)
_SELFTEST_WORKLOAD = "perjoule.selftest.declaration:SelfTest"
# These have a script that is written by hand. `make generate` writes those of the other built-in workloads.
_WRITTEN_BY_HAND = (
    Benchmark("gpt2", "llm_benchmark_nvidia.yaml", "gpt2", _GPT2, GPUS),
    Benchmark(IPU_BENCHMARKS["gpt2"], "llm_benchmark_ipu.yaml", "gpt2", _GPT2, (IPU,)),
    Benchmark("llama", "llama_benchmark.yaml", "llama", _LLAMA, GPUS),
    Benchmark("capriccio", "capriccio_benchmark.yaml", "capriccio", ("capriccio/train.py",), (*GPUS, IPU)),
    Benchmark(TUNE, "tune.yaml", "gpt2", _GPT2, (*GPUS, IPU), TUNER),
    Benchmark("tune-llama", "llama_tune.yaml", "llama", _LLAMA, GPUS, TUNER),
    Benchmark(SELFTEST, "selftest.yaml", _SELFTEST_WORKLOAD, ("selftest.py",), (*GPUS, IPU), SELFTEST),
)
SHIPPED = {benchmark.name: benchmark for benchmark in _WRITTEN_BY_HAND}
TUNERS = {benchmark.workload: benchmark.name for benchmark in _WRITTEN_BY_HAND if benchmark.kind == TUNER}
NAMES = list(dict.fromkeys([*SHIPPED, *WORKLOADS]))


def find_benchmark(name: str, folder: Path | None = None) -> Benchmark:
    """Return the benchmark of a name. `folder` may hold the module of a name such as `module:Class`."""
    if name in SHIPPED:
        return SHIPPED[name]
    if name not in NAMES and ":" not in name:
        raise InputError(f"unknown benchmark {name!r}. {suggest(name, NAMES)} Name your own as FILE.py:Class.")
    workload = find(name, folder)
    accelerators = tuple(platform for platform in runs_on(workload.platforms) if platform.accelerator)
    script = workload.script or name.rpartition(":")[2].lower() + "_benchmark.yaml"
    return Benchmark(name, script, name, ("external.py", name), accelerators)


def locate(typed: str) -> tuple[Benchmark, Path]:
    """Return what a user named, perhaps as `FILE.py:Class`, and the folder in which its module is looked for."""
    file, _, attribute = typed.rpartition(":")
    if not file.endswith(".py"):
        return find_benchmark(typed, Path.cwd()), Path.cwd()
    path = Path(file).expanduser().absolute()
    if not path.is_file():
        raise InputError(f"{path} is no file. Give the workload's file and its class, as FILE.py:Class.")
    other = path.stem.isidentifier() and importlib.util.find_spec(path.stem)
    if not path.stem.isidentifier() or (other and Path(other.origin or "").resolve() != path.resolve()):
        raise InputError(f"{path.name} cannot be imported as {path.stem}: the name is taken, or is none. Rename it.")
    return find_benchmark(f"{path.stem}:{attribute}", path.parent), path.parent


def own_sources(benchmark: Benchmark) -> list[Path]:
    """Return a user's module or package, and those beside it that it has imported.

    What is installed stays where it is.
    """
    if ":" not in benchmark.workload:
        return []
    sources = _imported_sources()
    source = sources.get(re.split("[.:]", benchmark.workload)[0])
    if not source or source.parent.name in ("site-packages", "dist-packages"):
        return []
    return [path for path in sources.values() if path.parent == source.parent]


def _imported_sources() -> dict[str, Path]:
    """Return the file or folder of each top-level module that has been imported, apart from perjoule's."""
    sources = {}
    for name, module in list(sys.modules.items()):
        if "." in name or name in ("perjoule", "__main__"):
            continue
        attributes = getattr(module, "__dict__", {})
        place = next(iter(attributes.get("__path__", ())), attributes.get("__file__"))
        if place:
            sources[name] = Path(place)
    return sources


def size_parameter(workload: Workload[Any]) -> Parameter | None:
    """Return the parameter that a size's tag sets."""
    for p in workload.spec.parameters():
        if workload.sizes and set(workload.sizes) <= set(p.choices or ()):
            return p
    return None
