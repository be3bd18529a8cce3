"""Windows whose work a user's program counted. Its ranks need not take the same steps, or end together."""

from __future__ import annotations

from statistics import fmean
from typing import Any, Sequence

from perjoule.core.run_folder import FAILED, OK, OOM, SAYS_OUT_OF_MEMORY
from perjoule.energy.quality import POOR
from perjoule.results.steadiness import STALL, Disturbance

_UNEVEN = 0.02  # of the longest window
_LEAST_S = 0.1
_SUSPENDED, _LEAST_SUSPENDED_S = 0.02, 0.3  # of the window, and at least
_CLOCKS_S = 60.0  # by which the clocks of two nodes may differ


def counted_window(records: Sequence[dict[str, Any]]) -> tuple[float, float, float]:
    """Returns the work of all ranks, the seconds of the longest window, and those for which a device was measured."""
    by_device: dict[tuple[str, Any], float] = {}
    for record in records:
        for device in record["accelerators"] or [record["rank"]]:
            key = (record["host"], device)
            by_device[key] = max(by_device.get(key, 0), record["window"]["seconds"])
    return sum(record["window"]["work"] for record in records), max(by_device.values()), fmean(by_device.values())


def counted_status(records: Sequence[dict[str, Any]], status: str, log: str) -> tuple[str, str] | None:
    """Returns another status and its reason, where the ranks' own statuses do not tell all."""
    if status == FAILED and (said := SAYS_OUT_OF_MEMORY.search(log)):
        return OOM, f"the command failed, and its log says: {said[0]}"
    problem = _problem(records) if status == OK else None
    return (FAILED, problem) if problem else None


def _problem(records: Sequence[dict[str, Any]]) -> str | None:
    if max(r["started_at"] for r in records) > min(r["ended_at"] for r in records) + _CLOCKS_S:
        return "some ranks had ended before others began, so they are not of one run. Give each run its own folder."
    if len({(r["spec"]["name"], r["spec"]["unit"], r["spec"]["window"], r["world"]) for r in records}) > 1:
        return "the ranks disagree on the run's name, unit or size. Give every rank the same."
    if not sum(record["window"]["work"] for record in records):
        return "the steps in the window counted no work. Give run.step the work of each."
    return None


def suspension_section(windows: Sequence[dict[str, Any]]) -> dict[str, Any] | None:
    """Returns the `throughput` of a window that has no step times, if it was suspended for long enough to matter."""
    suspended_s = max(window.get("suspended_s", 0) for window in windows)
    share = suspended_s / max(window["seconds"] for window in windows) if suspended_s else 0
    if suspended_s < _LEAST_SUSPENDED_S or share < _SUSPENDED:
        return None
    text = f"stall: the program was suspended for {suspended_s:.1f} s, or {share:.0%} of the window"
    return {"quality": POOR, "reasons": [Disturbance(STALL, POOR, text)._asdict()]}


def counted_notes(records: Sequence[dict[str, Any]]) -> list[str]:
    notes: list[str] = []
    for record in records:
        notes += [note for note in record.get("notes", ()) if note not in notes]
    notes = list(dict.fromkeys(notes))
    seconds = [record["window"]["seconds"] for record in records if "work" in record.get("window", ())]
    if seconds and max(seconds) - min(seconds) > max(_UNEVEN * max(seconds), _LEAST_S):
        notes.append(
            f"the ranks' windows took {min(seconds):.3g} to {max(seconds):.3g} s. The rate is over the longest, "
            "and a device's energy is counted only while a rank's window was open on it. If one rank saves "
            "checkpoints, the others must wait for it inside their pause"
        )
    return notes
