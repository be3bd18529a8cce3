"""The energy so far, for a framework's logger."""

from __future__ import annotations

import math
import time
import zlib
from typing import Any

from perjoule.core.run_folder import OK
from perjoule.energy.channel import ESTIMATED, MEASURED, REPLAY
from perjoule.energy.collector import Collector
from perjoule.energy.spans import Spans
from perjoule.recording.collectives import all_gather
from perjoule.recording.meter import own_joules
from perjoule.tracking.run import Run

_KINDS = (MEASURED, ESTIMATED, REPLAY)
_EVERY_S = 1.0  # a reading takes milliseconds, and a loop may log at every step


def _labelled(figures: dict[str, float], kind: str) -> dict[str, float]:
    return {name if kind == MEASURED else f"{kind}_{name}": value for name, value in figures.items()}


class Progress:
    """All ranks call `figures` together, whatever has become of their measurement."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._collector: Collector | None = None
        self._joules = self._watts = self._due = 0.0
        self._kind = self._sensors = 0
        self._follow()

    def _follow(self) -> None:
        """The run starts another sampler if the model turns up on another GPU."""
        collector = self._run.recorder and self._run.recorder.collector
        if collector and collector is not self._collector:
            with self._run.guarded():
                spans = Spans(collector)
                self._spans, self._start, self._collector = spans, spans.start(), collector

    def _read(self) -> None:
        self._follow()
        assert self._collector
        start, self._start = self._start, self._spans.start()
        total = self._spans.total([(start, self._start.moment)])
        joules = own_joules(total, self._collector) or 0.0
        self._joules, self._watts = self._joules + joules, joules / (self._start.moment - start.moment)
        self._kind = max((_KINDS.index(entry.channel.kind) for entry in total.counted), default=0)
        self._sensors = zlib.crc32(repr([(entry.host, entry.channel.device) for entry in total.counted]).encode())

    def figures(self) -> dict[str, float]:
        """Watt-hours since the run began, and the latest watts, of all ranks. What is unknown is left out."""
        if not self._collector or self._run.fault:
            self._joules = self._watts = math.nan
        elif time.monotonic() >= self._due:
            with self._run.guarded():
                self._read()
            self._due = time.monotonic() + _EVERY_S
        rows = all_gather([self._sensors, self._kind, self._joules, self._watts])
        _, kinds, joules, watts = zip(*{row[0]: row for row in rows}.values())  # a GPU that ranks share counts once
        figures = {"energy_wh": sum(joules) / 3600, "power_w": sum(watts)}
        return _labelled({name: value for name, value in figures.items() if value > 0}, _KINDS[int(max(kinds))])


def window_figures(result: dict[str, Any] | None) -> dict[str, float]:
    """Those of the steady window, for the end of the log."""
    if not result or result["status"] != OK:
        return {}
    described, metrics, source = result["description"], result["metrics"], result["energy"]["source"]
    of_energy = {f"steady_{key}": metrics[key] for key in ("energy_wh", described["efficiency"]) if metrics.get(key)}
    rate = {f"steady_{described['rate']}": metrics[described["rate"]]}
    return {**rate, **_labelled(of_energy, source if source in _KINDS else MEASURED)}
