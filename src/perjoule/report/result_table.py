"""The results of one `perjoule run`, short enough for a terminal. The CSV file has every column."""

from __future__ import annotations

import shlex
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from perjoule.analysis.parameters import apart
from perjoule.analysis.repeats import settings_of
from perjoule.analysis.run import run_from
from perjoule.analysis.summary import scaling_summary, summary_table
from perjoule.core.hostlist import compress
from perjoule.core.run_folder import CANCELLED, COMPILED, OK, UNTESTED
from perjoule.core.study_record import Cell, Table
from perjoule.report.document import Section
from perjoule.report.loads import load_sections
from perjoule.results.metrics import subset_caveat
from perjoule.results.node_energy import node_energy_line
from perjoule.results.steadiness import Throughput

MOST_NODE_ROWS = 32
_UNNAMED = ("Model", "Devices", "Precision")  # in the heading, their values speak for themselves


class JobResult(NamedTuple):
    """What the terminal needs of one job that has a result."""

    folder: Path
    result: dict[str, Any]  # its result.json
    settings: dict[str, str]  # those of its workload that are worth showing, in words
    announced: Sequence[str] = ()  # the notes that were printed when it was planned

    @property
    def status(self) -> str:
        return self.result["status"]

    @property
    def parameters(self) -> dict[str, str]:
        return self.result["provenance"]["parameters"]


def table_section(jobs: Sequence[JobResult], given: Sequence[str], each_node: bool, rehearsal: bool) -> Section:
    """Returns a row for each job, below what all of them share. `given` names the parameters that the user set."""
    described = [_description(job) for job in jobs]
    distinct: dict[str, set[str]] = defaultdict(set)
    for description in described:
        for name, value in description.items():
            distinct[name].update(filter(None, [value]))
    shared = []
    for name, values in distinct.items():
        if len(values) == 1:
            shared.append(min(values) if name in _UNNAMED else f"{name} {min(values)}")
    heading = ", ".join(shared)
    if rehearsal:
        heading += " (a rehearsal)"

    swept = []
    for name in given:
        if len({job.parameters.get(name) for job in jobs}) > 1:
            swept.append(name)
    places = [_place(job) if each_node else {} for job in jobs]
    told_apart = set()
    for job, place in zip(jobs, places, strict=True):
        told_apart.add((*place.values(), *map(job.parameters.get, [*swept, "repeat"])))
    varying = []
    if len(told_apart) < len(jobs):  # what a script sweeps by itself is not among the given, and must show too
        varying = [name for name, values in distinct.items() if len(values) > 1]

    taken: set[str] = set()  # a program may log a figure under the name of a parameter
    for job in jobs:
        taken.update(job.result["description"]["terminal"])
    titles = {name: apart(name) if name in taken else name for name in (*varying, *swept)}

    rows = []
    for job, place, description in zip(jobs, places, described, strict=True):
        row: dict[str, Cell] = dict(place)
        row.update({titles[name]: description.get(name) for name in varying})
        row.update({titles[name]: job.parameters.get(name) for name in swept})
        rows.append(row | _figures(job.result, among_others=len(jobs) > 1))
    columns: dict[str, Cell] = {}  # a failed run's row lacks some, and each program may log other figures
    for row in sorted(rows, key=len, reverse=True):
        columns.update(row)
    return Section(tables=[Table(heading, list(columns), [list(map(row.get, columns)) for row in rows])])


def _description(job: JobResult) -> dict[str, str]:
    result, labels = job.result, job.result["labels"]
    return {
        "Model": result["description"]["title"],
        "Devices": f"{result['settings']['devices']} x {labels['system'] or 'GPU'}",
        "Precision": result["spec"].get("precision") or "",
        "data": labels["dataset"] or "",
        **job.settings,
    }


def _place(job: JobResult) -> dict[str, str]:
    labels = job.result["labels"]
    return {"Hosts": compress(job.result["hosts"]), "Round": str(labels["round"]) if labels["nodes"] == 2 else ""}


def _figures(result: dict[str, Any], among_others: bool) -> dict[str, Cell]:
    energy, metrics = result["energy"], result["metrics"]
    unsteady = Throughput.of(result.get("throughput")).unsteady
    figures: dict[str, Cell] = {"Status": f"{result['status']}, unsteady" if unsteady else result["status"]}
    for title, key in result["description"]["terminal"].items():
        figures[title] = metrics.get(key)
    figures["Energy"] = f"{energy['source']}, {energy['quality']}" if "energy_wh" in metrics else ""
    if among_others and "node" in energy:
        figures["Node Wh"] = energy["node"]["total_wh"]
    return figures


def summary_sections(jobs: Sequence[JobResult]) -> list[Section]:
    """Returns the means of repeats, the scaling efficiency of several sizes, and the cheapest of several loads."""
    repeated = any(job.parameters.get("repeat") == "2" for job in jobs)
    scaled = len({job.result["settings"]["devices"] for job in jobs if job.status == OK}) > 1
    loaded = any("load_curve" in job.result["description"] for job in jobs)
    if not (repeated or scaled or loaded):
        return []
    runs = [run_from(job.result, job.folder) for job in jobs]
    sections = []
    if repeated:
        sections.append(Section(tables=[summary_table(runs)]))
    if scaled:
        table, remarks = scaling_summary(runs)
        sections.append(Section(tables=[table], notes=remarks))
    if loaded:
        sections += load_sections(settings_of(runs), with_tables=False)
    return sections


def remarks_on(job: JobResult) -> list[str]:
    """Says why a job failed, or what speaks against its figures."""
    result = job.result
    if job.status == UNTESTED:
        return [f"{UNTESTED}: {result['reason']}"]
    if job.status not in (OK, COMPILED):
        return [f"{job.status}: {result['reason']}\n  logs: {job.folder}"]
    remarks = [f"Note: {note}." for note in result["notes"] if note not in job.announced]
    if subset := subset_caveat(result["metrics"]):
        remarks.append(f"Note: {subset}.")
    throughput, energy = Throughput.of(result.get("throughput")), result["energy"]
    if throughput.unsteady:
        remarks.append(f"Throughput is {throughput.quality}: {throughput.why}.\n  logs: {job.folder}")
    if job.status == OK and energy["quality"] != "good":
        grade = energy["quality"] if "energy_wh" in result["metrics"] else "unknown"
        remarks.append(f"Energy is {grade}: {'; '.join(energy['reasons'][:3])}.")
    return remarks


def node_energy_lines(job: JobResult, among_others: bool) -> list[str]:
    """Returns a line on the nodes' energy, unless the table's column says all."""
    node = job.result["energy"].get("node")
    if not node or (node["complete"] and among_others):
        return []
    return [f"{node_energy_line(node)}."]


def shown_nodes(jobs: Sequence[JobResult]) -> list[JobResult]:
    """Chooses the rows of --each-node. Of many, up to half did not end well, and the others are the slowest."""
    if len(jobs) <= MOST_NODE_ROWS:
        return list(jobs)
    fine = sorted((job for job in jobs if job.status == OK), key=_rate)
    others = sorted((job for job in jobs if job.status != OK), key=lambda job: job.status == UNTESTED)
    room = max(MOST_NODE_ROWS // 2, MOST_NODE_ROWS - len(fine))
    return [*others[:room], *fine][:MOST_NODE_ROWS]


def _rate(job: JobResult) -> float:
    return job.result["metrics"][job.result["description"]["rate"]]


def node_lines(jobs: Sequence[JobResult], run: Path) -> list[str]:
    """Says which nodes of --each-node ran. A node is untested only if none of its jobs ran."""
    lines = []
    if len(jobs) > MOST_NODE_ROWS:
        lines.append(f"These are {MOST_NODE_ROWS} of {len(jobs)} rows: those that are not ok, and the slowest.")
    hosts: dict[str, set[str]] = defaultdict(set)
    for job in jobs:
        hosts[job.status].update(job.result["hosts"])
    everyone = set().union(*hosts.values())
    untested = hosts.pop(UNTESTED, set()).difference(*hosts.values())
    lines.append(f"{len(everyone) - len(untested)} of {len(everyone)} nodes ran.")
    for status, names in hosts.items():
        if status not in (OK, COMPILED):
            lines.append(f"In a job whose status is {status}: {compress(names)}")
    if untested:
        lines.append(f"Untested: {compress(untested)}")
    if any(job.status in (UNTESTED, CANCELLED) for job in jobs):
        lines.append(f"To run what is missing: perjoule run --resume {shlex.quote(str(run))}")
    return lines
