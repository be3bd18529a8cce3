"""Each setting as the machine runs it now: the runs of its latest stable stretch."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from perjoule.analysis.repeats import RunGroup, labelled
from perjoule.analysis.roles import UNASKED, group_by
from perjoule.analysis.run import StoredRun
from perjoule.analysis.sessions import HALF_DAY, date_of, sessions
from perjoule.analysis.timeline import LEAST_CHANGE, STEP, Change, Timeline
from perjoule.analysis.trust import trust
from perjoule.core.run_folder import OK


def current_settings(runs: Iterable[StoredRun]) -> list[RunGroup]:
    """Groups the finished runs into settings, none of whose means spans a step or a drift."""
    settings = []
    for peers in group_by((run for run in runs if run.status == OK), UNASKED):
        variants = group_by(peers)
        for variant in variants:
            setting = _latest_stretch(variant)
            setting.replaced = len(variants) > 1 and _is_replaced(variant, peers)
            settings.append(setting)
    return labelled(settings)


def _latest_stretch(runs: list[StoredRun]) -> RunGroup:
    whole, dated = RunGroup(runs), sessions(runs)
    if len(dated) < 2:
        return whole
    line = Timeline(whole, dated)
    first, changes = 0, []
    for track in line.tracks():
        if track.changes:
            change = track.changes[-1]
            first = max(first, _settled_from(change))
            changes.append(f"{track.metric.title} {line.movement(change)}")
    earlier = [run for session in dated[:first] for run in session]
    # Last month's doubtful run has been repeated since, on its own nodes or on others.
    sound = [metric for metric in whole.judged if all(trust(run, metric).judged for run in dated[-1])]
    for session in dated[first:-1]:
        earlier += [run for run in session if not all(trust(run, metric).judged for metric in sound)]
    left_out = set(map(id, earlier))
    return RunGroup([run for run in runs if id(run) not in left_out], earlier=earlier, changes=changes)


def _settled_from(change: Change) -> int:
    """Returns the first session after a step, or the one from which too little of a drift is left to matter."""
    if change.kind == STEP:
        return change.end
    return change.end - int((change.end - change.start) * LEAST_CHANGE / abs(change.size))


def _is_replaced(variant: Sequence[StoredRun], peers: Sequence[StoredRun]) -> bool:
    """Whether the same has been run on a later day, in as many places, with other code or in other circumstances."""
    if not all(run.date for run in variant):
        return False
    last = sessions(variant)[-1]
    later = {run.place for run in peers if run.date and run.date > date_of(last[-1]) + HALF_DAY}
    on_each_node = len(last) == len({run.place for run in last}) > 3 or last[-1].each_node
    return len(later) >= (len({run.place for run in last}) if on_each_node else 1)
