"""Submitting the jobs of `--each-node` as the queue takes them, and giving up on nodes that cannot be had.

JUBE's step only lays out such a job's folder. It is *held* until it gets a job id or an ending here.
"""

from __future__ import annotations

import functools
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from perjoule.core.files import read_record
from perjoule.core.hostlist import compress
from perjoule.core.run_folder import UNTESTED, RunFolder
from perjoule.suite import slurm
from perjoule.suite.jube_files import exported_parameters, job_folders
from perjoule.suite.nodes import Cluster, read_cluster

WAIT_MINUTES = 60.0
HELD = slurm.State("HELD", "for room in the queue")
# Slurm's reasons for a job whose nodes are in someone else's reservation, or will be before it could end.
_RESERVED = ("ReqNodeNotAvail", "Reservation")


def held_jobs(folders: Sequence[RunFolder]) -> list[RunFolder]:
    """Return the jobs that are laid out, and neither submitted nor given up."""

    def is_held(folder: RunFolder) -> bool:
        return not (folder.ending.exists() or folder.job_id.exists() or folder.unanswered.exists())

    return [folder for folder in folders if is_held(folder) and folder.job.exists()]


class SubmissionQueue:
    """Holds a run's jobs back until Slurm takes them.

    Its caller holds the run's lock. `limit` is the most jobs to have in the queue, or 0 for as many as it takes.
    """

    def __init__(self, run: Path, limit: int, wait_minutes: float) -> None:
        self._run, self._limit, self._minutes = run, limit, wait_minutes
        self._exported = exported_parameters(run)
        self._record = functools.cache(lambda folder: read_record(folder.job, "job"))
        self._request = functools.cache(self._read_request)
        self._reserved: dict[RunFolder, list[str]] = {}  # the states of a job's nodes when Slurm gave such a reason
        self._complaint = ""
        self._active_at, self._left = time.monotonic(), 0
        self.submitted = 0  # by the latest call

    def feed(self) -> dict[RunFolder, slurm.State]:
        """Submit what the queue has room for, and return the jobs that have yet to end."""
        folders = job_folders(self._run)
        waiting = {**slurm.poll(folders), **dict.fromkeys(held_jobs(folders), HELD)}
        read_once = functools.cache(read_cluster)
        clusters, obstacles = {}, {}
        for folder, state in waiting.items():
            if state.name in ("PENDING", HELD.name):
                clusters[folder] = read_once(self._request(folder).clusters)
                if why := self._obstacles(folder, clusters[folder]):
                    obstacles[folder] = why
        self._give_up(obstacles, waiting)
        idle = {folder for folder, cluster in clusters.items() if cluster and self._can_start(folder, cluster, waiting)}
        self._submit(waiting, idle)
        return {folder: state for folder, state in waiting.items() if not folder.ending.exists()}

    def watch(self) -> dict[RunFolder, slurm.State]:
        """Feed the queue, and give up once the run has stood still for too long.

        Jobs that wait behind its own are not late.
        """
        waiting = self.feed()
        still = {folder: state for folder, state in waiting.items() if state.name in ("PENDING", HELD.name)}
        if len(still) < len(waiting) or len(waiting) != self._left:
            self._active_at, self._left = time.monotonic(), len(waiting)
        elif time.monotonic() > self._active_at + 60 * self._minutes:
            self._give_up({folder: self._late(folder, state) for folder, state in still.items()}, waiting)
        return waiting

    def _can_start(self, folder: RunFolder, cluster: Cluster, waiting: dict[RunFolder, slurm.State]) -> bool:
        """Whether the job's nodes are idle. Those that Slurm withheld from it are not, until their state changes."""
        hosts = self._hosts(folder)
        if folder not in waiting or not cluster.idle(hosts, bool(self._request(folder).reservation)):
            self._reserved.pop(folder, None)
            return False
        states = [cluster.nodes[host].state for host in hosts]
        if waiting[folder].reason.startswith(_RESERVED):
            self._reserved[folder] = states
        return self._reserved.get(folder) != states

    def _submit(self, waiting: dict[RunFolder, slurm.State], idle: set[RunFolder]) -> None:
        """Submit held jobs. Jobs that can start go first, and take the places of jobs that wait for busy nodes."""
        held = sorted((folder for folder in waiting if waiting[folder] == HELD), key=lambda folder: folder not in idle)
        room = max(0, self._limit - (len(waiting) - len(held))) if self._limit else len(held)
        stuck = [folder for folder, state in waiting.items() if state.name == "PENDING" and folder not in idle]
        self.submitted = 0
        for folder in held[:room]:
            record = self._record(folder)
            exported = {name: record["provenance"]["parameters"].get(name, "") for name in self._exported}
            self._complaint = slurm.sbatch(record["submit"], folder, exported, patient=True) or ""
            if self._complaint:
                break
            waiting[folder] = slurm.State("SUBMITTED", "just now")
            self.submitted += 1
        kept_out = sum(folder in idle for folder in held[self.submitted :])
        for folder in slurm.cancel_pending(stuck[::-1][:kept_out]):
            folder.job_id.unlink()
            waiting[folder] = HELD

    def _give_up(self, reasons: dict[RunFolder, str], waiting: dict[RunFolder, slurm.State]) -> None:
        held = [folder for folder in reasons if waiting[folder] == HELD]
        for folder in [*held, *slurm.cancel_pending([folder for folder in reasons if waiting[folder] != HELD])]:
            folder.end(f"{UNTESTED} {reasons[folder]}")
            del waiting[folder]

    def _obstacles(self, folder: RunFolder, cluster: Cluster | None) -> str:
        group: dict[str, Any] = self._record(folder)["group"]
        states = [cluster.obstacle(host, group["queues"]) for host in group["hosts"]] if cluster else []
        return "; ".join(filter(None, [*group.get("barred", ()), *states]))

    def _late(self, folder: RunFolder, state: slurm.State) -> str:
        why = f"Slurm's reason is {state.reason}" if state != HELD else self._complaint or "the queue had no room"
        return f"{compress(self._hosts(folder))} was not reached in {self._minutes:g} minutes: {why}"

    def _hosts(self, folder: RunFolder) -> list[str]:
        return self._record(folder)["group"]["hosts"]

    def _read_request(self, folder: RunFolder) -> slurm.NodeRequest:
        return slurm.request_of(folder.script.read_text(encoding="utf-8"), self._record(folder)["submit"])
