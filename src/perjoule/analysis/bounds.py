"""One check of a contract, judged on every run that it selects."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from perjoule.analysis.contract import Rule, is_of
from perjoule.analysis.findings import FAILED, UNDECIDED, Finding, overall
from perjoule.analysis.loads import too_few_requests
from perjoule.analysis.readings import Place, Reading, is_pipeline, medians, readings
from perjoule.analysis.reruns import retested_since
from perjoule.analysis.roles import UNASKED, group_by
from perjoule.analysis.run import SMALLEST, StoredRun
from perjoule.core.hostlist import compress
from perjoule.core.metrics import HIGHER, LOWER, Metric
from perjoule.core.statistics import robust_deviation, robust_deviations_among

LEAST_FOR_MEDIAN = 3
_LEAST_FOR_CHANCE = 5  # figures, from which their scatter says how far one may stray
_LEAST_FOR_CLOSE = 8
_CHANCE_RISK = 0.01  # of failing any sound node on a single figure
_ROUNDING = 1e-12  # a figure that is on its bound meets it
_BETTER_THAN_MEDIAN = "better_than_median"


class Bound(NamedTuple):
    value: float
    sign: int  # 1 if a figure must be above it, and -1 if below
    median: float | None = None  # that it comes from

    def margin(self, figure: float) -> float:
        """What is left to the bound, as a share of the bound or of its median. Negative beyond it."""
        left = self.sign * (figure - self.value) / (abs(self.median or self.value) or 1)
        return 0.0 if abs(left) < _ROUNDING else left


class Judged(NamedTuple):
    reading: Reading
    bound: Bound  # the nearest
    margin: float


@dataclass
class Outcome:
    title: str
    rule: Rule | None = None
    metric: Metric | None = None  # the rule's, if any run has it
    findings: list[Finding] = field(default_factory=list)
    judged: list[Judged] = field(default_factory=list)
    close: list[Judged] = field(default_factory=list)  # they passed by less than their peers' scatter

    @property
    def verdict(self) -> str:
        return overall(self.findings)

    @property
    def faults(self) -> list[Finding]:
        """The figures that fail by being too bad."""
        return [f for f in self.findings if f.verdict == FAILED and f.code != _BETTER_THAN_MEDIAN]

    @property
    def worst(self) -> Judged | None:
        blamed = {id(finding.run) for finding in self.findings if finding.blamed}
        return min(self.judged, key=lambda each: (id(each.reading.run) not in blamed, each.margin), default=None)


def missing_nodes(nodes: Iterable[str], runs: Iterable[StoredRun]) -> tuple[str, ...]:
    """Returns the nodes that none of the runs had. A run may know its node by the full domain name."""
    seen: set[str] = set()
    for run in runs:
        for host in run.hosts:
            seen.update((host, host.partition(".")[0]))
    return tuple(node for node in nodes if node not in seen)


def with_blame(failures: Sequence[Finding], passing: Iterable[StoredRun]) -> Iterator[Finding]:
    """Says who is at fault in each failure. A group's is not that of a node which passed with other partners."""
    failed = {frozenset(failure.hosts) for failure in failures}
    passed = retested_since(run for run in passing if len(run.hosts) > 1 and frozenset(run.hosts) not in failed)
    for failure in failures:
        group = failure.hosts if len(failure.hosts) > 1 else ()
        cleared = tuple(host for host in group if failure.run and passed(host, failure.run))
        yield failure._replace(blamed=tuple(host for host in failure.hosts if host not in cleared), cleared=cleared)


def peer_groups(runs: Sequence[StoredRun], key: str, compared: bool) -> list[list[Reading]]:
    """Groups the figures that may share a median. Energy of another scope is another figure."""
    groups: dict[Any, list[Reading]] = defaultdict(list)
    for number, alike in enumerate(group_by(runs, UNASKED)):
        for run in alike:
            of_run = readings(run, key, by_device=not (compared and is_pipeline(run)))
            scope = run.energy.scope if run.energy and run.description.metrics[key].needs_energy else ""
            groups[number, scope, bool(of_run[0].device)] += of_run
    return list(groups.values())


def bounds_of(rule: Rule, median: float | None) -> list[Bound]:
    fixed = [Bound(value, sign) for value, sign in ((rule.at_least, 1), (rule.at_most, -1)) if value is not None]
    if not rule.within or median is None:
        return fixed
    return fixed + [Bound(median - sign * rule.within * abs(median), sign, median) for sign in (1, -1)]


def judge_rule(rule: Rule, finished: Sequence[StoredRun], absent: Iterable[str] = ()) -> Outcome:
    """Judges the runs that a check selects. `absent`: the nodes that have failed for want of a finished run."""
    outcome = Outcome(rule.title, rule)
    runs = [run for run in finished if rule.selects(run)]
    if not runs:
        reason = "no finished run matches it. Run that benchmark, or correct `benchmark` and `where`"
        if rule.benchmark and not any(is_of(run, rule.benchmark) for run in finished):
            reason = f"no finished run matches it: this set lacks the benchmark {rule.benchmark}. Run that"
        outcome.findings.append(Finding("no_matching_run", UNDECIDED, reason))
        return outcome
    outcome.metric = runs[0].description.metrics[rule.metric]
    several_places = len({frozenset(run.hosts) for run in runs}) > 1
    for peers in peer_groups(runs, rule.metric, bool(rule.within)):
        _judge_peers(rule, peers, several_places, outcome)
    if missing := set(missing_nodes(rule.nodes, runs)).difference(absent):
        reason = "no run on these nodes matches it. Run it there, or give this check `nodes: any`"
        outcome.findings.append(Finding("no_matching_run", UNDECIDED, reason, hosts=tuple(sorted(missing))))
    outcome.findings = [finding._replace(metric=rule.metric) for finding in outcome.findings]
    outcome.findings.sort(key=lambda f: (f.verdict != FAILED, not f.blamed, f.margin or 0))
    return outcome


class _PeerBounds:
    """The figures that can be judged among like runs, and the bounds that follow from them."""

    def __init__(self, rule: Rule, peers: Sequence[Reading]) -> None:
        self.sound = [reading for reading in peers if reading.trust.judged]
        self.values: dict[Place, list[float]] = defaultdict(list)
        for reading in self.sound:
            self.values[reading.place].append(reading.value or 0)
        every = [reading.value or 0 for reading in self.sound]
        self.usual = list(medians(peers).values())
        self.bounds: list[Bound] = []
        self.noise, self._within = 0.0, rule.within or 0
        if not every:
            return
        # The repeats of one node are each other's peers.
        self._median = statistics.median(self.usual if len(self.usual) > 1 else every)
        self.bounds = bounds_of(rule, self._median)
        # Where neither way is better, as with power, the higher of only two is taken for the worse.
        better = peers[0].run.description.metrics[rule.metric].better or (LOWER if len(self.usual) == 2 else None)
        self.better_side = {HIGHER: -1, LOWER: 1, None: 0}[better]  # the sign of the bound on that side
        if len(every) >= _LEAST_FOR_CHANCE:
            self.noise = robust_deviation(every)

    @cached_property
    def _reach(self) -> float:
        """How far from the median chance takes a figure."""
        if not self.noise:
            return 0.0
        by_chance = robust_deviations_among(len(self.sound), _CHANCE_RISK) * self.noise
        return min(by_chance, 2 * self._within * abs(self._median))

    def broken(self, value: float) -> list[Bound]:
        return [bound for bound in self.bounds if bound.margin(value) < 0]

    def faults(self, value: float) -> list[Bound]:
        """Returns the bounds that a figure breaks, other than by being far better than the median."""
        return [bound for bound in self.broken(value) if bound.median is None or bound.sign != self.better_side]

    def is_narrow_miss(self, value: float) -> bool:
        """Whether a figure misses only `within`, and by no more than chance gives among so many."""
        broken = self.broken(value)
        only_within = bool(broken) and all(bound.median is not None for bound in broken)
        return only_within and abs(value - self._median) <= self._reach


def _judge_peers(rule: Rule, readings_of_peers: list[Reading], several_places: bool, outcome: Outcome) -> None:
    peers = _PeerBounds(rule, readings_of_peers)
    failures, too_good, passing = [], [], []
    for reading in readings_of_peers:
        judge = _judge_figure if reading.trust.judged else _judge_doubted
        finding = judge(reading, peers, outcome)
        if not finding or finding.code == _BETTER_THAN_MEDIAN:
            passing.append(reading.run)
        if not finding:
            continue
        if finding.code == _BETTER_THAN_MEDIAN:
            too_good.append(finding)
        elif finding.verdict == FAILED:
            failures.append(finding)
        else:
            outcome.findings.append(finding)
    outcome.findings += with_blame(failures, passing)
    if len(peers.usual) != 2 or not failures:  # of two, the other one's failure says it all
        outcome.findings += too_good
    if rule.at_most is not None:
        outcome.findings += _thin_tails(rule, peers.sound)
    if not peers.sound or not rule.within:
        return
    if weakness := _weak_median(peers.sound, peers.usual, rule.within, several_places):
        hosts = tuple(sorted(set().union(*(reading.hosts for reading in peers.sound))))
        outcome.findings.append(Finding("weak_median", UNDECIDED, weakness, hosts=hosts))


def _thin_tails(rule: Rule, sound: Sequence[Reading]) -> Iterator[Finding]:
    """Yields a finding for each node on which a bounded 99th percentile rests on too few requests."""
    repeats = defaultdict(list)
    for reading in sound:
        curve = reading.run.description.load_curve
        if curve and rule.metric in curve.limits:
            repeats[reading.hosts].append(reading.run)
    for hosts, runs in repeats.items():
        if reason := too_few_requests(runs):
            yield Finding("too_noisy", UNDECIDED, reason, hosts=hosts)


def _about(reading: Reading, code: str, verdict: str, reason: str, margin: float | None = None) -> Finding:
    return Finding(code, verdict, reason, "", reading.hosts, reading.device, reading.value, margin, reading.run)


def _judge_doubted(reading: Reading, peers: _PeerBounds, outcome: Outcome) -> Finding:
    """Judges a doubted figure. It never passes, and fails where its peers show that the cause is the node's own."""
    doubt, value = reading.trust, reading.value
    if value is not None and (faults := peers.faults(value)):
        bound = min(faults, key=lambda each: each.margin(value))
        if doubt.is_own_fault(-bound.margin(value)):
            outcome.judged.append(Judged(reading, bound, bound.margin(value)))
            reason = f"{_breach(bound, value)}, and {doubt.reason}"
            return _about(reading, doubt.code, FAILED, reason, bound.margin(value))
    return _about(reading, doubt.code, UNDECIDED, doubt.reason)


def _judge_figure(reading: Reading, peers: _PeerBounds, outcome: Outcome) -> Finding | None:
    """Adds a figure's margin to the outcome, and returns a finding unless it passes."""
    value = reading.value or 0
    faults = peers.faults(value)
    bound = min(faults or peers.bounds, key=lambda each: each.margin(value))
    judged = Judged(reading, bound, bound.margin(value))
    outcome.judged.append(judged)
    if peers.is_narrow_miss(value):
        repeats = peers.values[reading.place]
        if len(repeats) == 1:
            reason = f"{_breach(bound, value)}, as chance gives among {len(peers.sound):,} figures. Repeat it"
            return _about(reading, "narrow_miss", UNDECIDED, reason, judged.margin)
        centres = statistics.fmean(repeats), statistics.median(repeats)
        if not any(map(peers.broken, centres)):
            return None
    if faults:
        code = "beyond_bound" if bound.median is None else "far_from_median"
        return _about(reading, code, FAILED, _breach(bound, value), judged.margin)
    if judged.margin < 0:
        reason = f"{_breach(bound, value)}. That is the better side, so its peers may be at fault"
        return _about(reading, _BETTER_THAN_MEDIAN, FAILED, reason, judged.margin)
    is_close = abs(value - bound.value) < peers.noise and bound.sign != peers.better_side
    if is_close and len(peers.sound) >= _LEAST_FOR_CLOSE:
        outcome.close.append(judged)
    return None


def _breach(bound: Bound, value: float) -> str:
    side = "below" if bound.sign > 0 else "above"
    if bound.median is None or abs(bound.median) < SMALLEST:
        return f"{side} {bound.value:,.10g}"
    return f"{abs(value / bound.median - 1):.2%} {side} the median of {bound.median:,.6g}"


def _weak_median(sound: list[Reading], usual: list[float], within: float, several_places: bool) -> str | None:
    """Says why nothing can pass against this median. A figure that is far even from such a median still fails."""
    places = {frozenset(reading.run.hosts) for reading in sound}
    if several_places and len(places) == 1:
        return (
            f"no other node has a like run to compare {compress(*places)} with. "
            "See how its settings or its devices differ, or narrow the check with `where`"
        )
    if len(sound) < LEAST_FOR_MEDIAN:
        return f"a median needs {LEAST_FOR_MEDIAN} like runs, and has {len(sound)}. Add nodes, or -p repeats=3"
    low, high = statistics.median_low(usual), statistics.median_high(usual)
    if high - low > within * max(abs(low), abs(high)):
        return "two halves differ by more than the bound, and the median lies between them. Add a node"
    return None
