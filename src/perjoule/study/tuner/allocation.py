"""Where the tuner's trials run, and the `perjoule run` command that repeats one of them there."""

from __future__ import annotations

import os
import re
import shlex
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from perjoule.core.accelerators import GIB, systems
from perjoule.core.errors import InputError, suggest
from perjoule.core.files import write_text
from perjoule.core.flags import to_flags
from perjoule.core.locations import suite_root
from perjoule.core.secrets import masked
from perjoule.core.spec import AnySpec, Spec
from perjoule.core.workload import tuning_of
from perjoule.energy.methods import checked
from perjoule.suite import machine
from perjoule.suite.benchmarks import SHIPPED, TUNERS, size_parameter
from perjoule.suite.context import Context, decide_from
from perjoule.suite.jobs import Job, staged
from perjoule.suite.scripts import compile_cache, trial_script
from perjoule.suite.sites import site_file
from perjoule.suite.snapshot import freeze
from perjoule.workloads import find

# The benchmark's defaults for these, and for what is tuned, are not the trainer's.
_ALWAYS_NAMED = ("max_len", "global_batch_size", "device_iterations")
_WINDOW = ("steps", "duration", "epochs", "warmup_steps")  # the winner gets the benchmark's own
_NEVER_NAMED = ("device", "system", "gradient_accumulation", *_WINDOW)  # a tag names the first two


@dataclass(frozen=True)
class Allocation:
    folder: str  # of the study
    script: str  # starts the trainer with the flags that it is given
    ranks: int
    copies: int  # of the script, which srun and poprun need only once
    device_bytes: float | None  # where the site says
    image: str | None
    site: str | None
    parameters: dict[str, str]  # those that say where a job runs, and on what data

    @property
    def ranks_per_node(self) -> int:
        return int(self.parameters["taskspernode"])

    def identity(self) -> dict[str, Any]:
        """Return what a trial's result depends on."""
        counts = {name: self.parameters[name] for name in ("nodes", "taskspernode", "threadspertask")}
        return {"ranks": self.ranks, "image": self.image, **counts}

    def cpu_share_gib(self) -> float:
        """Return a rank's share of this node's memory, in round figures so that like nodes agree."""
        return float(f"{0.9 * machine.memory_bytes() / GIB / self.ranks_per_node:.2g}")

    def command(self, spec: Spec) -> str:
        """Return the `perjoule run` command that runs a specification on such an allocation."""
        workload, declared = find(spec.workload), {p.flag: p for p in spec.parameters()}
        tuning, sized = tuning_of(workload), size_parameter(workload)
        usual, parameters = to_flags(workload.spec(device=spec.device)), dict(self.parameters)
        always = [*_ALWAYS_NAMED, *(axis.name for axis in tuning.axes)]
        skipped = [*_NEVER_NAMED, *tuning.set_by_staging]
        if not spec.platform.is_ipu:
            skipped.append("device_iterations")
        for flag, *values in to_flags(spec):
            p = declared[flag]
            if p != sized and p.name not in skipped and (p.name in always or [flag, *values] not in usual):
                parameters[p.jube] = shlex.join(values) if p.many else values[0]
        benchmarks = [benchmark for benchmark in SHIPPED.values() if benchmark.workload == workload.name]
        benchmark = next((b for b in benchmarks if spec.platform in b.accelerators), benchmarks[0])
        argv = ["perjoule", "run", benchmark.name]
        if self.site:
            argv += ["--site", self.site]
        argv += ["--tag", tuning.size_tag(spec)]
        if spec.system in systems():
            argv.append(str(spec.system))
        if not tuning.datadir(spec):
            argv.append("synthetic")
        return shlex.join([*argv, "-p", *(f"{name}={value}" for name, value in parameters.items() if value)])


def allocation_of(context: Context, job: Job, folder: Path, site: str | None, carried: dict[str, str]) -> Allocation:
    """Return the allocation of a job.

    `site` is its name as the user gave it. `carried` are further parameters for the winner's run.
    """
    parameters = {name: job.parameters[name] for name in ("nodes", "taskspernode", "threadspertask")}
    if context.gpus_per_node:
        parameters["gpus_per_node"] = parameters["taskspernode"]
    if context.platform.is_ipu:
        parameters["num_instances"] = str(job.ranks)
    if job.parameters["datadir"]:  # else the winner's run finds the same corpus, and knows its name
        parameters["datadir"] = tuning_of(context.workload).datadir(job.spec)
    path = site and site_file(site, suite_root())
    return Allocation(
        str(folder),
        trial_script(context, job, folder),
        job.ranks,
        job.count("tasks") if context.site.scheduler == "local" else 1,
        context.gpu_memory_gib * GIB or None,
        str(job.image) if job.image else None,
        str(path) if site and path == Path(site).expanduser().absolute() else site,
        {**parameters, **masked(carried)},
    )


def prepare_trials(allocation: Allocation, spec: Spec) -> Path:
    """Write the trials' script, and return it.

    A study keeps the copy of the code that it began with, so its trials stay comparable.
    """
    folder = Path(allocation.folder)
    if not (folder / "python").exists():
        shutil.rmtree(folder / "code", ignore_errors=True)  # a kill cut the copy short
        freeze(suite_root(), folder)
    if spec.platform.is_ipu:
        compile_cache().mkdir(parents=True, exist_ok=True)  # Apptainer binds only what exists
    write_text(folder / "trial.sh", allocation.script, executable=True, private=True)  # it has the site's set-up
    return folder / "trial.sh"


_REHEARSAL_LENGTH, _REHEARSAL_BATCH = 64, 4  # the batch is per rank


def current_allocation(spec: AnySpec, ranks: int | None, site: str | None, folder: Path) -> tuple[AnySpec, Allocation]:
    """Return the allocation of a tuning that was started by hand: this machine, or its Slurm allocation.

    `spec` gets the site's device, system and sensors. With no device named or found, its sizes are shrunk.
    """
    site = site or os.environ.get("PERJOULE_SITE")
    context = _context(spec, site)
    allocated = context.site.scheduler == "slurm"
    if allocated and not _slurm("JOB_NUM_NODES"):
        raise InputError(
            "the trials need a Slurm allocation. Start perjoule tune inside salloc or sbatch, submit it with "
            f"`perjoule run {context.benchmark}`, or add --site local to tune on this machine."
        )
    image = Path(context.image) if context.image else None
    if image and not image.exists():
        raise InputError(f"the image {image} is missing. Build it with `perjoule run {spec.workload} --tag container`.")
    if context.rehearsal and not spec.device and not (spec.max_len and spec.global_batch_size):
        batch = spec.global_batch_size or _REHEARSAL_BATCH * (ranks or 1)
        spec = replace(spec, max_len=spec.max_len or _REHEARSAL_LENGTH, global_batch_size=batch)
    methods = tuple(checked(spec.energy_methods or context.site.energy_methods))
    spec = replace(spec, device=context.device, system=context.system or None, energy_methods=methods)
    parameters = {**_parameters(context, ranks), "datadir": tuning_of(context.workload).datadir(spec)}
    job = Job(parameters, spec, (ranks or 1) if context.platform.is_ipu else int(parameters["tasks"]), image)
    if parameters["datadir"]:
        job = staged(context, job)
    # The site file need not know the allocation's own.
    chosen = {"account": "SLURM_JOB_ACCOUNT", "queue": "SLURM_JOB_PARTITION"} if allocated else {}
    carried = {name: os.environ.get(variable, "") for name, variable in chosen.items()}
    return job.spec, allocation_of(context, job, folder, site, carried)


def _context(spec: Spec, site: str | None) -> Context:
    if spec.system and spec.system not in systems():
        raise InputError(f"--system cannot be {spec.system!r}. {suggest(spec.system, systems())}")
    context = decide_from(TUNERS[spec.workload], [spec.system] if spec.system else [], {}, site, suite_root())
    tags = [name for name, system in systems().items() if system.device == spec.device]
    if not spec.system and len(tags) == 1 and spec.device != context.device:
        context = decide_from(TUNERS[spec.workload], tags, {}, site, suite_root())
    if spec.device not in (None, context.device):
        raise InputError(f"--device is {spec.device}, and the system or machine has {context.device}. Drop the flag.")
    return context


def _slurm(name: str) -> int:
    """Return a variable's first number, or 0. The CPUs of two nodes read 64(x2)."""
    number = re.match(r"\d+", os.environ.get(f"SLURM_{name}", ""))
    return int(number[0]) if number else 0


def _parameters(context: Context, ranks: int | None) -> dict[str, str]:
    site, allocated = context.site, context.site.scheduler == "slurm"
    gpus = ((allocated and _slurm("GPUS_ON_NODE")) or site.devices_per_node) if context.gpus_per_node else 0
    nodes = _slurm("JOB_NUM_NODES") if allocated else 1
    tasks = ranks or nodes * gpus or (allocated and _slurm("NTASKS")) or nodes
    if context.platform.is_ipu:
        nodes = tasks = 1
    if tasks % nodes:
        raise InputError(f"{tasks} ranks cannot be spread evenly over {nodes} nodes. Give --ranks a multiple.")
    per_node = tasks // nodes
    if 0 < gpus < per_node:
        raise InputError(f"--ranks is {tasks}, and there are {nodes * gpus} GPUs. Each rank needs its own.")
    cores = _slurm("JOB_CPUS_PER_NODE") if allocated else site.cores_per_node
    asked = os.environ.get("SLURM_CPUS_PER_TASK" if allocated else "OMP_NUM_THREADS", "")
    threads = max(1, min(cores // per_node, int(asked) if asked.isdecimal() else site.cores_per_node // per_node))
    counts = {"nodes": nodes, "tasks": tasks, "taskspernode": per_node, "threadspertask": threads}
    starter = f"srun --nodes={nodes} --ntasks={tasks} --ntasks-per-node={per_node}"
    return {**{name: str(count) for name, count in counts.items()}, "starter": starter}
