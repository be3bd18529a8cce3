"""The probes in their order: idle power, matrix products as the steady window, and then the bandwidths."""

from __future__ import annotations

import os
import time
from typing import Any

import torch
from torch import Tensor, distributed

from perjoule.core.ranks import this_rank
from perjoule.core.task import Task
from perjoule.recording.collectives import all_gather
from perjoule.train.devices import is_gpu
from perjoule.workloads.probes import bandwidth, soak
from perjoule.workloads.probes.bench import Bench
from perjoule.workloads.probes.metrics import ACROSS_NODES, HOST_TO_DEVICE, IDLE, MATMUL, MEMORY, WITHIN_NODE
from perjoule.workloads.probes.products import Products

_STEP_S = 0.5
_SETTLING, _IDLING = 0.5, 2.5  # times probe_seconds


def device_number(local_rank: int, device: torch.device) -> int:
    """Returns the node's own number for a GPU, where the job has only some. Every rank calls this."""
    lists = (os.environ.get(f"{vendor}_VISIBLE_DEVICES") for vendor in ("CUDA", "ROCR"))
    visible = next(filter(None, lists), "").split(",") if is_gpu(device) else []
    named = len(visible) > (device.index or 0) and visible[device.index].isdecimal()
    number = int(visible[device.index]) if named else local_rank
    # Under a cgroup every task's only GPU is 0.
    return number if any(theirs for (theirs,) in all_gather([number])) else local_rank


class ProbesTask(Task):
    """A step is a stretch of time, so a fast device never idles for a slow one, and each draws its full power."""

    def start(self, backend: Any) -> None:
        self.spec, self._rank = backend.spec, this_rank()
        label = backend.facts["label"] = f"{self.spec.platform.noun} {device_number(self._rank.local, backend.device)}"
        self._bench = Bench(backend.device, f"{label} on {self._rank.host}", backend.facts)
        self._steps: list[soak.TimedStep] = []
        self._idle()
        self._products = Products(self._bench, self.spec.matrix_size, self.spec.precision, self.spec.seed)

    def _idle(self) -> None:
        """Idles before anything has warmed the device, on all ranks at once, since they may share a sensor."""
        all_gather([0])
        time.sleep(_SETTLING * self.spec.probe_seconds)
        self.begin_phase(IDLE)
        time.sleep(_IDLING * self.spec.probe_seconds)
        self.begin_phase("setup")
        all_gather([0])

    def compile(self) -> None:
        self._products.prove()

    def step(self, index: int) -> Tensor:
        began = time.monotonic()
        until = began + min(_STEP_S, self.spec.probe_seconds)
        times = [self._products.multiply()]
        while time.monotonic() < until:
            times.append(self._products.multiply())
        if index >= self.warmup_steps:
            self._steps.append(soak.TimedStep(began, time.monotonic(), len(times), sum(times)))
        return torch.tensor(float(len(times)), device=self._bench.device)

    def progress(self, total: float) -> str:
        return f"products: {total:.0f}"

    def figures(self) -> dict[str, Any]:
        steps, flops = self._steps, self._products.flops
        figures = {"window_products": sum(step.products for step in steps), MATMUL.key: soak.tflops(steps, flops)}
        # A soak that the time limit cut short would vouch for more than it showed.
        if soak.is_soak(self.spec.duration) and steps[-1].ended - steps[0].began > 0.9 * self.spec.duration:
            figures.update(soak.soak_figures(steps, flops))
        del self._products
        spec, bench = self.spec, self._bench
        values = bandwidth.pattern(spec.buffer_mib, spec.seed, bench.device)
        all_gather([0])  # devices that share memory channels or a PCIe switch are always measured together
        figures[MEMORY.key] = bandwidth.memory(bench, values, spec.probe_seconds)
        return {**figures, HOST_TO_DEVICE.key: self._from_host(values), **self._all_reduces(values)}

    def _from_host(self, values: Tensor) -> float | None:
        if not is_gpu(values.device):
            return None
        pinned = bandwidth.pattern(self.spec.buffer_mib, self.spec.seed, torch.device("cpu")).pin_memory()
        all_gather([0])
        return bandwidth.host_to_device(self._bench, values, pinned, self.spec.probe_seconds)

    def _all_reduces(self, values: Tensor) -> dict[str, float | None]:
        rates: dict[str, float | None] = {WITHIN_NODE.key: None, ACROSS_NODES.key: None}
        nodes, probe = bandwidth.ranks_by_node(self._rank.host), (self._bench, values, self.spec.probe_seconds)
        if len(nodes) < self._rank.world:
            own, _ = distributed.new_subgroups_by_enumeration(nodes) if len(nodes) > 1 else (None, None)
            if distributed.get_world_size(own) > 1:
                rates[WITHIN_NODE.key] = bandwidth.all_reduce(*probe, own, own_node=True)
        if len(nodes) > 1:
            rates[ACROSS_NODES.key] = self._across_nodes(values, nodes)
        return rates

    def _across_nodes(self, values: Tensor, nodes: list[list[int]]) -> float | None:
        """Returns what a node's links carry together, if each is as fast as this rank's.

        Among all ranks NCCL may first add within each node and send less, which reads above the links' rate on two
        nodes. With one rank of each node in a group, every byte that the formula counts crosses a link.
        """
        rails = bandwidth.rails(nodes)
        on_rails = set().union(*rails)
        alone = [[rank] for rank in range(self._rank.world) if rank not in on_rails]
        own, _ = distributed.new_subgroups_by_enumeration([*rails, *alone])
        rate = bandwidth.all_reduce(self._bench, values, self.spec.probe_seconds, own, own_node=False)
        return len(rails) * rate if self._rank.index in on_rails else None
