"""Where the suite's folders and the cache are."""

from __future__ import annotations

import os
from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]
ARCHIVE = PACKAGE.parent if PACKAGE.parent.is_file() else None  # a run's copy of the package is a zip file
SUITE_FOLDERS = ("aux", "benchmarks", "containers", "jube", "platform")


def suite_root() -> Path:
    """Return the folder that holds SUITE_FOLDERS: inside a wheel, else the checkout or a run's copy of it."""
    if ARCHIVE:
        return ARCHIVE.parents[1]
    packaged = PACKAGE / "_suite"
    return packaged if packaged.is_dir() else PACKAGE.parents[1]


def cache_dir() -> Path:
    """Return the folder for downloads, images and compiled programs."""
    chosen = os.environ.get("PERJOULE_CACHE")
    if chosen:
        return Path(chosen).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "perjoule"
