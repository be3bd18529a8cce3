"""A tender's first page: who wins, by how much, and what would change that."""

from __future__ import annotations

from datetime import date
from statistics import fmean

from perjoule.analysis.costs import amount
from perjoule.analysis.offers import Offer, requests, speed_metric
from perjoule.analysis.scopes import NODE
from perjoule.analysis.suite import COST, DEVICES, SPEED, SuiteEntry
from perjoule.analysis.tender import Ranking, Tender, node_price
from perjoule.core.study_record import Cell, Table
from perjoule.report.chart import COLOURS, FAINT, Bar, Chart, ChartAxis
from perjoule.report.document import BAD, BOXED, CAUTION, GOOD, NEUTRAL, UNSURE, Badge, Document, Section
from perjoule.report.tender_details import appendix
from perjoule.report.tender_words import (
    TITLES,
    caveats,
    index,
    lead_sentences,
    trouble,
    what_would_change,
)
from perjoule.report.wording import counted, filled_table, hardware_words, joined, number, with_interval

_MOST_CAVEATS = 4  # beside the offers that are not ranked
_MOST_IN_FULL = 6  # benchmarks and offers together. Each takes about two rows of the sheet.
_MOST_DESCRIBED = 4
_LOPSIDED = 0.1  # a wider interval reaches much further up than down


def tender_document(tender: Tender, today: date) -> Document:
    troubles = [trouble(tender, offer) for offer in tender.offers if tender.findings_of(offer)]
    *shown, last = caveats(tender)
    if len(shown) >= _MOST_CAVEATS:
        shown[_MOST_CAVEATS - 2 :] = [f"The appendix has {len(shown) - _MOST_CAVEATS + 2} more caveats."]
    first_page = [
        Section("What would change the result", what_would_change(tender), look=BOXED),
        Section(tables=[_ranking_table(tender)], charts=_charts(tender), notes=_scale(tender)),
        _grid(tender),
        Section("Caveats", [*troubles, *shown, last], look=CAUTION),
    ]
    title = f"Tender {tender.suite.name}: {counted(len(tender.offers), 'offer')}"
    subtitle = f"Scored on {today}, by {_criterion(tender)}."
    return Document(title, lead_sentences(tender), first_page, appendix(tender), _verdict(tender), subtitle)


def terminal_sections(tender: Tender) -> list[Section]:
    sections = [
        Section(findings=[*lead_sentences(tender), _basis(tender)]),
        Section(tables=[_ranking_table(tender)], notes=_scale(tender)),
        _grid(tender),
        Section("What would change the result", what_would_change(tender)),
    ]
    for offer in tender.offers:
        if findings := tender.findings_of(offer):
            asks = [f"Ask for {request}." for request in requests(findings)]
            title = f"{offer.name} is not ranked" if offer.findings else f"{offer.name} is ranked by speed only"
            sections.append(Section(title, [*map(str, findings), *asks]))
    return [*sections, Section("Caveats", caveats(tender))]


def _criterion(tender: Tender) -> str:
    meaning = ": purchase and electricity for the same work" if tender.award == COST else ""
    return TITLES[tender.award] + meaning


def _basis(tender: Tender) -> str:
    return f"Ranked over {counted(len(tender.suite.scored), 'weighted benchmark')} by {_criterion(tender)}."


def _verdict(tender: Tender) -> Badge:
    ranking = tender.rankings[tender.award]
    if ranking.obstacles:
        return Badge("undecided")
    if not ranking.winners:
        return Badge("no winner", BAD)
    if len(ranking.winners) > 1:
        return Badge("tie", UNSURE)
    return Badge(f"{ranking.winners[0]} wins" if len(tender.offers) > 1 else "passed", GOOD)


def _result(tender: Tender, offer: Offer) -> Badge:
    ranking = tender.rankings[tender.award]
    if offer.has_failed:
        return Badge("failed checks", BAD)
    if ranking.obstacles:
        return Badge("undecided")
    if len(tender.offers) == 1:
        return Badge("passed")
    if offer.name in ranking.winners:
        return Badge("winner", GOOD) if len(ranking.winners) == 1 else Badge("tied for first", UNSURE)
    (standing,) = (each for each in ranking.standings if each.offer == offer.name)
    return Badge(f"tied with {joined(standing.tied_with)}" if standing.tied_with else "behind", NEUTRAL)


def _ranking_table(tender: Tender) -> Table:
    rankings = sorted(tender.rankings.values(), key=lambda ranking: ranking.criterion != tender.award)
    places = {standing.offer: place for place, standing in enumerate(rankings[0].standings, 1)}
    places |= dict.fromkeys(rankings[0].winners, 1)
    rows = []
    for offer in (*tender.ranked, *(offer for offer in tender.offers if offer.findings)):
        name = f"{places[offer.name]}. {offer.name}" if offer.name in places else offer.name
        row: dict[str, Cell] = {"Offer": name, "Result": _result(tender, offer)}
        row["Hardware"] = hardware_words(list(offer.settings.values()))
        if tender.tariff.ownership and not offer.findings:
            row["Price of a node"] = f"{node_price(offer, tender.tariff):,.0f} {tender.tariff.currency}".strip()
        for ranking in rankings:
            row[TITLES[ranking.criterion].capitalize()] = _index_text(ranking, offer.name)
        rows.append(row)
    return filled_table("", rows)


def _index_text(ranking: Ranking, offer: str) -> str:
    for standing in ranking.standings:
        if standing.offer == offer:
            own = index(ranking, standing)
            if own.margin is None:
                return f"{own.value:.1f}"
            if own.margin > _LOPSIDED * own.value:
                return with_interval(own)
            return f"{own.value:.1f} ± {own.margin:.1f}"
    return ""


def _scale(tender: Tender) -> list[str]:
    if not tender.ranked:
        return []
    direction = "Lower is better for cost, and higher for the rest" if COST in tender.rankings else "Higher is better"
    return [f"In each score the best offer is 100, and ± is the noise between repeated runs. {direction}."]


def _charts(tender: Tender) -> list[Chart]:
    ranking = tender.rankings[tender.award]
    if not ranking.standings:
        ranking = tender.rankings[SPEED]
    bars = []
    for standing in ranking.standings:
        own, colour = index(ranking, standing), COLOURS[0] if standing.offer in ranking.winners else FAINT
        bars.append(Bar(standing.offer, own, f"{own.value:.1f}", colour, hatched=bool(ranking.obstacles)))
    if not bars:
        return []
    better = "lower" if ranking.criterion == COST else "higher"
    title = f"{TITLES[ranking.criterion].capitalize()}, {better} is better"
    return [Chart("ranking", title, x=ChartAxis("The best offer is 100"), bars=bars)]


def _grid(tender: Tender) -> Section:
    """Sets the offers against the benchmarks. With many of them, there is room only for the deciding figure."""
    if not tender.ranked:
        return Section()
    cost, entries = tender.rankings.get(COST), tender.suite.scored
    is_crowded = len(entries) + len(tender.offers) > _MOST_IN_FULL
    shows_cost = bool(cost and cost.standings) and (tender.award == COST or not is_crowded)
    rows: list[list[Cell]] = []
    for entry in entries:
        name = f"{entry.name} ({tender.suite.shares[entry.name]:.0%})"
        if not (shows_cost and is_crowded):
            rows.append(_speed_row(tender, entry, name))
        if cost and shows_cost:
            rows.append(_cost_row(tender, entry, name, cost))
    columns = ["Benchmark (weight)", *(offer.name for offer in tender.ranked)]
    section = Section(tables=[Table("", columns, rows)])
    notes = [] if len(entries) > _MOST_DESCRIBED else [_benchmarks_in_words(tender)]
    if cost and tender.tariff.ownership:
        notes.append(_cost_in_words(tender, cost))
    section.notes = [" ".join(notes)] if notes else []
    return section


def _benchmarks_in_words(tender: Tender) -> str:
    parts, units = [], set()
    for entry in tender.suite.scored:
        work = tender.ranked[0].settings[entry.name].work
        size = f" on {counted(entry.devices, 'device')}" if entry.devices else ""
        parts.append(f'"{entry.name}" is {work.model}{size}')
        units.add(work.unit)
    return "; ".join(parts) + (". A token is a piece of a word." if "tokens" in units else ".")


def _cost_in_words(tender: Tender, cost: Ranking) -> str:
    tariff, owned = tender.tariff, tender.tariff.ownership
    assert owned
    sizes = {offer.name: f"{offer.node_size:g}" for offer in tender.ranked}
    size = ", ".join(f"{name} {count}" for name, count in sizes.items())
    if len(set(sizes.values())) == 1:
        size = sizes[tender.ranked[0].name]
    cooling = f"{tariff.pue - 1:.0%} more for cooling (a PUE of {tariff.pue:g})" if tariff.pue else "no cooling"
    paid = "the devices used" if tender.suite.pays_for == DEVICES else "whole nodes"
    text = (
        f"A cost is the price of {paid} (devices per node: {size}) over {owned.years:g} years at "
        f"{owned.utilisation:.0%} utilisation, plus electricity at {f'{tariff.price:g} {tariff.currency}'.strip()} "
        f"per kWh with {cooling}."
    )
    if tariff.scope == NODE and set(cost.scopes) - {NODE}:
        text += ' "At least" means that only a part of the electricity was measured.'
    return text


def _speed_row(tender: Tender, entry: SuiteEntry, name: str) -> list[Cell]:
    settings = [offer.settings[entry.name] for offer in tender.ranked]
    metric = speed_metric(entry, settings[0])
    return [f"{name}: {metric.title}", *(number(fmean(setting.values(metric))) for setting in settings)]


def _cost_row(tender: Tender, entry: SuiteEntry, name: str, cost: Ranking) -> list[Cell]:
    figures = {standing.offer: standing.figures[entry.name] for standing in cost.standings}
    per = amount(tender.ranked[0].settings[entry.name])[1]
    cells: list[Cell] = [f"{name}: {tender.tariff.currency or 'Cost'} per {per}"]
    for offer in tender.ranked:
        metering = tender.tariff.metering(offer.settings[entry.name])
        if metering and offer.name in figures:
            cells.append(metering.bound("cost_to_own") + number(fmean(figures[offer.name])))
        else:
            cells.append("")
    return cells
