"""What the trainers and `track` have in common: the status of an exception, the logger, and which code ran."""

import errno
import hashlib
import shutil
import sys
from pathlib import Path

import pytest
from support.commands import QUICK, ROOT, TRAINER, perjoule, read_json, run, script

from perjoule import track
from perjoule.core.code import code_digest
from perjoule.core.locations import SUITE_FOLDERS

LOOP = "from perjoule import track\nwith track('m', warmup_steps=0, out='run') as run:\n    run.step()\n"
TINY = ("--model", "tiny", "--max-len", 16, "--steps", 3, "--warmup-steps", 1)


def wrapped(cause):
    error = RuntimeError("stage 2 failed")
    error.__cause__ = cause or error
    return error


@pytest.mark.parametrize(
    ("error", "status", "words"),
    [
        (wrapped(wrapped(RuntimeError("CUDA out of memory. Tried 2 GiB"))), "oom", "Tried 2 GiB"),
        (wrapped(OSError(errno.EDQUOT, "Disk quota exceeded", "model.pt")), "failed", "the disk is full"),
        (wrapped(None), "failed", "RuntimeError: stage 2 failed"),
    ],
)
def test_track_finds_the_cause_behind_an_exception(error, status, words):
    with pytest.raises(RuntimeError), track("m") as tracked:
        raise error
    assert tracked.summary["status"] == status and words in tracked.summary["reason"]


@pytest.mark.parametrize(
    ("set_up", "stdout", "stderr"),
    [
        ("", 0, 1),
        ("logging.basicConfig(level=logging.INFO)", 0, 1),
        ("logging.getLogger('perjoule').setLevel(logging.WARNING)", 0, 0),
        ("logging.getLogger('perjoule').addHandler(logging.StreamHandler(sys.stdout))", 1, 0),
    ],
)
def test_a_program_can_silence_or_redirect_the_messages(set_up, stdout, stderr):
    done = run(sys.executable, "-c", f"import logging, sys\n{set_up}\n{LOOP}")
    assert (done.stdout.count("run folder:"), done.stderr.count("run folder:")) == (stdout, stderr)
    assert stderr or not done.stderr


def test_a_closed_standard_error_stops_no_program(monkeypatch):
    with Path("log").open("w") as stream:
        monkeypatch.setattr(sys, "stderr", stream)
    with track("m", warmup_steps=0) as tracked:
        tracked.step()
    assert tracked.summary["status"] == "ok" and not tracked.fault


def test_the_digest_follows_the_code_and_nothing_else():
    for name in ("src", *SUITE_FOLDERS):
        shutil.copytree(ROOT / name, Path("copy", name), ignore=shutil.ignore_patterns("__pycache__", "*_run"))

    def digest_after_adding_to(name):
        with Path("copy", name).open("a") as stream:
            stream.write("\n")
        code = "import sys; sys.path[0] = 'copy/src'; from perjoule.core.code import *; print(code_digest())"
        return run(sys.executable, "-c", code).stdout.strip()

    others = ["platform/sites/mine.yaml", "benchmarks/gpt2/common.yaml"]
    assert set(map(digest_after_adding_to, others)) == {code_digest()}
    code = ["src/perjoule/train/loop.py", "benchmarks/gpt2/train_gpt2.py", "platform/jobs/slurm.job.in"]
    assert len({code_digest(), *map(digest_after_adding_to, code)}) == 4


def test_the_digest_covers_a_workload_of_ones_own(monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    digests = set()
    for text in ("steps = 1", "steps = 2"):
        Path("my_workload.py").write_text(text)
        digests.add(code_digest(["my_workload"]))
    assert len(digests - {code_digest()}) == 2


@pytest.mark.slow
def test_a_job_and_a_trainer_by_hand_have_one_digest_unless_the_launcher_was_edited():
    settings = [f"{name}={value}" for name, value in QUICK.items()]
    perjoule("run", "gpt2", "--tag", "tiny", "synthetic", "CPU", "--out", "runs", "-p", *settings)
    perjoule("init", "suite")
    launcher = Path("suite", TRAINER.relative_to(ROOT)).absolute()
    script(launcher, *TINY, "--out", "copied")
    launcher.write_text(launcher.read_text().replace("sys.exit(", "cheats = True\nsys.exit("))
    script(launcher, *TINY, "--out", "edited")
    folders = ("runs/000000/000000_benchmark/work", "copied", "edited")
    job, copied, edited = (read_json(f"{folder}/result.json")["provenance"]["code_digest"] for folder in folders)
    assert job == copied == code_digest() != edited


def test_track_records_its_script_as_it_was_at_the_start_and_its_commit():
    def git(*words):
        return run("git", "-c", "user.name=A", "-c", "user.email=a@example.org", *words).stdout.strip()

    def recorded(*words):
        shutil.rmtree("run", ignore_errors=True)
        run(sys.executable, *words)
        provenance = read_json("run/result.json")["provenance"]
        assert provenance["code_digest"] == code_digest()
        return [provenance[name] for name in ("script", "script_digest", "script_commit")]

    path, text = Path("loop.py").resolve(), LOOP + "    open(__file__, 'a').write('# edited meanwhile')\n"
    path.write_text(text)
    git("init")
    git("add", "loop.py")
    git("commit", "-m", "Add a loop")
    commit = git("rev-parse", "HEAD")
    assert recorded("loop.py") == [str(path), hashlib.sha256(text.encode()).hexdigest(), commit]
    assert recorded("loop.py")[2] == f"{commit}-dirty"
    assert recorded("-c", LOOP) == [None, None, None]
