"""Which checks an allocation allows, and the trials that they need."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from perjoule.core.errors import InputError
from perjoule.core.platforms import CPU, runs_on
from perjoule.selftest.declaration import (
    COLLECTOR,
    GROUPS,
    SENSORS,
    TRAINING,
    Check,
    SelftestPlan,
    SelfTestSpec,
    SelftestTrial,
)
from perjoule.selftest.trials import IPU_PIPELINE, Trials, takes
from perjoule.workloads import WORKLOADS, Workload, find

# By name: the fewest ranks, and the settings. Where ranks share a model they take larger micro batches, to be quick.
_LAYOUTS: dict[str, tuple[int, dict[str, Any]]] = {
    "recomputed": (1, {"recompute_layers": 2}),
    "data parallel": (2, {}),
    "sharding 1": (2, {"sharding_stage": 1}),
    "sharding 2": (2, {"sharding_stage": 2}),
    "sharding 3": (2, {"sharding_stage": 3}),
    "tensor 2": (2, {"tensor_parallel": 2, "batch_size": 4}),
    "pipeline 2": (2, {"pipeline_parallel": 2, "batch_size": 4}),
    "tensor 2 sharding 3": (4, {"tensor_parallel": 2, "sharding_stage": 3, "batch_size": 4}),
    "pipeline 2 sharding 2": (4, {"pipeline_parallel": 2, "sharding_stage": 2, "batch_size": 4}),
    "tensor 2 pipeline 2": (4, {"tensor_parallel": 2, "pipeline_parallel": 2, "batch_size": 8}),
}
# An older GPU has no bf16, so the job chooses.
_AS_USERS_RUN_IT = {"precision": None, "compile": None, "cuda_graphs": None}
# Each kind of exchange once more, since it differs in 16 bits and around compiled and recomputed blocks.
_AGAIN_AS_USERS_RUN_IT = ("data parallel", "sharding 3", "tensor 2", "pipeline 2")


def make_plan(spec: SelfTestSpec, ranks: int, data: Path, ipus: int = 0, poprun: Sequence[str] = ()) -> SelftestPlan:
    """Return the checks and their trials, in the order in which those run.

    `data` is the folder of text. `ipus` is the partition's size, if the site gives it.
    """
    ipus = ipus or IPU_PIPELINE
    trials = Trials(spec, ranks, data, ipus, poprun)
    planner = _Planner(spec, ranks, ipus, trials)
    workloads = [find(name) for name in dict.fromkeys(spec.workloads or WORKLOADS)]
    trained = [w for w in workloads if "training" in w.spec.groups and spec.platform in runs_on(w.platforms)]
    planner.devices()
    planner.energy(trained[0] if trained else None)
    for number, workload in enumerate(trained):
        trials.home = number % ranks  # so that several devices work at once, and each gain is that of one device
        planner.losses(workload)
        planner.real_run(workload)
        planner.fast_paths(workload)
        if spec.platform.is_ipu:
            planner.ipu_layouts(workload)
        else:
            planner.layouts(workload)
    for workload in workloads:
        if workload not in trained:
            trains = "training" in workload.spec.groups
            why = f"it is not for {spec.platform.noun}s" if trains else "it trains no model"
            planner.skip("losses", f"loss {workload.name}", why + ".")

    checks = []
    for group, members in planner.checks.items():
        if group in (spec.checks or GROUPS):
            checks += members
        else:
            checks.append(Check(group, None, why_not="it is not in `checks`."))
    needed = set().union(*(check.trials for check in checks))
    # The sensors need a quiet machine. Then the ranks work alone, and last together, which may hang.
    order = {SENSORS: 0, TRAINING: 1, COLLECTOR: 2}
    ordered = sorted(trials.made.values(), key=lambda t: (t.kind == TRAINING and t.ranks > 1, order[t.kind]))
    return SelftestPlan([trial for trial in ordered if trial.name in needed], checks)


class _Planner:
    def __init__(self, spec: SelfTestSpec, ranks: int, ipus: int, trials: Trials) -> None:
        self._spec, self._platform, self._ranks, self._ipus, self._trials = spec, spec.platform, ranks, ipus, trials
        self._on_gpus = self._platform.accelerator and not self._platform.is_ipu
        self.checks: dict[str, list[Check]] = {group: [] for group in GROUPS}

    def _check(self, group: str, name: str, judge: str, *trials: SelftestTrial, **options: Any) -> None:
        self.checks[group].append(Check(name, judge, [trial.name for trial in trials], options))

    def skip(self, group: str, name: str, why: str) -> None:
        self.checks[group].append(Check(name, None, why_not=why))

    @contextlib.contextmanager
    def _unless_refused(self, group: str, name: str) -> Iterator[str]:
        try:
            yield name
        except InputError as error:
            self.skip(group, name, str(error))

    def _single(self, workload: Workload[Any]) -> SelftestTrial:
        return self._trials.brief(workload, "tuned fp32")

    def _usual(self, workload: Workload[Any]) -> SelftestTrial:
        return self._trials.timed(workload, "usual")

    def devices(self) -> None:
        if self._platform.is_ipu:
            self.skip("devices", "own device", "one process holds all IPUs. See `measured energy`.")
            self.skip("devices", "own sensor", "no IPU of a pipeline can be loaded alone. See `measured energy`.")
            self.skip("energy", "counter and integral", "IPUs have no energy counter.")
            return
        trial = self._trials.made[SENSORS] = SelftestTrial(SENSORS, SENSORS, asdict(self._spec), 0, self._ranks)
        self._check("devices", "own device", "own_device", trial)
        self._check("devices", "own sensor", "own_sensor", trial)
        self._check("energy", "counter and integral", "counter", trial)

    def energy(self, workload: Workload[Any] | None) -> None:
        if not workload:
            for name in ("measured energy", "collector's cost"):
                self.skip("energy", name, "none of `workloads` trains a model here.")
            return
        self._check("energy", "measured energy", "measured_energy", self._usual(workload))
        stepped = self._usual(workload) if self._platform.accelerator else self._single(workload)
        trial = self._trials.made[COLLECTOR] = stepped._replace(name=COLLECTOR, kind=COLLECTOR)
        self._check("energy", "collector's cost", "collector", trial)

    def losses(self, workload: Workload[Any]) -> None:
        brief = self._trials.brief
        # IPUs have one implementation, so their reference is the host's.
        place: dict[str, Any] = {}
        if self._platform.is_ipu:
            place = {"device": CPU.name, "system": None, "energy_methods": ()}
        reference = brief(workload, "reference", implementation="reference", **place)
        tried = {"tuned fp32": self._single(workload)}
        if self._on_gpus:
            tried["16-bit"] = brief(workload, "16-bit", 1, **_AS_USERS_RUN_IT)
        half = "fp16" if "fp16" in self._platform.precisions else "bf16"
        tried[half] = brief(workload, half, precision=half)
        for name, trial in tried.items():
            self._check("losses", f"loss {workload.name} {name}", "same_losses", trial, reference, whose="reference")

    def real_run(self, workload: Workload[Any]) -> None:
        usual, name = self._usual(workload), f"memory {workload.name}"
        # A classifier's loss need not fall within a few steps.
        self._check("runs", f"run {workload.name}", "real_run", usual, learns=workload.unit == "tokens")
        if workload.memory(workload.spec.from_dict(usual.spec), 1):
            trials = [usual] if self._platform.accelerator else [usual, self._single(workload)]
            self._check("memory", name, "memory", *trials)
        else:
            self.skip("memory", name, f"it has no memory model for {self._platform.noun}s.")

    def fast_paths(self, workload: Workload[Any]) -> None:
        if self._platform.is_ipu:
            self.skip("fast_paths", f"fast path {workload.name}", "Poplar compiles the one step that IPUs have.")
            return
        for code, by_default, change, why_not in self._fast_paths(workload):
            with self._unless_refused("fast_paths", f"fast path {workload.name} {code}") as name:
                if why_not:
                    raise InputError(why_not)
                changed = self._trials.timed(workload, f"{'without' if by_default else 'with'} {code}", **change)
                on, off = (self._usual(workload), changed) if by_default else (changed, self._usual(workload))
                setting = " ".join(f"{key}={value}" for key, value in change.items())
                trials = [on, off]
                if code == "cuda_graphs":  # a stale input or gradient shows far more plainly in fp32, at a high rate
                    trials += [self._trials.brief(workload, f"{code} fp32", cuda_graphs=True), self._single(workload)]
                options = {"code": code, "by_default": by_default, "setting": setting}
                self._check("fast_paths", name, "fast_path", *trials, **options)

    def _fast_paths(self, workload: Workload[Any]) -> Iterator[tuple[str, bool, dict[str, Any], str]]:
        """Yield each one's code, whether it is on by default, the setting that changes that, and any obstacle."""
        no_gpu = "" if self._on_gpus else "it is for GPUs."
        slow = "it is off on CPUs, and slow to try. Set compile_on_cpu=True."
        yield "tuned", True, {"implementation": "reference"}, ""
        if takes(workload, "compile"):
            tried = self._on_gpus or self._spec.compile_on_cpu
            yield "compile", self._on_gpus, {"compile": not self._on_gpus}, "" if tried else slow
        if takes(workload, "cuda_graphs"):
            yield "cuda_graphs", True, {"cuda_graphs": False}, no_gpu
        if any("fp8" in (p.choices or ()) for p in workload.spec.parameters() if p.name == "precision"):
            yield "fp8", False, {"precision": "fp8"}, no_gpu

    def layouts(self, workload: Workload[Any]) -> None:
        layouts = {}
        for name, (least, values) in _LAYOUTS.items():
            if all(takes(workload, key) for key in values):
                layouts[name] = least, values
                self._layout(workload, name, least, self._single(workload), values)
        if not self._on_gpus:
            return
        single = self._trials.brief(workload, "16-bit", 1, **_AS_USERS_RUN_IT)
        for name in _AGAIN_AS_USERS_RUN_IT:
            if name in layouts:
                least, values = layouts[name]
                values = {**values, **_AS_USERS_RUN_IT, "recompute_layers": 2}
                self._layout(workload, f"{name} 16-bit", least, single, values)

    def _layout(
        self, workload: Workload[Any], name: str, least: int, single: SelftestTrial, values: dict[str, Any]
    ) -> None:
        """Check one layout, on as many ranks as it and the rows divide among."""
        per_copy = values.get("tensor_parallel", 1) * values.get("pipeline_parallel", 1)
        fitting = (n for n in range(self._ranks, 1, -1) if n % per_copy == 0 and self._trials.rows % (2 * n) == 0)
        ranks = 1 if least == 1 else next(fitting, 0)
        with self._unless_refused("layouts", f"layout {workload.name} {name}") as title:
            if ranks < least:
                raise InputError(f"it takes {least} ranks. Set nodes, gpus_per_node or taskspernode.")
            trial = self._trials.brief(workload, name, ranks, **values)
            self._check("layouts", title, "same_losses", trial, single, whose="single rank")

    def ipu_layouts(self, workload: Workload[Any]) -> None:
        each = IPU_PIPELINE if self._ipus >= 2 * IPU_PIPELINE else 2
        for name, instances, replicas, ipus in (
            (f"pipeline {IPU_PIPELINE}", 1, 1, IPU_PIPELINE),
            (f"2 replicas of {each}", 1, 2, each),
            (f"2 instances of {each}", 2, 1, each),
        ):
            copies = instances * replicas
            with self._unless_refused("layouts", f"layout {workload.name} {name}") as title:
                if copies * ipus > self._ipus:
                    raise InputError(f"it takes {copies * ipus} IPUs, and the site's devices_per_node is {self._ipus}.")
                values = {"replication_factor": replicas, "ipus_per_replica": ipus, "batch_size": 2 // copies}
                trial = self._trials.brief(workload, name, instances, **values)
                self._check("layouts", title, "same_losses", trial, self._single(workload), whose="single IPU")
