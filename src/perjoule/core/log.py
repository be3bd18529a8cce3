"""The logger for perjoule's messages. They go to standard error, unless the program has arranged otherwise."""

from __future__ import annotations

import contextlib
import logging
import sys

from perjoule.core.secrets import mask_message


class _StandardError(logging.Handler):
    """Writes to whatever `sys.stderr` is at the time, and never raises."""

    def emit(self, record: logging.LogRecord) -> None:
        # A closed stream, a full disk, or a signal's handler that logs inside another write.
        with contextlib.suppress(OSError, ValueError, RuntimeError):
            sys.stderr.write(f"perjoule: {record.getMessage()}\n")
            sys.stderr.flush()


def _without_secrets(record: logging.LogRecord) -> bool:
    record.msg, record.args = mask_message(record.getMessage()), ()
    return True


log = logging.getLogger("perjoule")
log.addFilter(_without_secrets)
if log.level == logging.NOTSET:
    log.setLevel(logging.INFO)
if not log.handlers:
    log.addHandler(_StandardError())
    log.propagate = False  # or a program that has configured the root logger would show each message twice
