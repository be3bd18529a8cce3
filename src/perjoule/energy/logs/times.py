"""A log's time cells as seconds. `strptime` reads the dates, since the images of jobs have no other parser."""

from __future__ import annotations

import functools
import re
from datetime import datetime, timezone
from typing import Iterable

from perjoule.core.errors import InputError
from perjoule.core.tables import number

HOUR_S = 3600
_DAY_S = 86_400
_DATE_FORMATS = ("%Y-%m-%d", "%Y/%m/%d", "%Y%m%d", "%d.%m.%Y", "%d %b %Y", "%d-%b-%Y", "%b %d, %Y")
SLASH_FORMATS = ("%m/%d/%Y", "%d/%m/%Y")
_SLASH_DATE = re.compile(r"\d\d?/\d\d?/\d{4}")
_PARTS = re.compile(
    r"(?:(?P<date>\S.{0,20}?)[ T_]{1,9})?(?P<clock>\d\d?:\d\d:\d\d)(?:[.,](?P<fraction>\d+))?"
    r"\s?(?P<half>[AP]M)? ?(?P<zone>Z|UTC|[+-]\d\d(?::?\d\d)?)?",
    re.IGNORECASE,
)
_UNIX_SECONDS = (1e9, 2.2e9)  # the years 2001 to 2039, which no date such as 20310507120000 falls into in any unit
_MAX_SECONDS = 1e11


@functools.lru_cache(maxsize=256)
def _parse(text: str, *formats: str) -> datetime | None:
    """Parse `text` with the first format that fits. With no zone it is taken as UTC: only differences are used."""
    for pattern in formats:
        try:
            parsed = datetime.strptime(text, pattern)
        except ValueError:
            continue
        return parsed if parsed.tzinfo else parsed.replace(tzinfo=timezone.utc)
    return None


def _time_of_day(parts: re.Match[str]) -> float | None:
    """Return the seconds since midnight in UTC, with their fraction."""
    zone = (parts["zone"] or "Z").upper().replace("UTC", "Z")
    if len(zone) == len("+01"):
        zone += "00"
    if parts["half"]:
        parsed = _parse(f"1970 {parts['clock']}{parts['half']} {zone}", "%Y %I:%M:%S%p %z")
    else:
        parsed = _parse(f"1970 {parts['clock']} {zone}", "%Y %H:%M:%S %z")
    if parsed is None:
        return None
    return parsed.timestamp() + float(f"0.{parts['fraction'] or 0}")  # Zeus writes nanoseconds, which %f refuses


class Clock:
    """Reads one log's times."""

    def __init__(self, unit_s: float | None, slash_format: str = SLASH_FORMATS[0]) -> None:
        """`unit_s` is the unit that the header names. Without one, a number must be a Unix time."""
        self._unit_s = unit_s
        self._date_formats = (*_DATE_FORMATS, slash_format)
        self.is_local = False  # it has read a time with no zone

    def seconds(self, cell: str, date_cell: str = "", near: float | None = None) -> float | None:
        """Return the cell's time, or None if it is no time. With no date, the day is the one closest to `near`."""
        parts = _PARTS.fullmatch(cell)
        if not parts:
            return self._count(cell)
        since_midnight = _time_of_day(parts)
        if since_midnight is None:
            return None
        self.is_local |= not parts["zone"]
        if date := parts["date"] or date_cell:
            midnight = _parse(date, *self._date_formats)
            return None if midnight is None else midnight.timestamp() + since_midnight
        if near is None:
            return since_midnight
        return since_midnight + _DAY_S * round((near - since_midnight) / _DAY_S)

    def _count(self, cell: str) -> float | None:
        try:
            count = number(cell, "")
        except InputError:
            return None
        if count is None:
            return None
        if self._unit_s:
            return count * self._unit_s if abs(count * self._unit_s) <= _MAX_SECONDS else None
        for per_second in (1, 1e3, 1e6, 1e9):
            if _UNIX_SECONDS[0] <= count / per_second <= _UNIX_SECONDS[1]:
                return count / per_second
        return None


def slash_format(times: Iterable[str], where: str) -> str:
    """Return the order of day and month in times such as `03/01/2031 10:00:00`.

    It matters only if the date changes. A day above 12 shows it then, and so does a log that runs through midnight.
    """
    changes = []  # the times before and after each new date
    dates = set()
    previous = ""
    for text in times:
        parts = _PARTS.fullmatch(text)
        if not parts:
            continue
        if not _SLASH_DATE.fullmatch(parts["date"] or ""):
            break
        if parts["date"] not in dates:
            dates.add(parts["date"])
            changes.append((previous or text, text))
        previous = text

    longest_steps = {}
    for pattern in SLASH_FORMATS:
        if all(_parse(date, pattern) for date in dates):
            read = Clock(None, pattern).seconds
            steps = [abs((read(after) or 0) - (read(before) or 0)) for before, after in changes]
            longest_steps[pattern] = max(steps, default=0)
    if not longest_steps:
        return SLASH_FORMATS[0]  # the reader names the row that is no date
    best = min(longest_steps, key=longest_steps.__getitem__)
    if len(longest_steps) > 1 and longest_steps[best] > HOUR_S:
        raise InputError(f"{where}: in {changes[-1][1]!r}, the day or the month may be first. Write YYYY-MM-DD.")
    return best
