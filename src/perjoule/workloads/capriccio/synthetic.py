"""Labelled text that drifts as Capriccio does, for machines with no download."""

from __future__ import annotations

import numpy as np

from perjoule.data.examples import TRAIN_SHARE, Examples

_TELLING = (
    "sad awful hate sick tired lost broke hurts missed worst boring failed angry lonely crying pain late ruined "
    "terrible upset horrible stuck cancelled poor",
    "happy great love fun best thanks good nice won awesome sweet proud lovely glad excited perfect smile amazing "
    "beautiful enjoy lucky wonderful brilliant cool",
)
_PLAIN = (
    "i you we they the a my our this that today tonight morning week home work school movie game song phone train "
    "dinner coffee friend weather city book show going just now so and with at on in for was is have got still again"
)
_LAST_SLICE = 38
_WORDS_IN_USE = 8
_WRONG_LABELS = 0.1


def generated_slice(number: int, rows: int) -> dict[str, Examples]:
    """From slice to slice the telling words change, and the positive share falls from about 0.6 to 0.34.

    A tenth of the labels are wrong, so accuracy ends near 0.9.
    """
    random = np.random.RandomState(number)
    progress = min(number - 1, _LAST_SLICE - 1) / (_LAST_SLICE - 1)
    telling, plain = np.array([words.split() for words in _TELLING], object), np.array(_PLAIN.split(), object)
    positive = (random.rand(rows) < 0.62 - 0.32 * progress).astype(int)
    lengths = random.randint(4, 33, rows)
    words = plain[random.randint(len(plain), size=(rows, lengths.max()))]
    oldest = round(progress * (telling.shape[1] - _WORDS_IN_USE))
    for _ in range(2):
        chosen = telling[positive, oldest + random.randint(_WORDS_IN_USE, size=rows)]
        words[np.arange(rows), random.randint(lengths)] = chosen
    texts = [" ".join(row[:length]) for row, length in zip(words, lengths)]
    labels = ["4" if label else "0" for label in positive ^ (random.rand(rows) < _WRONG_LABELS)]
    split = int(rows * TRAIN_SHARE)
    return {"train": Examples(texts[:split], labels[:split]), "dev": Examples(texts[split:], labels[split:])}
