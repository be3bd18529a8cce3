"""Benchmarks that have gone on without their accelerators, as on a node that has lost its driver."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import timedelta

from perjoule.analysis.roles import UNASKED, group_by
from perjoule.analysis.run import StoredRun
from perjoule.analysis.sessions import date_of, sessions
from perjoule.analysis.trust import JUDGED, Trust
from perjoule.core.platforms import CPU
from perjoule.core.run_folder import OK

_LATER = timedelta(hours=1)


class Rehearsals:
    """Finds the systems of each set on which the CPU has taken over a benchmark."""

    def __init__(self, runs: Iterable[StoredRun]) -> None:
        on_cpu, accelerated = defaultdict(list), defaultdict(list)
        for run in runs:
            if run.status != OK or not run.date:
                continue
            if run.traits.get("device") == CPU.name:
                on_cpu[run.set_name, run.description.workload].append(run)
            else:
                accelerated[_key(run)].append(run)
        self._doubts = {}
        for key, own in accelerated.items():
            if any(_takes_the_place(setting, own) for setting in group_by(on_cpu[key[:2]], UNASKED)):
                reason = (
                    f"since {max(map(date_of, own)):%Y-%m-%d} the benchmark has run only on the CPU. See why the job "
                    "finds no GPU, or move the CPU's runs away"
                )
                self._doubts[key] = Trust("rehearsed", reason)

    def trust(self, run: StoredRun) -> Trust:
        """Returns why a run's figures no longer speak for its machine."""
        if run.traits.get("device") == CPU.name:
            return JUDGED
        return self._doubts.get(_key(run), JUDGED)


def _key(run: StoredRun) -> tuple[str, str, str]:
    return run.set_name, run.description.workload, run.traits.get("system", "")


def _takes_the_place(on_cpu: Sequence[StoredRun], accelerated: Sequence[StoredRun]) -> bool:
    """A run that was asked to use the CPU may be a comparison, so it counts only where it follows a series."""
    since = max(map(date_of, accelerated)) + _LATER
    if any(run.is_rehearsal and date_of(run) > since for run in on_cpu):
        return True
    has_recurred = any(len(sessions(setting)) > 1 for setting in group_by(accelerated, UNASKED))
    return has_recurred and min(map(date_of, on_cpu)) > since
