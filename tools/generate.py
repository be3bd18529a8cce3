"""Write all that repeats a declaration: parts of JUBE's scripts, and the reference pages. Run it as `make generate`."""

import argparse
import re
import runpy
import sys
from collections import defaultdict
from pathlib import Path
from unittest import mock

from perjoule.cli.main import COMMANDS, command_parser
from perjoule.core.files import write_text
from perjoule.energy.health import HEALTH_METRICS
from perjoule.suite.benchmarks import NAMES, SHIPPED, find_benchmark
from perjoule.suite.jube_script import (
    SET_BY_TAGS,
    column_line,
    generated_script,
    parameter_line,
    parameter_names,
    pattern_line,
)
from perjoule.workloads import WORKLOADS, find

ROOT = Path(__file__).resolve().parents[1]
BEGIN = "    # `make generate` writes the rest of this list from the declarations. To change a line, move it above.\n"
PATTERNS = "    # `make generate` writes one pattern for each column of the tables that use this set.\n"
NOTICE = "<!-- `make generate` writes the rest of this page from the code. -->"
# Staging sets these from the parameter datadir, and would overwrite what a script gave.
SET_BY_DATADIR = ("dataset", "input_files", "data_dir")
SET_BY_CONFIG = ("architecture",)
# Each file's workload, its groups of parameters, and a file that completes it.
PARAMETER_FILES = {
    "benchmarks/gpt2/common.yaml": ("gpt2", ("run", "training"), "benchmarks/gpt2/nvidia.yaml"),
    "benchmarks/gpt2/nvidia.yaml": ("gpt2", ("layout", "shape"), None),
    "benchmarks/gpt2/ipu.yaml": ("gpt2", ("ipu", "shape"), None),
    "benchmarks/tuner.yaml": ("gpt2", ("run", "training", "layout"), "benchmarks/gpt2/tune.yaml"),
    "benchmarks/gpt2/tune.yaml": ("gpt2", ("ipu", "shape"), None),
    "benchmarks/llama/parameters.yaml": ("llama", ("layout", "shape"), None),
    "benchmarks/llama/tune.yaml": ("llama", ("shape",), None),
    "benchmarks/capriccio/parameters.yaml": ("capriccio", ("run", "training", "ipu"), None),
}
TABLES = {"jube/capriccio_benchmark.yaml": "capriccio", "jube/shared/table.yaml": "gpt2"}
SCRIPTS = ("benchmarks/gpt2/train_gpt2.py", "benchmarks/capriccio/train.py", "aux/combine_energy.py")


def read(name):
    return (ROOT / name).read_text(encoding="utf-8")


def by_hand(name):
    return read(name).partition(BEGIN)[0]


def parameter_files():
    for name, (workload_name, groups, variant) in PARAMETER_FILES.items():
        workload, others = find(workload_name), ["platform/system.yaml", *filter(None, [variant])]
        taken = {
            *parameter_names("".join(map(by_hand, [name, *others]))),
            *SET_BY_TAGS,
            *SET_BY_DATADIR,
            *SET_BY_CONFIG,
        }
        plain = [p for p in workload.spec.parameters() if p.group in groups and p.jube not in taken]
        yield name, by_hand(name) + BEGIN + "".join(parameter_line(workload, p) + "\n" for p in plain)


def tables():
    """A released column keeps its place, so a new one is added at the end, which is also the end of its file."""
    texts = {}
    for name, workload in TABLES.items():
        text = read(name)
        for metric in find(workload).all_metrics:
            if metric.column:
                line = column_line(metric.key, metric.column) + "\n"
                text, found = re.subn(rf"^ +- {{title: .*, +_: row_{metric.key}}}\n", line, text, flags=re.MULTILINE)
                text += line * (not found)
        texts[name] = text
    keys = dict.fromkeys(re.findall(r"_: row_(\w+)", "".join(reversed(texts.values()))))
    before, _, after = texts["jube/shared/table.yaml"].partition(PATTERNS)
    patterns = "\n".join(map(pattern_line, keys))
    return {**texts, "jube/shared/table.yaml": before + PATTERNS + patterns + after[after.index("\n\n") :]}


def scripts():
    texts = {}
    for benchmark in [find_benchmark(name) for name in NAMES if name not in SHIPPED]:
        name = f"jube/{benchmark.script}"
        texts[name] = generated_script(benchmark, ROOT, read(name) if (ROOT / name).exists() else "")
    return texts


def table(titles, rows):
    lines = []
    for row in [titles, *rows]:
        cells = [str(cell).replace("|", "\\|") for cell in row]
        lines.append("| " + " | ".join(cells) + " |")
    lines.insert(1, "|" + "---|" * len(titles))
    return "\n".join(lines)


def code(*words):
    return ", ".join(f"`{word}`" for word in words if word not in (None, (), ""))


def page(name, sections, level="##"):
    """The page's own text up to the notice, and then the sections."""
    parts = [read(name).partition(NOTICE)[0] + NOTICE]
    for heading, body in sections.items():
        parts += [f"{level} {heading}", body]
    return "\n\n".join(parts) + "\n"


def name_workloads(names):
    others = [name for name in WORKLOADS if name not in names]
    if not others:
        return "All workloads"
    if len(others) < len(names) - 1:
        return f"All but {code(*others)}"
    return code(*names)


def joint_cell(cell_by_workload):
    """The cell that most workloads have, followed by those that differ."""
    workloads_by_cell = defaultdict(list)
    for name, cell in cell_by_workload.items():
        workloads_by_cell[cell].append(name)
    usual, *others = sorted(workloads_by_cell, key=lambda cell: -len(workloads_by_cell[cell]))
    if not others:
        return usual
    parts = [usual or "none"]
    for cell in others:
        parts.append(f"*{', '.join(workloads_by_cell[cell])}:* {cell or 'none'}")
    return "<br>".join(parts)


def workload_sections(titles, rows_of):
    """One row for each first cell, under a heading that names the workloads that have it."""
    variants = defaultdict(dict)
    for name in WORKLOADS:
        for row in rows_of(find(name)):
            variants[row[0]][name] = row
    groups = defaultdict(list)
    for rows in variants.values():
        columns = zip(*rows.values(), strict=True)
        groups[tuple(rows)].append([joint_cell(dict(zip(rows, cells, strict=True))) for cells in columns])
    widest_first = sorted(groups, key=len, reverse=True)
    return {name_workloads(names): table(titles, groups[names]) for names in widest_first}


def parameter_values(p):
    if p.choices:
        return code(*p.choices)
    words = {int: "integer", float: "number", str: "text", bool: "boolean"}[p.kind]
    if p.many:
        words += " list"
    for sign, bound in (("≥", p.least), (">", p.above), ("≤", p.most)):
        if bound is not None:
            words += f" {sign}{bound}"
    return words


def parameter_name(p):
    """The name for `-p`, and the trainer's flag where that does not follow from the name."""
    flag = p.flag.replace("_", "-")
    if p.name in SET_BY_TAGS:
        return f"`{flag}`, set by a tag"
    if p.name in SET_BY_DATADIR:
        return f"`{flag}`, set by `datadir`"
    if p.name in SET_BY_CONFIG:
        return f"`{flag}`, set by `model_config`"
    return code(p.jube)


def parameter_row(p):
    flag = p.flag.replace("_", "-")
    follows_from_name = flag == "--" + p.jube.replace("_", "-") or flag in parameter_name(p)
    only = {"ipu": " (IPUs only)", "layout": " (not on IPUs)"}.get(p.group, "")
    shown_flag = "" if follows_from_name else code(flag)
    return [parameter_name(p), shown_flag, code(p.default), parameter_values(p), p.role, p.about + only]


def parameter_sections():
    titles = ["Name", "Flag", "Default", "Values", "Role", "Meaning"]
    return workload_sections(titles, lambda workload: map(parameter_row, workload.spec.parameters()))


def metric_row(metric):
    meaning = metric.title
    if metric.needs_energy:
        meaning += ", from energy"
    return [code(metric.key), meaning, code(metric.column), metric.better or ""]


def metric_sections():
    titles = ["Key", "Title", "Column", "Better"]
    sections = workload_sections(titles, lambda workload: map(metric_row, workload.all_metrics))
    health = [[code(metric.key), metric.title, metric.unit, metric.better or ""] for metric in HEALTH_METRICS]
    return {**sections, "Health": table(["Key", "Title", "Unit", "Better"], health)}


class Built(BaseException):
    """Carries a parser out of the script that was about to use it."""


def script_parser(script):
    def stop(parser, *_):
        raise Built(parser)

    parsing = mock.patch.multiple(argparse.ArgumentParser, parse_args=stop, parse_intermixed_args=stop)
    with parsing, mock.patch.object(sys, "path", list(sys.path)):
        try:
            runpy.run_path(str(ROOT / script), run_name="__main__")
        except Built as built:
            return built.args[0]
    raise AssertionError(f"{script} parsed no arguments")


def flag_usage(action):
    """The flag and its value. Spellings that differ only in underscores stand once."""
    spellings = {}
    for option in action.option_strings:
        spellings.setdefault(option.replace("_", "-"), option)
    words = ", ".join(spellings.values())
    if action.nargs == 0:
        return code(words)
    value = action.metavar or "|".join(map(str, action.choices or ())) or action.dest.upper()
    if isinstance(value, tuple):
        value = " ".join(value)
    return code(f"{words} {value}".strip())


def flag_rows(command, parser, shown_elsewhere=()):
    """The rows of a command and of its subcommands, by their names."""
    rows = {command: []}
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for word, subparser in action.choices.items():
                rows.update(flag_rows(f"{command} {word}", subparser))
        elif action.help != argparse.SUPPRESS and action.dest not in ("help", *shown_elsewhere):
            rows[command].append((flag_usage(action), (action.help or "").replace("%%", "%")))
    return rows


def flag_sections():
    declared = {p.name for name in WORKLOADS for p in find(name).spec.parameters()}
    rows = {}
    for name in COMMANDS:
        rows.update(flag_rows(f"perjoule {name}", command_parser(name), declared if name == "tune" else ()))
    for script in SCRIPTS:
        rows.update(flag_rows(script, script_parser(script), declared))

    commands_by_row = defaultdict(list)
    for command, own in rows.items():
        for row in own:
            commands_by_row[row].append(Path(command.removeprefix("perjoule ")).name)
    shared = {row: commands for row, commands in commands_by_row.items() if len(commands) > 1}

    shared_rows = [[*row, code(*commands)] for row, commands in shared.items()]
    sections = {"Shared flags": table(["Flag", "Meaning", "Commands"], shared_rows)}
    for command, own in rows.items():
        rest = [row for row in own if row not in shared]
        if rest:
            sections[code(command)] = table(["Flag", "Meaning"], rest)
    return sections


def pages():
    parameters, results, cli = (f"docs/reference/{name}.md" for name in ("parameters", "results", "cli"))
    return {
        parameters: page(parameters, parameter_sections()),
        results: page(results, metric_sections(), level="###"),
        cli: page(cli, flag_sections(), level="###"),
    }


def generated():
    """Each file's text, by its path in the checkout."""
    return {**dict(parameter_files()), **tables(), **scripts(), **pages()}


if __name__ == "__main__":
    for path, content in generated().items():
        write_text(ROOT / path, content)
