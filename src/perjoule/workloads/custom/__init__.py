"""A user's own program: a loop under `track`, or a whole command."""

from __future__ import annotations

import copy
import re
import shlex
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any, Mapping, Sequence

from perjoule.core.command_words import filled, placeholders
from perjoule.core.errors import InputError
from perjoule.core.metrics import LOSS, Metric
from perjoule.core.parameters import MEANS, PATH, Parameter, declared, parameter
from perjoule.core.spec import Spec
from perjoule.core.task import Task
from perjoule.core.workload import Measured, Workload

_OWN = ("name", "unit", "work", "command", "settings", "directory")
# A command may be given these, and its runs are still repeats of one setting, or one scaling series.
_OF_THE_JOB = ("repeat", "repeats", "nodes", "tasks", "taskspernode", "threadspertask", "gpus_per_node")
_SHARED = ("device", "system", "energy_methods", "energy_interval", "power_limit")
# The cells of a run's rows that are no metrics.
_CELLS = re.compile(
    r"status|reason|folder|workload|model|setting|set|unit|window|n|date|hosts|doubts|system(_version)?|devices|nodes|"
    r"queue|timelimit|job_id|dataset|precision|(global_)?batch_size|sequence_length|power_limit|format_version|"
    r"work_per_(second|wh)|run_(hosts|date|logged)|energy_(n|source|scope|quality|file)|"
    r"(total_energy|throughput)_\w+"
)


@dataclass(frozen=True)
class CustomSpec(Spec):
    workload: str = "custom"
    name: str | None = parameter(None, str, "the title; only runs of one name are compared; default: the program's")
    unit: str = parameter("runs", str, "of the work, in the plural; `track` gives its own")
    work: float = parameter(
        1.0, float, "the units that the whole job does; `track` counts its own", above=0, most=1e24, role=MEANS
    )
    command: str | None = parameter(
        None, str, "what follows --; a word {NAME} is that parameter's value", role=MEANS, sweeps=False
    )
    settings: tuple[str, ...] = parameter(
        (),
        str,
        "NAME=VALUE words that tell runs apart; the command's parameters are added",
        many=True,
        role=MEANS,
        sweeps=False,
    )
    directory: str | None = parameter(
        None, str, "where the command starts; default: the current folder", role=PATH, sweeps=False
    )
    # What the run finds out for itself.
    window: str = "command"  # or `steady`, under `track`
    search: str | None = None  # how the power limit was chosen
    device_count: int | None = None

    @classmethod
    def parameters(cls) -> tuple[Parameter, ...]:  # type: ignore[override]
        """Return fewer parameters than others have, since the program has its own steps, seed and memory."""
        return tuple(declared(cls, name, cls.underscores) for name in (*_OWN, *_SHARED))

    def devices(self, ranks: int) -> int:
        return self.device_count or ranks

    def recorded(self) -> CustomSpec:
        if self.window == "steady":  # `track` has left the job's out, and its own settings may have any name
            return self
        return replace(self, settings=tuple(s for s in self.settings if s.partition("=")[0] not in _OF_THE_JOB))

    def argv(self, out: Path) -> list[str]:
        """Return the command, as it is run."""
        values = dict(setting.partition("=")[::2] for setting in self.settings)
        return filled(shlex.split(self.command or ""), {**values, "out": str(out)})


class Custom(Workload[CustomSpec]):
    title = "Your own program"
    unit = "work"  # stands for each run's own unit
    spec = CustomSpec
    metrics: tuple[Metric, ...] = (LOSS,)
    script = "custom.yaml"
    is_external = True

    def build(self, spec: CustomSpec) -> Task:
        raise InputError("custom has no trainer. Use `perjoule run custom -- COMMAND`, or `perjoule measure`.")

    def in_job(self, spec: CustomSpec, parameters: Mapping[str, str], folder: Path) -> CustomSpec:
        try:
            argv = shlex.split(spec.command or "")
        except ValueError as error:
            raise InputError(f"command cannot be split into words ({error}). Close its quotes.") from None
        if not argv:
            raise InputError("custom needs a command. Put it after --, as in: perjoule run custom -- python train.py")
        if float(parameters.get("memory_limit") or 0):
            raise InputError("perjoule cannot limit the memory of your program. Drop memory_limit.")
        names = placeholders(argv)
        for name in names:
            if not parameters.get(name):
                raise InputError(f"the command has the word {{{name}}}, and that parameter has no value. Set {name}.")
        directory = Path(folder, spec.directory or "").resolve()
        if not directory.is_dir():
            raise InputError(f"directory is {directory}, which is no folder. Give the one that the command starts in.")
        settings = (*spec.settings, *(f"{name}={parameters[name]}" for name in names))
        return replace(spec, settings=settings, directory=str(directory))

    def resolve(self, spec: CustomSpec, ranks: int) -> CustomSpec:
        spec = replace(super().resolve(spec, ranks), duration=None)
        self.check_unit(spec.unit)
        if spec.name is None:
            spec = replace(spec, name=_program(spec.argv(Path())))
        if not (spec.name or "").strip():
            raise InputError("the run's name is empty. Give one, such as my-model.")
        return spec

    def check_unit(self, unit: str) -> None:
        """Refuse a unit that cannot be a part of three metrics' keys."""
        keys = [metric.key for metric in self._in_unit(str(unit)).all_metrics]
        if not isinstance(unit, str) or not re.fullmatch("[a-z][a-z0-9_]*", unit) or len(set(keys)) < len(keys):
            raise InputError(
                f"the unit cannot be {unit!r}. Give a plural in lower-case letters, digits and underscores, such as "
                "tokens or samples. For steps, write iterations."
            )

    def check_logged_name(self, name: str, unit: str) -> None:
        """Refuses a name for `run.log` that could not be a metric's key."""
        if not re.fullmatch("[a-z][a-z0-9_]{0,63}", name):
            raise InputError("give it a short name in lower-case letters, digits and underscores")
        if _CELLS.fullmatch(name) or name in [metric.key for metric in self._in_unit(unit).all_metrics]:
            raise InputError(f"perjoule uses that name itself. Choose another, such as eval_{name}")

    def _in_unit(self, unit: str) -> Custom:
        workload = copy.copy(self)
        workload.unit = unit
        return workload

    def as_run(self, spec: CustomSpec, records: Sequence[dict[str, Any]]) -> tuple[Custom, CustomSpec]:
        """Fill in the run's unit and devices. A rank may have several devices, and a device several ranks."""
        used = set()
        for record in records:
            used.update([(record["host"], device) for device in record.get("accelerators", ())])
        workload = self._in_unit(spec.unit)
        # Nothing says whether more is better, so only a contract's bounds judge such a figure.
        workload.metrics = (*self.metrics, *(Metric(name, name, headline=True) for name in _logged(records)))
        return workload, replace(spec, device_count=len(used) or None)

    def figures(self, spec: CustomSpec, measured: Measured) -> dict[str, Any]:
        """Returns each logged figure's mean over the ranks that logged it."""
        return {name: None if None in values else fmean(values) for name, values in _logged(measured.records).items()}

    def folders(self, spec: CustomSpec) -> list[Path]:
        return [Path(spec.directory)] if spec.directory else []

    def model(self, spec: CustomSpec) -> str:
        return spec.name or self.title

    def settings(self, spec: CustomSpec, ranks: int) -> dict[str, Any]:
        given = {}
        for setting in spec.recorded().settings:
            name, _, value = setting.partition("=")
            given[f"{{{name}}}"] = value
        return {"model": spec.name, **given, "unit": spec.unit, "window": spec.window, "devices": spec.devices(ranks)}

    def description(self, spec: CustomSpec) -> dict[str, Any]:
        """Count the window as work. A figure that includes the set-up is not one of a steady window."""
        described = super().description(spec)
        logged = [metric.key for metric in self.metrics if metric not in Custom.metrics]
        return {**described, "work": [*described["work"], "window"], "logged": logged}


def _logged(records: Sequence[dict[str, Any]]) -> dict[str, list[Any]]:
    values: dict[str, list[Any]] = {}
    for record in records:
        for name, value in record.get("logged", {}).items():
            values.setdefault(name, []).append(value)
    return values


def _program(argv: Sequence[str]) -> str:
    """Name a command's program. The script says more than its interpreter."""
    script = next((word for word in argv if re.fullmatch(r"[^\s=]+\.(py|sh)", word)), argv[0])
    return Path(script).name
