"""A large sweep as several JUBE runs.

JUBE rewrites its whole state for each job that it visits, so its time grows as the square of a run's jobs. The run
itself therefore only resolves the parameters and plans the jobs. Each of its `parts/` carries out a few of them, with
the run's own steps and table, and with no parameters but those that these use. The run links to each job's folder.
A run on each node is always split, since one of the run's workpackages then stands for many jobs.
"""

from __future__ import annotations

import os
import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

from perjoule.core.files import is_private, read_record, write_text
from perjoule.core.run_folder import RunFolder
from perjoule.suite.jube_files import CONFIGURATION, planned_jobs, stored_workpackages

FOLDER = "parts"  # jube/perjoule_bridge.py makes it, if the run is to be split
JOBS_PER_PART = 50
_JOB = "planned_job"


def is_split(run: Path) -> bool:
    return (run / FOLDER).is_dir()


def jube_runs(run: Path, jobs: int) -> list[Path]:
    """Return the JUBE runs that carry out the run's jobs. They need not exist yet."""
    return [run / FOLDER / f"{part:06d}" for part in range(-(-jobs // JOBS_PER_PART))] if is_split(run) else [run]


def whole_run(jube_run: Path) -> Path:
    """Return the run that a JUBE run is, or is a part of."""
    return jube_run if (jube_run / "planned").exists() else jube_run.parents[1]


def link(name: Path, workpackage: Path) -> None:
    """Make a job's folder in the run a link to its folder in a part."""
    if not name.is_symlink():
        shutil.rmtree(name, ignore_errors=True)  # JUBE makes a job's folder before it learns that the run is split
        name.symlink_to(os.path.relpath(workpackage, name.parent))


def write_scripts(run: Path) -> None:
    """Write `parts/N.xml` for each part."""
    workpackages = stored_workpackages(run)
    records = (read_record(RunFolder(run / "planned" / str(n)).job, "job") for n in range(planned_jobs(run)))
    jobs = [(number, workpackages[record.get("workpackage", number)]) for number, record in enumerate(records)]
    for part, first in enumerate(range(0, len(jobs), JOBS_PER_PART)):
        script = _script(run, dict(jobs[first : first + JOBS_PER_PART]))
        write_text(run / FOLDER / f"{part:06d}.xml", script, private=is_private(run / CONFIGURATION))


def _script(run: Path, jobs: dict[int, dict[str, str]]) -> str:
    """Return the run's own script, for these jobs and with their parameters resolved already."""
    root = ElementTree.parse(run / CONFIGURATION).getroot()
    benchmark = next(root.iter("benchmark"))
    benchmark.attrib.pop("file_path_ref", None)
    for do in benchmark.iter("do"):
        if re.fullmatch(r"\$suite\.\w+\(\)", do.get("active", "")):
            del do.attrib["active"]  # the driver plans and polls for all parts at once
        if do.text:
            do.text = do.text.replace("../../", "../../../../").replace("submit $jube_wp_id", f"submit ${_JOB}")

    resolved = _first_steps_parametersets(benchmark)
    declared = {}
    for node in resolved:
        declared.update({parameter.attrib["name"]: parameter.attrib for parameter in node})
        node[:] = []
    needed = _used_names(benchmark)

    ElementTree.SubElement(resolved[0], "parameter", name=_JOB).text = ",".join(map(str, jobs))
    for name, attributes in declared.items():
        if name in needed or attributes.get("export", "").lower() == "true":
            look_up = ElementTree.SubElement(resolved[0], "parameter", attributes, mode="python", separator="")
            look_up.text = f"{ {number: values[name] for number, values in jobs.items()}!r}[${_JOB}]"
    return ElementTree.tostring(root, "unicode")


def _first_steps_parametersets(benchmark: ElementTree.Element) -> list[ElementTree.Element]:
    first_step = next(step for step in benchmark.iter("step") if not step.get("depend"))
    used = set()
    for use in first_step.iter("use"):
        used.update(_comma_list(use.text or ""))
    return [node for node in benchmark.iter("parameterset") if node.get("name") in used]


def _used_names(benchmark: ElementTree.Element) -> set[str]:
    """Return the names that the steps, the patterns and the tables refer to."""
    names = set(re.findall(r"\$\{?(\w+)", ElementTree.tostring(benchmark, "unicode")))
    for node in (*benchmark.iter("column"), *benchmark.iter("key")):
        names.add((node.text or "").strip())
    for table in benchmark.iter("table"):
        names.update(_comma_list(table.get("sort", "")))
    return names


def _comma_list(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]
