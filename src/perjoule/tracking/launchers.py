"""What a measured command's own words say about the nodes that it works on."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Sequence

from perjoule.core.errors import InputError
from perjoule.core.ranks import Rank
from perjoule.energy.coverage import job_extent
from perjoule.energy.recording import Extent

_COUNT, _LIST, _FILE = "count", "list", "file"
_MPI = {"-H": _LIST, "-host": _LIST, "--host": _LIST, "-hosts": _LIST, "--hosts": _LIST}
_MPI.update(dict.fromkeys(["-hostfile", "--hostfile", "-machinefile", "--machinefile"], _FILE))
# By launcher, the options that name its nodes.
_OPTIONS = {
    "mpirun": _MPI,
    "mpiexec": _MPI,
    "torchrun": {"--nnodes": _COUNT},
    "torch.distributed.run": {"--nnodes": _COUNT},
    "accelerate": {"--num_machines": _COUNT, "--num-machines": _COUNT},
    "deepspeed": {"--num_nodes": _COUNT, "--hostfile": _FILE, "-H": _FILE},
}
_SLURM = ("srun", "salloc", "sbatch")


def command_extent(argv: Sequence[str], rank: Rank) -> Extent:
    """Returns how large the job of a command is: what the environment says, or more if the command does."""
    program = Path(argv[0]).name
    if program in _SLURM and (program != "srun" or "SLURMD_NODENAME" not in os.environ):
        raise InputError(
            f"{program} runs its command on other nodes than this one, whose sensors would be read. "
            "Measure inside the job, as in: srun perjoule measure --work ... -- COMMAND"
        )
    extent = job_extent(rank)
    counts = [extent.nodes or 0, *_named_nodes(argv)]
    if any(Path(word).name == "srun" for word in argv):  # it may take the whole job, even from a step on one node
        counts.append(_count(_COUNT, os.environ.get("SLURM_JOB_NUM_NODES", "")))
    return extent._replace(nodes=max(counts) or None)


def _named_nodes(argv: Sequence[str]) -> list[int]:
    counts: list[int] = []
    options: dict[str, str] = {}
    for word, following in zip(argv, [*argv[1:], ""]):
        options = _OPTIONS.get(Path(word).name, options)
        option, equals, value = word.partition("=")
        if option in options:
            counts.append(_count(options[option], value if equals else following))
    return counts


def _count(kind: str, value: str) -> int:
    if kind == _COUNT:
        least = value.partition(":")[0]  # torchrun takes MIN:MAX
        return int(least) if least.isdecimal() else 0
    entries = value.split(",")
    if kind == _FILE:
        entries = Path(value).read_text(errors="replace").splitlines() if os.path.isfile(value) else []
    hosts = set()
    for entry in entries:
        host = re.match(r"[\w.-]+", entry.strip())
        if host:
            hosts.add(host[0])
    return len(hosts)
