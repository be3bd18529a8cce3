"""Silence is no pass, and neither is a run of other code."""

import shutil
from datetime import datetime, timedelta, timezone

import pytest
from pytest import approx
from support.in_process import perjoule, refusal
from support.judge import (
    FLOOR,
    HOST_BOUND,
    RUNS,
    WITHIN,
    A,
    B,
    answer,
    cards,
    check,
    checked,
    choice,
    day,
    gate,
    history,
    outcome,
    repeats,
    report,
    with_code,
)
from support.made_fleet import nights, result, store, store_as_jube

# Silence


@pytest.mark.parametrize(
    ("dates", "waited", "verdict"),
    [
        (range(10), 1, "passed"),
        (range(10), 3, "undecided"),
        (range(0, 70, 7), 10, "passed"),
        (range(0, 70, 7), 20, "undecided"),
        ([night for night in range(26) if night % 7 < 5], 3, "passed"),
        ([0, 1, 2, 90, 91, 92, 93], 5, "undecided"),
    ],
)
def test_a_setting_is_overdue_by_its_own_rhythm(dates, waited, verdict):
    store(RUNS, *(record for night in dates for record in repeats(night=night)))
    assert history(RUNS, dates[-1] + waited) == (verdict, {"overdue"} if verdict == "undecided" else set())


def test_as_of_serves_an_archive_as_it_was():
    store(RUNS, *nights([1] * 5 + [0.8] * 3))
    assert gate("history", RUNS, "--as-of", day(3))[0] == "passed" and history(RUNS, 7) == ("failed", {"below_bar"})
    assert "overdue" in gate("history", RUNS)[1]
    assert history(store(A, *nights([1] * 3, 40_000)), 40_002)[0] == "passed" != history(A, 40_009)[0]
    assert gate("history", RUNS, "--as-of", "9999-12-31")[1] >= {"overdue"}
    assert "later --as-of" in refusal("history", RUNS, "--as-of", "2020-01-01")
    assert "not a date" in refusal("history", RUNS, "--as-of", "31.03.2026")


@pytest.mark.parametrize("notes", [[], ["this is a rehearsal on the CPU, since nothing else was found"]])
def test_a_rehearsal_does_not_stand_in_for_the_gpu(notes):
    cpu = {"device": "cpu", "system": "CPU", "precision": "fp32", "sensor": "estimate"}
    store(RUNS, *nights([1] * 5), *repeats(0.01, 5, made=cpu, notes=notes))
    assert history(RUNS, 5) == ("undecided", {"rehearsed", "no_baseline"})
    assert gate("compare", store(B, *repeats(1, -1)), RUNS) == ("undecided", {"rehearsed"})
    assert check(RUNS, WITHIN, flags=["--latest"]) == ("undecided", {"rehearsed"})
    assert choice(RUNS, "--deadline-days", 2) == ("undecided", {"rehearsed"}, None)
    doubts = [setting["doubts"].get("tokens_per_second") for setting in report(RUNS)["settings"]]
    assert sum(map(bool, doubts)) == 1
    store(RUNS, *repeats(1, 6))
    assert gate("compare", B, RUNS)[0] == check(RUNS, WITHIN)[0] == choice(RUNS, "--deadline-days", 2)[0] == "passed"
    store(A, *nights([1] * 5), *nights([0.01] * 5, made=cpu))
    assert history(A, 4)[0] == "passed"


def test_a_later_run_that_was_asked_to_use_the_cpu_casts_no_doubt_on_a_single_visit():
    cpu = {"device": "cpu", "system": "CPU", "precision": "fp32", "sensor": "estimate"}
    store(RUNS, *repeats(), *repeats(0.01, 2, made=cpu))
    assert choice(RUNS, "--deadline-days", 2)[0] == check(RUNS, WITHIN)[0] == "passed"


def test_a_rerun_on_one_sound_node_does_not_clear_the_doubtful_nodes():
    store(A, *repeats())
    store_as_jube(B, *(result(f"n{number}") for number in range(4)), result("n4", 0.6, **HOST_BOUND))
    store_as_jube(B, result("n0", night=1))
    verdict, codes = gate("compare", A, B)
    assert verdict != "passed" and codes == {"host_bound"}
    store_as_jube(B, result("n4", night=2))
    assert gate("compare", A, B)[0] == "passed"


def test_the_runs_from_before_an_upgrade_neither_pass_nor_plan():
    def on(version, records):
        return [{**record, "labels": {**record["labels"], "system_version": version}} for record in records]

    store(A, *on("spring", repeats()))
    store(B, *on("spring", nights([1] * 2, 1)), *on("autumn", nights([0.7] * 2, 3)))
    assert gate("compare", A, B) == ("failed", {"below_bar"})
    assert choice(B, "--deadline-days", 0.13)[:2] == ("failed", {"beyond_limits"})


def test_a_node_that_fails_for_a_reason_of_its_own_is_the_worst_of_its_check():
    store(RUNS, *(result(f"n{number}") for number in range(5)), result("n5", 0.7, **HOST_BOUND))
    worst = checked(RUNS, WITHIN)["checks"][0]["worst"]
    assert worst["hosts"] == "n5" and worst["margin"] == approx(-0.27)


def dangling_job(folder):
    (next(folder.glob("0*")) / "000009_benchmark").symlink_to("parts/000001/000009_benchmark")


def killed_attempt(folder):
    (folder / "CPU_power.0.journal.jsonl").touch()


def future_date(folder):
    later = (datetime.now(timezone.utc) + timedelta(days=1)).isoformat()
    store_as_jube(folder, result(started=later, ended=later))


def clock_put_back(folder):
    store_as_jube(folder, result(night=-300))


@pytest.mark.parametrize(
    ("spoil", "code"),
    [
        (dangling_job, "missing_job"),
        (killed_attempt, "unfinished"),
        (future_date, "misdated"),
        (clock_put_back, "misdated"),
    ],
)
def test_a_silent_or_misdated_run_passes_nowhere(spoil, code):
    store(A, *repeats(night=-1))
    for night in range(4):
        store_as_jube(RUNS, *repeats(night=night))
    assert history(RUNS, 3)[0] == check(RUNS, FLOOR)[0] == "passed"
    spoil(RUNS)
    for found in (history(RUNS, 3), check(RUNS, FLOOR, flags=["--latest"]), gate("compare", A, RUNS)):
        assert found == ("undecided", {code})
    assert choice(RUNS, "--deadline-days", 1) == ("undecided", {code}, None)


def test_a_clock_that_was_ahead_does_not_make_an_old_run_the_latest():
    for number, night in enumerate([0, 1, 2, 40, 4, 5, 6]):
        store_as_jube(RUNS, *repeats(1 if number < 5 else 0.7, night))
    findings = answer("history", RUNS, "--fail-below", 0.95, "--as-of", day(6))["check"]["findings"]
    assert outcome("", findings)[1] == {"misdated", "below_bar"}
    assert all(day(39) in finding["reason"] or day(40) in finding["reason"] for finding in findings[:3])


def test_a_job_that_waited_in_the_queue_is_not_misdated():
    store_as_jube(RUNS, result(night=3)), store_as_jube(RUNS, result("m1", made={"system": "A100"}))
    assert check(RUNS, FLOOR) == ("passed", set())


def test_a_set_that_lacks_a_benchmark_is_told_so():
    store(A, *repeats(), *repeats(made={"workload": "llama", "model": "tiny"})), store(B, *repeats(hosts="m1"))
    assert gate("compare", A, B) == ("failed", {"lacks_benchmark"})
    lacking = "lacks the benchmark llama"
    assert f"B {lacking}" in perjoule("compare", A, B).stdout
    assert (
        f"b {lacking}." in report(A, B)["warnings"]
        and f"b {lacking}." in answer("plan", A, B, "--tokens", 1)["remarks"]
    )
    assert lacking in checked(B, "{benchmark: llama, metric: loss, at_least: 0}")["checks"][0]["findings"][0]["reason"]


@pytest.mark.parametrize("copy", ["0-first", "z-last"])
def test_a_copy_of_a_job_is_no_later_run(copy):
    store_as_jube(RUNS / "jobs", result(speed=0.5), result(minute=2), result(minute=4))
    shutil.copytree(next(RUNS.glob("jobs/*/000002_benchmark")), RUNS / copy / "000002_benchmark")
    assert check(RUNS, FLOOR, flags=["--latest"]) == ("failed", {"beyond_bound"})


def test_a_copy_of_the_baseline_passes_nothing_and_tonight_is_not_its_own_baseline():
    shutil.copytree(store(A, *repeats()), B)
    assert gate("compare", A, B) == ("undecided", {"same_runs"})
    store(RUNS / "before", *repeats()), store(RUNS / "tonight", *repeats(0.93, 1))
    assert gate("compare", RUNS, RUNS / "tonight") == ("failed", {"below_bar"})


@pytest.mark.parametrize(
    ("old", "new"), [("H100 80GB", "NVIDIA H100 80GB"), ("AMD Radeon Graphics", "Instinct MI300X")]
)
def test_a_renamed_gpu_is_the_same_gpu(old, new):
    store(RUNS, *nights([1] * 4, made={"name": old}), *nights([0.85] * 2, 4, made={"name": new}))
    (setting,) = answer("history", RUNS)["settings"]
    (change,) = setting["metrics"]["tokens_per_second"]["changes"]
    assert change["changed"] == {"device name": {"from": old, "to": new}} and history(RUNS, 5)[0] == "failed"
    assert check(RUNS, f"{{where: {{device_name: {old}}}, metric: loss, at_least: 0}}")[0] == "passed"


# Which code ran


@pytest.mark.parametrize("name", ["code_digest", "script_digest"])
@pytest.mark.parametrize(("commit", "later"), [("c0ffee", "c0ffee"), ("c0ffee", "c0ffee-dirty"), (None, None)])
def test_other_code_under_one_commit_passes_only_if_allowed(name, commit, later):
    before = store(RUNS / "before", *with_code(nights([1] * 3), "a", commit, name))
    tonight = store(RUNS / "tonight", *with_code(repeats(2, 3), "b", later, name))
    allow = ("--allow", "code")
    assert "--allow code" in refusal("compare", before, tonight)
    assert history(RUNS, 3) == check(RUNS, FLOOR, flags=["--latest"]) == ("undecided", {"code_differs"})
    offers = ("--label", "A", before, "--label", "B", tonight)
    assert choice(*offers, "--deadline-days", 1) == ("undecided", {"code_differs"}, None)
    assert {card["setting"] for card in report(*offers)["answers"]} == {"not ranked"}

    assert gate("compare", before, tonight, *allow)[0] == history(RUNS, 3, *allow)[0] == "passed"
    assert check(RUNS, FLOOR, flags=allow)[0] == choice(*offers, "--deadline-days", 1, *allow)[0] == "passed"
    assert cards(report(*offers, *allow))["Fastest"]["setting"] == "B: 1 x H100"


def test_other_code_is_shown_and_never_pooled():
    store(RUNS / "a", *with_code(repeats(), "a", "first")), store(RUNS / "b", *with_code(repeats(), "b", "second"))
    assert [setting["n"] for setting in report(RUNS)["settings"]] == [3, 3]
    assert [each["n"] for each in answer("history", RUNS)["settings"][0]["metrics"]["tokens_per_wh"]["points"]] == [
        3,
        3,
    ]
    record = answer("compare", RUNS / "a", RUNS / "b", "--fail-below", 0.95)
    assert record["check"]["verdict"] == "passed" and record["pairs"][0]["differences"][0]["name"] == "code_digest"
    assert gate("compare", store(A, *repeats()), RUNS / "b")[0] == "passed"  # an older run recorded no digest


def test_the_network_library_and_the_attention_kernel_are_changes():
    def using(records, **facts):
        return [{**record, "provenance": {**record["provenance"], **facts}} for record in records]

    store(RUNS / "a", *using(nights([1] * 3), nccl="2.21", nccl_transport="IB", attention="flash"))
    store(RUNS / "b", *using(nights([0.8] * 2, 3), nccl="2.27", nccl_transport="Socket", attention="math"))
    (change,) = answer("history", RUNS)["settings"][0]["metrics"]["tokens_per_second"]["changes"]
    assert change["changed"].keys() == {"nccl", "nccl_transport", "attention"}
    assert "nccl_transport IB against Socket" in perjoule("compare", RUNS / "a", RUNS / "b").stdout
