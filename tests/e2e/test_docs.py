"""Every relative link in the README and the manual leads to a file, and to a heading in it."""

import re
from itertools import pairwise
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).resolve().parents[2]
PAGES = [
    ROOT / "README.md",
    ROOT / "CONTRIBUTING.md",
    ROOT / "tests/bench/README.md",
    *sorted((ROOT / "docs").rglob("*.md")),
]


def tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text(encoding="utf-8"))


def anchors(page):
    """As GitHub makes them of the headings."""
    headings = [text.children for tag, text in pairwise(tokens(page)) if tag.type == "heading_open"]
    titles = ("".join(part.content for part in heading) for heading in headings)
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def links(page):
    """The file and the anchor of each relative link and image."""
    parts = [part for token in tokens(page) for part in token.children or ()]
    for address in filter(None, (part.attrGet("href") or part.attrGet("src") for part in parts)):
        url = urlsplit(address)
        if not url.scheme:
            yield (page.parent / unquote(url.path)).resolve() if url.path else page, url.fragment


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_resolve(page):
    broken = [
        f"{target}#{anchor}"
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert not broken


def test_the_readme_leads_to_every_page():
    assert set(PAGES[1:]) - {target for target, _ in links(PAGES[0])} == set()


def test_the_manual_shows_the_example_as_it_is():
    blocks = [token.content for token in tokens(ROOT / "docs/how-to/your-own-code.md") if token.type == "fence"]
    assert (ROOT / "examples/matmul.py").read_text(encoding="utf-8") in blocks
