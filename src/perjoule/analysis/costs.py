"""What a fixed amount of training costs: in electricity, in CO2, and as a share of the machine's price."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from perjoule.analysis.repeats import RunGroup, Work
from perjoule.analysis.run import SMALLEST
from perjoule.analysis.scopes import ACCELERATORS, NODE, covers
from perjoule.analysis.trust import UNMEASURED
from perjoule.core.errors import InputError, suggest
from perjoule.core.metrics import Metric
from perjoule.core.statistics import Estimate, mean
from perjoule.energy.channel import MEASURED

_YEAR_S = 365.25 * 86400
FROM_ENERGY = ("kwh", "facility_kwh", "cost", "co2_kg", "cost_to_own")  # the figures that a narrow scope lowers


def amount(setting: RunGroup) -> tuple[float, str]:
    """Returns the units of work that a bill is for, and their name."""
    return setting.runs[0].description.declared.billed_amount(setting.traits) or round_amount(setting.work)


def round_amount(work: Work) -> tuple[float, str]:
    return (1e9, "billion tokens") if work.unit == "tokens" else (1e6, f"million {work.unit}")


def per_amount(setting: RunGroup, metric: Metric) -> Estimate | None:
    """Seconds from a rate, or watt-hours from an efficiency."""
    values = [amount(setting)[0] / value for value in setting.values(metric)]
    return setting.mean_of(values, metric) if values else None


def unmeasured_watt_hours(setting: RunGroup) -> list[float]:
    """Returns each run's estimate for one unit of work, if the setting has nothing better."""
    efficiency = setting.work.efficiency
    if setting.trust(efficiency).code != UNMEASURED or (setting.energy and setting.energy.kind == MEASURED):
        return []
    return [1 / value for value in setting.values(efficiency)]


class Metering(NamedTuple):
    """The energy that a setting is billed by."""

    scope: str
    watt_hours: list[float]  # for one unit of work, in each run
    at_least: bool  # it covers less than the bill is for
    at_most: bool  # it covers more

    def bound(self, name: str) -> str:
        """Returns the words that go before a figure of the bill."""
        if self.at_least and name in FROM_ENERGY:
            return "at least "
        return "at most " if self.at_most and name in FROM_ENERGY else ""


@dataclass(frozen=True)
class Ownership:
    node_prices: dict[str, float]  # by the name of a set or a system. That under "" is for all the others.
    years: float
    utilisation: float

    def __post_init__(self) -> None:
        for price in self.node_prices.values():
            if not 0 <= price <= 1e12:
                raise InputError(f"--node-price is {price:g}. Give the price of one node, such as 250000.")
        if not 0.1 <= self.years <= 30:
            raise InputError(f"--years is {self.years:g}. Give the years of use, from 0.1 to 30.")
        if not 0.01 <= self.utilisation <= 1:
            raise InputError(f"--utilisation is {self.utilisation:g}. Give a share up to 1, such as 0.8 or 80%.")

    def node_price(self, setting: RunGroup) -> float | None:
        names = (setting.set_name or None, setting.traits["system"], "")
        return next((self.node_prices[name] for name in names if name in self.node_prices), None)

    def check_names(self, settings: Sequence[RunGroup]) -> None:
        names = []
        for setting in settings:
            names += [setting.set_name, setting.traits["system"]]
        known = dict.fromkeys(filter(None, names))
        for name in self.node_prices.keys() - {"", *known}:
            raise InputError(
                f"--node-price {name}=... names no set and no system of these runs. {suggest(name, known)}"
            )

    @property
    def spread(self) -> str:
        prices = "; ".join(f"{name}: {price:,.15g}".removeprefix(": ") for name, price in self.node_prices.items())
        use = f"{self.years:g} years at {self.utilisation * 100:g}% utilisation"
        return f"A node's price ({prices}) is spread over {use}"

    @property
    def assumptions(self) -> str:
        return f"{self.spread}, and a run pays for whole nodes."


@dataclass(frozen=True)
class Tariff:
    price: float | None = None  # per kWh
    carbon: float | None = None  # g CO2 per kWh
    pue: float | None = None
    currency: str = ""
    ownership: Ownership | None = None
    scope: str = NODE  # what bills and budgets are for: NODE or ACCELERATORS

    def __post_init__(self) -> None:
        for flag, value, least, most, wanted in (
            ("--price", self.price, 0, 1e6, "the price of a kWh, such as 0.25"),
            ("--carbon", self.carbon, 0, 2000, "grams of CO2 per kWh, up to 2000"),
            ("--pue", self.pue, 1, 10, "the facility's power over the computers', from 1 to 10"),
        ):
            if value is not None and not least <= value <= most:
                raise InputError(f"{flag} is {value:g}. Give {wanted}.")
        for flag, given in (("--currency", self.currency), ("--node-price", self.ownership)):
            if given and self.price is None:
                raise InputError(f"{flag} goes with --price. Add that.")

    @property
    def given(self) -> bool:
        return (self.price, self.carbon, self.pue) != (None, None, None)

    @property
    def assumptions(self) -> str:
        parts = [f"a PUE of {self.pue:g}" if self.pue else "no overhead for cooling, since no PUE was given"]
        if self.price is not None:
            parts.append(f"{self.price:g} {self.currency}".strip() + " per kWh")
        if self.carbon is not None:
            parts.append(f"{self.carbon:g} g of CO2 per kWh")
        return "With " + "; ".join(parts) + "."

    def metering(self, setting: RunGroup) -> Metering | None:
        """Returns the widest scope that all of a setting's runs measured, or None if its energy decides nothing."""
        efficiency, energy = setting.work.efficiency, setting.energy
        if not energy or not setting.trust(efficiency).judged:
            return None
        totals = [run.energy.by_scope for run in setting.runs if run.energy]
        common = set.intersection(*(set(own) for own in totals))
        wanted = {scope for scope in common if covers(scope, energy.scope)}
        if self.scope == ACCELERATORS:
            wanted = common & {ACCELERATORS}
        scope = next(iter(wanted - {energy.scope}), energy.scope)
        factors = [1.0] * len(setting.runs)
        if scope != energy.scope:
            for at, run in enumerate(setting.runs):
                factors[at] = totals[at][scope] / max(run.metrics["energy_wh"], SMALLEST)
        if self.scope == NODE and min(factors) < 1:  # a sensor that reads less than its parts does not cover them
            scope, factors = energy.scope, [1.0] * len(factors)
        watt_hours = [factor / value for factor, value in zip(factors, setting.values(efficiency), strict=True)]
        return Metering(scope, watt_hours, self.scope == NODE and scope != NODE, self.scope != NODE and scope == NODE)

    def of(self, setting: RunGroup) -> dict[str, Estimate]:
        """Returns the bill for the work's amount, as far as the setting's figures can be judged."""
        if not self.given or not setting.trust(setting.work.rate).judged:
            return {}
        seconds, nodes = per_amount(setting, setting.work.rate), setting.traits["nodes"]
        metering = self.metering(setting)
        watt_hours = mean(metering.watt_hours).scaled(amount(setting)[0]) if metering else None
        bill = self.bill(setting, watt_hours, seconds.scaled(nodes) if seconds and nodes else None)
        if estimates := unmeasured_watt_hours(setting):
            return self.unpriced(fmean(estimates) * amount(setting)[0]) | bill
        return bill

    @property
    def rates(self) -> dict[str, float]:
        """What each figure of a bill that follows from the facility's kWh alone is, for one of those."""
        if not self.given:
            return {}
        carbon = None if self.carbon is None else self.carbon / 1000
        rates = {"facility_kwh": 1.0, "cost": self.price, "co2_kg": carbon}
        return {name: rate for name, rate in rates.items() if rate is not None}

    def unpriced(self, watt_hours: float) -> dict[str, Estimate]:
        """Returns all that an estimate gets: the facility's kWh, with no interval, no price and no CO2."""
        return {"facility_kwh": Estimate(watt_hours * (self.pue or 1) / 1000)} if self.given else {}

    def bill(self, on: RunGroup, watt_hours: Estimate | None, node_seconds: Estimate | None) -> dict[str, Estimate]:
        """`facility_kwh`, `cost`, `co2_kg`, `purchase` and `cost_to_own`, as far as they are known."""
        figures = {}
        if watt_hours:
            facility = watt_hours.scaled((self.pue or 1) / 1000)
            figures = {name: facility.scaled(rate) for name, rate in self.rates.items()}
        owned = self.ownership
        if owned and node_seconds and (price := owned.node_price(on)) is not None:
            figures["purchase"] = node_seconds.scaled(price / (owned.years * _YEAR_S * owned.utilisation))
            if "cost" in figures:
                figures["cost_to_own"] = figures["purchase"].plus(figures["cost"])
        return figures


def left_out(settings: Sequence[RunGroup], tariff: Tariff) -> str:
    """Says what the cost to own leaves out."""
    parts = "the power of idle nodes; set-up, checkpoints and failed jobs"
    if any(metering and metering.scope != NODE for metering in map(tariff.metering, settings)):
        parts = f"the power of the rest of each node, such as its CPUs and memory; {parts}"
    return (
        f"Left out: {parts}; and the network, storage, building, staff, support, licences and financing, unless they "
        "are in the node's price."
    )
