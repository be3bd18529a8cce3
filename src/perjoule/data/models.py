"""A model's files: found in a folder or in the cache, else downloaded. Jobs use this too."""

from __future__ import annotations

import contextlib
import functools
import json
import logging
import os
from pathlib import Path
from typing import Any

from perjoule.core.errors import InputError

# BERTs with random weights, which need no files.
RANDOM_MODELS = {
    "random-bert-base": {"num_hidden_layers": 12, "hidden_size": 768, "num_attention_heads": 12},
    "random-bert-tiny": {"num_hidden_layers": 4, "hidden_size": 64, "num_attention_heads": 2},
}
_WANTED = ["*.json", "*.txt", "*.model", "*.safetensors"]


def model_folder(name: str) -> Path | None:
    """None for a random model."""
    if name in RANDOM_MODELS:
        return None
    return saved_model(name, " or ".join(RANDOM_MODELS))


@functools.lru_cache(maxsize=None)
def saved_model(name: str, otherwise: str) -> Path:
    """Returns the folder of a model with weights. `otherwise` is what the user could use without a download."""
    folder = Path(name) if os.path.isdir(name) else _from_hub(name, otherwise)
    if not (folder / "config.json").exists():
        raise InputError(f"{name} has no config.json. Give a transformers model, or its folder.")
    if not any(folder.glob("*.safetensors")):
        raise InputError(
            f"{name} has no safetensors weights, and the other kinds are pickles, which can run code. "
            "Save the model with save_pretrained(), and give that folder."
        )
    return folder.absolute()


def hub_cache(name: str) -> Path | None:
    """Where an offline job finds a downloaded model, which lies in CACHE/models--NAME/snapshots/COMMIT."""
    folder = model_folder(name)
    return folder.parents[2] if folder and not os.path.isdir(name) else None


def _from_hub(name: str, otherwise: str) -> Path:
    try:
        from huggingface_hub import snapshot_download
    except ImportError:
        raise InputError("transformers is not installed where this job runs. Add it, or use the image.") from None

    logging.getLogger("huggingface_hub").setLevel(logging.CRITICAL)
    fetch = functools.partial(snapshot_download, name, allow_patterns=_WANTED, ignore_patterns=["*/*"])
    # Its errors have no common base across releases.
    with contextlib.suppress(Exception):
        cached = Path(fetch(local_files_only=True))
        if any(cached.glob("*.safetensors")):
            return cached
    try:
        return Path(fetch())
    except Exception as error:
        raise InputError(
            f"the model {name} is no folder, is not in the cache, and cannot be downloaded ({type(error).__name__}). "
            f"Check the name, give a folder that holds it, or use {otherwise}."
        ) from None


def model_config(name: str) -> dict[str, Any]:
    folder = model_folder(name)
    if folder is None:
        return RANDOM_MODELS[name]
    try:
        return dict(json.loads((folder / "config.json").read_text(encoding="utf-8-sig")))
    except (ValueError, TypeError) as error:
        raise InputError(f"{folder / 'config.json'} is damaged ({error}). Restore it.") from None


def _first(name: str, *keys: str) -> int:
    config = model_config(name)
    values = [config[key] for key in keys if isinstance(config.get(key), int)]
    if not values:
        raise InputError(f"the config.json of {name} has no {keys[0]}. Use another model.")
    return values[0]


def layer_count(name: str) -> int:
    return _first(name, "num_hidden_layers", "n_layers", "n_layer", "num_layers", "encoder_layers")


def width(name: str) -> int:
    return _first(name, "hidden_size", "dim", "n_embd", "d_model")
