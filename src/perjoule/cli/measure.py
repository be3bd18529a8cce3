"""perjoule measure"""

from __future__ import annotations

import argparse
import importlib.util
import os
import re
import shutil
from pathlib import Path

from perjoule.core.errors import InputError
from perjoule.core.ranks import Rank, this_rank
from perjoule.energy.files import jpwr_files
from perjoule.energy.methods import select
from perjoule.energy.sensors import SENSORS
from perjoule.tracking.measure import MeasureOptions, measure_energy, measure_work, replayed_summary, run_unmeasured


def add_arguments(parser: argparse.ArgumentParser) -> None:
    methods = f"from {', '.join(SENSORS)}; replay as replay:FILE; default: those that are there"
    parser.add_argument("--methods", nargs="+", default=[], metavar="M", help=methods)
    parser.add_argument("--interval", type=int, default=100, metavar="MS", help="between samples (default 100)")
    parser.add_argument("--df-out", type=Path, default=Path(), metavar="DIR", help="default: this folder")
    parser.add_argument("--df-suffix", metavar="TEXT", help="for the file names; %%q{VAR} is a variable's value")
    parser.add_argument("--df-filetype", choices=("csv", "h5"), default="csv", help="h5 is written beside csv")
    parser.add_argument("--use-mpi", action="store_true", help="name files by rank; measure on --mpi-ranks only")
    parser.add_argument("--mpi-ranks", nargs="+", type=int, metavar="R", help="default 0")
    parser.add_argument("--ignore-measure-errors", action="store_true", help="run even if no sensor opens")
    parser.add_argument("--work", type=float, metavar="N", help="the work that the command does, on all ranks together")
    parser.add_argument("--unit", metavar="U", help="of that work, such as tokens")
    parser.add_argument("--out", type=Path, metavar="DIR", help="with --work: the run folder, for report and compare")
    parser.add_argument("--name", help="with --work: only runs of one name are compared; default: the program's")
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="-- COMMAND", help="the program to measure")


def _suffix(arguments: argparse.Namespace, rank: Rank) -> str:
    """Return the suffix of the file names as jpwr makes it: `[TEXT.]HOST.PID`, or the rank alone under MPI."""

    def value_of(match: re.Match[str]) -> str:
        if match[1] not in os.environ:
            raise InputError(f"--df-suffix uses {match[1]}, which is not set. Set it, or remove {match[0]}.")
        return os.environ[match[1]]

    if arguments.df_suffix is None:
        return str(rank.index) if arguments.use_mpi else f"{rank.host}.{os.getpid()}"
    text = re.sub(r"%q\{([^}]*)\}", value_of, arguments.df_suffix)
    if "/" in text:
        raise InputError(f"--df-suffix gives {text!r}, and a file name cannot hold a slash. Use --df-out for folders.")
    return f"{text}.{rank.host}.{os.getpid()}"


def execute(arguments: argparse.Namespace) -> int:
    command = arguments.command[1:] if arguments.command[:1] == ["--"] else arguments.command
    selection, rank = select(arguments.methods), this_rank()
    as_run = any(value is not None for value in (arguments.work, arguments.unit, arguments.out, arguments.name))
    if not command:
        replayed = [entry.partition(":")[2] for entry in selection.roles if entry.startswith("replay:")]
        if not replayed or as_run:
            raise InputError("no command to measure. Put it after --, as in: perjoule measure -- sleep 5")
        print(*replayed_summary(Path(replayed[0]), rank.host), sep="\n")
        return 0
    if not shutil.which(command[0]):
        raise InputError(f"command {command[0]!r} was not found, or may not be run. Check its name and PATH.")
    options = MeasureOptions(arguments.methods, arguments.interval, needs_sensor=not arguments.ignore_measure_errors)
    if as_run:
        _check_run_flags(arguments)
        return measure_work(command, arguments.out, options, rank, arguments.name, arguments.work, arguments.unit)
    if arguments.mpi_ranks and not arguments.use_mpi:
        raise InputError("--mpi-ranks has no meaning without --use-mpi. Add that.")
    if any(r < 0 or (rank.world_known and r >= rank.world) for r in arguments.mpi_ranks or ()):
        raise InputError(f"--mpi-ranks names a rank outside this launch's {rank.world}. Give 0 to {rank.world - 1}.")
    if arguments.df_filetype == "h5" and not importlib.util.find_spec("tables"):
        raise InputError("--df-filetype h5 needs PyTables. Install the package `tables`, or use csv.")
    peers = (arguments.mpi_ranks or [0]) if arguments.use_mpi else None
    if peers and rank.index not in peers:
        return run_unmeasured(command)
    files = jpwr_files(arguments.df_out, _suffix(arguments, rank))
    return measure_energy(command, files, options, rank, peers, h5=arguments.df_filetype == "h5")


def _check_run_flags(arguments: argparse.Namespace) -> None:
    if None in (arguments.work, arguments.unit, arguments.out):
        raise InputError("a run needs --work, --unit and --out together, as in: --work 1e6 --unit tokens --out runs/1")
    jpwrs = (arguments.df_suffix, arguments.use_mpi, arguments.mpi_ranks, arguments.df_out != Path())
    if any(jpwrs) or arguments.df_filetype != "csv":
        raise InputError("with --work, every rank measures and all files go to --out. Drop the --df and MPI flags.")
