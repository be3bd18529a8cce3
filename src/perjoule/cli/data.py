"""perjoule data"""

from __future__ import annotations

import argparse
from pathlib import Path

from perjoule.cli import data_capriccio, data_traces
from perjoule.cli.terminal import progress_bar
from perjoule.core.errors import InputError
from perjoule.data import corpus
from perjoule.data.documents import Skipped, read_documents
from perjoule.data.download import download
from perjoule.data.tokenizer import Encode, load_tokenizer
from perjoule.data.tokens import pair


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
    data_capriccio.add_arguments(kinds.add_parser("capriccio", help="cut Sentiment140 into Capriccio's slices"))
    data_traces.add_arguments(kinds.add_parser("zeus-traces", help="download Zeus's traces, or export your own"))


def execute(arguments: argparse.Namespace) -> int:
    if arguments.kind in ("capriccio", "zeus-traces"):
        return (data_capriccio if arguments.kind == "capriccio" else data_traces).execute(arguments)
    prefix = arguments.out or corpus.oscar_prefix()
    if arguments.kind == "oscar" and corpus.exists(prefix):
        print(f"OSCAR is prepared already, as {prefix}.")
        return 0
    if prefix.is_dir():
        raise InputError(f"--out {prefix} is a folder. Give a prefix for the two files, such as {prefix}/corpus.")
    for path in pair(prefix):
        if path.exists():
            raise InputError(f"{path} exists already. Remove it, or choose another --out.")
    if arguments.kind == "text":
        arguments.input.stat()  # before any download
        _tokenise(arguments.input, arguments.key, arguments.encoding, load_tokenizer(arguments.tokenizer), prefix)
        return 0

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
