"""The tuner as a JUBE job: its check before submission, its run, and its answer."""

from __future__ import annotations

import dataclasses
import time
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from perjoule.cli import tune
from perjoule.cli.display import print_study
from perjoule.cli.main import command_parser
from perjoule.core.files import read_record, write_text
from perjoule.core.ranks import this_rank
from perjoule.core.run_folder import RunFolder
from perjoule.core.study_record import STUDY_FILE, read_study
from perjoule.results import row
from perjoule.results.hosts import allocated
from perjoule.results.status import log_tail
from perjoule.study.tuner.allocation import Allocation, plan_tuning
from perjoule.study.tuner.tuning import TuningJob
from perjoule.suite.context import Context
from perjoule.suite.jube_files import job_folders
from perjoule.suite.plan import Planned
from perjoule.suite.scripts import Slot
from perjoule.workloads import stored

_ANSWER_FILE = "answer.txt"


def _tuning(record: dict[str, Any]) -> TuningJob:
    """Raises what `perjoule tune` would, and runs nothing."""
    arguments = command_parser("tune").parse_args(record["tuning"]["options"])
    spec: Any = stored(record["spec"])[1]
    return tune.planned(arguments, spec, Allocation(**record["tuning"]["place"]))


def plan(context: Context, parameters: dict[str, str], slot: Slot) -> Planned:
    planned = plan_tuning(context, parameters, slot)
    space = _tuning(planned.record).algorithm.space
    extent = f"global batch {space.base.global_batch_size}, {len(space.settings())} settings"
    return planned._replace(summary=f"{planned.summary}, {extent}")


def run(deadline: str) -> int:
    """In the job's folder."""
    folder, started = RunFolder(Path.cwd()), datetime.now(timezone.utc).isoformat(timespec="seconds")
    tuning = _tuning(read_record(folder.job, "job"))
    tuning.budget = dataclasses.replace(tuning.budget, fresh_seconds=float(deadline) - time.time())
    try:
        return tune.run(tuning)
    finally:
        if tuning.summary:
            last = row.place_and_date(allocated(folder) or [this_rank().host], started)
            write_text(Path(_ANSWER_FILE), row.lines({**tuning.summary.row(), **last}))


def print_answer(work: str) -> None:
    path = Path(work, _ANSWER_FILE)
    print(path.read_text(encoding="utf-8") if path.exists() else "verdict: failed\n", end="")


def print_outcome(run_folder: Path, csv: Path) -> bool:
    """Returns whether every job found a setting that runs."""
    found = []
    for folder in job_folders(run_folder):
        record, answer = read_record(folder.job, "job"), folder.path / _ANSWER_FILE
        ending, log = folder.ending.read_text().strip(), folder.path / record["error_log"]
        found.append(ending == "exit 0")
        if answer.exists():
            study = read_study(Path(record["tuning"]["place"]["folder"], STUDY_FILE))
            print(study.title, end="\n\n")
            print_study(study)
        else:
            print(f"The tuner gave no answer ({ending}). See {log}:", *log_tail(log).splitlines()[-5:], sep="\n")
    print(f"Table: {csv}")
    return all(found)
