"""A run's own copy of the code."""

from pathlib import Path

import pytest
from conftest import tool
from support import tools
from support.commands import ROOT, run

from perjoule.core.code import code_digest
from perjoule.suite.snapshot import freeze

DIGEST = "from perjoule.core.code import code_digest; print(code_digest())"


@pytest.fixture(scope="module")
def frozen(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    freeze(ROOT, folder)
    return folder


def test_the_package_is_one_archive_that_holds_its_sources_and_templates(frozen):
    code = """import inspect, importlib.resources, perjoule
from perjoule.core.accelerators import systems
assert "def systems" in inspect.getsource(systems) and "H100" in systems()
assert any(path.name.endswith(".css") for path in importlib.resources.files("perjoule.report.render").iterdir())
print(perjoule.__file__, systems.__code__.co_filename)"""
    package, source = run(frozen / "python", "-c", code).stdout.split()
    archive = frozen / "code/src/perjoule.zip"
    assert (package, source) == (f"{archive}/perjoule/__init__.pyc", f"{archive}/perjoule/core/accelerators.py")
    assert sorted(path.name for path in archive.parent.glob("[!_]*")) == ["perjoule.py", "perjoule.zip"]


def test_a_copy_and_the_copy_that_it_makes_have_the_checkouts_digest(frozen):
    Path("study").mkdir()
    again = "from perjoule.suite.snapshot import *; from perjoule.core.locations import *; "
    shown = run(frozen / "python", "-c", f"{again}freeze(suite_root(), Path('study')); {DIGEST}").stdout
    assert shown == run("study/python", "-c", DIGEST).stdout == code_digest() + "\n"


@pytest.mark.slow
def test_another_python_compiles_the_archives_sources(frozen):
    python = tool("Python 3.8 with torch 2.0", tools.python38)
    assert run(python, "-c", DIGEST, env={"PYTHONPATH": frozen / "code/src"}).stdout.strip() == code_digest()


@pytest.mark.slow
def test_torch_compiles_a_model_from_the_archive(frozen):
    code = """import torch
from perjoule.workloads.decoder import model, shapes
assert "perjoule.zip" in model.__file__
decoder = model.Decoder(shapes.SHAPES["tiny"], 8, 0.0)
for parameter in decoder.parameters():
    torch.nn.init.normal_(parameter, std=0.02)
tokens = torch.zeros(1, 8, dtype=torch.long)
assert torch.allclose(torch.compile(decoder, backend="eager")(tokens, tokens), decoder(tokens, tokens))
assert torch._dynamo.utils.counters["stats"]["unique_graphs"]"""
    run(frozen / "python", "-c", code)
