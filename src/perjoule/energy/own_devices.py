"""The rank and the GPUs of a user's program. It asks torch only if the program has imported it."""

from __future__ import annotations

import dataclasses
import os
import sys
from typing import Any

from perjoule.core.platforms import CPU, CUDA, ROCM, Platform
from perjoule.core.ranks import Rank, this_rank
from perjoule.energy.coverage import job_extent
from perjoule.energy.limits import Gpu, own_gpu

_STRAY = 0.1  # of the fullest GPU's memory. Ranks often leave a little on GPU 0.
_OTHER_FRAMEWORKS = {"jax", "tensorflow", "cupy", "paddle"}


def process_group() -> Any:
    """Returns torch.distributed, once the program has formed its group."""
    distributed = sys.modules.get("torch.distributed")
    return distributed if distributed and distributed.is_available() and distributed.is_initialized() else None


def running_rank() -> Rank:
    """Returns this process's rank. The process group knows best, since some launchers set few variables or none."""
    launched, group = this_rank(), process_group()
    if not group:
        return launched
    index, world = group.get_rank(), group.get_world_size()
    if (index, world) == (launched.index, launched.world):
        return dataclasses.replace(launched, world_known=True)
    local = os.environ.get("LOCAL_RANK", "")
    # Otherwise each process that the launcher started has spawned the ranks of its node.
    return Rank(index, world, int(local) if local.isdecimal() else index % -(-world // launched.world), launched.host)


def shares_its_node(rank: Rank) -> bool:
    if rank.local or not rank.world_known:
        return True
    launched = this_rank()
    extent = job_extent(launched)
    return rank.world > 1 and not (
        rank.world == launched.world and (extent.ranks_here or rank.world / (extent.nodes or 1)) == 1
    )


def active_cuda() -> Any:
    """Returns torch.cuda, once the program has used a GPU through it."""
    cuda = sys.modules.get("torch.cuda")
    return cuda if cuda and cuda.is_initialized() else None


def numbers_in_use() -> list[int]:
    """Returns torch's numbers of the GPUs that hold this process's tensors, whichever is the current device."""
    cuda = active_cuda()
    held = [cuda.memory_reserved(number) for number in range(cuda.device_count())] if cuda else []
    return [number for number, size in enumerate(held) if size > _STRAY * max(held)]


def wait_for_gpus() -> None:
    for number in numbers_in_use():
        active_cuda().synchronize(number)


def torch_has_gpus() -> bool:
    cuda = sys.modules.get("torch.cuda")
    return bool(cuda and cuda.is_available())


def leaves_gpus_idle() -> bool:
    """Whether a program that has taken steps could use a GPU and does not, with no framework but torch loaded."""
    return torch_has_gpus() and not numbers_in_use() and not sys.modules.keys() & _OTHER_FRAMEWORKS


def gpus_in_use() -> list[Gpu]:
    numbers = numbers_in_use()
    uuids = [getattr(active_cuda().get_device_properties(number), "uuid", None) for number in numbers]
    return list(filter(None, (own_gpu(uuid and str(uuid), number) for uuid, number in zip(uuids, numbers))))


def own_gpus(rank: Rank) -> list[Gpu]:
    """Returns the GPUs that torch uses, else the local rank's among those that the environment shows."""
    return gpus_in_use() or list(filter(None, [own_gpu(None, rank.local)]))


def platform_of(gpus: list[Gpu]) -> Platform:
    """Returns the platform. A GPU that torch uses counts even if no driver shows it, so its energy is not estimated."""
    if gpus or not numbers_in_use():
        return gpus[0].platform if gpus else CPU
    return ROCM if sys.modules["torch"].version.hip else CUDA
