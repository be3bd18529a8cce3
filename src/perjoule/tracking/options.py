"""The arguments of `track` and of the callbacks, checked before any training."""

from __future__ import annotations

import numbers
import os
from dataclasses import dataclass, field, replace
from typing import Any, Mapping, Sequence

from perjoule.core.errors import InputError, suggest
from perjoule.energy.methods import checked
from perjoule.workloads import find

_SEARCHES = ("cost", "energy")


@dataclass(frozen=True)
class Options:
    name: str
    unit: str = "samples"
    warmup_steps: int = 5
    out: str | os.PathLike[str] | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    methods: Sequence[str] = ()
    interval: int = 100
    gpus: Sequence[int] | None = None
    search_power_limit: str | None = None
    eta: float = 0.5
    max_slowdown: float | None = None
    search_steps: tuple[int, int] = (10, 40)

    def __post_init__(self) -> None:
        def whole(value: Any, least: int) -> bool:
            return isinstance(value, numbers.Integral) and int(value) >= least

        def share(value: Any) -> bool:
            return isinstance(value, numbers.Real) and 0 <= float(value) <= 1

        steps, gpus, search = self.search_steps, self.gpus, self.search_power_limit
        rules = {
            "name": (isinstance(self.name, str), "Give a text, such as 'my-model'."),
            "warmup_steps": (whole(self.warmup_steps, 0), "Give a whole number of at least 0."),
            "out": (self.out is None or isinstance(self.out, (str, os.PathLike)), "Give a folder."),
            "settings": (isinstance(self.settings, Mapping), "Give a dict, such as {'batch_size': 32}."),
            "interval": (whole(self.interval, 1) and self.interval <= 60_000, "Give 1 to 60000 milliseconds."),
            "gpus": (
                gpus is None or (isinstance(gpus, Sequence) and all(whole(number, 0) for number in gpus)),
                "Give a list of the numbers of visible GPUs, such as [0, 1].",
            ),
            "search_power_limit": (search is None or search in _SEARCHES, suggest(str(search), _SEARCHES)),
            "eta": (share(self.eta), "Give a number from 0 (time) to 1 (energy)."),
            "max_slowdown": (self.max_slowdown is None or share(self.max_slowdown), "Give 0 to 1, as 0.05 for 5%."),
            "search_steps": (
                isinstance(steps, Sequence) and len(steps) == 2 and whole(steps[0], 0) and whole(steps[1], 1),
                "Give whole numbers of warm-up and of measured steps, such as (10, 40).",
            ),
        }
        for name, (holds, remedy) in rules.items():
            if not holds:
                raise InputError(f"{name} is {getattr(self, name)!r}. {remedy}")
        if self.max_slowdown is not None and not search:
            raise InputError("max_slowdown bounds a search. Add search_power_limit='energy'.")
        self.spec()

    @property
    def search_eta(self) -> float:
        return 1.0 if self.search_power_limit == "energy" else self.eta

    @property
    def search_objective(self) -> str:
        """What the search minimises, in the words that a result stores."""
        objective = "energy" if self.search_eta == 1 else f"cost at eta {self.search_eta:g}"
        if self.max_slowdown is not None:
            objective += f" within {100 * self.max_slowdown:g}%"
        return objective

    def spec(self, planned: Any = None) -> Any:
        """`planned` is the specification of the job that runs this program. What it sets comes first."""
        workload, methods = find("custom"), tuple(checked(self.methods))
        spec = planned or workload.spec(energy_interval=int(self.interval))
        settings = {str(name): str(value) for name, value in self.settings.items()}
        settings.update(setting.partition("=")[::2] for setting in spec.settings)
        spec = replace(
            spec,
            name=self.name,
            unit=self.unit,
            work=1.0,
            window="steady",
            warmup_steps=int(self.warmup_steps),
            settings=tuple(f"{name}={value}" for name, value in sorted(settings.items())),
            energy_methods=spec.energy_methods or methods,
        )
        return workload.resolve(spec, 1)
