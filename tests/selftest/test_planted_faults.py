"""Each check of the self-test fails when its fault is there."""

import faulthandler
import importlib
import os
import signal
import sys
import time

import psutil
import pytest
import torch
from support.energy import write_journal
from support.selftest import selftest
from torch._dynamo.utils import counters

from perjoule.energy.channel import Channel
from perjoule.energy.journal import read_journal
from perjoule.selftest import energy_checks, training_checks
from perjoule.selftest.declaration import IDLE, TOGETHER, SelftestTrial
from perjoule.selftest.outcome import TrialOutcome
from perjoule.selftest.runner import Runner
from perjoule.train import fast_paths
from perjoule.train.backends import pytorch
from perjoule.train.devices import Found, find_cpu
from perjoule.train.schedule import Schedule
from perjoule.train.training import TrainingTask
from perjoule.workloads import WORKLOADS, find

pytestmark = pytest.mark.slow
TRAINED = [name for name in WORKLOADS if "training" in find(name).spec.groups]
SENSED = {"energy_methods": ("pynvml",), "energy_interval": 20, "duration": 0.4}
GPU_0 = {"CUDA_VISIBLE_DEVICES": 0}


@pytest.fixture(scope="module", autouse=True)
def imported_once():
    for name in ("bert", "resnet"):
        importlib.import_module(f"transformers.models.{name}.modeling_{name}")
    for name in ("train.run", "train.sharding", "selftest.sensing", "workloads.capriccio.task"):
        importlib.import_module(f"perjoule.{name}")


def words(report):
    assert report.verdicts["job"].word == "PASS", report.lines()
    assert all(verdict.remedy for verdict in report.verdicts.values() if verdict.word != "PASS")
    return [verdict.word for name, verdict in report.verdicts.items() if name != "job"]


def failure(name, **options):
    report = selftest(name, **options)
    assert words(report) == ["FAIL"] and not report.passed, report.lines()
    return " ".join(report.verdicts[name][1:])


def scale_updates(monkeypatch, factor):
    rate = Schedule.learning_rate
    monkeypatch.setattr(Schedule, "learning_rate", lambda self, step: rate(self, step) * factor(self._spec))


def before_steps(monkeypatch, act):
    step = TrainingTask.step
    monkeypatch.setattr(TrainingTask, "step", lambda self, index: (act(self), step(self, index))[1])


@pytest.mark.parametrize("name", TRAINED)
def test_updates_that_are_lost_in_16_bits(monkeypatch, name):
    scale_updates(monkeypatch, lambda spec: 1e-9 if spec.precision == "bf16" else 1)
    assert words(selftest(f"loss {name} tuned fp32", f"loss {name} bf16")) == ["PASS", "FAIL"]


def test_rounding_alone_does_not_fail_the_deepest_tiny_model():
    """At the other models' rate, this seed's losses part by 0.66."""
    assert words(selftest("loss llama bf16", seed=2)) == ["PASS"]


def test_a_tuned_step_that_is_a_little_off(monkeypatch):
    scale_updates(monkeypatch, lambda spec: 1.2 if spec.implementation == "tuned" else 1)
    assert "implementation=reference" in failure("loss resnet tuned fp32")


def test_gradients_that_are_not_exchanged(monkeypatch):
    reduce = torch.distributed.all_reduce

    def only_scalars(tensor, *arguments, **options):
        return reduce(tensor if tensor.numel() < 8 else tensor.clone(), *arguments, **options)

    assert words(selftest("layout resnet data parallel", ranks=2)) == ["PASS"]
    monkeypatch.setattr(torch.distributed, "all_reduce", only_scalars)
    assert "on 2 devices: off the single rank's loss" in failure("layout resnet data parallel", ranks=2)


def test_a_model_that_does_not_learn_and_memory_that_is_not_predicted(monkeypatch):
    def hold(task):
        if task.spec.warmup_steps:  # the timed run
            task.ballast = torch.empty(psutil.Process().memory_info().data, dtype=torch.uint8)

    scale_updates(monkeypatch, lambda spec: -1)
    before_steps(monkeypatch, hold)
    assert words(selftest("run gpt2", "memory gpt2")) == ["FAIL", "FAIL"]


def _no_compiler(function, **_):
    raise FileNotFoundError("no C++ compiler")


@pytest.mark.parametrize(
    ("compiler", "word", "said"),
    [
        (lambda function, **_: function, "PASS", "times the speed without it"),
        (lambda function, **_: lambda *given: function(*given) * 1.01, "FAIL", "It changes the training"),
        (_no_compiler, "FAIL", "no C++ compiler"),
    ],
    ids=["sound", "wrong", "missing"],
)
def test_a_compiler(monkeypatch, compiler, word, said):
    def counted(function, **options):
        compiled = compiler(function, **options)

        def call(*given):
            counters["stats"]["unique_graphs"] = max(1, counters["stats"]["unique_graphs"])  # as dynamo's graph would
            return compiled(*given)

        return call

    monkeypatch.setattr(torch, "compile", counted)
    report = selftest("fast path resnet compile", compile_on_cpu=True)
    assert words(report) == [word] and said in "".join(report.lines())


def outcome(records=(), losses=(2.0, 1.0), rate=1.0, **result):
    result = {"spec": {"precision": "bf16"}, "fast_paths": [], "fast_paths_lost": {}, **result}
    result.update(description={"rate": "rate"}, metrics={"rate": rate})
    return TrialOutcome(None, None, "ok", None, records or [{"losses": losses}], result)


@pytest.mark.parametrize(
    ("on", "tiny", "word", "said"),
    [
        ({"rate": 1.4}, {}, "PASS", "Turn it on with -p cuda_graphs=True."),
        ({"rate": 1.01}, {}, "PASS", "leave it off"),
        ({"rate": 1.4, "losses": (2.0, 2.0)}, {}, "FAIL", "Leave it off"),
        ({"rate": 1.4}, {"losses": (2.0, 1.01)}, "FAIL", "Leave it off"),
        ({"rate": 1.4}, {"fast_paths_lost": {"cuda_graphs": "the capture failed"}}, "FAIL", "capture failed"),
        ({"rate": 1.4, "fast_paths": []}, {}, "SKIP", "does not use it"),
    ],
)
def test_cuda_graphs_are_advised_only_if_they_are_right_and_faster(on, tiny, word, said):
    graphs, fp32 = {"fast_paths": [fast_paths.CUDA_GRAPHS]}, {"spec": {"precision": "fp32"}}
    trials = (outcome(**graphs | on), outcome(), outcome(**graphs | fp32 | tiny), outcome(**fp32))
    verdict = training_checks.fast_path(*trials, code="cuda_graphs", by_default=False, setting="cuda_graphs=True")
    assert verdict.word == word and said in verdict.remedy


@pytest.mark.parametrize(
    ("precision", "gpu", "excused"),
    [("fp8", "NVIDIA A100-SXM4-40GB", True), ("fp8", "NVIDIA H100 80GB HBM3", False), (None, "Tesla T4", False)],
)
def test_only_a_gpu_without_fp8_is_excused_from_it(precision, gpu, excused):
    failed = outcome()._replace(status="failed", trial=SelftestTrial("with", "training", {"precision": precision}))
    assert training_checks.cannot_compare(failed, outcome(devices=[{"name": gpu}])) == excused


def test_fp8_is_skipped_without_torchao(monkeypatch):
    monkeypatch.setitem(sys.modules, "torchao", None)
    monkeypatch.setattr(Runner, "_supervise", lambda *_: 0)
    verdict = selftest("fast path gpt2 fp8", device="cuda").verdicts["fast path gpt2 fp8"]
    assert verdict.word == "SKIP" and "torchao" in verdict.remedy


@pytest.mark.parametrize(("gib", "word", "said"), [(16, "SKIP", "the device has 16"), (80, "FAIL", "out of memory")])
def test_only_a_model_that_cannot_fit_may_run_out_of_memory(monkeypatch, gib, word, said):
    def too_much(*_):
        raise torch.OutOfMemoryError("CUDA out of memory")

    found = Found(torch.device("cpu"), "bf16", {"name": "GPU", "memory_bytes": gib * 2**30})
    monkeypatch.setattr(pytorch, "find_gpu", lambda *_: found)
    monkeypatch.setattr(TrainingTask, "start", too_much)
    report = selftest("run llama", device="cuda", energy_methods=("estimate",))
    assert words(report) == [word] and said in report.verdicts["run llama"].remedy


def test_ranks_on_one_core(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0})
    assert "2 thread(s) on 1 core(s)" in failure("own device", ranks=2)


@pytest.mark.parametrize(("uuids", "word"), [("ab", "PASS"), ("aa", "FAIL"), ([None, None], "SKIP")])
def test_ranks_on_one_gpu(monkeypatch, uuids, word):
    def found():
        return find_cpu()._replace(facts={"name": "GPU", "uuid": uuids[int(os.environ["RANK"])]})

    monkeypatch.setattr(pytorch, "find_cpu", found)
    assert words(selftest("own device", ranks=2)) == [word]


def test_a_sensor_that_ignores_the_load_and_a_counter_that_runs_slow(nvml):
    env = {**nvml(watts=300, counter_watts=100), **GPU_0}
    report = selftest("own sensor", "counter and integral", env=env, **{**SENSED, "duration": 1.0})
    assert words(report) == ["FAIL", "FAIL"]
    assert "300 W under its own load, else 300 W" in report.verdicts["own sensor"].measured


def test_a_sensor_that_two_ranks_read(nvml):
    assert "read by 2 ranks" in failure(
        "own sensor", ranks=2, env={**nvml(watts=100, busy_watts=200), **GPU_0}, **SENSED
    )


@pytest.mark.parametrize(("loaded_w", "word"), [(400, "PASS"), (305, "FAIL")])
def test_a_nodes_sensor_must_follow_the_load(monkeypatch, tmp_path, loaded_w, word):
    samples = [[t / 10, [(300 if t < 50 else loaded_w) + t % 2, None, 0]] for t in range(101)]
    marks = [(0, "all", None), (1, IDLE, None), (4, None, IDLE), (6, TOGETHER, None), (9, None, TOGETHER)]
    write_journal(tmp_path / "journal", [Channel("command:node", "node", "node")], samples, [*marks, (10, None, "all")])
    monkeypatch.setattr(energy_checks, "read_summary", read_journal)
    trial = outcome([{"rank": 0, "local": 0, "host": "n1", "summary": "journal"}])._replace(folder=tmp_path)
    verdict = energy_checks.own_sensor(trial)
    assert verdict.word == word and "W under load, else 30" in verdict.measured


def test_a_sensor_that_cannot_be_opened(nvml):
    report = selftest("own sensor", "counter and integral", "measured energy", env=nvml(init=999), **SENSED)
    assert words(report) == ["FAIL", "SKIP", "FAIL"]


def test_energy_that_counts_other_devices(nvml):
    assert "4 sensor(s) for 1 device(s)" in failure("measured energy", env=nvml(), **SENSED)


def test_an_estimate_passes_no_check_of_sensors():
    names = ("own sensor", "counter and integral", "measured energy")
    assert words(selftest(*names, energy_methods=("estimate",))) == ["SKIP"] * 3


def test_a_collector_that_stalls_the_step(monkeypatch):
    monkeypatch.setattr(TrainingTask, "step", lambda *_: time.sleep(0.3 if psutil.Process().children() else 0.02))
    assert "energy_interval" in failure("collector's cost", duration=0.01)


@pytest.mark.parametrize(
    ("ratios", "word"), [((1.0, 1.01), "PASS"), ((1.06, 1.07), "FAIL"), ((0.8, 1.2), "SKIP"), ((0.95, 1.3), "SKIP")]
)
def test_noise_neither_passes_nor_fails_the_collector(ratios, word):
    assert energy_checks.collector(outcome([{"ratios": ratios * 4}])).word == word


def test_a_crash_and_a_hang_end_only_their_trials(monkeypatch):
    def fault(task):
        if os.environ["RANK"] == "1":
            faulthandler.disable()
            print("the last words")
            os.kill(os.getpid(), signal.SIGSEGV)
        if task.spec.precision == "bf16":
            signal.setitimer(signal.ITIMER_REAL, 0.1)  # the trial's deadline, without the wait
            time.sleep(600)

    before_steps(monkeypatch, fault)
    report = selftest("loss resnet tuned fp32", "loss resnet bf16", "layout resnet data parallel", ranks=2)
    assert words(report) == ["PASS", "FAIL", "FAIL"]
    assert "trial_limit" in report.verdicts["loss resnet bf16"].remedy
    assert "rank 1 left no record (Segmentation fault)" in report.verdicts["layout resnet data parallel"].remedy
    report.write()
    assert "rank 1| the last words" in report.path.read_text()


def test_a_job_that_runs_out_of_time_does_not_pass():
    report = selftest("loss resnet bf16", seconds=-1)
    assert [verdict.word for verdict in report.verdicts.values()] == ["FAIL", "SKIP"] and not report.passed
