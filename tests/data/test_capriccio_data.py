"""perjoule data capriccio."""

import csv
import datetime
import io
import json
import random
import zipfile
from pathlib import Path

import pytest
from support.in_process import perjoule, refusal
from support.server import served

from perjoule.core.errors import InputError
from perjoule.data.examples import read_examples
from perjoule.data.sentiment140 import read_tweets

HEADER = ["target", "ids", "date", "flag", "user", "text"]
TEXTS = ['so, "tired"; again ', "caf\xe9 au lait \x85 mm", "mojibake \xc3\xa9 here", "=1+1 is\ttwo", "two\nlines of it"]


def tweets(days=12, per_day=10, first=datetime.datetime(2009, 4, 29)):
    """Two days lie before May, and the sixth has no tweets. Sorted by label, as the original is."""
    draw = random.Random(1)
    moments = [
        first + datetime.timedelta(day, draw.randrange(9)) for day in range(days) if day != 5 for _ in range(per_day)
    ]
    rows = [
        [
            draw.choice("04"),
            str(1000 + n),
            f"{moment:%a %b %d %H:%M:%S PDT %Y}",
            "NO_QUERY",
            "someone",
            f"{TEXTS[n % 5]}{n}",
        ]
        for n, moment in enumerate(moments)
    ]
    return sorted(rows)


def saved(rows, encoding="latin-1", **style):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **style}).writerows(rows)
    return text.getvalue().encode(encoding)


def slices(data, out="out", window=40):
    Path(f"{out}.csv").write_bytes(data)
    said = perjoule("data", "capriccio", "--input", f"{out}.csv", "--out", out, "--window", window).stdout
    return {path.name: path.read_bytes() for path in Path(out).iterdir()}, said


def test_each_day_from_may_begins_a_window_while_one_is_full():
    files, said = slices(saved([*tweets(), ["2", "1", "Fri May 01 10:00:00 PDT 2009", "q", "u", "so so"]]))
    assert "dropped 1 neutral" in said and "7 slices" in said and "6 of them differ" in said
    assert len(files) == 14 and files["4_train.json"] == files["5_train.json"]
    train, held_out = ([json.loads(line) for line in files[f"2_{part}.json"].splitlines()] for part in ("train", "val"))
    days = {datetime.datetime.fromtimestamp(row["date"] / 1000, datetime.timezone.utc).day for row in train + held_out}
    assert (len(train), len(held_out), days) == (34, 6, {2, 3, 5, 6})
    assert {row["label"] for row in train} == {0, 4} and [r["date"] for r in train] != sorted(r["date"] for r in train)
    texts = "".join(row["text"] for row in train + held_out)
    assert all(
        text in texts for text in ("caf\xe9 au lait \u2026", "mojibake \xe9 here", 'so, "tired"; again', "two\nl")
    )


def iso(row):
    return [*row[:2], str(datetime.datetime.strptime(row[2], "%a %b %d %H:%M:%S PDT %Y")), *row[3:]]


def zipped(data):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as files:
        files.writestr("testdata.manual.csv", data[:200])
        files.writestr("training.csv", data)
    return archive.getvalue()


@pytest.mark.parametrize(
    "data",
    [
        saved([HEADER, *tweets()], "utf-8-sig", delimiter=";", lineterminator="\r\n"),
        saved([["Sentiment140"], [], [n.upper() for n in HEADER], *tweets(), [], [""] * 6], "utf-16", delimiter="\t"),
        saved([["", *HEADER], *([n, *iso(row)] for n, row in enumerate(tweets()))], "utf-8"),
        saved([["Tweet", "Date", "Label"], *([row[5], row[2], row[0].replace("4", "1")] for row in tweets()[::-1])]),
        saved([[n, *row] for n, row in enumerate(tweets())]),
        zipped(saved(tweets())),
    ],
)
def test_a_copy_that_was_saved_again_gives_the_same_slices(data):
    assert slices(data)[0] == slices(saved(tweets(), quoting=csv.QUOTE_ALL), "original")[0]


@pytest.mark.parametrize("text", ["caf\xe9", "caf\xc3\xa9", "wait\x85 \x93so\x94", "\xe2\x99\xa5 you", "\xa35"])
def test_a_text_is_the_same_in_either_encoding(tmp_path_factory, text):
    path, found = tmp_path_factory.getbasetemp() / "one.csv", []
    for encoding in ("latin-1", "utf-8"):
        path.write_bytes(saved([["4", "17", "Fri May 01 10:00:00 PDT 2009", "q", "u", f"a b {text}"]], encoding))
        found.append(list(read_tweets(path, lambda *_: None)))
    assert found[0] == found[1] and found[0][0].seconds == 1241172000


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (saved([row[1:] for row in tweets()]), "one column `polarity`"),
        (saved([[*row[:4], row[5]] for row in tweets()]), "Add a header"),
        (saved([row for row in tweets() if row[0] == "0"]), "both negative and positive"),
        (saved([[*row[:5], ""] for row in tweets()]), "no tweets in cell 6"),
        (saved(tweets(days=3, per_day=100)), "too few days"),
        (saved(tweets(per_day=8)), "Use --window 27"),
        (saved([*tweets(), ["4", "1", "yesterday", "q", "u", "a b"]]), "line 133"),
        (saved([*tweets(), ["1", *tweets()[0][1:]]]), "label 1 beside"),
        (zipped(saved(tweets()))[:-40], "damaged"),
        (b"\x1f\x8b\x08", "save the table as CSV"),
        (saved(tweets(), quoting=csv.QUOTE_ALL) + b'"4","1","Fri May 01 10:00:00 PDT 2009","q","u","a b', "truncated"),
        (b"", "no column of dates"),
    ],
)
def test_a_file_that_cannot_give_slices_is_refused(data, words):
    Path("in.csv").write_bytes(data)
    done = perjoule("data", "capriccio", "--input", "in.csv", "--out", "out", "--window", 70, code=2)
    assert words in done.stderr.splitlines()[-1] and not Path("out").exists()


def test_it_downloads_the_zip_and_never_overwrites_slices(tmp_path, monkeypatch):
    (tmp_path / "all.zip").write_bytes(zipped(saved(tweets())))
    monkeypatch.setenv("PERJOULE_CACHE", str(tmp_path / "c"))
    command = ("data", "capriccio", "--window", 40, "--url")
    with served(tmp_path) as url:
        assert "cannot download" in refusal(*command, f"{url}/none.zip")
        assert "7 slices" in perjoule(*command, f"{url}/all.zip").stdout
        assert "holds slices already" in refusal(*command, f"{url}/all.zip")
    assert [path.name for path in (tmp_path / "c/data").iterdir()] == ["capriccio"]


@pytest.mark.slow
def test_the_real_sample_gives_38_slices_however_it_is_saved(test_data):
    original = (test_data / "sentiment140/sample_20k.csv").read_bytes()
    files, said = slices(original, window=6250)
    assert "38 slices" in said and "29 of them differ" in said
    shares = [files[f"{n}_train.json"].count(b'"label":4}') / 5312 for n in (1, 38)]
    assert shares == pytest.approx([0.62, 0.30], abs=0.015)
    rows = [HEADER, *csv.reader(io.StringIO(original.decode("latin-1"), newline=""))]
    assert slices(saved(rows, "utf-8-sig", delimiter=";", lineterminator="\r\n"), "again", 6250)[0] == files


def test_the_other_real_files(test_data):
    folder = test_data / "sentiment140"
    assert "dropped 139 neutral" in slices((folder / "with_neutral_498.csv").read_bytes(), "a", 100)[1]
    assert "Read 4000 tweets" in slices((folder / "kaggle_header_4k.csv").read_bytes(), "b", 1250)[1]
    message = refusal("data", "capriccio", "--input", folder / "no_label_column.csv", "--out", "c")
    assert "no_label_column.csv does not have Sentiment140's six columns" in message


def test_labelled_rows_as_people_write_them():
    Path("rows.jsonl").write_bytes('{"Text": "a", "Label": 4.0}\r\n\r\n{"label": "4", "text": "b"}'.encode("utf-8-sig"))
    assert read_examples(Path("rows.jsonl")) == (["a", "b"], ["4", "4"])
    for line in ('{"text": "a"}', '{"text": "a", "label": 0.5}', '{"text": null, "label": 1}', "text,label", "[1]"):
        Path("rows.jsonl").write_text(f'{{"text": "a", "label": 1}}\n{line}\n')
        with pytest.raises(InputError, match="line 2"):
            read_examples(Path("rows.jsonl"))
    Path("rows.jsonl").write_bytes(b"PAR1\x15\x04\xec")
    with pytest.raises(InputError, match="not UTF-8 text"):
        read_examples(Path("rows.jsonl"))
