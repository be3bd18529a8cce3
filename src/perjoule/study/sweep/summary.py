"""A sweep's runs, and each experiment's mean and standard error over its seeds and folds."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from perjoule.core.files import write_text
from perjoule.core.migrations import reason_codes
from perjoule.core.platforms import GPUS
from perjoule.core.run_folder import OK
from perjoule.core.statistics import standard_error
from perjoule.core.study_record import Cell, Study, Table, shown
from perjoule.core.tables import csv_text
from perjoule.energy.channel import ESTIMATED
from perjoule.energy.quality import SHARED_DEVICE
from perjoule.results.metrics import subset_caveat
from perjoule.results.steadiness import Throughput, worst
from perjoule.study.sweep.configs import CAPRICCIO
from perjoule.study.sweep.plan import SweepTrial

SHARED = "shared"
_METRICS = {metric.key: metric for metric in CAPRICCIO.metrics}
# By their columns in the CSV files.
_FIGURES = {
    "training_s": _METRICS["training_s"],
    "dev_accuracy": _METRICS["accuracy"],
    "best_dev_accuracy": _METRICS["best_accuracy"],
    "test_accuracy": _METRICS["test_accuracy"],
    "energy_wh": _METRICS["training_energy_wh"],
}

Row = dict[str, Any]


def _energy_source(entry: Mapping[str, Any]) -> str | None:
    """Return the source of a trial's energy, or SHARED.

    An estimate counts the trial's own processes. A sensor counts whoever else is on its device too.
    """
    energy = entry.get("energy")
    if entry["status"] != OK or not energy or not energy["source"]:
        return None
    others_seen = SHARED_DEVICE in reason_codes(energy)
    unshared = {"node": [energy["source"]], "gpu": [f"{gpu.sensor}:gpu" for gpu in GPUS], None: []}[entry["alone_on"]]
    return energy["source"] if energy["source"] in (*unshared, ESTIMATED) and not others_seen else SHARED


def run_row(trial: SweepTrial, entry: Mapping[str, Any]) -> Row:
    figures = {column: entry.get("metrics", {}).get(metric.key) for column, metric in _FIGURES.items()}
    source, devices = _energy_source(entry), entry.get("devices")
    throughput = Throughput.of(entry.get("throughput"))
    if source == SHARED:
        figures["energy_wh"] = None
    return {
        "config": trial.config,
        "model": trial.model,
        "fold": trial.fold.name,
        "seed": trial.spec.seed,
        "status": entry["status"],
        **figures,
        "energy_source": source,
        "energy_quality": entry["energy"]["quality"] if figures["energy_wh"] is not None else None,
        "host": devices[0]["host"] if devices else None,
        "devices": f"{len(devices)} x {devices[0]['name']}" if devices else None,
        "folder": entry["folder"],
        "reason": entry["reason"],
        "eval_subset_rows": entry.get("metrics", {}).get("eval_subset_rows"),
        "throughput_reasons": throughput.why,
        "throughput_quality": throughput.quality,
    }


def mean_and_error(values: Sequence[float]) -> tuple[float | None, float | None]:
    """Return the mean and its standard error, which one value does not have."""
    if len(values) < 2:
        return next(iter(values), None), None
    return fmean(values), standard_error(values)


def experiment_rows(runs: Sequence[Row]) -> list[Row]:
    groups: dict[tuple[str, str], list[Row]] = {}
    for run in runs:
        groups.setdefault((run["config"], run["model"]), []).append(run)
    rows = []
    for (config, model), group in groups.items():
        good = [run for run in group if run["status"] == OK]
        sources = sorted({run["energy_source"] or "unknown" for run in good})
        devices = sorted({run["devices"] for run in good})
        unlike = {"training_s": len(devices) > 1, "energy_wh": len(devices) > 1 or len(sources) > 1}
        row: Row = {"config": config, "model": model, "n": len(good), "failed": len(group) - len(good)}
        for column in _FIGURES:
            values = [run[column] for run in good]
            # A mean stands for all n runs, and never mixes machines or kinds of energy.
            whole = None not in values and not unlike.get(column)
            row[f"{column}_mean"], row[f"{column}_se"] = mean_and_error(values if whole else [])
        row.update(energy_source=" and ".join(sources), devices=" and ".join(devices))
        row["throughput_quality"] = worst([Throughput(run["throughput_quality"]) for run in good]).quality
        rows.append(row)
    return rows


def with_error(row: Row, column: str) -> str:
    mean, error = row[f"{column}_mean"], row[f"{column}_se"]
    if error is None:
        return shown(mean)
    return f"{shown(mean)} ± {error:.2g}" if error < 10 else f"{shown(mean)} ± {error:,.0f}"


def figures_line(row: Row) -> str:
    """Return a run's figures, or an experiment's, for the log."""
    texts = {m.title: shown(row[name]) if name in row else with_error(row, name) for name, m in _FIGURES.items()}
    parts = [f"{title[0].lower()}{title[1:]} {text}" for title, text in texts.items() if text]
    if Throughput(row["throughput_quality"]).unsteady:
        parts.append("not steady")
    return ", ".join(parts) + (f" [{row['energy_source']}]" if row["energy_source"] else "")


def write_summary(folder: Path, runs: Sequence[Row], planned: int) -> Study:
    experiments = experiment_rows(runs)
    for name, records in (("runs.csv", runs), ("experiments.csv", experiments)):
        write_text(folder / name, csv_text([records[0], *(record.values() for record in records)]))
    rows: list[list[Cell]] = []
    for experiment in experiments:
        figures = [with_error(experiment, column) for column in _FIGURES]
        rows.append(
            [experiment["config"], experiment["model"], experiment["n"], experiment["failed"] or None, *figures]
        )
    columns = ["Config", "Model", "n", "Failed", *(metric.title for metric in _FIGURES.values())]
    table = Table("Mean ± standard error over seeds and folds", columns, rows)
    study = Study("sweep", "Fine-tuning sweep", _findings(runs, planned), [table])
    study.write(folder)
    return study


def _findings(runs: Sequence[Row], planned: int) -> list[str]:
    failed = [run for run in runs if run["status"] != OK]
    findings = [f"{len(runs) - len(failed)} of {planned} trials succeeded."]
    sources = {run["energy_source"] for run in runs} - {None}
    if sources - {SHARED}:
        findings.append(f"Energy source: {', '.join(sorted(sources - {SHARED}))}.")
    if len({run["devices"] for run in runs if run["status"] == OK}) > 1:
        findings.append("The trials ran on unlike devices. An experiment that mixes them has no mean time or energy.")
    if SHARED in sources:
        findings.append(
            "Energy on a shared device belongs to no one trial, and is blank. Give each trial a whole GPU "
            "(--gpus-per-trial 1) or, on CPUs, a whole node."
        )
    unsteady = [run for run in runs if Throughput(run["throughput_quality"]).unsteady]
    if unsteady:
        findings.append(
            f"Not steady: {len(unsteady)} of the trials. Their time and energy are in the means as they were."
        )
        findings += [f"{run['throughput_reasons']} (see {run['folder']})" for run in unsteady[:5]]
    findings += [f"In some trials, {subset}." for subset in dict.fromkeys(filter(None, map(subset_caveat, runs)))]
    findings += [f"{run['status']}: {run['reason']} (see {run['folder']})" for run in failed[:10]]
    if len(failed) > 10:
        findings.append(f"runs.csv has {len(failed) - 10} more failures.")
    return findings
