"""`perjoule run` and `perjoule init`, with no Slurm."""

import re
import shlex
import signal
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.commands import (
    BIN,
    QUICK,
    ROOT,
    parameters,
    perjoule,
    processes_naming,
    refusal,
    rows,
    run,
    start,
    wait_for,
)

from perjoule.data.tokens import write_tokens
from perjoule.suite.jobs import limit_seconds

RUN = (BIN / "perjoule", "run")


def table():
    return rows(max(Path().glob("*/*/result.csv")).read_text())


def flags(script):
    words = shlex.split(script[script.index("train_gpt2.py") : script.index("--out ")].replace("\\\n", ""))
    return dict(flag.partition(" ")[::2] for flag in " ".join(words).split(" --")[1:])


def test_it_prints_a_table_and_exits_1_if_any_run_failed(tmp_path):
    done = perjoule(
        "run",
        "gpt2",
        "--tag",
        "tiny",
        "-p",
        "learning_rate=0.001,1e30",
        "--out",
        "my runs",
        env=parameters(**QUICK),
        code=1,
    )
    assert re.search(r"0\.001 +ok .*\n1e30 +diverged *\n", done.stdout)
    assert re.search(r"Status +Tokens/s +Loss +Wh +W/device +Tokens/Wh +Energy", done.stdout)
    assert "Lower the learning rate" in done.stdout and f"Table: {tmp_path}/my runs/000000/result.csv" in done.stdout
    assert [row["Status"] for row in table()] == ["ok", "diverged"]


@pytest.mark.slow
def test_several_ranks_run_locally():
    perjoule(
        "run", "gpt2", "--tag", "tiny", "CPU", "synthetic", "-p", "taskspernode=2", "tp_size=2", env=parameters(**QUICK)
    )
    assert [table()[0][name] for name in ("Devices", "DataParallel", "TensorParallel")] == ["2", "1", "2"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("benchmark", "tag", "words"), [("gpt2", "A100", "NVIDIA GPU"), ("gpt2-ipu", "GC200", "containers/graphcore.def")]
)
def test_a_missing_accelerator_is_a_failure_and_not_cpu_work(benchmark, tag, words):
    assert words in perjoule("run", benchmark, "--tag", "tiny", "synthetic", tag, code=1).stdout
    assert [table()[0][name] for name in ("System", "Status", "Tokens/second")] == [tag, "failed", ""]


@pytest.mark.slow
def test_a_gpu_in_this_machine_means_no_rehearsal(nvml):
    shown = perjoule("run", "gpt2", "--tag", "synthetic", "--dry-run", env=nvml(gpus=2)).stdout
    assert "117M on 2 x A100" in shown and flags(shown)["duration"] == "60.0"


@pytest.mark.slow
def test_ctrl_c_cancels_a_job_in_place_and_resume_runs_the_rest(tmp_path):
    env = {**parameters(**QUICK), "PERJOULE_STEPS": "1000000,2"}
    process = start(*RUN, "gpt2", "--tag", "tiny", "synthetic", env=env)
    wait_for(lambda: any("steady" in log.read_text() for log in tmp_path.glob("*/*/*/work/job.out")), "a step")
    process.send_signal(signal.SIGINT)
    said = process.communicate(timeout=60)[1]
    assert process.returncode == 130 and not processes_naming(tmp_path)
    perjoule(*shlex.split(re.search("resume: +perjoule (.*)", said)[1]), code=1)
    assert [row["Status"] for row in table()] == ["cancelled", "ok"]


@pytest.mark.slow
def test_the_default_ipu_job_carries_caramls_flags():
    shown = perjoule("run", "gpt2-ipu", "--site", "slurm", "--tag", "synthetic", "--dry-run").stdout
    expected = {
        "model": "gpt2",
        "epochs": "1",
        "dataset": "generated",
        "batch-size": "1",
        "gradient-accumulation": "128",
        "max-len": "1024",
        "optimizer": "AdamW",
        "learning-rate": "0.00015",
        "lr-schedule": "cosine",
        "lr-warmup": "0.01",
        "replication-factor": "1",
        "ipus-per-replica": "4",
        "layers-per-ipu": "0 4 4 4",
        "matmul-proportion": "0.15 0.15 0.15 0.15",
        "device-iterations": "4",
        "global-batch-size": "512",
        "embedding-serialization-factor": "4",
        "replicated-tensor-sharding": "True",
        "remap-logit": "True",
        "recompute-checkpoint-every-layer": "True",
        "enable-sequence-serialized": "True",
        "enable-half-partials": "True",
        "system": "GC200",
    }
    assert expected.items() <= flags(shown).items() and "export GCDA_MONITOR=1" in shown


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ([], {"batch-size": "4", "gradient-accumulation": "2", "global-batch-size": "32", "duration": "60.0"}),
        (["global_batch_size=256"], {"gradient-accumulation": "16"}),
        (["gas=3", "nodes=2"], {"global-batch-size": "96"}),
        (["epochs=2"], {"epochs": "2", "duration": None, "steps": None}),
        (["args_exec=--dropout 0.1", "steps=5"], {"dropout": "0.1", "steps": "5", "duration": None}),
    ],
)
def test_derived_parameters(settings, expected):
    shown = perjoule(
        "run", "gpt2", "--site", "slurm", "--tag", "800M", "A100", "synthetic", "--dry-run", "-p", "seed=1", *settings
    ).stdout
    assert {name: flags(shown).get(name) for name in expected} == expected


@pytest.mark.slow
def test_an_mpi_launcher_gets_none_of_sruns_options():
    shown = perjoule(
        "run", "gpt2", "--site", "slurm", "--tag", "synthetic", "--dry-run", "-p", "starter=mpiexec"
    ).stdout
    assert "\nenv WORLD_SIZE=4 mpiexec -n 4 " in shown and "--kill-on-bad-exit" not in shown


@pytest.mark.slow
def test_a_dry_run_shows_cost_and_misfits_and_leaves_nothing(tmp_path):
    settings = ("-p", "batch_size=4,64", "nodes=3", "timelimit=1:30:00")
    shown = perjoule(
        "run", "gpt2", "--site", "slurm", "--tag", "800M", "A100", "synthetic", "--dry-run", *settings
    ).stdout
    assert shown.count("#SBATCH --nodes=3") == 2 and "at most 9 node-hours" in shown
    assert shown.index("likely out of memory") > shown.index("job 1: GPT-2 800M")
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("site", sorted(path.stem for path in ROOT.glob("platform/sites/*.yaml")))
def test_each_shipped_site_gives_its_golden_script(tmp_path, site):
    """After a deliberate change, save the text that fails here as tests/golden/SITE.job."""
    tags = {"local": ["CPU", "-p", "threadspertask=2"]}.get(site, [])
    arguments = ("gpt2-ipu" if site == "gc200" else "gpt2", "--site", site, "--dry-run", "--tag", "synthetic", *tags)
    shown = perjoule("run", *arguments, "--out", "/runs", env={"PERJOULE_CACHE": "/cache"}).stdout
    script = shown[shown.index("#!/bin/bash") : shown.index("\njob 0:")]
    script = re.sub(r"'[^'\n]*/bin/python[\d.]*'|\S*/bin/python[\d.]*", "/venv/bin/python", script)
    script = re.sub("--comment=perjoule-[0-9a-f]{16}", "--comment=perjoule-HASH", script)  # of a scratch folder
    assert script == (ROOT / f"tests/golden/{site}.job").read_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("gpt3", "Did you mean gpt2?"),
        ("gpt2 --tag a100", "Did you mean A100?"),
        ("gpt2 --tag tiny 800M", "conflict"),
        ("gpt2 --tag A100 CPU", "conflict"),
        ("gpt2 --tag GC200", "llm_benchmark_ipu.yaml"),
        ("gpt2 --tag H100 --site a100", "conflicts with the site"),
        ("gpt2 --tag tiny -p llm_model_size=800M", "conflicts"),
        ("gpt2 --tag synthetic -p datadir=x", "conflicts"),
        ("gpt2 --site nowhere", "neither a file nor"),
        ("gpt2 --site a100 --tag synthetic", "image /shared/images/perjoule-nvidia.sif is missing"),
        ("gpt2 -p batchsize=2", "Did you mean batch_size?"),
        ("gpt2 -p max_len=64", "Did you mean sequence_length?"),
        ("gpt2 -p ipus_per_replica=2", "unknown parameter"),
        ("gpt2 -p tasks=2", "derived"),
        ("gpt2 -p gas", "NAME=VALUE"),
        ("gpt2 -p gas=1 gas=2", "twice"),
        ("gpt2 -p batch_size=4,0", "at least 1"),
        ("gpt2 -p gas=2 global_batch_size=32", "conflicts"),
        ("gpt2 -p precision=int8", "invalid choice"),
        ("gpt2 -p timelimit=soon", "00:30:00"),
        ("gpt2 -p energy_methods=magic", "unknown energy method"),
        ("gpt2 -p datadir=absent", "absent.idx is missing"),
        ("gpt2 -p datadir=short", "short.bin is truncated"),
        ("gpt2 -p datadir=foreign", "token id 60000"),
        ("gpt2 --tag 13B", "without Slurm"),
        ("gpt2 --tag 175B -p nodes=1 tp_size=1 pp_size=1", "smaller size"),
        ("gpt2 --site slurm -p tp_size=5", "12 / 5 is not whole"),
        ("gpt2 --site slurm -p tp_size=2 pp_size=3", "tensor 2 x pipeline 3 = 6 ranks, and the job has 4"),
        ("gpt2 --site slurm -p recompute_layers=13", "0 to 12"),
        ("gpt2 --site slurm -p sharding_stage=4", "at most 3"),
        ("gpt2-ipu --tag GC200 -p gas=8", "Use 9 or more"),
        ("gpt2-ipu --tag GC200 -p 'layers_per_ipu=6 6'", "Use '0 4 4 4'"),
        ("gpt2-ipu --tag GC200 -p 'matmul_prop=0.1 0.1 0.1 1.5'", "Use '0.15 0.15 0.15 0.15'"),
        ("gpt2-ipu --tag GC200 -p embedding_serial_fact=5", "Use 4"),
        ("gpt2-ipu --tag GC200 -p replication_fact=3", "powers of two"),
        ("gpt2-ipu --site gc200 --dry-run -p replication_fact=2", "needs 8 IPUs"),
        ("gpt2-ipu --tag GC200 175B", "an IPU holds"),
        ("gpt2 --out 'a[1]'", "JUBE cannot work"),
        ("--resume .", "no perjoule run"),
    ],
)
def test_bad_input_is_refused_before_anything_is_submitted(tmp_path, arguments, words):
    write_tokens("foreign", [[1, 60000]])
    write_tokens("short", [range(100)])
    Path("short.bin").write_bytes(bytes(50))
    assert words in refusal(*RUN, *shlex.split(arguments), env={"PERJOULE_SUBMIT": "false"})
    assert not [path for path in tmp_path.iterdir() if path.is_dir()]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "words"),
    [("ag_news_prompt_inputs_document", "outside GPT-2's vocabulary"), ("oscar_text_document", ".bin is missing")],
)
def test_real_token_files_that_cannot_be_used(test_data, name, words):
    assert words in refusal(*RUN, "gpt2", "-p", f"datadir={test_data}/megatron/{name}")


@given(st.integers(0, 9), st.integers(0, 23), st.integers(1, 59))
def test_slurms_time_formats(days, hours, minutes):
    total = 60 * (minutes + 60 * (hours + 24 * days))
    forms = [f"{days}-{hours}:{minutes}", f"{days}-{hours:02}:{minutes:02}:00", f"{hours + 24 * days}:{minutes}:00"]
    assert {limit_seconds(form) for form in [*forms, str(total // 60), f"{total // 60 - 1}:01"]} == {total}


@pytest.mark.slow
def test_init_gives_folders_whose_edits_count(tmp_path):
    perjoule("init", "mine")
    assert sorted(path.name for path in Path("mine").iterdir()) == [
        "aux",
        "benchmarks",
        "containers",
        "jube",
        "platform",
    ]
    facts = Path("mine/platform/accelerators.json")
    facts.write_text(facts.read_text().replace('_per_core": 5.0', '_per_core": 5000.0'))
    assert "exists already" in refusal(BIN / "perjoule", "init", "mine")
    perjoule(
        "run",
        "gpt2",
        "--tag",
        "tiny",
        "synthetic",
        "--out",
        "../runs",
        "-p",
        "energy_methods=estimate",
        env=parameters(**QUICK),
        cwd="mine",
    )
    assert float(table()[0]["Power/Device(W)"]) > 200


def test_the_command_line_starts_without_torch():
    modules = "; ".join(f"import perjoule.cli.{name}" for name in ("run", "measure", "data", "doctor", "init"))
    run(sys.executable, "-c", f"import sys; {modules}; assert not {{'torch', 'pandas'}} & set(sys.modules)")
