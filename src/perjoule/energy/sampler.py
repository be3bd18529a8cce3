"""The process that reads the sensors and appends to disk. `Collector` starts it and talks to it.

Its standard input is a socket. It sends one JSON line that describes the channels, then takes one-byte
orders. It ends when told to, or when the process that started it is gone.
"""

from __future__ import annotations

import contextlib
import ctypes
import json
import os
import select
import signal
import threading
import time
from collections import deque
from typing import Any, NoReturn, Sequence

from perjoule.energy.channel import NO_READING, Channel, OnEvent, Reading, Sensor, SensorAbsent, Target
from perjoule.energy.driver_calls import DriverCalls
from perjoule.energy.health import GpuHealth, HealthMonitor
from perjoule.energy.plausible import counter_step
from perjoule.energy.sensors import NODE_METHODS, sensor_class

SAMPLE, SAMPLE_AND_ANSWER, FINISH = b"s", b"a", b"f"
READ_TIMEOUT_S = 0.5
_MAX_UNWRITTEN_S = 0.5
_WATCHDOG_S = 16  # and then 14 more
_LIBC = ctypes.CDLL(None)
_MIN_SPACING_S = 0.005
_SOCKET = 0
_ENCODE = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
OPEN_TIMEOUT_S = 15.0


class _Attempt(threading.Thread):
    def __init__(self, entry: str, config: dict[str, Any], events: deque[dict[str, Any]]) -> None:
        super().__init__(daemon=True)
        self.method, _, argument = entry.partition(":")
        self.on_event: OnEvent = lambda event: events.append({"method": self.method, **event})
        self._wanted = Target(
            argument,
            config["measured_pid"],
            config["rank"],
            config["devices"],
            self.on_event,
            config["owns_node"],
            config["world"],
        )
        self.outcome: Sensor | Exception = TimeoutError(f"no answer within {OPEN_TIMEOUT_S:g} s")
        self.start()

    def run(self) -> None:
        try:
            self.outcome = sensor_class(self.method)(self._wanted)
        except Exception as error:
            self.outcome = error


class OpenSensors:
    def __init__(self, config: dict[str, Any]) -> None:
        self.sensors: list[Sensor] = []
        self.calls: list[DriverCalls] = []  # for each sensor's reads as a whole
        self.events: deque[dict[str, Any]] = deque()  # not yet in the journal
        self.channels: list[Channel] = []
        self.gpus: list[GpuHealth] = []
        self.missing: list[str] = []  # should have been counted, and cannot be read
        self.doubts: list[str] = []
        self.unused: list[str] = []
        if not self._open(config["methods"], config) and config["estimate_if_none"]:
            self._open({"estimate": "required"}, config)

    def _open(self, roles: dict[str, str], config: dict[str, Any]) -> bool:
        """Whether any sensor that counts is there, be it this rank's to read or not."""
        deadline = time.monotonic() + OPEN_TIMEOUT_S
        has_sensor = False
        for attempt, role in [(_Attempt(entry, config, self.events), role) for entry, role in roles.items()]:
            while attempt.is_alive() and time.monotonic() < deadline and os.getppid() == config["pid"]:
                attempt.join(0.2)
            sensor = attempt.outcome
            if isinstance(sensor, Exception):
                excused = role == "context" or (role == "optional" and isinstance(sensor, SensorAbsent))
                (self.unused if excused else self.missing).append(f"{attempt.method}: {sensor}")
                continue
            has_sensor |= role != "context"
            if config["owns_node"] or attempt.method not in NODE_METHODS:
                self.sensors.append(sensor)
                if hasattr(sensor, "health"):
                    self.gpus += sensor.health()
                self.calls.append(DriverCalls(attempt.on_event))
                self.channels += [c._replace(counted=c.counted and role != "context") for c in sensor.channels]
                self.doubts += [f"{attempt.method}: {doubt}" for doubt in sensor.doubts]
        return has_sensor


class SampleWriter:
    def __init__(self, config: dict[str, Any], channels: list[Channel]) -> None:
        self._channels = channels
        self._journal, self._power = (os.open(config[f], os.O_WRONLY | os.O_APPEND) for f in ("journal", "power"))
        self._epoch, self._ending = config["epoch"], "".join(f",{cell}" for cell in config["labels"]) + "\n"
        self._counters: list[tuple[float, float] | None] = [None] * len(channels)
        self._count = 0

    def write(self, samples: list[tuple[float, list[Reading]]], events: Sequence[dict[str, Any]] = ()) -> None:
        """Appends samples and events in one write per file, so that the collector's marks fall between lines."""
        # Events come first, so that the latest sample is always near the journal's end.
        lines = [_ENCODE({"at": time.monotonic(), "begin": None, "end": None, **event}) + "\n" for event in events]
        lines += [_ENCODE([round(moment, 6), *readings]) + "\n" for moment, readings in samples]
        os.write(self._journal, "".join(lines).encode())
        os.write(self._power, "".join([self._row(*sample) for sample in samples]).encode())

    def _row(self, moment: float, readings: list[Reading]) -> str:
        cells = [str(w) if w is not None else self._rate(at, moment, j) for at, (w, j, _) in enumerate(readings)]
        self._count += 1
        return ",".join([str(self._count - 1), f"{moment + self._epoch:.6f}", *cells]) + self._ending

    def _rate(self, at: int, moment: float, joules: float | None) -> str:
        """Returns the mean power since the last sample, for a sensor that has only a counter."""
        if joules is None:
            return ""
        before, self._counters[at] = self._counters[at], (moment, joules)
        if before is None or moment <= before[0]:
            return ""
        step = counter_step(self._channels[at], before[1], joules, moment - before[0])
        return "" if step is None else f"{step / (moment - before[0]):.3f}"


class _Sampler:
    """One thread reads all sensors, because waking a thread for each would cost more than the reads.

    If a read blocks, the main thread starts another that goes on without that sensor until the read returns.
    """

    def __init__(self, config: dict[str, Any], opened: OpenSensors, orders: bytes) -> None:
        self._sensors, self._writer = opened.sensors, SampleWriter(config, opened.channels)
        self._calls, self._events = opened.calls, opened.events
        self._interval, self._parent, self._orders = config["interval_s"], config["pid"], orders
        self._health = HealthMonitor(opened.gpus, opened.events.append) if opened.gpus else None
        self._unwritten: list[tuple[float, list[Reading]]] = []
        self._reading_since: dict[int, float] = {}  # by the sensor's position
        self._handover = threading.Lock()
        self._turn, self._current_read = 0, -1

    def watch(self) -> NoReturn:
        if self._health:
            self._health.start()
        self._start_thread()
        while True:
            _reset_watchdog()
            time.sleep(READ_TIMEOUT_S)
            # A forked child may keep the socket open after its parent has died.
            if os.getppid() != self._parent:
                time.sleep(_MAX_UNWRITTEN_S)  # for the last sample, which the closed socket asks for
                os._exit(0)
            with self._handover:
                if time.monotonic() - self._reading_since.get(self._current_read, float("inf")) > READ_TIMEOUT_S:
                    self._calls[self._current_read].failed(
                        "the sensor in time", f"a read took over {READ_TIMEOUT_S:g} s"
                    )
                    self._turn, self._current_read = self._turn + 1, -1
                    self._start_thread()

    def _start_thread(self) -> None:
        threading.Thread(target=self._run, args=(self._turn,), daemon=True).start()

    def _run(self, turn: int) -> None:
        # A closed socket or a full disk ends the samples, and the summary then shows them short.
        with contextlib.suppress(OSError):
            self._sample_until_finished(turn)
        if turn == self._turn:
            os._exit(0)  # without waiting for a blocked sensor's clean-up

    def _read(self, turn: int) -> list[Reading] | None:
        """Reads every sensor. Returns None if another thread has taken over meanwhile."""
        readings: list[Reading] = []
        for at, sensor in enumerate(self._sensors):
            values = None
            if at not in self._reading_since:
                self._reading_since[at], self._current_read = time.monotonic(), at
                values = self._calls[at].ask("the sensor", sensor.read)  # the next read may work again
                with self._handover:
                    del self._reading_since[at]
                    if turn != self._turn:
                        return None
                    self._current_read = -1
            readings += values or [NO_READING] * len(sensor.channels)
        return readings

    def _write(self) -> None:
        self._writer.write(self._unwritten, [self._events.popleft() for _ in range(len(self._events))])
        self._unwritten.clear()

    def _sample_until_finished(self, turn: int) -> None:
        due = time.monotonic()
        while True:
            moment, readings = time.monotonic(), self._read(turn)
            if readings is None:
                return
            self._unwritten.append((moment, readings))
            orders, now = self._orders, time.monotonic()
            if due <= now:
                due += self._interval * ((now - due) // self._interval + 1)
            if orders or due - self._unwritten[0][0] > _MAX_UNWRITTEN_S:
                self._write()
            if SAMPLE_AND_ANSWER in orders:
                os.write(_SOCKET, SAMPLE_AND_ANSWER)
            if FINISH in orders:
                if self._health:
                    self._health.finish()
                    self._write()
                return
            self._orders = b""
            if select.select([_SOCKET], [], [], due - now)[0]:
                time.sleep(max(0, moment + _MIN_SPACING_S - time.monotonic()))
                self._orders = _next_orders()


def _reset_watchdog() -> None:
    """Makes this process end unless it comes here again in time, even if a driver call holds the interpreter lock.

    An alarm also falls due while a job is suspended, so only the second in a row is fatal. The first one's handler
    must not need the lock. It is C's `alarm`, which takes the signal's number, 14, for seconds.
    """
    signal.alarm(_WATCHDOG_S)
    if hasattr(_LIBC, "sysv_signal"):  # glibc's way to set a handler for one signal, after which the default is back
        _LIBC.sysv_signal(signal.SIGALRM, _LIBC.alarm)


def _next_orders() -> bytes:
    try:
        return os.read(_SOCKET, 2**20) or FINISH
    except ConnectionResetError:
        return FINISH


def main(config_json: str) -> NoReturn:
    # Slurm signals every process of a step. The samples must go on until the measured one has ended.
    for ignored in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(ignored, signal.SIG_IGN)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    _reset_watchdog()
    config = json.loads(config_json)
    opened = OpenSensors(config)
    notices = {name: getattr(opened, name) for name in ("missing", "doubts", "unused")}
    with contextlib.suppress(OSError):
        os.write(_SOCKET, json.dumps({"channels": [c._asdict() for c in opened.channels], **notices}).encode() + b"\n")
        first_orders = _next_orders()  # they come when the files have their headers
        _Sampler(config, opened, first_orders).watch()
    os._exit(0)
