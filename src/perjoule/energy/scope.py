"""The object that `get_power` returns."""

from __future__ import annotations

import contextlib
import os
import tempfile
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any, Iterator, Sequence

from perjoule.core.errors import InputError, suggest
from perjoule.energy.collector import Collector
from perjoule.energy.files import jpwr_files
from perjoule.energy.journal import WHOLE, read_journal
from perjoule.energy.methods import select
from perjoule.energy.own_devices import own_gpus, running_rank, shares_its_node
from perjoule.energy.recording import Recording, watt_hours
from perjoule.energy.spans import Spans, Start
from perjoule.energy.totals import Total, add_up

if TYPE_CHECKING:
    import pandas


class PowerScope:
    """Samples while its `with` block runs. Every result can be asked for inside the block or after it."""

    def __init__(self, methods: Sequence[str], interval: int, whole_node: bool = False) -> None:
        selection = select(methods)
        self._folder = tempfile.TemporaryDirectory(prefix="perjoule-")  # removed with this object
        files, rank = jpwr_files(Path(self._folder.name), "scope"), running_rank()
        shared = not whole_node and shares_its_node(rank)
        devices = [gpu.uuid for gpu in own_gpus(rank)] if shared else None
        self._collector = Collector(files, selection, interval, rank, devices or None, shares_node=shared)
        self._open: set[str] = set()
        self._starts: dict[str, Start] = {}
        self._final: Recording | None = None

    def __enter__(self) -> PowerScope:
        if self._open or self._final:
            raise InputError("this measurement has been started already. Call get_power again.")
        os.environ.setdefault("GCDA_MONITOR", "1")  # or IPUs attached later report no power
        self._collector.start()
        self._spans = Spans(self._collector)
        self._open.add(WHOLE)
        for problem in self._collector.sensors["missing"]:
            warnings.warn(f"not measured: {problem}", RuntimeWarning, stacklevel=2)
        return self

    def __exit__(self, *exception: object) -> None:
        self._open.clear()
        self._final = self._collector.stop()

    def begin_window(self, name: str) -> None:
        """Begins a window. They may nest and overlap, and a name used again adds to its earlier occurrences."""
        if WHOLE not in self._open:
            raise InputError("windows exist only inside the `with get_power(...)` block. Begin it there.")
        if not name or name in self._open:
            raise InputError(f"window {name!r} is open already, or has no name. End it, or use another name.")
        self._open.add(name)
        self._starts[name] = self._spans.start(name)

    def end_window(self, name: str) -> Total:
        """Returns the window's total, since its latest `begin_window`."""
        end = self._end(name)
        return self._spans.total([(self._starts[name], end)])

    def _end(self, name: str) -> float:
        if name not in self._open - {WHOLE}:
            raise InputError(f"window {name!r} is not open. Call begin_window first.")
        self._open.remove(name)
        return self._collector.mark(end=name)

    @contextlib.contextmanager
    def window(self, name: str) -> Iterator[None]:
        self.begin_window(name)
        try:
            yield
        finally:
            self._end(name)

    def _recording(self, window: str) -> Recording:
        recording = self._final
        if recording is None:
            if not self._open:
                raise InputError("nothing has been measured yet. Use get_power in a `with` statement.")
            self._collector.flush()
            recording = read_journal(self._collector.files.journal, live=True)
        if window not in recording.windows:
            raise InputError(f"there is no window {window!r}. {suggest(window, recording.windows)}")
        return recording

    @property
    def df(self) -> pandas.DataFrame:
        """Unix `timestamps`, and watts by channel."""
        import pandas

        if self._open:
            self._collector.flush()
        return pandas.read_csv(self._collector.files.power, index_col=0)

    def energy(self, window: str = WHOLE) -> tuple[pandas.Series, dict[str, Any]]:
        """Watt-hours by channel, NaN where unknown, and a dict of further tables: jpwr's pair.

        Channels can lie inside one another. `total` adds them up correctly.
        """
        import pandas

        recording = self._recording(window)
        figures = recording.windows[window].figures
        counters = {name: f.counter_j / 3600 for name, f in figures.items() if f.counter_j and f.complete}
        further = {"energy_from_counter": pandas.Series(counters, dtype=float)} if counters else {}
        return pandas.Series(watt_hours(recording, window), dtype=float), further

    def total(self, window: str = WHOLE) -> Total:
        """Returns a window's total, with `.joules`, `.complete`, `.source`, `.quality` and `.reasons`."""
        return add_up([self._recording(window)], window)
