"""A parameter is declared once, as a field of a specification. Its flag and its JUBE name follow from that."""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass
from typing import Any

from perjoule.core.errors import InputError, suggest

# Roles. Runs of different work are not compared. The means are how a machine does the work, and how it is measured.
WORK, MEANS, PATH = "work", "means", "path"


def flag_name(field_name: str) -> str:
    return "--" + field_name.replace("_", "-")


@dataclass(frozen=True)
class Parameter:
    name: str
    default: Any
    spellings: tuple[str, ...]  # of its flag. Messages use the first.
    jube: str  # its name for `-p` and in JUBE's scripts
    kind: type
    about: str
    role: str = WORK
    group: str = "run"  # see Spec.groups
    alias: str | None = None  # another program's name for it
    staged: bool = False  # it chooses the data or the model, which are fetched before a job is submitted
    many: bool = False  # it is a list
    sweeps: bool = True  # whether a comma in its value sweeps it
    choices: tuple[Any, ...] | None = None
    least: float | None = None
    above: float | None = None
    most: float | None = None

    @property
    def flag(self) -> str:
        return self.spellings[0]

    def check(self, value: Any) -> None:
        """Refuse a value that breaks one of the rules."""
        if self.choices and value not in self.choices:
            raise InputError(f"{self.flag} cannot be {value!r}. {suggest(str(value), map(str, self.choices))}")
        if isinstance(value, float) and not math.isfinite(value):
            raise InputError(f"{self.flag} is {value}. Give a finite number.")
        if self.least is not None and value < self.least:
            raise InputError(f"{self.flag} is {value}. Give at least {self.least}.")
        if self.above is not None and value <= self.above:
            raise InputError(f"{self.flag} is {value}. Give more than {self.above}.")
        if self.most is not None and value > self.most:
            raise InputError(f"{self.flag} is {value}. Give at most {self.most}.")


def parameter(default: Any, kind: type, about: str, **rules: Any) -> Any:
    """Declare a field of a specification. The rules are `jube` and the optional fields of Parameter.

    A subclass that declares a field again keeps the rules that it does not restate, and may give just a new default.
    """
    return dataclasses.field(default=default, metadata={"kind": kind, "about": about, **rules})


def declared(spec: type, name: str, underscores: bool) -> Parameter:
    """Return a specification's parameter, with the rules that its class and all its bases gave that field."""
    rules: dict[str, Any] = {}
    for base in reversed(spec.__mro__):
        field = vars(base).get("__dataclass_fields__", {}).get(name)
        if field:
            rules.update(field.metadata)
            default = field.default
    if not rules:
        raise InputError(f"{spec.__name__}.{name} is not declared. Write it as `parameter(default, type, help)`.")
    spellings = []
    if underscores:
        for spelling in filter(None, (rules.get("alias"), name)):
            spellings += [f"--{spelling}", flag_name(spelling)]
    else:
        spellings.append(flag_name(name))
    return Parameter(name, default, tuple(dict.fromkeys(spellings)), **{"jube": name, **rules})
