"""Named windows of all ranks' energy, read from the run's own sampler while the job goes on."""

from __future__ import annotations

import contextlib
import math
import zlib
from typing import NamedTuple

from perjoule.energy.collector import Collector
from perjoule.energy.limits import Gpu
from perjoule.energy.own_devices import process_group, wait_for_gpus
from perjoule.energy.quality import FAIR, GOOD, POOR
from perjoule.energy.spans import Spans, Start
from perjoule.energy.totals import Total
from perjoule.recording.collectives import all_gather

_GRADES = (GOOD, FAIR, POOR)


class Spent(NamedTuple):
    seconds: float
    joules: float | None
    source: str | None
    quality: str | None


def own_joules(total: Total, collector: Collector) -> float | None:
    """Returns a rank's part of the energy: NaN if it is unknown, and None if its sensors belong to another rank."""
    if not total.counted and not collector.sensors["missing"]:
        return None
    return total.joules if total.complete and total.joules is not None else math.nan


class Meter:
    """Every rank creates one and asks `spent` at the same point, whatever has become of its sampler.

    Its windows are its own, and appear in none of the run's files.
    """

    def __init__(self, collector: Collector | None, gpu: Gpu | None) -> None:
        self._collector = collector
        self._spans = collector and Spans(collector, gpu and gpu.uuid)
        self._open: dict[str, Start] = {}
        self._closed: dict[str, list[tuple[Start, float]]] = {}
        self.counts = _is_first_on(gpu)  # a GPU that ranks share counts once

    def mark(self, begin: str | None = None, end: str | None = None) -> None:
        """Ends one window and begins another, once the device has done the work that is queued."""
        if not self._spans:
            return
        wait_for_gpus()
        now = self._spans.start()
        if end:
            self._closed.setdefault(end, []).append((self._open.pop(end), now.moment))
        if begin:
            self._open[begin] = now

    def spent(self, window: str) -> Spent:
        """Returns what all ranks have spent in the ended parts of a window. Every rank gets the same figures."""
        parts = self._closed.get(window, [])
        joules: float | None = math.nan
        source, quality = None, GOOD
        if self._spans and self._collector and parts:
            with contextlib.suppress(OSError):  # the other ranks still wait for an answer
                total = self._spans.total(parts)
                joules = own_joules(total, self._collector) if self.counts else None
                source, quality = total.source, total.quality or GOOD
        own_seconds = sum(end - start.moment for start, end in parts)
        own = (own_seconds, joules or 0.0, _GRADES.index(quality), joules is not None)
        seconds, energies, grades, measuring = zip(*all_gather(own))
        if math.isnan(sum(energies)) or not any(measuring):
            return Spent(max(seconds), None, None, None)
        return Spent(max(seconds), sum(energies), source, _GRADES[int(max(grades))])


def _is_first_on(gpu: Gpu | None) -> bool:
    """Whether no rank before this one has the same GPU or card."""
    group = process_group()
    checksums = all_gather([zlib.crc32(gpu.uuid.encode()) if gpu else -1])
    index = group.get_rank() if group else 0
    return gpu is None or checksums.index(checksums[index]) == index
