"""Where a run took place, also when no rank left a record, and whether its nodes were tested at all."""

from __future__ import annotations

from typing import Any, Sequence

from perjoule.core.hostlist import compress, expand
from perjoule.core.run_folder import FAILED, UNTESTED, RunFolder


def allocated(folder: RunFolder) -> list[str]:
    return expand(folder.nodelist.read_text()) if folder.nodelist.exists() else []


def hosts_of(folder: RunFolder, job: dict[str, Any], records: Sequence[dict[str, Any]], status: str) -> list[str]:
    """Returns a run's nodes. One that only fills up the group has a group of its own, and is not untested by this."""
    group = job.get("group")
    if group:
        return [host for host in group["hosts"] if status != UNTESTED or host not in group["borrowed"]]
    named = list(dict.fromkeys(record["host"] for record in records))
    return named if records and len(records) == records[0]["world"] else allocated(folder) or named


def forgotten(folder: RunFolder) -> bool:
    """Whether Slurm lost the job before it began, as when its controller restarts without its state."""
    if not folder.ending.exists() or folder.ending.read_text().strip() != "slurm UNKNOWN":
        return False
    return not (folder.nodelist.exists() or folder.queue.exists() or folder.rank_files())


def never_ran(folder: RunFolder) -> str | None:
    """Returns why a job that has ended did not begin on its nodes, if it is not their own failure."""
    kind, _, detail = (folder.ending.read_text().strip() if folder.ending.exists() else "").partition(" ")
    if kind == UNTESTED:
        return detail
    if kind == "refused":
        return f"the job was not started: {detail}"
    if (kind, detail) == ("slurm", "CANCELLED") and not folder.nodelist.exists():
        return "the job was cancelled before it started"
    if forgotten(folder):
        return "Slurm forgot the job before it started"
    return None


def group_status(folder: RunFolder, job: dict[str, Any]) -> tuple[str, str] | None:
    """Returns the status and reason that replace the ranks', where the job did not run on the nodes it should."""
    if "group" not in job:
        return (FAILED, f"{never_ran(folder)}. `perjoule run --resume` repeats it.") if forgotten(folder) else None
    given, asked = allocated(folder), job["group"]["hosts"]
    if given and set(given) != set(asked):
        return FAILED, f"the job asked for {compress(asked)} and got {compress(given)}. Check the submit command."
    reason = never_ran(folder)
    return (UNTESTED, reason) if reason else None
