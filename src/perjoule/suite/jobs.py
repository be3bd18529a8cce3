"""One workpackage's parameters as a checked job."""

from __future__ import annotations

import copy
import os
import re
import shlex
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from perjoule.core.accelerators import GIB, systems
from perjoule.core.errors import InputError, Parser
from perjoule.core.flags import add_flags, check_values, spec_from
from perjoule.core.parameters import PATH, Parameter
from perjoule.core.secrets import SHELL_PARAMETERS, has_shell_text, holds_secrets
from perjoule.core.spec import Spec
from perjoule.energy.methods import checked
from perjoule.suite import machine
from perjoule.suite.benchmarks import find_benchmark
from perjoule.suite.context import Context

_REHEARSAL = (
    "this is a rehearsal on the CPU, since neither Slurm nor an accelerator was found: "
    "length, accumulation and steps are shrunk unless you set them"
)
_TIME = re.compile(r"(?:(\d+)-)?(\d+)(?::(\d+))?(?::(\d+))?", re.ASCII)


@dataclass(frozen=True)
class Job:
    parameters: dict[str, str]
    spec: Any
    ranks: int
    image: Path | None
    compile_only: bool = False
    dataset: str | None = None
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()

    @property
    def holds_secrets(self) -> bool:
        return holds_secrets(self.parameters) or has_shell_text(self.parameters)

    def count(self, name: str) -> int:
        return int(self.parameters[name])

    @property
    def seconds(self) -> int:
        return limit_seconds(self.parameters["timelimit"])


def split_parameter(parameters: dict[str, str], name: str) -> list[str]:
    """Split a parameter's value as a shell would."""
    try:
        return shlex.split(parameters.get(name, ""))
    except ValueError as error:
        raise InputError(f"{name} cannot be split into words ({error}). Close its quotes.") from None


def limit_seconds(timelimit: str) -> int:
    """Return a time limit in seconds, rounded up to minutes as Slurm does.

    Slurm's forms are M, M:S, H:M:S, D-H, D-H:M and D-H:M:S.
    """
    seconds = 0
    if match := _TIME.fullmatch(timelimit):
        days, *rest = match.groups()
        parts = [int(part) for part in rest if part is not None]
        units = (3600, 60, 1) if days or len(parts) == 3 else (60, 1)
        seconds = 86400 * int(days or 0) + sum(part * unit for part, unit in zip(parts, units, strict=False))
    if not seconds:
        raise InputError(f"timelimit is {timelimit!r}. Give a time above 0, as in 00:30:00.")
    return -(-seconds // 60) * 60


def read_job(context: Context, parameters: dict[str, str]) -> Job:
    """Return a workpackage's job, with its resources checked. Its specification is neither resolved nor staged yet."""
    _check_text(parameters)
    limit_seconds(parameters["timelimit"])
    spec, compile_only = _spec(context, parameters)
    nodes, ranks, site = int(parameters["nodes"]), int(parameters["tasks"]), context.site
    if site.scheduler == "local" and nodes > 1:
        raise InputError(
            f"the job is set to run on {nodes} nodes, and without Slurm there is only this machine. "
            "Run it on a cluster, or set nodes=1 with a size and layout that fit."
        )
    if context.platform.is_ipu:
        if ranks != 1:
            raise InputError(f"an IPU job is one task on one node, not {ranks}. Scale it with replication_fact.")
        ranks = int(parameters["num_instances"])
        if 0 < site.devices_per_node < spec.devices(ranks) and not compile_only:
            raise InputError(
                f"the job needs {spec.devices(ranks)} IPUs, and the site's devices_per_node is "
                f"{site.devices_per_node}. Lower replication_fact or num_instances, or correct the site file."
            )
    elif context.gpus_per_node and int(parameters["taskspernode"]) > int(parameters["gpus_per_node"]) > 0:
        raise InputError(
            f"{parameters['taskspernode']} tasks per node need as many GPUs, and gpus_per_node is "
            f"{parameters['gpus_per_node']}. Set only gpus_per_node: a job has one task per GPU."
        )
    image = parameters["singularity_file"] and Path(context.folder, Path(parameters["singularity_file"]).expanduser())
    notes = (_REHEARSAL,) if context.rehearses(parameters) else ()
    return Job(parameters, spec, ranks, image or None, compile_only, notes=notes)


def resolved(context: Context, job: Job) -> Job:
    """Return the job with its specification checked and filled in, and with its memory warnings."""
    spec, notes = job.spec, job.notes
    if not context.platform.is_ipu:
        if "ipus_per_replica" in job.parameters:
            check_values(spec)
            context.workload.place(spec)  # a rehearsal should find what a real run would refuse
        if (spec.replication_factor, job.parameters.get("num_instances", "1")) != (1, "1"):
            notes += ("replication_fact and num_instances count IPUs, and have no effect here",)
        spec = replace(spec, replication_factor=1)
    spec = context.workload.resolve(spec, job.ranks)
    return replace(job, spec=spec, notes=notes, warnings=_memory_warnings(context, spec, job.ranks))


def staged(context: Context, job: Job) -> Job:
    """Return the job with its data and its model found, fetched and checked, since compute nodes are offline."""
    named = job.parameters.get("datadir")
    if named and context.synthetic:
        raise InputError("the tag synthetic conflicts with datadir. Drop one.")
    datadir = Path(context.folder, Path(named).expanduser()) if named else None
    inputs = context.workload.stage(job.spec, datadir, context.synthetic, Path(context.folder))
    return replace(job, spec=inputs.spec, dataset=inputs.dataset, notes=(*job.notes, *inputs.notes))


def _check_text(parameters: dict[str, str]) -> None:
    for name, value in parameters.items():
        if "\n" in value and name not in (*SHELL_PARAMETERS, "suite"):
            raise InputError(f"{name} holds a line break. Give it on one line.")
    for name in ("nodes", "taskspernode", "threadspertask", "tasks"):
        if not re.fullmatch("[1-9][0-9]*", parameters[name]):
            raise InputError(f"{name} is {parameters[name]!r}. Give a whole number of at least 1.")
    for name in ("outlogfile", "errlogfile"):
        if not re.fullmatch(r"[\w.-]+\.(out|err|log|txt)", parameters[name]):
            raise InputError(f"{name} is {parameters[name]!r}. Give a plain name ending in .out, .err, .log or .txt.")


def _flag(context: Context, parameters: dict[str, str], p: Parameter) -> list[str]:
    """Return the trainer's flag and values for one parameter, or nothing if it is not set."""
    value = parameters.get(p.jube, "")
    if not value or (value == "0" and p.default is None and (p.least == 1 or p.above == 0)):
        return []  # a script says 0 for a number that is not set
    values = split_parameter(parameters, p.jube) if p.many else [value]
    if p.role == PATH:  # the job runs in another folder. What is not there may be a name, as on a model hub.
        paths = [Path(context.folder, os.path.expanduser(value)) for value in values]
        values = [str(path.resolve()) if path.exists() else value for path, value in zip(paths, values, strict=True)]
    return [p.flag, *values] if p.many else [f"{p.flag}={values[0]}"]


def _spec(context: Context, parameters: dict[str, str]) -> tuple[Spec, bool]:
    """Parse the job's parameters as the trainer would. Returns the specification, and whether it only compiles."""
    workload = context.workload
    declared = workload.spec.parameters()
    parser = Parser(prog=" ".join(find_benchmark(context.benchmark).launcher), allow_abbrev=False, add_help=False)
    add_flags(parser, workload.spec)
    parser.add_argument("--compile-only", action="store_true")
    flags = []
    for p in declared:
        flags += _flag(context, parameters, p)
    named = parser.parse_args([*flags, "--device", context.device, f"--system={context.system}"])
    arguments = parser.parse_args(split_parameter(parameters, "args_exec"), copy.copy(named))
    fixed = ["device", "system", *(p.name for p in declared if p.staged)]
    if any(getattr(arguments, name) != getattr(named, name) for name in fixed):
        raise InputError(
            "args_exec cannot choose the device, the system, the model or the data. Use tags and parameters."
        )
    spec = spec_from(arguments, workload.spec)
    methods = tuple(checked(spec.energy_methods))
    spec = replace(spec, workload=workload.name, system=spec.system or None, energy_methods=methods)
    if not context.builds_image:
        spec = workload.in_job(spec, parameters, Path(context.folder))
    return spec, arguments.compile_only


def _memory_warnings(context: Context, spec: Spec, ranks: int) -> tuple[str, ...]:
    memory = context.workload.memory(spec, ranks)
    if not memory:
        return ()
    if not context.platform.accelerator and context.site.scheduler == "local":
        available = machine.memory_bytes() / GIB / ranks
        # On a CPU nothing would stop it short of the kernel, which may pick another program to end.
        if memory.state / GIB > available:
            raise InputError(
                f"{context.workload.model(spec)} needs {memory.state / GIB:.0f} GiB per task for its weights and "
                f"optimiser alone, and this machine has {available:.0f} GiB. Choose a smaller size."
            )
    else:
        known = systems().get(context.system)
        available = context.gpu_memory_gib or (known and known.memory_gib) or float("inf")
    if memory.needed / GIB <= available:
        return ()
    return (
        f"likely out of memory: about {memory.needed / GIB:.0f} GiB per device, of {available:.0f} GiB. "
        "Lower batch_size, or raise recompute_layers, sharding_stage or nodes",
    )
