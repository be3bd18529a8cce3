"""The settings of the self-test's training runs, for any workload."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from perjoule.selftest.declaration import TRAINING, SelfTestSpec, SelftestTrial
from perjoule.suite.benchmarks import size_parameter
from perjoule.workloads import Workload

IPU_PIPELINE = 4
_IPU_ACCUMULATION = 9  # the least for such a pipeline
_ALL_ALIKE = {"dropout": 0.0, "lr_schedule": "constant", "lr_warmup": 0.0}
_SAFE_SCALE = 1024.0  # in fp16. An update that overflowed in only one of two trials would part their losses.
# A high rate and tight clipping, so that a wrong gradient or norm shows within a few steps.
_BRIEF: dict[str, Any] = {"max_len": 16, "steps": 4, "warmup_steps": 0, "learning_rate": 0.003, "clip_grad": 0.05}
_BRIEF |= {"batch_size": 2, "loss_scaling": _SAFE_SCALE, "precision": "fp32", "nlayers": 4}
_BRIEF |= {"compile": False, "cuda_graphs": False}
_DEEP_RATE = 0.0005  # a decoder that keeps all its layers is unstable at that rate, so rounding alone would fail it


def takes(workload: Workload[Any], name: str) -> bool:
    """Whether the workload has this parameter."""
    return any(parameter.name == name for parameter in workload.spec.parameters())


class Trials:
    """Makes the trials.

    A trial is made once, however many checks ask for it. Making one raises what its workload says of it.
    """

    def __init__(self, spec: SelfTestSpec, ranks: int, data: Path, ipus: int, poprun: Sequence[str]) -> None:
        self._spec, self._platform, self._data, self._ipus, self._poprun = spec, spec.platform, data, ipus, poprun
        self.made: dict[str, SelftestTrial] = {}
        self.home = 0  # the rank of those that take one
        # Two micro batches of two rows for each rank. They also divide among the ranks that a layout can use.
        # A lone GPU takes as many as four ranks would: they cost it nothing, and steady the 16-bit losses.
        self.rows = 4 * math.lcm(ranks, 4 if ranks >= 4 or spec.platform.accelerator else min(ranks, 2))

    def brief(self, workload: Workload[Any], name: str, ranks: int = 1, **values: Any) -> SelftestTrial:
        """Make a trial of a few steps. All of these train the same tiny model on the same rows."""
        shape = {**_BRIEF, "global_batch_size": self.rows}
        if workload.unit == "tokens" and not takes(workload, "nlayers"):
            shape["learning_rate"] = _DEEP_RATE
        if self._platform.is_ipu:
            shape.update(global_batch_size=2 * _IPU_ACCUMULATION, ipus_per_replica=1, pad_to_max_length=True)
        return self._trial(workload, name, True, shape, values, ranks)

    def timed(self, workload: Workload[Any], name: str, **values: Any) -> SelftestTrial:
        """Make a trial with the settings that a benchmark has, and at its size unless the self-test is tiny."""
        tiny = self._spec.size == "tiny"
        shape: dict[str, Any] = {"duration": self._spec.duration, "warmup_steps": 3, "gradient_accumulation": 2}
        if not self._platform.accelerator:
            shape = {"steps": 2, "warmup_steps": 1, "batch_size": 2, "max_len": 128, "nhidden": 256, "nlayers": 4}
        elif self._platform.is_ipu:
            shape.update(gradient_accumulation=16, ipus_per_replica=IPU_PIPELINE if self._ipus >= IPU_PIPELINE else 1)
            if tiny:
                shape.update(max_len=16, warmup_steps=1, gradient_accumulation=_IPU_ACCUMULATION, nlayers=4)
        else:
            # At the full rate, a large model's first updates would magnify rounding errors beyond the limit.
            shape.update(lr_warmup=0.01, loss_scaling=_SAFE_SCALE)
            if workload.unit == "tokens":  # GPT-2's usual micro batch
                shape.update(batch_size=4, max_len=1024)
        return self._trial(workload, name, tiny, shape, values, 1)

    def _trial(
        self, workload: Workload[Any], name: str, tiny: bool, shape: dict[str, Any], values: dict[str, Any], ranks: int
    ) -> SelftestTrial:
        """Make a trial. The workload gets those of the settings that it has parameters for."""
        sized, given = size_parameter(workload), ("device", "system", "energy_methods", "energy_interval", "seed")
        settings = {key: getattr(self._spec, key) for key in given} | _ALL_ALIKE | shape
        if sized and tiny and "tiny" in workload.sizes:
            settings[sized.name] = "tiny"
        settings |= workload.trial_settings(self._platform, tiny) | values
        spec = workload.spec(**{key: value for key, value in settings.items() if takes(workload, key)})
        spec = workload.stage(workload.resolve(spec, ranks), self._data, False, self._data).spec
        name = "-".join(f"{workload.name} {name}".replace(":", " ").split())
        trial = SelftestTrial(name, TRAINING, asdict(spec), self.home if ranks == 1 else 0, ranks)
        if self._platform.is_ipu and ranks > 1:
            counts = {"num-instances": ranks, "num-replicas": spec.data_parallel(ranks)}
            counts["ipus-per-replica"] = spec.ipus_per_replica
            trial = trial._replace(launcher=["poprun", *(f"--{k}={v}" for k, v in counts.items()), *self._poprun])
        return self.made.setdefault(name, trial)
