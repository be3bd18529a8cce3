"""The command with which an engineer repeats a run on its own nodes."""

from __future__ import annotations

import shlex

from perjoule.analysis.run import StoredRun
from perjoule.core.accelerators import systems
from perjoule.core.hostlist import compress
from perjoule.workloads import IPU_BENCHMARKS, NODE_TEST, WORKLOADS

_NOT_OF_ONE_JOB = ("nodes", "repeat", "repeats", "scaling")


def can_repeat(run: StoredRun) -> bool:
    """Whether a result says enough to start the same again."""
    return bool(run.job_parameters) and run.description.workload in WORKLOADS


def repeat_command(run: StoredRun) -> str:
    """Returns the command that runs the same on the same nodes. For a run that JUBE did not start, the node test."""
    hosts = compress(run.hosts)
    if not can_repeat(run):
        return shlex.join(["perjoule", "run", NODE_TEST, "--each-node", hosts])
    benchmark = run.description.workload
    if run.traits.get("device") == "ipu":
        benchmark = IPU_BENCHMARKS.get(benchmark, benchmark)
    argv = ["perjoule", "run", benchmark]
    tags = sorted(run.submission.tags)
    if run.traits["system"] in systems():
        tags.insert(0, run.traits["system"])
    if tags:
        argv += ["--tag", *tags]
    if not run.job_id.startswith("local"):
        argv += ["--each-node", hosts]
    given = {name: run.job_parameters.get(name) for name in sorted(run.submission.given) if name not in _NOT_OF_ONE_JOB}
    if len(run.hosts) > 1:
        given["nodes"] = str(len(run.hosts))
    if settings := [f"{name}={value}" for name, value in given.items() if value]:
        argv += ["-p", *settings]
    if run.origin:
        argv += ["--out", str(run.origin.parent)]
    return shlex.join(argv)
