"""The nodes that a job's own sbatch options bar it from: those of `--exclude`, and those that fail `--constraint`."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from perjoule.core.errors import InputError
from perjoule.core.hostlist import expand
from perjoule.suite import slurm


def barred_nodes(hosts: Iterable[str], request: slurm.NodeRequest) -> dict[str, str]:
    """Why the job cannot have each of these nodes that it cannot have."""
    excluded = set(_excluded(request.exclude))
    features = _features(request.clusters) if request.constraint else {}
    barred = {}
    for host in hosts:
        if host in excluded:
            barred[host] = f"{host} is barred by --exclude"
        elif host in features and not satisfies(features[host], request.constraint):
            barred[host] = f"{host} is barred by --constraint={request.constraint}"
    return barred


def _excluded(value: str) -> list[str]:
    """Slurm takes a value with a slash for the name of a file of hosts."""
    if "/" not in value:
        return expand(value)
    try:
        lines = Path(value).read_text(encoding="utf-8").splitlines()
    except (OSError, UnicodeError):
        raise InputError(f"--exclude names the file {value}, which cannot be read. Give its full path.") from None
    return [host for line in lines for host in expand(line.partition("#")[0].strip())]


def _features(clusters: tuple[str, ...]) -> dict[str, set[str]]:
    return {name: set(features.split(",")) for name, features in slurm.node_fields("%N|%f", clusters)}


def satisfies(features: Collection[str], constraint: str) -> bool:
    """Whether a node with these features can be in a job with this constraint."""
    if "*" in constraint:  # it counts nodes, and any node may be among the others
        return True
    return _evaluate(iter(re.findall(r"[&,|()\[\]]|[^&,|()\[\]\s]+", constraint)), features)


def _evaluate(tokens: Iterator[str], features: Collection[str]) -> bool:
    """Read up to the closing bracket. Slurm goes from left to right: `&` binds no tighter than `|`."""
    value, operator = True, "&"
    for token in tokens:
        if token in (")", "]"):
            break
        if token in ("&", ",", "|"):
            operator = token
            continue
        operand = _evaluate(tokens, features) if token in ("(", "[") else token in features
        value = (value or operand) if operator == "|" else (value and operand)
    return value
