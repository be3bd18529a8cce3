"""What `perjoule check` found, for a terminal, for the page, as JSON and as JUnit."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from perjoule.analysis.acceptance import Acceptance
from perjoule.analysis.bounds import Outcome
from perjoule.analysis.description import printable
from perjoule.analysis.findings import FAILED, PASSED, UNDECIDED, Finding
from perjoule.analysis.readings import place_name
from perjoule.core.files import stamp
from perjoule.core.hostlist import compress
from perjoule.core.run_folder import OK, UNTESTED
from perjoule.core.study_record import Cell, Table
from perjoule.report.document import Badge, Section
from perjoule.report.junit import TestCase
from perjoule.report.wording import counted, listed, number

_MOST_LINES = 20  # of one check, on a terminal


def _percent(margin: float | None) -> str | None:
    return None if margin is None else f"{margin:+.2%}"


def summary(acceptance: Acceptance) -> Table:
    rows: list[list[Cell]] = []
    for outcome in acceptance.outcomes:
        rows.append([Badge(outcome.verdict), outcome.title, None, None, None, None])
        if worst := outcome.worst:
            reading = worst.reading
            rows[-1][2:] = (
                len(outcome.judged),
                number(reading.value or 0),
                _percent(worst.margin),
                place_name(reading.place),
            )
    return Table("", ["Verdict", "Check", "Figures", "Worst", "Margin", "On"], rows)


def _line(finding: Finding) -> str:
    figure = "" if finding.margin is None else f"{finding.value:,.6g} (margin {_percent(finding.margin)}) is "
    text = f"{place_name((finding.hosts, finding.device))}: {figure}{finding.reason.rstrip('.')}.".removeprefix(": ")
    if finding.cleared:
        text += f" {compress(finding.cleared)} passed with other partners"
        text += "." if finding.blamed else ", so suspect the link between them, or a fault that comes and goes."
    return text


def lines(outcome: Outcome) -> list[str]:
    """A line for each figure that failed. Nodes that share any other reason share a line."""
    found = []
    hosts: dict[str, list[str]] = defaultdict(list)
    for finding in outcome.findings:
        if finding.margin is not None or finding.cleared or not finding.hosts:
            found.append(_line(finding))
        else:
            hosts[finding.reason] += finding.hosts
    return [*dict.fromkeys(found), *(f"{compress(own)}: {reason}." for reason, own in hosts.items())]


def remarks(acceptance: Acceptance) -> Iterator[str]:
    close = {host for outcome in acceptance.checks for each in outcome.close for host in each.reading.hosts}
    if close := close - acceptance.failing_nodes:
        yield f"Passed by less than the scatter of their peers, so worth a repeat: {compress(close)}"
    if unsure := acceptance.inseparable_nodes:
        yield f"Failed only beside other failing nodes, so run them with other partners: {compress(unsure)}"
    if acceptance.latest and acceptance.superseded:
        hosts = compress(host for run in acceptance.superseded for host in run.hosts)
        yield f"Set aside for later runs on the same nodes: {counted(len(acceptance.superseded), 'run')}, on {hosts}"
    old = set(map(id, acceptance.superseded))
    if again := {host for finding in acceptance.findings if id(finding.run) in old for host in finding.hosts}:
        yield f"Ran again later, and every run counts. After a repair, add --latest: {compress(again)}"
    digests = (run.traits.get("code_digest") for run in acceptance.runs)
    if len(codes := dict.fromkeys(str(digest)[:10] for digest in digests if digest)) > 1:
        yield f"The runs executed different code: {listed(codes)}."
    clauses = acceptance.contract.clauses
    idle = [run for run in acceptance.runs if run.status == OK and not any(c.selects(run) for c in clauses)]
    if idle:
        yield f"No check applies to {counted(len(idle), 'run')} of {listed(run.description.title for run in idle)}."


def node_lines(acceptance: Acceptance) -> list[str]:
    """The failing nodes come last, for a script to take."""
    lists = {
        "Cleared with other partners": acceptance.cleared_nodes,
        "Undecided nodes": acceptance.undecided_nodes,
        "Untested nodes": acceptance.untested_nodes,
        "Failing nodes": acceptance.failing_nodes,
    }
    return [f"{name}: {compress(hosts)}" for name, hosts in lists.items() if hosts]


def extent(acceptance: Acceptance) -> str:
    counts = Counter(outcome.verdict for outcome in acceptance.outcomes)
    ran = [run for run in acceptance.runs if run.status != UNTESTED]
    tally = ", ".join(f"{counts[verdict]} {verdict}" for verdict in (FAILED, UNDECIDED, PASSED) if counts[verdict])
    nodes = counted(len({host for run in ran for host in run.hosts}), "node")
    return f"{counted(counts.total(), 'check')} of {counted(len(ran), 'run')} on {nodes}: {tally}."


def as_sections(acceptance: Acceptance) -> list[Section]:
    """Returns what `check` prints. The verdict comes last, where the eye is when the command ends."""
    sections = [Section(tables=[summary(acceptance)])]
    for outcome in acceptance.outcomes:
        if found := lines(outcome):
            if len(found) > _MOST_LINES:
                found[_MOST_LINES:] = [f"and {len(found) - _MOST_LINES:,} more, which --json lists."]
            sections.append(Section(outcome.title, found, verdict=Badge(outcome.verdict)))
    sections.append(Section(findings=list(remarks(acceptance))))
    sections.append(Section(findings=[extent(acceptance), *node_lines(acceptance)], verdict=Badge(acceptance.verdict)))
    return sections


def page_section(acceptance: Acceptance) -> Section:
    """Returns the contract's verdict for the report."""
    findings = [extent(acceptance), *reversed(node_lines(acceptance)), *remarks(acceptance)]
    not_passed = Table("What did not pass", ["Finding", "Check"], [])
    for outcome in acceptance.outcomes:
        if outcome.verdict != PASSED:
            not_passed.rows.extend([line, outcome.title] for line in lines(outcome))
    title = f"The contract {printable(acceptance.contract.path.name)}"
    tables = [summary(acceptance), not_passed]
    return Section(title, findings, tables, verdict=Badge(acceptance.verdict), anchor="contract")


def _check_record(outcome: Outcome) -> dict[str, Any]:
    worst, clause = outcome.worst, outcome.clause
    return {
        "check": outcome.title,
        "verdict": outcome.verdict,
        **{name: getattr(clause, name, None) for name in ("benchmark", "metric", "at_least", "at_most", "within")},
        "where": dict(clause.where) if clause else {},
        "figures": len(outcome.judged),
        "worst": worst
        and {
            "hosts": compress(worst.reading.hosts),
            "device": worst.reading.device or None,
            "value": worst.reading.value,
            "bound": worst.bound.value,
            "median": worst.bound.median,
            "margin": worst.margin,
        },
        "close_nodes": compress(host for each in outcome.close for host in each.reading.hosts),
        "findings": [finding.record() for finding in outcome.findings],
    }


def as_record(acceptance: Acceptance) -> dict[str, Any]:
    lists = ("failing_nodes", "untested_nodes", "undecided_nodes", "cleared_nodes")
    return {
        **stamp("check"),
        "contract": str(acceptance.contract.path),
        "verdict": acceptance.verdict,
        **{name: compress(getattr(acceptance, name)) for name in lists},
        "checks": [_check_record(outcome) for outcome in acceptance.outcomes],
        "set_aside": [str(run.folder) for run in acceptance.superseded if acceptance.latest],
        "remarks": list(remarks(acceptance)),
    }


def test_cases(acceptance: Acceptance) -> list[TestCase]:
    cases = []
    for outcome, (_, _, _, value, margin, place) in zip(acceptance.outcomes, summary(acceptance).rows, strict=True):
        output = f"The worst is {value} (margin {margin}), on {place}." if value else ""
        cases.append(TestCase(outcome.title, outcome.findings, lines(outcome), output))
    return cases
