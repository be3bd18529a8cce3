"""The probes' arithmetic, and that each of them notices a wrong result."""

import itertools
import json
import os
import sys
import time
from pathlib import Path

import pytest
import torch
from pytest import approx
from support import forked, in_process
from support.commands import ROOT, gloo_ranks, read_json, run, script_ranks
from torch import distributed

from perjoule.core.errors import RunFailure
from perjoule.energy.channel import Channel
from perjoule.energy.quality import Figure
from perjoule.energy.recording import Recording, Window
from perjoule.results.metrics import device_watts
from perjoule.results.sources import Loaded
from perjoule.workloads.probes import bandwidth, task
from perjoule.workloads.probes.bench import Bench
from perjoule.workloads.probes.products import Products
from perjoule.workloads.probes.soak import TimedStep, soak_figures

CPU = torch.device("cpu")
BENCH = Bench(CPU, "CPU 0 on n7", {})


def spoil(monkeypatch, owner, name, call, how):
    """That one call of the function goes wrong."""
    real, calls = getattr(owner, name), itertools.count()

    def faulty(*arguments, **options):
        return how(real, arguments, options) if next(calls) == call else real(*arguments, **options)

    monkeypatch.setattr(owner, name, faulty)


def off_by(amount):
    def how(real, arguments, options):
        real(*arguments, **options)
        options.get("out", arguments[0]).view(-1)[5] += amount

    return how


def skipped(*_):
    pass


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_rounding_is_no_wrong_result(monkeypatch, precision):
    products = Products(BENCH, 96, precision, seed=1)
    products.prove()
    spoil(monkeypatch, torch, "mm", 1, off_by(0.004))
    assert all(products.multiply() > 0 for _ in range(3))


@pytest.mark.parametrize("call", [0, 1, 2, 9], ids=lambda call: f"product{call}")
@pytest.mark.parametrize("how", [off_by(4.0), off_by(float("nan")), skipped], ids=["off", "nan", "unwritten"])
def test_one_wrong_element_of_any_product_is_found(monkeypatch, call, how):
    products = Products(BENCH, 48, "bf16", seed=call)
    monkeypatch.setattr(products, "_out", torch.zeros(48, 48, dtype=torch.bfloat16))
    spoil(monkeypatch, torch, "mm", call, how)
    with pytest.raises(RunFailure, match=r"CPU 0 on n7 got a wrong result: [\d,]+ of 2,304 values of a matrix"):
        products.prove()
        for _ in range(8):
            products.multiply()


@pytest.fixture
def two_of_us(monkeypatch):
    """As rank 0 of two, with what rank 1 would add: the same vote, and twice the values."""
    monkeypatch.setattr(distributed, "get_world_size", lambda group: 2)
    monkeypatch.setattr(distributed, "get_rank", lambda group: 0)
    monkeypatch.setattr(distributed, "all_reduce", lambda values, group: values.mul_(3 if values.numel() > 1 else 2))


PROBES = {
    "a sum in memory": (lambda values: bandwidth.memory(BENCH, values, 0), torch, "add", 15),
    "a copy from": (lambda values: bandwidth.host_to_device(BENCH, values, values, 0), torch.Tensor, "copy_", 15),
    "an all-reduce": (
        lambda values: bandwidth.all_reduce(BENCH, values, 0, None, True),
        distributed,
        "all_reduce",
        3,
    ),
}


@pytest.mark.parametrize("what", PROBES)
def test_one_wrong_value_in_a_buffer_is_found(monkeypatch, two_of_us, what):
    probe, owner, name, call = PROBES[what]
    spoil(monkeypatch, owner, name, call, off_by(1))
    with pytest.raises(RunFailure, match=f"wrong result: 1 of 524,288 values of {what}"):
        probe(bandwidth.pattern(2, 0, CPU))


@pytest.mark.parametrize("own_node", [True, False])
def test_a_wrong_sum_across_nodes_blames_no_one_of_them(monkeypatch, two_of_us, own_node):
    bench = BENCH._replace(facts={})
    spoil(monkeypatch, distributed, "all_reduce", 1, off_by(1))
    with pytest.raises(RunFailure, match="out of service" if own_node else "Any node or link"):
        bandwidth.all_reduce(bench, bandwidth.pattern(1, 0, CPU), 0, None, own_node)
    assert ("wrong_result" in bench.facts) == own_node


@pytest.mark.parametrize(("what", "buffers"), list(zip(PROBES, (3 * 8, 8, 2 * (2 - 1) / 2), strict=True)))
def test_bandwidths_count_the_bytes_that_their_peers_count(monkeypatch, two_of_us, what, buffers):
    """On a clock by which each timing takes a second: eight triads, eight copies, or one all-reduce."""
    monkeypatch.setattr(time, "perf_counter", itertools.count().__next__)
    assert PROBES[what][0](bandwidth.pattern(2, 0, CPU)) == approx(buffers * 2 * 2**20 / 1e9)


@pytest.mark.parametrize(
    ("visible", "index", "local", "number"),
    [("0,1,2,3", 2, 2, 2), ("4,6", 1, 1, 6), ("3", 0, 1, 3), ("0", 0, 2, 2), ("GPU-ab,GPU-cd", 1, 1, 1), ("", 1, 1, 1)],
)
def test_a_gpu_has_the_nodes_number_for_it(monkeypatch, visible, index, local, number):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    monkeypatch.delenv("ROCR_VISIBLE_DEVICES", raising=False)
    assert task.device_number(local, torch.device("cuda", index)) == number


def test_gpu_0_keeps_its_number_where_it_is_bound_to_another_task(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.setattr(task, "all_gather", lambda own: [[1], own])
    assert task.device_number(1, torch.device("cuda", 0)) == 0


def test_fp32_products_are_not_tf32_ones():
    torch.set_float32_matmul_precision("high")  # as TORCH_ALLOW_TF32_CUBLAS_OVERRIDE does
    Products(BENCH, 1, "fp32", seed=0)
    assert not torch.backends.cuda.matmul.allow_tf32


@pytest.mark.parametrize(
    ("sensors", "watts"),
    [
        ([[Channel("pynvml:0", "a", "gpu")], [Channel("pynvml:0", "b", "gpu")]], [100, 200]),
        ([[Channel("rocm:0", "a", "gpu", covers=2)], [Channel("rocm:0", "a", "gpu", covers=2)]], [None, None]),
        ([[Channel("pynvml:0", "a", "gpu"), Channel("pm_counters:node", "n", "node")], []], [None, None]),
    ],
    ids=["its-own", "two-dies", "whole-node"],
)
def test_a_device_has_a_power_only_from_a_sensor_of_its_own(sensors, watts):
    def recording(rank, channels):
        window = Window(0, 10, {channel.name: Figure(1000 * (rank + 1), complete=True) for channel in channels})
        return Recording("n7", rank, 2, "steady", channels, {"idle": window})

    loaded = Loaded([recording(rank, channels) for rank, channels in enumerate(sensors)][::-1], [], [], [])
    assert device_watts(loaded, 2, [{"rank": 0}, {"rank": 1}], "idle") == watts


_FAULTY_RANK = """
import itertools, os, sys, time, torch
from perjoule.cli.train import main
real, calls = torch.mm, itertools.count()
def mm(a, b, out):
    real(a, b, out=out)
    {fault}
if os.environ["RANK"] == "1":
    torch.mm = mm
sys.exit(main("probes"))
"""


def two_ranks(fault):
    flags = ("--size", "tiny", "--matrix-size", 64, "--buffer-mib", 1, "--steps", 3, "--out", "run")
    Path("faulty.py").write_text(_FAULTY_RANK.format(fault=fault))
    shared = {"WORLD_SIZE": 2, "GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": ROOT / "src", "SLURMD_NODENAME": "n7"}
    script_ranks([{"RANK": rank} for rank in range(2)], "faulty.py", *flags, env=shared, code=None)
    return read_json(Path("run/result.json"))


@pytest.mark.slow
def test_a_rank_that_computes_wrongly_fails_the_run_and_is_named():
    result = two_ranks("if next(calls) == 4: out[3, 3] += 9")
    assert result["status"] == "failed" and result["metrics"] == {} and "device_metrics" not in result
    assert "CPU 1 on n7 got a wrong result: 1 of 4,096 values of a matrix product" in result["reason"]
    assert [device["rank"] for device in result["devices"] if device.get("wrong_result")] == [1]


@pytest.mark.slow
def test_a_slow_rank_has_its_own_figure_and_holds_no_other_back():
    result = two_ranks("time.sleep(0.2)")
    fine, slow = (device["metrics"]["matmul_tflops"] for device in result["device_metrics"])
    assert result["metrics"]["matmul_tflops"] == slow <= 2 * 64**3 / 0.2 / 1e12 < fine / 10
    counts = [read_json(Path(f"run/rank.{rank}.json"))["figures"]["window_products"] for rank in range(2)]
    assert counts[0] > counts[1] == 3


@pytest.mark.gpu
def test_the_probes_run_on_a_gpu():
    flags = ("--device", "cuda", "--duration", 6, "--probe-seconds", 2, "--out", "run")
    run(sys.executable, ROOT / "benchmarks/external.py", "probes", *flags)
    (device,) = read_json(Path("run/result.json"))["device_metrics"]
    figures = device["metrics"]
    assert figures["matmul_tflops"] > 1 and figures["memory_gb_per_s"] > figures["host_to_device_gb_per_s"] > 0.5
    assert figures["power_per_device_w"] > figures["idle_power_w"] > 0


def test_across_nodes_each_group_has_one_rank_of_every_node():
    assert bandwidth.rails([[0, 1, 2], [3, 4], [5, 6, 7]]) == [[0, 3, 5], [1, 4, 6]]


ON_TWO_NODES = """
import json
import os
import sys
from perjoule.cli.train import main
from perjoule.workloads.probes import bandwidth, bench

bandwidth.ranks_by_node = lambda host: [[0, 1, 2], [3, 4]]
bench.Bench.seconds = lambda self, work, repeats=1: (work(), 1.0)[1]
sys.exit(main("probes"))
"""


@pytest.mark.slow
def test_the_figure_across_nodes_is_what_crossed_the_links(tmp_path):
    """Each all-reduce takes a second by this clock, and two groups of two each send one buffer in it."""
    (tmp_path / "probes.py").write_text(ON_TWO_NODES)
    script_ranks(gloo_ranks(5), tmp_path / "probes.py", "--size", "tiny", "--buffer-mib", 2, "--out", "run")
    assert read_json("run/result.json")["metrics"]["allreduce_inter_node_gb_per_s"] == approx(2 * 2 * 2**20 / 1e9)


def test_a_soak_sets_its_last_minute_against_its_first():
    def busy_s(second):
        return 1.0 if second < 100 else 1.25

    steps = [TimedStep(second, second + 1, 600, busy_s(second)) for second in range(300)]
    assert soak_figures(steps, 1e12) == approx({"sustained_tflops": 480, "matmul_drop_percent": 20})


# A minute lasts half a second, and from the ninth on every product takes a quarter longer.
_HEATING = """
import itertools, sys, time
from perjoule.cli.train import main
from perjoule.workloads.probes import products, soak
soak.MINUTE_S, calls = 0.5, itertools.count()
products.Products.multiply = lambda self: time.sleep(0.1) or self.flops / 1e12 * (1 if next(calls) < 8 else 1.25)
sys.exit(main("probes"))
"""


@pytest.mark.slow
def test_a_contract_bounds_a_soak_and_no_short_run_stands_in_for_it():
    Path("heating.py").write_text(_HEATING)
    Path("contract.yaml").write_text("checks: [{metric: matmul_drop_percent, at_most: 5}]")
    for out, duration in (("runs/soak", 2), ("runs/short", 0.3)):
        flags = ["--device", "cpu", "--size", "tiny", "--warmup-steps", "0", "--duration", str(duration), "--out", out]
        (done,) = forked.run_together(["heating.py", *flags], [dict(os.environ)])
        assert done.returncode == 0, done.stderr
    (device,) = read_json("runs/soak/result.json")["device_metrics"]
    assert [device["metrics"][key] for key in ("sustained_tflops", "matmul_drop_percent")] == approx([0.8, 20])
    short = read_json("runs/short/result.json")
    assert "sustained_tflops" not in short["description"]["metrics"]
    soak = read_json("runs/soak/result.json")
    Path("runs/soak/result.json").write_text(json.dumps({**soak, "started": "2026-01-01T00:00:00+00:00"}))
    Path("runs/short/result.json").write_text(json.dumps({**short, "started": "2026-01-02T00:00:00+00:00"}))
    shown = in_process.perjoule("check", "runs", "--contract", "contract.yaml", "--latest", code=1).stdout
    assert "20 is above 5" in shown
