"""From an exception to the status of a run."""

from __future__ import annotations

import errno
from typing import NamedTuple

from perjoule.core.errors import InputError, RunFailure, disk_full_message, is_disk_full
from perjoule.core.run_folder import CANCELLED, FAILED, OOM, SAYS_DISK_FULL, SAYS_OUT_OF_MEMORY


class Termination(BaseException):
    """Ends a run with a given status. It is no Exception, so that no library's clean-up swallows it."""

    def __init__(self, status: str, reason: str) -> None:
        super().__init__(reason)
        self.status, self.reason = status, reason


class Ending(NamedTuple):
    status: str
    reason: str
    foreseen: bool = True  # otherwise only the traceback explains it


def status_of(error: BaseException) -> Ending:
    """Returns how a run ends that `error` has stopped."""
    if isinstance(error, Termination):
        return Ending(error.status, error.reason)
    if isinstance(error, KeyboardInterrupt):
        return Ending(CANCELLED, "stopped by SIGINT")
    if full := full_disk(error):
        return Ending(FAILED, disk_full_message(full))
    if isinstance(error, (InputError, RunFailure)):
        return Ending(FAILED, str(error))
    for cause in _causes(error):
        if isinstance(cause, MemoryError) or SAYS_OUT_OF_MEMORY.search(str(cause)):
            detail = _first_line(cause) or "MemoryError"
            return Ending(OOM, f"out of memory. Lower batch_size, or recompute or shard more. ({detail})")
    return Ending(FAILED, f"{type(error).__name__}: {_first_line(error)}", foreseen=False)


def full_disk(error: BaseException) -> OSError | None:
    """Returns the error of a full disk behind `error`. Compilers wrap it, or pass on only its words."""
    for cause in _causes(error):
        if isinstance(cause, OSError) and is_disk_full(cause):
            return cause
        if said := SAYS_DISK_FULL.search(str(cause)):
            return OSError(errno.ENOSPC, said[0])
    return None


def _causes(error: BaseException) -> list[BaseException]:
    """Returns the error and those that it was raised from, as a pipeline wraps what its stage raised."""
    chain = [error]
    while (cause := chain[-1].__cause__) is not None and cause not in chain:
        chain.append(cause)
    return chain


def _first_line(error: BaseException) -> str:
    return next(iter(str(error).strip().splitlines()), "")
