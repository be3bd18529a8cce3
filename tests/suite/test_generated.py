"""What `make generate` writes is fresh, and gives every declared parameter a name for -p."""

import re
import runpy
import shlex

import pytest
import yaml
from support.commands import ROOT, perjoule

from perjoule.core.metrics import Metric
from perjoule.suite.benchmarks import SHIPPED, find_benchmark
from perjoule.suite.jube_script import generated_script
from perjoule.workloads import find


def test_nothing_that_repeats_a_declaration_is_stale():
    files = runpy.run_path(str(ROOT / "tools/generate.py"))["generated"]()
    assert {"docs/reference/cli.md", "jube/shared/table.yaml", "benchmarks/gpt2/common.yaml"} <= set(files)
    stale = [name for name, text in files.items() if (ROOT / name).read_text(encoding="utf-8") != text]
    assert not stale, "run `make generate`"


def test_the_column_of_a_new_metric_comes_last(monkeypatch):
    earlier, workload = (ROOT / "jube/probes.yaml").read_text(), find("probes")
    monkeypatch.setattr(workload, "metrics", (Metric("new", "New", "New"), *workload.metrics))
    script = generated_script(find_benchmark("probes"), ROOT, earlier)
    before, after = (re.findall(r'title: "(.*?)"', text) for text in (earlier, script))
    assert after == [*before, "New"]


def asked_for(file):
    """The names that a script, with those that it starts from, reads from the environment."""
    sets = yaml.load((ROOT / "jube" / file).read_text(), yaml.BaseLoader)["parameterset"]
    for parameterset in sets if isinstance(sets, list) else [sets]:
        if "init_with" in parameterset:
            yield from asked_for(parameterset["init_with"])
        for parameter in parameterset.get("parameter", []):
            yield from re.findall(r"suite\.(?:count|number|size|text)\('(\w+)'", parameter["_"])


@pytest.mark.slow
@pytest.mark.parametrize("benchmark", SHIPPED.values(), ids=SHIPPED)
def test_every_declared_parameter_can_be_set(benchmark):
    groups = {"gpt2": "ipu", "gpt2-ipu": "layout"}
    names = {p.jube for p in find(benchmark.workload).spec.parameters() if p.group != groups.get(benchmark.name)}
    by_tags, by_datadir, by_config = {"device", "system"}, {"dataset", "input_files", "data_dir"}, {"architecture"}
    others = {"gpt2": {"device_iter"}}.get(benchmark.name, set())
    assert names - by_tags - by_datadir - by_config - set(asked_for(benchmark.script)) == others


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "flags"),
    [
        ("gpt2 --site h100 -p dropout=0,0.1 clip_grad=0", ["--dropout 0.0", "--dropout 0.1", "--clip-grad 0.0"]),
        ("gpt2-ipu --site gc200 -p enable_half_partials=false", ["--enable-half-partials False"]),
        (
            "capriccio --site h100 -p slice_number=1 batch_size=8 global_batch_size=96 lr_schedule=cosine",
            ["--gradient_accumulation 3", "--lr_schedule cosine"],
        ),
    ],
    ids=["gpt2", "gpt2-ipu", "capriccio"],
)
def test_a_generated_parameter_reaches_the_trainer(arguments, flags):
    shown = perjoule("run", *shlex.split(arguments), "--tag", "synthetic", "--dry-run").stdout
    assert [flag for flag in flags if f" {flag} " not in shown] == []
