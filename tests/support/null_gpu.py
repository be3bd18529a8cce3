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

_WINDOW = ("--steps", 4, "--warmup-steps", 2)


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
    done = run(*command, env={**variables, **(env or {})}, code=None, timeout=1800)
    assert (out / "rank.0.json").exists(), done.stderr
    return Traced(read_json(out / "rank.0.json"), done.stdout, done.stderr)
