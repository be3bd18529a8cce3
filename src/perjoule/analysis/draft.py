"""A first contract, from runs that are known to be good."""

from __future__ import annotations

import statistics
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import yaml

from perjoule.analysis.bounds import LEAST_FOR_MEDIAN
from perjoule.analysis.contract import ANY_NODES, MAX_BYTES, MAX_NODE_CHECKS
from perjoule.analysis.loading import Catalog
from perjoule.analysis.readings import POWER, is_pipeline, medians, readings
from perjoule.analysis.repeats import RunGroup
from perjoule.analysis.reruns import same_requests, superseded
from perjoule.analysis.roles import UNASKED, altered_code, check_allowed, group_by, traits_of
from perjoule.analysis.run import StoredRun
from perjoule.analysis.trust import trust
from perjoule.core.errors import InputError
from perjoule.core.files import write_text
from perjoule.core.hostlist import compress
from perjoule.core.metrics import HIGHER, Metric
from perjoule.core.run_folder import COMPILED, OK, UNTESTED

_SLACK, _POWER_SLACK = 0.05, 0.10
_ALWAYS_PINNED = ("model", "max_len", "global_batch_size", "precision", "devices")
_HEADING = """\
# Drafted by `perjoule check --write-contract`. Change the bounds to those that you agree on.
# Each bound is {:.0%} worse than the median of the runs, and power may be {:.0%} higher.
"""


def write_draft(
    catalog: Catalog, path: Path, latest: bool = False, allow: Collection[str] = ()
) -> tuple[int, list[str]]:
    """Writes the contract, and returns the number of its checks and what was left out."""
    if path.exists():
        raise InputError(f"{path} exists, and a draft replaces no file. Choose another name.")
    groups = group_by(_good_runs(catalog, latest), UNASKED)
    check_allowed(allow, catalog.runs)
    for group in groups:
        if reason := altered_code(group, allow):
            raise InputError(f"a contract is drafted from runs of one code, and {reason}.")
    # An offer ran on the vendor's nodes, and the contract is for those that will be delivered.
    is_offer = any(package.has_suite for package in catalog.packages)
    hosts = set() if is_offer else _hosts(chain(*groups))
    traits = [traits_of(group[0], UNASKED) for group in groups]
    checks: list[dict[str, Any]] = []
    left_out, lacking = [], []
    for group, own in zip(groups, traits, strict=True):
        where = _where(own, traits, [*_ALWAYS_PINNED, *group[0].own_work])
        everywhere = is_offer or _hosts(group) == hosts
        for metric in (*RunGroup(group).watched, group[0].description.metrics[POWER]):
            trusts = [trust(run, metric) for run in group]
            doubts = [each for each in trusts if not each.judged]
            if bounds := dict(_bounds(group, metric)):
                check = {"benchmark": group[0].description.workload, "where": where, "metric": metric.key, **bounds}
                checks.append(check if everywhere else {**check, "nodes": ANY_NODES})
                if doubts:
                    left_out.append(f"{len(doubts)} of {len(group)} runs for {metric.key}: {doubts[0].reason}")
            else:
                lacking.append((metric.key, doubts[0].reason if doubts else "the runs have no such figure"))
    bounded = {check["metric"] for check in checks}
    for key, reason in dict.fromkeys(lacking):
        left_out.append(f"{key} for some settings: {reason}" if key in bounded else f"{key}: {reason}")
    if not checks:
        raise InputError(f"these runs give no figure to set a bound by. {[*left_out, 'None has finished'][0]}.")
    nodes = yaml.safe_dump({"nodes": compress(hosts)}, width=2**20) if len(hosts) > 1 else ""
    if is_offer:
        nodes = "# Add the delivered nodes, as in `nodes: n[001-512]`. Each of them must then pass every check.\n"
        left_out.append("the nodes, which were the vendor's. Add the delivered ones as `nodes:`")
    lines = [f"  - {yaml.safe_dump(c, default_flow_style=True, sort_keys=False, width=2**20)}" for c in checks]
    text = "".join([_HEADING.format(_SLACK, _POWER_SLACK), nodes, "checks:\n", *lines])
    node_checks = len(hosts) * sum("nodes" not in check for check in checks)
    if len(text.encode()) > MAX_BYTES or node_checks > MAX_NODE_CHECKS:
        raise InputError(
            f"these runs give {len(checks):,} checks, which is too many for one contract. "
            "Draft one for each benchmark, or name fewer of the runs' folders."
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    write_text(path, text)
    return len(checks), list(dict.fromkeys(left_out))


def _hosts(runs: Iterable[StoredRun]) -> set[str]:
    return set().union(*(run.hosts for run in runs))


def _where(own: dict[str, Any], settings: Sequence[dict[str, Any]], pinned: Sequence[str]) -> dict[str, Any]:
    """Returns the pinned traits of a setting, and those that tell it from others with the same pinned ones."""
    where = {name: own[name] for name in pinned if name in own}
    for other in settings:
        if all(other.get(name) == own.get(name) for name in pinned):
            where |= {name: own.get(name) for name in own | other if other.get(name) != own.get(name)}
    return where


def _good_runs(catalog: Catalog, latest: bool) -> list[StoredRun]:
    runs = [run for run in catalog.runs if run.status != COMPILED]
    if latest:
        old = {run.folder for run in superseded(same_requests(runs))}
        runs = [run for run in runs if run.folder not in old]
    lost = [f"{run.folder} is {run.status}." for run in runs if run.status != OK]
    if lost := [*lost, *catalog.disputed, *catalog.skipped]:
        remedy = "Name the good runs' folders, or after a repair add --latest."
        if any(run.status == UNTESTED for run in runs):
            remedy = f"`perjoule run --resume` tests the nodes that were missing. {remedy}"
        raise InputError(f"a contract is drafted from good runs only, and {lost[0]} {remedy}")
    return runs


def _bounds(runs: Sequence[StoredRun], metric: Metric) -> Iterator[tuple[str, Any]]:
    usual = medians(chain.from_iterable(readings(run, metric.key) for run in runs))
    if not usual:
        return
    middle = (max if metric.key == POWER and is_pipeline(runs[0]) else statistics.median)(usual.values())
    slack = abs(middle) * (_POWER_SLACK if metric.key == POWER else _SLACK)
    name, value = ("at_least", middle - slack) if metric.better == HIGHER else ("at_most", middle + slack)
    rounded = float(f"{value:.4g}")
    yield name, int(rounded) if rounded.is_integer() else rounded
    if metric == runs[0].description.leading[0] and len({run.place for run in runs}) >= LEAST_FOR_MEDIAN:
        yield "within", f"{_SLACK:.0%}"
