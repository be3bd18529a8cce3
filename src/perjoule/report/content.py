"""What a report says, whichever kind of file it goes to."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from perjoule.analysis.acceptance import accept
from perjoule.analysis.comparison import Referee
from perjoule.analysis.contract import Contract
from perjoule.analysis.costs import Tariff, left_out
from perjoule.analysis.description import printable
from perjoule.analysis.labels import phrase
from perjoule.analysis.repeats import RunGroup, Work, by_work
from perjoule.analysis.roles import Role, check_allowed, names_of
from perjoule.analysis.run import StoredRun
from perjoule.analysis.scaling import ScalingSeries, efficiency_table, mixtures, scaling_series
from perjoule.analysis.sets import Sets
from perjoule.analysis.summary import energy_label, full_names, throughput_label
from perjoule.core.errors import InputError
from perjoule.core.hostlist import compress
from perjoule.core.metrics import Metric
from perjoule.core.run_folder import COMPILED
from perjoule.core.statistics import Estimate
from perjoule.core.study_record import Cell, Table
from perjoule.energy.channel import MEASURED
from perjoule.energy.quality import POOR
from perjoule.report.answer import Card, cards, ranked_first
from perjoule.report.bills import electricity_table, ownership_table
from perjoule.report.side_by_side import Versus, against_the_first, per_device_table
from perjoule.report.watch import Watch
from perjoule.report.wording import counted, filled_table, hardware_words, listed, with_margin

_SHARED = ("precision", "global_batch_size", "power_limit", "implementation")
_STEP_TIMES = ("step_median_s", "step_spread_s", "step_slowest_s")
_Row = tuple[str, ...]


def _asked_for(run: StoredRun) -> str:
    names = ("global_batch_size", "batch_size", *run.own_work)
    parts = [phrase(name, run.traits[name]) for name in names if run.traits.get(name)]
    hardware = f"{run.set_name}: {run.traits['devices']} x {run.traits['system']}".removeprefix(": ")
    if run.imported_from:
        parts.append("imported")
    return ", ".join([run.description.title, hardware, *parts])


def _figures(setting: RunGroup, run: StoredRun) -> dict[str, Cell]:
    step_times = [setting.metrics[key] for key in _STEP_TIMES if key in setting.metrics]
    return {metric.title: run.metrics.get(metric.key) for metric in (*setting.judged, *step_times)}


def _energy_quality(setting: RunGroup) -> Iterator[_Row]:
    energy = setting.energy
    caveats = [caveat for caveat in setting.caveats if caveat != setting.unsteadiness]  # it has its own table
    caveats += [*(energy.reasons if energy else []), *(text for run in setting.runs for text in run.energy_warnings)]
    described = (energy.source, energy.scope, energy.quality) if energy else ("unknown", "", "")
    yield *described, listed(caveats, 6, "; ")


def _provenance(setting: RunGroup) -> Iterator[_Row]:
    for run in setting.runs:
        code = [phrase(name, run.traits[name]) for name in sorted(names_of(Role.CODE)) if run.traits.get(name)]
        software = "; ".join([*(f"{name} {value}" for name, value in run.provenance.items()), *code])
        yield run.traits["device_name"], software, listed((run.dataset, run.traits["data"]), separator=" ")


def _attempted(setting: RunGroup) -> list[Metric]:
    return [metric for metric in setting.judged if setting.attempted(metric)]


def _text(estimate: Estimate | None) -> str | None:
    return with_margin(estimate) if estimate else None


@dataclass
class Section:
    """The settings of one work, fastest first."""

    work: Work
    settings: list[RunGroup]
    tariff: Tariff
    referee: Referee
    failed: list[StoredRun] = field(default_factory=list)

    @cached_property
    def cards(self) -> list[Card]:
        return cards(self.settings, self.tariff, self.referee)

    @cached_property
    def scaling(self) -> list[ScalingSeries]:
        return scaling_series(self.settings, self.failed)

    @property
    def description(self) -> str:
        """What all of its settings share, which their labels leave out."""
        parts = [hardware_words(self.settings)]
        for name in (*_SHARED, *self.settings[0].runs[0].own_work):
            values = {setting.traits.get(name) for setting in self.settings}
            if len(values) == 1 and not values & {None, False, "tuned"}:
                parts.append(phrase(name, *values))
        data = listed(run.dataset for setting in self.settings for run in setting.runs)
        return "; ".join([*parts, f"data {data}"] if data else parts)

    @property
    def tables(self) -> list[Table]:
        results = filled_table(
            "Results: the mean of n runs ± its 95% interval",
            (
                {
                    "Setting": setting.label,
                    "n": len(setting.runs),
                    **{metric.title: _text(setting.mean(metric)) for metric in setting.headlines},
                    "Reached target": setting.target and setting.reached,
                    "Energy": energy_label(setting) or "unknown",
                    "Throughput": throughput_label(setting),
                    "Over time": "since a change" if setting.changes else "",
                    "Cannot be judged": listed(setting.trust(metric).code for metric in _attempted(setting)),
                }
                for setting in self.settings
            ),
        )
        bills = ownership_table(self.settings, self.tariff), electricity_table(self.settings, self.tariff)
        return [table for table in (results, *bills, self._scaling()) if table.rows]

    def _scaling(self) -> Table:
        table = efficiency_table(self.scaling)
        return filled_table(table.title, (dict(zip(table.columns, row, strict=True)) for row in table.rows))


class Report:
    def __init__(
        self,
        sets: Sets,
        tariff: Tariff,
        allow: Collection[str] = (),
        contract: Contract | None = None,
        latest: bool = False,
    ) -> None:
        found = sets.found
        if not found.runs and not found.studies and not found.imported:
            raise InputError(f"there is nothing to report. {[*found.disputed, *found.skipped][0]}")
        check_allowed(allow, (*found.runs, *found.imported))
        acceptance = contract and accept(contract, found, latest, allow)
        if acceptance and latest:  # what the verdict sets aside is in no mean either
            old = {run.folder for run in acceptance.superseded}
            found = replace(found, runs=[run for run in found.runs if run.folder not in old])
            sets = replace(sets, found=found)
        self.sets, self.found, self.tariff = sets, found, tariff
        self.settings = sets.settings
        self.watch = Watch(found, self.settings, acceptance)
        if tariff.ownership:
            tariff.ownership.check_names(self.settings)
        self.names = full_names(self.settings)
        self.failed = found.lost
        self.versus: list[Versus] = against_the_first(sets.names, self.settings, allow) if sets.names else []
        referee = Referee(self.settings, allow)
        self.sections = [
            Section(work, ranked_first(group, work.rate), tariff, referee, self.failed)
            for work, group in by_work(self.settings).items()
        ]
        self.sections.sort(key=lambda s: (bool(s.work.imported_from), -sum(len(each.runs) for each in s.settings)))
        self.measured = [setting for setting in self.settings if not setting.imported_from]
        self.suspects = self.watch.suspects

    def name_of(self, setting: RunGroup) -> str:
        """Returns a setting's label, with its model where there are several."""
        return f"{setting.work.title}, {setting.label}" if len(self.sections) > 1 else setting.label

    @property
    def machines(self) -> list[str]:
        """In the order of the sets."""
        place = {name: at for at, name in enumerate(self.sets.names)}
        return list(dict.fromkeys(s.machine for s in sorted(self.settings, key=lambda s: place.get(s.set_name, 0))))

    @property
    def per_device(self) -> list[Table]:
        return [per_device_table(section.settings) for section in self.sections] if self.versus else []

    @property
    def extent(self) -> str:
        runs = sum(len(setting.runs) + len(setting.earlier) for setting in self.measured)
        parts = []
        if self.found.runs:
            parts.append(f"{counted(runs, 'finished run')} of {counted(len(self.measured), 'setting')}")
        if self.found.imported:
            parts.append(counted(len(self.found.imported), "imported row"))
        if compiled := sum(run.status == COMPILED for run in self.found.runs):
            parts.append(f"{counted(compiled, 'run')} that only compiled")
        if self.found.studies:
            parts.append(counted(len(self.found.studies), "study"))
        text = " and ".join(parts)
        if len(self.sets.names) > 1:
            text += f", in {len(self.sets.names)} sets"
        if self.found.recomputed:
            text += ". The runs' figures were recomputed from their raw samples"
        return f"{text}."

    @property
    def warnings(self) -> list[str]:
        """What a reader must know before using the figures."""
        found = [*self.sets.remarks, *self._on_sets(), *self.watch.warnings]
        if self.found.disputed:
            found.append("Some stored results are not borne out by their raw samples.")
        if self.failed:
            statuses = ", ".join(f"{n} {status}" for status, n in Counter(run.status for run in self.failed).items())
            found.append(f"{counted(len(self.failed), 'run')} did not succeed: {statuses}.")
        if self.found.skipped:
            found.append(f"Skipped as damaged or unfinished: {counted(len(self.found.skipped), 'folder')}.")
        if self.suspects:
            devices = {(suspect.host, suspect.device) for suspect in self.suspects}
            hosts = listed(suspect.host for suspect in self.suspects)
            found.append(f"Slower or hungrier than its peers: {counted(len(devices), 'device')}, on {hosts}.")
        if others := self.watch.outlying_hosts - {suspect.host for suspect in self.suspects}:
            found.append(f"The means include nodes that stand out: {compress(others)}. See Every node.")
        finished = [run for setting in self.settings for run in setting.runs]
        if unsteady := [run.throughput for run in finished if run.throughput.unsteady]:
            codes = listed(reason.code for throughput in unsteady for reason in throughput.reasons)
            found.append(f"The window was not steady in {counted(len(unsteady), 'run')} ({codes}). Repeat such runs.")
        found += [f"{run.misdated[0].upper()}{run.misdated[1:]}." for run in finished if run.misdated][:3]
        if partial := sum(run.partial_energy for run in finished):
            found.append(f"The energy total is incomplete in {counted(partial, 'run')}, and is left out.")
        found += mixtures(self.settings)[:3]
        subsets = Counter(filter(None, (setting.subset for setting in self.settings)))
        found += [f"In {counted(n, 'setting')}, {subset}." for subset, n in subsets.items()]
        energies = [setting.energy for setting in self.settings if setting.energy or not setting.imported_from]
        states = Counter(
            "unknown" if e is None else f"not measured ({e.kind})" if e.kind != MEASURED else "of poor quality"
            for e in energies
            if e is None or e.kind != MEASURED or e.quality == POOR
        )
        found += [f"Energy is {state} in {n} of {counted(len(energies), 'setting')}." for state, n in states.items()]
        notes = Counter(note for run in self.found.runs for note in run.notes)
        return found + [f"{counted(n, 'run')}: {note}." for note, n in notes.most_common(5)]

    def _on_sets(self) -> Iterator[str]:
        present = {setting.set_name for setting in self.settings}
        yield from (f"{name} has no finished run." for name in self.sets.names if name not in present)
        yield from self.sets.lacking
        for origin in dict.fromkeys(run.imported_from for run in self.found.imported):
            method = listed(
                (n for run in self.found.imported if run.imported_from == origin for n in run.notes), 9, "; "
            )
            yield f"Rows imported from {origin} get ratios and no verdict: {method}."
        if owned := self.tariff.ownership:
            yield f"{owned.assumptions} {left_out(self.settings, self.tariff)}"
            if unpriced := listed(
                s.machine for s in self.settings if owned.node_price(s) is None or not s.traits["nodes"]
            ):
                yield f"No cost to own is given for {unpriced}, for lack of a --node-price or of a count of nodes."

    @property
    def problems(self) -> list[Table]:
        sharing = defaultdict(list)
        for suspect in self.suspects:
            sharing[suspect.host, suspect.finding, self.name_of(suspect.setting)].append(suspect.device)
        devices: list[dict[str, Cell]] = [
            {"Host": host, "Finding": finding, "Devices": listed(own, 8), "Setting": name}
            for (host, finding, name), own in sharing.items()
        ]
        failed: list[dict[str, Cell]] = [
            {
                "Status": r.status,
                "Hosts": compress(r.hosts),
                "Setting": _asked_for(r),
                "Reason": r.reason[:1000],
                "Folder": printable(r.folder),
            }
            for r in self.failed
        ]
        unsteady: list[dict[str, Cell]] = [
            {"Quality": r.throughput.quality, "Setting": name, "Why": r.throughput.why, "Folder": printable(r.folder)}
            for setting, name in self.names.items()
            for r in setting.runs
            if r.throughput.unsteady
        ]
        tables = (
            filled_table("Not verified", ({"Finding": text} for text in self.found.disputed)),
            filled_table("Devices to check", devices),
            filled_table("Windows that were not steady", unsteady),
            filled_table("Failed runs", failed),
            filled_table("Skipped", ({"Why": text} for text in self.found.skipped)),
        )
        return [table for table in tables if table.rows]

    @property
    def background(self) -> list[Table]:
        tables = (
            self._grouped("Energy source and quality", ("Source", "Scope", "Quality", "Remarks"), _energy_quality),
            self._grouped("Provenance", ("Device", "Software", "Data"), _provenance),
        )
        return [table for table in tables if table.rows]

    def _grouped(self, title: str, columns: Sequence[str], rows_of: Callable[[RunGroup], Iterable[_Row]]) -> Table:
        """Each distinct row once, with the settings that have it."""
        having: dict[_Row, list[str]] = defaultdict(list)
        for setting, name in self.names.items():
            for row in dict.fromkeys(rows_of(setting)):
                having[row].append(name)
        rows = []
        for row, names in having.items():
            which = "all" if len(names) == len(self.names) > 1 else listed(names, 3, "; ")
            rows.append({"Settings": which, **dict(zip(columns, row, strict=True))})
        return filled_table(title, rows)

    @property
    def runs(self) -> Table:
        return filled_table(
            "Every finished run",
            (
                {
                    "Setting": self.names[setting],
                    **_figures(setting, run),
                    "Energy": run.energy and f"{run.energy.source}, {run.energy.quality}",
                    "Throughput": run.throughput.quality,
                    "Job": run.job_id,
                    "Hosts": listed(host for host, _ in run.devices),
                    "Folder": printable(run.folder),
                }
                for setting in self.settings
                for run in (*setting.earlier, *setting.runs)
            ),
        )
