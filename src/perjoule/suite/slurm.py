"""Talking to Slurm: submitting a job, and finding out what became of jobs that left no marker."""

from __future__ import annotations

import hashlib
import os
import re
import shlex
import subprocess
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from perjoule.core.files import read_record, write_text
from perjoule.core.run_folder import RunFolder

_ENDED = {"BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY"}
_ENDED |= {"PREEMPTED", "TIMEOUT", "UNKNOWN"}
# These variables would beat the script's own lines, and the row would then not say what ran.
_OVERRIDES = {
    "account": "SBATCH_ACCOUNT",
    "partition": "SBATCH_PARTITION",
    "gres": "SBATCH_GRES",
    "time": "SBATCH_TIMELIMIT",
    "output": "SBATCH_OUTPUT",
    "error": "SBATCH_ERROR",
}
# The request may have reached the controller, and only the answer been lost.
_NO_ANSWER = re.compile(r"timed out|Zero Bytes|Connection reset|(send|receive) failure|Unexpected m", re.IGNORECASE)
# A limit on the queued jobs of a user, an account or a QOS, and then the controller's own, in new and old words.
_QUEUE_IS_FULL = re.compile(r"MaxSubmit|GrpSubmit|MaxJobCount|Resource temporarily unavailable")
# How long after a lost answer a busy controller may still take the job up.
LATE_ARRIVAL_S = 120


class State(NamedTuple):
    name: str
    reason: str = ""


class NodeRequest(NamedTuple):
    """Those of a job's sbatch options that decide which nodes it can have. One that is not given is empty."""

    clusters: tuple[str, ...]  # as options for Slurm's other commands
    queue: str
    exclude: str
    constraint: str
    reservation: str


def comment(folder: Path) -> str:
    """Return the comment by which a job is found again if sbatch does not name it."""
    return "perjoule-" + hashlib.sha256(os.fsencode(folder)).hexdigest()[:16]


def sbatch(
    command: Sequence[str], folder: RunFolder, exported: Mapping[str, str] | None = None, patient: bool = False
) -> str | None:
    """Submit a job once, and note its id or Slurm's refusal, or leave the question to `poll`.

    For a `patient` caller a full queue is no refusal: it gets Slurm's words, and may try again.
    """
    script = folder.script.read_text(encoding="utf-8")
    beaten = {variable for option, variable in _OVERRIDES.items() if f"#SBATCH --{option}=" in script}
    env = {name: value for name, value in {**os.environ, **(exported or {})}.items() if name not in beaten}
    write_text(folder.unanswered, "its submission was interrupted")
    try:
        # In its own session, so that Ctrl-C cannot end it between the submission and its answer.
        argv = [*command, folder.script.name]
        done = subprocess.run(argv, cwd=folder.path, env=env, capture_output=True, text=True, start_new_session=True)
    except OSError as error:
        folder.end(f"refused {command[0]}: {error.strerror}")
        return None
    job = re.search(r"^(?:Submitted batch job )?(\d+)(?:(?:;| on cluster )(\S+)|$)", done.stdout, re.MULTILINE)
    complaint = " ".join(done.stderr.split()) or f"{command[0]} ended with code {done.returncode}"
    if job:
        _note(folder, job[1], job[2])
    elif _NO_ANSWER.search(complaint) or not 0 < done.returncode < 124:  # from 124: a time-out or a signal
        write_text(folder.unanswered, complaint)
        _find_again(folder)
    elif patient and _QUEUE_IS_FULL.search(complaint):
        folder.unanswered.unlink()
        return complaint
    else:
        folder.end(f"refused {complaint}")
    return None


def _note(folder: RunFolder, job: str, cluster: str | None) -> None:
    if cluster:
        write_text(folder.cluster, cluster + "\n")
    write_text(folder.job_id, job + "\n")
    folder.unanswered.unlink(missing_ok=True)


def cluster_options(folder: RunFolder) -> tuple[str, ...]:
    """Return the options that name the job's cluster.

    Slurm's commands know a job on another cluster only when told where to look.
    """
    if folder.cluster.exists():
        return (f"--clusters={folder.cluster.read_text().strip()}",)
    if not folder.unanswered.exists():
        return ()
    return request_of(folder.script.read_text(encoding="utf-8"), read_record(folder.job, "job")["submit"]).clusters


def request_of(script: str, submit: Sequence[str]) -> NodeRequest:
    """Return what sbatch is asked for. Its command line beats its variables, and those beat the script's lines."""
    directives = []
    for line in script.splitlines():
        if line.startswith("#SBATCH"):
            directives += _split(line)

    def value(name: str, letter: str = "") -> str:
        variable = os.environ.get(f"SBATCH_{name.upper()}")
        if name == "exclude" or (name in _OVERRIDES and f"#SBATCH --{name}=" in script):
            variable = None  # sbatch has none, or is not shown it
        return _option(submit[1:], name, letter) or variable or _option(directives, name, letter)

    clusters = value("clusters", "M") or value("cluster")
    return NodeRequest(
        (f"--clusters={clusters}",) if clusters else (),
        value("partition", "p"),
        value("exclude", "x"),
        value("constraint", "C"),
        value("reservation"),
    )


def _split(directive: str) -> list[str]:
    try:
        return shlex.split(directive.removeprefix("#SBATCH"), comments=True)
    except ValueError:  # sbatch will say so
        return []


def _option(argv: Sequence[str], name: str, letter: str) -> str:
    """Return the last value of an option, written as `--name=V`, `--name V`, `-l V` or `-lV`."""
    value = ""
    for word, following in zip(argv, [*argv[1:], ""], strict=False):
        if word == f"--{name}" or (letter and word == f"-{letter}"):
            value = following
        elif word.startswith(f"--{name}="):
            value = word.partition("=")[2]
        elif letter and word.startswith(f"-{letter}"):
            value = word[2:]
    return value


def _find_again(folder: RunFolder) -> None:
    """Look in the queue for a job that sbatch did not name. One that has started notes its id itself."""
    # The folder is for sites whose own --comment replaces ours.
    listed = ask(
        "squeue", "--noheader", "--all", f"--user={os.getuid()}", "--format=%i|%k|%Z", *cluster_options(folder)
    )
    if listed is None or listed.returncode:
        return
    cluster, ours = None, re.findall(r"--comment=(perjoule-\w+)", folder.script.read_text(encoding="utf-8"))
    for line in listed.stdout.splitlines():
        job, *marks = line.split("|", 2)
        if line.startswith("CLUSTER: "):
            cluster = line.split()[1]
        elif job.isdigit() and {*ours, str(folder.path.resolve())} & set(marks):
            _note(folder, job, cluster)
            return
    late = time.time() > folder.unanswered.stat().st_mtime + LATE_ARRIVAL_S
    if late and not {folder.job_id.name, folder.ending.name} & set(os.listdir(folder.path)):
        folder.end(f"refused {folder.unanswered.read_text()}, and Slurm has no such job")


def ask(*command: str) -> subprocess.CompletedProcess[str] | None:
    """Run one of Slurm's commands. None if it cannot be started, or does not end."""
    # SQUEUE_PARTITION and its like would hide jobs, which would then count as gone.
    env = {name: value for name, value in os.environ.items() if not name.startswith(("SQUEUE_", "SINFO_", "SCANCEL_"))}
    try:
        return subprocess.run(command, env=env, capture_output=True, text=True, errors="replace", timeout=120)
    except (OSError, subprocess.TimeoutExpired):
        return None


def node_fields(fields: str, clusters: Sequence[str] = ()) -> list[list[str]]:
    """Return a row for each node in each queue, in a format of sinfo's such as `%N|%P`. Empty if it does not answer."""
    listed = ask("sinfo", "--noheader", "--all", "--Node", f"--format={fields}", *clusters)
    if listed is None or listed.returncode:
        return []
    bars = fields.count("|")
    rows = []
    for line in listed.stdout.splitlines():
        if line.count("|") >= bars:
            rows.append([field.strip() for field in line.split("|", bars)])
    return rows


def states(ids: Sequence[str], options: Sequence[str] = ()) -> dict[str, State]:
    """Return the jobs' states, or nothing if Slurm does not answer. A job that it has forgotten is UNKNOWN."""
    which = f"--jobs={','.join(ids)}"
    listed = ask("squeue", "--noheader", "--all", "--states=all", "--format=%i|%T|%r", which, *options)
    if listed is None or (listed.returncode and "Invalid job id" not in listed.stderr):
        return {}
    rows = [line.split("|", 2) for line in listed.stdout.splitlines() if line.count("|") >= 2]
    by_id = {job: State(state, reason) for job, state, reason in rows}
    gone = [job for job in ids if job not in by_id]
    if gone:
        which = f"--jobs={','.join(gone)}"
        past = ask("sacct", "--noheader", "--parsable2", "-X", "--format=JobIDRaw,State", which, *options)
        known = dict(re.findall(r"^(\d+)\|(\w+)", past.stdout if past else "", re.MULTILINE))
        by_id.update({job: State(known[job] if known.get(job) in _ENDED else "UNKNOWN") for job in gone})
    return by_id


def queued_jobs(folders: Sequence[RunFolder]) -> dict[tuple[str, ...], dict[str, RunFolder]]:
    """Return the jobs that have an id and no marker, by the options that name their cluster."""
    jobs: dict[tuple[str, ...], dict[str, RunFolder]] = defaultdict(dict)
    for folder in folders:
        if folder.ending.exists() or not folder.job_id.exists():
            continue
        job = folder.job_id.read_text().strip()
        if job.isdigit():
            jobs[cluster_options(folder)][job] = folder
    return jobs


def cancel_pending(folders: Sequence[RunFolder]) -> list[RunFolder]:
    """Cancel the jobs that still wait, and return them. A job that has started meanwhile goes on."""
    cancelled = []
    for options, jobs in queued_jobs(folders).items():
        ask("scancel", "--state=PENDING", *options, *jobs)
        by_id = states(list(jobs), options)
        gone = [jobs[job] for job in jobs if job in by_id and by_id[job].name in ("CANCELLED", "UNKNOWN")]
        cancelled += [folder for folder in gone if folder.nodelist.name not in os.listdir(folder.path)]
    return cancelled


def poll(folders: Sequence[RunFolder]) -> dict[RunFolder, State]:
    """Write the marker of each job that ended without one, and return those still in the queue.

    It takes one squeue call for each cluster.
    """
    waiting = {}
    for folder in folders:
        if folder.unanswered.exists() and not folder.ending.exists() and not folder.job_id.exists():
            _find_again(folder)
            waiting[folder] = State("UNANSWERED", "sbatch gave no job id")
    for options, jobs in queued_jobs(folders).items():
        by_id = states(list(jobs), options)
        for job, folder in jobs.items():
            waiting[folder] = state = by_id.get(job, State("UNANSWERED", "squeue failed"))
            # Listing the folder gets past a network file system's memory of a missing name.
            if state.name in _ENDED and folder.ending.name not in os.listdir(folder.path):
                folder.end(f"slurm {state.name}")
    return {folder: state for folder, state in waiting.items() if not folder.ending.exists()}
