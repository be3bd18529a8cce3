"""Why one GPU is slow: the rules that lead from its health, beside that of its peers, to a cause.

A wrong cause is worse than none. So a cause says which parts of a node it can slow, and by how much at most, and one
that is only inferred needs several signs that agree.
"""

from __future__ import annotations

import bisect
import statistics
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from perjoule.analysis.health import LASTING_PERCENT, faults, share_text
from perjoule.analysis.run import DeviceHealth
from perjoule.core.statistics import deviations_among, robust_deviation
from perjoule.core.workload import COMPUTE, GPU_LINKS, HOST_LINK, MEMORY, NETWORK
from perjoule.energy import health
from perjoule.results.health import BUSY, LIMIT, POWER

COOLING, POWER_SUPPLY, POWER_LIMIT, SET_CLOCKS = "cooling", "power_supply", "power_limit", "set_clocks"
NARROW_LINK, MEMORY_ERRORS, LOST_GPU = "narrow_link", "memory_errors", "lost_gpu"
SOFTWARE, SLOW_HOST, SLOW_NETWORK = "driver_or_firmware", "slow_host", "network"
LOWERS_CLOCK = (COOLING, POWER_SUPPLY, POWER_LIMIT, SET_CLOCKS)

WHOLE_NODE = ""  # what a metric exercises unless its workload says otherwise
_BY_CLOCK = frozenset((WHOLE_NODE, COMPUTE, MEMORY, GPU_LINKS))
_BY_PCIE = frozenset((WHOLE_NODE, HOST_LINK, GPU_LINKS, NETWORK))
_BY_NVLINK = frozenset((WHOLE_NODE, GPU_LINKS))

_CLOCK, _HEAT = health.CLOCK.key, health.TEMPERATURE.key
_MEMORY_CLOCK = health.MEMORY_CLOCK.key
_UNITS = {_HEAT: " °C", POWER: " W", _CLOCK: " MHz", _MEMORY_CLOCK: " MHz", LIMIT: " W", BUSY: "%"}
_OF_FAULTS = (
    *(health.UNCORRECTED, health.REMAP_PENDING, health.REMAP_FAILED, health.LOST),
    *(health.THERMAL, health.POWER_BRAKE, health.BRAKE_TIME, health.HARDWARE_SLOWDOWN),
)
_FEW_HOSTS = 16  # up to so many, a node's own GPUs would move the median
_MANY = 8  # peers, from which their scatter is known
_RISK = 0.002  # that any GPU of a sound fleet lies beyond a gap. An acceptance has many figures and benchmarks.
_RARE = 0.25  # of the peers. What more of them have may be the machine's design.
_LOWER = 0.02  # the least share by which a clock or a limit counts as lower
_NOISE = 0.04  # of a loss, that no cause has to explain
_MANY_CORRECTED = 1000  # errors in one run


class Cause(NamedTuple):
    code: str
    device: str  # empty for the node as a whole
    evidence: list[str]
    slows: frozenset[str] = _BY_CLOCK  # the parts of a node
    reach: float = 1.0  # the largest loss of speed that it explains
    is_fault: bool = True  # False: it is worth naming only on a node that is slow


class Spread(NamedTuple):
    """One figure over a GPU's peers."""

    values: list[float]  # in ascending order
    median: float
    deviation: float | None  # None among few

    def gap(self, least: float, least_among_few: float, deviations: float | None = None) -> float:
        """Returns how far from the median a figure stands out: by default further than chance takes any of them."""
        if self.deviation is None:
            return least_among_few
        return max(least, (deviations or deviations_among(len(self.values), _RISK)) * self.deviation)


class Peers:
    """The GPUs that ran the same, or their `earlier` selves. A node that has neither is compared GPU with GPU.

    The `slow` hosts are no measure: a fault that many share would pass for the fleet's scatter.
    """

    def __init__(
        self, gpus: Sequence[DeviceHealth], earlier: Sequence[DeviceHealth] = (), slow: Collection[str] = ()
    ) -> None:
        self.gpus, self._hosts, self._earlier = gpus, {gpu.host for gpu in gpus}, earlier
        self._sound = [gpu for gpu in gpus if gpu.host not in slow] or gpus
        self._spreads: dict[tuple[str, ...], Spread | None] = {}

    @property
    def noun(self) -> str:
        return "earlier" if self._earlier else "on its peers"

    def others(self, gpu: DeviceHealth) -> Sequence[DeviceHealth]:
        if self._earlier:
            return self._earlier
        if len(self._hosts) > _FEW_HOSTS:
            return self._sound
        if len(self._hosts) > 1:
            sound = [other for other in self._sound if other.host != gpu.host]
            return sound or [other for other in self.gpus if other.host != gpu.host]
        return [other for other in self.gpus if other.device != gpu.device]

    def spread(self, gpu: DeviceHealth, key: str, same_slot: bool = False) -> Spread | None:
        """Returns the peers' figures if this GPU has one too. A node's slots may be wired differently by design."""
        if key not in gpu.metrics:
            return None
        slot = gpu.device if same_slot else ""
        left_out = (gpu.host, gpu.device) if len(self._hosts) <= _FEW_HOSTS else ()
        asked = (key, slot, *left_out)
        if asked not in self._spreads:
            others = [other for other in self.others(gpu) if not slot or other.device == slot] or self.others(gpu)
            self._spreads[asked] = _spread([other.metrics[key] for other in others if key in other.metrics])
        return self._spreads[asked]

    def shortfall(self, gpu: DeviceHealth, key: str) -> float:
        """Returns the share by which a GPU's figure is below its peers', or 0 if that is unknown."""
        spread = self.spread(gpu, key)
        return 1 - gpu.metrics[key] / spread.median if spread and spread.median else 0.0

    def is_far_below(self, gpu: DeviceHealth, key: str, least: float, least_among_few: float) -> bool:
        """Whether a figure is lower than chance gives, and by at least that share."""
        spread = self.spread(gpu, key)
        if not spread:
            return False
        return spread.median - gpu.metrics[key] > spread.gap(least * spread.median, least_among_few * spread.median)

    def is_hotter(self, gpu: DeviceHealth, degrees: float, deviations: float | None = None) -> bool:
        spread = self.spread(gpu, _HEAT)
        return bool(spread and gpu.metrics[_HEAT] - spread.median >= spread.gap(degrees, 2 * degrees, deviations))

    def beside(self, gpu: DeviceHealth, keys: Iterable[str] = (_HEAT, POWER, _CLOCK)) -> list[str]:
        """Writes those of a GPU's figures that are known, each against its peers'."""
        texts = []
        for key in keys:
            if spread := self.spread(gpu, key):
                texts.append(f"{gpu.metrics[key]:,.0f}{_UNITS[key]} against {spread.median:,.0f}{_UNITS[key]}")
            elif key in gpu.metrics:
                texts.append(f"{gpu.metrics[key]:,.0f}{_UNITS[key]}")
        if texts and self.others(gpu):
            texts[-1] += f" {self.noun}"
        return [", ".join(texts)] if texts else []


def _spread(values: list[float]) -> Spread | None:
    if not values:
        return None
    return Spread(sorted(values), statistics.median(values), robust_deviation(values) if len(values) >= _MANY else None)


def typical_health(readings: Sequence[DeviceHealth]) -> DeviceHealth:
    """Joins one GPU's health over several runs: the median of each figure, but a fault of any run."""
    if len(readings) == 1:
        return readings[0]
    faulty = [gpu for gpu in readings if faults(gpu)]
    if faulty:
        return _with_every_fault(faulty)
    values = defaultdict(list)
    for gpu in readings:
        for key, value in gpu.metrics.items():
            values[key].append(value)
    return readings[-1]._replace(metrics={key: statistics.median(own) for key, own in values.items()})


def _with_every_fault(faulty: Sequence[DeviceHealth]) -> DeviceHealth:
    """Returns the latest reading, with the worst that any of them showed of each fault."""
    metrics, xids = dict(faulty[-1].metrics), set[int]()
    for gpu in faulty:
        xids.update(gpu.xids)
        for metric in _OF_FAULTS:
            if metric.key in gpu.metrics:
                metrics[metric.key] = max(gpu.metrics[metric.key], metrics.get(metric.key, 0))
    return faulty[-1]._replace(metrics=metrics, xids=tuple(sorted(xids)))


def leads(gpu: DeviceHealth, peers: Peers) -> list[str]:
    """Returns what is amiss with a GPU and proves no cause. Whoever looks for one needs it."""
    leads = []
    if gpu.xids:
        leads.append(f"Xid {', '.join(map(str, gpu.xids))}")
    for metric, words in ((health.NVLINK_ERRORS, "NVLink errors"), (health.PCIE_REPLAYS, "PCIe replays")):
        if count := gpu.metrics.get(metric.key):
            leads.append(f"{count:,.0f} new {words}")
    if fall := _limit_fall(gpu):
        leads.append(fall)
    if peers.shortfall(gpu, _MEMORY_CLOCK) >= _LOWER:
        leads.append(f"a memory clock of {peers.beside(gpu, [_MEMORY_CLOCK])[0]}")
    return leads


def reported_causes(gpu: DeviceHealth, peers: Peers) -> list[Cause]:
    """Returns the causes that a GPU's driver states."""
    seen = faults(gpu)
    causes = [
        _heat(gpu, peers),
        _brake(gpu, peers, seen),
        _fallen_limit(gpu, peers) or _lower_limit(gpu, peers),
        _set_clocks(gpu, peers),
        _memory_errors(gpu, seen),
        _narrower(gpu, peers, health.PCIE_WIDTH.key, "PCIe x{:g}", _BY_PCIE),
        _narrower(gpu, peers, health.PCIE_GENERATION.key, "PCIe generation {:g}", _BY_PCIE),
        _narrower(gpu, peers, health.NVLINKS.key, "{:g} NVLinks up", _BY_NVLINK),
    ]
    if "gpu_lost" in seen:
        causes.append(Cause(LOST_GPU, gpu.device, [seen["gpu_lost"]]))
    return [cause for cause in causes if cause]


def _heat(gpu: DeviceHealth, peers: Peers) -> Cause | None:
    percent = gpu.metrics.get(health.THERMAL.key, 0)
    if percent < 1:
        return None
    evidence = [f"thermal slowdown for {share_text(percent)}", *peers.beside(gpu)]
    return Cause(COOLING, gpu.device, evidence, reach=_reach(percent), is_fault=percent >= LASTING_PERCENT)


def _reach(percent: float) -> float:
    """Returns the loss that throttling for so much of the window can explain. At worst it stops the GPU."""
    share = percent / 100
    return share + min(share, _NOISE)


def _brake(gpu: DeviceHealth, peers: Peers, seen: dict[str, str]) -> Cause | None:
    if "power_brake" in seen:
        reach = _reach(gpu.metrics.get(health.POWER_BRAKE.key, 0))
        return Cause(POWER_SUPPLY, gpu.device, [seen["power_brake"], *peers.beside(gpu)], reach=reach)
    if "hardware_slowdown" not in seen:
        return None
    # The signal comes for heat or for power. Only a GPU that is known not to be hot tells which.
    reach = _reach(gpu.metrics[health.HARDWARE_SLOWDOWN.key])
    if gpu.metrics.get(health.THERMAL.key) != 0 or not peers.spread(gpu, _HEAT) or peers.shortfall(gpu, _HEAT) < 0:
        return None
    evidence = [f"{seen['hardware_slowdown']} while it was not hot", *peers.beside(gpu)]
    return Cause(POWER_SUPPLY, gpu.device, evidence, reach=reach)


def _is_rare(spread: Spread, value: float) -> bool:
    """Whether few peers have so low a figure."""
    return bisect.bisect_right(spread.values, value) <= _RARE * len(spread.values)


def _limit_fall(gpu: DeviceHealth) -> str | None:
    """Says how far a GPU's power limit fell after the start of the run, if it did."""
    first, lowest = gpu.metrics.get(LIMIT), gpu.metrics.get(health.LOWEST_LIMIT.key)
    if not first or not lowest or lowest > (1 - _LOWER) * first:
        return None
    return f"its power limit fell from {first:,.0f} W to {lowest:,.0f} W during the run"


def _reached(gpu: DeviceHealth, limit: float) -> bool:
    return gpu.metrics.get(POWER, limit) >= 0.9 * limit or gpu.metrics.get(health.POWER_CAPPED.key, 0) >= 10


def _fallen_limit(gpu: DeviceHealth, peers: Peers) -> Cause | None:
    """Finds a cap that began during the run. It needs no peers, since a site may cap all its nodes at once."""
    fall = _limit_fall(gpu)
    if not fall or not _reached(gpu, lowest := gpu.metrics[health.LOWEST_LIMIT.key]):
        return None
    at_first, at_lowest = peers.spread(gpu, LIMIT), peers.spread(gpu, health.LOWEST_LIMIT.key)
    usual = max(gpu.metrics[LIMIT], at_first.median if at_first else 0)
    lower_by = 1 - gpu.metrics.get(health.MEAN_LIMIT.key, lowest) / usual  # a brief cap explains little
    is_fault = bool(at_lowest and _is_rare(at_lowest, lowest))
    evidence = [fall, *peers.beside(gpu, (POWER, _CLOCK))]
    return Cause(POWER_LIMIT, gpu.device, evidence, reach=1.5 * lower_by + _NOISE, is_fault=is_fault)


def _lower_limit(gpu: DeviceHealth, peers: Peers) -> Cause | None:
    spread, lower_by = peers.spread(gpu, LIMIT), peers.shortfall(gpu, LIMIT)
    if not spread or lower_by < _LOWER:
        return None
    limit = gpu.metrics[LIMIT]
    evidence = [f"its power limit is {peers.beside(gpu, [LIMIT])[0]}"]
    if not _reached(gpu, limit):
        return Cause(POWER_LIMIT, gpu.device, [*evidence, "this load did not reach it"], frozenset(), 0, False)
    evidence += peers.beside(gpu, (POWER, _CLOCK))
    return Cause(POWER_LIMIT, gpu.device, evidence, reach=1.5 * lower_by + _NOISE, is_fault=_is_rare(spread, limit))


def _set_clocks(gpu: DeviceHealth, peers: Peers) -> Cause | None:
    """Finds clocks that were set lower than the peers'. Many sites set those of every GPU."""
    if gpu.metrics.get(health.SET_CLOCKS.key, 0) < 50 or _was_held_down(gpu):
        return None
    # An MI200 names no reason, so its clock may be set and yet be lower for its heat or its limit.
    if peers.is_hotter(gpu, 4, 1) or peers.shortfall(gpu, LIMIT) >= _LOWER or _limit_fall(gpu):
        return None
    of_peers = peers.spread(gpu, health.SET_CLOCKS.key)
    if health.THERMAL.key not in gpu.metrics and of_peers and of_peers.median >= 50:
        return None
    lower_by = peers.shortfall(gpu, _CLOCK)
    if not peers.is_far_below(gpu, _CLOCK, _LOWER, _LOWER):
        return None
    evidence = ["the driver says that its clocks were set", *peers.beside(gpu, (_CLOCK, POWER, _HEAT))]
    return Cause(SET_CLOCKS, gpu.device, evidence, reach=1.5 * lower_by + _NOISE)


def _was_held_down(gpu: DeviceHealth) -> bool:
    """Whether heat or power, and so no setting, decided its clock."""
    reasons = (health.THERMAL, health.POWER_BRAKE, health.HARDWARE_SLOWDOWN, health.SYNC_BOOST)
    if any(gpu.metrics.get(reason.key, 0) >= LASTING_PERCENT for reason in reasons):
        return True
    return gpu.metrics.get(health.POWER_CAPPED.key, 0) >= 50


def _memory_errors(gpu: DeviceHealth, seen: dict[str, str]) -> Cause | None:
    evidence = [seen[code] for code in ("uncorrected_errors", "remap_failed", "remap_pending") if code in seen]
    is_fault, corrected = bool(evidence), gpu.metrics.get(health.CORRECTED.key, 0)
    if corrected >= _MANY_CORRECTED:
        evidence.append(f"{corrected:,.0f} corrected errors during the run")
    if not evidence:
        return None
    if rows := gpu.metrics.get(health.REMAPPED.key):
        evidence.append(f"rows or pages that are out of use: {rows:,.0f}")
    # A few errors cost no time.
    slows = frozenset((WHOLE_NODE, COMPUTE, MEMORY)) if corrected >= _MANY_CORRECTED else frozenset()
    return Cause(MEMORY_ERRORS, gpu.device, evidence, slows, is_fault=is_fault)


def _narrower(gpu: DeviceHealth, peers: Peers, key: str, words: str, slows: frozenset[str]) -> Cause | None:
    spread = peers.spread(gpu, key, same_slot=True)
    if not spread or gpu.metrics[key] >= spread.median:
        return None
    own, usual = gpu.metrics[key], spread.values[len(spread.values) // 2]
    evidence = [f"{words.format(own)} against {words.format(usual)} {peers.noun}"]
    return Cause(NARROW_LINK, gpu.device, evidence, slows, is_fault=_is_rare(spread, own))


def inferred_cause(gpu: DeviceHealth, peers: Peers, stands_out: bool) -> Cause | None:
    """Returns why a GPU that is slower than its peers is so, where its driver names no reason.

    `stands_out`: it fails a check or is an outlier, and is not merely among the slower ones.
    """
    # A sound GPU that is hot leaks more, and so draws no less than its peers.
    if peers.is_hotter(gpu, 5, 1) and peers.is_far_below(gpu, POWER, 0.005, 0.03) and not _waited(gpu, peers):
        return Cause(COOLING, gpu.device, ["it is hot and draws less than its peers", *peers.beside(gpu)])
    lower_by = peers.shortfall(gpu, _CLOCK)
    if not stands_out or lower_by < _LOWER:
        return None
    reach = 2 * lower_by + _NOISE
    # Among sound GPUs the slowest are the warmer ones, so the heat or the clock must be beyond chance.
    if peers.is_hotter(gpu, 8) or (peers.is_hotter(gpu, 8, 2) and peers.is_far_below(gpu, _CLOCK, 0.03, 0.05)):
        return Cause(COOLING, gpu.device, ["it is hot and its clock is low", *peers.beside(gpu)], reach=reach)
    # Newer drivers no longer say that a clock was set.
    figures = gpu.metrics
    is_fixed = figures.get(health.LOWEST_CLOCK.key) == figures[_CLOCK] and peers.is_far_below(gpu, _CLOCK, 0.05, 0.05)
    reasons = (health.THERMAL, health.HARDWARE_SLOWDOWN, health.POWER_CAPPED)
    if is_fixed and all(figures.get(reason.key) == 0 for reason in reasons) and not _was_held_down(gpu):
        evidence = ["its clock was low and never moved, and nothing throttled it"]
        evidence += peers.beside(gpu, (_CLOCK, POWER, _HEAT))
        return Cause(SET_CLOCKS, gpu.device, evidence, reach=reach)
    return None


def _waited(gpu: DeviceHealth, peers: Peers) -> bool:
    return peers.is_far_below(gpu, BUSY, 0.1, 0.1)


def slow_host(gpus: Sequence[DeviceHealth], peers: Peers) -> Cause | None:
    """Finds a node whose GPUs stood idle. One that waits for another GPU or for the network counts as busy."""
    waiting = [gpu for gpu in gpus if _waited(gpu, peers)]
    if not waiting:
        return None
    gpu = min(waiting, key=lambda each: each.metrics[BUSY])
    evidence = [f"{gpu.device} waited for work: it was busy for {peers.beside(gpu, [BUSY])[0]}"]
    evidence += peers.beside(gpu, [_CLOCK])
    reach = 1.5 * peers.shortfall(gpu, BUSY) + _NOISE
    return Cause(SLOW_HOST, "", evidence, _BY_CLOCK | _BY_PCIE, reach, is_fault=False)
