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
    words = shlex.shlex(line, posix=True)
    words.whitespace_split, words.commenters = True, ""
    words.whitespace += "\N{NO-BREAK SPACE}"  # as in a line copied from a web page
    try:
        return list(words)
    except ValueError as error:
        raise InputError(f"{what} cannot be split into words ({error}). Check its quotes.") from None


def check_limit_command(words: Sequence[str], what: str) -> None:
    """Without the GPU's id, a command would change every GPU of the node, and only one would be restored."""
    example = "Write it like `sudo -n nvidia-smi -i {uuid} -pl {watts}`."
    found = re.findall(r"(?<!\$)\{\w+\}", " ".join(words))
    for name in found:
        if name not in _PLACEHOLDERS:
            raise InputError(f"{what} has the unknown placeholder {name}. {example}")
    for name in _PLACEHOLDERS:
        if words and name not in found:
            raise InputError(f"{what} lacks the placeholder {name}. {example}")


def limit_command() -> list[str]:
    """Empty if there is none."""
    words = split(os.environ.get(POWER_LIMIT, ""), POWER_LIMIT)
    check_limit_command(words, POWER_LIMIT)
    return words


def filled(words: Sequence[str], uuid: str, watts: float) -> list[str]:
    return [word.replace("{uuid}", uuid).replace("{watts}", f"{watts:.7g}") for word in words]


def program(words: Sequence[str]) -> str:
    """Returns the name by which messages know a command. Its arguments may hold a password."""
    return words[0].split(maxsplit=1)[0].partition("=")[0] if words[0].strip() else words[0]


def run(words: Sequence[str]) -> str:
    """Its standard output. That goes to a file, since a child that it leaves behind would keep a pipe open."""
    name = f"`{program(words)}`"
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        try:
            # With no terminal, sudo fails at once where it would ask for a password.
            process = subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=out, stderr=err, start_new_session=True)
        except OSError as error:
            raise CommandFailed(f"{name} cannot be started ({error.strerror})") from None
        try:
            code = process.wait(TIMEOUT_S)
        except subprocess.TimeoutExpired:
            _end(process)
            raise CommandFailed(f"{name} did not end within {TIMEOUT_S:g} s") from None
        output, complaint = (os.pread(file.fileno(), _MOST_BYTES, 0).decode(errors="replace") for file in (out, err))
    if code:
        said = " ".join(hide_arguments(complaint.strip() or output, words).split())[-300:]
        raise CommandFailed(f"{name} ended with code {code}" + (f" ({said})" if said else ""))
    return output


def _end(process: subprocess.Popen[bytes]) -> None:
    """sudo passes SIGTERM on to a command that we may not signal ourselves."""
    for number in (signal.SIGTERM, signal.SIGKILL):
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            os.killpg(process.pid, number)
            process.wait(1)
