"""Reading what JUBE stores in a run, so that no parameter has to pass through a shell."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from perjoule.core.files import copy_text, make_private
from perjoule.core.run_folder import RunFolder

CONFIGURATION = "configuration.xml"
STATE = "workpackages.xml"
FIRST_STATE = ".first-workpackages.xml"  # our copy, from before any job was submitted
_SETTING = re.compile(r"\$suite\.(?:count|number|size|text)\('(\w+)'")
_FIRST_BRIDGE_CALL = "$suite.tend()"  # what the steps of the first release's suite call


class Configuration(NamedTuple):
    benchmark: str
    tags: list[str]
    parameters: list[str]
    settings: list[str]  # the names that the script asks the environment for
    sweeps: dict[str, int]  # the parameters in which a comma sweeps, and how many values each has unless it is set
    steps: list[str]
    can_split: bool  # whether its bridge can hand the jobs over to suite/parts.py


def read_configuration(run: Path) -> Configuration:
    """Read the script that JUBE stored when the run began."""
    root = ElementTree.parse(run / CONFIGURATION).getroot()
    texts = {node.attrib["name"]: node.text or "" for node in root.iter("parameter")}
    asked = {name: _SETTING.findall(text) for name, text in texts.items()}
    sweeps = {}
    for node in root.iter("parameter"):
        if node.get("separator", ",") == ",":
            names = asked[node.attrib["name"]] or [node.attrib["name"]]
            sweeps[names[0]] = _default_values(node)
    return Configuration(
        benchmark=next(root.iter("benchmark")).attrib["name"],
        tags=sorted((node.text or "").strip() for node in root.iterfind("selection/tag")),
        parameters=list(texts),
        settings=sorted(set().union(*asked.values())),
        sweeps=sweeps,
        steps=[node.attrib["name"] for node in root.iter("step")],
        can_split=all(node.get("active") != _FIRST_BRIDGE_CALL for node in root.iter("do")),
    )


def exported_parameters(run: Path) -> list[str]:
    """Return the parameters that JUBE puts into the environment of a step."""
    parameters = ElementTree.parse(run / CONFIGURATION).getroot().iter("parameter")
    return [node.attrib["name"] for node in parameters if node.get("export", "").lower() == "true"]


def _default_values(parameter: ElementTree.Element) -> int:
    """Return how many values a parameter has at least. What a script computes shows only when JUBE has resolved it."""
    text = parameter.text or ""
    lists = [text] if parameter.get("mode", "text") == "text" else re.findall(r"\$suite\.sweep\(([^()]*)\)", text)
    return min((values.count(",") + 1 for values in lists), default=1)


def stored_workpackages(run: Path) -> dict[int, dict[str, str]]:
    """Return each job's parameters, as JUBE resolved and stored them, by workpackage id."""
    state = run / FIRST_STATE if (run / FIRST_STATE).exists() else run / STATE
    workpackages = {}
    for workpackage in ElementTree.parse(state).getroot():
        if workpackage.find("parents") is not None:
            continue  # it is a later step of some job
        parameters = {}
        for node in workpackage.iter("parameter"):
            parameters[node.attrib["name"]] = (node.findtext("selection", node.findtext("value")) or "").strip()
        workpackages[int(workpackage.attrib["id"])] = parameters
    return workpackages


def read_workpackages(run: Path) -> dict[int, dict[str, str]]:
    """Return each job's parameters with their dollar signs back; see `text` in jube/perjoule_bridge.py."""
    workpackages = stored_workpackages(run)
    for parameters in workpackages.values():
        for name, value in parameters.items():
            parameters[name] = value.replace("\uff04", "$")
    return workpackages


def keep_first_state(run: Path) -> None:
    """Copy JUBE's state while JUBE waits for a step, since a kill or a full disk may leave its own file cut short."""
    if not (run / FIRST_STATE).exists():
        copy_text(run / STATE, run / FIRST_STATE)


def make_state_private(run: Path) -> None:
    """Keeps the files in which JUBE stores parameters from other users. JUBE rewrites them in place, so that lasts."""
    (run / STATE).touch(0o600)  # before JUBE first writes it
    for path in (run / STATE, run / CONFIGURATION, *run.glob("*.log")):
        make_private(path)


def planned_jobs(run: Path) -> int:
    return len(os.listdir(run / "planned")) if (run / "planned").is_dir() else 0


def unsubmitted(run: Path) -> bool:
    """Whether JUBE has yet to get to one of this JUBE run's jobs."""
    started = [f for f in job_folders(run) if f.job_id.exists() or f.unanswered.exists() or f.ending.exists()]
    return len(started) < len(stored_workpackages(run))


def is_finished(run: Path) -> bool:
    """Whether every job's step, and the step that follows it, is done."""
    workpackages = ElementTree.parse(run / STATE).getroot()
    jobs = {node.attrib["id"] for node in workpackages if node.find("parents") is None}
    followed = set()
    for node in workpackages:
        followed.update(node.findtext("parents", "").split(","))
    return jobs <= followed and len(list(run.glob("[0-9]*_*/done"))) == len(workpackages)


def work_folder(run: Path, number: int, step: str) -> RunFolder:
    return RunFolder(run / f"{number:06d}_{step}" / "work")


def job_folders(run: Path) -> list[RunFolder]:
    steps = [*run.glob("*_benchmark"), *run.glob("*_get_container")]
    return [RunFolder(step / "work") for step in sorted(steps)]
