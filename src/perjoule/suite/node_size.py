"""The cores that a Slurm job can have, for a site that does not state them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from perjoule.suite import slurm
from perjoule.suite.node_filter import barred_nodes


class NodeSize(NamedTuple):
    name: str
    cores: int
    threads_per_core: int  # as Slurm counts them
    gpus: int


def smallest_share(request: slurm.NodeRequest, gpus: int, gpu_resource: str) -> int | None:
    """The fewest cores that a fitting node has for each GPU, or in all if the job has none. None if unknown."""
    nodes = _node_sizes(request, gpu_resource)
    barred = barred_nodes([node.name for node in nodes], request)
    nodes = [node for node in nodes if node.name not in barred]
    if gpus and any(node.gpus for node in nodes):
        nodes = [node for node in nodes if node.gpus]
    if not nodes:
        return None

    def shares(node: NodeSize) -> int:
        return (node.gpus or gpus) if gpus else 1

    smallest = min(nodes, key=lambda node: node.cores / shares(node))
    return max(1, _usable_cores(smallest, request.clusters) // shares(smallest))


def _node_sizes(request: slurm.NodeRequest, gpu_resource: str) -> list[NodeSize]:
    nodes = []
    queues = request.queue.split(",")
    for name, queue, cpus, sockets, per_socket, most, gres in slurm.node_fields(
        "%N|%P|%c|%X|%Y|%B|%G", request.clusters
    ):
        in_queue = queue.removesuffix("*") in queues if request.queue else queue.endswith("*")
        if not in_queue or not cpus.isdecimal() or not int(cpus):
            continue
        cores = int(cpus)
        if sockets.isdecimal() and per_socket.isdecimal():
            cores = min(cores, int(sockets) * int(per_socket)) or cores
        threads = int(cpus) // cores
        if most.isdecimal():  # the queue's MaxCPUsPerNode
            cores = min(cores, int(most) // threads)
        nodes.append(NodeSize(name, cores, threads, _count(gres, gpu_resource or "gpu")))
    return nodes


def _count(gres: str, resource: str) -> int:
    """How many of a resource, such as `gpu` or `gpu:a100`, are in a text such as `gpu:a100:4(S:0,1),nic:2`."""
    return sum(map(int, re.findall(rf"(?:^|,){re.escape(resource)}(?::[^:,(]+)*?:(\d+)(?=[(,]|$)", gres)))


def _usable_cores(node: NodeSize, clusters: Sequence[str]) -> int:
    """Without those that are kept for the system, which sinfo does not show."""
    shown = slurm.ask("scontrol", *clusters, "show", "node", node.name)
    usable = re.search(r"\bCPUEfctv=(\d+)", shown.stdout if shown else "")
    return min(node.cores, int(usable[1]) // node.threads_per_core) if usable else node.cores
