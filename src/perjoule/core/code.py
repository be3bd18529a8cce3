"""Which code runs: the files that count as source, their digest, and their commit."""

from __future__ import annotations

import hashlib
import importlib.util
import json
import subprocess
import zipfile
from pathlib import Path
from typing import Iterator, Sequence

from perjoule.core.locations import ARCHIVE, PACKAGE, suite_root

_MAX_SOURCE_BYTES = 2**20
_OUTPUT_MARKS = ("configuration.xml", "[0-9]*/configuration.xml", ".singularity.d", "pyvenv.cfg")
# Parameters and sites are left out: a result records their values.
_CODE_SUFFIXES = (".py", ".sh", ".job.in")
_LAUNCHER_FOLDERS = ("aux", "benchmarks", "jube", "platform")


def is_source(path: Path) -> bool:
    """Whether a file or folder belongs to the code. Runs, images and data that someone keeps beside it do not."""
    if not path.is_dir():
        return path.is_file() and path.suffix not in (".sif", ".log") and path.stat().st_size <= _MAX_SOURCE_BYTES
    if path.name in ("__pycache__", "_suite") or path.name.endswith("_run"):
        return False
    return not any(any(path.glob(mark)) for mark in _OUTPUT_MARKS)


def source_files(path: Path) -> Iterator[Path]:
    """Yield the source files in a folder and below it. A file stands for itself."""
    if not path.is_dir():
        yield path
        return
    for child in sorted(filter(is_source, path.iterdir())):
        yield from source_files(child)


def file_digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def code_digest(modules: Sequence[str] = (), launcher: Path | None = None) -> str:
    """Return the SHA-256 of the package, the suite's scripts, and the top-level `modules` that a run adds.

    It is the same for a checkout, a wheel and a run's copy of either. `launcher` is the script that started this
    process, which counts too unless it is a true copy of one of the others.
    """
    digests = _archive_digests(ARCHIVE) if ARCHIVE else _file_digests(PACKAGE)
    for name in _LAUNCHER_FOLDERS:
        digests.update(_file_digests(suite_root() / name))
    for module in modules:
        for location in _locations(module):
            digests.update(_file_digests(location))
    if launcher and file_digest(launcher) not in digests.values():
        digests["__main__"] = file_digest(launcher)
    return hashlib.sha256(json.dumps(digests, sort_keys=True).encode()).hexdigest()


def _file_digests(root: Path) -> dict[str, str]:
    digests = {}
    for path in source_files(root):
        if path.name.endswith(_CODE_SUFFIXES) and path.is_file():
            digests[path.relative_to(root.parent).as_posix()] = file_digest(path)
    return digests


def _archive_digests(path: Path) -> dict[str, str]:
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if name.endswith(_CODE_SUFFIXES)]
        return {name: hashlib.sha256(archive.read(name)).hexdigest() for name in names}


def defaults_digest(suite: Path) -> str:
    """Returns the SHA-256 of the JUBE scripts in a suite's folders, which hold the parameters' defaults."""
    scripts = [suite / "platform" / "system.yaml"]
    for folder in ("benchmarks", "jube"):
        scripts += [*(suite / folder).glob("*.yaml"), *(suite / folder).glob("*/*.yaml")]
    digests = {path.relative_to(suite).as_posix(): file_digest(path) for path in scripts}
    return hashlib.sha256(json.dumps(digests, sort_keys=True).encode()).hexdigest()


def short_code(code: str, defaults: str) -> str:
    """Joins those two digests into the one word by which a suite and a package name their code."""
    return f"{code[:12]}-{defaults[:8]}"


def _locations(module: str) -> list[Path]:
    spec = importlib.util.find_spec(module)
    if not spec:
        return []
    return [Path(place) for place in spec.submodule_search_locations or [spec.origin or ""] if place]


def source_commit() -> str | None:
    """Returns the commit of perjoule's checkout, or the one that pip installed from."""
    root = suite_root()
    if (root / ".git").exists():
        return _commit(root)
    for path in PACKAGE.parent.glob("perjoule-*/direct_url.json"):
        return json.loads(path.read_text()).get("vcs_info", {}).get("commit_id")
    return None


def script_commit(script: Path) -> str | None:
    """Returns the commit of the repository around a script. One that git does not track makes it `-dirty`."""
    commit = _commit(script.parent)
    if commit and not commit.endswith("-dirty") and not _git(script.parent, "ls-files", "--", script.name):
        return f"{commit}-dirty"
    return commit


def _commit(folder: Path) -> str | None:
    """Returns the commit that is checked out, with `-dirty` if a tracked file was edited."""
    commit = _git(folder, "rev-parse", "--verify", "--quiet", "HEAD")
    if commit and _git(folder, "status", "--porcelain", "--untracked-files=no") != "":
        return f"{commit}-dirty"
    return commit


def _git(folder: Path, *arguments: str) -> str | None:
    """Returns git's output, or None if it failed. It takes no lock that the user's own git could run into."""
    argv = ["git", "--no-optional-locks", "--literal-pathspecs", "-C", str(folder), *arguments]
    try:
        done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", timeout=30)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return None if done.returncode else done.stdout.strip()
