"""Copies of the suite: one for a user to edit, and one inside every run, which its jobs execute."""

from __future__ import annotations

import shlex
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from perjoule.core.code import is_source
from perjoule.core.errors import InputError
from perjoule.core.files import write_text
from perjoule.core.locations import PACKAGE, SUITE_FOLDERS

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
            shutil.copyfile(path, target / path.name)
            if path.stat().st_mode & 0o100:
                (target / path.name).chmod(0o755)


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
