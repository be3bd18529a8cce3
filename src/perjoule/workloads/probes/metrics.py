"""The figures that the probes measure."""

from __future__ import annotations

from perjoule.core.metrics import HIGHER, LOWER, Metric

IDLE = "idle"  # the phase
MATMUL = Metric("matmul_tflops", "Matmul TFLOP/s", "Matmul(TFLOP/s)", "TFLOP/s", HIGHER, headline=True)


def _bandwidth(key: str, name: str, column: str) -> Metric:
    return Metric(f"{key}_gb_per_s", f"{name} GB/s", f"{column}(GB/s)", "GB/s", HIGHER, headline=True)


MEMORY = _bandwidth("memory", "Memory", "Memory")
HOST_TO_DEVICE = _bandwidth("host_to_device", "Host to device", "HostToDevice")
WITHIN_NODE = _bandwidth("allreduce_intra_node", "All-reduce in a node", "AllReduceIntraNode")
ACROSS_NODES = _bandwidth("allreduce_inter_node", "All-reduce across nodes", "AllReduceInterNode")
IDLE_POWER = Metric("idle_power_w", "Idle W/device", "IdlePower/Device(W)", "W", LOWER, True, headline=True)
MATMUL_PER_WATT = Metric("matmul_gflops_per_w", "Matmul GFLOP/s per W", None, "GFLOP/s per W", HIGHER, True)
# Of a soak.
SUSTAINED = Metric("sustained_tflops", "Sustained TFLOP/s", unit="TFLOP/s", better=HIGHER)
DROP = Metric("matmul_drop_percent", "Drop from the first minute", unit="%")
