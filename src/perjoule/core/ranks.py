"""Who this process is among the ranks of a job, whatever started it."""

from __future__ import annotations

import os
import socket
from dataclasses import dataclass

from perjoule.core.errors import InputError

# Rank, world size and local rank by launcher. Inner launchers come first: torchrun and poprun may
# run under srun. Slurm's *step* size is used because a batch script alone is one process.
_LAUNCHERS = (
    ("RANK", "WORLD_SIZE", ("LOCAL_RANK", "PALS_LOCAL_RANKID")),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", ("OMPI_COMM_WORLD_LOCAL_RANK",)),
    ("PMI_RANK", "PMI_SIZE", ("MPI_LOCALRANKID", "PMI_LOCAL_RANK", "PALS_LOCAL_RANKID")),
    ("PALS_RANKID", "PMI_SIZE", ("PALS_LOCAL_RANKID",)),
    ("PALS_RANKID", "WORLD_SIZE", ("PALS_LOCAL_RANKID",)),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", ("SLURM_LOCALID",)),
)
_RANKS_ON_NODE = ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS")
_OF_A_LAUNCH = ("SLURM_JOB_ID", "SLURM_RESTART_COUNT", "PBS_JOBID", "MASTER_PORT", "TORCHELASTIC_RESTART_COUNT")


@dataclass(frozen=True)
class Rank:
    index: int
    world: int
    local: int
    host: str
    world_known: bool = True  # else `world` is only the least that it can be

    def with_known_world(self) -> Rank:
        """Return this rank, or refuse if the launcher does not say how many there are."""
        if not self.world_known:
            raise InputError(
                "HPE's PALS launcher does not say how many ranks there are. Set WORLD_SIZE to their number."
            )
        return self


def this_rank() -> Rank:
    """Read this process's rank from the variables of the innermost launcher."""
    env = os.environ
    host = env.get("SLURMD_NODENAME") or socket.gethostname()
    for index, world, locals_ in _LAUNCHERS:
        if index in env and world in env and not (index == "SLURM_PROCID" and _under_pals()):
            local = next((name for name in (*locals_, "SLURM_LOCALID") if env.get(name)), index)
            if _number(index) >= _number(world):
                raise InputError(
                    f"{index}={env[index]} and {world}={env[world]} do not name a rank. Correct or unset them."
                )
            return Rank(_number(index), _number(world), _number(local), host)
    if "PALS_RANKID" in env:
        number = _number("PALS_RANKID")
        least = max(number + 1, _number("PALS_LOCAL_SIZE", 1))
        return Rank(number, least, _number("PALS_LOCAL_RANKID", number), host, world_known=False)
    return Rank(0, 1, 0, host)


def _under_pals() -> bool:
    """Whether PALS, and not srun, started this process.

    On HPE's machines srun sets PALS_RANKID too, and a PALS launch inherits the variables of its shell's step.
    """
    return "PALS_RANKID" in os.environ and (
        _number("PALS_RANKID") != _number("SLURM_PROCID")
        or _number("PALS_LOCAL_SIZE", 1) > _number("SLURM_STEP_NUM_TASKS")
    )


def _number(name: str, default: int | None = None) -> int:
    text = os.environ.get(name, str(default))
    if not text.isdecimal():
        raise InputError(f"{name}={text} and its launcher's other variables do not name a rank. Correct or unset them.")
    return int(text)


def launch_id(world: int | None = None) -> str | None:
    """Returns a name that all `world` ranks of one launch share and other launches lack, if the launcher gives one."""
    env, size = os.environ, str(world or this_rank().world)
    if env.get("TORCHELASTIC_RUN_ID", "none") != "none":
        return env["TORCHELASTIC_RUN_ID"]
    if env.get("OMPI_COMM_WORLD_SIZE") == size and env.get("PMIX_NAMESPACE"):
        return env["PMIX_NAMESPACE"]
    in_step = "SLURM_STEP_ID" in env and "SLURM_JOB_ID" in env
    if env.get("PALS_APID") and (not in_step or _under_pals()):
        return env["PALS_APID"]
    if in_step and _step_holds(size):
        return f"{env['SLURM_JOB_ID']}.{env['SLURM_STEP_ID']}"
    return None


def _step_holds(world: str) -> bool:
    """Whether all ranks are in this Slurm step. A script may also start a step on each node, and let them join."""
    env, tasks = os.environ, os.environ.get("SLURM_STEP_NUM_TASKS")
    if tasks and tasks in (world, env.get("GROUP_WORLD_SIZE")):  # a task is a rank, or a node's torchrun
        return True
    return any(env.get(name) == world for name in _RANKS_ON_NODE)


def launch_key(world: int) -> str:
    """Returns all that is known to tell this launch from another. Without a `launch_id`, two launches may agree."""
    return " ".join([str(world), launch_id(world) or "", *(os.environ.get(name, "") for name in _OF_A_LAUNCH)])
