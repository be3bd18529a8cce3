"""Planning `--each-node`: every job of the script becomes one job for each node, or for each group of nodes."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from perjoule.core.errors import InputError, suggest
from perjoule.core.hostlist import compress, expand
from perjoule.suite import slurm
from perjoule.suite.context import Context
from perjoule.suite.jube_files import read_configuration
from perjoule.suite.nodes import Cluster, barred_nodes, read_cluster
from perjoule.suite.plan import Planned, plan_benchmark, slot_of

WHOLE_QUEUE = "ALL"  # Slurm's own word for it
MAX_JOBS = 10_000


class Group(NamedTuple):
    hosts: tuple[str, ...]
    borrowed: tuple[str, ...] = ()  # those of them that only fill it up, and have a group of their own
    round: int = 1


def groups(hosts: Sequence[str], size: int, unusable: Sequence[str] = ()) -> list[Group]:
    """Form the groups that run together, of neighbours in the list.

    A node that is out of service takes no other's only place. Pairs run a second round, shifted by one node, so that
    each node has two partners.
    """
    aside = set(unusable) if len(hosts) - len(unusable) >= size else set()
    usable = [host for host in hosts if host not in aside]
    formed = _neighbours(usable, size, 1)
    if size == 2:
        taken = {frozenset(group.hosts) for group in formed}
        shifted = _neighbours([*usable[1:], usable[0]], size, 2)
        formed += [group for group in shifted if frozenset(group.hosts) not in taken]
    partners = itertools.cycle(usable)
    for host in filter(aside.__contains__, hosts):  # a resumed run tests it, once it is back
        borrowed = tuple(itertools.islice(partners, size - 1))
        formed.append(Group((host, *borrowed), borrowed))
    return formed


def _neighbours(hosts: Sequence[str], size: int, round: int) -> list[Group]:
    """Cut a list into groups. The first hosts fill up the last group."""
    neighbours = []
    for first in range(0, len(hosts), size):
        members = tuple(hosts[first : first + size])
        borrowed = tuple(hosts[: size - len(members)])
        neighbours.append(Group(members + borrowed, borrowed, round))
    return neighbours


def check_request(run: Path, context: Context) -> None:
    """Refuse --each-node where the site or the copy of the suite cannot do it."""
    if context.site.scheduler != "slurm":
        raise InputError("--each-node needs Slurm, and this site runs jobs on this machine. Drop it, or name a --site.")
    if not read_configuration(run).can_split:
        raise InputError("this copy of the suite is older than --each-node. Make a new one with `perjoule init`.")


def on_each_node(run: Path, context: Context, settings: list[Planned]) -> list[Planned]:
    """Plan each of the script's own jobs on each node. Each may have its own queue and its own number of nodes."""
    clusters = functools.cache(read_cluster)
    work = []
    for setting in settings:
        work += [(setting, group, about) for group, about in _groups_of(context, setting, clusters)]
    if len(work) > MAX_JOBS:
        raise InputError(
            f"these nodes and values make {len(work)} jobs, and --each-node takes at most {MAX_JOBS}. "
            "Split the host list, or sweep less."
        )
    planned = []
    for number, (setting, group, about) in enumerate(work):
        slot = slot_of(run, context, number)._replace(hosts=group.hosts)
        entry = plan_benchmark(context, setting.job.parameters, slot)
        record: dict[str, Any] = {**entry.record, "workpackage": setting.number}
        record["labels"] = {**record["labels"], "round": group.round}
        record["group"] = {"hosts": group.hosts, "borrowed": group.borrowed, **about}
        planned.append(entry._replace(record=record, summary=f"{compress(group.hosts)}: {entry.summary}"))
    return planned


def _groups_of(
    context: Context, setting: Planned, clusters: Callable[[tuple[str, ...]], Cluster | None]
) -> list[tuple[Group, dict[str, Any]]]:
    """Return each group, with its queues and the reasons why the job's options bar any of its nodes."""
    assert context.each_node
    request = slurm.request_of(setting.script, setting.record["submit"])
    cluster, size = clusters(request.clusters), setting.job.count("nodes")
    listed = None if context.each_node == WHOLE_QUEUE else expand(context.each_node)
    queues = (request.queue or (cluster.default_queue if cluster else "")).split(",")
    if cluster:
        hosts = checked_hosts(listed, queues, cluster)
    elif listed and context.dry_run:
        hosts = listed
    else:
        raise InputError("--each-node asks sinfo for the nodes, and got no answer. Run it where sinfo works.")
    if len(hosts) < size:
        raise InputError(
            f"the job takes {size} nodes, and {compress(hosts)} has {len(hosts)}. Name more, or lower nodes."
        )
    barred = barred_nodes(hosts, request)
    unusable = [host for host in hosts if host in barred or (cluster and cluster.obstacle(host, queues))]
    described = []
    for group in groups(hosts, size, unusable):
        reasons = [barred[host] for host in group.hosts if host in barred]
        described.append((group, {"queues": queues, "barred": reasons}))
    return described


def checked_hosts(listed: list[str] | None, queues: list[str], cluster: Cluster) -> list[str]:
    """Return the hosts to test: those listed, or else all of the queues'.

    Some of a list's nodes may be missing from Slurm, and get rows that say so. That all are is a mistake.
    """
    known = sorted(set().union(*(node.queues for node in cluster.nodes.values())))
    for queue in queues:
        if queue not in known:
            problem = f"Slurm has no nodes in a queue {queue!r}" if queue else "Slurm has no default queue"
            raise InputError(f"{problem}. Set it with -p queue=NAME. {suggest(queue, known)}")
    there = cluster.nodes_of(queues)
    if listed and set(listed).isdisjoint(there):
        raise InputError(
            f"none of {compress(listed)[:200]} is in the queue {' or '.join(queues)}, which has "
            f"{compress(there)[:200]}. Correct the host list, or set -p queue=NAME."
        )
    return listed or expand(compress(there))
