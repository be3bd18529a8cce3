"""The ranks of a job: how they find each other, and how they agree after each step."""

from __future__ import annotations

import os
import socket
from datetime import timedelta
from pathlib import Path
from typing import Any, Sequence

import torch
from torch import Tensor, distributed

from perjoule.core import rendezvous
from perjoule.core.ranks import Rank
from perjoule.core.rendezvous import own_address
from perjoule.train import nccl
from perjoule.train.devices import is_gpu

_RENDEZVOUS_TIMEOUT = timedelta(seconds=rendezvous.TIMEOUT_S)


class PendingSums:
    """Sums over the ranks that may still be on their way from the device."""

    def __init__(self, sums: Tensor) -> None:
        self._sums, self._arrived = sums, None
        if sums.is_cuda:
            self._sums = torch.empty_like(sums, device="cpu", pin_memory=True).copy_(sums, non_blocking=True)
            self._arrived = torch.cuda.Event()
            self._arrived.record()

    def wait(self) -> list[float]:
        if self._arrived is not None:
            self._arrived.synchronize()  # for this step only: the next one is queued already
        return self._sums.tolist()


class ProcessGroup:
    def __init__(self, rank: Rank, device: torch.device, folder: Path) -> None:
        self.rank, self._device = rank, device
        self._nccl_log: Path | None = None  # only rank 0 keeps one
        if rank.world == 1:
            return
        options: dict[str, Any] = {"backend": "gloo"}
        if is_gpu(device):
            options = {"backend": "nccl", "device_id": device}
            if rank.index == 0:
                self._nccl_log = folder / "nccl.log"
                nccl.keep_log(self._nccl_log)
        # An address left in the environment by something else must not join two jobs.
        if "TORCHELASTIC_RUN_ID" not in os.environ:
            options["store"] = _rendezvous(rank, folder)
        distributed.init_process_group(rank=rank.index, world_size=rank.world, **options)

    def all_reduce(self, scalar: Tensor | None, votes: Sequence[bool]) -> PendingSums:
        own = torch.zeros(1, device=self._device) if scalar is None else scalar.detach().reshape(1).float()
        sums = torch.tensor([0, *votes], dtype=torch.float32, pin_memory=is_gpu(self._device))
        sums = sums.to(self._device, non_blocking=True)
        sums[:1].copy_(own, non_blocking=True)
        if self.rank.world > 1:
            distributed.all_reduce(sums)
        return PendingSums(sums)

    def barrier(self) -> None:
        """Returns when every rank's device has finished its work."""
        self.all_reduce(None, ()).wait()

    def facts(self) -> dict[str, str | None]:
        """For the provenance."""
        return nccl.facts(self._nccl_log) if self._nccl_log else {}

    def leave(self) -> None:
        if self.rank.world > 1:
            # The sums must outlive the group. Freeing them takes the GIL, which is held while gloo's worker is joined.
            last = self.all_reduce(None, ())
            last.wait()
            distributed.destroy_process_group()


def _rendezvous(rank: Rank, folder: Path) -> Any:
    """Rank 0 listens on a port that the kernel picks, and leaves a note in the run folder."""
    if rank.index == 0:
        listener = socket.create_server((own_address(), 0), backlog=rank.world)
        address, port = listener.getsockname()
        if torch.__version__ >= "2.1":
            given: dict[str, Any] = {"master_listen_fd": listener.detach()}
            if "2.4" <= torch.__version__ < "2.8":  # their default server cannot take over a socket
                given["use_libuv"] = False
        else:
            listener.close()
            given = {}
        store = distributed.TCPStore(address, port, rank.world, True, _RENDEZVOUS_TIMEOUT, False, **given)
        rendezvous.publish_address(folder, rank, address, port)
        return store
    address, port = rendezvous.await_address(folder, rank)
    return distributed.TCPStore(address, port, rank.world, False, _RENDEZVOUS_TIMEOUT)
