"""Where a report's files may go. They replace older ones, and never an input or a file of data."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path

from perjoule.analysis.package import is_package
from perjoule.core.errors import InputError
from perjoule.core.files import check_replaceable, replacing

MARK = "perjoule report"  # names the writer of a page or a chart
_DOCUMENTS = (".html", ".csv", ".json", ".md", ".prom")
# Runs, result tables, configs and other programs' metrics are files of these kinds. So one is replaced only if it
# begins as a summary does.
_START_OF_A_SUMMARY = {
    ".json": b'{\n "format": "perjoule-summary"',
    ".csv": b"workload,model,sequence_length,setting,",
    ".prom": f"# {MARK}".encode(),
}


def check_documents(paths: Sequence[Path], inputs: Iterable[Path] = ()) -> None:
    """Refuses a name of --out that has an unknown suffix, or whose file must be kept."""
    given = {path.resolve() for path in inputs}
    for path in paths:
        if path.suffix.lower() not in _DOCUMENTS:
            kinds = ", ".join(_DOCUMENTS)
            raise InputError(f"--out {path} must end in one of {kinds}. For figures, use --figures DIR.")
        if path.resolve() in given:
            raise InputError(f"--out {path} is also an input. Choose another name.")
        for folder in given.intersection(path.resolve().parents):
            if is_package(folder):
                raise InputError(f"--out {path} lies in a package, whose checksums it would spoil. Put it elsewhere.")
        _check_free(path)


def _check_free(path: Path) -> None:
    if path.name in ("result.json", "study.json"):
        raise InputError(f"{path} would be taken for a run's own file. Choose another name, such as summary.json.")
    check_replaceable(path, _START_OF_A_SUMMARY.get(path.resolve().suffix.lower(), b""), "from an earlier report")


def write_all(files: dict[Path, bytes]) -> None:
    """Writes each file whole, or none if one of them may not be written."""
    for path in files:
        _check_free(path)
    for path in files:
        path.parent.mkdir(parents=True, exist_ok=True)
    for path, content in files.items():
        with replacing(path) as scratch:
            scratch.write_bytes(content)
