"""The tuner as a kind of job: its plan before submission, its run, and its answer."""

from __future__ import annotations

import contextlib
import os
import platform
import shlex
import time
from collections.abc import Iterator
from dataclasses import asdict, replace
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from perjoule.core.errors import InputError, Parser
from perjoule.core.files import read_record, write_text
from perjoule.core.ranks import this_rank
from perjoule.core.run_folder import RunFolder
from perjoule.core.secrets import MASK, SHELL_PARAMETERS
from perjoule.core.study_record import STUDY_FILE, Study, read_study
from perjoule.core.workload import tuning_of
from perjoule.results import row
from perjoule.results.hosts import allocated
from perjoule.study.tuner.allocation import Allocation, allocation_of
from perjoule.study.tuner.flags import add_search_flags, add_trainer_flags, tuning_from_flags
from perjoule.study.tuner.tuning import TuningJob
from perjoule.suite.context import Context
from perjoule.suite.jobs import read_job, staged
from perjoule.suite.jube_files import read_workpackages
from perjoule.suite.plan import Planned, job_record, plan_jobs, summary, with_image_checked
from perjoule.suite.scripts import Slot, job_script
from perjoule.workloads import stored

_ANSWER_FILE = "answer.txt"
# The flag of `perjoule tune` for each of these parameters of the script.
_OPTIONS = {
    "algorithm": "--algorithm",
    "objective": "--objective",
    "max_slowdown": "--max-slowdown",
    "max_trials": "--max-trials",
    "max_minutes": "--max-minutes",
    "trial_timeout": "--timeout",
    "rounds": "--rounds",
}
_NOT_FOR_THE_WINNER = ("tune_dir", "repeats", "timelimit", "jobname", "datadir", "args_exec")


def plan(run: Path, context: Context) -> list[Planned]:
    """Plan the run's tunings. Each is one process in perjoule's own Python, whose trials start the launcher."""
    if context.each_node:
        raise InputError("--each-node runs a benchmark, and not the tuner. Drop one.")
    if any(parameters.get("scaling") for parameters in read_workpackages(run).values()):
        raise InputError("a tuning chooses the batches itself. Drop scaling, and set global_batch_size.")
    if context.site.architecture != platform.machine():
        raise InputError(
            f"the tuner would run this {platform.machine()} Python on {context.site.architecture} nodes. "
            "Install perjoule on such a node, and submit from there."
        )
    return plan_jobs(run, context, _plan_job)


def _plan_job(context: Context, parameters: dict[str, str], slot: Slot) -> Planned:
    axes = [axis.name for axis in tuning_of(context.workload).axes]
    # In the tuner's script, these list what its one job may try.
    space_flags = {p.jube: p.flag for p in context.workload.spec.parameters() if p.name in axes}
    job = read_job(context, {**parameters, **dict.fromkeys(space_flags, "")})
    job = with_image_checked(context, replace(staged(context, job), parameters=parameters))

    folder = Path(context.folder, os.path.expanduser(parameters["tune_dir"] or slot.folder.path / "tuning"))
    allocation = allocation_of(context, job, folder, os.environ.get("PERJOULE_SITE"), _carried(context, parameters))
    argv = [f"{flag}={parameters[name]}" for name, flag in {**_OPTIONS, **space_flags}.items() if parameters[name]]
    record = {**job_record(context, job), "tuning": {"options": argv, "place": asdict(allocation)}}

    command = shlex.join([str(slot.code.with_name("python")), "-m", "perjoule.cli.step", "run"]) + ' "$deadline"'
    script = job_script(context, job, slot, command)
    space = _tuning(record).algorithm.space
    extent = f"global batch {space.base.global_batch_size}, {len(space.settings())} settings"
    line = f"tune {summary(context, job)}, {' '.join(argv)}, {extent}"
    return Planned(slot.number, job, script, record, line, allocation.script)


def _carried(context: Context, parameters: dict[str, str]) -> dict[str, str]:
    """Return the user's job parameters that the winner's run needs too."""
    skipped = {*_OPTIONS, *_NOT_FOR_THE_WINNER, *(p.jube for p in context.workload.spec.parameters())}
    carried = {name: parameters[name] for name in context.settings if name not in skipped}
    for name in SHELL_PARAMETERS:
        if carried.get(name):
            carried[name] = MASK  # the answer shows them
    return carried


def _tuning(record: dict[str, Any]) -> TuningJob:
    """Return the tuning of a job's record. This raises what `perjoule tune` would, and runs nothing."""
    parser = Parser(prog="perjoule tune", allow_abbrev=False)
    add_search_flags(parser)
    add_trainer_flags(parser)
    arguments = parser.parse_args(record["tuning"]["options"])
    _, spec = stored(record["spec"])
    return tuning_from_flags(arguments, spec, Allocation(**record["tuning"]["place"]))


@contextlib.contextmanager
def tuning_in_job(folder: RunFolder, deadline: float) -> Iterator[TuningJob]:
    """Yield the job's tuning, to be run by the Unix time `deadline`. Its answer is written however it ends."""
    started = datetime.now(timezone.utc).isoformat(timespec="seconds")
    tuning = _tuning(read_record(folder.job, "job"))
    tuning.budget = replace(tuning.budget, fresh_seconds=deadline - time.time())
    try:
        yield tuning
    finally:
        if tuning.summary:
            last = row.place_and_date(allocated(folder) or [this_rank().host], started)
            write_text(folder.path / _ANSWER_FILE, row.lines({**tuning.summary.row(), **last}))


def row_lines(folder: RunFolder) -> str:
    """Return the lines for JUBE's table."""
    answer = folder.path / _ANSWER_FILE
    return answer.read_text(encoding="utf-8") if answer.exists() else "verdict: failed\n"


def study_of(folder: RunFolder) -> Study | None:
    """Return what a finished job found, or None if it gave no answer."""
    if not (folder.path / _ANSWER_FILE).exists():
        return None
    return read_study(Path(read_record(folder.job, "job")["tuning"]["place"]["folder"], STUDY_FILE))
