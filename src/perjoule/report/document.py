"""The parts of everything that perjoule shows. A command builds them, and `render` prints or writes them.

All text is plain: the renderers escape it.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from perjoule.core.study_record import Table
from perjoule.report.chart import COLOURS, Chart

# The tones of a verdict: green, red, amber and grey.
GOOD, BAD, UNSURE, NEUTRAL = "good", "bad", "unsure", "neutral"
_TONES = {
    "passed": GOOD,
    "better": GOOD,
    "failed": BAD,
    "worse": BAD,
    "undecided": UNSURE,
    "unreliable": UNSURE,
    "needs repeats": UNSURE,
}

# The looks of a section on a page. A folded one opens on a click, and is neither printed nor in Markdown.
PLAIN, BOXED, CAUTION, FOLDED = "plain", "boxed", "caution", "folded"


class Badge(str):
    """A verdict as a word with a colour. It is a string, so it can also stand in a table's cell."""

    tone: str

    def __new__(cls, word: str, tone: str | None = None) -> Badge:
        badge = super().__new__(cls, word)
        badge.tone = tone or _TONES.get(word, NEUTRAL)
        return badge


class Card(NamedTuple):
    """One answer with its figure in large type. Anywhere but on a page it is a sentence."""

    heading: str  # the question, such as "Fastest"
    answer: str
    remarks: list[str]
    value: str = ""
    margin: str = ""
    unit: str = ""
    flag: str = ""  # what the figure is if it is no measurement, such as "estimated"
    colour: str = COLOURS[0]

    def __str__(self) -> str:
        heading = f"{self.heading} ({self.flag})" if self.flag else self.heading
        figure = " ".join(filter(None, (self.value, self.margin, self.unit)))
        answer = f"{self.answer}, with {figure}" if figure else self.answer
        return f"{heading}: {answer}. {' '.join(self.remarks)}".strip()


@dataclass
class Section:
    """The answer to one question.

    Every renderer shows its parts in one order: the title with the verdict, the subtitle, findings, cards, charts,
    tables, commands, the sections inside it, notes and signatures. Any of them may be missing.
    """

    title: str = ""
    findings: list[str] = field(default_factory=list)  # sentences, the answer first
    tables: list[Table] = field(default_factory=list)  # those without rows are not shown
    charts: list[Chart] = field(default_factory=list)
    verdict: Badge | None = None
    subtitle: str = ""
    cards: list[Card] = field(default_factory=list)
    commands: list[str] = field(default_factory=list)  # for the reader to copy into a shell
    sections: list[Section] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # the small print
    signatures: list[str] = field(default_factory=list)  # who signs the printed page, such as "For the buyer"
    anchor: str = ""  # its id on a page
    look: str = PLAIN

    @property
    def is_empty(self) -> bool:
        """Whether it holds nothing but its title."""
        if self.verdict or self.findings or self.cards or self.charts or self.commands or self.notes or self.signatures:
            return False
        return not any(table.rows for table in self.tables) and all(inner.is_empty for inner in self.sections)


@dataclass
class Document:
    """A page or a Markdown file. What a reader needs in order to decide comes first, and the rest is the appendix."""

    title: str  # what it is about
    lead: list[str] = field(default_factory=list)  # the answer, in a sentence or a few
    sections: list[Section] = field(default_factory=list)  # the first page
    appendix: list[Section] = field(default_factory=list)  # it begins a new sheet
    verdict: Badge | None = None
    subtitle: str = ""

    @property
    def charts(self) -> list[Chart]:
        return charts_of([*self.sections, *self.appendix])


def walk(sections: Iterable[Section]) -> Iterator[Section]:
    """Yields each section, and then those inside it."""
    for section in sections:
        yield section
        yield from walk(section.sections)


def charts_of(sections: Iterable[Section]) -> list[Chart]:
    """Returns the charts of the sections and of those inside them, in order."""
    charts = []
    for section in walk(sections):
        charts += section.charts
    return charts


def filled(sections: Iterable[Section]) -> list[Section]:
    """Returns the sections that have something to show."""
    return [section for section in sections if not section.is_empty]
