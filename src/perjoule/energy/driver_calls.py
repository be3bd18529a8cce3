"""Calls into a driver. A failure costs one answer, and is reported once, in the driver's own words."""

from __future__ import annotations

import math
import threading
import time
from typing import Any, Callable

from perjoule.energy.channel import OnEvent

_SLOW_EVERY_S, _SLOW_TIMEOUT_S = 1.0, 2.0


class DriverCalls:
    """Makes calls that may fail. `expected` knows the errors that only say that this device has no such fact."""

    def __init__(self, on_event: OnEvent, expected: Callable[[Exception], bool] = lambda error: False) -> None:
        self._on_event, self._expected = on_event, expected
        self._failed: set[str] = set()

    def ask(self, about: str, call: Callable[[], Any], optional: bool = False) -> Any:
        """Returns the call's answer, or None if it fails. Drivers and their bindings raise errors of every type."""
        try:
            return call()
        except Exception as error:
            if not (optional and self._expected(error)):
                self.failed(about, f"{type(error).__name__}: {error}")
            return None

    def failed(self, about: str, words: str) -> None:
        if about not in self._failed:
            self._failed.add(about)
            self._on_event({"error": f"cannot read {about}: {' '.join(words.split())}"})


class SlowCalls(threading.Thread):
    """Calls `renew` once a second in a thread of its own, since some calls are slow, or never return."""

    def __init__(self, calls: DriverCalls, about: str, renew: Callable[[], None]) -> None:
        super().__init__(daemon=True)
        self._calls, self._about, self._renew = calls, about, renew
        self._answer_due = math.inf

    def run(self) -> None:
        while True:
            self._answer_due = time.monotonic() + _SLOW_TIMEOUT_S
            self._calls.ask(self._about, self._renew)
            self._answer_due = math.inf
            time.sleep(_SLOW_EVERY_S)

    def watch(self) -> None:
        """Start at the first call, and at later ones tell of an answer that is overdue."""
        if self.ident is None:
            self.start()
        if time.monotonic() > self._answer_due:
            self._calls.failed(self._about, f"no answer within {_SLOW_TIMEOUT_S:g} s")
