"""perjoule recur and run_zeus.py, with real processes, and the export of their runs as traces."""

import json
import math
import sys
from pathlib import Path

import pytest
from support.bert import tiny_bert, tiny_slices
from support.commands import BIN, ROOT, processes_naming, read_json, rows, run, start, wait_for
from support.in_process import perjoule, refusal

from perjoule.core.study_record import read_study
from perjoule.policy.batch_size import BatchSizeSearch
from perjoule.results.steadiness import Throughput
from perjoule.study.recur.live import CostBasis, SeriesEntry
from perjoule.study.recur.loop import POLICIES, REACHED, CostRecord, SeriesTrial, TrialRequest, recur
from perjoule.study.recur.summary import live_study

RUN_ZEUS = ROOT / "benchmarks/capriccio/run_zeus.py"
# A user's script. Batch size 32 is cheapest. FAULT is Python that runs before the report is written.
SCRIPT = """
import json, os, sys, time
size, seed, env = int(sys.argv[1]), int(sys.argv[2]), os.environ
with open("calls.jsonl", "a") as calls:
    print(json.dumps({"words": sys.argv[1:], **{k: v for k, v in env.items() if k.startswith("ZEUS_")}}), file=calls)
needed, seconds = {8: (4, 90), 16: (4, 16), 32: (4, 10), 64: (6, 9), 128: (9, 8)}[size]
seconds *= 1 + seed % 3 / 100
epochs = int(max(1, min(needed, float(env["ZEUS_COST_THRESH"]) / (150 * seconds))))
time_s = epochs * seconds
report = {"energy": 100 * time_s, "time": time_s, "cost": 150 * time_s, "num_epochs": epochs}
report["reached"] = epochs == needed
exec(env.get("FAULT", ""))
json.dump(report, open(f"{env['ZEUS_LOG_DIR']}/{env['ZEUS_JOB_ID']}+bs{size}.train.json", "w"))
"""
COMMAND = ("--", sys.executable, "-S", "job.py", "{bs}", "{seed}")
both = pytest.mark.parametrize("policy", POLICIES)


@pytest.fixture(autouse=True)
def script(in_tmp_path):
    Path("job.py").write_text(SCRIPT)


def series(*flags, count=4, out="series"):
    return ("recur", "--out", out, "--num_recurrence", count, *flags, *COMMAND)


def lines(path):
    return [json.loads(line) for line in Path(path).read_text().split("\n")[:-1]] if Path(path).exists() else []


def tries(out="series"):
    return lines(f"{out}/journal.jsonl")[1:]


def history(out="series"):
    return [(entry["order"]["size"], entry["result"]["status"]) for entry in tries(out)]


def test_the_launcher_speaks_zeus_protocol():
    words = ("{lr}", "{epochs}", "{slice_number}", "{target_metric}", "$(touch x) {bs}")
    said = run(sys.executable, RUN_ZEUS, "--num_recurrence", 5, *COMMAND, *words).stdout
    calls = lines("calls.jsonl")
    assert [call["words"][:2] for call in calls] == [
        [str(size), str(seed)] for seed, size in enumerate((128, 64, 32, 16, 8, 32), 123)
    ]
    assert [float(call["words"][2]) for call in calls[:3]] == pytest.approx([4e-7, 4e-7 / math.sqrt(2), 2e-7])
    assert calls[5]["words"][3:] == ["10", "5", "0.84", "$(touch x) {bs}"]
    assert [call["ZEUS_JOB_ID"] for call in calls[4:]] == ["rec05+try01", "rec05+try02"]
    assert [float(call["ZEUS_COST_THRESH"]) for call in calls[:2]] == [math.inf, 2 * 150 * 72]
    assert (calls[0]["ZEUS_ETA_KNOB"], calls[0]["ZEUS_TARGET_METRIC"]) == ("0.5", "0.84")
    assert "Chosen: batch size 32." in said and "5 of 5 recurrences took 6 trials, with zeus" in said
    assert all(finding in said for finding in read_study(Path("recur_run/study.json")).findings)


def test_sgd_scales_the_rate_linearly():
    perjoule(*series("--optimizer", "SGD", "--lr_0", 1, count=2), "{learning_rate}")
    assert [call["words"][2] for call in lines("calls.jsonl")] == ["1.0", "0.5"]


@pytest.mark.slow
@both
def test_a_killed_series_resumes_with_the_same_decisions(policy, tmp_path):
    flags = ("--policy", policy)
    perjoule(*series(*flags, count=12, out="whole"), tmp_path)
    hang = {"FAULT": "if seed == 133: open('hanging', 'w'); time.sleep(100)"}
    with start(BIN / "perjoule", *series(*flags, count=11), tmp_path, env=hang) as process:
        try:
            wait_for(Path("hanging").exists, "the eleventh try")
            assert "another perjoule" in refusal(*series(*flags), tmp_path)
        finally:
            process.kill()
    wait_for(lambda: not processes_naming(tmp_path), "the try to end with its series")
    with open("series/journal.jsonl", "a") as journal:
        journal.write('{"order": {"recurr')
    Path("calls.jsonl").unlink()
    assert "after trial 10" in perjoule(*series(*flags, count=12), tmp_path).stderr
    assert tries() == tries("whole") and len(lines("calls.jsonl")) == len(tries()) - 10
    assert "eta_knob 0.5, not 1.0" in refusal(*series(*flags, "--eta_knob", 1), tmp_path)


@pytest.mark.slow
@both
@pytest.mark.parametrize("fault", ["sys.exit('torch.OutOfMemoryError: CUDA out of memory')", "os.kill(os.getpid(), 9)"])
def test_out_of_memory_rules_out_that_size_and_larger_ones(policy, fault, monkeypatch):
    monkeypatch.setenv("FAULT", f"if size >= 64: {fault}")
    said = perjoule(*series("--policy", policy, "--b_0", 64, count=6)).stdout
    assert history()[:2] == [(64, "oom"), (32, "reached")] and max(size for size, _ in history()[1:]) == 32
    assert tries()[0]["result"]["energy_j"] is None
    assert "out of memory" in said and "without 1 trial that left no figures" in said


@both
@pytest.mark.parametrize(
    ("fault", "reason"),
    [("raise MemoryError", "even batch size 8 ran out of memory"), ("report['reached'] = False", "did not reach")],
)
def test_a_hopeless_series_ends_with_the_reason(policy, fault, reason, monkeypatch):
    monkeypatch.setenv("FAULT", fault)
    done = perjoule(*series("--policy", policy), code=1)
    assert reason in done.stderr and len(tries()) <= 5 and "Chosen" not in done.stdout


def test_a_crash_is_retried_and_a_size_that_always_crashes_is_dropped(monkeypatch):
    monkeypatch.setenv("FAULT", "if size == 64 or not os.path.exists('once'): open('once', 'w'); sys.exit('broken')")
    perjoule(*series("--policy", "zeus", count=3))
    assert history() == [(128, "reached"), (64, "crashed"), (32, "reached"), (16, "reached")]


def test_a_fault_that_strikes_all_sizes_stops_the_series(monkeypatch):
    monkeypatch.setenv("FAULT", "if seed > 123: sys.exit('disk full')")
    assert "disk full" in perjoule(*series("--policy", "zeus"), code=1).stderr
    assert history() == [(128, "reached"), (64, "crashed")]


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("sys.exit('no such data')", "no such data"),
        ("sys.exit()", "without writing rec01+try01+bs128.train.json"),
        ("report.update(energy=None, cost=None)", "energy is unknown"),
        ("report['cost'] = float('nan')", "positive number as cost"),
        ("report['reached'] = 'maybe'", "true or false"),
        ("report = 7", "not a JSON object"),
    ],
)
def test_a_broken_command_stops_the_series_and_can_be_corrected(fault, reason, monkeypatch):
    monkeypatch.setenv("FAULT", fault)
    assert reason in perjoule(*series(), code=1).stderr.splitlines()[-1]
    monkeypatch.setenv("FAULT", "report['reached'] = 'True'")
    perjoule(*series("--b_0", 32, count=1))
    assert history() == [(32, "reached")]


def test_an_estimate_is_never_compared_with_a_measurement(monkeypatch):
    monkeypatch.setenv("FAULT", "report['energy_source'] = 'estimated' if seed == 123 else 'pynvml:gpu'")
    done = perjoule(*series(), code=1)
    assert "do not compare" in done.stderr and "Energy (J, estimated)" in done.stdout and len(tries()) == 1


@pytest.mark.parametrize(
    ("flags", "answer"),
    [
        ("--b_0 48", "one of: 8, 16, 32, 64, 128"),
        ("--b_min 256", "above --b_max"),
        ("--lr_0 0", "positive"),
        ("--optimizer lion", "adamw"),
        ("--window_size -1", "from 0"),
        ("", "perjoule data capriccio"),
        ("--data_dir slices --num_recurrence 3", "--num_recurrence 2 or less"),
        ("--data_dir slices -- --batch-size=4", "--batch_size is set for each trial"),
        ("-- python job.py --bs={bs}", "a word of its own"),
        ("-- nowhere {bs}", "cannot run nowhere"),
        ("--data_dir slices -- python job.py {bs}", "--data_dir is for Capriccio"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(flags, answer):
    tiny_slices(Path("slices"), 2, 20)
    assert answer in refusal("recur", *flags.split())
    assert not Path("recur_run").exists()


def test_exported_runs_replay_as_they_ran(monkeypatch):
    profile = {"train_power": {"200000": 120, "150000": 90}, "train_throughput": {"200000": 8, "150000": 4}}
    written = f"json.dump({profile}, open(env['ZEUS_LOG_DIR'] + f'/bs{{size}}.power.json', 'w'))"
    monkeypatch.setenv("FAULT", f"report['power_limit'] = 200; {written}")
    perjoule(*series("--policy", "zeus", count=5))
    export = ("data", "zeus-traces", "--from", "series", "--out", "trace", "--gpu", "mine", "--dataset", "=Ours")
    assert "stopped early: 1." in perjoule(*export).stdout
    train, power = (rows(Path(f"trace/summary_{name}.csv").read_text()) for name in ("train", "power_mine"))
    assert [(row["batch_size"], row["target_epoch"]) for row in train] == [
        ("16", "4"), ("32", "4"), ("32", "4"), ("64", "6"), ("128", "9"),
    ]  # fmt: skip
    assert [list(row.values())[4:8] for row in power[-2:]] == [["150", "16", "75", "200"], ["200", "8", "100", "200"]]
    assert train[0]["dataset"] == "'=ours"
    found = json.loads(perjoule("simulate", "--trace-dir", "trace", "--dataset", "=ours", "--json").stdout)
    assert found["default"] == {"bs": 128, "pl": 200, "energy": 7200, "time": 72, "cost": 10800}
    assert found["chosen"]["bs"] == 32
    assert "exists already" in refusal(*export)
    perjoule(*series("--target_metric", 0.5, count=1, out="other"))
    assert "differ in target_metric" in refusal(*export[:4], "other", "--out", "both")


@pytest.mark.slow
def test_a_real_series_over_capriccio_is_killed_and_resumes(tmp_path):
    data = ("--data_dir", tiny_slices(tmp_path / "slices"), "--model_name_or_path", tiny_bert(tmp_path / "bert"))
    knobs = ("--b_0", 16, "--b_max", 32, "--lr_0", 0.003, "--target_metric", 0.75, "--beta_knob", "inf")
    command = (BIN / "perjoule", "recur", "--out", "series", "--num_recurrence", 3, *data, *knobs)
    command += ("--max_epochs", 20, "--", "--weight_decay", 0.01)
    with start(*command) as process:
        try:
            wait_for(lambda: Path("series/rec02+try01").exists() or process.poll() is not None, "the second slice")
        finally:
            process.kill()
        killed = process.stderr.read().splitlines()[-1]
    wait_for(lambda: not processes_naming(tmp_path), "the trainer to end with its series")
    before = tries()
    done = run(*command)
    assert killed == done.stderr.splitlines()[1] and tries()[: len(before)] == before and len(before) < len(tries())
    assert "3 of 3 recurrences" in done.stdout and "Energy source: estimated" in done.stdout

    # A policy that was never interrupted decides the same on these results.
    search, results = BatchSizeSearch((8, 16, 32), 16, 20, math.inf, 10, 123), iter(tries())
    again = recur(POLICIES["surrogate"](search), search, lambda _: CostRecord(**next(results)["result"]), 3)
    assert [(order.size, result.status) for order, result in again] == history()
    spec = read_json("series/rec03+try01/result.json")["spec"]
    size = next(entry["order"]["size"] for entry in tries() if entry["order"]["recurrence"] == 3)
    assert (spec["slice_number"], spec["batch_size"], spec["weight_decay"]) == (3, size, 0.01)
    assert spec["learning_rate"] == pytest.approx(0.003 * math.sqrt(size / 16))


def test_a_series_chart_names_its_measured_energy_source():
    trial = SeriesTrial(TrialRequest(1, 1, 32, 1e9), CostRecord(REACHED, 2, 900.0, 10.0, 950.0, 100.0))
    entry = SeriesEntry(trial, CostBasis("pynvml:gpu", 100.0), "good", Throughput.of(None))
    assert "Cost (J, pynvml:gpu)" in repr(live_study([entry], 1, "a policy", 32, 32).charts)
