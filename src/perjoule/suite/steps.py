"""What perjoule does when JUBE calls it before any job starts: beginning a run, and planning its jobs."""

from __future__ import annotations

import os
from pathlib import Path

from perjoule.core.errors import InputError
from perjoule.core.log import log
from perjoule.suite import each_node
from perjoule.suite.benchmarks import find_benchmark, own_sources
from perjoule.suite.context import Context, decide
from perjoule.suite.jube_files import keep_first_state, make_state_private, read_configuration
from perjoule.suite.plan import Planned, plan_benchmark, plan_image, plan_jobs, write_plan
from perjoule.suite.scaling import mixing_note
from perjoule.suite.snapshot import freeze


def begin(run: Path, suite: Path) -> None:
    """Decide what the run's tags and environment mean, and give the run its own copy of the code."""
    configuration = read_configuration(run)
    benchmark = find_benchmark(configuration.benchmark, Path(os.environ.get("PERJOULE_WORKLOAD_DIR", ".")))
    context = decide(configuration, suite)
    freeze(suite, run, own_sources(benchmark))
    context.save(run)
    if context.holds_secrets:
        make_state_private(run)


def plan_benchmarks(run: Path, context: Context) -> list[Planned]:
    """Plan the jobs that measure a workload: the script's own, or each of those on each node."""
    if not context.each_node:
        return plan_jobs(run, context, plan_benchmark)
    each_node.check_request(run, context)
    return each_node.on_each_node(run, context, plan_jobs(run, context, plan_benchmark))


def plan_images(run: Path, context: Context) -> list[Planned]:
    """Plan the job that builds an image."""
    if context.each_node:
        raise InputError("--each-node runs a benchmark, and not the tag container. Drop one.")
    planned = plan_jobs(run, context, plan_image)
    if len({entry.job.image for entry in planned}) < len(planned):
        raise InputError("the tag container builds one image, so it takes no sweep. Unset the swept parameters.")
    return planned


def log_notes(context: Context, planned: list[Planned]) -> None:
    """Log what a user should know of the site and of the sweep as a whole."""
    for note in context.site.notes:
        log.info(note)
    if mixing := mixing_note([entry.job for entry in planned]):
        log.info(mixing)


def store_plan(run: Path, context: Context, planned: list[Planned]) -> None:
    """Log each job's notes and warnings, and write the files from which the jobs are submitted."""
    notes: list[str] = []
    warnings: list[str] = []
    noun = "setting" if context.each_node else "job"
    for entry in planned:
        if not context.builds_image:
            notes += entry.job.notes
        warnings += [f"{noun} {entry.workpackage}: {warning}" for warning in entry.job.warnings]
    for remark in dict.fromkeys(notes + warnings):
        log.info(remark)
    if any(entry.job.holds_secrets for entry in planned):  # they may be written in the script
        make_state_private(run)
    keep_first_state(run)
    write_plan(run, context, planned)
