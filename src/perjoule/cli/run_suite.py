"""perjoule run SUITE.yaml"""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from perjoule.analysis.suite import SuiteFile
from perjoule.cli.interruption import print_how_to_go_on
from perjoule.cli.terminal import progress_bar
from perjoule.core.errors import InputError, RunFailure
from perjoule.core.files import try_lock
from perjoule.core.log import log
from perjoule.suite.drive import Refused
from perjoule.suite.launch import Interrupted, RunRequest, resume_run, run_benchmark
from perjoule.suite.suite_file import installed_codes, read_suite
from perjoule.suite.suite_run import SuiteRun, dry_runs, open_defaults, other_code, plan_suite

PrintRun = Callable[[Path], bool]


def prepare(asked: RunRequest, only: Sequence[str], show: bool) -> tuple[SuiteFile, SuiteRun]:
    """Plans every benchmark's jobs, so that a mistake in the last one shows before the first is submitted."""
    suite = read_suite(Path(asked.benchmark))
    planned = plan_suite(suite, asked, only)
    codes = installed_codes(suite)
    for warning in [*other_code(suite, codes), *open_defaults(suite)]:
        log.warning(warning)
    for name, text in dry_runs(suite, planned):
        if show:
            print(f"===== {name} =====\n{text}")
    if show:
        print(f"Code: {', '.join(codes)}")
    return suite, planned


def run_all(planned: SuiteRun, minutes: float, print_run: PrintRun, suite: SuiteFile | None = None) -> int:
    """Runs the benchmarks one after another, so that none disturbs another. Without `suite`, it resumes them."""
    planned.out.mkdir(parents=True, exist_ok=True)
    with (planned.out / ".lock").open("a") as lock:
        if not try_lock(lock):
            raise InputError(f"another perjoule is at work on {planned.out}. Wait until it has ended.")
        if suite:
            planned.save(suite)
        else:
            os.chdir(planned.started_in)
        failed = []
        try:
            for name in planned.requests:
                print(f"===== {name} =====", flush=True)
                if not _run_one(planned, name, minutes, print_run):
                    failed.append(name)
                print(flush=True)
        except KeyboardInterrupt as interruption:
            print_how_to_go_on(planned.out, interruption.run if isinstance(interruption, Interrupted) else None)
            return 130
    count = len(planned.requests)
    print(f"{count - len(failed)} of {count} benchmarks succeeded. The runs are in {planned.out}.")
    if failed:
        print(f"Failed: {', '.join(failed)}. To run one anew, move its folder away and add --only NAME.")
    return int(bool(failed))


def _run_one(planned: SuiteRun, name: str, minutes: float, print_run: PrintRun) -> bool:
    """A benchmark that fails, or that the machine refuses only now, does not keep the others from running."""
    begun = planned.run_of(name)
    try:
        with progress_bar("jobs", "ended") as progress:
            if begun:
                run = resume_run(begun, minutes, progress)
            else:
                run = run_benchmark(planned.requests[name], minutes, progress)
    except Refused:
        return False
    except (InputError, RunFailure) as error:
        log.error(error)
        return False
    return print_run(run)
