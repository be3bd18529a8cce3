"""perjoule sweep"""

from __future__ import annotations

import argparse
import math
import sys
from pathlib import Path
from typing import Any

from perjoule.cli.display import print_study
from perjoule.core.errors import InputError, RunFailure
from perjoule.core.log import log
from perjoule.core.supervisor import interrupt_on_termination
from perjoule.study.sweep.plan import plan
from perjoule.study.sweep.ray_options import ray_options
from perjoule.study.sweep.session import Resources, Sweep


def add_arguments(parser: argparse.ArgumentParser) -> None:
    lists: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}
    add = parser.add_argument
    add(
        "--set", type=Path, required=True, metavar="PREFIX", help="of a split or of folds; or Capriccio's DIR, or DIR/N"
    )
    add("--config", type=Path, metavar="FILE", help="train.py's options, as JSON or YAML", **lists)
    add("--model", metavar="NAME", help="default: each config's own", **lists)
    add("--seeds", type=int, metavar="N", help="default: each config's own", **lists)
    add("--out", type=Path, required=True, metavar="DIR", help="give the same again to resume")
    add("--gpus-per-trial", type=float, metavar="G", help="default: 0.5 for a base model, 1 for a large one, 2 above")
    add("--cpus-per-trial", type=int, metavar="N", help="default: 1, or 1 for each GPU")
    add("--cool-down", type=float, default=0, metavar="SECONDS", help="of rest between experiments")
    add("--ray-args", default="", metavar="'NAME=V, ...'", help="for ray.init, after OPT_FOR_RAY's; address= joins")


def _resources(arguments: argparse.Namespace) -> Resources:
    gpus, cpus = arguments.gpus_per_trial, arguments.cpus_per_trial
    if gpus is not None and not (gpus == 0 or 0.01 <= gpus < 1 or (gpus > 0 and gpus.is_integer())):
        raise InputError(f"--gpus-per-trial is {gpus:g}. Give a share from 0.01 to 1, or a whole number.")
    if cpus is not None and cpus < 1:
        raise InputError(f"--cpus-per-trial is {cpus}. Give at least 1.")
    if not 0 <= arguments.cool_down < math.inf:
        raise InputError(f"--cool-down is {arguments.cool_down:g}. Give seconds, from 0.")
    return Resources(ray_options(arguments.ray_args), cpus, gpus, arguments.cool_down)


def execute(arguments: argparse.Namespace) -> int:
    resources = _resources(arguments)
    trials = plan(arguments.set, arguments.config, arguments.model, arguments.seeds)
    sweep = Sweep(trials, arguments.out, resources, lambda line: print(line, file=sys.stderr, flush=True))
    interrupt_on_termination()
    try:
        print_study(sweep.run())
    except RunFailure as failure:
        log.error(failure)
        return 1
    except KeyboardInterrupt:
        print("\nperjoule: interrupted. The same command resumes the sweep.", file=sys.stderr)
        return 130
    print(f"Tables: {arguments.out / 'experiments.csv'} and runs.csv")
    return 0 if sweep.succeeded else 1
