"""How a run ended, from its ranks' records, its job's marker and its error log."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any, Sequence

from perjoule.core.run_folder import CANCELLED, COMPILED, DIVERGED, FAILED, OK, OOM, SAYS_DISK_FULL, TIMEOUT
from perjoule.core.secrets import mask_message
from perjoule.results.energy import ranges

_SLURM_STATES = {"CANCELLED": CANCELLED, "PREEMPTED": CANCELLED, "TIMEOUT": TIMEOUT, "DEADLINE": TIMEOUT}
_LOG_TAIL_BYTES = 2**16
_COMPLAINT = r"^(?:perjoule: (?!rank )|FATAL:|srun: error: |\w*Error: |.*(?:execve\(\)|not found|No such file)).*"


def log_tail(path: Path, start: int = 0) -> str:
    """Returns the end of what a log holds from byte `start` on. It may be quoted, so secrets are masked."""
    return mask_message(unmasked_tail(path, start))


def unmasked_tail(path: Path, start: int = 0) -> str:
    """Returns a log's end for a watcher that quotes nothing, since masking would take time from the job."""
    try:
        with path.open("rb") as stream:
            stream.seek(max(start, path.stat().st_size - _LOG_TAIL_BYTES))
            return stream.read().decode(errors="replace")
    except OSError:
        return ""


def run_status(records: Sequence[dict[str, Any]], ranks: int, marker: str, log: str) -> tuple[str, str | None]:
    """Returns the status and its reason. When one rank fails the others fail after it, so causes come first."""
    statuses = {record["status"] for record in records}
    if len(records) == ranks and statuses in ({OK}, {COMPILED}):
        return statuses.pop(), None

    def earliest(*wanted: str) -> tuple[str, str] | None:
        matching = [record for record in records if record["status"] in wanted]
        first = min(matching, key=lambda record: record["ended_at"], default=None)
        if first is None:
            return None
        return first["status"], (f"rank {first['rank']}: " if ranks > 1 else "") + first["reason"]

    kind, _, detail = marker.strip().partition(" ")
    if kind == "disk-full" or (detail != "0" and SAYS_DISK_FULL.search(log)):
        return FAILED, "the disk was full. Free some space; then `perjoule run --resume` repeats the job."
    own = earliest(OOM, DIVERGED, TIMEOUT)
    if own:
        return own
    if kind == "timeout":
        return TIMEOUT, "the job was ended at its time limit. If no rank hung, raise timelimit."
    if kind == "refused":
        return FAILED, f"the job was not started: {detail}"
    if re.search(r"oom[-_]kill|Out Of Memory", log) or detail == "OUT_OF_MEMORY":
        return OOM, "Slurm ended the job for its memory. Lower batch_size, or ask for more memory."
    if "DUE TO TIME LIMIT" in log or _SLURM_STATES.get(detail) == TIMEOUT:
        return TIMEOUT, "Slurm ended the job at its time limit. Raise timelimit."
    if "DUE TO NODE FAILURE" in log or detail == "NODE_FAIL":
        return FAILED, "Slurm ended the job because a node failed. `sinfo -R` says which, and why."
    if kind == "slurm" and detail not in _SLURM_STATES:
        return FAILED, f"the job ended without a word, and Slurm's state for it is {detail}"
    if kind in ("signal", "slurm") or re.search(r"JOB \d+ ON \S+ CANCELLED", log):
        return CANCELLED, "the job was cancelled"

    silent = sorted(set(range(ranks)) - {record["rank"] for record in records})
    if not silent:
        return earliest(FAILED) or earliest(CANCELLED) or (FAILED, "the ranks' records disagree")
    failure = earliest(FAILED)
    if failure and not re.search("Connection (closed|reset)|Broken pipe|DistNetworkError", failure[1]):
        return failure
    reason = f"rank {ranges(silent)} ended without a record" + (f" (exit code {detail})" if detail else "")
    said = re.findall(_COMPLAINT, log, re.MULTILINE)
    return FAILED, f"{reason}: {said[0]}" if said else reason
