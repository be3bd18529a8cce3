"""`perjoule.load`."""

import shutil
from pathlib import Path

import pytest
from support.made_fleet import result, store
from support.made_runs import edit, make_run

import perjoule
from perjoule.core.errors import InputError


def test_each_run_has_one_row_by_date_and_one_that_failed_has_no_figures(capsys):
    store(Path("runs"), result("n2", night=2, speed=0.5), result("n3", night=3, status="oom"), result("n1", night=1))
    shutil.copytree("runs", "copy")
    Path("runs/unfinished").mkdir()
    Path("runs/unfinished/job.json").write_text("{}")
    table = perjoule.load(["runs", Path("copy")])
    assert table["hosts"].tolist() == ["n1", "n2", "n3"] and table["status"].tolist() == ["ok", "ok", "oom"]
    assert table["tokens_per_second"].fillna(-1).tolist() == [100_000, 50_000, -1]
    assert table["date"].dt.day.tolist() == [2, 3, 4] and table.columns.is_unique
    first = table.iloc[0]
    assert (first["sequence_length"], first["global_batch_size"], first["tp_size"]) == (1024, 32, 1)
    assert (first["energy_scope"], first["energy_quality"], first["doubts"]) == ("accelerators", "good", "")
    assert "runs/unfinished is not finished" in capsys.readouterr().err


def test_a_users_own_parameters_are_numbers_and_displace_nothing():
    settings = {"batch_size": 4, "lr": 1e-05, "id": "007", "devices": "some", "status": "draft", "loss": "l2"}
    with perjoule.track("mine", warmup_steps=0, out="run", settings=settings) as run:
        run.step(1, loss=2.5)
    (row,) = perjoule.load("run").to_dict("records")
    assert (row["batch_size"], row["lr"], row["id"]) == (4, 1e-05, "007")
    assert not {"optimizer", "learning_rate", "seed", "ipus_per_replica"} & row.keys()  # it did not use perjoule's
    assert (row["devices"], row["status"], row["loss"]) == (1, "ok", 2.5)
    assert (row["devices_parameter"], row["status_parameter"], row["loss_parameter"]) == ("some", "draft", "l2")


def test_a_doubted_figure_is_marked_and_an_edited_one_is_refused():
    make_run(Path("runs/a"), sensor="estimate")
    assert perjoule.load("runs", recompute=True)["doubts"].tolist() == ["unmeasured_energy"]
    edit(Path("runs/a/result.json"), lambda record: record["metrics"].update(tokens_per_second=1e9))
    with pytest.raises(InputError, match="do not agree"):
        perjoule.load("runs", recompute=True)
    with pytest.raises(InputError, match="does not exist"):
        perjoule.load("elsewhere")
