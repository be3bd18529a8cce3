"""`perjoule plan`."""

import json
from pathlib import Path

import pytest
from pytest import approx
from support.commands import BIN, run
from support.in_process import perjoule, refusal
from support.made_runs import make_repeats, make_run
from support.tender import LAWS, TOKENS, coverage, make_series


def step_s(devices):
    return 40 * (1 + 0.01 * devices)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("series")
    make_series(folder, (4, 8, 16), step_s)
    return folder


def planned(*arguments, code=0):
    return json.loads(perjoule("plan", *arguments, "--json", code=code).stdout)


def test_a_measured_setting_is_the_runs_own_figure_scaled():
    figures = make_run(Path("run"), ranks=4)["metrics"]
    costs = ("--price", 0.2, "--pue", 1.5, "--carbon", 400, "--node-price", 87660, "--years", 2, "--utilisation", 0.5)
    (option,) = planned("run", "--tokens", "300e9", "--devices", 4, *costs)["options"]
    times = 300e9 / figures["window_tokens"]
    kwh, hours = times * figures["energy_wh"] / 1000, times * figures["window_s"] / 3600
    expected = {"kwh": kwh, "days": hours / 24, "device_hours": 4 * hours, "facility_kwh": 1.5 * kwh}
    expected.update(cost=0.3 * kwh, co2_kg=0.6 * kwh, purchase=10 * hours, cost_to_own=10 * hours + 0.3 * kwh)
    assert {name: option[name]["value"] for name in expected} == approx(expected, rel=1e-9)
    assert (option["basis"], option["kwh"]["low"]) == ("measured", None)


@pytest.mark.parametrize("devices", [2, 12, 128])
def test_other_sizes_are_labelled_and_hold_the_law(runs, devices):
    (option,) = planned(runs, "--tokens", "300e9", "--devices", devices)["options"]
    days = 300e9 / (devices * TOKENS / step_s(devices)) / 86400
    for name, truth in (("days", days), ("kwh", days * 24 * devices * 0.3)):
        assert option[name]["low"] < truth < option[name]["high"] < 2 * truth
        assert option[name]["value"] == approx(truth, rel=0.15)
    assert option["basis"] == "extrapolation"
    assert "an extrapolation from 9 runs" in perjoule("plan", runs, "--tokens", 1e9, "--devices", devices).stdout


@pytest.mark.parametrize("law", LAWS)
def test_the_interval_for_128_holds_the_truth_nine_times_in_ten(law):
    held, width = coverage(make_run(Path("template")), LAWS[law], noise=0.015, trials=60)
    assert held >= 0.9 and width < 2


def test_it_goes_neither_far_nor_from_one_size(runs):
    assert "above 8 times the largest measured size, 16" in refusal("plan", runs, "--tokens", 1e9, "--devices", 129)
    make_repeats(Path("one"), ranks=4)
    assert "one size says nothing of 8" in refusal("plan", "one", "--tokens", 1e9, "--devices", 8)
    both = planned("--label", "A", runs, "--label", "B", "one", "--tokens", 1e9, "--devices", 8)
    assert [option["set"] for option in both["options"]] == ["A"] and "B: H100" in both["refused"][0]


def test_it_says_what_the_runs_cannot_show():
    for devices in (2, 4):
        make_run(Path("runs", str(devices)), 130 / devices, ranks=devices, sensor="estimate")
    said = perjoule("plan", "runs", "--tokens", 1e9, "--devices", 24).stdout
    assert "extrapolation, energy estimated" in said and "the network between nodes is not in this figure" in said
    assert "a global batch of 32 does not divide among 24 devices" in said


def test_a_deadline_or_a_budget_names_the_cheapest_measured_setting(runs):
    options = {option["devices"]: option for option in planned(runs, "--tokens", "300e9")["options"]}
    days, kwh = ({n: option[name]["value"] for n, option in options.items()} for name in ("days", "kwh"))

    def chosen(*flags, code=0):
        (choice,) = planned(runs, "--tokens", "300e9", *flags, code=code)["choices"]
        return choice["option"] and choice["option"]["devices"], choice["finding"]

    assert chosen("--deadline-days", days[4] * 0.9)[0] == 8
    assert chosen("--budget-kwh", kwh[16] * 2, "--scope", "accelerators")[0] == 4
    assert chosen("--deadline-days", days[8] * 1.001, code=2)[0] is None  # its interval reaches past that
    assert chosen("--budget-kwh", kwh[4] * 1.1, "--pue", 1.2, code=1)[0] is None
    nothing, finding = chosen("--deadline-days", days[16] * 0.9, "--devices", 64, code=1)
    assert nothing is None and "The nearest is 16 x H100" in finding


def test_the_price_of_nodes_decides_where_it_is_given_and_an_estimate_never_does(runs):
    make_series(Path("frugal"), (4,), step_s, watts=200.0)
    make_series(Path("guessed"), (4,), step_s, watts=1.0, sensor="estimate")
    asked = ("--label", "A", runs, "--label", "B", "frugal", "--tokens", 1e9, "--deadline-days", 9)
    owned = ("--price", 0.2, "--years", 5, "--utilisation", 1, "--node-price", 1e5, "--node-price", "B=3e5")
    assert [planned(*asked, *flags)["choices"][0]["option"]["set"] for flags in ((), owned)] == ["B", "A"]
    (choice,) = planned("guessed", *asked, code=2)["choices"]
    assert choice["option"] is None and [finding["code"] for finding in choice["findings"]] == ["unmeasured_energy"]


def test_the_choice_says_where_the_work_differs():
    for seconds in (30, 30.1):
        make_run(Path(f"runs/lighter/{seconds}"), seconds, 100.0, dropout=0.1)
    make_run(Path("runs/steady"))
    asked = ("runs", "--tokens", 1e9, "--budget-kwh", 2000, "--pue", 1.5, "--scope", "accelerators")
    finding = planned(*asked)["choices"][0]["finding"]
    assert "Within 2,000 kWh with the PUE" in finding
    assert "The settings differ in dropout, so they do not do the same work" in finding


def test_where_none_is_in_time_the_nearest_is_the_fastest_with_or_without_energy():
    make_run(Path("runs/metered"))
    make_run(Path("runs/dark"), 30, sensor=None, system="H200")
    (choice,) = planned("runs", "--tokens", 1e12, "--deadline-days", 1, "--budget-kwh", 1, code=1)["choices"]
    assert "The nearest is 1 x H200" in choice["finding"]


def test_energy_of_two_scopes_is_marked_in_each_row():
    make_run(Path("a")), make_run(Path("b"), sensor="node")
    asked = ("--label", "A", "a", "--label", "B", "b", "--tokens", 1e9)
    assert [option["energy_scope"] for option in planned(*asked)["options"]] == ["accelerators", "node"]
    said = perjoule("plan", *asked).stdout
    assert "measured, energy of accelerators" in said and "measured, energy of node" in said


def test_any_unit_of_work_is_planned(runs):
    rate = make_run(Path("images"), workload="resnet")["metrics"]["images_per_second"]
    assert planned("images", "--work", 86400 * rate)["options"][0]["days"]["value"] == approx(1)
    assert planned("images", runs, "--work", 1e6, "--unit", "images")["unit"] == "images"
    assert "do not count tokens" in refusal("plan", "images", "--tokens", 1e9)
    assert "with --unit" in refusal("plan", "images", runs, "--work", 1e9)


@pytest.mark.parametrize(
    "flags",
    [(), *(("--tokens", n) for n in (0, "nan", "300B")), *(("--tokens", 1, "--devices", n) for n in (0, "1,024"))],
)
def test_bad_amounts_are_refused(runs, flags):
    refusal("plan", runs, *flags)


def test_a_whole_commands_set_up_is_said_to_be_scaled():
    run(BIN / "perjoule", "measure", "--work", 10, "--unit", "tokens", "--out", "run", "--", "sleep", 0.2)
    assert "includes its set-up" in perjoule("plan", "run", "--tokens", "1e6").stdout
