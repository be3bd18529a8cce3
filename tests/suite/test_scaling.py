"""`-p scaling=weak|strong`."""

import re
from pathlib import Path

import pytest
from support.commands import BIN, perjoule, read_json, refusal
from support.made_runs import as_runs, make_run

from perjoule.analysis.summary import scaling_summary

SWEEP = ("--site", "slurm", "--dry-run", "--tag", "A100")
MIXED = "mix weak and strong scaling (global batch 32 on 4, 32 on 8, 64 on 16 devices)"


def planned(*arguments):
    done = perjoule("run", *arguments)
    scripts = [int(batch) for batch in re.findall(r"--global-batch-size (\d+)", done.stdout)]
    assert scripts == [int(batch) for batch in re.findall(r"^job .*global batch (\d+)", done.stdout, re.MULTILINE)]
    return scripts, done.stderr


@pytest.mark.slow
def test_the_default_keeps_its_batches_and_says_that_they_mix():
    batches, said = planned("gpt2", *SWEEP, "800M", "synthetic", "-p", "nodes=1,2,4")
    assert batches == [32, 32, 64] and MIXED in said


@pytest.mark.slow
def test_each_kind_makes_one_series():
    batches, said = planned("gpt2", *SWEEP, "800M", "synthetic", "-p", "nodes=1,2,3", "scaling=weak,strong")
    assert sorted(batches) == sorted([32, 64, 96, 96, 96, 96]) and "mix" not in said


@pytest.mark.slow
def test_a_micro_batch_that_follows_the_size_is_held():
    done = perjoule("run", "resnet", *SWEEP, "-p", "nodes=1,4", "scaling=strong", "global_batch_size=512")
    assert re.findall(r"batch (\d+), global batch (\d+)", done.stdout) == [("32", "512")] * 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "said"),
    [(["scaling=week"], "Did you mean weak?"), (["scaling=weak", "global_batch_size=64"], "and set gas")],
)
def test_what_cannot_be_one_series_is_refused(settings, said):
    assert said in refusal(BIN / "perjoule", "run", "gpt2", *SWEEP, "synthetic", "-p", "nodes=1,2", *settings)


@pytest.mark.slow
def test_a_real_sweep_prints_its_efficiency():
    small = ("sequence_length=16", "batch_size=1", "steps=3", "threadspertask=1", "taskspernode=1,2")
    shown = perjoule("run", "gpt2", "--tag", "tiny", "synthetic", "-p", *small, "scaling=strong", "--out", "out").stdout
    one, two = (read_json(path) for path in sorted(Path("out").glob("*/*_benchmark/work/result.json")))
    assert [result["settings"]["global_batch_size"] for result in (one, two)] == [2, 2]
    percent = 50 * two["metrics"]["tokens_per_second"] / one["metrics"]["tokens_per_second"]
    assert re.search(rf"2 x CPU +1 x CPU, fixed global batch +{percent:.1f}", shown)


def test_the_terminal_says_that_finished_runs_mix_the_two():
    sizes = {4: 32, 8: 32, 16: 64}
    results = [make_run(Path(str(n)), ranks=n, global_batch_size=batch, hz=0.5) for n, batch in sizes.items()]
    table, (remark,) = scaling_summary(as_runs(results))
    assert [row[2] for row in table.rows] == ["50.0", "100.0"] and MIXED in remark
