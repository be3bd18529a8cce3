"""aux/combine_energy.py."""

import re
import shutil
import sys
from pathlib import Path

import pandas
import pytest
from pytest import approx
from support.commands import COMBINER, read_json, refusal, run
from support.energy import write_journal

from perjoule.energy.channel import Channel
from perjoule.energy.files import rank_files
from perjoule.energy.journal import read_journal
from perjoule.energy.recording import write_recording

COMBINE = (sys.executable, COMBINER, "--output", "out/combined_energy.csv")
CARAML = ",0\npynvml:0,{}\npynvml:1,0.25\nnodename,node01\nrank,{}\n"


def combine(*files):
    printed = run(*COMBINE, *files).stdout
    energy = read_json("out/result.json")["energy"]
    assert printed.startswith("Writing combined energy DataFrame to out/combined_energy.csv\n")
    assert float(re.search("^total_energy_wh: (.*)$", printed, re.M)[1]) == approx(energy["total_wh"])
    cells = pandas.read_csv("out/combined_energy.csv", index_col=0).drop(columns=["nodename", "rank"])
    assert cells.sum().sum() == approx(energy["total_wh"])
    for title in ("node", "device"):
        lines = re.findall(rf"^  {title} (.*): (\S+) Wh$", printed, re.M)
        assert sum(float(watt_hours) for _, watt_hours in lines) == approx(energy["total_wh"], rel=1e-5)
        assert len(dict(lines)) == len(lines)
    return energy, printed


def rank(number, world, host="n1", gpus="abcd", killed=False, kind="measured"):
    """GPUs at 360 W, whatever their number: 10 s of set-up, then 60 s steady, or 30 s if it was killed."""
    channels = [Channel(f"pynvml:{at}", f"GPU-{gpu}", "gpu", kind, tick_s=0.1) for at, gpu in enumerate(gpus)]
    samples = [[n / 2, *([360, 180 * n, 0] for _ in gpus)] for n in range(81 if killed else 141)]
    marks = [(0, "all", None), (0, "setup", None), (10, "steady", "setup"), (70, None, "steady"), (70, None, "all")]
    files = rank_files(Path("A100_power.csv"), number)
    header = {"host": host, "rank": number, "world": world, "main_window": "steady", "interval_s": 0.5}
    write_journal(files.journal, channels, samples, marks[:3] if killed else marks, **header)
    if killed:
        files.journal.write_text(files.journal.read_text() + "[40.5,[36")
    else:
        write_recording(read_journal(files.journal), files)
    return files.energy


def test_four_ranks_that_each_saw_the_node_count_each_gpu_once():
    energy, _ = combine(*(rank(number, 4) for number in range(4)))
    assert (energy["total_wh"], energy["complete"], energy["quality"]) == (approx(24), True, "good")
    assert energy["by_phase"]["setup"]["energy_wh"] == approx(4)


def test_gpus_that_are_all_number_zero_are_told_apart_by_id_and_host():
    energy, _ = combine(rank(0, 3, gpus="a"), rank(1, 3, gpus="b"), rank(2, 3, host="n2", gpus="a"))
    assert energy["by_node_wh"] == approx({"n1": 12, "n2": 6})
    assert [(s["host"], s["device"]) for s in energy["sensors"]] == [("n1", "GPU-a"), ("n1", "GPU-b"), ("n2", "GPU-a")]


def test_a_long_list_of_devices_ends_with_the_sum_of_the_rest():
    _, printed = combine(*(rank(number, 18, host=f"n{number}", gpus="ab") for number in range(18)))
    assert "  device ... 20 more, listed in result.json: 120 Wh" in printed


def test_a_killed_rank_is_recovered_from_its_samples():
    energy, printed = combine(rank(0, 2, gpus="a"), rank(1, 2, gpus="b", killed=True))
    assert (energy["total_wh"], energy["quality"], energy["complete"]) == (approx(9), "poor", False)
    assert "rank 1 did not finish" in printed
    assert "phase steady: 9 Wh (incomplete)\n" in printed and "phase setup: 2 Wh\n" in printed


@pytest.mark.parametrize("named", [[], ["A100_power.1.energy.csv"]])
def test_a_missing_rank_is_named_and_the_total_is_incomplete(named):
    energy, printed = combine(rank(0, 4, gpus="a"), rank(2, 4, gpus="c"), *named)
    assert (energy["missing_ranks"], energy["complete"]) == ([1, 3], False)
    assert "rank 1, 3" in printed and "total_energy_complete: no" in printed


def test_a_file_given_twice_or_as_a_copy_counts_once():
    first = rank(0, 1)
    Path("copy").mkdir()
    for path in Path().glob("A100*"):
        shutil.copy(path, "copy")
    assert combine(first, first, first.resolve(), *Path().glob("A100*"), "copy" / first)[0]["total_wh"] == approx(24)


def test_an_estimate_is_never_added_to_a_measurement():
    energy, _ = combine(rank(0, 2, gpus="a"), rank(1, 2, host="n2", gpus="b", kind="estimated"))
    assert (energy["total_wh"], energy["complete"], energy["source"]) == (approx(6), False, "pynvml:gpu")


def test_caramls_example_is_not_counted_four_times(test_data):
    folder = test_data / "formats/caraml"
    energy, printed = combine(*sorted(folder.glob("*.energy.csv")))
    assert 0.70 < energy["total_wh"] < 0.72
    assert "node name and column" in printed
    ours, theirs = (pandas.read_csv(path) for path in ("out/combined_energy.csv", folder / "combined_energy.csv"))
    assert list(ours.columns) == list(theirs.columns) and list(ours["rank"]) == list(theirs["rank"])
    assert 0.70 < combine(*folder.glob("A100_power.?.csv"))[0]["total_wh"] < 0.72


@pytest.mark.parametrize("kind", ["energy", "power"])
def test_jpwrs_example(test_data, kind):
    energy, _ = combine(test_data / f"formats/jpwr/{kind}.node01.24998.csv")
    assert energy["by_node_wh"] == approx({"node01": 0.10566}, rel=1e-3)


def test_jpwr_files_are_keyed_by_the_node_in_their_name_and_nested_meters_are_not_added():
    text = ",0\npynvml:0,0.283\ngh:Module Power Socket 0,{}\ngh:Grace Power Socket 0,0.2\ngh:CPU Power Socket 0,0.1\n"
    names = {"energy.0.n1.hpc.11.csv": 0.5, "energy.rank1.n1.hpc.12.csv": 0.532, "energy.2.n2.hpc.13.csv": 0.4}
    for name, value in names.items():
        Path(name).write_text(text.format(value))
    assert "--suffix-parts" in refusal(*COMBINE, *names)  # rank1.n1.hpc could be a node's name
    assert combine(*names, "--suffix-parts", 1)[0]["by_node_wh"] == approx({"n1.hpc": 0.532, "n2.hpc": 0.4})


@pytest.mark.slow
@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace(",", ";").replace("0.", "0,").encode(),
        lambda text: text.replace(",", "\t").encode("utf-16"),
        lambda text: text.upper().replace("NODE01", "node01").encode(),
        lambda text: ("Energy, run 7\n\n" + text.replace("\n", ",\n,,\n")).encode(),
    ],
)
def test_files_without_ids_keep_the_largest_however_they_were_saved(resave):
    Path("A100_power.0.energy.csv").write_text(CARAML.format(0.5, 0))
    Path("A100_power.1.energy.csv").write_bytes(resave(CARAML.format(0.75, 1)))
    assert combine(*sorted(Path().glob("A100*")))[0]["total_wh"] == 1
    assert (
        Path("out/combined_energy.csv").read_text()
        == ",nodename,rank,pynvml:0,pynvml:1\n0,node01,0,,0.25\n1,node01,1,0.75,\n"
    )


def test_a_node_name_stays_text_in_a_spreadsheet():
    Path("a.0.energy.csv").write_text(CARAML.format(1, 0).replace("node01", '"=SUM(1,2)"'))
    combine("a.0.energy.csv")
    assert pandas.read_csv("out/combined_energy.csv").nodename[0] == "'=SUM(1,2)"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("notes.csv", "name,age\nAda,36\n", "not an energy file"),
        ("x.1.energy.csv", "", "not an energy file"),
        ("x.1.energy.csv", CARAML.format("1,234.5", 1), "line 2"),
        ("x.1.energy.csv", CARAML.format("-1", 1), "negative"),
        ("x.0.energy.csv", CARAML.format(0.9, 0), "both are rank 0"),
        ("energy.1.csv", ",0\npynvml:0,1\n", "which node"),
        ("x.1.energy.csv", CARAML.format(1, 1).replace("pynvml:0", "\x1b[1mpynvml:0"), "line 2"),
        ("x.1.csv", ",timestamps,pynvml:0,nvml:1\n0,0,1,1\n1,1,1,1\n", "no known method"),
        ("energy.n.1.h5", "", "HDF5"),
        ("smi.csv", "timestamp, power.draw [W]\n0, 1\n1, 1\n", "perjoule measure"),
        ("x.1.summary.json", '{"format": "perjoule-energy-summary", "format_version": 99}', "version 99"),
        ("x.1.journal.jsonl", "{}", "not a perjoule energy-journal"),
    ],
)
def test_a_wrong_file_is_refused_by_name(name, text, words):
    Path("A100_power.0.energy.csv").write_text(CARAML.format(0.5, 0))
    Path(name).write_text(text)
    message = refusal(*COMBINE, "A100_power.0.energy.csv", name)
    assert name in message and words in message
    assert not Path("out").exists()


@pytest.mark.slow
@pytest.mark.parametrize("victim", ["A100_power.0.energy.csv", "result.json"])
def test_nothing_of_the_users_is_overwritten(victim):
    source = rank(0, 1)
    Path("result.json").write_text("{}")
    before = Path(victim).read_text()
    refusal(sys.executable, COMBINER, "--output", "table.csv" if victim == "result.json" else victim, source)
    assert Path(victim).read_text() == before


def test_files_with_and_without_ids_are_not_mixed_on_one_node():
    files = rank(0, 2), rank(1, 2)
    for ending in ("summary.json", "journal.jsonl"):
        Path(f"A100_power.1.{ending}").unlink()
    assert "has no device ids" in refusal(*COMBINE, *files)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "text", "flags"),
    [
        ("energy.n2.7.csv", ",0\npynvml:0,0.0\n", ()),
        ("journal.n2.7.jsonl", "", ()),
        ("energy.n2.7.csv", ",0\npynvml:0,1\n", ("--ranks", 3)),
    ],
)
def test_zeros_an_empty_journal_and_too_few_files_make_the_total_incomplete(name, text, flags):
    Path("energy.n1.7.csv").write_text(",0\npynvml:0,0.5\npynvml:1,0.0\n")
    Path(name).write_text(text)
    assert combine("energy.n1.7.csv", "--ranks", 1)[0]["complete"]
    assert not combine("energy.n1.7.csv", name, *flags)[0]["complete"]
