"""`perjoule pack`, and packages as every command reads them."""

import gzip
import hashlib
import io
import json
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

import pytest
from support.commands import read_json
from support.in_process import perjoule, refusal
from support.made_runs import edit, make_repeats
from support.offers import WORK, make_job

from perjoule.core.run_folder import RunFolder
from perjoule.results.combine import combine_run

SECRET = "Tr0ub4dor-3xyz"


@pytest.fixture
def scratch(monkeypatch):
    folder = Path("scratch").absolute()
    folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


def members(path="runs.tar.gz"):
    with tarfile.open(path) as archive:
        assert all(member.isfile() for member in archive)
        return {member.name: archive.extractfile(member).read() for member in archive}


def write(files, *more, path="runs.tar.gz"):
    with tarfile.open(path, "w:gz") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
        for member in more:
            archive.addfile(member)


def packed(**options):
    make_repeats(Path("runs"), (20.0, 20.1, 19.9), **options)
    perjoule("pack", "runs")
    return members()


def test_a_package_has_its_checksums_prints_its_digest_and_is_the_same_each_time():
    files = packed()
    shown = perjoule("pack", "runs", "--out", "again.tgz").stdout
    assert hashlib.sha256(Path("runs.tar.gz").read_bytes()).hexdigest() in shown
    listed = json.loads(files.pop("runs/manifest.json"))["files"]
    assert {f"runs/{name}": digest for name, digest in listed.items()} == {
        name: hashlib.sha256(content).hexdigest() for name, content in files.items()
    }
    assert sum(name.endswith(".journal.jsonl") for name in files) == 3


def test_every_command_answers_for_a_package_as_for_its_folder():
    packed()
    make_repeats(Path("other"), (22.0, 22.1, 21.9), host="node2")
    Path("contract.yaml").write_text("checks: [{metric: tokens_per_second, at_least: 1e9}]")
    for command in (
        "check {} --contract contract.yaml --recompute --json",
        "compare other {} --json",
        "history {} --json",
        "plan {} --tokens 1e9 --json",
        "report {} --recompute --out summary.md",
    ):
        of_folder, of_package = (perjoule(*command.format(path).split(), code=None) for path in ("runs", "runs.tar.gz"))
        assert of_folder.stdout and of_package.stdout.replace("runs.tar.gz", "runs") == of_folder.stdout
        assert of_package.returncode == of_folder.returncode


@pytest.mark.slow
def test_a_report_draws_the_power_of_a_packaged_run():
    packed()
    for path in ("runs", "runs.tar.gz"):
        perjoule("report", path, "--figures", f"of-{path}")
    figures = [sorted(file.name for file in Path(f"of-{path}").iterdir()) for path in ("runs", "runs.tar.gz")]
    assert figures[0] == figures[1] and any("power" in name for name in figures[0])


def test_no_secret_and_no_link_is_packed_and_the_figures_still_verify():
    work = Path("elsewhere/000000_benchmark/work")
    make_job(work, 20, 300, WORK["small"], given={"args_exec": f"--api-key {SECRET}"})
    edit(work / "job.json", lambda job: job.update(submit=["sbatch", f"--export=DB_PASSWORD={SECRET}"]))
    edit(work / "rank.0.json", lambda record: record.update(reason=f"it said {SECRET} once"))
    for name in ("job.out", "job.err", "submit.job", "stderr", "notes.json", "queue.txt"):
        (work / name).write_text(SECRET)
    (work / "ready").write_text(f"refused sbatch did not like {SECRET}\n")
    (journal,) = work.glob("*.journal.jsonl")
    with journal.open("a") as stream:
        print(json.dumps({"at": 1.0, "begin": None, "end": None, "text": "the BMC refused hunter2bmc"}), file=stream)
    combine_run(RunFolder(work), work / "combined_energy.csv")
    run = Path("runs/000000")
    run.mkdir(parents=True)
    (run / "context.json").write_text(json.dumps({"site": {"environment": {"BMC_PASSWORD": "hunter2bmc"}}}))
    (run / "000000_benchmark").symlink_to(work.parent.absolute())  # as in a large run

    perjoule("pack", "runs")
    unpacked = gzip.decompress(Path("runs.tar.gz").read_bytes())
    assert SECRET.encode() not in unpacked and b"hunter2bmc" not in unpacked and b"the BMC refused" in unpacked
    assert "runs/000000/000000_benchmark/work/result.json" in members()
    perjoule("report", "runs.tar.gz", "--recompute", "--out", "summary.json")


def test_samples_that_lie_elsewhere_come_along():
    make_repeats(Path("runs"), (20.0,))
    Path("power").mkdir()
    for path in Path("runs/0").glob("power_of.*"):
        shutil.move(path, "power")
    elsewhere = str(Path("power/power_of.0.energy.csv").absolute())
    edit(Path("runs/0/rank.0.json"), lambda record: record.update(energy_file=elsewhere))
    perjoule("pack", "runs")
    shutil.rmtree("power")
    perjoule("report", "runs.tar.gz", "--recompute", "--out", "summary.json")


def test_an_unfinished_run_keeps_its_package_from_passing():
    make_repeats(Path("runs"), (20.0, 20.1))
    Path("runs/1/result.json").unlink()
    assert "not finished" in perjoule("pack", "runs").stderr
    Path("contract.yaml").write_text("checks: [{metric: tokens_per_second, at_least: 1}]")
    assert "in runs.tar.gz, 1 is not finished" in refusal("check", "runs.tar.gz", "--contract", "contract.yaml")
    shutil.unpack_archive("runs.tar.gz", "opened")
    assert "1 is not finished" in refusal("check", "opened", "--contract", "contract.yaml")


def test_packing_replaces_no_file():
    packed()
    before = Path("runs.tar.gz").read_bytes()
    assert "replaces no file" in refusal("pack", "runs") and Path("runs.tar.gz").read_bytes() == before
    assert "must end in .tar.gz" in refusal("pack", "runs", "--out", "runs.zip")
    assert "is a file or a package" in refusal("pack", "runs.tar.gz", "--out", "twice.tar.gz")


def special(kind, name="runs/0/link", target=""):
    member = tarfile.TarInfo(name)
    member.type, member.linkname = kind, target
    return member


def test_a_changed_or_unsafe_package_is_refused_and_leaves_nothing_outside(scratch):
    files, outside = packed(), Path("outside").absolute()
    result = "runs/0/result.json"
    cases = {
        "does not have its checksum": [{**files, result: files[result] + b" "}],
        "is not in the manifest": [{**files, "runs/3/result.json": files[result]}],
        "is missing": [{name: content for name, content in files.items() if name != result}],
        "has no manifest.json": [{result: files[result]}],
        "manifest of runs.tar.gz is damaged": [
            {"manifest.json": b'{"format": "perjoule-package", "format_version": 1}'}
        ],
        "Update perjoule": [{"manifest.json": b'{"format": "perjoule-package", "format_version": 99}'}],
        "'../../outside' lies outside": [{**files, "../../outside": b"x"}],
        "lies outside it": [{**files, str(outside): b"x"}],
        "'runs/0/link' is a link": [files, special(tarfile.SYMTYPE, target=str(outside))],
        "'runs/hard' is a link": [files, special(tarfile.LNKTYPE, "runs/hard", result)],
        "not plain": [files, special(tarfile.FIFOTYPE)],
        "File exists": [files, special(tarfile.REGTYPE, result)],
        "nested too deeply": [{"a/" * 40 + "b": b""}],
        "headers is too long": [{"a" * 200_000: b""}],
        "unpacks to over": [{"zeros": bytes(25 * 2**20)}],
    }
    for words, content in cases.items():
        write(*content)
        assert words in refusal("history", "runs.tar.gz")
    Path("runs.tar.gz").write_text("an e-mail")
    assert "is no package" in refusal("history", "runs.tar.gz")
    assert not outside.exists() and not any(path.is_symlink() for path in scratch.rglob("*"))
    assert {path.name for path in Path().iterdir()} == {"runs", "runs.tar.gz", "scratch"}


def resealed(files, name, change):
    """Changes one record, and its checksum."""
    record, manifest = json.loads(files[name]), json.loads(files["runs/manifest.json"])
    change(record)
    content = json.dumps(record).encode()
    manifest["files"][name.removeprefix("runs/")] = hashlib.sha256(content).hexdigest()
    return {**files, name: content, "runs/manifest.json": json.dumps(manifest).encode()}


def test_nothing_is_imported_for_a_package(monkeypatch):
    Path("planted.py").write_text("open('imported', 'w').close()")
    monkeypatch.syspath_prepend(".")
    write(resealed(packed(), "runs/0/rank.0.json", lambda record: record["spec"].update(workload="planted:Class")))
    said = perjoule("report", "runs.tar.gz", "--recompute", "--out", "summary.json", code=2).stderr
    assert "nothing is imported" in said and not Path("imported").exists() and "planted" not in sys.modules


def test_no_samples_are_read_from_outside_a_package():
    files = packed()
    outside = str(Path("runs/0").absolute() / read_json("runs/0/rank.0.json")["energy_file"])
    files = resealed(files, "runs/0/rank.0.json", lambda record: record.update(energy_file=outside))
    del files["runs/0/power_of.0.journal.jsonl"]
    manifest = json.loads(files["runs/manifest.json"])
    del manifest["files"]["0/power_of.0.journal.jsonl"]
    write({**files, "runs/manifest.json": json.dumps(manifest).encode()})
    assert "journal is missing" in perjoule("report", "runs.tar.gz", "--recompute", "--out", "s.json", code=2).stderr


def test_a_vast_number_of_ranks_is_refused_at_once():
    write(resealed(packed(), "runs/0/rank.0.json", lambda record: record.update(world=10**12)))
    assert f"{10**12} ranks" in perjoule("report", "runs.tar.gz", "--recompute", "--out", "s.json", code=2).stderr
