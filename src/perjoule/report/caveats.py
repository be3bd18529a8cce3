"""What a reader must know before using a report's figures: in a few sentences, and in tables of every case."""

from __future__ import annotations

from collections import Counter, defaultdict
from itertools import chain

from perjoule.analysis.costs import left_out
from perjoule.analysis.description import printable
from perjoule.analysis.labels import phrase
from perjoule.analysis.repeats import RunGroup
from perjoule.analysis.run import StoredRun
from perjoule.analysis.scaling import mixtures
from perjoule.core.hostlist import compress
from perjoule.core.study_record import Cell, Table
from perjoule.energy.channel import MEASURED
from perjoule.energy.quality import POOR
from perjoule.report.content import Report
from perjoule.report.document import CAUTION, Section
from perjoule.report.nodes import outlying_hosts
from perjoule.report.over_time import change_warnings
from perjoule.report.ranking import runs_of
from perjoule.report.wording import counted, filled_table, listed, sentence

_MOST_OF_A_KIND = 3
_MOST_NOTES = 5


def caution_section(report: Report) -> Section:
    return Section("Before you rely on these figures", warnings(report), anchor="caution", look=CAUTION)


def warnings(report: Report) -> list[str]:
    return [
        *report.sets.remarks,
        *_on_sets(report),
        *_on_costs(report),
        *change_warnings(report.settings, report.over_time),
        *_on_lost_runs(report),
        *_on_nodes(report),
        *_on_finished_runs(report),
        *_on_energy(report.settings),
        *_notes_of_runs(report),
    ]


def _on_sets(report: Report) -> list[str]:
    present = {setting.set_name for setting in report.settings}
    caveats = [f"{name} has no finished run." for name in report.sets.names if name not in present]
    caveats += report.sets.lacking
    methods: dict[str, list[str]] = defaultdict(list)
    for row in report.catalog.imported:
        methods[row.imported_from] += row.notes
    for origin, notes in methods.items():
        caveats.append(f"Rows imported from {origin} get ratios and no verdict: {listed(notes, 9, '; ')}.")
    return caveats


def _on_costs(report: Report) -> list[str]:
    ownership = report.tariff.ownership
    if not ownership:
        return []
    caveats = [f"{ownership.assumptions} {left_out(report.settings, report.tariff)}"]
    unpriced = []
    for setting in report.settings:
        if ownership.node_price(setting) is None or not setting.traits["nodes"]:
            unpriced.append(setting.machine)
    if unpriced:
        caveats.append(
            f"No cost to own is given for {listed(unpriced)}, for lack of a --node-price or a count of nodes."
        )
    return caveats


def _on_lost_runs(report: Report) -> list[str]:
    caveats = []
    if report.catalog.disputed:
        caveats.append("Some stored results are not borne out by their raw samples.")
    if lost := report.catalog.lost:
        counts = Counter(run.status for run in lost)
        statuses = ", ".join(f"{n} {status}" for status, n in counts.items())
        caveats.append(f"{counted(len(lost), 'run')} did not succeed: {statuses}.")
    if report.catalog.skipped:
        caveats.append(f"Skipped as damaged or unfinished: {counted(len(report.catalog.skipped), 'folder')}.")
    return caveats


def _on_nodes(report: Report) -> list[str]:
    caveats: list[str] = []
    if report.acceptance:  # its page names the nodes itself, and has no means over them
        return caveats
    hosts = [suspect.host for suspect in report.suspects]
    if hosts:
        devices = {(suspect.host, suspect.device) for suspect in report.suspects}
        caveats.append(f"Slower or hungrier than its peers: {counted(len(devices), 'device')}, on {listed(hosts)}.")
    if others := outlying_hosts(report.fleets).difference(hosts):
        caveats.append(f"The means include nodes that stand out: {compress(others)}. See Every node.")
    return caveats


def _on_finished_runs(report: Report) -> list[str]:
    caveats = []
    runs = runs_of(report.settings)
    if unsteady := [run.throughput for run in runs if run.throughput.unsteady]:
        reasons = chain.from_iterable(throughput.reasons for throughput in unsteady)
        codes = listed(reason.code for reason in reasons)
        caveats.append(f"The speed was not steady in {counted(len(unsteady), 'run')} ({codes}). Repeat such runs.")
    caveats += [sentence(run.misdated) for run in runs if run.misdated][:_MOST_OF_A_KIND]
    if partial := sum(run.partial_energy for run in runs):
        caveats.append(f"The energy total is incomplete in {counted(partial, 'run')}, and is left out.")
    caveats += mixtures([setting for setting in report.settings if not setting.runs[0].each_node])[:_MOST_OF_A_KIND]
    subsets: Counter[str] = Counter()
    for setting in report.settings:
        if setting.subset:
            subsets[setting.subset] += len(setting.runs)
    return caveats + [f"In {counted(n, 'run')}, {subset}." for subset, n in subsets.items()]


def _on_energy(settings: list[RunGroup]) -> list[str]:
    """Counts the runs whose setting has no sound, measured energy. A table that states none is not counted."""
    faults: Counter[str] = Counter()
    for setting in settings:
        if setting.energy or not setting.imported_from:
            faults[_energy_fault(setting)] += len(setting.runs)
    caveats = []
    for fault, count in faults.items():
        share = f" for {count:,} of {faults.total():,} runs" if len(faults) > 1 else ""
        if fault:
            caveats.append(f"Energy is {fault}{share}.")
    return caveats


def _energy_fault(setting: RunGroup) -> str:
    if not setting.energy:
        return "unknown"
    if setting.energy.kind != MEASURED:
        return f"not measured ({setting.energy.kind})"
    return "of poor quality" if setting.energy.quality == POOR else ""


def _notes_of_runs(report: Report) -> list[str]:
    notes: Counter[str] = Counter()
    for run in report.catalog.runs:
        notes.update(run.notes)
    return [f"{counted(n, 'run')}: {note}." for note, n in notes.most_common(_MOST_NOTES)]


def problems_section(report: Report) -> Section:
    tables = [
        Table("Not verified", ["Finding"], [[text] for text in report.catalog.disputed]),
        _devices_to_check(report),
        _unsteady_windows(report),
        filled_table("Failed runs", map(_failed_run, report.catalog.lost)),
        Table("Skipped", ["Why"], [[text] for text in report.catalog.skipped]),
    ]
    return Section("Problems", tables=tables, anchor="problems")


def _devices_to_check(report: Report) -> Table:
    sharing = defaultdict(list)
    explained = {diagnosis.host for diagnosis in report.diagnoses if diagnosis.has_cause}
    for suspect in report.suspects:
        if suspect.host not in explained:  # its block names the one device
            sharing[suspect.host, suspect.finding, report.name_of(suspect.setting)].append(suspect.device)
    rows: list[dict[str, Cell]] = []
    for (host, finding, name), devices in sharing.items():
        rows.append({"Host": host, "Finding": finding, "Devices": listed(devices, 8), "Setting": name})
    return filled_table("Devices to check", rows)


def _unsteady_windows(report: Report) -> Table:
    rows: list[list[Cell]] = []
    for setting, name in report.names.items():
        for run in setting.runs:
            if run.throughput.unsteady:
                rows.append([run.throughput.quality, name, run.throughput.why, printable(run.folder)])
    return Table("Windows that were not steady", ["Quality", "Setting", "Why", "Folder"], rows)


def _failed_run(run: StoredRun) -> dict[str, Cell]:
    hardware = f"{run.traits['devices']} x {run.traits['system']}"
    asked_for = [run.description.title, f"{run.set_name}: {hardware}" if run.set_name else hardware]
    for name in ("global_batch_size", "batch_size", *run.own_work):
        if run.traits.get(name):
            asked_for.append(phrase(name, run.traits[name]))
    if run.imported_from:
        asked_for.append("imported")
    return {
        "Status": run.status,
        "Hosts": compress(run.hosts),
        "Setting": ", ".join(asked_for),
        "Reason": run.reason[:1000],
        "Folder": printable(run.folder),
    }
