"""perjoule data capriccio"""

from __future__ import annotations

import argparse
import shlex
from pathlib import Path

from perjoule.cli.terminal import progress_bar
from perjoule.core.errors import InputError
from perjoule.core.locations import cache_dir
from perjoule.data import capriccio, sentiment140
from perjoule.data.download import download
from perjoule.data.examples import capriccio_dir


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--input", type=Path, metavar="FILE", help="Sentiment140's CSV or zip; default: download it")
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: where runs look for it")
    parser.add_argument("--window", type=int, default=capriccio.FULL_WINDOW, metavar="N", help="tweets in a slice")
    parser.add_argument("--url", default=sentiment140.URL, help="a mirror of the zip file")


def execute(arguments: argparse.Namespace) -> int:
    folder = arguments.out or capriccio_dir()
    if arguments.window < capriccio.LEAST_WINDOW:
        raise InputError(f"--window is {arguments.window}. Give at least {capriccio.LEAST_WINDOW} tweets.")
    capriccio.refuse_existing(folder)
    source = arguments.input or cache_dir() / "data" / "sentiment140.zip"
    if not arguments.input:
        with progress_bar("downloading", "bytes") as update:
            download(arguments.url, source, "Fetch it elsewhere, and give it as --input.", update)
    try:
        with progress_bar("reading", "bytes") as update:
            lines = capriccio.sorted_lines(sentiment140.read_tweets(source, update), str(source))
    finally:
        if not arguments.input:
            source.unlink()
    with progress_bar("writing", "bytes") as update:
        starts = capriccio.write_slices(lines, arguments.window, folder, update)
    print(f"Read {len(lines.kept)} tweets, and dropped {lines.neutral} neutral ones.")
    print(f"Wrote {len(starts)} slices of {arguments.window} tweets to {folder}; {len(set(starts))} of them differ.")
    where = "" if folder == capriccio_dir() else f" -p {shlex.quote(f'datadir={folder}')}"
    print(f"Train on them with: perjoule run capriccio{where}")
    return 0
