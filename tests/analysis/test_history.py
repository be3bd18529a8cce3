"""`perjoule history`: steps, drifts, what changed with them, and the nightly verdict."""

import json
import shutil
from pathlib import Path

import pytest
from support.in_process import perjoule, refusal
from support.made_fleet import nights, result, store, store_as_jube, trials

from perjoule.analysis.loading import load_runs

RELEASE = Path(__file__).resolve().parents[1] / "releases/d63a9ff/files"
CODES = {"passed": 0, "failed": 1, "undecided": 2}


def last_date(folder):
    return max(run.date for run in load_runs([folder]).runs if run.date).isoformat()


def watched(folder, *flags):
    """As on the day of the last run, unless the flags say otherwise."""
    done = perjoule("history", folder, "--fail-below", 0.95, "--json", "--as-of", last_date(folder), *flags, code=None)
    record = json.loads(done.stdout)
    assert done.returncode == CODES[record["check"]["verdict"]]
    return record["check"]["verdict"], record


def rate_of(record):
    (setting,) = record["settings"]
    return setting["metrics"]["tokens_per_second"]


def test_a_step_is_dated_with_what_changed(tmp_path):
    later = nights([0.9] * 4, first=6, hosts="n2", driver="560.28", fast_paths=["compile"])
    for record in later:
        record["provenance"] = {**record["provenance"], "versions": {"torch": "2.8.0"}}
        record["energy"]["sensors"][0]["enforced_limit_w"] = 500.0
    store(tmp_path, *later, *nights([1] * 6))
    said = perjoule("history", tmp_path).stdout
    (line,) = [line for line in said.splitlines() if line.startswith("Tokens/s stepped down by")]
    facts = "torch from 2.7.0 to 2.8.0", "driver from 550.54 to 560.28", "power limit from none to 500 W"
    assert all(part in line for part in ("on 2026-03-07", *facts, "hosts from n1 to n2", "paths from none to compile"))
    verdict, record = watched(tmp_path)
    (change,) = rate_of(record)["changes"]
    assert verdict == "failed" and change["size"] == pytest.approx(-0.1, abs=0.01)
    assert change["changed"]["driver"] == {"from": "550.54", "to": "560.28"}


def test_a_loss_that_has_become_the_norm_still_fails_and_a_repaired_one_passes(tmp_path):
    assert watched(store(tmp_path, *nights([1] * 3 + [0.9] * 12)))[0] == "failed"
    verdict, record = watched(store(tmp_path, *nights([1], first=15)))
    assert verdict == "passed" and [round(change["size"], 1) for change in rate_of(record)["changes"]] == [-0.1, 0.1]


def test_one_lucky_night_sets_no_bar(tmp_path):
    assert watched(store(tmp_path, *nights([1, 1, 1.1, 1, 1])))[0] == "passed"


def test_a_loss_of_efficiency_alone_fails(tmp_path):
    store(tmp_path, *nights([1] * 4))
    for record in (hungry := nights([1], first=4)):
        record["metrics"]["tokens_per_wh"] *= 0.9
    (failure,) = watched(store(tmp_path, *hungry))[1]["check"]["failures"]
    assert failure.startswith("Tokens/Wh") and watched(tmp_path, "--metrics", "throughput")[0] == "passed"


def test_dates_are_ordered_as_instants(tmp_path):
    dates = ("2026-03-01T12:00:00", "2026-03-02T20:00:00+14:00", "2026-03-02T12:00:00Z", "2026-03-02T08:00:00-11:00")
    store(tmp_path, *(result(speed=speed, started=date) for speed, date in zip((1, 1, 1, 0.9), dates, strict=True)))
    verdict, record = watched(tmp_path)
    assert verdict == "failed" and [point["date"][8:13] for point in rate_of(record)["points"]] == [
        *("01T12", "02T06", "02T12", "02T19")
    ]


def test_a_point_is_one_night_across_midnight_or_one_perjoule_run(tmp_path):
    assert [p["n"] for p in rate_of(watched(store(tmp_path / "a", *nights([1, 1])))[1])["points"]] == [3, 3]
    for minute, speed in ((0, 1), (10, 1), (20, 0.9)):
        store_as_jube(tmp_path / "b", result(speed=speed, minute=minute), result(speed=speed, minute=minute + 1))
    verdict, record = watched(tmp_path / "b")
    assert verdict == "failed" and [point["n"] for point in rate_of(record)["points"]] == [2, 2, 2]


def test_the_parts_of_a_large_run_are_one_point(tmp_path):
    for night in range(3):
        for minute in (0, 5):
            store_as_jube(tmp_path / str(night) / "parts", result(night=night, minute=minute))
    assert [point["n"] for point in rate_of(watched(tmp_path)[1])["points"]] == [2, 2, 2]


def test_power_limits_side_by_side_are_settings_and_one_after_another_a_change(tmp_path):
    def limited(watts, speeds, first=0):
        return nights(speeds, first=first, made={"power_limit": watts})

    verdict, record = watched(store(tmp_path / "a", *limited(700.0, [1] * 3), *limited(400.0, [0.8] * 3)))
    assert verdict == "passed" and len(record["settings"]) == 2
    verdict, record = watched(store(tmp_path / "b", *limited(700.0, [1] * 3), *limited(400.0, [0.8] * 3, 3)))
    assert verdict == "failed"
    assert rate_of(record)["changes"][0]["changed"] == {"power limit": {"from": "700 W", "to": "400 W"}}


@pytest.mark.parametrize(
    ("more", "verdict"),
    [
        (list, "passed"),
        (lambda: [result(night=3, status="oom")], "failed"),
        (lambda: [result(night=2, minute=-5, status="failed")], "failed"),
        (lambda: [result(night=1, status="failed")], "passed"),
        (lambda: [result(night=2, status="failed", made={"model": "800M"})], "failed"),
        (lambda: [result("n2", night=2, status="untested")], "undecided"),
        (lambda: [result(night=3, status="untested")], "failed"),
        (lambda: nights([1], first=3, made={"stall": 20}), "undecided"),
        (lambda: [result(night=2, made={"stall": 20})], "undecided"),
        (lambda: nights([1], first=3, made={"sensor": None}), "undecided"),
        (lambda: nights([1], first=3, made={"sensor": "estimate"}), "undecided"),
        (lambda: nights([1], first=3, made={"sensor": "node"}), "undecided"),
        (lambda: nights([0.5], first=3, made={"batch_size": 2}), "undecided"),
        (lambda: [result(started=None, ended=None)], "undecided"),
    ],
)
def test_old_figures_never_pass_for_tonights(tmp_path, more, verdict):
    assert watched(store(tmp_path, *nights([1] * 3), *more()))[0] == verdict


def test_estimated_energy_is_left_out_unless_it_is_asked_for(tmp_path):
    store(tmp_path, *nights([1] * 3, made={"sensor": "estimate"}))
    assert (
        "Tokens/Wh is left out: the energy is not measured"
        in perjoule("history", tmp_path, "--fail-below", 0.95, "--as-of", last_date(tmp_path)).stdout
    )
    assert watched(tmp_path, "--metrics", "efficiency")[0] == "undecided"


def test_a_setting_that_no_longer_runs_is_named(tmp_path):
    store(tmp_path, *nights([1] * 9), *nights([1] * 3, made={"model": "800M"}))
    (finding,) = watched(tmp_path)[1]["check"]["findings"]
    assert (finding["code"], finding["verdict"]) == ("overdue", "undecided") and "GPT-2 800M" in finding["subject"]


def test_runs_of_the_first_release_take_their_date_from_their_ranks(tmp_path):
    for night in range(3):
        copy = shutil.copytree(RELEASE / "by-hand/gpt2-1", tmp_path / str(2 - night))
        for name, changes in (
            ("rank.0.json", {"ended_at": 1.7e9 + 86400 * night}),
            ("result.json", {"phases_s": {"a": night}}),
        ):
            (copy / name).write_text(json.dumps({**json.loads((copy / name).read_text()), **changes}))
    verdict, record = watched(tmp_path)
    dates = [(each["date"], Path(each["runs"][0]).name) for each in record["settings"][0]["dates"]]
    assert verdict == "passed" and dates == [(f"2023-11-{14 + n}T22:13:20+00:00", str(2 - n)) for n in range(3)]


def test_bad_input_is_refused(tmp_path):
    store(tmp_path / "a", *nights([1]))
    assert "two earlier runs" in refusal("history", tmp_path / "a", "--fail-below", 0.95, "--as-of", "2026-03-02")
    assert "such as 0.95" in refusal("history", tmp_path / "a", "--fail-below", 95)
    assert "Did you mean throughput?" in refusal("history", tmp_path / "a", "--metrics", "thruput")
    assert "has no date" in refusal("history", store(tmp_path / "b", result(started=None, ended=None)))
    assert "damaged" in refusal("history", store(tmp_path / "c", result(started="1 March")))


def test_six_nights_of_2_percent_each_fail():
    outcomes = trials(100, [0.98**night for night in range(6)])
    assert {verdict for verdict, _ in outcomes} == {"failed"} and outcomes["failed", frozenset(["drift"])] >= 95


@pytest.mark.parametrize("between_nights", [0, 0.01])
def test_thirty_stable_nights_raise_few_false_alarms(between_nights):
    assert trials(100, [1] * 30, between_nights)["passed", frozenset()] >= 95


def share(outcomes, verdict):
    return sum(count for (own, _), count in outcomes.items() if own == verdict) / outcomes.total()


@pytest.mark.parametrize("count", [5, 14])
def test_one_slow_run_in_six_fails_few_sound_machines_and_hides_no_loss(count):
    assert share(trials(100, [1] * count, slow_runs=True), "passed") >= 0.95
    assert share(trials(100, [1] * (count - 2) + [0.9] * 2, slow_runs=True), "failed") >= 0.9


def test_a_slow_drift_is_found_before_it_fails():
    assert trials(20, [0.999**night for night in range(30)])["passed", frozenset(["drift"])] >= 14
