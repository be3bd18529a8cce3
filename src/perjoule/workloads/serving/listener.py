"""Whether the server behind a URL runs on this node, and which process it is."""

from __future__ import annotations

import contextlib
import os
import re
import socket
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from perjoule.core.processes import family
from perjoule.energy.sensors.estimate import cpu_seconds

_LISTENING = "0A"  # in /proc/net/tcp
# These listen here for a server that may be anywhere.
_FORWARDERS = ("ssh", "sshd", "sshd-session", "socat", "kubectl", "oc", "nginx", "haproxy", "envoy", "caddy", "traefik")
_GPU_DEVICE = re.compile(r"/dev/(nvidia\d+|kfd)$")


class Listener(NamedTuple):
    is_here: bool
    pid: int | None = None  # another user's process cannot be found

    def cpu_s(self) -> float:
        """Returns the CPU time that its process and all below it have used so far."""
        return sum(map(cpu_seconds, family(self.pid))) if self.pid else 0.0

    def holds_a_gpu(self) -> bool:
        """Its open files tell, since a job that asked for no GPU may not be able to ask their driver."""
        assert self.pid
        names = set()
        for pid in family(self.pid):
            names |= _open_files(pid)
        return any(_GPU_DEVICE.search(name) for name in names)


def listener_of(url: str) -> Listener:
    parts = urlsplit(url)
    port = parts.port or socket.getservbyname(parts.scheme)
    if not _is_own_address(parts.hostname or ""):
        return Listener(False)
    pid = _holder(_listening_sockets(port))
    if pid and Path(f"/proc/{pid}/comm").read_text().strip() in _FORWARDERS:
        return Listener(False)
    return Listener(True, pid)


def _is_own_address(host: str) -> bool:
    """Only a node's own addresses can be bound."""
    try:
        family, _, _, _, address = socket.getaddrinfo(host, 0, type=socket.SOCK_STREAM)[0]
        with socket.socket(family) as probe:
            probe.bind(address)
    except OSError:
        return False
    return True


def _listening_sockets(port: int) -> set[str]:
    """Returns them as /proc/PID/fd names them."""
    sockets = set()
    for table in Path("/proc/net").glob("tcp*"):
        for fields in map(str.split, table.read_text().splitlines()[1:]):
            if fields[3] == _LISTENING and fields[1].endswith(f":{port:04X}"):
                sockets.add(f"socket:[{fields[9]}]")
    return sockets


def _holder(sockets: set[str]) -> int | None:
    """Workers inherit their parent's socket, and the parent usually has the lowest id."""
    for pid in sorted(int(entry) for entry in os.listdir("/proc") if entry.isdigit()):
        if sockets & _open_files(pid):
            return pid
    return None


def _open_files(pid: int) -> set[str]:
    """Returns none for another user's process, or one that has ended."""
    names = set()
    with contextlib.suppress(OSError):
        for descriptor in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(OSError):  # it has been closed since
                names.add(os.readlink(f"/proc/{pid}/fd/{descriptor}"))
    return names
