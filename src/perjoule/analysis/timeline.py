"""Each setting over time: its figures by date, where they changed, and what else changed then."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from itertools import chain, pairwise
from statistics import fmean, median
from typing import NamedTuple

from perjoule.analysis.labels import distinctions, natural_order
from perjoule.analysis.repeats import RunGroup
from perjoule.analysis.roles import UNASKED, Role, as_asked, group_by
from perjoule.analysis.run import SMALLEST, StoredRun
from perjoule.analysis.sessions import HALF_DAY, SITTING, date_of, sessions
from perjoule.analysis.trend import Noise, Segment, lone_points, noise_of, stretches
from perjoule.analysis.trust import Trust, trust
from perjoule.core.hostlist import compress
from perjoule.core.metrics import LOWER, Metric
from perjoule.core.run_folder import OK
from perjoule.core.statistics import RISK, typical

STEP, DRIFT = "step", "drift"
HOSTS = "hosts"
LEAST_CHANGE = 0.01
_STABLE = 3  # points
_LONG = 8  # points. A level stretch this long would have shown a drift.
_MANY_NODES = 4  # times as many
_FACTS = {
    "system_version": "system version",
    "threads": "threads",
    "code_digest": "code",
    "script": "script",
    "script_digest": "script's code",
}


class Point(NamedTuple):
    """The figures of one session."""

    session: int
    values: list[float]
    typical: list[float]  # without the runs that something held up
    value: float  # their mean


class Change(NamedTuple):
    kind: str  # STEP or DRIFT
    start: int  # the last session before a step, or the first of a drift
    end: int
    size: float  # the share by which the figure rose


class Baseline(NamedTuple):
    value: float
    points: list[Point]

    @property
    def session(self) -> int:
        """That of the point nearest to the value. The stretch's last point may already be part of a loss."""
        return min(reversed(self.points), key=lambda point: abs(point.value - self.value)).session


@dataclass(eq=False)
class MetricSeries:
    """One metric of one setting."""

    line: Timeline
    metric: Metric
    points: list[Point]
    doubts: dict[int, Trust]  # by session: why some of its runs are left out
    risk: float  # at most, of finding a change where there is none

    @property
    def title(self) -> str:
        return f"{self.metric.title} on {compress(self.line.place)}" if self.line.place else self.metric.title

    def share(self, value: float, of: float) -> float:
        """Returns a ratio that is below 1 where `value` is worse."""
        return of / value if self.metric.better == LOWER else value / of

    @cached_property
    def steady(self) -> list[Point]:
        """The points without the lone dips and peaks, which are no change of the machine."""
        logs = [math.log(self.share(point.value, 1)) for point in self.points]
        slow_runs = sum(len(point.values) - len(point.typical) for point in self.points)
        lone = lone_points(logs, [len(point.values) for point in self.points], slow_runs)
        return [point for at, point in enumerate(self.points) if at not in lone]

    @property
    def lone(self) -> list[Point]:
        steady = {point.session for point in self.steady}
        return [point for point in self.points if point.session not in steady]

    @cached_property
    def noise(self) -> Noise:
        return noise_of([point.typical for point in self.steady])

    @cached_property
    def stretches(self) -> list[Segment]:
        """Of the steady points."""
        return stretches([point.value for point in self.steady], self.noise, self.risk) if self.points else []

    @cached_property
    def changes(self) -> list[Change]:
        at = [point.session for point in self.steady]
        changes = []
        for stretch in self.stretches:
            own = at[stretch.start : stretch.stop]
            if not stretch.level and not self.line.is_other_nodes(own[: len(own) // 2], own[len(own) // 2 :]):
                changes.append(Change(DRIFT, own[0], own[-1], stretch.last / stretch.first - 1))
        for before, after in pairwise(self.stretches):
            # Where a drift begins or ends, the two lines meet.
            apart = abs(math.log(after.first / before.last)) > _gap(self, before, after)
            sides = at[before.start : before.stop], at[after.start : after.stop]
            if ((before.level and after.level) or apart) and not self.line.is_other_nodes(*sides):
                changes.append(Change(STEP, sides[0][-1], sides[1][0], after.first / before.last - 1))
        return sorted((change for change in changes if abs(change.size) >= LEAST_CHANGE), key=lambda c: c.end)

    @property
    def latest(self) -> Point | None:
        """That of the setting's last session, if any of its runs can be judged."""
        if self.points and self.points[-1].session == len(self.line.sessions) - 1:
            return self.points[-1]
        return None

    @cached_property
    def baseline(self) -> Baseline | None:
        """The best stable stretch before the last session. A lucky night does not set it, nor does a drift lower it."""
        earlier = [point for point in self.steady if point is not self.latest]
        if not earlier:
            return None
        values, width = [point.value for point in earlier], min(_STABLE, len(earlier))
        middles = [median(values[at : at + width]) for at in range(len(values) - width + 1)]
        start = max(range(len(middles)), key=lambda at: self.share(middles[at], 1))
        if len(earlier) >= _LONG:
            around = next(stretch for stretch in self.stretches if stretch.stop > start + width // 2)
            points = earlier[around.start : around.stop]
            if around.level and len(points) >= _LONG:
                return Baseline(fmean(point.value for point in points), points)
        return Baseline(middles[start], earlier[start : start + width])

    @property
    def ratio(self) -> float | None:
        """Of the latest point to the baseline."""
        if self.baseline and self.latest:
            return self.share(self.latest.value, self.baseline.value)
        return None

    @cached_property
    def of_nodes(self) -> list[MetricSeries]:
        """The same metric on each node or group that has a history of its own."""
        nodes = [node for node in self.line.nodes.values() if len(node.sessions) > 1 or self.line.is_on_each_node]
        return [node.track(self.metric, self.risk / len(nodes)) for node in nodes]


def _gap(track: MetricSeries, *neighbours: Segment) -> float:
    """How far apart two stretches' ends may be without a step: the noise, and two points' worth of their slopes."""
    slopes = (abs(math.log(s.last / s.first)) / max(s.stop - s.start - 1, 1) for s in neighbours)
    return 3 * track.noise.deviation + 2 * max(slopes)


@dataclass(eq=False)
class Timeline:
    setting: RunGroup  # its latest run, labelled
    sessions: list[list[StoredRun]]
    place: tuple[str, ...] = ()  # the hosts, if it is the history of only one node or group

    @property
    def name(self) -> str:
        return f"{self.setting.work.title}, {self.setting.label}"

    @cached_property
    def runs(self) -> list[StoredRun]:
        return list(chain.from_iterable(self.sessions))

    def date(self, session: int) -> datetime:
        return date_of(self.sessions[session][0])

    def day(self, session: int) -> str:
        return f"{self.date(session):%Y-%m-%d}"

    @property
    def gaps(self) -> list[timedelta]:
        """The pauses between its sessions. Those within one sitting say nothing of its rhythm."""
        dates = map(self.date, range(len(self.sessions)))
        return [after - before for before, after in pairwise(dates) if after - before > SITTING]

    @property
    def gaps_of_nodes(self) -> list[timedelta]:
        return list(chain.from_iterable(node.gaps for node in self.nodes.values()))

    def movement(self, change: Change) -> str:
        """Puts a change into words."""
        size = f"{'up' if change.size > 0 else 'down'} by {abs(change.size):.1%}"
        if change.kind == STEP:
            return f"stepped {size} on {self.day(change.end)}"
        span = f"{size} from {self.day(change.start)} to {self.day(change.end)}"
        return f"drifted {span}" if change.kind == DRIFT else f"went {span}, which may be noise"

    @cached_property
    def nodes(self) -> dict[tuple[str, ...], Timeline]:
        """The history of each node or group, if it ran in several places."""
        own: dict[tuple[str, ...], dict[int, list[StoredRun]]] = defaultdict(lambda: defaultdict(list))
        for number, session in enumerate(self.sessions):
            for run in session:
                own[run.place][number].append(run)
        if len(own) < 2:
            return {}
        return {
            place: Timeline(self.setting, list(by_session.values()), place) for place, by_session in sorted(own.items())
        }

    @cached_property
    def is_on_each_node(self) -> bool:
        """Whether each node runs by a rhythm of its own, and not only when the scheduler happens to choose it."""
        if not self.nodes:
            return False
        if any(run.each_node for run in self.runs):
            return True
        gaps = self.gaps_of_nodes
        if len(gaps) < len(self.nodes):
            return False
        usual = sorted(gaps)[len(gaps) // 2]
        regular = sum(abs(gap - usual) < usual / 2 for gap in gaps) >= 0.9 * len(gaps)
        side_by_side = sum(gaps, timedelta()) >= 1.5 * (self.date(-1) - self.date(0) - usual)
        return regular and side_by_side

    def is_other_nodes(self, before: Sequence[int], after: Sequence[int]) -> bool:
        """Whether a difference between these sessions is only one between nodes. Two nodes are no trend."""
        (old, old_width), (new, new_width) = self._places(before), self._places(after)
        # A few nodes ran again, or ran ahead of the rest.
        if max(old_width, new_width) >= _MANY_NODES * min(old_width, new_width):
            return True
        if old & new or self.differences(before[-1], after[0]).keys() - {HOSTS}:
            return False
        return len(old) == len(new) == 1 or self.date(after[-1]) - self.date(before[0]) < HALF_DAY

    def _places(self, sessions: Sequence[int]) -> tuple[set[tuple[str, ...]], int]:
        """Returns where these sessions ran, and in how many places the widest of them did."""
        places: set[tuple[str, ...]] = set()
        widest = 0
        for session in sessions:
            of_session = {run.place for run in self.sessions[session]}
            places |= of_session
            widest = max(widest, len(of_session))
        return places, widest

    def tracks(self, metrics: Sequence[Metric] = ()) -> list[MetricSeries]:
        """Returns those of the given metrics, or else of the ones that are judged."""
        metrics = metrics or RunGroup(self.runs[::-1]).judged
        return [self.track(metric, RISK / len(metrics)) for metric in metrics]

    def track(self, metric: Metric, risk: float) -> MetricSeries:
        track = MetricSeries(self, metric, [], {}, risk)
        for number, session in enumerate(self.sessions):
            values = []
            for run in session:
                if (doubt := self.trust(run, metric)).judged:
                    values.append(run.metrics[metric.key])
                else:
                    track.doubts[number] = doubt
            if values:
                usual = typical(values, metric.better == LOWER)
                track.points.append(Point(number, values, usual, fmean(usual)))
        return track

    def trust(self, run: StoredRun, metric: Metric) -> Trust:
        """Beyond the usual rule, a figure in a history must be above 0, and its energy of the latest scope."""
        of_run = trust(run, metric)
        if not of_run.excuses_all:
            if run.metrics.get(metric.key, 0) < SMALLEST:
                return Trust("no_figure", "the run has no such figure above 0")
            if metric.needs_energy and run.energy and run.energy.scope != self._scope:
                return Trust("other_scope", f"its energy is of another scope ({run.energy.scope})")
        return of_run

    @cached_property
    def _scope(self) -> str:
        metered = (run for run in reversed(self.runs) if not trust(run, run.description.efficiency).excuses_all)
        return next((run.energy.scope for run in metered if run.energy), "")

    @cached_property
    def _facts(self) -> dict[int, dict[str, str]]:
        return {}  # by session, filled as they are asked for

    def differences(self, start: int, end: int) -> dict[str, tuple[str, str]]:
        """Returns the facts that changed between two sessions. What an earlier release did not record has not."""
        for session in {start, end} - self._facts.keys():
            self._facts[session] = _facts(self.sessions[session])
        before, after = self._facts[start], self._facts[end]
        return {name: (before[name], after[name]) for name in after if before.get(name, after[name]) != after[name]}


def _facts(session: Sequence[StoredRun]) -> dict[str, str]:
    values_of = defaultdict(set)
    for run in session:
        own = {**run.provenance, **{words: run.traits.get(name) for name, words in _FACTS.items()}}
        own["fast paths"] = run.traits.get("fast_paths") or "none"
        own["device name"] = dict(run.aliases).get("device_name", run.traits.get("device_name"))
        limit = run.traits.get("enforced_limit_w") or run.traits.get("power_limit")
        if isinstance(limit, float):
            limit = f"{limit:g}"
        own["power limit"] = f"{limit} W" if limit else "none"
        for name, value in own.items():
            if value is not None:
                values_of[name].add(str(value))
    hosts = compress(chain.from_iterable(run.hosts for run in session))
    return {**{name: " and ".join(sorted(values)) for name, values in values_of.items()}, HOSTS: hosts}


def apart_if_concurrent(runs: list[StoredRun]) -> list[list[StoredRun]]:
    """Splits the variants that ran side by side. Those that follow one another are one history, also if undone."""
    variants = group_by(runs, UNASKED)
    if len(variants) == 1:
        return variants
    variant_of = {}
    for number, variant in enumerate(variants):
        for run in variant:
            variant_of[id(run)] = number
    used = []
    for session in sessions(runs):
        used.append({variant_of[id(run)] for run in session})
    switches = sum(before != after for before, after in pairwise(used))
    if switches > len(variants) or max(map(len, used)) > 1:
        return variants
    return [runs]


def _sessions_of_one_code(runs: list[StoredRun]) -> list[list[StoredRun]]:
    """Runs of different code are no repeats, even in one sitting."""
    by_code = defaultdict(list)
    for run in runs:
        by_code[run.traits.get("code_digest"), run.traits.get("script_digest")].append(run)
    unordered = chain.from_iterable(map(sessions, by_code.values()))
    return sorted(unordered, key=lambda session: date_of(session[-1]))


def timelines(runs: Iterable[StoredRun]) -> list[Timeline]:
    """Returns the histories of the finished runs that have a date. Each set has its own."""
    dated = [run for run in runs if run.status == OK and run.date]
    unnamed = []
    for alike in group_by(dated, UNASKED | Role.SWITCH):
        for variant in apart_if_concurrent(alike):
            by_session = _sessions_of_one_code(variant)
            unnamed.append(Timeline(RunGroup([by_session[-1][-1]]), by_session))
    by_work = defaultdict(list)
    for timeline in sorted(unnamed, key=lambda timeline: natural_order(timeline.setting.traits)):
        by_work[timeline.setting.work].append(timeline)
    named = []
    for peers in by_work.values():
        latest = [as_asked(timeline.setting.runs[0]) for timeline in peers]
        for timeline, details in zip(peers, distinctions(latest), strict=True):
            timeline.setting.details = details
            named.append(timeline)
    return named
