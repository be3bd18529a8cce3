"""CUDA graphs, on the CPU's stand-in for stream capture."""

import pytest
import torch
from doubles.cuda_graphs import FakeCuda
from pytest import approx
from support.bert import tiny_bert, tiny_slices

from perjoule.core.ranks import Rank
from perjoule.train import fast_paths, graphs, optimizer
from perjoule.train.backends.pytorch import TorchBackend
from perjoule.workloads import find
from perjoule.workloads.resnet import task as resnet

GPT2 = {"model": "tiny", "max_len": 4, "batch_size": 1}


@pytest.fixture
def cuda(monkeypatch):
    fast_paths.reset()
    monkeypatch.setattr(optimizer, "is_gpu", lambda device: True)
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor)
    yield FakeCuda(monkeypatch)
    fast_paths.reset()


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    model, data = tiny_bert(folder / "model"), tiny_slices(folder / "data", 1, 300)
    return {"model_name_or_path": str(model), "data_dir": str(data), "slice_number": 1, "batch_size": 16}


def started(name, on_gpu=True, **values):
    workload = find(name)
    values = {"device": "cpu", "precision": "fp32", "learning_rate": 0.003, "dropout": 0.0, **values}
    spec = workload.resolve(workload.spec(**values), 1)
    task, backend = workload.build(spec), TorchBackend(spec, Rank(0, 1, 0, "here"), False, None)
    torch.manual_seed(0)
    task.start(backend)
    backend._on_gpu = on_gpu
    for module in backend._replica.model.modules():
        module.sparse = False  # as an embedding's gradient is on GPUs
    return task


def losses(task, cuda, steps=4):
    with cuda:
        task.compile()
        cuda.replays = 0
        return [task.step(index).item() for index in range(steps)]


@pytest.mark.slow
@pytest.mark.parametrize(("accumulation", "precision"), [(1, "fp32"), (2, "bf16")])
def test_a_replayed_decoder_has_the_same_losses(cuda, accumulation, precision):
    values = {**GPT2, "gradient_accumulation": accumulation, "precision": precision}
    expected = losses(started("gpt2", **values, cuda_graphs=False), cuda, 3)
    assert cuda.replays == 0 and fast_paths.record()["fast_paths"] == []
    assert losses(started("gpt2", **values, cuda_graphs=True), cuda, 3) == approx(expected, abs=1e-6)
    assert cuda.replays == 3 * accumulation and fast_paths.record()["fast_paths"] == ["cuda_graphs"]


def test_bert_is_replayed_in_a_few_sizes_with_the_same_losses(cuda, bert):
    expected = losses(started("capriccio", **bert, gradient_accumulation=2, cuda_graphs=False), cuda, 8)
    task = started("capriccio", **bert, gradient_accumulation=2, cuda_graphs=True)
    assert losses(task, cuda, 8) == approx(expected, abs=1e-5)
    assert cuda.replays == 16 and 2 <= len(task.graph_examples()) <= 6


def test_berts_padding_changes_no_gradient_and_adds_little(bert):
    task = started("capriccio", on_gpu=False, **bert)
    replica, found = task.backend._replica, []
    own, padded = ([batch(first, 16) for first in range(0, 800, 16)] for batch in (task.batch, task.graph_batch))
    real_tokens, all_tokens = (sum(batch[2].numel() for batch in batches) for batches in (own, padded))
    assert len(set(map(graphs.shapes, own))) > 12 and real_tokens < all_tokens < 1.2 * real_tokens
    at = next(at for at, batch in enumerate(own) if all(batch[n].shape != padded[at][n].shape for n in (0, 2)))
    for batch in (own[at], padded[at]):
        found.append([replica.gradients(batch), *(part.clone() for part in replica.optimizer.gradients())])
        replica.optimizer.discard_gradients()
    torch.testing.assert_close(*found)


def test_a_batch_beyond_every_size_runs_without_a_graph(cuda, bert):
    expected = losses(started("capriccio", **bert, cuda_graphs=False), cuda, 8)
    task = started("capriccio", **bert, cuda_graphs=True)
    task._graph_sizes = task._graph_sizes[:1]
    assert losses(task, cuda, 8) == approx(expected, abs=1e-5) and 0 < cuda.replays < 8


def out_of_memory(cuda, loss):
    if cuda.recording is not None:
        raise torch.OutOfMemoryError("CUDA out of memory")


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (lambda cuda, loss: loss.item(), "synchronizing"),
        (lambda cuda, loss: cuda.wait(), "not permitted when stream is capturing"),  # which no rehearsal finds
        (out_of_memory, "out of memory"),
    ],
)
def test_a_failed_capture_costs_only_the_graphs(cuda, bert, fault, words):
    task = started("capriccio", **{**bert, "dropout": 0.1}, cuda_graphs=True)
    task.backend._replica.model.register_forward_hook(lambda _, __, loss: fault(cuda, loss) and None)
    assert all(0 < loss < 2 for loss in losses(task, cuda, 2))
    assert (cuda.replays, cuda.stream, cuda.sync_mode, fast_paths.record()["fast_paths"]) == (0, None, "default", [])
    assert words in fast_paths.record()["fast_paths_lost"]["cuda_graphs"]


def stale_input(monkeypatch):
    monkeypatch.setattr(graphs.Graph, "__call__", lambda graph, *_: graph._graph.replay() or graph._output)


def stale_targets(monkeypatch):
    replay = graphs.Graph.__call__
    monkeypatch.setattr(graphs.Graph, "__call__", lambda graph, *new: replay(graph, *new[:-1], graph._inputs[-1]))


def escaped_sum(monkeypatch):
    """The sum of the vectors' gradients ran on a stream that the capture did not see."""
    end = graphs.Graph.__init__

    def without_it(graph, *arguments):
        end(graph, *arguments)
        operations = graph._graph._operations
        at = max(at for at, (function, *_) in enumerate(operations) if "_foreach_" in function.__name__)
        function, (totals, gradients), named, result = operations[at]
        operations[at] = function, (totals[:-1], gradients[:-1]), named, result

    monkeypatch.setattr(graphs.Graph, "__init__", without_it)


@pytest.mark.parametrize("plant", [stale_input, stale_targets, escaped_sum])
def test_a_planted_wrong_replay_costs_only_the_graphs(cuda, monkeypatch, plant):
    values = {**GPT2, "nlayers": 1, "dropout": 0.1}
    expected = losses(started("gpt2", **values, cuda_graphs=False), cuda, 2)
    plant(monkeypatch)
    assert losses(started("gpt2", **values), cuda, 2) == expected and cuda.replays == 0
    assert "than the plain launch" in fast_paths.record()["fast_paths_lost"]["cuda_graphs"]


@pytest.mark.parametrize(
    ("values", "on"),
    [
        ({}, True),
        ({"dropout": 0.1}, True),
        ({"pad_to_max_length": True}, False),
        ({"implementation": "reference"}, False),
    ],
)
def test_graphs_are_on_by_default_where_the_step_is_known_to_fit_in_one(cuda, bert, values, on):
    losses(started("capriccio", **{**bert, "max_len": 16, **values}), cuda, 1)
    assert fast_paths.record() == {"fast_paths": ["cuda_graphs"] if on else [], "fast_paths_lost": {}}


def test_the_capture_comes_before_any_pass_on_the_default_stream(cuda, monkeypatch):
    monkeypatch.setattr(resnet, "compiled", lambda function: fast_paths.turn_on("compile") or function)
    task, streams = started("resnet", model="tiny", batch_size=2, compile=True, cuda_graphs=True), []
    task.backend._replica.model.register_forward_pre_hook(lambda *_: streams.append(cuda.stream))
    found = losses(task, cuda, 2)
    assert streams and None not in streams and fast_paths.record()["fast_paths"] == ["compile", "cuda_graphs"]
    assert found == approx(losses(started("resnet", model="tiny", batch_size=2, cuda_graphs=False), cuda, 2), abs=1e-5)


@pytest.mark.parametrize(("precision", "allowed"), [("fp32", False), ("bf16", True)])
def test_fp32_on_a_gpu_is_not_tf32(precision, allowed):
    products, convolutions = torch.backends.cuda.matmul, torch.backends.cudnn
    task = started("resnet", model="tiny", precision=precision)
    products.allow_tf32 = True  # as in NVIDIA's images
    try:
        task.backend.build(task)
        assert products.allow_tf32 == convolutions.allow_tf32 == allowed
    finally:
        products.allow_tf32, convolutions.allow_tf32 = False, True


def test_what_was_asked_for_and_cannot_apply_is_lost_by_name(cuda, bert):
    task = started("capriccio", on_gpu=False, **bert, cuda_graphs=True, compile=True)
    task.compile()
    fast_paths.check_asked(task.spec)
    lost = {"cuda_graphs": "they need a GPU", "compile": "capriccio does not use it on CPUs"}
    assert fast_paths.record() == {"fast_paths": [], "fast_paths_lost": lost}
