"""What `perjoule plan` says, as sections and as JSON."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from perjoule.analysis.comparison import other_work
from perjoule.analysis.costs import left_out
from perjoule.analysis.findings import FAILED, PASSED, overall
from perjoule.analysis.planning import Choice, Option, Plan
from perjoule.analysis.repeats import Work
from perjoule.core.files import stamp
from perjoule.core.study_record import Cell
from perjoule.energy.channel import MEASURED
from perjoule.report.cost_tables import titles
from perjoule.report.document import BAD, GOOD, Badge, Section
from perjoule.report.wording import (
    counted,
    energy_words,
    estimate_record,
    filled_table,
    listed,
    sensor_words,
    sentence,
    with_interval,
)

_LOWEST = {"cost_to_own": "cost to own", "kwh": "energy", "purchase": "purchase cost", "device_hours": "device-hours"}
_MOST_FINDINGS = 5
_WHAT_COMES_ON_TOP = (
    "Brackets hold 95% intervals, which need repeats. Set-up, checkpoints, failures and the queue come on top."
)
_BADGES = {PASSED: Badge("within the limits", GOOD), FAILED: Badge("beyond the limits", BAD)}


def _basis(option: Option) -> str:
    if option.is_extrapolated:
        return "extrapolation"
    return "imported" if option.basis[0].imported_from else "measured"


def _text(option: Option, name: str) -> str | None:
    if name not in option.figures:
        return None
    return (option.metering.bound(name) if option.metering else "") + with_interval(option.figures[name])


def _titles(plan: Plan) -> dict[str, str]:
    columns = {"days": "Days", "device_hours": "Device-hours", "kwh": "kWh", **titles(plan.tariff)}
    if not plan.tariff.pue:
        del columns["facility_kwh"]
    return columns


def _row(plan: Plan, option: Option, with_scope: bool) -> dict[str, Cell]:
    basis = _basis(option)
    if not option.figures:
        basis = "cannot be judged"
    elif option.metering and with_scope:
        basis += f", energy of {option.metering.scope}"
    elif option.energy and option.energy.kind != MEASURED:
        basis += f", energy {option.energy.kind}"
    row: dict[str, Cell] = {"Setting": option.label, "Basis": basis}
    for name, title in _titles(plan).items():
        text = _text(option, name)
        row[title] = text and text.replace(" (", "\n(")  # the interval goes below its figure
    return row


def _scopes(options: list[Option]) -> list[str]:
    return sorted({option.metering.scope for option in options if option.metering})


def _caveats(option: Option) -> list[str]:
    said = []
    if not option.figures:
        said.append(f"it gets no figure, since {option.doubt.reason}")
    if option.is_extrapolated:
        runs = counted(sum(len(setting.runs) for setting in option.basis), "run")
        sizes = listed((str(setting.traits["devices"]) for setting in option.basis), 8)
        said.append(f"an extrapolation from {runs} on {sizes} devices")
    said += option.caveats
    if option.figures and option.energy and "kwh" not in option.figures and not option.doubt.judged:
        said.append(f"it gets no bill, since {option.doubt.reason}")
    return said


def _remarks(options: list[Option]) -> Iterator[str]:
    """Yields what stands below the table of one work."""
    settings = []
    for option in options:
        settings += option.basis
        if caveats := _caveats(option):
            yield f"{option.label}: {'; '.join(caveats)}."
    if any(setting.traits.get("window") == "command" for setting in settings):
        yield "The rate of a whole command includes its set-up, which is scaled too. `track` leaves it out."
    words = energy_words(settings)
    if scopes := _scopes(options):
        words += f"; billed scope: {listed(scopes)}"
    yield f"{sentence(words)} {sensor_words(settings)}".strip()
    if any(option.metering and option.metering.at_least for option in options):
        yield '"At least" marks what leaves out a part of each node, since no sensor measured all of it.'
    methods = []
    for setting in settings:
        if setting.imported_from:
            methods += setting.runs[0].notes
    if methods:
        yield f"The methods differ: {listed(methods, 9, '; ')}."


def _verdict(plan: Plan, choice: Choice) -> str:
    """Says which setting is the cheapest within the limits, or why none is named."""
    units = {"days": "days", "kwh": "kWh with the PUE" if plan.tariff.pue else "kWh"}
    asked = " and ".join(f"{limit:,.15g} {units[name]}" for name, limit in plan.request.limits.items())
    which = "imported" if choice.work.imported_from else "measured"

    def taking(option: Option) -> str:
        parts = [f"{_text(option, 'days')} days"]
        if "kwh" in option.figures:
            parts.append(f"{_text(option, 'facility_kwh') or _text(option, 'kwh')} kWh")
            if option.energy and option.energy.kind != MEASURED:
                parts[-1] += f" ({option.energy.kind})"
            elif plan.tariff.pue:
                parts[-1] += " with the PUE"
        return f"{option.label}. It takes {'; '.join([' and '.join(parts), *option.caveats])}."

    if choice.option:
        text = f"Within {asked}, the {which} setting with the lowest {_LOWEST[choice.by]} is {taking(choice.option)}"
        if unlike := listed(other_work([each.basis[0] for each in choice.candidates])):
            text += f" The settings differ in {unlike}, so they do not do the same work."
        return text
    if choice.verdict == FAILED and choice.leader:
        return f"No {which} setting stays within {asked}. The nearest is {taking(choice.leader)}"
    if choice.verdict == FAILED:
        return f"No {which} setting stays within its latency limits."
    return f"Undecided for {asked}. {listed(map(str, choice.findings), _MOST_FINDINGS, ' ')}"


def as_sections(plan: Plan) -> list[Section]:
    """Returns a table for each work, the assumptions, and then the choice within the limits."""
    works: dict[Work, list[Option]] = defaultdict(list)
    for option in plan.options:
        works[option.basis[0].work].append(option)
    sections = []
    for work, options in works.items():
        with_scope = len(_scopes(options)) > 1
        rows = [_row(plan, option, with_scope) for option in options]
        table = filled_table(f"{work.title}: {plan.request.work:,.15g} {plan.unit}", rows)
        sections.append(Section(tables=[table], notes=list(_remarks(options))))
    sections.append(Section(findings=_assumptions(plan)))
    for choice in plan.choices:
        badge = _BADGES.get(choice.verdict, Badge(choice.verdict))
        sections.append(Section(choice.work.title, [_verdict(plan, choice)], verdict=badge))
    return sections


def _assumptions(plan: Plan) -> list[str]:
    lines = [_WHAT_COMES_ON_TOP]
    if plan.tariff.given:
        lines.append(plan.tariff.assumptions)
    if plan.tariff.ownership:
        settings = [option.basis[0] for option in plan.options]
        lines.append(f"{plan.tariff.ownership.assumptions} {left_out(settings, plan.tariff)}")
    return [*lines, *plan.remarks, *(f"Not planned: {why}" for why in plan.refused)]


def _option(option: Option) -> dict[str, Any]:
    setting, energy, metering = option.basis[-1], option.energy, option.metering
    scope = metering.scope if metering else energy and energy.scope
    caveats = list(option.caveats)
    if setting.imported_from:
        caveats += setting.runs[0].notes
    return {
        "model": setting.work.title,
        "setting": option.label,
        "set": setting.set_name or None,
        "system": setting.traits["system"],
        "devices": option.devices,
        "basis": _basis(option),
        "imported_from": setting.imported_from or None,
        "measured_devices": [each.traits["devices"] for each in option.basis],
        "n": sum(len(each.runs) for each in option.basis),
        "energy_source": energy and energy.source,
        "energy_scope": scope,
        "energy_quality": energy and energy.quality,
        "at_least": bool(metering and metering.at_least),
        "at_most": bool(metering and metering.at_most),
        "doubt": option.doubt.code or None,
        **{name: estimate_record(figure, "value") for name, figure in option.figures.items()},
        "caveats": caveats,
    }


def _choice(plan: Plan, choice: Choice) -> dict[str, Any]:
    return {
        "model": choice.work.title,
        "verdict": choice.verdict,
        "lowest": choice.by,
        "option": choice.option and _option(choice.option),
        "finding": _verdict(plan, choice),
        "findings": [finding.record() for finding in choice.findings],
    }


def as_record(plan: Plan) -> dict[str, Any]:
    return {
        **stamp("plan"),
        **asdict(plan.request),
        "unit": plan.unit,
        "scope": plan.tariff.scope,
        "tariff": asdict(plan.tariff) if plan.tariff.given else None,
        "verdict": overall(plan.findings),
        "options": list(map(_option, plan.options)),
        "choices": [_choice(plan, choice) for choice in plan.choices],
        "refused": plan.refused,
        "remarks": plan.remarks,
    }
