"""Checking every job of a run, and writing its script and record, before the first is submitted."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from perjoule.core.accelerators import GIB
from perjoule.core.errors import InputError
from perjoule.core.files import write_record, write_text
from perjoule.core.run_folder import RunFolder
from perjoule.core.secrets import holds_secrets, mask, masked, secrets_in, with_digests
from perjoule.core.workload import Workload
from perjoule.results.node_power import allow_token_for
from perjoule.suite import machine
from perjoule.suite.context import Context, check_job_count
from perjoule.suite.jobs import Job, read_job, resolved, split_parameter, staged
from perjoule.suite.jube_files import read_workpackages, work_folder
from perjoule.suite.scaling import with_scaling
from perjoule.suite.scripts import Slot, benchmark_script, compile_cache, image_script, scheduler_of

_SHORT_NAMES = {"batch_size": "batch", "global_batch_size": "global batch", "sequence_length": "length"}


class Planned(NamedTuple):
    number: int
    job: Job
    script: str
    record: dict[str, Any]
    summary: str  # one line, for a dry run
    trial_script: str = ""

    @property
    def workpackage(self) -> int:
        """JUBE's number for its parameters. The jobs of --each-node that differ only in their nodes share one."""
        return self.record.get("workpackage", self.number)


Planner = Callable[[Context, dict[str, str], Slot], Planned]


def plan_jobs(run: Path, context: Context, planner: Planner) -> list[Planned]:
    """Plan one job for each of JUBE's workpackages."""
    workpackages = read_workpackages(run)
    check_job_count(len(workpackages))
    planned = []
    for number, parameters in with_scaling(context, workpackages).items():
        planned.append(planner(context, parameters, slot_of(run, context, number)))
    _refuse_masked_sweep([entry.job.parameters for entry in planned if entry.job.holds_secrets])
    return planned


def _refuse_masked_sweep(jobs: list[dict[str, str]]) -> None:
    """Refuses jobs that differ in a masked value. Their results could not be told apart."""
    given_as: dict[tuple[str, str], str] = {}
    for parameters in jobs:
        for name, shown in masked(parameters).items():
            if given_as.setdefault((name, shown), parameters[name]) != parameters[name]:
                raise InputError(
                    f"the values of {name} look secret and would be masked, so their jobs would be averaged as "
                    "repeats. Give a secret one value. If it is none, rename the parameter or the flag that takes it."
                )


def slot_of(run: Path, context: Context, number: int) -> Slot:
    folder = work_folder(run, number, "get_container" if context.builds_image else "benchmark")
    return Slot(number, f"{context.benchmark}-{int(run.name)}.{number}", folder, run / "code")


def plan_benchmark(context: Context, parameters: dict[str, str], slot: Slot) -> Planned:
    """Plan a job that runs the workload's launcher."""
    job = with_image_checked(context, staged(context, resolved(context, read_job(context, parameters))))
    settings = shown_settings(context.workload, context.workload.settings(job.spec, job.ranks))
    if "batch" not in settings and "batch_size" in [p.name for p in job.spec.parameters()]:
        settings = {"micro batch": str(job.spec.batch_size), **settings}
    parts = [summary(context, job), *filter(None, [job.spec.precision])]
    parts += [f"{name} {value}" for name, value in settings.items()]
    if job.spec.power_limit:
        parts.append(f"limit {job.spec.power_limit:g} W")
    if memory := context.workload.memory(job.spec, job.ranks):
        parts.append(f"about {memory.needed / GIB:.1f} GiB per device")
    return Planned(slot.number, job, benchmark_script(context, job, slot), job_record(context, job), ", ".join(parts))


def plan_image(context: Context, parameters: dict[str, str], slot: Slot) -> Planned:
    """Plan a job that builds the image."""
    job = with_image_checked(context, read_job(context, parameters))
    record = {**job_record(context, job), "seconds": None}
    return Planned(slot.number, job, image_script(context, job, slot), record, f"build {job.image}")


def shown_settings(workload: Workload[Any], settings: dict[str, Any]) -> dict[str, str]:
    """Those that tell jobs apart on a terminal, by their names there. The CSV file has all."""
    unshown = ("model", "devices", "data_parallel", "precision", *workload.unshown)
    shown = {}
    for name, value in settings.items():
        if name in unshown or value in (None, ""):
            continue
        own = name.strip("{}")  # a user's parameters are stored in braces, since they may have any name
        if own == name:
            shown[_SHORT_NAMES.get(name, name)] = str(value)
        else:
            shown[f"your {own}" if own in settings else own] = str(value)
    return shown


def summary(context: Context, job: Job) -> str:
    devices = f"{job.spec.devices(job.ranks)} x {context.system or context.platform.noun}"
    return f"{context.workload.model(job.spec)} on {devices}, {job.count('nodes')} node(s)"


def write_plan(run: Path, context: Context, planned: list[Planned]) -> None:
    """Write each job's script and record.

    JUBE makes a job's folder only when its turn comes, so the files wait in `planned/`.
    """
    if context.platform.is_ipu:
        compile_cache().mkdir(parents=True, exist_ok=True)  # Apptainer binds only what exists
    if context.site.prometheus_url:
        allow_token_for(context.site.prometheus_url)
    staging = run / ".planning"
    for entry in planned:
        folder = RunFolder(staging / str(entry.number))
        folder.path.mkdir(parents=True, exist_ok=True)
        private = context.holds_secrets or entry.job.holds_secrets
        write_text(folder.script, entry.script, executable=True, private=private)
        if not entry.trial_script:  # a tuner's record has that script in it
            private = holds_secrets(entry.record)
        write_record(folder.job, "job", entry.record, private)
    staging.rename(run / "planned")


def with_image_checked(context: Context, job: Job) -> Job:
    """Refuse a job whose image cannot be used. A dry run only warns."""
    problem = None
    if context.builds_image and not job.image:
        problem = "the tag container needs a place for the image. Unset singularity_file, or give it a path"
    elif job.image and not context.builds_image and not job.image.exists():
        problem = f"the image {job.image} is missing. Build it with --tag container, or correct the site's `image`"
    elif job.image and scheduler_of(context) == "local" and not (context.site.modules or machine.apptainer()):
        problem = "the image needs Apptainer or Singularity on PATH. Install one, or name its module in the site file"
    if problem and not context.dry_run:
        raise InputError(problem + ".")
    return replace(job, warnings=(*job.warnings, problem)) if problem else job


def _submission(context: Context) -> dict[str, Any]:
    """Returns which of a job's values someone chose, apart from the defaults, and how large its nodes are."""
    tags = [context.size] if context.size else []
    if context.synthetic:
        tags.append("synthetic")
    submission = {"given": sorted(context.settings), "tags": tags, "defaults_digest": context.defaults_digest}
    return {**submission, "devices_per_node": context.site.devices_per_node if context.platform.accelerator else 0}


def job_record(context: Context, job: Job) -> dict[str, Any]:
    """Return the content of a job's job.json."""
    parameters = job.parameters
    labels = {name: parameters[name] for name in ("system_version", "queue", "timelimit")}
    image = None
    if job.image and job.image.exists():
        status = job.image.stat()
        image = {"path": str(job.image), "bytes": status.st_size, "modified": status.st_mtime}
    return {
        "kind": context.kind,
        "labels": {**labels, "system": context.system, "dataset": job.dataset, "nodes": job.count("nodes")},
        "spec": job.spec.to_dict(),
        "world": job.ranks,
        "scheduler": scheduler_of(context),
        "seconds": job.seconds,
        "submit": split_parameter(parameters, "submit"),
        "output_log": parameters["outlogfile"],
        "error_log": parameters["errlogfile"],
        "peak_tflops": context.site.peak_tflops if context.platform.accelerator else None,
        "notes": job.notes,
        "prometheus": context.site.prometheus,
        "provenance": {
            "commit": context.commit,
            "image": image,
            "submission": _submission(context),
            "parameters": with_digests({name: value for name, value in parameters.items() if name != "suite"}),
        },
    }


def dry_run_text(planned: list[Planned]) -> str:
    """Return the jobs' scripts and a line for each job, with secrets masked."""
    secrets = secrets_in([entry.job.parameters for entry in planned])
    lines, shown = [], set()
    for entry in sorted(planned, key=lambda entry: entry.number):
        if entry.workpackage in shown:
            continue
        shown.add(entry.workpackage)
        script = mask(entry.script, secrets, may_be_command=True)
        lines.append(f"----- script of job {entry.number} -----\n{script}")
        if entry.trial_script:
            lines.append(f"----- script of its trials -----\n{mask(entry.trial_script, secrets)}")
    for entry in planned:
        lines.append(f"job {entry.number}: {mask(entry.summary, secrets)}")
        lines += [f"  warning: {warning}" for warning in entry.job.warnings]
    hours = sum(entry.job.count("nodes") * (entry.record["seconds"] or 0) for entry in planned) / 3600
    cost = f", at most {hours:g} node-hours" if hours else ""
    lines.append(f"{len(planned)} job(s){cost}. Nothing was submitted.")
    return "\n".join(lines)
