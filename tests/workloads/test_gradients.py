"""Every parameter learns: in every layout as GPUs run it, and by each run's own check before its window."""

import json

import pytest
import torch
from support.bert import tiny_bert, tiny_slices
from support.commands import ROOT, gloo_ranks, read_json, script_ranks

from perjoule.core.errors import RunFailure
from perjoule.core.ranks import Rank
from perjoule.train import optimizer
from perjoule.train.backends.pytorch import TorchBackend
from perjoule.workloads import find
from perjoule.workloads.decoder.spec import Gpt2Spec

TENSOR, PIPELINE = {"tensor_parallel": 2}, {"pipeline_parallel": 2}
WHOLE_LAYERS = [
    ("llama", {}),
    ("gpt2", {"sharding_stage": 1}),
    ("qwen", {"sharding_stage": 2}),
    ("llama", {"sharding_stage": 3, "precision": "fp16"}),
    ("llama", PIPELINE),
    ("gpt2", PIPELINE),
]
# The first block meets the split embedding, so it is tried both recomputed and not.
SPLIT_LAYERS = [("llama", {**TENSOR, "recompute_layers": 0}), ("gpt2", TENSOR), ("qwen", TENSOR)]
COMBINED = [
    ("llama", {**TENSOR, "sharding_stage": 3}),
    ("gpt2", {**TENSOR, **PIPELINE, "sharding_stage": 1}),
    ("llama", {**PIPELINE, "sharding_stage": 2}),
]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ranks", "backend", "cases"),
    [
        (2, "aot_eager", WHOLE_LAYERS),
        (2, "aot_eager", SPLIT_LAYERS),
        (4, "aot_eager", COMBINED),
        (2, "inductor", SPLIT_LAYERS[:1]),
    ],
    ids=["whole layers", "split layers", "combined", "generated code"],
)
def test_compiled_16_bit_layouts_with_recomputation_have_the_plain_gradients(ranks, backend, cases):
    ended = script_ranks(gloo_ranks(ranks), ROOT / "tests/support/gradients.py", backend, json.dumps(cases))
    for done in ended:
        for case, found in zip(cases, json.loads(done.stdout.splitlines()[-1]), strict=True):
            assert (found["fast_paths"], found["fast_paths_lost"]) == (["compile"], {}), case
            assert len(found["errors"]) > 10
            assert {name: error for name, error in found["errors"].items() if not error < 0.04} == {}, case


# The fault that torch's split embedding had: its output passes no gradient back.
DEAF_EMBEDDING = """
import sys
from perjoule.cli.train import main
from perjoule.workloads.decoder import parallel, task

def deaf(spec, device, ranks, build=task.build_replica):
    replica = build(spec, device, ranks)
    if replica.model.first:
        replica.model.tokens.register_forward_hook(lambda _, __, found: found.detach() + 0 * found)
    return replica

task.build_replica = deaf
sys.exit(main("llama"))
"""


@pytest.mark.slow
@pytest.mark.parametrize(("ranks", "layout"), [(1, ""), (2, "--tensor-parallel 2"), (2, "--sharding-stage 3")])
def test_a_planted_zero_gradient_fails_the_run_before_its_first_step(tmp_path, ranks, layout):
    (tmp_path / "deaf.py").write_text(DEAF_EMBEDDING)
    flags = ("--model", "tiny", "--max-len", 8, "--steps", 3, "--out", "run", *layout.split())
    ended = script_ranks(gloo_ranks(ranks), tmp_path / "deaf.py", *flags, code=1)
    result = read_json("run/result.json")
    assert result["status"] == "failed" and "tokens.weight got no gradient" in result["reason"]
    assert "step 1" not in ended[0].stdout and not result["metrics"]


def proved(name, change=lambda model: None, **values):
    workload = find(name)
    spec = workload.resolve(workload.spec(device="cpu", **values), 1)
    task, backend = workload.build(spec), TorchBackend(spec, Rank(0, 1, 0, "here"), False, None)
    task.start(backend)
    change(backend._replica.model)
    task.compile()
    return task


def test_the_check_leaves_the_training_as_it_was():
    values = {"model": "tiny", "nlayers": 2, "max_len": 8, "dropout": 0.1, "gradient_accumulation": 2}
    checked = proved("gpt2", **values)
    losses = [checked.step(index).item() for index in range(2)]
    unchecked = find("gpt2").build(checked.spec)
    unchecked.start(TorchBackend(checked.spec, Rank(0, 1, 0, "here"), False, None))
    assert [unchecked.step(index).item() for index in range(2)] == losses


@pytest.mark.parametrize("passed_on", [lambda found: found.detach() + 0 * found, lambda found: found.detach()])
def test_a_tied_head_does_not_hide_a_look_up_that_gets_no_gradient(passed_on):
    def deafen(model):
        model.tokens.register_forward_hook(lambda _, __, found: passed_on(found))

    with pytest.raises(RunFailure, match=r"the look-up in tokens\.weight got no gradient"):
        proved("gpt2", deafen, model="tiny", nlayers=1, max_len=8, position_embedding="rotary")


@pytest.mark.parametrize("part", ["key.bias", "key.weight"])
def test_of_berts_parameters_only_a_keys_bias_may_have_no_gradient(tmp_path, part):
    def silence(model):
        for name, parameter in model.named_parameters():
            if name.endswith(part):
                parameter.register_hook(torch.zeros_like)

    model, data = tiny_bert(tmp_path / "model"), tiny_slices(tmp_path / "data", 1, 100)
    values = {"model_name_or_path": str(model), "data_dir": str(data), "slice_number": 1, "batch_size": 4}
    if part == "key.bias":
        assert proved("capriccio", silence, **values).step(0) > 0
    else:
        with pytest.raises(RunFailure, match=r"key\.weight.* got no gradient"):
            proved("capriccio", silence, **values)


@pytest.mark.parametrize("copies", [None, [1, 1]], ids=["whole", "sharded"])
def test_no_norm_is_taken_of_more_elements_than_32_bits_count(monkeypatch, copies):
    sizes, norm = [], torch._foreach_norm
    monkeypatch.setattr(optimizer, "is_gpu", lambda device: True)
    monkeypatch.setattr(torch.distributed, "all_reduce", lambda total: None)
    monkeypatch.setattr(torch, "_foreach_norm", lambda parts: sizes.extend(map(torch.numel, parts)) or norm(parts))
    monkeypatch.setattr(optimizer, "adamw", lambda *_, **__: None)
    parameters = [torch.nn.Parameter(torch.empty(size, device="meta")) for size in ((2**17, 2**15), (8,))]
    optimizer.Optimizer(parameters, Gpt2Spec(precision="fp32"), copies=copies).step(0.1)
    assert sum(sizes) == 2**32 + 8 and max(sizes) < 2**31
