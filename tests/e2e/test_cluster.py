"""JUBE, sbatch, srun and Apptainer for real, on a private two-node cluster."""

import json
import os
import re
import shlex
import shutil
import signal
import sys
from pathlib import Path

import pytest
import yaml
from conftest import tool
from pytest import approx
from support import in_process, tools
from support.cluster import cancel_all, private_cluster, thin_image
from support.commands import (
    BIN,
    QUICK,
    ROOT,
    parameters,
    perjoule,
    processes_naming,
    read_json,
    rows,
    run,
    start,
    wait_for,
)

from perjoule.suite.jube_files import work_folder

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("cluster")]
TINY = ("--tag", "tiny", "CPU", "synthetic")
ENDLESS = {**QUICK, "steps": 10**6}


@pytest.fixture(scope="module")
def cluster():
    with private_cluster(*tool("Slurm", tools.slurm)) as env:
        yield env


@pytest.fixture
def slurm(cluster):
    """No site is named: finding Slurm is part of the test."""
    yield {**cluster, "PERJOULE_SITE": None, "PERJOULE_THREADSPERTASK": 1, "GLOO_SOCKET_IFNAME": "lo"}
    cancel_all(cluster)


@pytest.fixture
def containers(slurm):
    # Root in a virtual machine may lack a capability that Apptainer asks for, and others may lack /dev/fuse.
    privileges = "APPTAINER_NO_PRIVS" if os.geteuid() == 0 else "APPTAINER_UNSQUASH"
    return {**slurm, "PATH": f"{slurm['PATH']}:{tool('Apptainer', tools.apptainer)}", privileges: 1}


def site(**values):
    Path("site.yaml").write_text(yaml.safe_dump({"interface": "lo", **values}))
    return {"PERJOULE_SITE": Path("site.yaml").absolute()}


def host_python(**more):
    return {"python": sys.executable, "binds": ["/usr", sys.prefix, sys.base_prefix, *more.pop("binds", [])], **more}


def submit(env, jube="jube", script="llm_benchmark_nvidia.yaml", tags=TINY, **settings):
    """By plain JUBE, from a copy, since JUBE writes beside its script."""
    if not Path("suite").exists():
        perjoule("init", "suite")
    run(
        jube,
        "run",
        f"suite/jube/{script}",
        *tags,
        "--outpath",
        Path("runs").absolute(),
        env={**env, **parameters(**settings)},
    )
    return sorted(max(Path("runs").iterdir()).glob("*_benchmark/work"))


def finish(env, jube="jube"):
    wait_for(lambda: not run("squeue", "-h", env=env).stdout, "the jobs to end", 300)
    run(jube, "continue", "runs", env=env)
    assert run(jube, "status", "runs").stdout.strip() == "FINISHED"
    return rows(run(jube, "result", "-a", "runs").stdout)


def training(work):
    wait_for(lambda: (work / "job.out").exists() and "steady" in (work / "job.out").read_text(), "the steady window")
    return (work / "job_id").read_text().strip()


def test_two_nodes_in_containers_count_each_gpu_once(containers, nvml_library, tmp_path):
    image, library = thin_image(tmp_path / "thin image.sif", containers), nvml_library["LD_LIBRARY_PATH"]
    options = {"container_options": [shlex.join(["--env", f"LD_LIBRARY_PATH={library}"])], "binds": [library]}
    env = {
        **containers,
        **site(image=str(image), system_version="2026.10", account="science", **host_python(**options)),
    }
    (work,) = submit(env, **QUICK, nodes=2, taskspernode=2, gres="gpu:4", energy_methods="pynvml")
    (row,) = finish(env)
    expected = {"Status": "ok", "System": "CPU", "Nodes": "2", "Devices": "4", "Queue": "batch", "Version": "2026.10"}
    assert expected.items() <= row.items() and row["JobID"].isdigit()
    result = read_json(work / "result.json")
    assert [device["host"] for device in result["devices"]] == ["n1", "n1", "n2", "n2"]
    assert read_json(work / "rank.0.json")["provenance"]["image"] == str(image)
    # Each of the four ranks saw its node's four GPUs of 300 W.
    assert len(result["energy"]["sensors"]) == 8
    assert float(row["Energy(Wh)"]) == approx(8 * 300 * result["metrics"]["window_s"] / 3600, rel=0.05)


def test_the_example_workload_runs_frozen_in_an_image_and_is_shown_where_it_is_not_installed(containers, tmp_path):
    image = thin_image(tmp_path / "thin.sif", containers)
    env = {**containers, **site(image=str(image), **host_python())}
    Path("my work").mkdir()
    file = Path(shutil.copy(ROOT / "examples/matmul.py", "my work"))
    assert len(file.read_text().splitlines()) < 80
    spoil = f"preprocess=echo broken > {shlex.quote(str(file.absolute()))}"
    settings = ("nodes=2", "size=64", "steps=20", "dtype=float32,bfloat16", spoil)
    shown = perjoule("run", f"{file}:Matmul", "--tag", "CPU", "-p", *settings, env=env).stdout
    assert file.read_text() == "broken\n"
    assert shown.startswith("Matrix products, 2 x CPU") and "size 64" in shown and "Relative error" in shown
    exact, rounded = table = rows(Path("matmul_benchmark_run/000000/result.csv").read_text())
    assert [[row[name] for name in ("Model", "Size", "Dtype", "Devices", "Status")] for row in table] == [
        ["Matrix products", "64", dtype, "2", "ok"] for dtype in ("float32", "bfloat16")
    ]
    assert 0 < float(exact["RelativeError"]) < 1e-5 < float(rounded["RelativeError"]) < 0.02
    assert float(exact["Products/second"]) == approx(2 / float(exact["Time/Iteration(s)"]), rel=1e-5)
    works = sorted(Path("matmul_benchmark_run/000000").glob("*_benchmark/work"))
    assert read_json(works[0] / "result.json")["hosts"] == ["n1", "n2"]
    assert read_json(works[0] / "rank.0.json")["provenance"]["image"] == str(image)

    in_process.perjoule("report", "matmul_benchmark_run", "--out", "page.html")
    assert all(words in Path("page.html").read_text() for words in ("Matrix products", "Products/s", "Relative error"))
    (pair,) = json.loads(in_process.perjoule("compare", *works, "--json").stdout)["pairs"]
    error, (difference,) = pair["metrics"]["relative_error"], pair["differences"]
    assert (difference["name"], difference["unlike"], error["better"]) == ("dtype", False, "lower")
    # A ratio below 1 counts against B, whose error is the larger.
    assert error["ratio"] == approx(float(exact["RelativeError"]) / float(rounded["RelativeError"]), rel=1e-5)


def test_llama_and_resnet_run_on_two_nodes_and_share_a_report(slurm):
    for name, own, cells in (
        ("llama", {"sequence_length": 16}, {"Model": "Llama", "ModelSize": "tiny"}),
        ("resnet", {}, {"Model": "ResNet-tiny"}),
    ):
        settings = {"nodes": 2, "steps": 3, "warmup_steps": 1, "gas": 1, "batch_size": 2, "precision": "fp32", **own}
        (work,) = submit(slurm, script=f"{name}_benchmark.yaml", **settings)
        (row,) = finish(slurm)
        cells.update(Status="ok", Nodes="2", Hosts="n[1-2]", GlobalBatchSize="4", Precision="fp32")
        assert cells.items() <= row.items() and read_json(work / "result.json")["ranks"] == 2
    in_process.perjoule("report", "runs", "--out", "report.md")
    assert all(
        words in Path("report.md").read_text() for words in ("Llama tiny", "Tokens/s", "ResNet-tiny", "Images/s")
    )


def test_one_gpu_per_task_is_measured_by_its_own_rank(slurm, nvml_library):
    settings = {"gpus_per_node": 2, "args_starter": "--gpus-per-task=1 --cpu-bind=none,v", "energy_methods": "pynvml"}
    (work,) = submit({**slurm, **nvml_library}, **QUICK, **settings)
    assert finish(slurm)[0]["Status"] == "ok"
    devices = [[c["device"] for c in read_json(work / f"CPU_power.{rank}.summary.json")["channels"]] for rank in (0, 1)]
    assert [len(own) for own in devices] == [1, 1] and devices[0] != devices[1]


def test_jobs_share_a_node_and_a_queued_job_ignores_edits(slurm, jube):
    works = submit(slurm, jube, **QUICK, nodes="1,2", taskspernode=2, additional_job_config="#SBATCH --hold")
    waiting = rows(run(jube, "result", "-a", "runs").stdout)
    assert [(row["Nodes"], row["Status"]) for row in waiting] == [("1", ""), ("2", "")]
    for name in ("benchmarks/gpt2/train_gpt2.py", "aux/combine_energy.py", "jube/perjoule_bridge.py"):
        Path("suite", name).write_text("raise SystemExit(9)")
    run("scontrol", "release", ",".join((work / "job_id").read_text().strip() for work in works), env=slurm)
    assert [(row["Devices"], row["Status"]) for row in finish(slurm, jube)] == [("2", "ok"), ("4", "ok")]


def test_a_dead_rank_ends_the_others(slurm, tmp_path):
    (work,) = submit(slurm, **ENDLESS, nodes=2)
    training(work)
    (victim,) = [
        pid
        for pid, command in processes_naming(tmp_path).items()
        if command.startswith(f"{sys.executable} ")
        and "train_gpt2" in command
        and b"\0SLURM_PROCID=1\0" in Path(f"/proc/{pid}/environ").read_bytes()
    ]
    os.kill(victim, signal.SIGKILL)
    assert finish(slurm)[0]["Status"] == "failed"
    assert "rank 1 ended without a record" in read_json(work / "result.json")["reason"]
    assert not processes_naming(tmp_path)


def test_out_of_memory_on_one_rank(slurm):
    """The last pipeline stage holds the logits, so it alone runs out."""
    sizes = {
        "sequence_length": 1024,
        "batch_size": 16,
        "implementation": "reference",
        "preprocess": "ulimit -d 3000000",
    }
    submit(slurm, **{**QUICK, **sizes}, nodes=2, pp_size=2)
    assert [finish(slurm)[0][name] for name in ("Status", "Tokens/second")] == ["oom", ""]


def test_scancel_while_running(slurm):
    (work,) = submit(slurm, **ENDLESS, nodes=2)
    run("scancel", training(work), env=slurm)
    assert finish(slurm)[0]["Status"] == "cancelled"


def test_scancel_while_pending_is_settled_by_plain_continue(slurm, jube):
    (work,) = submit(slurm, jube, **QUICK, queue="closed")
    run(jube, "continue", "runs", env=slurm)
    assert run(jube, "status", "runs").stdout.strip() == "RUNNING"
    run("scancel", (work / "job_id").read_text().strip(), env=slurm)
    assert finish(slurm, jube)[0]["Status"] == "cancelled"


def test_a_job_script_that_is_killed_is_settled(slurm):
    (work,) = submit(slurm, **QUICK, preprocess="kill -KILL $$")
    assert finish(slurm)[0]["Status"] == "failed"
    assert (work / "ready").read_text() == "slurm FAILED\n"


def test_a_job_that_slurm_has_forgotten_is_settled(slurm):
    (work,) = submit(slurm, **QUICK, submit="sh -c 'echo Submitted batch job 999999'")
    assert finish(slurm)[0]["Status"] == "failed" and "forgot the job" in read_json(work / "result.json")["reason"]


def test_at_the_time_limit(slurm):
    """One job has steps to show, one never ends its first, and one is ended by Slurm itself."""
    works = [
        *submit(slurm, **{**ENDLESS, "gas": "1,100000"}, timelimit="1"),
        *submit(slurm, **QUICK, timelimit="1", preprocess="sleep 600"),
    ]
    assert finish(slurm)[0]["Status"] == "timeout"
    run("jube", "continue", "runs", "--id", 0, env=slurm)
    results = [read_json(work / "result.json") for work in works]
    assert [result["status"] for result in results] == ["ok", "timeout", "timeout"]
    assert [(work / "ready").read_text() for work in works[:2]] == ["exit 0\n", "exit 1\n"]


def test_a_refused_sbatch_is_a_failed_row_beside_the_others(slurm):
    env = {**slurm, **parameters(**QUICK), "SBATCH_PARTITION": "closed"}  # it would beat the script's own line
    shown = perjoule("run", "gpt2", *TINY, "-p", "queue=nowhere,batch", env=env, code=1).stdout
    assert "invalid partition" in shown
    assert [row["Status"] for row in rows(next(Path().glob("*/*/result.csv")).read_text())] == ["failed", "ok"]


def recording_python(script="env > task.env"):
    """Stands in for the trainer, where only what reaches it matters."""
    Path("python").write_text(f"#!/bin/sh\n{script}\n")
    Path("python").chmod(0o755)
    return str(Path("python").absolute())


def test_a_centre_that_exports_nothing_and_a_percent_sign_in_the_path(slurm):
    env = {**slurm, **site(python=recording_python("env"), environment={"MINE": "yes"}), "SBATCH_EXPORT": "NONE"}
    env["PERJOULE_STARTER"] = shlex.quote(shutil.which("srun", path=slurm["PATH"]))  # this one is on no login PATH
    perjoule("run", "gpt2", *TINY, "--out", "at 100%j/%x", env=env, code=1)
    variables = Path("at 100%j/%x/000000/000000_benchmark/work/job.out").read_text().splitlines()
    assert {"MINE=yes", "GLOO_SOCKET_IFNAME=lo", "OMP_NUM_THREADS=1"} <= set(variables)


@pytest.mark.parametrize("options", [["--hold"], ["--hold", "--comment=ours"], []])
def test_a_job_whose_sbatch_timed_out_is_found_again(slurm, options):
    """Held in the queue, or over before anyone asks."""
    wait = "" if options else "until [ -e ready ]; do sleep 0.1; done;"
    lost = f"""sh -c 'sbatch --parsable $0 >> ../../../../ids; {wait} echo Socket timed out on send/recv >&2; exit 1'"""
    env = {**slurm, **site(python=recording_python(), sbatch_options=options)}
    (work,) = submit(env, **QUICK, submit=lost)
    run("jube", "continue", "runs", env=env)
    (job,) = Path("ids").read_text().split()
    if options:
        run("scontrol", "release", job, env=env)
    assert finish(env)[0]["JobID"] == job and (work / "ready").read_text() == "exit 0\n"


def test_singularity_ipuof_files_and_the_hosts_python_path(containers, tmp_path):
    image, programs = thin_image(tmp_path / "thin.sif", containers), tmp_path / "bin"
    programs.mkdir()
    real = f'PATH={shlex.quote(containers["PATH"])} exec apptainer exec --contain "$@"'
    (programs / "singularity").write_text(f"#!/bin/sh\nshift\n{real}\n")
    (programs / "singularity").chmod(0o755)
    path = [folder for folder in containers["PATH"].split(":") if not Path(folder, "apptainer").exists()]
    Path("my ipus.conf").write_text("partition p1\n")
    python = recording_python('cat "$IPUOF_CONFIG_PATH"; echo "path: $PYTHONPATH"')
    env = {
        **containers,
        **site(image=str(image), python=python, binds=["/usr", python]),
        "PATH": ":".join([str(programs), *path]),
        "PYTHONPATH": "/the/hosts/packages",
    }
    found_on_the_node = f"export IPUOF_CONFIG_PATH={shlex.quote(str(tmp_path / 'my ipus.conf'))}"
    tags = ("--tag", "tiny", "GC200", "synthetic")
    (work,) = submit(env, script="llm_benchmark_ipu.yaml", tags=tags, preprocess=found_on_the_node)
    finish(env)
    assert (work / "job.out").read_text() == "partition p1\npath: \n"


def test_a_gpu_job_without_a_gpu_fails(slurm):
    (work,) = submit(
        slurm,
        tags=("--tag", "tiny", "synthetic", "H100"),
        **QUICK,
        gpus_per_node=1,
        preprocess="export CUDA_VISIBLE_DEVICES=",
    )
    assert [finish(slurm)[0][name] for name in ("System", "Status")] == ["H100", "failed"]
    assert "asked for an NVIDIA GPU" in read_json(work / "result.json")["reason"]


def test_an_image_that_the_node_cannot_see_is_named(containers):
    Path("gone.sif").touch()
    (work,) = submit(containers, **QUICK, singularity_file="gone.sif", preprocess="rm ../../../../gone.sif")
    assert finish(containers)[0]["Status"] == "failed" and "gone.sif" in read_json(work / "result.json")["reason"]


def test_ctrl_c_says_how_to_resume_or_cancel(slurm):
    process = start(BIN / "perjoule", "run", "gpt2", *TINY, "-p", "queue=closed", env=slurm)
    assert any("pending (PartitionDown)" in line for line in process.stderr)
    process.send_signal(signal.SIGINT)
    said = process.stderr.read()
    assert process.wait() == 130 and "PENDING" in run("squeue", "-o", "%T", env=slurm).stdout
    run(*re.search("cancel: +(.*)", said)[1].split(), env=slurm)
    assert "cancelled" in run(*shlex.split(re.search("resume: +(.*)", said)[1]), env=slurm, code=1).stdout


def test_watching_many_jobs_asks_slurm_once_per_round(slurm, tmp_path):
    submit(slurm, **QUICK, queue="closed")
    folders = [work_folder(Path("runs/000000"), number, "benchmark") for number in range(1, 200)]
    for number, folder in enumerate(folders):
        folder.path.mkdir(parents=True)
        folder.job_id.write_text(str(900000 + number))
    real = run("sh", "-c", "command -v squeue", env=slurm).stdout.strip()
    Path("squeue").write_text(f'#!/bin/sh\necho >> "{tmp_path}/calls"\nexec "{real}" "$@"\n')
    Path("squeue").chmod(0o755)
    run("jube", "continue", "runs", env={**slurm, "PATH": f"{tmp_path}:{slurm['PATH']}"})
    assert Path("calls").read_text() == "\n" and all(folder.ending.exists() for folder in folders)


@pytest.mark.parametrize(
    ("tags", "settings", "devices"), [(("117M", "GC200"), {}, 4), (("tiny", "synthetic"), {"num_instances": 2}, 8)]
)
def test_ipus_through_the_whole_stack(slurm, ipus, tags, settings, devices):
    env = {**slurm, **ipus, "PATH": f"{ROOT}/tests/doubles/bin:{slurm['PATH']}", "FAKE_IPU_COUNT": 8}
    small = {"sequence_length": 8, "gas": 9, "device_iter": 1, "steps": 1, "warmup_steps": 0}
    submit(env, script="llm_benchmark_ipu.yaml", tags=("--tag", *tags), **small, **settings)
    (row,) = finish(env)
    expected = {
        "Status": "ok",
        "System": "GC200",
        "Devices": str(devices),
        "IPU/replica": "4",
        "EnergySource": "gc:ipu",
    }
    assert expected.items() <= row.items() and float(row["MFU(%)"]) > 0
    assert row["Dataset"].startswith("Synthetic" if "synthetic" in tags else "PythonDocs")
    assert float(row["Power/Device(W)"]) == approx(100 + (devices - 1) / 2, rel=0.02)


def test_the_container_tag_builds_once_and_later_jobs_use_the_image(containers, tmp_path):
    """The definition's installation is cut out here: it needs a base with Python, and minutes."""
    perjoule("init", "suite")
    definition = Path("suite/containers/cpu.def")
    definition.write_text(definition.read_text().partition("%post")[0])
    thin_image(tmp_path / "base.sif", containers)
    env = {
        **containers,
        **site(image="built", image_base="base.root", **host_python()),
        "PERJOULE_CACHE": tmp_path / "cache",
    }
    build = ("run", "gpt2", "--tag", "container", "CPU")
    assert "Built" in perjoule(*build, env=env, cwd="suite").stdout
    assert "exists already" in perjoule(*build, env=env, cwd="suite").stdout
    (work,) = submit(env, **QUICK)
    assert finish(env)[0]["Status"] == "ok"
    assert Path(read_json(work / "rank.0.json")["provenance"]["image"]).parent == tmp_path / "cache/images"

    definition.write_text("Bootstrap: nonsense\nFrom: nowhere\n")
    failed = perjoule(*build, "-p", "singularity_file=other.sif", env=env, cwd="suite", code=1)
    assert "the image was not built" in failed.stderr and not list(Path("suite").glob("other.sif*"))


def test_a_users_program_forms_its_group_and_is_tracked_on_two_nodes_in_an_image(containers, tmp_path):
    env = {**containers, **site(image=str(thin_image(tmp_path / "thin.sif", containers)), **host_python())}
    Path("program.py").write_text(
        """import time, perjoule
from torch import distributed
assert "/code/src/" in perjoule.__file__
distributed.init_process_group("gloo")
with perjoule.track("mine", unit="tokens", warmup_steps=1) as run:
    for _ in range(6):
        time.sleep(0.02)
        distributed.barrier()
        run.step(10 + distributed.get_rank())
distributed.destroy_process_group()
"""
    )
    perjoule("run", "custom", "--tag", "CPU", "-p", "nodes=2", "--", sys.executable, "program.py", env=env)
    result = read_json("custom_run/000000/000000_benchmark/work/result.json")
    assert (result["hosts"], result["metrics"]["window_tokens"]) == (["n1", "n2"], 5 * 21)
    assert result["provenance"]["image"]["path"].endswith("thin.sif")


def test_an_amd_job_gets_its_devices_and_none_of_the_hosts_libraries(containers, tmp_path):
    """The node has no /dev/kfd, so a copy of the script names another device that --contain would hide."""
    python = recording_python('ls /dev/full; ls /.singularity.d/libs; echo "$PERJOULE_NODE_CPUS"')
    image = thin_image(tmp_path / "thin.sif", containers)
    values = {"image": str(image), "python": python, "binds": ["/usr", python], "container_options": ["--contain"]}
    env = {**containers, **site(system="MI250", devices_per_node=1, **values)}
    shown = perjoule("run", "gpt2", "--tag", "tiny", "synthetic", "--dry-run", "--out", "runs", env=env).stdout
    Path("runs/000000/000000_benchmark/work").mkdir(parents=True)
    Path("job").write_text(shown[shown.index("#!/bin/bash") : shown.index("\njob 0:")].replace("/dev/kfd", "/dev/full"))
    run("sbatch", "job", env=env)
    wait_for(Path("runs/000000/000000_benchmark/work/ready").exists, "the job")
    assert Path("job.out").read_text().split() == ["/dev/full", "64"]
