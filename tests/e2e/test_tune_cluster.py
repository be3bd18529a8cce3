"""The tuner as a JUBE job and inside an allocation, on a private two-node Slurm cluster."""

import os
import shlex
import sys
from pathlib import Path

import pytest
import yaml
from conftest import tool
from support import tools
from support.cluster import private_cluster, thin_image
from support.commands import BIN, parameters, perjoule, processes_naming, read_json, refusal, rows, run, wait_for

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("cluster")]
TAGS = ("--tag", "tiny", "CPU", "synthetic")


@pytest.fixture(scope="module")
def cluster():
    with private_cluster(*tool("Slurm", tools.slurm)) as env:
        yield env


def site(**values):
    Path("site.yaml").write_text(yaml.safe_dump({"interface": "lo", "cores_per_node": 1, **values}))
    return {"PERJOULE_SITE": "site.yaml"}


def test_a_jube_job_spans_nodes_in_the_image_and_another_allocation_resumes_it(cluster, tmp_path):
    privileges = "APPTAINER_NO_PRIVS" if os.geteuid() == 0 else "APPTAINER_UNSQUASH"
    env = {**cluster, "PATH": f"{cluster['PATH']}:{tool('Apptainer', tools.apptainer)}", privileges: 1}
    image = thin_image(tmp_path / "thin image.sif", env)
    env.update(site(image=str(image), python=sys.executable, binds=["/usr", sys.prefix, sys.base_prefix]))
    work = {"sequence_length": 8, "global_batch_size": 4, "steps": 1, "warmup_steps": 0, "memory_limit": 2}
    asked = parameters(**work, nodes=2, queue="dc-ipu", algorithm="sharding", sharding_stage="1,3", max_trials=1)
    perjoule("init", "suite")
    run("jube", "run", "suite/jube/tune.yaml", *TAGS, "--outpath", tmp_path / "runs", env={**env, **asked})
    wait_for(lambda: not run("squeue", "-h", env=env).stdout, "the job to end", 300)
    run("jube", "continue", "runs", env=env)
    (row,) = rows(run("jube", "result", "-a", "runs").stdout)
    expected = {"Nodes": "2", "Trials": "1", "Finished": "no", "Verdict": "unconfirmed", "Sharding": "3"}
    assert expected.items() <= row.items() and float(row["Tokens/second"]) > 0 and row["EnergySource"]
    script = run(*shlex.split(row["Command"]), "--dry-run", env={**env, "PERJOULE_SITE": None}).stdout
    for part in ("--partition=dc-ipu", "--nodes=2", "thin image.sif", "--sharding-stage 3", "--memory-limit 2.0"):
        assert part in script

    study = tmp_path / "runs/000000/000000_benchmark/work/tuning"
    flags = "--model tiny --device cpu --max-len 8 --global-batch-size 4 --steps 1 --warmup-steps 0 --memory-limit 2"
    flags += " --algorithm sharding --sharding-stage 1 3 --rounds 0"
    by_hand = shlex.join(map(str, [BIN / "perjoule", "tune", *flags.split(), "--out", study]))
    run("sbatch", "--nodes=2", "--output=by_hand.log", "--wrap", by_hand, env=env)
    wait_for(lambda: not run("squeue", "-h", env=env).stdout, "the job to end", 300)
    log = Path("by_hand.log").read_text()
    assert log.count("(from the journal)") == 1 and "queue=batch" in log, log
    for number, stage in (("001", 3), ("002", 1)):
        result = read_json(study / "trials" / number / "result.json")
        assert (result["status"], result["spec"]["sharding_stage"]) == ("ok", stage)
        assert [device["host"] for device in result["devices"]] == ["n1", "n2"]
        assert result["provenance"]["image"] == str(image)
    assert not processes_naming(tmp_path)


def test_a_job_without_a_winner_says_so(tmp_path, jube):
    Path("site.yaml").write_text("scheduler: local\npython: /bin/false\n")
    env = {"PATH": f"{Path(jube).parent}:{os.environ['PATH']}"}
    shown = perjoule("run", "tune", *TAGS, "--site", "site.yaml", "-p", "max_trials=2", env=env, code=1).stdout
    (row,) = rows(Path("tune_run/000000/result.csv").read_text())
    assert (row["Verdict"], row["Trials"], row["Sharding"], row["Command"]) == ("none", "2", "", "")
    assert "There is no winner." in shown and "trials/002/trial.log" in shown


@pytest.mark.parametrize(("setting", "message"), [("sharding_stage=1,4", "0, 1, 2, 3"), ("algorithm=x", "auto, sh")])
def test_a_bad_request_is_refused_before_submission(tmp_path, setting, message):
    assert message in refusal(BIN / "perjoule", "run", "tune", *TAGS, "--site", "slurm", "-p", setting)
    assert not list(tmp_path.iterdir())
