"""The summary as CSV and as JSON, whose keys are promises, and the content of each of a report's files."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from perjoule.analysis.costs import amount, round_amount
from perjoule.analysis.parameters import apart, parameters_of
from perjoule.analysis.repeats import RunGroup
from perjoule.analysis.summary import accelerators_percent
from perjoule.core.files import FORMATS, stamp
from perjoule.core.metrics import NODE_ENERGY, rate
from perjoule.core.statistics import Estimate
from perjoule.core.tables import csv_text
from perjoule.energy.health import HEALTH_METRICS
from perjoule.report import acceptance
from perjoule.report.caveats import warnings
from perjoule.report.content import Report
from perjoule.report.diagnosis import diagnosis_records
from perjoule.report.document import Document
from perjoule.report.over_time import all_change_records
from perjoule.report.render.page import page_content
from perjoule.report.wording import estimate_record

_TRAITS = ("system", "device_name", "devices", "nodes", "precision", "global_batch_size", "batch_size", "power_limit")
_FIRST_COLUMNS = ("workload", "model", "sequence_length", "setting", "system")
_LAST_COLUMNS = (
    *("format_version", "eval_subset_rows", "partial_energy_n", "throughput_reasons", "throughput_quality"),
    *("set", "imported_from", "changed_over_time", "doubts", "bill_scope", "bill_at_least"),
)
_NODE_COLUMNS = ("node_energy_wh", "accelerators_percent")


def file_content(report: Report, document: Document, path: Path) -> bytes:
    """Returns the page or the summary that the suffix of a file of --out asks for."""
    suffix = path.suffix.lower()
    if suffix == ".csv":
        return as_csv(report).encode()
    if suffix == ".json":
        return as_json(report).encode()
    return page_content(document, path)


def chart_files(document: Document, folder: Path, file_format: str) -> dict[Path, bytes]:
    """Returns a file for each chart: `throughput.svg`, then `throughput-2.svg`."""
    from perjoule.report.render.figures import draw

    files = {}
    seen: Counter[str] = Counter()
    for chart in document.charts:
        name = re.sub(r"\W+", "_", chart.name)[:40] or "study"
        seen[name] += 1
        if seen[name] > 1:
            name += f"-{seen[name]}"
        alone = replace(chart, subtitle=f"{chart.subtitle} {chart.source}")
        files[folder / f"{name}.{file_format}"] = draw(alone, file_format)
    return files


def as_csv(report: Report) -> str:
    rows = [_csv_row(report, setting) for setting in report.settings]
    names = list(_FIRST_COLUMNS)
    for row in rows:
        names += [name for name in row if name not in (*_LAST_COLUMNS, *_NODE_COLUMNS)]
    columns = dict.fromkeys([*names, *_LAST_COLUMNS, *_NODE_COLUMNS])
    for row, setting in zip(rows, report.settings, strict=True):
        row.update(_estimate_cells(_further_estimates(setting)))
        columns.update(dict.fromkeys(row))
    taken = set(columns)
    for row, setting in zip(rows, report.settings, strict=True):
        row.update(_parameter_cells(setting, row, taken))
        columns.update(dict.fromkeys(row))
    return csv_text([columns, *(map(row.get, columns) for row in rows)])


def _parameter_cells(setting: RunGroup, row: dict[str, Any], taken: set[str]) -> dict[str, Any]:
    """Returns the parameters that a row lacks. A user's own `batch_size` goes where a trainer's would."""
    cells = {}
    for name, value in parameters_of(setting.runs[0]).items():
        is_blank = name in (*_TRAITS, "sequence_length") and row[name] is None
        if name not in taken or is_blank:
            cells[name] = value
        elif row.get(name) != value:
            cells[apart(name)] = value
    return cells


def _csv_row(report: Report, setting: RunGroup) -> dict[str, Any]:
    row = _described(report, setting) | _estimate_cells(_estimates(report, setting))
    row["format_version"] = FORMATS["summary"]
    row["throughput_reasons"] = " ".join(reason.code for reason in setting.throughput.reasons)
    row["changed_over_time"] = "; ".join(setting.changes)
    row["doubts"] = " ".join(dict.fromkeys(row["doubts"].values()))
    return row


def _estimate_cells(estimates: Mapping[str, Estimate | None]) -> dict[str, Any]:
    cells: dict[str, Any] = {}
    for name, estimate in estimates.items():
        cells[name], cells[f"{name}_low"], cells[f"{name}_high"] = estimate[:3] if estimate else (None, None, None)
    return cells


def _described(report: Report, setting: RunGroup) -> dict[str, Any]:
    """Returns what both summaries say of a setting, beside its figures."""
    work, energy = setting.work, setting.energy
    metering = report.tariff.metering(setting) if report.tariff.given else None
    node_energy = setting.mean(NODE_ENERGY)
    doubts = {}
    for metric in setting.judged:
        if not (trust := setting.trust(metric)).judged:
            doubts[metric.key] = trust.code
    return {
        "workload": work.workload,
        "model": work.model,
        "sequence_length": work.length,
        "setting": setting.label,
        **{name: setting.traits.get(name) for name in _TRAITS},
        "n": len(setting.runs),
        "reached_n": setting.reached if setting.target else None,
        "energy_n": len(setting.metered),
        "energy_source": energy and energy.source,
        "energy_quality": energy and energy.quality,
        "eval_subset_rows": int(setting.runs[0].metrics.get("eval_subset_rows", 0)) or None,
        "partial_energy_n": sum(run.partial_energy for run in setting.runs),
        "throughput_reasons": [reason._asdict() for reason in setting.throughput.reasons],
        "throughput_quality": setting.throughput.quality,
        "set": setting.set_name or None,
        "imported_from": setting.imported_from or None,
        "changed_over_time": setting.changes,
        "doubts": doubts,
        "bill_scope": metering and metering.scope,
        "bill_at_least": metering and metering.at_least,
        "node_energy_wh": node_energy and node_energy.value,
        "accelerators_percent": accelerators_percent(setting),
    }


def _estimates(report: Report, setting: RunGroup) -> dict[str, Estimate | None]:
    """Returns the figures in the order of the summaries that users have stored. A bill that is refused is None."""
    estimates: dict[str, Estimate | None] = {}
    rates_first = sorted(setting.headlines, key=lambda metric: metric.key != rate(metric.unit.removesuffix("/s")).key)
    for metric in rates_first:
        if mean := setting.mean(metric):
            estimates[metric.key] = mean
    bill: dict[str, Estimate | None] = {}
    if setting.values(setting.work.efficiency):
        bill = dict.fromkeys(report.tariff.rates)
    bill.update(report.tariff.of(setting))
    units, per = round_amount(setting.work)  # as stored summaries have it, whatever the page shows
    for name, estimate in bill.items():
        estimates[f"{name}_per_{per.replace(' ', '_')}"] = estimate and estimate.scaled(units / amount(setting)[0])
    return estimates


def _further_estimates(setting: RunGroup) -> dict[str, Estimate]:
    """Returns the means of the metrics that are no headlines. A mean over runs would hide a GPU's bad health."""
    estimates = {}
    for key, metric in setting.metrics.items():
        if metric.headline or metric in HEALTH_METRICS or key in (*_LAST_COLUMNS, *_NODE_COLUMNS):
            continue
        if mean := setting.mean(metric):
            estimates[key] = mean
    return estimates


def as_json(report: Report) -> str:
    catalog = report.catalog
    record = {
        **stamp("summary"),
        "settings": [_setting_record(report, setting) for setting in report.settings],
        "sets": report.sets.names,
        "side_by_side": [comparison.record() for comparison in report.comparisons],
        "warnings": warnings(report),
        "check": report.acceptance and acceptance.as_record(report.acceptance),
        "changes": all_change_records(report.over_time),
        "answers": _answer_records(report),
        "scaling": _scaling_records(report),
        "tariff": asdict(report.tariff) if report.tariff.given else None,
        "suspects": [{**each._asdict(), "setting": report.name_of(each.setting)} for each in report.suspects],
        "diagnoses": diagnosis_records(report.diagnoses),
        "failed": [{"folder": str(run.folder), "status": run.status, "reason": run.reason} for run in catalog.lost],
        "skipped": catalog.skipped,
        "recomputed": catalog.recomputed,
        "not_verified": catalog.disputed,
        "studies": [{"folder": str(folder), **asdict(study)} for folder, study in catalog.studies],
    }
    return json.dumps(record, indent=1, allow_nan=False) + "\n"


def _setting_record(report: Report, setting: RunGroup) -> dict[str, Any]:
    metrics, description = {}, {}
    further = _further_estimates(setting)
    for name, estimate in (_estimates(report, setting) | further).items():
        if estimate:
            metrics[name] = estimate_record(estimate, "mean")
    for metric in (*setting.headlines, *(setting.metrics[key] for key in further)):
        description[metric.key] = {"title": metric.title, "unit": metric.unit, "better": metric.better}
    caveats = setting.caveats
    if setting.imported_from:
        caveats += setting.runs[0].notes
    return {
        **_described(report, setting),
        "metrics": metrics,
        "description": description,
        "caveats": caveats,
        "traits": setting.traits,
        "runs": [str(run.folder) for run in setting.runs],
        "earlier_runs": [str(run.folder) for run in setting.earlier],
    }


def _answer_records(report: Report) -> list[dict[str, Any]]:
    records = []
    for results in report.works:
        for answer in results.answers:
            card = answer.card
            records.append(
                {"model": results.work.title, "question": card.heading, "setting": card.answer, "text": str(card)}
            )
    return records


def _scaling_records(report: Report) -> list[dict[str, Any]]:
    records = []
    for results in report.works:
        for series in results.scaling:
            base, *larger = series.settings
            for setting in larger:
                names = {"setting": report.names[setting], "against": report.names[base], "kind": series.kind}
                percent = series.percent(setting)
                figures = {"percent": percent.value, "low": percent.low, "high": percent.high}
                records.append({**names, **figures, "caveats": series.caveats(setting)})
    return records
