"""Runs in place that are killed, resumed from two sides, hung, or out of disk space."""

import os
import re
import shlex
import signal
from pathlib import Path

import psutil
import pytest
import yaml
from conftest import missing
from support.commands import BIN, QUICK, parameters, perjoule, read_json, refusal, rows, run, start, wait_for

from perjoule.core.run_folder import RunFolder
from perjoule.results.combine import combine_run
from perjoule.suite.submit import run_locally

RUN = (BIN / "perjoule", "run", "gpt2", "--tag", "tiny", "synthetic", "CPU")
FIRST = Path("runs/000000/000000_benchmark/work")


def python(script):
    """A site whose jobs run this shell script in place of the trainer."""
    Path("python").write_text(f"#!/bin/bash\n{script}\n")
    Path("python").chmod(0o755)
    Path("site.yaml").write_text(yaml.safe_dump({"scheduler": "local", "python": str(Path("python").absolute())}))
    return {**parameters(**QUICK), "PERJOULE_SITE": Path("site.yaml").absolute()}


def table(run="runs/000000"):
    return rows(Path(run, "result.csv").read_text())


@pytest.fixture
def held(tmp_path):
    """Three jobs, which wait for the file `go`, and note in `log` when they begin and end."""
    log, go = (shlex.quote(str(tmp_path / name)) for name in ("log", "go"))
    env = python(f"echo begin >> {log}; until [ -e {go} ]; do sleep 0.1; done; sleep 0.3; echo end >> {log}; exit 3")
    process = start(*RUN, "-p", "seed=1,2,3", "--out", "runs", env=env)
    wait_for(Path("log").exists, "the first job")
    yield process
    Path("go").touch()
    process.communicate()


@pytest.mark.slow
@pytest.mark.parametrize("killed", ["nothing", "perjoule", "perjoule and JUBE"])
def test_a_second_perjoule_never_overlaps_jobs(held, killed):
    (jube,) = psutil.Process(held.pid).children()
    if killed != "nothing":
        held.kill()
    if "JUBE" in killed:
        jube.kill()
    else:
        assert "at work on" in refusal("jube", "continue", "runs")
        assert run("jube", "status", "runs").stdout.strip() == "RUNNING"
    second = start(BIN / "perjoule", "run", "--resume", "runs")
    assert ("JUBE" not in killed) == ("watching" in second.stderr.readline())
    Path("go").touch()
    assert second.wait() == 1
    assert Path("log").read_text().split() == ["begin", "end"] * 3
    assert [(row["JobID"], row["Status"]) for row in table()] == [(f"local-0.{job}", "failed") for job in range(3)]
    assert "(exit code 3)" in read_json(FIRST / "result.json")["reason"]


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_no_jobs_is_never_success(number):
    perjoule("init", ".")
    bridge = Path("jube/perjoule_bridge.py")
    stall = "open(os.path.join(self._run, 'stalled'), 'w').close(); __import__('time').sleep(60)"
    bridge.write_text(bridge.read_text().replace('self._step(step, "plan")', stall))
    process = start(*RUN, "--out", "runs")
    wait_for(Path("runs/000000/stalled").exists, "JUBE to begin")
    (jube,) = psutil.Process(process.pid).children()
    process.send_signal(number)
    if number == signal.SIGKILL:
        jube.kill()
    said = process.communicate()[1]
    assert "--resume" not in said and Path("runs").exists() == (number == signal.SIGKILL)
    assert re.search("no perjoule run|before it had planned", refusal(BIN / "perjoule", "run", "--resume", "runs"))


@pytest.mark.slow
def test_the_time_limit_ends_a_rank_that_hangs():
    env = python("[ ! -e hang ] || { trap '' TERM; sleep 600 & echo $! > child; kill -STOP $$; }")
    run(*RUN, "-p", "timelimit=2", "taskspernode=2", "--out", "runs", env=env, code=1)
    assert read_json(FIRST / "job.json")["seconds"] == 120
    folder = RunFolder(FIRST.absolute())
    folder.ending.unlink()
    (FIRST / "hang").touch()
    run_locally(folder, 2)
    child = int((FIRST / "child").read_text())
    assert not psutil.pid_exists(child) or psutil.Process(child).status() == psutil.STATUS_ZOMBIE
    assert combine_run(folder, FIRST / "combined_energy.csv")["status"] == "timeout"


@pytest.fixture
def small_disk(tmp_path):
    """The words that start a command where `disk` is a file system of 16 MiB."""
    (tmp_path / "disk").mkdir()
    mount = "mount -t tmpfs -o size=16m none disk && echo mounted && exec cat"
    holder = start("unshare", "--map-root-user", "--mount", "sh", "-c", mount, stdin=-1)
    if holder.stdout.readline() != "mounted\n":
        missing(f"no private file system can be mounted: {holder.stderr.read()}")
    yield ("nsenter", f"--target={holder.pid}", "--user", "--mount", "--preserve-credentials", "--wd")
    holder.communicate()


@pytest.mark.slow
@pytest.mark.parametrize("when", ["preprocess", "postprocess"])
def test_a_full_disk_gets_one_message_and_resuming_repeats_what_it_spoiled(small_disk, tmp_path, when):
    once, filler = (shlex.quote(str(tmp_path / name)) for name in ("once", "disk/filler"))
    fill = f"[ -e {once} ] || {{ touch {once}; cat /dev/zero > {filler} 2> /dev/null || true; }}"
    env = parameters(**QUICK, **{when: fill})
    said = run(*small_disk, *RUN, "-p", "seed=1,2", "--out", "disk/runs", env=env, code=2).stderr
    messages = [line for line in said.splitlines() if not line.startswith("jobs: ")]
    assert len(messages) == 1 and "is full" in messages[0], said
    resume = shlex.split(re.search("`(perjoule run --resume .*)`", said)[1])
    assert "is full" in run(*small_disk, *resume, code=2).stderr
    assert "is full" in refusal(*small_disk, *RUN, "--out", "disk/other")
    run(*small_disk, "rm", "disk/filler")
    run(*small_disk, *resume)
    found = rows(run(*small_disk, "cat", "disk/runs/000000/result.csv").stdout)
    assert [(row["JobID"], row["Status"]) for row in found] == [("local-0.0", "ok"), ("local-0.1", "ok")]


@pytest.mark.slow
def test_a_job_that_says_that_its_disk_was_full_is_repeated(tmp_path):
    once = shlex.quote(str(tmp_path / "once"))
    env = python(f"[ -e {once} ] && {{ echo x > /dev/full; exit 0; }}; touch {once}; echo x > /dev/full")
    assert "the disk was full" in run(*RUN, "--out", "runs", env=env, code=1).stdout
    for _ in range(2):  # the second attempt only warns, and ends well
        perjoule("run", "--resume", "runs", code=None)
    assert (FIRST / "ready").read_text() == "exit 0\n"
    assert len(table()) == 1 and len(os.listdir("runs/000000/.spoiled")) == 1
