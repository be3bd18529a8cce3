"""What every registered workload must do, from `perjoule run` to the report."""

import json
import shlex
import sys
from pathlib import Path

import pytest
from pytest import approx
from support import in_process
from support.commands import perjoule, read_json, rows, run

from perjoule.suite.benchmarks import NAMES, TUNE, TUNERS, find_benchmark
from perjoule.workloads import WORKLOADS, find

TRACKED = (
    "import perjoule, sys, time; run = perjoule.track('own', 'work', int(sys.argv[2])); run.start(); "
    "[(time.sleep(0.05), run.step(2, 0.5)) for _ in range(sum(map(int, sys.argv[1:])))]; "
    "run.log(accuracy=0.5); run.finish()"
)
# A workload that is not named here runs with its defaults, in its size `tiny` if it has one.
SMALL = {
    "gpt2": "sequence_length=8 gas=1 batch_size=1",
    "gpt2-ipu": "sequence_length=8 gas=9 device_iter=1",
    "llama": "sequence_length=8 gas=1",
    "capriccio": "slice_number=1 batch_size=4 synthetic_rows=200 max_eval_samples=8 target_metric=0.01",
    "custom": shlex.join(["--", sys.executable, "-c", TRACKED, "{steps}", "{warmup_steps}"]),
    "serving": "engine=llama.cpp request_rate=20 duration=0.5 warmup_seconds=0",
}
# These need a GPU, several ranks and several nodes. test_each_node.py fills the all-reduces.
BLANK_ON_ONE_CPU = {"probes": ["AllReduceInterNode(GB/s)", "AllReduceIntraNode(GB/s)", "HostToDevice(GB/s)"]}
BLANK_ON_ONE_CPU["llama"] = ["MFU(%)"]  # a CPU has no peak. test_llama.py checks it.
BLANK_ON_ONE_CPU["serving"] = ["Concurrency"]  # its load is of one kind or the other
NODE_ENERGY = "NodeEnergy(Wh)"  # it needs a sensor of the whole node. test_node_energy.py has one.
TUNING = "sequence_length=8 steps=2 warmup_steps=0 rounds=0"


@pytest.fixture
def table_of(limited_gpus, ipus):
    """Runs a benchmark on IPUs, or on the CPU beside a GPU whose power is measured and limited."""

    def table_of(name, on_ipus, settings):
        machine = ["GC200"] if on_ipus else ["CPU", "-p", "energy_methods=pynvml", "power_limit=250"]
        tags = ["tiny"] * ("tiny" in find(find_benchmark(name).workload).sizes)
        out, env = Path("runs", f"{name}-{machine[0]}"), ipus if on_ipus else limited_gpus(gpus=1)
        given = ("system_version=1", "energy_interval=10", *shlex.split(settings))
        shown = perjoule("run", name, "--out", out, "--tag", *tags, "synthetic", *machine, "-p", *given, env=env).stdout
        return rows(max(out.glob("*/result.csv")).read_text()), shown

    return table_of


def small(name):
    steps = "" if find(find_benchmark(name).workload).runs_itself else "steps=3 warmup_steps=1"
    return f"{steps} {SMALL.get(name, '')}"


def never_filled(table):
    return sorted({column for row in table for column in row} - {c for row in table for c in row if row[c]})


def test_declarations_are_read_without_torch():
    load = "from perjoule.workloads import WORKLOADS, find; list(map(find, WORKLOADS))"
    run(sys.executable, "-c", f"import sys; {load}; assert 'torch' not in sys.modules")


@pytest.mark.slow
@pytest.mark.parametrize("name", WORKLOADS)
def test_a_workload_runs_fills_its_tables_and_is_reported_and_compared(table_of, name, request):
    if name == "serving":
        request.getfixturevalue("llama_cpp")
    workload, table = find(name), []
    rate, efficiency, *_ = workload.all_metrics
    titles = {key: title for title, key in workload.terminal}
    # The probes lead with TFLOP/s, and leave their rate of products to the table.
    rate_on_terminals = "TFLOP/s" if name == "probes" else titles.get(rate.key, rate.title)
    for benchmark in map(find_benchmark, NAMES):
        if benchmark.workload == name and benchmark.name not in TUNERS.values():
            on_ipus = [platform.name for platform in benchmark.accelerators] == ["ipu"]
            found, shown = table_of(benchmark.name, on_ipus, small(benchmark.name))
            assert {row["Status"] for row in found} == {"ok"} and rate_on_terminals in shown
            table += found
    assert table and never_filled(table) == sorted([*BLANK_ON_ONE_CPU.get(name, []), NODE_ENERGY])

    results = [read_json(path) for path in Path("runs").glob("*/*/*_benchmark/work/result.json")]
    for result in results:
        figures, description = result["metrics"], result["description"]
        assert description["workload"] == name and set(figures) <= set(description["metrics"])
        assert result["started"] <= result["ended"] and result["hosts"]
        work = figures[f"window_{workload.unit}"]
        assert figures[rate.key] == approx(work / figures["window_s"])
        assert figures[efficiency.key] == approx(work / figures["energy_wh"])
    for metric in (rate, efficiency):
        cells = sorted(float(row[metric.column]) for row in table)
        assert cells == approx(sorted(result["metrics"][metric.key] for result in results), rel=1e-5)

    in_process.perjoule("report", "runs", "--out", "page.html")
    page = Path("page.html").read_text()
    assert ("TFLOP/s" if name == "probes" else rate.title) in page
    assert all(result["description"]["title"] in page for result in results)
    in_process.perjoule("report", "runs", "--recompute", "--out", "verified.html")

    table_of(name, False, small(name))
    twice = sorted(Path("runs", f"{name}-CPU").glob("0*"))
    assert len(json.loads(in_process.perjoule("compare", *twice, "--json").stdout)["pairs"]) == 1


@pytest.mark.slow
def test_the_tuner_fills_its_table(table_of):
    on_cpu, _ = table_of(TUNE, False, f"{TUNING} global_batch_size=2 max_trials=1")
    on_ipus, _ = table_of(TUNE, True, f"{TUNING} gas=9 matmul_prop=0.2 'layers_per_ipu=0 4 4 4'")
    assert never_filled(on_cpu + on_ipus) == []
