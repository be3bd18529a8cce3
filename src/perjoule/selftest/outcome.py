"""What a trial left in its folder, and what a check makes of that."""

from __future__ import annotations

import signal
from pathlib import Path
from typing import Any, NamedTuple

from perjoule.core.errors import InputError
from perjoule.core.files import read_record
from perjoule.core.run_folder import OK, RunFolder
from perjoule.results.combine import combine_run
from perjoule.results.status import log_tail, run_status
from perjoule.selftest.declaration import TRAINING, SelftestTrial, exit_file, log_file, skip_file

PASSED, FAILED, SKIPPED = "PASS", "FAIL", "SKIP"
NOT_RUN, NOT_TRIED, CRASHED = "not run", "not tried", "crashed"  # statuses of a trial, beside those of a run


class CheckResult(NamedTuple):
    word: str
    measured: str
    remedy: str = ""


def judged(good: bool, measured: str, remedy: str) -> CheckResult:
    return CheckResult(PASSED, measured) if good else CheckResult(FAILED, measured, remedy)


class TrialOutcome(NamedTuple):
    trial: SelftestTrial
    folder: Path
    status: str
    reason: str | None
    records: list[dict[str, Any]]  # by rank
    result: dict[str, Any]  # of a training

    @property
    def losses(self) -> list[float]:
        return self.records[0].get("losses", []) if self.records else []

    def logs(self) -> dict[int, str]:
        return {rank: log_tail(log_file(self.folder, rank)).strip() for rank in range(self.trial.runners)}


def read_outcome(trial: SelftestTrial, job: Path) -> TrialOutcome:
    """Read what a trial left in the job's folder."""
    folder = RunFolder(trial.folder(job))
    outcome = TrialOutcome(trial, folder.path, NOT_RUN, None, [], {})
    if skip_file(folder.path).exists():
        return outcome._replace(status=NOT_TRIED, reason=skip_file(folder.path).read_text())
    if not log_file(folder.path, 0).exists():
        return outcome
    try:
        records = [read_record(path, "rank") for path in folder.rank_files()]
        outcome = outcome._replace(records=records)
        if trial.kind == TRAINING and records:
            result = combine_run(folder, folder.path / "combined_energy.csv")
            outcome = outcome._replace(result=result, status=result["status"], reason=result["reason"])
        else:
            status, reason = run_status(records, trial.ranks, "", "")
            outcome = outcome._replace(status=status, reason=reason)
    except InputError as error:
        return outcome._replace(status=CRASHED, reason=str(error))
    return outcome if outcome.status == OK else _with_crash(outcome)


def _with_crash(outcome: TrialOutcome) -> TrialOutcome:
    """Name the rank that died without a record, if there is one.

    It is the cause of the others' errors, unless it was ended because of them.
    """
    recorded = {record["rank"] for record in outcome.records}
    for rank, log in outcome.logs().items():
        path = exit_file(outcome.folder, rank)
        text = path.read_text().strip() if path.exists() else ""
        code = int(text) if text.lstrip("-").isdecimal() else None
        ended = code in (None, -signal.SIGTERM, -signal.SIGKILL)
        if rank not in recorded and not (ended and recorded):
            reason = f"rank {rank} left no record ({_how_it_ended(code)})."
            if ended:
                reason += " It hung until trial_limit, or the job was ended or ran out of memory."
            if log:
                reason += f" Its last line: {log.splitlines()[-1][:300]}"
            return outcome._replace(status=CRASHED, reason=reason)
    return outcome


def _how_it_ended(code: int | None) -> str | None:
    if code is None:
        return "never ended"
    return f"exit code {code}" if code >= 0 else signal.strsignal(-code)
