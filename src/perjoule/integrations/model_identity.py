"""Settings that tell two models of one name apart, so that the trials of a search are not taken for repeats."""

from __future__ import annotations

import hashlib
import math
from typing import Any

from torch.nn.parameter import is_lazy

# These change the work of a transformers model, and none of its parameters' shapes.
_CONFIGURED = ("num_attention_heads", "num_experts_per_tok", "hidden_act", "sliding_window")


def model_settings(model: Any) -> dict[str, Any]:
    """The number of parameters, and a digest of their shapes and of which are trained."""
    # DeepSpeed's stage 3 empties a parameter, and keeps its shape beside it.
    shapes = [(tuple(getattr(p, "ds_shape", p.shape)), p.requires_grad) for p in model.parameters() if not is_lazy(p)]
    configured = [getattr(getattr(model, "config", None), name, None) for name in _CONFIGURED]
    plain = [value if isinstance(value, (int, str)) else None for value in configured]
    digest = hashlib.sha256(repr([sorted(shapes), plain]).encode()).hexdigest()
    return {"parameters": sum(math.prod(shape) for shape, _ in shapes), "architecture": digest[:8]}
