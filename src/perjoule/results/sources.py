"""Energy files as the recordings of one run: ours, CARAML's and jpwr's."""

from __future__ import annotations

import itertools
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple, Sequence

from perjoule.core.errors import InputError
from perjoule.energy.files import EnergyFiles, files_of
from perjoule.energy.journal import WHOLE, read_journal
from perjoule.energy.recording import Recording, read_summary
from perjoule.results.foreign import check_nodes, read_foreign


class Loaded(NamedTuple):
    recordings: list[Recording]
    missing_ranks: list[int]
    holes: list[str]  # other reasons why the total is incomplete
    notes: list[str]


def load(paths: Sequence[Path], ranks: int | None = None, suffix_parts: int | None = None) -> Loaded:
    """Reads recordings. Any file of one stands for it, and a rank's file that does not exist is a missing rank."""
    found: dict[Path, Recording] = {}
    absent: dict[Path, int] = {}
    notes, holes, read = [], [], 0
    distinct = _distinct(paths)
    hosts = hosts_from_names(
        {path: f.suffix for path, f in distinct.items() if f and f.suffix and _is_foreign(f)}, suffix_parts
    )
    for path, files in distinct.items():
        held = _read(path, files)
        for recording in held:
            part = path if len(held) == 1 else Path(f"{path} (node {recording.host}, rank {recording.rank})")
            found[part] = recording._replace(host=recording.host or hosts.get(path, ""))
            if recording.recovered:
                who = path.name if recording.rank is None else f"rank {recording.rank}"
                notes.append(f"{who} did not finish, and was recovered from its samples")
        if held:
            read += 1
        elif files and files.rank is not None:
            absent[path] = files.rank
        elif path.exists():
            holes.append(f"{path.name} is empty: its process was killed before the first sample")
        else:
            raise InputError(f"{path} does not exist. Give the energy files that the run wrote.")
    if absent and not found and ranks is None:
        raise InputError(f"{next(iter(absent))} does not exist, or is empty. Give the files that the run wrote.")

    names = full_names(found)
    notes += [f"{short} and {full} were taken for one node" for short, full in names.items()]
    recordings = one_run({path: r._replace(host=names.get(r.host, r.host)) for path, r in found.items()})
    if len(recordings) < len(found) or read + len(absent) + len(holes) < len(paths):
        notes.append("files that hold the same recording were counted once")
    holes += check_nodes([recording for recording in recordings if not recording.has_ids])
    present = {r.rank for r in recordings if r.rank is not None}
    if recordings and not present:
        if len(recordings) < (ranks or 0):
            holes.append(f"there are files for only {len(recordings)} of {ranks} ranks")
        return Loaded(recordings, [], holes, notes)
    world = max([ranks or 0, *(r.world or 0 for r in recordings), *(n + 1 for n in [*present, *absent.values()])])
    expected = next((r.peers for r in recordings if r.peers and not ranks), range(world))
    return Loaded(recordings, sorted(set(expected) - present), holes, notes)


def _is_foreign(files: EnergyFiles) -> bool:
    return not files.summary.exists() and not files.journal.exists()


def _distinct(paths: Sequence[Path]) -> dict[Path, EnergyFiles | None]:
    """Picks one path per recording. Of another tool's pair that is the energy file, which holds its own result."""
    chosen: dict[Path, tuple[Path, EnergyFiles | None]] = {}
    for path in paths:
        if path.is_dir():
            raise InputError(f"{path} is a folder. Give the energy files in it, or --run for a run folder.")
        files = files_of(path)
        key = (files.energy if files else path).resolve()
        if key not in chosen or (files and path == files.energy):
            chosen[key] = (path, files)
    return dict(chosen.values())


def _read(path: Path, files: EnergyFiles | None) -> list[Recording]:
    if files and files.summary.exists():
        return [read_summary(files.summary)]
    if files and files.journal.exists():
        # A rank killed as it started has an empty journal and no samples.
        return [read_journal(files.journal)] if files.journal.stat().st_size else []
    if not path.exists():
        if files and path == files.energy and files.power.exists():
            return _read(files.power, files)
        return []
    if path.suffix.lower() == ".h5":
        raise InputError(f"{path} is HDF5, which can hold pickled code. Save it as CSV (--df-filetype csv).")
    return read_foreign(path, files)


def hosts_from_names(suffixes: dict[Path, str], suffix_parts: int | None) -> dict[Path, str]:
    """Reads each file's node from jpwr's suffix, `[TEXT.]HOST.PID`.

    Both TEXT and HOST may hold dots. `suffix_parts` is TEXT's count.
    """
    hosts = {}
    for path, suffix in suffixes.items():
        parts = suffix.split(".")[:-1]
        hosts[path] = ".".join(
            itertools.dropwhile(str.isdigit, parts) if suffix_parts is None else parts[suffix_parts:]
        )
    if suffix_parts is not None:
        return hosts
    by_ending: dict[str, Path] = {}
    for path, host in hosts.items():
        other = by_ending.setdefault(host.rpartition(".")[2], path)
        if hosts[other] != host:
            raise InputError(
                f"{other.name} and {path.name} may be from one node or from two. Say with --suffix-parts N how "
                "many parts of those names came from --df-suffix: 0 if it was not used, usually else 1."
            )
    return hosts


def full_names(recordings: dict[Path, Recording]) -> dict[str, str]:
    """Maps each node that some files name without its domain to the name that the others give it."""
    longer: dict[str, list[str]] = defaultdict(list)
    for host in sorted({recording.host for recording in recordings.values() if "." in recording.host}):
        longer[host.partition(".")[0]].append(host)
    names = {}
    for short in sorted({recording.host for recording in recordings.values() if not recording.has_ids}):
        if len(longer[short]) > 1:
            raise InputError(f"Node {short} may be {' or '.join(longer[short])}. Give its full name in its files.")
        if longer[short]:
            names[short] = longer[short][0]
    return names


def one_run(recordings: dict[Path, Recording]) -> list[Recording]:
    """Drop copies, and refuse files that cannot be from one run."""
    kept: dict[object, tuple[Path, Recording]] = {}
    for path, recording in recordings.items():
        if not recording.host and len(recordings) > 1:
            raise InputError(
                f"{path} does not say which node it is from, so shared sensors cannot be counted once. "
                "Add a line `nodename,NAME`, or name it energy.NAME.0.csv."
            )
        key = repr(recording) if recording.rank is None else recording.rank
        other_path, other = kept.setdefault(key, (path, recording))
        if other is not recording and other != recording:
            raise InputError(f"{other_path} and {path} differ, and both are rank {key}. Combine one run at a time.")
    with_ids = {recording.host: path for path, recording in kept.values() if recording.has_ids}
    for path, recording in kept.values():
        if not recording.has_ids and recording.host in with_ids:
            raise InputError(
                f"{path} has no device ids and {with_ids[recording.host]}, from the same node, has them, so a "
                "shared sensor cannot be counted once. Put its summary or journal file beside it."
            )
    spans = []
    for path, recording in kept.values():
        window = recording.windows.get(WHOLE)
        if window and window.start is not None and window.seconds is not None:
            spans.append((window.start, window.start + window.seconds, path))
    ranked_or_ours = all(r.world for _, r in kept.values())
    # Clocks of different nodes are allowed a minute's difference; those of one run folder are not questioned.
    if spans and not (ranked_or_ours and len({path.parent for path in recordings}) == 1):
        first_end, last_start = min(spans, key=lambda span: span[1]), max(spans)
        slack = 0 if recordings[first_end[2]].host == recordings[last_start[2]].host else 60
        if last_start[0] > first_end[1] + slack:
            raise InputError(f"{first_end[2]} had ended before {last_start[2]} began. Combine one run at a time.")
    return [r._replace(host=r.host or "unknown") for _, r in kept.values()]
