"""Commands that a site lets its users run where a driver would want root. No shell sees their words."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import signal
import subprocess
import tempfile
from typing import Sequence

from perjoule.core.errors import InputError
from perjoule.core.secrets import hide_arguments

# The variables that hold them. A job script sets them from the site file's keys of the same names.
POWER_LIMIT, NODE_POWER = "PERJOULE_POWER_LIMIT_COMMAND", "PERJOULE_NODE_POWER_COMMAND"
TIMEOUT_S = 20.0  # under the 30 s that Slurm leaves between SIGTERM and SIGKILL
_PLACEHOLDERS = ("{uuid}", "{watts}")
_MOST_BYTES = 2**16


class CommandFailed(Exception):
    """The message names the command's program, and gives its own last words."""


def split(line: str, what: str) -> list[str]:
    lexer = shlex.shlex(line, posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    lexer.whitespace += "\N{NO-BREAK SPACE}"  # as in a line copied from a web page
    try:
        return list(lexer)
    except ValueError as error:
        raise InputError(f"{what} cannot be split into words ({error}). Check its quotes.") from None


def check_limit_command(argv: Sequence[str], what: str) -> None:
    """Refuses wrong placeholders. Without the GPU's id, a command would change every GPU and restore only one."""
    example = "Write it like `sudo -n nvidia-smi -i {uuid} -pl {watts}`."
    fields = re.findall(r"(?<!\$)\{\w+\}", " ".join(argv))
    for name in fields:
        if name not in _PLACEHOLDERS:
            raise InputError(f"{what} has the unknown placeholder {name}. {example}")
    for name in _PLACEHOLDERS:
        if argv and name not in fields:
            raise InputError(f"{what} lacks the placeholder {name}. {example}")


def limit_command() -> list[str]:
    """Returns the site's command for setting a limit, which is empty if there is none."""
    argv = split(os.environ.get(POWER_LIMIT, ""), POWER_LIMIT)
    check_limit_command(argv, POWER_LIMIT)
    return argv


def filled(argv: Sequence[str], uuid: str, watts: float) -> list[str]:
    return [word.replace("{uuid}", uuid).replace("{watts}", f"{watts:.7g}") for word in argv]


def program(argv: Sequence[str]) -> str:
    """Returns the name by which messages know a command. Its arguments may hold a password."""
    return argv[0].split(maxsplit=1)[0].partition("=")[0] if argv[0].strip() else argv[0]


def run(argv: Sequence[str]) -> str:
    """Runs a command and returns its output, through a file: a child left behind would keep a pipe open."""
    name = f"`{program(argv)}`"
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        try:
            # With no terminal, sudo fails at once where it would ask for a password.
            process = subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=out, stderr=err, start_new_session=True)
        except OSError as error:
            raise CommandFailed(f"{name} cannot be started ({error.strerror})") from None
        try:
            code = process.wait(TIMEOUT_S)
        except subprocess.TimeoutExpired:
            _end(process)
            raise CommandFailed(f"{name} did not end within {TIMEOUT_S:g} s") from None
        output, complaint = (os.pread(file.fileno(), _MOST_BYTES, 0).decode(errors="replace") for file in (out, err))
    if code:
        said = " ".join(hide_arguments(complaint.strip() or output, argv).split())[-300:]
        raise CommandFailed(f"{name} ended with code {code}" + (f" ({said})" if said else ""))
    return output


def _end(process: subprocess.Popen[bytes]) -> None:
    """Ends a command, with SIGTERM first, which sudo passes on to one that we may not signal ourselves."""
    for number in (signal.SIGTERM, signal.SIGKILL):
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            os.killpg(process.pid, number)
            process.wait(1)
