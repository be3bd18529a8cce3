"""What the tuner may vary in a decoder's run, and the values that are worth a trial."""

from __future__ import annotations

from typing import Any, Sequence

from perjoule.core.training import DEFAULT_PROPORTION, even_layers
from perjoule.core.workload import Axis, Tuning
from perjoule.workloads.decoder.shapes import divisors
from perjoule.workloads.decoder.spec import DecoderSpec

LAYOUT_AXES = (
    Axis("tensor_parallel", "Tensor", "default: every degree that fits in a node"),
    Axis("pipeline_parallel", "Pipeline", "default: every degree"),
    Axis("sharding_stage", "Stage", "any of 0 to 3; default: all"),
    Axis("batch_size", "Micro batch", "micro batches; default: every divisor of the global batch"),
    Axis("recompute_layers", "Recomputed", "numbers of recomputed layers; default: all"),
)
IPU_AXES = (
    Axis("layers_per_ipu", "Layers per IPU", "placements, with commas between them: 0 4 4 4, 3 3 3 3"),
    Axis("matmul_proportion", "Matmul", "likewise; one number stands for all IPUs", spreads=True),
)


class DecoderTuning(Tuning):
    set_by_staging = ("dataset", "input_files", "architecture")

    def usual(self, spec: DecoderSpec, ranks_per_node: int) -> dict[str, Sequence[Any]]:
        shape, ipus = spec.shape, spec.ipus_per_replica
        # IPU 0 holds the embedding and the head, so it gets at most its share, and its proportion rises last.
        spread = (even_layers(shape.layers - first, ipus)[1:] for first in range(shape.layers // ipus + 1))
        pairs = [(share, share) for share in (0.08, DEFAULT_PROPORTION, 0.3, 0.6)] + [(DEFAULT_PROPORTION, 0.4)]
        return {
            # Tensor-parallel ranks talk in every layer, so they stay within a node.
            "tensor_parallel": [degree for degree in shape.tensor_degrees if ranks_per_node % degree == 0],
            "pipeline_parallel": divisors(shape.layers),
            "sharding_stage": range(4),
            "batch_size": divisors(spec.global_batch_size or 1),
            "recompute_layers": range(shape.layers + 1),
            "layers_per_ipu": [(shape.layers - sum(rest), *rest) for rest in spread],
            "matmul_proportion": [(first, *[others] * (ipus - 1)) for first, others in pairs],
        }

    def size_tag(self, spec: DecoderSpec) -> str:
        return spec.tag

    def datadir(self, spec: DecoderSpec) -> str:
        return spec.input_files or ""
