"""Job scripts, from the templates in platform/jobs. Every value is quoted, except those that are shell."""

from __future__ import annotations

import platform
import re
import shlex
import sys
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from perjoule.core.errors import InputError
from perjoule.core.flags import to_flags
from perjoule.core.hostlist import compress
from perjoule.core.locations import cache_dir
from perjoule.core.run_folder import RunFolder, power_file_name
from perjoule.energy.sharing import NODE_CPUS
from perjoule.suite import slurm
from perjoule.suite.benchmarks import find_benchmark
from perjoule.suite.context import Context
from perjoule.suite.jobs import Job, split_parameter

_CONTINUED = " \\\n    "
# Blocks in glibc's caches keep freed tensors apart, and sharding would then take more memory, not less.
_NO_MALLOC_CACHES = (
    'export GLIBC_TUNABLES="glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0${GLIBC_TUNABLES:+:$GLIBC_TUNABLES}"'
)
# The host's Python settings would shadow the image's packages, and Triton would look for the host's compiler.
_NOT_FOR_IMAGES = "PYTHONPATH PYTHONHOME CC CXX"
_MPI_LAUNCHERS = ("mpiexec", "mpirun")
# Only the node knows these, once its modules are loaded.
_FIND_APPTAINER = (
    "apptainer=apptainer; type apptainer &> /dev/null || ! type singularity &> /dev/null || apptainer=singularity"
)
_FIND_HOST_PATHS = """host_paths=()
for path in {}; do [ ! -e "$path" ] || host_paths+=(--bind "$path"); done"""
_NODE_CPUS = 'sinfo --noheader --all --Node --nodes="$SLURM_JOB_NODELIST" --format=%c | sort -n | tail -n 1'


def scheduler_of(context: Context) -> str:
    """Return `slurm` or `local`.

    An image is built where the network is, unless only the compute nodes have its architecture.
    """
    if context.builds_image and context.site.architecture == platform.machine():
        return "local"
    return context.site.scheduler


class Slot(NamedTuple):
    """A job's place in its run."""

    number: int
    name: str
    folder: RunFolder
    code: Path  # the run's copy
    hosts: tuple[str, ...] = ()  # the nodes that it must have, and have to itself


def job_script(context: Context, job: Job, slot: Slot, command: str, **fields: str) -> str:
    """Return a job's script, with `fields` in the template's.

    Without them, one process runs the command, with no set-up.
    """
    parameters = job.parameters
    values = {
        "DIRECTIVES": "\n".join([*_directives(context, parameters, slot.name, slot.folder.path), *_placement(slot)]),
        "FOLDER": shlex.quote(str(slot.folder.path)),
        "OUTPUT_LOG": shlex.quote(parameters["outlogfile"]),
        "ERROR_LOG": shlex.quote(parameters["errlogfile"]),
        "SECONDS": str(job.seconds - min(60, max(15, job.seconds // 10))),  # the rest is for saving the records
        "TASKS": "1",
        "SETUP": "",
        "LAUNCHER": "",
        "COMMAND": command,
        "POSTPROCESS": parameters["postprocess"],
        **fields,
    }
    template = (slot.code / "platform" / "jobs" / f"{scheduler_of(context)}.job.in").read_text(encoding="utf-8")
    return re.sub("#([A-Z_]+)#", lambda match: values.get(match[1], match[0]), template).rstrip() + "\n"


def _launched_script(context: Context, job: Job, slot: Slot, command: str, setup: list[str]) -> str:
    """Return the script of a job whose tasks the launcher starts."""
    starter = [] if scheduler_of(context) == "local" else _starter(context, job.parameters)
    launcher = " ".join(filter(None, [job.parameters["measurement"], shlex.join(starter)]))
    lines = "\n".join(filter(None, setup))
    return job_script(context, job, slot, command, TASKS=job.parameters["tasks"], SETUP=lines, LAUNCHER=launcher)


def benchmark_script(context: Context, job: Job, slot: Slot) -> str:
    """Return the script of a job that runs the workload's launcher."""
    flags = [*to_flags(job.spec), ["--out", str(slot.folder.path)], *_cache_flags(context)]
    if job.compile_only:
        flags.append(["--compile-only"])
    command = _CONTINUED.join([*_trainer(context, job, slot.code), *map(shlex.join, flags), '--deadline "$deadline"'])
    notes = [f"echo {shlex.quote('perjoule: ' + note)}" for note in job.notes]
    return _launched_script(context, job, slot, command, [*notes, *_setup(context, job)])


def image_script(context: Context, job: Job, slot: Slot) -> str:
    """Return the script of the job that builds an image."""
    one_task = {"nodes": "1", "tasks": "1", "taskspernode": "1", "timelimit": "02:00:00"}
    job = replace(job, parameters={**job.parameters, **one_task})
    definition = slot.code / "containers" / f"{context.platform.image}.def"
    command = ["bash", str(slot.code / "containers" / "build.sh"), str(job.image), str(definition)]
    if base := context.site.image_base:
        command += ["--build-arg", f"BOOTSTRAP={'localimage' if Path(base).exists() else 'docker'}"]
        command += ["--build-arg", f"BASE={base.removeprefix('docker://')}"]
    command += split_entries(context.site.build_options, "build_options")
    return _launched_script(context, job, slot, shlex.join(command), [*_modules(context), job.parameters["preprocess"]])


def trial_script(context: Context, job: Job, study: Path) -> str:
    """Return a script that does what a benchmark's job does, with the flags left to the caller.

    `study` has its own copy of the code.
    """
    local, parameters = context.site.scheduler == "local", job.parameters
    setup = _setup(context, job, keep_ranks=local)
    if local:
        setup.append("unset SLURM_STEP_NUM_TASKS PMI_SIZE PALS_RANKID OMPI_COMM_WORLD_SIZE")
    launcher = [parameters.get("measurement") or "exec", "" if local else shlex.join(_starter(context, parameters))]
    lines = [*_trainer(context, job, study / "code"), *map(shlex.join, _cache_flags(context))]
    command = " ".join(filter(None, [*launcher, _CONTINUED.join([*lines, '"$@"'])]))
    return "\n".join(filter(None, ["#!/bin/bash", "set -e", *setup, command])) + "\n"


def _directives(context: Context, parameters: dict[str, str], name: str, folder: Path) -> list[str]:
    """Return the job's #SBATCH lines."""
    # Slurm puts the job's folder before a log's name, and then expands the % signs of both.
    logs = Path(str(folder).replace("%", "%%")) if "%" in str(folder.resolve()) else Path()
    options = {
        "job-name": parameters["jobname"] or name,
        "comment": slurm.comment(folder),
        "account": parameters["account"],
        "partition": parameters["queue"],
        "nodes": parameters["nodes"],
        "ntasks": parameters["tasks"],
        "ntasks-per-node": parameters["taskspernode"],
        "cpus-per-task": parameters["threadspertask"],
        "gres": parameters["gres"],
        "time": parameters["timelimit"],
        "output": str(logs / parameters["outlogfile"]),
        "error": str(logs / parameters["errlogfile"]),
        "mail-user": parameters["mail"],
        "mail-type": parameters["notification"],
    }
    flags = [f"--{option}={shlex.quote(value)}" for option, value in options.items() if value]
    # A requeued job would find its own first attempt's files.
    lines = [f"#SBATCH {flag}" for flag in [*flags, "--no-requeue", *context.site.sbatch_options]]
    return [*lines, *parameters["additional_job_config"].splitlines()]


def _placement(slot: Slot) -> list[str]:
    return [f"#SBATCH --nodelist={compress(slot.hosts)}", "#SBATCH --exclusive"] if slot.hosts else []


def _starter(context: Context, parameters: dict[str, str]) -> list[str]:
    """Return the command that starts the tasks, such as srun with its options."""
    starter = split_parameter(parameters, "starter")
    theirs = [
        *split_entries(context.site.launcher_options, "launcher_options"),
        *split_parameter(parameters, "args_starter"),
    ]
    if starter and Path(starter[0]).stem in _MPI_LAUNCHERS:
        count = [] if {"-n", "-np", "--np"} & {*starter, *theirs} else ["-n", parameters["tasks"]]
        return ["env", f"WORLD_SIZE={parameters['tasks']}", *starter, *count, *theirs]  # PALS sets no such variable
    # Without the first, srun waits for ever for the others when one task dies. Without the second, the tasks get
    # none of the script's variables where the centre sets SBATCH_EXPORT=NONE.
    ours = ["--kill-on-bad-exit=1", "--export=ALL", f"--cpus-per-task={parameters['threadspertask']}"]
    return [*starter, *ours, *theirs]


def split_entries(entries: list[str], name: str) -> list[str]:
    """Split each entry of a site's list as a shell would, and return all the arguments. `name` is the list's key."""
    argv = []
    for entry in entries:
        argv += split_parameter({name: entry}, name)
    return argv


def _modules(context: Context) -> list[str]:
    modules = split_entries(context.site.modules, "modules")
    if not modules:
        return []
    return ["type module > /dev/null 2>&1 || source /etc/profile || true", f"module load {shlex.join(modules)} || exit"]


def _environment(context: Context, job: Job, keep_ranks: bool) -> list[str]:
    inherited = f"unset {'' if keep_ranks else 'RANK WORLD_SIZE LOCAL_RANK '}TORCHELASTIC_RUN_ID ENERGY_PATH"
    exported = {"OMP_NUM_THREADS": job.parameters["threadspertask"]}
    if context.system:
        exported["ENERGY_PATH"] = power_file_name(context.system)
    if context.site.interface:
        exported["GLOO_SOCKET_IFNAME"] = exported["NCCL_SOCKET_IFNAME"] = context.site.interface
    if context.platform.is_ipu:
        exported["GCDA_MONITOR"] = "1"
    exported.update(context.workload.environment(job.spec))
    if job.image:
        exported["PYTHONNOUSERSITE"] = "1"  # the home folder is bound, and its packages are not the image's
        inherited += f" {_NOT_FOR_IMAGES}"
        if "--nv" in context.platform.container_flags:
            exported["TRITON_LIBCUDA_PATH"] = "/.singularity.d/libs"  # where --nv puts the driver's library
    exported.update({**context.site.command_variables, **context.site.environment})
    allocator = [_NO_MALLOC_CACHES] if not context.platform.accelerator and job.ranks > 1 else []
    return [inherited, *allocator, *(f"export {name}={shlex.quote(value)}" for name, value in exported.items())]


def _setup(context: Context, job: Job, keep_ranks: bool = False) -> list[str]:
    """Return the lines that prepare the job's shell."""
    lines = [*_modules(context), *_environment(context, job, keep_ranks), job.parameters.get("preprocess", "")]
    if not job.image:
        return lines
    lines.append(_FIND_APPTAINER)
    if paths := context.platform.host_paths:
        lines.append(_FIND_HOST_PATHS.format(" ".join(f'"{path}"' for path in paths)))
    if context.site.scheduler == "slurm":
        lines.append(f"export {NODE_CPUS}=$({_NODE_CPUS})")
    return lines


def compile_cache() -> Path:
    return cache_dir() / "poptorch"


def _trainer(context: Context, job: Job, code: Path) -> list[str]:
    """Return the trainer's command without its flags, a line at a time."""
    site, spec = context.site, job.spec
    lines = [_container(context, job, code.parent)] if job.image else []
    if context.platform.is_ipu and job.ranks > 1:
        counts = {"num-instances": job.ranks, "num-replicas": spec.data_parallel(job.ranks)}
        counts["ipus-per-replica"] = spec.ipus_per_replica
        options = [*(f"--{n}={v}" for n, v in counts.items()), *split_entries(site.poprun_options, "poprun_options")]
        lines.append(shlex.join(["poprun", *options]))
    python = site.python or ("python3" if job.image else sys.executable)
    launcher, *arguments = find_benchmark(context.benchmark).launcher
    return [*lines, shlex.join([python, str(code / "benchmarks" / launcher), *arguments])]


def _cache_flags(context: Context) -> list[list[str]]:
    return [["--executable-cache-dir", str(compile_cache())]] if context.platform.is_ipu else []


def _container(context: Context, job: Job, run: Path) -> str:
    """Return the command that enters the job's image, with all that the job reads bound."""
    folders = [run]
    if context.platform.is_ipu:
        folders.append(compile_cache())
    folders += context.workload.folders(job.spec)
    folders += [Path(m.removeprefix("replay:")).parent for m in job.spec.energy_methods if m.startswith("replay:")]
    for path in folders:
        if re.search("[,:]", str(path)):
            raise InputError(f"Apptainer cannot bind {path}, for its comma or colon. Use another folder.")
    binds = []
    for bind in [*map(str, folders), *context.site.binds]:
        binds += ["--bind", bind]
    options = split_entries(context.site.container_options, "container_options")
    host_binds = ['"${host_paths[@]}"'] if context.platform.host_paths else []
    return " ".join(
        [
            "$apptainer exec",
            *host_binds,
            shlex.join([*context.platform.container_flags, *binds, *options, str(job.image)]),
        ]
    )
