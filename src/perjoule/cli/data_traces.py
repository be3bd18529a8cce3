"""perjoule data zeus-traces"""

from __future__ import annotations

import argparse
import shlex
from pathlib import Path

from perjoule.cli.terminal import progress_bar
from perjoule.core.errors import InputError, suggest
from perjoule.data.zeus_traces import GPUS, URL, default_folder, fetch_traces


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--out", type=Path, metavar="DIR", help="default: where `perjoule simulate` looks")
    add("--url", default=URL, help="a mirror of the published folder")
    add("--gpu", metavar="NAME", help=f"only this one of {', '.join(GPUS)}; with --from, the name of your device")
    add("--from", dest="series", type=Path, nargs="+", metavar="DIR", help="export these series of `perjoule recur`")
    add("--dataset", metavar="NAME", help="with --from, the data's name in the trace")
    add("--model", metavar="NAME", help="with --from, the model's name in the trace")


def execute(arguments: argparse.Namespace) -> int:
    (_export if arguments.series else _download)(arguments)
    where = f" --trace-dir {shlex.quote(str(arguments.out))}" if arguments.out else ""
    print(f"Replay them with: perjoule simulate{where}")
    return 0


def _download(arguments: argparse.Namespace) -> None:
    if arguments.dataset or arguments.model:
        raise InputError("--dataset and --model name an exported trace. Add --from, or leave them out.")
    if arguments.gpu and arguments.gpu.lower() not in GPUS:
        raise InputError(f"no trace was published for {arguments.gpu}. {suggest(arguments.gpu, GPUS)}")
    folder = arguments.out or default_folder()
    with progress_bar("downloading", "files") as update:
        fetched = fetch_traces(arguments.url, folder, [arguments.gpu.lower()] if arguments.gpu else GPUS, update)
    print(f"Zeus's traces are in {folder}{'' if fetched else ' already'}.")


def _export(arguments: argparse.Namespace) -> None:
    from perjoule.study.recur.trace_export import export_trace

    if not arguments.out:
        raise InputError("an exported trace needs a folder of its own. Add --out DIR.")
    names = (arguments.gpu or "own", arguments.dataset, arguments.model)
    written, stopped = export_trace(arguments.series, arguments.out, *names)
    print(f"Wrote the traces of {written} runs to {arguments.out}.")
    if stopped:
        print(
            f"Left out for having been stopped early: {stopped}. That flatters slow batch sizes; "
            "for a fair trace, run the series with --beta_knob inf."
        )
