"""Verdicts follow the machine's latest state, through the noise of real nights."""

import random
import re
from pathlib import Path
from xml.etree import ElementTree

import pytest
from pytest import approx
from support.in_process import perjoule, refusal
from support.judge import RUNS, A, B, answer, choice, day, gate, graded, history, repeats, report
from support.made_fleet import RATE, nights, one_sided, result, store, store_as_jube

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
