"""A suite: what each vendor runs, and what they may change. `suite/suite_file.py` reads it."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

SPEED, ENERGY, COST = "speed", "energy", "cost"
NODES, DEVICES = "nodes", "devices"
# These say where a job runs and how it is started, so every suite leaves them to the machine.
SITE_PARAMETERS = frozenset(
    (
        *("account", "queue", "timelimit", "gres", "threadspertask", "singularity_file", "system_version", "datadir"),
        *("energy_methods", "jobname", "mail", "notification", "outlogfile", "errlogfile", "submit", "starter"),
        *("args_starter", "additional_job_config", "preprocess", "measurement", "postprocess"),
    )
)
PLACEMENT = ("nodes", "gpus_per_node", "taskspernode")


class SuiteEntry(NamedTuple):
    """One of a suite's `benchmarks`. Parameters have their names for -p."""

    name: str
    run: str  # what `perjoule run` takes
    workload: str
    tags: tuple[str, ...]
    parameters: Mapping[str, tuple[str, ...]]  # each with its value, or with those of its sweep
    may_change: frozenset[str]
    trait_of: Mapping[str, str]  # the name under which a run stores each of its workload's parameters
    weight: float  # 0: it must be there, and is not scored
    devices: int | None = None
    metric: str | None = None  # by which its speed is scored, if not its rate
    each_node: bool = False
    is_selftest: bool = False

    @property
    def repeats(self) -> int:
        return int(self.parameters.get("repeats", ("1",))[0])

    def allows(self, name: str) -> bool:
        """Whether a vendor may set this parameter. Given a number of devices, any nodes may supply them."""
        if name in self.may_change or name in SITE_PARAMETERS:
            return True
        return bool(self.devices) and name in PLACEMENT and name not in self.parameters


class SuiteFile(NamedTuple):
    path: Path
    name: str
    entries: list[SuiteEntry]
    award: str | None = None  # SPEED, ENERGY or COST
    codes: tuple[str, ...] = ()  # those that runs may have executed. Empty: that of the perjoule which scores them.
    pays_for: str | None = None  # NODES or DEVICES, in a benchmark that uses only a part of a node

    @property
    def scored(self) -> list[SuiteEntry]:
        return [entry for entry in self.entries if entry.weight]

    @property
    def shares(self) -> dict[str, float]:
        """The weights of the scored benchmarks, which add up to 1."""
        total = sum(entry.weight for entry in self.entries)
        return {entry.name: entry.weight / total for entry in self.scored}
