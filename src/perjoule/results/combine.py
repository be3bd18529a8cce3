"""From the files of a run to result.json and combined_energy.csv."""

from __future__ import annotations

import functools
import json
from datetime import datetime, timezone
from pathlib import Path
from typing import Any, Sequence

from perjoule.core.accelerators import peak_tflops
from perjoule.core.errors import InputError
from perjoule.core.files import check_replaceable, read_record, write_record, write_text
from perjoule.core.metrics import NODE_ENERGY
from perjoule.core.run_folder import FAILED, OK, RunFolder
from perjoule.core.secrets import masked, secrets_in, without_secrets
from perjoule.core.workload import Measured
from perjoule.energy.files import files_of
from perjoule.energy.totals import Total
from perjoule.results.counted import counted_notes, counted_status, suspension_section
from perjoule.results.energy import combined_table, energy_section, total_of
from perjoule.results.fast_paths import FAST_PATH_LOST, fast_paths_section, lost_notes
from perjoule.results.health import health_section
from perjoule.results.host_bound import HOST_BOUND, host_bound_note, host_figures
from perjoule.results.hosts import allocated, group_status, hosts_of
from perjoule.results.metrics import common_figures, device_metrics, device_watts
from perjoule.results.node_energy import node_section, with_scraped_power
from perjoule.results.sources import Loaded, load
from perjoule.results.status import log_tail, run_status
from perjoule.results.steadiness import Throughput, throughput_section, with_disturbances
from perjoule.workloads import stored

_NO_TIME_S = 0.002


def combine_files(paths: Sequence[Path], output: Path, ranks: int | None, suffix_parts: int | None) -> dict[str, Any]:
    """Combines energy files. Those of one run folder get that run's other figures too."""
    _refuse_overwrite(output)
    folders = {path.parent.resolve() for path in paths}
    folder = RunFolder(folders.pop())
    if not folders and folder.rank(0).exists():
        return combine_run(folder, output, paths)
    loaded = load(paths, ranks, suffix_parts)
    total = total_of(loaded)
    result: dict[str, Any] = {"energy": energy_section(loaded, total)}
    if health := health_section(loaded.recordings):
        result["health"] = health
    return _write(without_secrets(result), loaded, total, output)


def combine_run(folder: RunFolder, output: Path, paths: Sequence[Path] = ()) -> dict[str, Any]:
    job = read_record(folder.job, "job") if folder.job.exists() else {}
    records = [read_record(path, "rank") for path in folder.rank_files()]
    if not job and not records:
        raise InputError(f"{folder.path} holds no job.json and no rank record. Give a run folder.")
    lead = records[0] if records else job
    (workload, spec), ranks = stored(lead["spec"]), lead["world"]
    workload, spec = workload.as_run(spec, records)
    planned_ranks = job.get("world", ranks)
    marker = folder.ending.read_text() if folder.ending.exists() else ""
    log = log_tail(folder.path / job.get("error_log", "job.err"))
    status, reason = run_status(records, ranks, marker, log)
    if workload.is_external:
        status, reason = counted_status(records, status, log) or (status, reason)
        planned_ranks = planned_ranks if ranks % planned_ranks else ranks  # each task may start ranks of its own
    status, reason = group_status(folder, job) or (status, reason)

    _refuse_overwrite(output)
    loaded = load(paths or _energy_files(folder, records), ranks)
    if status == OK:
        loaded = with_scraped_power(loaded, folder, records, spec)
    sensed = spec.devices(ranks) if spec.platform.accelerator else None
    total = total_of(loaded, devices=sensed)
    devices = [{"rank": r["rank"], "host": r["host"], **r["device"]} for r in records if "device" in r]
    uuids = [device["uuid"] for device in devices if device.get("uuid")]
    if status == OK and len(set(uuids)) < len(uuids) and not workload.is_external:
        status, reason = FAILED, "several ranks ran on one GPU. Give each task its own."

    if status == OK and ranks != planned_ranks:
        status, reason = FAILED, f"the job has {planned_ranks} ranks, and the trainer saw {ranks}. Check the launcher."

    figures: dict[str, Any] = {}
    throughput, by_device = None, []
    energy = energy_section(loaded, total)
    if status == OK:
        windows = [record["window"] for record in records]
        throughput = throughput_section(windows) or suspension_section(windows)
        names = {device["name"] for device in devices}
        peak = job.get("peak_tflops") or (peak_tflops(names.pop()) if len(names) == 1 else None)
        figures = common_figures(workload, spec, records, _watt_hours([total]))
        figures.update(host_figures(records, total))
        if node := node_section(loaded, total, allocated(folder)):
            energy["node"], figures[NODE_ENERGY.key] = node, node["total_wh"]
        of_phases = functools.partial(_phases_wh, loaded, sensed, lead["phases_s"])
        of_devices = functools.partial(device_watts, loaded, sensed, records)
        measured = Measured(dict(figures), ranks, lead, peak, of_phases, records, of_devices)
        try:
            figures.update(workload.figures(spec, measured))
            workload.check_figures(figures)
            by_device = device_metrics(workload, spec, measured)
            throughput = with_disturbances(throughput, workload.disturbances(spec, measured))
        except Exception as error:  # a user's code, and the run must still get its row
            reason = f"the figures of {workload.name} failed ({type(error).__name__}: {error})"
            status, figures, throughput = FAILED, {}, None
    labels = {"dataset": workload.dataset(spec)}
    labels.update(job.get("labels", {}), system=spec.system or job.get("labels", {}).get("system"))
    for name, path in (("job_id", folder.job_id), ("queue", folder.queue)):
        if path.exists():
            labels[name] = path.read_text().strip()
    if throughput:
        labels["throughput_quality"] = throughput["quality"]  # the labels are the text cells of the run's row
    provenance = dict(lead.get("provenance", {}))
    provenance.update({name: value for name, value in job.get("provenance", {}).items() if value})
    fast_paths = fast_paths_section(records)
    coded = [(FAST_PATH_LOST, note) for note in lost_notes(fast_paths)]
    replayed = "cuda_graphs" in fast_paths.get("fast_paths", ())
    if note := host_bound_note(spec, figures, total, Throughput.of(throughput), replayed):
        coded.append((HOST_BOUND, note))
    result: dict[str, Any] = {
        "status": status,
        "reason": reason,
        "description": workload.description(spec),
        "started": _date(min((r["started_at"] for r in records if "started_at" in r), default=None)),
        "ended": _date(
            max((r["ended_at"] for r in records), default=folder.ending.stat().st_mtime if marker else None)
        ),
        "hosts": hosts_of(folder, job, records, status),
        "notes": [
            *job.get("notes", []),
            *_window_notes(lead),
            *counted_notes(records),
            *workload.notes(spec, figures, lead),
            *(text for _, text in coded),
        ],
        "note_codes": sorted({code for code, _ in coded}),
        "labels": labels,
        "settings": workload.settings(spec, ranks),
        "metrics": figures,
        **({"device_metrics": by_device} if by_device else {}),
        "throughput": throughput,
        **fast_paths,
        **{name: lead[name] for name in ("power_limit_search", "predicted_memory_bytes") if name in lead},
        "phases_s": lead.get("phases_s", {}),
        "peak_memory_bytes": max((r.get("peak_memory_bytes") or 0 for r in records), default=0) or None,
        "spec": lead["spec"],
        "ranks": ranks,
        "devices": devices,
        "provenance": provenance,
        "energy": energy,
    }
    if health := health_section(loaded.recordings, records):
        result["health"] = health
    return _write(without_secrets(result, secrets_in(job)), loaded, total, output)


def _date(unix_time: float | None) -> str | None:
    return None if unix_time is None else datetime.fromtimestamp(unix_time, timezone.utc).isoformat(timespec="seconds")


def _watt_hours(totals: Sequence[Total]) -> float | None:
    known = [total.joules for total in totals if total.complete and total.joules is not None]
    return sum(known) / 3600 if len(known) == len(totals) else None


def _phases_wh(loaded: Loaded, devices: int | None, phases_s: dict[str, float], phases: Sequence[str]) -> float | None:
    """Returns the energy of these phases together. One with no steps in it is too short to have a sample."""
    return _watt_hours([total_of(loaded, name, devices) for name in phases if phases_s.get(name, 0) > _NO_TIME_S])


def _energy_files(folder: RunFolder, records: Sequence[dict[str, Any]]) -> list[Path]:
    """Returns the files that the ranks name, and those of ranks that left a journal and no record."""
    paths = [folder.path / record["energy_file"] for record in records if "energy_file" in record]
    for journal in folder.path.glob("*.journal.jsonl"):
        if files := files_of(journal):
            paths.append(files.energy)
    return list(dict.fromkeys(paths))


def _window_notes(lead: dict[str, Any]) -> list[str]:
    window, notes = lead.get("window", {}), []
    if window.get("shortened_by_time_limit"):
        notes.append(f"the time limit shortened the window to {window['steps']} steps")
    asked, held = lead["spec"].get("power_limit"), lead.get("power_limit_w")
    if window and asked and held != asked:
        notes.append(f"the power limit of {asked:g} W was not in force throughout: the node has a cap of its own")
    return notes


def _refuse_overwrite(output: Path) -> None:
    """Refuses to replace anything but an earlier combined table, which can be made again."""
    check_replaceable(output, b",nodename,rank", "a combined energy table")


def _write(result: dict[str, Any], loaded: Loaded, total: Total, output: Path) -> dict[str, Any]:
    result_path = output.with_name("result.json")
    if result_path.exists():
        try:
            old = json.loads(result_path.read_text(encoding="utf-8"))
            replaceable = old["format"] == "perjoule-result" and masked(old.get("spec")) in (None, result.get("spec"))
        except (ValueError, KeyError, TypeError):
            replaceable = False
        if not replaceable:
            raise InputError(f"{result_path} holds another result. Put --output in another folder.")
    output.parent.mkdir(parents=True, exist_ok=True)
    write_text(output, combined_table(loaded, total))
    write_record(result_path, "result", result)
    return result
