"""A specification as a command line, and back."""

from __future__ import annotations

import argparse
import itertools
from typing import Any, Sequence

from perjoule.core.parameters import Parameter
from perjoule.core.spec import AnySpec, Spec

_TITLES = {"layout": "layout on CPUs and GPUs", "ipu": "IPUs"}


def truth(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise argparse.ArgumentTypeError(f"{text!r} is neither True nor False")
    return text.lower() == "true"


def add_flags(parser: argparse.ArgumentParser, kind: type[Spec]) -> None:
    add_parameters(parser, kind.parameters())


def add_parameters(parser: argparse.ArgumentParser, parameters: Sequence[Parameter]) -> None:
    titles = dict.fromkeys(p.group for p in parameters)
    groups = {name: parser.add_argument_group(_TITLES.get(name, name)) for name in titles}
    for p in parameters:
        shown = "" if p.default in (None, ()) else f" (default {p.default})"
        options: dict[str, Any] = {"dest": p.name, "default": p.default, "choices": p.choices}
        options.update(type=p.kind, nargs="+" if p.many else None)
        if p.kind is bool:
            options.update(type=truth, nargs="?", const=True)
        metavar = None if p.choices else p.kind.__name__.upper()
        groups[p.group].add_argument(p.flag, metavar=metavar, help=(p.about + shown).replace("%", "%%"), **options)
        for other in p.spellings[1:]:
            groups[p.group].add_argument(other, help=argparse.SUPPRESS, **options)


def spec_from(arguments: argparse.Namespace, kind: type[AnySpec]) -> AnySpec:
    """Return the specification that `add_flags` parsed."""
    return kind.from_dict({p.name: getattr(arguments, p.name) for p in kind.parameters()})


def _values(spec: Spec, name: str) -> tuple[Any, ...]:
    value = getattr(spec, name)
    if value is None:
        return ()
    return value if isinstance(value, tuple) else (value,)


def to_flags(spec: Spec) -> list[list[str]]:
    """Return each flag that applies to the device, with its values."""
    used = [p for p in spec.parameters() if p.group != spec.platform.unused_group and _values(spec, p.name)]
    flags = []
    for p in used:
        values = [str(value) for value in _values(spec, p.name)]
        if not p.many and values[0].startswith("-"):  # as a word of its own, it would be taken for a flag
            flags.append([f"{p.flag}={values[0]}"])
        else:
            flags.append([p.flag, *values])
    return flags


def to_argv(spec: Spec) -> list[str]:
    """Return the arguments that give a launcher this specification."""
    return list(itertools.chain.from_iterable(to_flags(spec)))


def check_values(spec: Spec) -> None:
    """Refuse a specification in which a value breaks its parameter's rules."""
    for p in spec.parameters():
        for value in _values(spec, p.name):
            p.check(value)
