"""perjoule check RUNS --contract FILE"""

from __future__ import annotations

import argparse
from pathlib import Path

from perjoule.analysis.acceptance import accept
from perjoule.analysis.contract import read_contract
from perjoule.analysis.description import printable
from perjoule.analysis.draft import write_draft
from perjoule.analysis.findings import exit_code
from perjoule.analysis.loading import load_runs
from perjoule.cli.common_flags import ALLOW_CODE, add_allow_flag, print_answer
from perjoule.core.errors import InputError
from perjoule.report.acceptance import as_record, as_sections, node_lines, remarks, test_cases
from perjoule.report.junit import check_junit_path, write_junit
from perjoule.report.wording import counted


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", type=Path, metavar="RUNS", help="a folder of runs, or a result.json")
    contract = parser.add_mutually_exclusive_group(required=True)
    contract.add_argument("--contract", type=Path, metavar="FILE", help="the bounds that the runs must meet")
    contract.add_argument("--write-contract", type=Path, metavar="FILE", help="draft a contract from good runs")
    parser.add_argument("--latest", action="store_true", help="judge a node that ran again by its latest runs only")
    add_allow_flag(parser, ALLOW_CODE)
    parser.add_argument("--recompute", action="store_true", help="work the figures out again from the raw samples")
    parser.add_argument("--junit", type=Path, metavar="FILE", help="also write the verdicts as JUnit XML")
    parser.add_argument("--json", action="store_true", help="print JSON")


def execute(arguments: argparse.Namespace) -> int:
    if arguments.write_contract:
        return _draft(arguments)
    contract = read_contract(arguments.contract)
    if arguments.junit:
        check_junit_path(arguments.junit, "check")
    acceptance = accept(contract, load_runs(arguments.runs, arguments.recompute), arguments.latest, arguments.allow)
    if arguments.junit:
        notes = [*remarks(acceptance), *node_lines(acceptance)]
        write_junit(arguments.junit, "check", contract.path.name, test_cases(acceptance), notes)
    print_answer(as_record(acceptance) if arguments.json else as_sections(acceptance))
    # A run that cannot be read is often why a check finds nothing to judge, so it is named first.
    troubled = [outcome for outcome in (acceptance.endings, *acceptance.outcomes) if outcome.findings]
    findings = [*acceptance.endings.findings, *acceptance.findings]
    return exit_code(findings, f"the check `{troubled[0].title}`") if troubled else 0


def _draft(arguments: argparse.Namespace) -> int:
    if arguments.junit or arguments.json:
        raise InputError("--junit and --json go with --contract. Draft the contract without them.")
    catalog = load_runs(arguments.runs, arguments.recompute)
    count, left_out = write_draft(catalog, arguments.write_contract, arguments.latest, arguments.allow)
    for text in left_out:
        print(f"Left out {text}.")
    print(f"Wrote {counted(count, 'check')} to {printable(arguments.write_contract)}.")
    return 0
