"""Which runs repeat one another, and when one may stand in for another on a node."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from pathlib import Path

from perjoule.analysis.roles import UNASKED, Role, group_by
from perjoule.analysis.run import StoredRun
from perjoule.analysis.sessions import date_of, sessions


def same_requests(runs: Iterable[StoredRun]) -> list[list[StoredRun]]:
    """Groups the runs that were asked for the same, however they ended. A repair may change what a job finds."""
    groups = defaultdict(list)
    for number, alike in enumerate(group_by(runs, UNASKED | Role.FOUND | Role.MEASURING)):
        # The default precision is the device's, so a job without a record takes that of the jobs beside it.
        known = {run.origin: run.traits["precision"] for run in alike if run.traits.get("precision")}
        for run in alike:
            precision = run.traits.get("precision") or known.get(run.origin) or next(iter(known.values()), None)
            # A short run never stands in for a soak, which tests more.
            tested = tuple(key for key, _ in run.description.declared.exercises if key in run.description.metrics)
            groups[number, precision, tested].append(run)
    return list(groups.values())


def retested_since(runs: Iterable[StoredRun]) -> Callable[[str, StoredRun], bool]:
    """Returns a test of whether one of these ran on a host, in another run's `perjoule run` or later."""
    beside: set[tuple[str, Path | None]] = set()
    latest: dict[str, datetime] = {}
    for run in runs:
        for host in run.hosts:
            beside.add((host, run.origin))
            if run.date:
                latest[host] = max(run.date, latest.get(host, run.date))

    def retested(host: str, other: StoredRun) -> bool:
        if other.origin and (host, other.origin) in beside:
            return True
        return bool(other.date and host in latest and latest[host] >= other.date)

    return retested


def superseded(requests: Iterable[Sequence[StoredRun]]) -> list[StoredRun]:
    """Returns the runs whose every node ran the same again in a later `perjoule run`, or in a later sitting."""
    old = []
    for group in requests:
        # Each run's source is its `perjoule run`, or else the number of its sitting.
        dated: list[tuple[Path | int, StoredRun]] = []
        for number, session in enumerate(sessions(group)):
            dated += [(run.origin or number, run) for run in session]
        dated.sort(key=lambda pair: date_of(pair[1]))
        last_source = {}
        for source, run in dated:
            for host in run.hosts:
                last_source[host] = source
        for source, run in dated:
            if run.hosts and all(last_source[host] != source for host in run.hosts):
                old.append(run)
    return old
