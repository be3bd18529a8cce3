"""The measured process and its descendants, from /proc."""

from __future__ import annotations

import os

_TICKS = os.sysconf("SC_CLK_TCK")


def _stat(pid: int) -> list[bytes] | None:
    """The fields after the command name, which may itself hold spaces and brackets."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as stream:
            return stream.read().rpartition(b")")[2].split() or None
    except OSError:
        return None


def descends_from(pid: int, ancestor: int) -> bool:
    while pid > 1 and pid != ancestor:
        fields = _stat(pid)
        pid = int(fields[1]) if fields else 0
    return pid == ancestor


def family(root: int, parents: dict[int, int] | None = None) -> list[int]:
    """`root` and its descendants, parents first, without the calling process.

    Pass the same `parents` again, and only new processes are read: a busy node has thousands.
    """
    parents = {} if parents is None else parents
    alive = {int(entry) for entry in os.listdir("/proc") if entry.isdigit()} - {os.getpid()}
    for pid in parents.keys() - alive:
        del parents[pid]
    for pid in alive:
        # A process gets another parent only when its own has ended.
        if pid not in parents or (parents[pid] and parents[pid] not in alive):
            fields = _stat(pid)
            parents[pid] = int(fields[1]) if fields else 0
    children: dict[int, list[int]] = {}
    for pid, parent in parents.items():
        children.setdefault(parent, []).append(pid)
    members = [root]
    for pid in members:
        members.extend(children.get(pid, ()))
    return members


def cpu_seconds(pid: int) -> float:
    """User and system time, with that of the children it has waited for."""
    fields = _stat(pid)
    return sum(map(int, fields[11:15])) / _TICKS if fields else 0.0


def threads_per_core() -> int:
    try:
        with open("/sys/devices/system/cpu/smt/active") as stream:
            return 2 if stream.read().strip() == "1" else 1
    except OSError:
        return 1
