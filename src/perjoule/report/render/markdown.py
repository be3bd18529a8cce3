"""A document as Markdown, for a ticket or a merge request. It has no charts."""

from __future__ import annotations

import re
from collections.abc import Iterable

from perjoule.core.study_record import Table, shown
from perjoule.report.document import FOLDED, Document, Section, filled
from perjoule.report.outputs import MARK

_MARKUP = re.compile(r"[\\`*\[\]<>|~$&#@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")
_LIST_OR_RULE = re.compile(r"^(\d*)([-+.)](?: |$)|-(?=-))")


def as_markdown(document: Document) -> str:
    blocks = [f"<!-- {MARK} -->", _heading(1, document.title, document.verdict), _literal(document.subtitle)]
    blocks += map(_literal, document.lead)
    blocks += _sections(document.sections, 2)
    if appendix := _sections(document.appendix, 2):
        blocks += ["# Appendix", *appendix]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _sections(sections: Iterable[Section], level: int) -> list[str]:
    """Returns the paragraphs of those sections that have more than charts."""
    blocks = []
    for section in filled(sections):
        if section.look == FOLDED:
            continue
        body = _body(section, level + 1 if section.title else level)
        if body or section.verdict:
            blocks += [_heading(level, section.title, section.verdict), _literal(section.subtitle), *body]
    return blocks


def _body(section: Section, level: int) -> list[str]:
    blocks = ["\n".join(f"- {_literal(line)}" for line in (*section.findings, *section.cards))]
    for table in section.tables:
        if table.rows:
            blocks += [_heading(level, table.title), _table(table)]
    if section.commands:
        lines = "\n".join(section.commands)
        fence = "`" * (3 + max(map(len, re.findall("`+", lines)), default=0))
        blocks.append(f"{fence}\n{lines}\n{fence}")
    blocks += _sections(section.sections, level)
    blocks += map(_literal, section.notes)
    return list(filter(None, blocks))


def _heading(level: int, title: str, verdict: str | None = None) -> str:
    text = ": ".join(filter(None, (title, verdict)))
    return f"{'#' * level} {_literal(text)}" if text else ""


def _table(table: Table) -> str:
    lines = [_row(table.columns), "|" + "---|" * len(table.columns)]
    lines += [_row(map(shown, row)) for row in table.rows]
    return "\n".join(lines)


def _row(cells: Iterable[str]) -> str:
    return "| " + " | ".join(map(_literal, cells)) + " |"


def _literal(text: object) -> str:
    """Returns Markdown that renders as this very text on one line, with no link, image, formula or HTML in it."""
    escaped = _MARKUP.sub(r"\\\g<0>", " ".join(str(text).splitlines()).strip())
    return _LIST_OR_RULE.sub(r"\1\\\2", escaped)
