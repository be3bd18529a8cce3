"""A row that measured the host says so."""

import time

import pytest
import torch
from pytest import approx
from support.energy import write_journal
from support.made_runs import edit, make_run

from perjoule.core.ranks import Rank
from perjoule.core.run_folder import RunFolder
from perjoule.core.spec import Spec
from perjoule.core.task import Task
from perjoule.energy.channel import BUSY_SHIFT, THROTTLED, Channel
from perjoule.energy.collector import Collector
from perjoule.energy.files import rank_files
from perjoule.energy.journal import read_journal
from perjoule.energy.methods import select
from perjoule.results.combine import combine_run
from perjoule.train.loop import TimedLoop
from perjoule.train.process_group import ProcessGroup

RANK = Rank(0, 1, 0, "here")


def state(percent):
    return 0 if percent is None else percent + 1 << BUSY_SHIFT


@pytest.mark.parametrize(
    ("machine", "expected"),
    [
        ({"busy": 0, "busy_step": 37}, [0, 37]),
        ({"mig": 1}, [None, None]),
        ({"faults": "nvmlDeviceGetUtilizationRates:999"}, [None, None]),
    ],
)
def test_the_busy_share_comes_from_nvml_and_costs_no_energy_figure(nvml, monkeypatch, tmp_path, machine, expected):
    for name, value in nvml(gpus=2, **machine).items():
        monkeypatch.delenv(name, raising=False) if value is None else monkeypatch.setenv(name, str(value))
    collector = Collector(rank_files(tmp_path / "power.csv", 0), select(("pynvml",), "cpu"), 20, RANK)
    collector.start()
    time.sleep(0.4)
    recording = collector.stop()
    figures = recording.windows["all"].figures.values()
    assert [figure.busy_percent for figure in figures] == approx(expected)
    assert all(figure.joules for figure in figures) and not recording.errors


@pytest.mark.parametrize(("later", "expected"), [(80, 65), (None, None)])
def test_the_share_is_the_windows_own_and_unknown_if_mostly_untold(tmp_path, later, expected):
    samples = [[t / 10, [300 + t % 2, None, state(20 if t <= 50 else later) | THROTTLED]] for t in range(101)]
    marks = [(0, "all", None), (4, "steady", None), (8, None, "steady"), (10, None, "all")]
    write_journal(tmp_path / "journal", [Channel("pynvml:0", "GPU-a", "gpu")], samples, marks)
    figure = read_journal(tmp_path / "journal").windows["steady"].figures["pynvml:0"]
    assert figure.busy_percent == approx(expected) and figure.throttled_s == approx(4)


def test_the_queuing_time_leaves_out_the_wait_for_the_device(tmp_path, monkeypatch):
    clock = [0.0]

    def spend(seconds):
        clock[0] += seconds

    task, group = Task(Spec(steps=3)), ProcessGroup(RANK, torch.device("cpu"), tmp_path)
    task.step, task.check = lambda index: spend(2 if index >= task.warmup_steps else 50), lambda *_: None
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    monkeypatch.setattr("perjoule.train.process_group.PendingSums.wait", lambda _: spend(5) or [0.0, 0.0, 0.0])
    window = TimedLoop(task, group, 1).run(lambda _: clock[0])
    assert (window["queue_s"], window["seconds"]) == (2, 21)


def made(path, busy, queue_s, **options):
    """Two ranks, with steps of 3 s unless `seconds` says otherwise. The second has the slower host."""
    make_run(path, ranks=2, state=state(busy), **options)
    folder = RunFolder(path)
    edit(folder.rank(0), lambda record: record["window"].update(queue_s=0.01))
    edit(folder.rank(1), lambda record: record["window"].update(queue_s=queue_s))
    return combine_run(folder, path / "combined_energy.csv")


def test_a_host_bound_run_gets_a_code_and_a_remedy(tmp_path):
    result = made(tmp_path / "run", 55, 2.9, batch_size=4)
    assert (result["metrics"]["device_busy_percent"], result["metrics"]["host_queue_s"]) == approx((55, 2.9))
    assert result["note_codes"] == ["host_bound"] and result["throughput"]["quality"] == "good"
    assert all(words in result["notes"][0] for words in ("55%", "micro batch (batch_size is 4)", "cuda_graphs=True"))


@pytest.mark.parametrize(
    ("busy", "queue_s", "options"),
    [(99, 2.9, {}), (55, 0.5, {}), (None, 2.9, {}), (55, 0.1, {"seconds": 2.0}), (55, 2.9, {"stall": 40})],
    ids=["a full queue", "the host waited too", "no sensor", "a short window", "a stall"],
)
def test_other_runs_do_not(tmp_path, busy, queue_s, options):
    result = made(tmp_path / "run", busy, queue_s, **options)
    assert result["note_codes"] == result["notes"] == []
    assert ("device_busy_percent" in result["metrics"]) == (busy is not None)
