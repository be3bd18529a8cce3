"""One document through each renderer, and the words for a ratio."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from perjoule.core.metrics import LOWER, Metric, efficiency, rate
from perjoule.core.statistics import Estimate
from perjoule.core.study_record import Table
from perjoule.report.chart import Bar, Chart, ChartAxis, Curve, Dot, Guide
from perjoule.report.document import Badge, Card, Document, Section
from perjoule.report.render.figures import draw
from perjoule.report.render.html import as_html
from perjoule.report.render.markdown import as_markdown
from perjoule.report.render.terminal import chart_lines, print_sections
from perjoule.report.wording import SPEED, gain_in_words, relative

LOADS = Chart(
    "loads",
    "Energy against latency",
    x=ChartAxis("ms", [Guide("the limit", 100)], from_zero=True),
    y=ChartAxis("J/token", from_zero=True),
    curves=[Curve("server", [Dot(20, Estimate(4, 3, 5), "1 user"), Dot(200, 1, "64 users")])],
    in_terminal=True,
)
SECTION = Section(
    "The title",
    ["A <i>finding</i>."],
    [Table("The table", ["Verdict", "n"], [[Badge("failed"), 3]]), Table("No rows", ["n"], [])],
    verdict=Badge("undecided"),
    subtitle="The subtitle",
    cards=[Card("Fastest", "A", ["A remark."], "12", "± 1", "tokens/s")],
    commands=["perjoule run probes"],
    sections=[Section("Inside", ["Deeper."]), Section("Nothing in it")],
    notes=["The note."],
)
IN_ORDER = ("The title", "The subtitle", "finding", "Fastest", "The table", "perjoule run", "Deeper.", "The note.")


def test_every_renderer_shows_every_part_in_one_order(capsys):
    print_sections([SECTION])
    document = Document("Heading", ["The lead."], [SECTION])
    page, markdown = as_html(document), as_markdown(document)
    for text in (capsys.readouterr().out, page, markdown):
        places = [text.index(part) for part in IN_ORDER]
        assert places == sorted(places)
        assert "No rows" not in text and "Nothing in it" not in text
    assert "<i>" not in page and "<i>" not in markdown
    assert '<span class="verdict unsure">undecided' in page and '<span class="badge bad">failed' in page


def test_a_terminal_puts_points_and_limits_where_their_values_are():
    rows = [line.partition("|")[2] for line in chart_lines(LOADS) if "|" in line]
    assert rows[0].index("* 1 user") == round(55 * 20 / 200)
    assert rows[-1 - round(11 / 4)].index("* 64 users") == 55
    assert rows[-1].index(":") == round(55 * 100 / 200)


def test_a_chart_is_drawn_with_all_its_text():
    assert all(text in draw(LOADS, "svg").decode() for text in ("1 user", "64 users", "the limit", "server", "J/token"))
    bars = Chart("speed", "Speed", bars=[Bar("Vendor A", Estimate(2, 1, 9), "2 ± 1"), Bar("B", Estimate(1), "1")])
    assert "Vendor A" in draw(bars, "svg").decode()
    assert [line.count("#") for line in chart_lines(bars)] == [0, 32, 16]


@pytest.mark.parametrize(
    ("metric", "gains", "words"),
    [
        (rate("tokens"), [1.076, 1.078], "8% faster"),
        (rate("tokens"), [0.8, 0.9], "10% to 20% slower"),
        (rate("tokens"), [0.98, 1.031], "2.0% slower to 3.1% faster"),
        (rate("tokens"), [2.44, 3], "2.4 to 3.0 times as fast"),
        (rate("tokens"), [1], "equally fast"),
        (rate("tokens"), [0.001], "over 99% slower"),
        (efficiency("tokens"), [1.25], "25% more energy-efficient"),
        (Metric("time_to_target_s", "Time", better=LOWER), [1.25], "20% lower"),
    ],
)
def test_a_ratio_is_written_as_people_say_it(metric, gains, words):
    assert gain_in_words(metric, *gains) == words


@given(st.floats(0.01, 1.99).filter(lambda ratio: abs(ratio - 1) > 0.001))
def test_the_words_give_the_ratio_back(ratio):
    percent, word = relative(ratio, SPEED).split("% ")
    assert 1 + {"faster": 1, "slower": -1}[word] * float(percent) / 100 == pytest.approx(ratio, abs=0.00501)


@pytest.mark.parametrize(("low", "high", "ticks"), [(0.12, 0.46, ("0.2", "0.4")), (0.12, 0.95, ("0.2", "0.5"))])
def test_a_logarithmic_axis_between_two_powers_of_ten_has_ticks(low, high, ticks):
    curve = Curve("server", [Dot(20, high), Dot(200, low)])
    svg = draw(Chart("loads", "Loads", y=ChartAxis("J/token", logarithmic=True), curves=[curve]), "svg").decode()
    assert all(f">{tick}<" in svg for tick in ticks)
