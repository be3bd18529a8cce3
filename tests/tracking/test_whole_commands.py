"""`perjoule measure --work` and `perjoule run custom`."""

import json
import shlex
import sys
import time
from pathlib import Path

import pytest
from pytest import approx
from support import in_process
from support.commands import BIN, ROOT, gloo_ranks, perjoule, read_json, rows, run, script_ranks

from perjoule import track

WORK = ("measure", "--work", 600, "--unit", "tokens", "--out")
# It writes its arguments beside itself, and then does what the first one says.
PROGRAM = """import json, os, sys, time
from perjoule import track
how = sys.argv[1]
json.dump(sys.argv[1:], open(f"{how}.{os.environ.get('RANK')}.json", "w"))
if how.startswith("tracks"):
    with track("inner", unit="tokens", warmup_steps=1, out="elsewhere") as run:
        for _ in range(60000 if how == "tracks-for-ever" else 6):
            time.sleep(0.02)
            run.step(10)
sys.exit({"tracks-and-fails": 3, "oom": "torch.OutOfMemoryError: CUDA out of memory"}.get(how))
"""


def test_a_whole_command_is_a_run_that_says_what_it_includes(nvml):
    said = perjoule(*WORK, "one", "--name", "m", "--", "sleep", 0.3, env=nvml(gpus=2, step=20)).stderr
    result = read_json("one/result.json")
    figures = result["metrics"]
    assert "set-up is included" in said and "set-up is included" in result["notes"][0]
    assert figures["tokens_per_second"] == approx(600 / figures["window_s"]) and figures["window_s"] >= 0.3
    assert result["settings"]["devices"] == 2 and figures["power_per_device_w"] == approx(310, rel=0.01)
    assert "holds another run" in in_process.refusal(*WORK, "one", "--", "true")

    command = (BIN / "perjoule", *WORK, "two", "--name", "m", "--", "sleep", 0.3)
    script_ranks(gloo_ranks(2), *command, env=nvml(gpus=2, step=20), python=sys.executable)
    both = read_json("two/result.json")["metrics"]
    assert both["window_tokens"] == 600 and both["power_per_device_w"] == approx(310, rel=0.01)
    assert len(json.loads(in_process.perjoule("compare", "one", "two", "--json").stdout)["pairs"]) == 1
    in_process.perjoule("report", "one", "two", "--recompute", "--out", "page.html")

    with track("m", unit="tokens", warmup_steps=0, out="steady") as tracking:
        tracking.step(600)
    assert "window" in in_process.perjoule("compare", "one", "steady", code=2).stderr


@pytest.mark.parametrize(
    ("shell", "code", "status"),
    [("exit 3", 3, "failed"), ("trap 'exit 0' TERM; kill $PPID; while :; do sleep 0.1; done", 0, "cancelled")],
)
def test_a_command_that_did_not_finish_has_not_done_its_work(shell, code, status):
    perjoule(*WORK, "run", "--", "sh", "-c", shell, code=code)
    assert (read_json("run/result.json")["status"], read_json("run/result.json")["metrics"]) == (status, {})


IN_A_JOB = {"SLURM_JOB_ID": 1, "SLURMD_NODENAME": "n1", "SLURM_JOB_NUM_NODES": 2}


@pytest.mark.parametrize(
    ("variables", "command", "nodes"),
    [
        (IN_A_JOB, "./wrapper", 2),
        ({**IN_A_JOB, "SLURM_STEP_NUM_NODES": 1}, "./srun train", 2),
        ({}, "./mpirun --host a:4,b:4,c:4 train", 3),
        ({}, "./wrapper -m torch.distributed.run --nnodes=4 train", 4),
        ({**IN_A_JOB, "SLURM_STEP_NUM_NODES": 1}, "./wrapper --nnodes=4", 1),
    ],
)
def test_the_work_of_other_nodes_is_not_divided_by_this_ones_energy(nvml, variables, command, nodes):
    program = Path(command.split()[0])
    program.write_text("#!/bin/sh\nsleep 0.3\n")
    program.chmod(0o755)
    said = perjoule(*WORK, "run", "--", *command.split(), env={**nvml(), **variables}).stderr
    result = read_json("run/result.json")
    assert result["status"] == "ok" and result["metrics"]["window_tokens"] == 600
    assert result["energy"]["complete"] == ("tokens_per_wh" in result["metrics"]) == (nodes == 1)
    assert (f"only 1 of the job's {nodes} nodes" in said) == (nodes > 1)


def test_a_login_node_is_not_measured_for_the_job_that_it_starts():
    Path("srun").touch(0o755)
    assert "Measure inside the job" in in_process.refusal(*WORK, "run", "--", "./srun", "-N1", "train")
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("measure --work 5 -- true", "--unit"),
        ("measure --work 0 --unit tokens --out o -- true", "--work"),
        ("measure --work nan --unit tokens --out o -- true", "--work"),
        ("measure --work 5 --unit Tokens --out o -- true", "lower-case"),
        ("measure --work 5 --unit tokens --out o --use-mpi -- true", "every rank measures"),
        ("measure --work 5 --unit tokens --out o", "no command"),
        ("run gpt2 -- true", "takes no command"),
        ("run custom -p lr=1 -- train --lr={lr}", "word of its own"),
        ("run custom -- train {device}", "is taken"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_written(words, cause):
    assert cause in in_process.refusal(*words.split()) and not list(Path().iterdir())


@pytest.mark.slow
def test_a_sweep_has_a_row_for_every_ending_and_no_shell_reads_its_words():
    Path("program.py").write_text(PROGRAM)
    hostile, hows = "a b; touch $HOME/x `id`", ["plain", "tracks", "tracks-and-fails", "oom"]
    command = (sys.executable, "program.py", "{how}", "{model}", "{repeat}", "x,y", "{}", "$(touch y)")
    settings = (f"how={','.join(hows)}", f"model={hostile}", "work=50", "unit=images")
    perjoule("run", "custom", "-p", *settings, "--", *command, code=1)
    table = rows(Path("custom_run/000000/result.csv").read_text())
    assert [(row["how"], row["model"]) for row in table] == [(how, hostile) for how in hows]
    assert [row["Status"] for row in table] == ["ok", "ok", "failed", "oom"]
    assert read_json("plain.None.json") == ["plain", hostile, "1", "x,y", "{}", "$(touch y)"]
    assert not list(Path().rglob("y")) and not Path("elsewhere").exists()
    whole, steady, *failed = table
    assert [(row["Model"], row["Unit"], row["Window"]) for row in (whole, steady)] == [
        ("program.py", "images", "command"),
        ("inner", "tokens", "steady"),
    ]
    for row, work in ((whole, 50), (steady, 10)):
        assert float(row["Work/second"]) == approx(work / float(row["Time/Iteration(s)"]), rel=1e-5)
    assert [row["Work/second"] for row in failed] == ["", ""]
    in_process.perjoule("report", "custom_run", "--recompute", "--out", "page.html")
    assert "has no value" in perjoule("run", "custom", "--", "echo", "{lr}", code=2).stderr


@pytest.mark.slow
def test_tasks_share_the_gpus_at_their_limit_and_the_deadline_is_a_time_out(limited_gpus):
    Path("program.py").write_text(PROGRAM)
    env, settings = limited_gpus(gpus=4), ("gpus_per_node=2", "power_limit=150", "how=plain,tracks")
    perjoule("run", "custom", "-p", *settings, "--", sys.executable, "program.py", "{how}", env=env)
    for row in rows(Path("custom_run/000000/result.csv").read_text()):
        assert (row["System"], row["Devices"], row["PowerLimit(W)"]) == ("A100", "2", "150")
        assert float(row["Power/Device(W)"]) == approx(150, rel=0.02)
    assert Path("tracks.1.json").exists() and not Path("limits/2.log").exists()

    job = read_json("custom_run/000000/000000_benchmark/work/job.json")
    for name, device, status in (("late", "cpu", "timeout"), ("elsewhere", "cuda", "failed")):
        Path(name).mkdir()
        spec = {**job["spec"], "device": device, "system": None, "power_limit": None}
        Path(name, "job.json").write_text(json.dumps({**job, "spec": spec, "world": 1}))
        flags = ("--command", shlex.join([sys.executable, "program.py", "tracks-for-ever"]), "--device", device)
        flags += ("--directory", Path.cwd(), "--out", Path(name).absolute(), "--deadline", time.time() + 2)
        assert run(sys.executable, ROOT / "benchmarks/external.py", "custom", *flags, code=None).returncode
        assert read_json(f"{name}/rank.0.json")["status"] == status
