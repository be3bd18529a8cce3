"""Running a benchmark from Python, as `perjoule run` does. These functions print nothing of their own."""

from __future__ import annotations

import contextlib
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from perjoule.core.errors import InputError
from perjoule.core.files import read_record
from perjoule.core.hostlist import expand
from perjoule.core.locations import SUITE_FOLDERS, suite_root
from perjoule.core.log import log
from perjoule.suite.benchmarks import Benchmark, locate
from perjoule.suite.context import CONTROLS, PREFIX, Context
from perjoule.suite.drive import JobProgress, RunDriver
from perjoule.suite.jube import require_jube
from perjoule.suite.jube_script import with_command
from perjoule.suite.submission_queue import WAIT_MINUTES


@dataclass(frozen=True)
class RunRequest:
    """What to run. The PERJOULE_* variables of this process apply too."""

    benchmark: str  # a built-in name, FILE.py:Class or module:Class
    tags: Sequence[str] = ()
    parameters: Mapping[str, str] = field(default_factory=dict)  # as for -p: a comma sweeps
    site: str | None = None
    out: Path | None = None  # the run becomes its next numbered folder; default: the script's own name for it
    each_node: str | None = None  # a host list, or each_node.WHOLE_QUEUE
    command: Sequence[str] = ()  # for `custom`


class DryRun(NamedTuple):
    jobs: int
    text: str  # their scripts and summaries


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, with the run that can be resumed, if there is one yet."""

    def __init__(self, run: Path | None) -> None:
        super().__init__()
        self.run = run


def run_benchmark(request: RunRequest, wait_minutes: float = WAIT_MINUTES, progress: JobProgress | None = None) -> Path:
    """Run a benchmark until every job has ended, and return the run's folder. Each job's result says how it ended.

    Bad input raises `InputError`, or `drive.Refused` where JUBE's step has logged the message already. A JUBE that
    fails raises `RunFailure`. `wait_minutes` is how long --each-node waits for busy nodes.
    """
    benchmark, env, out = _prepare(request)
    with _driver(progress) as driver:
        driver.start(benchmark, _suite_for(benchmark), request.tags, env, out)
        return _finish(driver, wait_minutes)


def resume_run(run: Path, wait_minutes: float = WAIT_MINUTES, progress: JobProgress | None = None) -> Path:
    """Go on with a run until every job has ended. `drive.find_run` gives the run for a path that a user typed."""
    with _driver(progress) as driver:
        driver.resume(run)
        return _finish(driver, wait_minutes)


def dry_run(request: RunRequest) -> DryRun:
    """Check every job, and return what would run. Nothing is submitted or left behind."""
    benchmark, env, out = _prepare(request)
    env[PREFIX + "DRY_RUN"] = "1"
    with _driver(None) as driver, tempfile.TemporaryDirectory() as scratch:
        stand_in, path = Path(scratch, "out"), Path(scratch, "dry-run.json")
        env[PREFIX + "DRY_RUN_RECORD"] = str(path)
        driver.start(benchmark, _suite_for(benchmark), request.tags, env, stand_in)
        record = read_record(path, "dry-run")
    return DryRun(record["jobs"], record["text"].replace(str(stand_in), str(out)))


@contextlib.contextmanager
def _driver(progress: JobProgress | None) -> Iterator[RunDriver]:
    driver = RunDriver(require_jube(), progress)
    try:
        yield driver
    except KeyboardInterrupt:
        raise Interrupted(driver.run) from None


def _finish(driver: RunDriver, wait_minutes: float) -> Path:
    assert driver.run
    driver.wait(wait_minutes)
    if not Context.load(driver.run).builds_image:
        driver.write_table()
    return driver.run


def _prepare(request: RunRequest) -> tuple[Benchmark, dict[str, str], Path]:
    """Return the benchmark, the variables that carry the request to JUBE, and the output folder."""
    env = _parameter_variables(request.parameters)
    if request.site:
        env[PREFIX + "SITE"] = request.site
    if request.each_node is not None:
        if not expand(request.each_node):
            raise InputError("the host list of --each-node is empty. Name nodes, or give no list for the whole queue.")
        env[PREFIX + "EACH_NODE"] = request.each_node
    benchmark, folder = locate(request.benchmark)
    env[PREFIX + "WORKLOAD_DIR"] = str(folder)
    benchmark = with_command(benchmark, request.command, env)
    return benchmark, env, (request.out or Path(benchmark.outpath)).absolute()


def _parameter_variables(parameters: Mapping[str, str]) -> dict[str, str]:
    env: dict[str, str] = {}
    for name, value in parameters.items():
        if not re.fullmatch(r"\w+", name, re.ASCII):
            raise InputError(f"{name!r} cannot be a parameter's name. Use letters, digits and underscores.")
        if name.lower() in CONTROLS and name.lower() != "site":
            raise InputError(f"{name} is not a parameter. Set {PREFIX}{name.upper()} in the environment.")
        if env.setdefault(PREFIX + name.upper(), value) != value:
            raise InputError(f"parameter {name} is given twice. To sweep it, write -p {name}=A,B.")
    return env


def _suite_for(benchmark: Benchmark) -> Path:
    """Return the folders that `perjoule init` made, when started in them, and else the installed suite."""
    needed = (*SUITE_FOLDERS, "jube/perjoule_bridge.py", f"benchmarks/{benchmark.launcher[0]}")
    for folder in (Path.cwd(), Path.cwd().parent):
        if all((folder / name).exists() for name in needed):
            if folder != suite_root():
                log.info(f"using the suite in {folder}")
            return folder
    return suite_root()
