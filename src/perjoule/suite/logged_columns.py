"""The columns of result.csv that JUBE cannot make: a program names its own figures only while it runs."""

from __future__ import annotations

from collections.abc import Sequence

from perjoule.analysis.parameters import apart
from perjoule.core.files import read_record
from perjoule.core.run_folder import RunFolder


def with_logged_figures(table: str, folders: Sequence[RunFolder]) -> str:
    """Adds a column for each figure of `run.log` to a table that has a row for each folder, in their order."""
    figures = [_logged(folder) for folder in folders]
    names: dict[str, None] = {}
    for own in figures:
        names.update(dict.fromkeys(own))
    if not names:
        return table
    header, *rows = table.rstrip("\n").split("\n")
    if len(rows) != len(folders):  # a script that was edited to filter its table
        return table
    titles = [apart(title) if title in names else title for title in header.split(",")]
    lines = [",".join([*titles, *names])]
    for row, own in zip(rows, figures, strict=True):
        cells = ["" if own.get(name) is None else f"{own[name]:.7g}" for name in names]
        lines.append(",".join([row, *cells]))
    return "\n".join(lines) + "\n"


def _logged(folder: RunFolder) -> dict[str, float | None]:
    if not folder.result.exists():
        return {}
    result = read_record(folder.result, "result")
    return {name: result["metrics"].get(name) for name in result.get("description", {}).get("logged", ())}
