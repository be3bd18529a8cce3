"""The summary as CSV, JSON or Markdown, and the writing of all of a report's files."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from perjoule.analysis.costs import amount
from perjoule.analysis.repeats import RunGroup
from perjoule.core.files import FORMATS, stamp
from perjoule.core.metrics import rate
from perjoule.core.statistics import Estimate
from perjoule.core.study_record import Table, shown
from perjoule.core.tables import csv_text
from perjoule.report.content import Report
from perjoule.report.outputs import MARK, write_all
from perjoule.report.wording import estimate_record

_TRAITS = ("system", "device_name", "devices", "nodes", "precision", "global_batch_size", "batch_size", "power_limit")
_QUALITY = ("eval_subset_rows", "partial_energy_n", "throughput_reasons", "throughput_quality")
_VERDICT = ("doubts", "bill_scope", "bill_at_least")


def _described(setting: RunGroup) -> dict[str, Any]:
    work, energy = setting.work, setting.energy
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
    }


def _quality(setting: RunGroup) -> dict[str, Any]:
    subset = int(setting.runs[0].metrics.get("eval_subset_rows", 0)) or None
    partial = sum(run.partial_energy for run in setting.runs)
    reasons = [reason._asdict() for reason in setting.throughput.reasons]
    return dict(zip(_QUALITY, (subset, partial, reasons, setting.throughput.quality), strict=True))


def _origin(setting: RunGroup) -> dict[str, Any]:
    return {"set": setting.set_name or None, "imported_from": setting.imported_from or None}


def _doubts(setting: RunGroup) -> dict[str, str]:
    """Returns the code for each judged metric that decides nothing."""
    return {metric.key: doubt.code for metric in setting.judged if not (doubt := setting.trust(metric)).judged}


def _bill(report: Report, setting: RunGroup) -> dict[str, Any]:
    metering = report.tariff.metering(setting) if report.tariff.given else None
    return {"bill_scope": metering and metering.scope, "bill_at_least": metering and metering.at_least}


def _estimates(report: Report, setting: RunGroup) -> dict[str, Estimate | None]:
    """Returns the figures in the order of the summaries that users have stored. A bill that is refused is None."""
    metrics = sorted(setting.headlines, key=lambda metric: metric.key != rate(metric.unit.removesuffix("/s")).key)
    found: dict[str, Estimate | None] = {metric.key: mean for metric in metrics if (mean := setting.mean(metric))}
    bill = {
        **dict.fromkeys(report.tariff.rates if setting.values(setting.work.efficiency) else ()),
        **report.tariff.of(setting),
    }
    per = amount(setting.work)[1].replace(" ", "_")
    return found | {f"{name}_per_{per}": estimate for name, estimate in bill.items()}


def as_csv(report: Report) -> str:
    rows = []
    for setting in report.settings:
        row = _described(setting)
        for name, estimate in _estimates(report, setting).items():
            row.update(
                zip((name, f"{name}_low", f"{name}_high"), estimate[:3] if estimate else [None] * 3, strict=True)
            )
        codes = " ".join(reason.code for reason in setting.throughput.reasons)
        row.update(_origin(setting), changed_over_time="; ".join(setting.changes))
        row.update(_bill(report, setting), doubts=" ".join(dict.fromkeys(_doubts(setting).values())))
        rows.append({**row, "format_version": FORMATS["summary"], **_quality(setting), "throughput_reasons": codes})
    first = ("workload", "model", "sequence_length", "setting", "system")
    last = ("format_version", *_QUALITY, "set", "imported_from", "changed_over_time", *_VERDICT)
    columns = dict.fromkeys([*first, *(name for row in rows for name in row if name not in last), *last])
    return csv_text([columns, *(map(row.get, columns) for row in rows)])


def as_json(report: Report) -> str:
    settings = [
        {
            **_described(setting),
            **_quality(setting),
            **_origin(setting),
            "changed_over_time": setting.changes,
            "doubts": _doubts(setting),
            **_bill(report, setting),
            "metrics": {
                name: estimate_record(each, "mean") for name, each in _estimates(report, setting).items() if each
            },
            "description": {m.key: {"title": m.title, "unit": m.unit, "better": m.better} for m in setting.headlines},
            "caveats": [*setting.caveats, *(setting.runs[0].notes if setting.imported_from else ())],
            "traits": setting.traits,
            "runs": [str(run.folder) for run in setting.runs],
            "earlier_runs": [str(run.folder) for run in setting.earlier],
        }
        for setting in report.settings
    ]
    scaling = [
        {"setting": report.names[setting], "against": report.names[series.settings[0]], "kind": series.kind}
        | dict(zip(("percent", "low", "high"), series.percent(setting)[:3], strict=True))
        | {"caveats": series.caveats(setting)}
        for section in report.sections
        for series in section.scaling
        for setting in series.settings[1:]
    ]
    record = {
        **stamp("summary"),
        "settings": settings,
        "sets": report.sets.names,
        "side_by_side": [versus.record for versus in report.versus],
        "warnings": report.warnings,
        **report.watch.record,
        "answers": [
            {"model": section.work.title, "question": card.heading, "setting": card.setting, "text": str(card)}
            for section in report.sections
            for card in section.cards
        ],
        "scaling": scaling,
        "tariff": asdict(report.tariff) if report.tariff.given else None,
        "suspects": [{**each._asdict(), "setting": report.name_of(each.setting)} for each in report.suspects],
        "failed": [{"folder": str(run.folder), "status": run.status, "reason": run.reason} for run in report.failed],
        "skipped": report.found.skipped,
        "recomputed": report.found.recomputed,
        "not_verified": report.found.disputed,
        "studies": [{"folder": str(folder), **asdict(study)} for folder, study in report.found.studies],
    }
    return json.dumps(record, indent=1, allow_nan=False) + "\n"


def _literal(text: object) -> str:
    """Markdown that renders as this very text, with no link, image, formula or HTML in it."""
    escaped = re.sub(r"[\\`*\[\]<>|~$&#@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.", r"\\\g<0>", str(text).strip())
    return re.sub(r"^(\d*)([-+.)](?: |$)|-(?=-))", r"\1\\\2", escaped)  # or it would begin a list or a rule


def _markdown_table(table: Table) -> Iterator[str]:
    rows = [table.columns, *([shown(cell) for cell in row] for row in table.rows)]
    lines = ["| " + " | ".join(map(_literal, row)) + " |" for row in rows]
    if table.title:
        yield f"### {_literal(table.title)}"
    yield "\n".join([lines[0], "|" + "---|" * len(table.columns), *lines[1:]])


def _bullets(items: list[Any]) -> str:
    return "\n".join(f"- {_literal(item)}" for item in items)


def as_markdown(report: Report, title: str) -> str:
    blocks = [f"<!-- {MARK} -->", f"# {_literal(title)}", _literal(report.extent), _bullets(report.warnings)]
    contract = report.watch.contract
    parts: list[tuple[str, list[Any], list[Table]]] = [
        *([(f"{contract.title}: {contract.verdict}", contract.findings, contract.tables)] if contract else []),
        *((v.title, [*v.findings, *v.remarks], [v.table] if v.comparison.pairs else []) for v in report.versus),
        ("Figures for each device", [], report.per_device),
        *((f"{s.work.title}: {s.description}", s.cards, s.tables) for s in report.sections),
        *((part.title, part.findings, part.tables) for part in report.watch.parts),
        *((study.title, study.findings, study.tables) for _, study in report.found.studies),
        ("Problems", [], report.problems),
        ("Method and provenance", [], report.background),
    ]
    for heading, findings, tables in parts:
        if findings or tables:
            blocks += [f"## {_literal(heading)}", _bullets(findings)]
            blocks += [block for table in tables for block in _markdown_table(table)]
    return "\n\n".join(filter(None, blocks)) + "\n"


def write_report(report: Report, title: str, documents: list[Path], figures: Path | None, kind: str) -> None:
    """Matplotlib is loaded only here, so that --help and a refusal are quick."""
    from perjoule.report.canvas import render
    from perjoule.report.gallery import gallery_of
    from perjoule.report.page import page

    gallery = gallery_of(report)
    writers = {
        ".html": lambda: page(report, gallery, title),
        ".csv": lambda: as_csv(report),
        ".json": lambda: as_json(report),
        ".md": lambda: as_markdown(report, title),
    }
    files = {path: writers[path.suffix.lower()]().encode() for path in documents}
    if figures:
        files |= {figures / f"{name}.{kind}": render(picture, kind) for name, picture in gallery.by_file_name()}
    write_all(files)
