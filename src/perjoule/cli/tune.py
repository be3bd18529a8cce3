"""perjoule tune, and what a tuning job of `perjoule run` prints."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from perjoule.cli.display import print_study
from perjoule.core.errors import InputError
from perjoule.core.files import read_record
from perjoule.core.log import log
from perjoule.core.run_folder import RunFolder
from perjoule.core.study_record import STUDY_FILE, Study
from perjoule.results.status import log_tail
from perjoule.study.tuner import flags, job
from perjoule.study.tuner.allocation import current_allocation
from perjoule.study.tuner.tuning import TuningJob
from perjoule.suite.jube_files import job_folders


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "perjoule tune [WORKLOAD] [--algorithm NAME] [--objective NAME] [trainer flags] ..."
    add = parser.add_argument
    add("workload", nargs="?", choices=[w.name for w in flags.TUNED], help="default: the first that takes the flags")
    flags.add_search_flags(parser)
    add("--ranks", type=int, metavar="N", help="default: one per GPU; on CPUs the allocation's tasks, or 1")
    add("--site", help="a site's name or file; default: PERJOULE_SITE")
    add("--out", type=Path, default=Path("tuning"), metavar="DIR", help="resumed if it exists (default ./tuning)")
    flags.add_trainer_flags(parser)


def execute(arguments: argparse.Namespace) -> int:
    if arguments.ranks is not None and not 0 < arguments.ranks <= 10**5:
        raise InputError(f"--ranks is {arguments.ranks}. Give the number of processes, from 1.")
    spec, allocation = current_allocation(
        flags.spec_from_flags(arguments), arguments.ranks, arguments.site, arguments.out.absolute()
    )
    tuning = flags.tuning_from_flags(arguments, spec, allocation)
    if (spec.max_len, spec.global_batch_size) != (arguments.max_len, arguments.global_batch_size):
        sizes = f"length {spec.max_len} and global batch {spec.global_batch_size}"
        log.info(f"no accelerator was found, so this is a rehearsal with {sizes}.")
    return _run(tuning)


def run_job(folder: RunFolder, deadline: float) -> int:
    """Run the tuning that `perjoule run` planned in this folder, and return the job's exit code."""
    with job.tuning_in_job(folder, deadline) as tuning:
        return _run(tuning)


def _run(tuning: TuningJob) -> int:
    def show(study: Study) -> None:
        _print_answer(study)
        print(f"Study: {tuning.folder / STUDY_FILE}")

    return 0 if tuning.run(lambda line: print(line, file=sys.stderr), show) else 1


def _print_answer(study: Study) -> None:
    print(study.title, end="\n\n")
    print_study(study)


def print_outcome(run: Path, csv: Path) -> bool:
    """Print each job's study, and return whether every job found a setting that runs."""
    endings = []
    for folder in job_folders(run):
        ending = folder.ending.read_text().strip()
        endings.append(ending)
        if study := job.study_of(folder):
            _print_answer(study)
            continue
        error_log = folder.path / read_record(folder.job, "job")["error_log"]
        print(f"The tuner gave no answer ({ending}). See {error_log}:")
        for line in log_tail(error_log).splitlines()[-5:]:
            print(line)
    print(f"Table: {csv}")
    return all(ending == "exit 0" for ending in endings)
