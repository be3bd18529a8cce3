"""`perjoule report`: what it finds, what it says, and where it writes."""

import copy
import json
import shutil
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from support.commands import read_json, rows, run
from support.in_process import perjoule, refusal
from support.made_runs import STEPS, edit, make_repeats, make_run

from perjoule.analysis.loading import load_runs
from perjoule.core.study_record import Study, StudyChart, Table
from perjoule.energy.channel import THROTTLED
from perjoule.report.power import read_trace
from perjoule.study.journal import Journal

RUNS = Path("runs")


def summary(*arguments):
    perjoule("report", *(arguments or [RUNS]), "--out", "summary.json")
    return read_json("summary.json")


def counts(*arguments):
    return [setting["n"] for setting in summary(*arguments)["settings"]]


def figure_text(name):
    return " ".join(text.text for text in ElementTree.parse(f"figures/{name}.svg").iterfind(".//{*}text"))


def test_a_run_counts_once_however_it_is_given():
    make_repeats(RUNS)
    shutil.copytree(RUNS, "copy")
    (RUNS / "loop").symlink_to(RUNS.resolve())
    assert counts(RUNS, RUNS, "copy", RUNS / "0", RUNS / "1/result.json") == [3]
    assert counts(RUNS / "1/result.json") == [1]
    edit(Path("copy/0/result.json"), lambda result: result["metrics"].update(energy_wh=1.0))
    assert "copy/0 is a copy of runs/0 that differs" in summary(RUNS, "copy")["skipped"][0]


def test_a_studys_trials_are_no_runs():
    make_run(RUNS / "plain")
    for name in ("done", "killed"):
        with Journal(RUNS / name, "tune-journal", {}):
            make_run(RUNS / name / "trials/0")
    Study("tune", "Tuning", ["Batch 8 wins."], [Table("Trials", ["n"], [[1]])]).write(RUNS / "done")
    found = summary()
    assert [setting["n"] for setting in found["settings"]] == [1]
    assert [study["findings"] for study in found["studies"]] == [["Batch 8 wins."]]
    assert "runs/killed is not finished" in found["skipped"][0]


@pytest.mark.parametrize(
    "content",
    [b"", b'{"format": "perjoule-res', b"[]", b"\xff\xfe\x00", b"[" * 10**5, b'{"format": "perjoule-result"}'],
)
def test_a_damaged_run_is_skipped_by_name(content):
    make_repeats(RUNS)
    (RUNS / "1/result.json").write_bytes(content)
    assert "runs/1/result.json" in perjoule("report", RUNS, "--out", "summary.json").stderr
    assert read_json("summary.json")["settings"][0]["n"] == 2
    assert "nothing to report" in refusal("report", RUNS / "1")


def places(value, path=()):
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield (*path, key)
        yield from places(inner, (*path, key))


@pytest.mark.slow
def test_no_damaged_field_stops_the_others():
    make_repeats(RUNS / "whole")
    result = read_json(RUNS / "whole/0/result.json")
    described = result["description"]["metrics"]
    for key in described.keys() - {"tokens_per_second", "tokens_per_wh", "energy_wh", "window_s", "tflops_per_device"}:
        del described[key]  # these stand for the rest
    for number, (*parents, key) in enumerate(places(result)):
        for kind, wrong in enumerate([None, "text", -1, 0, [], {"a": 1}, float("nan")]):
            damaged = inner = copy.deepcopy(result)
            damaged["phases_s"]["setup"] = number + kind / 10
            for parent in parents:
                inner = inner[parent]
            inner[key] = wrong
            (RUNS / f"{number}-{kind}").mkdir()
            (RUNS / f"{number}-{kind}/result.json").write_text(json.dumps(damaged))
    outputs = [word for kind in ("html", "csv", "md", "json") for word in ("--out", f"report.{kind}")]
    perjoule("report", RUNS, "--price", 1, *outputs)
    assert any("runs/whole/1" in setting["runs"] for setting in read_json("report.json")["settings"])
    perjoule("compare", RUNS / "whole", RUNS)


def test_cost_and_co2():
    make_run(RUNS / "0", seconds=36, watts=500)
    kwh = 1.2 * 0.005 * 1e9 / (STEPS * 32 * 1024)
    perjoule("report", RUNS, "--out", "s.csv", "--price", 0.3, "--carbon", 400, "--pue", 1.2)
    (row,) = rows(Path("s.csv").read_text())
    assert float(row["cost_per_billion_tokens"]) == pytest.approx(0.3 * kwh, rel=1e-4)
    assert float(row["co2_kg_per_billion_tokens"]) == pytest.approx(0.4 * kwh, rel=1e-4)
    assert row["cost_per_billion_tokens_low"] == ""
    assert not [name for name in summary()["settings"][0]["metrics"] if "billion" in name]


def test_scaling_is_per_device_and_within_a_setting():
    make_run(RUNS / "1", 80)
    make_run(RUNS / "4", 25, ranks=4)
    make_run(RUNS / "weak", 100, ranks=2, global_batch_size=64)
    make_run(RUNS / "unlike", 10, ranks=8, precision="fp16")
    found = {(each["setting"][0], each["kind"]): each["percent"] for each in summary()["scaling"]}
    assert found == pytest.approx({("4", "fixed global batch"): 80, ("2", "fixed batch per device"): 80})


def test_devices_to_check():
    for number, seconds in enumerate([60, 60.5, 59.5, 60.2, 70]):
        watts = [300, 305, 350 if number == 1 else 295, 300]
        make_run(RUNS / f"{number}", seconds, watts, 4, f"node{number}", state=THROTTLED * (number == 3))
    make_run(RUNS / "stages", watts=[200, 400], ranks=2, pipeline_parallel=2)
    found = [(s["host"], s["device"], s["finding"].partition(":")[0]) for s in summary()["suspects"]]
    assert sorted(found) == [
        ("node1", "GPU-node1-2", "power-hungry"),
        *(("node3", f"GPU-node3-{n}", "slowed") for n in range(4)),
        *(("node4", f"GPU-node4-{n}", "slow") for n in range(4)),
    ]


def test_the_answer_ranks_only_like_with_like():
    make_repeats(RUNS, system="H100")
    make_repeats(RUNS, (60.1, 60.5, 59.9), system="A100", watts=150)
    make_repeats(RUNS, (900, 910), system="Desktop", sensor="estimate", watts=1)
    make_repeats(RUNS, (1, 1.1), model="tiny")
    fastest, efficient, *others = summary()["answers"]
    assert fastest["text"].startswith("Fastest: 1 x H100,") and "inside the noise" in fastest["text"]
    assert efficient["text"].startswith("Most efficient: 1 x A100,") and "beyond the noise" in efficient["text"]
    assert "Cannot be judged: 1 x Desktop" in efficient["text"] and others[0]["model"].startswith("GPT-2 tiny")


def test_users_text_stays_text():
    text = "=1+$x^$ <b>|*c* [d](e) _f_ & http://g"
    make_run(RUNS / "0", system=text, name=text, host="_" + text + "\x1b")
    (RUNS / "study").mkdir()
    Study("../x", text, ["- " + text, "1. a"], [], [StudyChart(text, "x", "y", {text: [(0, 1)]})]).write(RUNS / "study")
    perjoule("report", RUNS, "--out", "s.csv", "--out", "s.md", "--figures", "figures")
    assert rows(Path("s.csv").read_text())[0]["system"] == "'" + text
    html = MarkdownIt("commonmark").enable("table").render(Path("s.md").read_text())
    escaped = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    assert f"<td>1 x {escaped}</td>" in html and f"<li>- {escaped}</li>" in html and "<p>1. a</p>" in html
    assert f"_{text}" in figure_text("power") and text in figure_text("_x")


def test_figures_name_their_hardware_and_source():
    for batch_size in (1, 2):
        make_run(RUNS / f"cpu-{batch_size}", sensor="estimate", name="EPYC", batch_size=batch_size)
        make_run(RUNS / f"gpu-{batch_size}", ranks=2, batch_size=batch_size)
    perjoule("report", RUNS, "--out", "s.md", "--figures", "figures")
    measured = figure_text("efficiency")
    assert "NVIDIA H100; energy measured for the accelerators only" in measured and "pynvml:gpu" in measured
    assert "EPYC" not in measured
    assert "EPYC; energy estimated from CPU time, not measured" in figure_text("efficiency-2")


def test_the_power_figure_leaves_out_impossible_readings():
    make_run(Path("run"))
    (journal,) = Path("run").glob("*.journal.jsonl")
    lines = journal.read_text().splitlines()
    lines[60] = json.dumps([json.loads(lines[60])[0], [65535.0, None, 0]])
    journal.write_text("\n".join(lines) + "\n")
    ((_, watts),) = read_trace(load_runs([Path("run")]).runs[0]).lines.values()
    assert 299 < max(value for value in watts if value > 0) < 301


def test_a_damaged_journal_costs_only_its_figure():
    make_run(RUNS / "0")
    (RUNS / "0/power_of.0.journal.jsonl").write_text("{")
    perjoule("report", RUNS)
    assert "power_of.0.journal.jsonl" in Path("report.html").read_text()


@pytest.mark.parametrize("name", ["r.csv", "r.json"])
def test_a_file_of_data_is_replaced_only_if_it_is_an_earlier_summary(name):
    make_run(RUNS / "0", sensor=None)
    perjoule("report", RUNS, "--out", name)
    perjoule("report", RUNS, "--out", name)
    Path(name).write_text("mine, about a perjoule report")
    assert "not from an earlier report" in refusal("report", RUNS, "--out", name)
    assert Path(name).read_text() == "mine, about a perjoule report"


@pytest.mark.parametrize(("kind", "start"), [("svg", b"<?xml"), ("png", b"\x89PNG"), ("pdf", b"%PDF")])
def test_a_page_and_a_chart_replace_an_older_file(kind, start):
    make_run(RUNS / "0")
    for path in (Path("r.md"), Path(f"power.{kind}")):
        path.write_text("old")
    perjoule("report", RUNS, "--out", "r.md", "--figures", ".", "--figure-format", kind)
    assert "GPT-2" in Path("r.md").read_text() and Path(f"power.{kind}").read_bytes().startswith(start)


def test_out_never_replaces_an_input_or_a_runs_file():
    make_run(RUNS / "0")
    Path("table.md").write_text("| System | Devices | Tokens/second |")
    Path("link.md").symlink_to(RUNS / "0/rank.0.json")
    before = {path: path.read_bytes() for path in (Path("table.md"), *(RUNS / "0").iterdir())}
    assert "also an input" in refusal("report", "--label", "A", "table.md", "--out", Path.cwd() / "table.md")
    for path in (Path("link.md"), *before):
        refusal("report", RUNS, "table.md", "--out", path)
    assert {path: path.read_bytes() for path in before} == before


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (["--out", "report.pdf"], ".html"),
        (["--out", "runs/result.json"], "another name"),
        (["--out", "runs/0/rank.0.json"], "not from an earlier report"),
        (["--pue", "0.9"], "from 1"),
        (["--price", "nan"], "--price"),
        (["--carbon", "-1"], "grams"),
        (["--figure-format", "png"], "--figures"),
        (["runs/0/combined_energy.csv"], "folder that holds the runs"),
    ],
)
def test_bad_input(flags, named):
    make_run(RUNS / "0")
    assert named in refusal("report", RUNS, *flags)
    assert not Path("report.html").exists()


@pytest.mark.parametrize("command", ["report", "compare"])
def test_help_needs_no_heavy_library(command):
    code = "from perjoule.cli.main import main; main()"
    imported = run(sys.executable, "-X", "importtime", "-c", code, command, "--help").stderr
    names = {line.rpartition("|")[2].strip() for line in imported.splitlines()}
    assert "perjoule.analysis.loading" in names and not names & {"torch", "pandas", "scipy", "matplotlib"}
