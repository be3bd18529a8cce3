"""What a contract's file may hold. Only `read_contract` imports this, since pydantic takes long to load."""

from __future__ import annotations

import math
import re
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, model_validator

from perjoule.core.errors import InputError
from perjoule.core.schema import Schema, Text, Texts

_NUMBER = re.compile(r"[+-]?(\d+(_\d{3})*([.,]\d*)?|\.\d+)(e[+-]?\d+)?", re.IGNORECASE | re.ASCII)
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


def _number(text: Any) -> float:
    value = float(text.replace(",", ".")) if _NUMBER.fullmatch(str(text)) else math.nan
    if not abs(value) < 1e30 or _MAYBE_THOUSANDS.fullmatch(text):
        raise ValueError("Give a plain number, with no unit and no thousands separator.")
    return value


def _share(text: Any) -> float:
    if not str(text).endswith("%"):
        raise ValueError("Give a percentage with its sign, such as 3%.")
    percent = _number(text.removesuffix("%").rstrip())
    if not 0 < percent < 100:
        raise ValueError("Give more than 0% and less than 100%.")
    return percent / 100


class CheckEntry(Schema):
    name: Text | None = None
    metric: Text
    at_least: Annotated[float | None, BeforeValidator(_number)] = None
    at_most: Annotated[float | None, BeforeValidator(_number)] = None
    within: Annotated[float | None, BeforeValidator(_share)] = None
    benchmark: Text | None = None
    where: dict[str, Texts] = Field(default_factory=dict)
    nodes: Texts | None = None

    @model_validator(mode="after")
    def _can_pass_and_fail(self) -> CheckEntry:
        if (self.at_least, self.at_most, self.within) == (None, None, None):
            raise InputError("a check needs a metric, and at_least, at_most or within. Add what is missing.")
        if self.at_least is not None and self.at_most is not None and self.at_least > self.at_most:
            raise InputError("at_least is above at_most, so no run can pass. Swap them.")
        return self


class ContractFile(Schema):
    checks: list[CheckEntry] = Field(default_factory=list)
    nodes: Texts | None = None
