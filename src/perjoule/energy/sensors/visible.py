"""Which devices a `*_VISIBLE_DEVICES` variable selects, by the CUDA runtime's rules."""

from __future__ import annotations

import re
from typing import Sequence

from perjoule.energy.channel import Target


def visible_positions(setting: str | None, uuids: Sequence[str]) -> list[int]:
    """Positions in `uuids`, in the variable's order.

    Unset is all. The first entry that names no device ends the list, and a repeat empties it.
    """
    if setting is None:
        return list(range(len(uuids)))
    chosen: list[int] = []
    for entry in setting.split(","):
        position = _position(entry.strip(), uuids)
        if position is None:
            break
        if position in chosen:
            return []
        chosen.append(position)
    return chosen


def _position(entry: str, uuids: Sequence[str]) -> int | None:
    if entry.startswith("GPU-"):
        matches = [at for at, uuid in enumerate(uuids) if bare(uuid).startswith(bare(entry))]
        return matches[0] if len(matches) == 1 else None
    digits = re.match(r"\+?([0-9]{1,9})", entry)
    return int(digits[1]) if digits and int(digits[1]) < len(uuids) else None


def unidentified(index: int, target: Target, doubts: list[str]) -> str:
    """Returns the id of a GPU that does not give its UUID. Only several ranks can mistake one for another."""
    if target.rank:
        doubts.append(f"GPU {index} gives no UUID, so it may be taken for another rank's GPU {index}")
    return f"number {index}"


def bare(uuid: str) -> str:
    """Strips NVML's prefix from a UUID, as torch does."""
    return re.sub("^(gpu|mig)-", "", uuid.lower())
