"""How a report's figures came about: the method, the sensors, the software and every run."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence

from perjoule.analysis.description import printable
from perjoule.analysis.labels import phrase
from perjoule.analysis.repeats import RunGroup
from perjoule.analysis.roles import Role, names_of
from perjoule.core.study_record import Cell, Table
from perjoule.report.content import Report
from perjoule.report.document import FOLDED, Section
from perjoule.report.wording import filled_table, listed

_METHOD = (
    "Throughput and energy come from the same steady window of each run, after set-up and warm-up. Intervals are "
    'Student\'s, across runs. A bill takes the widest scope that was measured, and reads "at least" where that is not '
    "the whole node. A figure that cannot be judged gets no rank and no bill. A blank is unknown. A setting is the "
    "repeats of one configuration on one kind of machine."
)
_STEP_TIMES = ("step_median_s", "step_spread_s", "step_slowest_s")
_Row = tuple[str, ...]


def method_section(report: Report) -> Section:
    if not report.settings:
        return Section()
    tables = [
        _grouped(report, "Energy source and quality", ("Source", "Scope", "Quality", "Remarks"), _energy_quality),
        _grouped(report, "Provenance", ("Device", "Software", "Data"), _provenance),
    ]
    every_run = Section("Every finished run", tables=[_every_run(report)], look=FOLDED)
    return Section("Method and provenance", [_METHOD], tables, sections=[every_run], anchor="background")


def _grouped(report: Report, title: str, columns: Sequence[str], rows_of: Callable[[RunGroup], list[_Row]]) -> Table:
    """Returns each distinct row once, with the settings that have it."""
    having: dict[_Row, list[str]] = defaultdict(list)
    for setting, name in report.names.items():
        for row in dict.fromkeys(rows_of(setting)):
            having[row].append(name)
    rows = []
    for row, names in having.items():
        which = "all" if len(names) == len(report.names) > 1 else listed(names, 3, "; ")
        rows.append({"Settings": which, **dict(zip(columns, row, strict=True))})
    return filled_table(title, rows)


def _energy_quality(setting: RunGroup) -> list[_Row]:
    remarks = [caveat for caveat in setting.caveats if caveat != setting.unsteadiness]  # that has its own table
    described = ("unknown", "", "")
    if energy := setting.energy:
        described = (energy.source, energy.scope, energy.quality)
        remarks += energy.reasons
    for run in setting.runs:
        remarks += run.energy_warnings
    return [(*described, listed(remarks, 6, "; "))]


def _provenance(setting: RunGroup) -> list[_Row]:
    rows: list[_Row] = []
    for run in setting.runs:
        software = [f"{name} {value}" for name, value in run.provenance.items()]
        software += [phrase(name, run.traits[name]) for name in sorted(names_of(Role.CODE)) if run.traits.get(name)]
        data = listed((run.dataset, run.traits["data"]), separator=" ")
        rows.append((run.traits["device_name"], "; ".join(software), data))
    return rows


def _every_run(report: Report) -> Table:
    rows = []
    for setting, name in report.names.items():
        metrics = [*setting.judged, *(setting.metrics[key] for key in _STEP_TIMES if key in setting.metrics)]
        for run in (*setting.earlier, *setting.runs):
            row: dict[str, Cell] = {"Setting": name}
            row.update({metric.title: run.metrics.get(metric.key) for metric in metrics})
            row["Energy"] = run.energy and f"{run.energy.source}, {run.energy.quality}"
            row["Throughput"] = run.throughput.quality
            row["Job"] = run.job_id
            row["Hosts"] = listed(host for host, _ in run.devices)
            row["Folder"] = printable(run.folder)
            rows.append(row)
    return filled_table("", rows)
