"""The energy of a recent stretch of a running measurement. The time that takes does not grow with the journal."""

from __future__ import annotations

import contextlib
import json
from typing import NamedTuple, Sequence

from perjoule.energy.channel import Channel
from perjoule.energy.collector import Collector
from perjoule.energy.journal import entries, windows_of
from perjoule.energy.overlaps import without_mirrors
from perjoule.energy.recording import Recording
from perjoule.energy.totals import Total, add_up

_LOOK_BACK, _LOOK_BACK_PER_CHANNEL = 2048, 256  # bytes that hold the sample before a start


class Start(NamedTuple):
    moment: float
    offset: int  # in the journal


class Spans:
    """With the UUID of a `gpu`, the other GPUs that the sampler reads are left out."""

    def __init__(self, collector: Collector, gpu: str | None = None) -> None:
        self._collector, self._path = collector, collector.files.journal
        self._channels = _only_gpu([Channel(**channel) for channel in collector.sensors["channels"]], gpu)
        self._limits: dict[str, float] = {}
        self._scanned = 0

    def start(self, name: str | None = None) -> Start:
        offset = self._collector.journal_bytes
        return Start(self._collector.mark(begin=name), offset)

    def total(self, parts: Sequence[tuple[Start, float]]) -> Total:
        """Adds up stretches that follow one another. Each is given by its start and the instant of its end."""
        self._collector.flush()
        self._scan_limits()
        header = self._collector.header
        first = max(0, parts[0][0].offset - _LOOK_BACK - _LOOK_BACK_PER_CHANNEL * len(self._channels))
        channels = without_mirrors(self._channels, entries(self._path, b"[", first))
        spans = {"span": [(start.moment, end) for start, end in parts]}
        samples = entries(self._path, b"[", first)
        windows = windows_of(channels, spans, samples, header["interval_s"], header["epoch"], self._limits)
        faults = {name: header[name] for name in ("missing", "doubts")}
        return add_up([Recording(header["host"], None, None, "span", channels, windows, **faults)])

    def _scan_limits(self) -> None:
        """Notes the power limits that the sampler has reported since the last call."""
        with self._path.open("rb") as stream:
            stream.seek(self._scanned)
            for line in stream:
                if not line.endswith(b"\n"):  # it is being written
                    break
                self._scanned += len(line)
                if line.startswith(b"{") and b'"limit_w"' in line:
                    with contextlib.suppress(ValueError):
                        mark = json.loads(line)
                        self._limits[mark["channel"]] = mark["limit_w"]


def _only_gpu(channels: list[Channel], uuid: str | None) -> list[Channel]:
    methods = {channel.method for channel in channels if channel.device == uuid}
    return [c._replace(counted=False) if c.method in methods and c.device != uuid else c for c in channels]
