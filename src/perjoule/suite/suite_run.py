"""From a suite's file and a vendor's changes to one run of each benchmark, and the record by which they are resumed."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from perjoule.analysis.package import SUITE_COPY
from perjoule.analysis.suite import PLACEMENT, SuiteEntry, SuiteFile
from perjoule.core.accelerators import systems
from perjoule.core.errors import InputError, suggest
from perjoule.core.files import read_record, replacing, write_record
from perjoule.core.locations import suite_root
from perjoule.core.log import log
from perjoule.core.secrets import has_shell_text, holds_secrets
from perjoule.suite.benchmarks import locate
from perjoule.suite.context import CONTROLS, PREFIX, Context, decide_from
from perjoule.suite.drive import Refused, is_run
from perjoule.suite.each_node import WHOLE_QUEUE
from perjoule.suite.launch import RunRequest, dry_run

SUITE_RECORD = "suite-run.json"
# Their defaults depend on the devices or on the micro batch, and they change the work.
_MACHINE_DEFAULTS = ("global_batch_size", "precision")


@dataclass(frozen=True)
class SuiteRun:
    """One `perjoule run SUITE`. Each benchmark's runs go to a folder with its name."""

    name: str
    out: Path
    requests: dict[str, RunRequest]
    first_numbers: dict[str, int]  # the numbered folders before these are from earlier commands
    started_in: str  # where relative paths start

    def run_of(self, benchmark: str) -> Path | None:
        """Returns the benchmark's run, if it has begun."""
        own = [run for run in _runs(self.out / benchmark) if int(run.name) >= self.first_numbers[benchmark]]
        return own[-1] if own else None

    def save(self, suite: SuiteFile) -> None:
        requests = {name: {**asdict(request), "out": None} for name, request in self.requests.items()}
        private = holds_secrets(requests) or any(has_shell_text(each.parameters) for each in self.requests.values())
        copy = self.out / SUITE_COPY
        content = suite.path.read_bytes()
        if not copy.exists() or copy.read_bytes() != content:
            with replacing(copy) as scratch:
                scratch.touch(0o600 if private else suite.path.stat().st_mode & 0o666 | 0o600)
                scratch.write_bytes(content)
        record = {"name": self.name, "started_in": self.started_in, "first_numbers": self.first_numbers}
        write_record(self.out / SUITE_RECORD, "suite-run", {**record, "requests": requests}, private)

    @classmethod
    def load(cls, out: Path) -> SuiteRun:
        out = out.absolute()
        record = read_record(out / SUITE_RECORD, "suite-run")
        try:
            requests = {name: RunRequest(**{**each, "out": out / name}) for name, each in record["requests"].items()}
            return cls(record["name"], out, requests, record["first_numbers"], record["started_in"])
        except (KeyError, TypeError, AttributeError):
            raise InputError(f"{out / SUITE_RECORD} is damaged. Resume the benchmarks' folders one by one.") from None


def _runs(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("[0-9]*") if path.name.isdecimal() and is_run(path))


def plan_suite(suite: SuiteFile, asked: RunRequest, only: Sequence[str] = ()) -> SuiteRun:
    """Joins the suite with what was typed. A parameter's name may begin with that of one benchmark and a dot."""
    names = [entry.name for entry in suite.entries]
    for name in only:
        if name not in names:
            raise InputError(f"--only {name} names no benchmark of {suite.path}. {suggest(name, names)}")
    for tag in asked.tags:
        if tag not in systems():
            raise InputError(f"the suite chooses the work, so --tag may only name your system, and {tag} is none.")
    if asked.command:
        raise InputError(f"a suite takes no command, such as {asked.command[0]}. Drop it.")
    out = (asked.out or Path(f"{suite.path.stem}_run")).absolute()
    _check_folder(suite, out)
    changes = _changes(suite, asked.parameters)
    asked = replace(asked, site=asked.site or os.environ.get(PREFIX + "SITE"), out=out)
    requests, first_numbers = {}, {}
    for entry in suite.entries:
        if entry.name in (only or names):
            try:
                requests[entry.name] = _request(entry, asked, changes[entry.name], out)
            except InputError as error:
                raise InputError(f"{entry.name}: {error}") from None
            first_numbers[entry.name] = max((int(run.name) + 1 for run in _runs(out / entry.name)), default=0)
    return SuiteRun(suite.name, out, requests, first_numbers, os.getcwd())


def dry_runs(suite: SuiteFile, planned: SuiteRun) -> Iterator[tuple[str, str]]:
    """Checks each benchmark's jobs, and yields its name with their scripts. Nothing is submitted."""
    scored = {entry.name for entry in suite.scored}
    for name, request in planned.requests.items():
        try:
            jobs, text = dry_run(request)
        except Refused:
            log.error(f"that was the suite's benchmark {name}. Nothing was submitted.")
            raise
        if name in scored and not request.each_node and jobs != int(request.parameters["repeats"]):
            raise InputError(
                f"{name} would run {jobs} jobs for its {request.parameters['repeats']} repeats, and a score takes "
                "one configuration. Give one value for each parameter that is swept."
            )
        yield name, text


def other_code(suite: SuiteFile, installed: Sequence[str]) -> list[str]:
    """Returns a warning if the suite asks for other code than is installed."""
    if suite.codes and not set(installed) <= set(suite.codes):
        return [f"the suite asks for the code {suite.codes[0]}, and the installed perjoule is {installed[0]}"]
    return []


def open_defaults(suite: SuiteFile) -> list[str]:
    """Returns a warning for each scored benchmark whose work may differ between machines."""
    warnings = []
    for entry in suite.scored:
        settled = {*entry.parameters, *entry.may_change}
        if names := [name for name in _MACHINE_DEFAULTS if name in entry.trait_of and name not in settled]:
            warnings.append(
                f"{entry.name} leaves {' and '.join(names)} to a default that depends on the machine. "
                "Offers that differ in that cannot be ranked together, so state it in the suite"
            )
    return warnings


def _check_folder(suite: SuiteFile, out: Path) -> None:
    if (out / SUITE_RECORD).exists():
        if (other := SuiteRun.load(out).name) != suite.name:
            raise InputError(f"{out} holds the runs of the suite {other}. Choose another --out.")
    elif (out / SUITE_COPY).exists() and (out / SUITE_COPY).read_bytes() != suite.path.read_bytes():
        raise InputError(f"{out / SUITE_COPY} exists, and the suite's copy would replace it. Choose another --out.")


def _changes(suite: SuiteFile, given: Mapping[str, str]) -> dict[str, dict[str, str]]:
    """Returns the vendor's parameters for each benchmark. Those for one benchmark outrank those for all."""
    changes: dict[str, dict[str, str]] = {entry.name: {} for entry in suite.entries}
    for variable, value in os.environ.items():
        name = variable.removeprefix(PREFIX).lower()
        if variable.startswith(PREFIX) and name not in CONTROLS:
            for entry in suite.entries:  # a variable reaches every run
                if not _permits(entry, name, value):
                    raise _refusal(entry, f"{name}, which {variable} sets. Unset that")
                changes[entry.name][name] = value
    for typed, value in sorted(given.items(), key=lambda item: "." in item[0]):
        benchmark, _, name = typed.rpartition(".")
        name = name.lower()
        if benchmark and benchmark not in changes:
            raise InputError(f"-p {typed} names no benchmark of the suite. {suggest(benchmark, changes)}")
        meant = [entry for entry in suite.entries if entry.name == (benchmark or entry.name)]
        allowing = [entry for entry in meant if entry.allows(name)]
        for entry in allowing or [entry for entry in meant if name in entry.trait_of] or meant:
            if not _permits(entry, name, value):
                raise _refusal(entry, name)
            changes[entry.name][name] = value
    return changes


def _permits(entry: SuiteEntry, name: str, value: str) -> bool:
    if name == "repeats":  # more of them only narrow the interval
        return value.isdecimal() and int(value) >= entry.repeats
    is_unchanged = name in entry.parameters and value == ",".join(entry.parameters[name])
    return is_unchanged or entry.allows(name)


def _refusal(entry: SuiteEntry, what: str) -> InputError:
    choices = ", ".join([*sorted(entry.may_change), "the site's parameters, such as queue"])
    return InputError(f"the suite does not let {entry.name} change {what}. It may change {choices}.")


def _request(entry: SuiteEntry, asked: RunRequest, changes: dict[str, str], out: Path) -> RunRequest:
    parameters = {name: ",".join(values) for name, values in entry.parameters.items()} | changes
    tags = [*entry.tags, *asked.tags]
    request = RunRequest(entry.run, tags, parameters, asked.site, out / entry.name)
    context = _context(request)
    for name in sorted(context.site.parameters.keys() - parameters.keys()):
        if not entry.allows(name):
            raise InputError(f"the site sets {name}, and the suite does not let that change. Remove it there.")
    if entry.devices:
        parameters |= _placement(entry.devices, context, parameters)
    each_node = asked.each_node
    if entry.each_node and each_node is None:
        each_node = WHOLE_QUEUE
    return replace(request, parameters=parameters, each_node=None if entry.is_selftest else each_node)


def _context(request: RunRequest) -> Context:
    """Returns what the site and the machine mean for a benchmark, such as the GPUs of a node."""
    benchmark, _ = locate(request.benchmark)
    return decide_from(benchmark.name, list(request.tags), dict(request.parameters), request.site, suite_root())


def _placement(devices: int, context: Context, parameters: Mapping[str, str]) -> dict[str, str]:
    """Spreads the devices evenly over as few nodes as possible, unless the vendor has said how."""
    if context.platform.is_ipu:
        raise InputError("on IPUs, a suite gives replication_fact and not devices. Ask for such a suite.")
    given = {}
    for name in PLACEMENT:
        if name in parameters:
            if not parameters[name].isdecimal() or not int(parameters[name]):
                raise InputError(f"{name} is {parameters[name]!r:.40}. Give one whole number above 0.")
            given[name] = int(parameters[name])
    room = context.site.devices_per_node
    if context.site.scheduler == "local" and not context.gpus_per_node:
        room = devices  # a CPU's devices are processes
    per_node = max(count for count in range(1, min(room, devices) + 1) if devices % count == 0)
    if "nodes" in given:
        per_node = devices // given["nodes"] or 1
    per_node = given.get("taskspernode") or given.get("gpus_per_node") or per_node
    nodes = given.get("nodes") or devices // per_node or 1
    if nodes * per_node != devices:
        raise InputError(f"the suite asks for {devices} devices, and {nodes} node(s) of {per_node} are not that.")
    placement = {"nodes": nodes}
    if context.gpus_per_node:
        placement["gpus_per_node"] = given.get("gpus_per_node", per_node)
    if context.workload.runs_itself:  # it is one task, with all the GPUs
        if devices > 1 and not context.gpus_per_node:
            raise InputError(f"the suite asks for {devices} devices, and on a CPU this is one process. Use GPUs.")
    elif not context.gpus_per_node or "taskspernode" in context.site.parameters:
        placement["taskspernode"] = per_node
    return {name: str(count) for name, count in placement.items()}
