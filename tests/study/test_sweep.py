"""perjoule sweep, on real Ray in a namespace that has only loopback."""

import json
import os
import signal
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import scipy.stats
from conftest import missing, tool
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from support import tools
from support.bert import tiny_bert, tiny_slices, write_examples
from support.commands import BIN, ROOT, processes_naming, rows, run, start, wait_for
from support.in_process import refusal
from support.made_runs import make_run
from support.offline import OFFLINE, SECOND_NAME, can_go_offline
from support.small_disk import says_only_that_it_is_full, small_disk

from perjoule.core.errors import InputError
from perjoule.core.processes import family
from perjoule.energy.channel import SHARED
from perjoule.study.sweep import remote
from perjoule.study.sweep.configs import read_config
from perjoule.study.sweep.folds import Fold, find_folds
from perjoule.study.sweep.plan import Capacity, SweepTrial, on_share, share_of
from perjoule.study.sweep.ray_options import ray_options
from perjoule.study.sweep.summary import mean_and_error, run_row
from perjoule.workloads.capriccio.spec import FineTuneSpec
from perjoule.workloads.capriccio.synthetic import generated_slice

SWEEP = (*OFFLINE, BIN / "perjoule", "sweep", "--out", "out", "--config", "fast.yaml")


@pytest.fixture
def folds():
    if not can_go_offline():
        missing("a network namespace cannot be made here, and Ray is started nowhere else")
    for fold in (1, 2, 3):
        splits = generated_slice(fold, 300)
        write_examples(Path(f"reviews_fold{fold}_train.jsonl"), splits["train"])
        write_examples(Path(f"reviews_fold{fold}_test.jsonl"), splits["dev"])
    Path("fast.yaml").write_text("learning_rate: 3e-3\nnum_train_epochs: 6\nbatch_size: 16\n")


def table(name):
    return rows(Path("out", name).read_text())


def finished():
    journal = Path("out/journal.jsonl")
    return [json.loads(line) for line in journal.read_text().splitlines()[1:]] if journal.exists() else []


def listening(pid):
    """The local addresses of every listening socket in that process's namespace."""
    lines = [
        line.split() for kind in ("tcp", "tcp6") for line in Path(f"/proc/{pid}/net/{kind}").read_text().splitlines()
    ]
    return {line[1].partition(":")[0] for line in lines if line[3] == "0A"}


@pytest.mark.slow
def test_two_models_and_three_folds_survive_a_killed_worker_and_a_killed_sweep(folds, tmp_path):
    models = [tiny_bert(tmp_path / "narrow"), tiny_bert(tmp_path / "wide", hidden_size=48)]
    command = (*SWEEP, "--set", "reviews", "--model", *models, "--seeds", 1, "--ray-args", "num_cpus=2")
    sweep = start(*command)
    try:
        trainer = wait_for(lambda: next(iter(processes_naming(f"{tmp_path}/out/trials")), None), "a trial")
        worker = int(Path(f"/proc/{trainer}/stat").read_text().rpartition(")")[2].split()[1])
        ours = family(sweep.pid)
        assert worker in ours and b"RAY_AUTH_MODE=token" in Path(f"/proc/{ours[1]}/environ").read_bytes()
        assert listening(sweep.pid) <= {"0100007F", "0000000000000000FFFF00000100007F", "0" * 24 + "01000000"}
        os.kill(worker, signal.SIGKILL)
        wait_for(lambda: len(finished()) >= 2, "two results", 400)
        ours = family(sweep.pid)
    finally:
        sweep.kill()
        sweep.communicate()
    wait_for(lambda: not any(Path(f"/proc/{pid}/exe").exists() for pid in ours), "Ray to end with its sweep")
    before = finished()
    tries = {entry["key"]: sorted(Path("out/trials", entry["key"]).iterdir()) for entry in before}
    assert len(before) < 6 and {entry["status"] for entry in before} == {"ok"}

    done = run(*command)
    assert f"of which {6 - len(before)} are still to run" in done.stderr and "expected to finish at" in done.stderr
    assert all(sorted(Path("out/trials", key).iterdir()) == folders for key, folders in tries.items())
    runs, experiments = table("runs.csv"), table("experiments.csv")
    assert len(runs) == len(finished()) == 6 and len(experiments) == 2 and list(Path("out/trials").glob("*/try-2"))
    for experiment in experiments:
        assert (experiment["n"], experiment["dev_accuracy_mean"], experiment["energy_source"]) == ("3", "", "estimated")
        for column in ("test_accuracy", "training_s", "energy_wh"):
            values = [float(row[column]) for row in runs if row["model"] == experiment["model"]]
            assert float(experiment[f"{column}_mean"]) == approx(scipy.stats.tmean(values))
            assert float(experiment[f"{column}_se"]) == approx(scipy.stats.sem(values))
    assert "n = 3" in Path("out/sweep.log").read_text() and "±" in done.stdout


@pytest.mark.slow
def test_a_failed_trial_stops_no_other_and_a_shared_gpu_gives_no_energy(folds, nvml, tmp_path):
    tiny_slices(tmp_path / "slices", 2)
    Path("slices/2_train.json").write_text("not JSON\n")
    Path("fast.yaml").write_text('{"device": "cpu", "energy_methods": ["pynvml"], "steps": 3}')
    env = {**nvml(gpus=1), "OPT_FOR_RAY": "num_gpus=1"}
    command = (*SWEEP, "--set", "slices", "--model", "random-bert-tiny", "--gpus-per-trial", 0.5)
    done = run(*command, env=env, code=1)
    good, bad = table("runs.csv")
    assert (good["status"], good["energy_source"], good["energy_wh"], good["test_accuracy"]) == ("ok", "shared", "", "")
    assert float(good["best_dev_accuracy"]) > 0 and bad["status"] == "failed" and "line 1" in bad["reason"]
    assert "1 of 2 trials succeeded" in done.stdout and table("experiments.csv")[0]["failed"] == "1"


@pytest.mark.slow
def test_a_full_disk_stops_the_sweep_and_no_trial_counts_as_failed(folds):
    with small_disk() as disk:
        command = (*disk.enter, *SWEEP, "--out", disk.path / "out", "--set", "reviews", "--model", "random-bert-tiny")
        with start(*command, "--ray-args", "num_cpus=1") as sweep:
            wait_for(lambda: any(disk.seen.glob("out/trials/*/*/train.log")) or sweep.poll() is not None, "a trial")
            disk.fill()
            says_only_that_it_is_full(sweep.communicate(timeout=400)[1])
        assert sweep.returncode == 2 and (disk.seen / "out/journal.jsonl").read_text().count("\n") == 1


@pytest.mark.slow
def test_a_sweep_spans_the_two_nodes_of_a_slurm_allocation(folds):
    tool("Slurm", tools.slurm)
    Path("fast.yaml").write_text("steps: 3")
    sweep = [*SWEEP[len(OFFLINE) :], "--set", "reviews", "--model", "random-bert-tiny", "--ray-args", "num_cpus=1"]
    inside = """if True:
        import sys
        from support import cluster, commands, tools
        with cluster.private_cluster(*tools.slurm()) as env:
            commands.run("salloc", "--nodes=2", *sys.argv[1:], env=env)
    """
    run(
        *OFFLINE,
        sys.executable,
        "-c",
        inside,
        *sweep,
        env={"PYTHONPATH": ROOT / "tests", "GLOO_SOCKET_IFNAME": SECOND_NAME},
    )
    assert {(row["status"], row["host"]) for row in table("runs.csv")} == {("ok", "n1"), ("ok", "n2")}


@pytest.mark.filterwarnings("ignore:Precision loss")
@given(st.lists(st.floats(0, 1e4), min_size=2, max_size=30))
def test_mean_and_standard_error_are_scipys(values):
    assert mean_and_error(values) == approx(
        (scipy.stats.tmean(values), scipy.stats.tstd(values) / len(values) ** 0.5), abs=1e-9
    )
    assert mean_and_error(values[:1]) == (values[0], None)


@pytest.mark.parametrize(
    ("layers", "width", "gpus", "batch"), [(12, 768, 0.5, 32), (24, 1024, 1, 32), (24, 1536, 2, 16)]
)
def test_a_trials_share_follows_its_model(tmp_path, layers, width, gpus, batch):
    (tmp_path / "config.json").write_text(json.dumps({"num_hidden_layers": layers, "hidden_size": width}))
    (tmp_path / "model.safetensors").touch()
    spec = FineTuneSpec(model_name_or_path=str(tmp_path))
    share = share_of(spec, Capacity(8, 4), None, None)
    assert (share.gpus, on_share(spec, share).batch_size) == (gpus, batch)
    assert on_share(spec, share_of(spec, Capacity(8, 0), None, None)).device == "cpu"
    with pytest.raises(InputError, match="at most 8 and 0"):
        share_of(replace(spec, device="cuda"), Capacity(8, 0), None, None)


@pytest.mark.parametrize(
    "text", ["num_cpus=2, _temp_dir='/a b'", '--num-cpus=2 _temp_dir="/a b"', '{"num_cpus": 2, "_temp_dir": "/a b"}']
)
def test_ray_arguments_are_data(monkeypatch, text):
    monkeypatch.setenv("OPT_FOR_RAY", "num_cpus=9, resources={'x': 1}")
    assert ray_options(text) == {"num_cpus": 2, "_temp_dir": "/a b", "resources": {"x": 1}}


@pytest.mark.parametrize(
    "text",
    [
        "num_cpus=open('ran', 'w')",
        "include_dashboard=True",
        "runtime_env={}",
        "address=a:1, num_cpus=1",
        "num_cpus=two",
    ],
)
def test_other_ray_arguments_are_refused(text):
    with pytest.raises(InputError):
        ray_options(text)
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    "data",
    [
        "# größer\nlearning_rate: 1e-4  # café\nmax_length: 64\npad_to_max_length: true\n".encode("latin-1"),
        b"learning_rate: 1e-4\nmax_length: 64\npad_to_max_length: true\n",
        '{\r\n\t"Learning-Rate": 0.0001,\r\n\t"--max_length": 64, "pad_to_max_length": true, "seed": null}'.encode(
            "utf-8-sig"
        ),
    ],
)
def test_a_config_is_train_pys_options(data):
    Path("config").write_bytes(data)
    assert read_config(Path("config")) == FineTuneSpec(learning_rate=1e-4, max_len=64, pad_to_max_length=True)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("lerning_rate: 1", "Did you mean learning_rate"),
        ("batch_size: 0", "at least 1"),
        ("epochs: 1\nnum_train_epochs: 2", "twice"),
        ("data_dir: x", "--set names the data"),
        ("target_metric: 0.8", "--dev_file"),
        ("", "Give train.py's options"),
        ("[1", "not valid YAML or JSON"),
    ],
)
def test_a_wrong_config_is_refused_before_ray_starts(text, words, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)  # so it cannot
    for split in ("train", "test"):
        write_examples(Path(f"reviews_{split}.jsonl"), generated_slice(1, 40)["train"])
    Path("fast.yaml").write_text(text)
    flags = ("--out", "out", "--config", "fast.yaml", "--set", "reviews", "--model", "random-bert-tiny")
    assert words in refusal("sweep", *flags) and not Path("out").exists()


def test_what_set_names(tmp_path):
    for name in (
        "a_train",
        "a_dev",
        "a_test",
        "b_fold10_train",
        "b_fold10_test",
        "b_fold2_train",
        "b_fold2_test",
        "c_train",
    ):
        Path(f"{name}.jsonl").write_text(name)
    tiny_slices(tmp_path / "slices", 2, 20)
    for part in ("train", "val"):
        Path(f"slices/3_{part}.json").write_bytes(Path(f"slices/2_{part}.json").read_bytes())
    found = {name: [(f.name, *f.files) for f in find_folds(Path(name))] for name in ("a", "b", "slices", "slices/2")}
    assert found["a"] == [("", "train", "dev", "test")] and found["slices/2"] == [("slice 2", "train", "dev")]
    assert [fold[0] for fold in found["b"] + found["slices"]] == ["fold 2", "fold 10", "slice 1", "slice 2"]
    with pytest.raises(InputError, match=r"c_test\.jsonl is missing"):
        find_folds(Path("c"))


def test_a_value_that_cannot_be_decoded_is_refused():
    Path("config").write_bytes("seed: 1\nmodel_name_or_path: modèle\n".encode("latin-1"))
    with pytest.raises(InputError, match=r"line 2: model_name_or_path .* Save the file as UTF-8"):
        read_config(Path("config"))


@pytest.mark.parametrize(("state", "source"), [(SHARED, "shared"), (0, "pynvml:gpu")])
def test_a_shared_device_is_known_by_its_code_and_in_the_first_releases_journals_by_its_text(state, source):
    make_run(Path("trial/try-1"), state=state, hz=1)
    entry = {**remote.attempt([], "trial", 1, {}), "alone_on": "gpu"}
    trial = SweepTrial("config", "model", Fold("", {}, ""), FineTuneSpec())
    reworded = {**entry["energy"], "reasons": ["busy" if state else "no shared device"]}
    first_release = {name: entry["energy"][name] for name in ("source", "quality", "reasons")}
    for energy in (reworded, first_release):
        assert run_row(trial, {**entry, "energy": energy})["energy_source"] == source
