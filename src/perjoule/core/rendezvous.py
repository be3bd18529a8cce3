"""How ranks find each other through the run's folder. That works even where their network does not."""

from __future__ import annotations

import fcntl
import os
import socket
import struct
import time
from pathlib import Path
from typing import Callable

from perjoule.core.errors import RunFailure
from perjoule.core.files import write_text
from perjoule.core.ranks import Rank, launch_id

NAME_INTERFACE = "Name the nodes' common network interface: `interface` in the site file, or GLOO_SOCKET_IFNAME."
_GET_INTERFACE_ADDRESS = 0x8915  # SIOCGIFADDR


def own_address() -> str:
    """Return the address at which a job's other nodes reach this one."""
    interface = os.environ.get("GLOO_SOCKET_IFNAME", "").partition(",")[0]
    try:
        if not interface:
            return socket.gethostbyname(socket.gethostname())
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
            request = struct.pack("256s", interface.encode())
            return socket.inet_ntoa(fcntl.ioctl(probe, _GET_INTERFACE_ADDRESS, request)[20:24])
    except OSError as error:
        subject = interface or "the host name"
        raise RunFailure(f"{subject} has no IPv4 address here ({error}). {NAME_INTERFACE}") from None


TIMEOUT_S = 600.0


def wait_for(folder: Path, is_ready: Callable[[list[str]], bool], world: int, seconds: float) -> bool:
    """Waits until `is_ready` holds for the names in a folder, and returns whether that was in time.

    Listing the folder gets past a network file system's memory of a missing name. Many ranks look less often.
    """
    deadline = time.monotonic() + seconds
    while not is_ready(os.listdir(folder)):
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02 + world / 1000)
    return True


def meet(folder: Path, rank: Rank, until: float, vote: bool = False) -> bool | None:
    """Waits for all ranks, and returns whether any voted. None if the Unix time `until` came first."""
    folder.mkdir(exist_ok=True)
    (folder / (f"{rank.index}+" if vote else str(rank.index))).touch()
    if not wait_for(folder, lambda names: len(names) >= rank.world, rank.world, until - time.time()):
        return None
    return any(name.endswith("+") for name in os.listdir(folder))


def publish_address(folder: Path, rank: Rank, address: str, port: int) -> None:
    """Tells the other ranks where rank 0 listens."""
    write_text(_address_file(folder, rank), f"{address} {port} {socket.gethostname()}")


def await_address(folder: Path, rank: Rank) -> tuple[str, int]:
    """Returns the address and the port that rank 0 has published."""
    path = _address_file(folder, rank)
    if not wait_for(folder, lambda names: path.name in names, rank.world, TIMEOUT_S):
        raise RunFailure(f"rank 0 never wrote {path}. The run folder must be shared by all nodes.")
    address, port, host = path.read_text().split()
    if address.startswith("127.") and host != socket.gethostname():
        raise RunFailure(f"rank 0 on {host} listens on {address}, which other nodes cannot reach. {NAME_INTERFACE}")
    return address, int(port)


def _address_file(folder: Path, rank: Rank) -> Path:
    return folder / f".rendezvous.{launch_id(rank.world) or 'local'}"
