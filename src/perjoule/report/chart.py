"""The one chart model. It is plain data: `render.figures` draws it with matplotlib, and `render.terminal` in text."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from perjoule.core.statistics import Estimate

# Okabe and Ito's, which stay apart for the colour-blind. Each stands for a machine.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6b5b95", "#444444")
INK, MUTED, FAINT, RED = "#1c2430", "#5b6675", "#9aa5b1", "#b3121b"  # no machine has these
# Markers and lines are spelled as in matplotlib.
MARKERS = "osD^v<>P"
SOLID, DASHED, DOTTED, DASH_DOT = "-", "--", ":", "-."


class BarPart(NamedTuple):
    name: str  # in the legend
    size: float
    colour: str


class Bar(NamedTuple):
    """A horizontal bar, with its interval if it has one."""

    label: str  # above the bar
    figure: Estimate
    text: str  # at its end
    colour: str = COLOURS[0]
    hatched: bool = False  # for a figure that decides nothing
    parts: Sequence[BarPart] = ()  # of a stacked bar


class Dot(NamedTuple):
    """A point. A coordinate that is an `Estimate` is drawn with its interval."""

    x: float | Estimate
    y: float | Estimate
    label: str = ""  # beside the point

    @property
    def position(self) -> tuple[float, float]:
        x = self.x.value if isinstance(self.x, Estimate) else self.x
        y = self.y.value if isinstance(self.y, Estimate) else self.y
        return x, y


class Curve(NamedTuple):
    """Points that belong together. A NaN leaves a gap in the line."""

    name: str  # in the legend, unless it is empty
    dots: Sequence[Dot]
    colour: str = COLOURS[0]
    line: str = SOLID  # empty for points alone
    marker: str = "o"  # empty for a line alone
    size: float = 5.5  # of the marker
    hollow: bool = False


class Guide(NamedTuple):
    """A line across the chart at one value of an axis, such as a limit, or a band from there to `until`."""

    name: str  # in the legend, unless it is empty
    at: float
    until: float | None = None
    colour: str = MUTED
    line: str = DASHED


class ChartAxis(NamedTuple):
    title: str = ""
    guides: Sequence[Guide] = ()
    from_zero: bool = False
    logarithmic: bool = False
    dates: bool = False  # the values are seconds since 1970, and are shown in UTC
    ticks: dict[float, str] | None = None  # where they stand and what they say, if not the usual
    limits: tuple[float, float] | None = None  # the larger first turns the axis round


@dataclass
class Chart:
    """Either bars or curves. Its subtitle says what ran on which hardware, so that it can stand alone."""

    name: str  # of its file, under --figures
    title: str
    subtitle: str = ""
    x: ChartAxis = field(default_factory=ChartAxis)
    y: ChartAxis = field(default_factory=ChartAxis)
    bars: list[Bar] = field(default_factory=list)
    curves: list[Curve] = field(default_factory=list)
    height: float = 2.3  # of the axes, in inches; bars take what they need
    source: str = ""  # a sentence that names the sensors. It is drawn where the chart is a file of its own.
    in_terminal: bool = False  # whether a terminal draws it too


def blend(colour: str, other: str, share: float) -> str:
    """Mixes that share of another colour into one. Both are written as #rrggbb."""
    channels = zip(bytes.fromhex(colour[1:]), bytes.fromhex(other[1:]), strict=True)
    return "#" + bytes(round(own + share * (added - own)) for own, added in channels).hex()


def tick_text(value: float) -> str:
    """Writes a number briefly, for an axis."""
    if abs(value) >= 1e9:
        return f"{value / 1e9:.5g}G"
    if abs(value) >= 1e6:
        return f"{value / 1e6:.5g}M"
    if abs(value) >= 1e4:
        return f"{value / 1e3:.5g}k"
    return f"{value:.5g}"


def shortened(text: str, width: int) -> str:
    """Cuts out the middle of a long text, since labels often differ only in their last part."""
    return text if len(text) <= width else f"{text[: width // 2]}…{text[1 - width // 2 :]}"
