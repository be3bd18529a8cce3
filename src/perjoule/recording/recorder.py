"""The recorder of one rank. The trainers, `track` and `measure --work` all leave their records through it."""

from __future__ import annotations

import os
import sys
import time
from pathlib import Path
from typing import Any, Sequence

from perjoule.core.files import write_record
from perjoule.core.log import log
from perjoule.core.ranks import Rank
from perjoule.core.run_folder import RunFolder
from perjoule.core.secrets import mask_message, secrets_in, without_secrets
from perjoule.energy.collector import Collector
from perjoule.energy.files import rank_files
from perjoule.energy.methods import select
from perjoule.energy.recording import Extent
from perjoule.energy.sharing import node_is_shared
from perjoule.recording.provenance import code_provenance, versions

STEADY = "steady"  # the phase that a loop's figures come from


class Recorder:
    """Keeps a rank's record, its sampler and its phases.

    Until `save`, the caller may replace `spec`, and add to `record` and to `provenance`, which only rank 0 stores.
    `launcher` is the script that started a trainer.
    """

    def __init__(self, folder: RunFolder, rank: Rank, spec: Any, launcher: Path | None = None) -> None:
        self.folder, self.rank, self.spec = folder, rank, spec
        self.record: dict[str, Any] = {"rank": rank.index, "world": rank.world, "host": rank.host}
        self.record.update(phases_s={}, notes=[], started_at=time.time())
        self._started = time.monotonic()
        # Read now, since the files may be edited while the run lasts.
        self.provenance = code_provenance(spec.workload, launcher) if rank.index == 0 else {}
        self.collector: Collector | None = None
        self._phase: tuple[str, float] | None = None

    def start_sampler(
        self,
        base: Path,
        devices: Sequence[str] | None,
        window: str = STEADY,
        extent: Extent | None = None,
        process: int | None = None,
    ) -> Collector:
        """Starts to measure into files that are named after `base`. What an earlier call measured is dropped.

        `process` is the one that does the work, if that is not this one or its child.
        """
        self.discard()
        files, selection = rank_files(base, self.rank.index), select(self.spec.energy_methods, self.spec.device)
        collector = Collector(
            files, selection, self.spec.energy_interval, self.rank, devices, window, extent=extent, process=process
        )
        collector.start()
        self.collector = collector
        self.record["energy_file"] = os.path.relpath(files.energy, self.folder.path)
        if self.rank.local == 0:
            self.record["shares_node"] = node_is_shared()  # for samples of the node's power that are fetched later
        for problem in collector.sensors["missing"]:
            log.warning(f"rank {self.rank.index}: not measured: {problem}")
        return collector

    def discard(self) -> None:
        """Stops the sampler, and removes what it has measured."""
        if self.collector:
            self.collector.discard()
        self.collector = self._phase = None
        self.record["phases_s"] = {}
        self.record.pop("energy_file", None)

    def begin(self, phase: str | None) -> float:
        """Ends the current phase, begins the next, and returns the instant. Time is kept even without a sampler."""
        now = self.collector.phase(phase) if self.collector else time.monotonic()
        if self._phase:
            name, began = self._phase
            self.record["phases_s"][name] = self.record["phases_s"].get(name, 0) + now - began
        self._phase = (phase, now) if phase else None
        return now

    def common_limit_w(self, *later_readings: float | None) -> float | None:
        """Returns the power limit that all GPUs had when the sampler started, if the later readings agree."""
        limits = set(later_readings)
        channels = self.collector.sensors["channels"] if self.collector else []
        for channel in channels:
            if channel["scope"] == "gpu" or channel["name"].startswith("rocm:"):
                limits.add((channel["facts"] or {}).get("enforced_limit_w"))
        return limits.pop() if len(limits) == 1 else None

    def save(self, status: str, reason: str | None) -> None:
        """Stops the sampler and writes the record, which tells other ranks that this one's files are whole."""
        reason = reason and mask_message(reason, secrets_in(sys.argv))
        ended_at = self.record["started_at"] + time.monotonic() - self._started  # the wall clock may have been set
        try:
            if self.collector:
                self.collector.stop()
        finally:
            self.record.update(spec=self.spec.to_dict(), status=status, reason=reason, ended_at=ended_at)
            if self.rank.index == 0:
                self.record["provenance"] = {"versions": versions(), **self.provenance}
            write_record(self.folder.rank(self.rank.index), "rank", without_secrets(self.record))
