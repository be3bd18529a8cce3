"""The figures that set machines against each other: throughput for each device, and the cost to own."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.patches import Patch

from perjoule.analysis.costs import Tariff, amount
from perjoule.analysis.repeats import RunGroup
from perjoule.report.canvas import MARKERS, MUTED, Legend, Picture, shortened
from perjoule.report.charts import MOST_BARS, ROW, device_axis, error_bar, label_rows, only, subtitle_of
from perjoule.report.side_by_side import fastest_at_each_size, per_device
from perjoule.report.wording import number

_FAINT = 0.4


def throughput_per_device(settings: Sequence[RunGroup], colours: dict[str, str]) -> Picture:
    lines: dict[str, list[RunGroup]] = defaultdict(list)
    for setting in fastest_at_each_size(settings):
        lines[setting.machine].append(setting)
    shown = [(machine, lines[machine]) for machine in colours if machine in lines][: len(MARKERS)]

    def draw(axes: Axes) -> Legend:
        legend, highest = [], 0.0
        for (machine, own), marker in zip(shown, MARKERS, strict=False):
            points, colour = [(setting.traits["devices"], per_device(setting)) for setting in own], colours[machine]
            (line,) = axes.plot([x for x, _ in points], [y.value for _, y in points], color=colour, marker=marker)
            for devices, rate in points:
                axes.errorbar(devices, rate.value, error_bar(rate), color=colour, capsize=3)
                highest = max(highest, rate.value)
            legend.append((line, machine))
        device_axis(axes, settings)
        axes.set(ylim=(0, highest * 1.15), ylabel=shortened(f"{settings[0].work.rate.title} per device", 40))
        return legend

    remarks = "The fastest setting at each size.", only(len(shown), len(lines), "first")
    return Picture("per_device", "Throughput per device", subtitle_of(settings, *remarks, energy=False), draw)


def cost_to_own(priced: Sequence[RunGroup], tariff: Tariff, colours: dict[str, str]) -> Picture:
    """Draws settings whose energy has one scope, the cheapest first."""
    bills = {setting: tariff.of(setting) for setting in priced[:MOST_BARS]}
    per, metering = amount(priced[0].work)[1], tariff.metering(priced[0])
    assert metering

    def draw(axes: Axes) -> Legend:
        longest = max(bill["cost_to_own"].value for bill in bills.values()) or 1
        for row, (setting, bill) in enumerate(bills.items()):
            purchase, power, colour = bill["purchase"].value, bill["cost"].value, colours[setting.machine]
            axes.barh(row, purchase, 0.44, color=colour, alpha=0.85, linewidth=0)
            axes.barh(row, power, 0.44, left=purchase, color=colour, alpha=_FAINT, linewidth=0)
            axes.text(purchase + power + longest * 0.02, row, number(purchase + power), va="center", size=8.5)
        label_rows(axes, (setting.label for setting in bills))
        axes.set(xlim=(0, longest * 1.2), xlabel=shortened(f"{tariff.currency or 'Cost'} per {per}", 60))
        return [(Patch(color=MUTED), "purchase"), (Patch(color=MUTED, alpha=_FAINT, linewidth=0), "electricity")]

    title = f"Cost to own, {metering.bound('cost_to_own')}".rstrip(", ")
    subtitle = subtitle_of(list(bills), f"Billed scope: {metering.scope}.", only(len(bills), len(priced), "cheapest"))
    return Picture("cost_to_own", title, subtitle, draw, ROW * len(bills) + 0.1)
