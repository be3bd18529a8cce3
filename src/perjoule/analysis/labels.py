"""The words that tell settings apart. A trait that is not listed here is named as its parameter is."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from perjoule.analysis.run import StoredRun

# Traits that a label names wherever they vary, in this order. Those in neither list come after them.
_MAJOR = {
    "model": "{}",
    "max_len": "length {}",
    "precision": "{}",
    "global_batch_size": "batch {}",
    "batch_size": "micro batch {}",
    "tensor_parallel": "tensor {}",
    "pipeline_parallel": "pipeline {}",
    "sharding_stage": "sharding {}",
    "recompute_layers": "recompute {}",
    "implementation": "{}",
    "power_limit": "limit {} W",
    "limit_not_held": "limit of {} W not in force",
    "system_version": "version {}",
    "slice_number": "slice {}",
    "target_metric": "target {}",
}
# Traits that follow from others or matter little, and are named only to tell two settings apart.
_MINOR = (
    *("device_name", "nodes", "threads", "enforced_limit_w", "device_iterations", "ipus_per_replica"),
    *("layers_per_ipu", "matmul_proportion", "replication_factor", "ranks", "gradient_accumulation", "steps"),
    *("duration", "epochs", "warmup_steps", "energy_methods", "watts_per_core", "energy_interval", "data"),
    *("dataset", "device", "workload", "script", "script_digest", "code_digest"),
)
_PHRASES = {**_MAJOR, "device_name": "{}", "enforced_limit_w": "enforced limit {} W", "data": "data {:.15}"}
_PHRASES |= {"code_digest": "code {:.10}", "script_digest": "script's code {:.10}"}


def natural_order(traits: dict[str, Any]) -> list[tuple[float, str]]:
    values = map(traits.get, ("workload", "model", "max_len", "system", "devices", *_MAJOR))
    return [(value, "") if isinstance(value, (int, float)) else (-1, value or "") for value in values]


def phrase(name: str, value: Any) -> str:
    text = f"{value:g}" if isinstance(value, float) else str(value)
    return _PHRASES.get(name, name.replace("{", "{{").replace("}", "}}") + " {}").format(text)


def distinctions(peers: Sequence[StoredRun]) -> list[list[str]]:
    """For one run of each setting of a work: what varies among them, beside the hardware."""
    several_datasets = len({run.dataset for run in peers}) > 1
    named = [(run.traits, [run.dataset] if several_datasets and run.dataset else []) for run in peers]
    others = sorted({name for run in peers for name in run.traits} - {*_MAJOR, *_MINOR, "system", "devices"})
    for name in (*_MAJOR, *others, *_MINOR):
        if name == "batch_size" and all(run.traits.get(name) == run.traits["global_batch_size"] for run in peers):
            continue
        alike = defaultdict(list)
        for run, (traits, details) in zip(peers, named, strict=True):
            key = (run.set_name, traits["devices"], traits["system"], *details)
            alike[key if name in _MINOR else ()].append((traits, details))
        for group in alike.values():
            if len({traits.get(name) for traits, _ in group}) > 1:
                for traits, details in group:
                    details += [phrase(name, traits[name])] if traits.get(name) is not None else []
    return [details for _, details in named]
