"""perjoule simulate"""

from __future__ import annotations

import argparse
import dataclasses
import json
from pathlib import Path

from perjoule.cli.display import print_study
from perjoule.cli.series_flags import COUNT, FINITE, NATURAL, add_flag, add_shared_flags
from perjoule.core.files import stamp
from perjoule.core.log import log
from perjoule.study.recur import trace_choice
from perjoule.study.recur.loop import why_it_ended
from perjoule.study.recur.series import SimulationOptions, simulate_series


def add_arguments(parser: argparse.ArgumentParser, policy: str = "surrogate") -> None:
    parser.epilog = "Where the trace lacks a default and leaves no choice, what it has is taken."
    add_flag(parser, "trace-dir", Path, None, "default: the downloaded traces, else the small one that is shipped")
    add_flag(parser, "gpu", str, None, f"reads summary_power_GPU.csv (default {trace_choice.GPU})")
    for name, default in trace_choice.WORKLOAD._asdict().items():
        add_flag(parser, name, str, None, f"as the trace names it (default {default})")
    add_flag(parser, "target_metric", FINITE, None, f"one that the trace has (default {trace_choice.TARGET:g})")
    add_flag(parser, "max_epochs", COUNT, 16, "of one trial")
    first = f"the first batch size (default {trace_choice.FIRST_SIZE}, else the largest that is reliable)"
    add_flag(parser, "b_0", COUNT, None, first)
    add_flag(parser, "seed", NATURAL, 1, "of the runs drawn, and of the policy")
    add_shared_flags(parser, policy, recurrences=None, window=0)
    parser.add_argument("--json", action="store_true", help="print JSON, with the history of all trials")
    parser.add_argument("--out", type=Path, metavar="DIR", help="write study.json, for `perjoule report`")


def execute(arguments: argparse.Namespace) -> int:
    flags = {field.name: getattr(arguments, field.name) for field in dataclasses.fields(SimulationOptions)}
    simulation, settings = simulate_series(SimulationOptions(**flags), arguments.out)
    if arguments.json:
        print(json.dumps({**stamp("simulation"), **settings, **simulation.record()}, allow_nan=False))
    else:
        print_study(simulation.study())
    if failure := why_it_ended(simulation.trials, simulation.planned):
        log.error(failure)
    return 1 if failure else 0
