"""Verdicts tell nodes, and the folders of different machines, apart."""

import random
from pathlib import Path

import pytest
from support.in_process import perjoule, refusal
from support.judge import (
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
    day,
    gate,
    repeats,
    report,
)
from support.made_fleet import checks, nights, result, store, store_as_jube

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
