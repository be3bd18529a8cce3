"""perjoule run"""

from __future__ import annotations

import argparse
import re
import shlex
import signal
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from perjoule.cli.dry_run import FIRST_WORDS
from perjoule.cli.table import print_outcome
from perjoule.cli.terminal import progress_bar
from perjoule.core.errors import InputError, RunFailure
from perjoule.core.files import read_record
from perjoule.core.hostlist import expand
from perjoule.core.locations import SUITE_FOLDERS, suite_root
from perjoule.core.log import log
from perjoule.results.status import log_tail
from perjoule.suite import slurm
from perjoule.suite.benchmarks import NAMES, SELFTEST, TUNERS, Benchmark, locate
from perjoule.suite.context import CONTROLS, PREFIX, Context
from perjoule.suite.drive import Refused, RunDriver, find_run
from perjoule.suite.each_node import WHOLE_QUEUE
from perjoule.suite.jube import require_jube
from perjoule.suite.jube_files import job_folders, planned_jobs
from perjoule.suite.jube_script import with_command
from perjoule.suite.submission_queue import WAIT_MINUTES, held_jobs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    lists: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}
    parser.add_argument(
        "benchmark", nargs="?", help=f"{', '.join(NAMES)}, or your own as FILE.py:Class or module:Class"
    )
    parser.add_argument("--tag", "-t", metavar="T", help="size, system, synthetic or container", **lists)
    parser.add_argument("-p", dest="settings", metavar="NAME=V[,V]", help="set or sweep a parameter", **lists)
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
    parser.add_argument("command", nargs="*", metavar="-- COMMAND", help="for custom; a word {NAME} is a parameter")


def _environment(arguments: argparse.Namespace) -> dict[str, str]:
    env: dict[str, str] = {}
    for setting in arguments.settings:
        name, equals, value = setting.partition("=")
        if not equals or not re.fullmatch(r"\w+", name, re.ASCII):
            raise InputError(f"-p {setting} is not NAME=VALUE. Write it as -p gas=16,32.")
        if name.lower() in CONTROLS and name.lower() != "site":
            raise InputError(f"{name} is not a parameter. Set {PREFIX}{name.upper()} in the environment.")
        if env.setdefault(PREFIX + name.upper(), value) != value:
            raise InputError(f"parameter {name} is given twice. To sweep it, write -p {name}=A,B.")
    if arguments.site:
        env[PREFIX + "SITE"] = arguments.site
    if arguments.dry_run:
        env[PREFIX + "DRY_RUN"] = "1"
    if arguments.each_node is not None:
        if not expand(arguments.each_node):
            raise InputError("the host list of --each-node is empty. Name nodes, or give no list for the whole queue.")
        env[PREFIX + "EACH_NODE"] = arguments.each_node
    return env


def _wait_minutes(given: float | None, each_node: str | None) -> float:
    if given is not None and not each_node:
        raise InputError("--wait is for a run with --each-node. Drop it.")
    if given is not None and not given > 0:
        raise InputError(f"--wait is {given:g}. Give a number of minutes above 0.")
    return given or WAIT_MINUTES


def _suite(benchmark: Benchmark) -> Path:
    """The folders that `perjoule init` made, when started in them."""
    here = Path.cwd()
    for folder in (here, here.parent):
        needed = (*SUITE_FOLDERS, "jube/perjoule_bridge.py", f"benchmarks/{benchmark.launcher[0]}")
        if all((folder / name).exists() for name in needed):
            if folder != suite_root():
                log.info(f"using the suite in {folder}")
            return folder
    return suite_root()


def execute(arguments: argparse.Namespace) -> int:
    new = arguments.benchmark or arguments.tag or arguments.settings or arguments.out or arguments.dry_run
    if arguments.resume and (new or arguments.site or arguments.each_node is not None):
        raise InputError("--resume takes a run as it is. Give it alone.")
    if not arguments.resume and not arguments.benchmark:
        raise InputError(f"name a benchmark before the options: {', '.join(NAMES)}.")
    env, resumed = _environment(arguments), arguments.resume and find_run(arguments.resume)
    minutes = _wait_minutes(arguments.wait, Context.load(resumed).each_node if resumed else arguments.each_node)
    if not resumed:
        benchmark, folder = locate(arguments.benchmark)
        env[PREFIX + "WORKLOAD_DIR"] = str(folder)
        benchmark = with_command(benchmark, arguments.command, env)
        out = (arguments.out or Path(benchmark.outpath)).absolute()
    jube = require_jube()
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    driver = RunDriver(jube)
    try:
        if arguments.dry_run:
            return _dry_run(driver, benchmark, arguments.tag, env, out)
        with progress_bar("jobs", "ended") as driver.report:
            if resumed:
                driver.resume(resumed)
            else:
                driver.start(benchmark, _suite(benchmark), arguments.tag, env, out)
            driver.wait(minutes)
        assert driver.run
        context = Context.load(driver.run)
        if context.builds_image:
            return _report_image(driver.run)
        succeeded = _printer(context.benchmark)(driver.run, driver.table())
        return 0 if succeeded and len(job_folders(driver.run)) == planned_jobs(driver.run) else 1
    except Refused:
        return 2
    except RunFailure as failure:
        log.error(failure)
        return 1
    except KeyboardInterrupt:
        _say_how_to_go_on(driver.run)
        return 130


def _printer(benchmark: str) -> Callable[[Path, Path], bool]:
    """The tuner and the self-test take as long to import as all else."""
    if benchmark not in (*TUNERS.values(), SELFTEST):
        return print_outcome
    from perjoule.cli import selftest_job, tune_job

    return selftest_job.print_outcome if benchmark == SELFTEST else tune_job.print_outcome


def _dry_run(driver: RunDriver, benchmark: Benchmark, tags: list[str], env: dict[str, str], out: Path) -> int:
    with tempfile.TemporaryDirectory() as scratch:
        shown = driver.start(benchmark, _suite(benchmark), tags, env, Path(scratch, "out"))
    print(shown[shown.index(FIRST_WORDS) :].replace(str(Path(scratch, "out")), str(out)), end="")
    return 0


def _report_image(run: Path) -> int:
    failed = False
    for folder in job_folders(run):
        ending = folder.ending.read_text().strip()
        name = read_record(folder.job, "job")["output_log" if ending == "exit 0" else "error_log"]
        lines = log_tail(folder.path / name).strip().splitlines()
        if ending == "exit 0":
            print(*lines[-1:])
        else:
            failed = True
            log.error(f"the image was not built ({ending}). See {folder.path / name}:")
            print(*lines[-10:], sep="\n", file=sys.stderr)
    return int(failed)


def _say_how_to_go_on(run: Path | None) -> None:
    if run is None or not planned_jobs(run):
        print("\nperjoule: interrupted before any job was submitted.", file=sys.stderr)
        return
    queued = slurm.queued_jobs(job_folders(run))
    print(f"\nperjoule: interrupted.{' The jobs go on in Slurm.' if queued else ''}", file=sys.stderr)
    if Context.load(run).each_node and (held_jobs(job_folders(run)) or len(job_folders(run)) < planned_jobs(run)):
        print("  Some nodes' jobs are not in the queue yet. Resuming submits them.", file=sys.stderr)
    print(f"  resume:  perjoule run --resume {shlex.quote(str(run))}", file=sys.stderr)
    for options, jobs in queued.items():
        print(f"  cancel:  {shlex.join(['scancel', *options, *jobs])}", file=sys.stderr)
