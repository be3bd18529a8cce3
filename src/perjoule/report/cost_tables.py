"""What electricity costs, and what the machine costs to own: the tables and the chart."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain

from perjoule.analysis.costs import Tariff, amount
from perjoule.analysis.repeats import RunGroup
from perjoule.core.statistics import Estimate
from perjoule.core.study_record import Cell, Table
from perjoule.report.chart import FAINT, Bar, BarPart, Chart, ChartAxis
from perjoule.report.ranking import billed_scope, bound_words, by_billed_scope
from perjoule.report.run_charts import MOST_BARS, chart_of, only
from perjoule.report.wording import filled_table, number, with_margin


def titles(tariff: Tariff) -> dict[str, str]:
    """Returns the title of each key of a bill."""
    titles = {"facility_kwh": "kWh, with PUE" if tariff.pue else "kWh", "co2_kg": "kg CO2"}
    money = {"cost": "Electricity" if tariff.ownership else "Cost", "purchase": "Purchase", "cost_to_own": "Total"}
    for name, title in money.items():
        titles[name] = f"{title} {tariff.currency}".strip()
    return titles


def electricity_table(settings: Sequence[RunGroup], tariff: Tariff) -> Table:
    ordered = list(chain.from_iterable(by_billed_scope(settings, tariff, "facility_kwh")))
    title = f"Electricity per {amount(settings[0])[1]}. {tariff.assumptions}"
    return _table(title, ordered, tariff, ("facility_kwh", "cost", "co2_kg"))


def ownership_table(settings: Sequence[RunGroup], tariff: Tariff) -> Table:
    """Returns the totals, in order among those whose energy has one scope. Without sound energy there is no total."""
    ordered = list(chain.from_iterable(by_billed_scope(settings, tariff, "cost_to_own")))
    for setting in settings:
        bill = tariff.of(setting)
        if "purchase" in bill and "cost_to_own" not in bill:
            ordered.append(setting)
    title = f"Cost to own per {amount(settings[0])[1]}"
    return _table(title, ordered, tariff, ("cost_to_own", "purchase", "cost"))


def _table(title: str, settings: Sequence[RunGroup], tariff: Tariff, names: Sequence[str]) -> Table:
    columns, rows = titles(tariff), []
    for setting in settings:
        bill = tariff.of(setting)
        row: dict[str, Cell] = {"Setting": setting.label}
        for name in names:
            row[columns[name]] = bound_words(setting, tariff, name) + with_margin(bill[name]) if name in bill else None
        row["Energy scope"] = billed_scope(setting, tariff) or setting.trust(setting.work.efficiency).reason
        rows.append(row)
    return filled_table(title, rows)


def cost_chart(priced: Sequence[RunGroup], tariff: Tariff, colours: dict[str, str]) -> Chart | None:
    """Draws the cost to own of settings whose energy has one scope, the cheapest first."""
    shown = priced[:MOST_BARS]
    if len(shown) < 2:
        return None
    title = f"Cost to own, {bound_words(shown[0], tariff, 'cost_to_own')}".rstrip(", ")
    remarks = f"Billed scope: {billed_scope(shown[0], tariff)}.", only(len(shown), len(priced), "cheapest")
    chart = chart_of(shown, "cost_to_own", title, *remarks)
    chart.x = ChartAxis(f"{tariff.currency or 'Cost'} per {amount(shown[0])[1]}")
    for setting in shown:
        bill = tariff.of(setting)
        purchase = BarPart(f"purchase, {setting.machine}", bill["purchase"].value, colours[setting.machine])
        parts = [purchase, BarPart("electricity", bill["cost"].value, FAINT)]
        total = bill["cost_to_own"].value
        chart.bars.append(Bar(setting.label, Estimate(total), number(total), parts=parts))
    return chart
