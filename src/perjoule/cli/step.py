"""What the JUBE scripts and their bridge call. Users do not.

Two of these steps run for each job, so each imports only what it needs.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from pathlib import Path

from perjoule.cli.kinds import KINDS, JobKind, load
from perjoule.core.errors import exit_code
from perjoule.core.files import read_record, write_record
from perjoule.core.run_folder import RunFolder


def _begin(run: str, suite: str) -> None:
    from perjoule.suite.steps import begin

    begin(Path(run), Path(suite))


def _plan(run: str) -> None:
    from perjoule.suite import steps
    from perjoule.suite.context import Context
    from perjoule.suite.plan import dry_run_text

    context = Context.load(Path(run))
    planned = load(KINDS[context.kind].plan)(Path(run), context)
    steps.log_notes(context, planned)
    if not context.dry_run:
        steps.store_plan(Path(run), context, planned)
    elif record := os.environ.get("PERJOULE_DRY_RUN_RECORD"):  # `perjoule run` reads it. JUBE alone has none.
        write_record(Path(record), "dry-run", {"jobs": len(planned), "text": dry_run_text(planned) + "\n"})
    else:
        print(dry_run_text(planned))


def _submit(number: str) -> None:
    from perjoule.suite.submit import row_lines, submit

    print(row_lines(submit(Path.cwd(), int(number))), end="")


def _poll(run: str) -> None:
    from perjoule.suite.jube_files import job_folders
    from perjoule.suite.slurm import poll

    poll(job_folders(Path(run)))


def _kind_of(folder: RunFolder) -> JobKind:
    return KINDS[read_record(folder.job, "job")["kind"]]


def _run(deadline: str) -> int:
    folder = RunFolder(Path.cwd())
    return load(_kind_of(folder).run)(folder, float(deadline))


def _print_row(work: str) -> None:
    folder = RunFolder(Path(work))
    print(load(_kind_of(folder).row)(folder), end="")


# Users' copies of the suite call these by name.
_STEPS: dict[str, Callable[..., int | None]] = {
    "begin": _begin,
    "plan": _plan,
    "submit": _submit,
    "settle": _poll,
    "run": _run,
    "answer": _print_row,
    "verdict": _print_row,
}


def main() -> int:
    name, *arguments = sys.argv[1:]
    return exit_code(lambda: _STEPS[name](*arguments) or 0)


if __name__ == "__main__":
    sys.exit(main())
