"""A run's result, short enough for a terminal. The CSV file has every column."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from perjoule.analysis.description import upgraded
from perjoule.analysis.run import run_from
from perjoule.analysis.summary import scaling_summary, summary_table
from perjoule.cli import node_table
from perjoule.cli.display import print_table
from perjoule.core.files import read_record
from perjoule.core.run_folder import COMPILED, OK, UNTESTED, RunFolder
from perjoule.core.study_record import Cell, Table
from perjoule.results.metrics import subset_caveat
from perjoule.results.node_energy import node_energy_line
from perjoule.results.status import log_tail
from perjoule.results.steadiness import Throughput
from perjoule.suite.context import Context
from perjoule.suite.jube_files import job_folders
from perjoule.suite.plan import shown_settings

_UNNAMED = ("Model", "Devices", "Precision")  # in the heading, their values speak for themselves


def _setting(context: Context, result: dict[str, Any]) -> dict[str, str]:
    labels, settings = result["labels"], result["settings"]
    return {
        "Model": result["description"]["title"],
        "Devices": f"{settings['devices']} x {labels['system'] or 'GPU'}",
        "Precision": result["spec"]["precision"] or "",
        "data": labels["dataset"] or "",
        **shown_settings(context.workload, settings),
    }


def _figures(result: dict[str, Any], among_others: bool) -> dict[str, Cell]:
    energy, figures = result["energy"], result["metrics"]
    unsteady = Throughput.of(result.get("throughput")).unsteady
    cells: dict[str, Cell] = {
        "Status": f"{result['status']}, unsteady" if unsteady else result["status"],
        **{title: figures.get(key) for title, key in result["description"]["terminal"].items()},
        "Energy": f"{energy['source']}, {energy['quality']}" if "energy_wh" in figures else "",
    }
    if among_others and "node" in energy:
        cells["Node Wh"] = energy["node"]["total_wh"]
    return cells


def print_outcome(run: Path, csv: Path) -> bool:
    """Returns whether every job did what was asked of it."""
    folders, context = job_folders(run), Context.load(run)
    results = {folder: upgraded(read_record(folder.result, "result")) for folder in folders if folder.result.exists()}
    shown = node_table.shown_rows(results) if context.each_node else results
    if shown:
        _print_table(list(shown.values()), context)
    if not context.each_node:  # a mean over nodes would hide what such a run looks for
        _print_summaries(results)
    remarks = []
    for folder in folders:
        if folder not in results:
            remarks.append(_without_result(folder))
        elif folder in shown:
            remarks += _remarks(folder, results[folder])
            remarks += _node_energy(results[folder]["energy"], len(shown) > 1)
    for remark in dict.fromkeys(remarks):
        print(remark)
    if context.each_node:
        node_table.print_nodes(list(results.values()), run)
    print(f"Table: {csv}")
    return len(results) == len(folders) and all(result["status"] in (OK, COMPILED) for result in results.values())


def _print_summaries(results: dict[RunFolder, dict[str, Any]]) -> None:
    repeated = any(result["provenance"]["parameters"].get("repeat") == "2" for result in results.values())
    scaled = len({result["settings"]["devices"] for result in results.values() if result["status"] == OK}) > 1
    if not (repeated or scaled):
        return
    runs = [run_from(result, folder.path) for folder, result in results.items()]
    if repeated:
        print()
        print_table(summary_table(runs))
    if scaled:
        table, remarks = scaling_summary(runs)
        if table.rows:
            print()
            print_table(table)
        for remark in remarks:
            print(remark)


def _print_table(results: list[dict[str, Any]], context: Context) -> None:
    """What all rows share goes above the table."""
    parameters = [result["provenance"]["parameters"] for result in results]
    swept = [name for name in context.settings if len({values.get(name) for values in parameters}) > 1]
    settings = [_setting(context, result) for result in results]
    distinct = {name: {row.get(name, "") for row in settings} - {""} for setting in settings for name in setting}
    shared = []
    for name, values in distinct.items():
        if len(values) == 1:
            shared.append(min(values) if name in _UNNAMED else f"{name} {min(values)}")
    heading = ", ".join(shared)
    print(f"{heading} (a rehearsal)" if context.rehearses(parameters[0]) else heading)

    # What a script sweeps by itself is in no setting, and must show too.
    places = [node_table.place(result) if context.each_node else {} for result in results]
    by_settings = {
        (*place.values(), *(values.get(name) for name in [*swept, "repeat"]))
        for place, values in zip(places, parameters, strict=True)
    }
    varying = [name for name, values in distinct.items() if len(values) > 1 and len(by_settings) < len(results)]
    rows = [
        {
            **place,
            **{name: setting.get(name) for name in varying},
            **{name: values.get(name) for name in swept},
            **_figures(result, len(results) > 1),
        }
        for place, setting, values, result in zip(places, settings, parameters, results, strict=True)
    ]
    columns: dict[str, None] = {}  # a failed run's row lacks some, and each program may log other figures
    for row in sorted(rows, key=len, reverse=True):
        columns.update(dict.fromkeys(row))
    print_table(Table("", list(columns), [[row.get(column) for column in columns] for row in rows]))


def _without_result(folder: RunFolder) -> str:
    work = folder.path.resolve()
    links = [link for link in work.parents[1].glob("*_combine_energy/work/benchmark") if link.resolve() == work]
    said = "".join(log_tail(step / "stderr") for step in [work, *(link.parent for link in links)]).strip()
    return f"{folder.path}: no result. {said}\n  `perjoule run --resume` repeats the steps that failed."


def _node_energy(energy: dict[str, Any], among_others: bool) -> list[str]:
    """Returns a line on the nodes' energy, unless the table's column says all."""
    node = energy.get("node")
    if not node or (node["complete"] and among_others):
        return []
    return [f"{node_energy_line(node)}."]


def _remarks(folder: RunFolder, result: dict[str, Any]) -> list[str]:
    if result["status"] == UNTESTED:
        return [f"{UNTESTED}: {result['reason']}"]
    if result["status"] not in (OK, COMPILED):
        return [f"{result['status']}: {result['reason']}\n  logs: {folder.path}"]
    energy, said_before = result["energy"], read_record(folder.job, "job")["notes"]
    notes = [f"Note: {note}." for note in result["notes"] if note not in said_before]
    if subset := subset_caveat(result["metrics"]):
        notes.append(f"Note: {subset}.")
    throughput = Throughput.of(result.get("throughput"))
    if throughput.unsteady:
        notes.append(f"Throughput is {throughput.quality}: {throughput.why}.\n  logs: {folder.path}")
    if result["status"] == COMPILED or energy["quality"] == "good":
        return notes
    verdict = f"is {energy['quality']}" if "energy_wh" in result["metrics"] else "is unknown"
    return [*notes, f"Energy {verdict}: {'; '.join(energy['reasons'][:3])}."]
