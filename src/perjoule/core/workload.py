"""The declaration of a workload: all that is known of it outside a job. It must import no torch."""

from __future__ import annotations

import math
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Callable, Generic, Mapping, NamedTuple, Sequence

from perjoule.core import metrics
from perjoule.core.accelerators import systems
from perjoule.core.errors import InputError
from perjoule.core.flags import check_values
from perjoule.core.metrics import Disturbance, LoadCurve, Metric
from perjoule.core.parameters import PATH, WORK
from perjoule.core.platforms import Platform, runs_on
from perjoule.core.ranks import Rank
from perjoule.core.run_folder import RunFolder
from perjoule.core.spec import DEFAULT_WINDOW_S, AnySpec, Spec
from perjoule.core.task import Task


class Axis(NamedTuple):
    """A parameter that may be varied without changing the work."""

    name: str  # of the parameter, and of its field in policy/search's Setting
    title: str  # of its column
    about: str  # for the flag that lists its allowed values
    spreads: bool = False  # it has a value for each IPU, and a single one stands for all


class Tuning:
    """What a workload tells the tuner. One that is tuned on CPUs and GPUs also has a memory model."""

    set_by_staging: tuple[str, ...] = ()  # parameters that `perjoule run` fills in itself, and does not take

    def __init__(self, axes: tuple[Axis, ...]) -> None:
        self.axes = axes

    def usual(self, spec: Any, ranks_per_node: int) -> dict[str, Sequence[Any]]:
        """Return the values of each axis that are tried where the user gave none."""
        raise NotImplementedError

    def size_tag(self, spec: Any) -> str:
        """Return the size's tag, for the command that runs the winner."""
        raise NotImplementedError

    def datadir(self, spec: Any) -> str:
        """Return the value of `datadir` that stages the same data, or nothing if that is synthetic."""
        raise NotImplementedError


# The parts of a node that a metric can exercise alone.
COMPUTE, MEMORY, HOST_LINK, GPU_LINKS, NETWORK = "compute", "memory", "host link", "GPU links", "network"


class Measured(NamedTuple):
    """A run that ended well."""

    figures: dict[str, Any]  # those of every workload, and the task's own; without energy if that is unknown
    ranks: int
    record: dict[str, Any]  # rank 0's
    peak_tflops: float | None  # of one device, in 16 bits
    watt_hours: Callable[[Sequence[str]], float | None]  # of these phases together
    records: Sequence[dict[str, Any]] = ()  # every rank's
    device_watts: Callable[[str], Sequence[float | None]] = lambda phase: ()  # by rank, where it has its own sensor


class Staged(NamedTuple):
    spec: Any
    dataset: str | None = None  # for the Dataset column
    notes: tuple[str, ...] = ()


class Memory(NamedTuple):
    """Bytes on the fullest rank."""

    peak: int  # on a GPU, what torch's allocator reserves
    state: int  # the weights, their gradients and the optimiser's state
    context: int = 0  # what a GPU holds beside the peak

    @property
    def needed(self) -> int:
        return self.peak + self.context


class Workload(Generic[AnySpec]):
    """A subclass needs `title` and `build`. All else has a default."""

    title: str
    unit = "iterations"  # of work, in the plural
    spec: type[AnySpec] = Spec  # type: ignore[assignment]
    metrics: tuple[Metric, ...] = ()  # its own
    leading: tuple[str, ...] = ()  # the keys of its speed and its efficiency, if its unit of work says little
    exercises: tuple[tuple[str, str], ...] = ()  # a metric's key, and the one part of a node that decides it
    terminal: tuple[tuple[str, str], ...] = ()  # a title and a metric's key for each column; else the headlines
    platforms: tuple[str, ...] = ("cpu", "cuda")
    sizes: tuple[str, ...] = ()  # its tags
    script: str | None = None  # its file in jube/, if not NAME_benchmark.yaml
    is_external = False  # a user's program takes the steps, and each rank's record holds the work that it did
    runs_itself = False  # a job is one task with all its node's GPUs, and calls `run` in place of the timed loop
    load_curve: LoadCurve | None = None
    unshown: tuple[str, ...] = ()  # those of its `settings` that a terminal leaves to the CSV file
    tuning: Tuning | None = None  # what the tuner may vary
    compared: tuple[str, ...] = ()  # the words of --metrics by which `compare` judges it unasked; else its headlines
    size_aliases: tuple[tuple[str, str], ...] = ()  # a size, and another name by which a contract may select it

    def __init__(self, name: str) -> None:
        self.name = name  # in the table, or `module:Class`

    def build(self, spec: AnySpec) -> Task:
        """Return the task of one rank. This is called in the job, on every rank."""
        raise NotImplementedError(f"{self.name} has no build()")

    def run(self, spec: AnySpec, folder: RunFolder, rank: Rank, deadline: float | None) -> str:
        """With `runs_itself`: leave the rank's record, whose window holds its `work`, and return the status."""
        raise NotImplementedError(f"{self.name} has no run()")

    def work(self, spec: AnySpec) -> float:
        """Return the units that one rank does in one step."""
        return 1

    def total_work(self, spec: AnySpec, ranks: int) -> float:
        """Return the units that all ranks do in one step."""
        return self.work(spec) * ranks

    def billed_amount(self, traits: dict[str, Any]) -> tuple[float, str] | None:
        """Return the units of work that a bill is for, and their name, where a round number of them says little."""
        return None

    def figures(self, spec: AnySpec, measured: Measured) -> dict[str, Any]:
        """Return its own metrics, by key. What is unknown is None."""
        return {}

    def device_figures(self, spec: AnySpec, measured: Measured) -> list[dict[str, Any]]:
        """Return its metrics for each rank's device, in the ranks' order, if that has a meaning."""
        return []

    def disturbances(self, spec: AnySpec, measured: Measured) -> list[Disturbance] | None:
        """Its own reasons to doubt a run, which lower the throughput's quality. None if it looks for none."""
        return None

    def notes(self, spec: AnySpec, figures: dict[str, Any], record: dict[str, Any]) -> list[str]:
        """Return what a reader of those figures must know. The record is rank 0's."""
        return []

    def canonical(self, spec: AnySpec) -> AnySpec:
        """Give each value one spelling, so that the same work is recognised as such."""
        return spec

    def resolve(self, spec: AnySpec, ranks: int) -> AnySpec:
        """Check a specification for a number of ranks, and fill in what follows from the rest."""
        check_values(spec)
        _check_device(spec)
        if spec.platform not in runs_on(self.platforms):
            raise InputError(f"{self.title} does not run on {spec.platform.noun}s. Use {' or '.join(self.platforms)}.")
        bounded = spec.steps or spec.duration or spec.epochs
        return replace(spec, workload=self.name, duration=spec.duration if bounded else DEFAULT_WINDOW_S)

    def in_job(self, spec: AnySpec, parameters: Mapping[str, str], folder: Path) -> AnySpec:
        """Take what it needs from the job's other parameters. Relative paths start at `folder`."""
        return spec

    def as_run(self, spec: AnySpec, records: Sequence[dict[str, Any]]) -> tuple[Workload[AnySpec], AnySpec]:
        """Return the workload and the specification, with what only the ranks' records can say."""
        return self, spec

    def place(self, spec: AnySpec) -> AnySpec:
        """Fill in and check where the layers go on a replica's IPUs."""
        return spec

    def stage(self, spec: AnySpec, datadir: Path | None, synthetic: bool, folder: Path) -> Staged:
        """Find, fetch and check the inputs before a job is submitted. Relative paths start at `folder`."""
        return Staged(spec, self.dataset(spec))

    def folders(self, spec: AnySpec) -> list[Path]:
        """Return the folders that the job reads, and so a container must bind."""
        return []

    def environment(self, spec: AnySpec) -> dict[str, str]:
        """Return the variables to set in the job."""
        return {}

    def memory(self, spec: AnySpec, ranks: int) -> Memory | None:
        """Predict the memory of the fullest rank."""
        return None

    def trial_settings(self, platform: Platform, tiny: bool) -> dict[str, Any]:
        """Return what the self-test's runs need beside its own settings and the tag tiny.

        `stage` is given real text.
        """
        return {}

    def model(self, spec: AnySpec) -> str:
        """Return the title of one run, such as `GPT-2 117M`."""
        return self.title

    def dataset(self, spec: AnySpec) -> str | None:
        return None

    def settings(self, spec: AnySpec, ranks: int) -> dict[str, Any]:
        """Return the cells of the row that are known before the run."""
        declared = {p.name: getattr(spec, p.name) for p in spec.parameters() if spec.declares(p.name)}
        return {"model": self.title, **declared, "devices": spec.devices(ranks)}

    @property
    def all_metrics(self) -> tuple[Metric, ...]:
        """All its metrics. The rate and the efficiency come first."""
        done = Metric(f"window_{self.unit}", f"{self.unit.capitalize()} in the window")
        return (metrics.rate(self.unit), metrics.efficiency(self.unit), *metrics.COMMON, done, *self.metrics)

    def check_figures(self, figures: dict[str, Any]) -> None:
        """Refuse figures that are not declared, or not finite."""
        keys = [metric.key for metric in self.all_metrics]
        for key, value in figures.items():
            if key not in keys:
                raise InputError(f"{self.name} gives the figure {key}, which is not in its `metrics`. Declare it.")
            if value is not None and not (isinstance(value, (int, float)) and math.isfinite(value)):
                raise InputError(f"{self.name} gives {value!r} as its {key}. Give a finite float, or None.")

    def description(self, spec: AnySpec) -> dict[str, Any]:
        """Describe the workload for result.json, so that a result can be shown where it is not installed."""
        rate, efficiency, *_ = everything = self.all_metrics
        described: dict[str, Any] = {
            "workload": self.name,
            "title": self.model(spec),
            "unit": self.unit,
            "rate": rate.key,
            "efficiency": efficiency.key,
            "terminal": dict(self.terminal) or {m.title: m.key for m in everything if m.headline},
            "paths": [p.name for p in spec.parameters() if p.role == PATH],
            "work": ["workload", *(p.name for p in spec.parameters() if p.role == WORK)],
            "metrics": {metric.key: _metric_entry(metric) for metric in everything},
        }
        if self.load_curve:
            described["load_curve"] = self.load_curve._asdict()
        return described


def _metric_entry(metric: Metric) -> dict[str, Any]:
    return {name: value for name, value in asdict(metric).items() if name != "key"}


def tuning_of(workload: Workload[Any]) -> Tuning:
    if not workload.tuning:
        raise InputError(f"{workload.title} declares nothing that the tuner could vary. Sweep its parameters with -p.")
    return workload.tuning


def _check_device(spec: Spec) -> None:
    """Refuse what the chosen kind of device cannot do."""
    system, platform = systems().get(spec.system or ""), spec.platform
    if system and system.device != spec.device:
        raise InputError(f"system {spec.system} means --device {system.device}, not {spec.device}. Drop one.")
    if spec.precision not in (None, *platform.precisions):
        raise InputError(
            f"{platform.noun}s have no {spec.precision}. Use precision {' or '.join(platform.precisions)}."
        )
    if system and spec.precision in system.lacks:
        raise InputError(f"the {spec.system} has no {spec.precision}. Use precision {platform.precisions[0]}.")
    if platform.is_ipu and spec.memory_limit:
        raise InputError("a memory limit is for CPUs and GPUs. On IPUs, compile to see what fits (--compile-only).")
    if spec.power_limit and not spec.measures_gpus:
        raise InputError(f"a power limit is for GPUs, and this run is on the {spec.device}. Drop power_limit.")
    if not platform.is_ipu and spec.replication_factor != 1:
        raise InputError("--replication-factor is for IPUs. On CPUs and GPUs start one rank per replica.")
