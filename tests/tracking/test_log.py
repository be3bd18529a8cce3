"""`run.log`, and where its figures show."""

import math
import sys
import time
from pathlib import Path

import pytest
from support import in_process
from support.commands import BIN, gloo_ranks, read_json, rows, script_ranks
from support.commands import perjoule as command
from support.commands import run as run_program

import perjoule
from perjoule.core.errors import InputError


def tracked(out="runs/a", **figures):
    with perjoule.track("mine", warmup_steps=1, out=out, settings={"batch_size": 4, "lr": 0.1}) as run:
        for _ in range(4):
            time.sleep(0.002)
            run.step(1)
            run.log(**figures)
    return run


def test_the_last_value_counts_also_after_the_block():
    run = tracked(accuracy=0.5, f1=0.25)
    assert run.summary["accuracy"] == 0.5
    run.log(accuracy=0.91)
    assert (run.summary["accuracy"], run.summary["f1"]) == (0.91, 0.25)
    assert perjoule.load("runs", recompute=True)["accuracy"].tolist() == [0.91]


def test_a_dictionary_is_taken_as_other_loggers_take_it():
    run = tracked()
    run.log({"accuracy": 0.91, 5: 1}, f1=0.5)
    run.log(0.3)
    assert (run.summary["status"], run.summary["accuracy"], run.summary["f1"]) == ("ok", 0.91, 0.5)
    assert sum("was not logged" in note for note in run.result["notes"]) == 2


def test_a_tracked_run_has_no_column_for_the_work_of_a_whole_command():
    tracked()
    table = perjoule.load("runs")
    assert "work" not in table and table["window_samples"].tolist() == [3]


def test_a_wrong_figure_costs_neither_the_training_nor_the_run(capsys):
    run = tracked(accuracy=0.5, status=1, samples_per_second=1e9, f1="0.3", **{"val/acc": 1})
    run.log(accuracy=math.nan)
    metrics = run.result["metrics"]
    assert run.summary["status"] == "ok" and metrics["samples_per_second"] < 1000
    assert metrics["accuracy"] is None and metrics["f1"] is None and "val/acc" not in metrics
    assert capsys.readouterr().err.count(": the figure status was not logged") == 2  # at once, and with the result
    assert sum("was not logged" in note for note in run.result["notes"]) == 4
    with pytest.raises(InputError, match="has not begun"):
        perjoule.track("mine").log(accuracy=1)


def test_the_page_and_a_contract_take_a_figure_and_miss_a_run_without_it():
    tracked(accuracy=0.912)
    in_process.perjoule("report", "runs", "--out", "page.md", "--out", "summary.csv")
    (row,) = rows(Path("summary.csv").read_text())
    assert (row["accuracy"], row["batch_size"], row["lr"]) == ("0.912", "4", "0.1")
    assert "accuracy" in Path("page.md").read_text() and "0.912" in Path("page.md").read_text()

    def check(bound):
        Path("contract.yaml").write_text(f"checks: [{{metric: accuracy, at_least: {bound}}}]\n")
        return in_process.perjoule("check", "runs", "--contract", "contract.yaml", code=None).returncode

    assert (check(0.9), check(0.95)) == (0, 1)
    tracked("runs/b")
    assert check(0.9) == 2


@pytest.mark.slow
def test_a_figure_is_the_mean_of_the_ranks_that_logged_it():
    Path("loop.py").write_text(
        "import os, perjoule\n"
        "rank = int(os.environ['RANK'])\n"
        "with perjoule.track('m', warmup_steps=0, out='run') as run:\n"
        "    run.step(1)\n"
        "    run.log(own=rank)\n"
        "run.result\n"
        "run.log(**{f'of_{rank}': 7})\n"
    )
    script_ranks(gloo_ranks(2), "loop.py")
    metrics = read_json("run/result.json")["metrics"]
    assert (metrics["own"], metrics["of_0"], metrics["of_1"]) == (0.5, 7, 7)


@pytest.mark.slow
def test_a_sweeps_table_has_each_jobs_figure_and_its_parameters_have_plain_names():
    Path("loop.py").write_text(
        "import sys, perjoule\n"
        "with perjoule.track('m', warmup_steps=0) as run:\n"
        "    run.step(1)\n"
        "run.log(**{f'only_{sys.argv[1]}': -1}, accuracy=int(sys.argv[1]) / 10, width=9)\n"
    )
    program = (sys.executable, "loop.py", "{width}", "{batch_size}")
    shown = command("run", "custom", "-p", "width=2,1", "batch_size=4", "--out", "runs", "--", *program).stdout
    assert "batch_size 4" in shown and "{" not in shown and "accuracy" in shown and "only_1" in shown
    assert "width_parameter" in shown
    table = rows(Path("runs/000000/result.csv").read_text())
    cells = [(row["width_parameter"], row["width"], row["accuracy"], row["only_1"]) for row in table]
    assert cells == [("2", "9", "0.2", ""), ("1", "9", "0.1", "-1")]
    plain = rows(run_program(BIN / "jube", "result", "-a", "runs", "--style", "csv").stdout)
    assert [row["Logged"] for row in plain] == ["only_2=-1 accuracy=0.2 width=9", "only_1=-1 accuracy=0.1 width=9"]
    loaded = perjoule.load("runs")[["width_parameter", "accuracy", "repeat"]]
    assert loaded.values.tolist() == [
        [2, 0.2, 1],
        [1, 0.1, 1],
    ]
