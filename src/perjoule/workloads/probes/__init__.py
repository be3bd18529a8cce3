"""Probes: what each device and link can do on its own, and whether it gets the right answers."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from perjoule.core import workload
from perjoule.core.metrics import HIGHER as HIGHER
from perjoule.core.metrics import LOWER as LOWER
from perjoule.core.metrics import Metric as Metric
from perjoule.core.parameters import MEANS, WORK, parameter
from perjoule.core.spec import Spec
from perjoule.core.task import Task
from perjoule.core.workload import Measured, Workload
from perjoule.workloads.probes.metrics import (
    ACROSS_NODES,
    DROP,
    HOST_TO_DEVICE,
    IDLE,
    IDLE_POWER,
    MATMUL,
    MATMUL_PER_WATT,
    MEMORY,
    SUSTAINED,
    WITHIN_NODE,
)
from perjoule.workloads.probes.soak import is_soak

_OF_A_DEVICE = (MATMUL, MEMORY, HOST_TO_DEVICE, WITHIN_NODE)


class Scale(NamedTuple):
    matrix_size: int
    buffer_mib: int
    probe_seconds: float
    duration: float


# Large enough to fill a device and to leave its caches. Energy is graded good from a window of 30 s.
_GPU, _CPU, _TINY = Scale(16384, 1024, 4.0, 30.0), Scale(2048, 256, 4.0, 30.0), Scale(256, 4, 0.1, 0.5)


@dataclass(frozen=True)
class ProbesSpec(Spec):
    """Matrix products, bandwidths and power of each device, with every result checked."""

    workload: str = "probes"
    size: str = parameter("full", str, "tiny only tries the path", choices=("full", "tiny"), jube="probe_size")
    precision: str | None = parameter(
        None, str, "of the matrices; default: the 16-bit type the hardware has, else fp32"
    )
    matrix_size: int | None = parameter(
        None,
        int,
        f"rows and columns of each matrix; default: {_GPU.matrix_size} on a GPU, {_CPU.matrix_size} on a CPU",
        least=1,
        most=2**16,
    )
    buffer_mib: int | None = parameter(
        None,
        int,
        f"MiB in each buffer of the bandwidth probes; default: {_GPU.buffer_mib} on a GPU, {_CPU.buffer_mib} on a CPU",
        least=1,
        most=2**14,
        role=WORK,
    )
    probe_seconds: float | None = parameter(
        None, float, f"for each bandwidth; default: {_GPU.probe_seconds:g}", least=0.01, most=3600, role=MEANS
    )
    seed: int = parameter(42, int, "for the matrices and the buffers")


class Probes(Workload[ProbesSpec]):
    title = "Probes"
    unit = "products"
    spec = ProbesSpec
    sizes = ("full", "tiny")
    script = "probes.yaml"
    metrics = (*_OF_A_DEVICE, ACROSS_NODES, IDLE_POWER, MATMUL_PER_WATT, SUSTAINED, DROP)
    leading = (MATMUL.key, MATMUL_PER_WATT.key)
    exercises = (
        (MATMUL.key, workload.COMPUTE),
        (SUSTAINED.key, workload.COMPUTE),
        (MEMORY.key, workload.MEMORY),
        (HOST_TO_DEVICE.key, workload.HOST_LINK),
        (WITHIN_NODE.key, workload.GPU_LINKS),
        (ACROSS_NODES.key, workload.NETWORK),
    )
    terminal = (
        ("TFLOP/s", MATMUL.key),
        ("Memory GB/s", MEMORY.key),
        ("To device", HOST_TO_DEVICE.key),
        ("In node", WITHIN_NODE.key),
        ("Across", ACROSS_NODES.key),
        ("Idle W", IDLE_POWER.key),
        ("Loaded W", "power_per_device_w"),
        ("Sustained", SUSTAINED.key),
        ("Drop %", DROP.key),
    )

    def build(self, spec: ProbesSpec) -> Task:
        from perjoule.workloads.probes.task import ProbesTask

        return ProbesTask(spec)

    def resolve(self, spec: ProbesSpec, ranks: int) -> ProbesSpec:
        scale = _GPU if spec.platform.accelerator else _CPU
        if spec.size == "tiny":
            scale = _TINY
        unset: dict[str, Any] = {name: value for name, value in scale._asdict().items() if getattr(spec, name) is None}
        if spec.steps:
            unset.pop("duration", None)
        return super().resolve(replace(spec, **unset), ranks)

    def work(self, spec: ProbesSpec) -> float:
        """Returns 0, since a step lasts a fixed time and each rank counts what it got done."""
        return 0

    def billed_amount(self, traits: dict[str, Any]) -> tuple[float, str] | None:
        """Returns the products in 10^18 operations, since a product's work depends on the matrices' size."""
        rows = traits.get("matrix_size")
        return (1e18 / (2 * rows**3), "exaFLOP") if isinstance(rows, int) and 0 < rows < 2**32 else None

    def figures(self, spec: ProbesSpec, measured: Measured) -> dict[str, Any]:
        """Returns the rates of the slowest device, which the others would wait for in training."""
        figures, ranks = measured.figures, [record["figures"] for record in measured.records]
        own = {}
        for metric in (*_OF_A_DEVICE, ACROSS_NODES):
            known = [rank[metric.key] for rank in ranks if rank[metric.key] is not None]
            own[metric.key] = min(known, default=None)
        if all(SUSTAINED.key in rank for rank in ranks):
            own[SUSTAINED.key] = min(rank[SUSTAINED.key] for rank in ranks)
            own[DROP.key] = max(rank[DROP.key] for rank in ranks)
        products = sum(rank["window_products"] for rank in ranks)
        own.update(window_products=products, products_per_second=products / figures["window_s"])
        if figures.get("energy_wh"):
            idle_wh, idle_s = measured.watt_hours([IDLE]), measured.record["phases_s"][IDLE]
            own["products_per_wh"] = products / figures["energy_wh"]
            gflop = products * 2 * (spec.matrix_size or 0) ** 3 / 1e9
            own[MATMUL_PER_WATT.key] = gflop / (3600 * figures["energy_wh"])
            own[IDLE_POWER.key] = None if idle_wh is None else idle_wh * 3600 / idle_s / measured.ranks
        return own

    def device_figures(self, spec: ProbesSpec, measured: Measured) -> list[dict[str, Any]]:
        devices = []
        for record, idle, loaded in zip(measured.records, measured.device_watts(IDLE), measured.device_watts("steady")):
            rates = {metric.key: record["figures"].get(metric.key) for metric in (*_OF_A_DEVICE, SUSTAINED, DROP)}
            devices.append({**rates, IDLE_POWER.key: idle, "power_per_device_w": loaded})
        return devices

    def description(self, spec: ProbesSpec) -> dict[str, Any]:
        """Leaves a soak's metrics out of a short run, so that a contract's check on them selects only the soaks."""
        description = super().description(spec)
        if not is_soak(spec.duration):
            soak = (SUSTAINED.key, DROP.key)
            description["metrics"] = {key: each for key, each in description["metrics"].items() if key not in soak}
            description["terminal"] = {title: key for title, key in description["terminal"].items() if key not in soak}
        return description

    def settings(self, spec: ProbesSpec, ranks: int) -> dict[str, Any]:
        own = {name: getattr(spec, name) for name in ("precision", "matrix_size", "buffer_mib")}
        return {"model": self.title, **own, "devices": spec.devices(ranks)}
