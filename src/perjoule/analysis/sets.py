"""Named sets of runs, which are never pooled: those that a user labels, and folders of different machines."""

from __future__ import annotations

import itertools
import math
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from enum import Enum, auto
from functools import cached_property
from pathlib import Path
from statistics import fmean

from perjoule.analysis.current import current_settings
from perjoule.analysis.description import printable
from perjoule.analysis.loading import Catalog, load_runs
from perjoule.analysis.reconciling import identity
from perjoule.analysis.repeats import RunGroup, settings_of
from perjoule.analysis.roles import UNASKED, traits_of
from perjoule.analysis.run import StoredRun
from perjoule.analysis.sessions import sessions
from perjoule.core.errors import InputError
from perjoule.core.run_folder import OK
from perjoule.core.statistics import chance_if_equal

Label = tuple[str, Path]

_RISK = 0.04  # of showing one machine's folders apart, for the whole output
_FEWEST_DEGREES = 4  # with fewer degrees of freedom, the test may miss a plain difference
_PLAIN_GAP = math.log(1.05)


class Purpose(Enum):
    """It says when folders whose figures differ become sets, although they may be one machine's."""

    REPORT = auto()  # always, so that before and after stand side by side
    PLAN = auto()  # unless they share a host and ran one after another: then only the latest counts
    HISTORY = auto()  # never, since that difference is what it looks for. It takes no tables.


@dataclass
class Sets:
    catalog: Catalog
    names: list[str] = field(default_factory=list)  # in the user's order. Empty where all runs are one set.
    remarks: list[str] = field(default_factory=list)

    @cached_property
    def settings(self) -> list[RunGroup]:
        return current_settings([*self.catalog.runs, *self.catalog.imported])

    @property
    def lacking(self) -> list[str]:
        """A sentence for each benchmark that only other sets have."""
        having: dict[str, set[str]] = defaultdict(set)
        for setting in self.settings:
            if not setting.imported_from:
                having[setting.work.workload].add(setting.set_name)
        tables = {run.set_name for run in self.catalog.imported}  # they do not name their benchmark
        sentences = []
        for benchmark, names in having.items():
            for name in self.names:
                if name not in names | tables:
                    sentences.append(f"{name} lacks the benchmark {benchmark}.")
        return sentences


def gather(
    paths: Sequence[Path],
    labels: Sequence[Label] = (),
    recompute: bool = False,
    purpose: Purpose = Purpose.REPORT,
    as_of: datetime | None = None,
) -> Sets:
    """Loads the runs, and gives each its set."""
    if not paths and not labels:
        raise InputError("no runs are named. Give a folder, or --label NAME PATH.")
    labelled: dict[str, list[Path]] = defaultdict(list)
    for name, path in labels:
        if not name.strip():
            raise InputError(f"the label of {path} is empty. Give --label NAME PATH.")
        labelled[printable(name.strip())].append(path)
    sets, tables = Sets(Catalog(recomputed=recompute)), purpose != Purpose.HISTORY
    for name, own in labelled.items():
        catalog = load_runs(own, recompute, tables, as_of)
        finding, _ = _difference(catalog.runs, _names(_folders(catalog.runs, _given(catalog.runs, own))), purpose)
        if finding:
            sets.remarks.append(f"{finding}. They are pooled, since both have the label {name}.")
        _add(sets, catalog, {run.folder: name for run in (*catalog.runs, *catalog.imported)})
    if paths:
        catalog = load_runs(paths, recompute, tables, as_of)
        always = bool(labelled or (catalog.runs and catalog.imported))
        names = _set_names(catalog.runs, paths, always, purpose, sets)
        _add(sets, catalog, names | _set_names(catalog.imported, paths, always, purpose, sets))
    if len(sets.names) > 1:
        counts = Counter(identity(run) for run in sets.catalog.runs if run.status == OK)
        if shared := sum(count > 1 for count in counts.values()):
            sets.remarks.append(f"The sets share {shared} of their runs, so those pairs get no verdict.")
    return sets


def _add(sets: Sets, catalog: Catalog, names: dict[Path, str]) -> None:
    whole = sets.catalog
    whole.runs += [run._replace(set_name=names.get(run.folder, "")) for run in catalog.runs]
    whole.imported += [run._replace(set_name=names.get(run.folder, "")) for run in catalog.imported]
    whole.studies += [study for study in catalog.studies if study not in whole.studies]
    whole.unread += catalog.unread
    whole.disputed += catalog.disputed
    whole.packages += catalog.packages
    sets.names += dict.fromkeys(names.values())


def _set_names(
    runs: list[StoredRun], paths: Sequence[Path], always: bool, purpose: Purpose, sets: Sets
) -> dict[Path, str]:
    """Returns each run's set. If all are one, it needs a name only beside others."""
    if len(paths) == 1 and purpose == Purpose.HISTORY and not always:
        return {}
    given = _given(runs, paths)
    folder_of = _names(_folders(runs, given))
    if len(set(given.values())) > 1:
        machines = _machines(runs, folder_of, _hardware)
    elif all(run.hosts for run in runs):
        machines = _machines(runs, folder_of, _kinship)
    else:
        machines = [runs]
    if len(machines) > 1:
        sets.remarks.append("The folders that share no host and no device are shown apart. One --label pools them.")
    names = {}
    for own in machines:
        finding, apart = _difference(own, folder_of, purpose)
        if finding:
            what = "shown apart. To pool them, give them one" if apart else "pooled. To keep them apart, give each a"
            sets.remarks.append(f"{finding}, so they are {what} --label.")
        folders = list(dict.fromkeys(folder_of[run.folder] for run in own))
        joined = " + ".join(folders if len(folders) <= 3 else [*folders[:3], "…"])
        names.update({run.folder: folder_of[run.folder] if apart else joined for run in own})
    if len(set(names.values())) < 2 and not always:
        return {}
    return {run: f"{name} (unlabelled)" if name in sets.names else name for run, name in names.items()}


def _given(runs: Sequence[StoredRun], paths: Sequence[Path]) -> dict[Path, Path]:
    """Returns the path that each run, or each row's table, was found under."""
    given = {path.parent if path.suffix.lower() == ".json" and path.is_file() else path for path in paths}
    path_of = {}
    for run in runs:
        start = _table_of(run) if run.imported_from else run.folder
        path_of[run.folder] = next(path for path in (start, *start.parents) if path in given)
    return path_of


def _table_of(row: StoredRun) -> Path:
    return row.folder.with_name(row.folder.name.rpartition(":")[0])


def _hardware(run: StoredRun) -> list[Hashable]:
    """Returns what shows that two folders are one machine's: a host, a device, or one of JUBE's output folders."""
    marks: list[Hashable] = [("host", host) for host in run.hosts]
    marks += [("device", uuid) for _, uuid in run.devices if uuid]
    if run.origin:
        marks.append(("output", run.origin.parent if run.origin.name.isdecimal() else run.origin))
    return marks


def _kinship(run: StoredRun) -> list[Hashable]:
    """Returns what keeps the folders inside a single path together. They may be sizes or dates, on any nodes.

    Hosts that are named alike suffice there. So does a shared setting, by whose figures the folders are then tested.
    """
    stems = [("stem", re.sub(r"[^a-z].*", "", host.lower())) for host in run.hosts]
    return [*_hardware(run), *stems, frozenset(traits_of(run, UNASKED).items())]


def _machines(
    runs: Sequence[StoredRun], folders: dict[Path, str], marks_of: Callable[[StoredRun], list[Hashable]]
) -> list[list[StoredRun]]:
    """Groups the runs by their folders, and joins the folders that share a mark."""
    if len(set(folders.values())) < 2:
        return [list(runs)]
    leader: dict[Hashable, Hashable] = {}

    def root(part: Hashable) -> Hashable:
        while leader.setdefault(part, part) != part:
            leader[part] = leader[leader[part]]
            part = leader[part]
        return part

    for run in runs:
        for mark in marks_of(run):
            leader[root(mark)] = root(folders[run.folder])
    machines = defaultdict(list)
    for run in runs:
        machines[root(folders[run.folder])].append(run)
    return list(machines.values())


def _folders(runs: list[StoredRun], given: dict[Path, Path]) -> dict[Path, Path]:
    """Returns the folder that may tell each run from others. Within a single path, that is where their homes part."""
    if not runs or runs[0].imported_from:
        return {run.folder: _table_of(run) for run in runs}
    top, *others = set(given.values())
    if others:
        return given
    homes = {run.folder: _home(run, top) for run in runs}
    depth = len(Path(os.path.commonpath([Path(*parts) for parts in set(homes.values())])).parts) + 1
    return {folder: top.joinpath(*parts[:depth]) for folder, parts in homes.items()}


def _home(run: StoredRun, top: Path) -> tuple[str, ...]:
    """Returns the way from `top` to the folder that holds a run and its repeats, or JUBE's numbered runs."""
    home = (run.origin or run.folder).parent
    return home.relative_to(top).parts if home.is_relative_to(top) else ()


def _names(folders: dict[Path, Path]) -> dict[Path, str]:
    """Names each run's folder by as many of its last parts as it takes to tell all of them apart."""
    parts = {folder: Path(os.path.abspath(folder)).parts for folder in set(folders.values())}
    distinct = len(set(parts.values()))
    depth = 1
    while len({each[-depth:] for each in parts.values()}) < distinct:
        depth += 1
    names = {folder: printable(Path(*each[-depth:])) for folder, each in parts.items()}
    return {run: names[folder] for run, folder in folders.items()}


def _is_one_history(runs: list[StoredRun], folders: dict[Path, str]) -> bool:
    """Whether the folders are one machine's, and never ran at the same time."""
    if not all(run.date for run in runs) or len(_machines(runs, folders, _hardware)) > 1:
        return False
    for sitting in sessions(run._replace(origin=None) for run in runs):
        if len({folders[run.folder] for run in sitting}) > 1:
            return False
    return True


def _difference(runs: list[StoredRun], folders: dict[Path, str], purpose: Purpose) -> tuple[str | None, bool]:
    """Returns the first finding that some setting's folders differ, or else a plain gap that noise may explain."""
    if purpose == Purpose.HISTORY or len({folders[run.folder] for run in runs}) < 2:
        return None, False
    if purpose == Purpose.PLAN and _is_one_history(runs, folders):
        return None, False
    gap = None
    shared = list(_by_folder(runs, folders))
    for what, logs in shared:
        means = sorted((fmean(values), name) for name, values in logs.items())
        freedom = sum(len(values) - 1 for values in logs.values())
        spread = means[-1][0] - means[0][0]
        ends = f"{means[-1][1]} is {math.expm1(spread):.1%} above {means[0][1]} in {what}"
        if freedom and spread > 1e-6 and chance_if_equal(list(logs.values())) < _RISK / len(shared):
            return f"{ends}, which is beyond their noise", True
        if freedom < _FEWEST_DEGREES and any(b - a > _PLAIN_GAP for (a, _), (b, _) in itertools.pairwise(means)):
            return f"{ends}, with too few repeats to put that down to noise", True
        if spread > _PLAIN_GAP and freedom:
            gap = gap or f"{ends}, which their noise may explain"
    return gap, False


def _by_folder(runs: list[StoredRun], folders: dict[Path, str]) -> Iterator[tuple[str, dict[str, list[float]]]]:
    """For each setting that several folders have, the logarithms of its rate and of its efficiency in each."""
    for setting in settings_of(runs):
        for metric, own in ((setting.work.rate, setting.runs), (setting.work.efficiency, setting.metered)):
            logs: dict[str, list[float]] = defaultdict(list)
            for run, value in zip(own, setting.values(metric), strict=False):
                logs[folders[run.folder]].append(math.log(value))
            if len(logs) > 1:
                yield f"{metric.title} on {setting.hardware}", logs
