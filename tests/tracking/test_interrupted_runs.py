"""Runs that meet another launch, a kill, a stop, a Ctrl-C, a clock that is set, or a full disk."""

import contextlib
import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from support.commands import BIN, perjoule, read_json, run, start, wait_for
from support.small_disk import small_disk

from perjoule import track
from perjoule.core import rendezvous
from perjoule.tracking import folder as folders
from perjoule.tracking import window

MEASURE = ("measure", "--work", 9, "--unit", "tokens", "--out", "run", "--")
# It says when it is inside, and takes its steps when its standard input ends.
LOOP = """import sys
from perjoule import track
with track("m", warmup_steps=0, out=sys.argv[2] or None) as run:
    print(run.folder, flush=True)
    sys.stdin.read()
    run.step(int(sys.argv[1]))
print(run.summary["status"])
"""


@pytest.fixture
def enter():
    """Starts a rank, and returns its process and its folder's name once it is inside the run."""
    with contextlib.ExitStack() as stack:

        def rank(work, out="", before=(), **variables):
            process = start(*before, sys.executable, "-c", LOOP, work, out, env=variables, stdin=subprocess.PIPE)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process, Path(process.stdout.readline().strip()).name

        yield rank


def finish(*processes):
    """Returns what each printed. None may take as long as a rank waits for one that is missing."""
    for process in processes:
        process.stdin.close()
    for process in processes:
        process.wait(folders._AWAIT_END_S * 0.75)
    return [process.stdout.read().strip() for process in processes]


def work_of(name):
    return read_json(f"perjoule_runs/m/{name}/result.json")["metrics"]["window_samples"]


def srun_step(launch, rank):
    return {"SLURM_JOB_ID": 5, "SLURM_STEP_ID": launch, "SLURM_PROCID": rank, "SLURM_STEP_NUM_TASKS": 2}


def mpirun(launch, rank):
    return {"PMIX_NAMESPACE": launch, "OMPI_COMM_WORLD_RANK": rank, "OMPI_COMM_WORLD_SIZE": 2}


@pytest.mark.parametrize("launcher", [srun_step, mpirun])
def test_two_launches_whose_ranks_enter_in_turns_keep_apart(enter, launcher):
    order = [(1, 1), (2, 0), (2, 1), (1, 0)]
    processes, names = zip(*(enter(100**launch, **launcher(launch, rank)) for launch, rank in order), strict=True)
    assert names == ("run-1", "run-2", "run-2", "run-1") and finish(*processes) == ["ok"] * 4
    assert (work_of("run-1"), work_of("run-2")) == (200, 20_000)


def test_a_rank_that_starts_after_another_has_ended_still_joins_its_step(enter):
    early, _ = enter(1, **srun_step(0, 0))
    early.stdin.close()
    record = Path("perjoule_runs/m/run-1/rank.0.json")
    wait_for(record.exists, "the first rank's record")
    os.utime(record, (0, 0))
    late, name = enter(2, **srun_step(0, 1))
    assert (name, finish(late), work_of("run-1")) == ("run-1", ["ok"], 3)


def test_a_restart_takes_no_place_that_a_killed_launch_left_free(enter):
    killed, _ = enter(1, RANK=0, WORLD_SIZE=2)
    killed.kill()
    killed.wait()
    processes, names = zip(*(enter(7, RANK=rank, WORLD_SIZE=2) for rank in (1, 0)), strict=True)
    assert names == ("run-2", "run-2") and finish(*processes) == ["ok", "ok"] and work_of("run-2") == 14


def test_nobody_waits_for_a_rank_that_was_killed(enter):
    (first, _), (second, _) = (enter(1, RANK=rank, WORLD_SIZE=2) for rank in (0, 1))
    second.kill()
    assert finish(first) == ["failed"]
    assert "rank 1 ended without a record" in read_json("perjoule_runs/m/run-1/result.json")["reason"]


@pytest.mark.parametrize("hours", [-2, 2])
def test_setting_the_clock_changes_neither_the_status_nor_the_length(monkeypatch, hours):
    real = time.time
    with track("m", warmup_steps=0, out="run") as tracked:
        monkeypatch.setattr(time, "time", lambda: real() + 3600 * hours)
        tracked.step()
    record = read_json("run/rank.0.json")
    assert tracked.summary["status"] == "ok" and 0 < record["ended_at"] - record["started_at"] < 3600


@pytest.mark.parametrize("presses", [1, 2])
def test_ctrl_c_while_the_result_is_made_costs_no_result(monkeypatch, presses):
    real, waits = folders.combine_run, []

    def interrupted(*arguments):
        monkeypatch.setattr(folders, "combine_run", real)
        for _ in range(presses):
            signal.raise_signal(signal.SIGINT)
        return real(*arguments)

    monkeypatch.setattr(folders, "combine_run", interrupted)
    monkeypatch.setattr(rendezvous, "time", SimpleNamespace(monotonic=time.monotonic, sleep=waits.append))
    with pytest.raises(KeyboardInterrupt), track("m", warmup_steps=0, out="run") as tracked:
        tracked.step(3)
    assert Path("run/result.json").exists() == (presses == 1)
    assert tracked.summary["window_samples"] == 3 and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert not waits


def test_a_result_that_found_no_room_is_made_when_there_is_some(monkeypatch):
    with monkeypatch.context() as patch, track("m", warmup_steps=0, out="run") as tracked:
        patch.setattr(folders, "combine_run", lambda *_: Path("/dev/full").write_text("x"))
        tracked.step(3)
    assert "No space left" in tracked.fault and tracked.summary["window_samples"] == 3


def test_a_disk_that_fills_during_the_run_ends_neither_the_program_nor_hangs_it(enter):
    with small_disk() as disk:
        processes = [enter(1, disk.path / "run", disk.enter, RANK=rank, WORLD_SIZE=2)[0] for rank in (0, 1)]
        disk.fill()
        assert finish(*processes) == ["failed", "failed"] and [process.returncode for process in processes] == [0, 0]


def test_a_command_that_could_not_be_recorded_can_be_given_again():
    for limit in (0, 200):  # the claim finds no room, and then the sampler's files

        def limited(limit=limit):
            resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

        env = {"PYTHONDONTWRITEBYTECODE": 1}  # it would be cut short too
        assert "Traceback" not in run(BIN / "perjoule", *MEASURE, "true", env=env, code=2, preexec_fn=limited).stderr
    perjoule(*MEASURE, "true")
    assert read_json("run/result.json")["status"] == "ok"


@pytest.mark.slow
@pytest.mark.parametrize("stopped", ["both", "the command", "nothing"])
def test_a_suspended_command_has_a_poor_throughput(stopped):
    script = "echo $$ > .pid; mv .pid pid; until [ -e go ]; do sleep 0.05; done"
    with start(BIN / "perjoule", *MEASURE, "sh", "-c", script, start_new_session=True) as process:
        wait_for(Path("pid").exists, "the command")
        target = {"both": -process.pid, "the command": int(Path("pid").read_text())}.get(stopped)
        if target:
            os.kill(target, signal.SIGSTOP)
        time.sleep(1.5)
        os.kill(target or process.pid, signal.SIGCONT)
        Path("go").touch()
        said = process.communicate()[1]
    result = read_json("run/result.json")
    assert result["status"] == "ok" and ("was suspended" in said) == bool(target)
    assert (result["throughput"] or {}).get("quality") == ("poor" if target else None)


def test_a_suspended_loop_is_doubted_even_with_too_many_steps_to_store(monkeypatch):
    monkeypatch.setattr(window, "_MOST_TIMED", 1)
    with track("m", warmup_steps=0, out="run") as tracked:
        tracked.step()
        time.sleep(0.4)
        signal.raise_signal(signal.SIGCONT)
        tracked.step()
    assert tracked.summary["throughput_quality"] == "poor"
