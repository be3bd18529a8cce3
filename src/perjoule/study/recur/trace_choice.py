"""From what the user named to one job of a trace. What is unknown is answered with what the trace has."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection
from pathlib import Path
from typing import TypeVar

from perjoule.core.errors import InputError
from perjoule.core.locations import suite_root
from perjoule.data.zeus_traces import default_folder
from perjoule.study.recur.simulator import TracedJob
from perjoule.study.recur.traces import TRAIN_FILE, Trace, TracedWorkload, traced_gpus

# Zeus's defaults. Where a trace lacks one and leaves no choice, what it has is taken.
GPU, WORKLOAD, TARGET, FIRST_SIZE = "v100", TracedWorkload("librispeech", "deepspeech2", "adamw"), 40.0, 192

Value = TypeVar("Value", str, float)


def shipped_folder() -> Path:
    return suite_root() / "benchmarks/trace_driven/trace"


def fallback_folder() -> Path:
    return default_folder() if (default_folder() / TRAIN_FILE).exists() else shipped_folder()


def _text(value: str | float) -> str:
    return value if isinstance(value, str) else f"{value:.12g}"


def _choose(flag: str, given: Value | None, default: Value, known: Collection[Value], scope: str, more: str) -> Value:
    if len(known) == 1:
        default = next(iter(known))
    wanted = default if given is None else given
    for value in sorted(known, key=lambda value: value != wanted):
        if _text(value).lower() == _text(wanted).lower():
            return value
    listing = ", ".join(map(_text, sorted(known)))
    raise InputError(f"{scope} has no {flag} {_text(wanted)}. Give {flag} one of: {listing}.{more}")


def _hint(folder: Path) -> str:
    return " `perjoule data zeus-traces` downloads the published traces." if folder == shipped_folder() else ""


def choose_gpu(folder: Path, gpu: str | None) -> str:
    return _choose("--gpu", gpu, GPU, traced_gpus(folder), str(folder), _hint(folder))


def choose_workload(folder: Path, trace: Trace, names: tuple[str | None, ...]) -> TracedWorkload:
    """Return the workload that fits `names`, which are the dataset, the model and the optimizer."""
    given = [name and name.lower() for name in names]
    fitting = []
    for workload in trace.profiles:
        if all(name in (None, part) for name, part in zip(given, workload, strict=True)):
            fitting.append(workload)
    usual = TracedWorkload(*(name or default for name, default in zip(given, WORKLOAD, strict=True)))
    if len(fitting) == 1 or usual in fitting:
        return usual if usual in fitting else fitting[0]
    asked = " ".join(f"--{flag} {name}" for flag, name in zip(TracedWorkload._fields, names, strict=True) if name)
    listing = "; ".join(" ".join(workload) for workload in sorted(fitting or trace.profiles))
    cause = "has several workloads" if fitting else f"has no workload with {asked}"
    raise InputError(f"{folder} {cause}. Give --dataset, --model and --optimizer as one of: {listing}.{_hint(folder)}")


def choose_target(trace: Trace, workload: TracedWorkload, target: float | None) -> float:
    return _choose("--target_metric", target, TARGET, trace.runs[workload], f"the trace of {workload.dataset}", "")


def choose_first_size(job: TracedJob, size: int | None) -> int:
    if not job.best():
        fewest = min(filter(None, itertools.chain.from_iterable(job.runs.values())), default=math.inf)
        remedy = f"Give --max_epochs {fewest} or more." if fewest < math.inf else "Give an easier --target_metric."
        raise InputError(f"no run in the trace reaches the target within {job.max_epochs} epochs. {remedy}")
    if size is None:
        return FIRST_SIZE if FIRST_SIZE in job.runs else max(job.runs, key=lambda at: (job.success_rate(at), at))
    if size not in job.runs:
        raise InputError(f"the trace has no batch size {size}. Give --b_0 one of: {', '.join(map(str, job.runs))}.")
    return size
