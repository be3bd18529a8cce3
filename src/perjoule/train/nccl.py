"""NCCL's version and transports. It falls back to slow ones without a word, and names them only in its log."""

from __future__ import annotations

import os
import re
from pathlib import Path

# Such as `via P2P/CUMEM`, `via SHM/direct/direct` and `via NET/AWS Libfabric/2(0)/GDRDMA/Shared`.
_CONNECTION = re.compile(r" via (P2P|SHM|(?:COLLNET|NET)/[^/\n]+)(.*)")
# Of the library that was loaded. Some versions of torch tell only the one that they were built with.
_VERSION = re.compile(r"[NR]CCL version[ :]+(\d+\.\d+\.\d+)")


def keep_log(path: Path) -> None:
    """Have this process's NCCL write how it connects, unless the user has asked for such a log. Call it first."""
    if os.environ.get("NCCL_DEBUG", "").upper() in ("INFO", "TRACE") or os.environ.get("NCCL_DEBUG_FILE"):
        return
    pattern = str(path.resolve()).replace("%", "%%")
    os.environ.update(NCCL_DEBUG="INFO", NCCL_DEBUG_SUBSYS="INIT", NCCL_DEBUG_FILE=pattern)


def facts(log: Path) -> dict[str, str | None]:
    """For the provenance, once the ranks have exchanged all that they will. RCCL answers in the same way."""
    text = log.read_text(errors="replace") if log.exists() else ""
    transports, version = set(), _VERSION.search(text)
    for kind, details in _CONNECTION.findall(text):
        transports.add(f"{kind}/GDRDMA" if "/GDRDMA" in details else kind)
    return {"nccl": version[1] if version else None, "nccl_transport": ", ".join(sorted(transports)) or None}
