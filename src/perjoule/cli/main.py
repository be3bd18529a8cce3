"""The `perjoule` command. Each subcommand's module is imported only when it is used."""

from __future__ import annotations

import argparse
import importlib
import itertools
import sys
from collections.abc import Sequence

from perjoule.core.errors import InputError, Parser, exit_code, suggest
from perjoule.core.version import __version__

JOBS = {
    "set up": {
        "doctor": "say what this machine has, and what to do about what it lacks",
        "data": "prepare training data",
        "init": "copy the suite's folders out for editing",
    },
    "measure": {
        "run": "run a benchmark through JUBE and print its table",
        "measure": "measure the energy of any command",
    },
    "accept and watch a machine": {
        "check": "judge runs against a contract, and name the nodes that fail",
        "history": "show each setting over time, and find steps and drifts",
    },
    "compare and plan": {
        "report": "write one HTML page about some runs",
        "compare": "say whether two sets of runs differ",
        "plan": "say how long an amount of work would take, and what it would cost",
    },
    "buy a machine": {
        "pack": "make one file of a folder of runs, with checksums and without secrets",
        "score": "check offers against a suite, and rank them by speed, energy and cost",
    },
    "find cheaper settings": {
        "tune": "find the best layout that fits, by short trials",
        "sweep": "fine-tune over configs, models, seeds and folds on Ray",
        "recur": "run a recurring job, and learn its cheapest batch size",
        "simulate": "replay a recurring job from traces",
    },
}
COMMANDS = dict(itertools.chain.from_iterable(commands.items() for commands in JOBS.values()))


def command_parser(name: str) -> Parser:
    parser = Parser(prog=f"perjoule {name}", description=COMMANDS[name], allow_abbrev=False)
    importlib.import_module(f"perjoule.cli.{name}").add_arguments(parser)
    return parser


def _description() -> str:
    lines = ["Throughput and energy of training. Start with `perjoule run gpt2 --tag tiny`."]
    for job, commands in JOBS.items():
        lines += ["", f"{job}:"]
        lines += [f"  {name:10}{about}" for name, about in commands.items()]
    return "\n".join(lines)


def _dispatch(argv: Sequence[str]) -> int:
    if not argv or argv[0].startswith("-"):
        parser = Parser(
            prog="perjoule",
            usage="perjoule COMMAND [--help] ...",
            description=_description(),
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        parser.add_argument("--version", action="version", version=f"perjoule {__version__}")
        parser.parse_args(argv or ["--help"])
    name = argv[0]
    if name not in COMMANDS:
        raise InputError(f"unknown command {name!r}. {suggest(name, COMMANDS)}")
    rest = list(argv[1:])
    if name == "run" and "--" in rest:  # argparse would take the command's first word for the benchmark, or refuse it
        arguments = command_parser(name).parse_args(rest[: rest.index("--")])
        arguments.command = [*arguments.command, *rest[rest.index("--") + 1 :]]
    else:
        arguments = command_parser(name).parse_args(rest)
    return importlib.import_module(f"perjoule.cli.{name}").execute(arguments)


def main() -> int:
    return exit_code(lambda: _dispatch(sys.argv[1:]))
