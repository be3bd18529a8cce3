"""The decoder's data and model, as the back ends ask for them."""

from __future__ import annotations

from typing import cast

import torch
from torch import Tensor, nn

from perjoule.core.errors import RunFailure
from perjoule.core.ranks import this_rank
from perjoule.data.tokens import check_ids, open_tokens
from perjoule.data.vocabulary import VOCABULARY
from perjoule.train.replica import DataParallelReplica, Replica
from perjoule.train.schedule import Schedule
from perjoule.train.training import TrainingTask, no_gradient
from perjoule.workloads.decoder.batches import Sequences, generated_tokens
from perjoule.workloads.decoder.build import attention_kernel, finish_blocks, materialize, meta_init, whole_model
from perjoule.workloads.decoder.model import Decoder
from perjoule.workloads.decoder.spec import DecoderSpec, Gpt2Spec

_GENERATED_STEPS_PER_EPOCH = 4  # as in CARAML's IPU benchmark


class DecoderTask(TrainingTask):
    _tied_embedding: nn.Module | None = None

    def __init__(self, spec: DecoderSpec) -> None:
        vocabulary = spec.shape.vocabulary
        tokens = open_tokens(spec.input_files) if spec.input_files else generated_tokens(spec.seed, vocabulary)
        self._sequences = Sequences(tokens, spec.length, spec.seed)
        per_epoch = self._sequences.count / (spec.global_batch_size or 1)
        super().__init__(spec, Schedule(spec, per_epoch if spec.input_files else _GENERATED_STEPS_PER_EPOCH))
        # Recomputation rewinds the generator to drop the same activations again, which a capture may not record.
        self.capturable = not (spec.dropout and spec.recompute_layers)
        leads = this_rank().index == 0  # it alone reads all the data to check it
        self.facts = {
            "parameter_count": spec.shape.parameters(spec.length),
            "data_tokens": len(tokens),
            "data_digest": check_ids(tokens, spec.input_files or "the generated data", vocabulary) if leads else None,
        }
        if leads and vocabulary < VOCABULARY and int(tokens.max()) >= vocabulary:
            self.facts["data_folded"] = True

    def batch(self, first: int, rows: int) -> tuple[Tensor, ...]:
        windows = torch.from_numpy(self._sequences.take(first, rows) % self.spec.shape.vocabulary)
        return windows[:, :-1].contiguous(), windows[:, 1:].contiguous()

    def replica(self, spec: DecoderSpec, device: torch.device, ranks: int) -> Replica:
        replica = build_replica(spec, device, ranks)
        model = cast(Decoder, replica.model)
        self.facts["attention"] = attention_kernel(model, spec, device)
        if model.first and spec.shape.tied:
            self._tied_embedding = model.tokens
        return replica

    def compile(self) -> None:
        """Compile, and check that the embedding's look-up gets a gradient.

        A tied head gives the embedding one even if the look-up gets none.
        """
        if not self._tied_embedding:
            super().compile()
            return
        is_zero: list[Tensor] = []

        def note(gradient: Tensor | None) -> None:
            if gradient is not None:
                is_zero.append(~gradient.any())

        def watch_once(module: nn.Module, inputs: object, embedded: Tensor) -> None:
            hook.remove()
            embedded.register_hook(note)

        hook = self._tied_embedding.register_forward_hook(watch_once, prepend=True)
        super().compile()
        if not is_zero or is_zero[0]:
            raise no_gradient("the look-up in tokens.weight", self.spec)

    def needs_gradient(self, name: str) -> bool:
        return self.spec.length > 1 or not name.endswith(("query_norm.weight", "key_norm.weight"))  # one key, no choice

    def ipu_model(self, spec: Gpt2Spec) -> nn.Module:
        from perjoule.workloads.decoder.ipu import placed_on_ipus

        return placed_on_ipus(whole_model(spec), spec)


def build_replica(spec: DecoderSpec, device: torch.device, ranks: int) -> Replica:
    if ranks > 1:
        _check_torch(spec)
    if spec.splits_model(ranks):
        from perjoule.workloads.decoder.parallel import build_parallel

        return build_parallel(spec, device, ranks)
    model = meta_init(spec, device)
    finish_blocks(model, spec, device)
    materialize(model, spec, device)
    return (DataParallelReplica if ranks > 1 else Replica)(model, spec, device)


def _check_torch(spec: DecoderSpec) -> None:
    version = torch.__version__
    if version < "2.8.0a0":
        raise RunFailure(f"{spec.shape.family} on several ranks needs torch 2.8 or newer, not {version}. Use an image.")
    if spec.pipeline_parallel > 1 and version < "2.8":
        raise RunFailure(
            f"pipelines can hang on torch {version}, which is older than the release 2.8.0. "
            "Use a newer torch, or pp_size 1 with a sharding stage."
        )
