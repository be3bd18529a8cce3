"""A tender's result in sentences, for a committee that knows none of perjoule's words."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from perjoule.analysis.offers import Offer, are_unlike, requests
from perjoule.analysis.roles import CODE
from perjoule.analysis.scopes import NODE
from perjoule.analysis.scores import BreakEven
from perjoule.analysis.suite import COST, DEVICES, ENERGY, SPEED
from perjoule.analysis.tender import (
    COPIES,
    DEAREST_POWER,
    Ranking,
    Standing,
    Tender,
    allowed_differences,
    node_price,
    unequal_use,
)
from perjoule.core.statistics import Estimate
from perjoule.report import wording
from perjoule.report.wording import compared_to, counted, joined, relative, relative_range, scope_words

TITLES = {SPEED: "speed", ENERGY: "energy efficiency", COST: "cost to own"}
_COMPARATIVES = {SPEED: wording.SPEED, ENERGY: wording.EFFICIENCY, COST: wording.COST}
_MOST_MOVES = 2


def as_shown(ranking: Ranking, estimate: Estimate) -> Estimate:
    """Turns a score, or a ratio of scores, back into a cost where it stands for one."""
    if ranking.criterion != COST:
        return estimate
    if estimate.low is None or estimate.high is None:
        return Estimate(1 / estimate.value)
    return Estimate(1 / estimate.value, 1 / estimate.high, 1 / estimate.low)


def index(ranking: Ranking, standing: Standing) -> Estimate:
    """Returns an offer's figure on a scale on which the leader's is 100."""
    return as_shown(ranking, standing.score).scaled(100 / as_shown(ranking, ranking.standings[0].score).value)


def advantage(ranking: Ranking, ratio: Estimate) -> tuple[str, str]:
    """Returns a ratio of scores and its interval in words, as in "8% faster" and "6% to 9% faster"."""
    shown, words = as_shown(ranking, ratio), _COMPARATIVES[ranking.criterion]
    if shown.low is None or shown.high is None:
        return relative(shown.value, words), ""
    return relative(shown.value, words), relative_range(shown.low, shown.high, words)


def outcome(ranking: Ranking, in_full: bool = False) -> str:
    """Says who wins on one criterion, and by how much."""
    title, winners = TITLES[ranking.criterion], ranking.winners
    if ranking.obstacles:
        unplaced = sorted(filter(None, ranking.obstacles))
        if not (unplaced or in_full):
            if ranking.obstacles[""][0].code == "idle_devices":
                return f"The ranking by {title} depends on whether idle devices count."
            return f"The ranking by {title} needs more repeats."
        why = f"{joined(unplaced)} cannot be placed yet" if unplaced else ranking.obstacles[""][0].reason
        return f"The ranking by {title} is undecided, since {why}."
    if not winners:
        return "No offer has passed the checks, so there is no winner."
    if len(ranking.standings) == 1:
        return f"{winners[0]} is the only offer that is ranked, and has passed every check."
    if len(winners) > 1:
        return f"{joined(winners)} tie on {title}: the gap is within the noise of their runs."
    runner_up = ranking.standings[1]
    gap, interval = advantage(ranking, runner_up.gap)
    if not in_full:
        return f"On {title}, {winners[0]} is best: {compared_to(gap, runner_up.offer)}."
    sentence = f"{winners[0]} wins on {title}. It is {compared_to(gap, 'the runner-up')}, {runner_up.offer}"
    return f"{sentence}." if interval in ("", gap) else f"{sentence} (allowing for noise, {interval})."


def lead_sentences(tender: Tender) -> list[str]:
    deciding = tender.rankings[tender.award]
    sentences = [outcome(deciding, in_full=True)]
    others = [ranking for ranking in tender.rankings.values() if ranking is not deciding]
    asides = list(map(outcome, others)) if len(tender.ranked) > 1 else []
    failed = [offer.name for offer in tender.offers if offer.has_failed]
    if failed and tender.ranked:
        asides.append(f"Not ranked, for failing the checks: {joined(failed)}.")
    if asides:
        sentences.append(" ".join(asides))
    return sentences


def weight_moves(points: Sequence[BreakEven]) -> str:
    """Says at which weights each rival would draw level with the leader."""
    moves = defaultdict(list)
    for point in points:
        direction = "rose" if point.level_at > point.share else "fell"
        decimals = int(f"{point.share:.0%}" == f"{point.level_at:.0%}")
        shares = f"from {point.share:.{decimals}%} to {point.level_at:.{decimals}%}"
        moves[point.rival].append(f'the weight of the benchmark "{point.benchmark}" {direction} {shares}')
    return " ".join(f"{rival} would draw level if {', or if '.join(own)}." for rival, own in moves.items())


def what_would_change(tender: Tender) -> list[str]:
    """Says which weights, prices and criteria would give another winner."""
    ranking = tender.rankings[tender.award]
    if not ranking.winners or len(ranking.standings) < 2:
        return []
    if len(ranking.winners) > 1:
        sentences = ["Repeats: more of them would narrow the noise, and might break the tie."]
    elif ranking.break_evens:
        sentences = [f"Weights: {weight_moves(ranking.break_evens[:_MOST_MOVES])}"]
    else:
        sentences = [f"Weights: none would change it, since {ranking.winners[0]} is best in every benchmark."]
    prices = []
    for offer in tender.ranked[1 : 1 + _MOST_MOVES]:
        if offer.name in ranking.level_prices and offer.name not in ranking.winners:
            level, price = ranking.level_prices[offer.name], node_price(offer, tender.tariff)
            money = f"{float(f'{level:.3g}'):,.0f} {tender.tariff.currency}".strip()
            cut = relative(level / price, wording.AMOUNT)
            prices.append(f"{offer.name} would draw level at {money} a node, {compared_to(cut, 'its price')}")
    if prices:
        sentences.append(f"Prices: {'; '.join(prices)}.")
    if ranking.criterion == COST and len(ranking.winners) == 1 and tender.tariff.price:
        sentences.append(_electricity(ranking, tender.tariff.price, tender.tariff.currency))
    criteria = []
    for other in tender.rankings.values():
        if len(other.winners) == 1 and other.winners != ranking.winners:
            criteria.append(f"an award on {TITLES[other.criterion]} would go to {other.winners[0]}")
    if criteria:
        sentences.append(f"Criterion: {'; '.join(criteria)}.")
    return sentences


def _electricity(ranking: Ranking, price: float, currency: str) -> str:
    """Says at which price of electricity the first rival would draw level."""
    unit, levels = f"{currency} per kWh".strip(), ranking.level_kwh_prices
    if not levels:
        return f"Electricity: no price from 0 to {price * DEAREST_POWER:g} {unit} would change it."
    rival = min(levels, key=lambda name: abs(levels[name] - price))
    return f"Electricity: {rival} would draw level at {wording.number(levels[rival])} {unit}, in place of {price:g}."


def trouble(tender: Tender, offer: Offer) -> str:
    """Says in short why an offer is missing from a ranking, and what to ask for."""
    findings = tender.findings_of(offer)
    if offer.has_failed:
        state = "failed its checks, and is not ranked"
    elif offer.findings:
        state = "cannot be ranked yet"
    else:
        state = "is not ranked by energy or cost"
    more = " The appendix has more." if len(findings) > 1 else ""
    return f"{offer.name} {state}. {_shortened(str(findings[0]))}{more} Ask for {'; and '.join(requests(findings))}."


def _shortened(text: str) -> str:
    return text if len(text) <= 260 else f"{text[:130]}…{text[-129:]}"


def caveats(tender: Tender) -> list[str]:
    """Returns what a reader must know of the ranked offers, the gravest first."""
    caveats = []
    if CODE in tender.allow:
        caveats.append("The offers were ranked whatever code they ran.")
    if COPIES in tender.allow:
        caveats.append("The offers were ranked even if they handed in the same runs.")
    for offer in tender.ranked:
        if offer.other_runs:
            caveats.append(
                f"{offer.name} has {counted(offer.other_runs, 'run')} outside the benchmarks' folders, which did not "
                "count. Ask whether the best of several tries was handed in."
            )
    rehearsed = [offer.name for offer in tender.ranked if offer.is_rehearsal]
    if rehearsed:
        caveats.append(f"{joined(rehearsed)} only rehearsed on a CPU, with shrunken work.")
    for offer in tender.ranked:
        if are_unlike(offer.device_names):
            caveats.append(f"{offer.name} ran the benchmarks on unlike devices: {joined(offer.device_names)}.")
    caveats += _unlike_runs(tender)
    if COST in tender.rankings and (unequal := unequal_use(tender.suite, tender.ranked)):
        if tender.suite.pays_for == DEVICES:
            caveats.append(f"{joined(unequal, 2)}. The costs assume that jobs can share a node and lose no speed.")
        else:
            caveats.append(f"{joined(unequal, 2)}. A run pays for whole nodes, which favours the smaller ones.")
    energy = tender.rankings.get(ENERGY)
    if not energy and tender.ranked:
        caveats.append("No offer measured its energy, so energy and cost are not ranked.")
    elif energy and energy.standings and energy.scopes != (NODE,):
        cost = ", so the real costs are higher" if COST in tender.rankings else ""
        caveats.append(f"The energy figures cover {joined(map(scope_words, energy.scopes))}{cost}.")
    loose = [offer.name for offer in tender.ranked if not offer.has_checksums]
    if loose:
        caveats.append(f"{joined(loose)} came without a package, so there were no checksums to check.")
    caveats.append("The checks find mistakes and edits, and not a determined forgery. Test the delivered machine.")
    return caveats


def _unlike_runs(tender: Tender) -> list[str]:
    """Names the differences that the suite permits, and that make figures less comparable."""
    sentences = []
    for entry in tender.suite.scored:
        settings = {offer.name: offer.settings[entry.name] for offer in tender.ranked}
        first = next(iter(settings.values()), None)
        names = ["devices"]
        for setting in settings.values():
            names += [difference.name for difference in allowed_differences(entry, first or setting, setting)]
        for name in dict.fromkeys(names):
            values = {offer: setting.traits.get(name) for offer, setting in settings.items()}
            if len(set(values.values())) > 1:
                shown = ", ".join(f"{offer} {value}" for offer, value in values.items())
                sentences.append(
                    f"In {entry.name}, the suite let the offers differ in {name.replace('_', ' ')}: {shown}."
                )
    return sentences
