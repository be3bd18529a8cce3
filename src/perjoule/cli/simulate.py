"""perjoule simulate"""

from __future__ import annotations

import argparse
import json
from pathlib import Path

from perjoule.cli.display import print_study
from perjoule.cli.series_flags import COUNT, FINITE, NATURAL, add_flag, add_shared_flags
from perjoule.core.errors import InputError
from perjoule.core.files import stamp
from perjoule.core.log import log
from perjoule.core.study_record import STUDY_FILE
from perjoule.policy.batch_size import BatchSizeSearch
from perjoule.study.journal import JOURNAL_FILE
from perjoule.study.recur import trace_choice
from perjoule.study.recur.loop import POLICIES, why_it_ended
from perjoule.study.recur.simulator import TracedJob, simulate
from perjoule.study.recur.summary import Simulation
from perjoule.study.recur.traces import read_trace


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
    out = arguments.out
    if out and any((out / name).exists() for name in (STUDY_FILE, JOURNAL_FILE)):
        raise InputError(f"{out} holds a study already. Give --out a new folder.")
    folder = arguments.trace_dir or trace_choice.fallback_folder()
    gpu = trace_choice.choose_gpu(folder, arguments.gpu)
    trace = read_trace(folder, gpu)
    workload = trace_choice.choose_workload(folder, trace, (arguments.dataset, arguments.model, arguments.optimizer))
    target = trace_choice.choose_target(trace, workload, arguments.target_metric)
    runs, profiles = trace.runs[workload][target], trace.profiles[workload]
    job = TracedJob(runs, profiles, trace.max_power_w, arguments.max_epochs, arguments.eta_knob)
    first = trace_choice.choose_first_size(job, arguments.b_0)

    search = BatchSizeSearch(
        tuple(runs), first, job.max_epochs, arguments.beta_knob, arguments.window_size, arguments.seed
    )
    policy, planned = POLICIES[arguments.policy](search), arguments.num_recurrence or job.default_recurrences()
    trials = simulate(job, policy, search, planned)
    about = f"{' '.join(workload)} to {target:g} on {gpu}, from {folder}"
    provenance = (about, trace.energy_source, trace.left_out(workload))
    found = Simulation(job, trials, planned, arguments.policy, first, policy.favourite(), *provenance)
    if out:
        out.mkdir(parents=True, exist_ok=True)
        found.study().write(out)
    if arguments.json:
        settings = {**workload._asdict(), "gpu": gpu, "target_metric": target, "eta_knob": job.eta, "seed": search.seed}
        print(json.dumps({**stamp("simulation"), **settings, **found.record()}, allow_nan=False))
    else:
        print_study(found.study())
    if failure := why_it_ended(trials, planned):
        log.error(failure)
    return 1 if failure else 0
