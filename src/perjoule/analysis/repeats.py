"""Runs grouped into settings: the repeats of one specification on one kind of machine."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean
from typing import Any, NamedTuple, cast

from perjoule.analysis.labels import distinctions, natural_order
from perjoule.analysis.reconciling import identity
from perjoule.analysis.roles import group_by
from perjoule.analysis.run import SMALLEST, Energy, StoredRun
from perjoule.analysis.trust import JUDGED, Trust, is_to_target, trust
from perjoule.core.errors import InputError, suggest
from perjoule.core.metrics import LOWER, Metric
from perjoule.core.run_folder import OK
from perjoule.core.statistics import RISK, Estimate, mean, ratio
from perjoule.energy.channel import MEASURED
from perjoule.energy.quality import severity
from perjoule.results.metrics import subset_caveat
from perjoule.results.steadiness import Throughput, worst

# The short words of --metrics. Any other is a metric's key.
_METRIC_KEYS = {"time-to-target": "time_to_target_s", "energy-to-target": "energy_to_target_wh"}
METRIC_WORDS = ("throughput", "efficiency", *_METRIC_KEYS)
UNLIKE_ROWS = 1.1  # rows that look alike and are further apart than this differ in something that a table leaves out


class Work(NamedTuple):
    """Only settings with the same work can be ranked."""

    workload: str
    model: str
    length: int | None
    unit: str
    rate: Metric
    efficiency: Metric
    imported_from: str = ""

    @property
    def title(self) -> str:
        title = f"{self.model}, length {self.length}" if self.length else self.model
        return f"{title}, imported from {self.imported_from}" if self.imported_from else title


@dataclass(eq=False)
class RunGroup:
    runs: list[StoredRun]
    details: list[str] = field(default_factory=list)  # what tells it from the other settings of its work
    earlier: list[StoredRun] = field(default_factory=list)  # its runs from before the latest stable stretch
    changes: list[str] = field(default_factory=list)  # the steps and drifts that lie between those and these
    replaced: bool = False  # the machine has since run the same with other code, or in other circumstances
    standing: Trust = JUDGED  # why its runs, however sound, no longer speak for the machine
    metered: list[StoredRun] = field(init=False)  # the runs whose energy is averaged
    fingerprint: frozenset[tuple[str, Any]] = field(init=False)
    _trusted: dict[Metric, Trust] = field(init=False, default_factory=dict)

    def __post_init__(self) -> None:
        self.fingerprint = frozenset(self.traits.items())
        # Sources are never averaged together: a measurement wins, and then the commonest.
        sources = Counter((run.energy.kind == MEASURED, run.energy.source) for run in self.runs if run.energy)
        chosen = max(sources, key=lambda source: (source[0], sources[source], source[1]), default=(False, ""))
        self.metered = [run for run in self.runs if run.energy and run.energy.source == chosen[1]]

    @property
    def traits(self) -> dict[str, Any]:
        return self.runs[0].traits

    @cached_property
    def work(self) -> Work:
        workload, title, unit, rate, efficiency, *_ = self.runs[0].description
        return Work(workload, title, self.traits["max_len"], unit, rate, efficiency, self.imported_from)

    @cached_property
    def identities(self) -> set[str]:
        return set(map(identity, self.runs))

    @property
    def set_name(self) -> str:
        return self.runs[0].set_name

    @property
    def imported_from(self) -> str:
        return self.runs[0].imported_from

    @property
    def metrics(self) -> dict[str, Metric]:
        return self.runs[0].description.metrics

    @property
    def headlines(self) -> list[Metric]:
        return [metric for metric in self.metrics.values() if metric.headline]

    @property
    def leading(self) -> list[Metric]:
        """Its speed and its efficiency."""
        return self.runs[0].description.leading

    @property
    def telling(self) -> list[Metric]:
        """The speed, the efficiency and the other headlines, without those in whose place the first two lead."""
        usual = (self.work.rate, self.work.efficiency, *self.leading)
        return [*self.leading, *(metric for metric in self.headlines if metric not in usual)]

    @cached_property
    def judged(self) -> list[Metric]:
        """The speed, the efficiency, and each other headline that has a direction and says more than the rate does."""
        leading = self.leading
        own = [metric for metric in self.telling if metric.better and metric not in leading]
        return leading + [metric for metric in own if metric.better == LOWER or not self._follows_rate(metric)]

    @property
    def watched(self) -> list[Metric]:
        """What a machine is accepted by: the judged metrics, and those that each device has."""
        of_devices: set[str] = set()
        for run in self.runs:
            for device in run.device_metrics:
                of_devices.update(device.metrics)
        metrics = list(self.judged)
        if of_devices:
            metrics += [metric for metric in self.metrics.values() if metric.key in of_devices and metric.better]
            # Such a workload measures each headline apart, although in a single run they all seem to follow the rate.
            metrics += [metric for metric in self.telling if metric.better]
        return list(dict.fromkeys(metrics))

    def chosen(self, words: Collection[str]) -> list[Metric]:
        """Returns those of the metrics that --metrics names which it has and which can be judged."""
        keys = {**_METRIC_KEYS, "throughput": self.work.rate.key, "efficiency": self.work.efficiency.key}
        wanted = {keys.get(word, word) for word in words}
        return [metric for key, metric in self.metrics.items() if key in wanted and metric.better]

    def _follows_rate(self, metric: Metric) -> bool:
        """As FLOP/s do. Judging such a multiple too would only widen every interval."""
        factors = [run.metrics.get(metric.key, 0) / run.metrics[self.work.rate.key] for run in self.runs]
        return math.isclose(min(factors), max(factors), rel_tol=1e-6)

    @property
    def hardware(self) -> str:
        return f"{self.traits['devices']} x {self.traits['system']}"

    @property
    def machine(self) -> str:
        """The same at every size. Each has a colour of its own."""
        return self.named(self.traits["system"])

    @property
    def label(self) -> str:
        return self.named(", ".join([self.hardware, *self.details]))

    def named(self, text: str) -> str:
        """With the set that it is of, and marked if it is imported."""
        if self.set_name:
            text = f"{self.set_name}: {text}"
        return f"{text} (imported)" if self.imported_from else text

    @property
    def energy(self) -> Energy | None:
        """That of the run with the worst grade."""
        energies = [run.energy for run in self.metered if run.energy]
        return max(energies, key=lambda energy: severity(energy.quality), default=None)

    @property
    def throughput(self) -> Throughput:
        """That of the run with the worst grade."""
        return worst([run.throughput for run in self.runs])

    @property
    def unsteadiness(self) -> str | None:
        count = sum(run.throughput.unsteady for run in self.runs)
        if not count:
            return None
        share = f" in {count} of {len(self.runs)} runs" if len(self.runs) > 1 else ""
        return f"the window was not steady{share}: {self.throughput.why}"

    @property
    def subset(self) -> str | None:
        return next(filter(None, (subset_caveat(run.metrics) for run in self.runs)), None)

    @property
    def energy_basis(self) -> tuple[Any, ...] | None:
        """Equal where energy can be compared. An estimate or a replay knows nothing of the hardware."""
        energy = self.metered[0].energy if self.metered else None
        if energy is None:
            return None
        if energy.kind == MEASURED:
            return energy.kind, energy.scope
        return energy.kind, self.traits["device_name"] or self.traits["system"], self.traits["watts_per_core"]

    @property
    def target(self) -> Any:
        return self.traits.get("target_metric")

    @property
    def reached(self) -> int:
        return sum(bool(run.metrics.get("target_reached")) for run in self.runs)

    @cached_property
    def latency_limits(self) -> dict[Metric, float]:
        """Those that its runs were given, if their workload declares a load curve."""
        curve, limits = self.runs[0].description.load_curve, {}
        for key, name in (curve.limits if curve else {}).items():
            if isinstance(self.traits.get(name), (int, float)):
                limits[self.metrics[key]] = self.traits[name]
        return limits

    @cached_property
    def beyond_limits(self) -> str | None:
        """Says which latency is above its limit. A higher load is always cheaper, so such a setting wins nothing."""
        for metric, limit in self.latency_limits.items():
            values = self.values(metric)
            if values and fmean(values) > limit:
                return f"its {metric.title} of {fmean(values):,.4g} is beyond the limit of {limit:,g}"
        return None

    def missed_target(self, metric: Metric) -> bool:
        return is_to_target(self.runs[0], metric) and self.reached < len(self.runs)

    def _known(self, metric: Metric) -> list[float | None]:
        runs = self.metered if metric.needs_energy else self.runs
        return [run.metrics.get(metric.key) for run in runs]

    def values(self, metric: Metric) -> list[float]:
        """One per run, or none: the runs that lack a figure may be the worst, as are those that missed a target."""
        known = self._known(metric)
        return [] if None in known or self.missed_target(metric) else cast("list[float]", known)

    def positive(self, metric: Metric) -> bool:
        """Whether a ratio can be taken."""
        return min(self.values(metric), default=0) >= SMALLEST

    def _gap(self, metric: Metric) -> str | None:
        known = self._known(metric)
        if 0 < known.count(None) < len(known) and not self.missed_target(metric):
            return f"{known.count(None)} of {len(known)} runs have no {metric.title}, so no mean is given"
        return None

    def attempted(self, metric: Metric) -> bool:
        """Whether it has this figure, or would have if all of its runs had it whole."""
        partial = metric.needs_energy and any(run.partial_energy for run in self.runs)
        return bool(self.values(metric) or self._gap(metric) or (partial and not self.missed_target(metric)))

    def trust(self, metric: Metric) -> Trust:
        """Returns why its mean decides nothing. One doubtful run is enough, since the rest may be the lucky ones."""
        if metric not in self._trusted:
            self._trusted[metric] = self._trust(metric)
        return self._trusted[metric]

    def _trust(self, metric: Metric) -> Trust:
        if self.replaced:
            return Trust("replaced", "the machine has since run the same with other code, limits or circumstances")
        if not self.standing.judged:
            return self.standing
        of_runs = [trust(run, metric) for run in self.runs]
        doubts = [doubt for doubt in of_runs if not doubt.judged]
        if doubts:
            doubt = max(doubts, key=lambda each: each.excuse)
            if len(doubts) < len(self.runs):
                return doubt._replace(reason=f"in {len(doubts)} of {len(self.runs)} runs, {doubt.reason}")
            return doubt
        if metric.needs_energy and len(self.metered) < len(self.runs):
            return Trust("other_scope", "its runs' energy comes from different sensors")
        if not self.values(metric):
            return Trust("no_figure", self._gap(metric) or f"it has no {metric.title}")
        return JUDGED

    def mean(self, metric: Metric) -> Estimate | None:
        values = self.values(metric)
        return self.mean_of(values, metric) if values else None

    def mean_of(self, values: Sequence[float], metric: Metric) -> Estimate:
        """Averages figures that come from a metric. The scatter of estimates says nothing of their error."""
        if metric.needs_energy and self.energy and self.energy.kind != MEASURED:
            return Estimate(fmean(values))
        return mean(values)

    @property
    def caveats(self) -> list[str]:
        """What a reader of its means must know."""
        caveats, n = list(filter(None, (self.unsteadiness, self.subset, self.beyond_limits))), len(self.runs)
        if self.earlier:
            since = f", since {self.changes[0]}" if self.changes else " as doubtful"
            caveats.append(f"{len(self.earlier)} earlier runs are left out{since}")
        if 0 < len(self.metered) < n:
            caveats.append(f"energy is from {len(self.metered)} of {n} runs; the others have none, or another source")
        if 0 < self.reached < n:
            caveats.append(f"only {self.reached} of {n} runs reached the target, so no mean to it is given")
        caveats += filter(None, map(self._gap, self.headlines))
        rates = self.values(self.work.rate)
        if self.imported_from and max(rates) > UNLIKE_ROWS * min(rates):
            caveats.append(f"it is the mean of rows that are {max(rates) / min(rates) - 1:.0%} apart")
        software = defaultdict(set)
        for run in self.runs:
            for name, version in run.provenance.items():
                software[name].add(version)
        for name, versions in software.items():
            if len(versions) > 1:
                caveats.append(f"its runs differ in {name}")
        return caveats


def gain(metric: Metric, a: Sequence[float], b: Sequence[float], among: int = 1, risk: float = RISK) -> Estimate:
    """Returns the ratio of two sides' means, which is above 1 where `b` is better."""
    above, below = (a, b) if metric.better == LOWER else (b, a)
    return ratio(above, below, among, risk)


def check_metric_words(settings: Sequence[RunGroup], words: Collection[str]) -> None:
    choices = list(METRIC_WORDS)
    for setting in settings:
        for key, metric in setting.metrics.items():
            if metric.better and key not in choices:
                choices.append(key)
    for word in words:
        if word not in choices:
            raise InputError(f"--metrics {word} names no metric that can be judged. {suggest(word, choices)}")


def settings_of(runs: Iterable[StoredRun]) -> list[RunGroup]:
    """Groups the finished runs into settings, whatever their dates."""
    finished = [run for run in runs if run.status == OK]
    return labelled(map(RunGroup, group_by(finished)))


def labelled(settings: Iterable[RunGroup]) -> list[RunGroup]:
    """Returns the settings in a natural order, with labels that tell them apart."""
    ordered = sorted(settings, key=lambda setting: natural_order(setting.traits))
    for peers in by_work(ordered).values():
        for setting, details in zip(peers, distinctions([each.runs[0] for each in peers]), strict=True):
            setting.details = details
    return ordered


def by_work(settings: Iterable[RunGroup]) -> dict[Work, list[RunGroup]]:
    groups: dict[Work, list[RunGroup]] = defaultdict(list)
    for setting in settings:
        groups[setting.work].append(setting)
    return groups
