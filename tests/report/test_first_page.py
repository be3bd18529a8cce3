"""Every report opens with its answer and a picture, and claims no more than the judge does."""

import re
from pathlib import Path

import pytest
from conftest import missing
from support import browser
from support.in_process import perjoule
from support.made_fleet import nights, result, store
from support.made_runs import make_repeats, make_run
from support.tender import make_series

from perjoule.analysis.costs import Tariff
from perjoule.analysis.sets import gather
from perjoule.report.content import Report
from perjoule.report.document import BAD, GOOD, NEUTRAL, UNSURE
from perjoule.report.layout import report_document
from perjoule.report.render.markdown import as_markdown

RUNS = Path("runs")
OFFERS = {"North": (40, 620.0), "South": (43.6, 480.0), "West": (37.1, 690.0)}  # seconds and watts
COSTS = ("--price", 0.25, "--years", 5, "--utilisation", "80%", "--node-price", 2e5, "--node-price", "South=1e5")


@pytest.fixture(scope="module")
def offers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("offers")
    for name, (seconds, watts) in OFFERS.items():
        make_series(folder / name, (1, 2), lambda _, each=seconds: each, watts, host=name)
    return [(name, folder / name) for name in OFFERS]


def as_flags(labels):
    return [word for label in labels for word in ("--label", *label)]


def opened(*paths, labels=()):
    """Returns the document, whose first page has none of perjoule's own words and no chart of one bar."""
    document = report_document(Report(gather(paths, labels), Tariff()))
    words = as_markdown(document).partition("# Appendix")[0]
    for chart in document.sections[0].charts:
        words += " ".join([chart.title, chart.subtitle, *(part[0] for part in (*chart.bars, *chart.curves))])
    assert not re.search(r"\bsets?\b(?!-)|setting|pynvml|times as good", words, re.IGNORECASE)
    assert all(len(chart.bars) != 1 for chart in document.charts)
    return document


def pictures(document):
    return [chart.name for chart in document.sections[0].charts]


def verdicts(document):
    (table,) = document.sections[2].tables
    return [(row[0], *((cell, cell.tone) for cell in row[-2:])) for row in table.rows]


def test_one_run_opens_with_its_figures_and_its_power():
    make_run(RUNS / "0")
    document = opened(RUNS)
    assert document.title == "GPT-2 117M on 1 x H100" and "10,923 tokens/s" in document.lead[0]
    assert pictures(document) == ["power"]


@pytest.mark.parametrize(
    ("slower", "claim"),
    [
        ((65, 65.3, 64.8), "1 x H100 with micro batch 2 is the fastest: 8% faster than"),
        ((50, 65, 80), "There is no clear winner in speed"),
        ((65,), "1 x H100 with micro batch 2 seems the fastest: 8% faster than"),
    ],
)
def test_a_sweep_names_a_winner_only_beyond_the_noise(slower, claim):
    make_repeats(RUNS, slower, batch_size=1, hz=0.5)
    make_repeats(RUNS, batch_size=2, hz=0.5)
    document = opened(RUNS)
    assert document.lead[0].startswith(claim) and pictures(document) == ["throughput", "efficiency"]
    assert [chart.name for chart in document.charts].count("throughput") == 1


def test_three_offers_open_with_the_winners_at_equal_size(offers):
    document = opened(labels=offers)
    assert document.title == "North, South and West compared on GPT-2 117M"
    assert document.lead[0] == "West is the fastest on 2 devices: 8% faster than North."
    assert [bar.label[:9] for bar in document.sections[0].charts[0].bars] == ["West: 2 x", "North: 2 ", "South: 2 "]
    assert verdicts(document) == [
        ("South", ("8% slower", BAD), ("19% more energy-efficient", GOOD)),
        ("West", ("8% faster", GOOD), ("3.1% less energy-efficient", BAD)),
    ]
    said = perjoule("report", *as_flags(offers), *COSTS, "--out", "r.md").stdout
    assert re.search(r"South is the cheapest to own on 2 devices: 4\d% cheaper than West", said)


def test_a_doubted_figure_gets_no_words_and_no_colour_of_a_winner():
    make_repeats(Path("a"), hz=0.5)
    make_repeats(Path("b"), (60.1, 60.4, 59.7), watts=100.0, state=4, hz=0.5)  # a shared device
    document = opened(labels=[("A", Path("a")), ("B", Path("b"))])
    assert verdicts(document) == [("B", ("no clear difference", NEUTRAL), ("no verdict", UNSURE))]
    assert document.lead[1].startswith("Only A: 1 x H100 can be judged")


def test_many_benchmarks_get_a_sentence_for_each_offer_and_a_row_each():
    for length, seconds in ((128, 55), (256, 55), (512, 60.01)):
        make_repeats(Path("a"), (60, 60.2), max_len=length, hz=0.2)
        make_repeats(Path("b"), (seconds, seconds + 0.2), max_len=length, hz=0.2)
    document = opened(labels=[("A", Path("a")), ("B", Path("b"))])
    assert document.lead[0].startswith("B is 9% faster than A in 2 of 3 cases")
    (table,) = document.sections[3].tables
    assert [row[1] for row in table.rows] == ["B: 9% faster", "B: 9% faster", "tie: A and B"]


def test_a_history_opens_with_its_step_and_what_changed():
    store(RUNS, *nights([1] * 4), *nights([0.9] * 3, first=4, driver="560.28"))
    document = opened(RUNS)
    assert re.fullmatch(r"The speed stepped down by (9\.\d|10\.\d)% on 2026-03-05\.", document.lead[0])
    assert "driver from 550.54 to 560.28" in document.lead[-1] and pictures(document) == ["history"] * 2


def test_single_nodes_and_pairs_are_no_scaling_series():
    records = [result(f"n{number}", 0.8 if number == 3 else 1) for number in range(1, 7)]
    records += [result(pair, 2, made={"ranks": 2}) for pair in ("n1,n2", "n5,n6")]
    for record in records:
        record["labels"]["round"] = 1
    document = opened(store(RUNS, *records))
    assert document.lead == ["Of 6 nodes with a finished run, these stand out: n3."]
    assert {chart.name for chart in document.charts} == {"nodes"} and "Scaling" not in as_markdown(document)


@pytest.mark.slow
@pytest.mark.xdist_group("page")
def test_verdicts_stay_on_a_phone_and_the_first_page_on_one_sheet(offers):
    if not browser.chromium():
        missing("Chromium is not on PATH")
    perjoule("report", *as_flags(offers), *COSTS)
    with browser.browser() as started:
        page, _, _ = browser.visit(started, Path("report.html"), browser.NARROW)
        edges = page.evaluate("[...document.querySelectorAll('.badge')].map(b => b.getBoundingClientRect().right)")
        assert len(edges) == 12 and max(edges) <= browser.NARROW["width"]
        assert page.locator("#first-page img").first.bounding_box()["y"] < browser.NARROW["height"]
        sheets = []
        for hidden in ("", "#appendix"):
            page.add_style_tag(content=f"{hidden} {{ display: none }}")
            sheets.append(len(re.findall(rb"/Type /Page\b", page.pdf(format="Letter"))))
        assert sheets[0] > sheets[1] == 1
