"""The tables of what electricity costs, and of what the machine costs to own."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from perjoule.analysis.costs import Tariff, amount
from perjoule.analysis.repeats import RunGroup
from perjoule.core.study_record import Cell, Table
from perjoule.report.answer import billed_scope, cheapest_first
from perjoule.report.wording import filled_table, with_margin


def titles(tariff: Tariff) -> dict[str, str]:
    """For each key of a bill."""
    money = {"cost": "Electricity" if tariff.ownership else "Cost", "purchase": "Purchase", "cost_to_own": "Total"}
    return {
        "facility_kwh": "kWh, with PUE" if tariff.pue else "kWh",
        "co2_kg": "kg CO2",
        **{name: f"{title} {tariff.currency}".strip() for name, title in money.items()},
    }


def by_billed_scope(settings: Sequence[RunGroup], tariff: Tariff, name: str) -> list[list[RunGroup]]:
    """Groups the settings whose bill has that figure by what their energy covers, each group the lowest first."""
    groups = defaultdict(list)
    for setting in cheapest_first(settings, tariff, name):
        groups[billed_scope(setting, tariff)].append(setting)
    return sorted(groups.values(), key=len, reverse=True)


def electricity_table(settings: Sequence[RunGroup], tariff: Tariff) -> Table:
    ordered = [setting for group in by_billed_scope(settings, tariff, "facility_kwh") for setting in group]
    title = f"Electricity per {amount(settings[0].work)[1]}. {tariff.assumptions}"
    return _table(title, ordered, tariff, ("facility_kwh", "cost", "co2_kg"))


def ownership_table(settings: Sequence[RunGroup], tariff: Tariff) -> Table:
    """Totals are in order only among those whose energy has one scope. Without sound energy there is no total."""
    ordered = [setting for group in by_billed_scope(settings, tariff, "cost_to_own") for setting in group]
    ordered += [s for s in settings if tariff.of(s).keys() & {"purchase", "cost_to_own"} == {"purchase"}]
    title = f"Cost to own per {amount(settings[0].work)[1]}"
    return _table(title, ordered, tariff, ("cost_to_own", "purchase", "cost"))


def _table(title: str, settings: Sequence[RunGroup], tariff: Tariff, names: Sequence[str]) -> Table:
    rows = []
    for setting in settings:
        bill, metering = tariff.of(setting), tariff.metering(setting)
        row: dict[str, Cell] = {"Setting": setting.label, **{titles(tariff)[name]: None for name in names}}
        for name in bill.keys() & set(names):
            row[titles(tariff)[name]] = (metering.bound(name) if metering else "") + with_margin(bill[name])
        row["Energy scope"] = metering.scope if metering else setting.trust(setting.work.efficiency).reason
        rows.append(row)
    return filled_table(title, rows)
