"""A model's config.json without its weights: from a file, a folder, the cache or the hub."""

from __future__ import annotations

import contextlib
import functools
import json
import logging
import os
import re
from pathlib import Path
from typing import Any

from perjoule.core.errors import InputError

_FILE = "config.json"
_MOST_BYTES = 2**22


def read_config(name: str) -> dict[str, Any]:
    path = Path(os.path.expanduser(name))
    if os.path.isdir(path):
        path /= _FILE
        if not path.is_file():
            raise InputError(f"{name} has no {_FILE}. Give the folder of a transformers model, or its {_FILE}.")
    elif not os.path.isfile(path):
        path = _from_hub(name)
    if path.stat().st_size > _MOST_BYTES:
        raise InputError(f"{path} is too large for a config. Give the model's {_FILE}, and not its weights.")
    try:
        config = json.loads(path.read_bytes())  # it recognises UTF-16 and a byte order mark
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not JSON ({error}). Give the model's {_FILE}, whole and as plain text.") from None
    if not isinstance(config, dict):
        raise InputError(f"{path} holds no JSON object. Give the model's {_FILE}.")
    return config


@functools.lru_cache(maxsize=None)
def _from_hub(name: str) -> Path:
    if name.lower().endswith(".json") or not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name, re.ASCII):
        raise InputError(f"the config {name} is no file or folder. Correct the path, or give a hub's OWNER/NAME.")
    from huggingface_hub import hf_hub_download

    logging.getLogger("huggingface_hub").setLevel(logging.CRITICAL)
    # Its errors have no common base across releases.
    with contextlib.suppress(Exception):
        return Path(hf_hub_download(name, _FILE, local_files_only=True))
    try:
        return Path(hf_hub_download(name, _FILE))
    except Exception as error:
        raise InputError(
            f"the config {name} is no file or folder, is not in the cache, and cannot be downloaded "
            f"({type(error).__name__}). Check the name. If the model is gated or this machine is offline, "
            f"save its {_FILE} and give that file."
        ) from None
