"""What stands behind a tender's first page: its appendix, and its JSON record."""

from __future__ import annotations

from itertools import combinations
from statistics import fmean
from typing import Any

from perjoule.analysis.costs import amount, left_out
from perjoule.analysis.findings import overall
from perjoule.analysis.offers import Offer, requests, speed_metric
from perjoule.analysis.repeats import RunGroup
from perjoule.analysis.scores import TIE_RISK, lead
from perjoule.analysis.suite import COST, DEVICES, ENERGY, SuiteEntry
from perjoule.analysis.tender import Ranking, Tender, bills_of
from perjoule.core.files import stamp
from perjoule.core.statistics import mean
from perjoule.core.study_record import Cell, Table
from perjoule.report.document import GOOD, UNSURE, Badge, Section
from perjoule.report.tender_words import TITLES, advantage, as_shown, caveats, index, outcome, weight_moves
from perjoule.report.wording import estimate_record, filled_table, number, scope_words, with_margin

_CHECKED = (
    "Each offer's files were held against their checksums, and its figures were worked out again from the raw "
    "samples. Every benchmark must be there with its repeats, with the suite's parameters, and from the same code."
)
_METHOD = (
    "A benchmark's figure is the mean of its repeats. A score is the geometric mean of those figures, with the suite's "
    "weights. It depends on no other offer, so adding or removing one never changes the order of the rest.",
    f"The intervals of scores and leads are {1 - TIE_RISK:.0%} intervals, and two offers tie if the interval of their "
    "ratio holds 1. The ± of a single benchmark is a 95% interval. Both show how the repeats scatter, and not how "
    "other nodes of the same kind would differ.",
)


def appendix(tender: Tender) -> list[Section]:
    sections = [_checks(tender), *map(_criterion, tender.rankings.values())]
    for entry in tender.suite.scored:
        sections.append(Section(f"Benchmark {entry.name}", tables=[_benchmark_table(tender, entry)]))
    method = [*_METHOD, *caveats(tender)]
    if tender.tariff.ownership:
        settings: list[RunGroup] = []
        for offer in tender.ranked:
            settings += offer.settings.values()
        paid = "the share of a node's devices that it uses" if tender.suite.pays_for == DEVICES else "whole nodes"
        method += [f"{tender.tariff.ownership.spread}, and a run pays for {paid}.", left_out(settings, tender.tariff)]
    return [*sections, Section("Method and caveats", method, anchor="method")]


def _checks(tender: Tender) -> Section:
    section = Section("The checks of each offer", [_CHECKED], anchor="checks")
    for offer in tender.offers:
        findings = tender.findings_of(offer)
        sentences = [*map(str, findings), *(f"Ask for {request}." for request in requests(findings))]
        facts = [f"{offer.path}: {len(offer.runs):,} runs, code {', '.join(offer.codes) or 'unknown'}."]
        if days := sorted({f"{run.date:%Y-%m-%d}" for run in offer.runs if run.date}):
            facts.append(f"Run on {days[0]}." if len(days) == 1 else f"Run from {days[0]} to {days[-1]}.")
        if offer.other_runs:
            facts.append(f"{offer.other_runs:,} more lie outside the suite's benchmarks, and do not count.")
        if offer.digest:
            facts.append(f"SHA-256 {offer.digest}.")
        verdict = Badge(overall(findings))
        section.sections.append(Section(offer.name, sentences, verdict=verdict, notes=[" ".join(facts)]))
    return section


def _criterion(ranking: Ranking) -> Section:
    sentences = [outcome(ranking, in_full=True)]
    if len(ranking.winners) == 1 and ranking.weight_margin:
        sentences.append(weight_moves(ranking.break_evens))
        sentences.append(
            f"{ranking.winners[0]} stays ahead even if all weights change at once, each by a factor of less than "
            f"{ranking.weight_margin:.2f}."
        )
    rows: list[list[Cell]] = []
    for ahead, behind in combinations(ranking.standings, 2):
        gap, interval = advantage(ranking, lead(ahead.terms, behind.terms))
        verdict = Badge("tie", UNSURE) if behind.offer in ahead.tied_with else Badge("ahead", GOOD)
        rows.append([ahead.offer, behind.offer, verdict if interval else Badge("needs repeats"), gap, interval])
    table = Table("", ["Offer", "Against", "Result", "Gap", "Allowing for noise"], rows)
    return Section(TITLES[ranking.criterion].capitalize(), sentences, [table], anchor=ranking.criterion)


def _changes(entry: SuiteEntry, offer: Offer) -> dict[str, str]:
    """Returns the values that a vendor chose, of those that the suite lets them change."""
    run = offer.settings[entry.name].runs[0]
    chosen = {name: run.job_parameters.get(name, "") for name in sorted(entry.may_change & run.submission.given)}
    return {name: value for name, value in chosen.items() if (value,) != entry.parameters.get(name)}


def _benchmark_table(tender: Tender, entry: SuiteEntry) -> Table:
    rows = []
    for offer in tender.ranked:
        setting = offer.settings[entry.name]
        metric = speed_metric(entry, setting)
        row: dict[str, Cell] = {"Offer": offer.name, "Devices": setting.traits["devices"]}
        row |= {"Nodes": setting.traits["nodes"], "Runs": len(setting.runs)}
        row[metric.title] = with_margin(mean(setting.values(metric)))
        if metering := tender.tariff.metering(setting):
            row[setting.work.efficiency.title] = with_margin(mean([1 / each for each in metering.watt_hours]))
            row["Energy covers"] = scope_words(metering.scope)
            per = f"per {amount(setting)[1]}"
            if tender.tariff.ownership:
                bills = bills_of(tender.suite, offer, entry.name, tender.tariff)
                row[f"Purchase {per}"] = number(fmean(bills.purchase))
            bill = tender.tariff.of(setting)
            for name, title in (("cost", "Electricity"), ("co2_kg", "kg of CO2")):
                if name in bill:
                    row[f"{title} {per}"] = metering.bound(name) + number(bill[name].value)
        row["The vendor's choices"] = ", ".join(f"{name}={value}" for name, value in _changes(entry, offer).items())
        rows.append(row)
    return filled_table("", rows)


def as_record(tender: Tender) -> dict[str, Any]:
    """Returns the result as JSON holds it."""
    return {
        **stamp("score"),
        "suite": tender.suite.name,
        "verdict": overall(tender.deciding_findings),
        "award": tender.award,
        "winners": tender.rankings[tender.award].winners,
        "weights": tender.suite.shares,
        "offers": [_offer_record(tender, offer) for offer in tender.offers],
        "rankings": {criterion: _ranking_record(ranking) for criterion, ranking in tender.rankings.items()},
        "findings": [finding.record() for finding in tender.findings],
        "caveats": caveats(tender),
    }


def _offer_record(tender: Tender, offer: Offer) -> dict[str, Any]:
    findings = tender.findings_of(offer)
    scored = [entry for entry in tender.suite.scored if entry.name in offer.settings]
    return {
        "name": offer.name,
        "path": str(offer.path),
        "sha256": offer.digest or None,
        "code": offer.codes,
        "runs": len(offer.runs),
        "ranked": not offer.findings,
        "changes": {entry.name: _changes(entry, offer) for entry in scored},
        "findings": [finding.record() for finding in findings],
        "ask_for": requests(findings),
    }


def _ranking_record(ranking: Ranking) -> dict[str, Any]:
    standings = []
    for standing in ranking.standings:
        record = {"offer": standing.offer, **estimate_record(as_shown(ranking, standing.score), "score")}
        record["index"] = index(ranking, standing).value
        record["tied_with"] = list(standing.tied_with)
        record["benchmarks"] = {name: estimate_record(mean(own), "mean") for name, own in standing.figures.items()}
        if standing is not ranking.standings[0]:
            record["leader_over_this"] = estimate_record(as_shown(ranking, standing.gap), "ratio")
        standings.append(record)
    found = {
        "winners": ranking.winners,
        "standings": standings,
        "unplaced": sorted(filter(None, ranking.obstacles)),
        "break_evens": [point._asdict() for point in ranking.break_evens],
        "weight_margin": ranking.weight_margin,
    }
    if ranking.criterion in (ENERGY, COST):
        found["scopes"] = list(ranking.scopes)
    if ranking.criterion == COST:
        found["level_prices"] = ranking.level_prices
        found["level_kwh_prices"] = ranking.level_kwh_prices
    return found
