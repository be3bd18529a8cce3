"""Which nodes a job's sbatch options leave it, how many cores they have, and jobs that never reached them."""

import os
import re
from pathlib import Path

import pytest
from support.commands import perjoule, rows
from support.instant_slurm import instant_slurm

from perjoule.core.errors import InputError
from perjoule.core.hostlist import expand
from perjoule.core.locations import suite_root
from perjoule.results.status import run_status
from perjoule.suite.context import decide_from
from perjoule.suite.nodes import barred_nodes
from perjoule.suite.slurm import request_of


@pytest.mark.parametrize(
    ("script", "submit", "barred"),
    [
        ("#SBATCH --exclude=n[2,4]", "", "n2 n4"),
        ("#SBATCH --exclude 'n[1-2]'  # -x n3", "", "n1 n2"),
        ("#SBATCH -xn1 --exclusive\n#SBATCH -x n2", "", "n2"),
        ("#SBATCH -x n1\nsrun -x n2", "--exclude=n3", "n3"),
        ("#SBATCH --exclude=./bad", "", "n1 n3 n4"),
        ("#SBATCH --job-name='a -x n1'", "", ""),
    ],
)
def test_excluded_nodes_however_the_option_is_written(script, submit, barred):
    Path("bad").write_text("n1  # a fan\n\nn[3-4]\n")
    assert list(barred_nodes(expand("n[1-4]"), request_of(script, ["sbatch", *submit.split()]))) == barred.split()


def test_a_missing_file_of_excluded_nodes_is_refused():
    with pytest.raises(InputError, match="cannot be read"):
        barred_nodes(["n1"], request_of("#SBATCH -x ./none", ["sbatch"]))


def test_a_variable_beats_the_script_unless_sbatch_is_not_shown_it(monkeypatch):
    monkeypatch.setenv("SBATCH_CONSTRAINT", "a")
    monkeypatch.setenv("SBATCH_PARTITION", "theirs")
    request = request_of("#SBATCH --partition=ours\n#SBATCH -C b", ["sbatch"])
    assert (request.queue, request.constraint) == ("ours", "a")


@pytest.mark.slow
def test_pairs_are_formed_from_the_nodes_that_are_not_barred():
    env = instant_slurm("slurm", [f"g{number}|batch*|idle|none" for number in range(1, 6)])
    options = "additional_job_config=#SBATCH -x g3"
    shown = perjoule("run", "probes", "--each-node", "-p", "nodes=2", options, "--dry-run", env=env).stdout
    pairs = re.findall(r"^job \d+: (\S+):", shown, re.MULTILINE)
    assert pairs == ["g[1-2]", "g[4-5]", "g[2,4]", "g[1,5]", "g[1,3]"]


NODES = """\
c1|batch*|128|2|64|UNLIMITED|(null)
a1|gpu|128|2|32|UNLIMITED|gpu:a100:4(S:0,1),nic:2
a2|gpu|48|2|24|UNLIMITED|gpu:v100:2(S:0),gpu:t4:2(S:1)
login|gpu|4|1|4|UNLIMITED|(null)
h1|big|192|2|48|UNLIMITED|gpu:8
lumi|kept|128|1|64|UNLIMITED|gpu:mi250:8
h1|capped|192|2|48|64|gpu:8
"""


@pytest.mark.parametrize(
    ("tag", "settings", "cores"),
    [
        ("CPU", {}, (128, 0)),
        ("A100", {"queue": "gpu"}, (48, 12)),
        ("A100", {"queue": "gpu", "gres": "gpu:a100:4"}, (64, 16)),
        ("A100", {"queue": "gpu", "additional_job_config": "#SBATCH -x a2"}, (64, 16)),
        ("H100", {"queue": "big"}, (48, 12)),  # four of its eight GPUs
        ("H100", {"queue": "capped"}, (16, 4)),
        ("MI250", {"queue": "kept"}, (56, 7)),
        ("H100", {"queue": "unknown"}, (8, 0)),
    ],
)
def test_the_generic_site_takes_the_cores_from_slurm(monkeypatch, tag, settings, cores):
    monkeypatch.setenv("PATH", instant_slurm("slurm", NODES.splitlines())["PATH"])
    Path("slurm/scontrol").write_text('#!/bin/sh\n[ "$3" != lumi ] || echo "CPUAlloc=0 CPUEfctv=112 CPUTot=128"\n')
    os.chmod("slurm/scontrol", 0o755)
    context = decide_from("gpt2", [tag], settings, "slurm", suite_root())
    assert (context.site.cores_per_node, context.cores_per_gpu) == cores


@pytest.mark.slow
@pytest.mark.parametrize(("options", "status"), [(["--each-node"], "untested"), ([], "failed")])
def test_a_job_that_slurm_forgot_is_run_by_a_resume(options, status):
    env = instant_slurm("slurm", ["n1|batch*|idle|none"])
    working = Path("slurm/sbatch").read_text()
    Path("slurm/sbatch").write_text('#!/bin/sh\necho "Submitted batch job 5"\n')
    shown = perjoule("run", "custom", *options, "--out", "runs", "--", "true", env=env, code=1).stdout
    assert "forgot the job" in shown and rows(Path("runs/000000/result.csv").read_text())[0]["Status"] == status
    Path("slurm/sbatch").write_text(working)
    perjoule("run", "--resume", "runs", env=env, code=1)
    assert len(Path("slurm/submitted").read_text().split()) == 1


@pytest.mark.parametrize(
    ("marker", "log"), [("exit 0", "*** JOB 9 ON g3 CANCELLED AT 10:00 DUE TO NODE FAILURE"), ("slurm NODE_FAIL", "")]
)
def test_a_node_failure_is_named(marker, log):
    status, reason = run_status([], 2, marker, log)
    assert status == "failed" and "a node failed" in reason
