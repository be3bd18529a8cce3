"""The Capriccio benchmark, through JUBE."""

import statistics
from pathlib import Path

import pytest
from pytest import approx
from support.bert import SMALL_BERT, tiny_slices
from support.commands import BIN, ROOT, parameters, perjoule, refusal, rows, run

from perjoule.data.examples import slice_files


@pytest.mark.slow
def test_plain_jube_sweeps_slices_with_no_download(tmp_path):
    env = {
        **parameters(synthetic_rows=600, batch_size=16, learning_rate=0.001, target_metric=0.75),
        "HF_HUB_OFFLINE": 1,
    }
    run(
        "jube",
        "run",
        ROOT / "jube/capriccio_benchmark.yaml",
        "--outpath",
        tmp_path / "o",
        "--tag",
        "tiny",
        "synthetic",
        env=env,
    )
    run("jube", "continue", "o")
    table = rows(run("jube", "result", "-a", "o").stdout)
    assert [(r["Slice"], r["Dataset"], r["Model"], r["Status"]) for r in table] == [
        (number, "Synthetic", "random-bert-tiny", "ok") for number in ("9", "38")
    ]
    for row in table:
        reached = float(row["Accuracy"]) >= 0.75
        assert row["TargetReached"] == ("yes" if reached else "no") and 0.5 <= float(row["MajorityBaseline"]) < 0.75
        assert bool(row["TimeToTarget(s)"]) == bool(row["EnergyToTarget(Wh)"]) == reached
        power = float(row["Samples/second"]) * 3600 / float(row["Samples/Wh"])
        assert float(row["Power/Device(W)"]) == approx(power, rel=1e-4)
    assert "yes" in {row["TargetReached"] for row in table}


@pytest.mark.slow
def test_the_small_bert_beats_the_majority_on_real_tweets(test_data):
    perjoule("data", "capriccio", "--input", test_data / "sentiment140/sample_20k.csv", "--window", 6250, "--out", "d")
    settings = ("datadir=d", "slice_number=9", "batch_size=32", "seed=1,2,3", "epochs=1")
    said = perjoule("run", "capriccio", "--tag", "tiny", "--out", "o", "-p", *settings).stdout
    table = rows(Path("o/000000/result.csv").read_text())
    assert said.startswith(SMALL_BERT) and {row["Dataset"] for row in table} == {"Capriccio"} and len(table) == 3
    assert statistics.mean(float(row["Accuracy"]) - float(row["MajorityBaseline"]) for row in table) >= 0.08
    assert "HF_HUB_OFFLINE=1" in Path("o/000000/000000_benchmark/work/submit.job").read_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("site", "words"),
    [
        ("h100", ("--device cuda", "--batch_size 128", "4 job(s)")),
        ("gc200", ("--device ipu", "--layers_per_ipu 0 4 4 4", "--pad_to_max_length True", "global batch 128")),
    ],
)
def test_every_system_takes_it(tmp_path, site, words):
    data = tiny_slices(tmp_path / "my data", 38, 20)
    settings = (f"datadir={data}", "model_name_or_path=random-bert-base", "singularity_file=my.sif")
    shown = perjoule("run", "capriccio", "--site", site, "--dry-run", "-p", *settings).stdout
    assert all(word in shown for word in (*words, f"--bind '{data}'", "--target_metric 0.84"))


@pytest.mark.slow
def test_own_files_stand_in_place_of_the_slices_and_their_target(tmp_path):
    train, dev = slice_files(tiny_slices(tmp_path / "mine", 1, 20), 1)
    settings = (f"train_file=mine/{train.name}", f"dev_file={dev}", "model_name_or_path=random-bert-base")
    shown = perjoule(
        "run", "capriccio", "--site", "h100", "--dry-run", "-p", *settings, "singularity_file=my.sif"
    ).stdout
    assert all(
        word in shown for word in (f"--train_file {train}", f"--dev_file {dev}", f"--bind {dev.parent}", "2 job")
    )
    assert not any(flag in shown for flag in ("--slice_number", "--target_metric", "--synthetic_rows"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("--tag", "800M"), "a size of GPT-2"),
        (("-p", "datadir=.", "model_name_or_path=random-bert-tiny"), "holds no Capriccio slices"),
        (("-p", "model_name_or_path=no/such-model"), "cannot be downloaded"),
        (("-p", "train_file=no.jsonl", "model_name_or_path=random-bert-tiny"), "no.jsonl is no file"),
    ],
)
def test_nothing_is_submitted_that_cannot_run(arguments, words):
    assert words in refusal(BIN / "perjoule", "run", "capriccio", *arguments, env={"HF_HUB_OFFLINE": 1})
