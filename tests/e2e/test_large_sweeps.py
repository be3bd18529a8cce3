"""Sweeps that `perjoule run` splits over several JUBE runs."""

import shutil
import signal
from pathlib import Path

import pytest
from support.commands import BIN, perjoule, read_json, refusal, rows, run, start, wait_for
from support.instant_slurm import instant_slurm

SWEEP = ("run", "gpt2", "--tag", "tiny", "synthetic", "--out", "my runs", "-p")


@pytest.mark.slow
def test_a_split_sweep_is_interrupted_resumed_and_gives_one_table(jube):
    """With a column and a step of the user's own, which need parameters that the parts otherwise leave out."""
    perjoule("init", ".")
    table, steps = Path("jube/shared/table.yaml"), Path("jube/shared/steps.yaml")
    table.write_text(table.read_text() + "      - {title: Seed, _: seed}\n")
    steps.write_text(steps.read_text() + "      - echo $batch_size > benchmark/mine\n")
    env = instant_slurm("slurm")
    env["PATH"] = f"{jube.parent}:{env['PATH']}"
    seeds = range(26 if "2.5.1" in str(jube) else 11)  # two parts, and one
    expected = [(seed, batch) for seed in seeds for batch in (1, 2)]
    process = start(BIN / "perjoule", *SWEEP, f"seed={','.join(map(str, seeds))}", "batch_size=1,2", env=env)
    submitted, whole = Path("slurm/submitted"), Path("my runs/000000")
    wait_for(lambda: submitted.exists() and len(submitted.read_text().split()) > 2, "three jobs")
    process.send_signal(signal.SIGINT)
    assert "--resume" in process.communicate()[1]
    assert "split into parts" in refusal(jube, "continue", "my runs", env=env)
    (whole / "parts/000000/workpackages.xml").write_text("")  # as Ctrl-C leaves it, more often than not

    perjoule("run", "--resume", "my runs", env=env, code=1)
    found = rows((whole / "result.csv").read_text())
    assert [row["JobID"] for row in found] == submitted.read_text().split() and len(found) == len(expected)
    works = sorted(whole.glob("*_benchmark/work"))
    specs = [read_json(work / "result.json")["spec"] for work in works]
    assert sorted((spec["seed"], spec["batch_size"]) for spec in specs) == expected
    assert [(row["Seed"], row["Status"]) for row in found] == [(str(spec["seed"]), "failed") for spec in specs]
    assert [int((work / "mine").read_text()) for work in works] == [spec["batch_size"] for spec in specs]
    shutil.move(whole, "moved")
    assert len(rows(run(jube, "result", "-a", "moved/parts", "-i", "all").stdout)) == len(expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "jobs"),
    [
        ("capriccio -p repeats=251", 1004),
        ("capriccio -p repeats=501 batch_size=8", 1002),
        ("gpt2 -p repeats=9999", 9999),
    ],
)
def test_the_limit_counts_default_sweeps(arguments, jobs):
    assert f"make {jobs} jobs" in refusal(BIN / "perjoule", "run", *arguments.split(), "--tag", "tiny", "synthetic")


@pytest.mark.slow
def test_commas_that_do_not_sweep_are_not_counted():
    shown = perjoule(*SWEEP, "preprocess=true " + "," * 1000, "--dry-run").stdout
    assert "1 job(s)" in shown
