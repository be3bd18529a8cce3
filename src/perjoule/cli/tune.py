"""perjoule tune"""

from __future__ import annotations

import argparse
import dataclasses
import sys
from pathlib import Path

from perjoule.cli.display import print_study
from perjoule.core.errors import InputError
from perjoule.core.flags import add_parameters
from perjoule.core.log import log
from perjoule.core.parameters import Parameter, flag_name
from perjoule.core.spec import Spec
from perjoule.core.study_record import STUDY_FILE, Study
from perjoule.core.workload import tuning_of
from perjoule.policy.search import ALGORITHMS
from perjoule.policy.search.objective import OBJECTIVES
from perjoule.study.tuner.allocation import Allocation, here
from perjoule.study.tuner.options import TuneOptions
from perjoule.study.tuner.tuning import TuningJob
from perjoule.workloads import WORKLOADS, find

_TUNED = [workload for workload in map(find, WORKLOADS) if workload.tuning]
_AXES = {axis.name: axis.about for workload in _TUNED for axis in tuning_of(workload).axes}
_PARAMETERS = {p.name: p for workload in reversed(_TUNED) for p in workload.spec.parameters()}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "perjoule tune [WORKLOAD] [--algorithm NAME] [--objective NAME] [trainer flags] ..."
    add = parser.add_argument
    add("workload", nargs="?", choices=[w.name for w in _TUNED], help="default: the first that takes the flags")
    add("--algorithm", default="auto", metavar="NAME", help=f"{', '.join(ALGORITHMS)} (default auto)")
    add("--objective", default=OBJECTIVES[0], metavar="NAME", help=f"{', '.join(OBJECTIVES)} (default throughput)")
    add("--max-slowdown", type=float, metavar="PERCENT", help="for energy: how much longer a step may take")
    add("--max-trials", type=int, metavar="N", help="a budget, which counts the confirmation runs")
    add("--max-minutes", type=float, metavar="M", help="a budget, likewise")
    add("--timeout", type=float, metavar="S", help="for each trial; default: the window and 900 s, or 3600 s on IPUs")
    add("--rounds", type=int, default=3, metavar="N", help="how often the finalists are measured again (default 3)")
    add("--ranks", type=int, metavar="N", help="default: one per GPU; on CPUs the allocation's tasks, or 1")
    add("--site", help="a site's name or file; default: PERJOULE_SITE")
    add("--out", type=Path, default=Path("tuning"), metavar="DIR", help="resumed if it exists (default ./tuning)")
    space = parser.add_argument_group("the space: the values that may be tried. One value fixes a flag")
    add_parameters(parser, [_of_any_workload(p) for p in _PARAMETERS.values() if p.name not in _AXES])
    for axis, about in _AXES.items():
        space.add_argument(flag_name(axis), dest=f"allowed_{axis}", nargs="+", metavar="V", help=about)
    parser.set_defaults(**dict.fromkeys(_PARAMETERS))  # each workload has its own


def _of_any_workload(p: Parameter) -> Parameter:
    choices = [c for w in _TUNED for own in w.spec.parameters() if own.name == p.name for c in own.choices or ()]
    return dataclasses.replace(p, choices=tuple(dict.fromkeys(choices)) or None)


def _spec(arguments: argparse.Namespace) -> Spec:
    """Of the workload that is named, or else of the first that takes all the flags."""
    given = {name: value for name in _PARAMETERS if (value := getattr(arguments, name)) is not None}
    objections = []
    for workload in [find(arguments.workload)] if arguments.workload else _TUNED:
        own = {p.name: p.choices for p in workload.spec.parameters()}
        named = {**given, **{axis: words for axis in _AXES if (words := getattr(arguments, f"allowed_{axis}"))}}
        foreign = [name for name, value in named.items() if name not in own or value not in (own[name] or [value])]
        if not foreign:
            return workload.spec.from_dict(given)
        value = f" {given[foreign[0]]}" if foreign[0] in own else ""
        objections.append(f"{workload.title} does not take {flag_name(foreign[0])}{value}")
    raise InputError(f"{', and '.join(objections)}. Give the flags of one model.")


def planned(arguments: argparse.Namespace, spec: Spec, allocation: Allocation) -> TuningJob:
    options = TuneOptions(**{field.name: getattr(arguments, field.name) for field in dataclasses.fields(TuneOptions)})
    axes = {axis: words for axis in _AXES if (words := getattr(arguments, f"allowed_{axis}"))}
    return TuningJob(options, axes, spec, allocation)


def run(tuning: TuningJob) -> int:
    def show(study: Study) -> None:
        print(study.title, end="\n\n")
        print_study(study)
        print(f"Study: {tuning.folder / STUDY_FILE}")

    return 0 if tuning.run(lambda line: print(line, file=sys.stderr), show) else 1


def execute(arguments: argparse.Namespace) -> int:
    if arguments.ranks is not None and not 0 < arguments.ranks <= 10**5:
        raise InputError(f"--ranks is {arguments.ranks}. Give the number of processes, from 1.")
    spec, allocation = here(_spec(arguments), arguments.ranks, arguments.site, arguments.out.absolute())
    tuning = planned(arguments, spec, allocation)
    if (spec.max_len, spec.global_batch_size) != (arguments.max_len, arguments.global_batch_size):
        sizes = f"length {spec.max_len} and global batch {spec.global_batch_size}"
        log.info(f"no accelerator was found, so this is a rehearsal with {sizes}.")
    return run(tuning)
