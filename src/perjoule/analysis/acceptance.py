"""Runs against a contract: the verdict, and the nodes that are to blame."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

from perjoule.analysis.bounds import Outcome, judge_rule, missing_nodes, with_blame
from perjoule.analysis.contract import Contract, check_names
from perjoule.analysis.findings import FAILED, UNDECIDED, Finding, overall
from perjoule.analysis.health import HEALTHY, is_told, judge_health
from perjoule.analysis.loading import Catalog
from perjoule.analysis.rehearsals import Rehearsals
from perjoule.analysis.reruns import retested_since, same_requests, superseded
from perjoule.analysis.roles import altered_code, check_allowed
from perjoule.analysis.run import StoredRun
from perjoule.core.run_folder import COMPILED, OK, UNTESTED


@dataclass(frozen=True, eq=False)
class Acceptance:
    contract: Contract
    checks: list[Outcome]  # the contract's
    endings: Outcome
    coverage: Outcome
    code: Outcome
    health: Outcome | None  # None if no GPU told any
    runs: list[StoredRun]  # those that count
    superseded: list[StoredRun]  # by a later run on the same nodes
    latest: bool  # whether those are set aside

    @property
    def outcomes(self) -> list[Outcome]:
        outcomes = [*self.checks, self.endings, self.coverage]
        if self.code.findings:
            outcomes.append(self.code)
        if self.health:
            outcomes.append(self.health)
        return outcomes

    @property
    def verdict(self) -> str:
        return overall(self.findings)

    @property
    def findings(self) -> list[Finding]:
        return _findings_of(self.outcomes)

    @property
    def failing_nodes(self) -> set[str]:
        return _union(finding.blamed for finding in self.findings)

    @property
    def inseparable_nodes(self) -> set[str]:
        """Those that fail only in a group with another failing node, which may be the one at fault."""
        outcomes = [outcome for outcome in self.outcomes if outcome is not self.coverage]
        blamed = [finding.blamed for finding in _findings_of(outcomes)]
        return _union(blamed) - _union(hosts for hosts in blamed if len(hosts) == 1)

    @property
    def untested_nodes(self) -> set[str]:
        return _union(finding.hosts for finding in self.coverage.findings)

    @property
    def cleared_nodes(self) -> set[str]:
        return _union(finding.cleared for finding in self.findings) - self.failing_nodes

    @property
    def undecided_nodes(self) -> set[str]:
        return _union(finding.hosts for finding in self.findings if finding.verdict == UNDECIDED) - self.failing_nodes


def _findings_of(outcomes: Iterable[Outcome]) -> list[Finding]:
    return list(chain.from_iterable(outcome.findings for outcome in outcomes))


def _union(host_lists: Iterable[Iterable[str]]) -> set[str]:
    return set(chain.from_iterable(host_lists))


def accept(contract: Contract, catalog: Catalog, latest: bool = False, allow: Collection[str] = ()) -> Acceptance:
    """Judges all runs as one machine's. Each counts, or a node could be run again until it passes.

    `latest` is for nodes that were repaired.
    """
    check_names(contract, catalog.runs)
    check_allowed(allow, catalog.runs)
    runs = [run._replace(set_name="") for run in catalog.runs if run.status != COMPILED]
    requests = same_requests(runs)
    code = Outcome("like runs executed the same code")
    for reason in dict.fromkeys(filter(None, (altered_code(group, allow) for group in requests))):
        code.findings.append(Finding("code_differs", UNDECIDED, reason))
    rehearsed = list(_rehearsed(runs))
    old = superseded(requests)
    set_aside = set(map(id, old)) if latest else set()
    runs = [run for run in runs if id(run) not in set_aside]
    finished = [run for run in runs if run.status == OK]
    endings, coverage = Outcome("every run finished"), Outcome("every node was tested")
    for group in requests:
        counting = [run for run in group if id(run) not in set_aside]
        endings.findings += _failed_runs(counting)
        coverage.findings += _untested(counting)
    endings.findings += catalog.findings
    wanted = dict.fromkeys(chain(contract.nodes, *(rule.nodes for rule in contract.rules)))
    if hosts := missing_nodes(wanted, runs):
        reason = "untested: the contract names it, and it has no run"
        coverage.findings.append(Finding("untested", FAILED, reason, hosts=hosts, blamed=hosts))
    coverage.findings += rehearsed
    absent = _union(finding.blamed for finding in _findings_of([endings, coverage]))
    checks = [judge_rule(rule, finished, absent) for rule in contract.rules]
    health = None
    if (sick := judge_health(runs)) or is_told(runs):
        health = Outcome(HEALTHY, findings=sick)
    return Acceptance(contract, checks, endings, coverage, code, health, runs, old, latest)


def _rehearsed(runs: Sequence[StoredRun]) -> Iterator[Finding]:
    rehearsals = Rehearsals(runs)
    for workload, doubt in dict.fromkeys((run.description.workload, rehearsals.trust(run)) for run in runs):
        if not doubt.judged:
            yield Finding(doubt.code, UNDECIDED, f"{workload}: {doubt.reason}")


def _failed_runs(alike: Sequence[StoredRun]) -> Iterator[Finding]:
    failures = []
    for run in alike:
        if run.status not in (OK, UNTESTED):
            reason = f"{run.description.title}: {run.status}: {run.reason[:300]}".rstrip(". ")
            failures.append(Finding("run_failed", FAILED, reason, hosts=run.hosts, run=run))
    for failure in with_blame(failures, [run for run in alike if run.status == OK]):
        if failure.run and failure.run.wrong_hosts and len(failure.hosts) > 1:
            # Such a fault comes and goes, so no pass with another partner clears these nodes.
            failure = failure._replace(blamed=failure.run.wrong_hosts, cleared=())
        yield failure


def _untested(alike: Sequence[StoredRun]) -> Iterator[Finding]:
    tested = retested_since(run for run in alike if run.status != UNTESTED)
    for missed in alike:
        if missed.status == UNTESTED:
            hosts = tuple(host for host in missed.hosts if not tested(host, missed))
            if hosts or not missed.hosts:
                reason = f"untested: {missed.reason[:300]}".rstrip(". ")
                yield Finding("untested", FAILED, reason, hosts=hosts, run=missed, blamed=hosts)
