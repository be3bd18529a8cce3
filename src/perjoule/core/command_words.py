"""Parameters in a user's command. Only a whole word is replaced, so other braces need no escaping."""

from __future__ import annotations

import re
from typing import Mapping, Sequence

_PLACEHOLDER = re.compile(r"\{([a-z][a-z0-9_]*)\}")


def placeholders(argv: Sequence[str]) -> list[str]:
    """Return the parameters that a command asks for. `{out}`, the run's folder, is none."""
    names = (match[1] for match in map(_PLACEHOLDER.fullmatch, argv) if match)
    return [name for name in dict.fromkeys(names) if name != "out"]


def filled(argv: Sequence[str], values: Mapping[str, str]) -> list[str]:
    """Return a command with these values in place of its parameters."""
    by_word = {f"{{{name}}}": value for name, value in values.items()}
    return [by_word.get(word, word) for word in argv]
