"""The latest runs of each setting and of each node, against their best stable stretch."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from datetime import datetime, timedelta, timezone
from itertools import chain
from statistics import NormalDist, median
from typing import NamedTuple

from perjoule.analysis.description import printable
from perjoule.analysis.findings import FAILED, UNDECIDED, Finding, Gate, check_bar, merged
from perjoule.analysis.health import judge_latest_health
from perjoule.analysis.loading import Catalog
from perjoule.analysis.rehearsals import Rehearsals
from perjoule.analysis.repeats import check_metric_words
from perjoule.analysis.reruns import retested_since
from perjoule.analysis.roles import altered_code, check_allowed, could_be
from perjoule.analysis.run import StoredRun
from perjoule.analysis.sessions import date_of, sessions
from perjoule.analysis.timeline import MetricSeries, Point, Timeline, timelines
from perjoule.analysis.trust import has_sensor
from perjoule.core.errors import InputError
from perjoule.core.run_folder import COMPILED, OK, UNTESTED
from perjoule.core.statistics import RISK, chance_of_at_least

_DAY = timedelta(days=1)
_LEAST_WAIT = 2 * _DAY
_FIRST_WEEK = 7 * _DAY
_RHYTHMS = 2.5  # usual pauses, after which a setting is overdue
_NODE_RISK = 0.01  # of failing any sound node
_AS_DEEP = 2 / 3  # of a loss: a dip that deep shows that chance can give that loss
_USUAL_SLOW = 1 / 6  # of a production machine's runs
_OFTEN_RISK = 0.002
_OFTEN_SESSIONS = 4


class History(NamedTuple):
    tracks: dict[Timeline, list[MetricSeries]]  # of each setting
    remarks: list[str]
    gate: Gate | None
    chosen: bool  # whether the user chose the metrics
    runs: list[StoredRun]  # those of the time that was asked for, also if they failed


def history(
    catalog: Catalog,
    words: Collection[str] = (),
    bar: float | None = None,
    as_of: datetime | None = None,
    allow: Collection[str] = (),
    since: datetime | None = None,
) -> History:
    """Follows the metrics that `words` name, up to `as_of` or now. With a `bar`, it also judges the latest runs.

    With `since`, the user accepts the machine as it then was: earlier runs are left out, and the next ones set the bar.
    """
    check_bar(bar)
    check_allowed(allow, catalog.runs)
    runs = [run for run in catalog.runs if not (as_of and run.date and run.date > as_of)]
    later = len(catalog.runs) - len(runs)
    runs = [run for run in runs if not (since and run.date and run.date < since)]
    earlier = len(catalog.runs) - len(runs) - later
    lines = timelines(runs)
    lost = [run for run in runs if run.status not in (OK, COMPILED)]
    silences = catalog.findings + [_without_date(run) for run in runs if not run.date]
    if not lines and not (bar and any(run.date for run in lost)):
        why = [*map(str, silences), *(f"{run.folder} is {run.status}." for run in lost)]
        if earlier:
            why.append("Give an earlier --since.")
        why.append("Give a later --as-of." if later else "Give a folder of benchmark runs.")
        raise InputError(printable(f"there is no finished run with a date. {why[0]}"))
    tracks = _tracks(lines, words)
    now = as_of or datetime.now(timezone.utc)
    rehearsals = Rehearsals(runs)
    for line in tracks:
        silences += _silences(line, rehearsals, now)
    remarks = []
    if lost:
        remarks.append(f"Runs that did not finish, and are left out: {len(lost)}.")
    if earlier:
        remarks.append(f"Runs before --since, which are left out: {earlier}.")
    if later:
        remarks.append(f"Runs after --as-of, which are left out: {later}.")
    if bar is None:
        return History(tracks, [*remarks, *map(str, merged(silences))], None, bool(words), runs)
    findings = [*_recent_failures(lines, lost), *silences]
    for line, own in tracks.items():
        findings += _altered(line, own, allow)
        of_line = []
        for track in own:
            if is_judged(track, bool(words)):
                of_line += _judge(track, bar)
        unbarred = [finding for finding in of_line if finding.code == "no_baseline"]
        # A history that begins much later has lost its runs, as in a pipeline that keeps no folder.
        if unbarred and since and line.date(0) - since < _FIRST_WEEK:
            remarks.append(f"{line.name}: the first runs since {since:%Y-%m-%d} set the bar, and are held to none.")
            of_line = [finding for finding in of_line if finding.code != "no_baseline"]
        findings += of_line
    return History(tracks, remarks, Gate(bar, [*merged(findings), *judge_latest_health(runs)]), bool(words), runs)


def is_judged(track: MetricSeries, chosen: bool) -> bool:
    """Whether a metric counts in the verdict. A machine without a power sensor is still watched for its speed."""
    return chosen or not track.metric.needs_energy or any(map(has_sensor, track.line.runs))


def subject(track: MetricSeries) -> str:
    return f"{track.metric.title} of {track.line.name}"


def _without_date(run: StoredRun) -> Finding:
    if run.misdated:
        return Finding("misdated", UNDECIDED, run.misdated, run=run)
    return Finding("undated", UNDECIDED, f"{run.folder} has no date. Copy its rank records too", run=run)


def _tracks(lines: Sequence[Timeline], words: Collection[str]) -> dict[Timeline, list[MetricSeries]]:
    """Returns each setting's series of the metrics that `words` name, or else of the usual ones."""
    if not words:
        # A metric that no run has, such as the time to a target that none was given, is not followed.
        return {line: list(filter(_was_attempted, line.tracks())) for line in lines}
    check_metric_words([line.setting for line in lines], words)
    tracks = {}
    for line in lines:
        chosen = line.setting.chosen(words)
        if chosen:
            tracks[line] = line.tracks(chosen)
    if not tracks:
        raise InputError(f"these runs have none of {', '.join(words)}. Choose others with --metrics.")
    return tracks


def _was_attempted(track: MetricSeries) -> bool:
    return track.metric in track.line.setting.leading or any(track.metric.key in r.metrics for r in track.line.runs)


def _silences(line: Timeline, rehearsals: Rehearsals, now: datetime) -> Iterator[Finding]:
    """Yields a finding if a setting, or one of its nodes, has stopped running."""
    last = date_of(line.sessions[-1][-1])
    doubt = rehearsals.trust(line.runs[-1])
    if not doubt.judged:
        yield Finding(doubt.code, UNDECIDED, doubt.reason, line.name)
    remedy = "Run it again, leave it out with --since, or for an archive give --as-of"
    if now - last > _longest_pause(line.gaps):
        yield Finding("overdue", UNDECIDED, f"it has not run since {line.day(-1)}. {remedy}", line.name)
    elif line.is_on_each_node:
        longest = _longest_pause(line.gaps_of_nodes)
        last_on = {}
        for run in sorted(line.runs, key=date_of):
            for host in run.hosts:
                last_on[host] = date_of(run)
        for host, date in last_on.items():
            if now - date > longest:
                reason = f"it has not run since {date:%Y-%m-%d}. {remedy}"
                yield Finding("overdue", UNDECIDED, reason, line.name, hosts=(host,))


def _longest_pause(gaps: Sequence[timedelta]) -> timedelta:
    """Returns how long a setting may be silent. A pause that comes back, such as a weekend, is part of its rhythm."""
    if not gaps:
        return _LEAST_WAIT
    ordered = sorted(gaps)
    usual = ordered[(len(gaps) - 1) // 2]
    recurring = ordered[-max(2, len(gaps) // 10) :][0]  # at least twice, and one pause in ten
    return max(_LEAST_WAIT, _RHYTHMS * usual, 1.2 * recurring)


def _altered(line: Timeline, tracks: Sequence[MetricSeries], allow: Collection[str]) -> Iterator[Finding]:
    """Yields a finding if the latest runs and those of a baseline differ in code that no commit explains."""
    compared = {len(line.sessions) - 1}
    for track in tracks:
        if track.baseline:
            compared.update(point.session for point in track.baseline.points)
    runs = []
    for session in sorted(compared):
        runs += line.sessions[session]
    if reason := altered_code(runs, allow):
        yield Finding("code_differs", UNDECIDED, reason, line.name)


def _judge(track: MetricSeries, bar: float) -> list[Finding]:
    """Judges a setting as a whole, and each node that has a history of its own."""
    line, of_nodes = track.line, track.of_nodes
    losses = _earlier_losses(of_nodes if line.is_on_each_node else [track], bar)
    whole = _latest_runs(track, bar, _Chance(losses, RISK))
    if whole and whole.code in ("below_bar", "repeat_it"):
        whole = _given_its_nodes(whole, track, bar)
    noises = [node.noise.deviation for node in of_nodes if len(node.points) > 1]
    chance = _Chance(losses, _NODE_RISK / (len(of_nodes) or 1), median(noises or [0]))
    latest = [_latest_runs(node, bar, chance) for node in of_nodes]
    by_node = _with_sound_partners_cleared(list(filter(None, latest)), of_nodes)
    if line.is_on_each_node:
        return [whole, *by_node] if whole and whole.verdict == FAILED else by_node
    # A node that the scheduler chose now and then counts only with a plain failure, and only if it ran tonight.
    tonight = {run.place for run in line.sessions[-1]}
    failures = [finding for finding in by_node if finding.verdict == FAILED and finding.hosts in tonight]
    return [whole, *failures] if whole else failures


def _with_sound_partners_cleared(findings: Sequence[Finding], of_nodes: Sequence[MetricSeries]) -> list[Finding]:
    """A group's loss is not that of a node which has done well with other partners since."""
    troubled = {finding.hosts for finding in findings}
    groups = (node.line for node in of_nodes if len(node.line.place) > 1 and node.line.place not in troubled)
    passed = retested_since(line.runs[-1] for line in groups)
    last_run = {node.line.place: node.line.runs[-1] for node in of_nodes}
    revised = []
    for finding in findings:
        blamed = tuple(host for host in finding.blamed if not passed(host, last_run[finding.hosts]))
        revised.append(finding._replace(blamed=blamed))
    return revised


class _Chance(NamedTuple):
    """What noise alone has done to this machine."""

    losses: Sequence[float]  # of each earlier run, against the level of its time
    risk: float
    deviation: float = 0  # among many nodes, even ordinary scatter takes one below the bar

    def explains(self, slow_points: Sequence[Point], loss: float, bar: float) -> bool:
        """Whether so many runs in a row may have lost so much on a sound machine."""
        as_deep = sum(each >= _AS_DEEP * loss for each in self.losses) / (len(self.losses) or 1)
        if as_deep ** sum(len(point.values) for point in slow_points) > self.risk:
            return True
        if not self.deviation or loss > 2 * (1 - bar):
            return False
        # The best stretch lies about one deviation above the node's true level.
        scatter = NormalDist(self.deviation, 1.2 * self.deviation)
        return (1 - scatter.cdf(loss)) ** len(slow_points) > self.risk


def _slow_points(track: MetricSeries, bar: float) -> list[Point]:
    """Returns the points at the end that are all below the bar."""
    count = 0
    while track.baseline and count < len(track.points):
        if track.share(track.points[-1 - count].value, track.baseline.value) >= bar:
            break
        count += 1
    return track.points[len(track.points) - count :]


def _earlier_losses(tracks: Sequence[MetricSeries], bar: float) -> list[float]:
    """Returns how far each run before the present loss lay below the steady level of its time."""
    losses = []
    for track in tracks:
        steady = {point.session for point in track.steady}
        level = track.steady[0].value if track.steady else math.nan
        for point in track.points[: len(track.points) - len(_slow_points(track, bar))]:
            if point.session in steady:
                level = point.value
            losses += [1 - track.share(value, level) for value in point.values]
    return losses


def _latest_runs(track: MetricSeries, bar: float, chance: _Chance) -> Finding | None:
    line, baseline, ratio = track.line, track.baseline, track.ratio
    last = len(line.sessions) - 1

    def finding(code: str, verdict: str, reason: str, value: float | None = None) -> Finding:
        blamed = line.place if verdict == FAILED else ()
        return Finding(code, verdict, reason, subject(track), line.place, value=value, blamed=blamed)

    if baseline and ratio and ratio < bar:
        slow = _slow_points(track, bar)
        loss = 1 - max(track.share(point.value, baseline.value) for point in slow)
        below = f"{ratio:.4f} of its best stable stretch is below {bar:g}"
        if chance.explains(slow, loss, bar):
            return finding("repeat_it", UNDECIDED, f"{below}, as this machine's noise can give. Repeat it", ratio)
        return finding("below_bar", FAILED, below, ratio)
    if doubt := track.doubts.get(last):
        if not track.latest and all(_is_own_fault(track, run, bar) for run in line.sessions[-1]):
            return finding(doubt.code, FAILED, f"it is below {bar:g} of its best stable stretch, and {doubt.reason}")
        remedy = "Repeat them, or choose other --metrics"
        return finding(doubt.code, UNDECIDED, f"among the latest runs, {doubt.reason}. {remedy}")
    if sum(len(point.values) for point in track.points[:-1]) < 2 or not baseline:
        remedy = "Run it again, or begin a new history with --since DATE"
        return finding("no_baseline", UNDECIDED, f"it takes two earlier runs to set a bar. {remedy}")
    if often := _often_slow(track, bar, chance.risk / RISK):
        return finding("often_slow", FAILED, often)
    return None


def _is_own_fault(track: MetricSeries, run: StoredRun, bar: float) -> bool:
    doubt = track.line.trust(run, track.metric)
    if not track.baseline or doubt.excuses_all:
        return False
    return doubt.is_own_fault(bar - track.share(run.metrics[track.metric.key], track.baseline.value))


def _often_slow(track: MetricSeries, bar: float, strictness: float) -> str | None:
    """Says so if more of the latest runs are slow than noise makes. One good run each night must not hide that."""
    slow = []
    for point in track.points:
        held_up = [value for value in point.values if value not in point.typical]
        slow.append(sum(track.share(value, point.value) < bar for value in held_up))
    runs = [len(point.values) for point in track.points]
    if not slow[-1]:
        return None
    for count in range(1, min(_OFTEN_SESSIONS, len(runs) - 1) + 1):
        usual = max(_USUAL_SLOW, sum(slow[:-_OFTEN_SESSIONS]) / (sum(runs[:-_OFTEN_SESSIONS]) or 1))
        if chance_of_at_least(sum(slow[-count:]), sum(runs[-count:]), usual) < _OFTEN_RISK * strictness:
            return f"{sum(slow[-count:])} of its last {sum(runs[-count:])} runs are below {bar:g} of the others"
    return None


def _given_its_nodes(loss: Finding, track: MetricSeries, bar: float) -> Finding | None:
    """Revises a setting's loss where the latest runs may only have come to slower nodes."""
    line, slow = track.line, _slow_points(track, bar)
    tonight = {run.place for run in line.sessions[-1]}
    began = line.date(slow[0].session)
    known = {node.line.place for node in track.of_nodes if node.line.date(0) < began and (node.ratio or 0) >= bar}
    if tonight <= known:  # they were as slow before the loss seemed to begin
        return None
    if not line.nodes or line.is_on_each_node or not track.baseline:
        return loss
    hosts = tuple(chain.from_iterable(sorted(tonight)))
    if line.is_other_nodes([point.session for point in track.baseline.points], [point.session for point in slow]):
        reason = f"it is at {loss.value:.4f} of what other nodes gave earlier. Run it on those again, or use `check`"
        return loss._replace(code="other_nodes", verdict=UNDECIDED, reason=reason, hosts=hosts)
    return loss._replace(hosts=hosts)


def _recent_failures(lines: Sequence[Timeline], lost: Sequence[StoredRun]) -> Iterator[Finding]:
    """Yesterday's figure must not pass for a setting or a node that gave none today."""
    dated = [run for run in lost if run.date]
    newest = max(map(date_of, [*dated, *(line.sessions[-1][-1] for line in lines)]))
    by_model = defaultdict(list)
    for line in lines:
        by_model[line.setting.work.model].append(line)
    for run in dated:
        alike = [line for line in by_model[run.description.title] if could_be(run, line.runs[-1])]
        beside = [_last_session(run, line) for line in alike]
        # A setting that has never finished has no sessions, so there the date decides.
        is_latest = any(beside) if alike else date_of(run) > newest - _DAY
        if not is_latest:
            continue
        if run.status == UNTESTED and any(len(session) > 1 for session in beside):
            # A drained node among others is no loss of speed.
            yield Finding(UNTESTED, UNDECIDED, "it was not tested. Resume the run when it is back", hosts=run.hosts)
        else:
            reason = f"the latest run {run.folder} is {run.status}: {run.reason[:300]}"
            yield Finding("run_failed", FAILED, printable(reason), hosts=run.hosts, run=run)


def _last_session(lost: StoredRun, line: Timeline) -> list[StoredRun]:
    """Returns the ends of a setting's last session with a lost run among them, or nothing if it has run since."""
    node = line.nodes.get(lost.place) if line.is_on_each_node else None
    if node and lost.status != UNTESTED:
        line = node
    elif node and date_of(node.runs[-1]) >= date_of(lost):
        return []
    last = sessions([line.sessions[-1][0], line.sessions[-1][-1], lost])[-1]
    if any(run is lost for run in last):
        return last
    return [lost, node.runs[-1]] if node and line is not node else []  # others have run since, and this node has not
