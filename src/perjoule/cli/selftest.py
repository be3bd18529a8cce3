"""What `perjoule run selftest` prints."""

from __future__ import annotations

from pathlib import Path

from perjoule.selftest.report import SelftestReport
from perjoule.suite.jube_files import job_folders


def print_outcome(run: Path, csv: Path) -> bool:
    """Print each job's verdicts, and return whether no check failed."""
    reports = [SelftestReport(folder) for folder in job_folders(run)]
    for report in reports:
        print(*report.lines(), f"Report: {report.path}", sep="\n")
    print(f"Table: {csv}")
    return all(report.passed for report in reports)
