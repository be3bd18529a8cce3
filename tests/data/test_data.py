"""Token files, and `perjoule data`."""

import bz2
import gzip
import io
import json
import lzma
import struct
import tarfile
import tempfile
from pathlib import Path

import numpy
import pyarrow.parquet
import pytest
from conftest import missing
from hypothesis import given
from hypothesis import strategies as st
from support import in_process
from support.commands import BIN, QUICK, parameters, perjoule, refusal, rows
from support.server import served

from perjoule.core.errors import InputError
from perjoule.data.tokens import check_ids, open_tokens, write_tokens
from perjoule.workloads.decoder.batches import Sequences

DOCUMENTS = ["Hello world", "Grüße,\nzwei Zeilen"]
BYTES = [token for text in DOCUMENTS for token in (*text.encode(), 50256)]
TEXT = "\n\n".join(DOCUMENTS) + "\n"
LINES = "".join(json.dumps({"id": 1, "text": text}) + "\n" for text in DOCUMENTS)
DATA = (BIN / "perjoule", "data")
TO_BYTES = ("data", "text", "--out", "out", "--tokenizer", "bytes", "--input")


def zstd(data):
    return pyarrow.compress(data, "zstd", asbytes=True)


def parquet(**columns):
    stream = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.table(columns), stream, row_group_size=1)
    return stream.getvalue()


def tar():
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as archive:
        archive.addfile(tarfile.TarInfo("a.txt"))
    return stream.getvalue()


@given(st.lists(st.lists(st.integers(0, 50256), min_size=2, max_size=30), min_size=1, max_size=10))
def test_what_is_written_is_read(documents):
    with tempfile.TemporaryDirectory() as folder:
        write_tokens(Path(folder, "v1.0"), documents)
        assert open_tokens(Path(folder, "v1.0.bin")).tolist() == [token for one in documents for token in one]


def test_a_real_pair_is_written_again_byte_for_byte(test_data):
    prefix = test_data / "megatron/meg-gpt2-openwebtext_text_document"
    tokens, index = open_tokens(prefix), Path(f"{prefix}.idx").read_bytes()
    assert len(tokens) == 1_361_845
    write_tokens("copy", numpy.split(tokens, numpy.cumsum(struct.unpack_from("<1000i", index, 34))[:-1]))
    assert Path("copy.idx").read_bytes() == index
    assert Path("copy.bin").read_bytes() == Path(f"{prefix}.bin").read_bytes()


@given(st.integers(0, 81), st.binary(max_size=8), st.booleans())
def test_a_damaged_index_is_refused_or_harmless(place, junk, cut):
    with tempfile.TemporaryDirectory() as folder:
        write_tokens(Path(folder, "t"), [[1, 2, 3], [4, 5]])
        index = Path(folder, "t.idx")
        whole = index.read_bytes()
        index.write_bytes(whole[:place] if cut else whole[:place] + junk + whole[place + len(junk) :])
        try:
            tokens = open_tokens(index)
            check_ids(tokens, "t")
        except InputError:
            return
        assert not cut and tokens.tolist() == [1, 2, 3, 4, 5]


@given(st.integers(2, 300), st.integers(1, 40), st.integers(0, 1000))
def test_an_epoch_visits_each_window_once_and_then_wraps(size, length, seed):
    sequences = Sequences(numpy.arange(size), length, seed)
    epoch = sequences.take(0, sequences.count)
    assert sorted(epoch[:, 0]) == [n * length for n in range(sequences.count)]
    assert (numpy.diff(epoch) % size == 1).all()
    assert (sequences.take(3 * sequences.count, sequences.count) == epoch).all()


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.txt", TEXT.encode()),
        ("a.txt", ("\n\n" + TEXT.replace("\n\n", "\n \n\n")).replace("\n", "\r\n").encode("utf-8-sig")),
        ("a.txt", TEXT.encode("utf-16")),
        ("a.txt.gz", gzip.compress(TEXT.encode(), mtime=0)),
        ("a.jsonl", LINES.encode()),
        (
            "A.JSONL.XZ",
            lzma.compress(LINES.replace('"text"', '"Text"').replace("}\n", "}\r\n\r\n").encode("utf-8-sig")),
        ),
        ("no_suffix", gzip.compress(LINES.encode(), mtime=0)),
        ("unpacked.jsonl.gz", LINES.encode()),
        ("a.txt.bz2", bz2.compress(TEXT.encode())),
        ("a.jsonl.zst", zstd(LINES[:9].encode()) + zstd(LINES[9:].encode())),
        ("a.parquet", parquet(id=[1, 2], Text=DOCUMENTS)),
    ],
)
def test_every_form_of_a_text_gives_the_same_tokens(name, data):
    Path(name).write_bytes(data)
    in_process.perjoule("data", "text", "--input", name, "--out", "new/out", "--tokenizer", "bytes")
    assert open_tokens("new/out").tolist() == BYTES


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_paragraphs_are_joined_and_null_texts_are_counted(name):
    texts = [None, ["one", None, "two"], [], ["three"]]
    lines = "".join(json.dumps({"text": text}) + "\n" for text in texts).encode()
    Path(name).write_bytes(lines if name == "a.jsonl" else parquet(text=texts))
    assert "null or empty: 2." in in_process.perjoule(*TO_BYTES, name).stdout
    assert open_tokens("out").tolist() == [*b"one\n\ntwo", 50256, *b"three", 50256]


@pytest.mark.parametrize("pack", [gzip.compress, lzma.compress, bz2.compress, zstd, lambda _: parquet(text=DOCUMENTS)])
def test_a_packed_text_that_was_cut_is_called_so(pack):
    whole = pack(LINES.encode())
    for size in range(10, len(whole), len(whole) // 12):
        Path("a").write_bytes(whole[:size])
        assert "truncated" in in_process.refusal(*TO_BYTES, "a")
    assert not Path("out.bin").exists()


FAIRSEQ = struct.pack("<9sQBQ2i2q", b"MMIDIDX", 1, 8, 2, 3, 2, 0, 6)


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"t.idx": FAIRSEQ, "t.bin": bytes(10)}, "Megatron's layout"),
        ({"t.idx": b"version https://git-lfs.example/spec/v1\n", "t.bin": b""}, "git lfs pull"),
        ({"t.bin": bytes(10)}, "t.idx is missing"),
        ({"t": parquet(text=DOCUMENTS)}, "an .idx/.bin pair"),
    ],
)
def test_other_token_files_are_refused_with_a_remedy(files, words):
    for name, data in files.items():
        Path(name).write_bytes(data)
    with pytest.raises(InputError, match=words):
        open_tokens("t")


def test_an_index_cut_to_the_size_of_fairseqs_is_refused():
    write_tokens("t", [[1, 2, 3], [4, 5]])
    Path("t.idx").write_bytes(Path("t.idx").read_bytes()[: len(FAIRSEQ)])
    with pytest.raises(InputError, match="not a whole index"):
        open_tokens("t")


def test_gpt2s_own_tokenizer_is_the_default():
    Path("a.txt").write_text("Hello world")
    done = perjoule("data", "text", "--input", "a.txt", "--out", "out", code=None)
    if "cannot be downloaded" in done.stderr:
        missing("GPT-2's tokenizer cannot be downloaded")
    assert open_tokens("out").tolist() == [15496, 995, 50256]


@pytest.mark.parametrize(
    ("name", "data", "words"),
    [
        ("a.txt", b"\n \n", "no text"),
        ("a.txt", TEXT.encode("latin-1"), "--encoding"),
        ("a.txt", b"PK\x03\x04\x00\x00", "not text"),
        ("a.jsonl", LINES.encode() + b"oops\n", "line 3"),
        ("a.jsonl", b'{"body": "x"}\n', "--key"),
        ("a.tgz", gzip.compress(tar(), mtime=0), "not text"),
        ("a.arrow", b"ARROW1\0\0\xff", "Give text or JSON lines"),
        ("a.pdf", b"%PDF-1.7\n1 0 obj", "a PDF document"),
        ("a.dat", b"a\0b\0c\0", "binary data"),
        ("a.json", json.dumps([{"text": "x"}], indent=1).encode(), "one JSON document"),
        ("a.txt", b"version https://git-lfs.example/spec/v1\n", "Git LFS pointer"),
        ("a.jsonl", LINES.encode()[:-5], "line 2 is unfinished"),
        ("a.jsonl", b'{"text": [1, 2]}\n', "list of texts"),
        ("a.parquet", parquet(body=DOCUMENTS), "one of body with --key"),
        ("a.xz", lzma.compress(LINES.encode())[:-9], "truncated"),
    ],
)
def test_a_bad_text_is_refused_and_leaves_nothing(tmp_path, name, data, words):
    Path(name).write_bytes(data)
    assert words in in_process.refusal(*TO_BYTES, name)
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_existing_token_files_are_kept():
    write_tokens("out", [[1, 2]])
    assert "exists already" in refusal(*DATA, "text", "--input", __file__, "--out", "out")
    assert open_tokens("out").tolist() == [1, 2]


def dataset_of_a_run(env):
    perjoule("run", "gpt2", "--tag", "tiny", env={**parameters(**QUICK), **env})
    return rows(max(Path().glob("*_run/*/result.csv")).read_text())[0]["Dataset"]


@pytest.mark.slow
def test_oscar_is_downloaded_prepared_and_then_used(tmp_path):
    archive = tmp_path / "hub/bigscience/misc-test-data/resolve/main/stas/oscar-1GB.jsonl.xz"
    archive.parent.mkdir(parents=True)
    for path in (archive, tmp_path / "hub/cut.xz"):
        path.write_bytes(lzma.compress(LINES.encode()))
    env, oscar = {"PERJOULE_CACHE": tmp_path / "cache"}, (*DATA, "oscar", "--tokenizer", "bytes")
    with served(tmp_path / "hub") as url:
        for name, words in (("cut.xz", "20 bytes read"), ("absent.xz", "not found")):
            assert words in perjoule(*oscar[1:], "--url", f"{url}/{name}", env=env, code=2).stderr
        assert not list(tmp_path.glob("cache/data/*"))
        perjoule(*oscar[1:], env={**env, "HF_ENDPOINT": url})
    assert open_tokens("cache/data/oscar_text_document").tolist() == BYTES
    assert "already" in perjoule(*oscar[1:], env=env).stdout
    assert dataset_of_a_run(env) == "OSCAR"


@pytest.mark.slow
def test_with_no_network_a_run_falls_back_to_bytes_and_says_so(tmp_path):
    offline = {
        "PERJOULE_CACHE": tmp_path / "cache",
        "HF_HOME": tmp_path / "hub",
        "HF_HUB_CACHE": None,
        "HF_HUB_OFFLINE": 1,
    }
    assert dataset_of_a_run(offline) == "PythonDocs-bytes"
