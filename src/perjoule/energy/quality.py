"""One channel's energy in one window: which value is the result, and how far it can be trusted."""

from __future__ import annotations

from typing import Iterable, NamedTuple

from perjoule.energy.channel import ESTIMATED, MEASURED, REPLAY, Channel
from perjoule.energy.integrate import RejectedReadings, Tally
from perjoule.energy.plausible import COUNTER_LAG_S, PowerRange, power_range

GRADES = GOOD, FAIR, POOR = "good", "fair", "poor"  # of energy and of throughput, the best first
SHARED_DEVICE = "shared_device"
STUCK = "stuck sensor"  # how that reason begins
FAIR_BELOW_S, POOR_BELOW_S = 30.0, 5.0
_COUNTER_ERROR = 0.002  # the share of a window that a stale counter value may cost
_UNCOVERED = 0.01
_SLOW_SAMPLING_S = 1.1
_NONE_REJECTED = RejectedReadings()


class Reason(NamedTuple):
    grade: str
    text: str
    code: str = ""  # for the reasons that programs act on


def shared_device(why: str) -> Reason:
    return Reason(POOR, f"shared device: {why}", SHARED_DEVICE)


class Figure(NamedTuple):
    joules: float | None
    basis: str | None = None  # `counter`, `integral`, or `file` for another tool's total
    complete: bool = True  # the samples cover the whole window
    reasons: tuple[Reason, ...] = ()
    integral_j: float | None = None
    counter_j: float | None = None
    samples: int | None = None
    throttled_s: float | None = None
    power_capped_s: float | None = None
    busy_percent: float | None = None  # of the window, if the sensor told for most of it


def severity(grade: str | None) -> float:
    """Orders grades. An unknown one ranks below good: several figures are good only if each is known to be."""
    return GRADES.index(grade) if grade else 0.5


def worst_grade(grades: Iterable[str]) -> str:
    return max(grades, key=severity, default=GOOD)


def window_reasons(seconds: float) -> list[Reason]:
    """Grades a window by its length, since sensors average and hold their values for up to a second."""
    if seconds >= FAIR_BELOW_S:
        return []
    # It names the bound and not the length, so that all ranks and runs with a short window give the same reason.
    grade, bound = (POOR, POOR_BELOW_S) if seconds < POOR_BELOW_S else (FAIR, FAIR_BELOW_S)
    return [Reason(grade, f"short window: under {bound:g} s")]


def kind_reasons(channel: Channel) -> list[Reason]:
    if channel.kind == ESTIMATED:
        watts = (channel.facts or {}).get("watts_per_core", "an assumed")
        return [Reason(POOR, f"estimated from CPU time at {watts} W per core, not measured")]
    if channel.kind == REPLAY:
        return [Reason(FAIR, "replay of a recorded log, not measured in this run")]
    return []


def judge(
    channel: Channel,
    power: Tally,
    counter: Tally,
    seconds: float,
    spans: int,
    rejected: RejectedReadings = _NONE_REJECTED,
    possible: PowerRange | None = None,
) -> Figure:
    """Chooses and grades a channel's figure. `seconds` is the window's length, summed over its `spans` occurrences."""
    possible = possible or power_range(channel)
    reasons = kind_reasons(channel)
    stale_s = (channel.tick_s or 0) * spans
    fault = _counter_fault(counter, possible, spans)
    if fault:
        reasons.append(Reason(FAIR if power.seconds else POOR, fault))
        counter = Tally()
    integral = power.joules if power.seconds else None
    count = counter.joules if counter.seconds else None
    if channel.kind == MEASURED:
        if count == 0 and (counter.seconds > 3 * stale_s or (rejected.samples and integral is None)):
            reasons.append(Reason(FAIR if integral else POOR, "the energy counter did not move"))
            count = None
        if integral == 0:
            reasons.append(Reason(FAIR if count else POOR, "the power reads 0 W"))
            integral = None
    if integral is None and count is None:
        reasons += _rejection_reasons(rejected, possible, power, False)
        return Figure(None, complete=False, reasons=(*reasons, Reason(POOR, "no usable readings")))

    use_counter, confirmed = integral is None, False
    if integral is not None and count is not None:
        # Mean powers, since one series may have ended early.
        by_power, by_counter = integral / power.seconds, count / counter.seconds
        apart = abs(by_counter / by_power - 1) if by_power else 0.0
        beyond_staleness = apart - 2 * stale_s / min(power.seconds, counter.seconds)
        if beyond_staleness > 0.05 and channel.kind == MEASURED:
            text = f"counter and integral disagree: {by_counter:.1f} W against {by_power:.1f} W"
            reasons.append(Reason(POOR if beyond_staleness > 0.1 else FAIR, text))
        sound = (beyond_staleness <= 0.1 or channel.kind == REPLAY) and not counter.jumped_s
        confirmed = sound and channel.kind == MEASURED
        blind_s = power.gap_s + seconds - power.seconds
        precise = stale_s <= _COUNTER_ERROR * seconds or blind_s > 5 * stale_s
        use_counter = sound and precise and counter.seconds >= power.seconds - stale_s

    used = counter if use_counter else power
    if not confirmed:
        reasons += _holding_reasons(power)
    if counter.jumped_s:
        text = "the energy counter went backwards or jumped" + (
            ", and its last rate filled the step" if use_counter else ""
        )
        reasons.append(Reason(POOR if use_counter and counter.jumped_s > 0.05 * seconds else FAIR, text))
    frozen_s = counter.stuck_s if use_counter and channel.kind == MEASURED else 0.0
    complete = seconds - used.seconds + frozen_s <= _UNCOVERED * seconds
    if not complete:
        text = f"readings cover only {used.seconds - frozen_s:.1f} of {seconds:.1f} s"
        reasons.append(Reason(POOR, text + (": the counter stood still" if frozen_s else "")))
    reasons += _rejection_reasons(rejected, possible, power, use_counter and channel.kind == MEASURED)
    if used.seconds >= spans * COUNTER_LAG_S and not possible.sustains(used.joules / (used.seconds + stale_s)):
        text = f"the mean of {used.joules / used.seconds:.0f} W is far above the power limit of {possible.limit:g} W"
        reasons.append(Reason(POOR, text))
    reasons += _sampling_reasons(used, use_counter)
    if used.shared_s:
        reasons.append(shared_device("other work is in this figure"))
    return Figure(
        count if use_counter else integral,
        "counter" if use_counter else "integral",
        complete,
        tuple(reasons),
        power.joules if power.seconds else None,
        counter.joules if counter.seconds else None,
        int(used.samples),
        used.throttled_s,
        used.power_capped_s,
        100 * used.busy_s / used.busy_known_s if used.busy_known_s > seconds / 2 else None,
    )


def _holding_reasons(power: Tally) -> list[Reason]:
    """Tell a sensor that is stuck from a meter that renews its value slowly."""
    stuck_s = power.stuck_s if power.changes else power.held_s
    if stuck_s > 0.1 * power.seconds:
        return [Reason(POOR, f"{STUCK}: one value for more than {stuck_s:.0f} s")]
    if power.held_s > 0.1 * power.seconds:
        return [Reason(FAIR, "slow sensor: it renews its value less often than every 5 s")]
    return []


def _counter_fault(counter: Tally, possible: PowerRange, spans: int) -> str | None:
    """Says why a counter is of no use. A rate that is too low shows only over a longer time than one step."""
    if counter.jumped_s > counter.seconds / 2:
        return f"the energy counter's steps are impossible for a device that draws {possible}"
    if 0 < counter.joules < possible.low * (counter.seconds - spans * COUNTER_LAG_S):
        watts = counter.joules / counter.seconds
        return f"the energy counter's rate of {watts:.3g} W is impossible for a device that draws {possible}"
    return None


def _rejection_reasons(
    rejected: RejectedReadings, possible: PowerRange, power: Tally, counter_used: bool
) -> list[Reason]:
    """Grades impossible readings as gaps are graded, by their share."""
    if not rejected.samples:
        return []
    share = rejected.samples / (rejected.samples + power.samples)
    if share <= 0.01:
        grade = GOOD
    elif share <= 0.1 or counter_used:
        grade = FAIR
    else:
        grade = POOR
    text = (
        f"impossible readings left out: {rejected.samples}, the first {rejected.first_watts:.7g} W, "
        f"where the device draws {possible}"
    )
    return [Reason(grade, text)]


def _sampling_reasons(used: Tally, is_counter: bool) -> list[Reason]:
    share = used.gap_s / used.seconds
    if share > 0.01:
        # A counter keeps counting through a gap.
        return [Reason(POOR if share > 0.1 and not is_counter else FAIR, f"gaps in {share:.0%} of the window")]
    if not is_counter and used.seconds > _SLOW_SAMPLING_S * (used.samples + 1):
        return [Reason(FAIR, "less than one sample a second")]
    return []
