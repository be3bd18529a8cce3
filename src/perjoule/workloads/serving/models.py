"""The model that a server is started with: found, downloaded or written, before the job is submitted."""

from __future__ import annotations

import functools
import hashlib
import json
from pathlib import Path
from typing import Iterable, NamedTuple

from perjoule.core.errors import InputError
from perjoule.core.locations import cache_dir
from perjoule.data.configs import read_config
from perjoule.data.models import hub_cache, saved_model
from perjoule.workloads.serving import random_models
from perjoule.workloads.serving.engines import ENGINES
from perjoule.workloads.serving.prompts import WORDS
from perjoule.workloads.serving.spec import ServingSpec

_CONTEXT_KEYS = ("max_position_embeddings", "n_positions", "max_seq_len", "seq_length")


class ServedModel(NamedTuple):
    path: Path
    context: int | None  # the most tokens of a request, if its files say
    has_weights: bool = True
    weights_mib: float | None = None  # of a user's model
    hub_cache: Path | None = None  # it holds the files that `path` links to


def is_gguf(name: str) -> bool:
    return name.lower().endswith(".gguf")


def served_model(spec: ServingSpec) -> ServedModel:
    if spec.model:
        return _gguf_file(spec.model) if is_gguf(spec.model) else _saved(spec.model)
    assert spec.size
    return _random(spec.size, bool(spec.engine and ENGINES[spec.engine].takes_gguf))


def _saved(name: str) -> ServedModel:
    folder = saved_model(name, "a tag such as tiny")
    config = read_config(str(folder))
    config = config.get("text_config") or config
    lengths = [config[key] for key in _CONTEXT_KEYS if isinstance(config.get(key), int)]
    size = _mib(folder.glob("*.safetensors"))
    return ServedModel(folder, lengths[0] if lengths else None, True, size, hub_cache(name))


def _mib(files: Iterable[Path]) -> float:
    return round(sum(file.stat().st_size for file in files) / 2**20, 1)


@functools.lru_cache(maxsize=None)
def _gguf_file(name: str) -> ServedModel:
    path = Path(name).absolute()
    if not path.is_file():
        raise InputError(f"the model {name} is no file. Download it, and give its path.")
    try:
        from gguf import GGUFReader
    except ImportError:  # in an engine's image. The length was checked before the job was submitted.
        return ServedModel(path, None, True, _mib([path]))
    try:
        fields = GGUFReader(path).fields
    except (ValueError, IndexError) as error:
        raise InputError(f"{name} is no whole GGUF file ({error}). Download it again.") from None
    lengths = [field.contents() for key, field in fields.items() if key.partition(".")[2] == "context_length"]
    return ServedModel(path, lengths[0] if lengths else None, True, _mib([path]))


def _random(size: str, as_gguf: bool) -> ServedModel:
    config, has_weights = random_models.CONFIGS[size], size == "tiny"
    digest = hashlib.sha256(json.dumps([config, WORDS]).encode()).hexdigest()[:8]
    path = cache_dir() / "models" / f"llama-{size}-{digest}"
    if as_gguf:
        path = path.with_suffix(".gguf")
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        if as_gguf:
            random_models.write_gguf(config, path)
        else:
            random_models.write_folder(config, path, has_weights)
    return ServedModel(path, config["max_position_embeddings"], has_weights)
