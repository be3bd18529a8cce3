"""`perjoule run serving` with real engines, JUBE, Slurm and Apptainer, and the endings that must leave no server."""

import json
import os
import signal
import sys
import time
from pathlib import Path

import pytest
import yaml
from conftest import tool
from pytest import approx
from support import in_process, tools
from support.cluster import private_cluster, thin_image
from support.commands import BIN, parameters, perjoule, processes_naming, read_json, rows, run, start, wait_for
from support.serving import BRIEF, LAUNCHER, flags, running_server, serve, served, server_command, window_of

pytestmark = pytest.mark.slow
FIGURES = ("Tokens/second", "J/token", "TTFT p50(ms)", "TTFT p99(ms)", "TPOT p50(ms)", "TPOT p99(ms)")


def assert_sound(row, engine):
    assert (row["Status"], row["Engine"]) == ("ok", engine) and all(float(row[name]) > 0 for name in FIGURES)
    result = read_json(Path(row["EnergyFile"]).with_name("result.json"))
    window = read_json(Path(row["EnergyFile"]).with_name("rank.0.json"))["window"]
    assert window["prompt_tokens"] == 64 and window["cached_tokens"] == 0
    return result


def work_folders():
    return sorted(Path("runs").glob("*/*_benchmark/work"))


def test_a_sweep_on_llama_cpp_gives_a_row_for_each_load_and_draws_them(llama_cpp):
    settings = ("engine=llama.cpp", "concurrency=1,4", "duration=1", "ttft_limit_ms=1e5", "tpot_limit_ms=1e5")
    shown = perjoule("run", "serving", "--tag", "tiny", "--out", "runs", "-p", *settings, "server_options=-cb").stdout
    table = rows(Path("runs/000000/result.csv").read_text())
    assert [row["Concurrency"] for row in table] == ["1", "4"]
    for row in table:
        result = assert_sound(row, "llama.cpp")
        assert result["provenance"]["server_argv"][-1] == "-cb" and result["provenance"]["versions"]["server"]
    # This machine's energy is an estimate, which decides nothing.
    assert "J/token against TTFT p99" in shown and "the cheapest load within the limits seems to be" in shown
    in_process.perjoule("report", "runs", "--recompute", "--out", "page.html")
    assert "J/token against TPOT p99" in Path("page.html").read_text()


@pytest.mark.xdist_group("cluster")
def test_both_real_engines_through_plain_jube_on_slurm_and_each_node_in_an_image(llama_cpp, tmp_path):
    with private_cluster(*tool("Slurm", tools.slurm)) as cluster:
        env = {**cluster, "PERJOULE_SITE": None, "PERJOULE_THREADSPERTASK": 1}
        perjoule("init", "suite")
        script = ("suite/jube/serving_benchmark.yaml", "--tag", "tiny", "CPU", "--outpath", tmp_path / "runs")
        run("jube", "run", *script, env={**env, **parameters(engine="transformers,llama.cpp")})
        wait_for(lambda: not run("squeue", "-h", env=env).stdout, "the jobs to end", 600)
        run("jube", "continue", "runs", env=env)
        table = rows(run("jube", "result", "-a", "runs").stdout)
        for row, engine in zip(table, ("transformers", "llama.cpp"), strict=True):
            assert assert_sound(row, engine)["hosts"][0] in ("n1", "n2") and row["JobID"].isdigit()

        privileges = "APPTAINER_NO_PRIVS" if os.geteuid() == 0 else "APPTAINER_UNSQUASH"
        env.update({"PATH": f"{env['PATH']}:{tool('Apptainer', tools.apptainer)}", privileges: 1})
        image, engine = thin_image(tmp_path / "thin.sif", env), Path(tools.llama_cpp())
        binds = ["/usr", sys.prefix, sys.base_prefix, str(engine.parent)]
        site = {"image": str(image), "python": sys.executable, "binds": binds}
        Path("site.yaml").write_text(yaml.safe_dump({**site, "environment": {"APPTAINERENV_APPEND_PATH": str(engine)}}))
        each = ("--site", "site.yaml", "--each-node", "--out", "nodes", "-p", "engine=llama.cpp", "duration=1")
        perjoule("run", "serving", "--tag", "tiny", "CPU", *each, env=env)
    table = rows(Path("nodes/000000/result.csv").read_text())
    assert sorted(row["Hosts"] for row in table) == ["n1", "n2"]
    for row in table:
        assert_sound(row, "llama.cpp")
        assert read_json(Path(row["EnergyFile"]).with_name("rank.0.json"))["provenance"]["image"] == str(image)


def test_a_job_is_one_task_that_keeps_its_server_to_its_gpus_and_limits_them(limited_gpus):
    env = {**limited_gpus(gpus=4, watts=240), **parameters(**BRIEF, server_command=server_command())}
    perjoule("run", "serving", "--out", "runs", "-p", "gpus_per_node=2", "power_limit=200", "repeats=2", env=env)
    table = rows(Path("runs/000000/result.csv").read_text())
    assert [(row["Status"], row["Devices"], row["PowerLimit(W)"]) for row in table] == [("ok", "2", "200")] * 2
    assert float(table[0]["Power/Device(W)"]) == approx(200, rel=0.1)
    assert sorted(path.name for path in Path("limits").glob("*.log")) == ["0.log", "1.log"]
    variables = read_json("served.jsonl.environment")
    assert variables["CUDA_VISIBLE_DEVICES"] == "0,1"
    assert variables["HF_HUB_DISABLE_UPDATE_CHECK"] == variables["HF_HUB_DISABLE_TELEMETRY"] == "1"
    assert variables["VLLM_NO_USAGE_STATS"] == "1"
    prompts = [each["request"]["prompt"] for each in served() if each["request"]["max_tokens"] > 1]
    assert len(set(prompts)) == len(prompts)


def test_the_key_comes_from_the_environment_and_is_in_no_file():
    key = "correct-horse-battery"
    with running_server(key=key) as url:
        command = ("run", "serving", "--out", "runs", "-p", f"url={url}", *(f"{k}={v}" for k, v in BRIEF.items()))
        said = perjoule(*command, env={"PERJOULE_API_KEY": "no" + key}, code=1).stdout
        assert "HTTP 401" in said and "PERJOULE_API_KEY" in said
        said += perjoule(*command, env={"PERJOULE_API_KEY": key}).stdout
    files = [path for path in Path("runs").rglob("*") if path.is_file()]
    assert key not in said and files and not [path for path in files if key.encode() in path.read_bytes()]


def test_a_key_among_the_servers_flags_is_in_no_result():
    key = "correct-horse-battery"
    result = serve(env={"PERJOULE_API_KEY": key}, server_command=server_command(), server_options=f"--key {key}")
    assert "--key" in result["provenance"]["server_argv"]
    assert key not in Path("run/result.json").read_text() + Path("run/rank.0.json").read_text()


def test_an_engine_that_is_not_installed_and_a_length_beyond_the_context_are_named():
    assert "is 4096" in perjoule("run", "serving", "--tag", "tiny", "-p", "input_tokens=5000", code=2).stderr
    assert "vllm is not installed" in run(*LAUNCHER, "--engine", "vllm", env={"PATH": "/usr/bin"}, code=1).stderr


@pytest.mark.parametrize(("system", "devices"), [("CPU", 1), ("H100", 2)])
def test_a_suite_gives_the_one_task_its_devices(system, devices):
    Path("suite.yaml").write_text(f"name: t\nbenchmarks: [{{name: chat, run: serving, devices: {devices}}}]\n")
    shown = perjoule("run", "suite.yaml", "--site", "slurm", "--tag", system, "--dry-run").stdout
    assert f"on {devices} x {system}" in shown and "--ntasks=1\n" in shown


def in_the_window():
    return any(list(work.glob("*.journal.jsonl")) and window_of(work) for work in work_folders())


@pytest.mark.parametrize("ending", ["Ctrl-C", "SIGKILL of the job", "SIGKILL of both"])
def test_no_server_is_left(tmp_path, ending):
    """This server ignores SIGTERM, and has a child that does so too, in a session of its own."""
    env = parameters(**{**BRIEF, "duration": 600}, server_command=server_command(stubborn=True, gap=0.1))
    with start(BIN / "perjoule", "run", "serving", "--out", tmp_path / "runs", env=env) as process:
        wait_for(in_the_window, "the window")
        (job,) = [pid for pid, command in processes_naming(tmp_path).items() if " --deadline " in command]
        if ending == "Ctrl-C":
            process.send_signal(signal.SIGINT)
        else:
            if ending == "SIGKILL of both":
                process.kill()
            os.kill(job, signal.SIGKILL)
        process.communicate(timeout=120)
    if ending == "Ctrl-C":
        assert not processes_naming(tmp_path) and read_json(work_folders()[0] / "rank.0.json")["status"] == "cancelled"
    wait_for(lambda: not processes_naming(tmp_path), "every process to end", 60)


@pytest.mark.parametrize(("fault", "words"), [("", "steady window"), ("never-ready", "Loading the weights")])
def test_the_time_limit_gives_a_row_and_leaves_no_server(tmp_path, fault, words):
    settings = {**BRIEF, "duration": 600, "deadline": time.time() + 600}
    settings["server_command"] = server_command(fault=fault, gap=0.1, pid_file="pid")
    with start(*LAUNCHER, "--out", "runs/0/0_benchmark/work", *flags(settings)) as process:
        wait_for(Path("pid").exists, "the server")
        log = Path("runs/0/0_benchmark/work/server.log")
        wait_for(log.read_text if fault else in_the_window, "the server's first words, or the window")
        process.send_signal(signal.SIGALRM)  # as the deadline's timer does
        process.communicate(timeout=120)
    result = json.loads(log.with_name("result.json").read_text())
    assert result["status"] == "timeout" and words in result["reason"] and not processes_naming(tmp_path)


def test_a_deadline_ends_the_real_llama_cpp_in_the_middle_of_its_streams(llama_cpp, tmp_path):
    settings = {"engine": "llama.cpp", "output_tokens": 4000, "duration": 600, "deadline": time.time() + 6}
    run(*LAUNCHER, "--out", "run", *flags(settings), env={"PERJOULE_CACHE": tmp_path}, code=1)
    assert read_json("run/result.json")["status"] == "timeout" and not processes_naming(tmp_path)
