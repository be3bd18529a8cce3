"""A run's result worked out again from its journals and rank records, and checked against what was stored.

This finds a file that was edited or damaged. Nothing is signed, so it cannot find a forgery of all of them.
"""

from __future__ import annotations

import json
import math
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from perjoule.core.errors import InputError, is_disk_full
from perjoule.core.files import read_record, write_record
from perjoule.core.run_folder import OK, RunFolder
from perjoule.energy.files import EnergyFiles, files_of
from perjoule.energy.journal import read_journal
from perjoule.energy.recording import Recording, read_summary
from perjoule.results.combine import combine_run

_CHECKED = (
    "status",
    "metrics",
    "device_metrics",
    "health",
    "throughput",
    "spec",
    "settings",
    "ranks",
    "labels",
    "devices",
    "phases_s",
    "provenance",
)
_CHECKED_ENERGY = ("total_wh", "complete", "source", "quality", "by_phase", "sensors")
_PLANNED = ("model", "max_len", "precision", "batch_size", "gradient_accumulation", "device_iterations", "steps")
_NAMED = 3


def recompute(folder: RunFolder, stored: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """The true result, and where the stored files differ from it. Nothing is written to `folder`."""
    try:
        records = [read_record(path, "rank") for path in folder.rank_files()]
        if stored["status"] != OK and {record["status"] for record in records} != {OK}:
            return stored, []  # it has no figures
        if not records:
            raise InputError("it has no rank.0.json. Copy the whole run folder.")
        files = [_energy_files(folder, record) for record in records]
        recordings = [read_journal(file.journal) for file in files]
        result = _combine_elsewhere(folder, records, files)
        if result["status"] == OK:
            _check_records(folder, records, recordings)
        differences = []
        for of_rank, recording in zip(files, recordings, strict=True):
            differences += _summary_differences(of_rank, recording)
    except (KeyError, TypeError, IndexError, AttributeError, ZeroDivisionError, OSError) as error:
        if is_disk_full(error):  # the scratch folder's, which is no fault of the run
            raise
        raise InputError(f"its records are damaged ({error!r}). Copy the whole run folder again.") from None

    def checked(of: dict[str, Any]) -> dict[str, Any]:
        energy = {name: of["energy"].get(name) for name in _CHECKED_ENERGY}
        return {**{name: of.get(name) for name in _CHECKED}, "energy": energy}

    return result, _described("result.json", checked(stored), checked(json.loads(json.dumps(result)))) + differences


def _energy_files(folder: RunFolder, record: dict[str, Any]) -> EnergyFiles:
    """Beside the record if they were copied there, else where ENERGY_PATH put them."""
    named = folder.path / record["energy_file"]
    for files in (files_of(folder.path / named.name), files_of(named)):
        if files and files.journal.is_file():
            return files
    raise InputError(f"rank {record['rank']}'s journal is missing. Copy the whole run folder.")


def _combine_elsewhere(folder: RunFolder, records: list[dict[str, Any]], files: list[EnergyFiles]) -> dict[str, Any]:
    """In a folder that has the raw files only, so that no stored summary can stand in for its samples."""
    with tempfile.TemporaryDirectory(prefix="perjoule-") as scratch:
        copy = RunFolder(Path(scratch))
        notes = (folder.job, folder.job_id, folder.queue, folder.nodelist, folder.ending, folder.node_power)
        for path in {*notes, *(file.journal for file in files)}:
            if path.exists():
                (copy.path / path.name).symlink_to(path.resolve())
        for record, file in zip(records, files, strict=True):
            write_record(copy.rank(int(record["rank"])), "rank", {**record, "energy_file": file.energy.name})
        return combine_run(copy, copy.path / "combined_energy.csv")


def _check_records(folder: RunFolder, records: list[dict[str, Any]], recordings: list[Recording]) -> None:
    """Throughput comes from rank 0's record, so that is held against every other witness."""
    lead = records[0]
    planned = read_record(folder.job, "job")["spec"] if folder.job.exists() else {}
    for name in _PLANNED:
        if planned.get(name) not in (None, lead["spec"].get(name)):
            raise InputError(f"job.json has {name} {planned[name]}, and rank.0.json has {lead['spec'].get(name)}.")
    for record, recording in zip(records, recordings, strict=True):
        name, window = f"rank.{record['rank']}.json", record["window"]
        for phase, seconds in [(recording.main_window, window["seconds"]), *record["phases_s"].items()]:
            marked = recording.windows[phase].seconds or 0
            if not math.isclose(seconds, marked, rel_tol=1e-6, abs_tol=1e-6):
                raise InputError(f"{name} has {seconds:.6g} s for the {phase} phase, and its journal {marked:.6g} s.")
        in_step = "work" not in window  # the ranks of a user's program may differ, and count their own work
        if in_step and (window["steps"], record["spec"]) != (lead["window"]["steps"], lead["spec"]):
            raise InputError(f"{name} and rank.0.json disagree on the steps or the settings.")
    steps = lead["window"]["steps"]
    if lead.get("losses") and steps != (timed := len(lead["losses"]) - _warmup_steps(lead)):
        raise InputError(f"rank.0.json counts {steps} steps, and has losses for {timed}.")
    times, seconds = lead["window"].get("step_s"), lead["window"]["seconds"]
    if times is not None and (len(times) != steps or not math.isclose(sum(times), seconds, rel_tol=1e-4)):
        raise InputError(f"rank.0.json has step times that do not add up to its {steps} steps in {seconds:.6g} s.")


def _warmup_steps(lead: dict[str, Any]) -> int:
    """Where a run is evaluated after each epoch, its warm-up ends inside the first."""
    spec = lead["spec"]
    if "course" not in lead:
        return spec["warmup_steps"]
    epoch_steps = math.ceil(lead["provenance"]["data_rows"]["train"] / spec["global_batch_size"])
    return min(spec["warmup_steps"], epoch_steps - 1)


def _summary_differences(files: EnergyFiles, recording: Recording) -> list[str]:
    def figures(of: Recording) -> dict[str, Any]:
        windows = {}
        for name, window in of.windows.items():
            joules = {channel: {"joules": figure.joules} for channel, figure in window.figures.items()}
            windows[name] = {"seconds": window.seconds, **joules}
        return {**windows, "channels": [channel._asdict() for channel in of.channels]}

    if not files.summary.exists():
        return []
    try:
        return _described(files.summary.name, figures(read_summary(files.summary)), figures(recording))
    except InputError:
        return [f"{files.summary.name} is damaged"]


def _described(file: str, stored: Any, true: Any) -> list[str]:
    """Returns a sentence for each of the first differences in a file."""
    differences = list(_differences(stored, true, ""))
    sentences = [f"{file} has {name} {a}, and the raw records give {b}" for name, a, b in differences[:_NAMED]]
    if len(differences) > _NAMED:
        sentences.append(f"{file} has {len(differences) - _NAMED} more differences")
    return sentences


def _differences(stored: Any, true: Any, name: str) -> Iterator[tuple[str, str, str]]:
    if isinstance(stored, list) and isinstance(true, list) and len(stored) == len(true):
        stored, true = dict(enumerate(stored)), dict(enumerate(true))
    if isinstance(stored, dict) and isinstance(true, dict):
        for key in stored:  # a later version may work out more
            yield from _differences(stored[key], true.get(key), f"{name}.{key}".lstrip("."))
    elif isinstance(stored, float) and isinstance(true, float):
        if not math.isclose(stored, true, rel_tol=1e-6):
            yield name, f"{stored:.7g}", f"{true:.7g}"
    elif stored != true:
        yield name, f"{stored!r:.80}", f"{true!r:.80}"
