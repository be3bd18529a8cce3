"""A contract: the bounds that runs must meet, and the nodes that must have been tested."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from perjoule.analysis.description import printable
from perjoule.analysis.run import StoredRun, parameter_key
from perjoule.core.errors import InputError, suggest
from perjoule.core.hostlist import expand
from perjoule.core.yaml_file import read_mapping, scalar_text
from perjoule.workloads import WORKLOADS, find

ANY_NODES = "any"
_REMEDY = "`perjoule check RUNS --write-contract FILE` drafts a contract."
_BOUNDS = ("at_least", "at_most", "within")
_CHECK_KEYS = ("metric", *_BOUNDS, "benchmark", "where", "nodes")
_OF_EVERY_RUN = ("system", "system_version", "devices", "nodes", "device_name", "queue", "dataset", "model")
_NUMBER = re.compile(r"[+-]?(\d+(_\d{3})*([.,]\d*)?|\.\d+)(e[+-]?\d+)?", re.IGNORECASE | re.ASCII)
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_SPELLINGS = {"yes": "true", "on": "true", "no": "false", "off": "false", "none": "null", "~": "null"}


class Clause(NamedTuple):
    """One entry of a contract's `checks`."""

    place: str  # the file and the line, to begin a message with
    metric: str
    at_least: float | None = None
    at_most: float | None = None
    within: float | None = None  # a share of the median
    benchmark: str | None = None
    where: tuple[tuple[str, tuple[str, ...]], ...] = ()  # each name, and the values that match
    nodes: tuple[str, ...] = ()  # each must have a run that matches

    @property
    def title(self) -> str:
        bounds = [f"at least {self.at_least:,.10g}"] if self.at_least is not None else []
        bounds += [f"at most {self.at_most:,.10g}"] if self.at_most is not None else []
        bounds += [f"within {100 * self.within:.10g}% of the median"] if self.within else []
        scope = [self.benchmark or "", *(f"{name}={','.join(values)}" for name, values in self.where)]
        return printable(f"{' '.join(filter(None, scope))}: {self.metric} {' and '.join(bounds)}".removeprefix(": "))

    def selects(self, run: StoredRun) -> bool:
        if self.metric not in run.description.metrics or not is_of(run, self.benchmark):
            return False
        return all(_has(run, name, values) for name, values in self.where)


class Contract(NamedTuple):
    path: Path
    nodes: tuple[str, ...]
    clauses: list[Clause]


def is_of(run: StoredRun, benchmark: str | None) -> bool:
    return not benchmark or benchmark.lower() in (run.description.workload.lower(), run.description.title.lower())


@functools.cache
def _parameter_names(workload: str) -> dict[str, str]:
    """Each name that `-p` or a flag has, and the parameter that it means."""
    parameters = find(workload).spec.parameters() if workload in WORKLOADS else ()
    return {name: parameter.name for parameter in parameters for name in (parameter.name, parameter.jube)}


@functools.lru_cache(maxsize=4096, typed=True)
def _canonical(value: Any) -> str | float:
    text = str(value).lower()
    try:
        return float(text.replace("_", ""))
    except ValueError:
        return _SPELLINGS.get(text, text)


def _has(run: StoredRun, name: str, wanted: Sequence[str]) -> bool:
    if name == "system_version" and run.traits.get(name):  # 2026.10 is not 2026.1
        return run.traits[name].lower() in map(str.lower, wanted)
    return not set(map(_canonical, _values(run, name))).isdisjoint(map(_canonical, wanted))


def _values(run: StoredRun, given: str) -> list[Any]:
    """Returns what a key of `where` may be for a run: as it was given to -p, and as it took effect."""
    if given in run.own_parameters:  # a user's `seed` is not the trainer's, which such a run stores and never uses
        return [run.own_parameters[given]]
    name = _parameter_names(run.description.workload).get(given, given)
    values: list[Any] = [value for alias, value in run.aliases if alias == name]
    # A node that could not hold its limit must not escape the check. A user's parameter may have been renamed.
    traits = (name, f"{name}_parameter", "limit_not_held") if name == "power_limit" else (name, f"{name}_parameter")
    values += [run.traits[trait] for trait in traits if run.traits.get(trait) is not None]
    if not values and (name in run.traits or not run.job_parameters.get(given)):
        values.append(None)
    if run.job_parameters.get(given) and name != "model":  # a size tag's shape may have been changed
        values.append(run.job_parameters[given])
    return values


def check_names(contract: Contract, runs: Sequence[StoredRun]) -> None:
    """A name is known if a built-in workload has it, or one of the runs."""
    distinct = {}
    for run in runs:
        keys = (*run.description.metrics, *run.own_parameters, *run.job_parameters)
        distinct[run.description.workload, run.description.title, keys] = run
    kinds = list(distinct.values())
    for clause in contract.clauses:
        own = [run for run in kinds if is_of(run, clause.benchmark)]
        built_in = [name for name in WORKLOADS if name == (clause.benchmark or name).lower()]
        if not own and not built_in:
            benchmarks = [*WORKLOADS, *(run.description.workload for run in kinds)]
            _require(clause.benchmark or "", benchmarks, f"{clause.place}: unknown benchmark")
        metrics = [key for run in own for key in run.description.metrics]
        metrics += [metric.key for name in built_in for metric in find(name).all_metrics]
        _require(clause.metric, metrics, f"{clause.place}: unknown metric")
        names = [*_OF_EVERY_RUN, *(n for run in own for n in (*run.traits, *run.own_parameters, *run.job_parameters))]
        names += [
            name for each in (*built_in, *(r.description.workload for r in own)) for name in _parameter_names(each)
        ]
        for name, _ in clause.where:
            _require(name, names, f"{clause.place}: `where` has the unknown key")


def _require(name: str, known: Collection[str], complaint: str) -> None:
    if name not in known:
        raise InputError(f"{complaint} {name!r:.80}. {suggest(name, known)}")


def read_contract(path: Path) -> Contract:
    if not path.is_file():
        raise InputError(f"the contract {path} is not a file. {_REMEDY}")
    try:
        root = read_mapping(path, _REMEDY)
    except InputError as error:
        if "but got '['" not in str(error):
            raise
        raise InputError(f"{error} Inside braces or brackets, a host list needs quotes: 'n[1-4]'.") from None
    entries = _entries(path, root, ("checks", "nodes"))
    checks = entries.get("checks")
    if not isinstance(checks, yaml.SequenceNode) or not checks.value:
        example = "`- {metric: tokens_per_second, within: 3%}`"
        raise InputError(f"{path} has no list of checks, so nothing could fail. Under `checks:`, add {example}.")
    nodes = _hosts(path, entries["nodes"]) if "nodes" in entries else ()
    return Contract(path, nodes, [_clause(path, node, nodes) for node in checks.value])


def _place(path: Path, node: Any) -> str:
    return f"{path}, line {node.start_mark.line + 1}"


def _entries(path: Path, node: Any, known: Sequence[str] = ()) -> dict[str, Any]:
    if not isinstance(node, yaml.MappingNode):
        raise InputError(f"{_place(path, node)}: `key: value` pairs belong here. Put a space after each colon.")
    entries = {}
    for key_node, value in node.value:
        place = _place(path, key_node)
        key = parameter_key(scalar_text(key_node, f"{place}: a key"))
        if key[:1].isdigit():
            raise InputError(f"{place}: a comma cuts a value in two before {key!r:.40}. Drop it, or quote the value.")
        if known:
            _require(key, known, f"{place}: unknown key")
        if key in entries:
            raise InputError(f"{place}: {key} is given twice. Keep one.")
        entries[key] = value
    return entries


def _text(path: Path, node: Any, name: str) -> str:
    text = scalar_text(node, f"{_place(path, node)}: {name}")
    if not text:
        raise InputError(f"{_place(path, node)}: {name} has no value. Give one, or remove the key.")
    return text


def _texts(path: Path, node: Any, name: str) -> tuple[str, ...]:
    if isinstance(node, yaml.SequenceNode) and not node.value:
        raise InputError(f"{_place(path, node)}: {name} is an empty list. Fill it, or remove the key.")
    return tuple(_text(path, item, name) for item in (node.value if isinstance(node, yaml.SequenceNode) else [node]))


def _hosts(path: Path, node: Any) -> tuple[str, ...]:
    text = ",".join(_texts(path, node, "nodes"))
    if text.lower() == ANY_NODES:
        return ()
    try:
        if text.isdigit() or not (hosts := expand(text)):
            raise InputError(f"nodes is {text:.40}. Give their names as a host list, such as n[001-512].")
    except InputError as error:
        raise InputError(f"{_place(path, node)}: {error}") from None
    return tuple(hosts)


def _bound(path: Path, node: Any, name: str) -> float:
    text = _text(path, node, name)
    said = f"{_place(path, node)}: {name} is {text!r:.40}"
    if name == "within" and not text.endswith("%"):
        raise InputError(f"{said}. Give a percentage with its sign, such as 3%.")
    digits = text.removesuffix("%").rstrip() if name == "within" else text
    value = float(digits.replace(",", ".")) if _NUMBER.fullmatch(digits) else math.nan
    if not abs(value) < 1e30 or _MAYBE_THOUSANDS.fullmatch(digits):
        raise InputError(f"{said}. Give a plain number, with no unit and no thousands separator.")
    if name == "within" and not 0 < value < 100:
        raise InputError(f"{said}. Give more than 0% and less than 100%.")
    return value / 100 if name == "within" else value


def _clause(path: Path, node: Any, nodes: tuple[str, ...]) -> Clause:
    place, entries = _place(path, node), _entries(path, node, _CHECK_KEYS)
    bounds = {name: _bound(path, entries[name], name) for name in _BOUNDS if name in entries}
    if "metric" not in entries or not bounds:
        raise InputError(f"{place}: a check needs a metric, and at_least, at_most or within. Add what is missing.")
    if bounds.get("at_least", -math.inf) > bounds.get("at_most", math.inf):
        raise InputError(f"{place}: at_least is above at_most, so no run can pass. Swap them.")
    where = _entries(path, entries["where"]) if "where" in entries else {}
    return Clause(
        place,
        _text(path, entries["metric"], "metric").lower(),
        bounds.get("at_least"),
        bounds.get("at_most"),
        bounds.get("within"),
        _text(path, entries["benchmark"], "benchmark") if "benchmark" in entries else None,
        tuple((name, _texts(path, value, name)) for name, value in where.items()),
        _hosts(path, entries["nodes"]) if "nodes" in entries else nodes,
    )
