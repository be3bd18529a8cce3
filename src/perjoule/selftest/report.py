"""The verdicts of a finished job, and the one file that holds all that a bug report needs."""

from __future__ import annotations

import json
import shlex
from collections import Counter
from typing import Any

from perjoule.core import run_folder
from perjoule.core.files import read_record, write_record, write_text
from perjoule.core.run_folder import OK, OOM, RunFolder
from perjoule.core.secrets import mask
from perjoule.results.status import log_tail
from perjoule.selftest import energy_checks, training_checks
from perjoule.selftest.declaration import TRAINING, Check, SelftestPlan
from perjoule.selftest.outcome import (
    FAILED,
    NOT_RUN,
    NOT_TRIED,
    PASSED,
    SKIPPED,
    CheckResult,
    TrialOutcome,
    read_outcome,
)
from perjoule.selftest.runner import flags

_JUDGES: dict[str, Any] = {
    "same_losses": training_checks.same_losses,
    "real_run": training_checks.real_run,
    "memory": training_checks.memory,
    "fast_path": training_checks.fast_path,
    "own_device": energy_checks.own_device,
    "own_sensor": energy_checks.own_sensor,
    "counter": energy_checks.counter,
    "measured_energy": energy_checks.measured_energy,
    "collector": energy_checks.collector,
}
_LOG_LINES = 30


class SelftestReport:
    def __init__(self, folder: RunFolder) -> None:
        self._folder, self._job = folder, read_record(folder.job, "job")
        self.path = folder.path / run_folder.SELFTEST_REPORT
        plan = SelftestPlan.of(self._job)
        self._outcomes = {trial.name: read_outcome(trial, folder.path) for trial in plan.trials}
        self._ending = folder.ending.read_text().strip() if folder.ending.exists() else "unknown"
        self._errors = log_tail(folder.path / self._job["error_log"]).strip().splitlines()
        self.verdicts = {**self._whole_job(), **{check.name: self._verdict(check) for check in plan.checks}}
        self.counts = Counter(verdict.word for verdict in self.verdicts.values())

    @property
    def passed(self) -> bool:
        return not self.counts[FAILED]

    def _whole_job(self) -> dict[str, CheckResult]:
        started = sum(outcome.status != NOT_RUN for outcome in self._outcomes.values())
        measured = f"{started} of {len(self._outcomes)} trials ran on {self._job['world']} rank(s)"
        if self._ending not in ("exit 0", "timeout"):
            said = f" ({self._errors[-1][:300]})" if self._errors else ""
            remedy = "Check the site file, the image and the launcher, by the job's log in the report."
            return {"job": CheckResult(FAILED, f"{measured}, and the job ended with `{self._ending}`{said}", remedy)}
        if started < len(self._outcomes) or self._ending == "timeout":
            return {"job": CheckResult(FAILED, measured, "Raise timelimit, or choose fewer `checks` or `workloads`.")}
        return {"job": CheckResult(PASSED, measured)}

    def _verdict(self, check: Check) -> CheckResult:
        if not check.judge:
            return CheckResult(SKIPPED, "", check.why_not)
        outcomes = [self._outcomes[name] for name in check.trials]
        for outcome in outcomes:
            name = outcome.trial.name
            if outcome.status == NOT_RUN:
                return CheckResult(SKIPPED, "", f"the job ended before the trial {name}.")
            if outcome.status == NOT_TRIED:
                return CheckResult(SKIPPED, "", f"{outcome.reason}.")
            if why := training_checks.too_large(outcome):
                return CheckResult(SKIPPED, "", why)
            if outcome.status != OK:
                excused = check.judge == "fast_path" and training_checks.cannot_compare(*outcomes[:2])
                return CheckResult(
                    SKIPPED if excused else FAILED, f"the trial {name}: {outcome.status}", _remedy(outcome)
                )
        return _JUDGES[check.judge](*outcomes, **(check.options or {}))

    def lines(self) -> list[str]:
        """Return the heading, a line for each check, and the totals."""
        width = max(map(len, self.verdicts))
        checks = []
        for name, verdict in self.verdicts.items():
            text = ". ".join(filter(None, (verdict.measured, _sentence(verdict.remedy))))
            checks.append(f"{verdict.word}  {name:{width}}  {text}")
        totals = f"{self.counts[PASSED]} passed, {self.counts[FAILED]} failed, {self.counts[SKIPPED]} skipped."
        return [self._heading(), *(" ".join(line.splitlines()) for line in checks), totals]

    def _records(self) -> list[dict[str, Any]]:
        """Return the ranks' records of the trials on the device under test."""
        device = self._job["spec"]["device"]
        records = []
        for outcome in self._outcomes.values():
            if outcome.trial.spec["device"] == device:
                records += outcome.records
        return records

    def _heading(self) -> str:
        names = sorted({record["device"]["name"] for record in self._records() if "device" in record})
        hosts = sorted({record["host"] for record in self._records()})
        heading = "Self-test"
        if names:
            heading += f" of {', '.join(names)}"
        if hosts:
            heading += f" on {', '.join(hosts)}"
        return heading

    def row(self) -> dict[str, Any]:
        counts = {"passed": self.counts[PASSED], "failed": self.counts[FAILED], "skipped": self.counts[SKIPPED]}
        return {"status": OK if self.passed else run_folder.FAILED, **counts, "report": str(self.path.resolve())}

    def write(self) -> None:
        """Write the report and its record, with no environment variables and no job script, which may hold secrets."""
        records = self._records()
        machine = {
            **self._job["labels"],
            "image": self._job["provenance"]["image"],
            "commit": self._job["provenance"]["commit"],
            **next(({"versions": r["provenance"]["versions"]} for r in records if "provenance" in r), {}),
            **{f"{r['host']} rank {r['rank']}": r["device"] for r in records if "local" in r and "device" in r},
        }
        sections = {
            "Machine": [f"{name}: {json.dumps(value)}" for name, value in machine.items()],
            "The job's error log": self._errors[-_LOG_LINES:],
            **{f"Trial {name}": _details(outcome) for name, outcome in self._outcomes.items()},
        }
        parts = [self.lines(), *([f"== {title}", *lines] for title, lines in sections.items() if lines)]
        write_text(self.path, "\n\n".join("\n".join(part) for part in parts) + "\n")
        checks = {name: verdict.word for name, verdict in self.verdicts.items()}
        record = {"passed": self.passed, "checks": checks}
        write_record(self._folder.path / run_folder.SELFTEST_RECORD, "selftest", record)


def _sentence(text: str) -> str:
    return text[:1].upper() + text[1:]


def _remedy(outcome: TrialOutcome) -> str:
    reason = (outcome.reason or "").rstrip(".")
    if outcome.status == run_folder.TIMEOUT:
        reason = "it hung, or was too slow. Check `interface` in the site file, or raise trial_limit and timelimit"
    elif outcome.status == OOM and outcome.trial.spec["device"] == "ipu":
        reason = "it does not fit. In the benchmark, lower matmul_prop or raise embedding_serial_fact"
    return f"{reason}. The report has its log."


def _details(outcome: TrialOutcome) -> list[str]:
    trial, result = outcome.trial, outcome.result
    lines = ["status: " + ", ".join(filter(None, (outcome.status, outcome.reason)))]
    if trial.kind == TRAINING:
        command = [*trial.launcher, "python", "benchmarks/external.py", trial.spec["workload"], *flags(trial)]
        lines.append(f"command, on {trial.ranks} rank(s): {mask(shlex.join(command))}")
        lines.append("losses: " + " ".join(f"{loss:.6f}" for loss in outcome.losses[:_LOG_LINES]))
    known = ("metrics", "phases_s", "peak_memory_bytes", "fast_paths", "fast_paths_lost", "notes")
    lines += [f"{key}: {json.dumps(result[key])}" for key in known if result.get(key)]
    if result and trial.ranks == 1:
        lines.append(f"sensors: {json.dumps(result['energy']['sensors'])}")
    lines += [f"ratios: {json.dumps(record['ratios'])}" for record in outcome.records if "ratios" in record]
    if outcome.status == OK and any("summary" in record for record in outcome.records):
        lines += energy_checks.readings(outcome)
    if outcome.status != OK:
        logs = [(rank, log) for rank, log in outcome.logs().items() if log]
        for rank, log in logs[:8]:
            lines += [f"rank {rank}| {line}" for line in log.splitlines()[-_LOG_LINES:]]
    return lines
