"""What the JUBE scripts call. Users do not."""

from __future__ import annotations

import os
import sys
from pathlib import Path

from perjoule.core.errors import exit_code
from perjoule.core.log import log
from perjoule.core.secrets import without_secrets
from perjoule.results import row
from perjoule.suite.benchmarks import SELFTEST, TUNERS, find_benchmark, own_sources
from perjoule.suite.jube_files import job_folders, keep_first_state, make_state_private, read_configuration
from perjoule.workloads import stored

# Two of these run for each job, so each imports only what it needs.


def _begin(run: str, suite: str) -> None:
    from perjoule.suite.context import decide
    from perjoule.suite.snapshot import freeze

    configuration = read_configuration(Path(run))
    benchmark = find_benchmark(configuration.benchmark, Path(os.environ.get("PERJOULE_WORKLOAD_DIR", ".")))
    context = decide(configuration, Path(suite))
    if context.each_node:
        from perjoule.suite.each_node import check_request

        check_request(context, Path(suite))
    freeze(Path(suite), Path(run), own_sources(benchmark))
    context.save(Path(run))
    if context.holds_secrets:
        make_state_private(Path(run))


def _plan(run: str) -> None:
    from perjoule.suite.context import Context
    from perjoule.suite.each_node import multiplied
    from perjoule.suite.plan import Planner, plan, plan_benchmark, plan_image, write_plan
    from perjoule.suite.scaling import mixing_note

    context = Context.load(Path(run))
    planner: Planner = plan_image if context.builds_image else plan_benchmark
    if context.benchmark in TUNERS.values():
        from perjoule.cli import tune_job

        planner = tune_job.plan
    if context.benchmark == SELFTEST:
        from perjoule.cli import selftest_job

        planner = selftest_job.plan
    planned = plan(Path(run), context, planner)
    for note in filter(None, [*context.site.notes, mixing_note([entry.job for entry in planned])]):
        log.info(note)
    settings = planned
    if context.each_node:
        planned = multiplied(Path(run), context, planner, settings)
    if context.dry_run:
        from perjoule.cli.dry_run import show

        show(planned)
        return
    remarks = [note for entry in planned for note in entry.job.notes if not context.builds_image]
    noun = "setting" if context.each_node else "job"
    remarks += [f"{noun} {entry.number}: {warning}" for entry in settings for warning in entry.job.warnings]
    for remark in dict.fromkeys(remarks):
        log.info(remark)
    if any(entry.job.holds_secrets for entry in settings):  # they may be written in the script
        make_state_private(Path(run))
    keep_first_state(Path(run))
    write_plan(Path(run), context, planned)


def _submit(number: str) -> None:
    from perjoule.suite.submit import submit

    record = submit(Path.cwd(), int(number))
    workload, spec = stored(record["spec"])
    shown = without_secrets({**record, "settings": workload.settings(spec, record["world"])})
    print(row.lines({**shown["labels"], **shown["settings"]}), end="")


def _poll(run: str) -> None:
    from perjoule.suite.slurm import poll

    poll(job_folders(Path(run)))


def _tune(deadline: str) -> int:
    from perjoule.cli import tune_job

    return tune_job.run(deadline)


def _answer(work: str) -> None:
    from perjoule.cli import tune_job

    tune_job.print_answer(work)


def _verdict(work: str) -> None:
    from perjoule.cli import selftest_job

    selftest_job.print_row(work)


def main() -> int:
    def dispatch() -> int:
        name, *arguments = sys.argv[1:]
        steps = {"begin": _begin, "plan": _plan, "submit": _submit, "settle": _poll, "tune": _tune, "answer": _answer}
        steps["verdict"] = _verdict
        return steps[name](*arguments) or 0  # type: ignore[operator]

    return exit_code(dispatch)


if __name__ == "__main__":
    sys.exit(main())
