"""One diagnosis for each node that fails or stands out: its findings, their causes, and how to repeat the test."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain

from perjoule.analysis.acceptance import Acceptance
from perjoule.analysis.findings import FAILED, Finding
from perjoule.analysis.fleet import OUTLIER, Fleet, fleets, like_settings
from perjoule.analysis.health import judge_health
from perjoule.analysis.history import History, is_judged, subject
from perjoule.analysis.repeats import RunGroup
from perjoule.analysis.roles import UNASKED, Role, traits_of
from perjoule.analysis.run import StoredRun
from perjoule.analysis.symptoms import HELD_UP, NOTED, STANDS_OUT, UNKNOWN, Diagnosis, LikeRuns, standing_out
from perjoule.analysis.timeline import MetricSeries
from perjoule.core.metrics import Metric
from perjoule.core.run_folder import UNTESTED
from perjoule.energy import health

_PLAIN_LOSS = 0.95  # of its best stable stretch, below which a node that has changed stands out


@lru_cache(maxsize=1)  # the terminal, JUnit and the page each ask
def diagnose_acceptance(acceptance: Acceptance) -> list[Diagnosis]:
    """Diagnoses the nodes that fail a contract, and those that stand out beside it."""
    findings = []
    for outcome in acceptance.outcomes:
        name = outcome.rule.name if outcome.rule else ""
        title = title_with_unit(outcome.metric) if outcome.metric else ""
        topic = ", ".join(filter(None, (name, title)))
        findings += [finding._replace(subject=topic) for finding in outcome.findings]
    settings = like_settings(acceptance.runs)
    return diagnose(settings, fleets(settings), findings)


def title_with_unit(metric: Metric) -> str:
    """Returns a metric's title with its unit, which that of a health metric lacks."""
    return f"{metric.title} ({metric.unit})" if health.is_health(metric) and metric.unit else metric.title


def diagnose_history(history: History) -> list[Diagnosis]:
    """Diagnoses the latest runs of each setting, or of each node where a setting runs on all."""
    failures = [finding for finding in history.gate.findings if finding.verdict == FAILED] if history.gate else []
    findings = [failure._replace(blamed=failure.hosts) for failure in failures if failure.run]
    latest: list[StoredRun] = []
    earlier: list[StoredRun] = []
    for line, tracks in history.tracks.items():
        runs = line.sessions[-1]
        if line.is_on_each_node:
            runs = list(chain.from_iterable(node.sessions[-1] for node in line.nodes.values()))
        latest += runs
        for track in tracks:
            if track.baseline and is_judged(track, history.chosen):
                earlier += line.sessions[track.baseline.session]
                own = [failure for failure in failures if failure.subject == subject(track)]
                findings += _losses_over_time(track, runs, own)
    settings = like_settings(latest)
    return diagnose(settings, fleets(settings), findings, earlier)


def _losses_over_time(track: MetricSeries, latest: Sequence[StoredRun], failures: list[Finding]) -> Iterator[Finding]:
    """Yields a finding for each place that failed the gate, or whose figure has plainly fallen."""
    runs = {run.place: run for run in latest}
    by_host: dict[str, Finding] = {}  # a failure that several nodes share names them all
    by_place: dict[tuple[str, ...], Finding] = {}
    for failure in failures:
        # The failure of a setting as a whole names no host.
        hosts = failure.hosts if failure.hosts or len(runs) > 1 else latest[0].hosts
        by_host.update(dict.fromkeys(hosts, failure))
        by_place[tuple(sorted(hosts))] = failure
    of_nodes = {node.line.place: node for node in track.of_nodes}
    for place, run in runs.items():
        about = {"subject": track.metric.title, "metric": track.metric.key, "hosts": place, "run": run}
        own = by_place.get(place)
        if not own and len(place) == 1:
            own = by_host.get(place[0])
        series = of_nodes.get(place) if of_nodes else track
        if own:
            has_blame = track.line.is_on_each_node and own.hosts == place
            yield own._replace(blamed=own.blamed if has_blame else place, **about)  # type: ignore[arg-type]
        elif series and series.ratio and series.ratio < _PLAIN_LOSS and series.changes:
            reason = f"it is at {series.ratio:.4f} of its best stable stretch"
            yield Finding(STANDS_OUT, NOTED, reason, value=series.ratio, **about)  # type: ignore[arg-type]


def diagnose(
    settings: Sequence[RunGroup],
    all_fleets: Sequence[Fleet],
    findings: Sequence[Finding] = (),
    earlier: Sequence[StoredRun] = (),
) -> list[Diagnosis]:
    """Returns the diagnoses, those of failing nodes first. `earlier` are runs from when the nodes were sound."""
    finished = list(chain.from_iterable(setting.runs for setting in settings))
    by_run: dict[int, list[Finding]] = defaultdict(list)
    for finding in _without_repeats([*findings, *_noted_faults(finished), *_outliers(all_fleets)]):
        if finding.run and finding.run.status != UNTESTED:
            by_run[id(finding.run)].append(finding)

    earlier_by_request = defaultdict(list)
    for run in earlier:
        earlier_by_request[_request(run)].append(run)

    diagnoses: dict[str, Diagnosis] = {}
    for setting in settings:
        own = list(chain.from_iterable(by_run.pop(id(run), ()) for run in setting.runs))
        LikeRuns(setting.runs, own, earlier_by_request[_request(setting.runs[0])]).add_to(diagnoses)
    for of_failed_run in by_run.values():
        assert of_failed_run[0].run
        LikeRuns([of_failed_run[0].run], of_failed_run, ()).add_to(diagnoses)
    for diagnosis in diagnoses.values():
        _tidy(diagnosis)
    return sorted(diagnoses.values(), key=lambda each: (not each.fails, not each.has_cause, each.host))


def _request(run: StoredRun) -> tuple[str, frozenset[tuple[str, object]]]:
    """Returns what the runs of one history share."""
    return run.set_name, frozenset(traits_of(run, UNASKED | Role.SWITCH).items())


def _without_repeats(findings: Iterable[Finding]) -> Iterator[Finding]:
    """Drops what is only noted where a verdict says the same."""
    said = set()
    for finding in findings:
        topic = finding.hosts, finding.device, finding.metric or finding.code
        if finding.verdict != NOTED or topic not in said:
            yield finding
        if finding.verdict == FAILED:
            said.add(topic)


def _noted_faults(runs: Sequence[StoredRun]) -> Iterator[Finding]:
    for finding in judge_health(runs):
        if finding.verdict == FAILED:
            yield finding._replace(verdict=NOTED, blamed=())


def _outliers(all_fleets: Sequence[Fleet]) -> Iterator[Finding]:
    for fleet in all_fleets:
        members = fleet.having(OUTLIER)
        if not members or health.is_health(fleet.metric):
            continue
        runs = {run.place: run for run in fleet.setting.runs}
        for run in fleet.setting.runs:
            for host in run.hosts:
                runs.setdefault((host,), run)
        at_fault = fleet.suspects
        for (hosts, device), value, _ in members:
            cleared = tuple(host for host in hosts if host not in at_fault)
            finding = standing_out(fleet.metric, value, fleet.median)
            yield finding._replace(hosts=hosts, device=device, run=runs[hosts], cleared=cleared)


def _tidy(diagnosis: Diagnosis) -> None:
    """Says each cause once, although several benchmarks showed it."""
    distinct: dict[tuple[str, str, str], Finding] = {}
    for cause in diagnosis.causes:
        distinct.setdefault((cause.code, cause.device, cause.subject), cause)
    diagnosis.causes = sorted(distinct.values(), key=lambda cause: cause.code in (UNKNOWN, HELD_UP))
    if diagnosis.has_cause:  # then only a loss of speed needs an explanation of its own
        diagnosis.causes = [cause for cause in diagnosis.causes if cause.code != UNKNOWN or cause.subject]
    diagnosis.commands = list(dict.fromkeys(diagnosis.commands))
