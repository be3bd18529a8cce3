"""JUBE as a program: finding it, fetching it once where there is none, and calling it. It is not on PyPI."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple

from perjoule.core.errors import InputError
from perjoule.core.files import write_text
from perjoule.core.locations import cache_dir
from perjoule.core.log import log
from perjoule.core.processes import group_members
from perjoule.core.secrets import mask_message
from perjoule.core.supervisor import GRACE_S, end_processes
from perjoule.data.download import download

OLDEST = (2, 5, 1)
RELEASE = "2.7.1"
RELEASE_URL = f"https://apps.fz-juelich.de/jsc/jube/download.php?version={RELEASE}"
# The digest that Spack's recipe for JUBE has for this release.
RELEASE_SHA256 = "fe8b505a8bf224d785df665af134a1e69063d34d1a7214700d8c7325fef9ecfc"
_REMEDY = "Install JUBE 2.5.1 or newer, from github.com/FZJ-JSC/JUBE, and put `jube` on PATH."
_PACKAGES = ("jube", "jube2")  # its name from 2.7 on, and before


class Jube(NamedTuple):
    path: Path
    version: str


def _examine(path: Path) -> Jube | None:
    """Return the JUBE at a path, or None unless it runs and is recent enough."""
    try:
        answer = subprocess.run([path, "--version"], capture_output=True, text=True, timeout=60)
    except (OSError, subprocess.TimeoutExpired):
        return None
    version = re.search(r"version (\d+(?:\.\d+)+)", answer.stdout + answer.stderr)
    usable = version and not answer.returncode and tuple(map(int, version[1].split("."))) >= OLDEST
    return Jube(path, version[1]) if version and usable else None


def _own_place() -> Path:
    """Return where a fetched JUBE goes: into a virtual environment itself, so that plain `jube` works there too."""
    in_venv = sys.prefix != sys.base_prefix and os.access(Path(sys.prefix, "bin"), os.W_OK)
    return Path(sys.prefix) if in_venv else cache_dir() / "jube"


def find_jube() -> Jube | None:
    """Return the JUBE on PATH, or else one that was fetched before."""
    on_path = shutil.which("jube")
    return (on_path and _examine(Path(on_path).absolute())) or _examine(_own_place() / "bin" / "jube")


def require_jube() -> Jube:
    """Return a usable JUBE, and fetch one if there is none."""
    jube = find_jube()
    if jube:
        return jube
    place = _own_place()
    launcher = place / "bin" / "jube"
    if launcher.exists() and "perjoule" not in launcher.read_text(errors="replace"):
        raise InputError(f"{launcher} does not run, or is too old. {_REMEDY}")
    with tempfile.TemporaryDirectory() as scratch:
        log.info(f"no usable JUBE on PATH; fetching it once into {place}")
        unpacked = from_debian(Path(scratch))
        jube = install(unpacked, place) if unpacked else None
        if jube:
            log.info(f"using JUBE {jube.version} from this system's package")
            return jube
        log.info(f"downloading JUBE {RELEASE} from {RELEASE_URL}")
        jube = install(from_release(RELEASE_URL, RELEASE_SHA256, Path(scratch)), place)
    if not jube or jube.version != RELEASE:
        launcher.unlink(missing_ok=True)
        raise InputError(f"the download did not give a working JUBE {RELEASE}. {_REMEDY}")
    return jube


def from_debian(scratch: Path, apt_options: Sequence[str] = ()) -> Path | None:
    """Unpack the package without installing it. Returns JUBE's Python package, or None."""
    if not (shutil.which("apt-get") and shutil.which("dpkg-deb")):
        return None

    def succeeds(*command: str) -> bool:
        return subprocess.run(command, cwd=scratch, capture_output=True).returncode == 0

    apt = ["apt-get", *apt_options]
    if apt_options or not succeeds(*apt, "download", "jube"):
        # The system's package lists may be missing or stale, and only root can renew those.
        (scratch / "lists" / "partial").mkdir(parents=True)
        apt += ["-o", f"Dir::State::lists={scratch / 'lists'}", "-o", f"Dir::Cache={scratch / 'cache'}"]
        succeeds(*apt, "update")
        succeeds(*apt, "download", "jube")
    package = next(scratch.glob("jube_*.deb"), None)
    if not package or not succeeds("dpkg-deb", "--extract", str(package), "debian"):
        return None
    return next((path.parent for path in scratch.glob("debian/usr/lib/python3/*/jube*/main.py")), None)


def from_release(url: str, sha256: str, scratch: Path) -> Path:
    """Download a release, and return its Python package. Only that package's regular files are unpacked."""
    archive = scratch / "jube.tar.gz"
    download(url, archive, _REMEDY, sha256=sha256)
    try:
        with tarfile.open(archive) as tar:
            for member in tar:
                parts = PurePosixPath(member.name).parts[1:]
                content = tar.extractfile(member) if member.isfile() else None
                if content and parts[:1] and parts[0] in _PACKAGES and ".." not in parts:
                    target = scratch.joinpath("release", *parts)
                    target.parent.mkdir(parents=True, exist_ok=True)
                    target.write_bytes(content.read())
    except (tarfile.TarError, EOFError) as error:
        raise InputError(f"{url} did not give an archive ({error}). {_REMEDY}") from None
    package = next((path.parent for path in scratch.glob("release/*/main.py")), None)
    if not package:
        raise InputError(f"{url} gave an archive without JUBE in it. {_REMEDY}")
    return package


def install(package: Path, place: Path) -> Jube | None:
    """Install JUBE's package with a launcher. It runs on this interpreter, which has the YAML library that it needs."""
    library = place / "share" / "perjoule-jube"
    shutil.copytree(package, library / package.name, dirs_exist_ok=True)
    start = (
        f"import sys; sys.path[0] = sys.argv.pop(1); sys.argv[0] = 'jube'; import {package.name}.main as m; m.main()"
    )
    command = shlex.join([sys.executable, "-W", "ignore", "-c", start, str(library)])
    (place / "bin").mkdir(exist_ok=True)
    python = 'export PERJOULE_PYTHON="${PERJOULE_PYTHON:-$fetched_for}"'
    script = f'#!/bin/sh\nfetched_for={shlex.quote(sys.executable)}\n{python}\nexec {command} "$@"\n'
    write_text(place / "bin" / "jube", script, executable=True)
    return _examine(place / "bin" / "jube")


class JubeOutput(NamedTuple):
    code: int
    output: str
    tracebacks: str


def call_jube(
    jube: Jube, arguments: Sequence[str], env: dict[str, str], waiting: Callable[[], None], lock: IO[str] | None
) -> JubeOutput:
    """Run one JUBE command, as a process that Ctrl-C ends together with the job that it runs in place.

    JUBE inherits the `lock`, and so keeps it if this process is killed.
    """
    with ThreadPoolExecutor(2) as readers:
        process = subprocess.Popen(
            [jube.path, "--force", *arguments],
            env={**os.environ, "PERJOULE_PYTHON": sys.executable, "PERJOULE_OWNED": "1" if lock else "", **env},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
            start_new_session=True,
            pass_fds=[lock.fileno()] if lock else [],
        )
        assert process.stdout and process.stderr
        output, tracebacks = readers.submit(process.stdout.read), readers.submit(_pass_on, process.stderr)
        try:
            while True:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(0.5)
                    break
                waiting()
        except BaseException:
            _interrupt(process)
            raise
    return JubeOutput(process.returncode, output.result(), tracebacks.result())


def _pass_on(messages: IO[str]) -> str:
    """Print JUBE's messages, and return all from the first traceback on.

    On a full disk JUBE prints one for each line that it cannot log.
    """
    for line in messages:
        if line.startswith(("Traceback (", "--- Logging error")):
            return line + messages.read()
        with contextlib.suppress(OSError):
            print(mask_message(line), end="", file=sys.stderr, flush=True)
    return ""


def _interrupt(process: subprocess.Popen[str]) -> None:
    """Ends JUBE's process group. A job that runs in place gets the time that its own supervisor allows it."""
    end_processes(lambda: group_members(process.pid), grace_s=1.5 * GRACE_S)
    process.wait()
