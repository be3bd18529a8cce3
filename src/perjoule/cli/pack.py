"""perjoule pack FOLDER --out offer.tar.gz"""

from __future__ import annotations

import argparse
import shlex
from pathlib import Path

from perjoule.analysis.description import printable
from perjoule.analysis.package import SUITE_COPY
from perjoule.analysis.packing import pack
from perjoule.core.log import log
from perjoule.report.wording import counted

_MOST_WARNINGS = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="FOLDER", help="a folder of runs, such as that of a suite")
    parser.add_argument("--out", type=Path, metavar="FILE", help="the package; default: FOLDER.tar.gz, here")


def execute(arguments: argparse.Namespace) -> int:
    out = arguments.out or Path(f"{arguments.folder.resolve().name}.tar.gz")
    packed = pack(arguments.folder, out)
    troubles = [*packed.catalog.skipped, *(f"{run.folder} is {run.status}." for run in packed.catalog.lost)]
    for trouble in troubles[:_MOST_WARNINGS]:
        log.warning(f"the package says so too: {trouble}")
    if len(troubles) > _MOST_WARNINGS:
        log.warning(f"and {len(troubles) - _MOST_WARNINGS:,} more")
    print(
        f"Packed {counted(len(packed.catalog.runs), 'run')} into {printable(out)}, {out.stat().st_size / 1e6:.2f} MB."
    )
    if packed.codes:
        print(f"Code: {', '.join(packed.codes)}")
    print(f"SHA-256: {packed.digest}")
    if packed.has_suite:
        argv = ["perjoule", "score", str(arguments.folder / SUITE_COPY), "--label", "ours", str(out)]
        print(f"Check it as the buyer will: {printable(shlex.join(argv))}")
    return 0
