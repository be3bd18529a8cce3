"""The nodes of a Slurm cluster, and whether a job could run on each."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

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
        """Why no job of these queues can start on the node, however long it waits."""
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
    """None if sinfo does not answer. It stars the default queue."""
    nodes: dict[str, Node] = {}
    default = ""
    for name, queue, state, reason in slurm.node_fields("%N|%P|%T|%E", options):
        default = queue[:-1] if queue.endswith("*") else default
        earlier = nodes[name].queues if name in nodes else frozenset()
        nodes[name] = Node(earlier | {queue.removesuffix("*")}, state.lower(), reason)
    return Cluster(nodes, default) if nodes else None
