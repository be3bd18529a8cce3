"""A study's memory: JSON lines, appended after every trial, from which a killed study resumes."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from perjoule.core.errors import InputError
from perjoule.core.files import check_format, make_private, stamp, try_lock
from perjoule.core.migrations import upgrade_study_settings
from perjoule.core.secrets import holds_secrets, masked
from perjoule.core.study_record import JOURNAL_FILE, STUDY_FILE

Parsed = TypeVar("Parsed")


def check_folder(folder: Path, pattern: str) -> None:
    """Refuse a folder with files that match `pattern`, unless it has a journal to resume from."""
    if folder.exists() and not (folder / JOURNAL_FILE).exists() and any(p.match(pattern) for p in folder.iterdir()):
        raise InputError(f"{folder} holds other files, and no {JOURNAL_FILE} to resume from. Give --out a new folder.")


def parse_journal(
    path: Path, data: bytes, kind: str, parse: Callable[[dict[str, Any]], Parsed]
) -> tuple[dict[str, Any], list[Parsed]]:
    """Return the settings and the entries, without a last line that a kill cut short."""
    try:
        header, *entries = map(json.loads, filter(bytes.strip, data.split(b"\n")[:-1]))
        return dict(check_format(header, kind, path)["settings"]), list(map(parse, entries))
    except InputError:
        raise
    except (LookupError, TypeError, ValueError):
        raise InputError(f"{path} is empty or damaged. Restore it, or begin the study again in a new folder.") from None


class Journal:
    """A context manager. `settings` are what the entries depend on: a study resumes only with the same ones.

    A setting that is newer than the journal must have its value in `defaults`, and is then listed in `newer`.
    """

    def __init__(
        self, folder: Path, kind: str, settings: dict[str, Any], defaults: dict[str, Any] | None = None
    ) -> None:
        self.path, self._kind = folder / JOURNAL_FILE, kind
        self._settings, self._defaults = json.loads(json.dumps([settings, defaults or {}]))  # as they are read back
        self.newer: set[str] = set()

    def __enter__(self) -> Journal:
        check_folder(self.path.parent, STUDY_FILE)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self._stream = self.path.open("a+b", buffering=0)
        try:
            if not try_lock(self._stream):
                raise InputError(f"another perjoule is at work in {self.path.parent}. Wait for it, or end it.")
            if holds_secrets(self._settings):
                make_private(self.path)
            self._resume()
        except BaseException:
            self._stream.close()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self._stream.close()

    def _resume(self) -> None:
        self._stream.seek(0)
        data = self._stream.read()
        torn = data.rpartition(b"\n")[2]
        start = json.dumps(stamp(self._kind)).encode()[:-1]
        if torn == data and start.startswith(torn[: len(start)]):  # it is new, or was cut inside its first line
            self._stream.truncate(0)
            self.append({**stamp(self._kind), "settings": self._settings})
            return
        stored, _ = parse_journal(self.path, data, self._kind, dict)
        stored, self.newer = upgrade_study_settings(stored, self._defaults)
        for name in {**stored, **self._settings}:
            if stored.get(name) != self._settings.get(name):
                before, now = (masked(settings).get(name) for settings in (stored, self._settings))
                difference = f"{name} {before}, not {now}" if before != now else f"another secret in its {name}"
                raise InputError(
                    f"{self.path.parent} was begun with {difference}. "
                    "Repeat that command to resume it, or give --out a new folder."
                )
        self._stream.truncate(self._stream.tell() - len(torn))  # a kill cut this line short

    def read(self, parse: Callable[[dict[str, Any]], Parsed]) -> list[Parsed]:
        """Return the entries so far. Where `parse` raises, the journal is damaged."""
        self._stream.seek(0)
        return parse_journal(self.path, self._stream.read(), self._kind, parse)[1]

    def append(self, entry: dict[str, Any]) -> None:
        rest = json.dumps(entry, allow_nan=False).encode() + b"\n"
        try:
            while rest:
                rest = rest[self._stream.write(rest) :]
            os.fsync(self._stream.fileno())
        except OSError as error:
            error.filename = str(self.path)
            raise
