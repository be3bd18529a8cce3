"""Reads the results of a `perjoule run` from its jobs' folders, and prints them."""

from __future__ import annotations

from pathlib import Path

from perjoule.analysis.description import upgraded
from perjoule.core.files import read_record
from perjoule.core.run_folder import COMPILED, OK, RunFolder
from perjoule.report import result_table
from perjoule.report.document import Section
from perjoule.report.render.terminal import print_sections
from perjoule.report.result_table import JobResult
from perjoule.results.status import log_tail
from perjoule.suite.context import Context
from perjoule.suite.jube_files import job_folders
from perjoule.suite.plan import shown_settings


def print_outcome(run: Path, csv: Path) -> bool:
    """Prints the table and the remarks, and returns whether every job did what was asked of it."""
    folders, context = job_folders(run), Context.load(run)
    jobs = [_read(folder, context) for folder in folders if folder.result.exists()]
    shown = result_table.shown_nodes(jobs) if context.each_node else jobs
    sections = []
    if shown:
        rehearsal = context.rehearses(shown[0].parameters)
        sections.append(result_table.table_section(shown, list(context.settings), bool(context.each_node), rehearsal))
    if not context.each_node:  # a mean over nodes would hide what such a run looks for
        sections += result_table.summary_sections(jobs)

    remarks = [_without_result(folder) for folder in folders if not folder.result.exists()]
    for job in shown:
        remarks += result_table.remarks_on(job)
        remarks += result_table.node_energy_lines(job, among_others=len(shown) > 1)
    remarks = list(dict.fromkeys(remarks))
    if context.each_node:
        remarks += result_table.node_lines(jobs, run)
    print_sections([*sections, Section(findings=[*remarks, f"Table: {csv}"])])
    return len(jobs) == len(folders) and all(job.status in (OK, COMPILED) for job in jobs)


def _read(folder: RunFolder, context: Context) -> JobResult:
    result = upgraded(read_record(folder.result, "result"))
    announced = read_record(folder.job, "job")["notes"] if result["status"] in (OK, COMPILED) else []
    return JobResult(folder.path, result, shown_settings(context.workload, result["settings"]), announced)


def _without_result(folder: RunFolder) -> str:
    """Returns the last words of the steps of a job that has no result."""
    work = folder.path.resolve()
    said = log_tail(work / "stderr")
    for link in work.parents[1].glob("*_combine_energy/work/benchmark"):
        if link.resolve() == work:
            said += log_tail(link.parent / "stderr")
    return f"{folder.path}: no result. {said.strip()}\n  `perjoule run --resume` repeats the steps that failed."
