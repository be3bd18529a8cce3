"""The summary has the figures and the parameters of `perjoule.load`, under the same names."""

from pathlib import Path

import pytest
from pytest import approx
from support import in_process
from support.commands import read_json, rows
from support.made_runs import make_run

import perjoule

MODULE = """
from dataclasses import dataclass
from perjoule.workloads import Metric, Spec, Workload

@dataclass(frozen=True)
class OwnSpec(Spec):
    groups = {groups}

class Own(Workload):
    title, spec, metrics = "Own", OwnSpec, (Metric("swaps", "Swaps"),)

    def build(self, spec): ...
"""


@pytest.mark.parametrize("groups", [("run",), ("run", "training")])
def test_a_workload_has_its_own_metrics_and_no_parameter_that_it_lacks(groups, monkeypatch):
    module = f"summed_up_{len(groups)}"
    Path(f"{module}.py").write_text(MODULE.format(groups=groups))
    monkeypatch.syspath_prepend(Path.cwd())
    for swaps in (100, 102):
        make_run(Path(f"runs/{swaps}"), workload=f"{module}:Own", figures={"swaps": swaps})
    in_process.perjoule("report", "runs", "--out", "s.csv", "--out", "s.json")
    (row,), table = rows(Path("s.csv").read_text()), perjoule.load("runs")
    assert float(row["swaps_low"]) < float(row["swaps"]) == approx(101)
    assert read_json("s.json")["settings"][0]["metrics"]["swaps"]["mean"] == approx(101)
    for key in read_json("runs/100/result.json")["metrics"].keys() & set(table):
        assert float(row[key]) == approx(table[key].mean())
    for columns in (row, table):
        assert "ipus_per_replica" not in columns and ("learning_rate" in columns) == ("training" in groups)
