"""Runs that belong together in time, such as one night's. No time zone's midnight divides them."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime, timedelta
from pathlib import Path

from perjoule.analysis.run import StoredRun

SITTING = timedelta(hours=3)  # from the first run to the last
HALF_DAY = timedelta(hours=12)  # a longer pause parts even the runs of one `perjoule run`
_LASTING_DATES = 3  # one or two may be an experiment


def date_of(run: StoredRun) -> datetime:
    date = run.date
    assert date
    return date


def sessions(runs: Iterable[StoredRun]) -> list[list[StoredRun]]:
    """Groups the dated runs, oldest first: those of one `perjoule run`, or else those of one sitting."""
    groups: list[list[StoredRun]] = []
    newest: dict[Path | None, list[StoredRun]] = {}
    for run in sorted((run for run in runs if run.date), key=date_of):
        if run.origin not in newest or date_of(run) > _end_of(newest[run.origin]):
            newest[run.origin] = []
            groups.append(newest[run.origin])
        newest[run.origin].append(run)
    return sorted(groups, key=lambda session: date_of(session[-1]))


def is_lasting(runs: Iterable[StoredRun]) -> bool:
    """Whether the runs were made on so many separate days that they show how the machine now runs."""
    days: list[datetime] = []
    for date in sorted(date_of(session[0]) for session in sessions(runs)):
        if not days or date > days[-1] + HALF_DAY:
            days.append(date)
    return len(days) >= _LASTING_DATES


def _end_of(session: list[StoredRun]) -> datetime:
    """Returns the latest date at which another run still joins a session."""
    if session[0].origin:
        return date_of(session[-1]) + HALF_DAY
    return date_of(session[0]) + SITTING
