"""perjoule plan RUN... --tokens 300e9 --devices 64"""

from __future__ import annotations

import argparse
import re

from perjoule.analysis.findings import exit_code
from perjoule.analysis.planning import Request, plan
from perjoule.analysis.sets import Purpose
from perjoule.cli.common_flags import (
    add_allow_flag,
    add_cost_flags,
    add_run_flags,
    comma_list,
    print_answer,
    sets_from,
    tariff_from,
)
from perjoule.core.errors import InputError
from perjoule.report.plans import as_record, as_sections


def _counts(text: str) -> list[int]:
    if not all(re.fullmatch(r"0|[1-9][0-9]{0,17}", word) for word in comma_list(text) or [""]):  # 1,024 is not 1 and 24
        raise argparse.ArgumentTypeError(f"{text!r} is not a plain whole number such as 1024, or a list such as 64,128")
    return [int(word) for word in comma_list(text)]


def _amount(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a plain number, such as 5000 or 300e9") from None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_flags(parser, "a folder of runs, a result.json, or a result table")
    amount = parser.add_mutually_exclusive_group(required=True)
    amount.add_argument("--tokens", type=_amount, metavar="N", help="the tokens to train on, such as 300e9")
    amount.add_argument(
        "--work", type=_amount, metavar="N", help="the amount of work in the runs' unit, such as images"
    )
    parser.add_argument("--unit", metavar="NAME", help="that of --work, where the runs have several")
    about = "the sizes to plan for; default: those that were measured"
    parser.add_argument("--devices", type=_counts, action="extend", default=[], metavar="N[,N]", help=about)
    cheapest = "name the cheapest measured setting that"
    parser.add_argument("--deadline-days", type=_amount, metavar="DAYS", help=f"{cheapest} is done by then")
    parser.add_argument("--budget-kwh", type=_amount, metavar="KWH", help=f"{cheapest} needs no more, with the PUE")
    add_allow_flag(parser, "rank offers in spite of other code, or of a named parameter that changes the work")
    parser.add_argument("--json", action="store_true", help="print JSON")
    add_cost_flags(parser, "cost and CO2")


def execute(arguments: argparse.Namespace) -> int:
    if arguments.unit and arguments.work is None:
        raise InputError("--unit goes with --work. Use that in place of --tokens.")
    work, unit = (arguments.tokens, "tokens") if arguments.work is None else (arguments.work, arguments.unit)
    request = Request(work, unit, tuple(arguments.devices), arguments.deadline_days, arguments.budget_kwh)
    tariff = tariff_from(arguments)
    answer = plan(sets_from(arguments, Purpose.PLAN), request, tariff, arguments.allow)
    print_answer(as_record(answer) if arguments.json else as_sections(answer))
    return exit_code(answer.findings, "the plan")
