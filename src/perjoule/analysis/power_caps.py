"""Machines whose power cap has changed. That outdates all their settings, also those that have not run since."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from perjoule.analysis.run import StoredRun
from perjoule.analysis.sessions import HALF_DAY, date_of, is_lasting
from perjoule.analysis.trust import JUDGED, Trust


class PowerCaps:
    """Knows the limits that each set's devices had in the runs that asked for none."""

    def __init__(self, runs: Iterable[StoredRun]) -> None:
        self._newest_first = defaultdict(list)
        for run in sorted((run for run in runs if run.date), key=date_of, reverse=True):
            if _limits(run) and not run.traits.get("power_limit") and not run.traits.get("zeus"):
                self._newest_first[_machine(run)].append(run)

    def trust(self, runs: Sequence[StoredRun]) -> Trust:
        """Returns why a setting's runs were made under a limit that the machine no longer has."""
        if not all(run.date for run in runs):
            return JUDGED
        last = max(runs, key=date_of)
        if not _limits(last):
            return JUDGED
        since, later = date_of(last) + HALF_DAY, []
        for run in self._newest_first[_machine(last)]:
            if date_of(run) <= since or _still_allows(run, last):
                break
            later.append(run)
        if not later:
            return JUDGED
        own, changed = _hosts(runs), _hosts(later)
        # One other node says nothing of these, and a few say nothing of a large run unless they go on saying it.
        if own <= changed or len(changed) >= max(len(own), 2) or (own & changed and is_lasting(later)):
            reason = (
                f"it ran with a power limit of {max(_limits(last)):g} W, and since {date_of(later[-1]):%Y-%m-%d} the "
                f"machine has one of {max(_limits(later[0])):g} W. Run it again"
            )
            return Trust("other_limit", reason)
        return JUDGED


def _machine(run: StoredRun) -> tuple[str, str | None]:
    return run.set_name, run.traits.get("device_name")


def _limits(run: StoredRun) -> set[float]:
    return {sensor.limit_w for sensor in run.energy.sensors if sensor.limit_w} if run.energy else set()


def _hosts(runs: Iterable[StoredRun]) -> set[str]:
    hosts: set[str] = set()
    for run in runs:
        hosts.update(run.hosts)
    return hosts


def _still_allows(later: StoredRun, run: StoredRun) -> bool:
    """A limit that a run asked for can be had again under any cap that is no lower."""
    if run.traits.get("power_limit"):
        return max(_limits(later)) >= max(_limits(run))
    return bool(_limits(later) & _limits(run))
