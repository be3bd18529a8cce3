"""perjoule measure"""

from __future__ import annotations

import argparse
import importlib.util
import os
import re
import shlex
import shutil
from dataclasses import replace
from pathlib import Path

from perjoule.core.errors import InputError
from perjoule.core.files import replacing
from perjoule.core.log import log
from perjoule.core.ranks import Rank, this_rank
from perjoule.energy.collector import Collector
from perjoule.energy.command import run_command
from perjoule.energy.coverage import job_extent
from perjoule.energy.files import EnergyFiles, jpwr_files
from perjoule.energy.methods import checked, select
from perjoule.energy.quality import POOR
from perjoule.energy.recording import Recording
from perjoule.energy.sensors import SENSORS
from perjoule.energy.totals import add_up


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
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="-- COMMAND")


def _suffix(arguments: argparse.Namespace, rank: Rank) -> str:
    """jpwr's: `[TEXT.]HOST.PID`, or the rank alone under MPI."""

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
        return _replay_at_once(Path(replayed[0]), rank)
    if not shutil.which(command[0]):
        raise InputError(f"command {command[0]!r} was not found, or may not be run. Check its name and PATH.")
    if as_run:
        return _measure_as_run(arguments, command, rank)
    if arguments.mpi_ranks and not arguments.use_mpi:
        raise InputError("--mpi-ranks has no meaning without --use-mpi. Add that.")
    if any(r < 0 or (rank.world_known and r >= rank.world) for r in arguments.mpi_ranks or ()):
        raise InputError(f"--mpi-ranks names a rank outside this launch's {rank.world}. Give 0 to {rank.world - 1}.")
    if arguments.df_filetype == "h5" and not importlib.util.find_spec("tables"):
        raise InputError("--df-filetype h5 needs PyTables. Install the package `tables`, or use csv.")
    os.environ.setdefault("GCDA_MONITOR", "1")  # or the command's IPUs report no power
    peers = (arguments.mpi_ranks or [0]) if arguments.use_mpi else None
    if peers and rank.index not in peers:
        return run_command(command).code

    files = jpwr_files(arguments.df_out, _suffix(arguments, rank))
    collector = Collector(files, selection, arguments.interval, rank, peers=peers, extent=job_extent(rank))
    collector.start()
    missing = collector.sensors["missing"]
    if not collector.sensors["channels"] and not arguments.ignore_measure_errors:
        collector.discard()
        raise InputError(
            f"nothing can be measured ({'; '.join(missing)}). See `perjoule doctor`, or add "
            "--ignore-measure-errors to run the command anyway."
        )
    for problem in missing:
        log.warning(f"not measured: {problem}")
    code = run_command(command).code
    try:
        recording = collector.stop()
        if arguments.df_filetype == "h5":
            _write_h5(files)
        for line in [*_summary(recording), f"files: {files.power} and {files.energy.name}"]:
            log.info(line)
    except (OSError, InputError) as error:  # the command's exit code matters more
        log.error(f"the energy files could not be written: {error}")
    return code


def _measure_as_run(arguments: argparse.Namespace, command: list[str], rank: Rank) -> int:
    from perjoule.tracking.command import measure_command
    from perjoule.workloads import find

    if None in (arguments.work, arguments.unit, arguments.out):
        raise InputError("a run needs --work, --unit and --out together, as in: --work 1e6 --unit tokens --out runs/1")
    jpwrs = (arguments.df_suffix, arguments.use_mpi, arguments.mpi_ranks, arguments.df_out != Path())
    if any(jpwrs) or arguments.df_filetype != "csv":
        raise InputError("with --work, every rank measures and all files go to --out. Drop the --df and MPI flags.")
    workload, methods = find("custom"), tuple(checked(arguments.methods))
    spec = workload.spec(name=arguments.name, unit=arguments.unit, work=arguments.work, command=shlex.join(command))
    if not 1 <= arguments.interval <= 60_000:
        raise InputError(f"the sampling interval is {arguments.interval} ms. Give 1 to 60000.")
    spec = workload.resolve(replace(spec, energy_methods=methods, energy_interval=arguments.interval), rank.world)
    os.environ.setdefault("GCDA_MONITOR", "1")
    return measure_command(spec, command, arguments.out, rank.with_known_world(), not arguments.ignore_measure_errors)


def _replay_at_once(path: Path, rank: Rank) -> int:
    from perjoule.energy.journal import read_log
    from perjoule.energy.logs import PowerLog
    from perjoule.energy.sensors.replay import replayed_channels

    power_log = PowerLog(path)
    recording = read_log(power_log, rank.host, None, replayed_channels(power_log))
    total = add_up([recording])
    if total.joules is None:
        faults = "; ".join(reason.text for reason in total.reasons if reason.grade == POOR)
        raise InputError(f"{path} gives no energy ({faults}). Check its power column and that column's unit.")
    print(*_summary(recording), sep="\n")
    if line := power_log.cut_line:
        print(f"note: line {line} may have been cut, and is left out. If it is whole, end it with a line break")
    return 0


def _summary(recording: Recording) -> list[str]:
    total, window = add_up([recording]), recording.windows[recording.main_window]
    counted = {entry.channel.name for entry in total.counted}
    lines = [
        f"{name}: {figure.joules / 3600:.6g} Wh"
        + (" (not added)" if name not in counted else "" if figure.complete else " (incomplete)")
        for name, figure in window.figures.items()
        if figure.joules is not None and (figure.complete or name in counted)
    ]
    if total.joules is None:
        lines.append("energy: unknown")
    else:
        caveat = "" if total.complete else ", incomplete"
        amount = f"{total.joules / 3600:.6g} Wh ({total.joules:.1f} J) in {window.seconds:.2f} s"
        lines.append(f"energy: {amount}, source {total.source}, quality {total.quality}{caveat}")
    return [*lines, *(f"note: {reason.text}" for reason in total.reasons)]


def _write_h5(files: EnergyFiles) -> None:
    import pandas

    for source in (files.power, files.energy):
        frame = pandas.read_csv(source, index_col=0)
        with replacing(source.with_suffix(".h5")) as scratch:
            (frame if source == files.power else frame["0"].rename(None)).to_hdf(scratch, key="jpwr")
