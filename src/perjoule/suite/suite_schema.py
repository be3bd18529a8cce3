"""What a suite's file may hold. Only `read_suite` imports this, since pydantic takes long to load."""

from __future__ import annotations

import re
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from perjoule.core.schema import Count, Schema, Text, Texts, as_list


def _folder_name(text: Any) -> Any:
    if not re.fullmatch(r"[A-Za-z0-9][\w.+-]{0,63}", str(text), re.ASCII):
        raise ValueError("It names a folder, so use up to 64 letters, digits, hyphens and underscores.")
    return text


def _weight(text: Any) -> float:
    if not re.fullmatch(r"\d{1,6}(\.\d{1,6})?|\.\d{1,6}", str(text), re.ASCII):
        raise ValueError("Give a plain number such as 2 or 0.5, or 0 for a benchmark that is not scored.")
    return float(text)


def _switch(text: Any) -> bool:
    if str(text).lower() not in ("true", "yes", "false", "no"):
        raise ValueError("Give true or false.")
    return text.lower() in ("true", "yes")


def _code(text: Any) -> Any:
    if not re.fullmatch("[0-9a-f]{12}-[0-9a-f]{8}", str(text).lower()):
        raise ValueError("Give the code as `perjoule run SUITE --dry-run` prints it.")
    return text.lower()


def _split(codes: Any) -> list[Any]:
    return codes.replace(",", " ").split() if isinstance(codes, str) and codes else as_list(codes)


_LOWER = BeforeValidator(lambda text: str(text).lower())
Code = Annotated[str, BeforeValidator(_code)]
Words = Annotated[list[Text], BeforeValidator(as_list)]


class EntrySchema(Schema):
    name: Annotated[str, BeforeValidator(_folder_name)]
    run: Text
    tags: Words = Field(default_factory=list)
    parameters: dict[str, Texts] = Field(default_factory=dict)
    devices: Count | None = None
    may_change: Words = Field(default_factory=list)
    weight: Annotated[float | None, BeforeValidator(_weight)] = None
    metric: Text | None = None
    each_node: Annotated[bool, BeforeValidator(_switch)] = False
    command: Words = Field(default_factory=list)


class SuiteSchema(Schema):
    name: Text
    benchmarks: Annotated[list[EntrySchema], Field(min_length=1)]
    award: Annotated[Literal["speed", "energy", "cost"] | None, _LOWER] = None
    pays_for: Annotated[Literal["nodes", "devices"] | None, _LOWER] = None
    code: Annotated[list[Code], BeforeValidator(_split)] = Field(default_factory=list)
