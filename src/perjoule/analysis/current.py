"""Each setting as the machine runs it now: the runs of its latest stable stretch."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import pairwise

from perjoule.analysis.power_caps import PowerCaps
from perjoule.analysis.rehearsals import Rehearsals
from perjoule.analysis.repeats import RunGroup, labelled
from perjoule.analysis.roles import UNASKED, Role, group_by
from perjoule.analysis.run import StoredRun
from perjoule.analysis.sessions import HALF_DAY, date_of, is_lasting, sessions
from perjoule.analysis.timeline import LEAST_CHANGE, STEP, Change, Timeline, apart_if_concurrent
from perjoule.analysis.trust import trust
from perjoule.core.metrics import Metric
from perjoule.core.run_folder import OK

_MOST_CHANGES = 8


def current_settings(runs: Iterable[StoredRun]) -> list[RunGroup]:
    """Groups the finished runs into settings, none of whose means spans a step or a drift."""
    finished = [run for run in runs if run.status == OK]
    settings, rehearsals, caps = [], Rehearsals(finished), PowerCaps(finished)
    switched = set(map(id, _before_a_lasting_switch(finished)))
    for peers in group_by(finished, UNASKED | Role.UPGRADE):
        variants = group_by(peers)
        for variant in variants:
            setting = _latest_stretch(variant)
            setting.replaced = id(variant[0]) in switched or (len(variants) > 1 and _is_replaced(variant, peers))
            setting.standing = rehearsals.trust(variant[0])
            if setting.standing.judged:
                setting.standing = caps.trust(variant)
            settings.append(setting)
    return labelled(settings)


def _latest_stretch(runs: list[StoredRun]) -> RunGroup:
    """Returns a setting without its runs from before its last change, and without doubtful ones that were repeated."""
    whole, dated = RunGroup(runs), sessions(runs)
    if len(dated) < 2:
        return whole
    tracks = Timeline(whole, dated).tracks()
    for track in list(tracks):
        tracks += track.of_nodes
    earlier: set[int] = set()  # by identity, since runs are not hashable
    changes = []
    for track in tracks:
        if not track.changes:
            continue
        change, count = track.changes[-1], len(earlier)
        for session in track.line.sessions[: _settled_from(change)]:
            earlier.update(map(id, session))
        if not track.line.place or len(earlier) > count:
            changes.append(f"{track.title} {track.line.movement(change)}")
    earlier.update(map(id, _repeated_since(dated, whole.judged)))
    kept = [run for run in runs if id(run) not in earlier]
    return RunGroup(kept, earlier=[run for run in runs if id(run) in earlier], changes=changes[:_MOST_CHANGES])


def _repeated_since(dated: Sequence[list[StoredRun]], metrics: Sequence[Metric]) -> list[StoredRun]:
    """Returns the doubtful runs that have been repeated since, on their own nodes or on others.

    A few runs elsewhere do not stand in for a run on each node.
    """
    sound = []
    for metric in metrics:
        if all(trust(run, metric).judged for run in dated[-1]):
            sound.append(metric)
    repeated = []
    later_places: set[tuple[str, ...]] = set()
    later_runs = 0
    for session, following in reversed(list(pairwise(dated))):
        later_places.update(run.place for run in following)
        later_runs += len(following)
        as_many = later_runs >= len({run.place for run in session})
        for run in session:
            if (as_many or run.place in later_places) and not all(trust(run, metric).judged for metric in sound):
                repeated.append(run)
    return repeated


def _settled_from(change: Change) -> int:
    """Returns the first session after a step, or the one from which too little of a drift is left to matter."""
    if change.kind == STEP:
        return change.end
    return change.end - int((change.end - change.start) * LEAST_CHANGE / abs(change.size))


def _before_a_lasting_switch(runs: Sequence[StoredRun]) -> list[StoredRun]:
    """Returns the runs whose history has gone on for good with another value of a switch, such as `power_limit`."""
    earlier: list[StoredRun] = []
    for alike in group_by(runs, UNASKED | Role.SWITCH):
        variants = group_by(alike, UNASKED)
        if len(variants) == 1 or not all(run.date for run in alike) or len(apart_if_concurrent(alike)) > 1:
            continue
        *others, latest = sorted(variants, key=lambda variant: max(map(date_of, variant)))
        for variant in others:
            since = max(map(date_of, variant))
            if is_lasting(run for run in latest if date_of(run) > since) and _is_replaced(variant, latest):
                earlier += variant
    return earlier


def _is_replaced(variant: Sequence[StoredRun], peers: Sequence[StoredRun]) -> bool:
    """Whether the machine has run the same on a later day, with other code or in other circumstances.

    One other node says nothing of this one, a few say nothing of a run on each node, and threads are a user's choice.
    """
    if not all(run.date for run in variant):
        return False
    last = sessions(variant)[-1]
    since, threads = date_of(last[-1]) + HALF_DAY, last[-1].traits.get("threads")
    later = {run.place for run in peers if run.date and run.date > since and run.traits.get("threads") == threads}
    own = {run.place for run in last}
    return own <= later or len(later) >= max(len(own), 2)
