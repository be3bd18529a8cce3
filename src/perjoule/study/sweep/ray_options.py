"""--ray-args and OPT_FOR_RAY: arguments of ray.init(), read as data."""

from __future__ import annotations

import ast
import json
import os
import re
from typing import Any

from perjoule.core.errors import InputError, suggest

# Others could open a port, reach out, or run code.
_KINDS: dict[str, type] = {
    "address": str,
    "namespace": str,
    "num_cpus": int,
    "num_gpus": int,
    "resources": dict,
    "object_store_memory": int,
    "_memory": int,
    "_temp_dir": str,
    "log_to_driver": bool,
    "include_dashboard": bool,
}
_WHEN_JOINING = {"address", "namespace", "log_to_driver", "include_dashboard"}
_PAIR = re.compile(r"""[\s,]*(?:--)?([\w-]+)\s*=\s*(\{[^{}]*\}|"[^"]*"|'[^']*'|[^\s,"'{}()]+)[\s,]*""")


def _literal(text: str) -> Any:
    for parse in (json.loads, ast.literal_eval):
        try:
            return parse(text)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    return text


def _parsed(text: str, source: str) -> dict[str, Any]:
    text = text.strip()
    values = _literal(text) if text.startswith("{") else None
    if not _PAIR.sub("", text):
        values = {name.replace("-", "_"): _literal(value) for name, value in _PAIR.findall(text)}
    if not isinstance(values, dict):
        raise InputError(f"{source} is not a list of plain values. Write it as 'num_cpus=8, num_gpus=2', or as JSON.")
    for name, value in values.items():
        if name not in _KINDS:
            raise InputError(
                f"{source}: {name} is not an argument that a sweep passes on. {suggest(str(name), _KINDS)}"
            )
        if type(value) is not _KINDS[name] or (isinstance(value, int) and value < 0):
            raise InputError(f"{source}: {name} cannot be {value!r}. Give a plain {_KINDS[name].__name__}.")
    if values.pop("include_dashboard", False):
        raise InputError(f"{source}: a sweep opens no dashboard. Start Ray yourself, and give its address.")
    return values


def ray_options(flag: str) -> dict[str, Any]:
    """Return the arguments of ray.init().

    The flag's values go over the variable's. `address` is there only if a cluster is to be joined.
    """
    options: dict[str, Any] = {"address": os.environ.get("RAY_ADDRESS") or "local"}
    options.update(_parsed(os.environ.get("OPT_FOR_RAY", ""), "OPT_FOR_RAY"), **_parsed(flag, "--ray-args"))
    if options["address"] == "local":
        del options["address"]
    elif options.keys() - _WHEN_JOINING:
        extra = min(options.keys() - _WHEN_JOINING)
        raise InputError(f"{extra} is for a Ray that the sweep starts, and address joins one that runs. Drop one.")
    return options
