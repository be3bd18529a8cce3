"""`track`, in this process where the estimate will do, and in processes with fake GPUs where it will not."""

import json
import math
import os
import shutil
import signal
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from pytest import approx
from support import in_process
from support.commands import ROOT, gloo_ranks, read_json, run, script, script_ranks

from perjoule import track
from perjoule.core.errors import InputError
from perjoule.core.ranks import Rank
from perjoule.energy import own_devices
from perjoule.energy.collector import Collector
from perjoule.energy.limits import Gpu
from perjoule.tracking import folder as folders
from perjoule.tracking.window import StepWindow

LOOP = ROOT / "tests/support/tracked_loop.py"


def loop(env=None, code=0, **options):
    return run(sys.executable, LOOP, json.dumps(options), env=env, code=code)


def tracked(works, loss=None, **options):
    with track("m", **{"warmup_steps": 1, "out": "run", **options}) as tracking:
        for work in works:
            tracking.step(work, loss)
    return tracking


def test_the_package_imports_nothing_and_track_no_torch():
    code = "import sys, perjoule; print(sum('perjoule' in m for m in sys.modules)); perjoule.track; print(*sys.modules)"
    count, modules = run(sys.executable, "-c", code).stdout.splitlines()
    assert count == "1" and not {"torch", "pandas", "scipy"} & set(modules.split())


def test_warm_up_and_pauses_are_outside_the_window_of_the_ranks_own_gpu(nvml):
    summary = json.loads(loop(nvml(step=20), at_step_8="pause", settings={"lr": 0.1}).stdout)
    result = read_json("run/result.json")
    assert (summary["status"], summary["window_steps"], summary["window_tokens"]) == ("ok", 18, 1800)
    assert summary["energy_wh"] * 3600 == approx(300 * summary["window_s"], rel=0.01)
    assert summary["energy_source"] == "pynvml:gpu" and result["settings"]["devices"] == 1
    phases = result["phases_s"]
    assert phases["paused"] >= 0.5 and phases["warmup"] >= 0.04 and phases["steady"] == approx(summary["window_s"])
    assert result["spec"]["settings"] == ["lr=0.1"] and result["labels"]["system"] == "A100"
    assert "Mean of" not in in_process.perjoule("report", "run", "--recompute", "--out", "page.html").stdout


def test_ranks_that_end_unevenly_give_all_their_work_and_each_gpu_once(nvml):
    ended = script_ranks(gloo_ranks(2), LOOP, json.dumps({"steps": [6, 52]}), env=nvml(step=20), python=sys.executable)
    first, second = (json.loads(done.stdout) for done in ended)
    seconds = [read_json(f"run/rank.{rank}.json")["window"]["seconds"] for rank in (0, 1)]
    assert first == second and first["tokens_per_second"] == approx((4 * 100 + 50 * 101) / max(seconds))
    assert first["energy_wh"] * 3600 == approx(300 * seconds[0] + 320 * seconds[1], rel=0.01)
    assert 300 < first["power_per_device_w"] < 321
    assert any("the ranks' windows took" in note for note in read_json("run/result.json")["notes"])
    in_process.perjoule("report", "run", "--recompute", "--out", "page.html")


def test_a_gpu_that_ranks_share_counts_once_and_a_process_may_have_several(nvml):
    script_ranks(gloo_ranks(2), LOOP, json.dumps({"out": "shared"}), env=nvml(gpus=1), python=sys.executable)
    loop(nvml(step=20), out="several", gpus=[1, 3])
    for folder, devices, watts in (("shared", 1, 300), ("several", 2, 340)):
        result = read_json(f"{folder}/result.json")
        assert result["settings"]["devices"] == devices
        assert result["metrics"]["power_per_device_w"] == approx(watts, rel=0.01)


@pytest.mark.parametrize(
    ("event", "code", "status", "reason"),
    [
        ("exception", 1, "failed", "KeyError: 'no such column'"),
        ("SIGTERM", -signal.SIGTERM, "cancelled", "stopped by SIGTERM"),
        ("SIGINT", -signal.SIGINT, "cancelled", "stopped by SIGINT"),
        ("handled", 0, "cancelled", "stopped by SIGTERM"),
        ("fork", 0, "ok", None),
    ],
)
def test_an_ending_leaves_its_status_and_goes_on_its_way(event, code, status, reason):
    done = loop(code=code, at_step_8=event, steps=[10])
    result = read_json("run/result.json")
    assert (result["status"], result["reason"]) == (status, reason)
    assert ("the program's own handler" in done.stderr) == (event == "handled")
    assert result["metrics"].get("window_tokens") == (800 if status == "ok" else None)
    assert done.stderr.count("run folder:") == 1


def test_a_signal_ends_a_run_inside_a_run_and_the_process():
    code = """import os, perjoule
with perjoule.track("a", out="outer"), perjoule.track("b", out="inner"):
    os.kill(os.getpid(), 15)
"""
    run(sys.executable, "-c", code, code=-signal.SIGTERM)
    assert [read_json(f"{out}/result.json")["status"] for out in ("outer", "inner")] == ["cancelled"] * 2


@pytest.mark.parametrize(("during", "status"), [("phases.measure_on", "cancelled"), ("folder.combine_if_due", "ok")])
def test_ctrl_c_in_a_notebook_leaves_no_limit_and_no_handler_behind(monkeypatch, during, status):
    restored, before = [], signal.getsignal(signal.SIGTERM)
    monkeypatch.setattr("perjoule.tracking.phases.Phases.restore_limit", lambda self: restored.append(True))
    monkeypatch.setattr(f"perjoule.tracking.{during}", lambda *_: signal.raise_signal(signal.SIGINT))
    tracking = track("m", warmup_steps=0)
    with pytest.raises(KeyboardInterrupt), tracking:
        tracking.step()
    assert restored and signal.getsignal(signal.SIGTERM) == before
    assert tracking.summary["status"] == status


def test_no_rank_joins_what_an_earlier_launch_has_left():
    first, second = (Rank(index, 2, index, "node") for index in range(2))
    left = folders.take(None, Path("runs"), first).rank(0)
    left.touch()
    os.utime(left, (0, 0))
    now = folders.take(None, Path("runs"), first)
    now.rank(0).touch()  # it has ended before the other has begun
    assert now.path.name == folders.take(None, Path("runs"), second).path.name == "run-2"


def test_a_setting_may_have_the_name_of_a_job_parameter():
    assert tracked([1, 1], settings={"tasks": "sst2"}).result["settings"]["{tasks}"] == "sst2"


def test_running_out_of_memory_is_a_status_and_the_handlers_are_put_back():
    before = [signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGCONT)]
    with pytest.raises(RuntimeError), track("m") as tracking:
        raise RuntimeError("CUDA out of memory. Tried to allocate 2 GiB")
    assert tracking.summary["status"] == "oom" and tracking.folder == Path("perjoule_runs/m/run-1").absolute()
    assert [signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGCONT)] == before


@pytest.mark.parametrize(
    ("works", "loss", "status", "words"),
    [
        ([5], None, "failed", "none after its warm-up of 1"),
        ([5, 0, 0], None, "failed", "counted no work"),
        ([5, -1, 9], None, "failed", "negative or not finite"),
        ([5, math.nan], None, "failed", "negative or not finite"),
        ([5, "many", 5], None, "failed", "TypeError"),
        ([5, 5], math.inf, "diverged", "the loss was inf"),
    ],
)
def test_what_is_no_result_gives_no_figures_and_stops_no_training(works, loss, status, words):
    summary = tracked(works, loss).summary
    assert summary["status"] == status and words in summary["reason"] and "samples_per_second" not in summary


def test_tensors_are_counted_exactly_even_if_the_loop_reuses_them():
    import torch

    def counts(reused):
        for _ in range(3001):
            yield reused.fill_(2047)
            reused.zero_()

    assert tracked(counts(torch.zeros((), dtype=torch.float16))).summary["window_samples"] == 3000 * 2047


def test_a_folder_that_has_a_run_is_kept_whether_it_has_ended_or_not(capsys):
    with track("m", warmup_steps=0, out="run") as running:
        inner = tracked([1, 2])
        running.step(3)
    stored = Path("run/result.json").read_bytes()
    shutil.rmtree("run/.claims")  # as in a copy, or a trainer's folder
    later = tracked([1, 4])
    assert [each.folder.name for each in (running, inner, later)] == ["run", "run-2", "run-3"]
    assert [each.summary["window_samples"] for each in (running, inner, later)] == [3, 2, 4]
    assert Path("run/result.json").read_bytes() == stored and "holds another run" in capsys.readouterr().err


def test_a_fault_in_measuring_stops_no_training(monkeypatch, capsys, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    Path("file").touch()
    assert tracked([1, 2], out="file/run").summary["window_samples"] == 2
    assert "cannot be written" in capsys.readouterr().err

    with track("m", warmup_steps=0, out="gone") as tracking:
        shutil.rmtree("gone")
        tracking.step()
    assert tracking.summary["status"] == "failed" and tracking.result is None

    monkeypatch.setattr(Collector, "start", lambda self: 1 / 0)
    assert "ZeroDivisionError" in tracked([1, 2]).summary["reason"]


@pytest.mark.parametrize(
    "wrong",
    [
        {"name": " "},
        {"unit": "Tokens/s"},
        {"unit": "steps"},
        {"warmup_steps": -1},
        {"methods": ["nvidia"]},
        {"gpus": "all"},
        {"search_power_limit": "enrgy"},
        {"max_slowdown": 0.05},
        {"search_power_limit": "energy", "max_slowdown": 5},
        {"search_steps": (1, 0)},
    ],
)
def test_a_wrong_argument_is_refused_before_anything_is_written(wrong):
    with pytest.raises(InputError, match=list(wrong)[-1].replace("methods", "method")):
        track(**{"name": "m", **wrong})
    assert not list(Path().iterdir())


def test_the_device_is_found_by_its_memory_and_waited_for_only_at_the_edges(monkeypatch):
    waits, reserved = [], [0, 0, 0]
    cuda = SimpleNamespace(
        is_available=lambda: True,
        is_initialized=lambda: any(reserved),
        device_count=lambda: 3,
        memory_reserved=reserved.__getitem__,
        get_device_properties=lambda number: SimpleNamespace(uuid=f"uuid-{number}"),
        synchronize=waits.append,
    )
    monkeypatch.setitem(sys.modules, "torch.cuda", cuda)
    monkeypatch.setattr(own_devices, "own_gpu", lambda uuid, local: Gpu(uuid or f"uuid-{local}", "NVIDIA H100"))
    with track("m", warmup_steps=1, methods=["estimate"]) as tracking:
        reserved[:] = 2**21, 0, 2**30  # the model goes to GPU 2 only now, and a stray tensor to GPU 0
        for _ in range(50):
            tracking.step()
    assert waits == [2, 2] and tracking.result["devices"][0]["uuid"] == "uuid-2"

    reserved[:] = 0, 0, 0
    assert tracked([1, 1]).result["labels"]["system"] == "CPU"


def test_a_host_that_runs_ahead_of_its_gpu_shows_no_stall(monkeypatch):
    moments = iter([0.001 * (step % 10) + step // 10 for step in range(1, 101)])
    monkeypatch.setattr("perjoule.tracking.window.time", SimpleNamespace(monotonic=lambda: next(moments)))
    window = StepWindow()
    for _ in range(100):
        window.add(1)
    window.close(10.0)
    assert window.record(timed=True, queued=True)["step_s"] == approx([0.1] * 100)


def test_time_after_the_last_step_is_pointed_out():
    with track("m", warmup_steps=0) as tracking:
        tracking.step()
        time.sleep(0.55)
    assert "after its last step" in tracking.result["notes"][0]


def test_get_power_gives_each_rank_its_own_gpu_and_end_window_its_total(nvml):
    Path("ranks.py").write_text(
        """import json, time
from perjoule.energy import get_power
with get_power(["pynvml"], 10) as own, get_power(["pynvml"], whole_node=True) as node:
    totals = []
    for seconds in (0.4, 0.2):
        own.begin_window("a")
        time.sleep(seconds)
        totals.append(own.end_window("a"))
    counted = [[entry.channel.name for entry in total.counted] for total in (totals[0], node.total())]
    print(json.dumps([counted, [total.joules for total in totals], own.total("a").joules]))
"""
    )
    for rank, done in enumerate(script_ranks(gloo_ranks(2), "ranks.py", env=nvml(), python=sys.executable)):
        (own, node), parts, whole = json.loads(done.stdout)
        assert own == [f"pynvml:{rank}"] and len(node) == 4
        assert sum(parts) == approx(whole, rel=0.01) and min(parts) >= 0.99 * 300 * 0.2
    one_for_each_node = {"WORLD_SIZE": 2, "RANK": 1, "LOCAL_RANK": 0, "LOCAL_WORLD_SIZE": 1}
    assert len(json.loads(run(sys.executable, "ranks.py", env={**nvml(), **one_for_each_node}).stdout)[0][0]) == 4


def test_zeus_loader_says_once_that_it_does_nothing(monkeypatch):
    from perjoule.zeus import ZeusDataLoader

    monkeypatch.setattr(ZeusDataLoader, "_in_use", False)
    with pytest.warns(RuntimeWarning, match="perjoule.track") as said:
        assert [len(list(ZeusDataLoader(range(4), batch_size=2))) for _ in range(3)] == [2, 2, 2]
    assert len(said) == 1


@pytest.mark.slow
def test_the_example_runs():
    printed = script(ROOT / "examples/plain_loop.py").stdout.split()
    figures = read_json("perjoule_runs/bigram/run-1/result.json")["metrics"]
    assert (float(printed[-2]), printed[-1]) == (figures["tokens_per_second"], "tokens/s")
    assert figures["window_tokens"] == 95 * 8 * 32 and "examples/plain_loop.py" in (ROOT / "README.md").read_text()


def test_a_users_own_handler_of_sigcont_is_still_called():
    heard = []
    before = signal.signal(signal.SIGCONT, lambda *_: heard.append(True))
    try:
        with track("mine", unit="tokens", warmup_steps=0, out="run") as tracked:
            tracked.step(1)
            signal.raise_signal(signal.SIGCONT)
            tracked.step(1)
    finally:
        signal.signal(signal.SIGCONT, before)
    assert heard
