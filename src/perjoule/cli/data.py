"""perjoule data"""

from __future__ import annotations

import argparse
import shlex
from pathlib import Path

from perjoule.cli.terminal import progress_bar
from perjoule.core.errors import InputError, suggest
from perjoule.core.locations import cache_dir
from perjoule.data import capriccio, corpus, sentiment140
from perjoule.data.documents import Skipped, read_documents
from perjoule.data.download import download
from perjoule.data.examples import capriccio_dir
from perjoule.data.tokenizer import Encode, load_tokenizer
from perjoule.data.tokens import pair
from perjoule.data.zeus_traces import GPUS, URL, default_folder, fetch_traces


def add_arguments(parser: argparse.ArgumentParser) -> None:
    kinds = parser.add_subparsers(dest="kind", required=True, metavar="text|oscar|capriccio|zeus-traces")
    text = kinds.add_parser("text", help="tokenise text, JSON lines or Parquet into a Megatron .idx/.bin pair")
    text.add_argument("--input", type=Path, required=True, metavar="FILE", help="may be .gz, .xz, .bz2, .zst")
    text.add_argument("--out", type=Path, required=True, metavar="PREFIX", help="writes PREFIX.bin and PREFIX.idx")
    text.add_argument("--key", default="text", help="the JSON field or Parquet column (default text)")
    text.add_argument("--encoding", help="default: UTF-8, or UTF-16 by its byte-order mark")
    oscar = kinds.add_parser("oscar", help="download and tokenise CARAML's 1 GB sample of OSCAR")
    oscar.add_argument("--out", type=Path, metavar="PREFIX", help="default: where runs look for it")
    oscar.add_argument("--url", default=corpus.oscar_url(), help="a mirror of the .jsonl.xz file")
    for kind in (text, oscar):
        kind.add_argument("--tokenizer", default="gpt2", help="gpt2 (default), bytes, or a tokenizer.json")
    _add_capriccio_flags(kinds.add_parser("capriccio", help="cut Sentiment140 into Capriccio's slices"))
    _add_trace_flags(kinds.add_parser("zeus-traces", help="download Zeus's traces, or export your own"))


def execute(arguments: argparse.Namespace) -> int:
    return {"text": _text, "oscar": _oscar, "capriccio": _capriccio, "zeus-traces": _traces}[arguments.kind](arguments)


def _text(arguments: argparse.Namespace) -> int:
    corpus.refuse_existing(arguments.out)
    arguments.input.stat()  # before any download
    _tokenise(arguments.input, arguments.key, arguments.encoding, load_tokenizer(arguments.tokenizer), arguments.out)
    return 0


def _oscar(arguments: argparse.Namespace) -> int:
    prefix = arguments.out or corpus.oscar_prefix()
    if corpus.exists(prefix):
        print(f"OSCAR is prepared already, as {prefix}.")
        return 0
    corpus.refuse_existing(prefix)
    encode, archive = load_tokenizer(arguments.tokenizer), prefix.with_name(prefix.name + ".jsonl.xz")
    with progress_bar("downloading", "bytes") as update:
        download(arguments.url, archive, "Fetch it elsewhere, and use `perjoule data text`.", update)
    try:
        _tokenise(archive, "text", None, encode, prefix)
    except InputError:
        archive.unlink()  # or the next attempt would take it for good
        raise
    archive.unlink()
    return 0


def _tokenise(source: Path, key: str, encoding: str | None, encode: Encode, prefix: Path) -> None:
    skipped = Skipped()
    with progress_bar("tokenising", "bytes") as update:
        documents, tokens = corpus.tokenise(read_documents(source, key, encoding, update, skipped), encode, prefix)
    index, data = pair(prefix)
    print(f"Wrote {tokens} tokens in {documents} documents to {data} and {index.name}.")
    if skipped.without_text:
        print(f"Records skipped, since their text is null or empty: {skipped.without_text}.")
    if prefix != corpus.oscar_prefix():
        print(f"Train on them with: perjoule run gpt2 -p datadir={index.with_suffix('')}")


def _add_capriccio_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--input", type=Path, metavar="FILE", help="Sentiment140's CSV or zip; default: download it")
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: where runs look for it")
    parser.add_argument("--window", type=int, default=capriccio.FULL_WINDOW, metavar="N", help="tweets in a slice")
    parser.add_argument("--url", default=sentiment140.URL, help="a mirror of the zip file")


def _capriccio(arguments: argparse.Namespace) -> int:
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


def _add_trace_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--out", type=Path, metavar="DIR", help="default: where `perjoule simulate` looks")
    add("--url", default=URL, help="a mirror of the published folder")
    add("--gpu", metavar="NAME", help=f"only this one of {', '.join(GPUS)}; with --from, the name of your device")
    add("--from", dest="series", type=Path, nargs="+", metavar="DIR", help="export these series of `perjoule recur`")
    add("--dataset", metavar="NAME", help="with --from, the data's name in the trace")
    add("--model", metavar="NAME", help="with --from, the model's name in the trace")


def _traces(arguments: argparse.Namespace) -> int:
    if arguments.series:
        _export_traces(arguments)
    else:
        _download_traces(arguments)
    where = f" --trace-dir {shlex.quote(str(arguments.out))}" if arguments.out else ""
    print(f"Replay them with: perjoule simulate{where}")
    return 0


def _download_traces(arguments: argparse.Namespace) -> None:
    if arguments.dataset or arguments.model:
        raise InputError("--dataset and --model name an exported trace. Add --from, or leave them out.")
    if arguments.gpu and arguments.gpu.lower() not in GPUS:
        raise InputError(f"no trace was published for {arguments.gpu}. {suggest(arguments.gpu, GPUS)}")
    folder = arguments.out or default_folder()
    with progress_bar("downloading", "files") as update:
        fetched = fetch_traces(arguments.url, folder, [arguments.gpu.lower()] if arguments.gpu else GPUS, update)
    print(f"Zeus's traces are in {folder}{'' if fetched else ' already'}.")


def _export_traces(arguments: argparse.Namespace) -> None:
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
