"""A transformers classifier as the back ends want it: the loss in training, else each row's class."""

from __future__ import annotations

from typing import Any

from torch import Tensor, nn
from torch.nn import functional


class Classifier(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model: Any = model

    def _outcome(self, scores: Tensor, labels: Tensor) -> Tensor:
        return functional.cross_entropy(scores.float(), labels) if self.training else scores.argmax(-1)


class PaddedClassifier(Classifier):
    def forward(self, ids: Tensor, mask: Tensor, labels: Tensor) -> Tensor:
        return self._outcome(self.model(input_ids=ids, attention_mask=mask, return_dict=True).logits, labels)


def can_pack(config: Any) -> bool:
    absolute = getattr(config, "position_embedding_type", "absolute") == "absolute"
    return config.model_type == "bert" and absolute and not getattr(config, "is_decoder", False)


class PackedBert(Classifier):
    """BERT's own modules, given only the real tokens. Only attention sees padded rows."""

    def forward(self, ids: Tensor, mask: Tensor, places: Tensor, labels: Tensor) -> Tensor:
        bert, (rows, length), places = self.model.bert, ids.shape, places[0]
        parts = bert.embeddings
        hidden = parts.word_embeddings(ids.flatten()[places]) + parts.position_embeddings(places % length)
        hidden = parts.dropout(parts.LayerNorm(hidden + parts.token_type_embeddings.weight[0]))
        visible = mask.bool()[:, None, None, :]

        def padded(packed: Tensor) -> Tensor:
            return (
                packed.new_zeros(rows * length, packed.shape[1]).index_copy_(0, places, packed).view(rows, length, -1)
            )

        for layer in bert.encoder.layer:
            attention, is_last = layer.attention.self, layer is bert.encoder.layer[-1]
            key, value = padded(attention.key(hidden)), padded(attention.value(hidden))
            if is_last:  # only each row's first token goes on to the head
                hidden = padded(hidden)[:, 0]
            query = attention.query(hidden)[:, None] if is_last else padded(attention.query(hidden))
            heads = (attention.num_attention_heads, -1)
            query, key, value = (x.unflatten(2, heads).transpose(1, 2) for x in (query, key, value))
            dropout = attention.dropout.p if self.training else 0.0
            mixed = functional.scaled_dot_product_attention(query, key, value, visible, dropout)
            mixed = mixed.transpose(1, 2).reshape(-1, hidden.shape[1])
            hidden = layer.attention.output(mixed if is_last else mixed.index_select(0, places), hidden)
            hidden = layer.output(layer.intermediate(hidden), hidden)
        return self._outcome(self.model.classifier(self.model.dropout(bert.pooler(hidden[:, None]))), labels)
