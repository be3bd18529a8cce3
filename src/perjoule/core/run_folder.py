"""The files of one run, and the ways a run can end."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path

from perjoule.core.files import write_text

OK, OOM, TIMEOUT, CANCELLED, DIVERGED, FAILED = "ok", "oom", "timeout", "cancelled", "diverged", "failed"
COMPILED = "compiled"  # --compile-only: no step was asked for
UNTESTED = "untested"  # --each-node: the job never began on its nodes
SELFTEST_TEXT = "selftest_text"  # the folder by which a JUBE run is known as a self-test
SELFTEST_REPORT = "selftest.txt"
SELFTEST_RECORD = "selftest.json"
SAYS_OUT_OF_MEMORY = re.compile(
    r"out of memory|OutOfMemory|^MemoryError|can(no|')t allocate memory|unable to allocate|bad_alloc|oom[-_]kill|"
    r"ResourceExhaustedError|_STATUS_ALLOC_FAILED|graph_memory_allocation_error",
    re.IGNORECASE | re.MULTILINE,
)
SAYS_DISK_FULL = re.compile("No space left on device|Disk quota exceeded", re.IGNORECASE)


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def job(self) -> Path:
        """What the suite planned. A trainer started by hand has none."""
        return self.path / "job.json"

    @property
    def script(self) -> Path:
        return self.path / "submit.job"

    @property
    def job_id(self) -> Path:
        return self.path / "job_id"

    @property
    def cluster(self) -> Path:
        """Where the job was sent with --clusters."""
        return self.path / "cluster"

    @property
    def unanswered(self) -> Path:
        """There from just before sbatch is called until it has named the job. It holds what went wrong."""
        return self.path / ".unanswered"

    @property
    def running(self) -> Path:
        """Locked by the processes of a job that runs in place."""
        return self.path / ".running"

    @property
    def disk_full(self) -> Path:
        """An empty file, for which there is room when there is none for a word."""
        return self.path / "disk_full"

    @property
    def queue(self) -> Path:
        """The partition that Slurm chose, written by the job."""
        return self.path / "queue"

    @property
    def nodelist(self) -> Path:
        """The nodes that Slurm gave the job, written by the job."""
        return self.path / "nodelist"

    @property
    def ending(self) -> Path:
        """The done file: `exit N`, `signal`, `timeout`, `disk-full`, `slurm STATE`, `refused WHY`, `untested WHY`."""
        return self.path / "ready"

    @property
    def node_power(self) -> Path:
        """The samples that were fetched from the site's Prometheus."""
        return self.path / "node_power.json"

    @property
    def result(self) -> Path:
        return self.path / "result.json"

    def rank(self, index: int) -> Path:
        return self.path / f"rank.{index}.json"

    def rank_files(self) -> list[Path]:
        return sorted(self.path.glob("rank.*.json"), key=lambda path: (len(path.name), path.name))

    def power_base(self, system: str) -> Path:
        """ENERGY_PATH, under this folder unless it is absolute."""
        return self.path / (os.environ.get("ENERGY_PATH") or power_file_name(system))

    def end(self, how: str) -> None:
        write_text(self.ending, ("disk-full" if self.disk_full.exists() else how) + "\n")


def power_file_name(system: str) -> str:
    return re.sub(r"[^\w.+-]+", "_", system) + "_power.csv"
