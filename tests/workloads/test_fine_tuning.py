"""benchmarks/capriccio/train.py."""

import csv
import json
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import tool
from pytest import approx
from safetensors.torch import load_file, save_file
from support import tools
from support.bert import FINE_TUNER, fine_tune, tiny_bert, tiny_slices
from support.commands import gloo_ranks, losses, perjoule, read_json, script, script_ranks
from torch import distributed
from torch.testing._internal.distributed.fake_pg import FakeStore
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from perjoule.core.errors import InputError
from perjoule.workloads import find
from perjoule.workloads.capriccio.spec import FineTuneSpec
from perjoule.workloads.capriccio.task import FineTuneTask

CPU = torch.device("cpu")
EXACT = ("--dropout", 0, "--precision", "fp32", "--learning_rate", 0.003, "--num_train_epochs", 2, "--max_length", 24)


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    model = tiny_bert(folder / "model", num_hidden_layers=3)
    return {"model_name_or_path": str(model), "data_dir": str(tiny_slices(folder / "data", 1, 700)), "slice_number": 1}


def flags(inputs):
    return [f"--{name}={value}" for name, value in inputs.items()]


def workload(inputs, **changes):
    spec = FineTuneSpec(**{**inputs, "device": "cpu", "precision": "fp32", "batch_size": 6, "dropout": 0.0, **changes})
    spec = find("capriccio").resolve(spec, 1)
    return spec, FineTuneTask(spec)


@pytest.fixture(scope="module")
def plain(inputs, tmp_path_factory):
    """transformers' own forward pass, on padded rows."""
    out = tmp_path_factory.mktemp("plain") / "run"
    result = fine_tune(out, *flags(inputs), *EXACT, "--batch_size", 16, "--implementation", "reference")
    assert result["metrics"]["accuracy"] > result["metrics"]["majority_baseline"] + 0.1
    return losses(out), result["metrics"]


def follows(plain, out):
    assert losses(out)[:30] == approx(plain[0][:30], abs=1e-4) and len(losses(out)) == len(plain[0])
    metrics = read_json(out / "result.json")["metrics"]
    assert metrics["window_samples"] == plain[1]["window_samples"]
    assert metrics["accuracy"] == approx(plain[1]["accuracy"], abs=0.011)  # one row may fall the other way


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("bf16", 0.05)])
def test_without_padding_the_gradients_are_transformers_own(inputs, precision, tolerance):
    def gradients(**changes):
        spec, data = workload(inputs, gradient_accumulation=3, **changes)
        replica = data.replica(spec, CPU, 1)
        return replica.gradients(data.batch(0, 18)).item(), torch.cat(
            [g.flatten() for g in replica.optimizer.gradients()]
        )

    loss, expected = gradients(implementation="reference", pad_to_max_length=True)
    packed_loss, found = gradients(precision=precision)
    assert packed_loss == approx(loss, rel=tolerance) and (found - expected).norm() < tolerance * expected.norm()


def test_an_epoch_has_every_row_and_a_new_order(inputs):
    _, data = workload(inputs, batch_size=32, pad_to_max_length=True)
    everything = data.splits["train"].batch(np.arange(595), 1)[0].tolist()
    first, second = (data.batch(epoch * 608, 608)[0].tolist() for epoch in (0, 1))
    assert data.epoch_steps == 19 and first != second
    assert sorted(first[:595]) == sorted(second[:595]) == sorted(everything)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["distilbert", "roberta", "gpt2"])
def test_other_architectures_learn_too(inputs, tmp_path, kind):
    spec, data = workload(
        {**inputs, "model_name_or_path": str(tiny_bert(tmp_path, kind, hidden_dim=64))}, batch_size=16
    )
    replica, history = data.replica(spec, CPU, 1), []
    for _ in range(40):
        history.append(replica.gradients(data.batch(0, 16)).item())
        replica.optimizer.step(0.003)
    assert history[-1] < history[0] / 2


@pytest.mark.slow
def test_it_stops_at_the_target_and_counts_all_that_it_took(inputs, plain, nvml, tmp_path):
    env = {**nvml(gpus=2, step=10), "ZEUS_LOG_PREFIX": "logs/a", "ZEUS_MONITOR_SLEEP_MS": 20}
    target = ("--target_metric", plain[1]["accuracy"] - 0.02, "--num_train_epochs", 9, "--batch_size", 16)
    result = fine_tune(
        tmp_path / "run", *flags(inputs), *EXACT, *target, "--profile", "--energy_methods", "pynvml", env=env
    )
    metrics, phases = result["metrics"], result["phases_s"]
    epochs = int(metrics["epochs"])
    assert metrics["target_reached"] is True and epochs <= 2 and metrics["window_samples"] == (38 * epochs - 2) * 16
    assert metrics["time_to_target_s"] == approx(phases["warmup"] + phases["steady"] + phases["eval"])
    assert metrics["energy_to_target_wh"] * 3600 == approx(610 * metrics["time_to_target_s"], rel=0.01)
    assert metrics["energy_wh"] * 3600 == approx(610 * phases["steady"], rel=0.01)
    labels = [json.loads(line)["label"] for line in Path(inputs["data_dir"], "1_val.json").read_text().splitlines()]
    assert metrics["majority_baseline"] == max(labels.count(0), labels.count(4)) / 105

    passes = list(csv.reader(Path("logs/a.time.csv").read_text().splitlines()))
    assert [row[:2] for row in passes[:3]] == [["epoch", "split"], ["1", "train"], ["1", "eval"]]
    assert sum(float(row[2]) for row in passes[1:]) == approx(metrics["time_to_target_s"], rel=0.1)
    header, *samples = Path("logs/a+gpu1.power.csv").read_text().splitlines()
    assert header == "Time,Power" and {line.split(",")[1] for line in samples} == {"310000"}
    assert "replay" in perjoule("measure", "--methods", "replay:logs/a+gpu0.power.csv", "--df-out", "again").stdout
    assert "exists already" in script(FINE_TUNER, *flags(inputs), "--profile", env=env, code=2).stderr


@pytest.mark.slow
def test_two_ranks_train_one_model_and_miss_the_target(inputs, plain, tmp_path):
    command = (FINE_TUNER, *flags(inputs), *EXACT, "--batch_size", 4, "--gradient_accumulation", 2)
    script_ranks(gloo_ranks(2), *command, "--target_metric", 1, "--out", "run")
    follows(plain, tmp_path / "run")
    metrics = read_json("run/result.json")["metrics"]
    assert (metrics["target_reached"], metrics["time_to_target_s"], metrics["energy_to_target_wh"]) == (
        False,
        None,
        None,
    )


class Exchanges(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function.namespace == "c10d":
            self.seen += [(x.dtype, x.numel()) for x in tree_leaves(args) if isinstance(x, torch.Tensor)]
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize("accumulation", [1, 3])
def test_ranks_exchange_their_fp32_sums_once_per_update(inputs, accumulation):
    spec, data = workload(inputs, precision="bf16", gradient_accumulation=accumulation)
    distributed.init_process_group("fake", rank=0, world_size=2, store=FakeStore())
    try:
        replica = data.replica(spec, CPU, 2)
        with Exchanges() as exchanges:
            replica.gradients(data.batch(0, 6 * accumulation))
    finally:
        distributed.destroy_process_group()
    assert exchanges.seen == [(torch.float32, data.facts["parameter_count"])]


def test_the_matmul_proportion_is_a_quarter_by_hand_too(inputs):
    spec, _ = workload(inputs, device="ipu", gradient_accumulation=8)
    assert spec.matmul_proportion == (0.25,) * 4


@pytest.mark.slow
@pytest.mark.parametrize("python", ["this", "Graphcore's"])
def test_four_ipus_follow_the_cpu(inputs, plain, ipus, tmp_path, python):
    python = None if python == "this" else tool("Python 3.8 with transformers", tools.python38)
    on_ipus = ("--device", "ipu", "--batch_size", 2, "--gradient_accumulation", 8)
    result = fine_tune(tmp_path / "run", *flags(inputs), *EXACT, *on_ipus, env=ipus, python=python)
    if not python:  # another release of transformers draws another head
        follows(plain, tmp_path / "run")
    assert result["metrics"]["accuracy"] > result["metrics"]["majority_baseline"] + 0.1
    assert (result["settings"]["devices"], result["energy"]["source"]) == (4, "gc:ipu")
    trained, examined = (read_json(ipus["FAKE_IPUS"] / f"{name}.0.json") for name in ("report", "inference"))
    assert trained["path"] == examined["path"] == [0, 1, 2, 3] and trained["checkpoints"] == 2
    assert trained["placement"]["model.classifier.weight"] == 3


@pytest.mark.slow
def test_the_time_limit_never_passes_for_a_missed_target(inputs, tmp_path):
    script(FINE_TUNER, "--help")  # so that the deadline is given once the imports are done
    endless = ("--num_train_epochs", 10**6, "--target_metric", 1, "--deadline", time.time() + 12)
    result = fine_tune(tmp_path / "run", *flags(inputs), *endless)
    assert result["status"] == "ok" and "time limit shortened" in result["notes"][0]
    assert result["metrics"]["target_reached"] is None and result["metrics"]["epochs"] >= 1


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"slice_number": 2}, "no slice 2. Choose one from 1 to 1"),
        ({"slice_number": None}, "no data is named"),
        ({"data_dir": "nowhere"}, "perjoule data capriccio"),
        ({"max_len": 513}, "at most 512 tokens"),
        ({"target_metric": 84.0}, "--target_metric is 84.0"),
        ({"device": "ipu"}, "at least 2 x 4 - 1 = 7"),
        ({"power_limit": 200.0}, "a power limit is for GPUs"),
    ],
)
def test_bad_input_names_its_remedy(inputs, changes, words):
    with pytest.raises(InputError, match=words):
        workload(inputs, **changes)


def test_weights_under_other_names_and_labels_of_another_kind_are_refused(inputs, tmp_path):
    weights = tiny_bert(tmp_path / "model") / "model.safetensors"
    save_file({f"_orig_mod.{name}": value for name, value in load_file(weights).items()}, weights, {"format": "pt"})
    spec, data = workload({**inputs, "model_name_or_path": str(weights.parent)})
    with pytest.raises(InputError, match=r"lacks \d+ of its weights"):
        data.replica(spec, CPU, 1)
    held_out = tiny_slices(tmp_path / "data", 1) / "1_val.json"
    held_out.write_text(held_out.read_text().replace('"label": 4', '"label": 1'))
    with pytest.raises(InputError, match="a label that training lacks, such as '1'"):
        workload(inputs, data_dir=str(held_out.parent))


def test_pickled_weights_and_a_missing_tokenizer_are_refused(inputs, tmp_path):
    pickled, mute = tiny_bert(tmp_path / "a"), tiny_bert(tmp_path / "b")
    (pickled / "model.safetensors").rename(pickled / "pytorch_model.bin")
    (mute / "vocab.txt").unlink()
    spec, _ = workload(inputs)
    for folder, words in ((pickled, "pickles"), (mute, "tokenizer")):
        with pytest.raises(InputError, match=words):
            FineTuneTask(replace(spec, model_name_or_path=str(folder)))
