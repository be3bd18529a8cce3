"""perjoule simulate, run_single.py, and the download of the published traces."""

import csv
import hashlib
import json
import shutil
import sys
from pathlib import Path

import pytest
from support.commands import ROOT, run
from support.in_process import perjoule, refusal
from support.server import served

from perjoule.core.study_record import read_study
from perjoule.data import zeus_traces

RUN_SINGLE = ROOT / "benchmarks/trace_driven/run_single.py"
TRAIN = """dataset,network,batch_size,optimizer,learning_rate,run,target_metric,target_epoch
toy,net,16,adam,0.1,1,0.9,4
toy,net,32,adam,0.1,1,0.9,4
toy,net,64,adam,0.1,1,0.9,8
toy,net,128,adam,0.1,1,0.9,
"""
POWER = """dataset,network,batch_size,optimizer,power_limit,time_per_epoch,average_power
toy,net,16,adam,200,90.5,150
toy,net,32,adam,100,12,100
toy,net,32,adam,200,10,200
toy,net,64,adam,100,12.5,100
toy,net,64,adam,200,8,200
toy,net,128,adam,200,8,200
"""
TOY = ("simulate", "--trace-dir", "trace")


def write_trace(train=TRAIN, power=POWER, encoding="utf-8"):
    Path("trace").mkdir(exist_ok=True)
    Path("trace/summary_train.csv").write_text(train, encoding)
    Path("trace/summary_power_g1.csv").write_text(power, encoding)


def simulated(*flags):
    return json.loads(perjoule(*flags, "--json").stdout)


@pytest.fixture(autouse=True)
def toy_trace(in_tmp_path, monkeypatch, tmp_path):
    monkeypatch.setenv("PERJOULE_CACHE", str(tmp_path / "cache"))
    write_trace()


def test_tries_are_charged_as_worked_out_by_hand():
    found = simulated(*TOY, "--policy", "zeus", "--b_0", 64, "--num_recurrence", 4)
    assert found["format"] == "perjoule-simulation" and found["energy_source"] == "replay"
    assert [tuple(entry.values()) for entry in found["history"][:5]] == [
        (64, 200, 7 * 1600 + 1425, True, 7 * 8 + 10.25),  # the first epoch is the mean over the limits
        (32, 100, 3 * 1200 + 1600, True, 3 * 12 + 11),
        (16, 200, 90.5 * 150, False, 90.5),  # one epoch is over the threshold, and is paid for
        (128, 200, 9 * 1600, False, 9 * 8),  # stopped before 2 x 7,300 J
        (32, 100, 4 * 1200, True, 4 * 12),
    ]
    assert list(found["history"][0]) == ["bs", "pl", "energy", "reached", "time"]
    assert found["best"] == found["chosen"] == {"bs": 32, "pl": 100, "energy": 4800, "time": 48, "cost": 7200}
    spent = sum(entry["energy"] / 2 + 100 * entry["time"] for entry in found["history"])
    assert found["regret"] == pytest.approx(spent / 7200 - 4)


def test_the_terminal_and_the_study_give_choice_saving_and_regret():
    said = perjoule(*TOY, "--out", "study").stdout
    assert "Chosen: batch size 32 at 100 W." in said and "16 of 16 recurrences" in said and "with surrogate" in said
    assert "batch size 64 at 200 W: 62.5% less energy, 25.0% less time, 43.8% less cost" in said
    assert "Regret against the best possible, batch size 32 at 100 W" in said and "A replay, not a measurement" in said
    assert all(finding in said for finding in read_study(Path("study/study.json")).findings)
    assert "holds a study already" in refusal(*TOY, "--out", "study")


@pytest.mark.parametrize(("eta", "limit"), [(0, 200), (1, 100)])
def test_eta_moves_the_limit(eta, limit):
    assert simulated(*TOY, "--eta_knob", eta)["chosen"]["pl"] == limit


def test_misses_count_in_the_expected_cost():
    write_trace(TRAIN + "toy,net,32,adam,0.1,2,0.9,\n")
    found = simulated(*TOY, "--b_0", 32)
    assert found["default"]["time"] == (4 + 16) * 10 and found["best"]["bs"] == 64


def test_rows_that_only_one_file_has_are_named():
    write_trace(TRAIN + "toy,net,256,adam,0.1,1,0.9,1\n", POWER.replace("toy,net,32,adam,100", "toy.,net,32,adam,100"))
    assert "'toy net adam' at batch size 256; 'toy. net adam' at batch size 32." in perjoule(*TOY).stdout


def test_the_launcher_has_zeus_defaults_and_policy(test_data):
    found = json.loads(run(sys.executable, RUN_SINGLE, "--trace-dir", test_data / "zeus", "--json").stdout)
    with (test_data / "zeus/reference_per_seed.csv").open() as stream:
        row = next(r for r in csv.DictReader(stream) if (r["dataset"], r["gpu"]) == ("librispeech", "v100"))
    assert (found["recurrences"], len(found["history"])) == (210, int(row["tries"]))
    assert sum(entry["energy"] for entry in found["history"]) == pytest.approx(float(row["cum_energy"]), rel=1e-9)


def test_default_and_best_settings_are_the_published_ones(test_data):
    with (test_data / "zeus/reference.csv").open() as stream:
        rows = list(csv.DictReader(stream))
    for row in rows:
        flags = [f"--{name}={row[name]}" for name in ("dataset", "target_metric", "max_epochs", "gpu")]
        found = simulated("simulate", "--trace-dir", test_data / "zeus", *flags, "--b_0", row["b0"], "--policy=zeus")
        assert (found["recurrences"], found["max_power"]) == (int(row["recurrences"]), float(row["max_power"]))
        for ours, theirs in (("default", "default"), ("best", "oracle")):
            for figure in ("pl", "energy", "time", "cost"):
                assert found[ours][figure] == pytest.approx(float(row[f"{theirs}_{figure}"]), rel=1e-9)


def test_offline_the_shipped_trace_is_replayed_and_labelled():
    said = run(sys.executable, RUN_SINGLE).stdout
    assert "with zeus" in said and "Energy (J, estimated replay)" in said and "energy source: estimated" in said
    found = simulated("simulate")
    assert found["trace_energy_source"] == "estimated" and {entry["pl"] for entry in found["history"]} == {None}
    assert "perjoule data zeus-traces" in refusal("simulate", "--dataset", "librispeech")


def test_a_first_size_that_never_converges_ends_zeus_with_a_reason():
    done = perjoule(*TOY, "--policy", "zeus", "--b_0", 128, "--json", code=1)
    assert "the first batch size, 128, did not reach the target" in done.stderr
    assert json.loads(done.stdout)["regret"] is None
    assert "No saving can be given" in perjoule(*TOY, "--b_0", 128).stdout


@pytest.mark.parametrize(
    ("flags", "answer"),
    [
        ("--dataset mnist", "one of: toy net adam"),
        ("--optimizer sgd", "one of: toy net adam"),
        ("--target_metric 0.8", "one of: 0.9"),
        ("--b_0 48", "one of: 16, 32, 64, 128"),
        ("--gpu ../g1", "one of: g1"),
        ("--max_epochs 3", "--max_epochs 4 or more"),
        ("--eta_knob 1.5", "from 0 to 1"),
        ("--beta_knob nan", "a positive number"),
        ("--seed -1", "from 0"),
        ("--num_recurrence 100001", "from 1 to 100000"),
        ("--policy best", "surrogate"),
        ("--trace-dir nowhere", "has no summary_train.csv"),
    ],
)
def test_what_is_unknown_is_answered_with_what_there_is(flags, answer):
    assert answer in refusal(*TOY, *flags.split())


@pytest.mark.parametrize(
    ("save", "encoding"),
    [
        (lambda text: text.replace(",", ";").replace(".", ","), "utf-8-sig"),
        (lambda text: "Our trace\n\n" + text.upper().replace(",", "\t").replace("\n", "\r\n\r\n"), "utf-16"),
        (lambda text: text.replace(",4\n", ",4.0\n").replace(",\n", ",NaN\n").replace("h_size", "h size"), "utf-8"),
    ],
)
def test_a_trace_as_people_save_it_gives_the_same_result(save, encoding):
    clean = simulated(*TOY)
    write_trace(save(TRAIN), save(POWER), encoding)
    assert simulated(*TOY, "--optimizer", "Adam", "--gpu", "G1") == clean


@pytest.mark.parametrize(
    ("train", "power", "answer"),
    [
        (TRAIN.replace("target_epoch", "epoch"), POWER, "named target_epoch"),
        ("", POWER, "needs one column each"),
        (TRAIN.replace(",8\n", ",0\n"), POWER, "line 4: target_epoch is 0"),
        (TRAIN.replace(",128,", ",1.024,"), POWER, "line 5: batch_size is 1.024"),
        (TRAIN, POWER.replace("90.5", ""), "line 2: time_per_epoch is empty"),
        (TRAIN, POWER.replace("90.5", "90,5"), "line 2 has more cells"),
        (TRAIN, POWER.replace("90.5", '"1,090"'), "line 2: time_per_epoch is 1,090"),
        (TRAIN, POWER + "toy,net,32,adam,100,13,100\n", "line 8 contradicts"),
        (TRAIN, POWER.replace("toy", "other"), "share no workload"),
    ],
)
def test_a_faulty_trace_is_refused_by_line(train, power, answer):
    write_trace(train, power)
    assert answer in refusal(*TOY)


def test_downloads_are_checked_and_then_used(monkeypatch):
    Path("trace/summary_power_g1.csv").rename("trace/summary_power_v100.csv")
    with served("trace") as url:
        download = ("data", "zeus-traces", "--url", url, "--gpu", "v100")
        assert "SHA256 hash of downloaded file" in refusal(*download)
        assert not list(zeus_traces.default_folder().iterdir())
        for path in Path("trace").iterdir():
            monkeypatch.setitem(zeus_traces.SHA256, path.name, hashlib.sha256(path.read_bytes()).hexdigest())
        perjoule(*download)
        folder = zeus_traces.default_folder()
        assert {path.stat().st_mode & 0o044 for path in folder.iterdir()} == {folder.stat().st_mode & 0o044}
        assert "cannot download" in refusal(*download[:-2])
    assert "already" in perjoule(*download).stdout
    assert simulated("simulate")["dataset"] == "toy"
    Path("trace/summary_train.csv").write_text("mine")
    assert "not the published file" in refusal(*download, "--out", "trace")
    assert Path("trace/summary_train.csv").read_text() == "mine"


def test_the_pinned_sums_are_those_of_the_published_files(test_data):
    with served(shutil.copytree(test_data / "zeus", "mirror")) as url:
        for gpu in ("v100", "a40"):
            perjoule("data", "zeus-traces", "--url", url, "--gpu", gpu)
    assert simulated("simulate", "--gpu", "a40")["dataset"] == "librispeech"
