"""Starts the sampler, marks windows, and writes the summary. It never waits long for a sensor."""

from __future__ import annotations

import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, Iterator, Sequence

from perjoule.core.errors import InputError
from perjoule.core.files import stamp
from perjoule.core.locations import PACKAGE
from perjoule.core.ranks import Rank
from perjoule.core.tables import csv_cell
from perjoule.energy import sampler
from perjoule.energy.files import EnergyFiles, rank_files
from perjoule.energy.journal import WHOLE, read_journal
from perjoule.energy.methods import Selection
from perjoule.energy.recording import Extent, Recording, write_energy_table, write_recording
from perjoule.energy.sampler import OPEN_TIMEOUT_S

_START = "import sys; sys.path[0] = sys.argv[1]; from perjoule.energy.sampler import main; main(sys.argv[2])"
_ANSWER_TIMEOUT_S = 6 * sampler.READ_TIMEOUT_S


class Collector:
    def __init__(
        self,
        files: EnergyFiles,
        selection: Selection,
        interval_ms: float,
        rank: Rank,
        devices: Sequence[str] | None = None,
        main_window: str = WHOLE,
        peers: Sequence[int] | None = None,
        extent: Extent | None = None,
        shares_node: bool = False,
        process: int | None = None,
    ) -> None:
        if not 1 <= interval_ms <= 60_000:
            raise InputError(f"the sampling interval is {interval_ms} ms. Give 1 to 60000.")
        self.files = files
        self._ranked = files.rank is not None
        one_of_many = self._ranked or rank.world > 1 or not rank.world_known
        self._header: dict[str, Any] = {
            "host": rank.host,
            "rank": rank.index if one_of_many else None,
            "world": rank.world if one_of_many else None,
            "peers": peers,
            "extent": extent and extent._asdict(),
            "main_window": main_window,
            "interval_s": interval_ms / 1000,
            "epoch": time.time() - time.monotonic(),
        }
        self._config = {
            "methods": selection.roles,
            "estimate_if_none": selection.estimate_if_none,
            "owns_node": rank.local == 0 or not (self._ranked or shares_node),
            "devices": devices and list(devices),
            "pid": os.getpid(),
            "measured_pid": process or os.getpid(),
            "rank": rank.index,
            "world": rank.world,
            "labels": [csv_cell(rank.host), rank.index] if self._ranked else [],
            "journal": str(files.journal),
            "power": str(files.power),
            **{key: self._header[key] for key in ("interval_s", "epoch")},
        }
        self._phase: str | None = None
        self.sensors: dict[str, list[Any]] = {}

    @property
    def header(self) -> dict[str, Any]:
        """The journal's first line."""
        return {**stamp("energy-journal"), **self._header, **self.sensors}

    @property
    def journal_bytes(self) -> int:
        return os.fstat(self._journal).st_size

    def start(self) -> None:
        """Returns after the first sample, so that no window begins unmeasured."""
        for path in self.files.paths:
            if path.exists():
                raise InputError(f"{path} exists already. Choose another output folder or name.")
        self.files.journal.parent.mkdir(parents=True, exist_ok=True)
        self._journal = os.open(self.files.journal, os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND, 0o666)
        self._socket, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _START, str(PACKAGE.parent), json.dumps(self._config)],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                start_new_session=True,  # Ctrl-C is for the measured program
            )
        try:
            self.sensors = self._await_sensors()
            self._write_headers()
            self.flush()
        except BaseException as error:
            if isinstance(error, OSError) and error.filename is None:  # a write names no file
                error.filename = str(self.files.power.parent)
            self._process.kill()
            self.discard()
            raise
        self.mark(begin=WHOLE)

    def _write_headers(self) -> None:
        with open(self._journal, "ab", closefd=False) as journal:  # without its header, no sample could be used
            journal.write(json.dumps(self.header).encode() + b"\n")
        columns = ["", "timestamps", *(csv_cell(channel["name"]) for channel in self.sensors["channels"])]
        if self._ranked:
            columns += ["nodename", "rank"]
        self.files.power.write_text(",".join(columns) + "\n")
        # Blank for now, so that a pattern such as *.energy.csv also finds a rank that was killed.
        blank = dict.fromkeys(channel["name"] for channel in self.sensors["channels"])
        write_energy_table(self.files, self._header["host"], blank)

    def _await_sensors(self) -> dict[str, list[Any]]:
        self._socket.settimeout(OPEN_TIMEOUT_S + 5)
        try:
            with self._socket.makefile("rb") as stream:
                return json.loads(stream.readline())
        except (OSError, ValueError):
            self._process.kill()
            return {"channels": [], "missing": ["the sampler did not start"], "doubts": [], "unused": []}

    def _append(self, entry: dict[str, Any]) -> None:
        with contextlib.suppress(OSError):  # a full disk must not end the measured program
            os.write(self._journal, json.dumps(entry).encode() + b"\n")

    def _send(self, order: bytes) -> None:
        self._socket.setblocking(False)
        with contextlib.suppress(OSError):
            self._socket.send(order, socket.MSG_NOSIGNAL)

    def mark(self, begin: str | None = None, end: str | None = None) -> float:
        """End one window and begin another at the same instant, which is returned."""
        moment = time.monotonic()
        self._append({"at": moment, "begin": begin, "end": end})
        self._send(sampler.SAMPLE)
        return moment

    def phase(self, name: str | None) -> float:
        """Ends the current phase and begins the next. Phases are windows that follow one another."""
        ended, self._phase = self._phase, name
        return self.mark(begin=name, end=ended)

    def flush(self) -> None:
        """Wait for a sample later than every mark so far."""
        self._socket.setblocking(False)
        with contextlib.suppress(OSError):
            self._socket.recv(4096)  # an answer that came too late last time
        self._send(sampler.SAMPLE_AND_ANSWER)
        self._socket.settimeout(_ANSWER_TIMEOUT_S)
        with contextlib.suppress(OSError):
            self._socket.recv(1)

    def _end_sampler(self) -> None:
        self._send(sampler.FINISH)
        self._socket.close()
        try:
            self._process.wait(_ANSWER_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            self._process.kill()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(_ANSWER_TIMEOUT_S)
        os.close(self._journal)

    def stop(self) -> Recording:
        """Stops the sampler and writes the summary. A phase that is still open was cut short, and is graded so."""
        self.mark(end=WHOLE)
        self._end_sampler()
        recording = read_journal(self.files.journal)
        write_recording(recording, self.files)
        return recording

    def discard(self) -> None:
        """Stop, and leave no files."""
        self._end_sampler()
        for path in self.files.paths:
            path.unlink(missing_ok=True)


@contextlib.contextmanager
def scratch_collector(
    selection: Selection, interval_ms: float, rank: Rank, devices: Sequence[str] | None = None
) -> Iterator[Collector]:
    """Yields a running collector for a program that has no run folder. Its files are removed afterwards."""
    with tempfile.TemporaryDirectory(prefix="perjoule-") as folder:
        collector = Collector(rank_files(Path(folder, "power.csv"), rank.index), selection, interval_ms, rank, devices)
        collector.start()
        try:
            yield collector
        finally:
            collector.discard()
