"""perjoule recur"""

from __future__ import annotations

import argparse
import math
import sys
from pathlib import Path

from perjoule.cli.display import print_study
from perjoule.cli.series_flags import COUNT, FINITE, NATURAL, add_flag, add_shared_flags, bounded
from perjoule.core.log import log
from perjoule.policy.learning_rate import EXPONENTS
from perjoule.study.recur.options import MAX_LENGTH, MODEL, SeriesOptions
from perjoule.study.recur.series import run_series


def add_arguments(parser: argparse.ArgumentParser, policy: str = "surrogate") -> None:
    parser.usage = "%(prog)s [FLAG ...] [-- COMMAND | -- FLAG_FOR_TRAIN.PY ...]"
    parser.epilog = (
        "Without a command it fine-tunes on one Capriccio slice after another. In a command, these words are replaced: "
        "{batch_size} {learning_rate} {seed} {epochs} {slice_number} {target_metric} {out}. "
        "To resume a series, repeat its command."
    )
    add_flag(parser, "out", Path, Path("recur_run"), "the series' folder")
    add_flag(parser, "b_0", COUNT, 128, "the first batch size")
    add_flag(parser, "b_min", COUNT, 8, "the smallest batch size, which is doubled up to --b_max")
    add_flag(parser, "b_max", COUNT, 128, "no batch size is larger")
    rate = bounded(float, "a positive number", lambda value: 0 < value < math.inf)
    add_flag(parser, "lr_0", rate, 4e-7, "the learning rate at --b_0")
    add_flag(parser, "optimizer", str.lower, "adamw", "says how the learning rate scales", choices=list(EXPONENTS))
    add_flag(parser, "target_metric", FINITE, 0.84, "a trial ends when validation reaches it")
    add_flag(parser, "max_epochs", COUNT, 10, "of one trial")
    add_flag(parser, "seed", NATURAL, 123, "of the policy and the first trial; each further trial adds 1")
    add_shared_flags(parser, policy, recurrences=38, window=10)
    add_flag(parser, "data_dir", Path, None, "Capriccio's slices (default: where `perjoule data capriccio` puts them)")
    add_flag(parser, "model_name_or_path", str, None, f"for Capriccio (default {MODEL})")
    add_flag(parser, "max_length", COUNT, None, f"in tokens, for Capriccio (default {MAX_LENGTH})")
    parser.add_argument("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)


def _say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def execute(arguments: argparse.Namespace) -> int:
    flags = dict(vars(arguments))
    out, planned = flags.pop("out"), flags.pop("num_recurrence")
    if arguments.command[:1] == ["--"]:
        flags["command"] = arguments.command[1:]
    study, failure = run_series(SeriesOptions(**flags), out, planned, _say)
    if study:
        print_study(study)
    if failure:
        log.error(failure)
    return 1 if failure else 0
