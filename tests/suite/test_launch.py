"""Runs that are started from Python, and the kinds of job."""

from pathlib import Path

import pytest
from support.commands import ROOT, read_json, rows

from perjoule.cli.kinds import KINDS, load
from perjoule.core.errors import InputError
from perjoule.suite.benchmarks import SHIPPED
from perjoule.suite.jube_files import job_folders, read_configuration
from perjoule.suite.launch import RunRequest, run_benchmark


def test_every_benchmark_has_a_kind_whose_functions_exist():
    assert {benchmark.kind for benchmark in SHIPPED.values()} <= set(KINDS)
    for kind in KINDS.values():
        assert all(callable(load(name)) for name in kind if name)


@pytest.mark.parametrize(("parameters", "said"), [({"a b": "1"}, "name"), ({"gas": "1", "GAS": "2"}, "twice")])
def test_bad_parameters_raise_and_leave_nothing(parameters, said):
    with pytest.raises(InputError, match=said):
        run_benchmark(RunRequest("gpt2", parameters=parameters))
    assert not list(Path().iterdir())


@pytest.mark.parametrize(("release", "can_split"), [("d63a9ff", False), ("32c06b5", True)])
def test_only_the_first_releases_suite_is_too_old_for_each_node(release, can_split):
    assert read_configuration(ROOT / "tests/releases" / release / "files/runs/gpt2/000000").can_split == can_split


@pytest.mark.slow
def test_a_run_is_started_and_finished_without_a_word(capfd):
    request = RunRequest("custom", ["CPU"], {"repeats": "2"}, out=Path("runs"), command=["sleep", "0.2"])
    run = run_benchmark(request)
    assert run == Path("runs/000000").absolute() and not capfd.readouterr().out
    assert [read_json(folder.result)["status"] for folder in job_folders(run)] == ["ok", "ok"]
    assert len(rows((run / "result.csv").read_text())) == 2
    assert len(list((run / "code").rglob("*"))) < 100  # file systems ration them
