"""Asking a driver so that a failure costs one answer, and is told once, in the driver's own words."""

from __future__ import annotations

import math
import threading
import time
from typing import Any, Callable

from perjoule.energy.channel import Remark

_SLOW_EVERY_S, _SLOW_TIMEOUT_S = 1.0, 2.0


class Questions:
    """`expected` knows the errors that only say that this device has no such fact."""

    def __init__(self, remark: Remark, expected: Callable[[Exception], bool] = lambda error: False) -> None:
        self._remark, self._expected = remark, expected
        self._failed: set[str] = set()

    def ask(self, about: str, question: Callable[[], Any], optional: bool = False) -> Any:
        """None if it fails. Drivers and their bindings raise errors of every type."""
        try:
            return question()
        except Exception as error:
            if not (optional and self._expected(error)):
                self.failed(about, f"{type(error).__name__}: {error}")
            return None

    def failed(self, about: str, words: str) -> None:
        if about not in self._failed:
            self._failed.add(about)
            self._remark({"error": f"cannot read {about}: {' '.join(words.split())}"})


class SlowQuestions(threading.Thread):
    """Calls `renew` once a second in a thread of its own, since some questions are slow, or never return."""

    def __init__(self, questions: Questions, about: str, renew: Callable[[], None]) -> None:
        super().__init__(daemon=True)
        self._questions, self._about, self._renew = questions, about, renew
        self._answer_due = math.inf

    def run(self) -> None:
        while True:
            self._answer_due = time.monotonic() + _SLOW_TIMEOUT_S
            self._questions.ask(self._about, self._renew)
            self._answer_due = math.inf
            time.sleep(_SLOW_EVERY_S)

    def watch(self) -> None:
        """Start at the first call, and at later ones tell of an answer that is overdue."""
        if self.ident is None:
            self.start()
        if time.monotonic() > self._answer_due:
            self._questions.failed(self._about, f"no answer within {_SLOW_TIMEOUT_S:g} s")
