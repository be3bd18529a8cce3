"""The judges of training runs: their losses, their memory and their speed. Every trial that they get ended well."""

from __future__ import annotations

import math

from perjoule.core.accelerators import GIB, peak_tflops
from perjoule.core.run_folder import OK, OOM
from perjoule.selftest.outcome import FAILED, PASSED, SKIPPED, CheckResult, TrialOutcome, judged
from perjoule.workloads import stored

# The most by which a step's loss may differ, in nats, by the coarser precision of the two runs.
TOLERANCES = {"fp32": 0.001, "bf16": 0.02, "fp16": 0.02, "fp8": 0.15}
_FIRST_STEPS = 4  # later, rounding errors have grown too much to judge by
_MEMORY_ERROR = 0.2
_USABLE = 0.9  # of a GPU's memory, since the model may be that far too low
_WORTH_IT = 1.03


def _loss_gap(one: TrialOutcome, other: TrialOutcome) -> tuple[bool, str]:
    pairs = list(zip(one.losses, other.losses, strict=False))[:_FIRST_STEPS]
    limit = max(TOLERANCES[outcome.result["spec"]["precision"]] for outcome in (one, other))
    gap = max(abs(a - b) for a, b in pairs)
    return gap <= limit, f"{gap:.1e} in {len(pairs)} steps (limit {limit:g})"


def same_losses(tried: TrialOutcome, standard: TrialOutcome, whose: str) -> CheckResult:
    """Check that a run's first losses are those of the `standard`."""
    good, gap = _loss_gap(tried, standard)
    devices = tried.result["settings"]["devices"]
    ran = tried.result["spec"]["precision"]
    if devices > 1:
        ran += f" on {devices} devices"
    remedy = "Do not use this layout here, or try another version of torch."
    if whose == "reference":
        remedy = "Do not trust such runs here. Use another precision, or implementation=reference."
    return judged(good, f"{ran}: off the {whose}'s loss by {gap}", remedy + " Please report it.")


def _rate(outcome: TrialOutcome) -> float:
    return outcome.result["metrics"][outcome.result["description"]["rate"]]


def real_run(run: TrialOutcome, learns: bool) -> CheckResult:
    """Check that a run with the benchmark's settings learns."""
    description, first, last = run.result["description"], run.losses[0], run.losses[-1]
    measured = f"{description['title']} in {run.result['spec']['precision']}: {_rate(run):,.0f} {description['unit']}/s"
    remedy = "The model does not learn. In fp16, lower loss_scaling; otherwise please report it."
    return judged(last < first or not learns, f"{measured}, loss {first:.3f} to {last:.3f}", remedy)


def _memory(outcome: TrialOutcome) -> tuple[float, float]:
    """Return a run's peak memory as predicted and as measured."""
    workload, spec = stored(outcome.result["spec"])
    memory = workload.memory(spec, 1)
    assert memory
    return memory.peak, outcome.result["peak_memory_bytes"]


def memory(run: TrialOutcome, smaller: TrialOutcome | None = None) -> CheckResult:
    """Check the memory model against a run.

    On a CPU, Python and torch outweigh a tiny model, and differ by build. A `smaller` run measures their part.
    """
    (predicted, measured), allowance = _memory(run), ""
    if smaller:
        expected, peak = _memory(smaller)
        predicted, allowance = predicted + peak - expected, f", with {(peak - expected) / GIB:+.2f} for this runtime"
    error = predicted / measured - 1
    return judged(
        abs(error) <= _MEMORY_ERROR,
        f"{error:+.0%} (limit {_MEMORY_ERROR:.0%}): {predicted / GIB:.2f} GiB predicted{allowance}, "
        f"and {measured / GIB:.2f} measured",
        "Do not rely on the memory that --dry-run and the tuner predict. Measurements are not affected.",
    )


def too_large(failed: TrialOutcome) -> str | None:
    """Say so if a trial ran out of memory where the memory model expects it, which is no fault."""
    if failed.status != OOM or not failed.result:
        return None
    workload, spec = stored(failed.result["spec"])
    predicted = workload.memory(spec, failed.trial.ranks)
    there = min((device.get("memory_bytes", math.inf) for device in failed.result["devices"]), default=math.inf)
    if not predicted or predicted.needed < _USABLE * there:
        return None
    return (
        f"{workload.model(spec)} needs about {predicted.needed / GIB:.0f} GiB, and the device has {there / GIB:.0f}. "
        "Check it with --tag tiny."
    )


def cannot_compare(on: TrialOutcome, off: TrialOutcome) -> bool:
    """Whether a trial failed through no fault of the fast path: the model fits only with it, or the GPU has no fp8."""
    if on.status == OK:
        return off.status == OOM
    lacking = off.status == OK and not peak_tflops(off.result["devices"][0]["name"], "fp8")
    return lacking and on.trial.spec["precision"] == "fp8"


def fast_path(*trials: TrialOutcome, code: str, by_default: bool, setting: str) -> CheckResult:
    """Check that a fast path leaves the losses alone, and give its gain.

    The trials are pairs with and without it, of which the first gives the gain. `setting` changes the default.
    """
    pairs = list(zip(trials[::2], trials[1::2], strict=True))
    for on, _ in pairs:
        if lost := on.result["fast_paths_lost"].get(code):
            return CheckResult(FAILED, "the run went on without it", lost.rstrip(".") + ".")
        if code != "tuned" and code not in on.result["fast_paths"]:  # a result does not list the tuned step
            return CheckResult(SKIPPED, "", "this workload does not use it here.")
    gaps, gain = [_loss_gap(*pair) for pair in pairs], _rate(trials[0]) / _rate(trials[1])
    measured = f"{gain:.2f} times the speed without it, and the loss is off by {' and '.join(gap for _, gap in gaps)}"
    if not all(good for good, _ in gaps):
        way_out = f"Use -p {setting}" if by_default else "Leave it off"
        return CheckResult(FAILED, measured, f"It changes the training. {way_out}, and please report it.")
    if by_default:
        return CheckResult(PASSED, measured)
    advice = f"Turn it on with -p {setting}." if gain >= _WORTH_IT else "It gains too little here, so leave it off."
    return CheckResult(PASSED, measured, advice)
