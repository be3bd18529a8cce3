"""What a launcher does on each rank: choose the device, run the workload, and combine a run that is no job."""

from __future__ import annotations

import os
import sys
import time
from dataclasses import replace
from pathlib import Path
from typing import Any, Callable, NamedTuple

from perjoule.core.accelerators import systems
from perjoule.core.errors import InputError
from perjoule.core.platforms import CPU, CUDA
from perjoule.core.ranks import Rank, launch_id, this_rank
from perjoule.core.run_folder import COMPILED, OK, RunFolder
from perjoule.core.spec import Spec
from perjoule.core.workload import Workload
from perjoule.energy.limits import visible_gpus
from perjoule.energy.own_devices import platform_of
from perjoule.results.combine import combine_run
from perjoule.train import heap

ShowResult = Callable[[Any, Path], None]  # is given result.json's content, and the table of energies


class LaunchOptions(NamedTuple):
    out: Path | None  # the run's folder; default: a new one
    deadline: float | None  # Unix time
    compile_only: bool
    compile_cache: Path | None


def run_rank(workload: Workload[Any], spec: Spec, options: LaunchOptions, show: ShowResult) -> int:
    """Run this process's part of a workload, and return its exit code."""
    rank = this_rank().with_known_world()
    if workload.is_external:
        return _run_command(workload, spec, options, rank)
    if workload.runs_itself:
        return _run_itself(workload, spec, options, rank, show)
    return _run_timed_loop(workload, spec, options, rank, show)


def _run_command(workload: Workload[Any], spec: Spec, options: LaunchOptions, rank: Rank) -> int:
    from perjoule.tracking.command import run_in_job

    resolved = workload.resolve(replace(spec, device=spec.device or CPU.name), rank.world)
    return run_in_job(resolved, RunFolder(options.out or Path()), rank, options.deadline)


def _run_itself(workload: Workload[Any], spec: Spec, options: LaunchOptions, rank: Rank, show: ShowResult) -> int:
    system = systems().get(spec.system or "")
    device = spec.device or (system.device if system else platform_of(visible_gpus()).name)
    spec = workload.resolve(replace(spec, device=device), rank.world)
    spec = workload.stage(spec, None, True, Path.cwd()).spec
    folder = RunFolder(options.out or _new_folder(workload, rank))
    status = workload.run(spec, folder, rank, options.deadline)
    if not folder.job.exists():
        status = _combine(folder, show)
    return 0 if status == OK else 1


def _run_timed_loop(workload: Workload[Any], spec: Spec, options: LaunchOptions, rank: Rank, show: ShowResult) -> int:
    heap.begin_set_up()
    # torch is imported only now, so that --help and bad flags are answered at once.
    from perjoule.train.backends import default_device
    from perjoule.train.devices import gpu_platform
    from perjoule.train.fast_paths import secure_compile_cache
    from perjoule.train.run import RankRun, RunOptions

    secure_compile_cache()
    system = systems().get(spec.system or "")
    device = spec.device or (system.device if system else default_device(workload.platforms))
    if device == CUDA.name and not system:  # ROCm's torch calls its device that too
        device = gpu_platform().name
    spec = workload.resolve(replace(spec, device=device), rank.world)
    folder = RunFolder(options.out or _new_folder(workload, rank))
    run = RankRun(
        workload, spec, RunOptions(folder, rank, options.deadline, options.compile_only, options.compile_cache)
    )
    status = run.execute()

    # A job's results are combined by its next JUBE step, outside the allocation.
    if rank.index == 0 and not folder.job.exists():
        status = _combine(folder, show)
    code = 0 if status in (OK, COMPILED) else 1
    # An orderly exit would wait for ranks that are gone, and freeing a model that holds a gloo group can deadlock.
    # poprun's MPI wants one, though.
    if rank.world > 1 and (code or not spec.platform.is_ipu):
        sys.stdout.flush()
        os._exit(code)
    return code


def _combine(folder: RunFolder, show: ShowResult) -> str:
    """Write and show the run's result, and return its status."""
    output = folder.path / "combined_energy.csv"
    result = combine_run(folder, output)
    show(result, output)
    return result["status"]


def default_parent(workload: Workload[Any]) -> str:
    """Return the folder that holds the runs for which no folder was named."""
    return workload.name.partition(":")[0] + "_run"


def _new_folder(workload: Workload[Any], rank: Rank) -> Path:
    name = launch_id(rank.world) if rank.world > 1 else f"{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}"
    if name is None and "TORCHELASTIC_RUN_ID" in os.environ and os.environ.get("LOCAL_WORLD_SIZE") == str(rank.world):
        name = f"torchrun-{os.getppid()}"  # one torchrun is the parent of all
    if name is None:
        raise InputError("these ranks have no common name for a run folder. Add --out DIR.")
    return Path(default_parent(workload), name)
