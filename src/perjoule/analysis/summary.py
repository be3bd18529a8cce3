"""Each setting's mean, 95% interval and number of runs."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import fmean

from perjoule.analysis.repeats import RunGroup, settings_of
from perjoule.analysis.run import StoredRun
from perjoule.analysis.scaling import efficiency_table, mixtures, scaling_series
from perjoule.analysis.scopes import ACCELERATORS
from perjoule.core.metrics import NODE_ENERGY
from perjoule.core.run_folder import COMPILED, OK
from perjoule.core.statistics import Estimate
from perjoule.core.study_record import Cell, Table, shown


def energy_label(setting: RunGroup) -> str:
    energy = setting.energy
    if energy is None:
        return ""
    count = f", n = {len(setting.metered)}" if len(setting.metered) < len(setting.runs) else ""
    return f"{energy.source}, {energy.quality}{count}"


def accelerators_percent(setting: RunGroup) -> float | None:
    """Returns the accelerators' share of the nodes' energy, if every run measured both."""
    shares = []
    for run in setting.metered:
        of_nodes = run.metrics.get(NODE_ENERGY.key)
        if not of_nodes or not run.energy or ACCELERATORS not in run.energy.by_scope:
            return None
        shares.append(100 * run.energy.by_scope[ACCELERATORS] / of_nodes)
    return fmean(shares) if shares else None


def throughput_label(setting: RunGroup) -> str:
    """Blank for runs that recorded no step times."""
    throughput = setting.throughput
    codes = ", ".join(dict.fromkeys(reason.code for reason in throughput.reasons))
    return f"{throughput.quality} ({codes})" if codes else throughput.quality or ""


def full_names(settings: Sequence[RunGroup]) -> dict[RunGroup, str]:
    """Labels, with the model and length where those vary."""
    several = len({setting.work for setting in settings}) > 1
    return {setting: f"{setting.work.title}, {setting.label}" if several else setting.label for setting in settings}


def scaling_summary(runs: Sequence[StoredRun]) -> tuple[Table, list[str]]:
    """Returns the efficiency of each series among the runs, and remarks on sizes that form none."""
    settings = settings_of(runs)
    failed = [run for run in runs if run.status not in (OK, COMPILED)]
    return efficiency_table(scaling_series(settings, failed)), mixtures(settings)


def summary_table(runs: Sequence[StoredRun]) -> Table:
    """Returns a row for each setting. Runs that are not `ok` do not count."""
    settings = settings_of(runs)
    metrics = []
    for setting in settings:
        for metric in setting.judged:
            if setting.values(metric) and metric not in metrics:
                metrics.append(metric)
    columns = ["Setting", "n"]
    for metric in metrics:
        columns += [metric.title, "±"]
    columns.append("Energy")
    unsteady = any(setting.throughput.unsteady for setting in settings)
    if unsteady:
        columns.append("Throughput")
    rows = []
    for setting, name in full_names(settings).items():
        row: list[Cell] = [name, len(setting.runs)]
        for estimate in map(setting.mean, metrics):
            row += [estimate.value, _spread(estimate)] if estimate else [None, None]
        row.append(energy_label(setting))
        if unsteady:
            row.append(throughput_label(setting))
        rows.append(row)
    return Table("Means over runs, ± the 95% interval", columns, rows)


def _spread(estimate: Estimate) -> Cell:
    return f"(runs: {'; '.join(map(shown, estimate.values))})" if estimate.values else estimate.margin
