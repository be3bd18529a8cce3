"""GPT-2 in the operations that PopTorch handles, placed on a replica's IPUs."""

from __future__ import annotations

import copy

import poptorch
import torch
from torch import Tensor, nn
from torch.nn import functional

from perjoule.core.training import layer_ipus
from perjoule.data.vocabulary import VOCABULARY
from perjoule.workloads.decoder.model import Decoder
from perjoule.workloads.decoder.spec import Gpt2Spec

_LOSS_ROWS = 128
_MASKED = -1e4  # finite in fp16


class _WrittenOutAttend(nn.Module):
    """PopTorch has no handler for fused attention, and takes `triu` only of constants."""

    mask: Tensor

    def __init__(self, length: int, dropout: float) -> None:
        super().__init__()
        # Layers share it, and PopTorch takes whatever a state_dict repeats for a tied parameter.
        self.register_buffer("mask", torch.full((length, length), _MASKED).triu(1), persistent=False)
        self.dropout = nn.Dropout(dropout) if dropout else nn.Identity()

    def forward(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        scores = torch.matmul(query * query.shape[-1] ** -0.5, key.transpose(-1, -2)) + self.mask
        return torch.matmul(self.dropout(scores.softmax(-1)), value)


class _SerialHead(nn.Module):
    def __init__(self, factor: int, chunked: bool) -> None:
        super().__init__()
        self._factor, self._chunked = factor, chunked

    def forward(self, hidden: Tensor, embedding: Tensor, targets: Tensor) -> Tensor:
        rows, labels = hidden.reshape(-1, hidden.shape[-1]), targets.reshape(-1)
        if self._factor > 1:
            mode = poptorch.MatMulSerializationMode.OutputChannels
            scores = poptorch.serializedMatMul(rows, embedding.t(), mode, self._factor)
        else:
            scores = torch.matmul(rows, embedding.t())
        count = labels.shape[0]
        size = _LOSS_ROWS if self._chunked else count
        # Means, weighted in fp32: a sum over many rows would overflow fp16.
        parts = []
        for at in range(0, count, size):
            mean = functional.cross_entropy(scores[at : at + size, :VOCABULARY], labels[at : at + size])
            parts.append(mean.float() * (min(size, count - at) / count))
        return poptorch.identity_loss(sum(parts[1:], parts[0]), reduction="none")


def placed_on_ipus(model: Decoder, spec: Gpt2Spec) -> Decoder:
    """Place the model's parts on their IPUs.

    Each block that is begun is a pipeline stage, so one begins only where the IPU changes.
    """
    ipus = layer_ipus(spec)
    model.head = _SerialHead(spec.embedding_serialization_factor, spec.enable_sequence_serialized)
    attend = {ipu: _WrittenOutAttend(spec.length, spec.dropout) for ipu in ipus}  # one mask per IPU
    rotate = {ipu: copy.deepcopy(model.blocks["0"].rotate) for ipu in set(ipus)}  # likewise
    for block, ipu in zip(model.blocks.values(), ipus):
        block.attend, block.rotate = attend[ipu], rotate[ipu]
        if spec.recompute_checkpoint_every_layer:
            block.register_forward_hook(lambda _, __, output: poptorch.recomputationCheckpoint(output))

    # The head shares the token embedding, and a weight can live on one IPU only.
    path = [(model.tokens, 0), (model.positions, ipus[0]), *zip(model.blocks.values(), ipus), (model.head, 0)]
    current = None
    for number, (module, ipu) in enumerate(path):
        if module is not None and ipu != current:
            poptorch.BeginBlock(module, f"from_part_{number}", ipu_id=ipu)
            current = ipu
    return model
