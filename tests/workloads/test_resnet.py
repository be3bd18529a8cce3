"""ResNet-50 on synthetic images."""

from dataclasses import replace

import pytest
import torch
from pytest import approx
from support.commands import ROOT, gloo_ranks, losses, read_json, script_ranks
from torch.utils.flop_counter import FlopCounterMode

from perjoule.core.errors import InputError
from perjoule.workloads import find
from perjoule.workloads.resnet.spec import SHAPES, ResNetSpec
from perjoule.workloads.resnet.task import ImageClassifier, ResNetTask

CPU = torch.device("cpu")
TINY = ResNetSpec(model="tiny", device="cpu", precision="fp32", batch_size=4, learning_rate=0.01)


def test_it_is_resnet_50_in_version_1_5():
    """Version 1 strides in the first convolution of a block, and has 3.86 billion multiply-adds."""
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        model = ImageClassifier(SHAPES["50"], torch.channels_last)
        model(torch.empty(2, 224, 224, 3, dtype=torch.uint8), torch.zeros(2, dtype=torch.long))
    assert sum(parameter.numel() for parameter in model.parameters()) == 25_557_032
    assert counter.get_total_flops() / 2 / 2 == approx(4.09e9, rel=0.002)


def plain_losses(steps, micro_batches):
    """Plain PyTorch on the same images, with batch norm over each micro batch."""
    torch.manual_seed(TINY.seed)
    model, task, found = ImageClassifier(TINY.shape, torch.contiguous_format), ResNetTask(TINY), []
    optimizer = torch.optim.AdamW(model.parameters(), TINY.learning_rate, eps=1e-6, weight_decay=0)
    for step in range(steps):
        parts = [model(*task.batch(4 * (micro_batches * step + part), 4)) for part in range(micro_batches)]
        loss = sum(parts) / micro_batches
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), TINY.clip_grad)
        optimizer.step()
        optimizer.zero_grad()
        found.append(loss.item())
    return found


@pytest.mark.slow
@pytest.mark.parametrize(("ranks", "accumulation"), [(1, 4), (2, 2)])
def test_the_tuned_step_follows_plain_pytorch(tmp_path, ranks, accumulation):
    flags = "--model tiny --precision fp32 --batch-size 4 --global-batch-size 16 --steps 4 --warmup-steps 0"
    flags += " --learning-rate 0.01 --lr-schedule constant --lr-warmup 0 --weight-decay 0 --out run"
    script_ranks(gloo_ranks(ranks), ROOT / "benchmarks/external.py", "resnet", *flags.split())
    result = read_json("run/result.json")
    assert losses(tmp_path / "run") == approx(plain_losses(4, 4), abs=2e-3)
    assert (result["spec"]["gradient_accumulation"], result["metrics"]["window_images"]) == (accumulation, 64)


def test_in_16_bits_the_gradients_are_those_of_fp32_within_rounding():
    def gradients(**changes):
        spec = replace(TINY, batch_size=16, **changes)
        torch.manual_seed(0)
        task = ResNetTask(spec)
        replica = task.replica(spec, CPU, 1)
        replica.gradients(task.batch(0, 16))
        return torch.cat([gradient.flatten() for gradient in replica.optimizer.gradients()])

    exact, rounded = gradients(implementation="reference"), gradients(precision="bf16")
    assert 0.95 < torch.cosine_similarity(exact, rounded, 0) < 1


def test_an_image_comes_back_with_another_label():
    (images, labels), (again, others) = (ResNetTask(TINY).batch(first, 100) for first in (0, 251))
    assert torch.equal(images, again) and (labels != others).sum() > 70


@pytest.mark.parametrize(
    ("given", "ranks", "expected"),
    [
        ({}, 4, (128, 1)),
        ({"device": "cpu"}, 1, (8, 1)),
        ({"global_batch_size": 32}, 4, (8, 1)),
        ({"global_batch_size": 2048}, 4, (128, 4)),
        ({"global_batch_size": 600}, 4, (75, 2)),
        ({"global_batch_size": 2048, "gradient_accumulation": 1}, 4, (512, 1)),
        ({"global_batch_size": 2048, "batch_size": 256}, 4, (256, 2)),
    ],
)
def test_the_micro_batch_follows_from_what_is_given(given, ranks, expected):
    spec = find("resnet").resolve(ResNetSpec(**{"device": "cuda", **given}), ranks)
    assert (spec.batch_size, spec.accumulation) == expected


@pytest.mark.parametrize(
    ("given", "words"), [({"device": "ipu"}, "does not run on IPUs"), ({"global_batch_size": 30}, "not a multiple")]
)
def test_what_cannot_run_is_refused(given, words):
    with pytest.raises(InputError, match=words):
        find("resnet").resolve(ResNetSpec(**{"device": "cuda", **given}), 4)
