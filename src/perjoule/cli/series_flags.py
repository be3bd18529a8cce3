"""The flags that `recur` and `simulate` share. They are spelled as Zeus spells them, or with hyphens."""

from __future__ import annotations

import argparse
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

from perjoule.core.errors import Parser, exit_code
from perjoule.study.recur.loop import POLICIES

MOST_RECURRENCES = 100_000


def bounded(kind: Callable[[str], float], wanted: str, fits: Callable[[float], bool]) -> Callable[[str], float]:
    """Return an argparse type that takes only the numbers that fit."""

    def parse(text: str) -> float:
        try:
            if fits(value := kind(text)):
                return value
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"give {wanted}, not {text!r}")

    return parse


COUNT = bounded(int, "a whole number from 1 to 2^31", lambda value: 1 <= value <= 2**31)
NATURAL = bounded(int, "a whole number from 0 to 2^31", lambda value: 0 <= value <= 2**31)
FINITE = bounded(float, "a number", math.isfinite)


def add_flag(parser: argparse.ArgumentParser, name: str, kind: Any, default: Any, about: str, **more: Any) -> None:
    spellings = dict.fromkeys((name, name.replace("_", "-"), name.replace("-", "_")))
    shown = about if default is None else f"{about} (default {default})"
    metavar = None if "choices" in more else {Path: "DIR", str: "NAME"}.get(kind, "NUMBER")
    parser.add_argument(*(f"--{s}" for s in spellings), type=kind, default=default, help=shown, metavar=metavar, **more)


def add_shared_flags(parser: argparse.ArgumentParser, policy: str, recurrences: int | None, window: int) -> None:
    count = bounded(int, f"a whole number from 1 to {MOST_RECURRENCES}", lambda value: 1 <= value <= MOST_RECURRENCES)
    about = "how often the job recurs" + ("" if recurrences else " (default 2 x batch sizes x power limits)")
    add_flag(parser, "num_recurrence", count, recurrences, about)
    add_flag(parser, "policy", str.lower, policy, "what chooses the batch size", choices=list(POLICIES))
    eta = bounded(float, "a number from 0 to 1", lambda value: 0 <= value <= 1)
    add_flag(parser, "eta_knob", eta, 0.5, "the cost counts energy alone at 1, and time alone at 0")
    beta = bounded(float, "a positive number, or inf", lambda value: value > 0)
    add_flag(parser, "beta_knob", beta, 2.0, "stop a trial at this multiple of a good run's cost; inf for never")
    add_flag(parser, "window_size", NATURAL, window, "the trials of each batch size to remember; 0 for all")


def launch(
    add_arguments: Callable[[argparse.ArgumentParser, str], None],
    execute: Callable[[argparse.Namespace], int],
    about: str | None,
) -> int:
    """Run a command as one of Zeus's scripts, whose policy is Zeus's."""
    parser = Parser(description=about, allow_abbrev=False)
    add_arguments(parser, "zeus")
    return exit_code(lambda: execute(parser.parse_args()))
