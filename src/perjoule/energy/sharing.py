"""Whether the hardware behind a sensor also works for someone else: other jobs on a node, other processes on a GPU."""

from __future__ import annotations

import contextlib
import os
import re
import subprocess
from pathlib import Path
from typing import Collection

from perjoule.core.processes import descends_from, family
from perjoule.energy.channel import Target

# Slurm's count of a node's CPUs. A job script sets it for an image, which has no sinfo.
NODE_CPUS = "PERJOULE_NODE_CPUS"
_RANK_VARIABLES = ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "PALS_RANKID", "SLURM_PROCID")
# All ranks of one launch on a node agree on these.
_LAUNCH_VARIABLES = (
    *("SLURM_JOB_ID", "SLURM_STEP_ID", "PALS_APID", "PMIX_NAMESPACE", "TORCHELASTIC_RUN_ID"),
    *("MASTER_PORT", "WORLD_SIZE", "PMI_SIZE"),
)
_HOST_PID_NAMESPACE = "pid:[4026531836]"  # a constant of the kernel
_COMPUTE_DEVICES = ("/dev/nvidia-uvm", "/dev/kfd")  # CUDA and HIP keep these open


def threads_per_core() -> int:
    try:
        with open("/sys/devices/system/cpu/smt/active") as stream:
            return 2 if stream.read().strip() == "1" else 1
    except OSError:
        return 1


def node_is_shared(gpus: int = 0) -> bool:
    """Whether Slurm gave this job less than the node's CPUs, or fewer than its `gpus`."""
    env = os.environ
    if env.get("SLURM_GPUS_ON_NODE", "").isdecimal() and int(env["SLURM_GPUS_ON_NODE"]) < gpus:
        return True
    if not env.get("SLURM_CPUS_ON_NODE", "").isdecimal():
        return False
    threads = os.cpu_count() or 0
    cores = threads // threads_per_core()
    # Inside a step the first is the step's share. The job's reads like 72(x2),36.
    of_step = int(env["SLURM_CPUS_ON_NODE"])
    of_job = min(map(int, re.findall(r"(?:^|,)(\d+)", env.get("SLURM_JOB_CPUS_PER_NODE", ""))), default=0)
    if env.get("SLURM_THREADS_PER_CORE") == "1":  # the job's count is then of cores, and a step's still of threads
        return max(of_job or of_step, of_step // threads_per_core()) < cores
    granted = max(of_step, of_job)
    if granted == cores < threads:
        # This is all of a node whose cores Slurm counts, and half of one whose threads it counts.
        return _slurms_cpus() != granted
    return granted < max(cores, threads * 7 / 8)  # some sites keep an eighth of the threads for the system


def _slurms_cpus() -> int | None:
    """Returns how many CPUs Slurm takes this node to have, or None if it cannot be asked."""
    count, node = os.environ.get(NODE_CPUS, ""), os.environ.get("SLURMD_NODENAME")
    if node and not count:
        command = ["sinfo", "--noheader", "--all", "--Node", f"--nodes={node}", "--format=%c"]
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            count = subprocess.run(command, capture_output=True, text=True, timeout=5).stdout.partition("\n")[0]
    return int(count) if count.strip().isdecimal() else None


def has_strangers(users: Collection[int], target: Target) -> bool:
    """Whether any of a GPU's processes is neither the measured program's nor another rank's of its launch."""
    others = [pid for pid in users if not _is_ours(pid, target)]
    if not others:
        return False
    if _link("/proc/self/ns/pid") == _HOST_PID_NAMESPACE:
        return any(map(_is_running, others))
    # In a container the driver gives the host's process ids, so ours can only be counted.
    unlisted = [pid for pid in family(target.pid) if pid not in users and _computes(pid)]
    return len(others) > len(unlisted)


def _is_ours(pid: int, target: Target) -> bool:
    return descends_from(pid, target.pid) or _is_sibling(pid, target) or _came_through_srun(pid, target)


def _is_sibling(pid: int, target: Target) -> bool:
    """Whether the process is another rank of the launch, or was started by one."""
    if target.world == 1:
        return False
    # mp.spawn and Lightning name no ranks in the environment. Their ranks have a parent that runs the same Python.
    parent = _parent(target.pid)
    if _link(f"/proc/{parent}/exe") == _link(f"/proc/{target.pid}/exe") and descends_from(pid, parent):
        return True
    ours, theirs = _environment(target.pid), _environment(pid)
    if any(ours.get(name) != theirs.get(name) for name in _LAUNCH_VARIABLES):
        return False
    return any(ours[name] != theirs[name] for name in _RANK_VARIABLES if name in ours and name in theirs)


def _came_through_srun(pid: int, target: Target) -> bool:
    """Whether the process is a task of our job while the measured program runs srun, whose children it is not."""
    job = _environment(pid).get("SLURM_JOB_ID")
    if not job or job != os.environ.get("SLURM_JOB_ID"):
        return False
    return any(_link(f"/proc/{member}/exe").endswith("/srun") for member in family(target.pid))


def _parent(pid: int) -> int:
    with contextlib.suppress(OSError):
        return int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])
    return pid


def _link(path: str | Path) -> str:
    with contextlib.suppress(OSError):
        return os.readlink(path)
    return ""


def _environment(pid: int) -> dict[str, str]:
    """Returns the variables that a process was started with. Empty for another user's."""
    try:
        entries = os.fsdecode(Path(f"/proc/{pid}/environ").read_bytes()).split("\0")
    except OSError:
        return {}
    return dict(entry.split("=", 1) for entry in entries if "=" in entry)


def _is_running(pid: int) -> bool:
    """Whether a process lives. A driver may list one that has just ended, and /proc may hide other users'."""
    try:
        os.getsid(pid)
        state = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[:1]
    except ProcessLookupError:
        return False
    except OSError:
        return True
    return state != [b"Z"]


def _computes(pid: int) -> bool:
    with contextlib.suppress(OSError):
        return any(_link(file) in _COMPUTE_DEVICES for file in Path(f"/proc/{pid}/fd").iterdir())
    return False
