"""What each sensor covers, and which scopes lie inside which."""

from __future__ import annotations

import re

from perjoule.energy.channel import ESTIMATED, REPLAY, Channel

INSIDE = {
    "node": {"module", "gpu", "grace", "cpu", "sysio", "dram"},
    "module": {"gpu", "grace", "cpu", "sysio", "dram"},
    "grace": {"cpu", "sysio"},
}
_GRACE_LABEL = re.compile(r"(module|grace|cpu|sysio) power socket \d+", re.IGNORECASE)
_METHOD_SCOPES = {"pynvml": "gpu", "rocm": "gpu", "gpu": "gpu", "gc": "ipu", "command": "node"}


def grace_scope(label: str) -> str | None:
    match = _GRACE_LABEL.fullmatch(label)
    return match[1].lower() if match else None


def channel_from_column(column: str) -> Channel | None:
    """Returns what a column's name says about its sensor, for files that say no more. None if it names none."""
    method, _, rest = column.partition(":")
    method = method.lower()
    name = f"{method}:{rest}"
    if method == "replay":
        played = channel_from_column(rest)
        return played and played._replace(name=name, device=name.lower(), kind=REPLAY)
    if method == "estimate":
        return Channel(name, name.lower(), "process", ESTIMATED)
    if method == "pynvml" and rest.lower().endswith(":module"):
        return Channel(name, name.lower(), "module", counted=False)
    scope = _METHOD_SCOPES.get(method)
    if method == "gh":
        scope = grace_scope(rest)
    elif method == "rapl":
        scope = "dram" if rest.lower().startswith("dram") else "cpu"
    elif method == "pm_counters":
        scope = {"node": "node", "cpu": "cpu", "memory": "dram"}.get(rest.lower(), "gpu")
    return Channel(name, name.lower(), scope) if scope and rest else None
