"""The kinds of job that `perjoule run` starts. A benchmark names its kind in suite/benchmarks.py."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable
from typing import Any, NamedTuple

from perjoule.suite.benchmarks import IMAGE, SELFTEST, TRAINING, TUNER


class JobKind(NamedTuple):
    """Each field names a function as `module:name`, so that a step imports only what it calls."""

    plan: str  # (run, context) -> the checked jobs, with their scripts and records
    print_outcome: str  # (run, its CSV file) -> whether every job did what was asked of it
    run: str = ""  # (job's folder, deadline) -> exit code, where the job's script calls perjoule and no launcher
    row: str = ""  # (job's folder) -> the lines for JUBE's table, where aux/combine_energy.py does not print them


KINDS = {
    TRAINING: JobKind(
        plan="perjoule.suite.steps:plan_benchmarks",
        print_outcome="perjoule.cli.table:print_outcome",
    ),
    IMAGE: JobKind(
        plan="perjoule.suite.steps:plan_images",
        print_outcome="perjoule.cli.run:print_image_outcome",
    ),
    TUNER: JobKind(
        plan="perjoule.study.tuner.job:plan",
        print_outcome="perjoule.cli.tune:print_outcome",
        run="perjoule.cli.tune:run_job",
        row="perjoule.study.tuner.job:row_lines",
    ),
    SELFTEST: JobKind(
        plan="perjoule.selftest.job:plan",
        print_outcome="perjoule.cli.selftest:print_outcome",
        row="perjoule.selftest.job:row_lines",
    ),
}


def load(name: str) -> Callable[..., Any]:
    """Import the function that a field of a `JobKind` names."""
    return pkgutil.resolve_name(name)
