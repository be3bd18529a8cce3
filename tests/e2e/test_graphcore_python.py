"""Whole jobs on Graphcore's Python 3.8, which has only the image's packages. An import inside a function shows here."""

import sys
from pathlib import Path

import pytest
import yaml
from conftest import tool
from support import tools
from support.commands import perjoule, read_json, rows, run

from perjoule.core.code import code_digest
from perjoule.workloads import WORKLOADS, find

pytestmark = pytest.mark.slow

JOBS = {
    "gpt2": "gpt2-ipu --tag GC200 tiny synthetic -p sequence_length=8 gas=9 device_iter=1 steps=3 warmup_steps=1",
    "capriccio": "capriccio --tag GC200 tiny synthetic -p synthetic_rows=200 slice_number=9 batch_size=2 epochs=1",
}
TRACKS_TWICE = """from perjoule import track
for work in (3, 5):
    with track("m", warmup_steps=1, out="run") as run:
        run.step(work)
        run.step(work)
    print(run.folder.name, run.summary["status"], run.summary["window_samples"])
"""


@pytest.fixture(scope="module")
def python():
    found = tool("Python 3.8 with torch 2.0", tools.python38)
    assert run(found, "-c", "import psutil", code=1).stderr.endswith("No module named 'psutil'\n")
    return found


def run_job(python, words, env):
    """Returns the result of a run's only job, which must have ended well."""
    Path("site.yaml").write_text(yaml.safe_dump({"scheduler": "local", "interface": "lo", "python": str(python)}))
    perjoule("run", "--site", "site.yaml", "--out", "runs", *words, env=env)
    assert [row["Status"] for row in rows(Path("runs/000000/result.csv").read_text())] == ["ok"]
    result = read_json("runs/000000/000000_benchmark/work/result.json")
    assert result["provenance"]["versions"]["python"].startswith("3.8.")
    assert result["provenance"]["code_digest"] == code_digest()
    return result


@pytest.mark.parametrize("name", [name for name in WORKLOADS if "ipu" in find(name).platforms])
def test_a_whole_job_of_each_ipu_workload(python, ipus, name):
    result = run_job(python, JOBS[name].split(), ipus)
    assert result["energy"]["source"] == "gc:ipu" and result["metrics"]["energy_wh"] > 0


def test_a_job_of_a_users_program(python):
    Path("program.py").write_text(TRACKS_TWICE.replace("(3, 5)", "(3,)"))
    result = run_job(python, ["custom", "--tag", "CPU", "--", python, "program.py"], {})
    assert result["metrics"]["window_samples"] == 3


def test_track_measures_every_run_of_a_program_and_of_its_restart(python):
    Path("program.py").write_text(TRACKS_TWICE)
    env = {"PYTHONPATH": Path(sys.modules["perjoule"].__file__).parents[1]}
    said = [run(python, "program.py", env=env).stdout.splitlines() for _ in range(2)]
    assert said == [["run ok 3", "run-2 ok 5"], ["run-3 ok 3", "run-4 ok 5"]]
