"""Whose energy a sensor shows: other processes on a GPU, other jobs on a node, and tables whose rows overlap."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from pytest import approx
from support.commands import DOUBLES, environment, run, wait_for
from support.energy import measure, reasons, write_journal

from perjoule.energy import sharing
from perjoule.energy.channel import Channel, Target
from perjoule.energy.journal import read_journal
from perjoule.energy.totals import add_up
from perjoule.results.combine import combine_files


@pytest.fixture
def process():
    """Starts a process under a shell of its own, as srun and mpirun do, and returns its id."""
    shells = []

    def start(script="", **variables):
        command = ["sh", "-c", f"exec 3<&0; sh -c '{script} echo $$; exec cat' <&3 & wait"]
        shell = subprocess.Popen(command, env=environment(variables), stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        shells.append(shell)
        pid = int(shell.stdout.readline())
        wait_for(lambda: Path(f"/proc/{pid}/comm").read_text() == "cat\n", "the process")
        wait_for(Path(f"/proc/{pid}/environ").read_bytes, "its variables")
        return pid

    yield start
    for shell in shells:
        shell.communicate()


STEP = {"SLURM_JOB_ID": 7, "SLURM_STEP_ID": 0}


@pytest.mark.parametrize(
    ("ours", "theirs", "stranger"),
    [
        ({**STEP, "SLURM_PROCID": 0}, {**STEP, "SLURM_PROCID": 1}, False),
        ({"RANK": 0, "MASTER_PORT": 29500}, {"RANK": 1, "MASTER_PORT": 29500}, False),
        ({"OMPI_COMM_WORLD_RANK": 1}, {"OMPI_COMM_WORLD_RANK": 0}, False),
        ({**STEP, "SLURM_PROCID": 0}, {**STEP, "SLURM_STEP_ID": 1, "SLURM_PROCID": 1}, True),
        ({"RANK": 0, "MASTER_PORT": 29500}, {"RANK": 1, "MASTER_PORT": 29501}, True),
        ({"RANK": 0}, {"RANK": 0}, True),
        ({"RANK": 0}, {}, True),
    ],
)
def test_another_rank_of_the_launch_is_no_stranger(process, ours, theirs, stranger):
    own = process(**ours)
    assert sharing.has_strangers({own, process(**theirs)}, Target("", own, 0, None, world=2)) == stranger


def test_a_task_that_the_command_started_through_srun_is_no_stranger(process, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    task, other_jobs = process(), process(SLURM_JOB_ID=8)
    with subprocess.Popen(
        ["cat"], executable=shutil.copy(shutil.which("cat"), "./srun"), stdin=subprocess.PIPE
    ) as srun:
        assert not sharing.has_strangers({task}, Target("", srun.pid, 0, None))
        assert sharing.has_strangers({other_jobs}, Target("", srun.pid, 0, None))
    assert sharing.has_strangers({task}, Target("", process(), 0, None))


def test_a_process_that_has_ended_is_no_stranger(process, monkeypatch):
    monkeypatch.setattr(sharing, "_HOST_PID_NAMESPACE", os.readlink("/proc/self/ns/pid"))
    with subprocess.Popen(["true"]) as ended:
        pass
    assert not sharing.has_strangers({ended.pid}, Target("", process(), 0, None))


@pytest.mark.parametrize(("computes", "listed", "stranger"), [(True, 1, False), (True, 2, True), (False, 1, True)])
def test_in_a_container_the_processes_are_counted(process, monkeypatch, computes, listed, stranger):
    monkeypatch.setattr(sharing, "_HOST_PID_NAMESPACE", "another")
    monkeypatch.setattr(sharing, "_COMPUTE_DEVICES", ("/dev/zero",))
    own = process("exec 5< /dev/zero;" if computes else "")
    assert sharing.has_strangers(range(2**23, 2**23 + listed), Target("", own, 0, None)) == stranger


SPAWNED = """
import multiprocessing, os, sys, time
from perjoule.core.ranks import Rank
from perjoule.energy.collector import Collector
from perjoule.energy.files import rank_files
from perjoule.energy.methods import select
from pathlib import Path

def work(rank, barrier):
    with open("pids", "a") as pids:
        print(os.getpid(), file=pids)
    barrier.wait()
    files = rank_files(Path("power.csv"), rank)
    collector = Collector(files, select(["pynvml"], "cuda"), 50, Rank(rank, 2, rank, "n1"))
    collector.start()
    time.sleep(0.4)
    reasons = collector.stop().windows["all"].figures["pynvml:0"].reasons
    os.write(1, b"shared " if any("shared" in reason.text for reason in reasons) else b"ours ")
    barrier.wait()

barrier = multiprocessing.get_context("fork").Barrier(2)
for rank in range(2):
    multiprocessing.get_context("fork").Process(target=work, args=(rank, barrier)).start()
"""


@pytest.mark.parametrize(("strangers", "verdict"), [(0, "ours"), (1, "shared")])
def test_spawned_ranks_that_both_have_a_context_on_one_gpu(nvml, strangers, verdict):
    said = run(sys.executable, "-c", SPAWNED, env=nvml(gpus=1, pids="pids", users=strangers)).stdout
    assert said.split() == [verdict] * 2


@pytest.mark.parametrize(("pid", "shared"), [("$$", False), (os.getpid(), True)], ids=["ours", "foreign"])
@pytest.mark.slow
def test_a_lone_process_on_a_gpu(nvml, pid, shared):
    command = ["sh", "-c", f"echo {pid} > pids; sleep 1.5"]
    total, _ = measure("pynvml", env=nvml(gpus=1, pids="pids"), command=command)
    assert ("shared device" in reasons(total)) == shared


@pytest.mark.parametrize(("release", "held", "shared"), [(6.0, 2**30, True), (7.0, 2**30, True), (7.0, 0, False)])
def test_an_amd_card_is_shared_with_whoever_holds_memory_on_either_die(release, held, shared):
    Path("users").write_text(json.dumps([[], [[os.getpid(), held]]]))
    setup = {"watts": [300, 0], "release": release, "users": "users", "busy": [90, 70]}
    total, _ = measure(
        "rocm",
        env={"FAKE_AMDSMI": json.dumps(setup), "PYTHONPATH": DOUBLES / "python", "CUDA_VISIBLE_DEVICES": None},
        seconds=0.4,
    )
    assert ("shared device" in reasons(total), "cannot read" in reasons(total)) == (shared, False)
    assert total.counted[0].figure.busy_percent == approx(80)


@pytest.mark.parametrize(
    ("job", "step", "more", "shared"),
    [
        # What Slurm 22.05 sets on a node of 32 cores with two threads each.
        (64, 8, {}, False),
        (32, 32, {"CPUS": 64}, True),
        (32, 32, {"CPUS": 32}, False),  # this site counts cores
        (32, 32, {"PERJOULE_NODE_CPUS": 32}, False),
        (32, 32, {}, True),  # nothing shows that it is the whole node
        (32, 64, {"SLURM_THREADS_PER_CORE": 1}, False),
        (32, 32, {"SLURM_THREADS_PER_CORE": 1}, False),
        (16, 32, {"SLURM_THREADS_PER_CORE": 1}, True),
        (56, 56, {}, False),
        (48, 48, {}, True),
    ],
)
def test_half_of_a_nodes_threads_is_not_the_node(monkeypatch, job, step, more, shared):
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(sharing, "threads_per_core", lambda: 2)
    Path("sinfo").write_text('#!/bin/sh\ncase "$*" in *--nodes=n1*%c) echo "$CPUS"; echo "$CPUS" ;; esac\n')
    Path("sinfo").chmod(0o755)
    slurm = {"SLURM_JOB_CPUS_PER_NODE": f"{job}(x2)", "SLURM_CPUS_ON_NODE": step, "SLURMD_NODENAME": "n1"}
    for name, value in {**slurm, **more, "PATH": Path.cwd()}.items():
        monkeypatch.setenv(name, str(value))
    assert sharing.node_is_shared() == shared


def dies(*watt_hours):
    return {f"rapl:package-0-die-{die}": value for die, value in enumerate(watt_hours)}


def sockets(gpus, packages):
    return {f"rocm:{n}": 50 + n for n in range(gpus)} | {f"rapl:package-{n}": 20 + n for n in range(packages)}


@pytest.mark.parametrize(
    ("rows", "watt_hours", "complete"),
    [
        (dies(10, 10.001), 10, True),
        (dies(10, 10, 10, 10), 10, True),
        (dies(10, 10.03), 10, False),
        (dies(10, 9), 19, True),
        ({"rapl:package-0": 10, "rapl:package-1": 10}, 20, True),
        (sockets(4, 4), 206, True),
        (sockets(4, 2), 247, True),
    ],
)
def test_another_tools_table_counts_each_piece_of_hardware_once(rows, watt_hours, complete):
    table = Path("energy.n1.1.csv")
    table.write_text(",0\n" + "".join(f"{name},{value}\n" for name, value in rows.items()))
    energy = combine_files([table], Path("combined.csv"), None, None)["energy"]
    assert (energy["total_wh"], energy["complete"]) == (approx(watt_hours), complete)


def test_another_tools_log_of_an_mi300a_counts_its_cpu_once():
    log = Path("power.n1.1.csv")
    rows = "".join(f"{n},{1.7e9 + n},{400 + n % 2},{120 + n % 2}\n" for n in range(37))
    log.write_text(",timestamps,rocm:0,rapl:package-0\n" + rows)
    assert combine_files([log], Path("combined.csv"), None, None)["energy"]["total_wh"] == approx(4.005)


@pytest.mark.parametrize(
    ("scope", "seconds", "watts", "grade", "word"),
    [
        ("node", 120, lambda t: 800 + t // 10, "fair", "slow"),
        ("node", 40, lambda t: 800 + t // 20, "fair", "slow"),
        ("node", 120, lambda t: 800 + t // 2, "good", ""),
        ("node", 31, lambda t: 800, "poor", "stuck"),
        ("node", 120, lambda t: 800 + min(t // 10, 4), "poor", "stuck"),
        ("gpu", 120, lambda t: 300 + t // 10, "poor", "stuck"),
    ],
)
def test_a_bmc_that_renews_slowly_is_not_stuck(scope, seconds, watts, grade, word):
    samples = [[n / 10, [watts(n / 10), None, 0]] for n in range(10 * seconds + 1)]
    marks = [(0, "all", None), (seconds, None, "all")]
    journal = write_journal(Path("journal"), [Channel("command:node", "node", scope)], samples, marks)
    total = add_up([read_journal(journal)])
    assert (total.quality, reasons(total).partition(" ")[0]) == (grade, word)
