"""What the runs of one work say: the fastest setting, the most efficient, the cheapest, and whether a lead is real."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from perjoule.analysis.comparison import BETTER, IMPORTED, NEEDS_REPEATS, NOISE, Referee, other_work, unlike_work
from perjoule.analysis.costs import Tariff, amount
from perjoule.analysis.repeats import RunGroup
from perjoule.analysis.roles import altered_code
from perjoule.analysis.scopes import covers
from perjoule.core.metrics import LOWER, Metric
from perjoule.core.statistics import Estimate
from perjoule.energy.channel import MEASURED
from perjoule.report.document import GOOD, NEUTRAL, UNSURE, Badge, Card
from perjoule.report.ranking import (
    billed_scope,
    bound_words,
    by_energy_basis,
    cheapest_first,
    machines_of,
    on_equal_terms,
    own_rankings,
    ranked,
    runs_of,
)
from perjoule.report.wording import (
    COST,
    compared_to,
    counted,
    energy_words,
    gain_in_words,
    listed,
    margin,
    number,
    relative,
    scope_words,
    sentence,
    with_margin,
)

NOT_RANKED = "not ranked"
_MOST_APART = 6  # cards of machines that share no size
_CERTAINTY = {
    BETTER: "the lead is beyond the noise",
    NOISE: "the lead is inside the noise",
    NEEDS_REPEATS: "repeats would tell whether that is noise",
    IMPORTED: "imported rows get no verdict",
}


class Question(NamedTuple):
    topic: str  # as in "the speed"
    heading: str  # of the card, where nothing is ranked
    superlative: str  # of the card, where something is
    winner: str  # as in "A is the fastest". Empty for a question that is not worth a sentence in the lead.


FASTEST = Question("speed", "Throughput", "Fastest", "the fastest")
MOST_EFFICIENT = Question("energy efficiency", "Efficiency", "Most efficient", "the most energy-efficient")
CHEAPEST = Question("cost to own", "Cost to own", "Cheapest to own", "the cheapest to own")
_ELECTRICITY = Question("electricity", "Electricity", "Electricity", "")


class Headline(NamedTuple):
    """The answer to one question, at three lengths."""

    question: Question
    card: Card
    sentence: str  # for the report's lead
    brief: str  # for a cell of the table that stands for the cards of many works


class _Lead(NamedTuple):
    """How far the best is ahead of the next."""

    rival: RunGroup
    words: str  # such as "8% faster"
    verdict: str  # one of _CERTAINTY


def contenders(settings: Sequence[RunGroup]) -> list[RunGroup]:
    """Returns those of one work's settings that are ranked against each other. Machines meet at one size only."""
    current = _current(settings)
    return on_equal_terms(current) if len(machines_of(current)) > 1 else current


def answers(settings: Sequence[RunGroup], tariff: Tariff, referee: Referee, colours: dict[str, str]) -> list[Headline]:
    """Answers each question for the settings of one work."""
    current, rivals = _current(settings), contenders(settings)
    machines, met = machines_of(current), machines_of(rivals)
    contest = _Contest(rivals, tariff, referee, colours)
    if len(machines) > 1 and len(met) == 1:
        apart = []
        for machine in machines[:_MOST_APART]:
            own = [setting for setting in current if setting.machine == machine]
            answer = contest.best(own, own[0].leading[0], FASTEST._replace(superlative=FASTEST.heading))
            answer.card.remarks.append("No other system ran on as many devices, so it is not ranked.")
            why = "No two systems ran on the same number of devices, so there is no ranking."
            apart.append(answer._replace(sentence=why, brief=Badge(NOT_RANKED, UNSURE)))
        return apart

    if len(rivals) < len(current):
        contest = replace(contest, where=f" on {counted(rivals[0].traits['devices'], 'device')}", machines=machines)
    answers = contest.answers()
    if absent := listed(machine for machine in machines if machine not in met):
        answers[0].card.remarks.append(f"Not ranked, for lack of such a run: {absent}.")
    return answers


def _current(settings: Sequence[RunGroup]) -> list[RunGroup]:
    """Returns those that may win. A load beyond its latency limits does not, unless all are."""
    current = [setting for setting in settings if not setting.replaced] or list(settings)
    return [setting for setting in current if not setting.beyond_limits] or current


@dataclass
class _Contest:
    """Settings of one work that may be ranked against each other."""

    settings: list[RunGroup]
    tariff: Tariff
    referee: Referee
    colours: dict[str, str]
    where: str = ""  # such as " on 8 devices", if other sizes are left out
    machines: Sequence[str] = ()  # all that ran the work, if some settings are left out

    def answers(self) -> list[Headline]:
        answers = [self.best(self.settings, self.settings[0].leading[0], FASTEST)]
        for metric, having in own_rankings(self.settings).items():
            best = "lowest" if metric.better == LOWER else "highest"
            answers.append(
                self.best(having, metric, Question(metric.title, metric.title, f"{metric.title}, {best}", ""))
            )
        if by_energy_basis(self.settings):
            answers.append(self._most_efficient())
        if billed := cheapest_first(self.settings, self.tariff, "facility_kwh"):
            answers.append(self._electricity(billed))
        if priced := cheapest_first(self.settings, self.tariff, "cost_to_own"):
            answers.append(self._cost_to_own(priced))
        return answers

    def best(self, settings: Sequence[RunGroup], metric: Metric, question: Question) -> Headline:
        """Names the best setting in a metric. The card's heading is a superlative only if there was a contest."""
        ordered = ranked(settings, metric)
        if not ordered and len(settings) > 1:
            return self._not_ranked(question, question.heading, settings[0], _doubts(settings, metric))
        scopes = [setting.energy.scope for setting in ordered if setting.energy and metric.needs_energy]
        if why := self._why_no_winner(ordered, scopes):
            return self._not_ranked(question, question.heading, ordered[0], why)

        first = (ordered or settings)[0]
        mean = first.mean(metric)
        assert mean
        peers = ordered
        if metric == first.leading[0]:  # a lead in speed over fewer devices says nothing
            peers = [setting for setting in ordered if setting.traits["devices"] == first.traits["devices"]]
        lead, remarks = self._lead(first, peers, metric)
        remarks = [*_basis_of_mean(first, metric), *remarks]
        figure = f"{number(mean.value)} {metric.unit}".strip()
        if not ordered:
            reason = first.trust(metric).reason
            remarks.append(f"It decides nothing, since {reason}.")
            said, brief = f"The {question.topic} cannot be judged, since {reason}.", Badge("no verdict", UNSURE)
        else:
            said, brief = self._in_words(question, first, lead, figure, ordered)
        if unlike := _unlike_work(peers):
            remarks.append(f"They do not do the same work: they differ in {unlike}.")
            said += f" They differ in {unlike}, so their work is not the same."
        if ordered and len(ordered) < len(settings):
            remarks.append(_doubts(settings, metric))
        heading = question.superlative + self.where if len(ordered) > 1 else question.heading
        return Headline(question, self._card(heading, first, remarks, mean, metric.unit), said, brief)

    def _lead(self, first: RunGroup, peers: Sequence[RunGroup], metric: Metric) -> tuple[_Lead | None, list[str]]:
        """Returns the lead over the next, if there is one with a ratio, and the card's remarks on it."""
        rival = _next_best(peers)
        if not rival:
            return None, []
        contrast = self.referee.contrast(rival, first, metric)
        if not contrast.gain or contrast.verdict not in _CERTAINTY:
            return None, [f"It leads the next ({rival.label}), with no ratio: {contrast.reason}."]
        lead = _Lead(rival, gain_in_words(metric, contrast.gain.value), contrast.verdict)
        return lead, [sentence(f"{compared_to(lead.words, f'the next ({rival.label})')}; {_CERTAINTY[lead.verdict]}")]

    def _in_words(
        self, question: Question, first: RunGroup, lead: _Lead | None, figure: str, ordered: Sequence[RunGroup]
    ) -> tuple[str, Badge]:
        """Returns the sentence for the lead, and the brief answer. Neither claims more than the judge does."""
        if len(self.settings) == 1:
            return f"The {question.topic} of {first.label} is {figure}.", Badge(figure, NEUTRAL)
        if len(ordered) == 1:
            said = f"Only {first.label} can be judged by its {question.topic}, which is {figure}."
            return said, Badge(NOT_RANKED, UNSURE)
        winner = question.winner + self.where
        if len(ordered) < len(self.settings) or len(machines_of(ordered)) < len(self.machines):
            winner += " of those that can be ranked"
        if not lead:
            return f"{first.label} is {winner}, with {figure}.", Badge(first.label, NEUTRAL)
        name, rival = _short_names(first, lead.rival)
        if lead.verdict == NOISE:
            topic = question.topic + self.where
            said = f"There is no clear winner in {topic}: the lead of {name} over {rival} may be noise."
            return said, Badge(f"tie: {name} and {rival}", NEUTRAL)
        if lead.verdict == BETTER:
            return f"{name} is {winner}: {compared_to(lead.words, rival)}.", Badge(f"{name}: {lead.words}", GOOD)
        said = f"{name} seems {winner}: {compared_to(lead.words, rival)}, but {_CERTAINTY[lead.verdict]}."
        return said, Badge(f"perhaps {name}: {lead.words}", UNSURE)

    def _most_efficient(self) -> Headline:
        efficiency = self.settings[0].leading[1]
        answer = self.best(self.settings, efficiency, MOST_EFFICIENT)
        shown = ranked(self.settings, efficiency)[:1] or by_energy_basis(self.settings)[0]
        answer.card.remarks.append(sentence(energy_words(shown)))
        kind = shown[0].energy.kind if shown[0].energy else MEASURED
        return answer._replace(card=answer.card._replace(flag=self._flag(kind)))

    def _electricity(self, billed: list[RunGroup]) -> Headline:
        first, per = billed[0], amount(billed[0])[1]
        heading = f"Electricity{self.where}, per {per}" if self.where else f"Electricity per {per}"
        if why := self._why_no_cheapest(billed):
            return self._not_ranked(_ELECTRICITY, heading, first, why)
        bill, units = self.tariff.of(first), {"cost": self._money, "co2_kg": "kg CO2", "facility_kwh": "kWh"}
        main, *others = (name for name in units if name in bill)
        remarks = [self.tariff.assumptions, f"It counts {scope_words(billed_scope(first, self.tariff))}."]
        if others:
            figures = [f"{self._billed(first, name)} {units[name]}" for name in others]
            remarks.insert(0, f"That is {' and '.join(figures)}.")
        card = self._card(heading, first, remarks, bill[main], units[main])
        return Headline(_ELECTRICITY, card._replace(value=self._billed(first, main)), "", "")

    def _cost_to_own(self, priced: list[RunGroup]) -> Headline:
        first, per = priced[0], amount(priced[0])[1]
        heading = f"{CHEAPEST.superlative if len(priced) > 1 else CHEAPEST.heading}{self.where}, per {per}"
        if why := self._why_no_cheapest(priced):
            return self._not_ranked(CHEAPEST, heading, first, why)
        cost, value = self.tariff.of(first)["cost_to_own"], self._billed(first, "cost_to_own")
        remarks = [f"Purchase {self._billed(first, 'purchase')} and electricity {self._billed(first, 'cost')}."]
        lead = None
        if rival := _next_best(priced):
            dearer = self.tariff.of(rival)["cost_to_own"]
            ratio = cost.value / dearer.value if dearer.value else 1
            lead = _Lead(rival, relative(ratio, COST), _cost_verdict(cost, dearer))
            text = f"The next ({rival.label}) costs {bound_words(rival, self.tariff, 'cost')}{with_margin(dearer)}"
            remarks.append(f"{text}; the intervals overlap." if lead.verdict == NOISE else f"{text}.")
        said, brief = self._in_words(CHEAPEST, first, lead, f"{value} {self._money} per {per}", priced)
        if lead and bound_words(first, self.tariff, "cost"):
            said += f" That counts the energy of {scope_words(billed_scope(first, self.tariff))}."
        card = self._card(heading, first, remarks, cost, self._money)
        return Headline(CHEAPEST, card._replace(value=value), said, brief)

    @property
    def _money(self) -> str:
        return self.tariff.currency or "in the price's currency"

    def _billed(self, setting: RunGroup, name: str) -> str:
        return bound_words(setting, self.tariff, name) + number(self.tariff.of(setting)[name].value)

    def _why_no_cheapest(self, ordered: Sequence[RunGroup]) -> str | None:
        return self._why_no_winner(ordered, [billed_scope(setting, self.tariff) for setting in ordered])

    def _why_no_winner(self, ordered: Sequence[RunGroup], scopes: Sequence[str]) -> str | None:
        """Says why the first of these is not known to be the best. `scopes` are their energy's, where that counts."""
        if reason := altered_code(runs_of(ordered), self.referee.allow):
            return f"Undecided, since {reason}."
        if rival := _next_best(ordered):
            if ordered[0].identities & rival.identities:
                return f"{ordered[0].label} and {rival.label} hold the same runs."
            if reason := unlike_work(ordered[0], rival, self.referee.allow):
                return f"{ordered[0].label} and {rival.label} cannot be ranked: {reason}."
        for setting, scope in zip(ordered, scopes, strict=False):
            if not covers(scopes[0], scope):
                return (
                    f"Undecided: {ordered[0].label} leads, but its energy covers only the {scopes[0]}, and that of "
                    f"{setting.label} the {scope}."
                )
        return None

    def _card(self, heading: str, setting: RunGroup, remarks: list[str], figure: Estimate, unit: str) -> Card:
        value, colour = number(figure.value), self.colours[setting.machine]
        return Card(heading, setting.label, remarks, value, margin(figure), unit, self._flag(), colour)

    def _not_ranked(self, question: Question, heading: str, setting: RunGroup, why: str) -> Headline:
        card = Card(heading, NOT_RANKED, [why], flag=self._flag(), colour=self.colours[setting.machine])
        return Headline(question, card, f"There is no ranking by {question.topic}.", Badge(NOT_RANKED, UNSURE))

    def _flag(self, energy_kind: str = MEASURED) -> str:
        flags = []
        if self.settings[0].work.imported_from:
            flags.append("imported")
        if energy_kind != MEASURED:
            flags.append(energy_kind)
        return ", ".join(flags)


def _next_best(ordered: Sequence[RunGroup]) -> RunGroup | None:
    """Returns the rival of the first: the best setting of another machine if there is one, and else the second."""
    for setting in ordered:
        if setting.machine != ordered[0].machine:
            return setting
    return ordered[1] if len(ordered) > 1 else None


def _short_names(first: RunGroup, rival: RunGroup) -> tuple[str, str]:
    """Names two settings by what tells them apart, for a sentence that has the first before the rival."""
    if first.set_name and rival.set_name and first.set_name != rival.set_name:
        return first.set_name, rival.set_name
    if (first.machine, first.hardware) == (rival.machine, rival.hardware) and first.details and rival.details:
        name = first.named(f"{first.hardware} with {', '.join(first.details)}")
        return name, f"the same with {', '.join(rival.details)}"
    return first.label, rival.label


def _basis_of_mean(setting: RunGroup, metric: Metric) -> list[str]:
    runs = len(setting.values(metric))
    remarks = [f"Mean of {runs:,} runs." if runs > 1 else "One run, so the noise is unknown."]
    if setting.changes:
        remarks.append(f"Runs from before {setting.changes[0]} are left out.")
    return remarks


def _doubts(settings: Sequence[RunGroup], metric: Metric) -> str:
    doubted = []
    for setting in settings:
        if not (trust := setting.trust(metric)).judged:
            doubted.append(f"{setting.label}, since {trust.reason}")
    return f"Cannot be judged: {listed(doubted, 2, '; ')}."


def _unlike_work(peers: Sequence[RunGroup]) -> str:
    """Names the parameters in which the work of ranked settings differs. One machine may sweep the usual ones."""
    names = []
    if len(machines_of(peers)) > 1:
        for name in ("precision", "global_batch_size"):
            if len({setting.traits.get(name) for setting in peers}) > 1:
                names.append(name)
    return listed([*names, *other_work(peers)])


def _cost_verdict(cheaper: Estimate, dearer: Estimate) -> str:
    if dearer.low is not None and dearer.low <= cheaper.highest:
        return NOISE
    return NEEDS_REPEATS if cheaper.high is None or dearer.low is None else BETTER
