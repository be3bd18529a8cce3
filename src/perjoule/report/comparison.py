"""What `perjoule compare` says, as sections and as JSON."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from perjoule.analysis.comparison import UNRELIABLE, Contrast, Pair
from perjoule.analysis.description import printable
from perjoule.analysis.findings import FAILED, UNDECIDED, Finding, Gate
from perjoule.analysis.loading import Catalog
from perjoule.analysis.regression import ComparisonResult
from perjoule.analysis.repeats import RunGroup
from perjoule.analysis.summary import energy_label, throughput_label
from perjoule.core.files import stamp
from perjoule.core.metrics import LOWER
from perjoule.core.run_folder import OK
from perjoule.core.study_record import Cell, Table
from perjoule.energy.quality import GOOD
from perjoule.report.document import Badge, Section
from perjoule.report.wording import compared_to, gain_in_words, listed, ratio_cells


def as_sections(judgement: ComparisonResult, path_a: Path, path_b: Path) -> list[Section]:
    """Returns each pair's table, the remarks, and then the answer, which is where the eye is when the command ends."""
    pairs = judgement.comparison.pairs
    sections = [Section(findings=[f"A: {printable(path_a)}", f"B: {printable(path_b)}"])]
    sections += map(_pair_section, pairs)
    sections.append(Section(findings=_how_to_read(judgement)))
    sections.append(Section(findings=gain_sentences(pairs, "A", "B")))
    if gate := judgement.gate:
        reasons = gate.sentences(FAILED) or gate.sentences(UNDECIDED)
        sections.append(Section(f"the check against {gate.bar:g}", reasons, verdict=Badge(gate.verdict)))
    return sections


def gain_sentences(pairs: Sequence[Pair], a: str, b: str) -> list[str]:
    """Returns a sentence for each metric of each work, such as "Tokens/s: B is 8% faster than A (better)."."""
    having_ratio = defaultdict(list)
    for pair in pairs:
        for contrast in pair.contrasts:
            if contrast.gain:
                having_ratio[pair.a.work.title, metric_title(pair, contrast)].append(contrast)
    several_works = len({work for work, _ in having_ratio}) > 1
    sentences = []
    for (work, title), contrasts in having_ratio.items():
        subject = f"{work}, {title}" if several_works else title
        if gains := judged_gains(contrasts):
            words = compared_to(gain_in_words(contrasts[0].metric, *gains), a)
            sentences.append(f"{subject}: {b} is {words} ({tally(contrasts)}).")
        else:
            codes = listed(contrast.code for contrast in contrasts)
            sentences.append(f"{subject}: no verdict, since a figure cannot be judged ({codes}).")
    return sentences


def judged_gains(contrasts: Sequence[Contrast]) -> list[float]:
    """Returns the ratios that may be put into words. One of a doubted figure stands only in a table."""
    return [contrast.gain.value for contrast in contrasts if contrast.gain and contrast.verdict != UNRELIABLE]


def tally(contrasts: Sequence[Contrast]) -> str:
    """Returns their common verdict, or how many have each."""
    counts = Counter(contrast.verdict for contrast in contrasts)
    if len(counts) == 1:
        return contrasts[0].verdict
    return ", ".join(f"{verdict} in {n}" for verdict, n in counts.most_common()) + f" of {len(contrasts)} cases"


def _contrasts_of(pairs: Sequence[Pair]) -> list[Contrast]:
    contrasts = []
    for pair in pairs:
        contrasts += pair.contrasts
    return contrasts


def has_intervals(pairs: Sequence[Pair]) -> bool:
    return any(contrast.gain and contrast.gain.high for contrast in _contrasts_of(pairs))


def metric_title(pair: Pair, contrast: Contrast) -> str:
    """Returns the metric's title, which says so if the energy is not measured."""
    energy = pair.a.energy
    if contrast.metric.needs_energy and contrast.gain and energy and energy.source == energy.kind:
        return f"{contrast.metric.title}, {energy.kind}"
    return contrast.metric.title


def software_changes(pair: Pair) -> list[str]:
    changes = []
    for name in pair.a.runs[0].provenance:
        in_a, in_b = _versions(pair.a, name), _versions(pair.b, name)
        if in_b and in_a != in_b:
            changes.append(f"{name} {in_a} against {in_b}")
    return changes


def _versions(setting: RunGroup, name: str) -> str:
    versions = {run.provenance[name] for run in setting.runs if name in run.provenance}
    length = 10 if name.endswith("commit") else None
    return " or ".join(sorted(version[:length] for version in versions))


def _pair_section(pair: Pair) -> Section:
    lines = [f"A: {_describe(pair.a)}", f"B: {_describe(pair.b)}"]
    unlike = [str(difference) for difference in pair.differences if difference.allow]
    others = [str(difference) for difference in pair.differences if not difference.allow] + software_changes(pair)
    if unlike:
        lines.append(f"Unlike work, compared as allowed: {'; '.join(unlike)}")
    if others:
        lines.append(f"Differences: {'; '.join(others)}")
    table = Table("", ["Metric", "A", "B", "Ratio", "Interval", "B is"], [_row(pair, each) for each in pair.contrasts])
    return Section(findings=lines, tables=[table], notes=_caveats(pair))


def _describe(setting: RunGroup) -> str:
    text = f"{setting.work.title}, {setting.label}; n = {len(setting.runs)}"
    text += f"; energy {energy_label(setting) or 'unknown'}"
    if setting.throughput.quality:
        text += f"; throughput {throughput_label(setting)}"
    return text


def _row(pair: Pair, contrast: Contrast) -> list[Cell]:
    gain, of_a, of_b = contrast.gain, pair.a.mean(contrast.metric), pair.b.mean(contrast.metric)
    figures: list[Cell] = [None, None, None, None]
    if gain and of_a and of_b:
        figures = [of_a.value, of_b.value, *ratio_cells(gain)]
    return [metric_title(pair, contrast), *figures, Badge(contrast.verdict)]


def _caveats(pair: Pair) -> list[str]:
    of_sides: list[str] = []
    for name, setting in (("A", pair.a), ("B", pair.b)):
        of_sides += [f"{name}: {caveat}." for caveat in setting.caveats]
        if setting.energy and setting.energy.quality != GOOD:
            of_sides.append(f"{name}'s energy is {setting.energy.quality}: {'; '.join(setting.energy.reasons[:3])}.")
    of_metrics = []
    for contrast in pair.contrasts:
        if contrast.reason and f"{contrast.reason}." not in of_sides:
            of_metrics.append(f"{contrast.metric.title} has no verdict: {contrast.reason}.")
    return of_metrics + of_sides


def _how_to_read(judgement: ComparisonResult) -> list[str]:
    """Says what the ratios are, and what they leave out."""
    pairs, only_a, only_b = judgement.comparison
    lines = []
    if directions := {contrast.metric.better for contrast in _contrasts_of(pairs)}:
        turned = ", and A/B where lower is better" if LOWER in directions else ""
        lines.append(f"Ratios are B/A{turned}, so above 1 favours B.")
        if has_intervals(pairs):
            lines[-1] += " All the intervals together hold with 95% confidence."
    for name, alone in (("A", only_a), ("B", only_b)):
        for setting, why in alone.items():
            lines.append(f"Not compared, {name}'s {setting.work.title}, {setting.label}: {why}")
    lines += _remarks(judgement)
    lines += [f"Not verified: {text}" for text in judgement.disputed]
    if judgement.a.recomputed:
        match = "" if judgement.disputed else ", and match those stored"
        lines.append(f"The figures above are from the raw samples{match}.")
    return lines


def _remarks(judgement: ComparisonResult) -> list[str]:
    remarks = [*_remarks_on_side("A", judgement.a), *_remarks_on_side("B", judgement.b)]
    if judgement.shared:
        remarks.append(f"A and B share {judgement.shared} of their runs. Where A has others, those count only for B.")
    return [printable(remark) for remark in remarks]


def _remarks_on_side(name: str, catalog: Catalog) -> list[str]:
    remarks = [f"Skipped in {name}: {text}" for text in catalog.skipped]
    for run in (*catalog.runs, *catalog.imported):
        if run.status != OK:
            remarks.append(f"Left out of {name}: {run.folder} is {run.status}: {run.reason}")
    notes = []
    for row in catalog.imported:
        notes += [f"Method of {name}: {note}." for note in row.notes]
    for run in catalog.runs:
        notes += [f"Note on {name}: {note}" for note in run.notes]
    return [*remarks, *dict.fromkeys(notes)]


def as_record(judgement: ComparisonResult) -> dict[str, Any]:
    pairs, only_a, only_b = judgement.comparison
    return {
        **stamp("comparison"),
        "pairs": list(map(pair_record, pairs)),
        "only_a": _alone_records(only_a),
        "only_b": _alone_records(only_b),
        "remarks": _remarks(judgement),
        "recomputed": judgement.a.recomputed,
        "not_verified": judgement.disputed,
        "check": judgement.gate and _gate_record(judgement.gate),
    }


def pair_record(pair: Pair) -> dict[str, Any]:
    return {
        "a": _side_record(pair.a),
        "b": _side_record(pair.b),
        "differences": [{"name": d.name, "a": d.a, "b": d.b, "unlike": bool(d.allow)} for d in pair.differences],
        "metrics": {contrast.metric.key: _contrast_record(pair, contrast) for contrast in pair.contrasts},
        "caveats": _caveats(pair),
    }


def _side_record(setting: RunGroup) -> dict[str, Any]:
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


def _alone_records(alone: dict[RunGroup, Finding]) -> list[dict[str, Any]]:
    return [{**_side_record(setting), "code": why.code, "reason": str(why)} for setting, why in alone.items()]


def _contrast_record(pair: Pair, contrast: Contrast) -> dict[str, Any]:
    gain = contrast.gain
    record = {
        "verdict": contrast.verdict,
        "reason": contrast.reason or None,
        "code": contrast.code or None,
        "better": contrast.metric.better,
        "ratio": gain and gain.value,
        "low": gain and gain.low,
        "high": gain and gain.high,
    }
    for name, setting in (("a", pair.a), ("b", pair.b)):
        mean = setting.mean(contrast.metric)
        record[f"{name}_mean"] = mean.value if mean else None
        record[f"{name}_n"] = len(setting.values(contrast.metric))
    return record


def _gate_record(gate: Gate) -> dict[str, Any]:
    return {**gate.record(), "doubts": [str(finding) for finding in gate.findings if finding.code == "too_noisy"]}
