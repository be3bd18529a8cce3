"""Fills in a serving run's defaults, and refuses what cannot work."""

from __future__ import annotations

import shlex
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from perjoule.core.errors import InputError
from perjoule.workloads.serving.engines import ENGINES
from perjoule.workloads.serving.models import is_gguf
from perjoule.workloads.serving.spec import ServingSpec

_FULL = {"input_tokens": 1024, "output_tokens": 256, "concurrency": 32, "duration": 60.0, "warmup_seconds": 10.0}
_TINY = {"input_tokens": 64, "output_tokens": 32, "concurrency": 4, "duration": 3.0, "warmup_seconds": 1.0}


def with_server(spec: ServingSpec) -> ServingSpec:
    """Settles which server runs, with which model."""
    if spec.url:
        if spec.server_command or spec.server_options:
            raise InputError("url names a server that is already running. Drop server_command and server_options.")
        spec = replace(spec, url=_base_url(spec.url))
    words = server_words(spec, "server_command")
    server_words(spec, "server_options")
    if spec.server_command and ("{port}" not in words or ("{model}" in words) != spec.provides_model):
        raise InputError("server_command needs {port} as a word of its own, and so any {model}. Write --port {port}.")
    if not spec.provides_model:
        if spec.size not in (None, "tiny"):
            raise InputError(f"this server has its own model, so the size {spec.size} means nothing. Drop it.")
        return spec
    if spec.model and spec.size not in (None, "tiny"):
        raise InputError(f"model and the size {spec.size} each name a model. Drop one.")
    if not spec.model and not spec.size:
        spec = replace(spec, size="8B" if spec.platform.accelerator else "tiny")
    if spec.server_command:
        return spec
    spec = replace(spec, engine=spec.engine or _usual_engine(spec))
    _check_engine(spec)
    return spec


def with_load(spec: ServingSpec) -> ServingSpec:
    if spec.concurrency and spec.request_rate:
        raise InputError("concurrency and request_rate are two kinds of load. Give one of them.")
    usual: dict[str, Any] = _TINY if spec.size == "tiny" else _FULL
    unset = {name: value for name, value in usual.items() if getattr(spec, name) is None}
    if spec.request_rate:
        del unset["concurrency"]
    return replace(spec, **unset)


def server_words(spec: ServingSpec, name: str) -> list[str]:
    try:
        return shlex.split(getattr(spec, name) or "")
    except ValueError as error:
        raise InputError(f"{name} cannot be split into words ({error}). Close its quotes.") from None


def _base_url(url: str) -> str:
    """People often give the address with the protocol's /v1."""
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or "@" in url or parts.query or parts.fragment:
        raise InputError("url is not of the form http://HOST:PORT. Correct it, and put a key into PERJOULE_API_KEY.")
    path = parts.path.rstrip("/")
    for ending in ("/completions", "/v1"):
        if path.endswith(ending):
            path = path[: -len(ending)]
    return parts._replace(path=path).geturl()


def _usual_engine(spec: ServingSpec) -> str:
    if is_gguf(spec.model or ""):
        return "llama.cpp"
    if spec.size == "tiny" or (spec.model and not spec.platform.accelerator):
        return "transformers"
    return "vllm"


def _check_engine(spec: ServingSpec) -> None:
    assert spec.engine
    engine = ENGINES[spec.engine]
    if spec.model and engine.takes_gguf != is_gguf(spec.model):
        wanted = "a GGUF file" if engine.takes_gguf else "a hub's name or a folder"
        raise InputError(f"{spec.engine} takes {wanted} as its model, and not {spec.model}. Change one of them.")
    if not spec.model and spec.size != "tiny" and not engine.invents_weights:
        raise InputError(f"{spec.engine} cannot serve {spec.size} with random weights. Give a model, or use vllm.")
