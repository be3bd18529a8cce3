"""One judge behind every command: a doubtful figure decides nothing."""

import json
import re
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.commands import ROOT
from support.judge import (
    EXIT_CODES,
    FLOOR,
    HOST_BOUND,
    LOST_PATH,
    RUNS,
    WITHIN,
    A,
    B,
    answer,
    cards,
    check,
    checked,
    choice,
    gate,
    graded,
    history,
    repeats,
    report,
    with_energy,
)
from support.made_fleet import nights, result, store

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
