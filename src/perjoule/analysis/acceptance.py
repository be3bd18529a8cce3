"""Runs against a contract: the verdict, and the nodes that are to blame."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from perjoule.analysis.bounds import Outcome, judge_clause, missing_nodes, with_blame
from perjoule.analysis.contract import Contract, check_names
from perjoule.analysis.findings import FAILED, UNDECIDED, Finding, overall
from perjoule.analysis.loading import Catalog
from perjoule.analysis.rehearsals import Rehearsals
from perjoule.analysis.reruns import retested_since, same_requests, superseded
from perjoule.analysis.roles import altered_code, check_allowed
from perjoule.analysis.run import StoredRun
from perjoule.core.run_folder import COMPILED, OK, UNTESTED


class Acceptance(NamedTuple):
    contract: Contract
    checks: list[Outcome]  # the contract's
    endings: Outcome
    coverage: Outcome
    code: Outcome
    runs: list[StoredRun]  # those that count
    superseded: list[StoredRun]  # by a later run on the same nodes
    latest: bool  # whether those are set aside

    @property
    def outcomes(self) -> list[Outcome]:
        outcomes = [*self.checks, self.endings, self.coverage]
        if self.code.findings:
            outcomes.append(self.code)
        return outcomes

    @property
    def verdict(self) -> str:
        return overall(self.findings)

    @property
    def findings(self) -> list[Finding]:
        return [finding for outcome in self.outcomes for finding in outcome.findings]

    @property
    def failing_nodes(self) -> set[str]:
        return {host for finding in self.findings for host in finding.blamed}

    @property
    def inseparable_nodes(self) -> set[str]:
        """Those that fail only in a group with another failing node, which may be the one at fault."""
        blamed = [finding.blamed for outcome in (*self.checks, self.endings) for finding in outcome.findings]
        return {host for hosts in blamed for host in hosts} - {hosts[0] for hosts in blamed if len(hosts) == 1}

    @property
    def untested_nodes(self) -> set[str]:
        return {host for finding in self.coverage.findings for host in finding.hosts}

    @property
    def cleared_nodes(self) -> set[str]:
        return {host for finding in self.findings for host in finding.cleared} - self.failing_nodes

    @property
    def undecided_nodes(self) -> set[str]:
        return {host for f in self.findings if f.verdict == UNDECIDED for host in f.hosts} - self.failing_nodes


def accept(contract: Contract, found: Catalog, latest: bool = False, allow: Collection[str] = ()) -> Acceptance:
    """Judges all runs as one machine's. Each counts, or a node could be run again until it passes.

    `latest` is for nodes that were repaired.
    """
    check_names(contract, found.runs)
    check_allowed(allow, found.runs)
    runs = [run._replace(set_name="") for run in found.runs if run.status != COMPILED]
    requests = same_requests(runs)
    code = Outcome("like runs executed the same code")
    for reason in dict.fromkeys(filter(None, (altered_code(group, allow) for group in requests))):
        code.findings.append(Finding("code_differs", UNDECIDED, reason))
    rehearsed = list(_rehearsed(runs))
    old = superseded(requests)
    set_aside = set(map(id, old)) if latest else set()
    runs, *requests = ([run for run in group if id(run) not in set_aside] for group in (runs, *requests))
    finished = [run for run in runs if run.status == OK]
    endings = Outcome("every run finished", findings=[each for group in requests for each in _failed_runs(group)])
    endings.findings += found.findings
    coverage = Outcome("every node was tested", findings=[each for group in requests for each in _untested(group)])
    wanted = dict.fromkeys([*contract.nodes, *(node for clause in contract.clauses for node in clause.nodes)])
    if hosts := missing_nodes(wanted, runs):
        reason = "untested: the contract names it, and it has no run"
        coverage.findings.append(Finding("untested", FAILED, reason, hosts=hosts, blamed=hosts))
    coverage.findings += rehearsed
    absent = {host for outcome in (endings, coverage) for finding in outcome.findings for host in finding.blamed}
    checks = [judge_clause(clause, finished, absent) for clause in contract.clauses]
    return Acceptance(contract, checks, endings, coverage, code, runs, old, latest)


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
