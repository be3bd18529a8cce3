"""Exceptions and signals as statuses, in a program that is not ours: each goes on its way afterwards."""

from __future__ import annotations

import contextlib
import os
import signal
import threading
from types import FrameType
from typing import Any, Callable, Iterator

from perjoule.core.run_folder import OK
from perjoule.recording.status import status_of

_FATAL = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


def ending_of(error: BaseException | None) -> tuple[str, str | None]:
    """Returns the status of a `with` block and its reason. A closed generator or exit code 0 is no failure."""
    if error is None or isinstance(error, GeneratorExit) or (isinstance(error, SystemExit) and not error.code):
        return OK, None
    return status_of(error)[:2]


def _kills(handler: Any, number: int) -> bool:
    """The default action does, also behind the watch of a run that encloses this one."""
    watch = getattr(handler, "__self__", None)
    return _kills(watch._earlier[number], number) if isinstance(watch, SignalWatch) else handler == signal.SIG_DFL


@contextlib.contextmanager
def _first_interrupt_deferred() -> Iterator[None]:
    """Raises the KeyboardInterrupt of a Ctrl-C only after the block. A second one is not held back."""
    in_main_thread = threading.current_thread() is threading.main_thread()
    if not in_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return

    def note(number: int, frame: FrameType | None) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)

    signal.signal(signal.SIGINT, note)
    try:
        yield
    finally:
        interrupted = signal.signal(signal.SIGINT, signal.default_int_handler) is not note
    if interrupted:
        raise KeyboardInterrupt


class SignalWatch:
    """Calls `before_death` with the reason, where a signal is about to end the process.

    A program that handles SIGTERM itself goes on as it likes, and `reason` then says that it came.
    """

    def __init__(self, before_death: Callable[[str], None]) -> None:
        self._before_death, self._pid = before_death, os.getpid()
        self._earlier: dict[int, Any] = {}
        self._deferring = False
        self._fatal: int | None = None
        self.reason: str | None = None
        if threading.current_thread() is not threading.main_thread():
            return
        for number in _FATAL:
            earlier = signal.getsignal(number)
            if _kills(earlier, number) or (number == signal.SIGTERM and callable(earlier)):
                self._earlier[number] = signal.signal(number, self._handle)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        earlier = self._earlier[number]
        # A handler that was installed after this one may call it, and would not have called the default action.
        fatal = _kills(earlier, number) and signal.getsignal(number) == self._handle
        if fatal or number == signal.SIGTERM:
            self.reason = f"stopped by {signal.Signals(number).name}"
        if fatal:
            self._fatal = number
            if os.getpid() != self._pid:  # a forked worker has inherited the handler
                self._die()
            elif not self._deferring:
                with self.deferring():
                    self._before_death(self.reason or "")
        elif callable(earlier):
            earlier(number, frame)

    def _die(self) -> None:
        number, self._fatal = self._fatal, None
        if number:
            signal.signal(number, self._earlier[number])
            os.kill(os.getpid(), number)

    @contextlib.contextmanager
    def deferring(self) -> Iterator[None]:
        """Holds back a fatal signal and Ctrl-C while the records are written."""
        nested, self._deferring = self._deferring, True
        try:
            with _first_interrupt_deferred():
                yield
        finally:
            self._deferring = nested
            if not nested:
                self._die()

    def close(self) -> None:
        if threading.current_thread() is not threading.main_thread():
            return
        for number, earlier in self._earlier.items():
            if signal.getsignal(number) == self._handle:
                signal.signal(number, earlier)
