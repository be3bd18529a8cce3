"""Zeus's profile: each GPU's power over time, and the seconds of every training and evaluation pass."""

from __future__ import annotations

import contextlib
import csv
import datetime
from pathlib import Path

from perjoule.core.errors import InputError
from perjoule.core.log import log
from perjoule.core.ranks import Rank
from perjoule.energy.collector import scratch_collector
from perjoule.energy.methods import Selection
from perjoule.energy.sensors import ACCELERATOR_METHODS
from perjoule.recording.zeus.settings import log_prefix, monitor_interval_ms


def time_file() -> Path:
    """Also checks the variables and that nothing would be overwritten, and makes the folder."""
    monitor_interval_ms()
    prefix = Path(log_prefix() + ".time.csv")
    start = prefix.name[: -len(".time.csv")] + "+"
    taken = [path for path in prefix.parent.glob("*.power.csv") if path.name.startswith(start)]
    for path in (prefix, *taken):
        if path.exists():
            raise InputError(f"{path} exists already. Remove it, or choose another ZEUS_LOG_PREFIX.")
    prefix.parent.mkdir(parents=True, exist_ok=True)
    return prefix


class PassLog:
    """For rank 0, which logs all of its node's visible GPUs or IPUs."""

    def __init__(self, host: str) -> None:
        self._times = time_file()
        self._times.write_text("epoch,split,time\n")
        self._closing = contextlib.ExitStack()
        sensors = Selection(dict.fromkeys(ACCELERATOR_METHODS, "optional"))
        collector = scratch_collector(sensors, monitor_interval_ms(), Rank(0, 1, 0, host))
        self._collector = self._closing.enter_context(collector)
        self._logs = {}
        for column, channel in enumerate(self._collector.sensors["channels"], 2):
            if channel["scope"] in ("gpu", "ipu"):
                index = channel["name"].partition(":")[2]
                self._logs[column] = Path(f"{log_prefix()}+{channel['scope']}{index}.power.csv")
        for path in self._logs.values():
            path.write_text("Time,Power\n")
        if not self._logs:
            log.warning(f"no GPU or IPU reports its power, so only {self._times} is written")
        self._samples = self._closing.enter_context(self._collector.files.power.open("rb"))
        self._samples.readline()
        self._unfinished = b""

    def add(self, epoch: int, split: str, seconds: float) -> None:
        with self._times.open("a") as stream:
            stream.write(f"{epoch},{split},{seconds:.6f}\n")
        self._copy_samples()

    def _copy_samples(self) -> None:
        self._collector.flush()
        whole, _, self._unfinished = (self._unfinished + self._samples.read()).rpartition(b"\n")
        rows = list(csv.reader(whole.decode().splitlines()))
        moments = [f"{datetime.datetime.fromtimestamp(float(row[1])):%Y-%m-%d %H:%M:%S.%f}000" for row in rows]
        for column, path in self._logs.items():
            with path.open("a") as stream:
                for moment, row in zip(moments, rows):
                    if row[column]:
                        stream.write(f"{moment},{round(1000 * float(row[column]))}\n")

    def close(self) -> None:
        with self._closing:
            self._copy_samples()
