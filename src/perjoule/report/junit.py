"""Verdicts as JUnit XML, for a CI server."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from perjoule.analysis.description import printable
from perjoule.analysis.findings import FAILED, UNDECIDED, Finding, overall
from perjoule.core.files import check_replaceable, write_text

_DECLARATION = '<?xml version="1.0" encoding="UTF-8"?>\n'


class TestCase(NamedTuple):
    name: str
    findings: list[Finding]
    lines: list[str]  # the findings in words
    output: str = ""
    group: str = ""  # under which a CI server lists it, if not the command's own


def check_junit_path(path: Path, command: str) -> None:
    beginning = f'{_DECLARATION}<testsuites name="perjoule {command}"'
    check_replaceable(path, beginning.encode(), f"from an earlier {command}")


def write_junit(path: Path, command: str, title: str, cases: Sequence[TestCase], remarks: Sequence[str]) -> None:
    """Writes an undecided case as an error, since a CI server shows a skipped one as green."""
    counts = Counter(overall(case.findings) for case in cases)
    totals = {"tests": str(len(cases)), "failures": str(counts[FAILED]), "errors": str(counts[UNDECIDED])}
    root = ElementTree.Element("testsuites", {"name": f"perjoule {command}", **totals})
    suite = ElementTree.SubElement(root, "testsuite", {"name": printable(title), **totals})
    for case in cases:
        classname = f"perjoule.{command}.{case.group}".rstrip(".")
        element = ElementTree.SubElement(suite, "testcase", classname=classname, name=case.name)
        if case.findings:
            verdict = overall(case.findings)
            tag = "failure" if verdict == FAILED else "error"
            ElementTree.SubElement(element, tag, type=verdict, message=case.lines[0]).text = "\n".join(case.lines)
        if case.output:
            ElementTree.SubElement(element, "system-out").text = case.output
    ElementTree.SubElement(suite, "system-out").text = "\n".join(remarks)
    ElementTree.indent(root)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_text(path, f"{_DECLARATION}{ElementTree.tostring(root, encoding='unicode')}\n")
