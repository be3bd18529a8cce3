"""What the sensors that are files have in common."""

from __future__ import annotations

from pathlib import Path
from typing import Sequence

from perjoule.energy.channel import OnEvent
from perjoule.energy.driver_calls import DriverCalls


def require_any(paths: Sequence[Path]) -> None:
    """Raise the first file's error if none can be read."""
    errors = []
    for path in paths:
        try:
            path.read_bytes()
            return
        except OSError as error:
            errors.append(error)
    raise errors[0]


class Files(DriverCalls):
    """An optional file may be absent."""

    def __init__(self, on_event: OnEvent) -> None:
        super().__init__(on_event, lambda error: isinstance(error, FileNotFoundError))

    def text(self, path: Path) -> str | None:
        return self.ask(path.name, lambda: path.read_bytes().decode(errors="replace").strip())

    def number(self, path: Path, divisor: float = 1, optional: bool = False) -> float | None:
        """Returns the first word, since a unit and a time may follow."""
        return self.ask(path.name, lambda: float((path.read_bytes().split() or [b""])[0]) / divisor, optional)
