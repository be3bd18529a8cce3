"""A user's workload, with its own parameters and metrics, read where it is not installed."""

import json
import sys
import uuid
from pathlib import Path

import pytest
from support.commands import read_json, rows
from support.in_process import perjoule, refusal
from support.made_runs import as_runs, edit, make_run

from perjoule.analysis.summary import summary_table

MODULE = """
from dataclasses import dataclass
from perjoule.workloads import HIGHER, LOWER, MEANS, PATH, Metric, Spec, Workload, parameter

@dataclass(frozen=True)
class SortSpec(Spec):
    keys: int = parameter(1000, int, "how many are sorted")
    model: str = parameter("uniform", str, "how they are drawn")
    chunk: int = parameter(8, int, "keys moved at once", role=MEANS)
    scratch: str = parameter("/a", str, "a folder", role=PATH)

class Sort(Workload):
    title, unit, spec = "Sorting", "sorts", SortSpec
    metrics = (  # their names suggest the opposite of what they are
        Metric("swaps_per_second", "Swaps", unit="swaps", better=LOWER, headline=True),
        Metric("hits_w", "Hits", unit="hits", better=HIGHER, headline=True),
    )

    def build(self, spec): ...
"""


@pytest.fixture
def repeats(in_tmp_path, monkeypatch):
    name = f"sorting_{uuid.uuid4().hex}"
    Path(f"{name}.py").write_text(MODULE)
    monkeypatch.syspath_prepend(Path.cwd())

    def make(folder, swaps=(100, 101, 99), hits=50, **options):
        """The results then name a module that does not exist."""
        results = []
        for number, each in enumerate(swaps):
            path = Path(folder, uuid.uuid4().hex)
            figures = {"swaps_per_second": each, "hits_w": hits + number / 10}
            make_run(path, 60 + number / 10, workload=f"{name}:Sort", figures=figures, **options)
            if folder != "installed":
                (path / "result.json").write_text((path / "result.json").read_text().replace(name, "absent"))
            results.append(read_json(path / "result.json"))
        return results

    yield make
    del sys.modules[name]


def verdicts(*arguments):
    (pair,) = json.loads(perjoule("compare", *arguments, "--json").stdout)["pairs"]
    return {key: (metric["verdict"], metric["ratio"]) for key, metric in pair["metrics"].items()}


def test_verdicts_and_the_check_follow_the_declared_direction(repeats):
    repeats("a")
    repeats("b", (50, 50.5, 49.5), chunk=16, scratch="/b")
    repeats("c", hits=25)
    found = verdicts("a", "b")
    assert list(found) == ["sorts_per_second", "sorts_per_wh", "swaps_per_second", "hits_w"]
    assert found["swaps_per_second"] == ("better", 2) and verdicts("a", "c")["hits_w"][0] == "worse"
    said = perjoule("compare", "a", "b", "--fail-below", 0.95).stdout
    assert "A: Sorting, 1 x H100;" in said and "Differences: chunk 8 against 16\n" in said
    assert "Swaps of Sorting, 1 x H100: 0.5000" in perjoule("compare", "b", "a", "--fail-below", 0.95, code=1).stdout
    assert "Hits of Sorting" in perjoule("compare", "a", "c", "--fail-below", 0.95, code=1).stdout
    assert list(verdicts("b", "a", "--metrics", "hits_w,throughput")) == ["sorts_per_second", "hits_w"]


@pytest.mark.parametrize(("spec", "word"), [({"keys": 2000}, "keys"), ({"model": "zipf"}, "model_parameter")])
def test_a_parameter_that_changes_the_work_is_refused(repeats, spec, word):
    repeats("a")
    repeats("b", **spec)
    assert f"`--allow {word}`" in refusal("compare", "a", "b")
    perjoule("compare", "a", "b", "--allow", word)
    assert f"not do the same work: they differ in {word}" in perjoule("report", "a", "b", "--out", "s.md").stdout


@pytest.mark.parametrize(("swaps", "named"), [((0, 0, 0), "0 or less"), ((50, 51, None), "1 of 3 runs have no Swaps")])
def test_a_figure_that_gives_no_ratio_never_passes(repeats, swaps, named):
    repeats("a")
    repeats("b", swaps)
    assert named in refusal("compare", "a", "b", "--fail-below", 0.95)
    perjoule("report", "a", "b")


def test_a_metric_that_was_declared_anew_is_not_compared(repeats):
    repeats("a")
    repeats("b")
    for path in Path("b").glob("*/result.json"):
        edit(path, lambda result: result["description"]["metrics"]["swaps_per_second"].update(unit="kiloswaps"))
    assert verdicts("a", "b")["swaps_per_second"] == ("refused", None)


def test_the_summary_the_page_and_the_exports_show_it(repeats):
    results = repeats("runs") + repeats("runs", (50, 50.5, 49.5), chunk=16, sensor=None)
    repeats("runs", [1], status="oom")
    table = summary_table(as_runs(results))
    assert table.columns[2::2] == ["Sorts/s", "Sorts/Wh", "Swaps", "Hits", "Energy"]
    assert [(row[0], row[6]) for row in table.rows] == [("1 x H100, chunk 8", 100), ("1 x H100, chunk 16", 50)]

    outs = [word for kind in ("html", "md", "csv", "json") for word in ("--out", f"s.{kind}")]
    said = perjoule("report", "runs", *outs, "--figures", "figures", "--price", 1).stdout
    assert "Swaps, lowest: 1 x H100, chunk 16, with 50.0 ± 1.2 swaps" in said and "per million sorts" in said
    for name in ("s.html", "s.md"):
        text = Path(name).read_text()
        assert all(words in text for words in ("Sorting", "keys 1000", "Sorts/Wh", "Swaps"))
        assert not any(words in text for words in ("None", "okens", "length", "batch", "bf16"))
    figure = Path("figures/swaps_per_second.svg").read_text()
    assert "lower is better" in figure and figure.index("chunk 16") < figure.index("chunk 8")
    shown = {row["setting"]: (row["swaps_per_second"], row["hits_w"]) for row in rows(Path("s.csv").read_text())}
    assert shown["1 x H100, chunk 16"] == ("50.0", "50.1")
    assert read_json("s.json")["settings"][0]["description"]["swaps_per_second"]["better"] == "lower"


def test_it_is_verified_where_it_is_installed(repeats):
    repeats("installed")
    assert "match those stored" in perjoule("compare", "installed", "installed", "--recompute").stdout


def test_a_tiny_figure_is_not_shown_as_zero(repeats):
    repeats("a", [2.5e-16])
    assert "with 0.000000000000000250 swaps" in perjoule("report", "a", "--out", "s.md").stdout


def test_single_runs_are_judged_by_their_own_metrics_too(repeats):
    repeats("a", [100])
    repeats("b", [100], hits=25)
    assert verdicts("a", "b")["hits_w"] == ("needs repeats", 0.5)
