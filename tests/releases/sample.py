"""A release's sample as it is committed, and as it lay on the user's disk."""

import json
import os
import shlex
import shutil
import sys
import tarfile
from pathlib import Path

from support.commands import ROOT

HERE = Path(__file__).resolve().parent
RELEASES = sorted(path.parent for path in HERE.glob("*/manifest.json"))
JUBE_LOGS = ("parse.log", "jube-parse.log", "run.log", "continue.log", "analyse.log", "result.log")


def _rewrite(folder, replacements):
    for path in filter(Path.is_file, folder.rglob("*")):
        content = original = path.read_bytes()
        for old, new in replacements.items():
            # A run's `python` is the only stored shell script that is run again as it is.
            new = shlex.quote(new) if path.name == "python" else new
            content = content.replace(old.encode(), new.encode())
        if content != original:
            path.write_bytes(content)


def pack(made, checkout, target, manifest):
    """Paths become placeholders. Links and the runs' equal copies of the code are only listed."""
    links, copies = {}, []
    for copy in sorted(made.rglob("code")):
        copies.append(str(copy.relative_to(made)))
        shutil.rmtree(copy)
    for path in list(made.rglob("*")):
        if path.is_symlink():
            links[str(path.relative_to(made))] = os.readlink(path)
            path.unlink()
    shutil.copytree(made, target / "files", ignore=shutil.ignore_patterns("__pycache__", "selftest_text", *JUBE_LOGS))
    manifest = {**manifest, "copies_of_the_code": copies, "links": dict(sorted(links.items()))}
    (target / "manifest.json").write_text(json.dumps(manifest, indent=1) + "\n")
    _rewrite(target, {str(made): "@SAMPLE@", sys.executable: "@PYTHON@", str(checkout): "@CHECKOUT@"})
    _archive(checkout, target)


def _archive(checkout, target):
    def anonymous(member):
        member.uid, member.gid, member.uname, member.gname, member.mtime = 0, 0, "", "", 0
        return None if "__pycache__" in member.name else member

    with tarfile.open(target / "src.tar.xz", "w:xz") as archive:
        archive.add(checkout / "src", "src", filter=anonymous)


def unpack(release, folder):
    """Returns the manifest."""
    manifest = json.loads((release / "manifest.json").read_text())
    shutil.copytree(release / "files", folder, dirs_exist_ok=True)
    _rewrite(folder, {"@SAMPLE@": str(folder), "@PYTHON@": sys.executable, "@CHECKOUT@": str(ROOT)})
    for name, target in manifest["links"].items():
        (folder / name).symlink_to(target)
    for run in folder.glob("runs/selftest/[0-9]*"):
        (run / "selftest_text").mkdir()  # its text was left out, and a self-test's run is known by this folder
    return manifest


def restore_code(release, manifest, folder):
    """The runs' own copies of the release, which JUBE and the tuner execute when they resume."""
    first, *others = (folder / name for name in manifest["copies_of_the_code"])
    shutil.copytree(folder / "suite", first)
    with tarfile.open(release / "src.tar.xz") as archive:
        archive.extractall(first, filter="data")
    for other in others:
        shutil.copytree(first, other)
