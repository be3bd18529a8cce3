"""Megatron's token files: `PREFIX.idx` describes the documents, `PREFIX.bin` holds their tokens."""

from __future__ import annotations

import hashlib
import struct
from array import array
from pathlib import Path
from typing import Iterable, Sequence

import numpy as np

from perjoule.core.errors import InputError
from perjoule.core.files import replacing
from perjoule.data.vocabulary import VOCABULARY

_MAGIC = b"MMIDIDX\x00\x00"
_HEADER = struct.Struct("<9sQBQQ")  # magic, version, type code, sequences, documents + 1
_TYPES = {1: "<u1", 2: "<i1", 3: "<i2", 4: "<i4", 5: "<i8", 8: "<u2"}
_UINT16 = 8
_REMAKE = "Copy the pair again (from Git, with `git lfs pull`), or make it with `perjoule data text`."
# Every token that a run can read is checked first. This keeps the check to seconds on any corpus.
MAX_TOKENS = 2**30


def pair(prefix: str | Path) -> tuple[Path, Path]:
    """Return the index and the data file. The name of either is taken for the prefix."""
    stem = str(prefix)
    if stem.endswith((".idx", ".bin")) and not Path(stem + ".idx").exists():
        stem = stem[:-4]
    return Path(stem + ".idx"), Path(stem + ".bin")


def open_tokens(prefix: str | Path) -> np.ndarray:
    """Return the first MAX_TOKENS tokens of a pair, end to end, as a memory map."""
    index, data = pair(prefix)
    for path in (index, data):
        if not path.is_file():
            raise InputError(
                f"token file {path} is missing. Give the prefix of an .idx/.bin pair, "
                "or make one with `perjoule data text`."
            )
    dtype, count = _read_index(index)
    expected, size = count * dtype.itemsize, data.stat().st_size
    if size != expected:
        fault = "is truncated" if size < expected else "does not belong to its index"
        raise InputError(f"{data} {fault}: it has {size} bytes, and {index.name} needs {expected}. {_REMAKE}")
    if count < 2:
        raise InputError(f"{data} holds {count} tokens, too few to train on. Tokenise more text.")
    return np.memmap(data, dtype=dtype, mode="r", shape=(min(count, MAX_TOKENS),))


def _read_index(index: Path) -> tuple[np.dtype, int]:
    with index.open("rb") as stream:
        head = stream.read(_HEADER.size)
    foreign = InputError(f"{index} is not a whole index in Megatron's layout. {_REMAKE}")
    if len(head) < _HEADER.size or not head.startswith(_MAGIC):
        raise foreign
    _, version, code, sequences, bounds = _HEADER.unpack(head)
    if version != 1 or code not in _TYPES:
        raise InputError(f"{index} has version {version} and type code {code}: not integer tokens. {_REMAKE}")
    if index.stat().st_size < _HEADER.size + 12 * sequences + 8 * bounds:
        raise foreign  # it is cut, or it is fairseq's, which begins alike
    if not sequences:
        return np.dtype(_TYPES[code]), 0
    lengths = np.memmap(index, dtype="<i4", mode="r", offset=_HEADER.size, shape=(sequences,))
    return np.dtype(_TYPES[code]), int(lengths.sum(dtype=np.int64))


def check_ids(tokens: np.ndarray, name: str | Path, vocabulary: int = VOCABULARY) -> str:
    """Refuse ids that neither GPT-2 nor the model has. Returns the tokens' digest, which the same pass yields."""
    whose, limit = ("the model's", vocabulary) if vocabulary > VOCABULARY else ("GPT-2's", VOCABULARY)
    digest = hashlib.sha256()
    for start in range(0, len(tokens), 2**22):
        chunk = np.asarray(tokens[start : start + 2**22])
        low, high = int(chunk.min()), int(chunk.max())
        if low < 0 or high >= limit:
            raise InputError(
                f"{name} holds token id {low if low < 0 else high}, outside {whose} vocabulary of "
                f"{limit}: another tokenizer made it. Tokenise the text with `perjoule data text`."
            )
        digest.update(chunk.astype("<u2" if high < 2**16 else "<u4").tobytes())
    return "sha256:" + digest.hexdigest()


def write_tokens(prefix: str | Path, documents: Iterable[Sequence[int]]) -> tuple[int, int]:
    """Stream documents into a pair. Returns the number of documents and of tokens."""
    index, data = pair(prefix)
    lengths = array("i")
    with replacing(index) as new_index, replacing(data) as new_data:
        with new_data.open("wb") as stream:
            for document in documents:
                stream.write(np.asarray(document, dtype=_TYPES[_UINT16]).tobytes())
                lengths.append(len(document))
        sizes = np.asarray(lengths, dtype="<i4")
        offsets = 2 * (np.cumsum(sizes, dtype="<i8") - sizes)
        with new_index.open("wb") as stream:
            stream.write(_HEADER.pack(_MAGIC, 1, _UINT16, len(sizes), len(sizes) + 1))
            for table in (sizes, offsets, np.arange(len(sizes) + 1, dtype="<i8")):
                stream.write(table.tobytes())
    return len(sizes), int(sizes.sum(dtype=np.int64))
