"""The built-in check "every device was healthy": faults that fail a node however fast it was."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from perjoule.analysis.findings import FAILED, UNDECIDED, Finding
from perjoule.analysis.run import DeviceHealth, StoredRun
from perjoule.analysis.sessions import HALF_DAY, date_of
from perjoule.core.run_folder import OK
from perjoule.energy import health

HEALTHY = "every device was healthy"  # the check's name
HEALTH = "Health"  # the subject of its findings in a history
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
    finished = [run for run in runs if run.status == OK]
    return [*findings.values(), *_unwatched(finished), *_unrecorded(finished)]


def recent_on_each_host(runs: Sequence[StoredRun]) -> dict[str, list[StoredRun]]:
    """Returns each node's runs of the last night that recorded its health, the newest first. Failed ones count."""
    recent: dict[str, list[StoredRun]] = {}
    for run in sorted((run for run in runs if run.date and run.health), key=date_of, reverse=True):
        for host in run.hosts:
            own = recent.setdefault(host, [])
            if not own or date_of(own[0]) - date_of(run) < HALF_DAY:
                own.append(run)
    return recent


def judge_latest_health(runs: Sequence[StoredRun]) -> list[Finding]:
    """Judges each node by its last night. An older run that is a partner's last does not count against it."""
    of_one_host, whole = [], {}
    for host, own in recent_on_each_host(runs).items():
        for run in own:
            gpus = tuple(gpu for gpu in run.health if gpu.host == host)
            of_one_host.append(run._replace(health=gpus))
            whole[id(of_one_host[-1])] = run
    return [finding._replace(subject=HEALTH, run=whole.get(id(finding.run))) for finding in judge_health(of_one_host)]


def _unwatched(runs: Sequence[StoredRun]) -> Iterator[Finding]:
    """Yields a finding for each GPU that never told what another of its model did. Silence is no pass."""
    told: dict[tuple[str, str], set[str]] = {}
    models: dict[tuple[str, str], str] = {}
    for run in runs:
        for gpu in run.health:
            place = gpu.host, gpu.device
            told.setdefault(place, set()).update(WATCHED.keys() & gpu.metrics.keys())
            models[place] = gpu.identity.get("model", "")
    telling: Counter[tuple[str, str]] = Counter()
    for place, keys in told.items():
        telling.update((models[place], key) for key in keys)
    for (host, device), keys in told.items():
        model = models[host, device]
        lacking = [key for key in WATCHED if key not in keys and telling[model, key]]
        if lacking:
            what = ", ".join(WATCHED[key] for key in lacking)
            reason = f"its driver told nothing of {what}, and those of its peers did. Check its settings, and repeat it"
            yield Finding("health_unknown", UNDECIDED, reason, hosts=(host,), device=device)


def _unrecorded(runs: Sequence[StoredRun]) -> Iterator[Finding]:
    """Yields a finding for each run that lacks GPUs which like jobs of its `perjoule run` have, as if a driver hung."""
    known: dict[str, set[str]] = defaultdict(set)
    alike = defaultdict(list)
    for run in runs:
        for gpu in run.health:
            known[gpu.host].add(gpu.device)
        if run.origin:
            alike[run.origin, run.traits.get("device"), run.traits["devices"], len(run.hosts)].append(run)
    for jobs in alike.values():
        most = max(len(run.health) for run in jobs)
        for hosts in dict.fromkeys(run.hosts for run in jobs):
            count = sum(len(known[host]) for host in hosts)
            if count < most:
                reason = f"its runs have the health of {count} GPUs, and its peers' of {most}. Check its driver"
                yield Finding("health_unknown", UNDECIDED, reason, hosts=hosts)


def is_told(runs: Sequence[StoredRun]) -> bool:
    """Whether any GPU told anything that the check rests on."""
    return len(never_told(runs)) < len(WATCHED)


def never_told(runs: Sequence[StoredRun]) -> list[str]:
    """Returns what the check rests on and no GPU of these runs told."""
    lacking = set(WATCHED)
    for run in runs:
        for gpu in run.health:
            lacking -= gpu.metrics.keys()
    return [words for key, words in WATCHED.items() if key in lacking]
