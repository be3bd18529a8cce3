"""The Llama families against transformers, their tuned step against the reference, and fp8."""

import json
import math
from dataclasses import replace

import pytest
import torch
import transformers
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError
from pytest import approx
from support.llamas import LAYERS, LLAMA_3, QWEN, SIZES, TINY, losses_of
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode
from transformers.initialization import no_init_weights

from perjoule.core.workload import Measured
from perjoule.workloads import find
from perjoule.workloads.decoder.build import whole_model
from perjoule.workloads.decoder.hf_config import architecture_of, shape_of
from perjoule.workloads.decoder.model import Decoder
from perjoule.workloads.decoder.shapes import LLAMAS
from perjoule.workloads.decoder.spec import Gpt2Spec, LlamaSpec
from perjoule.workloads.decoder.task import build_replica

CPU, LLAMA = torch.device("cpu"), find("llama")
YARN = {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 16}
VARIANTS = {
    "llama 3": {"model_type": "llama", "rope_scaling": {**LLAMA_3, "original_max_position_embeddings": 128}},
    "llama, biased": {"model_type": "llama", "attention_bias": True, "mlp_bias": True, "num_key_value_heads": None},
    "llama, linear": {"model_type": "llama", "rope_scaling": {"type": "linear", "factor": 3}, "pad_token_id": 0},
    "llama, dynamic": {
        "model_type": "llama",
        "max_position_embeddings": 8,
        "rope_scaling": {"type": "dynamic", "factor": 2.0},
    },
    "mistral": {"model_type": "mistral", "head_dim": 12, "num_key_value_heads": 1, "sliding_window": 24},
    "qwen2": {"model_type": "qwen2", "sliding_window": 4, "tie_word_embeddings": True, "rope_scaling": YARN},
    "qwen3": {**QWEN, "rope_theta": 1e6, "rms_norm_eps": 1e-3},
}
THEIR_NAMES = {
    "tokens": "model.embed_tokens",
    "unembedding": "lm_head",
    "final_norm": "model.norm",
    "blocks": "model.layers",
    "attention_norm": "input_layernorm",
    "query_norm": "self_attn.q_norm",
    "key_norm": "self_attn.k_norm",
    "attention_out": "self_attn.o_proj",
    "mlp_norm": "post_attention_layernorm",
    "mlp_gate": "mlp.gate_proj",
    "mlp_in": "mlp.up_proj",
    "mlp_out": "mlp.down_proj",
}


def spec_of(**values):
    return LLAMA.resolve(LlamaSpec(**{"model": "tiny", "device": "cpu", "precision": "fp32", **values}), 1)


def batch(spec, rows):
    generator = torch.Generator().manual_seed(1)
    tokens = torch.randint(spec.shape.vocabulary, (rows, spec.length + 1), generator=generator)
    tokens[0, 3] = spec.shape.padding_token or 0
    return tokens[:, :-1].contiguous(), tokens[:, 1:].contiguous()


def as_theirs(tensors, shape):
    found = {}
    for name, tensor in tensors.items():
        name = ".".join(THEIR_NAMES.get(part, part) for part in name.split("."))
        if "qkv" in name:
            parts = tensor.unflatten(0, (shape.kv_heads, -1, shape.head_width))
            for letter, part in zip("qkv", (parts[:, :-2], parts[:, -2:-1], parts[:, -1:]), strict=True):
                found[name.replace("qkv", f"self_attn.{letter}_proj")] = part.flatten(0, 2)
        else:
            found[name] = tensor[: shape.vocabulary] if "embed" in name or "lm_head" in name else tensor
    return found


def check_against_transformers(spec, config):
    ours, (inputs, targets) = whole_model(spec), batch(spec, 2)
    with no_init_weights():  # they are overwritten
        theirs = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32)
    theirs.tie_weights()
    with torch.no_grad():
        generator = torch.Generator().manual_seed(2)
        for parameter in ours.parameters():  # biases start at 0, and small weights would hide the positions
            if parameter.dim() == 1 or spec.shape.width < 100:
                parameter += 0.1 * torch.randn(parameter.shape, generator=generator)
        weights = as_theirs(dict(ours.named_parameters()), spec.shape)
        for name, parameter in theirs.named_parameters():
            parameter.copy_(weights.pop(name))
    assert not weights and spec.shape.parameters(spec.length) == theirs.num_parameters()

    their_logits = theirs(inputs).logits
    torch.nn.functional.cross_entropy(their_logits.flatten(0, 1), targets.flatten()).backward()
    hidden = ours(inputs)
    ours.head(hidden, ours.head_weight, targets).backward()
    torch.testing.assert_close(ours.head.logits(hidden, ours.head_weight), their_logits, atol=2e-4, rtol=1e-4)
    gradients = as_theirs({name: parameter.grad for name, parameter in ours.named_parameters()}, spec.shape)
    for name, parameter in theirs.named_parameters():
        assert (gradients[name] - parameter.grad).norm() <= 1e-4 * parameter.grad.norm() + 1e-7, name


@pytest.mark.parametrize("variant", VARIANTS)
def test_logits_and_gradients_of_each_family_match_transformers(tmp_path, variant):
    (tmp_path / "config.json").write_text(json.dumps({**SIZES, **VARIANTS[variant]}))
    spec, config = spec_of(model_config=str(tmp_path), max_len=24), transformers.AutoConfig.from_pretrained(tmp_path)
    check_against_transformers(spec, config)
    config.save_pretrained(tmp_path / "again")
    assert spec_of(model_config=str(tmp_path / "again"), max_len=24).architecture == spec.architecture


@pytest.mark.slow
def test_a_config_from_the_hub_matches_transformers():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    try:
        config = transformers.AutoConfig.from_pretrained(name)
    except (OSError, HfHubHTTPError, LocalEntryNotFoundError):
        pytest.skip(f"the hub does not serve {name} here")
    spec = spec_of(model_config=name, max_len=12)
    assert LLAMA.model(spec) == "Llama 135M" and LLAMA.settings(spec, 1)["model"] == "SmolLM2-135M-Instruct"
    check_against_transformers(spec, config)


@pytest.mark.parametrize(
    ("size", "sizes", "factor", "published"),
    [
        ("1B", (2048, 16, 32, 8192), 32.0, 1_235_814_400),
        ("8B", (4096, 32, 32, 14336), 8.0, 8_030_261_248),
        ("70B", (8192, 80, 64, 28672), 8.0, 70_553_706_496),
    ],
)
def test_the_tags_have_the_published_shapes_and_parameter_counts(size, sizes, factor, published):
    config = dict(zip(("hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size"), sizes))  # noqa: B905
    config.update(num_key_value_heads=8, vocab_size=128256, tie_word_embeddings=size == "1B", rms_norm_eps=1e-5)
    config.update(rope_theta=5e5, rope_scaling={**LLAMA_3, "factor": factor, "original_max_position_embeddings": 8192})
    config.update(max_position_embeddings=131072)
    assert shape_of(architecture_of({**config, "model_type": "llama"}, size)) == LLAMAS[size]
    with torch.device("meta"):
        theirs, ours = transformers.LlamaForCausalLM(transformers.LlamaConfig(**config)), Decoder(LLAMAS[size], 8)
    assert LLAMAS[size].parameters(8) == theirs.num_parameters() == published
    assert sum(parameter.numel() for parameter in ours.parameters()) == published


def test_the_llama_that_runs_in_every_layout_is_the_tiny_one_with_fewer_layers():
    assert shape_of(architecture_of(TINY, "tiny")) == replace(LLAMAS["tiny"], layers=LAYERS)


@pytest.mark.parametrize(
    "shape",
    [
        replace(LLAMAS["8B"], layers=2),
        shape_of(architecture_of(QWEN, "qwen")),
        Gpt2Spec(nhidden=96, nlayers=3, nheads=2, position_embedding="rotary").shape,
    ],
    ids=["8B", "qwen3", "rotary GPT-2"],
)
def test_the_flop_formula_of_any_shape_agrees_with_counting(shape):
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        tokens = torch.zeros(1, shape.length, dtype=torch.long)
        Decoder(shape, shape.length)(tokens, tokens).backward()
    padding = 6 * (shape.padded_vocabulary - shape.vocabulary) * shape.width
    assert counter.get_total_flops() / shape.length - padding == shape.flops_per_token(shape.length)


def test_rotary_gpt2_is_transformers_gpt_neox():
    """That is GPT-2 with rotary positions, once its two branches run one after the other."""
    spec = Gpt2Spec(nhidden=32, nlayers=2, nheads=2, position_embedding="rotary", max_len=12)
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 128}
    config = transformers.GPTNeoXConfig(**sizes, hidden_act="gelu_new", use_parallel_residual=False, rotary_pct=1.0)
    ours, theirs = whole_model(spec), transformers.GPTNeoXModel(config).eval()
    names = {"tokens": "embed_in", "final_norm": "final_layer_norm", "blocks": "layers"}
    names.update(qkv="attention.query_key_value", attention_out="attention.dense", mlp_in="mlp.dense_h_to_4h")
    names.update(mlp_out="mlp.dense_4h_to_h", attention_norm="input_layernorm", mlp_norm="post_attention_layernorm")
    with torch.no_grad():
        for name, parameter in ours.named_parameters():
            parameter *= 10 if parameter.dim() > 1 else 1
            theirs.get_parameter(".".join(names.get(p, p) for p in name.split(".")))[: len(parameter)] = parameter
    inputs = batch(spec, 2)[0]
    torch.testing.assert_close(ours(inputs), theirs(inputs).last_hidden_state, atol=1e-4, rtol=1e-4)


def gradients(spec, data):
    replica = build_replica(spec, CPU, 1)
    loss = replica.gradients(data).item()
    return loss, dict(zip(dict(replica.model.named_parameters()), replica.optimizer.gradients(), strict=True))


@pytest.mark.parametrize("variant", ["llama, biased", "mistral", "qwen3"])
def test_the_tuned_gradients_of_a_llama_are_the_references(variant):
    config = {**SIZES, **VARIANTS[variant], "num_hidden_layers": 2, "sliding_window": None}
    spec = spec_of(architecture=architecture_of(config, variant), max_len=150, batch_size=2, gradient_accumulation=2)
    data = batch(spec, 4)
    exact_loss, exact = gradients(replace(spec, implementation="reference"), data)
    for changes, tolerance in (({}, 1e-4), ({"recompute_layers": 1}, 1e-4), ({"precision": "bf16"}, 0.03)):
        loss, found = gradients(replace(spec, **changes), data)
        assert loss == approx(exact_loss, abs=tolerance / 3)
        for name, gradient in exact.items():
            assert (found[name].float() - gradient).norm() < tolerance * gradient.norm(), name


class Casts(TorchDispatchMode):
    """The shapes of the tensors that are cast to 8 bits."""

    def __init__(self):
        super().__init__()
        self.shapes = set()

    def __torch_dispatch__(self, function, types, arguments=(), named=None):
        if "float8" in str((named or {}).get("dtype")):
            self.shapes.add(tuple(sorted(arguments[0].shape)))
        return function(*arguments, **named or {})


def test_fp8_casts_the_blocks_weights_alone_and_trains_like_bf16():
    """The command line keeps fp8 to GPUs that have it. On a CPU torchao emulates its products."""
    architecture = architecture_of({**SIZES, "model_type": "qwen2", "hidden_size": 64}, "qwen")
    spec = spec_of(architecture=architecture, precision="bf16", max_len=16, batch_size=3, learning_rate=0.003)
    data = batch(spec, 3)
    _, plain = gradients(spec, data)
    with Casts() as casts:
        _, found = gradients(replace(spec, precision="fp8"), data)
    assert {(64, 128), (64, 64), (64, 96)} <= casts.shapes and (64, 384) not in casts.shapes
    errors = [((found[name] - g).float().norm() / g.float().norm()).item() for name, g in plain.items()]
    assert 0.02 < max(errors) < 0.3
    assert losses_of(replace(spec, precision="fp8"), 6) == approx(losses_of(spec, 6), rel=0.01)


def test_mfu_in_fp8_is_of_the_fp8_peak_and_says_so():
    def figures(precision, name, peak=989):
        spec = LLAMA.resolve(LlamaSpec(model="8B", device="cuda", precision=precision), 1)
        record = {"losses": [1.0], "device": {"name": name}}
        found = LLAMA.figures(spec, Measured({"tokens_per_second": 13882}, 1, record, peak, lambda phases: None))
        return found["mfu_percent"], LLAMA.notes(spec, found, record)

    flops = 13882 * (6 * (8_030_261_248 - 128256 * 4096 - 65 * 4096) + 12 * 32 * 4096 * 8192)
    mfu, (note,) = figures("fp8", "NVIDIA H100 80GB HBM3")
    assert math.isclose(mfu, 100 * flops / 1979e12) and "fp8 peak" in note
    assert figures("bf16", "NVIDIA H100 80GB HBM3") == (approx(100 * flops / 989e12), [])
    assert figures("fp8", "a GPU that is not listed") == (None, [])
    assert figures("fp8", "NVIDIA H100 80GB HBM3", peak=None) == (None, [])  # as on mixed devices
