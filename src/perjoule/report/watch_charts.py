"""The figures of every node, and of a setting over time."""

from __future__ import annotations

from typing import Any

from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, DateFormatter, date2num
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from perjoule.analysis.fleet import DOUBTFUL, FAILS, OUTLIER, USUAL, Fleet
from perjoule.analysis.readings import place_name
from perjoule.analysis.repeats import RunGroup
from perjoule.analysis.timeline import STEP, MetricSeries
from perjoule.report.canvas import INK, MUTED, Legend, Picture, shortened, tick
from perjoule.report.history import differences
from perjoule.report.watch import NODES, OVER_TIME, Watch
from perjoule.report.wording import counted, distance, energy_words, hardware_words, number

_RED = "#b3121b"  # no machine has it
_MARKS: dict[str, dict[str, Any]] = {
    USUAL: {"marker": "o"},
    OUTLIER: {"marker": "D", "color": INK},
    FAILS: {"marker": "X", "color": _RED},
    DOUBTFUL: {"marker": "o", "color": MUTED, "markerfacecolor": "white"},
}
_ALL_NAMED = 24
_NAMED = 8  # of more than that
_BAND = 6  # rows, for all the others
_MOST_DOTS = 300  # in that band. More would only make the page larger.
_ROW = 0.185  # inches
_LETTER = 0.0145  # of the axes' width
_FAR = 0.25  # a bound further than this from the median would squeeze the figures
_MOST_LABELS = 3


def pictures(watch: Watch, colours: dict[str, str]) -> dict[str, list[Picture]]:
    """A chart that spans several sets is grey."""

    def colour(setting: RunGroup) -> str:
        return colours.get(setting.machine, MUTED) if len(colours) > 1 else next(iter(colours.values()))

    return {
        NODES: [every_node(fleet, colour(fleet.setting)) for fleet in watch.fleets],
        OVER_TIME: [over_time(track, colour(track.line.setting)) for track in watch.tracks],
    }


def _source(setting: RunGroup, energy: bool) -> str:
    hardware = hardware_words([setting])
    return f"{hardware}; {energy_words([setting])}." if energy else f"{hardware}."


def every_node(fleet: Fleet, colour: str) -> Picture:
    """The worst have a row and a name each. However many the others are, they share one band."""
    members = fleet.members
    chosen = sorted(range(len(members)), key=lambda at: (members[at].standing not in (FAILS, OUTLIER), at))
    count = len(members) if len(members) <= _ALL_NAMED else _NAMED
    named, others = [members[at] for at in sorted(chosen[:count])], [members[at] for at in sorted(chosen[count:])]
    rows = count + _BAND + 0.5 if others else count
    values = [member.value for member in members]
    reach = _FAR * abs(fleet.median)
    near = [b for b in fleet.bounds if min(values) - reach <= b.value <= max(values) + reach]

    def draw(axes: Axes) -> Legend:
        low, high = (end([*values, *(bound.value for bound in near)]) for end in (min, max))
        pad = max(0.05 * (high - low), 0.005 * abs(fleet.median)) or 1
        low, high = low - pad, high + pad
        labels = [shortened(place_name(member.place), 24) for member in named]
        rest = f"{len(others):,} others" if others else ""
        left, right = _LETTER * (max(map(len, [*labels, rest])) + 1), _LETTER * 7
        width = (high - low) / (1 - left - right)
        edge = axes.get_yaxis_transform()
        for row, (member, label) in enumerate(zip(named, labels, strict=True)):
            odd = member.standing in (FAILS, OUTLIER)
            text: dict[str, Any] = {"transform": edge, "va": "center", "size": 8.5, "color": INK if odd else MUTED}
            axes.text(0, row, label, weight="bold" if odd else "normal", **text)
            axes.text(1, row, distance(member.value, fleet.median), ha="right", **text)
        axes.hlines(range(count), low, high, color="#e6e9ee", linewidth=0.8, zorder=0)
        if others:
            axes.text(0, count + _BAND / 2, rest, transform=edge, va="center", size=8.5, color=MUTED)
        band = [(count + 0.3 + (_BAND - 0.5) * at / max(len(others) - 1, 1), m) for at, m in enumerate(others)]
        legend: list[tuple[Any, str]] = []
        for standing, mark in _MARKS.items():
            for placed, size in ((list(enumerate(named)), 5.5), (band, 2.2 if standing == USUAL else 4)):
                own = [(member.value, row) for row, member in placed if member.standing == standing]
                own = own[:: 1 + len(own) // _MOST_DOTS] + own[-1:] if len(own) > _MOST_DOTS else own
                style = {"color": colour, "linestyle": "", "markersize": size, **mark}
                axes.plot([x for x, _ in own], [y for _, y in own], **style)
            if standing != USUAL and (having := fleet.having(standing)):
                legend.append((Line2D([], [], linestyle="", markersize=5.5, **mark), f"{standing}: {len(having):,}"))
        legend.append(
            (axes.axvline(fleet.median, color=MUTED, linewidth=0.9, zorder=1), f"median {number(fleet.median)}")
        )
        lines = {}
        for bound in near:
            if bound.median:
                label, dashes = f"within {abs(bound.value / bound.median - 1) * 100:.4g}%", ":"
            else:
                label, dashes = f"at {'least' if bound.sign > 0 else 'most'} {bound.value:,.10g}", "--"
            lines[label] = axes.axvline(bound.value, color=_RED, linestyle=dashes, linewidth=1.2, zorder=1)
        ticks = MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]).tick_values(low, high)
        axes.set_xticks([value for value in ticks if low <= value <= high])
        axes.set(xlim=(low - left * width, high + right * width), ylim=(rows - 0.3, -0.7), yticks=[])
        axes.set_xlabel(shortened(fleet.metric.title, 60))
        axes.grid(False)
        axes.spines["left"].set_visible(False)
        axes.spines["bottom"].set_bounds(low, high)
        return [*legend, *((line, label) for label, line in lines.items())]

    far = [f"The bound of {tick(bound.value)} is off the chart." for bound in fleet.bounds if bound not in near]
    setting = f"{fleet.setting.work.title}, {fleet.setting.label}; {_source(fleet.setting, fleet.metric.needs_energy)}"
    order = f"The {'lowest' if values[0] <= values[-1] else 'highest'} first, with the distance from the median."
    title = f"{fleet.metric.title} of {counted(len(members), fleet.noun)}"
    return Picture("nodes", title, " ".join([setting, order, *far]), draw, _ROW * rows + 0.1)


def over_time(track: MetricSeries, colour: str) -> Picture:
    line = track.line

    def when(session: int) -> float:
        return float(date2num(line.date(session)))

    def draw(axes: Axes) -> Legend:
        days, means = [when(point.session) for point in track.points], [point.value for point in track.points]
        lows, highs = ([end(point.values) for point in track.points] for end in (min, max))
        axes.vlines(days, lows, highs, color=colour, alpha=0.35, linewidth=1)
        (dots,) = axes.plot(days, means, "o", color=colour, markersize=4 if len(days) < 60 else 2)
        legend: list[tuple[Any, str]] = [(dots, "typical figure and range")]
        if track.changes:
            for stretch in track.stretches:
                ends = [when(track.steady[at].session) for at in (stretch.start, stretch.stop - 1)]
                axes.plot(ends, stretch[2:], color=INK, linewidth=1)
        if track.baseline:
            best = axes.axhline(track.baseline.value, color=MUTED, linestyle="--", linewidth=1)
            legend.append((best, f"best stable stretch, {number(track.baseline.value)}"))
        largest = sorted(track.changes, key=lambda change: -abs(change.size))[:_MOST_LABELS]
        for change in track.changes:
            start, end = when(change.start), when(change.end)
            mark: Any
            if change.kind == STEP:
                mark = axes.axvline((start + end) / 2, color=_RED, linewidth=1.1)
            else:
                mark = axes.axvspan(start, end, color=_RED, alpha=0.08, linewidth=0)
            if change in largest:
                causes = differences(line, change.start, change.end)
                text = f"{change.kind} of {change.size:+.1%} {'on' if change.kind == STEP else 'until'} "
                text += f"{line.date(change.end):%d %b}"
                legend.append((mark, f"{text}: {causes}" if causes else text))
        low, high = min(lows), max(highs)
        pad = max(0.12 * (high - low), 0.02 * high)
        axes.set(ylim=(low - pad, high + pad), ylabel=shortened(track.metric.title, 32), xlabel="Date (UTC)")
        span = days[-1] - days[0]
        axes.xaxis.set_major_locator(AutoDateLocator(minticks=2, maxticks=6, interval_multiples=span > 90))
        axes.xaxis.set_major_formatter(
            DateFormatter("%b %Y" if span > 200 else "%d %b" if span > 2.5 else "%d %b %H:%M")
        )
        return legend

    latest = f" The latest is at {track.ratio:.3f} of the best." if track.ratio else ""
    dates = f"{line.date(0):%Y-%m-%d} to {line.date(-1):%Y-%m-%d}"
    subtitle = f"{line.name}; {_source(RunGroup(line.sessions[-1]), track.metric.needs_energy)} {dates}.{latest}"
    return Picture("history", f"{track.title} over time", subtitle, draw, 2.1)
