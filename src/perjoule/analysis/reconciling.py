"""What shows only among several runs: copies, devices that were renamed, and dates that cannot be right."""

from __future__ import annotations

import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta, timezone
from pathlib import Path

from perjoule.analysis.findings import UNDECIDED, Finding
from perjoule.analysis.roles import UNASKED, group_by
from perjoule.analysis.run import UNNAMED_SYSTEM, StoredRun
from perjoule.analysis.sessions import HALF_DAY, date_of
from perjoule.core.metrics import Metric
from perjoule.core.run_folder import OK

_CLOCKS = timedelta(hours=1)  # by which two machines' clocks may differ
_VENDOR = re.compile(r"\b(NVIDIA|AMD) ")
_LONG_AGO = datetime.min.replace(tzinfo=timezone.utc)


def identity(run: StoredRun) -> str:
    """Returns what is equal for copies. A finished run is known by its clock readings, which no later step rounds."""
    ending = [] if run.status == OK else [run.status, run.reason, run.job_id, run.traits, run.hosts, run.round]
    clocks = [run.phases_s, run.metrics.get(run.description.rate.key), str(run.started)]
    if not run.devices:  # no rank read a clock
        clocks.append(str(run.ended))
    return json.dumps([run.devices, clocks, ending], sort_keys=True)


def without_copies(runs: Sequence[StoredRun]) -> tuple[list[StoredRun], list[Finding]]:
    """Keeps each run once, where it lies with the most of its `perjoule run`. Also returns the copies that differ."""
    sizes = Counter(run.origin for run in runs if run.origin)
    copies = defaultdict(list)
    for run in runs:
        copies[identity(run)].append(run)
    kept, findings = [], []
    same_origin: dict[Path | None, Path | None] = {}
    for group in copies.values():
        original = max(group, key=lambda run: sizes[run.origin] if run.origin else 0)
        kept.append(original)
        for copy in group:
            if copy.origin and copy.origin != original.origin:
                same_origin[copy.origin] = original.origin
            energies = original.metrics.get("energy_wh", 0), copy.metrics.get("energy_wh", 0)
            if copy.traits != original.traits or not math.isclose(*energies, rel_tol=1e-6):
                reason = f"{copy.folder} is a copy of {original.folder} that differs from it. Try --recompute."
                findings.append(Finding("differing_copy", UNDECIDED, reason))
    for at, run in enumerate(kept):
        if run.origin in same_origin:
            kept[at] = run._replace(origin=same_origin[run.origin])
    return kept, findings


def with_one_name_for_each_device(runs: Sequence[StoredRun]) -> list[StoredRun]:
    """Gives each device its latest name, since drivers rename them. A device is known by its UUID."""
    named = [run for run in runs if run.traits["device_name"] and run.status == OK]
    if len({run.traits["device_name"] for run in named}) < 2:
        return list(runs)
    latest: dict[str, StoredRun] = {}
    spelling = {}
    for run in sorted(named, key=lambda run: run.date or _LONG_AGO):
        for _, uuid in run.devices:
            if uuid:
                latest[uuid] = run
        spelling[_VENDOR.sub("", str(run.traits["device_name"]))] = run.traits["device_name"]

    def renamed(run: StoredRun) -> StoredRun:
        name, system = run.traits["device_name"], run.traits["system"]
        last = latest.get(run.devices[0][1], run) if run.devices else run
        same_system = system == last.traits["system"] or UNNAMED_SYSTEM in (system, last.traits["system"])
        if not same_system or run.date == last.date or " + " in f"{name}{last.traits['device_name']}":
            last = run
        new_name = spelling.get(_VENDOR.sub("", str(last.traits["device_name"])), name)
        if not name or new_name == name:
            return run
        traits = {**run.traits, "device_name": new_name, "system": last.traits["system"]}
        return run._replace(traits=traits, aliases=(*run.aliases, ("device_name", name), ("system", system)))

    return list(map(renamed, runs))


def with_all_logged_figures(runs: Sequence[StoredRun]) -> list[StoredRun]:
    """Describes each run of a user's program by the figures that any of them logged, so that one without is missed."""
    metrics: dict[tuple[str, str], dict[str, Metric]] = defaultdict(dict)
    for run in runs:
        if run.description.workload == "custom":
            metrics[run.description.title, run.description.unit].update(run.description.metrics)
    described = []
    for run in runs:
        own = run.description
        if own.workload == "custom" and len(metrics[own.title, own.unit]) > len(own.metrics):
            run = run._replace(description=own._replace(metrics=metrics[own.title, own.unit]))
        described.append(run)
    return described


def with_checked_dates(runs: Sequence[StoredRun], as_of: datetime | None = None) -> list[StoredRun]:
    """Marks the runs that are dated in the future, or out of the order in which JUBE numbered them."""
    now = max(datetime.now(timezone.utc), as_of or _LONG_AGO)
    wrong = {run.folder: "lies in the future" for run in runs if run.date and run.date - now > _CLOCKS}
    numbered = [run for run in runs if run.date and run.origin and run.folder not in wrong]
    if len({run.origin for run in numbered}) > 1:
        # A queue may let another request go first, so only those for the same, in one queue, are in order.
        for alike in group_by(numbered, UNASKED):
            late = _out_of_order(alike)
            for run in alike:
                if run.origin in late:
                    wrong[run.folder] = "disagrees with the folders' order"

    def marked(run: StoredRun) -> StoredRun:
        remedy = "Check its node's clock, and move the run out of the folder"
        return run._replace(misdated=f"the date of {run.folder}, {run.date:%Y-%m-%d}, {wrong[run.folder]}. {remedy}")

    return [marked(run) if run.folder in wrong else run for run in runs]


def _out_of_order(runs: Sequence[StoredRun]) -> set[Path]:
    """Returns the numbered folders that began too early or too late for their number, whichever are fewer."""
    began: dict[tuple[Path, str | None], dict[Path, float]] = defaultdict(dict)
    for run in sorted(runs, key=date_of):
        if run.origin and run.origin.name.isdecimal():
            queue = dict(run.aliases).get("queue")
            began[run.origin.parent, queue].setdefault(run.origin, date_of(run).timestamp())
    disordered: set[Path] = set()
    for dates in began.values():
        ordered = sorted(dates.items(), key=lambda item: int(item[0].name))
        too_early = _behind(ordered)
        too_late = _behind([(folder, -date) for folder, date in reversed(ordered)])
        disordered.update(too_early if len(too_early) <= len(too_late) else too_late)
    return disordered


def _behind(dates: Sequence[tuple[Path, float]]) -> list[Path]:
    """Returns the folders whose time is well below that of one before them."""
    highest, behind = -math.inf, []
    for folder, date in dates:
        if date < highest - HALF_DAY.total_seconds():
            behind.append(folder)
        highest = max(highest, date)
    return behind
