"""The trainer's command line. It is started as a process, once per rank."""

from __future__ import annotations

import argparse
import os
import sys
import time
from dataclasses import replace
from pathlib import Path
from typing import Any, Sequence

from perjoule.cli.combine import print_result
from perjoule.core.accelerators import systems
from perjoule.core.errors import InputError, Parser, disk_full_message, exit_code, is_disk_full
from perjoule.core.flags import add_flags, spec_from
from perjoule.core.log import log
from perjoule.core.platforms import CUDA
from perjoule.core.ranks import Rank, launch_id, this_rank
from perjoule.core.run_folder import COMPILED, OK, RunFolder
from perjoule.core.spec import Spec
from perjoule.core.workload import Workload
from perjoule.energy.limits import visible_gpus
from perjoule.energy.own_devices import platform_of
from perjoule.results.combine import combine_run
from perjoule.results.metrics import subset_caveat
from perjoule.results.steadiness import Throughput
from perjoule.train import heap
from perjoule.workloads import find


def _parser(workload: Workload[Any]) -> Parser:
    parser = Parser(description=f"Run {workload.title}, and measure throughput and energy.", allow_abbrev=False)
    parser.add_argument("--out", type=Path, metavar="DIR", help=f"default: a new folder in {_runs(workload)}/")
    parser.add_argument("--deadline", type=float, metavar="UNIX_TIME", help="have stopped by then")
    parser.add_argument("--compile-only", action="store_true", help="compile, fill the cache, and stop")
    parser.add_argument("--executable-cache-dir", type=Path, metavar="DIR", help="for compiled IPU programs")
    add_flags(parser, workload.spec)
    return parser


def _runs(workload: Workload[Any]) -> str:
    return workload.name.partition(":")[0] + "_run"


def _new_folder(workload: Workload[Any], rank: Rank) -> Path:
    name = launch_id(rank.world) if rank.world > 1 else f"{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}"
    if name is None and "TORCHELASTIC_RUN_ID" in os.environ and os.environ.get("LOCAL_WORLD_SIZE") == str(rank.world):
        name = f"torchrun-{os.getppid()}"  # one torchrun is the parent of all
    if name is None:
        raise InputError("these ranks have no common name for a run folder. Add --out DIR.")
    return Path(_runs(workload), name)


def _combine(folder: RunFolder) -> dict[str, Any]:
    output = folder.path / "combined_energy.csv"
    result = combine_run(folder, output)
    print_result(result, output)
    for caveat in filter(None, (Throughput.of(result["throughput"]).why, subset_caveat(result["metrics"]))):
        print("warning:", caveat)
    return result


def _run_itself(workload: Workload[Any], spec: Spec, arguments: argparse.Namespace, rank: Rank) -> int:
    system = systems().get(spec.system or "")
    device = spec.device or (system.device if system else platform_of(visible_gpus()).name)
    spec = workload.resolve(replace(spec, device=device), rank.world)
    spec = workload.stage(spec, None, True, Path.cwd()).spec
    folder = RunFolder(arguments.out or _new_folder(workload, rank))
    status = workload.run(spec, folder, rank, arguments.deadline)
    if not folder.job.exists():
        status = _combine(folder)["status"]
    return 0 if status == OK else 1


def _train(workload: Workload[Any], argv: Sequence[str]) -> int:
    arguments = _parser(workload).parse_args(argv)
    spec, rank = spec_from(arguments, workload.spec), this_rank().with_known_world()
    if workload.is_external:
        from perjoule.tracking.command import run_in_job

        return run_in_job(
            workload.resolve(replace(spec, device=spec.device or "cpu"), rank.world),
            RunFolder(arguments.out or Path()),
            rank,
            arguments.deadline,
        )
    if workload.runs_itself:
        return _run_itself(workload, spec, arguments, rank)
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
    folder = RunFolder(arguments.out or _new_folder(workload, rank))
    options = RunOptions(folder, rank, arguments.deadline, arguments.compile_only, arguments.executable_cache_dir)
    run = RankRun(workload, spec, options)
    status = run.execute()

    # A job's results are combined by its next JUBE step, outside the allocation.
    if rank.index == 0 and not folder.job.exists():
        status = _combine(folder)["status"]
    code = 0 if status in (OK, COMPILED) else 1
    # An orderly exit would wait for ranks that are gone, and freeing a model that holds a gloo group can deadlock.
    # poprun's MPI wants one, though.
    if rank.world > 1 and (code or not spec.platform.is_ipu):
        sys.stdout.flush()
        os._exit(code)
    return code


def _train_while_there_is_room(workload: str) -> int:
    try:
        code = _train(find(workload, Path.cwd()), sys.argv[1:])
        sys.stdout.flush()
        return code
    except OSError as error:
        if not is_disk_full(error):
            raise
        log.error(disk_full_message(error))
        os._exit(2)  # an orderly exit would wait for the other ranks, and complain of output that it cannot write


def main(workload: str) -> int:
    """`workload` is a name in the table, or `module:Class`."""
    return exit_code(lambda: _train_while_there_is_room(workload))
