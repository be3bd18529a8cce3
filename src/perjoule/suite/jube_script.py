"""The text of JUBE scripts: the lines that repeat a declaration, a workload's whole script, and a user's command."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from perjoule.core.command_words import placeholders
from perjoule.core.errors import InputError
from perjoule.core.metrics import COMMON, NODE_ENERGY
from perjoule.core.parameters import Parameter
from perjoule.core.spec import Spec
from perjoule.core.workload import Workload
from perjoule.suite.benchmarks import NAMES, Benchmark, size_parameter
from perjoule.suite.context import CONTROLS, PREFIX
from perjoule.suite.jobs import split_parameter
from perjoule.workloads import find

SET_BY_TAGS = ("device", "system")
_FIRST = {"job_id": "JobID", "system": "System", "system_version": "Version", "queue": "Queue", "timelimit": "JobTime"}
_DATADIR = """    - {name: datadir, mode: python, _: "$suite.text('datadir', '')"}"""
_TASK_FOR_EACH_GPU = "  - {name: systemParameter, init_with: ../platform/system.yaml}"
_ONE_TASK = """\
  - name: systemParameter
    init_with: ../platform/system.yaml
    parameter:  # one task has the node's GPUs, and their cores
    - {name: taskspernode,   _: 1}
    - {name: threadspertask, mode: python, _: "$suite.count('threadspertask', $suite.cores_per_task($gpus_per_node or 1) * ($gpus_per_node or 1))"}\
"""  # noqa: E501
_LAST = ("energy_source", "energy_quality", "energy_file", "throughput_quality")


def parameter_names(script: str) -> set[str]:
    return set(re.findall(r"^ *- \{?name: (\w+)", script, re.MULTILINE))


def parameter_line(workload: Workload[Any], p: Parameter) -> str:
    """Return a parameter's line in a script.

    An empty value leaves the declared default, which is how one gets past JUBE that is no plain word.
    """
    default = p.default if p.default is not None and re.fullmatch(r"[\w.+-]+", str(p.default), re.ASCII) else ""
    if p == size_parameter(workload):
        call = f"size('{p.jube}', {default!r})"
    elif p.kind is int and not p.many and p.least is not None and p.least >= 0:
        least = "" if p.least == 1 else f", least={p.least}"
        call = f"count('{p.jube}', {default!r}{least})"
    elif p.kind is float and not p.many and p.above == 0:
        call = f"number('{p.jube}', {default!r})"
    else:
        call = f"text('{p.jube}', {str(default)!r})"
    whole = "" if p.sweeps else ', separator: ""'
    return f'    - {{name: {p.jube}, mode: python, _: "$suite.{call}"{whole}}}  # {" ".join(p.about.split())}'


def pattern_line(key: str) -> str:
    return f'    - {{name: row_{key}, _: "^{key}: (.*)"}}'


def column_line(key: str, title: str) -> str:
    if not re.fullmatch(r"[\w/()%. -]+", title):  # JUBE does not quote a CSV file's cells
        raise InputError(f"{title!r} cannot be the column of {key}. Use letters, digits, spaces and / ( ) % . -")
    return f'      - {{title: "{title}", _: row_{key}}}'


def _has_data(workload: Workload[Any]) -> bool:
    return type(workload).stage is not Workload.stage


def _names_data(workload: Workload[Any]) -> bool:
    return _has_data(workload) or type(workload).dataset is not Workload.dataset


def _columns(workload: Workload[Any]) -> list[tuple[str, str]]:
    def titled(*keys: str) -> list[tuple[str, str]]:
        return [(key, key.title().replace("_", "")) for key in keys]

    dataset = ["dataset"] if _names_data(workload) else []
    settings = titled(*dataset, "nodes", *workload.settings(workload.spec(), 1), "status")
    metrics = {metric.key: metric.column for metric in workload.all_metrics if metric.column}
    # A released column keeps its place, so a later one comes last.
    last = [("run_hosts", "Hosts"), ("run_date", "Date")]
    for metric in COMMON[COMMON.index(NODE_ENERGY) :]:
        if metric.column:
            last.append((metric.key, metrics.pop(metric.key)))
    if workload.is_external:  # JUBE fixes its columns before a program has named its figures, so they share one
        last.append(("run_logged", "Logged"))
    return [*_FIRST.items(), *settings, *metrics.items(), *titled(*_LAST), *last]


def _in_order_of(earlier: str, columns: list[tuple[str, str]]) -> list[tuple[str, str]]:
    """Return the columns in the order of an earlier script, and then those that it lacks."""
    places = {key: place for place, key in enumerate(re.findall(r"_: row_(\w+)", earlier))}
    return sorted(columns, key=lambda column: places.get(column[0], len(places)))


def script_text(benchmark: Benchmark, suite: Path) -> str:
    """Return a benchmark's script. A built-in benchmark's script is a file, which a user may have edited."""
    if benchmark.name in NAMES:
        return (suite / "jube" / benchmark.script).read_text(encoding="utf-8")
    return generated_script(benchmark, suite)


def generated_script(benchmark: Benchmark, suite: Path, earlier: str = "") -> str:
    """Write out a workload's script. The columns of the `earlier` script, which it replaces, keep their places."""
    workload = find(benchmark.workload)
    template = (suite / "jube" / "workload.yaml.in").read_text(encoding="utf-8")
    taken = parameter_names(template + (suite / "platform" / "system.yaml").read_text(encoding="utf-8"))
    taken |= {*SET_BY_TAGS, *CONTROLS, "datadir", "out", "deadline", "help"}
    columns, shared = _in_order_of(earlier, _columns(workload)), Spec.__dataclass_fields__
    unfit = [p.jube for p in workload.spec.parameters() if p.name not in shared and p.jube in taken]
    unfit += [p.jube for p in workload.spec.parameters() if not re.fullmatch("(?!jube_)[a-z][a-z0-9_]*", p.jube)]
    if unfit:
        raise InputError(
            f"{workload.name} cannot use the name {unfit[0]}: it is taken, or is not in lower case. Choose another."
        )
    if workload.sizes and not size_parameter(workload):
        raise InputError(f"{workload.name} has sizes, and no parameter with those choices. Declare one.")
    lines = [parameter_line(workload, p) for p in workload.spec.parameters() if p.jube not in taken]
    if _has_data(workload):
        lines.append(_DATADIR)
    values = {
        "TITLE": " ".join(workload.title.split()),
        "SCRIPT": benchmark.script,
        "NAME": benchmark.name,
        "OUTPATH": benchmark.outpath,
        "RESOURCES": _ONE_TASK if workload.runs_itself else _TASK_FOR_EACH_GPU,
        "PARAMETERS": "\n".join(lines),
        "PATTERNS": "\n".join(pattern_line(key) for key, _ in columns),
        "COLUMNS": "\n".join(column_line(key, title) for key, title in columns),
    }
    return re.sub("#([A-Z]+)#", lambda match: values[match[1]], template)


_COMMAND = PREFIX + "COMMAND"


def with_command(benchmark: Benchmark, argv: Sequence[str], env: dict[str, str]) -> Benchmark:
    """Return the benchmark with a user's command, and put that among the parameters in `env`."""
    if not find(benchmark.workload).is_external:
        if argv:
            raise InputError(
                f"{benchmark.name} takes no command, such as {argv[0]}. Run your own as: custom -- COMMAND"
            )
        return benchmark
    if argv and env.setdefault(_COMMAND, shlex.join(argv)) != shlex.join(argv):
        raise InputError("the command is given twice. Put it after -- only.")
    argv = split_parameter({"command": env.get(_COMMAND, os.environ.get(_COMMAND, ""))}, "command")
    given = [name[len(PREFIX) :].lower() for name in env]
    names = placeholders(argv)
    for name in names:
        if name in (*CONTROLS, *SET_BY_TAGS, "suite") or name.startswith("jube_"):
            raise InputError(f"the command cannot have a parameter named {name}, which is taken. Choose another name.")
    for name in set(given) - set(names):
        if word := next((word for word in argv if f"{{{name}}}" in word), None):
            raise InputError(f"{{{name}}} is only a part of the word {word}. Write it as a word of its own.")
    return benchmark._replace(command=tuple(argv))


def with_parameters(script: str, argv: Sequence[str], suite: Path) -> str:
    """Add a parameter and a column to a script for each {NAME} of a user's command.

    A name that the job has already, such as `nodes`, stands for that parameter.
    """
    taken = parameter_names(script + (suite / "platform" / "system.yaml").read_text(encoding="utf-8"))
    for name in reversed([name for name in placeholders(argv) if name not in taken]):
        lines = {  # each goes after the line that it is listed under
            r"\{name: command,": f"""{{name: {name}, mode: python, _: "$suite.text('{name}', '')"}}""",
            r"\{name: row_model,": f'{{name: row_own_{name}, _: "^[{{]{name}[}}]: (.*)"}}',
            r"\{title: .*row_model\}": f'{{title: "{name}", _: row_own_{name}}}',
        }
        for anchor, line in lines.items():
            script = re.sub(rf"^( *- ){anchor}.*\n", rf"\g<0>\g<1>{line}\n", script, count=1, flags=re.MULTILINE)
    return script
