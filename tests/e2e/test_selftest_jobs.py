"""`perjoule run selftest`, as users type it."""

import os
import sys
from pathlib import Path

import pytest
import yaml
from conftest import tool
from support import in_process, tools
from support.cluster import private_cluster, thin_image
from support.commands import perjoule, rows
from support.selftest import printed

pytestmark = pytest.mark.slow


def with_verdict(checks, *words):
    return {name for name, (word, _) in checks.items() if word in words}


def test_two_nodes_pass_through_slurm_and_an_image_with_a_fake_gpu_for_each_rank(nvml, nvml_library):
    sensors = nvml(watts=100, busy_watts=200)
    with private_cluster(*tool("Slurm", tools.slurm)) as env:
        privileges = "APPTAINER_NO_PRIVS" if os.geteuid() == 0 else "APPTAINER_UNSQUASH"
        env = {**env, "PATH": f"{env['PATH']}:{tool('Apptainer', tools.apptainer)}", privileges: 1}
        library = str(nvml_library["LD_LIBRARY_PATH"]).partition(":")[0]
        site = {"interface": "lo", "python": sys.executable, "image": str(thin_image(Path("thin.sif").absolute(), env))}
        site.update(binds=["/usr", sys.prefix, sys.base_prefix, os.path.dirname(pytest.__path__[0]), library])
        Path("site.yaml").write_text(yaml.safe_dump({**site, "environment": {"APPTAINERENV_LD_LIBRARY_PATH": library}}))
        settings = (
            "nodes=2 gres=gpu:1 threadspertask=1 energy_methods=pynvml energy_interval=20 duration=1 workloads=gpt2"
        )
        command = ("run", "selftest", "--site", "site.yaml", "--tag", "CPU", "-p", *settings.split())
        shown = perjoule(*command, env={**sensors, **env}).stdout
    checks = printed(shown)
    assert "on n1, n2" in shown
    assert with_verdict(checks, "SKIP") - {"collector's cost", "fast path gpt2 fp8"} == {
        *(f"fast path gpt2 {code}" for code in ("compile", "cuda_graphs")),
        *(f"layout gpt2 {name}" for name in ("tensor 2 sharding 3", "pipeline 2 sharding 2", "tensor 2 pipeline 2")),
    }
    assert {"own sensor", "counter and integral", "memory gpt2", "layout gpt2 tensor 2"} < with_verdict(checks, "PASS")

    (row,) = rows(Path("selftest_run/000000/result.csv").read_text())
    assert (row["Status"], row["Nodes"], row["Failed"]) == ("ok", "2", "0")
    assert int(row["Passed"]) + int(row["Skipped"]) == len(checks)
    report = Path(row["Report"]).read_text()
    assert f"Report: {row['Report']}" in shown and printed(report) == checks
    assert "thin.sif" in report and "--tensor-parallel 2" in report
    in_process.refusal("report", "selftest_run")  # its trials are no benchmark runs


def test_the_ipu_double_passes_under_the_images_python(ipus):
    python = tool("Python 3.8 with torch 2.0", tools.python38)
    Path("site.yaml").write_text(yaml.safe_dump({"scheduler": "local", "interface": "lo", "python": str(python)}))
    command = "run selftest --site site.yaml --tag GC200 tiny -p workloads=gpt2 duration=0.1 threadspertask=1"
    done = perjoule(*command.split(), env=ipus, code=None)
    checks = printed(done.stdout)
    # The double computes on the cores that the collector and other tests use, so that cost is the machine's to decide.
    failed = with_verdict(checks, "FAIL")
    assert failed <= {"collector's cost"} and done.returncode == len(failed), done.stdout
    assert with_verdict(checks, "PASS") - {"collector's cost"} == {
        *("job", "measured energy", "run gpt2", "loss gpt2 tuned fp32", "loss gpt2 fp16"),
        *(f"layout gpt2 {name}" for name in ("pipeline 4", "2 replicas of 2", "2 instances of 2")),
    }
    assert checks["measured energy"][1].startswith("gc:ipu: 4 sensor(s) for 4 device(s)")


def test_a_job_that_cannot_start_passes_nothing_and_gives_exit_code_1():
    shown = perjoule("run", "selftest", "-p", "preprocess=no-such-command", "workloads=resnet", code=1).stdout
    checks = printed(shown)
    assert not with_verdict(checks, "PASS") and with_verdict(checks, "FAIL") == {"job"}
    assert "no-such-command" in checks["job"][1]
    assert rows(Path("selftest_run/000000/result.csv").read_text())[0]["Status"] == "failed"


@pytest.mark.parametrize(
    ("given", "said"), [("-p workloads=gtp2", "Did you mean gpt2?"), ("--each-node", "is one job")]
)
def test_bad_input_is_refused_before_a_job_starts(given, said):
    assert said in perjoule("run", "selftest", *given.split(), code=2).stderr
