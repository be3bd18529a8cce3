"""The one error type for a user's mistake, and how commands report it."""

from __future__ import annotations

import argparse
import difflib
import errno
import io
import sys
from typing import Callable, Iterable, NoReturn


class InputError(ValueError):
    """Bad input. The message gives the cause and the remedy."""


class RunFailure(RuntimeError):
    """A run cannot go on, for a reason that needs no traceback. The message gives the remedy."""


class Parser(argparse.ArgumentParser):
    """An argument parser whose errors are one line, like every other input error."""

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")


def suggest(wrong: str, known: Iterable[str]) -> str:
    """Return the remedy for an unknown name: the nearest known one, else all of them."""
    by_folded = {name.lower(): name for name in known}
    close = difflib.get_close_matches(wrong.lower(), by_folded, n=1, cutoff=0.7)
    if close:
        return f"Did you mean {by_folded[close[0]]}?"
    return f"Choose from: {', '.join(by_folded.values())}."


def is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def disk_full_message(error: OSError) -> str:
    cause = f"cannot write {error.filename or 'a file'} ({error.strerror})"
    return f"the disk is full: {cause}. Free some space, then resume or repeat the command."


def exit_code(command: Callable[[], int]) -> int:
    """Run a command, turning bad input into one message and exit code 2."""
    from perjoule.core.log import log  # every sampler imports this module, and needs no logger

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # names need not fit the terminal's encoding
    try:
        return command()
    except InputError as error:
        message = str(error)
    except BrokenPipeError:
        return 141
    except OSError as error:
        if is_disk_full(error):
            message = disk_full_message(error)
        elif error.filename is None:
            raise
        else:
            message = f"cannot use {error.filename}: {error.strerror}. Check the path and its permissions."
    except KeyboardInterrupt:
        return 130
    log.error(message)
    return 2
