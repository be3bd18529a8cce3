"""Zeus's data loaders, for your own PyTorch loop. See docs/reference/python.md."""

from __future__ import annotations

import atexit
import dataclasses
import functools
import os
import sys
import time
import warnings
from typing import Any, ClassVar, Iterator

import torch
from torch.utils.data import DataLoader, Subset

from perjoule.core.errors import InputError
from perjoule.core.log import log
from perjoule.core.platforms import CPU
from perjoule.core.ranks import Rank, this_rank
from perjoule.energy.collector import scratch_collector
from perjoule.energy.limits import own_gpu
from perjoule.energy.methods import select
from perjoule.energy.own_devices import process_group, running_rank, wait_for_gpus
from perjoule.recording.zeus.job import Hardware, ZeusJob
from perjoule.recording.zeus.pass_log import PassLog
from perjoule.recording.zeus.settings import job_settings, log_prefix
from perjoule.train.devices import gpu_platform

__all__ = ["ProfileDataLoader", "ZeusDataLoader"]

_INTERVAL_MS = 100
_DOING_NOTHING = (
    "ZeusDataLoader measures nothing and sets no power limit outside a loop over its epochs(). In any other loop, "
    "use perjoule.track(..., search_power_limit='cost'), or an EnergyCallback of perjoule.integrations."
)


def _rank() -> Rank:
    """Processes that have formed no group are jobs of their own."""
    return running_rank() if process_group() else dataclasses.replace(this_rank(), index=0, world=1)


def _hardware(rank: Rank) -> Hardware:
    """Where torch has no CUDA, the loop may still drive a GPU through another library."""
    if not torch.cuda.is_available():
        gpu = own_gpu(None, rank.local)
        if gpu:
            log.warning(f"zeus: torch has no GPU, so the work is taken to run on {gpu.uuid}")
        return Hardware(gpu.platform if gpu else CPU, gpu)
    number = torch.cuda.current_device()
    uuid = getattr(torch.cuda.get_device_properties(number), "uuid", None)
    return Hardware(gpu_platform(), own_gpu(uuid and str(uuid), number))


@dataclasses.dataclass
class _EpochState:
    job: ZeusJob
    trained: bool = False
    reached: bool = False
    eval_batches: int = 0


class ZeusDataLoader(DataLoader):
    """With `max_epochs` it is the training loader, and `epochs()` runs the job. Without, it is for evaluation."""

    _epoch: ClassVar[_EpochState | None] = None  # the one that is running: an evaluation loader has no other way to it
    _in_use: ClassVar[bool] = False  # epochs() has been called, or the program has been told that it must be

    def __init__(self, *args: Any, max_epochs: int | None = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if max_epochs is not None and max_epochs < 1:
            raise InputError(f"max_epochs is {max_epochs}. Give at least 1, or leave it out for evaluation.")
        self._max_epochs, self._settings = max_epochs, job_settings() if max_epochs else None

    def epochs(self) -> Iterator[int]:
        """Numbers from 0. In each, go through this loader once, evaluate, and call `report_metric`."""
        if not self._settings or not self._max_epochs:
            raise InputError("epochs() belongs to the training loader. Give that one max_epochs.")
        ZeusDataLoader._in_use = True
        rank, size = _rank(), self.batch_size or getattr(self.batch_sampler, "batch_size", 1)
        if rank.index == 0:
            self._settings.clear_account(size)
        hardware = _hardware(rank)
        job = ZeusJob(self._settings, rank, hardware, size, {"program": os.path.basename(sys.argv[0])})
        sensors, devices = select((), hardware.platform.name), hardware.gpu and [hardware.gpu.uuid]
        with scratch_collector(sensors, _INTERVAL_MS, rank, devices) as collector:
            try:
                job.start(collector)
                for number in range(self._max_epochs):
                    epoch = ZeusDataLoader._epoch = _EpochState(job)
                    yield number
                    if not epoch.trained:
                        raise InputError("an epoch took no batch from the training loader. Loop over it in each.")
                    job.end_epoch(epoch.eval_batches)
                    if not job.should_continue(epoch.reached):
                        break
                job.finish()
            finally:
                ZeusDataLoader._epoch = None
                job.close()

    def report_metric(self, value: float, higher_is_better: bool = True) -> None:
        """Rank 0's value decides for all ranks. Reaching the target exactly counts."""
        if not self._settings or not self._epoch:
            raise InputError("report_metric belongs inside the loop over the training loader's epochs().")
        target = self._settings.target
        self._epoch.reached = float(value) >= target if higher_is_better else float(value) <= target

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        epoch = self._epoch
        if epoch is None:
            if not ZeusDataLoader._in_use:
                ZeusDataLoader._in_use = True
                warnings.warn(_DOING_NOTHING, RuntimeWarning, stacklevel=2)
            return super().__iter__()
        return self._training(epoch) if self._max_epochs and not epoch.trained else self._evaluation(epoch)

    def _training(self, epoch: _EpochState) -> Iterator[Any]:
        epoch.trained = True
        epoch.job.begin_training()
        try:
            for batch in super().__iter__():
                if self._epoch is not epoch:
                    raise InputError("batches are taken from an earlier epoch's pass. Begin a new one in each epoch.")
                epoch.job.before_iteration()
                yield batch
        finally:  # also where the loop leaves before the last batch
            if self._epoch is epoch:
                epoch.job.begin_evaluation()

    def _evaluation(self, epoch: _EpochState) -> Iterator[Any]:
        epoch.job.begin_evaluation()
        for batch in super().__iter__():
            epoch.eval_batches += 1
            yield batch


@functools.lru_cache(maxsize=None)
def _pass_log(prefix: str) -> PassLog:
    """A process's training and evaluation loaders share their prefix's files."""
    passes = PassLog(this_rank().host)
    atexit.register(passes.close)
    return passes


class ProfileDataLoader(DataLoader):
    """Logs power, and the time of each pass, to ZEUS_LOG_PREFIX. It changes nothing on the GPU.

    With `subset_proportion` it takes that share of the data (all of it, with `only_scale_time`), and logs the
    time that the whole would take. `eat_batch_size` keeps `batch_size` from DataLoader, for a batch sampler.
    """

    def __init__(
        self,
        dataset: Any,
        *args: Any,
        batch_size: int,
        split: str,
        subset_proportion: float = 1.0,
        eat_batch_size: bool = False,
        only_scale_time: bool = False,
        **kwargs: Any,
    ) -> None:
        if split not in ("train", "eval"):
            raise InputError(f"split is {split!r}. Give train or eval.")
        if not 0 < subset_proportion <= 1:
            raise InputError(f"subset_proportion is {subset_proportion}. Give a share above 0 and at most 1.")
        self._prefix, self._split, self._passes, self._scale = log_prefix(), split, 0, 1.0
        if subset_proportion < 1:
            whole = len(dataset) / subset_proportion if only_scale_time else len(dataset)
            if not only_scale_time:
                dataset = Subset(dataset, range(0, len(dataset), round(1 / subset_proportion)))
            if len(dataset) <= batch_size:
                raise InputError(f"the subset has {len(dataset)} rows, one batch at most. Raise subset_proportion.")
            # The first batch pays for starting up, and the whole would pay that once too.
            self._scale = (whole - batch_size) / (len(dataset) - batch_size)
        if not eat_batch_size:
            kwargs["batch_size"] = batch_size
        super().__init__(dataset, *args, **kwargs)

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        passes = _pass_log(self._prefix) if _rank().index == 0 else None
        wait_for_gpus()
        began, first_s = time.monotonic(), None
        for batch in super().__iter__():
            yield batch
            if first_s is None:
                wait_for_gpus()
                first_s = time.monotonic() - began
        wait_for_gpus()
        self._passes += 1
        if passes and first_s is not None:
            passes.add(self._passes, self._split, first_s + (time.monotonic() - began - first_s) * self._scale)
