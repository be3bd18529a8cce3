"""One rank of the self-test's job. Each trial gets a process of its own, so that a crash or a hang ends only that.

The processes are forked, which saves importing torch for each. This one therefore never touches a device.
"""

from __future__ import annotations

import contextlib
import gc
import importlib.util
import multiprocessing
import os
import signal
import sys
import time
from pathlib import Path
from typing import Any, Callable

from perjoule.core.errors import InputError, Parser, exit_code
from perjoule.core.files import read_record, write_text
from perjoule.core.flags import to_argv
from perjoule.core.locations import suite_root
from perjoule.core.processes import family
from perjoule.core.ranks import Rank, this_rank
from perjoule.core.rendezvous import meet
from perjoule.core.run_folder import RunFolder
from perjoule.core.supervisor import GRACE_S, end_processes
from perjoule.selftest.declaration import SENSORS, TRAINING, SelftestPlan, SelftestTrial, exit_file, log_file, skip_file
from perjoule.workloads import stored

_FAILED = "failed"  # a file that tells a trial's other ranks not to wait

Trainer = Callable[[str], int]  # a launcher's main, which reads sys.argv


def flags(trial: SelftestTrial) -> list[str]:
    """Return the trainer's arguments for a trial."""
    _, spec = stored(trial.spec)
    return to_argv(spec)


class Runner:
    def __init__(self, job: dict[str, Any], folder: Path, rank: Rank, deadline: float, trainer: Trainer) -> None:
        self._plan, self._spec = SelftestPlan.of(job), stored(job["spec"])[1]
        self._folder, self._rank, self._deadline, self._trainer = folder, rank, deadline, trainer
        self._limit_s = job["spec"]["trial_limit"]
        self._prepared: set[str] = set()

    def run(self) -> None:
        """Run this rank's part of each trial, until the deadline."""
        trials = [trial for trial in self._plan.trials if 0 <= self._rank.index - trial.first < trial.runners]
        for number, trial in enumerate(trials, 1):
            folder, index = trial.folder(self._folder), self._rank.index - trial.first
            folder.mkdir(parents=True, exist_ok=True)
            if trial.spec.get("precision") == "fp8" and not importlib.util.find_spec("torchao"):
                write_text(skip_file(folder), "fp8 needs torchao, which the job's Python lacks")
                continue
            self._import_for(trial)
            rank = Rank(index, trial.runners, self._rank.local, self._rank.host)
            if time.time() > self._deadline or meet(folder / ".start", rank, until=self._deadline) is None:
                return
            if self._rank.index == 0:
                print(f"trial {number} of {len(trials)}: {trial.name}", flush=True)
            code = self._supervise(trial, folder, rank)
            write_text(exit_file(folder, index), f"{code}\n")
            if code:
                (folder / _FAILED).touch()

    def _import_for(self, trial: SelftestTrial) -> None:
        """Import what a trial needs before its process is forked.

        Beside a GPU only torch itself, since an import that looks for CUDA would spoil it for every fork.
        """
        torch = importlib.import_module("torch")
        if self._spec.platform.accelerator and not self._spec.platform.is_ipu:
            return
        workload, spec = stored(trial.spec)
        threads = torch.get_num_threads()
        torch.set_num_threads(1)  # OpenMP's threads do not survive a fork either
        with contextlib.suppress(Exception):  # the trial will meet the same error, and report it
            importlib.import_module("perjoule.train.run")
            if workload.name not in self._prepared:
                self._prepared.add(workload.name)
                workload.build(spec)
            if "transformers" in sys.modules:
                importlib.import_module("transformers.modeling_utils")
            if any(other.kind == TRAINING and other.runners > 1 for other in self._plan.trials):
                importlib.import_module("perjoule.train.sharding")
        torch.set_num_threads(threads)

    def _supervise(self, trial: SelftestTrial, folder: Path, rank: Rank) -> int | None:
        """Run one trial in a child process, and return its exit code."""
        deadline = min(self._deadline, time.time() + self._limit_s)
        process = multiprocessing.get_context("fork").Process(
            target=self._run_child, args=(trial, folder, rank, deadline)
        )
        gc.freeze()  # or each process would walk, and so copy, all that has been imported
        process.start()
        try:
            while process.is_alive() and time.time() < deadline and _FAILED not in os.listdir(folder):
                process.join(0.2)
            process.join(GRACE_S / 2)  # it may be about to say what went wrong
        finally:
            if process.pid and process.is_alive():
                members = family(process.pid)
                end_processes(lambda: members)
                process.join(GRACE_S)
        return process.exitcode

    def _run_child(self, trial: SelftestTrial, folder: Path, rank: Rank, deadline: float) -> None:
        log = log_file(folder, rank.index).open("w", buffering=1, encoding="utf-8", errors="replace")
        for descriptor in (1, 2):
            os.dup2(log.fileno(), descriptor)
        sys.stdout = sys.stderr = log
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        os.environ.pop("TORCHELASTIC_RUN_ID", None)
        os.environ.pop("ENERGY_PATH", None)
        arguments = [*flags(trial), "--out", str(folder), "--deadline", str(deadline)]
        workload = trial.spec["workload"]
        if trial.launcher:
            command = [sys.executable, str(suite_root() / "benchmarks" / "external.py"), workload, *arguments]
            os.execvp(trial.launcher[0], [*trial.launcher, *command])
        os.environ.update(RANK=str(rank.index), WORLD_SIZE=str(rank.world), LOCAL_RANK=str(rank.local))
        if trial.kind == TRAINING:
            sys.argv = [workload, *arguments]
            code = self._trainer(workload)
        else:
            from perjoule.selftest import sensing

            measure = sensing.load_in_turn if trial.kind == SENSORS else sensing.steps_with_and_without_collector
            code = sensing.recorded(measure, trial, rank, RunFolder(folder), self._spec.duration or 0, deadline)
        log.flush()
        os._exit(code)


def _run(trainer: Trainer) -> int:
    parser = Parser(description="One rank of the self-test. Start it with `perjoule run selftest`.", allow_abbrev=False)
    parser.add_argument("--out", type=Path, required=True, help="the job's folder, whose job.json lists the trials")
    parser.add_argument("--deadline", type=float, required=True, metavar="UNIX_TIME", help="have stopped by then")
    parser.add_argument("--executable-cache-dir", metavar="DIR", help="for compiled IPU programs")
    arguments = parser.parse_known_args()[0]
    job, rank = read_record(RunFolder(arguments.out).job, "job"), this_rank().with_known_world()
    if rank.world != job["world"]:
        raise InputError(f"the job has {job['world']} ranks, and this process sees {rank.world}. Check the launcher.")
    if arguments.executable_cache_dir:
        os.environ["POPTORCH_CACHE_DIR"] = arguments.executable_cache_dir
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    Runner(job, arguments.out, rank, arguments.deadline, trainer).run()
    return 0


def main(trainer: Trainer) -> int:
    return exit_code(lambda: _run(trainer))
