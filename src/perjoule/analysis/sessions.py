"""Runs that belong together in time, such as one night's. No time zone's midnight divides them."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime, timedelta
from pathlib import Path

from perjoule.analysis.run import StoredRun

SITTING = timedelta(hours=3)  # from the first run to the last
HALF_DAY = timedelta(hours=12)  # a longer pause parts even the runs of one `perjoule run`


def date_of(run: StoredRun) -> datetime:
    date = run.date
    assert date
    return date


def sessions(runs: Iterable[StoredRun]) -> list[list[StoredRun]]:
    """Groups the dated runs, oldest first: those of one `perjoule run`, or else those of one sitting."""
    found: list[list[StoredRun]] = []
    newest: dict[Path | None, list[StoredRun]] = {}
    for run in sorted((run for run in runs if run.date), key=date_of):
        own = newest.get(run.origin)
        if not own or date_of(run) > (date_of(own[-1]) + HALF_DAY if run.origin else date_of(own[0]) + SITTING):
            own = newest[run.origin] = []
            found.append(own)
        own.append(run)
    return sorted(found, key=lambda session: date_of(session[-1]))
