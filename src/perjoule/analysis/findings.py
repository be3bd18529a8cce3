"""What keeps a verdict from passing, and the exit code that follows. docs/reference/verdicts.md lists the codes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from perjoule.analysis.description import printable
from perjoule.analysis.run import StoredRun
from perjoule.core.errors import InputError
from perjoule.core.hostlist import compress

PASSED, FAILED, UNDECIDED = "passed", "failed", "undecided"


class Finding(NamedTuple):
    code: str
    verdict: str
    reason: str
    subject: str = ""  # the figure or the setting that it is about
    hosts: tuple[str, ...] = ()
    device: str = ""
    value: float | None = None
    margin: float | None = None
    run: StoredRun | None = None
    blamed: tuple[str, ...] = ()  # those of the hosts that are at fault
    cleared: tuple[str, ...] = ()  # those that passed with other partners
    metric: str = ""  # the key of the figure that it is about

    def __str__(self) -> str:
        place = f"{compress(self.hosts)} {self.device}".strip()
        where = ", on ".join(filter(None, (self.subject, place)))
        return printable(": ".join(filter(None, (where, self.reason.rstrip(". ")))) + ".")

    def record(self) -> dict[str, Any]:
        """Returns it as JSON holds it."""
        return {
            "code": self.code,
            "verdict": self.verdict,
            "subject": self.subject or None,
            "hosts": compress(self.hosts),
            "device": self.device or None,
            "value": self.value,
            "margin": self.margin,
            "reason": self.reason,
            "folder": self.run and str(self.run.folder),
        }


class Gate(NamedTuple):
    """The result of --fail-below."""

    bar: float
    findings: list[Finding]

    @property
    def verdict(self) -> str:
        return overall(self.findings)

    def sentences(self, verdict: str) -> list[str]:
        return [str(finding) for finding in self.findings if finding.verdict == verdict]

    def record(self) -> dict[str, Any]:
        """Returns it as JSON holds it."""
        return {
            "verdict": self.verdict,
            "bar": self.bar,
            "failures": self.sentences(FAILED),
            "undecided": self.sentences(UNDECIDED),
            "findings": [finding.record() for finding in self.findings],
        }


def check_bar(bar: float | None) -> None:
    if bar is not None and not 0 < bar <= 10:
        raise InputError(f"--fail-below is {bar:g}. Give a ratio up to 10, such as 0.95.")


def overall(findings: Iterable[Finding]) -> str:
    """Returns the verdict. A failure outranks what is undecided."""
    return max((finding.verdict for finding in findings), key=(PASSED, UNDECIDED, FAILED).index, default=PASSED)


def exit_code(findings: Sequence[Finding], question: str) -> int:
    """Returns 0 or 1. What is undecided ends as bad input does, with its first reason and exit code 2."""
    verdict = overall(findings)
    if verdict == UNDECIDED:
        raise InputError(f"{question} cannot be decided. {findings[0]}")
    return int(verdict == FAILED)


def merged(findings: Iterable[Finding]) -> list[Finding]:
    """Joins the findings that say the same of different nodes."""
    alike = defaultdict(list)
    for finding in findings:
        alike[finding.code, finding.subject, finding.reason].append(finding)
    joined = []
    for group in alike.values():
        hosts: list[str] = []
        blamed: list[str] = []
        for finding in group:
            hosts += finding.hosts
            blamed += finding.blamed
        joined.append(group[0]._replace(hosts=tuple(dict.fromkeys(hosts)), blamed=tuple(dict.fromkeys(blamed))))
    return joined
