"""Driving JUBE through run, continue and result."""

from __future__ import annotations

import contextlib
import re
import shlex
import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO

from perjoule.core.errors import InputError, RunFailure, is_disk_full
from perjoule.core.files import read_record, try_lock, write_text
from perjoule.core.run_folder import SAYS_DISK_FULL, RunFolder
from perjoule.results.status import unmasked_tail
from perjoule.suite import parts, recovery, slurm
from perjoule.suite.benchmarks import Benchmark
from perjoule.suite.context import Context
from perjoule.suite.jube import Jube, call_jube
from perjoule.suite.jube_files import is_finished, job_folders, planned_jobs, unsubmitted
from perjoule.suite.jube_script import script_text, with_parameters
from perjoule.suite.logged_columns import with_logged_figures
from perjoule.suite.submission_queue import WAIT_MINUTES, SubmissionQueue
from perjoule.suite.submit import still_runs

_SQUEUE_EVERY_S = (2.0, 30.0)  # at first, and at most
_LOOK_EVERY_S_PER_JOB = 0.005
TABLE_FILE = "result.csv"

JobProgress = Callable[[int, int, str], None]  # is told the jobs that have ended, all jobs, and what they are doing


class Refused(Exception):
    """The run said why on standard error, and left nothing behind."""


def is_run(path: Path) -> bool:
    return (path / "context.json").exists()


def find_run(path: Path) -> Path:
    """Return the run in a folder: the run's own, or JUBE's output folder for its latest run."""
    runs = [path] if is_run(path) else sorted(filter(is_run, path.glob("[0-9]*")))
    if not runs:
        raise InputError(f"{path} holds no perjoule run. Give a folder such as llm_benchmark_nvidia_run/000000.")
    return runs[-1].resolve()


class RunDriver:
    """Takes one run from its start to its table.

    Whoever changes a run holds its lock meanwhile, so any number of drivers may watch one run.
    """

    def __init__(self, jube: Jube, progress: JobProgress | None = None) -> None:
        self._jube, self._progress = jube, progress
        self.run: Path | None = None
        self._lock: IO[str] | None = None
        self._next_look = 0.0

    def start(self, benchmark: Benchmark, suite: Path, tags: Sequence[str], env: dict[str, str], out: Path) -> None:
        """Plan every job. Unless the run is split, that also submits them, or runs them in place."""
        if recovery.disk_is_full(out):
            raise InputError(f"the disk that holds {out} is full. Free some space, or choose another --out.")
        number = _reserve(out)
        self.run = out / f"{number:06d}"
        try:
            # JUBE writes a log beside its script, which may be read-only or in use by another run.
            with self._naming_a_full_disk(), tempfile.TemporaryDirectory() as scratch:
                write_text(
                    Path(scratch, benchmark.script),
                    with_parameters(script_text(benchmark, suite), benchmark.command, suite),
                )
                Path(scratch, "perjoule_bridge.py").symlink_to(suite / "jube" / "perjoule_bridge.py")
                arguments = ["run", str(Path(scratch, benchmark.script)), "--hide-animation", "--id", str(number)]
                arguments += ["--outpath", str(out), "--include-path", str(suite / "jube")]
                if tags:
                    arguments += ["--tag", *tags]
                self._call(arguments, {**env, "PERJOULE_SPLIT": "1"})
        finally:
            if not planned_jobs(self.run):  # nothing was submitted, and the folder would hide the last real run
                shutil.rmtree(self.run, ignore_errors=True)
            (out / f".reserved-{number}").unlink(missing_ok=True)
            with contextlib.suppress(OSError):
                out.rmdir()  # only if nothing else is there

    def resume(self, run: Path) -> None:
        """Take over a run, and make it fit to go on."""
        self.run = run
        with self._owning():
            if not planned_jobs(run):
                raise InputError(f"{run} was stopped before it had planned any job. Start the run again.")
            slurm.poll(job_folders(run))
            for folder in job_folders(run):
                while still_runs(folder):
                    self._pause()
            for jube_run in filter(Path.exists, self._jube_runs()):
                recovery.repair(jube_run)

    def wait(self, wait_minutes: float = WAIT_MINUTES) -> None:
        """Submit what is left, and wait until every job and its later steps have ended.

        JUBE rewrites its whole state for each job that it visits, so it is called only when it has work.
        """
        assert self.run
        context = Context.load(self.run)
        queue = SubmissionQueue(self.run, context.site.max_queued_jobs, wait_minutes) if context.each_node else None
        with self._owning():
            for jube_run in self._jube_runs():
                if not jube_run.exists():
                    self._start_part(jube_run)
                elif unsubmitted(jube_run):
                    self._on(jube_run, "continue", "--hide-animation")
                if queue:
                    queue.feed()
        pause = _SQUEUE_EVERY_S[0]
        with self._naming_a_full_disk():
            while queued := self._look(queue):
                until = time.monotonic() + pause
                while time.monotonic() < until and not all(folder.ending.exists() for folder in queued):
                    self._pause(queued)
                pause = _SQUEUE_EVERY_S[0] if queue and queue.submitted else min(_SQUEUE_EVERY_S[1], pause * 1.3)
        with self._owning():
            for jube_run in self._jube_runs():
                if not is_finished(jube_run):
                    self._on(jube_run, "continue", "--hide-animation")

    def _look(self, queue: SubmissionQueue | None) -> dict[RunFolder, slurm.State]:
        assert self.run
        if not queue:
            return slurm.poll(job_folders(self.run))
        with self._owning():
            return queue.watch()

    def write_table(self) -> None:
        """Write the table of the whole run, from those of its parts."""
        assert self.run
        with self._owning():
            first, *others = (self._on(run, "result", "--analyse", "--style", "csv") for run in self._jube_runs())
            rows = [table.strip().partition("\n")[2] for table in others]
            table = "\n".join([first.strip(), *rows]) + "\n"
            if Context.load(self.run).workload.is_external:
                table = with_logged_figures(table, job_folders(self.run))
            write_text(self.run / TABLE_FILE, table)

    def _jube_runs(self) -> list[Path]:
        assert self.run
        return parts.jube_runs(self.run, planned_jobs(self.run))

    def _start_part(self, part: Path) -> None:
        assert self.run
        if not part.with_suffix(".xml").exists():
            parts.write_scripts(self.run)
        place = ["--outpath", str(part.parent), "--id", str(int(part.name))]
        self._call(["run", str(part.with_suffix(".xml")), "--hide-animation", *place])

    def _on(self, jube_run: Path, command: str, *options: str) -> str:
        return self._call([command, str(jube_run.parent), "--id", str(int(jube_run.name)), *options])

    def _call(self, arguments: Sequence[str], env: dict[str, str] | None = None) -> str:
        """Call JUBE, and return its standard output."""
        assert self.run
        answer = call_jube(self._jube, arguments, env or {}, self._tell, self._lock)
        if answer.code == 2:
            raise Refused
        failed_steps = [*self.run.glob("[0-9]*_*/error"), *self.run.glob(f"{parts.FOLDER}/*/*/error")]
        troubled = answer.code or answer.tracebacks or failed_steps
        if troubled and (SAYS_DISK_FULL.search(answer.tracebacks) or recovery.disk_is_full(self.run)):
            raise self._disk_full()
        if answer.code:
            said = (answer.output + answer.tracebacks).strip()[-2000:]
            raise RunFailure(f"`jube {arguments[0]}` failed with code {answer.code}. {said}")
        return answer.output

    @contextlib.contextmanager
    def _owning(self) -> Iterator[None]:
        """Hold the run's lock. jube/perjoule_bridge.py takes the same lock for a JUBE that is started without it."""
        assert self.run
        with self._naming_a_full_disk(), (self.run / ".lock").open("a") as lock:
            while not try_lock(lock):
                self._pause(watching=True)
            self._lock = lock
            try:
                yield
            finally:
                self._lock = None

    @contextlib.contextmanager
    def _naming_a_full_disk(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if not is_disk_full(error):
                raise
            raise self._disk_full() from None

    def _disk_full(self) -> InputError:
        assert self.run
        recovery.blame_full_disk(job_folders(self.run))
        resume = f"`perjoule run --resume {shlex.quote(str(self.run))}` repeats what that spoiled"
        remedy = resume if planned_jobs(self.run) else "start the run again"
        return InputError(f"the disk that holds {self.run} is full. Free some space; then {remedy}.")

    def _pause(self, queued: dict[RunFolder, slurm.State] | None = None, watching: bool = False) -> None:
        self._tell(queued, watching)
        time.sleep(0.5)

    def _tell(self, queued: dict[RunFolder, slurm.State] | None = None, watching: bool = False) -> None:
        """Report the progress, at a rate that a large run can afford."""
        if not self.run or not self._progress or time.monotonic() < self._next_look:
            return
        if not (planned := planned_jobs(self.run)):
            return
        self._next_look = time.monotonic() + planned * _LOOK_EVERY_S_PER_JOB
        folders = job_folders(self.run)
        active = [folder for folder in folders if not folder.ending.exists() and folder.job.exists()]
        states = Counter(map(_describe, (queued or {}).values()))
        detail = ", ".join(f"{count} {state}" for state, count in states.items())
        if watching:
            detail = "watching, since another perjoule or JUBE is at work on this run"
        elif len(active) == 1:
            log = unmasked_tail(active[0].path / read_record(active[0].job, "job")["output_log"])
            detail = next(reversed(re.findall(r"^step \d+ \(\w+\)", log, re.MULTILINE)), detail)
        self._progress(sum(folder.ending.exists() for folder in folders), planned, detail)


def _describe(state: slurm.State) -> str:
    return "running" if state.name == "RUNNING" else f"{state.name.lower()} ({state.reason})"


def _reserve(out: Path) -> int:
    """Return a run number that no concurrent `perjoule run` takes too."""
    out.mkdir(parents=True, exist_ok=True)
    number = max((int(path.name) for path in out.iterdir() if path.name.isdigit()), default=-1)
    while True:
        number += 1
        with contextlib.suppress(FileExistsError):
            (out / f".reserved-{number}").touch(exist_ok=False)
            if not (out / f"{number:06d}").exists():
                return number
            (out / f".reserved-{number}").unlink()
