"""The self-test as a kind of job: its plan before submission, and its row afterwards."""

from __future__ import annotations

import json
from pathlib import Path
from pydoc_data.topics import topics

from perjoule.core.errors import InputError
from perjoule.core.files import write_text
from perjoule.core.run_folder import SELFTEST_TEXT, RunFolder
from perjoule.data.examples import TRAIN_SHARE, slice_files
from perjoule.data.tokens import write_tokens
from perjoule.results import row
from perjoule.selftest.plan import make_plan
from perjoule.selftest.report import SelftestReport
from perjoule.suite.context import Context
from perjoule.suite.plan import Planned, plan_benchmark, plan_jobs
from perjoule.suite.scripts import Slot, split_entries

_ROWS = 4000


def plan(run: Path, context: Context) -> list[Planned]:
    """Plan the run's jobs, each with the trials and the checks that its allocation allows."""
    if context.each_node:
        raise InputError("the self-test is one job. Drop --each-node, or use it with `perjoule run probes`.")
    return plan_jobs(run, context, _plan_job)


def _plan_job(context: Context, parameters: dict[str, str], slot: Slot) -> Planned:
    planned = plan_benchmark(context, parameters, slot)
    data = slot.code.parent / SELFTEST_TEXT  # in the run, which a container binds
    if not data.exists():
        write_data(data)
    poprun = split_entries(context.site.poprun_options, "poprun_options")
    tests = make_plan(planned.job.spec, planned.job.ranks, data, context.site.devices_per_node, poprun)
    extent = f"{len(tests.checks)} checks in {len(tests.trials)} trials"
    return planned._replace(record={**planned.record, "selftest": tests}, summary=f"{planned.summary}, {extent}")


def write_data(folder: Path) -> None:
    """Write real text that needs no download: Python's own documentation, in the forms that the workloads read.

    These are token files whose tokens are bytes, and a slice that labels each line by whether it is indented.
    """
    folder.mkdir(parents=True, exist_ok=True)
    texts = [topics[name] for name in sorted(topics)]
    write_tokens(folder / "python_docs", (list(text.encode()) for text in texts))
    lines = [line for line in "\n".join(texts).splitlines() if len(line.split()) > 2]
    rows = [json.dumps({"text": line.strip(), "label": int(line.startswith(" "))}) + "\n" for line in lines[:_ROWS]]
    split = int(len(rows) * TRAIN_SHARE)
    train_file, dev_file = slice_files(folder, 1)
    write_text(train_file, "".join(rows[:split]))
    write_text(dev_file, "".join(rows[split:]))


def row_lines(folder: RunFolder) -> str:
    """Judge a finished job, write its report, and return the lines for JUBE's table."""
    report = SelftestReport(folder)
    report.write()
    return row.lines(report.row())
