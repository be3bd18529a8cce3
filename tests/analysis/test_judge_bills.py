"""Bills take the widest scope that was measured, and no interval reaches zero."""

from pathlib import Path

import pytest
from pytest import approx
from support.in_process import perjoule
from support.judge import RUNS, A, B, answer, cards, choice, repeats, report, with_sensor
from support.made_fleet import result, store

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
