"""GPT-2 against transformers, and the tuned step against the reference."""

from dataclasses import replace

import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from torch.utils.flop_counter import FlopCounterMode

from perjoule.core.workload import Measured
from perjoule.data.vocabulary import VOCABULARY
from perjoule.results.metrics import common_figures
from perjoule.train.kernels import head
from perjoule.train.schedule import Schedule
from perjoule.workloads import find
from perjoule.workloads.decoder.build import whole_model
from perjoule.workloads.decoder.model import Decoder, Head
from perjoule.workloads.decoder.shapes import SHAPES
from perjoule.workloads.decoder.spec import Gpt2Spec
from perjoule.workloads.decoder.task import build_replica

CPU, PADDED_VOCABULARY = torch.device("cpu"), 50304
THEIR_NAMES = {
    "tokens": "wte",
    "positions": "wpe",
    "final_norm": "ln_f",
    "blocks": "h",
    "attention_norm": "ln_1",
    "qkv": "attn.c_attn",
    "attention_out": "attn.c_proj",
    "mlp_norm": "ln_2",
    "mlp_in": "mlp.c_fc",
    "mlp_out": "mlp.c_proj",
}


def spec_of(**values):
    return find("gpt2").resolve(Gpt2Spec(**{"model": "tiny", "device": "cpu", "precision": "fp32", **values}), 1)


def batch(rows, length):
    tokens = torch.randint(VOCABULARY, (rows, length + 1), generator=torch.Generator().manual_seed(1))
    return tokens[:, :-1].contiguous(), tokens[:, 1:].contiguous()


def as_theirs(name, tensor, heads):
    if "qkv" in name:
        tensor = tensor.unflatten(0, (heads, 3, -1)).transpose(0, 1).flatten(0, 2)
    if name == "tokens.weight":
        tensor = tensor[:VOCABULARY]
    if name.startswith("blocks") and tensor.dim() == 2:
        tensor = tensor.t()
    return ".".join(THEIR_NAMES.get(part, part) for part in name.split(".")), tensor


@pytest.mark.slow
@pytest.mark.parametrize("size", ["tiny", "117M"])
def test_logits_loss_and_gradients_match_transformers(size):
    shape, (inputs, targets) = SHAPES[size], batch(2, 24)
    ours = whole_model(spec_of(model=size, max_len=24))
    with torch.no_grad():
        for parameter in ours.parameters():  # biases start at 0 and norms at 1, which would hide a mix-up
            parameter += 0.02 * torch.randn(parameter.shape, generator=torch.Generator().manual_seed(2))
    sizes = {"n_embd": shape.width, "n_layer": shape.layers, "n_head": shape.heads, "n_positions": 24}
    theirs = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes)).eval()
    theirs.transformer.load_state_dict(dict(as_theirs(n, p, shape.heads) for n, p in ours.named_parameters()))

    their_logits = theirs(inputs).logits
    their_loss = torch.nn.functional.cross_entropy(their_logits.flatten(0, 1), targets.flatten())
    loss = ours(inputs, targets)
    (loss + their_loss).backward()
    torch.testing.assert_close(ours.head.logits(ours(inputs), ours.tokens.weight), their_logits, atol=1e-4, rtol=1e-4)
    assert loss.item() == approx(their_loss.item(), abs=1e-5)
    for name, parameter in ours.named_parameters():
        their_name, gradient = as_theirs(name, parameter.grad, shape.heads)
        torch.testing.assert_close(gradient, theirs.transformer.get_parameter(their_name).grad, atol=1e-5, rtol=1e-3)
    assert not ours.tokens.weight.grad[VOCABULARY:].any()
    assert shape.parameters(24) == theirs.num_parameters()


@pytest.mark.slow
@pytest.mark.parametrize("size", SHAPES)
def test_the_flop_formula_agrees_with_counting(size):
    shape = SHAPES[size]
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        tokens = torch.zeros(1, shape.length, dtype=torch.long)
        Decoder(shape, shape.length)(tokens, tokens).backward()
    padding = 6 * (PADDED_VOCABULARY - VOCABULARY) * shape.width
    assert counter.get_total_flops() / shape.length - padding == shape.flops_per_token(shape.length)


def gradients(spec, data):
    replica = build_replica(spec, CPU, 1)
    loss = replica.gradients(data).item()
    return loss, dict(zip(dict(replica.model.named_parameters()), replica.optimizer.gradients(), strict=True))


# 300 rows end in a part of an attention block, and 4 x 300 in a part of the head's chunk.
@pytest.mark.slow
@pytest.mark.parametrize(
    ("size", "length", "rows", "accumulation"), [("tiny", 300, 4, 1), ("tiny", 8, 1, 64), ("117M", 32, 1, 1)]
)
def test_tuned_gradients_are_the_references_within_rounding(size, length, rows, accumulation):
    exact_spec = spec_of(model=size, max_len=length, batch_size=rows, gradient_accumulation=accumulation)
    data = batch(rows * accumulation, length)
    exact_loss, exact = gradients(replace(exact_spec, implementation="reference"), data)

    def errors(**changes):
        loss, found = gradients(replace(exact_spec, **changes), data)
        return abs(loss - exact_loss), {n: ((found[n].float() - g).norm() / g.norm()).item() for n, g in exact.items()}

    loss_error, tuned = errors()
    assert loss_error < 1e-5 and max(tuned.values()) < 1e-4
    loss_error, tuned = errors(precision="bf16")
    # Rounding alone costs 2^-9 at each of some hundred operations in a row.
    assert loss_error < 0.01 and max(tuned.values()) < 0.03


def test_the_gpus_form_of_the_head_has_the_same_loss_and_gradient():
    generator = torch.Generator().manual_seed(3)
    hidden = torch.randn(1, 5, 16, generator=generator) * 20  # some probabilities underflow
    weight, targets = torch.randn(PADDED_VOCABULARY, 16, generator=generator), batch(1, 5)[1]
    scores = (hidden[0] @ weight.t()).requires_grad_()
    expected = torch.nn.functional.cross_entropy(scores[:, :VOCABULARY], targets[0], reduction="sum")
    expected.backward()
    for convert in (head.to_gradient, torch.compile(head.to_gradient, backend="aot_eager")):
        converted = scores.detach().clone()
        assert convert(converted, targets[0], converted[range(5), targets[0]], VOCABULARY).item() == approx(
            expected.item()
        )
        torch.testing.assert_close(converted, scores.grad)
    assert head.ChunkedHead(CPU, VOCABULARY)(hidden, weight, targets).item() == approx(
        Head(VOCABULARY)(hidden, weight, targets).item()
    )


@pytest.mark.slow
@pytest.mark.parametrize("clip", [0.0, 0.1])
def test_an_update_is_torchs_clipping_and_adamw(clip):
    spec, data = spec_of(max_len=8, batch_size=2, gradient_accumulation=2, clip_grad=clip), batch(4, 8)
    replica, plain = build_replica(spec, CPU, 1), whole_model(spec)
    groups = [{"params": [p], "weight_decay": 0.01 * (p.dim() > 1)} for p in plain.parameters()]
    optimizer = torch.optim.AdamW(groups, lr=0.01, eps=1e-6)
    for _ in range(3):
        replica.gradients(data)
        replica.optimizer.step(0.01)
        plain(*data).backward()
        torch.nn.utils.clip_grad_norm_(plain.parameters(), clip or float("inf"))
        optimizer.step()
        optimizer.zero_grad()
    torch.testing.assert_close(replica.model.state_dict(), plain.state_dict(), atol=2e-4, rtol=0)


@pytest.mark.slow
def test_an_fp16_overflow_skips_the_update_and_lowers_the_scale():
    """The command line keeps fp16 to accelerators, but its arithmetic runs anywhere."""
    replica = build_replica(replace(spec_of(max_len=8, loss_scaling=2.0**20), precision="fp16"), CPU, 1)
    start, changed = replica.model.final_norm.bias.clone(), []
    for _ in range(12):
        loss = replica.gradients(batch(1, 8))
        replica.optimizer.step(0.01)
        changed.append(not torch.equal(replica.model.final_norm.bias, start))
    assert not changed[0] and changed[-1] and loss.item() < 10.5
    assert replica.optimizer.scaled(torch.ones(())).item() == 2.0**20 / 2 ** changed.count(False)


@given(st.integers(1, 500), st.integers(0, 5), st.floats(0, 1))
def test_the_rate_rises_to_its_peak_and_then_falls(steps, warmup_steps, share):
    schedule = Schedule(Gpt2Spec(steps=steps, warmup_steps=warmup_steps, lr_warmup=share, learning_rate=1.0), 1)
    rates = [schedule.learning_rate(step) for step in range(steps + warmup_steps)]
    top = rates.index(max(rates))
    assert all(0 < rate <= 1 for rate in rates)
    assert rates[: top + 1] == sorted(rates[: top + 1]) and rates[top:] == sorted(rates[top:], reverse=True)
    assert rates[-1] == approx(0.1 if top < len(rates) - 1 or not share else 1)


def test_caramls_pod4_run_comes_out_in_tokens():
    spec = find("gpt2").resolve(
        Gpt2Spec(device="ipu", precision="fp16", gradient_accumulation=512, device_iterations=4), 1
    )
    gpt2, record = find("gpt2"), {"window": {"steps": 1, "seconds": 11.17}, "losses": [1.0]}
    figures = common_figures(gpt2, spec, [record], None)
    figures.update(gpt2.figures(spec, Measured(figures, 1, record, 250, lambda phases: None)))
    assert spec.global_batch_size == 2048
    assert figures["samples_per_second"] == approx(183.3, abs=0.1)
    assert figures["tokens_per_second"] == approx(187_700, rel=1e-3)
    assert figures["mfu_percent"] == approx(100 * 187_749 * 854.4e6 / 4 / 250e12, rel=1e-3)
