"""JUBE's platform.xml, which CARAML's users have, read as a site. Nothing in it is evaluated."""

from __future__ import annotations

import os
import re
import shlex
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from perjoule.core.errors import InputError

_SITE_KEYS = ("account", "queue", "timelimit")
# Job parameters of the same names. A count of 1 is the stock file's placeholder, and would beat one task per GPU.
_COUNTS = ("nodes", "taskspernode", "threadspertask", "gpus_per_node")
_TEXTS = ("submit", "starter", "args_starter", "jobname", "mail", "notification", "outlogfile", "errlogfile")
_SHELL = ("additional_job_config", "preprocess", "measurement", "postprocess")
# What the stock file needs for its own job template. perjoule's template does the same by other means.
_PLUMBING = {"submit_script", "done_file", "error_file", "shared_folder", "shared_job_info", "chainjob_script"}
_PLUMBING |= {"chainjob_needs_submit", "tasks", "account_slurm"}
_STOCK_VALUES = {"OMP_NUM_THREADS": "$threadspertask", "env": "$jube_wp_envstr"}
_JOB_SETS = ("systemParameter", "executeset")
_MAX_GROWTH = 2**20  # characters, of all references together
_REFERENCE = re.compile(r"\$\$|\$(\w+)|\$\{(\w+)\}")


def on_include_path() -> Path | None:
    """Return the platform.xml that JUBE would find through JUBE_INCLUDE_PATH."""
    folders = filter(None, os.environ.get("JUBE_INCLUDE_PATH", "").split(":"))
    return next(filter(Path.is_file, (Path(folder, "platform.xml") for folder in folders)), None)


def read_platform(path: Path) -> dict[str, Any]:
    """Return the values of a `Site`."""
    values, exported, unused = _parameters(path)
    if Path((values.get("submit") or "sbatch").split()[0]).name in ("qsub", "bsub", "msub", "llsubmit"):
        raise InputError(f"{path} submits with {values['submit']}, and perjoule needs Slurm. Use Slurm's platform.xml.")
    site: dict[str, Any] = {name: values.pop(name) for name in _SITE_KEYS if name in values}
    site["parameters"] = {name: values.pop(name) for name in (*_TEXTS, *_SHELL) if name in values}
    for name in _COUNTS:
        if re.fullmatch("[1-9][0-9]{0,8}", values.get(name, "")) and (count := values.pop(name)) != "1":
            site["parameters"][name] = count
    gres = values.pop("gres", "NONE")
    if gpus := re.fullmatch(r"(gpu(?::[\w.-]+)?):([1-9][0-9]{0,3})", gres):
        site.update(gpu_resource=gpus[1], devices_per_node=int(gpus[2]))
    elif gres.upper() != "NONE":
        site["parameters"]["gres"] = gres
    site["environment"] = {name: values.pop(name) for name in exported if name in values}
    unused.update(dict.fromkeys(values, "perjoule has no such job parameter"))

    site["notes"] = []
    if unused:
        listed = "; ".join(f"{name} ({why})" for name, why in unused.items())
        site["notes"].append(f"not used from {path}: {listed}. Give what you need with -p, or in a site file")
    return site


def _parameters(path: Path) -> tuple[dict[str, str], list[str], dict[str, str]]:
    """Return the plain values that are not empty, the names that are exported, and why the others cannot be used."""
    try:
        root = ElementTree.parse(path).getroot()  # expat stops entities that multiply
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise InputError(f"{path} is not valid XML: {error}. Correct it.") from None
    if sum(len(node.text or "") + sum(map(len, node.attrib.values())) for node in root.iter()) > _MAX_GROWTH:
        raise InputError(f"{path} grows to over {_MAX_GROWTH >> 20} MiB by its entities. Write their values out.")
    sets = sorted(root.iter("parameterset"), key=lambda node: node.get("name") not in _JOB_SETS)
    if not sets:
        raise InputError(f"{path} has no parameterset. Give JUBE's platform.xml, or a site file in YAML.")
    values: dict[str, str] = {}
    exported, unused = [], {}
    for parameterset in sets:
        if source := parameterset.get("init_with"):
            unused[f"the base of {parameterset.get('name')}"] = f"it is in {source}"
        for node in parameterset.iter("parameter"):
            name, text, mode = node.get("name", ""), (node.text or "").strip(), node.get("mode", "text")
            if tag := node.get("tag") or parameterset.get("tag"):
                unused[f"{name}={text}"] = f"it depends on the tag {tag}"
            elif name in values:
                if text != values[name]:
                    unused[f"{name}={text}"] = f"{name} is {values[name]!r} elsewhere in the file"
            elif text == _STOCK_VALUES.get(name):
                continue
            elif mode == "text" and text and name in ("tasks", "account_slurm"):
                unused[f"{name}={text}"] = "perjoule derives it from the other parameters"
            elif mode == "text" or (mode == "env" and text in os.environ):
                values[name] = text if mode == "text" else os.environ[text].replace("$", "$$")
                if node.get("export", "").lower() == "true" and name.isidentifier():
                    exported.append(name)
            elif name not in _PLUMBING:
                unused[name] = f"{text} is not set" if mode == "env" else f"it is computed in {mode}"
    unused.update({f"include {node.get('from')}": "it is another file" for node in root.iter("include")})

    plain, references = {}, _References(path, values)
    for name, text in values.items():
        try:
            if text and name not in _PLUMBING and not (name == "jobname" and "jube_" in text):
                plain[name] = references.expand(name, is_shell=name in _SHELL)
        except LookupError as error:
            unused[name] = f"it needs ${error.args[0]}"
    return plain, exported, unused


class _References:
    """Replaces `$name` in one file's parameters, with a limit on the text that this goes through."""

    def __init__(self, path: Path, values: dict[str, str]) -> None:
        self._path, self._values = path, values
        self._characters = 0

    def expand(self, name: str, is_shell: bool, within: tuple[str, ...] = ()) -> str:
        """Return a parameter's value. As in JUBE, a name that is no parameter is left for a shell, if there is one."""
        self._characters += 1 + len(self._values[name])
        if self._characters > _MAX_GROWTH:
            raise InputError(
                f"{self._path} grows to over {_MAX_GROWTH >> 20} MiB by its references, at ${name}. Use fewer of them."
            )

        def value_of(reference: re.Match[str]) -> str:
            other = reference[1] or reference[2]
            if not other:
                return "$"
            if other in self._values and other not in (name, *within) and len(within) < 5:
                return self.expand(other, is_shell, (name, *within))
            if is_shell and not other.startswith("jube_") and other not in (*_COUNTS, "tasks"):
                return reference[0]
            raise LookupError(other)

        return _REFERENCE.sub(value_of, self._values[name])


def how_to_use(path: Path) -> str:
    use = f"--site {shlex.quote(str(path))}"
    return (
        f"{path} on JUBE_INCLUDE_PATH is not read. For its queue and account, give {use}, or name it in PERJOULE_SITE"
    )
