"""`perjoule run` with a user's own workload. test_cluster.py runs the example through Slurm and an image."""

from pathlib import Path

import pytest
from support.commands import BIN, ROOT, perjoule, read_json, refusal, rows

EXAMPLE = (ROOT / "examples/matmul.py").read_text()


@pytest.mark.slow
def test_a_package_with_a_neighbour_a_path_and_an_awkward_default_runs_in_place():
    Path("lab").mkdir()
    more = """
    notes: str = parameter("a, 'b' $c", str, "some text")
    source: str = parameter(None, str, "a file", role="path")
    dtype: str"""
    text = EXAMPLE.replace("\n    dtype: str", more).replace("from dataclasses", "import helper\nfrom dataclasses")
    Path("lab/products.py").write_text(text)
    Path("lab/__init__.py").touch()
    Path("helper.py").touch()
    Path("my input").touch()
    perjoule("run", "lab.products:Matmul", "-p", "size=8", "steps=3", "source=my input", "--out", "runs")
    (row,) = rows(Path("runs/000000/result.csv").read_text())
    assert (row["Status"], row["Size"], row["Notes"]) == ("ok", "8", "a, 'b' $c")
    spec = read_json("runs/000000/000000_benchmark/work/result.json")["spec"]
    assert (spec["workload"], spec["source"]) == ("lab.products:Matmul", str(Path("my input").resolve()))
    copied = sorted(path.name for path in Path("runs/000000/code/src").glob("[!_]*"))
    assert copied == ["helper.py", "lab", "perjoule.py", "perjoule.zip"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "edit", "arguments", "words"),
    [
        ("mine.py", ("", ""), "absent.py:Matmul", "absent.py is no file"),
        ("mine.py", ("", ""), "mine.py:Other", "no subclass"),
        ("json.py", ("", ""), "json.py:Matmul", "Rename it"),
        ("my-own.py", ("", ""), "my-own.py:Matmul", "Rename it"),
        ("mine.py", ("size", "account"), "mine:Matmul", "cannot use the name account"),
        ("mine.py", ("size", "status"), "mine:Matmul", "cannot have the name status"),
        ("mine.py", ("size", "N"), "mine:Matmul", "lower case"),
        ("mine.py", ("RelativeError", "Error, relative"), "mine:Matmul", "cannot be the column"),
        ("mine.py", ("", ""), "mine:Matmul -p sise=8", "Did you mean size?"),
        ("mine.py", ("", ""), "mine:Matmul -p datadir=.", "unknown parameter datadir"),
        ("mine.py", ("", ""), "mine:Matmul -p dtype=int8", "invalid choice"),
    ],
)
def test_a_wrong_workload_or_setting_is_refused_and_leaves_nothing(file, edit, arguments, words):
    """In a process of its own, since a module is imported only once."""
    Path(file).write_text(EXAMPLE.replace(*edit))
    assert words in refusal(BIN / "perjoule", "run", *arguments.split())
    assert not list(Path().glob("*_run"))
