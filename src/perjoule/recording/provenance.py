"""What a rank's record says about the software that ran."""

from __future__ import annotations

import os
import platform
import sys
from pathlib import Path
from typing import Any

from perjoule.core.code import code_digest, file_digest, script_commit, source_commit
from perjoule.core.version import __version__

_LIBRARIES = ("torch", "numpy", "transformers", "lightning")


def main_script() -> Path | None:
    """Returns the file that this Python was started with. A notebook and `python -c` have none."""
    name = getattr(sys.modules.get("__main__"), "__file__", None)
    return Path(name).resolve() if name and os.path.isfile(name) else None


def code_provenance(workload: str, launcher: Path | None) -> dict[str, Any]:
    """Identifies perjoule's code, with that of a workload named `module:Class`, and the image around it."""
    module, colon, _ = workload.partition(":")
    modules = [module.partition(".")[0]] if colon else []
    return {
        "commit": source_commit(),
        "code_digest": code_digest(modules, launcher),
        "image": os.environ.get("APPTAINER_CONTAINER") or os.environ.get("SINGULARITY_CONTAINER"),
    }


def script_provenance() -> dict[str, Any]:
    """Identifies the user's program, for a run under `track`."""
    script = main_script()
    return {
        "script": script and str(script),
        "script_digest": script and file_digest(script),
        "script_commit": script and script_commit(script),
    }


def versions() -> dict[str, str]:
    """Returns the versions of perjoule, Python, and the libraries that have been imported."""
    versions = {"perjoule": __version__, "python": platform.python_version()}
    for name in _LIBRARIES:
        version = getattr(sys.modules.get(name), "__version__", None)
        if version:
            versions[name] = str(version)
    return versions
