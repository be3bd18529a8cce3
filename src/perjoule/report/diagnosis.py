"""One block for each node that fails or stands out, for `check`, `history` and the page."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from perjoule.analysis import causes
from perjoule.analysis.findings import FAILED, UNDECIDED, Finding
from perjoule.analysis.run import DeviceHealth
from perjoule.analysis.symptoms import HELD_UP, STRAGGLER, UNKNOWN, Diagnosis
from perjoule.core.hostlist import compress
from perjoule.core.study_record import Cell, Table
from perjoule.energy.health import CLOCK
from perjoule.report.document import BAD, BOXED, UNSURE, Badge, Section
from perjoule.report.wording import listed

MOST_BLOCKS, _MOST_ON_A_PAGE = 20, 100
_TOPICS = {"run_failed": "A run did not finish", STRAGGLER: "Holds others up"}  # of findings without a metric
CAUSE_NAMES = {
    causes.COOLING: "cooling",
    causes.POWER_SUPPLY: "the power supply",
    causes.POWER_LIMIT: "a lower power limit",
    causes.SET_CLOCKS: "set clocks",
    causes.NARROW_LINK: "a narrow link",
    causes.MEMORY_ERRORS: "memory errors",
    causes.LOST_GPU: "a GPU off the bus",
    causes.SOFTWARE: "another driver or firmware",
    causes.SLOW_HOST: "a slow host",
    causes.SLOW_NETWORK: "the network",
    HELD_UP: "its partner",
    UNKNOWN: "the evidence does not say",
}
_MEASURED_NUMBER = re.compile(r"(?<!Xid )\b\d[\d,.]*")
_IDENTITY_WORDS = {"serial": "serial number", "pci_address": "PCI address", "firmware": "firmware", "driver": "driver"}


def is_telling(margin: float, value: float) -> bool:
    """Whether a margin means something as a percentage. That of a bound of 0 is the figure itself."""
    return margin > -1 and abs(margin) != abs(value)


def breach_text(finding: Finding) -> str:
    """Writes a finding's reason, after its figure and its margin if it has those."""
    reason = finding.reason.rstrip(". ")
    if finding.margin is None or finding.value is None:
        return reason
    if not is_telling(finding.margin, finding.value):
        return f"{finding.value:,.6g} is {reason}"
    return f"{finding.value:,.6g} (margin {finding.margin:+.2%}) is {reason}"


def across_devices(findings: Iterable[Finding]) -> list[Finding]:
    """Joins the findings that say the same of several devices of one node, apart from the figures."""
    findings = list(findings)
    alike = defaultdict(list)
    for finding in findings:
        wording = _MEASURED_NUMBER.sub("", finding.reason)
        alike[finding.code, finding.verdict, finding.subject, finding.hosts, wording].append(finding)
    joined = {}
    for group in alike.values():
        devices = list(dict.fromkeys(finding.device for finding in group))
        if len(devices) > 1 and all(devices):
            joined.update(dict.fromkeys(map(id, group), _worst_for_all(group, devices)))
    shown = [joined.get(id(finding), finding) for finding in findings]
    return list({id(finding): finding for finding in shown}.values())


def _worst_for_all(group: Sequence[Finding], devices: list[str]) -> Finding:
    worst, *others = sorted(group, key=lambda finding: (finding.margin or 0, _clock(finding)))
    reason = worst.reason.rstrip(". ")
    if any((other.value, other.reason) != (worst.value, worst.reason) for other in others):
        values = sorted(other.value for other in others if other.value is not None)
        span = " to ".join(dict.fromkeys(f"{value:,.6g}" for value in values[:1] + values[-1:]))
        reason += f" ({worst.device}; the others have {span})" if span else f" (the figures are {worst.device}'s)"
    devices.sort(key=lambda device: (len(device), device))
    kind = devices[0].partition(" ")[0]
    if all(device.startswith(f"{kind} ") for device in devices):
        return worst._replace(reason=reason, device=f"{kind}s " + ", ".join(name[len(kind) + 1 :] for name in devices))
    return worst._replace(reason=reason, device=", ".join(devices))


def _clock(finding: Finding) -> float:
    """Returns the clock of a finding's GPU, which tells the worst where there is no margin."""
    if not finding.run:
        return 0
    for gpu in finding.run.health:
        if gpu.device == finding.device and gpu.host in finding.hosts:
            return gpu.metrics.get(CLOCK.key, 0)
    return 0


def finding_line(finding: Finding) -> str:
    """Writes a finding for its node's block, which has said the node's name."""
    place = finding.device or (f"with {compress(finding.hosts)}" if len(finding.hosts) > 1 else "")
    text = breach_text(finding)
    if finding.verdict == UNDECIDED:
        text += " (undecided)"
    about = ", ".join(filter(None, (finding.subject, place)))
    return f"{about}: {text}." if about else f"{text[:1].upper()}{text[1:]}."


def cause_line(cause: Finding) -> str:
    evidence = f"{cause.reason[:1].upper()}{cause.reason[1:]}."
    if cause.code == UNKNOWN:
        about = " on ".join(filter(None, (cause.subject, cause.device)))
        return f"The evidence does not say why{f' ({about})' if about else ''}. {evidence}"
    place = f", on {cause.device}" if cause.device else ""
    return f"Likely cause{place}: {CAUSE_NAMES[cause.code]}. {evidence}"


def causes_in_brief(diagnosis: Diagnosis) -> str:
    return "; ".join(dict.fromkeys(CAUSE_NAMES[cause.code] for cause in diagnosis.causes))


def _identity_line(gpu: DeviceHealth) -> str:
    facts = [f"{words} {gpu.identity[name]}" for name, words in _IDENTITY_WORDS.items() if name in gpu.identity]
    return f"{gpu.device}: {', '.join([gpu.identity.get('model', 'unknown model'), *facts])}."


def node_text(diagnosis: Diagnosis) -> list[str]:
    """Returns a node's findings and then its causes, as sentences."""
    findings, likely = across_devices(diagnosis.findings), across_devices(diagnosis.causes)
    return list(dict.fromkeys([*map(finding_line, findings), *map(cause_line, likely)]))


def node_section(diagnosis: Diagnosis) -> Section:
    identities = [_identity_line(gpu) for _, gpu in sorted(diagnosis.gpus.items())]
    repeat = "To repeat the test:" if diagnosis.commands else "To repeat the test, start your program again."
    lines = [*node_text(diagnosis), *identities, repeat]
    verdict = Badge(FAILED) if diagnosis.fails else Badge("stands out", UNSURE)
    return Section(diagnosis.host, lines, verdict=verdict, commands=diagnosis.commands, look=BOXED)


def node_sections(diagnoses: Sequence[Diagnosis], most: int = MOST_BLOCKS) -> list[Section]:
    """Returns a block for each of the first nodes, and names the others by their causes."""
    sections = [node_section(diagnosis) for diagnosis in diagnoses[:most]]
    hosts_by_causes: dict[str, list[str]] = {}
    for diagnosis in diagnoses[most:]:
        hosts_by_causes.setdefault(causes_in_brief(diagnosis), []).append(diagnosis.host)
    if hosts_by_causes:
        lines = [f"{compress(hosts)}: {brief}." for brief, hosts in hosts_by_causes.items()]
        sections.append(Section(f"{len(diagnoses) - most:,} more, which --json has in full", lines))
    return sections


def blocks_section(diagnoses: Sequence[Diagnosis]) -> Section:
    return Section("Findings by node", sections=node_sections(diagnoses, _MOST_ON_A_PAGE), anchor="diagnosis")


def overview(diagnoses: Sequence[Diagnosis], heading: str) -> Table:
    """Returns a row for each node. `heading` is that of the column of its findings."""
    rows: list[list[Cell]] = []
    for diagnosis in diagnoses:
        findings = [finding for finding in diagnosis.findings if diagnosis.host in finding.blamed] or diagnosis.findings
        topics = listed(map(_topic, findings), 3, "; ")
        gpus = listed(map(_gpu_in_brief, diagnosis.gpus.values()), 2)
        node = Badge(diagnosis.host, BAD if diagnosis.fails else UNSURE)
        rows.append([node, gpus or None, topics or "Health", causes_in_brief(diagnosis)])
    return Table("", ["Node", "Device", heading, "Likely cause"], rows)


def _topic(finding: Finding) -> str:
    return finding.subject or _TOPICS.get(finding.code, "Health check")


def overview_section(diagnoses: Sequence[Diagnosis]) -> Section:
    """Returns the nodes whose cause is known, for a first page."""
    explained = [diagnosis for diagnosis in diagnoses if diagnosis.has_cause]
    section = Section("Nodes to look at", tables=[overview(explained[:MOST_BLOCKS], "What stands out")])
    if len(explained) > MOST_BLOCKS:
        section.notes.append(f"The appendix has {len(explained) - MOST_BLOCKS:,} more.")
    return section


def _gpu_in_brief(gpu: DeviceHealth) -> str:
    return f"{gpu.device} (serial {gpu.identity['serial']})" if "serial" in gpu.identity else gpu.device


def diagnosis_records(diagnoses: Sequence[Diagnosis]) -> list[dict[str, Any]]:
    return [_record(diagnosis) for diagnosis in diagnoses]


def _record(diagnosis: Diagnosis) -> dict[str, Any]:
    devices = [{"device": gpu.device, **gpu.identity, "metrics": gpu.metrics} for gpu in diagnosis.gpus.values()]
    return {
        "host": diagnosis.host,
        "fails": diagnosis.fails,
        "findings": [finding.record() for finding in diagnosis.findings],
        "causes": [{"code": c.code, "device": c.device or None, "evidence": c.reason} for c in diagnosis.causes],
        "devices": devices,
        "repeat": diagnosis.commands,
    }
