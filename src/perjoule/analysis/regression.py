"""The runs of folder B against those of the baseline A, and the nightly check."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from perjoule.analysis.comparison import (
    MISSING,
    NEEDS_REPEATS,
    NOISE,
    REFUSED,
    UNRELIABLE,
    Comparison,
    Contrast,
    Pair,
    compare,
)
from perjoule.analysis.current import current_settings
from perjoule.analysis.description import printable
from perjoule.analysis.findings import FAILED, UNDECIDED, Finding, Gate, check_bar
from perjoule.analysis.loading import Catalog, load_runs
from perjoule.analysis.reconciling import identity
from perjoule.analysis.repeats import gain
from perjoule.analysis.roles import group_by
from perjoule.analysis.run import StoredRun
from perjoule.analysis.trust import has_sensor
from perjoule.core.errors import InputError
from perjoule.core.metrics import LOWER
from perjoule.core.run_folder import OK
from perjoule.core.statistics import RISK, typical


class ComparisonResult(NamedTuple):
    a: Catalog
    b: Catalog
    comparison: Comparison
    gate: Gate | None  # None without a bar, and where the runs are not borne out by their samples
    shared: int  # runs that both folders hold

    @property
    def disputed(self) -> list[str]:
        return list(dict.fromkeys([*self.a.disputed, *self.b.disputed]))


def judge(
    path_a: Path, path_b: Path, allow: Collection[str], metrics: Collection[str], bar: float | None, recompute: bool
) -> ComparisonResult:
    check_bar(bar)
    a, b = load_runs([path_a], recompute, tables=True), load_runs([path_b], recompute, tables=True)
    if bar is not None and (a.imported or b.imported):
        raise InputError("an imported table gets no verdict, so --fail-below cannot judge it. Give the runs' folders.")
    in_b = set(map(identity, b.runs))
    shared = sum(identity(run) in in_b for run in a.runs)
    baseline = _without(a.runs, in_b) if shared else a.runs
    left, right = current_settings([*baseline, *a.imported]), current_settings([*b.runs, *b.imported])
    if not left:
        raise _no_runs(path_a, a)
    if not right and (bar is None or b.disputed or not (b.runs or b.skipped)):
        raise _no_runs(path_b, b)
    comparison = compare(left, right, allow, metrics)
    if right and not comparison.pairs:
        raise InputError(f"A and B cannot be compared: {next(iter(comparison.only_a.values()))}")
    if comparison.pairs and not any(pair.contrasts for pair in comparison.pairs):
        raise InputError(f"these runs have none of {', '.join(metrics)}. Choose others with --metrics.")
    if bar is None or a.disputed or b.disputed:
        return ComparisonResult(a, b, comparison, None, shared)
    return ComparisonResult(a, b, comparison, Gate(bar, list(_findings(comparison, a, b, bar, bool(metrics)))), shared)


def _without(runs: list[StoredRun], in_b: set[str]) -> list[StoredRun]:
    """Leaves B's runs out of each setting of the baseline that has others, as when B is the last of A's nights."""
    kept = []
    for group in group_by(runs):
        kept += [run for run in group if identity(run) not in in_b] or group
    return kept


def _no_runs(path: Path, catalog: Catalog) -> InputError:
    why = [*catalog.disputed, *catalog.skipped]
    why += [f"{run.folder} is {run.status}: {run.reason}" for run in (*catalog.runs, *catalog.imported)]
    why.append("It holds a study, which `perjoule report` shows.")
    return InputError(printable(f"{path} has no finished benchmark run. {why[0]}"))


def _findings(comparison: Comparison, a: Catalog, b: Catalog, bar: float, chosen: bool) -> Iterator[Finding]:
    """B passes only if all that A has was compared, and nothing fell below the bar. If A lost runs, it sets no bar."""
    for run in b.runs:
        if run.status != OK:
            yield Finding("run_failed", FAILED, f"B's run {run.folder} is {run.status}", run=run)
    for unread in b.unread:
        yield unread._replace(reason=f"B has no result: {unread.reason}")
    for setting, why in comparison.only_a.items():
        # The run that is wanted may be the one that B has not finished.
        verdict = UNDECIDED if b.unread else why.verdict
        reason = f"B has nothing to set against {setting.work.title}, {setting.label}: {why.reason}"
        yield why._replace(verdict=verdict, reason=reason)
    lost = [*(f"{run.folder} is {run.status}." for run in a.runs if run.status != OK), *a.skipped]
    if lost:
        reason = f"The baseline is from only some of A's runs: {lost[0]} Repeat those runs, or move them out of A"
        yield Finding("partial_baseline", UNDECIDED, reason)
    for pair in comparison.pairs:
        if not any(pair.a.attempted(contrast.metric) for contrast in pair.contrasts):
            reason = "A has none of the metrics. Choose others with --metrics"
            yield Finding("no_figure", UNDECIDED, reason, pair.a.label)
        # A machine without a power sensor is still judged by its speed.
        has_energy = chosen or any(map(has_sensor, (*pair.a.runs, *pair.b.runs)))
        for contrast in pair.contrasts:
            if has_energy or not contrast.metric.needs_energy:
                finding = _obstacle(pair, contrast, bar)
                if not finding and not lost:
                    finding = _against_bar(pair, contrast, bar)
                if finding:
                    yield finding._replace(subject=f"{contrast.metric.title} of {pair.b.work.title}, {pair.b.label}")


def _obstacle(pair: Pair, contrast: Contrast, bar: float) -> Finding | None:
    metric, verdict, ratio, reason, code = contrast
    if verdict == MISSING:
        if not pair.a.values(metric):  # A sets no bar for it
            return None
        return Finding(code, FAILED if pair.a.trust(metric).judged else UNDECIDED, reason)
    if verdict not in (REFUSED, UNRELIABLE):
        return None
    if ratio and pair.a.trust(metric).judged and pair.b.trust(metric).is_own_fault(bar - ratio.value):
        return Finding(code, FAILED, f"{ratio.value:.4f} is below {bar:g}. {reason}", value=ratio.value)
    if verdict == REFUSED and metric.needs_energy:
        return Finding(code, UNDECIDED, f"{reason}. `--metrics throughput` leaves energy out")
    return Finding(code, UNDECIDED, f"{reason}. Repeat the runs, or choose other --metrics")


def _against_bar(pair: Pair, contrast: Contrast, bar: float) -> Finding | None:
    """A few slow runs, on either side, must neither fail B nor pass it."""
    metric, verdict, ratio, _, _ = contrast
    if not ratio:
        return None
    every = pair.a.values(metric), pair.b.values(metric)
    usual = typical(every[0], metric.better == LOWER), typical(every[1], metric.better == LOWER)
    of_usual = gain(metric, [fmean(usual[0])], [fmean(usual[1])]).value
    if max(ratio.value, of_usual) < bar:
        hedge = {NEEDS_REPEATS: ", from a single run", NOISE: ", though inside the noise"}.get(verdict, "")
        return Finding("below_bar", FAILED, f"{ratio.value:.4f} is below {bar:g}{hedge}", value=ratio.value)
    if min(ratio.value, of_usual) < bar:
        reason = f"the ratio is {ratio.value:.4f}, and {of_usual:.4f} without the slow runs. Add repeats"
        return Finding("slow_runs", UNDECIDED, reason, value=ratio.value)
    if verdict == NEEDS_REPEATS:
        return Finding("needs_repeats", UNDECIDED, "one run says nothing of the noise. Run both with -p repeats=3")
    lowest = max(gain(metric, *sides, risk=2 * RISK).low or 0 for sides in (every, usual))  # one-sided
    if lowest < bar:
        reason = f"the ratio is {ratio.value:.4f}, and in this noise it may be as low as {lowest:.3f}. Add repeats"
        return Finding("too_noisy", UNDECIDED, reason, value=ratio.value)
    return None
