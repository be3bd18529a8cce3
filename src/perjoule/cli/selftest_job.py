"""The self-test as a JUBE job: its plan before submission, and its verdicts."""

from __future__ import annotations

import shlex
from pathlib import Path

from perjoule.core.run_folder import SELFTEST_TEXT, RunFolder
from perjoule.results import row
from perjoule.selftest.plan import make_plan
from perjoule.selftest.report import SelftestReport
from perjoule.selftest.text import write_data
from perjoule.suite.context import Context
from perjoule.suite.jube_files import job_folders
from perjoule.suite.plan import Planned, plan_benchmark
from perjoule.suite.scripts import Slot


def plan(context: Context, parameters: dict[str, str], slot: Slot) -> Planned:
    planned, site = plan_benchmark(context, parameters, slot), context.site
    data = slot.code.parent / SELFTEST_TEXT  # in the run, which a container binds
    if not data.exists():
        write_data(data)
    poprun = [word for entry in site.poprun_options for word in shlex.split(entry)]
    found = make_plan(planned.job.spec, planned.job.ranks, data, site.devices_per_node, poprun)
    extent = f"{len(found.checks)} checks in {len(found.trials)} trials"
    return planned._replace(record={**planned.record, "selftest": found}, summary=f"{planned.summary}, {extent}")


def print_row(work: str) -> None:
    report = SelftestReport(RunFolder(Path(work)))
    report.write()
    print(row.lines(report.row()), end="")


def print_outcome(run: Path, csv: Path) -> bool:
    """Returns whether no check failed."""
    reports = [SelftestReport(folder) for folder in job_folders(run)]
    for report in reports:
        print(*report.lines(), f"Report: {report.path}", sep="\n")
    print(f"Table: {csv}")
    return all(report.passed for report in reports)
