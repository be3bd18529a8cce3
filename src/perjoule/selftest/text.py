"""Real text with no download: Python's own documentation, in the forms that the workloads read."""

from __future__ import annotations

import json
from pathlib import Path
from pydoc_data.topics import topics

from perjoule.core.files import write_text
from perjoule.data.examples import TRAIN_SHARE, slice_files
from perjoule.data.tokens import write_tokens

_ROWS = 4000


def write_data(folder: Path) -> None:
    """Token files whose tokens are bytes, and a slice that labels each line by whether it is indented."""
    folder.mkdir(parents=True, exist_ok=True)
    texts = [topics[name] for name in sorted(topics)]
    write_tokens(folder / "python_docs", (list(text.encode()) for text in texts))
    lines = [line for text in texts for line in text.splitlines() if len(line.split()) > 2][:_ROWS]
    rows = [json.dumps({"text": line.strip(), "label": int(line.startswith(" "))}) + "\n" for line in lines]
    split = int(len(rows) * TRAIN_SHARE)
    for path, part in zip(slice_files(folder, 1), (rows[:split], rows[split:]), strict=True):
        write_text(path, "".join(part))
