"""Jobs on the null GPU, and what their traces show."""

import re
import tempfile
from collections import Counter
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from perjoule.core.flags import to_flags
from perjoule.suite.benchmarks import find_benchmark
from perjoule.workloads import stored
from support import tools
from support.commands import ROOT, perjoule, read_json, run

_WINDOW = ("--steps", 3, "--warmup-steps", 1)
_WHOLE, _SPLIT = "compile cuda_graphs", "compile"
# The words after `perjoule run`, and the fast paths. A node has four GPUs.
JOBS = {
    "GPT-2 117M": ("gpt2 --tag synthetic -p gpus_per_node=1", _WHOLE),
    "GPT-2 117M on 4 GPUs": ("gpt2 --tag synthetic", _WHOLE),
    "GPT-2 800M": ("gpt2 --tag synthetic 800M", _WHOLE),
    "GPT-2 13B": ("gpt2 --tag synthetic 13B", _SPLIT),
    "GPT-2 175B": ("gpt2 --tag synthetic 175B", _SPLIT),
    "Llama tiny": ("llama --tag synthetic tiny", _WHOLE),
    "Llama 1B": ("llama --tag synthetic -p gpus_per_node=1", _WHOLE),
    "Llama 8B": ("llama --tag synthetic 8B", _SPLIT),
    "Llama 8B on 4 GPUs": ("llama --tag synthetic 8B -p nodes=1", _SPLIT),
    "Llama 8B in fp8": ("llama --tag synthetic 8B -p precision=fp8", "compile fp8"),
    "Llama 70B": ("llama --tag synthetic 70B", _SPLIT),
    "BERT": ("capriccio --tag synthetic -p gpus_per_node=1 synthetic_rows=20000 max_eval_samples=256", "cuda_graphs"),
    "ResNet-50": ("resnet -p gpus_per_node=1", _WHOLE),
    "GPT-2 in fp16": ("gpt2 --tag synthetic -p precision=fp16", _WHOLE),
    "Llama 1B in fp32": ("llama --tag synthetic -p precision=fp32 compile=False gas=2", "cuda_graphs"),
    "the reference": ("gpt2 --tag synthetic -p implementation=reference", ""),
    "data parallel, launched plainly": ("gpt2 --tag synthetic -p cuda_graphs=False", "compile"),
    "recomputed": ("gpt2 --tag synthetic -p recompute_layers=12", _WHOLE),
    "recomputed, with dropout": ("gpt2 --tag synthetic -p recompute_layers=12 dropout=0.1", "compile"),
    "sharding 1": ("llama --tag synthetic -p sharding_stage=1 gas=2", _SPLIT),
    "sharding 2": ("llama --tag synthetic -p sharding_stage=2 gas=2", _SPLIT),
    "a pipeline": ("llama --tag synthetic -p pp_size=4 gas=4", _SPLIT),
}


class Traced(NamedTuple):
    record: dict  # rank 0's
    output: str  # the trainer's lines among the device's
    errors: str

    @property
    def steps(self):
        """The device's calls from one step's line to the next, inside the window.

        The host is a step ahead, so nothing is launched before the last line.
        """
        ends = [line.end() for line in re.finditer(r"^step \d+ \(steady\).*$", self.output, re.MULTILINE)][:-1]
        return [calls(self.output[start:end]) for start, end in pairwise(ends)]


def calls(output):
    return Counter(re.findall(r"^gpu\| (.*)$", output, re.MULTILINE))


def planned(benchmark, *words):
    """The job that `perjoule run` plans for nodes with four H100s."""
    with tempfile.TemporaryDirectory() as folder:
        site = Path(folder, "site.yaml")
        site.write_text("system: H100\ndevices_per_node: 4\ncores_per_node: 4\n")
        # `submit` is not sbatch here, so the job is planned and then refused.
        perjoule("run", benchmark, "--site", site, *words, "-p", "submit=false", cwd=folder, code=1)
        return read_json(min(Path(folder).glob("*_run/*/*_benchmark/work/job.json")))


def play_rank_0(gpu, benchmark, job, out, *flags, env=None):
    """Run that job's command for a few steps. The other ranks do not exist, and the null NCCL never waits for them."""
    launcher, *arguments = find_benchmark(benchmark).launcher
    own = [word for flag in to_flags(stored(job["spec"])[1]) for word in flag]
    command = (tools.cuda_python(), ROOT / "benchmarks" / launcher, *arguments, *own, *_WINDOW, *flags, "--out", out)
    variables = {**gpu, "NULL_GPU_TRACE": 1, "TORCH_LOGS": "graph_breaks", "GLOO_SOCKET_IFNAME": "lo"}
    variables["TORCHINDUCTOR_COMPILE_THREADS"] = (
        1  # the tests keep the cores busy, and a worker would import torch again
    )
    if job["world"] > 1:
        variables.update(RANK=0, LOCAL_RANK=0, WORLD_SIZE=job["world"])
        variables["TORCH_NCCL_RANKS_PER_ROOT"] = job["world"]  # or torch would wait for a word from every 128th rank
    done = run(*command, env={**variables, **(env or {})}, code=None, timeout=1800)
    assert (out / "rank.0.json").exists(), done.stderr
    return Traced(read_json(out / "rank.0.json"), done.stdout, done.stderr)
