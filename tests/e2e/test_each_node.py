"""--each-node and the probes for real, on a private two-node cluster."""

import re
import shlex
from pathlib import Path
from types import SimpleNamespace

import pytest
from conftest import tool
from pytest import approx
from support import in_process, tools
from support.cluster import cancel_all, private_cluster
from support.commands import BIN, ROOT, parameters, perjoule, read_json, refusal, rows, run, wait_for
from support.forking_python import served
from support.instant_slurm import instant_slurm

from perjoule.analysis.contract import check_names, read_contract
from perjoule.core.errors import InputError
from perjoule.core.hostlist import expand
from perjoule.study.tuner import job as tuning_job
from perjoule.suite import each_node
from perjoule.suite.nodes import barred_nodes, read_cluster
from perjoule.suite.slurm import request_of

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("each-node")]
TINY = ("run", "probes", "--tag", "tiny", "--out", "runs")


@pytest.fixture(scope="module")
def cluster():
    with private_cluster(*tool("Slurm", tools.slurm)) as env:
        yield env


@pytest.fixture
def slurm(cluster):
    Path("site.yaml").write_text("system: CPU\ninterface: lo\ncores_per_node: 1\n")
    yield {**cluster, "PERJOULE_SITE": Path("site.yaml").absolute()}
    cancel_all(cluster)
    run("scontrol", "update", "nodename=n[1-2]", "state=resume", env=cluster, code=None)


def test_the_probes_give_a_row_and_each_devices_figures_through_plain_jube(slurm):
    in_process.perjoule("init", "suite")
    env = {**slurm, **parameters(nodes=2, taskspernode=2, buffer_mib=1)}
    run("jube", "run", "suite/jube/probes.yaml", "--tag", "tiny", env=env)
    work = Path("suite/jube/probes_run/000000/000000_benchmark/work")
    wait_for((work / "ready").exists, "the job")
    run("jube", "continue", "suite/jube/probes_run", env=env)
    (row,) = rows(run("jube", "result", "-a", "suite/jube/probes_run", env=env).stdout)
    result = read_json(work / "result.json")
    assert (row["Status"], row["Hosts"], row["Date"]) == ("ok", "n[1-2]", result["started"]), result["reason"]
    blank = [column for column in row if not row[column]]
    assert blank == ["Version", "PowerLimit(W)", "HostToDevice(GB/s)", "NodeEnergy(Wh)"]

    devices, figures = result["device_metrics"], result["metrics"]
    assert [(d["host"], d["rank"], d["device"]) for d in devices] == [
        (f"n{rank // 2 + 1}", rank, f"CPU {rank % 2}") for rank in range(4)
    ]
    for key in ("matmul_tflops", "memory_gb_per_s", "allreduce_intra_node_gb_per_s"):
        assert figures[key] == min(device["metrics"][key] for device in devices) > 0
    for key in ("idle_power_w", "power_per_device_w"):
        assert figures[key] == approx(sum(device["metrics"][key] for device in devices) / 4, rel=0.5, abs=0.1)
    counts = [read_json(work / f"rank.{rank}.json")["figures"]["window_products"] for rank in range(4)]
    assert figures["products_per_second"] == approx(sum(counts) / figures["window_s"])


def table(out="runs"):
    return rows(Path(out, "000000/result.csv").read_text())


def test_a_node_that_stays_busy_is_untested_and_its_job_is_cancelled(slurm):
    run("sbatch", "--nodelist=n1", "--job-name=theirs", "--wrap=sleep 600", env=slurm)
    wait_for(lambda: run("squeue", "-h", "-t", "running", env=slurm).stdout, "the other job")
    shown = perjoule(*TINY, "--each-node", "n[1,9]", "--wait", "0.001", env=slurm, code=1).stdout
    assert [(row["Hosts"], row["Status"]) for row in table()] == [("n1", "untested"), ("n9", "untested")]
    assert "n1 was not reached in 0.001 minutes" in shown and "n9 is not in the queue batch" in shown
    assert "Untested: n[1,9]" in shown and all(row["Date"] for row in table())
    assert run("squeue", "-h", "-o", "%j", env=slurm).stdout == "theirs\n"


def test_pairs_run_twice_around_a_node_that_is_down():
    states = {"a1": "idle", "a2": "down*", "a3": "idle~", "a4": "allocated"}
    listed = [f"{host}|gpu*|{state}|Not responding" for host, state in states.items()]
    env = instant_slurm("slurm", [*listed, "login|cpu|idle|none"])
    shown = perjoule(*TINY, "--each-node", "-p", "nodes=2", env=env, code=1).stdout
    results = [read_json(path) for path in sorted(Path("runs/000000").glob("*_benchmark/work/result.json"))]
    assert [(result["hosts"], result["labels"]["round"], result["status"]) for result in results] == [
        (["a1", "a3"], 1, "failed"),
        (["a4", "a1"], 1, "failed"),
        (["a3", "a4"], 2, "failed"),
        (["a2"], 1, "untested"),
    ]
    assert [row["Hosts"] for row in table()] == ["a[1,3]", "a[1,4]", "a[3-4]", "a2"]
    assert [row["JobID"] for row in table()] == [*Path("slurm/submitted").read_text().split(), ""]
    assert "untested: a2 is down (Not responding)" in shown and "3 of 4 nodes ran" in shown


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("probes --each-node n1 -p nodes=2", "the job takes 2 nodes, and n1 has 1"),
        ("probes --each-node --site local", "needs Slurm"),
    ],
)
def test_what_cannot_run_on_each_node_is_refused(slurm, arguments, words):
    assert words in refusal(BIN / "perjoule", "run", *arguments.split(), env=slurm)
    assert not list(Path().glob("*_run"))


def test_wrong_nodes_a_wrong_queue_and_the_tuner_are_refused(cluster, monkeypatch):
    """In this process, since the test above shows that such a refusal reaches the user."""
    for name, value in cluster.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(InputError, match=re.escape("none of m[1-4] is in the queue batch, which has n[1-2]")):
        each_node.checked_hosts(expand("m[1-4]"), ["batch"], read_cluster())
    with pytest.raises(InputError, match="Did you mean batch"):
        each_node.checked_hosts(None, ["btch"], read_cluster())
    with pytest.raises(InputError, match="not the tuner"):
        tuning_job.plan(Path(), SimpleNamespace(each_node="ALL"))


# While the marker exists, every product on n2 takes 30 ms longer, which is over 100 times as long.
_FAULTY_START = """
import os, runpy, sys, time
if os.environ["SLURMD_NODENAME"] == "n2" and os.path.exists({marker!r}):
    import torch
    multiply = torch.mm
    torch.mm = lambda *matrices, **options: time.sleep(0.03) or multiply(*matrices, **options)
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""
# n2 cannot reach 0.00014 TFLOP/s, and any core does a hundred times that. A window of one step has no stall.
_CPU_CONTRACT = "nodes: n[1-2]\nchecks:\n  - {benchmark: probes, metric: matmul_tflops, at_least: 0.00015}\n"
_SHRUNK = {
    "probes": "--tag tiny -p steps=1 matrix_size=128 buffer_mib=1",
    "gpt2": "--tag synthetic -p steps=1 warmup_steps=0 sequence_length=8 gas=1 batch_size=1",
}


@pytest.fixture
def faulty(slurm):
    """The marker."""
    marker, site = Path("faulty").absolute(), slurm["PERJOULE_SITE"]
    with served(_FAULTY_START.format(marker=str(marker))) as python:
        site.write_text(site.read_text() + f"python: {python}\n")
        yield marker


def test_the_how_to_leads_from_a_drained_and_a_slow_node_to_a_signed_page(slurm, faulty):
    page = (ROOT / "docs/how-to/accept-and-watch.md").read_text()
    page = page.partition("\n## Accept a machine\n")[2].partition("\n## ")[0]
    Path("contract.yaml").write_text("".join(re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)))
    check_names(read_contract(Path("contract.yaml")), [])
    for theirs, ours in {"n[001-512]": "n[1-2]", "n017": "n2", "800M": "tiny"}.items():
        page = page.replace(theirs, ours)
    commands = iter(re.findall(r"^perjoule (.+)", page, re.MULTILINE))

    def next_command(code):
        words = shlex.split(next(commands))
        if words[0] != "run":
            return in_process.perjoule(*words, code=code).stdout
        return perjoule(*words, *_SHRUNK.get(words[1], "").split(), env=slurm, code=code).stdout

    def probed():
        return [(row["Hosts"], row["Status"], row["JobID"]) for row in table("acceptance/probes")]

    Path("contract.yaml").write_text(_CPU_CONTRACT)
    faulty.touch()

    run("scontrol", "update", "nodename=n2", "state=drain", "reason=loose cable", env=slurm)
    assert "Untested: n2" in next_command(1)
    first = probed()
    assert [row[:2] for row in first] == [("n1", "ok"), ("n2", "untested")]
    assert "untested: n2 is drained (loose cable)" in next_command(1)

    run("scontrol", "update", "nodename=n2", "state=resume", env=slurm)
    assert "2 of 2 nodes ran" in next_command(0)
    assert probed()[0] == first[0] and probed()[1][:2] == ("n2", "ok")
    verdict = next_command(1)
    assert "n2 CPU 0" in verdict and "Failing nodes: n2\n" in verdict and "untested" not in verdict

    faulty.unlink()
    for _ in range(6):
        next_command(0)
    assert next(commands, None) is None
    assert [row["Hosts"] for row in table("acceptance/pairs") + table("acceptance/training")] == ["n[1-2]", "n1", "n2"]
    assert "matmul_tflops at least" in Path("acceptance.xml").read_text()
    signed = Path("acceptance.html").read_text()
    assert '"verdict good">passed<' in signed and "at least 0.00015 TFLOP/s" in signed and "of 2 devices" in signed


@pytest.mark.parametrize("constraint", ["a&b", "a,c", "c|a&b", "a&b|c", "c|(a&b)", "[a|c]", "a&c|b"])
def test_a_constraint_is_read_as_slurm_reads_it(slurm, monkeypatch, constraint):
    for name in ("PATH", "SLURM_CONF"):
        monkeypatch.setenv(name, slurm[name])
    trial = ("sbatch", "--test-only", "--wrap=true", "-C", constraint, "-w")
    refused = [node for node in ("n1", "n2") if run(*trial, node, code=None).returncode]
    assert list(barred_nodes(["n1", "n2"], request_of(f"#SBATCH -C '{constraint}'", ["sbatch"]))) == refused


def test_a_barred_node_is_untested_and_never_submitted(slurm):
    Path("site.yaml").write_text("system: CPU\ncores_per_node: 1\nsbatch_options: [--constraint=c]\n")
    shown = perjoule(*TINY, "--each-node", env=slurm, code=1).stdout
    assert [(row["Hosts"], row["Status"]) for row in table()] == [("n2", "ok"), ("n1", "untested")]
    assert "n1 is barred by --constraint=c" in shown


def test_the_generic_site_gives_each_gpu_its_share_of_the_cores(slurm):
    arguments = ("run", "probes", "--tag", "H100", "--site", "slurm", "-p", "gpus_per_node=1", "--dry-run")
    assert "#SBATCH --cpus-per-task=16\n" in perjoule(*arguments, env=slurm).stdout
