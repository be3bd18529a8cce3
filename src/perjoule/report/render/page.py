"""A document in the form that a file's name asks for."""

from __future__ import annotations

from pathlib import Path

from perjoule.report.document import Document
from perjoule.report.render.markdown import as_markdown


def page_content(document: Document, path: Path) -> bytes:
    """Returns Markdown for a name that ends in .md, and else HTML."""
    if path.suffix.lower() == ".md":
        return as_markdown(document).encode()
    from perjoule.report.render.html import as_html  # it loads matplotlib, which is slow

    return as_html(document).encode()
