"""Checks a file of settings against a pydantic model, and words the first fault with its line and its remedy.

Import this only where a file is read: pydantic takes long to load, and the images of jobs do not have it.
"""

from __future__ import annotations

import re
from typing import Any, List, TypeVar, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, create_model
from pydantic_core import ErrorDetails
from typing_extensions import Annotated

from perjoule.core.errors import InputError, suggest
from perjoule.core.yaml_file import Location, YamlFile, last_key

_ABOVE_ZERO = "{key} is {value}. Give a number above 0."
_PAIRS = "in {key}, `key: value` pairs belong here. Indent them, and put a space after each colon."
_MESSAGES = {
    "string_type": "{key} is nested, or is a list. Give one line of text there.",
    "string_too_short": "{key} has no value. Give one, or remove the key.",
    "too_short": "{key} is an empty list. Fill it, or remove the key.",
    "missing": "{key} is missing. Add it.",
    "list_type": "{key} takes a list. Begin each of its entries with a dash.",
    "dict_type": _PAIRS,
    "model_type": _PAIRS,
    "int_parsing": "{key} is {value}. Give a whole number above 0.",
    "int_type": "{key} is {value}. Give a whole number above 0.",
    "float_parsing": _ABOVE_ZERO,
    "float_type": _ABOVE_ZERO,
    "finite_number": _ABOVE_ZERO,
    "greater_than": _ABOVE_ZERO,
}


class Schema(BaseModel):
    model_config = ConfigDict(extra="forbid", protected_namespaces=())


AnySchema = TypeVar("AnySchema", bound=Schema)


def as_list(value: Any) -> list[Any]:
    """Let one value stand for a list of one."""
    return value if isinstance(value, list) else [value]


def _without_point(value: Any) -> Any:
    if "." in str(value):  # pydantic reads 1.000 as 1, and it may well be a thousand
        raise ValueError("Give a whole number above 0, without separators.")
    return value


Text = Annotated[str, Field(min_length=1)]
Texts = Annotated[List[Text], Field(min_length=1), BeforeValidator(as_list)]
Count = Annotated[int, Field(gt=0), BeforeValidator(_without_point)]
Amount = Annotated[float, Field(gt=0, allow_inf_nan=False)]


def optional_keys(name: str, types: dict[str, Any]) -> type[Schema]:
    """Make a schema whose keys may each be left out."""
    fields: dict[str, Any] = {key: (kind, None) for key, kind in types.items()}
    return create_model(name, __base__=Schema, **fields)


def validate(settings: YamlFile, schema: type[AnySchema]) -> AnySchema:
    """Return the file's values as `schema`. A key that is null counts as left out."""
    values = {}
    for key, value in settings.values.items():
        if value is not None or key not in schema.model_fields:
            values[key] = value
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        # A misspelt key comes first, since it also explains one that is missing.
        fault = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
        raise InputError(f"{settings.place(*fault['loc'])}: {_message(fault, schema)}") from None


def _message(fault: ErrorDetails, schema: type[Schema]) -> str:
    """A validator's `InputError` is a whole message, and its `ValueError` is a remedy."""
    key, value, context = last_key(fault["loc"]), f"{fault['input']!r:.40}", fault.get("ctx", {})
    if fault["type"] == "extra_forbidden":
        return f"unknown key {key!r:.80}. {suggest(key, _schema_at(schema, fault['loc'][:-1]).model_fields)}"
    if fault["type"] == "literal_error":
        choices = re.findall(r"'([^']*)'", context["expected"])
        return f"{key} cannot be {value}. {suggest(str(fault['input']), choices)}"
    if fault["input"] == "" and key == fault["loc"][-1]:
        return _MESSAGES["string_too_short"].format(key=key)
    if fault["type"] in _MESSAGES:
        return _MESSAGES[fault["type"]].format(key=key, value=value)
    if isinstance(context.get("error"), InputError):
        return str(context["error"])
    return f"{key} is {value}. {context.get('error', fault['msg'] + '.')}"


def _schema_at(schema: Any, location: Location) -> type[Schema]:
    for part in location:
        schema = get_args(schema)[0] if isinstance(part, int) else schema.model_fields[part].annotation
    return schema
