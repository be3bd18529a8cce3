"""The real tokens, or the samples, in a batch. A batch whose count is not certain is refused."""

from __future__ import annotations

import re
from typing import Any, Iterator, Mapping, NamedTuple

import torch

from perjoule.core.errors import InputError

TOKENS, SAMPLES = "tokens", "samples"
_PADDING_MASK = re.compile(r"(pad|att|input|src).*mask|^mask$")

# Ids that only describe the tokens of input_ids, or are their targets.
_BESIDE_TOKENS = re.compile(r"(decoder_)?input_ids|.*(position|type|segment|label|target|document|seq|word)_ids")


class Batching(NamedTuple):
    """What the framework says of its batches."""

    size: int | None = None  # the samples in a full one
    stacked: bool = False  # by torch's default collator, which gives every tensor a row for each sample
    pad_token_id: int | None = None
    combined: bool = False  # from several loaders


def uncertain(why: str) -> InputError:
    return InputError(f"{why}, so the work cannot be counted. Give the callback count=")


def unit_of(batch: Any) -> str:
    return TOKENS if isinstance(batch, Mapping) and batch.get("input_ids") is not None else SAMPLES


def shares_of(on_one_batch: float, slices: int = 1) -> dict[str, float]:
    """A rank's part of what it counts, where several work on one batch. Ulysses shows each a slice of every sample."""
    return {SAMPLES: 1 / on_one_batch, TOKENS: slices / on_one_batch}


def _parts(batch: Any) -> list[Any]:
    if isinstance(batch, Mapping):
        return list(batch.values())
    return list(batch) if isinstance(batch, (list, tuple)) else []


def _nested(batch: Any) -> Iterator[Any]:
    """The batch, and everything inside it."""
    yield batch
    for part in _parts(batch):
        yield from _nested(part)


def _has_rows(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.dim() > 0


def _may_be_other_tokens(name: str, value: Any) -> bool:
    if _BESIDE_TOKENS.fullmatch(name):
        return False
    return "input_ids" in name or (name.endswith("_ids") and isinstance(value, torch.Tensor) and value.dim() > 1)


def check_masks(batch: Any) -> None:
    """Refuse an additive mask, in which 0 marks the real tokens. It waits for the device, so it is for one batch."""
    for part in _nested(batch):
        mask = part.get("attention_mask") if isinstance(part, Mapping) else None
        if isinstance(mask, torch.Tensor) and mask.numel() and mask.max() <= 0:
            raise uncertain("attention_mask marks no token with a positive number")


def tokens_in(batch: Any, batching: Batching) -> Any:
    """The tokens that are not padding. They stay a tensor on the device, so that nothing waits for it."""
    mappings = [part for part in _nested(batch) if isinstance(part, Mapping)]
    for mapping in mappings:
        for name, value in mapping.items():
            if _may_be_other_tokens(str(name), value):
                raise uncertain(f"the batch has {name}, which the model may or may not be given")
    encodings = [mapping for mapping in mappings if "input_ids" in mapping]
    if not encodings:
        alone, *others = _parts(batch) or [batch]
        if mappings or others:
            raise uncertain("the batch has no input_ids")
        encodings = [{"input_ids": alone}]
    return sum(_real_tokens(encoding, batching.pad_token_id) for encoding in encodings)


def _real_tokens(encoding: Mapping[str, Any], pad_token_id: int | None) -> Any:
    ids, mask = encoding["input_ids"], encoding.get("attention_mask")
    if not isinstance(ids, torch.Tensor) or ids.is_floating_point():
        raise uncertain("the batch has no tensor of token ids")
    if mask is not None:
        if not isinstance(mask, torch.Tensor) or mask.shape != ids.shape or mask.is_floating_point():
            raise uncertain("attention_mask is not one whole number for each token")
        return mask.count_nonzero()  # packed rows may number their documents in it
    if pad_token_id is not None:
        return (ids != pad_token_id).count_nonzero()
    for name, value in encoding.items():
        if _PADDING_MASK.search(str(name)) and value is not None:
            raise uncertain(f"the batch has {name} and no attention_mask")
    return ids.numel()


def samples_in(batch: Any, batching: Batching) -> int:
    """The batch's rows. Unless the default collator made them, the caller must see that they match `batching.size`."""
    if batching.combined:
        raise uncertain("the batch comes from several loaders")
    if batching.stacked:
        tensors = [part for part in _nested(batch) if _has_rows(part)]
    elif isinstance(batch, Mapping) and _has_rows(batch.get("input_ids")):
        tensors = [batch["input_ids"]]  # images beside a text may have rows of their own
    else:
        tensors = [part for part in _parts(batch) or [batch] if _has_rows(part)]
    rows = {len(tensor) for tensor in tensors}
    if len(rows) != 1:
        raise uncertain("the batch's tensors differ in their rows" if rows else "the batch is nested, or has no tensor")
    count = rows.pop()
    if batching.size and count > batching.size:
        raise uncertain(f"a batch of {batching.size} samples has {count} rows")
    if not batching.size and not batching.stacked and not _has_labels(batch, count):
        raise uncertain("the loader has no batch size, and the batch has no labels to show that its rows are samples")
    return count


def _has_labels(batch: Any, rows: int) -> bool:
    """Whether the batch has one number for each row, beside a tensor of more dimensions."""
    dimensions = {part.dim() for part in _parts(batch) if _has_rows(part) and len(part) == rows}
    return 1 in dimensions and len(dimensions) > 1
