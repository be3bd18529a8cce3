"""`perjoule.load`: runs as a DataFrame."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from perjoule.analysis.loading import load_runs
from perjoule.analysis.parameters import apart, job_parameters_of, parameters_of
from perjoule.analysis.run import StoredRun
from perjoule.analysis.trust import trust
from perjoule.core.errors import InputError
from perjoule.core.hostlist import compress
from perjoule.core.log import log
from perjoule.core.run_folder import OK

_FIRST = ("folder", "workload", "model", "status", "date", "hosts", "job_id")
_LAST = ("energy_source", "energy_scope", "energy_quality", "throughput_quality", "doubts", "reason", "imported_from")

AnyPath = str | os.PathLike[str]


def load(*paths: AnyPath | Iterable[AnyPath], recompute: bool = False) -> pd.DataFrame:
    """Returns a row for each run under the paths, oldest first, and a column for each parameter and metric.

    A run that failed has a row, with its `status` and no figures. `doubts` names what keeps a figure from deciding
    anything. With `recompute`, the figures are worked out again from the raw samples.
    """
    catalog = load_runs(_flattened(paths), recompute, tables=True)
    catalog.require_verified()
    for reason in catalog.skipped:
        log.warning(f"left out: {reason}")
    runs = [*catalog.runs, *catalog.imported]
    metrics: dict[str, None] = {}
    for run in runs:
        metrics.update(dict.fromkeys(run.metrics))
    taken = {*_FIRST, *_LAST, *metrics} - {"workload", "model"}
    parameters: dict[str, None] = {}
    rows = []
    for run in runs:
        given = job_parameters_of(run) | parameters_of(run)
        own = {apart(name) if name in taken else name: value for name, value in given.items()}
        parameters.update(dict.fromkeys(own))
        rows.append({**own, **run.metrics, **_facts(run)})
    table = pd.DataFrame(rows, columns=list(dict.fromkeys([*_FIRST, *parameters, *metrics, *_LAST])))
    table["date"] = pd.to_datetime(table["date"], utc=True)
    return table.sort_values("date", kind="stable", ignore_index=True)


def _flattened(given: Iterable[AnyPath | Iterable[AnyPath]]) -> list[Path]:
    paths = []
    for entry in given:
        several = [entry] if isinstance(entry, (str, os.PathLike)) else entry
        paths += [Path(path).expanduser() for path in several]
    if not paths:
        raise InputError("no runs are named. Give a folder, as in perjoule.load('runs').")
    return paths


def _facts(run: StoredRun) -> dict[str, Any]:
    energy, described = run.energy, run.description
    doubts = []
    if run.status == OK:
        doubts = [trust(run, metric).code for metric in (described.rate, described.efficiency)]
    return {
        "folder": str(run.folder),
        "workload": described.workload,
        "model": described.title,
        "status": run.status,
        "date": run.date,
        "hosts": compress(run.hosts),
        "job_id": run.job_id or None,
        "energy_source": energy and energy.source,
        "energy_scope": energy and energy.scope,
        "energy_quality": energy and energy.quality,
        "throughput_quality": run.throughput.quality,
        "doubts": " ".join(dict.fromkeys(filter(None, doubts))),
        "reason": run.reason or None,
        "imported_from": run.imported_from or None,
    }
