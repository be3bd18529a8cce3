"""What `perjoule compare` says, for a terminal and as JSON."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from perjoule.analysis.comparison import Contrast, Pair
from perjoule.analysis.description import printable
from perjoule.analysis.findings import FAILED, UNDECIDED, Gate
from perjoule.analysis.regression import Judgement
from perjoule.analysis.repeats import RunGroup
from perjoule.analysis.summary import energy_label, throughput_label
from perjoule.core.files import stamp
from perjoule.core.metrics import LOWER
from perjoule.core.run_folder import OK
from perjoule.core.statistics import interval_text
from perjoule.core.study_record import Cell, Table
from perjoule.energy.quality import GOOD


def _remarks(judgement: Judgement) -> list[str]:
    remarks = []
    for name, found in (("A", judgement.a), ("B", judgement.b)):
        rows = [*found.runs, *found.imported]
        remarks += [f"Skipped in {name}: {text}" for text in found.skipped]
        remarks += [f"Left out of {name}: {r.folder} is {r.status}: {r.reason}" for r in rows if r.status != OK]
        remarks += [f"Method of {name}: {n}." for n in dict.fromkeys(n for run in found.imported for n in run.notes)]
        remarks += [f"Note on {name}: {note}" for note in dict.fromkeys(n for run in found.runs for n in run.notes)]
    if judgement.shared:
        remarks.append(f"A and B share {judgement.shared} of their runs. Where A has others, those count only for B.")
    return [printable(remark) for remark in remarks]


def software_changes(pair: Pair) -> list[str]:
    def versions(setting: RunGroup, name: str) -> str:
        found = {run.provenance[name] for run in setting.runs if name in run.provenance}
        return " or ".join(sorted(value[:10] if name.endswith("commit") else value for value in found))

    both = {name: (versions(pair.a, name), versions(pair.b, name)) for name in pair.a.runs[0].provenance}
    return [f"{name} {a} against {b}" for name, (a, b) in both.items() if b and a != b]


def _caveats(pair: Pair) -> list[str]:
    lines: list[str] = []
    for name, setting in (("A", pair.a), ("B", pair.b)):
        lines += [f"{name}: {caveat}." for caveat in setting.caveats]
        if setting.energy and setting.energy.quality != GOOD:
            lines.append(f"{name}'s energy is {setting.energy.quality}: {'; '.join(setting.energy.reasons[:3])}.")
    unsaid = [contrast for contrast in pair.contrasts if contrast.reason and f"{contrast.reason}." not in lines]
    return [*(f"{contrast.metric.title} has no verdict: {contrast.reason}." for contrast in unsaid), *lines]


def metric_title(pair: Pair, contrast: Contrast) -> str:
    """It says so if the energy is not measured."""
    energy = pair.a.energy if contrast.metric.needs_energy and contrast.gain else None
    return contrast.metric.title + (f", {energy.kind}" if energy and energy.source == energy.kind else "")


def _row(pair: Pair, contrast: Contrast) -> list[Cell]:
    gain = contrast.gain
    means = [mean.value if gain and (mean := side.mean(contrast.metric)) else None for side in (pair.a, pair.b)]
    ratio = f"{gain.value:.3f}" if gain else ""
    return [metric_title(pair, contrast), *means, ratio, interval_text(gain, 3) if gain else "", contrast.verdict]


def _pair_blocks(pair: Pair) -> Iterator[str | Table]:
    for name, setting in (("A", pair.a), ("B", pair.b)):
        energy = energy_label(setting) or "unknown"
        steadiness = f"; throughput {throughput_label(setting)}" if setting.throughput.quality else ""
        yield f"{name}: {setting.work.title}, {setting.label}; n = {len(setting.runs)}; energy {energy}{steadiness}"
    if unlike := [str(difference) for difference in pair.differences if difference.allow]:
        yield f"Unlike work, compared as allowed: {'; '.join(unlike)}"
    if others := [str(d) for d in pair.differences if not d.allow] + software_changes(pair):
        yield f"Differences: {'; '.join(others)}"
    yield Table("", ["Metric", "A", "B", "Ratio", "Interval", "B is"], [_row(pair, each) for each in pair.contrasts])
    yield from _caveats(pair)


def as_blocks(judgement: Judgement) -> Iterator[str | Table]:
    comparison, gate = judgement.comparison, judgement.gate
    for pair in comparison.pairs:
        yield from ("", *_pair_blocks(pair))
    yield ""
    if contrasts := [contrast for pair in comparison.pairs for contrast in pair.contrasts]:
        turned = ", and A/B where lower is better" if any(c.metric.better == LOWER for c in contrasts) else ""
        text = f"Ratios are B/A{turned}, so above 1 favours B."
        if any(contrast.gain and contrast.gain.high for contrast in contrasts):
            text += " All the intervals together hold with 95% confidence."
        yield text
    for name, alone in (("A", comparison.only_a), ("B", comparison.only_b)):
        yield from (f"Not compared, {name}'s {s.work.title}, {s.label}: {why}" for s, why in alone.items())
    yield from _remarks(judgement)
    yield from (f"Not verified: {text}" for text in judgement.disputed)
    if judgement.a.recomputed:
        yield f"The figures above are from the raw samples{'' if judgement.disputed else ', and match those stored'}."
    if gate:
        yield f"Check against {gate.bar:g}: {gate.verdict}"
        yield from (f"  {line}" for line in gate.sentences(FAILED) or gate.sentences(UNDECIDED))


def _side(setting: RunGroup) -> dict[str, Any]:
    energy = setting.energy
    return {
        "setting": f"{setting.work.title}, {setting.label}",
        "runs": [str(run.folder) for run in setting.runs],
        "energy_source": energy and energy.source,
        "energy_quality": energy and energy.quality,
        "throughput_quality": setting.throughput.quality,
        "throughput_reasons": [reason._asdict() for reason in setting.throughput.reasons],
        "imported_from": setting.imported_from or None,
    }


def _metric(pair: Pair, contrast: Contrast) -> dict[str, Any]:
    entry: dict[str, Any] = {
        "verdict": contrast.verdict,
        "reason": contrast.reason or None,
        "code": contrast.code or None,
        "better": contrast.metric.better,
    }
    gain = contrast.gain
    entry.update(ratio=gain and gain.value, low=gain and gain.low, high=gain and gain.high)
    for name, setting in (("a", pair.a), ("b", pair.b)):
        mean = setting.mean(contrast.metric)
        entry.update({f"{name}_mean": mean and mean.value, f"{name}_n": len(setting.values(contrast.metric))})
    return entry


def _gate_record(gate: Gate) -> dict[str, Any]:
    return {**gate.record(), "doubts": [str(finding) for finding in gate.findings if finding.code == "too_noisy"]}


def pair_record(pair: Pair) -> dict[str, Any]:
    return {
        "a": _side(pair.a),
        "b": _side(pair.b),
        "differences": [{"name": d.name, "a": d.a, "b": d.b, "unlike": bool(d.allow)} for d in pair.differences],
        "metrics": {each.metric.key: _metric(pair, each) for each in pair.contrasts},
        "caveats": _caveats(pair),
    }


def as_record(judgement: Judgement) -> dict[str, Any]:
    pairs, only_a, only_b = judgement.comparison
    return {
        **stamp("comparison"),
        "pairs": list(map(pair_record, pairs)),
        "only_a": [{**_side(setting), "code": why.code, "reason": str(why)} for setting, why in only_a.items()],
        "only_b": [{**_side(setting), "code": why.code, "reason": str(why)} for setting, why in only_b.items()],
        "remarks": _remarks(judgement),
        "recomputed": judgement.a.recomputed,
        "not_verified": judgement.disputed,
        "check": judgement.gate and _gate_record(judgement.gate),
    }
