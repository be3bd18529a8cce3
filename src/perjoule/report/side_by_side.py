"""Two or more sets of runs against each other: `compare`'s verdicts at equal size, and figures for each device."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import chain
from typing import Any, NamedTuple

from perjoule.analysis.comparison import BETTER, IMPORTED, NOISE, UNRELIABLE, WORSE, Comparison, Contrast, Pair, compare
from perjoule.analysis.repeats import RunGroup, Work
from perjoule.analysis.summary import energy_label
from perjoule.core.metrics import Metric
from perjoule.core.statistics import Estimate
from perjoule.core.study_record import Cell, Table
from perjoule.report.chart import MARKERS, Bar, Chart, ChartAxis, Curve, Dot, Guide
from perjoule.report.comparison import (
    gain_sentences,
    has_intervals,
    judged_gains,
    metric_title,
    pair_record,
    software_changes,
    tally,
)
from perjoule.report.document import BAD, GOOD, NEUTRAL, UNSURE, Badge, Section
from perjoule.report.ranking import fastest_at_each_size
from perjoule.report.run_charts import MOST_BARS, chart_of, device_axis, only
from perjoule.report.wording import (
    compared_to,
    counted,
    filled_table,
    gain_in_words,
    joined,
    listed,
    ratio_cells,
    with_margin,
)

_MOST_REMARKS = 8
_SPEED, _EFFICIENCY = "Speed", "Energy efficiency"


class SetComparison(NamedTuple):
    """The set `b` against the first set, `a`."""

    a: str
    b: str
    comparison: Comparison

    @property
    def pairs(self) -> list[Pair]:
        """Those of one work together, the fewest devices first."""
        works = list(dict.fromkeys(pair.a.work for pair in self.comparison.pairs))
        return sorted(self.comparison.pairs, key=lambda pair: (works.index(pair.a.work), pair.a.traits["devices"]))

    @property
    def gaps(self) -> list[str]:
        """Why a whole benchmark, or everything, is not compared."""
        alone = (*self.comparison.only_a.values(), *self.comparison.only_b.values())
        gaps = list(dict.fromkeys(str(why) for why in alone if why.code in ("lacks_benchmark", "code_differs")))
        if not gaps and not self.comparison.pairs:
            gaps.append(f"{self.a} and {self.b} have no runs of the same work on as many devices.")
        return gaps

    @property
    def sentence(self) -> str:
        """All its benchmarks in one sentence."""
        topics = _by_topic(self.comparison.pairs)
        parts = []
        for topic in (_SPEED, _EFFICIENCY):
            contrasts = topics.get(topic, [])
            if judged_gains(contrasts):
                parts.append(self._claim(topic, contrasts))
        if not parts:
            return f"{self.b} against {self.a} gets no verdict."
        text = f"{self.b} {', and '.join(parts)}."
        return f"{text} Not all of their runs could be compared." if self.gaps else text

    def _claim(self, topic: str, contrasts: list[Contrast]) -> str:
        """Says what the judge is sure of in one topic, or else why it is sure of nothing."""
        clear = [contrast for contrast in contrasts if contrast.verdict in (BETTER, WORSE)]
        if {contrast.verdict for contrast in contrasts} == {NOISE}:
            return f"shows no clear difference from {self.a} in {topic.lower()}"
        words = compared_to(gain_in_words(contrasts[0].metric, *judged_gains(clear or contrasts)), self.a)
        if not clear:
            return f"seems {words} ({tally(contrasts)})"
        return f"is {words}" if clear == contrasts else f"is {words} in {len(clear)} of {len(contrasts)} cases"

    def section(self, anchor: str) -> Section:
        findings = [*gain_sentences(self.comparison.pairs, self.a, self.b), *self.gaps]
        title = f"{self.b} against {self.a}, at equal size"
        return Section(title, findings, [self._table()], notes=self._remarks(), anchor=anchor)

    def _table(self) -> Table:
        several_works = len({pair.a.work for pair in self.comparison.pairs}) > 1
        rows: list[list[Cell]] = []
        for pair in self.pairs:
            for contrast in pair.contrasts:
                row: list[Cell] = [_shared(pair, several_works), metric_title(pair, contrast), Badge(contrast.verdict)]
                if gain := contrast.gain:
                    row += ratio_cells(gain)
                    row += [_mean_text(pair.a, contrast.metric), _mean_text(pair.b, contrast.metric)]
                else:
                    row += [None, None, None, None]
                rows.append(row)
        return Table("", ["Setting", "Metric", f"{self.b} is", "Ratio", "Interval", self.a, self.b], rows)

    def _remarks(self) -> list[str]:
        pairs = self.comparison.pairs
        how_to_read = []
        if pairs:
            how_to_read.append(f"A ratio above 1 favours {self.b}.")
        if has_intervals(pairs):
            how_to_read.append("The intervals hold together with 95% confidence.")
        details = self._details()
        if any(re.search(r"\b[AB]\b", text) for text in details[:_MOST_REMARKS]):
            how_to_read.append(f"A is {self.a}, and B is {self.b}.")
        if len(details) > _MOST_REMARKS:
            details[_MOST_REMARKS:] = [f"`perjoule compare` lists {len(details) - _MOST_REMARKS} more."]
        return list(filter(None, [" ".join(how_to_read), *_differences(pairs), *details]))

    def _details(self) -> list[str]:
        """Says why a metric has no verdict, and why a setting is not compared."""
        pairs, only_a, only_b = self.comparison
        details = []
        for pair in pairs:
            for contrast in pair.contrasts:
                if contrast.reason:
                    details.append(f"{contrast.metric.title} has no verdict: {contrast.reason}.")
        for setting, why in (only_a | only_b).items():
            details.append(f"Not compared, {setting.label}: {why}")
        return list(dict.fromkeys(details))

    def record(self) -> dict[str, Any]:
        """Returns it as the JSON summary holds it."""
        pairs, only_a, only_b = self.comparison
        alone = []
        for setting, why in (only_a | only_b).items():
            alone.append({"setting": setting.label, "code": why.code, "reason": str(why)})
        return {"a": self.a, "b": self.b, "pairs": list(map(pair_record, pairs)), "not_compared": alone}


def against_the_first(
    names: Sequence[str], settings: Sequence[RunGroup], allow: Collection[str]
) -> list[SetComparison]:
    """Compares each set with the first. The imported rows of a set are a side of their own."""
    sides: dict[str, list[RunGroup]] = defaultdict(list)
    for setting in sorted(settings, key=lambda each: (names.index(each.set_name), bool(each.imported_from))):
        sides[f"{setting.set_name} (imported)" if setting.imported_from else setting.set_name].append(setting)
    first, *others = sides or [""]
    comparisons = []
    for other in others:
        comparison = compare(sides[first], sides[other], allow, same_size=True, names=(first, other))
        comparisons.append(SetComparison(first, other, comparison))
    return comparisons


def _shared(pair: Pair, with_work: bool) -> str:
    """Names what both sides of a pair have in common."""
    same_system = pair.a.traits["system"] == pair.b.traits["system"]
    parts = [pair.a.hardware if same_system else counted(pair.a.traits["devices"], "device")]
    parts += [detail for detail in pair.a.details if detail in pair.b.details]
    if with_work:
        parts.insert(0, pair.a.work.title)
    return ", ".join(parts)


def _differences(pairs: Sequence[Pair]) -> list[str]:
    unlike_work, others, software, methods = [], [], [], []
    for pair in pairs:
        unlike_work += [str(difference) for difference in pair.differences if difference.allow]
        others += [str(difference) for difference in pair.differences if not difference.allow]
        software += software_changes(pair)
        for side in (pair.a, pair.b):
            if side.imported_from:
                methods += side.runs[0].notes
    kinds = {
        "Unlike work, compared as allowed": listed(unlike_work, 6, "; "),
        "They differ in": listed(others, 6, "; "),
        "Their software differs": listed(software, 8, "; "),
        "The methods differ": listed(methods, 9, "; "),
    }
    return [f"{kind}: {text}." for kind, text in kinds.items() if text]


def _mean_text(setting: RunGroup, metric: Metric | None) -> str | None:
    mean = setting.mean(metric) if metric else None
    return with_margin(mean) if mean else None


def _by_topic(pairs: Sequence[Pair]) -> dict[str, list[Contrast]]:
    """Groups the contrasts by their metric. The rates of all workloads are one topic, and so are the efficiencies."""
    topics = defaultdict(list)
    for pair in pairs:
        usual = {pair.a.work.rate: _SPEED, pair.a.work.efficiency: _EFFICIENCY}
        for contrast in pair.contrasts:
            topics[usual.get(contrast.metric, contrast.metric.title)].append(contrast)
    return topics


def _by_work(pairs: Sequence[Pair]) -> dict[Work, list[Pair]]:
    groups = defaultdict(list)
    for pair in pairs:
        groups[pair.a.work].append(pair)
    return groups


def verdicts_section(comparisons: Sequence[SetComparison]) -> Section:
    """Returns the grid of verdicts for the first page, with a row for each system and benchmark."""
    if not comparisons:
        return Section()
    all_pairs = chain.from_iterable(each.comparison.pairs for each in comparisons)
    several_works = len({pair.a.work for pair in all_pairs}) > 1
    rows, gaps = [], []
    for comparison in comparisons:
        gaps += comparison.gaps
        for work, pairs in _by_work(comparison.pairs).items():
            row: dict[str, Cell] = {"System": comparison.b, "Benchmark": work.title if several_works else None}
            row["Devices"] = joined([str(pair.a.traits["devices"]) for pair in pairs])
            row.update({topic: _verdict(contrasts) for topic, contrasts in _by_topic(pairs).items()})
            rows.append(row)
    title = f"Against {comparisons[0].a}, on as many devices"
    return Section(title, list(dict.fromkeys(gaps)), [filled_table("", rows)], anchor="side-by-side")


def _verdict(contrasts: list[Contrast]) -> Badge:
    """Sums up one metric at every size. It is green or red only if the judge says the same of all."""
    gains, verdicts = judged_gains(contrasts), {contrast.verdict for contrast in contrasts}
    if not gains:
        return Badge("no verdict", UNSURE)
    if verdicts == {NOISE}:
        return Badge("no clear difference", NEUTRAL)
    words = gain_in_words(contrasts[0].metric, *gains)
    if verdicts == {BETTER}:
        return Badge(words, GOOD)
    if verdicts == {WORSE}:
        return Badge(words, BAD)
    return Badge(f"{words} ({tally(contrasts)})", NEUTRAL if verdicts == {IMPORTED} else UNSURE)


def speed_against_the_first(comparisons: Sequence[SetComparison], colours: dict[str, str]) -> list[Chart]:
    """Draws each set's speed in each benchmark as a share of the first set's, at the largest size that both ran."""
    by_work: dict[Work, list[Bar]] = defaultdict(list)
    for comparison in comparisons:
        for work, pairs in _by_work(comparison.pairs).items():
            by_work[work] += _speed_bars(comparison.b, pairs[-1], colours)
    bars = list(chain.from_iterable(by_work.values()))
    if len(bars) < 2:
        return []
    first, most = comparisons[0].a, MOST_BARS // 2
    subtitle = f"On the most devices that both ran. {only(most, len(bars), 'first')}".strip()
    axis = ChartAxis(f"% of the speed of {first}", [Guide(first, 100)])
    return [Chart("speed_against_the_first", f"Speed against {first}", subtitle, axis, bars=bars[:most])]


def _speed_bars(name: str, pair: Pair, colours: dict[str, str]) -> list[Bar]:
    """Returns the bar of a pair's speed, or none if that has no ratio."""
    for contrast in pair.contrasts:
        if contrast.metric == pair.a.leading[0] and contrast.gain:
            label = f"{name}: {_shared(pair, with_work=True)}"
            unsure = contrast.verdict in (UNRELIABLE, IMPORTED)
            return [Bar(label, contrast.gain.scaled(100), _verdict([contrast]), colours[pair.b.machine], unsure)]
    return []


def per_device_section(works: Sequence[Sequence[RunGroup]], colours: dict[str, str], most_charts: int) -> Section:
    """Returns the figures for each device, which can be read across sizes. Each of `works` is one work's settings."""
    section = Section("Figures for each device", anchor="per-device")
    for settings in works:
        fastest = fastest_at_each_size(settings)
        title = f"{settings[0].work.title}, the fastest setting at each size"
        section.tables.append(filled_table(title, map(_per_device_row, fastest)))
        if len(section.charts) < most_charts and (chart := _per_device_chart(fastest, colours)):
            section.charts.append(chart)
    return section


def _per_device(setting: RunGroup) -> Estimate:
    speed = setting.leading[0]
    mean = setting.mean(speed)
    assert mean
    # A speed that a workload names in place of its rate is that of one device already.
    return mean.scaled(1 / setting.traits["devices"]) if speed == setting.work.rate else mean


def _per_device_row(setting: RunGroup) -> dict[str, Cell]:
    speed, efficiency = setting.leading
    return {
        "Setting": setting.label,
        f"{speed.title} per device": with_margin(_per_device(setting)),
        "W/device": _mean_text(setting, setting.metrics.get("power_per_device_w")),
        efficiency.title: _mean_text(setting, efficiency),
        "Energy": energy_label(setting) or "unknown",
    }


def _per_device_chart(fastest: Sequence[RunGroup], colours: dict[str, str]) -> Chart | None:
    dots = defaultdict(list)
    for setting in fastest:
        dots[setting.machine].append(Dot(setting.traits["devices"], _per_device(setting)))
    if len(dots) < 2 or len({setting.traits["devices"] for setting in fastest}) < 2:
        return None
    machines = [machine for machine in colours if machine in dots][: len(MARKERS)]
    remarks = "The fastest setting at each size.", only(len(machines), len(dots), "first")
    chart = chart_of(fastest, "per_device", "Throughput per device", *remarks, energy=False)
    for machine, marker in zip(machines, MARKERS, strict=False):
        chart.curves.append(Curve(machine, dots[machine], colours[machine], marker=marker))
    chart.x = device_axis(fastest)
    chart.y = ChartAxis(f"{fastest[0].leading[0].title} per device", from_zero=True)
    return chart
