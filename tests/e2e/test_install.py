"""perjoule outside its checkout, and JUBE on a machine that has none."""

import hashlib
import os
import shutil
import sys
import sysconfig
import tarfile
from pathlib import Path

import pytest
from conftest import missing, tool
from support import tools
from support.commands import QUICK, ROOT, parameters, read_json, rows, run
from support.server import served

from perjoule.core.errors import InputError
from perjoule.suite.benchmarks import NAMES
from perjoule.suite.jube import RELEASE_SHA256, from_release, install


@pytest.fixture
def sources(tmp_path):
    """The working tree as a new repository, with run output that must not be packed."""
    folder = tmp_path / "sources"
    shutil.copytree(
        ROOT, folder, ignore=shutil.ignore_patterns(".git", ".venv", ".tools", "*_run", "__pycache__", ".*_cache")
    )
    (folder / "jube/old_run").mkdir()
    (folder / "jube/old_run/result.csv").touch()
    author = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for command in (("init",), ("add", "."), (*author, "commit", "-m", "all")):
        run("git", *command, cwd=folder)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("form", ["wheel", "git"])
def test_an_installed_copy_fetches_jube_once_and_runs(sources, tmp_path, form):
    if not shutil.which("apt-get"):
        missing("JUBE would have to be downloaded from its makers")
    source = f"git+file://{sources}"
    if form == "wheel":
        run(sys.executable, "-m", "build", "--outdir", "dist", sources)
        source = next(tmp_path.glob("dist/*.whl"))
    run(sys.executable, "-m", "venv", "new venv")
    venv = tmp_path / "new venv"
    run(venv / "bin/python", "-m", "pip", "install", "--no-deps", source)
    # The libraries are borrowed, to save installing torch again. The editable perjoule does not come with them.
    packages = next(venv.glob("lib/*/site-packages"))
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    assert not list(packages.glob("perjoule/_suite/jube/old_run"))
    shutil.rmtree(sources)

    without_jube = [folder for folder in os.environ["PATH"].split(":") if not Path(folder, "jube").exists()]
    env = {**parameters(**QUICK), "PATH": ":".join(without_jube)}
    first, second = (run(venv / "bin/perjoule", "run", "gpt2", "--tag", "tiny", "synthetic", env=env) for _ in range(2))
    assert "fetching it once" in first.stderr and "JUBE" not in second.stderr
    assert rows(Path("llm_benchmark_nvidia_run/000001/result.csv").read_text())[0]["Status"] == "ok"
    commit = read_json(next(tmp_path.glob("*_run/000001/*_benchmark/work/result.json")))["provenance"]["commit"]
    assert bool(commit) == (form == "git")
    for name in NAMES if form == "wheel" else ():
        words = ["--", "true"] if name == "custom" else ["--tag", "synthetic"] * (name != "probes")
        assert "Nothing was submitted" in run(venv / "bin/perjoule", "run", name, "--dry-run", *words).stdout
    assert "status" in run(venv / "bin/jube", "--help", env=env).stdout


def test_a_release_archive_is_unpacked_safely(tmp_path):
    library = tool("JUBE 2.7.1", tools.jube, "2.7.1").parents[1] / "share/perjoule-jube/jube"
    with tarfile.open("release.tar.gz", "w:gz") as archive:
        archive.add(library, "JUBE-2.7.1/jube")
        archive.add(__file__, "JUBE-2.7.1/jube/../../../escaped.py")
    Path("page.html").write_text("moved")
    digest = {name: hashlib.sha256(Path(name).read_bytes()).hexdigest() for name in ("release.tar.gz", "page.html")}
    with served(tmp_path) as url:
        package = from_release(f"{url}/release.tar.gz", digest["release.tar.gz"], tmp_path / "scratch")
        with pytest.raises(InputError, match="did not give an archive"):
            from_release(f"{url}/page.html", digest["page.html"], tmp_path / "other")
        with pytest.raises(InputError, match=r"SHA256 hash .* does not match .* Install JUBE"):
            from_release(f"{url}/release.tar.gz", RELEASE_SHA256, tmp_path / "altered")
    assert not list((tmp_path / "altered").iterdir())
    assert install(package, tmp_path / "place").version == "2.7.1"
    assert not list(tmp_path.rglob("escaped.py"))
