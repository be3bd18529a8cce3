"""GPT-2's tokenizer, and bytes where it cannot be had."""

from __future__ import annotations

import logging
from collections.abc import Callable
from pathlib import Path

from perjoule.core.errors import InputError
from perjoule.data.vocabulary import VOCABULARY

Encode = Callable[[list[str]], list[list[int]]]
BYTES = "bytes"
_REPOSITORY = "openai-community/gpt2"


def load_tokenizer(name: str = "gpt2") -> Encode:
    """Load `gpt2`, `bytes`, or the tokenizer.json at a path."""
    if name == BYTES:
        return lambda texts: [list(text.encode()) for text in texts]
    from tokenizers import Tokenizer

    path = _fetch_gpt2() if name == "gpt2" else Path(name)
    try:
        tokenizer = Tokenizer.from_file(str(path))
    except Exception as error:  # the library raises nothing more specific
        raise InputError(f"{path} is not a tokenizer ({error}). Give gpt2, bytes or a tokenizer.json.") from None
    if tokenizer.get_vocab_size() > VOCABULARY:
        raise InputError(f"{path} has more tokens than the model's {VOCABULARY}. Use GPT-2's tokenizer.")
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return lambda texts: [encoded.ids for encoded in tokenizer.encode_batch(texts, add_special_tokens=False)]


def _fetch_gpt2() -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(_REPOSITORY, "tokenizer.json")
    if isinstance(cached, str):
        return Path(cached)
    logging.getLogger("huggingface_hub").setLevel(logging.CRITICAL)
    try:
        return Path(hf_hub_download(_REPOSITORY, "tokenizer.json"))
    except Exception as error:  # its network errors have no common base across releases
        raise InputError(
            f"GPT-2's tokenizer cannot be downloaded ({type(error).__name__}). Copy tokenizer.json from "
            f"huggingface.co/{_REPOSITORY} and give it as --tokenizer, or use --tokenizer bytes."
        ) from None
