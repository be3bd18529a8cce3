"""What `perjoule run --dry-run` prints."""

from __future__ import annotations

from perjoule.core.secrets import mask, secrets_in
from perjoule.suite.plan import Planned

FIRST_WORDS = "----- script of job"


def show(planned: list[Planned]) -> None:
    """Prints the jobs' scripts and a line for each job, with secrets masked."""
    secrets = secrets_in([entry.job.parameters for entry in planned])
    # The jobs of --each-node that share a setting differ only in their nodes, so the first stands for all.
    firsts = {entry.record.get("workpackage", entry.number): entry for entry in reversed(planned)}
    for entry in sorted(firsts.values(), key=lambda entry: entry.number):
        print(f"{FIRST_WORDS} {entry.number} -----\n{mask(entry.script, secrets)}")
        if entry.trial_script:
            print(f"----- script of its trials -----\n{mask(entry.trial_script, secrets)}")
    for entry in planned:
        print(f"job {entry.number}: {mask(entry.summary, secrets)}", *entry.job.warnings, sep="\n  warning: ")
    hours = sum(entry.job.count("nodes") * (entry.record["seconds"] or 0) for entry in planned) / 3600
    print(f"{len(planned)} job(s){f', at most {hours:g} node-hours' if hours else ''}. Nothing was submitted.")
