"""Totals that cover less than their job, or hardware that is not the job's."""

import json
import sys
from pathlib import Path

import pytest
from pytest import approx
from support.commands import COMBINER, perjoule, read_json, run
from support.energy import reasons, write_journal

from perjoule.core.ranks import this_rank
from perjoule.energy.channel import Channel
from perjoule.energy.coverage import job_extent
from perjoule.energy.files import jpwr_files
from perjoule.energy.journal import read_journal
from perjoule.energy.recording import read_summary, write_recording
from perjoule.energy.totals import add_up
from perjoule.results.combine import combine_files

GPUS = [Channel(f"pynvml:{n}", f"GPU-{n}", "gpu") for n in range(4)]
MODULES = [Channel(f"gh:Module Power Socket {n}", f"socket {n}", "module") for n in range(4)]
CRAY = [Channel("pm_counters:node", "node", "node")]
CRAY += [Channel(f"pm_counters:accel{n}", f"accel{n}", "gpu", counted=False) for n in range(4)]
OPEN_MPI = {"OMPI_COMM_WORLD_RANK": 0, "OMPI_COMM_WORLD_SIZE": 8}
SRUN = {"SLURM_PROCID": 0, "SLURM_STEP_NUM_TASKS": 8}


def recording(channels, **header):
    samples = [[n, *([100 + n % 2, None, 0] for _ in channels)] for n in range(41)]
    marks = [(0, "all", None), (40, None, "all")]
    return read_journal(write_journal(Path("journal"), channels, samples, marks, 1, **header))


@pytest.mark.parametrize(
    ("env", "channels", "hosts", "words"),
    [
        ({**OPEN_MPI, "OMPI_COMM_WORLD_LOCAL_SIZE": 4}, GPUS, 1, "4 of the job's 8 ranks"),
        ({**OPEN_MPI, "OMPI_COMM_WORLD_LOCAL_SIZE": 4}, GPUS, 2, ""),
        ({**OPEN_MPI, "OMPI_COMM_WORLD_LOCAL_SIZE": 8, "SLURM_JOB_NUM_NODES": 3}, GPUS, 1, ""),
        (OPEN_MPI, GPUS, 1, "may cover only some of the job's nodes"),
        ({**SRUN, "SLURM_STEP_NUM_NODES": 2}, GPUS, 1, "1 of the job's 2 nodes"),
        ({**SRUN, "SLURM_STEP_NUM_NODES": 1, "SLURM_JOB_NUM_NODES": 2}, GPUS, 1, ""),
        ({**SRUN, "SLURM_STEP_NUM_NODES": 2, "CUDA_VISIBLE_DEVICES": "0,1,2,3"}, GPUS, 2, ""),
        ({**SRUN, "SLURM_STEP_NUM_NODES": 2, "CUDA_VISIBLE_DEVICES": "0"}, GPUS[:1], 2, "has 4 ranks"),
        ({**SRUN, "SLURM_STEP_NUM_NODES": 1}, [Channel("estimate:0", "pid", "process", "estimated")], 1, "has 8 ranks"),
        ({"SLURM_JOB_NUM_NODES": 4}, GPUS, 1, "1 of the job's 4 nodes"),  # around srun, in the batch script
        ({"PALS_RANKID": 0, "PALS_LOCAL_SIZE": 1}, GPUS, 1, "may cover only some"),
        ({"PALS_RANKID": 0, "PALS_LOCAL_SIZE": 4, "PBS_NODEFILE": "nodes"}, GPUS, 1, "1 of the job's 2 nodes"),
        ({"PALS_RANKID": 0, "PALS_LOCAL_SIZE": 4, "PBS_NODEFILE": "nodes"}, GPUS, 2, ""),
        ({}, GPUS, 1, ""),
    ],
)
def test_a_total_of_some_ranks_says_what_it_leaves_out(monkeypatch, env, channels, hosts, words):
    Path("nodes").write_text("n0\nn0\nn1\nn1\n")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    for name, value in env.items():
        monkeypatch.setenv(name, str(value))
    rank, peers = this_rank(), [0, 4][:hosts]
    launch = {"world": rank.world, "peers": peers, "extent": job_extent(rank)._asdict()}
    total = add_up([recording(channels, host=f"n{peer}", rank=peer, **launch) for peer in peers])
    assert total.complete == (not words) and words in reasons(total)


@pytest.mark.slow
def test_the_terminal_and_the_combined_result_say_so(nvml):
    def rank(number):
        env = {**nvml(gpus=1), "PALS_RANKID": number, "PALS_LOCAL_SIZE": 1, "SLURM_JOB_NUM_NODES": 2}
        flags = ("--methods", "pynvml", "--use-mpi", "--mpi-ranks", 0, 1)
        return perjoule("measure", *flags, "--", "sleep", 0.1, env={**env, "SLURMD_NODENAME": f"n{number}"}).stderr

    said = rank(0)
    assert ", incomplete" in said and "1 of the job's 2 nodes" in said
    printed = run(sys.executable, COMBINER, "--output", "one/combined.csv", "energy.0.csv").stdout
    assert "total_energy_complete: no" in printed
    assert any("1 of the job's 2 nodes" in text for text in read_json("one/result.json")["energy"]["reasons"])
    rank(1)
    assert combine_files(list(Path().glob("energy.*")), Path("both/combined.csv"), None, None)["energy"]["complete"]


def test_a_summary_from_the_first_release_opens():
    files, made = jpwr_files(Path(), "n.1"), recording(GPUS)
    write_recording(made, files)
    stored = read_json(files.summary)
    del stored["errors"], stored["extent"]
    for channel in stored["channels"]:
        del channel["owned"]
    files.summary.write_text(json.dumps(stored))
    assert read_summary(files.summary) == made


@pytest.mark.parametrize(("dies", "shared"), [([0], True), ([1, 1], True), ([0, 1], False)])
def test_a_card_is_shared_unless_the_jobs_ranks_have_all_of_it(dies, shared):
    card = Channel("rocm:0", "card", "gpu", covers=2)
    total = add_up([recording([card._replace(owned=[die])]) for die in dies])
    assert (total.joules, total.quality) == (approx(4020), "poor" if shared else "good")


@pytest.mark.parametrize("around", [MODULES, CRAY])
@pytest.mark.parametrize(
    ("gpus", "devices", "shared"), [(1, None, True), (4, None, False), (0, 2, True), (0, 4, False)]
)
def test_a_sensor_around_gpus_that_the_job_did_not_have_is_shared(around, gpus, devices, shared):
    total = add_up([recording(around + GPUS[:gpus])], devices=devices)
    assert ("shared device" in reasons(total), total.quality) == (shared, "poor" if shared else "good")
