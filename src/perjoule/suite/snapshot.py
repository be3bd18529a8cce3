"""Copies of the suite: one for a user to edit, and one inside every run, which its jobs execute."""

from __future__ import annotations

import re
import shlex
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from perjoule.core.code import is_source
from perjoule.core.errors import InputError
from perjoule.core.files import is_private, write_text
from perjoule.core.locations import PACKAGE, SUITE_FOLDERS
from perjoule.core.secrets import mask

# JUBE globs result paths and puts them in double quotes, and a colon would split PYTHONPATH.
_BREAKS_JUBE = set('[]*?$`"\\:\n')


def copy_suite(suite: Path, target: Path) -> None:
    taken = [name for name in SUITE_FOLDERS if (target / name).exists()]
    if taken:
        raise InputError(f"{target / taken[0]} exists already. Choose a new folder.")
    for name in SUITE_FOLDERS:
        _copy(suite / name, target / name)


def _copy(source: Path, target: Path) -> None:
    """The copy is writable even where the installation is not."""
    target.mkdir(parents=True)
    for path in filter(is_source, list(source.iterdir())):
        if path.is_dir():
            _copy(path, target / path.name)
        else:
            mode = 0o755 if path.stat().st_mode & 0o100 else 0o666
            (target / path.name).touch(mode & 0o700 if _is_confidential(path) else mode)
            shutil.copyfile(path, target / path.name)


def _is_confidential(path: Path) -> bool:
    """Whether a file is for its owner only, or is a site or a script that may hold a password."""
    if is_private(path):
        return True
    if path.suffix not in (".yaml", ".yml", ".xml"):
        return False
    text = path.read_text(encoding="utf-8", errors="replace")
    return bool(re.search(r"^[^#\n]*_command\W*:", text, re.MULTILINE)) or mask(text) != text


def freeze(suite: Path, run: Path, modules: Sequence[Path] = ()) -> None:
    """No edit of the checkout, or of a user's `modules`, changes a queued job. `RUN/python` runs the copy."""
    unusable = _BREAKS_JUBE & set(str(run))
    if unusable:
        raise InputError(f"JUBE cannot work in {run.parent}, for its {min(unusable)!r}. Choose another output folder.")
    copy_suite(suite, run / "code")
    _copy(PACKAGE, run / "code" / "src" / "perjoule")
    for module in modules:
        (_copy if module.is_dir() else shutil.copyfile)(module, run / "code" / "src" / module.name)
    source = '"$(cd "$(dirname "$0")" && pwd)/code/src"'
    launcher = f'#!/bin/sh\nPYTHONPATH={source}"${{PYTHONPATH:+:$PYTHONPATH}}" exec '
    write_text(run / "python", f'{launcher}{shlex.quote(sys.executable)} "$@"\n', executable=True)
