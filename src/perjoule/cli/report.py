"""perjoule report RUN... --out report.html"""

from __future__ import annotations

import argparse
import sys
from dataclasses import replace
from datetime import datetime, timezone
from pathlib import Path
from typing import NamedTuple

from perjoule.analysis.acceptance import accept
from perjoule.analysis.contract import Contract, read_contract
from perjoule.analysis.costs import Tariff
from perjoule.analysis.description import printable
from perjoule.analysis.findings import Finding, exit_code
from perjoule.analysis.history import history
from perjoule.analysis.loading import Catalog
from perjoule.analysis.node_status import machine_status
from perjoule.analysis.sets import Purpose
from perjoule.cli.common_flags import (
    add_allow_flag,
    add_cost_flags,
    add_metrics_flag,
    add_run_flags,
    add_since_flag,
    sets_from,
    tariff_from,
)
from perjoule.core.errors import InputError
from perjoule.report.content import Report
from perjoule.report.document import Section
from perjoule.report.exports import chart_files, file_content
from perjoule.report.layout import report_document, terminal_sections
from perjoule.report.outputs import check_documents, write_all
from perjoule.report.render.terminal import print_sections
from perjoule.report.textfile import as_textfile, status_section

_USUAL_BAR = 0.95


class _Output(NamedTuple):
    files: dict[Path, bytes]
    sections: list[Section]  # for the terminal
    catalog: Catalog
    deciding: list[Finding]  # the findings that set the exit code


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_flags(parser, "a folder of runs or studies, a result.json, or a result table")
    parser.add_argument(
        "--out",
        action="append",
        type=Path,
        metavar="FILE",
        help="the page (.html), the summary (.csv, .json, .md) or each node's status for Prometheus (.prom); "
        "may be repeated; default report.html",
    )
    parser.add_argument("--figures", type=Path, metavar="DIR", help="also save each figure there")
    parser.add_argument("--figure-format", choices=("svg", "png", "pdf"), help="default svg")
    parser.add_argument("--title", metavar="TEXT", help="the page's heading; default: what the runs are of")
    add_allow_flag(parser, "set the sets side by side in spite of these differences, as `compare` does")
    parser.add_argument("--contract", type=Path, metavar="FILE", help="judge the runs as `check` does, and show it")
    parser.add_argument("--latest", action="store_true", help="with --contract: of a node that ran again, its latest")
    add_cost_flags(parser, "cost and CO2 per billion tokens, or per million of another unit")
    nightly = parser.add_argument_group("the verdicts in a .prom file, which are those of `history`")
    about = f"the share of the best stable stretch that passes; default {_USUAL_BAR:g}; if given, it sets the exit code"
    nightly.add_argument("--fail-below", type=float, metavar="RATIO", help=about)
    add_since_flag(nightly)
    add_metrics_flag(nightly)


def execute(arguments: argparse.Namespace) -> int:
    tariff, paths = tariff_from(arguments), arguments.out or [Path("report.html")]
    _check_flags(arguments)
    inputs = [*arguments.runs, *(Path(path) for _, path in arguments.label), *filter(None, [arguments.contract])]
    check_documents(paths, inputs)
    contract = arguments.contract and read_contract(arguments.contract)
    textfiles = list(filter(_is_textfile, paths))
    documents = [path for path in paths if path not in textfiles]
    outputs = []
    if documents or arguments.figures:
        outputs.append(_documents(arguments, documents, tariff, contract))
    if textfiles:
        outputs.append(_textfiles(arguments, textfiles, contract))
    files, sections = {}, []
    for output in outputs:
        files.update(output.files)
        sections += output.sections
    write_all(files)

    catalog, deciding = outputs[-1].catalog, outputs[-1].deciding
    for text in catalog.skipped:
        print(f"Skipped: {text}", file=sys.stderr)
    for text in catalog.disputed:
        print(f"Not verified: {text}", file=sys.stderr)
    written = ", ".join(map(printable, filter(None, [*paths, arguments.figures])))
    print_sections([*sections, Section(findings=[f"Wrote {written}"])])
    catalog.require_verified()
    return exit_code(deciding, "the contract" if arguments.fail_below is None else "--fail-below")


def _documents(arguments: argparse.Namespace, paths: list[Path], tariff: Tariff, contract: Contract | None) -> _Output:
    report = Report(sets_from(arguments, Purpose.REPORT), tariff, arguments.allow, contract, arguments.latest)
    document = report_document(report, printable(arguments.title))
    files = {path: file_content(report, document, path) for path in paths}
    if arguments.figures:
        files |= chart_files(document, arguments.figures, arguments.figure_format or "svg")
    deciding = report.acceptance.findings if report.acceptance else []
    return _Output(files, terminal_sections(document), report.catalog, deciding)


def _textfiles(arguments: argparse.Namespace, paths: list[Path], contract: Contract | None) -> _Output:
    """Reads the runs as one history. A page would set the folders from before and after a loss side by side."""
    catalog = sets_from(arguments, Purpose.HISTORY).catalog
    bar = _USUAL_BAR if arguments.fail_below is None else arguments.fail_below
    followed = history(catalog, arguments.metrics, bar, allow=arguments.allow, since=arguments.since)
    of_contract = []
    if contract:
        of_contract = accept(contract, replace(catalog, runs=followed.runs), arguments.latest, arguments.allow).findings
    status, now = machine_status(followed, of_contract), datetime.now(timezone.utc)
    files = {path: as_textfile(status, printable(path.stem), now).encode() for path in paths}
    deciding = of_contract if arguments.fail_below is None else status.findings
    return _Output(files, [status_section(status, bar, followed.remarks)], catalog, deciding)


def _is_textfile(path: Path) -> bool:
    return path.suffix.lower() == ".prom"


def _check_flags(arguments: argparse.Namespace) -> None:
    for flag in ("fail_below", "since", "metrics"):
        if getattr(arguments, flag) not in (None, []) and not any(map(_is_textfile, arguments.out or ())):
            raise InputError(f"--{flag.replace('_', '-')} goes with --out FILE.prom. Add that, or use `history`.")
    if arguments.figure_format and not arguments.figures:
        raise InputError("--figure-format goes with --figures DIR. Add that.")
    if arguments.latest and not arguments.contract:
        raise InputError("--latest goes with --contract FILE. Add that.")
    if arguments.contract and len({name for name, _ in arguments.label}) + bool(arguments.runs) > 1:
        raise InputError("a contract judges one machine, and --label keeps sets apart. Write a report for each set.")
