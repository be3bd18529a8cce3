"""The nodes of a Slurm cluster: whether a job could run on each, which ones its options bar, and their cores."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from perjoule.core.errors import InputError
from perjoule.core.hostlist import expand
from perjoule.suite import slurm

# A node in maintenance or in a reservation is not among these, since machines are often accepted in one.
_OUT_OF_SERVICE = ("down", "drain", "fail", "future", "inval")


class Node(NamedTuple):
    queues: frozenset[str]
    state: str  # as sinfo gives it, with its flags: `idle~`, `down*`
    reason: str

    def idle(self, in_reservation: bool) -> bool:
        """Whether a job could start here now. A reserved node takes only the jobs of a reservation."""
        states = ("idle", "maint", "reserved") if in_reservation else ("idle",)
        return self.state.startswith(states) and "*" not in self.state


class Cluster(NamedTuple):
    nodes: Mapping[str, Node]
    default_queue: str

    def nodes_of(self, queues: Collection[str]) -> list[str]:
        return [name for name, node in self.nodes.items() if not node.queues.isdisjoint(queues)]

    def obstacle(self, name: str, queues: Collection[str]) -> str | None:
        """Say why no job of these queues can start on the node, however long it waits."""
        node = self.nodes.get(name)
        if node is None or node.queues.isdisjoint(queues):
            return f"{name} is not in the queue {' or '.join(queues)}"
        if not node.state.startswith(_OUT_OF_SERVICE):
            return None
        state = f"{name} is {node.state.rstrip('*~#!%$@^-+')}"
        return state if node.reason in ("", "none") else f"{state} ({node.reason})"

    def idle(self, names: Sequence[str], in_reservation: bool) -> bool:
        return all(name in self.nodes and self.nodes[name].idle(in_reservation) for name in names)


def read_cluster(options: Sequence[str] = ()) -> Cluster | None:
    """Ask sinfo for the nodes and the default queue, which it stars. None if it does not answer."""
    nodes: dict[str, Node] = {}
    default = ""
    for name, queue, state, reason in slurm.node_fields("%N|%P|%T|%E", options):
        default = queue[:-1] if queue.endswith("*") else default
        earlier = nodes[name].queues if name in nodes else frozenset()
        nodes[name] = Node(earlier | {queue.removesuffix("*")}, state.lower(), reason)
    return Cluster(nodes, default) if nodes else None


def barred_nodes(hosts: Iterable[str], request: slurm.NodeRequest) -> dict[str, str]:
    """Return the hosts that a job's `--exclude` or `--constraint` bars it from, each with the reason."""
    excluded = set(_excluded(request.exclude))
    features = _features(request.clusters) if request.constraint else {}
    barred = {}
    for host in hosts:
        if host in excluded:
            barred[host] = f"{host} is barred by --exclude"
        elif host in features and not satisfies(features[host], request.constraint):
            barred[host] = f"{host} is barred by --constraint={request.constraint}"
    return barred


def _excluded(value: str) -> list[str]:
    """Return the hosts of `--exclude`. Slurm takes a value with a slash for the name of a file of hosts."""
    if "/" not in value:
        return expand(value)
    try:
        lines = Path(value).read_text(encoding="utf-8").splitlines()
    except (OSError, UnicodeError):
        raise InputError(f"--exclude names the file {value}, which cannot be read. Give its full path.") from None
    hosts = []
    for line in lines:
        hosts += expand(line.partition("#")[0].strip())
    return hosts


def _features(clusters: tuple[str, ...]) -> dict[str, set[str]]:
    return {name: set(features.split(",")) for name, features in slurm.node_fields("%N|%f", clusters)}


def satisfies(features: Collection[str], constraint: str) -> bool:
    """Whether a node with these features can be in a job with this constraint."""
    if "*" in constraint:  # it counts nodes, and any node may be among the others
        return True
    return _evaluate(iter(re.findall(r"[&,|()\[\]]|[^&,|()\[\]\s]+", constraint)), features)


def _evaluate(tokens: Iterator[str], features: Collection[str]) -> bool:
    """Read up to the closing bracket. Slurm goes from left to right: `&` binds no tighter than `|`."""
    value, operator = True, "&"
    for token in tokens:
        if token in (")", "]"):
            break
        if token in ("&", ",", "|"):
            operator = token
            continue
        operand = _evaluate(tokens, features) if token in ("(", "[") else token in features
        value = (value or operand) if operator == "|" else (value and operand)
    return value


class NodeSize(NamedTuple):
    name: str
    cores: int
    threads_per_core: int  # as Slurm counts them
    gpus: int


def smallest_share(request: slurm.NodeRequest, gpus: int, gpu_resource: str) -> int | None:
    """Return the fewest cores that a fitting node has for each GPU, or in all if the job has none. None if unknown."""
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
    """Count a resource, such as `gpu` or `gpu:a100`, in a text such as `gpu:a100:4(S:0,1),nic:2`."""
    return sum(map(int, re.findall(rf"(?:^|,){re.escape(resource)}(?::[^:,(]+)*?:(\d+)(?=[(,]|$)", gres)))


def _usable_cores(node: NodeSize, clusters: Sequence[str]) -> int:
    """Return a node's cores without those that are kept for the system, which sinfo does not show."""
    shown = slurm.ask("scontrol", *clusters, "show", "node", node.name)
    usable = re.search(r"\bCPUEfctv=(\d+)", shown.stdout if shown else "")
    return min(node.cores, int(usable[1]) // node.threads_per_core) if usable else node.cores
