"""The tuner's options as a command line. `perjoule tune` takes them so, and a tuning job's record holds them so."""

from __future__ import annotations

import argparse
import dataclasses
from typing import Any

from perjoule.core.errors import InputError
from perjoule.core.flags import add_parameters
from perjoule.core.parameters import Parameter, flag_name
from perjoule.core.workload import Workload, tuning_of
from perjoule.policy.search import ALGORITHMS
from perjoule.policy.search.objective import OBJECTIVES
from perjoule.study.tuner.allocation import Allocation
from perjoule.study.tuner.options import TuneOptions
from perjoule.study.tuner.tuning import TuningJob
from perjoule.workloads import WORKLOADS, find

TUNED = [workload for workload in map(find, WORKLOADS) if workload.tuning]


def _axes() -> dict[str, str]:
    """Return the help of each parameter that the tuner may vary, for any workload."""
    axes = {}
    for workload in TUNED:
        axes.update({axis.name: axis.about for axis in tuning_of(workload).axes})
    return axes


def _parameters() -> dict[str, Parameter]:
    """Return the parameters of all tuned workloads, each with the choices that any of them allows."""
    parameters: dict[str, Parameter] = {}
    for workload in reversed(TUNED):
        for p in workload.spec.parameters():
            others = parameters[p.name].choices if p.name in parameters else None
            choices = tuple(dict.fromkeys([*(p.choices or ()), *(others or ())]))
            parameters[p.name] = dataclasses.replace(p, choices=choices or None)
    return parameters


def add_search_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags of `TuneOptions`."""
    add = parser.add_argument
    add("--algorithm", default="auto", metavar="NAME", help=f"{', '.join(ALGORITHMS)} (default auto)")
    add("--objective", default=OBJECTIVES[0], metavar="NAME", help=f"{', '.join(OBJECTIVES)} (default throughput)")
    add("--max-slowdown", type=float, metavar="PERCENT", help="for energy: how much longer a step may take")
    add("--max-trials", type=int, metavar="N", help="a budget, which counts the confirmation runs")
    add("--max-minutes", type=float, metavar="M", help="a budget, likewise")
    add("--timeout", type=float, metavar="S", help="for each trial; default: the window and 900 s, or 3600 s on IPUs")
    add("--rounds", type=int, default=3, metavar="N", help="how often the finalists are measured again (default 3)")


def add_trainer_flags(parser: argparse.ArgumentParser) -> None:
    """Add the trainers' flags. Those that the tuner varies take the list of values that it may try."""
    axes, parameters = _axes(), _parameters()
    space = parser.add_argument_group("the space: the values that may be tried. One value fixes a flag")
    add_parameters(parser, [p for p in parameters.values() if p.name not in axes])
    for axis, about in axes.items():
        space.add_argument(flag_name(axis), dest=f"allowed_{axis}", nargs="+", metavar="V", help=about)
    parser.set_defaults(**dict.fromkeys(parameters))  # each workload has its own


def _allowed(arguments: argparse.Namespace) -> dict[str, list[str]]:
    allowed = {axis: getattr(arguments, f"allowed_{axis}") for axis in _axes()}
    return {axis: values for axis, values in allowed.items() if values}


def spec_from_flags(arguments: argparse.Namespace) -> Any:
    """Return the specification of the workload that is named, or else of the first that takes all the flags."""
    given = {name: getattr(arguments, name) for name in _parameters() if getattr(arguments, name) is not None}
    candidates = [find(arguments.workload)] if arguments.workload else TUNED
    objections = []
    for workload in candidates:
        flag = _foreign_flag(workload, {**given, **_allowed(arguments)})
        if not flag:
            return workload.spec.from_dict(given)
        objections.append(f"{workload.title} does not take {flag}")
    raise InputError(f"{', and '.join(objections)}. Give the flags of one model.")


def _foreign_flag(workload: Workload[Any], given: dict[str, Any]) -> str | None:
    """Return the first flag that the workload lacks, or whose value it does not allow."""
    declared = {p.name: p for p in workload.spec.parameters()}
    for name, value in given.items():
        if name not in declared:
            return flag_name(name)
        choices = declared[name].choices
        if choices and value not in choices:
            return f"{flag_name(name)} {value}"
    return None


def tuning_from_flags(arguments: argparse.Namespace, spec: Any, allocation: Allocation) -> TuningJob:
    """Return the checked tuning. Nothing has run or been written yet."""
    options = TuneOptions(**{field.name: getattr(arguments, field.name) for field in dataclasses.fields(TuneOptions)})
    return TuningJob(options, _allowed(arguments), spec, allocation)
