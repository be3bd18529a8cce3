"""The page that is signed, with three sick nodes among 512."""

import hashlib
import re
from pathlib import Path

import pytest
from conftest import missing
from support import browser, made_gpus
from support.in_process import perjoule
from support.made_fleet import store_as_jube


@pytest.mark.slow
def test_it_opens_with_the_nodes_to_return_and_prints_with_room_to_sign():
    if not browser.chromium():
        missing("Chromium is not installed")
    store_as_jube(Path("runs"), *made_gpus.delivery())
    Path("contract.yaml").write_text(made_gpus.CONTRACT)
    perjoule("report", "runs", "--contract", "contract.yaml", code=1)
    with browser.browser() as chromium:
        page, complaints, _ = browser.visit(chromium, Path("report.html"), browser.NARROW)
        assert not complaints and page.evaluate("document.documentElement.scrollWidth") == browser.NARROW["width"]
        header = page.inner_text("header")
        digest = hashlib.sha256(made_gpus.CONTRACT.encode()).hexdigest()
        assert all(text in header for text in ("FAILED", "2026-03-01", digest, "n[017,204,388]"))
        returned = [" ".join(row.split()) for row in page.locator("#return tbody tr").all_inner_texts()]
        expected = ("n017 GPU 2 .* cooling", "n204 GPU 0 .* a narrow link", "n388 GPU 3 .* the power supply")
        assert all(re.fullmatch(*pair) for pair in zip(expected, returned, strict=True))
        assert not re.search("(?i)products|scaling|mean of", page.inner_text("#first-page"))
        assert not page.locator("[id^=work-]").count()

        page.set_viewport_size({"width": 688, "height": 1017})  # an A4 sheet inside its margins
        page.emulate_media(media="print")
        signatures = page.locator(".signatures").bounding_box()
        assert signatures["y"] + signatures["height"] < 1017
