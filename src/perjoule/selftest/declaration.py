"""The self-test's parameters, and the trials and checks that its job is given. It imports no torch."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Sequence

from perjoule.core.errors import InputError
from perjoule.core.platforms import PLATFORMS
from perjoule.workloads import Spec, Task, Workload, find, parameter

GROUPS = ("devices", "energy", "losses", "runs", "memory", "fast_paths", "layouts")
TRAINING, SENSORS, COLLECTOR = "training", "sensors", "collector"  # the kinds of trial
IDLE, TOGETHER = "idle", "together"  # windows of the trial of the sensors


@dataclass(frozen=True)
class SelfTestSpec(Spec):
    without = ("steps", "warmup_steps")

    size: str | None = parameter(None, str, "tiny: no model has its real size, as on CPUs", choices=("tiny",))
    checks: tuple[str, ...] = parameter((), str, "default: all", many=True, choices=GROUPS)
    workloads: tuple[str, ...] = parameter((), str, "default: all", many=True)
    duration: float | None = parameter(None, float, "seconds of a timed trial; default: 4, on CPUs 2")
    trial_limit: float | None = parameter(
        None, float, "seconds after which a trial is ended; default: 300, on IPUs 1800", above=0
    )
    compile_on_cpu: bool = parameter(False, bool, "try torch.compile on CPUs too, which takes minutes")


class SelfTest(Workload[SelfTestSpec]):
    """It is not in the table of workloads, since it measures no rate. Its task is the load for the sensors."""

    title = "Self-test"
    spec = SelfTestSpec
    platforms = tuple(PLATFORMS)
    sizes = ("tiny",)

    def build(self, spec: SelfTestSpec) -> Task:
        from perjoule.selftest.load import MatrixLoad

        return MatrixLoad(spec)

    def resolve(self, spec: SelfTestSpec, ranks: int) -> SelfTestSpec:
        for name in spec.workloads:
            find(name)
        if spec.power_limit or spec.memory_limit:
            raise InputError("the self-test checks the devices as they are. Drop power_limit and memory_limit.")
        platform = spec.platform
        spec = replace(
            spec,
            size=spec.size if platform.accelerator else "tiny",
            duration=spec.duration or (4.0 if platform.accelerator else 2.0),
            trial_limit=spec.trial_limit or (1800.0 if platform.is_ipu else 300.0),
        )
        return super().resolve(spec, ranks)

    def settings(self, spec: SelfTestSpec, ranks: int) -> dict[str, Any]:
        return {"devices": spec.devices(ranks)}


class SelftestTrial(NamedTuple):
    """One process on each of `ranks` ranks, from the rank `first` on."""

    name: str
    kind: str
    spec: dict[str, Any]
    first: int = 0
    ranks: int = 1
    launcher: Sequence[str] = ()  # starts the processes of several IPU instances from one rank of the job

    @property
    def runners(self) -> int:
        """The ranks of the job that take part."""
        return 1 if self.launcher else self.ranks

    def folder(self, job: Path) -> Path:
        return job / "trials" / self.name


class Check(NamedTuple):
    """Its judge is given its trials' outcomes, and its options. One without a judge cannot run, and says why."""

    name: str
    judge: str | None
    trials: Sequence[str] = ()
    options: dict[str, Any] | None = None
    why_not: str = ""


class SelftestPlan(NamedTuple):
    trials: list[SelftestTrial]
    checks: list[Check]

    @classmethod
    def of(cls, job: dict[str, Any]) -> SelftestPlan:
        trials, checks = job["selftest"]
        return cls([SelftestTrial(*trial) for trial in trials], [Check(*check) for check in checks])


def log_file(folder: Path, rank: int) -> Path:
    return folder / f"log.{rank}.txt"


def exit_file(folder: Path, rank: int) -> Path:
    """Return the file with the exit code of that rank's process, which is negative for a signal."""
    return folder / f"exit.{rank}"


def skip_file(folder: Path) -> Path:
    """Return the file that says why the trial was not tried."""
    return folder / "skipped.txt"


def turn(local: int) -> str:
    """Name the window in which only the rank with this number on each node loads its device."""
    return f"turn{local}"
