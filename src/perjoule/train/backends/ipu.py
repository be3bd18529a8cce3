"""Steps on Graphcore IPUs, through PopTorch 3.3. One call runs forward, backward and every update."""

from __future__ import annotations

import contextlib
import os
from dataclasses import replace
from pathlib import Path
from typing import Any, Callable, Iterator, Sequence

import torch
from torch import Tensor

from perjoule.core.errors import RunFailure
from perjoule.core.locations import cache_dir
from perjoule.core.ranks import Rank
from perjoule.core.spec import Spec
from perjoule.core.training import pipeline_stages
from perjoule.train.backends.ipu_chip import chip_name
from perjoule.train.optimizer import BETAS, EPSILON, decay_groups
from perjoule.train.training import TrainingTask

_GC200 = 2
_PREDICTIONS_PER_STAGE = 4  # so that a call is not mostly the pipeline filling up
# What Graphcore's own GPT-2 example sets to fit the model into IPU memory.
_POPART_SETTINGS = {
    "disableGradAccumulationTensorStreams": True,
    "outlineThreshold": 10.0,
    "accumulateOuterFragmentSettings.schedule": 3,  # OverlapMemoryOptimized
    "accumulateOuterFragmentSettings.excludedVirtualGraphs": ["0"],
    "subgraphCopyingStrategy": 1,  # JustInTime
    "decomposeGradSum": True,
    "scheduleNonWeightUpdateGradientConsumersEarly": True,
}
_POPART_PATTERNS = ("TiedGather", "TiedGatherAccumulate", "UpdateInplacePrioritiesForIpu")


def _import_poptorch() -> Any:
    os.environ.setdefault("GCDA_MONITOR", "1")  # before attaching, or the IPUs report no power
    try:
        import poptorch
    except ImportError as error:
        raise RunFailure(
            f"the run asked for IPUs, and poptorch cannot be imported ({error}). It comes with the Poplar SDK: "
            "use the container graphcore/pytorch:3.3.0-ubuntu-20.04-20230703, which `--tag container GC200` "
            "builds from containers/graphcore.def."
        ) from None
    return poptorch


class IpuBackend:
    device = torch.device("cpu")
    device_ids: list[str] | None = None
    lookahead = 0

    def __init__(self, spec: Spec, rank: Rank, compile_only: bool, cache: Path | None) -> None:
        self._poptorch = poptorch = _import_poptorch()
        self.spec = replace(spec, precision=spec.precision or "fp16")
        self._rank, self._offline = rank, compile_only
        self._cache = cache or Path(os.environ.get("POPTORCH_CACHE_DIR") or cache_dir() / "poptorch")
        self._predictor: Any = None
        self._prediction_iterations = _PREDICTIONS_PER_STAGE * pipeline_stages(spec)
        self.prediction_rows = spec.batch_size * spec.replication_factor * self._prediction_iterations
        needed = spec.devices(1)
        if not compile_only and not poptorch.ipuHardwareIsAvailable(needed):
            raise RunFailure(
                f"the run asked for {needed} IPUs, and {rank.host} does not reach that many. Check the queue "
                "and the partition (`gc-info -l`), or use the tag CPU."
            )
        self.facts = {"name": f"Graphcore {'GC200' if compile_only else chip_name()}", "poptorch": poptorch.__version__}

    def _base_options(self) -> Any:
        spec, instances = self.spec, self._rank.world
        if instances == 1:
            options = self._poptorch.Options()
            options.Distributed.disable()
            return options.replicationFactor(spec.replication_factor)
        import popdist
        import popdist.poptorch

        if not popdist.isPopdistEnvSet():
            raise RunFailure(f"{instances} instances need poprun, which did not start this process. Use it.")
        popdist.init()
        launched = (popdist.getNumTotalReplicas(), popdist.getNumIpusPerReplica())
        if launched != (spec.data_parallel(instances), spec.ipus_per_replica):
            raise RunFailure(
                f"poprun gave {launched[0]} replicas of {launched[1]} IPUs, and the run needs "
                f"{spec.data_parallel(instances)} of {spec.ipus_per_replica}. Make their options agree."
            )
        return popdist.poptorch.Options(ipus_per_replica=spec.ipus_per_replica)

    def _options(self, trains: bool) -> Any:
        poptorch, spec, options = self._poptorch, self.spec, self._base_options()
        options.deviceIterations(spec.device_iterations if trains else self._prediction_iterations)
        options.Training.gradientAccumulation(spec.accumulation if trains else 1)
        options.Training.accumulationAndReplicationReductionType(poptorch.ReductionType.Mean)
        options.outputMode(poptorch.OutputMode.Sum if trains else poptorch.OutputMode.All)
        options.randomSeed(spec.seed)
        # The default numbers stages by IPU, and so cannot return to IPU 0.
        options.setExecutionStrategy(poptorch.PipelinedExecution(poptorch.AutoStage.AutoIncrement))
        options.setAvailableMemoryProportion({f"IPU{at}": p for at, p in enumerate(spec.matmul_proportion)})
        location = poptorch.TensorLocationSettings().useOnChipStorage(False)
        sharded = spec.replicated_tensor_sharding and spec.data_parallel(self._rank.world) > 1
        options.TensorLocations.setOptimizerLocation(location.useReplicatedTensorSharding(sharded))
        if spec.precision == "fp16":
            options.Precision.enableStochasticRounding(True)
            if spec.enable_half_partials:
                options.Precision.setPartialsType(torch.float16)
        for key, value in _POPART_SETTINGS.items():
            options._Popart.set(key, value)
        options._Popart.setPatterns(dict.fromkeys(_POPART_PATTERNS, True))
        options.enableExecutableCaching(str(self._cache))
        options.showCompilationProgressBar(False)
        if self._offline:
            options.useOfflineIpuTarget(_GC200)
        return options

    def build(self, task: TrainingTask) -> None:
        """Every instance makes the same initial weights from the seed, so none are sent."""
        spec, half = self.spec, self.spec.precision == "fp16"
        self._task = task
        model = self._model = task.ipu_model(spec).train()
        if half:
            model.half()
        low = torch.float16 if half else torch.float32
        # An argument that is left out becomes a constant of the executable, so lr must be given.
        self._optimizer = self._poptorch.optim.AdamW(
            decay_groups(model.parameters(), spec.weight_decay),
            lr=spec.learning_rate,
            betas=BETAS,
            eps=EPSILON,
            weight_decay=spec.weight_decay,
            loss_scaling=spec.loss_scaling if half else 1.0,
            accum_type=low,
            first_order_momentum_accum_type=low,
            second_order_momentum_accum_type=torch.float32,
            max_grad_norm=spec.clip_grad or None,
        )
        self._executor = self._poptorch.trainingModel(model, self._options(trains=True), self._optimizer)

    def _batch(self, index: int) -> list[Tensor]:
        """This instance's rows of each of the step's updates."""
        spec, rank = self.spec, self._rank
        rows, updates = spec.batch_size * spec.accumulation * spec.replication_factor, spec.device_iterations
        batches = []
        for update in range(updates):
            first = ((index * updates + update) * rank.world + rank.index) * rows
            batches.append(self._task.batch(first, rows))
        return [torch.cat(parts) for parts in zip(*batches)]

    def compile(self) -> None:
        if self._task.predicts:  # first, and off the IPUs again, which hold one program at a time
            self._predictor = self._poptorch.inferenceModel(self._model.eval(), self._options(trains=False))
            self._predictor.compile(*self._task.batch(0, self.prediction_rows))
            if self._predictor.isAttachedToDevice():
                self._predictor.detachFromDevice()
        self._model.train()
        self._executor.compile(*self._batch(0))

    def step(self, index: int, learning_rate: float) -> Tensor:
        for group in self._optimizer.param_groups:
            group["lr"] = learning_rate
        self._executor.setOptimizer(self._optimizer)  # the device sees no change without this
        sums = self._executor(*self._batch(index))  # one per local replica
        micro_batches = self.spec.accumulation * self.spec.device_iterations
        return sums.detach().float().mean() / (micro_batches * self._rank.world)

    @contextlib.contextmanager
    def predicting(self) -> Iterator[Callable[[Sequence[Tensor]], Tensor]]:
        self._executor.detachFromDevice()  # reads the weights and the optimiser's state back
        self._predictor.attachToDevice()  # writes the weights
        yield lambda batch: self._predictor(*batch) == batch[-1]
        self._predictor.detachFromDevice()
        self._executor.attachToDevice()

    def peak_memory(self) -> int | None:
        return None

    def close(self) -> None:
        for executor in filter(None, (self._predictor, self._executor)):
            executor.destroy()
