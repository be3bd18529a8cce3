"""What `perjoule check` found, for a terminal, for the page, as JSON and as JUnit."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from perjoule.analysis.acceptance import Acceptance
from perjoule.analysis.bounds import Judged, Outcome
from perjoule.analysis.contract import Rule, with_unit
from perjoule.analysis.description import printable
from perjoule.analysis.diagnosis import diagnose_acceptance
from perjoule.analysis.findings import FAILED, PASSED, UNDECIDED, Finding, overall
from perjoule.analysis.health import never_told
from perjoule.analysis.readings import place_name
from perjoule.analysis.run import StoredRun
from perjoule.core.files import stamp
from perjoule.core.hostlist import compress
from perjoule.core.platforms import CPU
from perjoule.core.run_folder import OK, UNTESTED
from perjoule.core.study_record import Cell, Table
from perjoule.report.diagnosis import (
    MOST_BLOCKS,
    across_devices,
    blocks_section,
    breach_text,
    cause_line,
    diagnosis_records,
    finding_line,
    is_telling,
    node_section,
    node_sections,
    overview,
)
from perjoule.report.document import Badge, Document, Section
from perjoule.report.junit import TestCase
from perjoule.report.wording import counted, listed, number

_MOST_LINES = 20  # of one check


def check_labels(acceptance: Acceptance) -> list[str]:
    """Returns a short name for each check: its own, or its metric's with only what tells it from the others."""
    # By metric, what all of its checks select alike.
    shared: dict[str, set[tuple[str, tuple[str, ...]]]] = {}
    benchmarks: dict[str, set[str | None]] = defaultdict(set)
    for each in acceptance.contract.rules:
        shared.setdefault(each.metric, set(each.where)).intersection_update(each.where)
        benchmarks[each.metric].add(each.benchmark)
    labels = []
    for outcome in acceptance.outcomes:
        rule = outcome.rule
        if not rule:
            labels.append(outcome.title)
            continue
        label = outcome.metric.title if outcome.metric else rule.metric
        if rule.name:
            labels.append(f"{rule.name}: {label}")
            continue
        own = [pair for pair in rule.where if pair not in shared[rule.metric]]
        scope = [f"{name}={','.join(values)}" for name, values in own]
        if rule.benchmark and len(benchmarks[rule.metric]) > 1:
            scope.insert(0, rule.benchmark)
        labels.append(printable(f"{label} ({' '.join(scope)})" if scope else label))
    return labels


def _margin(judged: Judged) -> str | None:
    return f"{judged.margin:+.2%}" if is_telling(judged.margin, judged.reading.value or 0) else None


def _figure(value: float, unit: str) -> str:
    return with_unit(f"{value:,.0f}" if value == round(value) else number(value), unit)


def _bounds_in_brief(rule: Rule, unit: str) -> str:
    fixed = rule._replace(within=None).bounds(unit)
    relative = f"median ± {100 * rule.within:.10g}%" if rule.within else ""
    return ", ".join(filter(None, (fixed, relative)))


def summary(acceptance: Acceptance) -> Table:
    rows: list[list[Cell]] = []
    for outcome, label in zip(acceptance.outcomes, check_labels(acceptance), strict=True):
        unit = outcome.metric.unit if outcome.metric else ""
        bounds = _bounds_in_brief(outcome.rule, unit) if outcome.rule else None
        row: list[Cell] = [Badge(outcome.verdict), label, bounds, None, None, None]
        if worst := outcome.worst:
            row[3:] = _figure(worst.reading.value or 0, unit), _margin(worst), place_name(worst.reading.place)
        elif outcome is acceptance.health:
            row[5] = listed((place_name((finding.hosts, finding.device)) for finding in outcome.findings), 1) or None
        rows.append(row)
    return Table("", ["Verdict", "Check", "Bound", "Worst", "Margin", "On"], rows)


def _line(finding: Finding) -> str:
    text = f"{place_name((finding.hosts, finding.device))}: {breach_text(finding)}.".removeprefix(": ")
    if finding.cleared:
        text += f" {compress(finding.cleared)} passed with other partners"
        text += "." if finding.blamed else ", so suspect the link between them, or a fault that comes and goes."
    return text


def lines(outcome: Outcome) -> list[str]:
    """Returns a line for each figure that failed. Nodes that share any other reason share a line."""
    apart = []
    hosts: dict[str, list[str]] = defaultdict(list)
    for finding in outcome.findings:
        if finding.margin is not None or finding.cleared or not finding.hosts:
            apart.append(finding)
        else:
            hosts[finding.reason] += finding.hosts
    own_lines = map(_line, across_devices(apart))
    return [*dict.fromkeys(own_lines), *(f"{compress(own)}: {reason}." for reason, own in hosts.items())]


def _close_nodes(outcomes: Sequence[Outcome]) -> set[str]:
    hosts: set[str] = set()
    for outcome in outcomes:
        for judged in outcome.close:
            hosts.update(judged.reading.hosts)
    return hosts


def _hosts(runs: Iterable[StoredRun]) -> set[str]:
    return set().union(*(run.hosts for run in runs))


def remarks(acceptance: Acceptance) -> Iterator[str]:
    if close := _close_nodes(acceptance.checks) - acceptance.failing_nodes:
        yield f"Passed by less than the scatter of their peers, so worth a repeat: {compress(close)}"
    if unsure := acceptance.inseparable_nodes:
        yield f"Failed only beside other failing nodes, so run them with other partners: {compress(unsure)}"
    if acceptance.latest and acceptance.superseded:
        hosts = compress(_hosts(acceptance.superseded))
        yield f"Set aside for later runs on the same nodes: {counted(len(acceptance.superseded), 'run')}, on {hosts}"
    old, again = set(map(id, acceptance.superseded)), set[str]()
    for finding in acceptance.findings:
        if id(finding.run) in old:
            again.update(finding.hosts)
    if again:
        yield f"Ran again later, and every run counts. After a repair, add --latest: {compress(again)}"
    digests = (run.traits.get("code_digest") for run in acceptance.runs)
    if len(codes := dict.fromkeys(str(digest)[:10] for digest in digests if digest)) > 1:
        yield f"The runs executed different code: {listed(codes)}."
    finished = [run for run in acceptance.runs if run.status == OK]
    if idle := [run for run in finished if not acceptance.contract.applies_to(run)]:
        yield f"No check applies to {counted(len(idle), 'run')} of {listed(run.description.title for run in idle)}."


def health_remarks(acceptance: Acceptance) -> list[str]:
    """Says what "every device was healthy" does not cover."""
    finished = [run for run in acceptance.runs if run.status == OK]
    silent = [run for run in finished if not run.health and run.traits.get("device") != CPU.name]
    if not acceptance.health and any(run.health for run in finished):
        return [f"The devices' health is unknown: no driver told of {', '.join(never_told(finished))}."]
    if not acceptance.health:
        return ["The devices' health is unknown: no run recorded it."] if silent else []
    said = []
    if unknown := _hosts(silent) - _hosts(run for run in finished if run.health):
        said.append(f"Health is unknown, since their runs did not record it: {compress(unknown)}")
    if finished and (lacking := never_told(finished)):
        said.append(f"Health was judged without what no device told: {', '.join(lacking)}.")
    return said


def node_lines(acceptance: Acceptance) -> list[str]:
    """Lists the nodes by their verdicts. The failing ones come last, for a script to take."""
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
    nodes = counted(len(_hosts(ran)), "node")
    return f"{counted(counts.total(), 'check')} of {counted(len(ran), 'run')} on {nodes}: {tally}."


def _other_findings(acceptance: Acceptance) -> list[Section]:
    """Returns, for each check, the findings that no node's block holds."""
    in_blocks = {diagnosis.host for diagnosis in diagnose_acceptance(acceptance)[:MOST_BLOCKS]}
    sections = []
    for outcome, label in zip(acceptance.outcomes, check_labels(acceptance), strict=True):
        rest = [finding for finding in outcome.findings if not _is_in_blocks(finding, in_blocks)]
        if sentences := lines(replace(outcome, findings=rest)):
            if len(sentences) > _MOST_LINES:
                sentences[_MOST_LINES:] = [f"and {len(sentences) - _MOST_LINES:,} more, which --json lists."]
            sections.append(Section(label, sentences, verdict=Badge(overall(rest))))
    return sections


def _is_in_blocks(finding: Finding, hosts: set[str]) -> bool:
    is_about_a_run = finding.run is not None and finding.run.status != UNTESTED
    return is_about_a_run and bool(finding.blamed) and hosts.issuperset(finding.blamed)


def as_sections(acceptance: Acceptance) -> list[Section]:
    """Returns what `check` prints. The verdict comes last, where the eye is when the command ends."""
    return [
        Section(tables=[summary(acceptance)]),
        *node_sections(diagnose_acceptance(acceptance)),
        *_other_findings(acceptance),
        Section(findings=[*remarks(acceptance), *health_remarks(acceptance)]),
        Section(findings=[extent(acceptance), *node_lines(acceptance)], verdict=Badge(acceptance.verdict)),
    ]


def acceptance_document(acceptance: Acceptance) -> Document:
    """Returns the page that is signed. Its appendix begins with each node's block, and the report adds to that."""
    diagnoses = diagnose_acceptance(acceptance)
    systems = listed(run.traits["system"] for run in acceptance.runs)
    contract = acceptance.contract
    facts = [*_dates(acceptance.runs), f"The contract is {printable(contract.path.name)}, SHA-256 {contract.digest}."]
    notes = [*remarks(acceptance), *health_remarks(acceptance)]
    failing = [diagnosis for diagnosis in diagnoses if diagnosis.fails and not diagnosis.was_held_up]
    if partners := [diagnosis.host for diagnosis in diagnoses if diagnosis.was_held_up]:
        notes.insert(0, f"These failed only for a partner's fault, so test them again: {compress(partners)}")
    if others := [diagnosis.host for diagnosis in diagnoses if not diagnosis.fails]:
        notes.insert(0, f"These stand out and fail no check, as the appendix shows: {compress(others)}")
    first_page = [
        Section("Nodes to return", tables=[overview(failing, "What failed")], anchor="return"),
        Section("Checks", [extent(acceptance)], [summary(acceptance)], notes=notes, anchor="contract"),
        Section(signatures=["For the buyer", "For the vendor"]),
    ]
    appendix = [
        blocks_section(diagnoses),
        Section("Other findings", sections=_other_findings(acceptance), anchor="findings"),
    ]
    title = f"Acceptance of {systems}" if systems else "Acceptance"
    return Document(title, _lead(acceptance), first_page, appendix, Badge(acceptance.verdict), " ".join(facts))


def _dates(runs: Sequence[StoredRun]) -> list[str]:
    days = sorted({f"{run.date:%Y-%m-%d}" for run in runs if run.date and run.status != UNTESTED})
    if not days:
        return []
    return [f"Tested on {days[0]} (UTC)." if len(days) == 1 else f"Tested from {days[0]} to {days[-1]} (UTC)."]


def _lead(acceptance: Acceptance) -> list[str]:
    """Says in a few sentences which nodes keep the machine from being accepted."""
    untested = acceptance.untested_nodes
    failing, undecided = acceptance.failing_nodes - untested, acceptance.undecided_nodes
    count = len(_hosts(acceptance.runs) | untested)
    if acceptance.verdict == PASSED:
        return [f"Every check passed, on {counted(count, 'node')}."]
    lead = []
    for hosts, words in ((failing, "failed"), (untested, "went untested"), (undecided, "cannot be judged yet")):
        if hosts:
            lead.append(f"{len(hosts):,} of {counted(count, 'node')} {words}: {compress(hosts)}.")
    if not failing and not untested:
        troubled = [outcome for outcome in acceptance.outcomes if outcome.verdict == acceptance.verdict]
        lead.append(f"No node is known to be at fault. {lines(troubled[0])[0]}")
    return lead


def _check_record(outcome: Outcome) -> dict[str, Any]:
    rule = outcome.rule
    return {
        "check": outcome.title,
        "verdict": outcome.verdict,
        **{name: getattr(rule, name, None) for name in ("benchmark", "metric", "at_least", "at_most", "within")},
        "where": dict(rule.where) if rule else {},
        "figures": len(outcome.judged),
        "worst": outcome.worst and _worst_record(outcome.worst),
        "close_nodes": compress(_close_nodes([outcome])),
        "findings": [finding.record() for finding in outcome.findings],
        "name": (rule and rule.name) or None,
        "unit": outcome.metric and outcome.metric.unit,
    }


def _worst_record(worst: Judged) -> dict[str, Any]:
    return {
        "hosts": compress(worst.reading.hosts),
        "device": worst.reading.device or None,
        "value": worst.reading.value,
        "bound": worst.bound.value,
        "median": worst.bound.median,
        "margin": worst.margin,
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
        "contract_digest": acceptance.contract.digest,
        "health_unknown": health_remarks(acceptance),
        "diagnoses": diagnosis_records(diagnose_acceptance(acceptance)),
    }


def test_cases(acceptance: Acceptance) -> list[TestCase]:
    """Returns a case for each check, and then one for each node."""
    cases = []
    for outcome, (*_, value, margin, place) in zip(acceptance.outcomes, summary(acceptance).rows, strict=True):
        figure = f"{value} (margin {margin})" if margin else value
        output = f"The worst is {figure}, on {place}." if value else ""
        cases.append(TestCase(outcome.title, outcome.findings, lines(outcome), output))
    return cases + _node_cases(acceptance)


def _node_cases(acceptance: Acceptance) -> list[TestCase]:
    by_host: dict[str, list[Finding]] = {host: [] for host in _hosts(acceptance.runs)}
    for outcome, label in zip(acceptance.outcomes, check_labels(acceptance), strict=True):
        for finding in outcome.findings:
            hosts = finding.blamed if finding.verdict == FAILED else finding.hosts
            for host in hosts:
                by_host.setdefault(host, []).append(finding._replace(subject=label, hosts=(host,)))
    diagnoses = {diagnosis.host: diagnosis for diagnosis in diagnose_acceptance(acceptance)}
    cases = []
    for host, findings in sorted(by_host.items()):
        text, output = [finding_line(finding) for finding in across_devices(findings)], ""
        if diagnosis := diagnoses.get(host):
            text += map(cause_line, across_devices(diagnosis.causes))
            output = "\n".join([*node_section(diagnosis).findings, *diagnosis.commands])
        cases.append(TestCase(host, findings, text, output, group="nodes"))
    return cases
