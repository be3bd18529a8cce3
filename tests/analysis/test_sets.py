"""Named sets side by side, and the cost to own."""

import json
import re
import shutil
from pathlib import Path

import pytest
from conftest import missing
from pytest import approx
from support import browser
from support.commands import read_json, rows
from support.in_process import perjoule, refusal
from support.made_runs import make_repeats, make_run
from support.tender import TOKENS, make_series, two_folders

from perjoule.analysis import sets
from perjoule.analysis.costs import Tariff
from perjoule.report.chart import COLOURS
from perjoule.report.content import Report
from perjoule.report.exports import chart_files
from perjoule.report.layout import report_document

OWN = ("--price", 0.25, "--pue", 1.2, "--years", 5, "--utilisation", "80%", "--currency", "EUR")
PRICES = ("--node-price", "North=200000", "--node-price", "South=150000")


@pytest.fixture(scope="module")
def tender(tmp_path_factory):
    """South is 9% slower and draws less. North also ran a larger size."""
    folder = tmp_path_factory.mktemp("tender")
    make_series(folder / "north", (4, 8, 16), watts=600.0)
    make_series(folder / "south", (4, 8), lambda _: 43.6, watts=480.0)
    return folder


def labelled(tender):
    return "--label", "North", tender / "north", "--label", "South", tender / "south"


def summary(*arguments):
    said = perjoule("report", *arguments, "--out", "s.json").stdout
    return read_json("s.json"), said


@pytest.mark.parametrize("paths", [("north", "south"), ("",)], ids=["two folders", "their parent"])
def test_folders_that_differ_are_shown_apart_by_name(tender, paths):
    record, said = summary(*(tender / path for path in paths))
    assert [(s["set"], s["n"]) for s in record["settings"] if s["devices"] == 4] == [("north", 3), ("south", 3)]
    assert "north is 9.0% above south in Tokens/s on 4 x H100" in said


def test_labels_part_equal_runs_and_join_unequal_ones(tender):
    make_series(Path("again"), (4,), watts=600.0)
    record, _ = summary(tender / "north", "again")
    assert record["sets"] == [] and [s["n"] for s in record["settings"]] == [6, 3, 3]
    record, _ = summary("--label", "A", tender / "north", "--label", "B", "again")
    assert [s["setting"][:11] for s in record["settings"][:2]] == ["A: 4 x H100", "B: 4 x H100"]
    record, said = summary("--label", "all", tender / "south", "--label", "all", "again")
    assert record["settings"][0]["n"] == 6 and "They are pooled, since both have the label all" in said


def test_single_runs_far_apart_and_folders_of_one_name_are_told_apart():
    for vendor, seconds in (("x", 60), ("y", 65.4), ("z", 60.5)):
        make_run(Path(vendor, "out/0"), seconds)
    assert summary("x/out", "y/out")[0]["sets"] == ["x/out", "y/out"]
    assert summary("x/out", "z/out")[0]["sets"] == []


def share_apart(gap, noise, trials):
    return sum(len(each.settings) == 2 for each in two_folders(make_run(Path("template")), gap, noise, trials)) / trials


def test_like_systems_nine_percent_apart_are_never_one_setting():
    assert share_apart(1.09, 0.01, 200) == 1


@pytest.mark.slow
def test_six_honest_repeats_in_two_folders_stay_one_setting():
    assert share_apart(1, 0.03, 500) <= 0.06


def test_a_plain_gap_that_noise_may_explain_is_not_pooled_without_a_word():
    make_repeats(Path("a"), (56, 60, 64)), make_repeats(Path("b"), (61.04, 65.4, 69.76))
    record, said = summary("a", "b")
    assert record["sets"] == [] and "a is 9.0% above b" in said and "To keep them apart, give each a --label" in said


def test_verdicts_and_cards_are_at_equal_size(tender):
    record, said = summary(*labelled(tender))
    (versus,) = record["side_by_side"]
    figures = [(m["verdict"], m["ratio"]) for pair in versus["pairs"] for m in pair["metrics"].values()]
    assert figures == [("worse", approx(1 / 1.09)), ("better", approx(600 / 480 / 1.09, rel=0.01))] * 2
    assert [each["setting"][:16] for each in versus["not_compared"]] == ["North: 16 x H100"]
    assert re.search(r"Fastest on 8 devices: North: 8 x H100.* 9% faster than the next \(South: 8 x H100", said)
    assert {each["against"][:5] == each["setting"][:5] for each in record["scaling"]} == {True}


def test_systems_with_no_size_in_common_are_not_ranked(tender):
    _, said = summary("--label", "A", tender / "north/16-0", "--label", "B", tender / "south/4-0")
    assert "Fastest" not in said and said.count("so it is not ranked") == 2
    assert "have no runs of the same work on as many devices" in said


def test_unlike_work_is_side_by_side_only_if_allowed(tender):
    make_series(Path("half"), (4,), precision="fp16")
    labels = ("--label", "A", tender / "north", "--label", "B", "half")
    record, said = summary(*labels)
    assert not record["side_by_side"][0]["pairs"] and "they differ in precision" in said
    assert len(summary(*labels, "--allow", "precision")[0]["side_by_side"][0]["pairs"]) == 1


def test_a_copy_under_two_labels_is_named(tender):
    shutil.copytree(tender / "south/4-0", "copy")
    assert "share 1 of their runs" in summary("--label", "A", tender / "south", "--label", "B", "copy")[1]


def test_the_cost_to_own_is_purchase_and_electricity(tender):
    said = perjoule("report", *labelled(tender), *OWN, *PRICES, "--out", "s.csv", "--out", "s.md").stdout
    row = next(row for row in rows(Path("s.csv").read_text()) if (row["set"], row["devices"]) == ("South", "8"))
    hours = 1e9 / (8 * TOKENS / 43.6) / 3600
    purchase, electricity = 2 * 150_000 / (5 * 8766 * 0.8) * hours, 8 * 0.480 * hours * 1.2 * 0.25
    figures = [float(row[f"{name}_per_billion_tokens"]) for name in ("purchase", "cost", "cost_to_own")]
    assert figures == approx([purchase, electricity, purchase + electricity], rel=2e-3)
    assert "A node's price (North: 200,000; South: 150,000)" in said
    assert "Cheapest to own on 8 devices, per billion tokens: South" in said
    assert "Left out: the power of the rest of each node" in said and "Cost to own per" in Path("s.md").read_text()


def test_without_energy_or_a_price_there_is_no_total(tender):
    make_series(Path("dark"), (4,), sensor=None)
    labels = ("--label", "North", "dark", "--label", "West", tender / "south")
    record, said = summary(*labels, *OWN, *PRICES[:2])
    dark, *unpriced = (" ".join(setting["metrics"]) for setting in record["settings"])
    assert "purchase" in dark and not any("cost_to_own" in keys for keys in (dark, *unpriced))
    assert "No cost to own is given for West: H100" in said


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ((*OWN, "--node-price", "Nort=1"), "Did you mean North?"),
        ((*OWN, "--node-price", "North=200,000"), "plain number"),
        ((*OWN, "--node-price", "North=nan"), "price of one node"),
        ((*OWN, *PRICES, "--node-price", "North=1"), "two prices"),
        ((*OWN, *PRICES, "--utilisation", 80), "0.8 or 80%"),
        ((*PRICES, "--price", 1), "Add --years and --utilisation"),
        ((*PRICES, "--years", 5, "--utilisation", 1), "goes with --price"),
        (("--label", " ", "x"), "is empty"),
    ],
)
def test_bad_flags_are_refused(tender, flags, said):
    assert said in refusal("report", *labelled(tender), *flags) and not Path("report.html").exists()


@pytest.mark.slow
def test_a_system_has_one_colour_in_every_figure(tender):
    """South leads some rankings and North others, and a figure of one has nothing of the other's colour."""
    report = Report(sets.gather([], [("South", tender / "south"), ("North", tender / "north")]), Tariff())
    files = chart_files(report_document(report), Path(), "svg")
    for name in ("throughput", "efficiency", "scaling", "frontier", "phases", "per_device", "power", "power-2"):
        drawing = files[Path(f"{name}.svg")].decode()
        expected = [c for c, who in zip(COLOURS, ("South", "North"), strict=False) if who in drawing]
        assert [colour for colour in COLOURS if colour in drawing] == expected != [], name


@pytest.mark.slow
@pytest.mark.xdist_group("page")
def test_the_page_of_two_vendors_stands_alone_and_opens_with_the_verdicts(tender):
    if not browser.chromium():
        missing("Chromium is not on PATH")
    name = "<b>South</b> & Co"
    labels = ("--label", "North", tender / "north", "--label", name, tender / "south")
    perjoule("report", *labels, *OWN, "--node-price", 1e5, "--out", "report.html", "--out", "s.json")
    assert json.loads(Path("s.json").read_text())["sets"] == ["North", name]
    with browser.browser() as started:
        for viewport in (browser.WIDE, browser.NARROW):
            page, complaints, requests = browser.visit(started, Path("report.html"), viewport)
            assert (complaints, requests) == ([], [])
            assert page.evaluate("document.documentElement.scrollWidth") == viewport["width"]
            assert page.evaluate("[...document.images].every(image => image.naturalWidth)")
            first = page.locator(".lead").first
            assert first.inner_text() == f"North is the fastest on 8 devices: 9% faster than {name}."
            assert first.bounding_box()["y"] < viewport["height"]
            assert "Tokens/s per device" in page.inner_text("#per-device")
