"""The scripts under plain JUBE, in both versions, with no Slurm."""

import re
import shutil
from pathlib import Path

import pytest
import yaml
from pytest import approx
from support.commands import QUICK, ROOT, parameters, read_json, rows, run

from perjoule.core.locations import SUITE_FOLDERS
from perjoule.data.tokens import write_tokens

IPU, NVIDIA = "llm_benchmark_ipu", "llm_benchmark_nvidia"
COLUMNS = (
    "JobID,System,Version,Queue,JobTime,Model,ModelSize,Dataset,Nodes,Devices,DataParallel,IPU/replica,"
    "GlobalBatchSize,Time/Iteration(s),Tokens/second,EnergyFile,Status,SequenceLength,Samples/second,"
    "TFLOPs/Device,MFU(%),Loss,Energy(Wh),Power/Device(W),Tokens/Wh,EnergySource,EnergyQuality,PowerLimit(W),"
    "Precision,ThroughputQuality,Hosts,Date,NodeEnergy(Wh)"
)
FIGURES = ("Time/Iteration(s)", "Tokens/second", "Samples/second", "Loss", "Energy(Wh)", "Tokens/Wh", "EnergySource")


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    """A copy with an awkward name. The tests start in its jube/."""
    folder = tmp_path / "it's my checkout, v2"
    for name in (*SUITE_FOLDERS, "src"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("*_run", "__pycache__"))
    monkeypatch.chdir(folder / "jube")
    return folder


def table(jube, script, *tags, env=None):
    run(jube, "run", f"{script}.yaml", *(["--tag", *tags] if tags else []), env=env)
    run(jube, "continue", f"{script}_run")
    assert run(jube, "status", f"{script}_run").stdout.strip() == "FINISHED"
    return run(jube, "result", "-a", f"{script}_run").stdout


@pytest.mark.slow
def test_a_sweep_gives_the_documented_table(jube, checkout):
    text = table(jube, IPU, "tiny", "synthetic", env=parameters(gas="2,3", sequence_length=16, steps=4))
    assert text.splitlines()[0] == COLUMNS
    assert [row["GlobalBatchSize"] for row in rows(text)] == ["8", "12"]
    for row in rows(text):
        assert [row[name] for name in ("System", "Devices", "IPU/replica", "MFU(%)", "Status")] == [
            "CPU",
            "1",
            "",
            "",
            "ok",
        ]
        tokens = int(row["GlobalBatchSize"]) * int(row["SequenceLength"])
        assert float(row["Tokens/second"]) == approx(tokens / float(row["Time/Iteration(s)"]), rel=1e-5)
        assert float(row["Tokens/Wh"]) == approx(4 * tokens / float(row["Energy(Wh)"]), rel=1e-5)
        assert Path(row["EnergyFile"]).read_text().startswith(",nodename,rank,")
        assert "rehearsal" in Path(row["EnergyFile"]).with_name("job.out").read_text()


@pytest.mark.slow
def test_with_no_tags_the_real_model_rehearses(checkout):
    # Nothing but Python is on PATH beside the system's tools, and Slurm's commands answer nothing there.
    tools = checkout / "tools"
    tools.mkdir()
    for name in ("bash", "sh", "env", "date", "mv", "xargs", "sleep", "dirname", "kill", "python3"):
        (tools / name).write_text(f'#!/bin/sh\nexec {shutil.which(name)} "$@"\n')
        (tools / name).chmod(0o755)
    (row,) = rows(table(shutil.which("jube"), IPU, env={"PERJOULE_SITE": None, "PATH": tools, "PERJOULE_STEPS": 1}))
    assert [row[name] for name in ("Status", "System", "ModelSize", "SequenceLength")] == ["ok", "CPU", "117M", "64"]
    assert row["Dataset"].startswith("PythonDocs") and 8 < float(row["Loss"]) < 11


@pytest.mark.slow
def test_failed_runs_get_rows_with_blank_figures(jube, checkout):
    text = table(jube, NVIDIA, "tiny", "synthetic", env=parameters(**QUICK, learning_rate="1e30,0.001"))
    assert text.splitlines()[0] == COLUMNS.replace("IPU/replica", "TensorParallel,PipelineParallel,Sharding")
    failed, fine = rows(text)
    assert (failed["Status"], failed["ModelSize"], fine["Status"]) == ("diverged", "tiny", "ok")
    assert not any(failed[name] for name in FIGURES) and all(fine[name] for name in FIGURES)


@pytest.mark.slow
def test_users_text_stays_text(jube, checkout):
    nasty = "=1, \"a\" 'b' $nodes $$ $ $(touch pwned) `touch pwned` #COMMAND# <x> & é"
    write_tokens(checkout / "my $HOME data;x", [range(100)])
    env = parameters(**QUICK, system_version=nasty, datadir="../my $HOME data;x")
    (row,) = rows(table(jube, NVIDIA, "tiny", env=env))
    assert (row["Status"], row["Version"], row["Dataset"]) == ("ok", f"'{nasty}", "my $HOME data;x")
    assert not list(checkout.parent.rglob("pwned"))


@pytest.mark.slow
def test_an_edited_script_and_a_centres_platform_xml(jube, checkout, tmp_path):
    benchmark = checkout / "benchmarks/gpt2/nvidia.yaml"
    benchmark.write_text(benchmark.read_text() + '    - {name: seed, tag: mine, _: "1,2"}\n')
    (tmp_path / "platform.xml").write_text('<jube><parameterset name="systemParameter"/></jube>')
    env = {**parameters(**QUICK), "JUBE_INCLUDE_PATH": tmp_path}
    run(jube, "run", checkout / f"jube/{NVIDIA}.yaml", "--tag", "tiny", "synthetic", "mine", env=env, cwd=tmp_path)
    results = sorted(checkout.glob("jube/*_run/*/*_benchmark/work/result.json"))
    assert [(read_json(path)["status"], read_json(path)["spec"]["seed"]) for path in results] == [("ok", 1), ("ok", 2)]


@pytest.mark.slow
def test_a_moved_run_still_gives_its_table(jube, checkout, tmp_path):
    before = table(jube, NVIDIA, "tiny", "synthetic", env=parameters(**QUICK))
    shutil.move(f"{NVIDIA}_run", tmp_path / "moved")
    shutil.rmtree(checkout / "src")
    assert run(jube, "result", "-a", tmp_path / "moved").stdout == before


@pytest.mark.slow
@pytest.mark.parametrize(
    ("tags", "settings", "words"),
    [
        (["tinny"], {}, "Did you mean tiny?"),
        (["tiny"], {"gas": "2,__import__('os').abort()"}, "whole number"),
        (["tiny"], {"gas": "9", "layers_per_ipu": "0 4 4 4,0 4 4 5"}, "adds up to 13"),  # the second job's
    ],
)
def test_bad_input_stops_plain_jube_before_any_job(jube, checkout, tags, settings, words):
    done = run(jube, "run", f"{IPU}.yaml", "--tag", *tags, "synthetic", env=parameters(**settings), code=2)
    assert words in done.stderr and done.stderr.count("\n") == 1
    assert not Path(f"{IPU}_run").exists()


# JUBE ignores a key or a column that it does not know.
KEYS = {
    "script": "name outpath comment selection parameterset step patternset analyser result",
    "selection": "tag",
    "parameterset": "name init_with parameter",
    "parameter": "name mode separator type tag _",
    "step": "name tag use depend do",
    "do": "active done_file _",
    "patternset": "name pattern",
    "pattern": "name _",
    "analyser": "name tag use analyse",
    "analyse": "step file",
    "result": "tag use table",
    "table": "name style sort column",
    "column": "title tag _",
}


def nodes(kind, value):
    for node in value if isinstance(value, list) else [value]:
        if isinstance(node, dict):
            yield kind, node
            for key, child in node.items():
                yield from nodes(key, child)


def test_the_scripts_have_no_misspelt_key_name_or_column():
    paths = [
        *ROOT.glob("jube/*.yaml"),
        *ROOT.glob("jube/shared/*"),
        *ROOT.glob("benchmarks/*/*.yaml"),
        ROOT / "platform/system.yaml",
    ]
    found = [pair for path in paths for pair in nodes("script", yaml.load(path.read_text(), yaml.BaseLoader))]
    assert [(kind, key) for kind, node in found for key in node if key not in KEYS[kind].split()] == []

    def each(kind, key):
        return [node[key] for other, node in found if other == kind and key in node]

    assert set(each("column", "_")) == set(each("pattern", "name")) != set()  # tables share patterns
    assert set(each("table", "sort")) == {"jube_wp_id_benchmark"} and set(each("parameter", "mode")) == {"python"}
    known = {*each("parameter", "name"), "jube_benchmark_home", "jube_benchmark_rundir", "jube_wp_id"}
    assert set(re.findall(r"\$(\w+)", " ".join(each("parameter", "_") + each("do", "_")))) <= known
    asked = [
        (node["name"], re.findall(r"\$suite\.\w+\('(\w+)'", node["_"])) for kind, node in found if kind == "parameter"
    ]
    assert {(name, names[0]) for name, names in asked if names and names[0] != name} == {
        ("brief", "model_name_or_path"),
        ("asked_batch", "global_batch_size"),
        ("own_text", "train_file"),
    }
