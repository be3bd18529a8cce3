"""A tender's page in Chromium: on paper, and on a phone."""

import re
from pathlib import Path

import pytest
from conftest import missing
from support import browser
from support.in_process import perjoule
from support.offers import PRICES, SUITE, THREE, labels, make_offer, price_flags, remake

pytestmark = pytest.mark.slow
A4_INSIDE_MARGINS = {"width": 687, "height": 1016}


@pytest.fixture(scope="module")
def chromium():
    if not browser.chromium():
        missing("Chromium is not on PATH")
    with browser.browser() as started:
        yield started


def test_the_first_page_decides_on_one_sheet_and_on_a_phone(chromium):
    Path("suite.yaml").write_text(SUITE)
    for name, options in THREE.items():
        perjoule("pack", make_offer(name, **options))
    remake(make_offer("east"), "long", global_batch_size=64)
    name = "<b>east</b>"
    flags = [*labels(*THREE), "--label", name, "east", *price_flags({**PRICES, name: 1}), "--out", "page.html"]
    perjoule("score", "suite.yaml", *flags, code=1)

    printed = browser.visit(chromium, Path("page.html"), A4_INSIDE_MARGINS)
    printed.page.emulate_media(media="print")
    box = printed.page.locator("#first-page").bounding_box()
    assert box["y"] + box["height"] <= A4_INSIDE_MARGINS["height"]
    assert printed.page.locator("#first-page img").count() == 1
    text = printed.page.inner_text("header") + printed.page.inner_text("#first-page")
    for words in (
        "south wins",
        "3.3% cheaper",
        "8% faster",
        "from 17% to 28%",
        "231,000 EUR",
        "no price from 0 to 2.5 EUR per kWh",
        "GPT-2 800M on 4 devices",
        f"{name} failed",
        "forgery",
    ):
        assert words in text
    assert re.search(r"Scored on \d{4}-\d\d-\d\d, by cost", text) and "Run on 2023-11-14." in printed.page.inner_text(
        "body"
    )
    assert not re.search(r"\b(sets?|settings?|pynvml|scopes?)\b", text)
    assert not printed.complaints and not printed.requests

    phone = browser.visit(chromium, Path("page.html"), browser.NARROW).page
    assert phone.evaluate("document.documentElement.scrollWidth") <= browser.NARROW["width"]
    for verdict in phone.locator(".verdict, .badge").all():
        box = verdict.bounding_box()
        assert box["x"] + box["width"] <= browser.NARROW["width"]
