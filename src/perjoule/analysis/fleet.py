"""One metric on every node or device that ran a setting, the worst first, and the devices that stand out."""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from perjoule.analysis.acceptance import Acceptance
from perjoule.analysis.bounds import LEAST_FOR_MEDIAN, Bound, Outcome, bounds_of, peer_groups
from perjoule.analysis.findings import Finding
from perjoule.analysis.labels import distinctions
from perjoule.analysis.readings import POWER, Place, Reading, medians
from perjoule.analysis.repeats import RunGroup, by_work
from perjoule.analysis.roles import UNASKED, as_asked, group_by
from perjoule.analysis.run import StoredRun
from perjoule.analysis.trust import JUDGED
from perjoule.core.metrics import HIGHER, Metric
from perjoule.core.run_folder import OK
from perjoule.core.statistics import RISK, deviations_among, robust_deviation
from perjoule.energy.channel import MEASURED

FAILS, OUTLIER, DOUBTFUL, USUAL = "fails the contract", "outlier", "cannot be judged", "usual"
_HIGH_POWER = 0.10  # above the median
_SLOW, _SLOW_AMONG_MANY = 0.05, 0.03  # below the median
_MANY = 8  # figures, from which their scatter is known
_DEVIATIONS = 3
_THROTTLED = 0.01  # of the window


class Member(NamedTuple):
    place: Place
    value: float  # the median of its runs, or the figure that failed
    status: str


class Fleet(NamedTuple):
    setting: RunGroup
    metric: Metric
    members: list[Member]
    median: float
    bounds: list[Bound]

    @property
    def noun(self) -> str:
        hosts, device = self.members[0].place
        if device:
            return "device"
        return "group" if len(hosts) > 1 else "node"

    def having(self, status: str) -> list[Member]:
        return [member for member in self.members if member.status == status]

    @property
    def outliers(self) -> list[Member]:
        return [member for member in self.members if member.status in (FAILS, OUTLIER)]

    @property
    def suspects(self) -> set[str]:
        """The hosts of the outliers, but for those that did well with other partners."""
        sound: set[str] = set()
        for (hosts, _), *_ in self.having(USUAL):
            if len(hosts) > 1:
                sound.update(hosts)
        at_fault: set[str] = set()
        for (hosts, _), *_ in self.outliers:
            at_fault.update(set(hosts) - sound or hosts)
        return at_fault


class Suspect(NamedTuple):
    """A device to check."""

    code: str
    host: str
    device: str
    finding: str
    setting: RunGroup


def like_settings(runs: Sequence[StoredRun]) -> list[RunGroup]:
    """Groups the finished runs that were asked for the same, whatever their nodes did to them."""
    finished = [run for run in runs if run.status == OK]
    settings = [RunGroup(alike) for alike in group_by(finished, UNASKED)]
    for peers in by_work(settings).values():
        for setting, details in zip(peers, distinctions([as_asked(s.runs[0]) for s in peers]), strict=True):
            setting.details = details
    return settings


def fleets(settings: Sequence[RunGroup], acceptance: Acceptance | None = None) -> list[Fleet]:
    """Returns those of the like settings. Those with something to show come first."""
    all_fleets: list[Fleet] = []
    for setting in settings:
        spread = len({run.place for run in setting.runs}) > 1 or len(setting.runs[0].device_metrics) > 1
        all_fleets += [fleet for fleet in _of_setting(setting, acceptance) if spread or fleet.outliers]
    return sorted(all_fleets, key=lambda f: (not f.having(FAILS), not f.outliers, not f.bounds, -len(f.setting.runs)))


def _of_setting(setting: RunGroup, acceptance: Acceptance | None) -> Iterator[Fleet]:
    checks: dict[str, list[Outcome]] = defaultdict(list)
    if acceptance:
        for outcome in acceptance.checks:
            if outcome.rule and outcome.rule.selects(setting.runs[0]):
                checks[outcome.rule.metric].append(outcome)
    own = {run.folder for run in setting.runs}
    for key in dict.fromkeys([*checks, *(metric.key for metric in setting.watched), POWER]):
        outcomes = checks.get(key, [])
        faults: list[Finding] = []
        for outcome in outcomes:
            faults += [fault for fault in outcome.faults if fault.run and fault.run.folder in own]
        failed = {(f.hosts, f.device): f.value for f in sorted(faults, key=lambda f: -(f.margin or 0))}
        having = [run for run in setting.runs if key in run.description.metrics]
        for peers in peer_groups(having, key, compared=True):
            peers = _by_device_of_one_node(peers)
            usual = medians(peers)
            # A figure that is doubtful everywhere, such as an estimate, is shown only where it was asked for.
            doubtful = _doubtful(peers) if usual or outcomes or key == setting.leading[0].key else {}
            if len(shown := doubtful | usual) > 1:
                middle = statistics.median((usual or shown).values())
                bounds = _bounds(outcomes, middle if usual else None)
                metric = having[0].description.metrics[key]
                fleet = Fleet(setting, metric, _ranked(metric, peers, shown, usual, failed, middle), middle, bounds)
                if outcomes or fleet.outliers or not checks:  # a contract says which figures matter
                    yield fleet


def _bounds(outcomes: Sequence[Outcome], median: float | None) -> list[Bound]:
    bounds = []
    for outcome in outcomes:
        if outcome.rule:
            bounds += bounds_of(outcome.rule, median)
    return bounds


def _by_device_of_one_node(peers: list[Reading]) -> list[Reading]:
    """Places the readings by their devices, where all runs had one device of the same node."""
    if len({reading.hosts for reading in peers}) > 1 or any(len(reading.run.devices) != 1 for reading in peers):
        return peers
    return [reading._replace(device=reading.run.devices[0][1]) for reading in peers]


def _doubtful(peers: list[Reading]) -> dict[Place, float]:
    return medians(reading._replace(trust=JUDGED) for reading in peers if not reading.trust.judged)


def _least_gap(values: Sequence[float]) -> float:
    """How far from their median one of these must be to stand out. Among thousands, many are three deviations out."""
    deviations = max(_DEVIATIONS, deviations_among(len(values), RISK))
    share = _SLOW_AMONG_MANY if len(values) >= _MANY else _SLOW
    return max(share * abs(statistics.median(values)), deviations * robust_deviation(values))


def _ranked(
    metric: Metric,
    peers: list[Reading],
    shown: dict[Place, float],
    usual: dict[Place, float],
    failed: dict[Place, float | None],
    middle: float,
) -> list[Member]:
    """Gives each place its status. Where neither way is better, as with power, the highest counts as the worst."""
    sign = 1 if metric.better == HIGHER else -1
    gap = _least_gap(list(usual.values())) if len(usual) >= LEAST_FOR_MEDIAN else None
    if gap and metric.key == POWER:
        gap = max(gap, _HIGH_POWER * middle)
    doubts = {reading.place: reading.trust for reading in peers if not reading.trust.judged}
    members = []
    for place, value in shown.items():
        beyond = sign * (middle - value) - gap if gap else 0
        if (figure := failed.get(place)) is not None:
            members.append(Member(place, figure, FAILS))
        elif place in usual:
            members.append(Member(place, value, OUTLIER if beyond > 0 else USUAL))
        else:
            own_fault = doubts[place].is_own_fault(beyond / (abs(middle) or 1))
            members.append(Member(place, value, OUTLIER if own_fault else DOUBTFUL))
    return sorted(members, key=lambda member: (sign * member.value, member.place))


def suspects(settings: Sequence[RunGroup], all_fleets: Sequence[Fleet]) -> list[Suspect]:
    """Returns the devices that are slow or draw much power among their peers, or that something holds back."""
    suspects: list[Suspect] = []
    for fleet in all_fleets:
        suspects += _standing_out(fleet)
    for setting in settings:
        suspects += _held_back(setting)
    return suspects


def _standing_out(fleet: Fleet) -> Iterator[Suspect]:
    setting, hosts_at_fault = fleet.setting, fleet.suspects
    if fleet.metric not in (setting.leading[0], setting.metrics.get(POWER)) or not fleet.median:
        return
    ids: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)  # by host, and by the device's name in a place
    for run in setting.runs:
        for host, uuid in run.devices:
            ids[host, ""][uuid] = None
        if run.energy:
            for sensor in run.energy.sensors:
                ids[sensor.host, sensor.channel][sensor.device] = None
    for (hosts, device), value, _ in fleet.outliers:
        share = value / fleet.median - 1
        if fleet.metric.key == POWER and share > 0:
            code = "high_power"
            text = f"power-hungry: {value:.0f} W, {share:.0%} above the median of {fleet.median:.0f} W"
        elif fleet.metric.key != POWER and share < 0:
            code, text = "slow", f"slow: {-share:.0%} below the median of {len(fleet.members):,} {fleet.noun}s"
        else:
            continue
        for host in hosts:
            if host in hosts_at_fault:
                yield from (Suspect(code, host, name, text, setting) for name in ids.get((host, device), [device]))


def _held_back(setting: RunGroup) -> Iterator[Suspect]:
    """Ranks wait for one another, so inside a run a slow device shows only by its cause."""
    throttled: dict[tuple[str, str], float] = {}
    limits: dict[tuple[str, str], float] = {}
    for run in setting.runs:
        if run.energy and run.energy.kind == MEASURED:
            for sensor in run.energy.sensors:
                key = (sensor.host, sensor.device)
                throttled[key] = max(throttled.get(key, 0), (sensor.throttled_s or 0) / run.metrics["window_s"])
                if sensor.limit_w:
                    limits[key] = sensor.limit_w
    for key, share in throttled.items():
        if share > _THROTTLED:
            yield Suspect("throttled", *key, f"slowed: throttled for up to {share:.0%} of a run's window", setting)
    highest = max(limits.values(), default=0)
    for key, limit in limits.items():
        if limit < highest:
            text = f"held back: its power limit is {limit:g} W, and others have {highest:g} W"
            yield Suspect("lower_limit", *key, text, setting)
