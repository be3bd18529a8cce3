"""Making token files, and choosing the corpus of a run that names none."""

from __future__ import annotations

import hashlib
import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from perjoule.core.errors import InputError
from perjoule.core.locations import cache_dir
from perjoule.data.tokenizer import BYTES, Encode, load_tokenizer
from perjoule.data.tokens import pair, write_tokens
from perjoule.data.vocabulary import END_OF_TEXT

_BATCH_CHARACTERS = 2**20


def oscar_url() -> str:
    hub = os.environ.get("HF_ENDPOINT", "https://huggingface.co").rstrip("/")
    return f"{hub}/bigscience/misc-test-data/resolve/main/stas/oscar-1GB.jsonl.xz"


def oscar_prefix() -> Path:
    return cache_dir() / "data" / "oscar_text_document"


def exists(prefix: Path) -> bool:
    return all(path.exists() for path in pair(prefix))


def refuse_existing(prefix: Path) -> None:
    """Refuse a prefix under which new token files cannot go."""
    if prefix.is_dir():
        raise InputError(f"--out {prefix} is a folder. Give a prefix for the two files, such as {prefix}/corpus.")
    for path in pair(prefix):
        if path.exists():
            raise InputError(f"{path} exists already. Remove it, or choose another --out.")


def tokenise(documents: Iterable[str], encode: Encode, prefix: Path) -> tuple[int, int]:
    """Write token files, and return how many documents and tokens.

    Each document ends with GPT-2's end-of-text token.
    """
    batches = _batches(documents)
    first = next(batches, None)
    if first is None:
        raise InputError("the input holds no text. Give text, or records whose --key holds some.")
    prefix.parent.mkdir(parents=True, exist_ok=True)
    encoded = itertools.chain.from_iterable(map(encode, itertools.chain([first], batches)))
    return write_tokens(prefix, ([*ids, END_OF_TEXT] for ids in encoded))


def _batches(documents: Iterable[str]) -> Iterator[list[str]]:
    batch: list[str] = []
    size = 0
    for document in documents:
        batch.append(document)
        size += len(document)
        if size >= _BATCH_CHARACTERS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def default_corpus() -> tuple[Path, str]:
    """Return the prefix of OSCAR, or else of Python's documentation, and the name for the Dataset column."""
    if exists(oscar_prefix()):
        return oscar_prefix(), "OSCAR"
    from pydoc_data.topics import topics

    texts = [topics[name] for name in sorted(topics)]
    stem = "python_docs_" + hashlib.sha256("".join(texts).encode()).hexdigest()[:12]  # differs by release
    prefix, name = cache_dir() / "data" / stem, "PythonDocs"
    if not exists(prefix):
        try:
            encode = load_tokenizer()
        except InputError:
            prefix, name, encode = prefix.with_name(f"{stem}_bytes"), "PythonDocs-bytes", load_tokenizer(BYTES)
        if not exists(prefix):
            tokenise(texts, encode, prefix)
    return prefix, name
