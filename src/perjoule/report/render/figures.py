"""A chart as SVG, PNG or PDF. Only this module loads matplotlib."""

from __future__ import annotations

import io
import math
import textwrap
import warnings
from collections.abc import Sequence
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, DateFormatter
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from perjoule.core.statistics import Estimate
from perjoule.report.chart import INK, MUTED, Bar, Chart, ChartAxis, Curve, Guide, shortened, tick_text
from perjoule.report.outputs import MARK

_WIDTH, _TEXT_LINE, _BAR_ROW = 5.4, 0.17, 0.42  # inches
_BAR_THICKNESS = 0.44  # of a row
_SMALL = 8.5  # points
_MOST_LEGEND_ENTRIES = 24
_DAY = 86400  # matplotlib counts dates in days since 1970
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a `$` in a user's text is a dollar
    "svg.fonttype": "none",
    "pdf.fonttype": 42,  # journals refuse the default, Type 3
    "svg.hashsalt": "perjoule",
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "font.size": 9.5,
    "text.color": INK,
    "axes.labelcolor": INK,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "axes.edgecolor": "#aab2bd",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.grid": True,
    "axes.ymargin": 0.12,
    "grid.color": "#e6e9ee",
}

_Legend = list[tuple[Any, str]]  # matplotlib's handles, each with its text


def draw(chart: Chart, file_format: str) -> bytes:
    """Returns the content of a chart's file, in one of matplotlib's formats."""
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE)
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure()
        axes = figure.add_axes((0, 0, 1, 1))
        if chart.bars:
            legend, height = _draw_bars(axes, chart), _BAR_ROW * len(chart.bars) + 0.1
        else:
            legend, height = _draw_curves(axes, chart), chart.height
        _lay_out(figure, axes, chart, legend[:_MOST_LEGEND_ENTRIES], height)
        content = io.BytesIO()
        figure.savefig(content, format=file_format, dpi=200, metadata=_metadata(file_format))
    return content.getvalue()


def _metadata(file_format: str) -> dict[str, Any]:
    """Returns who made the file. It holds no date, so that equal charts give equal files."""
    if file_format == "png":
        return {"Software": MARK}
    if file_format == "pdf":
        return {"Creator": MARK, "CreationDate": None}
    return {"Creator": MARK, "Date": None}


def _draw_bars(axes: Axes, chart: Chart) -> _Legend:
    # One wild interval must not squeeze the bars.
    widest = max(bar.figure.high or bar.figure.value for bar in chart.bars)
    longest = min(widest, 1.6 * max(bar.figure.value for bar in chart.bars)) or 1
    parts: dict[str, Patch] = {}
    for row, bar in enumerate(chart.bars):
        _draw_bar(axes, row, bar, longest)
        for part in bar.parts:
            parts.setdefault(part.name, Patch(color=part.colour, linewidth=0))
    legend: _Legend = [(patch, name) for name, patch in parts.items()]
    legend += _draw_guides(axes, chart.x, vertical=True)

    share_for_text = min(0.03 + 0.0145 * max(len(bar.text) for bar in chart.bars), 0.5)
    right = max([longest / (1 - share_for_text), *(1.03 * guide.at for guide in chart.x.guides)])
    _set_axis(axes, "x", chart.x)
    axes.set(xlim=(0, right), ylim=(len(chart.bars) - 0.55, -0.7), yticks=[])
    axes.grid(False)
    axes.spines["left"].set_visible(False)
    return legend


def _draw_bar(axes: Axes, row: int, bar: Bar, longest: float) -> None:
    """Draws one bar. Its label stands above it, where it has the figure's whole width."""
    style: dict[str, Any] = {"hatch": "///" if bar.hatched else None, "edgecolor": "white", "linewidth": 0}
    start = 0.0
    for part in bar.parts:
        axes.barh(row, part.size, _BAR_THICKNESS, left=start, color=part.colour, **style)
        start += part.size
    if not bar.parts:
        axes.barh(row, bar.figure.value, _BAR_THICKNESS, color=bar.colour, alpha=0.85, **style)
    end = min(bar.figure.high or bar.figure.value, longest)
    if bar.figure.low is not None:
        axes.plot([bar.figure.low, end], [row, row], color=INK, marker="|", markersize=7, linewidth=1.1)
        if end != bar.figure.high:
            axes.plot(end, row, color=INK, marker=">", markersize=6)
    text: dict[str, Any] = {"size": _SMALL, "bbox": {"color": "white", "pad": 0}}  # a guide passes behind it
    axes.text(end + longest * 0.03, row, bar.text, va="center", **text)
    axes.text(0, row - 0.27, shortened(bar.label, 72), va="bottom", **text)


def _draw_curves(axes: Axes, chart: Chart) -> _Legend:
    x_unit = _DAY if chart.x.dates else 1
    legend: _Legend = []
    for curve in chart.curves:
        handle = _draw_curve(axes, curve, x_unit)
        if curve.name:
            legend.append((handle, curve.name))
    legend += _draw_guides(axes, chart.x, vertical=True)
    legend += _draw_guides(axes, chart.y, vertical=False)
    _set_axis(axes, "x", chart.x)
    _set_axis(axes, "y", chart.y)
    _label_dots(axes, chart.curves, x_unit)
    return legend


def _draw_curve(axes: Axes, curve: Curve, x_unit: float) -> Any:
    xs, ys, upright, level = [], [], [], []
    for dot in curve.dots:
        x, y = dot.position
        xs.append(x / x_unit)
        ys.append(y)
        if isinstance(dot.y, Estimate) and dot.y.low is not None:
            upright.append((x / x_unit, dot.y.low, dot.y.high))
        if isinstance(dot.x, Estimate) and dot.x.low is not None:
            level.append((y, dot.x.low, dot.x.high))
    for intervals, draw_lines in ((upright, axes.vlines), (level, axes.hlines)):
        if intervals:
            draw_lines(*zip(*intervals, strict=True), color=curve.colour, alpha=0.55, linewidth=1.1)
    (line,) = axes.plot(xs, ys, color=curve.colour, linestyle=curve.line, marker=curve.marker, markersize=curve.size)
    line.set_linewidth(1.4 if curve.marker else 1)
    if curve.hollow:
        line.set_markerfacecolor("white")
    return line


def _label_dots(axes: Axes, curves: Sequence[Curve], x_unit: float) -> None:
    """Writes each label above its point, and towards the middle, so that it stays inside the axes."""
    to_share = axes.transData + axes.transAxes.inverted()
    for curve in curves:
        for dot in curve.dots:
            if not dot.label:
                continue
            x, y = dot.position
            place = (x / x_unit, y)
            side, shift = ("right", -4) if to_share.transform(place)[0] > 0.75 else ("left", 4)
            axes.annotate(shortened(dot.label, 30), place, (shift, 5), textcoords="offset points", ha=side, size=_SMALL)


def _draw_guides(axes: Axes, axis: ChartAxis, vertical: bool) -> _Legend:
    handles: dict[str, Any] = {}
    for guide in axis.guides:
        handle = _draw_guide(axes, guide, _DAY if axis.dates else 1, vertical)
        if guide.name:
            handles.setdefault(guide.name, handle)
    return [(handle, name) for name, handle in handles.items()]


def _draw_guide(axes: Axes, guide: Guide, unit: float, vertical: bool) -> Any:
    if guide.until is None:
        line = axes.axvline if vertical else axes.axhline
        return line(guide.at / unit, color=guide.colour, linestyle=guide.line, linewidth=1.1, zorder=1.5)
    band = axes.axvspan if vertical else axes.axhspan
    return band(guide.at / unit, guide.until / unit, color=guide.colour, alpha=0.18, linewidth=0, zorder=0)


def _set_axis(axes: Axes, name: str, axis: ChartAxis) -> None:
    """Sets the title, scale, limits and ticks of the axis `x` or `y`."""
    drawn = axes.xaxis if name == "x" else axes.yaxis
    drawn.set_label_text(shortened(axis.title, 60 if name == "x" else 36))
    if axis.logarithmic:
        axes.set(**{f"{name}scale": "log"})
        drawn.set_minor_locator(NullLocator())
        least, most = drawn.get_view_interval()
        if most / least < 100:  # the powers of ten alone may give one tick, or none
            drawn.set_major_locator(LogLocator(subs=(1, 2, 5)) if most / least > 7 else _round_ticks())
    elif name == "x":
        drawn.set_major_locator(_round_ticks())
    low, high = axes.get_xlim() if name == "x" else axes.get_ylim()
    drawn.set_major_formatter(FuncFormatter(lambda value, _: tick_text(value)))
    if axis.dates:
        drawn.set_major_locator(AutoDateLocator(minticks=2, maxticks=6, interval_multiples=high - low > 90))
        drawn.set_major_formatter(DateFormatter(_date_format(high - low)))
    if axis.ticks is not None:
        drawn.set_ticks(list(axis.ticks), list(axis.ticks.values()))
    if axis.limits:
        low, high = axis.limits
    elif axis.from_zero and not axis.logarithmic:
        low, high = min(low, 0), high * 1.05
    axes.set(**{f"{name}lim": (low, high)})


def _round_ticks() -> MaxNLocator:
    return MaxNLocator(5, steps=[1, 2, 2.5, 5, 10])


def _date_format(days: float) -> str:
    if days > 200:
        return "%b %Y"
    return "%d %b" if days > 2.5 else "%d %b %H:%M"


def _lay_out(figure: Figure, axes: Axes, chart: Chart, legend: _Legend, axes_height: float) -> None:
    """Stacks the title, the subtitle, the axes and the legend. matplotlib's layout engines would double the time."""
    title = textwrap.wrap(chart.title, 52, max_lines=3, placeholder=" …")
    subtitle = textwrap.wrap(chart.subtitle, 78, max_lines=5, placeholder=" …")
    labels = [f" {shortened(label, 70)}" for _, label in legend]  # one that starts with an underscore would be hidden
    columns = max(1, min(4, 72 // (max(map(len, labels), default=0) + 6)))
    below = 0.55
    if legend:
        below += 0.08 + 0.195 * math.ceil(len(legend) / columns)
    title_height = 0.1 + 0.21 * len(title)
    height = title_height + _TEXT_LINE * len(subtitle) + 0.14 + axes_height + below
    figure.set_size_inches(_WIDTH, height)

    axes.set_position((0, 0, 1, axes_height / height))  # the ticks depend on it
    left = _left_margin(axes)
    axes.set_position((left / _WIDTH, below / height, 1 - (left + 0.25) / _WIDTH, axes_height / height))
    figure.text(0.018, 1 - 0.08 / height, "\n".join(title), va="top", size=11, weight="bold")
    figure.text(0.018, 1 - title_height / height, "\n".join(subtitle), va="top", size=_SMALL, color=MUTED)
    if legend:
        style: dict[str, Any] = {"frameon": False, "fontsize": _SMALL, "handletextpad": 0.3, "handlelength": 1.6}
        handles = [handle for handle, _ in legend]
        figure.legend(handles, labels, loc="lower left", ncols=columns, columnspacing=1.2, **style)


def _left_margin(axes: Axes) -> float:
    """Returns the inches that the ticks and the title of the y axis need."""
    ticks = axes.yaxis.get_major_formatter().format_ticks(list(axes.get_yticks()))
    if not ticks:
        return 0.1
    return (0.47 if axes.get_ylabel() else 0.25) + 0.08 * max(map(len, ticks))
