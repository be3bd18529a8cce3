"""The fast paths of a run, from its ranks' records."""

from __future__ import annotations

from typing import Any, Sequence

FAST_PATH_LOST = "fast_path_lost"


def fast_paths_section(records: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Returns the paths that ran and those that any rank lost, since the others wait for it. Old records name none."""
    known = [record for record in records if "fast_paths" in record]
    if not known:
        return {}
    lost: dict[str, str] = {}
    on: set[str] = set()
    for record in reversed(known):
        lost.update(record["fast_paths_lost"])
        on.update(record["fast_paths"])
    return {"fast_paths": sorted(on - set(lost)), "fast_paths_lost": lost}


def lost_notes(section: dict[str, Any]) -> list[str]:
    return [f"the run went on without {code}: {why}" for code, why in section.get("fast_paths_lost", {}).items()]
