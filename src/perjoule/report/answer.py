"""What the runs say, in a few lines: the fastest setting, the most efficient, and whether the lead is real."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any, NamedTuple

from perjoule.analysis.comparison import BETTER, IMPORTED, NEEDS_REPEATS, NOISE, Referee, other_work, unlike_work
from perjoule.analysis.costs import Tariff, amount
from perjoule.analysis.repeats import RunGroup, Work
from perjoule.analysis.roles import altered_code
from perjoule.analysis.scopes import covers
from perjoule.core.metrics import LOWER, Metric
from perjoule.energy.channel import MEASURED
from perjoule.report.wording import counted, energy_words, listed, margin, number, with_margin

NOT_RANKED = "not ranked"
_MOST_APART = 6  # cards of machines that share no size
_CERTAINTY = {
    BETTER: "the lead is beyond the noise",
    NOISE: "the lead is inside the noise",
    NEEDS_REPEATS: "repeats would tell whether that is noise",
    IMPORTED: "imported rows get no verdict",
}


class Card(NamedTuple):
    heading: str
    setting: str  # or NOT_RANKED
    machine: str
    remarks: list[str]
    value: str = ""
    margin: str = ""
    unit: str = ""
    kind: str = MEASURED

    def __str__(self) -> str:
        heading = self.heading if self.kind == MEASURED else f"{self.heading} ({self.kind})"
        figure = " ".join(filter(None, (self.value, self.margin, self.unit)))
        answer = f"{self.setting}, with {figure}" if figure else self.setting
        return f"{heading}: {answer}. {' '.join(self.remarks)}".strip()


def by_energy_basis(settings: Sequence[RunGroup]) -> list[list[RunGroup]]:
    """Groups the settings whose energy can share a chart, measurements first."""
    groups: dict[Any, list[RunGroup]] = defaultdict(list)
    for setting in settings:
        if setting.values(setting.work.efficiency):
            groups[setting.energy_basis].append(setting)
    return [groups[basis] for basis in sorted(groups, key=lambda basis: (basis[0] != MEASURED, -len(groups[basis])))]


def ranked(settings: Sequence[RunGroup], metric: Metric) -> list[RunGroup]:
    """Returns the settings that can be judged, the best first."""
    judged = [setting for setting in settings if setting.trust(metric).judged]
    return sorted(judged, key=lambda setting: fmean(setting.values(metric)), reverse=metric.better != LOWER)


def ranked_first(settings: Sequence[RunGroup], metric: Metric) -> list[RunGroup]:
    """Returns all settings. Those that cannot be judged come last, as they were."""
    return ranked(settings, metric) + [setting for setting in settings if not setting.trust(metric).judged]


def own_rankings(settings: Sequence[RunGroup]) -> dict[Metric, list[RunGroup]]:
    """Returns a workload's own metrics, each with the settings that have it, if those share their data and target."""
    metrics = dict.fromkeys(metric for setting in settings for metric in setting.judged[2:] if not metric.needs_energy)
    having = {metric: [setting for setting in settings if setting.values(metric)] for metric in metrics}
    return {
        metric: group
        for metric, group in having.items()
        if len({(s.traits["data"], s.target) for s in group}) == 1 and all(s.positive(metric) for s in group)
    }


def cheapest_first(settings: Sequence[RunGroup], tariff: Tariff, name: str) -> list[RunGroup]:
    """Returns the settings that have sound energy and that figure in their bill, the lowest first."""
    billed = (setting for setting in settings if tariff.given and tariff.metering(setting))
    known = {setting: figure.value for setting in billed if (figure := tariff.of(setting).get(name))}
    return sorted(known, key=known.__getitem__)


def billed_scope(setting: RunGroup, tariff: Tariff) -> str:
    metering = tariff.metering(setting)
    return metering.scope if metering else ""


def _machines(settings: Sequence[RunGroup]) -> list[str]:
    return list(dict.fromkeys(setting.machine for setting in settings))


def _alike(settings: Sequence[RunGroup]) -> list[RunGroup]:
    """Returns the settings on which the most machines meet: the same work if there is one, and as many devices."""
    groups: dict[tuple[Any, ...], list[RunGroup]] = defaultdict(list)
    for setting in ranked_first(settings, settings[0].work.rate):
        work = tuple(map(setting.traits.get, ("precision", "global_batch_size", *setting.runs[0].own_work)))
        for key in (work, ()):
            groups[setting.traits["devices"], key].append(setting)
    return groups[max(groups, key=lambda key: (len(_machines(groups[key])), bool(key[1]), key[0]))]


def cards(settings: Sequence[RunGroup], tariff: Tariff, referee: Referee) -> list[Card]:
    """Returns those for the settings of one work. Machines are ranked only at one size."""
    settings = [setting for setting in settings if not setting.replaced] or settings
    machines = _machines(settings)
    if len(machines) == 1:
        return _cards(settings, tariff, referee)
    alike = _alike(settings)
    met, work = _machines(alike), alike[0].work
    if len(met) == 1:
        found = []
        for machine in machines[:_MOST_APART]:
            card = _best([s for s in settings if s.machine == machine], work.rate, referee, "Throughput", "Throughput")
            card.remarks.append("No other system ran on as many devices, so it is not ranked.")
            found.append(card._replace(kind=_kind(card, work)))
        return found
    where = f" on {counted(alike[0].traits['devices'], 'device')}" if len(alike) < len(settings) else ""
    first, *others = _cards(alike, tariff, referee, where)
    if absent := listed(machine for machine in machines if machine not in met):
        first.remarks.append(f"Not ranked, for lack of such a run: {absent}.")
    return [first, *others]


def _cards(settings: Sequence[RunGroup], tariff: Tariff, referee: Referee, where: str = "") -> list[Card]:
    work = settings[0].work
    found = [_best(settings, work.rate, referee, "Throughput", f"Fastest{where}")]
    for metric, group in own_rankings(settings).items():
        best = "lowest" if metric.better == LOWER else "highest"
        found.append(_best(group, metric, referee, metric.title + where, f"{metric.title}, {best}{where}"))
    if by_energy_basis(settings):
        found += _energy_cards(settings, tariff, referee, where)
    return [card._replace(kind=_kind(card, work)) for card in found]


def _kind(card: Card, work: Work) -> str:
    if not work.imported_from:
        return card.kind
    return "imported" if card.kind == MEASURED else f"imported, {card.kind}"


def _energy_cards(settings: Sequence[RunGroup], tariff: Tariff, referee: Referee, where: str) -> Iterator[Card]:
    work = settings[0].work
    card = _best(settings, work.efficiency, referee, "Efficiency", f"Most efficient{where}")
    shown = ranked(settings, work.efficiency)[:1] or by_energy_basis(settings)[0]
    source = energy_words(shown)
    card.remarks.append(f"{source[0].upper()}{source[1:]}.")
    yield card._replace(kind=shown[0].energy.kind if shown[0].energy else MEASURED)

    per, money = amount(work)[1], tariff.currency or "in the price's currency"
    if billed := cheapest_first(settings, tariff, "facility_kwh"):
        heading = f"Electricity{where}, per {per}" if where else f"Electricity per {per}"
        units = {"cost": money, "co2_kg": "kg CO2", "facility_kwh": "kWh"}
        bill = tariff.of(billed[0])
        first, *others = (name for name in units if name in bill)
        remarks = [tariff.assumptions, f"Energy scope: {billed_scope(billed[0], tariff)}."]
        if others:
            figures = (f"{_bound(billed[0], tariff, name)}{number(bill[name].value)} {units[name]}" for name in others)
            remarks.insert(0, f"That is {' and '.join(figures)}.")
        yield _bill_card(heading, billed, tariff, referee, first, units[first], remarks)
    if priced := cheapest_first(settings, tariff, "cost_to_own"):
        bill = tariff.of(priced[0])
        electricity = _bound(priced[0], tariff, "cost") + number(bill["cost"].value)
        remarks = [f"Purchase {number(bill['purchase'].value)} and electricity {electricity}."]
        for rival in _rivals(priced)[:1]:
            dearer = tariff.of(rival)["cost_to_own"]
            text = f"The next ({rival.label}) costs {_bound(rival, tariff, 'cost')}{with_margin(dearer)}"
            if dearer.low and dearer.low <= bill["cost_to_own"].highest:
                text += "; the intervals overlap"
            remarks.append(f"{text}.")
        heading = f"{'Cheapest' if len(priced) > 1 else 'Cost'} to own{where}, per {per}"
        yield _bill_card(heading, priced, tariff, referee, "cost_to_own", money, remarks)


def _bound(setting: RunGroup, tariff: Tariff, name: str) -> str:
    metering = tariff.metering(setting)
    return metering.bound(name) if metering else ""


def _bill_card(
    heading: str, ordered: list[RunGroup], tariff: Tariff, referee: Referee, name: str, unit: str, remarks: list[str]
) -> Card:
    best = ordered[0]
    if why := _no_winner(ordered, [billed_scope(setting, tariff) for setting in ordered], referee):
        return Card(heading, NOT_RANKED, best.machine, [why])
    figure = tariff.of(best)[name]
    value = _bound(best, tariff, name) + number(figure.value)
    return Card(heading, best.label, best.machine, remarks, value, margin(figure), unit)


def _no_winner(ordered: Sequence[RunGroup], scopes: Sequence[str], referee: Referee) -> str | None:
    """Says why the first of these is not known to be the best. `scopes` are their energy's, where that counts."""
    if reason := altered_code((run for setting in ordered for run in setting.runs), referee.allow):
        return f"Undecided, since {reason}."
    for rival in _rivals(ordered)[:1]:
        if ordered[0].identities & rival.identities:
            return f"{ordered[0].label} and {rival.label} hold the same runs."
        if reason := unlike_work(ordered[0], rival, referee.allow):
            return f"{ordered[0].label} and {rival.label} cannot be ranked: {reason}."
    for setting, scope in zip(ordered, scopes, strict=False):
        if not covers(scopes[0], scope):
            return (
                f"Undecided: {ordered[0].label} leads, but its energy covers only the {scopes[0]}, and that of "
                f"{setting.label} the {scope}."
            )
    return None


def _rivals(ordered: Sequence[RunGroup]) -> Sequence[RunGroup]:
    """Returns those of the first: the settings of other machines, if there are any."""
    return [setting for setting in ordered if setting.machine != ordered[0].machine] or ordered[1:]


def _best(settings: Sequence[RunGroup], metric: Metric, referee: Referee, plain: str, superlative: str) -> Card:
    """Returns the card of the best setting. Its heading is the superlative only if it was ranked against another."""
    ordered = ranked(settings, metric)
    doubted = [f"{s.label}, since {s.trust(metric).reason}" for s in settings if not s.trust(metric).judged]
    not_ranked = [f"Cannot be judged: {listed(doubted, 2, '; ')}."] if doubted else []
    if not ordered and len(settings) > 1:
        return Card(plain, NOT_RANKED, settings[0].machine, not_ranked)
    scopes = [setting.energy.scope for setting in ordered if setting.energy and metric.needs_energy]
    if why := _no_winner(ordered, scopes, referee):
        return Card(plain, NOT_RANKED, ordered[0].machine, [why])
    first = (ordered or settings)[0]
    mean, runs = first.mean(metric), len(first.values(metric))
    assert mean
    remarks = [f"Mean of {runs:,} runs." if runs > 1 else "One run, so the noise is unknown."]
    if first.changes:
        remarks.append(f"Runs from before {first.changes[0]} are left out.")
    # A lead in speed over fewer devices says nothing.
    peers = [s for s in ordered if metric != first.work.rate or s.traits["devices"] == first.traits["devices"]]
    if rivals := _rivals(peers):
        remarks.append(_lead(first, rivals[0], metric, referee))
    usual = ("precision", "global_batch_size") if len(_machines(peers)) > 1 else ()
    varying = [name for name in usual if len({setting.traits.get(name) for setting in peers}) > 1]
    if unlike := [*varying, *other_work(peers)]:
        remarks.append(f"The settings do not do the same work: they differ in {listed(unlike)}.")
    if not ordered:
        not_ranked = [f"It decides nothing, since {first.trust(metric).reason}."]
    heading = superlative if len(ordered) > 1 else plain
    return Card(
        heading, first.label, first.machine, remarks + not_ranked, number(mean.value), margin(mean), metric.unit
    )


def _lead(first: RunGroup, rival: RunGroup, metric: Metric, referee: Referee) -> str:
    contrast = referee.contrast(rival, first, metric)
    if not contrast.gain or contrast.verdict not in _CERTAINTY:
        return f"It leads the next ({rival.label}), with no ratio: {contrast.reason}."
    ratio = contrast.gain.value
    gap = f"{ratio:.2f} times as good as" if ratio >= 2 else f"{ratio - 1:.1%} ahead of"
    return f"{gap} the next ({rival.label}); {_CERTAINTY[contrast.verdict]}."
