"""Every layout is the same training."""

import sys

import pytest
import torch
from conftest import missing
from pytest import approx
from support.commands import BIN, ROOT, TRAINER, losses, perjoule, read_json, run, train, train_ranks
from support.llamas import LAYERS, llama_losses
from torch import distributed
from torch.testing._internal.distributed.fake_pg import FakeStore

from perjoule.core.accelerators import GIB, systems
from perjoule.data.corpus import default_corpus
from perjoule.train.sharding import make_mesh
from perjoule.workloads.decoder.memory import peak_bytes, stage_parameters
from perjoule.workloads.decoder.parallel import lay_out
from perjoule.workloads.decoder.spec import Gpt2Spec
from perjoule.workloads.decoder.task import build_replica

WITH_LLAMAS = ROOT / "tests/support/llamas.py"
# A high rate and tight clipping, so that a wrong gradient or norm shows within ten steps.
WORK = ("--max-len", 16, "--global-batch-size", 8, "--batch-size", 2, "--steps", 10, "--warmup-steps", 0)
WORK += ("--learning-rate", 0.003, "--clip-grad", 0.05, "--nlayers", LAYERS)


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    out, flags = tmp_path_factory.mktemp("alone") / "run", (*WORK, "--input-files", default_corpus()[0])
    result = train(out, *flags, "--precision", "fp32", "--implementation", "reference")
    assert losses(out)[-1] < losses(out)[0] - 0.3
    return flags, losses(out), result["metrics"]["window_tokens"], llama_losses(Gpt2Spec.from_dict(result["spec"]))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ranks", "layout"),
    [
        (1, f"--recompute-layers {LAYERS}"),
        (2, ""),
        (2, "--sharding-stage 1"),
        (2, "--sharding-stage 2"),
        (2, "--sharding-stage 3 --implementation reference"),
        (2, "--tensor-parallel 2 --batch-size 4"),
        (2, "--pipeline-parallel 2"),
        (3, "--pipeline-parallel 3 --batch-size 4"),  # a middle stage, and fewer micro batches than stages
        (4, "--tensor-parallel 2 --pipeline-parallel 2 --recompute-layers 3 --batch-size 4"),
        (4, "--tensor-parallel 2 --sharding-stage 3"),
        (4, "--pipeline-parallel 2 --sharding-stage 2"),
    ],
)
def test_a_layout_follows_the_single_process(alone, tmp_path, ranks, layout):
    flags, expected, tokens, llamas = alone
    result = train_ranks(ranks, tmp_path / "run", *flags, "--precision", "fp32", *layout.split(), trainer=WITH_LLAMAS)
    assert losses(tmp_path / "run") == approx(expected, abs=1e-4)
    assert read_json(tmp_path / "run/llamas.json") == {name: approx(llamas[name], abs=1e-4) for name in llamas}
    assert (result["metrics"]["window_tokens"], result["settings"]["devices"]) == (tokens, ranks)
    assert len(result["energy"]["sensors"]) >= 1 and result["energy"]["complete"]


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["--pipeline-parallel 2 --sharding-stage 1", "--tensor-parallel 2"])
def test_layouts_in_bf16_stay_within_its_rounding(alone, tmp_path, layout):
    flags, expected, _, llamas = alone
    train_ranks(4, tmp_path / "run", *flags, "--precision", "bf16", *layout.split(), trainer=WITH_LLAMAS)
    assert losses(tmp_path / "run") == approx(expected, rel=0.003)
    found = read_json(tmp_path / "run/llamas.json")
    assert found.pop("fp8") == approx(llamas["qwen3"], rel=0.01)
    assert found == {name: approx(llamas[name], rel=0.003) for name in llamas}


@pytest.mark.slow
def test_torchrun_needs_no_further_flags(alone, tmp_path):
    # torchrun listens on every interface, so it gets a network that has only loopback.
    isolated = ("unshare", "--map-root-user", "--net", sys.executable, "-c", LOOPBACK_ONLY)
    if run(*isolated, "true", code=None).returncode:
        missing("network namespaces are not available")
    torchrun = (BIN / "torchrun", "--nproc-per-node", 2, "--master-addr", "127.0.0.1")
    run(
        *isolated,
        *torchrun,
        TRAINER,
        "--model",
        "tiny",
        *alone[0],
        "--precision",
        "fp32",
        env={"GLOO_SOCKET_IFNAME": "lo"},
    )
    assert losses(next(tmp_path.glob("gpt2_run/*"))) == approx(alone[1], abs=1e-4)


LOOPBACK_ONLY = """
import fcntl, os, socket, struct, sys
fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 0x41))  # SIOCSIFFLAGS: up and running
os.execvp(sys.argv[1], sys.argv[1:])
"""


def test_recomputation_keeps_fewer_activations():
    def kept_bytes(layers):
        spec = Gpt2Spec(
            model="tiny", device="cpu", precision="fp32", implementation="reference", recompute_layers=layers
        )
        model, sizes = build_replica(spec, torch.device("cpu"), 1).model, []
        with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.nbytes) or t, lambda t: t):
            model(torch.zeros(1, 256, dtype=torch.long))
        return sum(sizes)

    none, half, everything = kept_bytes(0), kept_bytes(6), kept_bytes(12)
    assert everything < none / 8 and half == approx((none + everything) / 2, rel=0.01)


@pytest.mark.slow
@pytest.mark.parametrize(("size", "smallest"), [("13B", "A100"), ("175B", "MI250")])
def test_the_default_layouts_of_the_large_models_fit_the_smallest_gpu_that_the_manual_names(tmp_path, size, smallest):
    # `submit` is anything but sbatch here, so the job is planned as for a cluster and then refused.
    perjoule("run", "gpt2", "--site", "slurm", "--tag", size, "A100", "synthetic", "-p", "submit=false", code=1)
    job = read_json(next(tmp_path.glob("*_run/*/*_benchmark/work/job.json")))
    spec, ranks = Gpt2Spec.from_dict({**job["spec"], "precision": "bf16"}), job["world"]
    assert peak_bytes(spec, ranks) < 0.9 * systems()[smallest].memory_gib * GIB

    held, stage_ranks = [], ranks // spec.pipeline_parallel
    for stage in range(spec.pipeline_parallel):
        distributed.init_process_group("fake", rank=stage * stage_ranks, world_size=ranks, store=FakeStore())
        try:
            parameters = list(
                lay_out(spec, torch.device("cpu"), make_mesh(spec, torch.device("cpu"), ranks)).parameters()
            )
        finally:
            distributed.destroy_process_group()
        assert all(parameter.is_meta for parameter in parameters)
        shard = sum(parameter.to_local().numel() for parameter in parameters)
        gathered = shard * spec.data_parallel(ranks)
        # Sharded: master, gradient and two moments. Gathered: 16-bit weights, and gradients being summed.
        assert 16 * shard + 6 * gathered < 0.7 * systems()["A100"].memory_gib * GIB
        assert gathered <= stage_parameters(spec) * 1.001
        held.append(gathered * spec.tensor_parallel)
    assert sum(held) == approx(spec.shape.parameters(spec.length), rel=0.025)  # the embedding is at both ends
