"""A fast path never costs the run, and the result says which ones were on."""

import json
import sys

import pytest
import torch
from support.commands import TRAINER, read_json, run
from support.in_process import perjoule
from support.made_runs import make_run
from torch._dynamo.backends.common import aot_autograd
from torch.utils.checkpoint import checkpoint

from perjoule.core.run_folder import RunFolder
from perjoule.results.combine import combine_run
from perjoule.train import fast_paths


@pytest.fixture(autouse=True)
def fresh():
    fast_paths.reset()
    yield
    fast_paths.reset()
    torch._dynamo.reset()


def compile_with(monkeypatch, forward=lambda graph, _: graph, backward=lambda graph, _: graph):
    real, backend = torch.compile, aot_autograd(fw_compiler=forward, bw_compiler=backward)
    monkeypatch.setattr(torch, "compile", lambda function, **options: real(function, backend=backend, **options))


def no_headers(*_):
    raise FileNotFoundError("Python.h")


@pytest.mark.slow
def test_without_a_compiler_a_run_that_wants_one_ends_ok_and_says_so(tmp_path):
    (tmp_path / "file").touch()
    env = {"PATH": tmp_path, "CC": None, "CXX": None, "TORCHINDUCTOR_CACHE_DIR": tmp_path / "file/cache"}
    flags = ("--model", "tiny", "--max-len", 8, "--steps", 3, "--precision", "fp32", "--compile", "--out", "run")
    done = run(sys.executable, TRAINER, *flags, env=env)
    result = read_json("run/result.json")
    assert (result["status"], result["fast_paths"], list(result["fast_paths_lost"])) == ("ok", [], ["compile"])
    assert "note: the run went on without compile: torch.compile failed (InvalidCxxCompiler" in done.stdout
    assert "the compiler's cache is" in done.stderr and "Traceback" not in done.stderr


@pytest.mark.parametrize("broken", [None, "forward", "backward"])
def test_either_pass_may_fail_to_compile(monkeypatch, broken):
    compile_with(monkeypatch, **({broken: no_headers} if broken else {}))
    function, x = fast_paths.compiled(lambda x: x.sin().sin()), torch.ones(3, requires_grad=True)
    checkpoint(function, x, use_reentrant=False).sum().backward()
    torch.testing.assert_close(x.grad, (x.sin().cos() * x.cos()).detach())
    record = fast_paths.record()
    assert record["fast_paths"] == ([] if broken else ["compile"])
    assert ("Python.h" in record["fast_paths_lost"].get("compile", "")) == bool(broken)


def test_compile_is_lost_once_dynamo_gives_a_function_up(monkeypatch):
    compile_with(monkeypatch)
    function = fast_paths.compiled(lambda x: x.sin())
    with torch._dynamo.config.patch(recompile_limit=2):
        for size in (2, 3):
            function(torch.ones(size))
        assert fast_paths.record()["fast_paths"] == ["compile"]
        torch.testing.assert_close(function(torch.ones(4)), torch.ones(4).sin())
    assert fast_paths.record()["fast_paths"] == [] and "gave up" in fast_paths.record()["fast_paths_lost"]["compile"]


def test_an_error_that_dynamo_is_told_to_suppress_loses_compile_too(monkeypatch):
    compile_with(monkeypatch, forward=no_headers)
    with torch._dynamo.config.patch(suppress_errors=True):
        fast_paths.compiled(lambda x: x.cos())(torch.ones(2))
    assert list(fast_paths.record()["fast_paths_lost"]) == ["compile"]


@pytest.mark.slow
@pytest.mark.parametrize("variable", ["TORCH_COMPILE_DISABLE", "TORCHDYNAMO_DISABLE"])
def test_a_compiler_that_the_environment_turned_off_is_not_reported_as_on(variable):
    flags = ("--model", "tiny", "--nlayers", 1, "--max-len", 8, "--steps", 3, "--compile", "--out", "run")
    run(sys.executable, TRAINER, *flags, env={variable: 1})
    result = read_json("run/result.json")
    assert result["fast_paths"] == [] and variable in result["fast_paths_lost"]["compile"]


def test_a_fault_of_the_model_is_not_blamed_on_the_compiler(monkeypatch):
    compile_with(monkeypatch)
    with pytest.raises(RuntimeError, match="must match"):
        fast_paths.compiled(lambda a, b: a + b)(torch.ones(2), torch.ones(3))
    assert fast_paths.record() == {"fast_paths": [], "fast_paths_lost": {}}


def test_one_ranks_loss_is_the_runs_and_compare_prints_the_difference(tmp_path):
    for name, lost in (("a", {}), ("b", {"compile": "no compiler"})):
        make_run(tmp_path / name, ranks=2)
        folder = RunFolder(tmp_path / name)
        for rank, own in enumerate(({}, lost)):
            paths = {"fast_paths": [] if own else ["compile"], "fast_paths_lost": own}
            folder.rank(rank).write_text(json.dumps({**read_json(folder.rank(rank)), **paths}))
        combine_run(folder, folder.path / "combined_energy.csv")
    said = perjoule("compare", "a", "b").stdout
    assert "Differences: fast paths compile against none" in said
    assert "Note on B: the run went on without compile: no compiler" in said
