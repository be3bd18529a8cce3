"""perjoule history RUNS"""

from __future__ import annotations

import argparse
from pathlib import Path

from perjoule.analysis.findings import exit_code
from perjoule.analysis.history import history
from perjoule.analysis.sets import Purpose
from perjoule.cli.common_flags import (
    ALLOW_CODE,
    add_allow_flag,
    add_metrics_flag,
    add_run_flags,
    add_since_flag,
    end_of,
    print_answer,
    sets_from,
)
from perjoule.core.errors import InputError
from perjoule.report.history import as_record, as_sections, test_cases
from perjoule.report.junit import check_junit_path, write_junit


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_flags(parser, "a folder of runs, or a result.json")
    parser.add_argument(
        "--fail-below",
        type=float,
        metavar="RATIO",
        help="exit 1 if the latest runs are below this share of the best stable stretch",
    )
    about = "judge an archive as on that day, such as 2026-03-31; later runs are left out"
    parser.add_argument("--as-of", type=end_of, metavar="DATE", help=about)
    add_since_flag(parser)
    add_metrics_flag(parser)
    add_allow_flag(parser, ALLOW_CODE)
    parser.add_argument("--junit", type=Path, metavar="FILE", help="also write the verdicts as JUnit XML")
    parser.add_argument("--json", action="store_true", help="print JSON")


def execute(arguments: argparse.Namespace) -> int:
    if arguments.junit:
        if arguments.fail_below is None:
            raise InputError("--junit writes the verdicts of --fail-below RATIO. Add that.")
        check_junit_path(arguments.junit, "history")
    sets = sets_from(arguments, Purpose.HISTORY, arguments.as_of)
    followed = history(
        sets.catalog, arguments.metrics, arguments.fail_below, arguments.as_of, arguments.allow, arguments.since
    )
    followed.remarks.extend(sets.remarks)
    if arguments.junit and followed.gate:
        title = f"--fail-below {followed.gate.bar:g}"
        write_junit(arguments.junit, "history", title, test_cases(followed, followed.gate), followed.remarks)
    print_answer(as_record(followed) if arguments.json else as_sections(followed))
    return exit_code(followed.gate.findings, "--fail-below") if followed.gate else 0
