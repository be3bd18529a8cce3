"""What the report says of a contract, of every node, and of a setting over time."""

import json
import random
from pathlib import Path

import pytest
from support.commands import rows
from support.in_process import perjoule, refusal
from support.made_fleet import RATE, nights, result, store, store_as_jube

from perjoule.analysis.acceptance import accept
from perjoule.analysis.contract import read_contract
from perjoule.analysis.fleet import fleets, like_settings
from perjoule.analysis.loading import Catalog
from perjoule.analysis.run import run_from
from perjoule.report.chart import COLOURS
from perjoule.report.nodes import every_node
from perjoule.report.render.figures import draw

RUNS, A, B = Path("runs"), Path("a"), Path("b")


@pytest.fixture
def contract():
    path = Path("contract.yaml")
    path.write_text("checks:\n  - {metric: tokens_per_second, at_least: 92000, within: 20%}\n")
    return path


def reported(*arguments, code=0):
    perjoule("report", *arguments, "--out", "r.md", "--out", "r.json", "--out", "r.csv", code=code)
    return Path("r.md").read_text().replace("\\", ""), json.loads(Path("r.json").read_text())


def machine(speeds, **options):
    return [result(f"n{number}", speed, **options) for number, speed in enumerate(speeds, 1)]


def test_the_report_gives_the_verdict_and_the_exit_code_of_check(contract):
    store_as_jube(RUNS, *machine([1, 1, 0.9, 1]), result("n5", status="untested"))
    text, record = reported(RUNS, "--contract", contract, code=1)
    assert record["check"] == json.loads(perjoule("check", RUNS, "--contract", contract, "--json", code=1).stdout)
    assert "1 of 5 nodes failed: n3." in text and "1 of 5 nodes went untested: n5." in text
    assert "| n3 | Tokens/s | 90,000 | -10.0% |" in text
    assert "Not shown, for lack of a finished run: n5" in text

    store_as_jube(RUNS, result("n3", night=1), result("n5", night=1))
    text, record = reported(RUNS, "--contract", contract, "--latest")
    (setting,) = record["settings"]
    assert (setting["n"], setting["metrics"]["tokens_per_second"]["mean"]) == (5, RATE)
    assert "None stands out" in text and not record["suspects"] and not record["changes"]

    store(A, *machine([1, 1, 1], made={"stall": 20}))
    assert "Acceptance of H100: undecided" in reported(A, "--contract", contract, code=2)[0]


def test_flags_that_do_not_go_together_are_refused(contract):
    assert "--contract FILE" in refusal("report", RUNS, "--latest")
    assert "one machine" in refusal("report", "--label", "A", A, "--label", "B", B, "--contract", contract)


def made_runs(count, rng, slow=()):
    template = run_from(result(), Path())
    return [
        template._replace(
            folder=Path(str(number)),
            hosts=(f"n{number:04}",),
            energy=None,
            metrics={"tokens_per_second": RATE * dict(slow).get(number, rng.gauss(1, 0.01))},
        )
        for number in range(count)
    ]


def test_the_chart_of_1000_nodes_names_the_worst_and_draws_the_bounds(contract):
    runs = made_runs(1000, random.Random(0), {412: 0.94, 17: 0.9})
    (fleet,) = fleets(like_settings(runs), accept(read_contract(contract), Catalog(runs)))
    assert [(*member.place[0], member.status) for member in fleet.outliers] == [
        *(("n0017", "fails the contract"), ("n0412", "outlier"))
    ]
    drawing = draw(every_node(fleet, COLOURS[1]), "svg").decode()
    assert all(text in drawing for text in ("n0017", "-10.0%", "n0412", "992 others", "at least 92,000", "within 20%"))
    assert [colour for colour in COLOURS if colour in drawing] == [COLOURS[1]]


def test_a_large_sound_machine_rarely_has_an_outlier():
    rng = random.Random(0)
    assert sum(bool(fleets(like_settings(made_runs(1000, rng)))[0].outliers) for _ in range(5)) <= 1


def test_the_partner_of_a_slow_node_does_not_stand_out():
    pairs = ("n1,n2", "n3,n4", "n5,n6", "n2,n3", "n4,n5", "n6,n1")
    store(RUNS, *(result(pair, 0.8 if "n3" in pair else 1) for pair in pairs))
    assert "These stand out: n3\n" in reported(RUNS)[0]


def test_a_node_that_stands_out_in_one_figure_only_gets_a_warning():
    records = machine([1] * 4)
    records[1]["metrics"]["tokens_per_wh"] *= 0.9
    (warning,) = reported(store(RUNS, *records))[1]["warnings"]
    assert warning.startswith("The means include nodes that stand out: n2.")


def test_after_a_drift_only_its_end_counts_and_that_is_said_wherever_it_shows():
    store(RUNS, *nights([0.98**night for night in range(6)]))
    text, record = reported(RUNS)
    (row,), (setting,) = rows(Path("r.csv").read_text()), record["settings"]
    drift = setting["changed_over_time"][0]
    assert drift.startswith("Tokens/s drifted down by") and drift.endswith("from 2026-03-01 to 2026-03-06")
    assert drift in row["changed_over_time"] and drift in record["warnings"][0]
    assert f"Runs from before {drift} are left out." in text and "| since a change |" in text
    assert setting["metrics"]["tokens_per_second"]["mean"] == pytest.approx(RATE * 0.98**5, rel=0.01)
    assert record["changes"][0]["size"] == pytest.approx(0.98**5 - 1, abs=0.01)


def test_stable_nights_get_no_warning():
    text, record = reported(store(RUNS, *nights([1] * 6)))
    assert "No step or drift shows." in text and not record["warnings"]


def test_a_loss_between_two_single_runs_is_named_and_not_called_a_drift():
    (warning,) = reported(store(RUNS, result(), result(speed=0.9, night=1)))[1]["warnings"]
    assert "went down by 10.0% from 2026-03-01 to 2026-03-02, which may be noise" in warning


def test_a_loss_is_dated_from_a_night_before_it():
    store(RUNS, *nights([1] * 4), *nights([1, 1, 0.8, 0.8], hosts="n2"))
    (change, _) = reported(RUNS)[1]["changes"]
    assert (change["hosts"], change["from"][:10], change["to"][:10]) == ("n2", "2026-03-02", "2026-03-03")


def test_a_change_of_setting_is_in_the_history_and_in_no_mean():
    store(RUNS, *nights([1] * 3), *nights([0.8] * 3, 3, made={"power_limit": 400.0}))
    record = reported(RUNS)[1]
    assert record["changes"][0]["kind"] == "step" and [setting["n"] for setting in record["settings"]] == [9, 9]
    (warning,) = record["warnings"]
    assert "1 x H100 is not ranked" in warning  # the limit has lasted


@pytest.mark.parametrize("same_devices", [False, True])
def test_sets_share_a_history_only_if_they_share_devices(same_devices):
    later = nights([0.9] * 3, 3)
    for record in [] if same_devices else later:
        record["devices"][0]["uuid"] = "GPU-another"
    store(A, *nights([1] * 3)), store(B, *later)
    record = reported("--label", "A", A, "--label", "B", B)[1]
    assert bool(record["changes"]) == same_devices and not record["warnings"]


def test_one_vendors_nodes_are_no_outliers_among_anothers():
    store(A, *machine([1] * 5)), store(B, result("m1", 0.9), result("m2", 0.9))
    assert "None stands out" in reported("--label", "A", A, "--label", "B", B)[0]
