"""perjoule compare A B"""

from __future__ import annotations

import argparse
from pathlib import Path

from perjoule.analysis.findings import exit_code
from perjoule.analysis.regression import judge
from perjoule.cli.common_flags import add_allow_flag, add_metrics_flag, print_answer
from perjoule.report.comparison import as_record, as_sections


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "a", type=Path, metavar="A", help="the baseline: a folder of runs, a result.json, or a result table"
    )
    parser.add_argument("b", type=Path, metavar="B", help="what is judged against it")
    add_allow_flag(
        parser, "compare in spite of precision, batch, data, length, model, scope, code or a named parameter"
    )
    add_metrics_flag(parser)
    parser.add_argument("--fail-below", type=float, metavar="RATIO", help="exit 1 if B is below this share of A")
    parser.add_argument("--recompute", action="store_true", help="work the figures out again from the raw samples")
    parser.add_argument("--json", action="store_true", help="print JSON")


def execute(arguments: argparse.Namespace) -> int:
    judgement = judge(
        arguments.a, arguments.b, arguments.allow, arguments.metrics, arguments.fail_below, arguments.recompute
    )
    print_answer(as_record(judgement) if arguments.json else as_sections(judgement, arguments.a, arguments.b))
    judgement.a.require_verified()
    judgement.b.require_verified()
    return exit_code(judgement.gate.findings, "--fail-below") if judgement.gate else 0
