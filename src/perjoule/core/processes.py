"""Processes, as /proc shows them. Jobs have no psutil."""

from __future__ import annotations

import os
import time

TICKS_PER_S = os.sysconf("SC_CLK_TCK")
_STATE, _GROUP, _START = 0, 2, 19  # among `stat_fields`


def stat_fields(pid: int) -> list[bytes] | None:
    """Returns the fields of /proc/PID/stat after the command name, which may hold spaces and brackets."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as stream:
            return stream.read().rpartition(b")")[2].split() or None
    except OSError:
        return None


def descends_from(pid: int, ancestor: int) -> bool:
    while pid > 1 and pid != ancestor:
        fields = stat_fields(pid)
        pid = int(fields[1]) if fields else 0
    return pid == ancestor


def family(root: int, parents: dict[int, int] | None = None) -> list[int]:
    """Return `root` and its descendants, parents first, without the calling process.

    Pass the same `parents` again, and only new processes are read: a busy node has thousands.
    """
    parents = {} if parents is None else parents
    alive = {int(entry) for entry in os.listdir("/proc") if entry.isdigit()} - {os.getpid()}
    for pid in parents.keys() - alive:
        del parents[pid]
    for pid in alive:
        # A process gets another parent only when its own has ended.
        if pid not in parents or (parents[pid] and parents[pid] not in alive):
            fields = stat_fields(pid)
            parents[pid] = int(fields[1]) if fields else 0
    children: dict[int, list[int]] = {}
    for pid, parent in parents.items():
        children.setdefault(parent, []).append(pid)
    members = [root]
    for pid in members:
        members.extend(children.get(pid, ()))
    return members


def _live_fields(pid: int) -> list[bytes] | None:
    """Return `stat_fields`, unless the process has ended. It stays in /proc until its parent has waited for it."""
    fields = stat_fields(pid)
    return fields if fields and fields[_STATE] not in b"ZX" else None


def is_running(pid: int) -> bool:
    return _live_fields(pid) is not None


def is_stopped(pid: int) -> bool:
    fields = stat_fields(pid)
    return fields is not None and fields[_STATE] == b"T"


def group_members(group: int) -> list[int]:
    """Returns the running processes of a process group."""
    members = []
    for entry in filter(str.isdigit, os.listdir("/proc")):
        fields = _live_fields(int(entry))
        if fields and int(fields[_GROUP]) == group:
            members.append(int(entry))
    return members


def own_start_time() -> float:
    """Returns the Unix time at which this process began."""
    fields = stat_fields(os.getpid())
    since_boot_s = int(fields[_START]) / TICKS_PER_S if fields else 0.0
    return time.time() - (time.clock_gettime(time.CLOCK_BOOTTIME) - since_boot_s)


def own_signature() -> str:
    """Returns words that no other process has, on any machine, for `has_ended`."""
    fields = stat_fields(os.getpid())
    return f"{_pid_space()} {os.getpid()} {int(fields[_START]) if fields else 0}"


def has_ended(signature: str) -> bool:
    """Whether that process is known to be gone. Nothing is known of one on another node, or in another container."""
    parts = signature.split()
    if len(parts) != 3:
        return False
    pid_space, pid, start = parts
    if pid_space != _pid_space() or pid_space == "unknown":
        return False
    fields = _live_fields(int(pid))
    return not fields or fields[_START].decode() != start


def _pid_space() -> str:
    """Names the boot and the namespace in which process ids have their meaning."""
    try:
        with open("/proc/sys/kernel/random/boot_id") as stream:
            return stream.read().strip() + os.readlink("/proc/self/ns/pid")
    except OSError:
        return "unknown"
