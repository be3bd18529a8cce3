"""One trial: a fresh run of the trainer in a folder of its own."""

from __future__ import annotations

import time
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from perjoule.core.accelerators import GIB
from perjoule.core.files import write_record
from perjoule.core.flags import to_flags
from perjoule.core.run_folder import OK, TIMEOUT, RunFolder
from perjoule.core.secrets import holds_secrets
from perjoule.core.spec import Spec
from perjoule.core.workload import Workload
from perjoule.policy.search.objective import Measurement
from perjoule.results.steadiness import Throughput
from perjoule.study.runner import TrialRun, rank_environments, run_trial
from perjoule.workloads import find

LOG_FILE = "trial.log"
_SAVING_S = 5  # between the trainer's own deadline and the signal


@dataclass(frozen=True)
class TrialRecord:
    """A line of the journal holds one."""

    result: Measurement
    folder: str  # in the study's
    seconds: float
    reason: str | None = None
    energy_source: str | None = None
    energy_quality: str | None = None
    throughput: dict[str, Any] | None = None  # as in result.json

    @property
    def steadiness(self) -> Throughput:
        return Throughput.of(self.throughput)

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> TrialRecord:
        record = cls(**{**values, "result": Measurement(*values["result"])})
        Throughput.of(record.throughput)  # raises if it is damaged
        return record


@dataclass(frozen=True)
class Trainer:
    """Runs trials.

    `script` starts the trainer with the flags that it is given: all ranks, or one if there are several `copies`.
    """

    folder: Path
    script: Path
    ranks: int
    copies: int
    unknown_flags: Collection[str] = ()  # to the study's copy of the code, which is older than they are

    def _new_folder(self) -> RunFolder:
        """Make a trial's folder, never that of one which a kill cut short."""
        trials = self.folder / "trials"
        trials.mkdir(exist_ok=True)
        number = max((int(path.name) for path in trials.iterdir() if path.name.isdigit()), default=0) + 1
        folder = RunFolder(trials / f"{number:03d}")
        folder.path.mkdir()
        return folder

    def run(self, spec: Spec, compile_only: bool, timeout_s: float) -> TrialRecord:
        folder = self._new_folder()
        job = {"spec": spec.to_dict(), "world": self.ranks, "error_log": LOG_FILE}
        write_record(folder.job, "job", job, private=holds_secrets(job))
        command = ["bash", str(self.script)]
        for flag, *values in to_flags(spec):
            if flag not in self.unknown_flags:
                command += [flag, *values]
        command += ["--out", str(folder.path), "--deadline", f"{time.time() + timeout_s:.1f}"]
        if compile_only:
            command.append("--compile-only")
        cap_gib = None if spec.platform.accelerator else spec.memory_limit
        workload = find(spec.workload)
        memory = workload.memory(spec, self.ranks)
        trial = run_trial(
            command,
            folder,
            folder.path / LOG_FILE,
            rank_environments(self.copies if self.copies > 1 else None),
            timeout_s=timeout_s + _SAVING_S,
            as_job=True,
            share_of_cap=memory.peak / GIB / cap_gib if cap_gib and memory else None,
        )
        record = _record(workload, trial, str(folder.path.relative_to(self.folder)))
        if trial.status == TIMEOUT:
            return replace(record, reason=f"it did not end within {timeout_s:.0f} s. Raise --timeout.")
        return record


def _record(workload: Workload[Any], trial: TrialRun, folder: str) -> TrialRecord:
    result = trial.result
    sizes = (device.get("memory_bytes") for device in result.get("devices", ()))
    device_bytes = min(filter(None, sizes), default=None)
    if trial.status != OK:
        return TrialRecord(Measurement(trial.status, device_bytes=device_bytes), folder, trial.seconds, trial.reason)
    speed, efficiency, *_ = workload.all_metrics
    rate, per_wh, energy = result["metrics"][speed.key], result["metrics"].get(efficiency.key), result["energy"]
    measured = Measurement(OK, rate, per_wh, result["peak_memory_bytes"], device_bytes)
    record = TrialRecord(measured, folder, trial.seconds, throughput=result["throughput"])
    if per_wh:
        return replace(record, energy_source=energy["source"], energy_quality=energy["quality"])
    trial.check_disk()
    return replace(record, reason="; ".join(energy["reasons"][:3]))
