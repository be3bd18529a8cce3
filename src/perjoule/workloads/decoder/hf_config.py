"""A Hugging Face config.json as a Shape. Whatever the decoder would not compute as transformers does is refused.

A specification stores the keys that matter as `key=value` words, so that neither the job nor a report needs the file.
"""

from __future__ import annotations

import dataclasses
import functools
import json
import math
from typing import Any, NoReturn

from perjoule.core.errors import InputError
from perjoule.workloads.decoder.rotary import SCALINGS, Rotary
from perjoule.workloads.decoder.shapes import Shape

MAX_USUAL_LENGTH = 8192  # Llama 3 is pretrained at it. The longer lengths of configs come from a short final stage.
_SIZES = ("hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size", "vocab_size")
_SHARED = {"num_key_value_heads": None, "head_dim": None, "rms_norm_eps": 1e-6, "tie_word_embeddings": False}
_SHARED.update(initializer_range=0.02, pad_token_id=None, rope_theta=10000.0)
_QWEN = {"num_key_value_heads": 32, "max_position_embeddings": 32768, "use_sliding_window": False}
_QWEN.update(sliding_window=4096, max_window_layers=28)
# The keys that each family reads, with transformers' defaults.
_FAMILIES: dict[str, dict[str, Any]] = {
    "llama": {**_SHARED, "max_position_embeddings": 2048, "attention_bias": False, "mlp_bias": False},
    "mistral": {**_SHARED, "num_key_value_heads": 8, "max_position_embeddings": 131072, "sliding_window": 4096},
    "qwen2": {**_SHARED, **_QWEN},
    "qwen3": {**_SHARED, **_QWEN, "head_dim": 128, "attention_bias": False},
}
_ROPE = "rope_scaling."
_EXPERTS = ("num_experts", "num_local_experts", "n_routed_experts")
# Keys that must be absent or have one of these values, and what another value asks for.
_FIXED: dict[str, tuple[tuple[Any, ...], str]] = {
    **dict.fromkeys(_EXPERTS, ((0,), "a mixture of experts")),
    "quantization_config": (({},), "quantised weights"),
    "hidden_act": (("silu", "swish"), "another activation than SwiGLU's"),
    "attention_dropout": ((0,), "dropout of the attention alone"),
    "partial_rotary_factor": ((1,), "rotary positions on a part of each head"),
    "rope_interleaved": ((False,), "interleaved rotary positions"),
    "is_causal": ((True,), "attention to later tokens"),
    "per_layer_config": (({},), "layers that differ"),
    "attn_logit_softcapping": ((), "capped attention scores"),
    "final_logit_softcapping": ((), "capped logits"),
}


def architecture_of(config: dict[str, Any], name: str) -> tuple[str, ...]:
    """Return a config's keys that matter, as `key=value`.

    Configs of one model give the same words, whichever release of transformers wrote them.
    """
    try:
        _check_kind(config)
        defaults = _FAMILIES[config["model_type"]]
        values = {"model_type": config["model_type"], **{key: _number(config, key) for key in _SIZES}}
        values.update({key: config.get(key, default) for key, default in defaults.items()})
        values["max_position_embeddings"] = positions = _number(values, "max_position_embeddings")
        values.update(_rope(config, positions), **_window(config, values))
        shape = _shape(values)
    except InputError as error:
        raise InputError(f"the config {name} {error}") from None
    values.update(num_key_value_heads=shape.kv_heads, head_dim=shape.head_width, pad_token_id=shape.padding_token)
    unusual = {key: value for key, value in values.items() if key not in defaults or value != defaults[key]}
    return tuple(f"{key}={json.dumps(value).strip(chr(34))}" for key, value in unusual.items())


@functools.lru_cache(maxsize=None)
def shape_of(architecture: tuple[str, ...]) -> Shape:
    """Return the shape of what `architecture_of` gave, checked again."""
    values = _parsed(architecture)
    rope = {key[len(_ROPE) :]: value for key, value in values.items() if key.startswith(_ROPE)}
    checked = architecture_of({**values, "rope_scaling": rope}, "in --architecture")
    values = _parsed(checked)
    return _shape({**_FAMILIES[values["model_type"]], **values})


def _parsed(architecture: tuple[str, ...]) -> dict[str, Any]:
    values = {}
    for entry in architecture:
        key, _, text = entry.partition("=")
        try:
            values[key] = json.loads(text)
        except ValueError:
            values[key] = text
    return values


def _refuse(what: str, key: str, value: Any) -> NoReturn:
    raise InputError(
        f"asks for {what} ({key} is {json.dumps(value)[:60]}), which perjoule does not compute. "
        "Use another model, or a copy of the config without it."
    )


def _check_kind(config: dict[str, Any]) -> None:
    kind = config.get("model_type")
    if not any(config.get(key) for key in _EXPERTS) and not (isinstance(kind, str) and kind in _FAMILIES):
        fault = f"has the model_type {kind!r:.40}" if kind else "has no model_type"
        raise InputError(f"{fault}. Give a config.json of one of these families: {', '.join(_FAMILIES)}.")
    for key, (allowed, what) in _FIXED.items():
        if config.get(key) not in (None, *allowed):
            _refuse(what, key, config[key])
    classes = config.get("architectures") or []
    usual = [f"{config['model_type']}{ending}" for ending in ("forcausallm", "model")]
    if not isinstance(classes, list) or any(str(name).lower() not in usual for name in classes):
        _refuse("another model than the family's language model", "architectures", classes)
    if "AutoModelForCausalLM" in str(config.get("auto_map")):
        _refuse("a model with code of its own", "auto_map", config["auto_map"])


def _number(values: dict[str, Any], key: str, kind: type = int, most: float = 2**24) -> Any:
    value: Any = values.get(key)
    if type(value) not in (int, float) or not 0 < value <= most or kind(value) != value:
        fault = f"no {key}" if value is None else f"{json.dumps(value)[:40]} as its {key}"
        wanted = "whole number" if kind is int else "number"
        raise InputError(f"has {fault}. Give a {wanted} above 0, and at most {most}.")
    return kind(value)


def _truth(values: dict[str, Any], key: str) -> bool:
    if values.get(key) not in (None, True, False):
        raise InputError(f"has {json.dumps(values[key])[:40]} as its {key}. Give true or false.")
    return bool(values.get(key))


def _rope(config: dict[str, Any], positions: int) -> dict[str, Any]:
    """Read the rotary positions.

    transformers 4 wrote `rope_theta` and `rope_scaling`, and 5 writes both into `rope_parameters`.
    """
    section = "rope_scaling" if config.get("rope_scaling") else "rope_parameters"
    given = config.get(section) or {}
    if not isinstance(given, dict) or any(isinstance(value, dict) for value in given.values()):
        _refuse("rotary positions that differ by layer", section, given)
    given = {key: value for key, value in given.items() if value is not None}
    kind = given.get("rope_type", given.get("type", "default"))
    if kind not in SCALINGS:
        _refuse(f"another rotary scaling than {', '.join(SCALINGS[1:])}", "rope_type", kind)
    for key, usual in (("partial_rotary_factor", 1), ("truncate", True), ("mscale_all_dim", 0)):
        if given.get(key, usual) != usual:
            _refuse("a variant of rotary positions", key, given[key])

    original = "original_max_position_embeddings"
    given = {"rope_theta": config.get("rope_theta", 10000.0), "beta_slow": 1, "beta_fast": 32, **given}
    given[original] = positions if kind == "dynamic" else config.get(original) or given.get(original, positions)
    theta = _number(given, "rope_theta", float, 1e30)
    if kind == "default":
        return {"rope_theta": theta}
    if kind == "yarn":
        given.setdefault("factor", positions / _number(given, original))
        given.setdefault("attention_factor", 1 + 0.1 * math.log(max(1, _number(given, "factor", float))))
    keys = {"llama3": ("low_freq_factor", "high_freq_factor"), "yarn": ("beta_slow", "beta_fast", "attention_factor")}
    scaling = {key: _number(given, key, float) for key in ("factor", *keys.get(kind, ()))}
    if theta <= 1 or scaling.get("low_freq_factor", 0) >= scaling.get("high_freq_factor", 1):
        raise InputError("needs a rope_theta above 1, and a low_freq_factor below its high_freq_factor. Correct it.")
    if kind != "linear":
        scaling[original] = _number(given, original)
    scaling["rope_type"] = kind
    return {"rope_theta": theta, **{_ROPE + key: value for key, value in scaling.items()}}


def _window(config: dict[str, Any], values: dict[str, Any]) -> dict[str, Any]:
    """Read the sliding window. Mistral has its window in every layer. Qwen has a switch, and names the layers."""
    kinds = config.get("layer_types") or []
    if not isinstance(kinds, list) or any(kind not in ("full_attention", "sliding_attention") for kind in kinds):
        _refuse("other layers than attention", "layer_types", kinds)
    if "use_sliding_window" not in values:
        return {}
    first = values["max_window_layers"] and _number(values, "max_window_layers")
    slides = "sliding_attention" in kinds if kinds else (first or 0) < _number(values, "num_hidden_layers")
    if slides and _truth(values, "use_sliding_window"):
        return {"max_window_layers": 0}
    return {key: _QWEN[key] for key in ("use_sliding_window", "sliding_window", "max_window_layers")}


def _shape(values: dict[str, Any]) -> Shape:
    kind = values["model_type"]
    width, _, heads, mlp_width, vocabulary = (values[key] for key in _SIZES)
    kv_heads = heads if values["num_key_value_heads"] is None else _number(values, "num_key_value_heads")
    if heads % kv_heads:
        raise InputError(f"has {heads} heads, which is no multiple of its num_key_value_heads, {kv_heads}. Correct it.")
    if values["head_dim"] is None and width % heads:
        raise InputError(f"has a hidden_size of {width}, which is no multiple of its {heads} heads. Give a head_dim.")
    head_width = width // heads if values["head_dim"] is None else _number(values, "head_dim")
    if head_width % 2:
        raise InputError(f"has heads of width {head_width}, and rotary positions need an even one. Correct head_dim.")
    pad, biased = values["pad_token_id"], _truth(values, "attention_bias")
    slides = values.get("sliding_window") is not None and values.get("use_sliding_window", True)
    scaling = {f.name: values[_ROPE + f.name] for f in dataclasses.fields(Rotary) if _ROPE + f.name in values}
    return Shape(
        width,
        _number(values, "num_hidden_layers", most=1024),
        heads,
        min(values["max_position_embeddings"], MAX_USUAL_LENGTH),
        kv_heads,
        head_width,
        mlp_width,
        family=kind.capitalize(),
        vocabulary=vocabulary,
        tied=_truth(values, "tie_word_embeddings"),
        rotary=Rotary(rope_theta=values["rope_theta"], **scaling),
        gated=True,
        rms_norm=True,
        norm_epsilon=_number(values, "rms_norm_eps", float, 1),
        qk_norm=kind == "qwen3",
        qkv_bias=biased or kind == "qwen2",
        attention_out_bias=biased,
        mlp_bias=_truth(values, "mlp_bias"),
        deviation=_number(values, "initializer_range", float, 1),
        padding_token=pad % vocabulary if type(pad) is int and -vocabulary <= pad < vocabulary else None,
        window=_number(values, "sliding_window") if slides else None,
    )
