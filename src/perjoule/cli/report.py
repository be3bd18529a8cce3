"""perjoule report RUN... --out report.html"""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from perjoule.analysis.contract import read_contract
from perjoule.analysis.description import printable
from perjoule.analysis.findings import exit_code
from perjoule.analysis.sets import Purpose
from perjoule.cli.common_flags import add_allow_flag, add_cost_flags, add_run_flags, sets_from, tariff_from
from perjoule.core.errors import InputError
from perjoule.report.content import Report
from perjoule.report.exports import write_report
from perjoule.report.outputs import check_documents


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_flags(parser, "a folder of runs or studies, a result.json, or a result table")
    parser.add_argument(
        "--out",
        action="append",
        type=Path,
        metavar="FILE",
        help="the page (.html) or the summary (.csv, .json, .md); may be repeated; default report.html",
    )
    parser.add_argument("--figures", type=Path, metavar="DIR", help="also save each figure there")
    parser.add_argument("--figure-format", choices=("svg", "png"), help="default svg")
    parser.add_argument("--title", default="Training throughput and energy", metavar="TEXT", help="the page's heading")
    add_allow_flag(parser, "set the sets side by side in spite of these differences, as `compare` does")
    parser.add_argument("--contract", type=Path, metavar="FILE", help="judge the runs as `check` does, and show it")
    parser.add_argument("--latest", action="store_true", help="with --contract: of a node that ran again, its latest")
    add_cost_flags(parser, "cost and CO2 per billion tokens, or per million of another unit")


def execute(arguments: argparse.Namespace) -> int:
    tariff = tariff_from(arguments)
    documents, figures = arguments.out or [Path("report.html")], arguments.figures
    if arguments.figure_format and not figures:
        raise InputError("--figure-format goes with --figures DIR. Add that.")
    if arguments.latest and not arguments.contract:
        raise InputError("--latest goes with --contract FILE. Add that.")
    if arguments.contract and len({name for name, _ in arguments.label}) + bool(arguments.runs) > 1:
        raise InputError("a contract judges one machine, and --label keeps sets apart. Write a report for each set.")
    check_documents(documents)
    contract = arguments.contract and read_contract(arguments.contract)
    report = Report(sets_from(arguments, Purpose.REPORT), tariff, arguments.allow, contract, arguments.latest)
    found = report.found
    write_report(report, printable(arguments.title), documents, figures, arguments.figure_format or "svg")

    for text in found.skipped:
        print(f"Skipped: {text}", file=sys.stderr)
    for text in found.disputed:
        print(f"Not verified: {text}", file=sys.stderr)
    print(report.extent)
    if part := report.watch.contract:
        print(f"{part.title}: {part.verdict}", *part.findings, sep="\n  ")
    for versus in report.versus:
        print(versus.title, *versus.findings, sep="\n  ")
    for section in report.sections:
        print(section.work.title, *section.cards, sep="\n  ")
    for warning in report.warnings:
        print(warning)
    print("Wrote", ", ".join(map(printable, filter(None, [*documents, figures]))))
    found.require_verified()
    return exit_code(report.watch.acceptance.findings, "the contract") if report.watch.acceptance else 0
