"""The optimiser's flat buffers: few operations, any module, and the exchange during the backward pass."""

import copy

import pytest
import torch
from torch import distributed, nn
from torch.testing._internal.distributed.fake_pg import FakeStore
from torch.utils._python_dispatch import TorchDispatchMode

from perjoule.core.spec import Spec
from perjoule.train import optimizer, replica
from perjoule.train.replica import DTYPES, DataParallelReplica, Replica
from perjoule.workloads.decoder.build import meta_init
from perjoule.workloads.decoder.spec import Gpt2Spec

CPU = torch.device("cpu")


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.seen.append(function.overloadpacket.__name__)
        if self.seen[-1] == "_foreach_add_" and isinstance(args[1], list):
            small = sum(tensor.numel() < 2**19 for tensor in args[0])
            assert args[0][0].dtype == args[1][0].dtype or small <= 1, "a GPU would launch a kernel for each vector"
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize("accumulation", [1, 4])
@pytest.mark.parametrize("precision", DTYPES)
def test_with_a_gpus_settings_gpt2_takes_few_operations(monkeypatch, precision, accumulation):
    monkeypatch.setattr(optimizer, "is_gpu", lambda device: True)
    spec = Gpt2Spec(precision=precision, gradient_accumulation=accumulation, implementation="reference")
    parameters = list(meta_init(spec, CPU).parameters())
    assert len(parameters) == 148
    tested = optimizer.Optimizer(parameters, spec, DTYPES[precision])
    for parameter in parameters:
        parameter.grad = torch.empty_like(parameter)
    with Operations() as summing:
        tested.collect()
    with Operations() as update:
        tested.step(0.001)
    assert 1 <= len(summing.seen) <= 10, summing.seen
    assert "_fused_adamw_" in update.seen and len(update.seen) <= 30, update.seen


class Odd(nn.Module):
    """Channels-last weights, batch norm, a scalar, a shared weight, sizes that need gaps, and an unused weight."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.norm = nn.Conv2d(3, 5, 3, bias=False), nn.BatchNorm2d(5, track_running_stats=False)
        self.twice, self.unused = nn.Linear(5, 5), nn.Linear(3, 3)
        self.last, self.gain = nn.Linear(5, 7), nn.Parameter(torch.tensor(1.5))
        self.to(memory_format=torch.channels_last)

    def forward(self, images):
        features = self.norm(self.first(images.to(self.gain.dtype))).relu().mean((2, 3))
        return (self.gain * self.last(self.twice(self.twice(features).tanh()))).float().square().mean()


IMAGES = torch.randn(6, 3, 5, 5, generator=torch.Generator().manual_seed(1))


@pytest.mark.parametrize("accumulation", [1, 3])
@pytest.mark.parametrize("gpu", [False, True])
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("bf16", 0.2)])
def test_any_module_gets_torchs_update(monkeypatch, gpu, accumulation, precision, tolerance):
    monkeypatch.setattr(optimizer, "is_gpu", lambda device: gpu)
    monkeypatch.setattr(optimizer, "_CACHED_ELEMENTS", 30)
    plain = Odd()
    spec = Spec(precision=precision, gradient_accumulation=accumulation, clip_grad=0.1, weight_decay=2.0)
    tested = Replica(copy.deepcopy(plain), spec, CPU)
    groups = [{"params": [p], "weight_decay": 2.0 * (p.dim() > 1)} for p in plain.parameters()]
    theirs = torch.optim.AdamW(groups, lr=0.01, eps=1e-6)
    for _ in range(4):
        tested.gradients([IMAGES])
        tested.optimizer.step(0.01)
        for parameter in plain.parameters():
            parameter.grad = torch.zeros_like(parameter)
        for images in IMAGES.chunk(accumulation):
            (plain(images) / accumulation).backward()
        nn.utils.clip_grad_norm_(plain.parameters(), 0.1)
        theirs.step()
    for found, expected in zip(tested.model.parameters(), plain.parameters(), strict=True):
        assert found.stride() == expected.stride() and found.data_ptr() % 16 == 0
    found, expected, start = (torch.cat([p.flatten() for p in m.parameters()]) for m in (tested.model, plain, Odd()))
    assert (found - expected).norm() < tolerance * (expected - start).norm()
    assert len({parameter.untyped_storage().data_ptr() for parameter in tested.model.parameters()}) == 1


@pytest.mark.parametrize("accumulation", [1, 3])
@pytest.mark.parametrize("all_used", [True, False])
def test_buckets_leave_during_the_last_backward_pass(monkeypatch, accumulation, all_used):
    monkeypatch.setattr(replica, "_LEAST_BUCKET", 1)
    spec, model = Spec(precision="fp32", gradient_accumulation=accumulation), Odd()
    model.unused.requires_grad_(not all_used)
    alone = Replica(copy.deepcopy(model), spec, CPU)
    alone.gradients([IMAGES])
    distributed.init_process_group("fake", rank=0, world_size=2, store=FakeStore())
    try:
        tested = DataParallelReplica(model, spec, CPU)
        for _ in range(2):
            tested.optimizer.discard_gradients()
            with Operations() as operations:
                tested.gradients([IMAGES])
    finally:
        distributed.destroy_process_group()
    order = [name for name in operations.seen if name in ("allreduce_", "convolution_backward")]
    if all_used:
        assert order == ["convolution_backward"] * (accumulation - 1) + [
            "allreduce_",
            "convolution_backward",
            "allreduce_",
        ]
    # The make-believe partner adds nothing, so the mean is half of this rank's own.
    torch.testing.assert_close([2 * part for part in tested.optimizer.gradients()], alone.optimizer.gradients())
