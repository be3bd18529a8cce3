"""Makes tests/releases/COMMIT/ with the perjoule of the Python that runs this. See README.md."""

# ruff: noqa: E402

import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import perjoule

CHECKOUT = Path(perjoule.__file__).resolve().parents[2]
sys.path.insert(1, str(CHECKOUT / "tests"))  # the release's own test support

import interface
import sample
from support import tools
from support.bert import tiny_slices, write_examples
from support.commands import BIN, run, start
from support.made_fleet import nights, result, store, store_as_jube
from support.offline import OFFLINE
from support.tender import make_series

from perjoule.cli.main import COMMANDS
from perjoule.workloads.capriccio.synthetic import generated_slice

INPUTS = {
    # A tuning resumes only with as many threads as it began with.
    "site.yaml": "scheduler: local\nqueue: local\ninterface: lo\ncores_per_node: 1\n",
    "fast.yaml": "learning_rate: 3e-3\nnum_train_epochs: 2\nbatch_size: 16\nmax_length: 16\n",
    "contract.yaml": """nodes: n[1-4]
checks:
  - {benchmark: gpt2, where: {llm_model_size: 117M}, metric: tokens_per_second, at_least: 95000, within: 5%}
  - {metric: power_per_device_w, at_most: 350}
""",
    "loop.py": """import sys, time
from perjoule import track
with track("loop", unit="tokens", warmup_steps=2, out=sys.argv[1], settings={"batch": 8}) as run:
    for step in range(12):
        time.sleep(0.05)
        run.step(8, 1 / (step + 1))
""",
    "job.py": """import json, os, sys
size, seed, env = int(sys.argv[1]), int(sys.argv[2]), os.environ
with open("seeds.txt", "a") as seeds:
    print(seed, file=seeds)
needed, seconds = {8: (4, 90), 16: (4, 16), 32: (4, 10), 64: (6, 9), 128: (9, 8)}[size]
seconds *= 1 + seed % 3 / 100
epochs = int(max(1, min(needed, float(env["ZEUS_COST_THRESH"]) / (150 * seconds))))
time = epochs * seconds
report = {"energy": 100 * time, "time": time, "cost": 150 * time, "num_epochs": epochs, "reached": epochs == needed}
with open(f"{env['ZEUS_LOG_DIR']}/{env['ZEUS_JOB_ID']}+bs{size}.train.json", "w") as stream:
    json.dump(report, stream)
""",
}
GPT2 = "python suite/benchmarks/gpt2/train_gpt2.py --model tiny --device cpu --precision fp32 --max-len 16 --steps 3"
GPT2 += " --warmup-steps 1 --dataset generated"
BERT = "--data_dir slices --model_name_or_path random-bert-tiny --max_length 16"
COSTS = "--price 0.3 --carbon 400 --pue 1.2 --node-price 200000 --years 5 --utilisation 80%"
# The tests repeat some of these by name.
MAKE = {
    "init": "perjoule init suite",
    "gpt2": "perjoule run gpt2 --site site.yaml --out runs/gpt2 --tag tiny synthetic -p repeats=2 precision=fp32"
    " sequence_length=16 steps=3 warmup_steps=1 gas=1 batch_size=2",
    "capriccio": "perjoule run capriccio --site site.yaml --out runs/capriccio --tag tiny synthetic -p precision=fp32"
    " slice_number=9 batch_size=16 synthetic_rows=100 sequence_length=16 epochs=2 target_metric=0.3",
    "tune job": "perjoule run tune --site site.yaml --out runs/tune --tag tiny synthetic -p precision=fp32"
    " sequence_length=16 global_batch_size=1 memory_limit=4 max_trials=1",
    "llama": "perjoule run llama --site site.yaml --out runs/llama --tag tiny synthetic -p precision=fp32"
    " sequence_length=16 steps=3 warmup_steps=1 gas=1 batch_size=2",
    "resnet": "perjoule run resnet --site site.yaml --out runs/resnet --tag tiny -p precision=fp32 steps=3"
    " warmup_steps=1 global_batch_size=2",
    "probes": "perjoule run probes --site site.yaml --out runs/probes --tag tiny -p precision=fp32",
    "custom": "perjoule run custom --site site.yaml --out runs/custom --tag CPU -p pause=0.2 -- sleep {pause}",
    "own workload": "perjoule run matmul.py:Matmul --site site.yaml --out runs/matmul -p size=64 steps=3",
    "self-test": "perjoule run selftest --site site.yaml --out runs/selftest --tag tiny -p checks=devices",
    "track": "python loop.py by-hand/tracked",
    "whole command": "perjoule measure --work 10 --unit files --out by-hand/command -- sleep 0.2",
    "draft": "perjoule check made-up/north --write-contract drafted.yaml",
    "gpt2 by hand": f"{GPT2} --batch-size 1 --global-batch-size 2 --out by-hand/gpt2-1",
    "gpt2 by hand again": f"{GPT2} --batch-size 1 --global-batch-size 2 --out by-hand/gpt2-2",
    "capriccio by hand": f"python suite/benchmarks/capriccio/train.py {BERT} --slice_number 1 --batch_size 16"
    " --device cpu --precision fp32 --num_train_epochs 2 --out by-hand/capriccio",
    "tuning": "perjoule tune --site site.yaml --out studies/tuning --model tiny --device cpu --precision fp32"
    " --dataset generated --max-len 16 --steps 8 --warmup-steps 1 --global-batch-size 1 --memory-limit 4"
    " --algorithm recompute --rounds 2",
    "sweep": "perjoule sweep --set reviews --config fast.yaml --model random-bert-tiny --seeds 1 2 --out studies/sweep",
    "capriccio series": f"perjoule recur {BERT} --out studies/series --policy zeus --num_recurrence 2 --b_0 32"
    " --b_min 16 --b_max 32 --lr_0 3e-3 --target_metric 0.3 --max_epochs 2 --beta_knob inf -- --device cpu",
    **{
        f"{policy} series": f"perjoule recur --out studies/{policy} --policy {policy} --num_recurrence 5"
        " -- python job.py {batch_size} {seed}"
        for policy in ("zeus", "surrogate")
    },
    "traces": "perjoule data zeus-traces --from studies/series --out traces --gpu cpu",
    "simulation": "perjoule simulate --trace-dir traces --policy zeus --num_recurrence 6 --out studies/simulation",
    "measure": "perjoule measure --methods pynvml --df-out measured --df-suffix sleep -- sleep 1",
}
# What the release made of its own files. A command's standard output is kept if it does not name the file.
READ = {
    "summary.json": "perjoule report runs by-hand two-ranks studies --out summary.json --price 0.3 --carbon 400",
    "summary.csv": "perjoule report runs by-hand two-ranks --out summary.csv --price 0.3 --carbon 400",
    "comparison.json": "perjoule compare runs/gpt2 by-hand --json",
    "offers.json": f"perjoule report --label North made-up/north --label South made-up/south --out offers.json {COSTS}",
    "acceptance.json": "perjoule report made-up/fleet --contract contract.yaml --out acceptance.json",
    "nightly.json": "perjoule report made-up/nightly --out nightly.json",
    "regression.json": "perjoule compare made-up/north made-up/south --fail-below 0.95 --json",
    "check.json": "perjoule check made-up/fleet --contract contract.yaml --json",
    "drafted-check.json": "perjoule check made-up/north --contract drafted.yaml --json",
    "history.json": "perjoule history made-up/nightly --fail-below 0.95 --json",
    "plan.json": "perjoule plan --label North made-up/north --label South made-up/south --tokens 300e9"
    f" --devices 2,4,8 --deadline-days 365 {COSTS} --json",
    "simulation.json": "perjoule simulate --trace-dir traces --policy zeus --num_recurrence 6 --json",
}
# Together they use every tag, shipped site and parameter.
DRY_RUNS = [
    "gpt2 --site a100 --tag A100 175B synthetic",
    "gpt2 --site h100 --tag H100 13B synthetic",
    "gpt2 --site gh200 --tag GH200 container",
    "gpt2 --site h200 --tag H200 800M synthetic -p account=a queue=q timelimit=00:10:00 system_version=v nodes=2"
    " gpus_per_node=4 taskspernode=4 threadspertask=2 gres=gpu:4 singularity_file= energy_methods=pynvml"
    " energy_interval=50 power_limit=300 memory_limit=100 repeats=1 jobname=j mail=a@example.org notification=END"
    " outlogfile=a.out errlogfile=a.err 'args_exec=--clip-grad 0.5' 'additional_job_config=#' preprocess=true"
    " measurement=time postprocess=true submit=sbatch starter=srun args_starter=--label llm_model_size=800M datadir="
    " precision=bf16 implementation=reference learning_rate=0.001 seed=1 gas=2 global_batch_size=4 warmup_steps=1"
    " steps=5 sequence_length=64 tp_size=2 pp_size=2 sharding_stage=1 recompute_layers=1 batch_size=1",
    "gpt2-ipu --site gc200 --tag GC200 117M synthetic -p device_iter=2 replication_fact=1 ipus_per_replica=4"
    " num_instances=1 'layers_per_ipu=0 4 4 4' 'matmul_prop=0.2 0.2 0.2 0.2' embedding_serial_fact=4 epochs=1",
    "capriccio --site slurm --tag CPU tiny synthetic -p model_name_or_path=random-bert-tiny slice_number=1 batch_size=8"
    " target_metric=0.7 max_eval_samples=10 synthetic_rows=100 duration=5",
    "tune --site local --tag tiny synthetic -p algorithm=auto objective=energy max_slowdown=5 max_trials=9"
    " max_minutes=5 trial_timeout=60 rounds=2 tune_dir=tuned",
    "gpt2 --site h100 --tag H100 800M synthetic -p nodes=1,2 scaling=weak nhidden=1024 nlayers=4 nheads=16"
    " position_embedding=rotary optimizer=AdamW lr_schedule=constant lr_warmup=0.1 weight_decay=0.1 clip_grad=0.5"
    " dropout=0.1 loss_scaling=1024 compile=True cuda_graphs=False",
    "gpt2-ipu --site gc200 --tag GC200 synthetic -p remap_logit=True enable_sequence_serialized=True"
    " replicated_tensor_sharding=True recompute_checkpoint_every_layer=True enable_half_partials=True",
    "llama --site h100 --tag H100 1B synthetic -p precision=bf16,fp8 model_config=",
    "llama --site mi300x --tag MI300X 8B synthetic",
    "llama --site mi300a --tag MI300A 1B synthetic",
    "llama --site h200 --tag H200 70B synthetic",
    "resnet --site mi250 --tag MI250 -p model=tiny global_batch_size=256",
    "capriccio --site a100 --tag A100 tiny synthetic -p slice_number=1 pad_to_max_length=True zeus=False profile=False"
    " output_dir= train_file= dev_file= test_file=",
    "probes --site h100 --tag H100 -p probe_size=full matrix_size=4096 buffer_mib=256 probe_seconds=2",
    "custom --site a100 --tag A100 -p name=mine unit=files work=10 settings=kind=a directory=. command=true",
    "selftest --site h100 --tag H100 -p checks=devices workloads=gpt2 trial_limit=100 compile_on_cpu=False size=tiny",
]
STARTED_ONLY_BY_JOBS = {"benchmarks/external.py", "benchmarks/selftest.py"}  # they have no flags of their own
# What the docs, the launchers and the JUBE scripts name.
NAMES = {
    "perjoule": "__version__ track",
    "perjoule.core.errors": "InputError",
    "perjoule.integrations.transformers": "EnergyCallback",
    "perjoule.integrations.lightning": "EnergyCallback",
    "perjoule.workloads": "HIGHER LOWER WORK MEANS PATH Metric Spec parameter Workload Workload.build Workload.work"
    " Workload.total_work Workload.figures Workload.device_figures Workload.resolve Workload.stage Workload.folders"
    " Workload.environment Workload.memory Task Task.setup Task.compile Task.step Task.check Task.progress"
    " Task.callbacks Task.figures Task.close Callback Callback.before_step"
    " Callback.before_evaluation Callback.evaluate Callback.should_stop Callback.finish Callback.close",
    "perjoule.core.workload": "Staged",
    "perjoule.energy": "get_power",
    "perjoule.energy.scope": "PowerScope.window PowerScope.begin_window PowerScope.end_window PowerScope.df"
    " PowerScope.energy PowerScope.total",
    "perjoule.energy.totals": "Total.joules Total.complete Total.source Total.quality Total.reasons",
    "perjoule.energy.channel": "Channel Reading SensorAbsent Target Target.argument",
    "perjoule.energy.sensors": "SENSORS NODE_METHODS",
    "perjoule.zeus": "ZeusDataLoader ZeusDataLoader.epochs ZeusDataLoader.report_metric ProfileDataLoader",
    "perjoule.policy.search": "ALGORITHMS",
    "perjoule.policy.search.algorithm": "Algorithm",
    "perjoule.core.spec": "Spec",
    "perjoule.cli.main": "main",
    "perjoule.cli.step": "main",
    "perjoule.cli.train": "main",
    "perjoule.cli.combine": "main",
    "perjoule.cli.recur": "add_arguments execute",
    "perjoule.cli.simulate": "add_arguments execute",
    "perjoule.cli.series_flags": "launch",
}


def call(line, **options):
    print(line, flush=True)
    return run(*(OFFLINE if line.startswith("perjoule sweep") else ()), *shlex.split(line), **options)


def make_up():
    """Runs with measured energy, several nodes and several nights, which this machine cannot make."""
    for name, seconds, watts in (("north", 40.0, 600.0), ("south", 43.6, 480.0)):
        make_series(Path("made-up", name), (2, 4), lambda n, s=seconds: s * (1 + 0.004 * n), watts, host=name, hz=1)
    store_as_jube(Path("made-up/fleet"), *(result(f"n{n}", speed) for n, speed in enumerate((1, 1.01, 0.8, 0.99), 1)))
    store(Path("made-up/nightly"), *nights([1] * 4), *nights([0.9] * 3, 4, driver="560.28"))


def make(scratch):
    make_up()
    shutil.copy(CHECKOUT / "examples/matmul.py", ".")
    for name, text in INPUTS.items():
        Path(name).write_text(text)
    tiny_slices(Path("slices"), 2, 60)
    for name, split in (("train", "train"), ("test", "dev")):
        write_examples(Path(f"reviews_{name}.jsonl"), generated_slice(3, 60)[split])
    gpus = {**tools.fake_nvml(scratch), "FAKE_NVML_GPUS": 2, "CUDA_VISIBLE_DEVICES": None}
    for name, line in MAKE.items():
        call(line, env=gpus if name == "measure" else None)
    words = shlex.split(f"{GPT2} --batch-size 1 --global-batch-size 4 --out two-ranks")
    ranks = [start(*words, env={"WORLD_SIZE": 2, "RANK": n, "GLOO_SOCKET_IFNAME": "lo"}) for n in range(2)]
    assert [rank.wait() for rank in ranks] == [0, 0]
    Path("seeds.txt").unlink()
    assert "finalist, round 2" in Path("studies/tuning/journal.jsonl").read_text()


def read():
    Path("expected/combined").mkdir(parents=True)
    for name, line in READ.items():
        shown = call(line, code=None).stdout
        text = Path(name).read_text() if name in line else shown
        assert text, f"{line} gave nothing"
        Path("expected", name).write_text(text)
        Path(name).unlink(missing_ok=True)
    (energy,) = Path("measured").glob("energy.*.csv")
    call(f"python suite/aux/combine_energy.py --output expected/combined/combined_energy.csv {energy}")


def offered():
    for line in DRY_RUNS:
        call(f"perjoule run {line} --dry-run")
    scripts = " ".join(path.read_text() for path in Path("suite").rglob("*.yaml"))
    unused = set(re.findall(r"\$suite\.(?:count|number|size|text)\('(\w+)'", scripts))
    unused -= set(re.findall(r"(\w+)=", " ".join(DRY_RUNS)))
    assert not unused, f"add these parameters to DRY_RUNS: {unused}"
    launchers = [
        str(path.relative_to("suite")) for f in ("aux", "benchmarks") for path in Path("suite", f).rglob("*.py")
    ]
    launchers = set(launchers) - STARTED_ONLY_BY_JOBS
    flags = {f"perjoule {name}": interface.flags(BIN / "perjoule", name) for name in ("--help", *COMMANDS)}
    flags.update({script: interface.flags(CHECKOUT / script) for script in sorted(launchers)})
    names = [f"{module}:{name}" for module, listed in NAMES.items() for name in listed.split()]
    return {"dry_runs": DRY_RUNS, "names": {name: interface.describe(name) for name in names}, "flags": flags}


def main():
    assert socket.gethostname() == "localhost", "the host's name would be stored: see README.md"
    commit = subprocess.check_output(["git", "-C", CHECKOUT, "describe", "--always", "--dirty"], text=True).strip()
    target = sample.HERE / commit
    assert not commit.endswith("-dirty") and not target.exists(), f"{CHECKOUT} was edited, or is frozen already"
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name).resolve()
        os.environ.update(PATH=f"{BIN}:{os.environ['PATH']}", PERJOULE_CACHE=str(scratch / "cache"))
        os.environ.update(OMP_NUM_THREADS="1", CUDA_VISIBLE_DEVICES="")
        (scratch / "sample").mkdir()
        os.chdir(scratch / "sample")
        manifest = {"made_by": MAKE, "read_by": READ}
        make(scratch)
        read()
        sample.pack(Path.cwd(), CHECKOUT, target, {**manifest, **offered()})


if __name__ == "__main__":
    main()
