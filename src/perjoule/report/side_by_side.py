"""Two or more sets of runs against each other: `compare`'s verdicts at equal size, and figures for each device."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from perjoule.analysis.comparison import UNRELIABLE, Comparison, Contrast, Pair, compare
from perjoule.analysis.repeats import RunGroup
from perjoule.analysis.summary import energy_label
from perjoule.core.metrics import Metric
from perjoule.core.statistics import Estimate, interval_text
from perjoule.core.study_record import Cell, Table
from perjoule.report.answer import ranked
from perjoule.report.verdicts import metric_title, pair_record, software_changes
from perjoule.report.wording import counted, filled_table, listed, with_margin

_MOST_REMARKS = 8


class Versus(NamedTuple):
    a: str
    b: str
    comparison: Comparison

    @property
    def title(self) -> str:
        return f"{self.b} against {self.a}, at equal size"

    @property
    def findings(self) -> list[str]:
        """A sentence for each metric of each work."""
        contrasts: dict[tuple[str, str], list[Contrast]] = defaultdict(list)
        for pair in self.comparison.pairs:
            for contrast in pair.contrasts:
                if contrast.gain:
                    contrasts[pair.a.work.title, metric_title(pair, contrast)].append(contrast)
        several = len({work for work, _ in contrasts}) > 1
        found = []
        for (work, title), own in contrasts.items():
            found.append(f"{f'{work}, {title}' if several else title}: {self._finding(own)}.")
        alone = (*self.comparison.only_a.values(), *self.comparison.only_b.values())
        found += dict.fromkeys(str(why) for why in alone if why.code in ("lacks_benchmark", "code_differs"))
        return found or [f"{self.a} and {self.b} have no runs of the same work on as many devices."]

    def _finding(self, contrasts: list[Contrast]) -> str:
        gains = sorted(contrast.gain.value for contrast in contrasts if contrast.gain)
        ratios = " to ".join(dict.fromkeys(f"{gain:.3f}" for gain in (gains[0], gains[-1])))
        verdicts = [contrast.verdict for contrast in contrasts]
        counts = Counter(verdicts)
        tally = ", ".join(f"{verdict} in {n}" for verdict, n in counts.most_common()) + f" of {len(verdicts)} settings"
        if set(counts) == {UNRELIABLE}:
            return f"no verdict, since a figure cannot be judged ({listed(each.code for each in contrasts)})"
        return f"{self.b} is {ratios} times as good as {self.a} ({tally if len(counts) > 1 else verdicts[0]})"

    @property
    def table(self) -> Table:
        several = len({pair.a.work for pair in self.comparison.pairs}) > 1
        rows: list[list[Cell]] = []
        for pair in self._pairs:
            for contrast in pair.contrasts:
                means = [side.mean(contrast.metric) if contrast.gain else None for side in (pair.a, pair.b)]
                figures = [mean and with_margin(mean) for mean in means]
                gain = contrast.gain
                ratio = [gain and f"{gain.value:.3f}", gain and interval_text(gain, 3), contrast.verdict]
                rows.append([_setting(pair, several), metric_title(pair, contrast), *ratio, *figures])
        return Table("", ["Setting", "Metric", "Ratio", "Interval", f"{self.b} is", self.a, self.b], rows)

    @property
    def _pairs(self) -> list[Pair]:
        works = list(dict.fromkeys(pair.a.work for pair in self.comparison.pairs))
        return sorted(self.comparison.pairs, key=lambda pair: (works.index(pair.a.work), pair.a.traits["devices"]))

    @property
    def remarks(self) -> list[str]:
        pairs, only_a, only_b = self.comparison
        found = []
        if pairs:
            found.append(f"A ratio above 1 favours {self.b}.")
        if any(contrast.gain and contrast.gain.high for pair in pairs for contrast in pair.contrasts):
            found.append("The intervals hold together with 95% confidence.")
        for words, unlike in (("Unlike work, compared as allowed", True), ("They differ in", False)):
            differences = (str(d) for pair in pairs for d in pair.differences if bool(d.allow) == unlike)
            found += [f"{words}: {text}."] if (text := listed(differences, 6, "; ")) else []
        if software := listed((text for pair in pairs for text in software_changes(pair)), 8, "; "):
            found.append(f"Their software differs: {software}.")
        imported = (side for pair in pairs for side in (pair.a, pair.b) if side.imported_from)
        if method := listed((note for side in imported for note in side.runs[0].notes), 9, "; "):
            found.append(f"The methods differ: {method}.")
        details = [
            f"{o.metric.title} has no verdict: {o.reason}." for pair in pairs for o in pair.contrasts if o.reason
        ]
        details += [f"Not compared, {setting.label}: {why}" for setting, why in (only_a | only_b).items()]
        details = list(dict.fromkeys(details))
        if any(re.search(r"\b[AB]\b", text) for text in details[:_MOST_REMARKS]):
            found.append(f"A is {self.a}, and B is {self.b}.")
        found += details[:_MOST_REMARKS]
        if len(details) > _MOST_REMARKS:
            found.append(f"`perjoule compare` lists {len(details) - _MOST_REMARKS} more.")
        return found

    @property
    def record(self) -> dict[str, Any]:
        pairs, only_a, only_b = self.comparison
        alone = [{"setting": s.label, "code": why.code, "reason": str(why)} for s, why in (only_a | only_b).items()]
        return {"a": self.a, "b": self.b, "pairs": list(map(pair_record, pairs)), "not_compared": alone}


def _setting(pair: Pair, with_work: bool) -> str:
    devices = pair.a.traits["devices"]
    same = pair.a.traits["system"] == pair.b.traits["system"]
    size = pair.a.hardware if same else counted(devices, "device")
    text = ", ".join([size, *(detail for detail in pair.a.details if detail in pair.b.details)])
    return f"{pair.a.work.title}, {text}" if with_work else text


def against_the_first(names: Sequence[str], settings: Sequence[RunGroup], allow: Collection[str]) -> list[Versus]:
    sides: dict[str, list[RunGroup]] = {}
    for setting in sorted(settings, key=lambda each: (names.index(each.set_name), bool(each.imported_from))):
        name = f"{setting.set_name} (imported)" if setting.imported_from else setting.set_name
        sides.setdefault(name, []).append(setting)
    first, *others = sides or [""]
    return [Versus(first, b, compare(sides[first], sides[b], allow, same_size=True, names=(first, b))) for b in others]


def fastest_at_each_size(settings: Sequence[RunGroup]) -> Iterator[RunGroup]:
    """Of each machine, for the settings of one work."""
    groups: dict[tuple[int, str], list[RunGroup]] = defaultdict(list)
    for setting in settings:
        groups[setting.traits["devices"], setting.machine].append(setting)
    for key in sorted(groups):
        yield from ranked(groups[key], settings[0].work.rate)[:1]


def per_device(setting: RunGroup) -> Estimate:
    rate = setting.mean(setting.work.rate)
    assert rate
    return rate.scaled(1 / setting.traits["devices"])


def per_device_table(settings: Sequence[RunGroup]) -> Table:
    def text(setting: RunGroup, metric: Metric | None) -> str | None:
        mean = setting.mean(metric) if metric else None
        return with_margin(mean) if mean else None

    work = settings[0].work
    return filled_table(
        f"For each device: {work.title}, the fastest setting at each size",
        (
            {
                "Setting": setting.label,
                f"{work.rate.title} per device": with_margin(per_device(setting)),
                "W/device": text(setting, setting.metrics.get("power_per_device_w")),
                work.efficiency.title: text(setting, work.efficiency),
                "Energy": energy_label(setting) or "unknown",
            }
            for setting in fastest_at_each_size(settings)
        ),
    )
