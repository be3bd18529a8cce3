"""The offers of a tender, ranked by speed, by energy and by the cost to own."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import permutations
from statistics import fmean
from typing import NamedTuple

from perjoule.analysis.comparison import Difference, differences
from perjoule.analysis.costs import Tariff, amount
from perjoule.analysis.findings import UNDECIDED, Finding
from perjoule.analysis.offers import Offer, speed_metric
from perjoule.analysis.reconciling import identity
from perjoule.analysis.repeats import RunGroup
from perjoule.analysis.run import SMALLEST
from perjoule.analysis.scopes import ACCELERATORS, NODE
from perjoule.analysis.scores import (
    WIDEST_TIE,
    BreakEven,
    Term,
    Terms,
    break_evens,
    is_tie,
    is_vague,
    lead,
    log_score,
    score,
    variance_of,
    weight_margin,
)
from perjoule.analysis.suite import COST, DEVICES, ENERGY, NODES, SPEED, SuiteEntry, SuiteFile
from perjoule.core.errors import InputError, suggest
from perjoule.core.metrics import LOWER
from perjoule.core.statistics import Estimate

Figures = Mapping[str, Sequence[float]]  # one for each run, by benchmark
COPIES = "copies"  # the word of --allow for offers that hand in the same runs
DEAREST_POWER = 10  # times the price of electricity. Up to that, a rival may draw level.


class Standing(NamedTuple):
    offer: str
    terms: Terms
    figures: Figures
    score: Estimate  # more is better, so that of a cost is its reciprocal
    gap: Estimate  # the leader's score over this one
    tied_with: tuple[str, ...]


@dataclass
class Ranking:
    criterion: str
    standings: list[Standing] = field(default_factory=list)  # the best first
    obstacles: dict[str, list[Finding]] = field(default_factory=dict)  # by offer, or under "" for all of them
    scopes: tuple[str, ...] = ()  # what the energy figures cover
    level_prices: dict[str, float] = field(default_factory=dict)  # at which a rival's nodes cost what the leader's do
    level_kwh_prices: dict[str, float] = field(default_factory=dict)  # of electricity, at which a rival draws level

    @property
    def winners(self) -> list[str]:
        """The leader and those that tie with it. There are none while an offer that might win cannot be placed."""
        return [] if self.obstacles else self.leaders

    @property
    def leaders(self) -> list[str]:
        return [self.standings[0].offer, *self.standings[0].tied_with] if self.standings else []

    @property
    def break_evens(self) -> list[BreakEven]:
        return break_evens(self.standings[0].terms, self._rivals) if self.standings else []

    @property
    def weight_margin(self) -> float | None:
        return weight_margin(self.standings[0].terms, self._rivals) if self.standings else None

    @property
    def _rivals(self) -> dict[str, Terms]:
        return {standing.offer: standing.terms for standing in self.standings[1:]}


@dataclass
class Tender:
    suite: SuiteFile
    tariff: Tariff
    offers: list[Offer]
    rankings: dict[str, Ranking]
    award: str  # the criterion that decides
    allow: Sequence[str] = ()

    @property
    def ranked(self) -> list[Offer]:
        """The offers that passed every check, in the order of the criterion that decides."""
        by_name = {offer.name: offer for offer in self.offers}
        standings = [*self.rankings[self.award].standings, *self.rankings[SPEED].standings]
        names = dict.fromkeys(standing.offer for standing in standings)
        return [by_name[name] for name in names]

    def findings_of(self, offer: Offer) -> list[Finding]:
        """Returns why an offer is missing from any ranking."""
        findings = list(offer.findings)
        for ranking in self.rankings.values():
            findings += ranking.obstacles.get(offer.name, ())
        return list(dict.fromkeys(findings))

    @property
    def findings(self) -> list[Finding]:
        return self._findings(list(self.rankings.values()))

    @property
    def deciding_findings(self) -> list[Finding]:
        """Those that bear on the award. A vendor who checks one offer cannot know the criterion, and gets them all."""
        return self.findings if len(self.offers) == 1 else self._findings([self.rankings[self.award]])

    def _findings(self, rankings: list[Ranking]) -> list[Finding]:
        findings = []
        for offer in self.offers:
            own = list(offer.findings)
            for ranking in rankings:
                own += ranking.obstacles.get(offer.name, ())
            for finding in own:
                findings.append(finding._replace(subject=", ".join(filter(None, (offer.name, finding.subject)))))
        for ranking in rankings:
            findings += ranking.obstacles.get("", ())
        return list(dict.fromkeys(findings))


def rank_offers(suite: SuiteFile, offers: list[Offer], tariff: Tariff, allow: Sequence[str] = ()) -> Tender:
    """Ranks the offers that passed their checks. One that failed is out, and a doubtful one keeps the award open."""
    _check_prices(offers, tariff)
    if COPIES not in allow:
        _note_shared_runs([offer for offer in offers if not offer.has_failed])
    sound = _with_like_work(suite, [offer for offer in offers if not offer.findings])
    pending = {}
    for offer in offers:
        if offer.findings and not offer.has_failed:
            pending[offer.name] = offer.findings

    award = suite.award or (COST if tariff.ownership else SPEED)
    rankings = {SPEED: _by_speed(suite, sound)}
    if any(offer.has_sensor for offer in sound) or award != SPEED or tariff.ownership:
        rankings[ENERGY] = _by_energy(suite, sound, tariff)
    if tariff.ownership:
        rankings[COST] = _by_cost(suite, sound, tariff, rankings[ENERGY])
    elif award == COST and len(offers) > 1:
        reason = "the suite awards on the cost to own. Give --price, --node-price, --years and --utilisation"
        rankings[COST] = Ranking(COST, obstacles={"": [Finding("no_price", UNDECIDED, reason)]})
    elif award == COST:  # a vendor checks an offer, and has no prices
        award = SPEED
    for ranking in rankings.values():
        ranking.obstacles |= pending
    return Tender(suite, tariff, offers, rankings, award, allow)


def ranking_of(criterion: str, suite: SuiteFile, figures: Mapping[str, Figures], lower: set[str]) -> Ranking:
    """Ranks offers by their runs' figures. Less is better in the benchmarks that `lower` names."""
    terms = {}
    for offer, own in figures.items():
        terms[offer] = {name: Term.of(share, own[name], name in lower) for name, share in suite.shares.items()}
    order = sorted(terms, key=lambda offer: (-log_score(terms[offer]), offer))
    ranking = Ranking(criterion)
    for offer in order:
        tied = tuple(other for other in order if other != offer and is_tie(lead(terms[offer], terms[other])))
        gap = lead(terms[order[0]], terms[offer])
        ranking.standings.append(Standing(offer, terms[offer], figures[offer], score(terms[offer]), gap, tied))
    if len(order) > 1 and any(standing.score.low is None for standing in ranking.standings):
        reason = "one run of a benchmark cannot tell a lead from noise. Ask for at least two repeats of each"
        ranking.obstacles[""] = [Finding("needs_repeats", UNDECIDED, reason)]
    elif noisy := _too_noisy(ranking):
        reason = (
            f"the repeats of {' and '.join(noisy)} scatter so widely that they could hide a lead of over "
            f"{WIDEST_TIE - 1:.0%}. Ask for more repeats, or steadier ones"
        )
        ranking.obstacles[""] = [Finding("too_noisy", UNDECIDED, reason)]
    return ranking


def _too_noisy(ranking: Ranking) -> list[str]:
    """Returns the noisier offer of each pair that ties for first only because little is known."""
    noisy = []
    for rival in ranking.standings[1:]:
        if is_tie(rival.gap) and is_vague(rival.gap):
            noisy.append(max(ranking.standings[0], rival, key=lambda each: variance_of(each.terms.values())).offer)
    return list(dict.fromkeys(noisy))


def _note_shared_runs(offers: list[Offer]) -> None:
    """One package under two labels is more often a slip than two offers of one machine."""
    identities = {offer.name: set(map(identity, offer.runs)) for offer in offers}
    for offer, other in permutations(offers, 2):
        if shared := identities[offer.name] & identities[other.name]:
            reason = (
                f"{len(shared):,} of its {len(offer.runs):,} runs are also those of {other.name}. Check the paths. "
                f"If both offer the same machine, `--allow {COPIES}` ranks them"
            )
            offer.findings.append(Finding("shared_runs", UNDECIDED, reason))


def allowed_differences(entry: SuiteEntry, a: RunGroup, b: RunGroup) -> list[Difference]:
    """Returns the differences in the work which the suite lets vendors make."""
    changeable = {entry.trait_of.get(name, name) for name in entry.may_change}
    return [each for each in differences(a, b) if each.allow and each.name in changeable]


def _unlike(suite: SuiteFile, offer: Offer, other: Offer) -> list[Finding]:
    """Returns how two offers' work differs in what the suite leaves to a default, which may depend on the machine."""
    findings = []
    for entry in suite.scored:
        a, b = offer.settings[entry.name], other.settings[entry.name]
        allowed = allowed_differences(entry, a, b)
        unlike = [d for d in differences(a, b) if (d.allow or d.name == "script_digest") and d not in allowed]
        if unlike:
            reason = (
                f"its work is not that of {other.name} ({', '.join(map(str, unlike))}), and the suite does not say "
                "which is meant. Add that to its `parameters`, or to `may_change`"
            )
            findings.append(Finding("unlike_work", UNDECIDED, reason, entry.name))
    return findings


def _with_like_work(suite: SuiteFile, offers: list[Offer]) -> list[Offer]:
    """Returns the largest group of offers that did the same work. Each of the others gets a finding."""
    groups: list[list[Offer]] = []
    for offer in sorted(offers, key=lambda offer: offer.name):
        for group in groups:
            if not _unlike(suite, offer, group[0]):
                group.append(offer)
                break
        else:
            groups.append([offer])
    largest = max(groups, key=len, default=[])
    for group in groups:
        if group is not largest:
            for offer in group:
                offer.findings += _unlike(suite, offer, largest[0])
    return largest


def _by_speed(suite: SuiteFile, offers: list[Offer]) -> Ranking:
    figures: dict[str, dict[str, list[float]]] = defaultdict(dict)
    lower = set()
    for offer in offers:
        for entry in suite.scored:
            setting = offer.settings[entry.name]
            metric = speed_metric(entry, setting)
            figures[offer.name][entry.name] = setting.values(metric)
            if metric.better == LOWER:
                lower.add(entry.name)
    return ranking_of(SPEED, suite, figures, lower)


def _by_energy(suite: SuiteFile, offers: list[Offer], tariff: Tariff) -> Ranking:
    """Ranks by the work for one Wh. An offer's scope is its own widest, whatever the others have measured."""
    obstacles: dict[str, list[Finding]] = defaultdict(list)
    by_scopes: dict[tuple[str, ...], dict[str, Figures]] = defaultdict(dict)
    for offer in offers:
        scopes, figures = [], {}
        for name, setting in offer.settings.items():
            metering = tariff.metering(setting)
            if metering:
                scopes.append(metering.scope)
                figures[name] = [1 / watt_hours for watt_hours in metering.watt_hours]
            else:
                doubt = setting.trust(setting.work.efficiency)
                obstacles[offer.name].append(Finding(doubt.code, UNDECIDED, doubt.reason, name))
        if offer.name not in obstacles:
            by_scopes[tuple(scopes)][offer.name] = figures

    chosen = max(sorted(by_scopes), key=lambda own: (set(own) == {tariff.scope}, len(by_scopes[own])), default=())
    for other in by_scopes.keys() - {chosen}:
        for name in by_scopes[other]:
            obstacles[name].append(_other_scope(other, chosen, tariff))
    ranking = ranking_of(ENERGY, suite, by_scopes[chosen], set())
    ranked = [offer for offer in offers if offer.name in by_scopes[chosen]]
    if_shared: dict[str, dict[str, list[float]]] = {}
    for offer in ranked:
        if_shared[offer.name] = {}
        for name, values in by_scopes[chosen][offer.name].items():
            if_shared[offer.name][name] = [value / _energy_share(offer, name, tariff) for value in values]
    _doubt_idle_devices(ranking, ranking_of(ENERGY, suite, if_shared, set()), suite, ranked)
    ranking.obstacles |= obstacles
    ranking.scopes = tuple(dict.fromkeys(chosen))
    return ranking


def _energy_share(offer: Offer, benchmark: str, tariff: Tariff) -> float:
    """Returns the least share of its energy that a benchmark needed. A node's sensor reads idle devices too."""
    metering = tariff.metering(offer.settings[benchmark])
    return offer.node_share(benchmark) if metering and metering.scope == NODE else 1.0


def unequal_use(suite: SuiteFile, offers: Sequence[Offer]) -> list[str]:
    """Says of each offer that left more of its nodes idle than another did, where that weighs the most."""
    said = []
    for offer in offers:
        for name in sorted(suite.shares, key=lambda name: -suite.shares[name]):
            if (share := offer.node_share(name)) < max(other.node_share(name) for other in offers):
                used = f"{share * offer.node_size:g} of a node's {offer.node_size:g} devices"
                said.append(f'{offer.name} used only {used} in "{name}"')
                break
    return said


def _doubt_idle_devices(ranking: Ranking, if_shared: Ranking, suite: SuiteFile, offers: Sequence[Offer]) -> None:
    """Keeps a ranking open if the size of the nodes decides it, unless the suite has said that it shall."""
    unequal = unequal_use(suite, offers)
    if suite.pays_for == NODES or not unequal or set(ranking.leaders) == set(if_shared.leaders):
        return
    if ranking.criterion == COST and not suite.pays_for:
        remedy = f"Say in the suite what a run pays for, with `pays_for: {DEVICES}` or `pays_for: {NODES}`"
    else:
        remedy = f"Give `--scope accelerators` to leave them out, or `pays_for: {NODES}` in the suite to count them"
    outcome = "would be first" if len(if_shared.leaders) == 1 else "would tie"
    reason = f"{unequal[0]}, and {' and '.join(if_shared.leaders)} {outcome} if idle devices did not count. {remedy}"
    ranking.obstacles.setdefault("", []).append(Finding("idle_devices", UNDECIDED, reason))


def _other_scope(own: tuple[str, ...], others: tuple[str, ...], tariff: Tariff) -> Finding:
    covered, wanted = next((a, b) for a, b in zip(own, others, strict=True) if a != b)
    reason = f"its energy covers the {covered}, and that of the ranked offers the {wanted}"
    if tariff.scope != ACCELERATORS:
        reason += ". `--scope accelerators` ranks all that measured those"
    return Finding("other_scope", UNDECIDED, reason)


class Bills(NamedTuple):
    """What each run of a benchmark pays for a billion tokens, or for a million of another unit."""

    purchase: list[float]
    electricity: list[float]

    def totals(self, price_factor: float = 1.0, kwh_factor: float = 1.0) -> list[float]:
        pairs = zip(self.purchase, self.electricity, strict=True)
        return [max(purchase * price_factor + electricity * kwh_factor, SMALLEST) for purchase, electricity in pairs]


def bills_of(suite: SuiteFile, offer: Offer, benchmark: str, tariff: Tariff) -> Bills:
    """Prices the runs of a benchmark whose energy is judged."""
    setting = offer.settings[benchmark]
    nodes = setting.traits["nodes"]
    if suite.pays_for == DEVICES:
        nodes *= offer.node_share(benchmark)
    metering, units = tariff.metering(setting), amount(setting)[0]
    assert metering
    bills = Bills([], [])
    for rate, watt_hours in zip(setting.values(setting.work.rate), metering.watt_hours, strict=True):
        bill = tariff.bill(setting, Estimate(watt_hours * units), Estimate(units / rate * nodes))
        bills.purchase.append(bill["purchase"].value)
        bills.electricity.append(bill["cost"].value)
    return bills


def _by_cost(suite: SuiteFile, offers: list[Offer], tariff: Tariff, energy: Ranking) -> Ranking:
    """Ranks the offers that the energy ranking has, since their electricity covers the same parts."""
    metered = {standing.offer for standing in energy.standings}
    ranked = [offer for offer in offers if offer.name in metered]
    bills, figures = {}, {}
    if_shared: dict[str, dict[str, list[float]]] = defaultdict(dict)
    for offer in ranked:
        bills[offer.name] = {name: bills_of(suite, offer, name, tariff) for name in offer.settings}
        figures[offer.name] = {name: own.totals() for name, own in bills[offer.name].items()}
        for name, own in bills[offer.name].items():
            of_price = 1.0 if suite.pays_for == DEVICES else offer.node_share(name)
            if_shared[offer.name][name] = own.totals(of_price, _energy_share(offer, name, tariff))
    ranking = ranking_of(COST, suite, figures, set(suite.shares))
    _doubt_idle_devices(ranking, ranking_of(COST, suite, if_shared, set(suite.shares)), suite, ranked)
    ranking.obstacles |= {name: findings for name, findings in energy.obstacles.items() if name}
    ranking.scopes = energy.scopes
    for offer in ranked:
        if offer.name != ranking.standings[0].offer:
            factor = _level_factor(suite, bills[offer.name], log_score(ranking.standings[0].terms))
            if factor is not None:
                ranking.level_prices[offer.name] = factor * node_price(offer, tariff)
            factor = _level_kwh_factor(suite, bills[offer.name], bills[ranking.standings[0].offer])
            if factor is not None and tariff.price:
                ranking.level_kwh_prices[offer.name] = factor * tariff.price
    return ranking


def _log_cost(suite: SuiteFile, bills: Mapping[str, Bills], price_factor: float = 1, kwh_factor: float = 1) -> float:
    means = {name: fmean(own.totals(price_factor, kwh_factor)) for name, own in bills.items()}
    return math.fsum(share * math.log(means[name]) for name, share in suite.shares.items())


def _level_kwh_factor(suite: SuiteFile, bills: Mapping[str, Bills], leaders: Mapping[str, Bills]) -> float | None:
    """Returns the multiple of the price of electricity at which an offer draws level with the leader."""
    from scipy.optimize import brentq

    def behind(factor: float) -> float:
        return _log_cost(suite, bills, kwh_factor=factor) - _log_cost(suite, leaders, kwh_factor=factor)

    if behind(1) <= 0:
        return 1.0
    for end in (0, DEAREST_POWER):
        if behind(end) < 0:
            return float(brentq(behind, end, 1))
    return None


def _level_factor(suite: SuiteFile, bills: Mapping[str, Bills], leaders_log: float) -> float | None:
    """Returns the share of its price at which an offer draws level. None: its electricity alone costs more."""
    from scipy.optimize import brentq

    def ahead(factor: float) -> float:
        return -_log_cost(suite, bills, factor) - leaders_log

    if ahead(0) <= 0:
        return None
    return 1.0 if ahead(1) >= 0 else float(brentq(ahead, 0, 1))


def node_price(offer: Offer, tariff: Tariff) -> float:
    assert tariff.ownership
    prices = {tariff.ownership.node_price(setting) for setting in offer.settings.values()}
    price = prices.pop()
    if price is None or prices:
        raise InputError(f"the nodes of {offer.name} need one price. Add --node-price {offer.name}=PRICE.")
    return price


def _check_prices(offers: list[Offer], tariff: Tariff) -> None:
    if not tariff.ownership:
        return
    known = [offer.name for offer in offers]
    for offer in offers:
        known += {run.traits["system"] for run in offer.runs}
    for name in sorted(tariff.ownership.node_prices.keys() - {"", *known}):
        raise InputError(f"--node-price {name}=... names no offer. {suggest(name, known)}")
    if 0 in tariff.ownership.node_prices.values():
        raise InputError("--node-price is 0, with which an offer would win for nothing. Give the price of one node.")
    for offer in offers:
        if not offer.findings:
            node_price(offer, tariff)
