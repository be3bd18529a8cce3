"""What an interrupted `perjoule run` says, for a benchmark and for a suite."""

from __future__ import annotations

import shlex
import sys
from pathlib import Path

from perjoule.suite import slurm
from perjoule.suite.jube_files import job_folders


def print_how_to_go_on(resumed: Path, run: Path | None, remark: str = "") -> None:
    """Prints the commands that go on with the folder `resumed`, and that cancel the jobs of the run at hand."""
    queued = slurm.queued_jobs(job_folders(run)) if run else {}
    print(f"\nperjoule: interrupted.{' The jobs go on in Slurm.' if queued else ''}", file=sys.stderr)
    if remark:
        print(f"  {remark}", file=sys.stderr)
    print(f"  resume:  perjoule run --resume {shlex.quote(str(resumed))}", file=sys.stderr)
    for options, jobs in queued.items():
        print(f"  cancel:  {shlex.join(['scancel', *options, *jobs])}", file=sys.stderr)
