"""One judge behind every command: a doubtful figure decides nothing, and silence is no pass."""

import json
import random
import re
import shutil
import tempfile
from datetime import datetime, timedelta, timezone
from pathlib import Path
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from support.commands import ROOT
from support.in_process import perjoule, refusal
from support.made_fleet import FIRST_NIGHT, RATE, checks, nights, one_sided, result, store, store_as_jube

EXIT_CODES = {"passed": 0, "failed": 1, "undecided": 2}
A, B, RUNS = Path("a"), Path("b"), Path("runs")
FLOOR = "{metric: tokens_per_second, at_least: 95000}"
WITHIN = "{metric: tokens_per_second, within: 3%}"


def answer(*arguments):
    """The JSON of a command, whose exit code must be its verdict's."""
    done = perjoule(*arguments, "--json", code=None)
    record = json.loads(done.stdout)
    assert done.returncode == EXIT_CODES[(record.get("check") or record).get("verdict", "passed")], done.stderr
    return record


def outcome(verdict, findings):
    return verdict, {finding["code"] for finding in findings}


def checked(folder, *clauses, flags=()):
    contract = Path(folder).with_name("contract.yaml")
    contract.write_text(f"checks: [{', '.join(clauses)}]")
    return answer("check", folder, "--contract", contract, *flags)


def check(folder, *clauses, flags=()):
    record = checked(folder, *clauses, flags=flags)
    return outcome(record["verdict"], [finding for each in record["checks"] for finding in each["findings"]])


def gate(*arguments):
    record = answer(*arguments, "--fail-below", 0.95)["check"]
    return outcome(record["verdict"], record["findings"])


def day(night):
    return f"{FIRST_NIGHT + timedelta(days=night, hours=6):%Y-%m-%d}"


def history(folder, night, *flags):
    """As on the morning after that night."""
    return gate("history", folder, "--as-of", f"{day(night)}T06:00", *flags)


def choice(*arguments):
    (found,) = answer("plan", *arguments, "--tokens", 1e9)["choices"]
    return *outcome(found["verdict"], found["findings"]), found["option"] and found["option"]["set"]


def report(*arguments, code=0):
    with tempfile.TemporaryDirectory() as folder:
        perjoule("report", *arguments, "--out", Path(folder, "s.json"), code=code)
        return json.loads(Path(folder, "s.json").read_text())


def cards(record):
    return {card["question"].split(",")[0].split(" per ")[0]: card for card in record["answers"]}


def graded(quality, code):
    return {"throughput": {"quality": quality, "reasons": [{"code": code, "grade": quality, "text": code}]}}


def with_energy(record, **keys):
    return {**record, "energy": {**record["energy"], **keys}}


def with_code(records, digest, commit="c0ffee", name="code_digest"):
    commit_name = "commit" if name == "code_digest" else "script_commit"
    return [{**r, "provenance": {**r["provenance"], name: digest * 64, commit_name: commit}} for r in records]


def with_sensor(records, scope, factor, **facts):
    """Beside the GPU's, which counts, another sensor that reads `factor` times as much."""
    for record in records:
        (gpu,) = record["energy"]["sensors"]
        other = {
            "channel": f"command:{scope}",
            "scope": scope,
            "counted": False,
            "energy_wh": factor * gpu["energy_wh"],
        }
        record["energy"]["sensors"].append({**gpu, **other, **facts})
    return records


def repeats(speed=1, night=0, **options):
    return nights([speed], night, **options)


HOST_BOUND = {"note_codes": ["host_bound"]}
LOST_PATH = {"fast_paths": [], "fast_paths_lost": {"compile": "no compiler"}}
# How each is made, and its code for the rate and for the efficiency.
DEFECTS = {
    "none": (lambda r: r, None, None),
    "short window": (lambda r: with_energy(r, quality="fair"), None, None),
    "shared device": (lambda r: with_energy(r, quality="poor"), None, "poor_energy"),
    "incomplete": (lambda r: with_energy(r, complete=False), None, "partial_energy"),
    "estimate": (lambda r: with_energy(r, source="estimated", quality="poor"), None, "unmeasured_energy"),
    "replay": (lambda r: with_energy(r, source="replay"), None, "unmeasured_energy"),
    "suspended": (lambda r: {**r, **graded("poor", "stall")}, "unsteady", "unsteady"),
    "brief stall": (lambda r: {**r, **graded("fair", "stall")}, "unsteady", "unsteady"),
    "retries": (lambda r: {**r, **graded("fair", "allocator_retries")}, "unsteady", "unsteady"),
    "host-bound": (lambda r: {**r, **HOST_BOUND}, "host_bound", "host_bound"),
    "lost path": (lambda r: {**r, "fast_paths_lost": {"compile": "x"}}, "fast_path_lost", "fast_path_lost"),
}


@pytest.mark.slow
@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from(["none", "none", *DEFECTS]), min_size=3, max_size=3), st.floats(0.99, 1.5))
def test_all_five_commands_agree_on_what_may_be_judged(names, speed):
    with tempfile.TemporaryDirectory() as scratch:
        runs = Path(scratch, "runs")
        before = store(runs / "before", *nights([1] * 3))
        made = [DEFECTS[name][0](record) for name, record in zip(names, repeats(speed, 3), strict=True)]
        tonight = store(runs / "tonight", *made)
        (option,) = answer("plan", tonight, "--tokens", 1e9, "--price", 1)["options"]
        (setting,) = report(tonight, "--price", 1)["settings"]
        for column, key, figure in ((1, "tokens_per_second", "days"), (2, "tokens_per_wh", "cost")):
            codes = {DEFECTS[name][column] for name in names} - {None}
            verdicts = [
                check(tonight, f"{{metric: {key}, at_least: 1}}"),
                gate("compare", before, tonight, "--metrics", key),
                history(runs, 3, "--metrics", key),
            ]
            for verdict, found in verdicts:
                assert verdict == ("undecided" if codes else "passed") and found <= codes
            assert (figure in option) == (key not in setting["doubts"]) == (not codes)
        assert ("cost_per_billion_tokens" in setting["metrics"]) == ("cost" in option)


def test_every_code_is_in_the_manual():
    source = " ".join(path.read_text() for path in (ROOT / "src/perjoule/analysis").glob("*.py"))
    codes = set(re.findall(r'(?:[Ff]inding|Trust|skip|Suspect|offer\.fail)\(\s*"([a-z_]+)"', source))
    page = (ROOT / "docs/reference/verdicts.md").read_text()
    assert len(codes) > 25 and [code for code in codes if f"`{code}`" not in page] == []


# Doubt


@pytest.mark.parametrize(
    ("keys", "code"), [(HOST_BOUND, "host_bound"), (LOST_PATH, "fast_path_lost"), (graded("poor", "drift"), "unsteady")]
)
def test_a_node_that_is_slow_for_a_reason_of_its_own_fails(keys, code):
    store(A, result("n1"), result("n2"), result("n3"), result("n4", 0.8, **keys))
    assert check(A, WITHIN) == ("failed", {code}) and checked(A, FLOOR)["failing_nodes"] == "n4"
    assert {suspect["host"] for suspect in report(A)["suspects"]} == {"n4"}
    store(B, *(result(f"n{number}", 0.8, **keys) for number in range(4)))
    assert check(B, FLOOR) == ("undecided", {code})

    before, tonight = store(RUNS / "before", *nights([1] * 3)), store(RUNS / "tonight", *repeats(0.8, 3, **keys))
    assert gate("compare", before, tonight) == history(RUNS, 3) == ("failed", {code})


@pytest.mark.parametrize(("quality", "speed", "verdict"), [("poor", 0.5, 2), ("fair", 0.93, 2), ("fair", 0.8, 1)])
def test_a_stall_excuses_as_much_as_it_may_have_cost(quality, speed, verdict):
    store(A, result("n1"), result("n2"), result("n3", speed, **graded(quality, "stall")))
    assert EXIT_CODES[check(A, FLOOR)[0]] == verdict


def test_one_repeat_that_lost_a_fast_path_is_not_passed_over():
    store(A, *repeats(fast_paths=["compile"]))
    store(B, *repeats(fast_paths=["compile"]), result(**LOST_PATH))
    assert gate("compare", A, B) == gate("compare", B, A) == ("undecided", {"fast_path_lost"})


def test_energy_that_was_always_poor_is_no_missing_sensor():
    store(RUNS, *(with_energy(record, quality="poor") for record in nights([1] * 4)))
    assert history(RUNS, 3) == ("undecided", {"poor_energy"})


def test_a_doubtful_setting_gets_no_rank_and_no_bill():
    store(A, *repeats(1.5, **HOST_BOUND)), store(B, *repeats(hosts="m1")), store(Path("c"), *repeats(0.9, hosts="k1"))
    record = report(A, B, "c", "--price", 1)
    assert {card["setting"] for card in record["answers"]} == {"b: 1 x H100"}
    assert ["cost_per_billion_tokens" in setting["metrics"] for setting in record["settings"]] == [False, True, True]
    assert choice(A, B, "--deadline-days", 1) == ("undecided", {"host_bound"}, None)
    assert answer("plan", A, "--tokens", 1e9)["verdict"] == "undecided"


def test_a_doubtful_setting_that_loses_anyway_holds_up_no_plan():
    store(RUNS, *repeats(made={"batch_size": 8}), *repeats(0.5, **HOST_BOUND))
    assert choice(RUNS, "--deadline-days", 1)[0] == "passed"


def test_an_estimate_gets_no_interval_price_or_co2():
    store(A, *repeats(made={"sensor": "estimate"})), store(B, *repeats(1.2, made={"sensor": "estimate"}))
    costs = ("--price", 1, "--carbon", 400)
    (option,) = answer("plan", A, "--tokens", 1e9, *costs)["options"]
    assert option["kwh"]["low"] is None and option["days"]["low"] and not {"cost", "co2_kg"} & option.keys()
    assert (
        choice(A, "--budget-kwh", 1e-6) == choice(A, "--budget-kwh", 1e9) == ("undecided", {"unmeasured_energy"}, None)
    )
    record = report(A, B, *costs)
    assert all(s["metrics"]["tokens_per_wh"]["low"] is None for s in record["settings"])
    assert cards(record)["Efficiency"]["setting"] == "not ranked" and not re.search(
        "cost|co2", json.dumps(record["settings"])
    )
    compared = answer("compare", A, B, "--fail-below", 0.95)
    efficiency = compared["pairs"][0]["metrics"]["tokens_per_wh"]
    assert (compared["check"]["verdict"], efficiency["verdict"], efficiency["low"]) == ("passed", "unreliable", None)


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


# Time


@pytest.mark.parametrize("now", [0.8, 1.25])
@pytest.mark.parametrize("dated_folders", [False, True])
def test_plan_compare_and_the_page_take_the_latest_stable_stretch(now, dated_folders):
    for night, speed in enumerate([1] * 6 + [now] * 2):
        store(RUNS / str(night) if dated_folders else RUNS, *repeats(speed, night))
    (option,) = answer("plan", RUNS, "--tokens", RATE * 86400)["options"]
    assert option["n"] == 6 and option["days"]["value"] == approx(1 / now, rel=0.01)
    (pair,) = answer("compare", store(A, *repeats(night=-1)), RUNS)["pairs"]
    assert pair["metrics"]["tokens_per_second"]["ratio"] == approx(now, rel=0.01)
    (setting,) = report("--label", "all", RUNS)["settings"]
    assert (setting["n"], len(setting["earlier_runs"])) == (6, 18)


def test_a_plan_does_not_count_on_what_the_machine_no_longer_does():
    capped = nights([0.8] * 2, 4)
    for record in capped:
        record["energy"]["sensors"][0]["enforced_limit_w"] = 400.0
    store(RUNS, *nights([1] * 4), *capped)
    assert choice(RUNS, "--deadline-days", 1.1 * 1e9 / RATE / 86400)[:2] == ("failed", {"beyond_limits"})


def under(watts, records):
    for record in records:
        record["energy"]["sensors"][0]["enforced_limit_w"] = watts
    return records


DEADLINE = ("--deadline-days", 1.1 * 1e9 / RATE / 86400)
ASKED_FOR_400 = {"made": {"power_limit": 400.0}}


def test_a_power_limit_that_every_night_now_asks_for_is_the_machines_state():
    store(RUNS, *nights([1] * 4), *nights([0.8] * 3, 4, **ASKED_FOR_400))
    assert choice(RUNS, *DEADLINE)[:2] == ("failed", {"beyond_limits"})
    assert gate("compare", store(A, *repeats(night=-1)), RUNS) == ("failed", {"below_bar"})


@pytest.mark.parametrize("capped_nights", [[4, 5], [3, 4, 5, 6]], ids=["an experiment", "side by side"])
def test_a_power_limit_that_was_only_tried_is_one_more_option(capped_nights):
    store(RUNS, *nights([1] * 4))
    for night in capped_nights:
        store(RUNS, *repeats(0.8, night, **ASKED_FOR_400))
    assert choice(RUNS, *DEADLINE)[0] == "passed"
    assert len(answer("plan", RUNS, "--tokens", 1e9)["options"]) == 2


@pytest.mark.parametrize(
    ("hosts", "nightly_host", "capped_nights", "verdict"),
    [
        ("n1", "n1", 1, "undecided"),
        ("n1,n2,n3", "n1", 3, "undecided"),
        ("n1,n2,n3", "n1", 1, "passed"),
        ("n1", "n2", 3, "passed"),
    ],
)
def test_a_cap_outdates_the_settings_that_have_not_run_since(hosts, nightly_host, capped_nights, verdict):
    store(RUNS, *under(700.0, repeats(hosts=hosts, made={"batch_size": 8})))
    store(RUNS, *under(700.0, nights([0.85] * 3, 1, hosts=nightly_host)))
    store(RUNS, *under(400.0, nights([0.7] * capped_nights, 4, hosts=nightly_host)))
    wanted = {"other_limit"} if verdict == "undecided" else set()
    assert choice("--label", "all", RUNS, *DEADLINE)[:2] == (verdict, wanted)


@pytest.mark.parametrize(("speeds", "code"), [([1], "needs_repeats"), ([1.2, 2.4], "too_noisy")])
def test_a_plan_passes_only_with_an_interval(speeds, code):
    store(RUNS, *(result(speed=speed) for speed in speeds))
    assert choice(RUNS, *DEADLINE)[:2] == ("undecided", {code})


@pytest.mark.parametrize(
    ("speeds", "shown"), [([1, 1.001], r"0\.000100? +0\.000\d+ to"), ([0.7, 1.3], "wide, but below 1")]
)
def test_a_tiny_ratio_keeps_its_digits_and_agrees_with_its_verdict(speeds, shown):
    store(B, *(result(speed=1e-4 * speed) for speed in speeds))
    printed = perjoule("compare", store(A, result(), result(speed=1.001)), B, "--metrics", "throughput").stdout
    assert re.search(f"{shown}.* worse", printed), printed


def test_one_capped_node_does_not_replace_another():
    capped = repeats(0.8, 3, hosts="n2")
    for record in capped:
        record["energy"]["sensors"][0]["enforced_limit_w"] = 400.0
    assert len(answer("plan", store(RUNS, *repeats(), *capped), "--tokens", 1e9)["options"]) == 2


def test_last_weeks_stall_no_longer_counts():
    store(RUNS, *nights([1] * 4), result(speed=0.6, night=1, **graded("poor", "stall")))
    (option,) = answer("plan", RUNS, "--tokens", 1e9)["options"]
    assert (option["n"], option["doubt"]) == (12, None)


def test_two_nodes_are_no_trend():
    store(RUNS, *nights([1] * 4), *nights([0.9] * 3, 4, hosts="n2"))
    assert history(RUNS, 6) == ("undecided", {"other_nodes"})
    record = report(RUNS)
    assert not record["changes"] and not record["warnings"] and record["settings"][0]["n"] == 21


def test_one_slow_node_that_ran_again_is_not_the_machines_latest_state():
    store_as_jube(RUNS, *(result(f"n{node}", 0.7 if node == 3 else 1 + node / 1000) for node in range(12)))
    store_as_jube(RUNS, *repeats(0.7, 1, hosts="n3"))
    record = report(RUNS)
    assert record["settings"][0]["n"] == 15 and not record["changes"]


def test_a_slower_node_that_the_scheduler_chooses_now_and_then_is_no_loss():
    for night, node in enumerate("1121222111211122"):
        store(RUNS, *repeats(1 if node == "1" else 0.9, night, hosts=f"n{node}"))
    assert history(RUNS, 15) == ("passed", set())


@pytest.mark.parametrize(("last", "verdict"), [(1, "passed"), (0.9, "failed")])
def test_runs_on_whichever_nodes_were_free_are_one_history(last, verdict):
    rng = random.Random(2)
    for night, speed in enumerate([1] * 10 + [last] * 2):
        store_as_jube(RUNS, *(result(f"n{n}", speed * rng.gauss(1, 0.01), night) for n in rng.sample(range(8), 3)))
    assert history(RUNS, 11)[0] == verdict


def each_night(speed_of, together=True, nodes=8, count=6):
    rng = random.Random(4)
    for night in range(count):
        speeds = {f"n{node}": speed_of(node, night) for node in range(nodes)}
        made = [result(host, speed * rng.gauss(1, 0.005), night) for host, speed in speeds.items() if speed]
        for records in [made] if together else ([record] for record in made):
            store_as_jube(RUNS, *records)


@pytest.mark.parametrize("together", [True, False], ids=["one run for all", "a run for each"])
def test_each_node_has_a_history_that_names_the_one_that_got_worse(together):
    each_night(lambda node, night: 0.85 if node == 7 or (node == 3 and night > 3) else 1, together)
    record = answer("history", RUNS, "--fail-below", 0.95, "--as-of", day(5), "--junit", "history.xml")
    assert record["check"]["failing_nodes"] == "n3" and len(record["settings"][0]["nodes"]) == 8
    page = report(RUNS)
    assert {change["hosts"] for change in page["changes"]} == {"n3"} and page["settings"][0]["n"] == 44
    assert {suspect["host"] for suspect in page["suspects"]} == {"n3", "n7"}
    root = ElementTree.parse("history.xml").getroot()
    assert [root.get(name) for name in ("tests", "failures", "errors")] == ["4", "2", "0"]
    assert "n3" in root.find(".//failure").get("message")


def test_a_node_that_has_stopped_running_is_overdue():
    each_night(lambda node, night: None if node == 2 and night > 5 else 1, count=10)
    (finding,) = answer("history", RUNS, "--fail-below", 0.95, "--as-of", day(9))["check"]["findings"]
    assert (finding["code"], finding["hosts"]) == ("overdue", "n2")


def test_a_drained_node_is_undecided_until_it_has_run_again():
    each_night(lambda node, night: 1, count=3)
    store_as_jube(RUNS, *(result(f"n{node}", night=3, status="ok" if node else "untested") for node in range(8)))
    store_as_jube(RUNS, result("n1", night=3, minute=30))
    assert history(RUNS, 3) == ("undecided", {"untested"})
    assert history(store_as_jube(RUNS, result("n0", night=3, minute=60)), 3) == ("passed", set())


def test_the_partners_of_a_node_that_got_worse_are_not_blamed():
    pairs = [f"n{node},n{(node + 1) % 6}" for node in range(6)]
    for night in range(5):
        store_as_jube(RUNS, *(result(pair, 0.7 if "n3" in pair and night > 2 else 1, night) for pair in pairs))
    assert answer("history", RUNS, "--fail-below", 0.95, "--as-of", day(4))["check"]["failing_nodes"] == "n3"


def test_junit_needs_a_bar_and_replaces_only_its_own_file():
    store(RUNS, *nights([1] * 3))
    assert "--fail-below" in refusal("history", RUNS, "--junit", "j.xml")
    for _ in range(2):
        perjoule("history", RUNS, "--fail-below", 0.95, "--junit", "j.xml", code=2)
    assert ElementTree.parse("j.xml").getroot().get("errors") == "1"
    Path("j.xml").write_text("mine")
    assert "not from an earlier history" in refusal("history", RUNS, "--fail-below", 0.95, "--junit", "j.xml")


# Real noise


def singles(speeds):
    rng = random.Random(0)
    return [result(speed=speed * rng.gauss(1, 0.005), night=night) for night, speed in enumerate(speeds)]


@pytest.mark.parametrize("dip", [[0.59], [0.8, 0.75], [1.3]])
def test_a_lone_dip_is_no_step(dip):
    store(RUNS, *singles([1] * 10 + dip + [1] * 4 + [0.88] * 8))
    rate = answer("history", RUNS)["settings"][0]["metrics"]["tokens_per_second"]
    assert [change["size"] for change in rate["changes"]] == [approx(-0.12, abs=0.01)] and len(rate["lone"]) == len(dip)


def test_one_slow_run_on_a_machine_that_has_them_is_undecided_until_repeated():
    store(RUNS, *singles([1, 1, 0.8, 1, 1, 1, 1, 0.75, 1, 1, 1, 1, 0.8, 0.8]))
    assert history(RUNS, 12) == ("undecided", {"repeat_it"}) and history(RUNS, 13) == ("failed", {"below_bar"})


def test_one_good_run_each_night_does_not_hide_the_others():
    store(RUNS, *nights([1] * 5), *(result(speed=s, night=night) for night in (5, 6, 7) for s in (1, 0.8, 0.75)))
    assert history(RUNS, 5)[0] == "passed" and history(RUNS, 7) == ("failed", {"often_slow"})


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ((1, 1.005, 0.995), (1, 1.005, 0.75), ("undecided", {"slow_runs"})),
        ((1, 1.005, 0.75), (0.9, 0.905, 0.895), ("undecided", {"slow_runs"})),
        ((1, 1.005, 0.995), (1, 1.005, 0.88), ("passed", set())),
        ((1, 1.03, 0.97), (0.99, 0.96, 0.93), ("undecided", {"too_noisy"})),
    ],
)
def test_a_slow_run_neither_fails_nor_passes_a_comparison(a, b, expected):
    store(A, *(result(speed=speed) for speed in a)), store(B, *(result(speed=speed) for speed in b))
    assert gate("compare", A, B) == expected


def test_sound_nodes_with_real_noise_do_not_fail():
    rng = random.Random(1)
    each_night(lambda node, night: one_sided(rng), nodes=16, count=10)
    assert history(RUNS, 9)[1] <= {"repeat_it"}


# Nodes


def fleet(slow):
    rng = random.Random(0)
    return [result(f"n{number:02}", 1 + rng.uniform(-0.02, 0.02)) for number in range(1, 40)] + [result("n40", slow)]


@pytest.mark.parametrize(("again", "expected"), [(1, ("passed", set())), (0.965, ("failed", {"far_from_median"}))])
def test_a_narrow_miss_is_undecided_until_it_is_repeated(again, expected):
    store(RUNS, *fleet(0.965))
    assert check(RUNS, WITHIN) == ("undecided", {"narrow_miss"}) and checked(RUNS, WITHIN)["undecided_nodes"] == "n40"
    assert check(RUNS, "{metric: tokens_per_second, at_least: 97000}") == ("failed", {"beyond_bound"})
    assert check(store(RUNS, result("n40", again, night=1)), WITHIN) == expected


@pytest.mark.parametrize("nodes", [20, 50])
def test_about_one_sound_fleet_in_a_hundred_fails_within_however_small_it_is(nodes):
    outcomes = checks(600, nodes, slow=1)
    assert outcomes["a sound node fails"] <= 9


def test_a_wide_miss_fails_at_once():
    assert check(store(RUNS, *fleet(0.92)), WITHIN) == ("failed", {"far_from_median"})


@pytest.mark.parametrize("metric", ["tokens_per_second", "power_per_device_w"])
def test_the_better_of_two_nodes_is_never_drawn_as_failing(metric):
    store(RUNS, result("n1"), result("n2", 0.8, made={"watts": 400.0}))
    assert checked(RUNS, f"{{metric: {metric}, within: 3%}}")["failing_nodes"] == "n2"
    perjoule("report", RUNS, "--contract", "contract.yaml", "--out", "r.md", code=1)
    assert "These stand out: n2\n" in Path("r.md").read_text()


def test_a_draft_leaves_out_doubtful_runs_and_takes_latest():
    store_as_jube(RUNS, result("n1"), result("n2", 0.5, **HOST_BOUND), result("n3", 0.5, **LOST_PATH))
    store_as_jube(RUNS, result("n4", status="failed"))
    store_as_jube(RUNS, result("n4", night=1))
    assert "--latest" in refusal("check", RUNS, "--write-contract", "c.yaml")
    assert "Left out 2 of 4 runs" in perjoule("check", RUNS, "--write-contract", "c.yaml", "--latest").stdout
    assert "at_least: 95000" in Path("c.yaml").read_text()


@pytest.mark.parametrize(
    "where", ["batch_size: 32", "seed: 7", "My-Rate: 1e-3", "timelimit: '00:10:00'", "mail: null", "power_limit: 0"]
)
def test_where_takes_a_users_own_parameters_and_those_of_the_job(where):
    for speed, own, job in (
        (1, ("batch_size=32", "seed=7", "my_rate=0.001"), {"timelimit": "00:10:00", "mail": "", "power_limit": "0"}),
        (
            0.5,
            ("batch_size=16", "seed=42", "my_rate=0.1"),
            {"timelimit": "00:30:00", "mail": "a@example.org", "power_limit": "300"},
        ),
    ):
        record = result(speed=speed)
        record["description"]["workload"] = record["spec"]["workload"] = "custom"
        record["spec"]["settings"], record["provenance"]["parameters"] = own, job
        store(RUNS, record)
    assert check(RUNS, f"{{where: {{{where}}}, metric: tokens_per_second, at_least: 95000}}") == ("passed", set())


# Folders


def test_folders_that_share_no_host_are_sets_unless_one_label_joins_them():
    def size(devices, host):
        return repeats(devices, hosts=host, made={"ranks": devices, "global_batch_size": 8 * devices})

    store(A, *size(1, "north"), *size(2, "north")), store(B, *size(4, "south"))
    asked = ("--tokens", 1e9, "--devices", 8)
    assert [each["measured_devices"] for each in answer("plan", A, B, *asked)["options"]] == [[1, 2]]
    joined = answer("plan", "--label", "one", A, "--label", "one", B, *asked)
    assert [each["measured_devices"] for each in joined["options"]] == [[1, 2, 4]]
    assert report(A, B)["sets"] == ["a", "b"]


@pytest.mark.parametrize(("other", "sets"), [("south7", ["a", "b"]), ("north7", [])])
def test_folders_inside_one_path_are_two_vendors_if_nothing_joins_them(other, sets):
    store(RUNS / "a", *repeats(hosts="north1")), store(RUNS / "b", *repeats(hosts=other, made={"ranks": 2}))
    record = report(RUNS)
    assert record["sets"] == sets and bool(record["scaling"]) == (not sets)


def test_two_machines_have_two_histories():
    store(A, *nights([1] * 4)), store(B, *nights([1, 1, 1, 0.9], hosts="m1"))
    assert gate("history", A, B, "--as-of", day(3)) == ("failed", {"below_bar"})


def test_the_numbered_runs_of_one_output_folder_are_one_machine():
    store_as_jube(RUNS, *repeats()), store_as_jube(RUNS, *repeats(hosts="n2"))
    assert report(*RUNS.iterdir())["sets"] == []


@pytest.mark.parametrize("gap", [1.01, 1.035, 1.05, 1.07, 1.2])
def test_a_pairs_verdict_is_the_same_wherever_it_shows(gap):
    for folder, speed, host in ((A, 1, "north"), (B, gap, "south")):
        for ranks in (1, 2, 4):
            store(folder, *(result(host, speed * ranks * each, made={"ranks": ranks}) for each in (0.99, 1, 1.01)))
    record = report(A, B)
    verdicts = [
        pairs[-1]["metrics"]["tokens_per_second"]["verdict"]
        for pairs in (
            record["side_by_side"][0]["pairs"],
            answer("compare", A, B)["pairs"],
            answer("compare", A, B, "--metrics", "throughput")["pairs"],
        )
    ]
    card = cards(record)["Fastest on 4 devices"]["text"]
    assert set(verdicts) == {"better" if "beyond the noise" in card else "inside the noise"}


def test_offers_that_did_unlike_work_are_ranked_only_if_allowed():
    store(A, *repeats()), store(B, *repeats(1.2, hosts="m1", made={"dropout": 0.1}))
    assert {card["setting"] for card in report(A, B)["answers"]} == {"not ranked"}
    assert choice(A, B, "--deadline-days", 1) == ("undecided", {"unlike_work"}, None)
    assert cards(report(A, B, "--allow", "dropout"))["Fastest"]["setting"].startswith("b: ")
    assert choice(A, B, "--deadline-days", 1, "--allow", "dropout") == ("passed", set(), "b")


# Bills


def kwh(folder, *flags):
    (option,) = answer("plan", folder, "--tokens", 1e9, *flags)["options"]
    return option["kwh"]["value"], option["energy_scope"], option["at_least"]


def test_a_bill_takes_the_widest_scope_that_was_measured():
    gpus, *_ = kwh(store(A, *repeats()))
    store(B, *with_sensor(repeats(), "node", 2))
    assert kwh(A)[1:] == ("accelerators", True) and kwh(B) == (approx(2 * gpus), "node", False)
    assert kwh(B, "--scope", "accelerators") == (approx(gpus), "accelerators", False)
    assert kwh(store(Path("c"), *with_sensor(repeats(), "cpu", 0.5))) == (approx(1.5 * gpus), "accelerators+cpu", True)
    (setting,) = report(B, "--price", 1)["settings"]
    assert setting["metrics"]["cost_per_billion_tokens"]["mean"] == approx(2 * gpus) and not setting["bill_at_least"]
    assert "at least" in cards(report(A, "--price", 1))["Electricity"]["text"]
    assert "at least" in perjoule("plan", A, "--tokens", 1e9).stdout


@pytest.mark.parametrize(
    "facts", [{"quality": "poor"}, {"quality": "good", "complete": False}, {"energy_wh": None}, {"energy_wh": 0.1}]
)
def test_a_bad_reading_of_the_node_is_not_billed(facts):
    assert kwh(store(A, *with_sensor(repeats(), "node", 2, **facts)))[1:] == ("accelerators", True)


def test_a_lower_bound_can_fail_a_budget_and_not_pass_it():
    gpus, *_ = kwh(store(A, *repeats()))
    assert choice(A, "--budget-kwh", 0.9 * gpus)[:2] == ("failed", {"beyond_limits"})
    assert choice(A, "--budget-kwh", 3 * gpus)[:2] == ("undecided", {"lower_bound"})
    assert choice(A, "--budget-kwh", 1.5 * gpus, "--scope", "accelerators")[0] == "passed"
    store(B, *with_sensor(repeats(), "node", 2))
    assert [choice(B, "--budget-kwh", times * gpus)[0] for times in (1.5, 3)] == ["failed", "passed"]


@pytest.mark.parametrize(("speed", "winner"), [(3, "b"), (1.5, None)])
def test_across_scopes_only_the_wider_can_win(speed, winner):
    store(A, *repeats()), store(B, *with_sensor(repeats(speed, hosts="m1"), "node", 2))
    expected = ("passed", set(), winner) if winner else ("undecided", {"other_scope"}, None)
    assert choice(A, B, "--deadline-days", 9) == expected
    assert cards(report(A, B, "--price", 1))["Electricity"]["setting"] == ("b: 1 x H100" if winner else "not ranked")
    assert choice(A, B, "--deadline-days", 9, "--scope", "accelerators")[2] == "b"


@pytest.mark.parametrize(("speed", "winner"), [(0.5, "a: 1 x H100"), (2, "not ranked")])
def test_an_ipus_chip_is_less_than_a_gpus_board(speed, winner):
    store(A, *repeats()), store(B, *repeats(speed, hosts="m1", made={"sensor": "ipu"}))
    assert report(A, B)["answers"][1]["setting"] == winner


# Intervals


def test_no_interval_reaches_zero():
    store(RUNS, result(speed=0.00348), result(speed=0.00576))
    (setting,) = report(RUNS)["settings"]
    assert setting["metrics"]["tokens_per_second"] == {
        "mean": approx(462),
        "low": None,
        "high": None,
        "values": approx([348, 576]),
    }
    assert "462 (runs: 348; 576) tokens/s" in perjoule("report", RUNS, "--out", "s.md").stdout
    (option,) = answer("plan", RUNS, "--tokens", 1e9)["options"]
    assert option["days"]["low"] is None and len(option["days"]["values"]) == 2
    assert choice(RUNS, "--deadline-days", 1.01 * option["days"]["value"])[:2] == ("undecided", {"too_noisy"})
