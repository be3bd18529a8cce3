"""What an amount of work would take on each setting, and which measured one meets a deadline most cheaply."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from statistics import fmean
from typing import NamedTuple

from perjoule.analysis.comparison import unlike_work
from perjoule.analysis.costs import Metering, Tariff, unmeasured_watt_hours
from perjoule.analysis.extrapolation import extrapolated
from perjoule.analysis.findings import FAILED, UNDECIDED, Finding, overall
from perjoule.analysis.loads import is_too_slow, near_limits
from perjoule.analysis.repeats import RunGroup, Work, by_work
from perjoule.analysis.roles import USUAL_WORDS, altered_code, check_allowed
from perjoule.analysis.run import Energy
from perjoule.analysis.scaling import STRONG, ScalingSeries, mixtures, scaling_series
from perjoule.analysis.scopes import covers
from perjoule.analysis.sets import Sets
from perjoule.analysis.trust import JUDGED, Trust
from perjoule.core.errors import InputError, suggest
from perjoule.core.statistics import Estimate, mean
from perjoule.energy.quality import severity

REACH = 8  # times the largest measured size, and below the smallest
_DAY_S, _HOUR_S = 86400, 3600


@dataclass(frozen=True)
class Request:
    work: float
    unit: str | None = None  # None: that of the runs
    devices: tuple[int, ...] = ()  # none: every measured size
    deadline_days: float | None = None
    budget_kwh: float | None = None

    def __post_init__(self) -> None:
        limits = {"--deadline-days": self.deadline_days, "--budget-kwh": self.budget_kwh}
        for name, value in {"the amount of work": self.work, **limits}.items():
            if value is not None and not 1e-12 <= value <= 1e30:
                raise InputError(f"{name} is {value:g}. Give a number above 0, such as 30 or 300e9.")
        if min(self.devices, default=1) < 1:
            raise InputError(f"--devices is {min(self.devices)}. Give a whole number of at least 1.")

    @property
    def limits(self) -> dict[str, float]:
        """By the key of the figure that each bounds."""
        limits = {"days": self.deadline_days, "kwh": self.budget_kwh}
        return {name: limit for name, limit in limits.items() if limit is not None}


class Option(NamedTuple):
    """One way to do the work."""

    label: str
    devices: int
    basis: list[RunGroup]  # the one setting that was measured, or the series that is extrapolated
    figures: dict[str, Estimate]  # days, device_hours, kwh and the bill's, as far as they can be judged
    caveats: list[str]
    metering: Metering | None = None  # None unless its energy can be billed

    @property
    def is_extrapolated(self) -> bool:
        return len(self.basis) > 1

    @property
    def energy(self) -> Energy | None:
        """That of the setting with the worst grade."""
        energies = [setting.energy for setting in self.basis if setting.energy]
        return max(energies, key=lambda energy: severity(energy.quality), default=None)

    @property
    def doubt(self) -> Trust:
        """Why it has no time, or else why it has no bill."""
        work = self.basis[0].work
        for metric in (work.rate, work.efficiency):
            for setting in self.basis:
                if not setting.trust(metric).judged:
                    return setting.trust(metric)
        return JUDGED

    def figure(self, name: str) -> Estimate | None:
        """Returns the figure that a limit bounds. A budget of energy is the facility's, where a PUE is given."""
        return self.figures.get("facility_kwh" if name == "kwh" and "facility_kwh" in self.figures else name)


class Choice(NamedTuple):
    work: Work
    by: str  # the key of the figure that decides
    leader: Option | None  # the lowest in it, or the nearest if none is within the limits
    candidates: list[Option]  # those that could be ranked
    findings: list[Finding]

    @property
    def verdict(self) -> str:
        return overall(self.findings)

    @property
    def option(self) -> Option | None:
        """The cheapest within the limits, if nothing speaks against it."""
        return None if self.findings else self.leader


class Plan(NamedTuple):
    request: Request
    unit: str
    tariff: Tariff
    options: list[Option]
    choices: list[Choice]
    refused: list[str]
    remarks: list[str]

    @property
    def findings(self) -> list[Finding]:
        if self.choices or any(option.figures for option in self.options):
            return list(chain.from_iterable(choice.findings for choice in self.choices))
        return list(map(_doubted, self.options))


def plan(sets: Sets, request: Request, tariff: Tariff, allow: Collection[str] = ()) -> Plan:
    settings = _of_one_unit(sets, request.unit)
    check_allowed(allow, sets.catalog.runs)
    if tariff.ownership:
        tariff.ownership.check_names(settings)
    options, choices, refused = [], [], []
    for work, own in by_work(setting for setting in settings if not setting.replaced).items():
        measured = [_measured(setting, request.work, tariff) for setting in own]
        if request.limits:
            choice = _choice(work, measured, request, allow)
            choices.append(choice._replace(findings=[*choice.findings, *sets.catalog.findings]))
        options += [option for option in measured if option.devices in request.devices or not request.devices]
        all_series = scaling_series([setting for setting in own if setting.trust(work.rate).judged])
        for devices in dict.fromkeys(request.devices):
            at_size, reasons = _at_size(own, all_series, devices, request.work, tariff)
            options += at_size
            refused += reasons
    if not options:
        raise InputError(" ".join([refused[0], *sets.remarks[:1], *mixtures(settings)[:1]]))
    remarks = [*sets.remarks, *sets.lacking, *mixtures(settings)[:3]]
    remarks += [f"Skipped: {text}" for text in sets.catalog.skipped]
    remarks += [f"Left out: {s.label}, since {s.trust(s.work.rate).reason}." for s in settings if s.replaced]
    for status, count in Counter(run.status for run in sets.catalog.lost).items():
        remarks.append(f"Left out: {count} run(s) that are {status}.")
    return Plan(request, settings[0].work.unit, tariff, options, choices, refused, remarks)


def _of_one_unit(sets: Sets, unit: str | None) -> list[RunGroup]:
    sets.catalog.require_verified()
    settings = sets.settings
    units = list(dict.fromkeys(setting.work.unit for setting in settings))
    if not units:
        why = [*sets.catalog.skipped, *(f"{run.folder} is {run.status}." for run in sets.catalog.runs)]
        raise InputError(f"there is no finished benchmark run to plan from. {(why or ['Give the folder of one.'])[0]}")
    if unit is None and len(units) > 1:
        raise InputError(f"these runs count {' and '.join(units)}. Say which the work is in, with --unit.")
    if unit and unit not in units:
        raise InputError(f"these runs do not count {unit}. Give --work N --unit UNIT. {suggest(unit, units)}")
    return [setting for setting in settings if setting.work.unit == (unit or units[0])]


def _figures(
    on: RunGroup, devices: int, nodes: int | None, seconds: Estimate, watt_hours: Estimate | None, tariff: Tariff
) -> dict[str, Estimate]:
    figures = {"days": seconds.scaled(1 / _DAY_S), "device_hours": seconds.scaled(devices / _HOUR_S)}
    if watt_hours:
        figures["kwh"] = watt_hours.scaled(1 / 1000)
    return figures | tariff.bill(on, watt_hours, seconds.scaled(nodes) if nodes else None)


def _unpriced(watt_hours: float, tariff: Tariff) -> dict[str, Estimate]:
    return {"kwh": Estimate(watt_hours / 1000), **tariff.unpriced(watt_hours)}


def _measured(setting: RunGroup, work: float, tariff: Tariff) -> Option:
    devices, nodes = setting.traits["devices"], setting.traits["nodes"]
    if not setting.trust(setting.work.rate).judged:
        return Option(setting.label, devices, [setting], {}, setting.caveats)
    seconds = mean([work / rate for rate in setting.values(setting.work.rate)])
    metering = tariff.metering(setting)
    watt_hours = mean(metering.watt_hours).scaled(work) if metering else None
    figures = _figures(setting, devices, nodes, seconds, watt_hours, tariff)
    if estimates := unmeasured_watt_hours(setting):
        figures |= _unpriced(fmean(estimates) * work, tariff)
    return Option(setting.label, devices, [setting], figures, setting.caveats, metering)


def _at_size(
    settings: Sequence[RunGroup], all_series: Sequence[ScalingSeries], devices: int, work: float, tariff: Tariff
) -> tuple[list[Option], list[str]]:
    """Returns the extrapolations, and why there is none for a series or a machine that has no run of that size."""
    options, refused = [], []
    for series in all_series:
        sizes = [setting.traits["devices"] for setting in series.settings]
        if devices in sizes:
            continue
        if not sizes[0] / REACH <= devices <= sizes[-1] * REACH:
            bound = f"above {REACH} times the largest" if devices > sizes[-1] else f"below 1/{REACH} of the smallest"
            nearest = min(sizes[0], sizes[-1], key=lambda size: abs(size - devices))
            remedy = "Measure a size nearer to it."
            refused.append(f"{devices} devices is {bound} measured size, {nearest}, of {series.label}. {remedy}")
        elif option := _extrapolation(series, devices, work, tariff):
            options.append(option)
        else:
            refused.append(f"no scaling law fits {series.label} at {devices} devices. Measure that size.")
    answered = {setting.machine for setting in settings if setting.traits["devices"] == devices}
    answered |= {series.settings[0].machine for series in all_series}
    for machine in dict.fromkeys(setting.machine for setting in settings if setting.machine not in answered):
        refused.append(
            f"no setting of {machine} can be judged at more than one size, and one size says nothing of {devices} "
            "devices. Measure more, as with `-p nodes=1,2,4 scaling=weak`."
        )
    return options, refused


def _extrapolation(series: ScalingSeries, devices: int, work: float, tariff: Tariff) -> Option | None:
    settings, largest = series.settings, series.settings[-1]

    def at_that_size(costs: Sequence[Sequence[float]]) -> Estimate | None:
        """Extrapolates the whole work's cost from each setting's costs for one unit."""
        if not all(costs):
            return None
        points = []
        for setting, of_runs in zip(settings, costs, strict=True):
            points += [(setting.traits["devices"], cost) for cost in of_runs]
        per_unit = extrapolated(points, devices)
        return per_unit and per_unit.scaled(work)

    device_seconds = at_that_size(list(map(_device_seconds, settings)))
    if device_seconds is None:
        return None
    caveats = list(_doubts(series, devices))
    for setting in settings:
        caveats += [f"on {setting.hardware}, {text}" for text in setting.caveats]
    meterings = list(filter(None, map(tariff.metering, settings)))
    watt_hours = None
    if len(meterings) == len(settings) and len({metering.scope for metering in meterings}) == 1:
        watt_hours = at_that_size([metering.watt_hours for metering in meterings])
    elif meterings:
        caveats.append("its sizes do not all have sound energy of one scope, so none is given")
    nodes = largest.traits["nodes"] and math.ceil(devices * largest.traits["nodes"] / largest.traits["devices"])
    figures = _figures(largest, devices, nodes, device_seconds.scaled(1 / devices), watt_hours, tariff)
    if estimate := at_that_size(list(map(unmeasured_watt_hours, settings))):
        figures |= _unpriced(estimate.value, tariff)
    return Option(series.label_at(devices), devices, settings, figures, caveats, meterings[-1] if watt_hours else None)


def _device_seconds(setting: RunGroup) -> list[float]:
    """Returns what one unit of work took in each run."""
    return [setting.traits["devices"] / rate for rate in setting.values(setting.work.rate)]


def _doubts(series: ScalingSeries, devices: int) -> Iterator[str]:
    largest = series.settings[-1].traits
    replica = math.prod(largest.get(name) or 1 for name in ("tensor_parallel", "pipeline_parallel"))
    if devices % replica:
        yield f"one copy of the model takes {replica} devices, which does not divide {devices}"
    batch, micro = largest.get("global_batch_size"), largest.get("batch_size") or 1
    if series.kind == STRONG and batch and batch * replica % (devices * micro):
        yield f"a global batch of {batch} does not divide among {devices} devices, so that job would need another"
    if series.kind != STRONG and batch and devices > largest["devices"]:
        grown = batch * devices // largest["devices"]
        yield f"the global batch grows to {grown:,}, which may change how the model learns"
    if largest["nodes"] == 1 and devices > largest["devices"]:
        yield "every run was on one node, so the network between nodes is not in this figure"
    if devices < series.settings[0].traits["devices"]:
        yield "the model may not fit on so few devices"


def _doubted(option: Option) -> Finding:
    return Finding(option.doubt.code, UNDECIDED, option.doubt.reason, option.label)


def _excess(option: Option, request: Request) -> float:
    """Returns the largest ratio of a figure to its limit, among the figures that can fail one."""
    ratios = [0.0]
    for name, limit in request.limits.items():
        figure = option.figure(name)
        if figure and (name == "days" or (option.metering and not option.metering.at_most)):
            ratios.append(figure.value / limit)
    return max(ratios)


def _choice(work: Work, measured: Sequence[Option], request: Request, allow: Collection[str]) -> Choice:
    """Names the cheapest within the limits, unless it may be beyond them or another may be cheaper."""
    too_slow = [option for option in measured if is_too_slow(option.basis[0])]
    if len(too_slow) == len(measured):
        reason = "no setting stays within its latency limits"
        return Choice(work, "days", None, [], [Finding("beyond_limits", FAILED, reason)])
    measured = [option for option in measured if option not in too_slow]
    possible = [option for option in measured if _excess(option, request) <= 1]
    if not possible:
        in_time = [o for o in measured if o.figures["days"].value <= (request.deadline_days or math.inf)]
        nearest = min(measured, key=lambda option: option.figures["days"].value)
        nearest = min(in_time, key=lambda option: _excess(option, request), default=nearest)
        reason = "no setting stays within the limits, and this is the nearest"
        return Choice(work, "days", nearest, [nearest], [Finding("beyond_limits", FAILED, reason, nearest.label)])
    ranked = [option for option in possible if option.metering] or [option for option in possible if option.figures]
    if not ranked:
        return Choice(work, "days", None, [], list(map(_doubted, possible)))
    known = set.intersection(*(set(option.figures) for option in ranked))
    names = ("cost_to_own", "kwh") if ranked[0].metering else ("purchase", "device_hours")
    by = next(name for name in names if name in known)
    leader = min(ranked, key=lambda option: option.figures[by].value)
    findings = list(dict.fromkeys(_against_limits(leader, request)))
    findings += _rivals(leader, by, ranked, possible)
    findings += near_limits(leader.basis[0], leader.label)
    findings += _unlike_offers(leader, ranked, allow)
    altered = altered_code(chain.from_iterable(option.basis[0].runs for option in ranked), allow)
    if altered:
        findings.append(Finding("code_differs", UNDECIDED, altered))
    return Choice(work, by, leader, ranked, findings)


def _against_limits(option: Option, request: Request) -> Iterator[Finding]:
    """Yields why an option that is not beyond the limits is not known to be within them."""
    for name, limit in request.limits.items():
        figure, metering = option.figure(name), option.metering
        if name == "kwh" and not metering:
            yield _doubted(option)
        elif name == "kwh" and metering and metering.at_least:
            reason = (
                f"its energy covers only the {metering.scope}, so the whole node needs more. Measure the node's "
                "power, or give --scope accelerators if the budget is for those alone"
            )
            yield Finding("lower_bound", UNDECIDED, reason, option.label)
        elif figure and figure.value > limit:
            reason = "only the whole node was measured, and that is beyond the budget. Measure the accelerators"
            yield Finding("other_scope", UNDECIDED, reason, option.label)
        elif len(option.basis[0].runs) == 1:
            reason = "one run says nothing of the noise. Run it with -p repeats=3"
            yield Finding("needs_repeats", UNDECIDED, reason, option.label)
        elif figure and (figure.high is None or figure.high > limit):  # no interval: the runs are too far apart
            reason = f"within its noise it may reach past the limit of {limit:,.15g}. Add repeats"
            yield Finding("too_noisy", UNDECIDED, reason, option.label, value=figure.highest)


def _unlike_offers(leader: Option, ranked: Sequence[Option], allow: Collection[str]) -> Iterator[Finding]:
    """Yields the machines that ran nothing like the leader's work. Batch, precision and data are a planner's choice."""
    reasons = defaultdict(list)
    for rival in ranked:
        reasons[rival.basis[0].machine].append(unlike_work(leader.basis[0], rival.basis[0], {*allow, *USUAL_WORDS}))
    for machine, own in reasons.items():
        if all(own):
            yield Finding("unlike_work", UNDECIDED, f"it cannot be set against {leader.label}: {own[0]}", machine)


def _rivals(leader: Option, by: str, ranked: Sequence[Option], possible: Sequence[Option]) -> Iterator[Finding]:
    """Yields the options that may be cheaper than the leader seems to be."""
    ranked_settings = {option.basis[0] for option in ranked}
    machines = {setting.machine for setting in ranked_settings}
    for rival in possible:
        if rival.basis[0] not in ranked_settings:
            purchase = rival.figures.get("purchase") if by == "cost_to_own" else None
            if purchase and purchase.value > leader.figures[by].value:
                continue
            # A doubtful setting that loses even at face value, to others of its own machine, holds nothing up.
            if rival.basis[0].machine not in machines or _seems_cheaper(rival, leader):
                yield _doubted(rival)
        elif leader.metering and rival.metering and not covers(leader.metering.scope, rival.metering.scope):
            reason = (
                f"its energy covers the {rival.metering.scope}, and that of {leader.label}, which is lower, only "
                f"the {leader.metering.scope}. Measure both with the same scope"
            )
            yield Finding("other_scope", UNDECIDED, reason, rival.label)


def _seems_cheaper(rival: Option, leader: Option) -> bool:
    def work_for_the_cost(option: Option) -> float:
        setting = option.basis[0]
        if leader.metering:
            return max(setting.values(setting.work.efficiency), default=math.inf)
        return max(setting.values(setting.work.rate)) / option.devices

    return work_for_the_cost(rival) > work_for_the_cost(leader)
