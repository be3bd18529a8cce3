"""The Ray that a sweep runs on: one that is given, one over a Slurm allocation, or one on this machine."""

from __future__ import annotations

import contextlib
import json
import logging
import os
import secrets
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from perjoule.core import supervisor
from perjoule.core.errors import InputError, RunFailure
from perjoule.core.rendezvous import NAME_INTERFACE, own_address
from perjoule.study.sweep.plan import Capacity
from perjoule.study.sweep.private_ray import NO_REPORTS, private_home

_NODE_RESOURCES = ("num_cpus", "num_gpus", "resources", "object_store_memory", "_memory")
_JOIN_TIMEOUT_S = 300
_QUIET = {"log_to_driver": False, "logging_level": logging.ERROR}
_SMALL_STORE = 2**27  # trials exchange no data, and Ray would take a third of the memory


@contextlib.contextmanager
def connected(options: dict[str, Any], log: Path) -> Iterator[Capacity]:
    """Start or join Ray, and yield what its largest nodes have."""
    nodes = _allocated_nodes()
    with contextlib.ExitStack() as stack:
        if "address" in options:
            ray = _init(NO_REPORTS, options)
            stack.callback(ray.shutdown)
        else:
            settings = stack.enter_context(private_home(secrets.token_hex(32), one_machine=not nodes))
            head = {"object_store_memory": _SMALL_STORE, "_temp_dir": settings["HOME"], **options}
            if nodes:  # this process may be on a login node, so it offers nothing itself
                resources = {name: head.pop(name) for name in _NODE_RESOURCES if name in head}
                head.update(num_cpus=0, num_gpus=0, object_store_memory=_SMALL_STORE, _node_ip_address=_head_address())
            else:
                head.setdefault("num_cpus", len(os.sched_getaffinity(0)))
            ray = _init(settings, {**head, "address": "local", "include_dashboard": False})
            stack.callback(ray.shutdown)
            if nodes:
                stack.enter_context(_slurm_nodes(ray, nodes, resources, log))
        alive = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        cpus = max(node.get("CPU", 0) for node in alive)
        gpus = max(node.get("GPU", 0) for node in alive)
        yield Capacity(int(cpus), int(gpus))


def _allocated_nodes() -> int:
    """Return the nodes of a Slurm allocation, or 0 unless it has some that this process is not on."""
    nodes = int(os.environ.get("SLURM_JOB_NUM_NODES") or 0)
    return nodes if nodes > 1 or "SLURMD_NODENAME" not in os.environ else 0


def _head_address() -> str:
    address = own_address()
    if address.startswith("127."):
        raise InputError(f"this node's address is {address}, which the other nodes cannot reach. {NAME_INTERFACE}")
    return address


def _init(settings: dict[str, str], options: dict[str, Any]) -> Any:
    home = str(Path.home())
    os.environ.update(settings)
    try:
        import ray  # only now: it reads its settings as it is imported

        ray.init(**{**_QUIET, **options})
    except Exception as error:  # it raises a dozen kinds
        detail = " ".join(str(error).split())[:300]
        if options["address"] == "local":
            raise RunFailure(f"Ray did not start: {detail}") from None
        raise InputError(f"cannot join Ray at {options['address']} ({detail}). Check the address and token.") from None
    finally:
        os.environ["HOME"] = home
    return ray


@contextlib.contextmanager
def _slurm_nodes(ray: Any, nodes: int, resources: dict[str, Any], log: Path) -> Iterator[None]:
    """Start Ray on each node of the allocation.

    The token travels in the environment, where other users cannot read it.
    """
    step = ["srun", f"--nodes={nodes}", f"--ntasks={nodes}", "--ntasks-per-node=1", "--whole", "--overlap"]
    step += ["--cpu-bind=none", "--export=ALL", sys.executable, "-m", "perjoule.study.sweep.private_ray"]
    step += [ray.get_runtime_context().gcs_address, json.dumps(resources), str(log.absolute())]
    # These would shape the step as the allocation's own tasks, not as one that takes each whole node.
    env = {n: v for n, v in os.environ.items() if not n.endswith(("_PER_TASK", "_GPU_BIND", "_TRES_BIND"))}
    with log.open("ab") as stream:
        process = subprocess.Popen(
            step,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=stream,
            stderr=stream,
            start_new_session=True,  # Ctrl-C is for the sweep
            preexec_fn=supervisor.tied_to_parent(signal.SIGTERM),
        )
    try:
        deadline = time.monotonic() + _JOIN_TIMEOUT_S
        while (joined := sum(node["Alive"] for node in ray.nodes()) - 1) < nodes:
            if process.poll() is not None or time.monotonic() > deadline:
                raise RunFailure(f"only {joined} of the allocation's {nodes} nodes joined Ray. See {log}.")
            time.sleep(0.2)
        yield
    finally:
        process.terminate()
        process.wait()
