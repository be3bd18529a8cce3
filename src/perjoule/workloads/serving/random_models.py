"""Llamas with random weights, and a vocabulary that holds the prompts' words. They are written without a download."""

from __future__ import annotations

import itertools
import json
import shutil
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from perjoule.core.files import replacing
from perjoule.workloads.serving.prompts import WORDS

if TYPE_CHECKING:
    import numpy as np

_SPECIAL = ("<unk>", "<s>", "</s>")
_GGUF_NAMES = {
    "model.embed_tokens": "token_embd",
    "model.norm": "output_norm",
    "lm_head": "output",
    "model.layers": "blk",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.o": "attn_output",
    "self_attn.": "attn_",
    "mlp.": "ffn_",
    "_proj": "",
}


def llama_config(width: int, layers: int, heads: int, mlp_width: int, vocabulary: int, context: int) -> dict[str, Any]:
    return {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "hidden_size": width,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": min(heads, 8),
        "intermediate_size": mlp_width,
        "vocab_size": vocabulary,
        "max_position_embeddings": context,
        "rms_norm_eps": 1e-5,
        "rope_theta": 500000.0,
        "tie_word_embeddings": False,
        "torch_dtype": "bfloat16",
        "bos_token_id": vocabulary - 2,
        "eos_token_id": vocabulary - 1,
    }


# The larger two have the shapes of Llama 3.1. GPU kernels want heads of at least 32 channels.
CONFIGS = {
    "tiny": {**llama_config(256, 2, 8, 256, 1024, 4096), "torch_dtype": "float32"},
    "8B": llama_config(4096, 32, 32, 14336, 128256, 131072),
    "70B": llama_config(8192, 80, 64, 28672, 128256, 131072),
}


def _vocabulary(first: list[str], size: int) -> list[str]:
    """The special tokens come last, since a model whose logits are all alike says token 0."""
    return [*first, *(f"w{number}" for number in range(size - len(first) - len(_SPECIAL))), *_SPECIAL]


def _weights(config: dict[str, Any], silent: int) -> dict[str, np.ndarray]:
    """The last `silent` tokens have no text of their own, and get logits of 0 so that they are never the likeliest."""
    import numpy as np

    width, mlp_width, vocabulary = config["hidden_size"], config["intermediate_size"], config["vocab_size"]
    kv_width = width // config["num_attention_heads"] * config["num_key_value_heads"]
    of_a_layer = {
        "input_layernorm": (width,),
        "post_attention_layernorm": (width,),
        "self_attn.q_proj": (width, width),
        "self_attn.k_proj": (kv_width, width),
        "self_attn.v_proj": (kv_width, width),
        "self_attn.o_proj": (width, width),
        "mlp.gate_proj": (mlp_width, width),
        "mlp.up_proj": (mlp_width, width),
        "mlp.down_proj": (width, mlp_width),
    }
    shapes = {"model.embed_tokens": (vocabulary, width), "model.norm": (width,), "lm_head": (vocabulary, width)}
    for layer in range(config["num_hidden_layers"]):
        shapes.update({f"model.layers.{layer}.{name}": shape for name, shape in of_a_layer.items()})
    generator = np.random.default_rng(0)
    weights = {f"{name}.weight": generator.normal(0, 0.2, shape).astype("f4") for name, shape in shapes.items()}
    weights["lm_head.weight"][-silent:] = 0
    return weights


def write_folder(config: dict[str, Any], folder: Path, with_weights: bool) -> None:
    """Writes a model for transformers, whole or not at all. Without weights, the engine has to invent them."""
    from safetensors.numpy import save_file
    from tokenizers import Tokenizer, models, pre_tokenizers

    scratch = Path(tempfile.mkdtemp(dir=folder.parent))
    try:
        model = scratch / "model"
        model.mkdir()
        tokens = _vocabulary(list(WORDS), config["vocab_size"])
        tokenizer = Tokenizer(models.WordLevel({token: number for number, token in enumerate(tokens)}, "<unk>"))
        tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
        tokenizer.save(str(model / "tokenizer.json"))
        special = dict(zip(("unk_token", "bos_token", "eos_token"), _SPECIAL))
        settings = {"tokenizer_class": "PreTrainedTokenizerFast", **special}
        (model / "tokenizer_config.json").write_text(json.dumps(settings))
        (model / "config.json").write_text(json.dumps(config))
        if with_weights:
            save_file(_weights(config, len(_SPECIAL)), model / "model.safetensors", {"format": "pt"})
        model.rename(folder)
    except OSError:
        if not folder.exists():  # else another run has written it meanwhile
            raise
    finally:
        shutil.rmtree(scratch)


def write_gguf(config: dict[str, Any], path: Path) -> None:
    """Writes a model for llama.cpp."""
    import gguf

    # Its tokenizer joins two pieces at a time, so it needs each word's beginnings. Bytes serve for any other text.
    pieces: set[str] = set()
    for word in WORDS:
        pieces.update(itertools.accumulate("▁" + word))
    byte_tokens = [f"<0x{byte:02X}>" for byte in range(256)]
    tokens = _vocabulary(sorted(pieces), config["vocab_size"] - len(byte_tokens))
    tokens[-len(_SPECIAL) : -len(_SPECIAL)] = byte_tokens
    types = dict.fromkeys(tokens, gguf.TokenType.NORMAL)
    types.update(dict.fromkeys(byte_tokens, gguf.TokenType.BYTE))
    types.update(dict.fromkeys(_SPECIAL, gguf.TokenType.CONTROL))
    with replacing(path) as scratch:
        writer = gguf.GGUFWriter(scratch, "llama")
        writer.add_context_length(config["max_position_embeddings"])
        writer.add_embedding_length(config["hidden_size"])
        writer.add_block_count(config["num_hidden_layers"])
        writer.add_feed_forward_length(config["intermediate_size"])
        writer.add_head_count(config["num_attention_heads"])
        writer.add_head_count_kv(config["num_key_value_heads"])
        writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
        writer.add_tokenizer_model("llama")
        writer.add_token_list(tokens)
        writer.add_token_types(list(types.values()))
        writer.add_unk_token_id(tokens.index("<unk>"))
        writer.add_bos_token_id(tokens.index("<s>"))
        writer.add_eos_token_id(tokens.index("</s>"))
        # A lone byte is no valid UTF-8, and would abort its request.
        for name, weight in _weights(config, len(byte_tokens) + len(_SPECIAL)).items():
            for theirs, ours in _GGUF_NAMES.items():
                name = name.replace(theirs, ours)
            writer.add_tensor(name, weight)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
