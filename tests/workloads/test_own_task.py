"""A workload in a user's file, through the trainer's command line, and what its result says of itself."""

import contextlib
import socket
import sys
import time
from datetime import datetime
from pathlib import Path

import pytest
from pytest import approx
from support.commands import ROOT, read_json, run, start
from support.trainer import refused_in_process

from perjoule.workloads import find

LAUNCHER = (sys.executable, ROOT / "benchmarks/external.py")
SORTING = """
from dataclasses import dataclass

from perjoule.workloads import LOWER, Callback, Metric, Spec, Task, Workload, parameter


@dataclass(frozen=True)
class SortSpec(Spec):
    keys: int = parameter(1000, int, "keys in one sort, 100% random", least=2)


class Counter(Callback):
    steps = 0

    def before_step(self):
        self.steps += 1


class SortTask(Task):
    def setup(self, device):
        import torch

        self.values, self.counter = torch.rand(self.spec.keys, device=device), Counter()

    def step(self, index):
        self.values.sort()

    def callbacks(self):
        return [self.counter]

    def figures(self):
        return {"calls": self.counter.steps}


class Sort(Workload):
    title, unit, spec = "Sorting", "keys", SortSpec
    metrics = (Metric("sort_ms", "ms per sort", "Sort(ms)", "ms", LOWER, headline=True), Metric("calls", "Calls"))

    def build(self, spec):
        return SortTask(spec)

    def work(self, spec):
        return spec.keys

    def figures(self, spec, measured):
        return {"sort_ms": 1000 * measured.figures["time_per_iteration_s"]}
"""


@pytest.fixture
def written(tmp_path, monkeypatch):
    """Writes the file with one change, under a name that no other test has imported."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    module = f"sorting_{time.monotonic_ns()}"

    def write(old="", new=""):
        assert old in SORTING
        Path(f"{module}.py").write_text(SORTING.replace(old, new))
        return f"{module}:Sort"

    return write


@pytest.mark.slow
def test_it_runs_and_its_result_describes_itself(written, nvml):
    name, began = written(), time.time()
    flags = ("--keys", 50000, "--duration", 0.5, "--energy-methods", "pynvml", "--out", "run")
    log = run(*LAUNCHER, name, *flags, env=nvml(gpus=1)).stdout
    result = read_json("run/result.json")
    figures, description = result["metrics"], result["description"]

    assert "loss" not in log and "\nkeys: 50000\n" in log and "\nsort_ms: " in log
    assert (result["status"], result["spec"]["workload"]) == ("ok", name) and "precision" not in result["spec"]
    assert figures["window_keys"] == 50000 * figures["window_steps"] and figures["calls"] == figures["window_steps"] + 2
    assert figures["keys_per_second"] == approx(50000 * 1000 / figures["sort_ms"])
    assert figures["keys_per_wh"] == approx(figures["keys_per_second"] * 3600 / 300)
    assert figures.keys() <= description["metrics"].keys() and description["metrics"]["sort_ms"]["better"] == "lower"
    assert [description[key] for key in ("title", "rate", "efficiency")] == [
        "Sorting",
        "keys_per_second",
        "keys_per_wh",
    ]
    assert description["work"] == ["workload", "keys"]
    started, ended = (datetime.fromisoformat(result[key]).timestamp() for key in ("started", "ended"))
    assert began - 1 <= started <= ended <= time.time() and result["hosts"] == [socket.gethostname()]


@pytest.mark.slow
def test_the_work_of_ranks_adds_up_and_their_figures_are_averaged(written):
    name = written("self.counter.steps}", 'int(__import__("os").environ["RANK"])}')
    shared = {"WORLD_SIZE": 2, "GLOO_SOCKET_IFNAME": "lo"}
    with contextlib.ExitStack() as stack:
        command = (*LAUNCHER, name, "--steps", 4, "--out", "run")
        ranks = [stack.enter_context(start(*command, env={**shared, "RANK": rank})) for rank in range(2)]
        for process in ranks:
            stack.callback(process.kill)
        said = [process.communicate(timeout=300) for process in ranks]
    assert [process.returncode for process in ranks] == [0, 0], said
    result = read_json("run/result.json")
    assert (result["metrics"]["window_keys"], result["metrics"]["calls"]) == (2 * 4 * 1000, 0.5)
    assert result["settings"] == {"model": "Sorting", "keys": 1000, "devices": 2}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('{"calls": ', '{"cals": ', "cals, which is not in its `metrics`"),
        ("1000 * m", "1e999 * m", "inf as its sort_ms"),
        ("self.values.sort()", "return self.values.sum() / 0", "step 1 returned inf"),
    ],
)
def test_a_value_that_is_no_result_fails_the_run(written, old, new, words):
    run(*LAUNCHER, written(old, new), "--steps", 1, "--out", "run", code=1)
    result = read_json("run/result.json")
    assert (result["status"], result["metrics"]) == ("failed", {}) and words in result["reason"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new", "flags", "words"),
    [
        ("", "", ("--keys", 1), "--keys is 1. Give at least 2"),
        ("", "", ("--learning-rate", 1), "unrecognized"),
        ("", "", ("--device", "ipu"), "does not run on IPUs"),
        ("from dataclasses", "from dataclases", (), "cannot be imported (ModuleNotFoundError"),
        ("class Sort(Workload)", "class Sort", (), "no subclass"),
        ("@dataclass(frozen=True)", "", (), "is no dataclass"),
        ('parameter(1000, int, "keys in one sort, 100% random", least=2)', "1000", (), "keys is not declared"),
        ("def build", "def make", (), "`build`"),
        ('Metric("calls"', 'Metric("energy_wh"', (), "cannot have the metric 'energy_wh'"),
        ('Metric("calls"', 'Metric("status"', (), "cannot have the name status"),
        ("keys: int", "queue: int", (), "cannot have the name queue"),
        ("LOWER, headline", '"less", headline', (), "better='less'"),
    ],
)
def test_a_mistake_gets_one_message(written, old, new, flags, words):
    assert words in refused_in_process(written(old, new), *flags)


def test_an_unknown_name_gets_the_nearest():
    assert "Did you mean gpt2?" in refused_in_process("gpt-2")


def test_declarations_import_no_torch():
    finding = "import sys, perjoule.workloads as w; [*map(w.find, w.WORKLOADS)]; sys.exit('torch' in sys.modules)"
    run(sys.executable, "-c", finding)


@pytest.mark.parametrize("name", ["gpt2", "llama", "capriccio"])
def test_a_field_that_is_declared_again_keeps_its_rules(name):
    declared = {parameter.name: parameter for parameter in find(name).spec.parameters()}
    assert (declared["max_len"].jube, declared["max_len"].most) == ("sequence_length", 2**20)
    assert (declared["learning_rate"].above, declared["dropout"].most, declared["batch_size"].role) == (
        0,
        0.99,
        "means",
    )
