"""Whether an offer ran what the suite asks for. This finds mistakes and edits, and not a determined forgery."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from perjoule.analysis.description import printable
from perjoule.analysis.findings import FAILED, UNDECIDED, Finding, overall
from perjoule.analysis.loading import load_runs
from perjoule.analysis.loads import near_limits
from perjoule.analysis.package import ASK_AGAIN, MANIFEST, NoRoom, Package, is_package, open_package
from perjoule.analysis.repeats import RunGroup
from perjoule.analysis.roles import CODE, UNASKED, group_by, traits_of
from perjoule.analysis.run import StoredRun
from perjoule.analysis.suite import SuiteEntry, SuiteFile
from perjoule.analysis.trust import has_sensor
from perjoule.core.accelerators import peak_tflops, system_of
from perjoule.core.errors import InputError
from perjoule.core.files import read_record
from perjoule.core.metrics import Metric
from perjoule.core.platforms import CPU
from perjoule.core.run_folder import OK, SELFTEST_RECORD

_AS_WRITTEN = "the package as `perjoule pack` wrote it, from runs that were not edited"
_WHOLE = "a package of the whole suite, after `perjoule run --resume` has finished it"
# What to ask a vendor for, by a finding's code. Any other code says that a figure is doubtful.
_REQUESTS = {
    "bad_checksum": _AS_WRITTEN,
    "damaged": _AS_WRITTEN,
    "not_verified": _AS_WRITTEN,
    "differing_copy": _AS_WRITTEN,
    "unfinished": _WHOLE,
    "missing_job": _WHOLE,
    "lacks_benchmark": "runs of {}",
    "too_few_repeats": "all the repeats of {}",
    "run_failed": "a new run of {} in which every job succeeds",
    "changed_parameter": "a new run of {} with the suite's parameters",
    "mixed_settings": "the runs of one configuration of {}",
    "mixed_devices": "a run of the whole suite on the devices that are offered",
    "code_differs": "a new run of the suite with the unchanged perjoule that you issued",
    "beyond_limits": "a new run of {} that stays within the suite's latency limits",
    "other_scope": "energy figures that cover the same parts of the machine as the others'",
    "shared_runs": "runs of the vendor's own",
    "unlike_work": "a new run of {}, once the suite says what is meant",
}
_NEW_MEASUREMENT = "a new, sound measurement of {}"
_MOST_CHANGES = 4
HARDWARE = "hardware"  # the word of --allow for an offer that ran on several models of device


@dataclass
class Offer:
    name: str
    path: Path
    digest: str = ""  # of its package
    has_checksums: bool = False
    runs: list[StoredRun] = field(default_factory=list)  # those of the suite's benchmarks
    other_runs: int = 0
    settings: dict[str, RunGroup] = field(default_factory=dict)  # by scored benchmark
    findings: list[Finding] = field(default_factory=list)  # why it is not ranked. A subject is a benchmark's name.

    @property
    def codes(self) -> list[str]:
        return sorted({run.submission.code for run in self.runs} - {""})

    @property
    def has_sensor(self) -> bool:
        return any(map(has_sensor, self.runs))

    @property
    def is_rehearsal(self) -> bool:
        return any(run.is_rehearsal for run in self.runs)

    @property
    def has_failed(self) -> bool:
        return overall(self.findings) == FAILED

    @property
    def device_names(self) -> list[str]:
        """The models that its scored benchmarks ran on."""
        names: set[str] = set()
        for setting in self.settings.values():
            names.update((setting.traits["device_name"] or "").split(" + "))
        return sorted(names - {""})

    @property
    def node_size(self) -> float:
        """The devices of a node: as many as its site says, and at least as many as any of its runs used."""
        return max(max(run.submission.devices_per_node, _devices_per_node(run)) for run in self.runs)

    def node_share(self, benchmark: str) -> float:
        """Returns the share of its nodes' devices that a benchmark used. A CPU's processes share all its cores."""
        run = self.settings[benchmark].runs[0]
        return 1.0 if run.traits.get("device") == CPU.name else _devices_per_node(run) / self.node_size

    def fail(self, code: str, reasons: Iterable[str], benchmark: str = "") -> None:
        """Adds one finding for all the reasons, if there are any."""
        distinct = list(dict.fromkeys(reasons))
        if distinct:
            more = f" (and {len(distinct) - 1:,} more like it)" if len(distinct) > 1 else ""
            self.findings.append(Finding(code, FAILED, printable(distinct[0].rstrip(". ") + more), benchmark))


def _devices_per_node(run: StoredRun) -> float:
    return run.traits["devices"] / (run.traits["nodes"] or 1)


def requests(findings: Iterable[Finding]) -> list[str]:
    """Returns what to ask a vendor for, to clear these findings."""
    subjects: dict[str, list[str]] = defaultdict(list)
    for finding in findings:
        subjects[_REQUESTS.get(finding.code, _NEW_MEASUREMENT)].append(finding.subject)
    return [text.format(", ".join(dict.fromkeys(names))) for text, names in subjects.items()]


def speed_metric(entry: SuiteEntry, setting: RunGroup) -> Metric:
    return setting.metrics[entry.metric] if entry.metric else setting.work.rate


def check_offer(suite: SuiteFile, name: str, path: Path, codes: Collection[str], allow: Collection[str] = ()) -> Offer:
    """Reads an offer from its raw samples, and holds it against the suite and against the `codes` it may have run."""
    path = _located(suite, name, path)
    offer = Offer(name, path)
    try:
        package = open_package(path) if is_package(path) else Package(path, path)
    except NoRoom:
        raise
    except InputError as error:
        offer.fail("damaged", [str(error).removesuffix(ASK_AGAIN)])
        return offer
    offer.digest, offer.has_checksums = package.digest, package.has_manifest
    offer.fail("bad_checksum", package.faults)

    catalog = load_runs([package], from_samples=True)
    by_code = defaultdict(list)
    for finding in catalog.findings:
        by_code[finding.code].append(finding.reason)
    for code, reasons in by_code.items():
        offer.fail(code, reasons)

    by_folder = defaultdict(list)
    for run in catalog.runs:
        by_folder[run.folder.relative_to(path).parts[:1]].append(run._replace(set_name=name))
    for entry in suite.entries:
        if entry.is_selftest:
            _check_selftest(offer, entry, package)
        else:
            _check_benchmark(offer, entry, by_folder[entry.name,])
    offer.other_runs = len(catalog.runs) - len(offer.runs)
    if CODE not in allow:
        offer.fail("code_differs", _other_code(offer.runs, codes, bool(suite.codes)))
    if HARDWARE not in allow and not offer.has_failed and are_unlike(offer.device_names):
        reason = (
            f"it ran on unlike devices ({', '.join(offer.device_names)}), so its figures are not those of one machine. "
            f"If that mixture is what is offered, `--allow {HARDWARE}` ranks it"
        )
        offer.findings.append(Finding("mixed_devices", UNDECIDED, reason))
    return offer


def are_unlike(device_names: Collection[str]) -> bool:
    """Whether these are several models. A trainer and a sensor may have different names for one."""
    models = {system_of(name) or peak_tflops(name) or name for name in device_names}
    return len(models) > 1 or len(set(map(peak_tflops, device_names)) - {None}) > 1


def _located(suite: SuiteFile, name: str, path: Path) -> Path:
    """Returns the package or the suite's folder at a path. A buyer's wrong path must not fail a vendor."""
    if not path.exists():
        raise InputError(f"the offer {name}, {path}, is neither a package nor a folder. Check the path.")
    if is_package(path) or any((path / entry.name).is_dir() for entry in suite.entries):
        return path
    if not path.is_dir():
        raise InputError(
            f"the offer {name}, {path}, is no package, whose name ends in .tar.gz. If it was renamed, name it so "
            "again. If it is another kind of archive, unpack it and give the folder."
        )
    unpacked = [manifest.parent for manifest in path.rglob(MANIFEST) if is_package(manifest.parent)]
    if len(unpacked) != 1:
        raise InputError(
            f"the offer {name}, {path}, has no folder of the suite's benchmarks, such as {suite.entries[0].name}. "
            "Give one package, or the folder that `perjoule run` wrote."
        )
    return unpacked[0]


def _check_selftest(offer: Offer, entry: SuiteEntry, package: Package) -> None:
    records = sorted((package.root / entry.name).rglob(SELFTEST_RECORD))
    if not records:
        offer.fail("lacks_benchmark", ["the offer has no report of the self-test"], entry.name)
    for path in records:
        try:
            if read_record(path, "selftest").get("passed") is not True:
                offer.fail("run_failed", ["the self-test did not pass"], entry.name)
        except InputError as error:
            offer.fail("damaged", [package.reworded(str(error))], entry.name)


def _check_benchmark(offer: Offer, entry: SuiteEntry, runs: list[StoredRun]) -> None:
    offer.runs += runs
    if not runs:
        offer.fail("lacks_benchmark", [f"the offer has no runs in a folder {entry.name}"], entry.name)
        return
    lost = [f"{run.folder} is {run.status}: {run.reason[:200]}" for run in runs if run.status != OK]
    offer.fail("run_failed", lost, entry.name)
    finished = [run for run in runs if run.status == OK]
    if not finished:
        return
    changes: list[str] = []
    for run in finished:
        changes += _changes(entry, run)
    if changes:
        offer.fail("changed_parameter", ["; ".join(list(dict.fromkeys(changes))[:_MOST_CHANGES])], entry.name)
        return
    offer.fail("lacks_benchmark", _missing_values(entry, finished), entry.name)
    groups = group_by(finished) if entry.weight else group_by(finished, UNASKED)
    if entry.weight and len(groups) > 1:
        offer.fail("mixed_settings", [f"its runs are no repeats, since they differ in {_varying(groups)}"], entry.name)
        return
    fewest = min(map(len, groups))
    if fewest < entry.repeats:
        offer.fail("too_few_repeats", [f"the offer has {fewest} of the {entry.repeats} repeats"], entry.name)
    elif entry.weight and (dropped := _dropped_repeats(finished)):
        offer.fail("too_few_repeats", dropped, entry.name)
    elif entry.weight:
        setting = offer.settings[entry.name] = RunGroup(groups[0])
        offer.findings += _doubts(entry, setting)


def _dropped_repeats(runs: Sequence[StoredRun]) -> list[str]:
    """Each run knows how many repeats its command started, so the best three of ten are not taken for three."""
    kept, reasons = Counter(run.origin for run in runs), []
    for run in runs:
        started = run.job_parameters.get("repeats", "")
        if started.isdecimal() and kept[run.origin] < int(started):
            reasons.append(f"the offer has {kept[run.origin]} of the {started} repeats that one command started")
    return reasons


def _doubts(entry: SuiteEntry, setting: RunGroup) -> Iterator[Finding]:
    if entry.metric and entry.metric not in setting.metrics:
        yield Finding("no_figure", UNDECIDED, f"its runs have no {entry.metric}", entry.name)
        return
    metric = speed_metric(entry, setting)
    doubt = setting.trust(metric)
    if not doubt.judged:
        yield Finding(doubt.code, UNDECIDED, doubt.reason, entry.name)
    elif setting.beyond_limits:
        yield Finding("beyond_limits", FAILED, setting.beyond_limits, entry.name)
    elif not setting.positive(metric):
        yield Finding("no_figure", UNDECIDED, f"a run's {metric.title} is not above 0", entry.name)
    else:
        yield from near_limits(setting, entry.name)


def _changes(entry: SuiteEntry, run: StoredRun) -> Iterator[str]:
    """Yields each way in which a run departs from the suite without leave."""
    if run.description.workload != entry.workload:
        yield f"it ran {run.description.workload}, and the suite has {entry.workload}"
        return
    if run.submission.code and run.submission.tags != set(entry.tags):
        given, wanted = (" ".join(sorted(tags)) or "none" for tags in (run.submission.tags, entry.tags))
        yield f"its tags are {given}, and the suite's are {wanted}"
    if entry.devices and run.traits["devices"] != entry.devices:
        yield f"devices is {run.traits['devices']}, and the suite has {entry.devices}"
    if entry.each_node and not run.each_node:
        yield "it did not run on each node"
    for name, wanted_values in entry.parameters.items():
        if name != "repeats" and not entry.allows(name):
            for value in _values(entry, run, name):
                if not _is_among(value, wanted_values):
                    yield f"{name} is {value or 'not set'}, and the suite has {','.join(wanted_values)}"
    for name in sorted(run.submission.given - {*entry.parameters, "repeats"}):
        if not entry.allows(name):
            yield f"{name} was set to {run.job_parameters.get(name, '')!r:.60}, and the suite does not let it change"


def _values(entry: SuiteEntry, run: StoredRun, name: str) -> list[Any]:
    """Returns a parameter as it was given, and as it took effect where the two can be compared."""
    values: list[Any] = [run.job_parameters.get(name)]
    trait = entry.trait_of.get(name, "")
    if trait == "power_limit":  # a limit that was not in force is stored as none
        values.append(run.traits.get(trait))
    elif trait in run.work_traits:
        value = run.traits.get(trait)
        if type(value) in (int, float) or (value and trait == "precision"):
            values.append(value)
    return values


def _is_among(value: Any, wanted: Sequence[str]) -> bool:
    return _canonical(value) in map(_canonical, wanted)


def _canonical(value: Any) -> float | str:
    text = str(value or 0).lower()  # a script says 0 for a number that is not set
    try:
        return float({"true": "1", "false": "0"}.get(text, text))
    except ValueError:
        return text


def _missing_values(entry: SuiteEntry, runs: Sequence[StoredRun]) -> Iterator[str]:
    for name, values in entry.parameters.items():
        if len(values) > 1 and not entry.allows(name):
            present = list({run.job_parameters.get(name, "") for run in runs})
            yield from (f"the offer has no run with {name}={v}" for v in values if not _is_among(v, present))


def _varying(groups: Sequence[Sequence[StoredRun]]) -> str:
    first, second = traits_of(groups[0][0]), traits_of(groups[1][0])
    return ", ".join(name for name in first | second if first.get(name) != second.get(name)) or "their unit of work"


def _other_code(runs: Sequence[StoredRun], codes: Collection[str], are_pinned: bool) -> Iterator[str]:
    wanted = " or ".join(codes)
    for code in sorted({run.submission.code for run in runs if run.status == OK} - set(codes)):
        if not code:
            yield "some of its runs do not say which code they executed, as those of `perjoule run` do"
            continue
        same_program = code.partition("-")[0] in (each.partition("-")[0] for each in codes)
        what = "the benchmarks' default parameters differ" if same_program else "perjoule's code differs"
        if are_pinned:
            yield f"{what}: the offer ran {code}, and the suite has {wanted}"
        else:
            yield (
                f"{what}: the offer ran {code}, and this perjoule is {wanted}. "
                "If you issued the tender with another version, give that as the suite's `code`"
            )
