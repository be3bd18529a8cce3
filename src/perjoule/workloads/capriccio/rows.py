"""One split, tokenised once and held end to end, and batches of its rows."""

from __future__ import annotations

import itertools
from typing import NamedTuple, Sequence

import numpy as np
import torch
from torch import Tensor

from perjoule.data.examples import Examples
from perjoule.workloads.capriccio.pretrained import Tokenizer

_TEXTS_AT_ONCE = 8192


class Size(NamedTuple):
    """Of a micro batch."""

    tokens: int  # that are packed, or 0
    length: int


def _round_up(value: float, multiple: int) -> int:
    return int(-(-value // multiple) * multiple)


class Rows:
    """Its batches are padded to `length`, or to their longest row. Those that it `packs` name their real tokens."""

    def __init__(
        self, examples: Examples, classes: dict[str, int], tokenizer: Tokenizer, length: int | None, packs: bool
    ) -> None:
        self._length, self._packs = length, packs
        pieces, lengths = [], []
        for start in range(0, len(examples.texts), _TEXTS_AT_ONCE):
            encoded = tokenizer.encode(examples.texts[start : start + _TEXTS_AT_ONCE])
            encoded = [ids or [tokenizer.padding] for ids in encoded]  # a row with nothing to attend to gives NaN
            pieces.append(np.fromiter(itertools.chain.from_iterable(encoded), np.int32))
            lengths.append([len(ids) for ids in encoded])
        self._tokens, self._padding = np.concatenate(pieces), tokenizer.padding
        self.lengths = np.concatenate(lengths)
        self._starts = np.cumsum(self.lengths) - self.lengths
        self.labels = np.array([classes[label] for label in examples.labels])

    def __len__(self) -> int:
        return len(self.labels)

    def size(self, numbers: np.ndarray, micro_batches: int) -> Size:
        lengths = self.lengths[numbers]
        tokens = lengths.reshape(micro_batches, -1).sum(1).max() if self._packs else 0
        return Size(int(tokens), self._length or int(lengths.max()))

    def few_sizes(self, seen: Sequence[Size], rows: int) -> list[Size]:
        """Choose at most six sizes, smallest first, that hold nearly all micro batches like those seen tightly."""
        longest = self._length or int(self.lengths.max())  # the model may have no further positions
        tokens, lengths = zip(*seen)
        counts = [_round_up(count, 32) for count in (*np.percentile(tokens, (50, 90)), 1.05 * max(tokens))]
        widths = (min(longest, _round_up(np.percentile(lengths, 75), 8)), longest)
        sizes = {Size(min(count, rows * length), length) for count, length in itertools.product(counts, widths)}
        return sorted(sizes)

    def batch(self, numbers: np.ndarray, micro_batches: int, size: Size | None = None) -> tuple[Tensor, ...]:
        """Return the rows' ids and their mask, and last the labels.

        If it packs, the places of each micro batch's real tokens come before the labels. They are found here
        because on the device that would make the host wait. `size` may be larger than these rows need.
        """
        size = size or self.size(numbers, micro_batches)
        positions = np.arange(size.length)
        mask = positions < self.lengths[numbers, None]
        ids = np.where(mask, self._tokens.take(self._starts[numbers, None] + positions, mode="clip"), self._padding)
        arrays = [ids, mask]
        if self._packs:
            real = mask.reshape(micro_batches, -1)
            # One count serves all micro batches, so the shorter ones take some padding along.
            arrays.append(np.argsort(~real, axis=1, kind="stable")[:, : size.tokens])
        return tuple(torch.from_numpy(array.astype(np.int64)) for array in (*arrays, self.labels[numbers]))
