"""perjoule run"""

from __future__ import annotations

import argparse
import re
import sys
from pathlib import Path
from typing import Any

from perjoule.cli import run_suite
from perjoule.cli.interruption import print_how_to_go_on
from perjoule.cli.kinds import KINDS, load
from perjoule.cli.terminal import progress_bar
from perjoule.core.errors import InputError, RunFailure
from perjoule.core.files import read_record
from perjoule.core.log import log
from perjoule.core.supervisor import interrupt_on_termination
from perjoule.results.status import log_tail
from perjoule.suite.benchmarks import NAMES
from perjoule.suite.context import Context
from perjoule.suite.drive import TABLE_FILE, Refused, find_run
from perjoule.suite.each_node import WHOLE_QUEUE
from perjoule.suite.jube_files import job_folders, planned_jobs
from perjoule.suite.launch import Interrupted, RunRequest, dry_run, resume_run, run_benchmark
from perjoule.suite.submission_queue import WAIT_MINUTES, held_jobs
from perjoule.suite.suite_run import SUITE_RECORD, SuiteRun


def add_arguments(parser: argparse.ArgumentParser) -> None:
    lists: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}
    about = f"{', '.join(NAMES)}, your own as FILE.py:Class or module:Class, or a suite as FILE.yaml"
    parser.add_argument("benchmark", nargs="?", help=about)
    parser.add_argument("--tag", "-t", metavar="T", help="size, system, synthetic or container", **lists)
    about = "set or sweep a parameter; BENCHMARK.NAME sets it for one benchmark of a suite"
    parser.add_argument("-p", dest="settings", metavar="NAME=V[,V]", help=about, **lists)
    parser.add_argument("--site", help="a site's name or file, or a platform.xml; default: PERJOULE_SITE")
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: the script's own name for it, here")
    parser.add_argument("--dry-run", action="store_true", help="show the jobs and their scripts; submit nothing")
    parser.add_argument(
        "--each-node",
        nargs="?",
        const=WHOLE_QUEUE,
        metavar="HOSTLIST",
        help="run on each of these nodes, or of the queue's; with -p nodes=K, on groups of K",
    )
    parser.add_argument(
        "--wait",
        type=float,
        metavar="MINUTES",
        help=f"with --each-node: give up on busy nodes once no job has run for so long; default: {WAIT_MINUTES:g}",
    )
    parser.add_argument(
        "--resume", type=Path, metavar="RUN", help="go on with a run, also on its untested nodes, and print its table"
    )
    parser.add_argument("--only", metavar="NAME", help="run only these benchmarks of a suite", **lists)
    parser.add_argument("command", nargs="*", metavar="-- COMMAND", help="for custom; a word {NAME} is a parameter")


def _wait_minutes(given: float | None, each_node: str | None) -> float:
    if given is not None and not each_node:
        raise InputError("--wait is for a run with --each-node. Drop it.")
    if given is not None and not given > 0:
        raise InputError(f"--wait is {given:g}. Give a number of minutes above 0.")
    return given or WAIT_MINUTES


def _names_suite(arguments: argparse.Namespace) -> bool:
    return (arguments.benchmark or "").lower().endswith((".yaml", ".yml"))


def _request(arguments: argparse.Namespace) -> RunRequest:
    parameters: dict[str, str] = {}
    names = r"[\w.+-]*\w" if _names_suite(arguments) else r"\w+"
    for setting in arguments.settings:
        name, equals, value = setting.partition("=")
        if not equals or not re.fullmatch(names, name, re.ASCII):
            raise InputError(f"-p {setting} is not NAME=VALUE. Write it as -p gas=16,32.")
        if parameters.setdefault(name, value) != value:
            raise InputError(f"parameter {name} is given twice. To sweep it, write -p {name}=A,B.")
    return RunRequest(
        benchmark=arguments.benchmark,
        tags=arguments.tag,
        parameters=parameters,
        site=arguments.site,
        out=arguments.out,
        each_node=arguments.each_node,
        command=arguments.command,
    )


def execute(arguments: argparse.Namespace) -> int:
    resumes_suite = arguments.resume and (arguments.resume / SUITE_RECORD).is_file()
    if resumes_suite and _names_suite(arguments):  # its folder has all that the file said
        arguments.benchmark = None
    new = arguments.benchmark or arguments.tag or arguments.settings or arguments.out or arguments.dry_run
    if arguments.resume and (new or arguments.site or arguments.only or arguments.each_node is not None):
        raise InputError("--resume takes a run as it is. Give it alone.")
    if not arguments.resume and not arguments.benchmark:
        raise InputError(f"name a benchmark before the options: {', '.join(NAMES)}.")
    if arguments.only and not _names_suite(arguments):
        raise InputError("--only chooses among the benchmarks of a suite. Drop it.")
    interrupt_on_termination()
    try:
        if resumes_suite or _names_suite(arguments):
            return _run_suite(arguments)
        return _resume(arguments) if arguments.resume else _start(arguments)
    except Refused:
        return 2
    except RunFailure as failure:
        log.error(failure)
        return 1
    except Interrupted as interruption:
        _print_interruption(interruption.run)
        return 130


def _start(arguments: argparse.Namespace) -> int:
    request = _request(arguments)
    minutes = _wait_minutes(arguments.wait, request.each_node)
    if arguments.dry_run:
        print(dry_run(request).text, end="")
        return 0
    with progress_bar("jobs", "ended") as progress:
        run = run_benchmark(request, minutes, progress)
    return 0 if print_run(run) else 1


def _resume(arguments: argparse.Namespace) -> int:
    run = find_run(arguments.resume)
    minutes = _wait_minutes(arguments.wait, Context.load(run).each_node)
    with progress_bar("jobs", "ended") as progress:
        resume_run(run, minutes, progress)
    return 0 if print_run(run) else 1


def _run_suite(arguments: argparse.Namespace) -> int:
    minutes = _wait_minutes(arguments.wait, WHOLE_QUEUE)  # the suite itself may ask for each node
    if arguments.resume:
        return run_suite.run_all(SuiteRun.load(arguments.resume), minutes, print_run)
    suite, planned = run_suite.prepare(_request(arguments), arguments.only, arguments.dry_run)
    return 0 if arguments.dry_run else run_suite.run_all(planned, minutes, print_run, suite)


def print_run(run: Path) -> bool:
    """Print the outcome of a finished run of any kind, and return whether every job did what was asked of it."""
    print_outcome = load(KINDS[Context.load(run).kind].print_outcome)
    return print_outcome(run, run / TABLE_FILE) and len(job_folders(run)) == planned_jobs(run)


def print_image_outcome(run: Path, csv: Path) -> bool:
    """Print the end of the build's log, and return whether the image was built. Such a run has no table."""
    built = True
    for folder in job_folders(run):
        ending, record = folder.ending.read_text().strip(), read_record(folder.job, "job")
        if ending == "exit 0":
            print(*log_tail(folder.path / record["output_log"]).strip().splitlines()[-1:])
            continue
        built, error_log = False, folder.path / record["error_log"]
        log.error(f"the image was not built ({ending}). See {error_log}:")
        print(*log_tail(error_log).strip().splitlines()[-10:], sep="\n", file=sys.stderr)
    return built


def _print_interruption(run: Path | None) -> None:
    if run is None or not planned_jobs(run):
        print("\nperjoule: interrupted before any job was submitted.", file=sys.stderr)
        return
    remark = ""
    if Context.load(run).each_node and (held_jobs(job_folders(run)) or len(job_folders(run)) < planned_jobs(run)):
        remark = "Some nodes' jobs are not in the queue yet. Resuming submits them."
    print_how_to_go_on(run, run, remark)
