"""The built-in check "every device was healthy": faults that fail a node however fast it was."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from perjoule.analysis.findings import FAILED, UNDECIDED, Finding
from perjoule.analysis.run import DeviceHealth, StoredRun
from perjoule.core.run_folder import OK
from perjoule.energy import health

LASTING_PERCENT = 5.0  # of the window
_MEMORY_XIDS = (48, 64, 94, 95)  # an uncorrected error, or a remap that failed
_OFF_THE_BUS_XID = 79
# What the check rests on, in words.
WATCHED = {
    health.UNCORRECTED.key: "memory errors",
    health.REMAP_PENDING.key: "pending remaps",
    health.THERMAL.key: "thermal slowdown",
    health.HARDWARE_SLOWDOWN.key: "hardware slowdown",
}


def share_text(percent: float) -> str:
    return f"{percent:.0f}% of the window" if percent >= 1 else "under 1% of the window"


def faults(gpu: DeviceHealth) -> dict[str, str]:
    """Returns the code of each fault that a GPU had, with what was seen."""
    figures, seen = gpu.metrics, {}
    xids = ", ".join(str(xid) for xid in gpu.xids if xid in _MEMORY_XIDS)
    if count := figures.get(health.UNCORRECTED.key):
        seen["uncorrected_errors"] = f"uncorrected memory errors during the run: {count:,.0f}"
    elif xids:
        seen["uncorrected_errors"] = f"the driver reported a memory error, Xid {xids}"
    if figures.get(health.REMAP_FAILED.key):
        seen["remap_failed"] = "bad memory could not be remapped"
    elif figures.get(health.REMAP_PENDING.key):
        seen["remap_pending"] = "a remap of bad memory is pending"
    if figures.get(health.LOST.key) or _OFF_THE_BUS_XID in gpu.xids:
        seen["gpu_lost"] = "it fell off the bus"

    braked, thermal = figures.get(health.POWER_BRAKE.key), figures.get(health.THERMAL.key, 0)
    if braked:
        seen["power_brake"] = f"the power brake was on for {share_text(braked)}"
    elif seconds := figures.get(health.BRAKE_TIME.key):
        seen["power_brake"] = f"the power brake was on for {seconds:.2g} s outside the window"
    if thermal >= LASTING_PERCENT:
        seen["thermal_slowdown"] = f"thermal slowdown for {share_text(thermal)}"
    # Heat and the brake raise this signal too.
    slowed = figures.get(health.HARDWARE_SLOWDOWN.key, 0)
    if slowed >= LASTING_PERCENT and not seen.keys() & {"power_brake", "thermal_slowdown"}:
        seen["hardware_slowdown"] = f"hardware slowdown for {share_text(slowed)}"
    return seen


def judge_health(runs: Sequence[StoredRun]) -> list[Finding]:
    """Returns a failure for each fault of each GPU, once however many runs showed it."""
    findings: dict[tuple[str, str, str], Finding] = {}
    for run in runs:
        for gpu in run.health:
            for code, reason in faults(gpu).items():
                host = (gpu.host,)
                finding = Finding(code, FAILED, reason, hosts=host, device=gpu.device, run=run, blamed=host)
                findings.setdefault((gpu.host, gpu.device, code), finding)
    return [*findings.values(), *_unwatched([run for run in runs if run.status == OK])]


def _unwatched(runs: Sequence[StoredRun]) -> Iterator[Finding]:
    """Yields a finding for each GPU that never told what most others of its model did. Silence is no pass."""
    told: dict[tuple[str, str], set[str]] = {}
    models: dict[tuple[str, str], str] = {}
    for run in runs:
        for gpu in run.health:
            place = gpu.host, gpu.device
            told.setdefault(place, set()).update(WATCHED.keys() & gpu.metrics.keys())
            models[place] = gpu.identity.get("model", "")
    of_model = Counter(models.values())
    telling: Counter[tuple[str, str]] = Counter()
    for place, keys in told.items():
        telling.update((models[place], key) for key in keys)
    for (host, device), keys in told.items():
        model = models[host, device]
        lacking = [key for key in WATCHED if key not in keys and telling[model, key] > of_model[model] / 2]
        if lacking:
            what = ", ".join(WATCHED[key] for key in lacking)
            reason = f"its driver told nothing of {what}, and those of its peers did. Check its settings, and repeat it"
            yield Finding("health_unknown", UNDECIDED, reason, hosts=(host,), device=device)


def never_told(runs: Sequence[StoredRun]) -> list[str]:
    """Returns what the check rests on and no GPU of these runs told."""
    lacking = set(WATCHED)
    for run in runs:
        for gpu in run.health:
            lacking -= gpu.metrics.keys()
    return [words for key, words in WATCHED.items() if key in lacking]
