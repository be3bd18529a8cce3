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
from perjoule.report.document import Section
from perjoule.report.exports import chart_files, file_content
from perjoule.report.layout import report_document, terminal_sections
from perjoule.report.outputs import check_documents, write_all
from perjoule.report.render.terminal import print_sections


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
    parser.add_argument("--figure-format", choices=("svg", "png", "pdf"), help="default svg")
    parser.add_argument("--title", metavar="TEXT", help="the page's heading; default: what the runs are of")
    add_allow_flag(parser, "set the sets side by side in spite of these differences, as `compare` does")
    parser.add_argument("--contract", type=Path, metavar="FILE", help="judge the runs as `check` does, and show it")
    parser.add_argument("--latest", action="store_true", help="with --contract: of a node that ran again, its latest")
    add_cost_flags(parser, "cost and CO2 per billion tokens, or per million of another unit")


def execute(arguments: argparse.Namespace) -> int:
    tariff, paths = tariff_from(arguments), arguments.out or [Path("report.html")]
    _check_flags(arguments)
    inputs = [*arguments.runs, *(Path(path) for _, path in arguments.label), *filter(None, [arguments.contract])]
    check_documents(paths, inputs)
    contract = arguments.contract and read_contract(arguments.contract)
    report = Report(sets_from(arguments, Purpose.REPORT), tariff, arguments.allow, contract, arguments.latest)
    document = report_document(report, printable(arguments.title))

    files = {path: file_content(report, document, path) for path in paths}
    if arguments.figures:
        files |= chart_files(document, arguments.figures, arguments.figure_format or "svg")
    write_all(files)

    for text in report.found.skipped:
        print(f"Skipped: {text}", file=sys.stderr)
    for text in report.found.disputed:
        print(f"Not verified: {text}", file=sys.stderr)
    written = ", ".join(map(printable, filter(None, [*paths, arguments.figures])))
    print_sections([*terminal_sections(document), Section(findings=[f"Wrote {written}"])])
    report.found.require_verified()
    return exit_code(report.acceptance.findings, "the contract") if report.acceptance else 0


def _check_flags(arguments: argparse.Namespace) -> None:
    if arguments.figure_format and not arguments.figures:
        raise InputError("--figure-format goes with --figures DIR. Add that.")
    if arguments.latest and not arguments.contract:
        raise InputError("--latest goes with --contract FILE. Add that.")
    if arguments.contract and len({name for name, _ in arguments.label}) + bool(arguments.runs) > 1:
        raise InputError("a contract judges one machine, and --label keeps sets apart. Write a report for each set.")
