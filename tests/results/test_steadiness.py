"""Windows that were not steady: how they are told from honest ones, and what the report and compare make of them."""

import json
import random
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.commands import read_json, rows
from support.in_process import perjoule, refusal
from support.made_runs import edit, make_repeats, make_run, window_of

from perjoule.core.run_folder import RunFolder
from perjoule.results.combine import combine_run
from perjoule.results.steadiness import step_figures, throughput_section

A, B = Path("a"), Path("b")


def judged(times, **more):
    section = throughput_section([window_of(times, **more)])
    return section["quality"], [reason["code"] for reason in section["reasons"]]


def noisy(rng, count, seconds, noise):
    return [seconds * rng.lognormvariate(0, noise) for _ in range(count)]


def test_the_step_times_figures():
    assert list(step_figures({"step_s": [3, 1, 2, 50, 4]}).values()) == [3, 2, 50]
    assert list(step_figures({"step_s": [7]}).values()) == [7, 0, 7]


@pytest.mark.parametrize("count", [1, 2, 3, 6, 20, 300])
def test_honest_windows_raise_few_alarms(count):
    rng = random.Random(count)
    alarms = sum(judged(noisy(rng, count, 5, 0.08)) != ("good", []) for _ in range(300))
    assert alarms <= 3


@pytest.mark.parametrize("count", [3, 12, 40, 400])
def test_steps_may_vary_with_their_rows(count):
    """One batch in twenty has a row that is twenty times as long, and all rows are padded to it."""
    rng = random.Random(count)
    for _ in range(100):
        times = [seconds * rng.choice([1] * 19 + [20]) for seconds in noisy(rng, count, 0.2, 0.1)]
        assert judged(times, unevenness=20) == ("good", [])
    assert judged([*times, 45], unevenness=20) == ("poor", ["stall"])


@given(st.integers(3, 200), st.floats(0.01, 30), st.floats(1, 100), st.floats(0, 1), st.integers())
def test_no_stall_is_missed(count, seconds, steps_lost, place, seed):
    times = noisy(random.Random(seed), count, seconds, 0.02)
    times[round(place * (count - 1))] += max(1.5, steps_lost * seconds, 0.07 * sum(times))
    assert judged(times) == ("poor", ["stall"])


@pytest.mark.parametrize(
    ("times", "more", "verdict"),
    [
        ([1, 46], {}, ("poor", ["stall"])),
        ([1, 46, 31], {}, ("poor", ["stall"])),
        ([0.02] * 9 + [0.4], {}, ("good", [])),
        (([0.02] * 9 + [0.4]) * 30, {}, ("poor", ["stall"])),
        ([1] * 99 + [4], {}, ("fair", ["stall"])),
        ([1] * 999 + [4], {"stopped_in": ["steady"]}, ("good", [])),
        ([46], {"stopped_in": ["steady"]}, ("poor", ["stall"])),
        ([1] * 999, {"stopped_in": ["eval"]}, ("poor", ["stall"])),
        ([1 + n / 1000 for n in range(60)], {}, ("good", [])),
        ([1 + n / 200 for n in range(60)], {}, ("fair", ["drift"])),
        ([1.4] * 30 + [1] * 30, {}, ("poor", ["drift"])),
        ([1] * 20 + [1.3] * 20 + [1] * 20, {}, ("poor", ["drift"])),
        ([1] * 20, {"compilations": 1}, ("poor", ["compilation"])),
        ([1] * 20 + [1.6] * 20 + [3] * 20 + [1.3] * 90, {"search_steps": 60}, ("good", [])),
        ([1] * 20 + [45] + [3] * 20 + [1.3] * 90, {"search_steps": 41}, ("poor", ["stall"])),
    ],
)
def test_each_disturbance_has_its_code(times, more, verdict):
    assert judged(times, **more) == verdict


def test_a_compilation_on_any_rank_counts():
    others = {"compilations": 2, "stopped_in": []}
    assert throughput_section([window_of([1] * 5), others])["reasons"][0]["code"] == "compilation"


def checked(*flags, code):
    return json.loads(perjoule("compare", A, B, "--json", "--fail-below", 0.95, *flags, code=code).stdout)


@pytest.mark.parametrize("side", [A, B])
def test_a_stalled_run_neither_fails_nor_passes_the_check(side):
    make_repeats(A)
    make_repeats(B)
    make_run(side / "suspended", stall=45)
    record = checked(code=2)
    (pair,) = record["pairs"]
    assert record["check"]["verdict"] == "undecided" and not record["check"]["failures"]
    assert {metric["verdict"] for metric in pair["metrics"].values()} == {"unreliable"}
    assert (pair[side.name]["throughput_quality"], pair[side.name]["throughput_reasons"][0]["code"]) == (
        "poor",
        "stall",
    )
    said = perjoule("compare", A, B).stdout
    assert "throughput poor (stall)" in said and "throughput good" in said and "1 of 4 runs: stall: 45.0 s" in said


def test_a_stall_does_not_hide_another_settings_regression():
    for folder, seconds in ((A, (60, 61, 60.5)), (B, (90, 91, 90.5))):
        make_repeats(folder, stall=30)
        make_repeats(folder, seconds, ranks=2)
    assert all("2 x H100" in failure for failure in checked(code=1)["check"]["failures"])


def test_results_without_step_times_are_decided_on_and_verified():
    make_repeats(A, stall=None)
    make_repeats(B)
    for path in A.glob("*/result.json"):
        edit(path, lambda result: result.pop("throughput"))
    (pair,) = checked("--recompute", code=0)["pairs"]
    assert (pair["a"]["throughput_quality"], pair["b"]["throughput_quality"]) == (None, "good")
    perjoule("report", A, "--out", "s.csv")
    assert rows(Path("s.csv").read_text())[0]["throughput_quality"] == ""


@pytest.mark.parametrize(
    ("file", "change"),
    [
        ("result.json", lambda r: r["throughput"].update(quality="good", reasons=[])),
        ("result.json", lambda r: r.pop("throughput")),
        ("rank.0.json", lambda r: r["window"].update(step_s=[3.0] * 20)),
    ],
)
def test_a_stall_that_was_edited_away_is_exposed(file, change):
    make_run(A, stall=45)
    edit(A / file, change)
    said = perjoule("report", A, "--recompute", "--out", "s.csv", code=2).stderr
    assert ("has throughput" if file == "result.json" else "step times") in said


def test_a_damaged_quality_is_named():
    make_run(A)
    edit(A / "result.json", lambda result: result["throughput"].update(quality=["<b>"]))
    assert "damaged" in refusal("report", A)


def test_the_report_and_its_exports_show_a_stall_and_blame_no_device():
    make_repeats(A)
    make_run(A / "suspended", stall=45, host="blameless", watts=100)
    make_repeats(A, (31, 31.2, 31.1), ranks=2)
    outs = [word for kind in ("html", "md", "csv", "json") for word in ("--out", f"s.{kind}")]
    said = perjoule("report", A, *outs, "--figures", "figures").stdout
    assert "not steady in 1 run (stall)" in said and "Fastest" not in said
    for name in ("s.html", "s.md"):
        text = Path(name).read_text()
        assert "poor (stall)" in text and "45.0 s, or 43% of the window" in text and "a/suspended" in text
    table, record = rows(Path("s.csv").read_text()), read_json("s.json")
    at = list(table[0]).index("set")
    assert [list(row.values())[at - 2 : at] for row in table] == [["stall", "poor"], ["", "good"]]
    assert list(table[0])[at : at + 4] == ["set", "imported_from", "changed_over_time", "doubts"]
    assert [row["doubts"] for row in table] == ["unsteady", ""]
    assert record["settings"][0]["throughput_reasons"][0]["code"] == "stall" and not record["suspects"]
    assert record["scaling"][0]["low"] is None and "baseline cannot be judged" in record["scaling"][0]["caveats"][0]
    assert "Not ranked: 1 x H100" in Path("figures/throughput.svg").read_text()


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_scaling_baseline_says_which_runs_it_lacks(ranks):
    for count in (2, 4):
        make_repeats(A, ranks=count)
    make_run(A / "larger", ranks=8, status="oom")
    make_run(A / "lost", ranks=ranks, status="oom")
    perjoule("report", A, "--out", "s.md")
    assert "the baseline leaves out 1 failed run" in Path("s.md").read_text()


@pytest.mark.parametrize("seconds", [60, 90])
@pytest.mark.parametrize("trouble", ["failed", "unfinished"])
def test_a_baseline_that_lost_runs_sets_no_bar(trouble, seconds):
    make_repeats(A)
    make_run(A / "lost", status="timeout" if trouble == "failed" else "ok")
    if trouble == "unfinished":
        (A / "lost/result.json").unlink()
    make_repeats(B, (seconds, seconds + 0.1, seconds + 0.2))
    assert "only some of A's runs: a/lost" in refusal("compare", A, B, "--fail-below", 0.95)
    shutil.rmtree(A / "lost")
    checked(code=int(seconds > 60))


@pytest.mark.parametrize("which", ["a/*", "b/*", "[ab]/*", "b/0"])
def test_a_total_of_only_some_nodes_decides_nothing_on_energy(which):
    make_repeats(A, ranks=2)
    make_repeats(B, ranks=2)
    for folder in Path().glob(which):
        for path in folder.glob("power_of.1.*"):
            path.unlink()
        combine_run(RunFolder(folder), folder / "combined_energy.csv")
    assert "energy total is incomplete" in checked(code=2)["check"]["undecided"][0]
    checked("--metrics", "throughput", code=0)
    assert "energy total is incomplete" in perjoule("report", A, B, "--out", "s.md").stdout
