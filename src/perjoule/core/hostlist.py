"""Slurm's host lists, such as `n[001-004,007],login1`. Jobs use this too, and their images have no library for it."""

from __future__ import annotations

import itertools
import math
import re
from collections import defaultdict
from typing import Iterable

from perjoule.core.errors import InputError

MAX_HOSTS = 100_000
_ENTRY = re.compile(r"(?:[^\s,\[]|\[[^\]]*\]?)+")
_NAME_PART = re.compile(r"[\w.-]*", re.ASCII)
_RANGE = re.compile(r"\s*([0-9]{1,18})(?:-([0-9]{1,18}))?\s*")
_NUMBERED = re.compile(r"(.*?)([0-9]{0,18})", re.DOTALL)
_MAX_NAME = 255


def expand(text: str) -> list[str]:
    """Return each name of a host list once, in the list's order. Commas or white space separate the entries."""
    hosts: list[str] = []
    for entry in _ENTRY.findall(text):
        pieces = re.split(r"\[([^\[\]]*)\]", entry)
        literals = pieces[::2]
        if sum(map(len, literals)) > _MAX_NAME:
            raise _malformed(entry)
        if entry.startswith("-") or len(literals) > 8 or not all(map(_NAME_PART.fullmatch, literals)):
            raise _malformed(entry)
        brackets = [_bracket(piece, entry) for piece in pieces[1::2]]
        if len(hosts) + math.prod(map(_size, brackets)) > MAX_HOSTS:
            raise InputError(f"the host list has over {MAX_HOSTS:,} names, with {entry[:80]!r}. Check its ranges.")
        pattern = "{}".join(literals)
        for numbers in itertools.product(*map(_written_out, brackets)):
            hosts.append(pattern.format(*numbers))
    return list(dict.fromkeys(hosts))


def _bracket(text: str, entry: str) -> list[tuple[range, int]]:
    return [_range(item, entry) for item in text.split(",")]


def _size(bracket: list[tuple[range, int]]) -> int:
    return sum(len(numbers) for numbers, _ in bracket)


def _written_out(bracket: list[tuple[range, int]]) -> list[str]:
    texts = []
    for numbers, width in bracket:
        texts += [f"{number:0{width}d}" for number in numbers]
    return texts


def _range(item: str, entry: str) -> tuple[range, int]:
    """Return the numbers of a range, and the digits to which they are padded."""
    match = _RANGE.fullmatch(item)
    if not match or int(match[2] or match[1]) < int(match[1]):
        raise _malformed(entry)
    return range(int(match[1]), int(match[2] or match[1]) + 1), len(match[1])


def _malformed(entry: str) -> InputError:
    return InputError(f"{entry[:80]!r} is no host list. Write it as Slurm does, with rising ranges: n[001-004,007].")


def compress(hosts: Iterable[str]) -> str:
    """Return a sorted host list with each name once.

    Only a number at a name's end is folded, since older Slurms read no other form.
    """
    numbers: dict[str, list[str]] = defaultdict(list)
    for host in set(hosts):
        match = _NUMBERED.fullmatch(host)
        assert match
        numbers[match[1]].append(match[2])
    entries = []
    for prefix in sorted(numbers, key=_naturally):
        digits = sorted(filter(None, numbers[prefix]), key=lambda number: (len(number), number))
        if len(digits) < len(numbers[prefix]):
            entries.append(prefix)
        if digits:
            entries.append(prefix + (digits[0] if len(digits) == 1 else f"[{_ranges(digits)}]"))
    return ",".join(entries)


def _naturally(name: str) -> tuple[list[str], str]:
    return [part.zfill(18) if part.isdigit() else part for part in re.split("([0-9]+)", name)], name


def _ranges(digits: list[str]) -> str:
    runs: list[list[str]] = []
    for number in digits:
        if runs and number == f"{int(runs[-1][1]) + 1:0{len(runs[-1][0])}d}":
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return ",".join(first if first == last else f"{first}-{last}" for first, last in runs)
