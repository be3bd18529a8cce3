"""perjoule score SUITE.yaml --label NAME PATH --label NAME PATH"""

from __future__ import annotations

import argparse
from datetime import datetime, timezone
from pathlib import Path

from perjoule.analysis.description import printable
from perjoule.analysis.findings import exit_code
from perjoule.analysis.offers import HARDWARE, check_offer
from perjoule.analysis.roles import CODE
from perjoule.analysis.tender import COPIES, rank_offers
from perjoule.cli.common_flags import add_allow_flag, add_cost_flags, print_answer, tariff_from
from perjoule.core.errors import InputError
from perjoule.core.log import log
from perjoule.report.outputs import check_documents, write_all
from perjoule.report.render.page import page_content
from perjoule.report.tender import tender_document, terminal_sections
from perjoule.report.tender_details import as_record
from perjoule.suite.suite_file import installed_codes, read_suite


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("suite", type=Path, metavar="SUITE", help="your own copy of the suite's file")
    parser.add_argument(
        "--label",
        action="append",
        nargs=2,
        required=True,
        metavar=("NAME", "PATH"),
        help="an offer: its name, and its package or folder; may be repeated",
    )
    about = "rank offers whatever `code` they ran, if they are `copies` of one another, or if one mixes its `hardware`"
    add_allow_flag(parser, about)
    parser.add_argument("--json", action="store_true", help="print JSON")
    about = "also write the page (.html), or its text (.md); may be repeated"
    parser.add_argument("--out", action="append", type=Path, default=[], metavar="FILE", help=about)
    add_cost_flags(parser, "the cost to own, for which --price, --node-price, --years and --utilisation are needed")


def execute(arguments: argparse.Namespace) -> int:
    tariff, paths = tariff_from(arguments), _offer_paths(arguments.label)
    for word in sorted(set(arguments.allow) - {CODE, COPIES, HARDWARE}):
        raise InputError(f"--allow {word} is not for a tender. Name what may differ in the suite's may_change.")
    for path in arguments.out:
        if path.suffix.lower() not in (".html", ".md"):
            raise InputError(f"--out {path} must end in .html or .md. For JSON, use --json.")
    check_documents(arguments.out, [arguments.suite, *paths.values()])
    suite = read_suite(arguments.suite)
    if not suite.scored:
        raise InputError(f"{suite.path} has no benchmark with a weight above 0. Give one, or use `perjoule check`.")

    codes = suite.codes or installed_codes(suite)
    offers = [check_offer(suite, name, path, codes, arguments.allow) for name, path in paths.items()]
    tender = rank_offers(suite, offers, tariff, arguments.allow)
    today = datetime.now(timezone.utc).date()
    write_all({path: page_content(tender_document(tender, today), path) for path in arguments.out})
    print_answer(as_record(tender) if arguments.json else terminal_sections(tender))
    if arguments.out:
        log.info(f"wrote {', '.join(map(printable, arguments.out))}")
    return exit_code(tender.deciding_findings, "the ranking")


def _offer_paths(labels: list[list[str]]) -> dict[str, Path]:
    paths = {}
    for label, path in labels:
        name = printable(label.strip())
        if not name or name in paths:
            raise InputError(f"each offer needs a label of its own, and that of {path} is {name!r}. Change it.")
        paths[name] = Path(path)
    return paths
