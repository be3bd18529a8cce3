"""What a site file may hold. Only `load_site` imports this, so that no other step of a job loads pydantic."""

from __future__ import annotations

import dataclasses
import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, ValidationInfo

from perjoule.core.errors import InputError
from perjoule.core.platforms import PLATFORMS
from perjoule.core.schema import Amount, Count, Schema, as_list, optional_keys
from perjoule.energy.prometheus import checked_query, checked_url
from perjoule.energy.site_commands import check_limit_command, split


def _entries(value: Any) -> list[Any]:
    """Return a list without its empty entries. YAML reads {watts} without quotes as a key that has no value."""
    entries = []
    for entry in as_list(value):
        if isinstance(entry, dict) and list(entry.values()) == [""]:
            entries.append("{" + next(iter(entry)) + "}")
        elif entry != "":
            entries.append(entry)
    return entries


def _argv(value: Any, info: ValidationInfo) -> list[Any]:
    """Split a command that is given as one line. A list's entries are whole words already."""
    return _entries(split(value, str(info.field_name)) if isinstance(value, str) else value)


def _with_placeholders(argv: list[str]) -> list[str]:
    check_limit_command(argv, "power_limit_command")
    return argv


def _variable(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise InputError(f"{name!r} cannot be an environment variable. Use letters, digits and _.")
    return name


_LOWER = BeforeValidator(lambda value: str(value).lower())
_Command = Annotated[list[str], BeforeValidator(_argv)]
_BY_TYPE = {
    "str": str,
    "int": Count,
    "float": Amount,
    "list[str]": Annotated[list[str], BeforeValidator(_entries)],
}
_BY_KEY = {
    "scheduler": Annotated[Literal["slurm", "local"], _LOWER],
    "device": Annotated[Literal[tuple(PLATFORMS)], _LOWER],
    "environment": dict[Annotated[str, AfterValidator(_variable)], str],
    "power_limit_command": Annotated[_Command, AfterValidator(_with_placeholders)],
    "node_power_command": _Command,
    "prometheus_url": Annotated[str, AfterValidator(checked_url)],
    "node_power_query": Annotated[str, AfterValidator(checked_query)],
}


def schema_of(fields: list[dataclasses.Field[Any]]) -> type[Schema]:
    """Make the schema of a file that may set these fields of a `Site`."""
    return optional_keys("SiteFile", {f.name: _BY_KEY.get(f.name) or _BY_TYPE[str(f.type)] for f in fields})
