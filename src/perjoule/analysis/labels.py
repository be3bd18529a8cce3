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
    """Returns, for one run of each setting of a work, the phrases for what varies among them beside the hardware."""
    phrases: list[list[str]] = [[] for _ in peers]
    if len({run.dataset for run in peers}) > 1:
        phrases = [[run.dataset] if run.dataset else [] for run in peers]
    others = set().union(*(run.traits for run in peers)) - {*_MAJOR, *_MINOR, "system", "devices"}
    for name in (*_MAJOR, *sorted(others), *_MINOR):
        if name == "batch_size" and all(run.traits.get(name) == run.traits["global_batch_size"] for run in peers):
            continue
        # A minor trait is looked at only among the runs whose labels are equal so far.
        alike = defaultdict(list)
        for run, details in zip(peers, phrases, strict=True):
            label = (run.set_name, run.traits["devices"], run.traits["system"], *details)
            alike[label if name in _MINOR else ()].append((run.traits.get(name), details))
        for group in alike.values():
            if len({value for value, _ in group}) < 2:
                continue
            for value, details in group:
                if value is not None:
                    details.append(phrase(name, value))
    return phrases
