"""Shapes, configs and precisions as users give them: what is refused, and what tells their runs apart."""

import json
import shlex
from pathlib import Path

import pytest
from support import in_process
from support.commands import losses, perjoule, read_json, train
from support.made_runs import make_run

from perjoule.core.accelerators import GIB, systems
from perjoule.core.errors import InputError
from perjoule.study.tuner.allocation import current_allocation
from perjoule.study.tuner.options import TuneOptions
from perjoule.workloads import find

CONFIG = {"model_type": "llama", "hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
CONFIG.update(num_key_value_heads=2, intermediate_size=96, vocab_size=1000, max_position_embeddings=64)


def resolved(workload, ranks=1, **values):
    return find(workload).resolve(find(workload).spec(**{"device": "cuda", **values}), ranks)


def saved(name="config.json", encoding="utf-8", **changes):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(json.dumps({**CONFIG, **changes}, indent=1), encoding, newline="\r\n")
    return name


@pytest.mark.parametrize(
    ("values", "size", "gflop"),
    [
        ({"model": "800M", "nhidden": 2048, "position_embedding": "learned"}, "800M", 6.255),
        ({"model": "800M", "nheads": 16, "position_embedding": "rotary"}, "2048x16x16-rotary", 6.255),
        ({"position_embedding": "rotary"}, "117M-rotary", 0.854),
        ({"nhidden": 1024, "nlayers": 24, "nheads": 16}, "1024x24x16", 2.423),
    ],
)
def test_only_a_tags_own_shape_bears_its_name(values, size, gflop):
    spec = resolved("gpt2", **values)
    assert (find("gpt2").settings(spec, 1)["model_size"], find("gpt2").model(spec)) == (size, f"GPT-2 {size}")
    assert round(spec.shape.flops_per_token(spec.length) / 1e9, 3) == gflop


@pytest.mark.parametrize(
    ("workload", "values", "words"),
    [
        ("gpt2", {"nhidden": 1000}, "multiple of nheads.*Use nheads 4, 5, 8, 10,"),
        ("gpt2", {"nhidden": 36, "position_embedding": "rotary"}, "must be even.*Use nhidden 48"),
        ("gpt2", {"nlayers": 5, "pipeline_parallel": 2}, "768x5x12 has 5 layers"),
        ("gpt2", {"nhidden": 640, "nheads": 10, "tensor_parallel": 5}, "padded vocabulary.*from 1, 2[.]"),
        ("gpt2", {"nhidden": 24, "precision": "fp8"}, "divide by 16, and the width is 24"),
        ("llama", {"tensor_parallel": 16}, "8 key-value heads.*from 1, 2, 4, 8[.]"),
        ("llama", {"precision": "fp8", "max_len": 100}, "sequence_length is 100"),
        ("llama", {"precision": "fp8", "device": "cpu"}, "CPUs have no fp8"),
        ("llama", {"precision": "fp8", "system": "A100"}, "A100 has no fp8"),
        ("llama", {"precision": "fp8", "system": "MI250", "device": "rocm"}, "MI250 has no fp8"),
        ("llama", {"device": "ipu"}, "does not run on IPUs"),
        ("llama", {"model_config": "typo.json"}, "no file or folder"),
        ("llama", {"model_config": "."}, "has no config.json"),
    ],
)
def test_what_cannot_work_is_refused_with_the_rule(workload, values, words):
    with pytest.raises(InputError, match=words):
        resolved(workload, 80, **values)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"model_type": "mixtral", "num_local_experts": 8}, "mixture of experts .num_local_experts is 8"),
        ({"model_type": "gemma2"}, "model_type 'gemma2'"),
        ({"model_type": "mistral", "sliding_window": 32}, "sliding window.*at most 32"),
        ({"model_type": "qwen2", "use_sliding_window": True, "max_window_layers": 1, "sliding_window": 8}, "sliding"),
        ({"rope_scaling": {"type": "longrope"}}, "longrope"),
        ({"hidden_act": "gelu"}, "hidden_act"),
        ({"quantization_config": {"bits": 4}}, "quantised"),
        ({"architectures": ["LlamaForSequenceClassification"]}, "architectures"),
        ({"hidden_size": "64"}, '"64" as its hidden_size'),
        ({"hidden_size": 64.5}, "64.5 as its hidden_size. Give a whole number"),
        ({"vocab_size": None}, "no vocab_size"),
        ({"num_key_value_heads": 3}, "no multiple"),
        ({"tie_word_embeddings": "false"}, "true or false"),
    ],
)
def test_a_config_that_would_not_be_computed_faithfully_is_refused_by_name(changes, words):
    with pytest.raises(InputError, match=words):
        resolved("llama", model_config=saved(**changes))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_is_a_file_or_a_folder_in_any_encoding(encoding):
    for given in (saved("mine.json", encoding, hidden_size=64.0), saved("mine/config.json", encoding), "mine"):
        settings = find("llama").settings(resolved("llama", model_config=given), 1)
        # 2 x 64 x 1000 in the tables, 2 x (64 x (128 + 64 + 3 x 96) + 128) in the layers, and the last norm.
        assert [settings[key] for key in ("model", "model_size", "sequence_length")] == ["mine", "0.19M", 64]


@pytest.mark.parametrize(
    ("workload", "one", "other", "word"),
    [
        ("gpt2", {"model": "800M"}, {"model": "800M", "nheads": 16}, "2048x16x16"),
        ("gpt2", {}, {"position_embedding": "rotary"}, "117M-rotary"),
        ("llama", {}, {"precision": "fp8"}, "fp8"),
        ("llama", {"model_config": "a.json"}, {"model_config": "b.json"}, "num_attention_heads"),
    ],
)
def test_runs_of_other_shapes_configs_or_precisions_are_kept_apart(workload, one, other, word):
    saved("a.json"), saved("b.json", num_attention_heads=8, num_key_value_heads=4)  # with as many parameters
    first, second = (make_run(Path("runs", n), workload=workload, **v) for n, v in (("a", one), ("b", other)))
    assert first["settings"] != second["settings"]
    assert word in in_process.refusal("compare", "runs/a", "runs/b")
    in_process.perjoule("report", "runs", "--out", "summary.json")
    assert [setting["n"] for setting in read_json("summary.json")["settings"]] == [1, 1]


@pytest.mark.parametrize(
    ("workload", "values", "words"),
    [
        (
            "llama",
            {"model_config": "config.json"},
            "llama --site local --tag 1B CPU synthetic model_config=config.json",
        ),
        ("gpt2", {"nlayers": 2}, "gpt2 --site local --tag 117M CPU synthetic nhidden=768 nlayers=2 nheads=12"),
    ],
)
def test_the_tuner_searches_the_models_own_layouts_and_its_command_names_the_model(workload, values, words):
    saved()
    asked = find(workload).spec(device="cpu", global_batch_size=4, **values)
    spec, allocation = current_allocation(asked, 4, "local", Path("tuning").absolute())
    space = TuneOptions().search(spec, {}, 4, 4, None).space
    degrees = {(1, 1), (1, 2), (2, 1), (2, 2), *[(4, 1)] * (workload == "gpt2")}  # the config has 2 key-value heads
    assert ({family.degrees for family in space.families}, space.recomputed) == (degrees, [0, 1, 2])
    command = shlex.split(allocation.command(space.spec(space.families[-1])))
    assert [word for word in command if word in words.split()] == words.split()
    assert not [word for word in command if word.startswith("architecture")]


@pytest.mark.slow
def test_the_layout_of_each_llama_tag_fits_80_gb():
    tags = ("--tag", "H100", "synthetic")
    # `submit` is anything but sbatch here, so the jobs are planned as for a cluster and then refused.
    perjoule("run", "llama", "--site", "slurm", *tags, "-p", "submit=false", "llm_model_size=1B,8B,70B", code=1)
    jobs = [read_json(path) for path in sorted(Path().glob("*_run/*/*_benchmark/work/job.json"))]
    assert [job["world"] for job in jobs] == [4, 8, 64]
    for job in jobs:
        spec = find("llama").spec.from_dict(job["spec"])
        assert (spec.length, spec.global_batch_size) == (8192, 32)
        assert find("llama").memory(spec, job["world"]).peak < 0.9 * systems()["H100"].memory_gib * GIB


@pytest.mark.slow
def test_70b_recomputes_no_more_layers_than_memory_demands():
    def jobs(system, *words):
        tags = ("--tag", "70B", system, "synthetic", "--out", system)
        perjoule("run", "llama", "--site", "slurm", *tags, "-p", "submit=false", *words, code=1)
        records = map(read_json, sorted(Path(system).glob("*/*_benchmark/work/job.json")))
        return [(find("llama").spec.from_dict(job["spec"]), job["world"]) for job in records]

    assert [spec.recompute_layers for spec, _ in jobs("H100", "nodes=16,32")] == [0, 0]
    assert [spec.recompute_layers for spec, _ in jobs("H200", "recompute_layers=7")] == [7]
    (spec, ranks), (larger, _) = jobs("MI250", "nodes=8,16")
    assert 0 < spec.recompute_layers == larger.recompute_layers < 80
    assert 0.9 < find("llama").memory(spec, ranks).needed / GIB / systems()["MI250"].memory_gib < 0.97


@pytest.mark.slow
def test_a_rotary_shape_on_ipus_follows_the_cpus_loss(ipus, tmp_path):
    flags = "--nhidden 16 --nlayers 3 --nheads 2 --position-embedding rotary --max-len 8 --gradient-accumulation 9"
    flags += " --steps 3 --warmup-steps 0 --learning-rate 0.03 --precision fp32"
    for device in ("cpu", "ipu"):
        train(tmp_path / device, *flags.split(), "--device", device, env=ipus)
    assert losses(tmp_path / "ipu") == pytest.approx(losses(tmp_path / "cpu"), abs=1e-4)
