"""Prompts of random words, which need no tokenizer to have a known length."""

from __future__ import annotations

import random
from typing import Callable, NamedTuple

from perjoule.core.errors import RunFailure

# After a space, each of these is one token in the usual tokenizers.
_COMMON = """
    the of and to in is you that it he was for on are as with his they at be this have from or one had by word but not
    what all were we when your can said there use an each which she do how their if will up other about out many then
    them these so some her would make like him into time has look two more write go see number no way could people my
    than first water been call who oil its now find long down day did get come made may part over new sound take only
    little work know place year live me back give most very after thing our just name good man think say great where
    help through much before line right too mean old any same tell boy follow came want show also around form three
    small set put end does another well large must big even such because turn here why ask went men read need land
    different home us move try kind hand picture again change off play air away animal house point page letter mother
    answer found study still learn should world high every near add food between own below country plant last school
    father keep tree never start city earth eye light thought head under story saw left few while along might close
"""
WORDS = tuple(_COMMON.split())


class Prompts:
    """A seeded stream of prompts. Even the shortest has over 2**100 possible values, so none comes twice."""

    def __init__(self, seed: str) -> None:
        self._random = random.Random(seed)

    def draw(self, words: int) -> str:
        return " " + " ".join(self._random.choices(WORDS, k=words))


class Ruler(NamedTuple):
    """How a server's count of tokens grows with the words of a prompt."""

    first: int  # the tokens of one word, with those that the server adds
    per_word: float

    @classmethod
    def measured(cls, tokens_in: Callable[[int], int], length: int) -> Ruler:
        """Asks for a prompt of one word, then for one that surely fits into `length`, and then for one that long."""
        first, words = tokens_in(1), length // 4
        for _ in range(2):
            tokens = tokens_in(words)
            if tokens <= first:
                raise RunFailure(f"the server counts {tokens} tokens in a prompt of {words} words. Correct its usage.")
            ruler = cls(first, (tokens - first) / (words - 1))
            words = max(2, ruler.words_for(length))
        return ruler

    def words_for(self, tokens: int) -> int:
        """Returns the most words that make no more than so many tokens."""
        return max(1, 1 + int((tokens - self.first) / self.per_word))
