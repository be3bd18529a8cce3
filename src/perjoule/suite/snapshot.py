"""Copies of the suite: one for a user to edit, and one inside every run, which its jobs execute."""

from __future__ import annotations

import importlib.util
import marshal
import re
import shlex
import shutil
import sys
import zipfile
from collections.abc import Sequence
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType

from perjoule.core.code import is_source, source_files
from perjoule.core.errors import InputError
from perjoule.core.files import is_private, write_text
from perjoule.core.locations import ARCHIVE, PACKAGE, SUITE_FOLDERS
from perjoule.core.secrets import mask

# JUBE globs result paths and puts them in double quotes, and a colon would split PYTHONPATH.
_BREAKS_JUBE = set('[]*?$`"\\:\n')
_CHECKED_BY_HASH = (0b11).to_bytes(4, "little")  # the flags in a .pyc file's header
# The launchers put code/src on the path, where a user's own modules are too.
_LOADER = '''"""Importing this imports the package in perjoule.zip, which takes its place."""

import importlib
import os
import sys

sys.path.insert(0, os.path.join(os.path.dirname(os.path.abspath(__file__)), "perjoule.zip"))
del sys.modules["perjoule"]
importlib.import_module("perjoule")
'''


def copy_suite(suite: Path, target: Path) -> None:
    """Copy the suite's folders into a folder that has none of them."""
    taken = [name for name in SUITE_FOLDERS if (target / name).exists()]
    if taken:
        raise InputError(f"{target / taken[0]} exists already. Choose a new folder.")
    for name in SUITE_FOLDERS:
        _copy(suite / name, target / name)


def _copy(source: Path, target: Path) -> None:
    """Copy a folder's source files. The copy is writable even where the installation is not."""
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
    return bool(re.search(r"^[^#\n]*_command\W*:", text, re.MULTILINE)) or mask(text, may_be_command=True) != text


def freeze(suite: Path, run: Path, modules: Sequence[Path] = ()) -> None:
    """Copy the code into a run, so that no edit of the checkout or of a user's `modules` changes a queued job.

    `RUN/python` runs the copy.
    """
    unusable = _BREAKS_JUBE & set(str(run))
    if unusable:
        raise InputError(f"JUBE cannot work in {run.parent}, for its {min(unusable)!r}. Choose another output folder.")
    copy_suite(suite, run / "code")
    sources = run / "code" / "src"
    sources.mkdir()
    if ARCHIVE:
        shutil.copyfile(ARCHIVE, sources / "perjoule.zip")
    else:
        _archive_package(sources / "perjoule.zip")
    write_text(sources / "perjoule.py", _LOADER)
    for module in modules:
        if module.is_dir():
            _copy(module, sources / module.name)
        else:
            shutil.copyfile(module, sources / module.name)
    source = '"$(cd "$(dirname "$0")" && pwd)/code/src"'
    launcher = f'#!/bin/sh\nPYTHONPATH={source}"${{PYTHONPATH:+:$PYTHONPATH}}" exec '
    write_text(run / "python", f'{launcher}{shlex.quote(sys.executable)} "$@"\n', executable=True)


def _archive_package(target: Path) -> None:
    """Write the package as one zip file, since parallel file systems ration files.

    Python caches no bytecode for an archive, so this one's goes in too. Another Python ignores it, and compiles.
    """
    with zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for path in source_files(PACKAGE):
            name, content = path.relative_to(PACKAGE.parent).as_posix(), path.read_bytes()
            archive.writestr(name, content)
            if path.suffix == ".py":
                archive.writestr(f"{name}c", _bytecode(path, content, str(target.absolute() / name)))


def _bytecode(path: Path, source: bytes, filename: str) -> bytes:
    """Return a .pyc file that Python checks against the source beside it (PEP 552)."""
    code = SourceFileLoader(path.stem, str(path)).get_code(path.stem)  # from the installation's cache, if it has one
    assert code
    header = importlib.util.MAGIC_NUMBER + _CHECKED_BY_HASH + importlib.util.source_hash(source)
    return header + marshal.dumps(_with_filename(code, filename))


def _with_filename(code: CodeType, filename: str) -> CodeType:
    """Point compiled code at the archive's source, which tracebacks and torch's compilers read."""
    constants = [_with_filename(c, filename) if isinstance(c, CodeType) else c for c in code.co_consts]
    return code.replace(co_filename=filename, co_consts=tuple(constants))
