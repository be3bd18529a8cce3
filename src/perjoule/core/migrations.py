"""Bringing what earlier releases stored into today's form. What users stored opens in every later release.

Each function takes a stored record, leaves it as it is, and returns what today's code would have stored.
tests/releases holds a sample of each release.
"""

from __future__ import annotations

import contextlib
from datetime import datetime, timezone
from typing import Any, Callable

from perjoule.core.files import read_record
from perjoule.core.run_folder import RunFolder


def workload_name(spec: dict[str, Any]) -> str:
    """Return the workload of a stored specification. The first ones named none, and were GPT-2's."""
    return spec.get("workload", "gpt2")


def upgrade_result(
    result: dict[str, Any], defaults: dict[str, Any], describe: Callable[[dict[str, Any]], dict[str, Any]]
) -> dict[str, Any]:
    """Give a result the `defaults` of the parameters that it lacks, and a description if it has none.

    `describe` makes one from the values of those parameters.
    """
    spec = {**defaults, **result["spec"]}
    description = result.get("description") or describe({name: spec[name] for name in defaults})
    return {**result, "spec": spec, "description": description}


def end_of_undated_run(folder: RunFolder) -> datetime | None:
    """Return when a run of the first release ended, which only its rank records say.

    A file's own date does not survive a copy.
    """
    for path in folder.rank_files():
        with contextlib.suppress(OSError, KeyError, TypeError, ValueError, OverflowError):
            return datetime.fromtimestamp(read_record(path, "rank")["ended_at"], timezone.utc)
    return None


def upgrade_energy_summary(summary: dict[str, Any]) -> dict[str, Any]:
    """Give a rank's energy summary the sections that are newer than it."""
    return {"errors": [], "extent": None, "health": [], **summary}


def upgrade_reason(reason: list[str]) -> list[str]:
    """Return a reason for an energy grade as its grade, text and code. The first release stored no code."""
    return reason if len(reason) > 2 else [*reason, _reason_code(reason[1])]


def reason_codes(energy: dict[str, Any]) -> list[str]:
    """Return the codes of the reasons in the energy section of a result, or of a sweep's journal."""
    if "reason_codes" in energy:
        return energy["reason_codes"]
    return [_reason_code(text) for text in energy["reasons"]]


def _reason_code(text: str) -> str:
    return "shared_device" if "shared device" in text else ""


def upgrade_study_settings(stored: dict[str, Any], defaults: dict[str, Any]) -> tuple[dict[str, Any], set[str]]:
    """Return a journal's settings with the `defaults` of those that are newer than it, and the names of those.

    A tuning goes on with its own copy of the code, which has no flags for them.
    """
    return {**defaults, **stored}, defaults.keys() - stored.keys()
