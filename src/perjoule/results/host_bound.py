"""Whether a run measured its host: the device stood idle while the host was still queuing its work."""

from __future__ import annotations

from statistics import fmean
from typing import Any, Sequence

from perjoule.core.spec import Spec
from perjoule.energy.totals import Total
from perjoule.results.steadiness import Throughput

HOST_BOUND = "host_bound"

_BUSY_PERCENT = 90.0  # below this a device has waited
_QUEUING = 0.8  # of a step. Alone it proves nothing: a host also waits in its calls when the GPU's queue is full.
_LEAST_S = 5.0  # the sensor looks back by up to a second, and so into the warm-up


def _busy(total: Total) -> list[float]:
    """Returns how busy each GPU was, if all say. A superchip's may be listed apart, with its module counted."""
    known = {}
    for entry in (*total.apart, *total.counted):
        if entry.channel.scope == "gpu" or entry.channel.method == "rocm":
            known[entry.host, entry.channel.device] = entry.figure.busy_percent
    return [] if None in known.values() else [share for share in known.values() if share is not None]


def host_figures(records: Sequence[dict[str, Any]], total: Total) -> dict[str, float]:
    """Returns how busy the devices were and the slowest host's time to queue a step, as far as they are known."""
    figures = {}
    if busy := _busy(total):
        figures["device_busy_percent"] = fmean(busy)
    queue_s = [record["window"].get("queue_s") for record in records]
    if None not in queue_s:
        figures["host_queue_s"] = max(queue_s)
    return figures


def host_bound_note(
    spec: Spec, figures: dict[str, Any], total: Total, throughput: Throughput, replayed: bool
) -> str | None:
    """Says that the run measured its host, if it did.

    The least busy GPU decides, since the others count as busy while they wait for it in an exchange.
    `replayed`: the run had CUDA graphs.
    """
    busy, queue_s = min(_busy(total), default=100.0), figures.get("host_queue_s")
    if busy >= _BUSY_PERCENT or not queue_s or figures["window_s"] < _LEAST_S or throughput.stalled:
        return None
    step_s = figures["step_median_s"]
    if queue_s < _QUEUING * step_s:
        return None
    remedy = "Give the device more work in each step"
    if "training" in spec.groups:
        whole = spec.ranks_per_replica == 1 and not getattr(spec, "sharding_stage", 0)
        remedy = f"Use a larger micro batch (batch_size is {spec.batch_size})"
        if whole and not replayed:
            remedy += ", set cuda_graphs=True"
    return (
        f"the run measured the host: a GPU was busy for only {busy:.0f}% of the window, and the host needed "
        f"{queue_s:.3g} s to queue a step of {step_s:.3g} s. {remedy}, or give each rank faster cores of its own"
    )
