"""`make test-null-gpu`: the GPU path, on a stand-in for CUDA that computes nothing (doubles/null_gpu/null_gpu.h).

It shows waits, graph breaks, lost fast paths and memory. train/test_gradients.py has the numbers, over gloo.
"""

import json

import pytest
from conftest import tool
from pytest import approx
from support import tools
from support.commands import ROOT, perjoule, read_json, rows, run
from support.null_gpu import JOBS, calls, planned, play_rank_0

from perjoule.core.accelerators import GIB
from perjoule.results.steadiness import throughput_section

pytestmark = pytest.mark.null_gpu


@pytest.fixture(scope="session")
def gpu(tmp_path_factory):
    return tool("the null GPU", tools.null_gpu, tmp_path_factory.mktemp("null-gpu"))


@pytest.fixture
def play(gpu, tmp_path):
    def played(command, env=None):
        benchmark, *words = command.split()
        return play_rank_0(gpu, benchmark, planned(benchmark, *words), tmp_path / "run", env=env)

    return played


def count(step, start):
    return sum(number for call, number in step.items() if call.startswith(start))


@pytest.mark.parametrize("name", JOBS)
def test_a_job_keeps_its_fast_paths_and_never_stalls_the_device(play, name):
    command, fast_paths = JOBS[name]
    ran = play(command)
    record = ran.record
    assert record["status"] == "ok", ran.errors
    assert (record["fast_paths"], record["fast_paths_lost"]) == (fast_paths.split(), {})
    assert "graph break" not in ran.errors.lower() and "gpu| escaped" not in ran.output
    assert record["window"]["compilations"] == record["window"]["allocator_retries"] == 0
    assert "gpu| refused" not in ran.output
    assert ran.steps
    for step in ran.steps:
        # The one wait is for the loss of the step before.
        assert {call: number for call, number in step.items() if call.startswith("wait")} == {"wait event": 1}
        replays = record["spec"]["gradient_accumulation"] if "cuda_graphs" in fast_paths else 0
        assert step["graph replay"] == replays and bool(count(step, "product")) != bool(replays)
    if "predicted_memory_bytes" in record:
        assert record["predicted_memory_bytes"] == approx(record["peak_memory_bytes"], rel=0.15)
    if record["spec"]["workload"] != "resnet":
        assert record["provenance"]["attention"] in ("flash", "efficient", "cudnn")
    if record["world"] > 1:
        assert record["provenance"]["nccl"] == "2.99.1"
        assert record["provenance"]["nccl_transport"] == "NET/IB/GDRDMA, P2P"


def test_recomputation_repeats_neither_the_last_product_nor_its_exchange(play):
    """A layer has five products, each with two more in the backward pass, and the head has one."""
    ran = play("llama --tag synthetic tiny -p tp_size=4 gas=1 recompute_layers=3")
    step, layers = ran.steps[0], 12
    assert count(step, "product") == 3 * (5 * layers + 1) + 4 * 3
    activations = 1024 * 128 * 2  # bytes
    assert step[f"nccl all_reduce {activations}"] == 4 * layers + 2 + 3


def test_a_gpu_that_is_too_full_grades_the_throughput(play):
    ran = play(JOBS["Llama 8B on 4 GPUs"][0] + " gas=2", env={"NULL_GPU_MIB": 65 * 1024})
    assert ran.record["status"] == "ok" and all(step["wait cudaFree"] for step in ran.steps)
    throughput = throughput_section([ran.record["window"]])
    assert throughput["quality"] == "poor" and "allocator_retries" in [r["code"] for r in throughput["reasons"]]


def test_a_gpu_that_is_too_small_ends_the_run_as_out_of_memory(play):
    ran = play(JOBS["Llama 1B"][0], env={"NULL_GPU_MIB": 16 * 1024})
    assert ran.record["status"] == "oom"


def test_a_device_that_fails_both_checks_loses_its_graphs_and_then_its_run(play):
    """Every comparison that this device makes is true."""
    ran = play(JOBS["BERT"][0], env={"NULL_GPU_UNKNOWN_BYTE": 1})
    assert "than the plain launch" in ran.record["fast_paths_lost"]["cuda_graphs"]
    assert ran.record["status"] == "failed" and "got no gradient" in ran.record["reason"]


def test_the_probes_run_on_every_rank_of_a_node(play):
    record = play("probes -p probe_seconds=0.05").record
    assert record["status"] == "ok", record["reason"]
    blank = [key for key, value in record["figures"].items() if value is None]
    assert blank == ["allreduce_inter_node_gb_per_s"]


def test_gpt2_gives_an_ok_row_through_jube(gpu, tmp_path):
    site = {"scheduler": "local", "python": str(tools.cuda_python()), "environment": gpu}
    (tmp_path / "site.yaml").write_text(json.dumps(site))
    nvml = {name: value for name, value in gpu.items() if name != "LD_PRELOAD"}
    words = ("run", "gpt2", "--tag", "H100", "--site", "site.yaml", "--out", "runs", "-p", "duration=2")
    perjoule(*words, env=nvml, timeout=1800)
    (row,) = rows(next(tmp_path.glob("runs/*/result.csv")).read_text())
    assert (row["Status"], row["System"], row["Precision"]) == ("ok", "H100", "bf16")
    result = read_json(next(tmp_path.glob("runs/*/*_benchmark/work/result.json")))
    assert (result["fast_paths"], result["fast_paths_lost"]) == (["compile", "cuda_graphs"], {})
    assert result["metrics"]["power_per_device_w"] == approx(300, rel=0.1)  # what the NVML double draws
    assert 3 * GIB < result["peak_memory_bytes"] == approx(result["predicted_memory_bytes"], rel=0.15)


TRACKED = """
import torch
from perjoule import track

model = torch.nn.Linear(64, 64).cuda()
with track("loop", unit="tokens", warmup_steps=2, out="run") as run:
    for step in range(12):
        batch = torch.ones(8, 64, device="cuda")
        model(batch).sum().backward()
        run.step(batch.count_nonzero() if step % 2 else 512)
        print("step", step, flush=True)
"""


def test_track_finds_the_gpu_and_waits_for_it_only_at_the_windows_ends(gpu):
    env = {**gpu, "NULL_GPU_TRACE": 1, "PYTHONPATH": ROOT / "src"}
    output = run(tools.cuda_python(), "-c", TRACKED, env=env).stdout
    inside, _, after = output.partition("step 2\n")[2].partition("step 11\n")
    assert count(calls(inside), "product") and not count(calls(inside), "wait") and count(calls(after), "wait")
    result = read_json("run/result.json")
    assert result["status"] == "ok" and result["devices"][0]["name"] == "NVIDIA H100 80GB HBM3"
