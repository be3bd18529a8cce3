"""The trainer's command line. It is started as a process, once per rank."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Any, Sequence

from perjoule.cli.combine import print_result
from perjoule.core.errors import Parser, disk_full_message, exit_code, is_disk_full
from perjoule.core.flags import add_flags, spec_from
from perjoule.core.log import log
from perjoule.core.workload import Workload
from perjoule.launcher import LaunchOptions, default_parent, run_rank
from perjoule.results.metrics import subset_caveat
from perjoule.results.steadiness import Throughput
from perjoule.workloads import find


def _parser(workload: Workload[Any]) -> Parser:
    parser = Parser(description=f"Run {workload.title}, and measure throughput and energy.", allow_abbrev=False)
    parser.add_argument("--out", type=Path, metavar="DIR", help=f"default: a new folder in {default_parent(workload)}/")
    parser.add_argument("--deadline", type=float, metavar="UNIX_TIME", help="have stopped by then")
    parser.add_argument("--compile-only", action="store_true", help="compile, fill the cache, and stop")
    parser.add_argument("--executable-cache-dir", type=Path, metavar="DIR", help="for compiled IPU programs")
    add_flags(parser, workload.spec)
    return parser


def _show(result: dict[str, Any], output: Path) -> None:
    print_result(result, output)
    for caveat in filter(None, (Throughput.of(result["throughput"]).why, subset_caveat(result["metrics"]))):
        print("warning:", caveat)


def _train(workload: Workload[Any], argv: Sequence[str]) -> int:
    arguments = _parser(workload).parse_args(argv)
    options = LaunchOptions(arguments.out, arguments.deadline, arguments.compile_only, arguments.executable_cache_dir)
    return run_rank(workload, spec_from(arguments, workload.spec), options, _show)


def _train_while_there_is_room(workload: str) -> int:
    try:
        code = _train(find(workload, Path.cwd()), sys.argv[1:])
        sys.stdout.flush()
        return code
    except OSError as error:
        if not is_disk_full(error):
            raise
        log.error(disk_full_message(error))
        os._exit(2)  # an orderly exit would wait for the other ranks, and complain of output that it cannot write


def main(workload: str) -> int:
    """Run one rank of a workload, which is a name in the table or `module:Class`, and return its exit code."""
    return exit_code(lambda: _train_while_there_is_room(workload))
