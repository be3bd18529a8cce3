"""Fetching one file."""

from __future__ import annotations

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from perjoule.core.errors import InputError

# Told how much is done, and how much there is in all if that is known.
Progress = Callable[[int, int | None], None]


class _PoochProgress:
    """A `Progress` in the form that pooch takes."""

    def __init__(self, progress: Progress) -> None:
        self._progress, self._done, self.total = progress, 0, 0

    def update(self, size: int) -> None:
        self._done += size
        self._progress(min(self._done, self.total or self._done), self.total or None)

    def reset(self) -> None:
        pass

    close = reset


def download(url: str, path: Path, remedy: str, progress: Progress | None = None, sha256: str | None = None) -> None:
    """Download a file, unless it is there already. `path` appears only when it is whole, and has that checksum."""
    import pooch

    def stay_on_https(response: Any, **_: Any) -> None:
        if url.startswith("https:") and not response.url.startswith("https:"):
            raise ValueError("it redirects to an address without https")

    pooch.get_logger().setLevel(logging.WARNING)
    bar = progress and _PoochProgress(progress)
    downloader = pooch.HTTPDownloader(bar, chunk_size=2**20, timeout=60, hooks={"response": stay_on_https})
    try:
        pooch.retrieve(url, sha256, path.name, path.parent, downloader=downloader)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot download {url}: {' '.join(str(error).split()).rstrip('.')}. {remedy}") from None
    path.chmod(path.parent.stat().st_mode & 0o644)  # pooch leaves it to its owner alone
