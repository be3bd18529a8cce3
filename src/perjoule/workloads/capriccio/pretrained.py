"""The classifier and its tokenizer, from transformers 4.26 onwards."""

from __future__ import annotations

import zlib
from pathlib import Path
from typing import Any, Callable, NamedTuple

import torch

from perjoule.core.errors import InputError
from perjoule.data.models import RANDOM_MODELS, model_folder
from perjoule.workloads.capriccio.spec import FineTuneSpec

_RANDOM_VOCABULARY = {"random-bert-base": 30522, "random-bert-tiny": 4096}
_FIRST_WORD = 3  # after padding and the two marks


class Tokenizer(NamedTuple):
    encode: Callable[[list[str]], list[list[int]]]
    padding: int


def _transformers() -> Any:
    try:
        import transformers
    except ImportError as error:
        raise InputError(f"transformers cannot be imported ({error}). Install it where the job runs.") from None
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers


def _loaded(what: str, loader: Any, name: str, **options: Any) -> Any:
    try:
        return loader.from_pretrained(str(model_folder(name)), local_files_only=True, **options)
    except MemoryError:
        raise
    except Exception as error:  # each file format has errors of its own
        detail = next(iter(str(error).strip().splitlines()), "")[:200]
        raise InputError(f"{what} of {name} cannot be loaded ({detail}). Give a transformers classifier.") from None


def load_tokenizer(spec: FineTuneSpec) -> Tokenizer:
    name, length = spec.model_name_or_path, spec.length
    if name in RANDOM_MODELS:
        words = _RANDOM_VOCABULARY[name] - _FIRST_WORD

        def hashed(text: str) -> list[int]:
            return [1, *(_FIRST_WORD + zlib.crc32(w) % words for w in text.lower().encode().split()[: length - 2]), 2]

        return Tokenizer(lambda texts: [hashed(text) for text in texts], 0)
    tokenizer = _loaded("the tokenizer", _transformers().AutoTokenizer, name, trust_remote_code=False)
    # transformers makes an empty tokenizer where the files are missing, and every word would be unknown.
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise InputError(f"{name} has no tokenizer files. Save the tokenizer beside the model.")
    padding = next((at for at in (tokenizer.pad_token_id, tokenizer.eos_token_id) if at is not None), 0)
    options = {"truncation": True, "max_length": length, "return_attention_mask": False}
    return Tokenizer(lambda texts: tokenizer(texts, return_token_type_ids=False, **options)["input_ids"], padding)


def save_tokenizer(name: str, folder: Path) -> None:
    """Save a model's tokenizer. The random models hash their words, and have none."""
    if name not in RANDOM_MODELS:
        _loaded("the tokenizer", _transformers().AutoTokenizer, name, trust_remote_code=False).save_pretrained(folder)


def load_config(spec: FineTuneSpec, classes: int, padding: int) -> Any:
    name, transformers = spec.model_name_or_path, _transformers()
    if name in RANDOM_MODELS:
        sizes = RANDOM_MODELS[name]
        config = transformers.BertConfig(
            vocab_size=_RANDOM_VOCABULARY[name], intermediate_size=4 * sizes["hidden_size"], **sizes
        )
    else:
        config = _loaded("the configuration", transformers.AutoConfig, name, trust_remote_code=False)
    if type(config) not in transformers.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING:
        raise InputError(f"transformers has no text classifier for {name}, a {config.model_type}. Use another model.")
    longest = getattr(config, "max_position_embeddings", 0) or spec.length
    if "roberta" in config.model_type:
        longest -= 2  # its positions start after its padding token's
    if spec.length > longest > 0:
        raise InputError(f"{name} takes at most {longest} tokens. Give --max_length {longest} or less.")
    config.num_labels, config.pad_token_id, config.use_cache = classes, padding, False
    if spec.dropout is not None:
        for key, value in config.to_dict().items():
            if isinstance(value, float) and ("dropout" in key or key.endswith("pdrop")):
                setattr(config, key, spec.dropout)
    if spec.platform.is_ipu:
        config._attn_implementation = "eager"  # PopTorch has no fused attention
    return config


def load_model(spec: FineTuneSpec, config: Any) -> Any:
    """Load the model in fp32 and in training mode. The seed decides the weights that are new, on every rank alike."""
    torch.manual_seed(spec.seed)
    auto, name = _transformers().AutoModelForSequenceClassification, spec.model_name_or_path
    if name in RANDOM_MODELS:
        return auto.from_config(config).train()
    options = {"config": config, "ignore_mismatched_sizes": True, "output_loading_info": True}
    model, report = _loaded("the weights", auto, name, **options)
    # Only the head may be new. transformers would fill in anything else at random too.
    absent = [*report["missing_keys"], *(entry[0] for entry in report["mismatched_keys"])]
    body = sorted(key for key in absent if key.startswith(f"{model.base_model_prefix}.") and ".pooler." not in key)
    if body:
        raise InputError(
            f"{name} lacks {len(body)} of its weights, such as {body[0]}, or has them in another shape. "
            "Save the model with save_pretrained()."
        )
    return model.float().train()
