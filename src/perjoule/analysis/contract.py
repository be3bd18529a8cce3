"""A contract: the bounds that runs must meet, and the nodes that must have been tested."""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from perjoule.analysis.description import printable
from perjoule.analysis.run import StoredRun, parameter_key
from perjoule.core.code import file_digest
from perjoule.core.errors import InputError, suggest
from perjoule.core.hostlist import expand
from perjoule.core.yaml_file import read_settings
from perjoule.energy.health import HEALTH_BY_KEY
from perjoule.workloads import WORKLOADS, find

ANY_NODES = "any"
_REMEDY = "`perjoule check RUNS --write-contract FILE` drafts a contract."
MAX_BYTES = 2**20
MAX_NODE_CHECKS = 2_000_000  # each check's nodes, added up
_OF_EVERY_RUN = ("system", "system_version", "devices", "nodes", "device_name", "queue", "dataset", "model")
_SPELLINGS = {"yes": "true", "on": "true", "no": "false", "off": "false", "none": "null", "~": "null"}


class Rule(NamedTuple):
    """One entry of a contract's `checks`."""

    place: str  # the file and the line, to begin a message with
    metric: str
    at_least: float | None = None
    at_most: float | None = None
    within: float | None = None  # a share of the median
    benchmark: str | None = None
    where: tuple[tuple[str, tuple[str, ...]], ...] = ()  # each name, and the values that match
    nodes: tuple[str, ...] = ()  # each must have a run that matches
    name: str = ""  # such as the number of a clause

    def bounds(self, unit: str = "") -> str:
        """Puts its bounds into words."""
        bounds = []
        for words, value in (("at least", self.at_least), ("at most", self.at_most)):
            if value is not None:
                bounds.append(with_unit(f"{words} {value:,.10g}", unit))
        if self.within:
            bounds.append(f"within {100 * self.within:.10g}% of the median")
        return " and ".join(bounds)

    @property
    def title(self) -> str:
        """All that it says, in one line."""
        scope = [self.benchmark or "", *(f"{name}={','.join(values)}" for name, values in self.where)]
        parts = (self.name, " ".join(filter(None, scope)), f"{self.metric} {self.bounds()}")
        return printable(": ".join(filter(None, parts)))

    def selects(self, run: StoredRun) -> bool:
        if self.metric not in run.description.metrics or not is_of(run, self.benchmark):
            return False
        return all(_has(run, name, values) for name, values in self.where)


class Contract(NamedTuple):
    path: Path
    nodes: tuple[str, ...]
    rules: list[Rule]
    digest: str = ""  # the file's SHA-256

    def applies_to(self, run: StoredRun) -> bool:
        return any(rule.selects(run) for rule in self.rules)


def with_unit(figure: str, unit: str) -> str:
    return figure + unit if unit in ("", "%") else f"{figure} {unit}"


def is_of(run: StoredRun, benchmark: str | None) -> bool:
    return not benchmark or benchmark.lower() in (run.description.workload.lower(), run.description.title.lower())


@functools.cache
def _parameter_names(workload: str) -> dict[str, str]:
    """Maps each name that `-p` or a flag has to the parameter that it means."""
    names = {}
    if workload in WORKLOADS:
        for parameter in find(workload).spec.parameters():
            names[parameter.name] = names[parameter.jube] = parameter.name
    return names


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
    """Refuses a benchmark, a metric or a key of `where` that neither a built-in workload nor a run has."""
    distinct = {}
    for run in runs:
        keys = (*run.description.metrics, *run.own_parameters, *run.job_parameters)
        distinct[run.description.workload, run.description.title, keys] = run
    kinds = list(distinct.values())
    for rule in contract.rules:
        own = [run for run in kinds if is_of(run, rule.benchmark)]
        built_in = [name for name in WORKLOADS if name == (rule.benchmark or name).lower()]
        if not own and not built_in:
            benchmarks = [*WORKLOADS, *(run.description.workload for run in kinds)]
            _require(rule.benchmark or "", benchmarks, f"{rule.place}: unknown benchmark")
        metrics = list(HEALTH_BY_KEY)
        names = list(_OF_EVERY_RUN)
        for run in own:
            metrics += run.description.metrics
            names += [*run.traits, *run.own_parameters, *run.job_parameters]
            names += _parameter_names(run.description.workload)
        for workload in built_in:
            metrics += [metric.key for metric in find(workload).all_metrics]
            names += _parameter_names(workload)
        _require(rule.metric, metrics, f"{rule.place}: unknown metric")
        for name, _ in rule.where:
            _require(name, names, f"{rule.place}: `where` has the unknown key")


def _require(name: str, known: Collection[str], complaint: str) -> None:
    if name not in known:
        raise InputError(f"{complaint} {name!r:.80}. {suggest(name, known)}")


def read_contract(path: Path) -> Contract:
    from perjoule.analysis.contract_schema import ContractFile
    from perjoule.core.schema import validate

    if not path.is_file():
        raise InputError(f"the contract {path} is not a file. {_REMEDY}")
    try:
        settings = read_settings(path, _REMEDY, spell_key=lambda key, _: parameter_key(key), max_bytes=MAX_BYTES)
    except InputError as error:
        if "but got '['" not in str(error):
            raise
        raise InputError(f"{error} Inside braces or brackets, a host list needs quotes: 'n[1-4]'.") from None
    for location in settings.lines:
        if location and isinstance(key := location[-1], str) and key[:1].isdigit():
            place = settings.place(*location)
            raise InputError(f"{place}: a comma cuts a value in two before {key!r:.40}. Drop it, or quote the value.")
    file = validate(settings, ContractFile)
    if not file.checks:
        example = "`- {metric: tokens_per_second, within: 3%}`"
        raise InputError(f"{path} has no list of checks, so nothing could fail. Under `checks:`, add {example}.")

    all_nodes = _hosts(file.nodes, settings.place("nodes")) if file.nodes else ()
    rules, node_checks = [], 0
    for index, check in enumerate(file.checks):
        place = settings.place("checks", index)
        nodes = _hosts(check.nodes, settings.place("checks", index, "nodes")) if check.nodes else all_nodes
        node_checks += len(nodes)
        if node_checks > MAX_NODE_CHECKS:
            raise InputError(
                f"{place}: the nodes of the checks add up to over {MAX_NODE_CHECKS:,} here. "
                "Check the host lists' ranges, or split the contract."
            )
        bounds = (check.at_least, check.at_most, check.within)
        where = tuple((name, tuple(values)) for name, values in check.where.items())
        rules.append(Rule(place, check.metric.lower(), *bounds, check.benchmark, where, nodes, printable(check.name)))
    return Contract(path, all_nodes, rules, file_digest(path))


def _hosts(lists: list[str], place: str) -> tuple[str, ...]:
    text = ",".join(lists)
    if text.lower() == ANY_NODES:
        return ()
    try:
        if text.isdigit() or not (hosts := expand(text)):
            raise InputError(f"nodes is {text:.40}. Give their names as a host list, such as n[001-512].")
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
    return tuple(hosts)
