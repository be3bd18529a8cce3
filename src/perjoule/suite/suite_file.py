"""Reading a suite's file. docs/reference/suites.md describes its keys."""

from __future__ import annotations

import re
import shlex
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Any

from perjoule.analysis.description import printable
from perjoule.analysis.suite import PLACEMENT, SuiteEntry, SuiteFile
from perjoule.core.accelerators import systems
from perjoule.core.code import code_digest, defaults_digest, short_code
from perjoule.core.command_words import placeholders
from perjoule.core.errors import InputError, suggest
from perjoule.core.locations import suite_root
from perjoule.core.workload import Workload
from perjoule.core.yaml_file import Location, read_settings
from perjoule.suite.benchmarks import SELFTEST, TUNER, locate, size_parameter
from perjoule.suite.context import suggest_parameter
from perjoule.workloads import find

if TYPE_CHECKING:
    from perjoule.suite.suite_schema import EntrySchema

_REMEDY = "A suite has a `name` and a list of `benchmarks`, as in examples/tender.yaml."
_USUAL_REPEATS = "3"  # of a scored benchmark. With one run, a lead cannot be told from noise.
_ASKED_FOR = re.compile(r"\$suite\.(?:count|number|size|text)\('(\w+)'")


def read_suite(path: Path) -> SuiteFile:
    """Reads and checks a suite. It imports the workloads that the suite names, so never give it a package's copy."""
    from perjoule.core.schema import validate
    from perjoule.suite.suite_schema import SuiteSchema

    if not path.is_file():
        raise InputError(f"the suite {path} is not a file. {_REMEDY}")
    settings = read_settings(path, _REMEDY, spell_key=_spelled)
    file = validate(settings, SuiteSchema)
    entries: dict[str, SuiteEntry] = {}
    for index, written in enumerate(file.benchmarks):
        try:
            if written.name.lower() in entries:
                raise InputError(f"two benchmarks have the name {written.name}. Rename one.")
            entries[written.name.lower()] = _entry(written, path.absolute().parent)
        except InputError as error:
            raise InputError(f"{settings.place('benchmarks', index)}: {error}") from None
    return SuiteFile(path, printable(file.name), list(entries.values()), file.award, tuple(file.code), file.pays_for)


def installed_codes(suite: SuiteFile) -> tuple[str, ...]:
    """Returns the code that this perjoule's runs of the suite would record."""
    modules: set[tuple[str, ...]] = set()
    for entry in suite.entries:
        module, is_own, _ = entry.workload.partition(":")
        modules.add((module.partition(".")[0],) if is_own and not entry.is_selftest else ())
    defaults = defaults_digest(suite_root())
    return tuple(short_code(code_digest(own), defaults) for own in sorted(modules))


def _spelled(key: str, _: Location) -> str:
    return re.sub(r"[-\s]", "_", key.lower())


def _entry(written: EntrySchema, folder: Path) -> SuiteEntry:
    run = written.run
    if run.rpartition(":")[0].endswith(".py"):
        run = str(folder / Path(run).expanduser())
    elif ":" not in run:
        run = run.lower()
    benchmark, _ = locate(run)
    if benchmark.kind == TUNER:
        raise InputError("a suite holds no tuning. Tune first, and give the layout with -p when you run the suite.")
    workload = find(benchmark.workload)
    if bool(written.command) != workload.is_external:
        raise InputError("`command` goes with `run: custom`, which needs one. Add what is missing, or drop it.")
    may_change = frozenset(_spelled(name, ()) for name in written.may_change)
    _check_names({*written.parameters, *may_change}, workload, written.command)
    weight = _weight(written, benchmark.kind == SELFTEST)
    parameters = _parameters(written.parameters, workload)
    if written.command:
        parameters["command"] = (shlex.join(written.command),)
    if weight:
        parameters.setdefault("repeats", (_USUAL_REPEATS,))
    entry = SuiteEntry(
        written.name,
        run,
        workload.name,
        _tags(written.tags, workload),
        parameters,
        may_change,
        {parameter.jube: parameter.name for parameter in workload.spec.parameters()},
        weight,
        written.devices,
        _metric(written.metric, workload),
        written.each_node,
        benchmark.kind == SELFTEST,
    )
    _check_values(entry, workload)
    return entry


def _weight(written: EntrySchema, is_selftest: bool) -> float:
    if is_selftest and written.each_node:
        raise InputError("the self-test is one job. Drop each_node.")
    if not (is_selftest or written.each_node):
        return 1.0 if written.weight is None else written.weight
    if written.weight:
        raise InputError("the self-test and a run on each node are checked, and not scored. Give weight: 0.")
    return 0.0


def _check_names(names: Collection[str], workload: Workload[Any], command: list[str]) -> None:
    of_jobs = _ASKED_FOR.findall((suite_root() / "platform" / "system.yaml").read_text(encoding="utf-8"))
    known = [parameter.jube for parameter in workload.spec.parameters()]
    known += [*of_jobs, "datadir", "num_instances", *placeholders(command)]
    for name in sorted(names):
        if name not in known:
            raise InputError(
                f"{workload.title} has no parameter {name!r:.80}. {suggest_parameter(name, workload, known)}"
            )


def _parameters(written: dict[str, list[str]], workload: Workload[Any]) -> dict[str, tuple[str, ...]]:
    """A list or a comma sweeps a parameter, unless its one value is a list or may hold commas."""
    declared = {parameter.jube: parameter for parameter in workload.spec.parameters()}
    parameters: dict[str, tuple[str, ...]] = {}
    for name, values in written.items():
        parameter = declared.get(name)
        if parameter and parameter.many:
            parameters[name] = (" ".join(values),)
        elif name == "args_exec" or (parameter and not parameter.sweeps):
            parameters[name] = (",".join(values),)
        else:
            parameters[name] = tuple(value.strip() for value in ",".join(values).split(","))
    return parameters


def _tags(written: list[str], workload: Workload[Any]) -> tuple[str, ...]:
    known = {tag.lower(): tag for tag in (*workload.sizes, "synthetic")}
    for tag in written:
        if tag.upper() in systems():
            raise InputError(f"the tag {tag} names a system, which is the site's to say. Drop it.")
        if tag.lower() not in known:
            raise InputError(f"{workload.title} has no tag {tag!r:.80}. {suggest(tag, known.values())}")
    return tuple(known[tag.lower()] for tag in written)


def _metric(key: str | None, workload: Workload[Any]) -> str | None:
    known = [metric.key for metric in workload.all_metrics if metric.better and not metric.needs_energy]
    if key and key.lower() not in known:
        raise InputError(f"{key!r:.80} is no metric by which speed can be scored. {suggest(key, known)}")
    return key and key.lower()


def _check_values(entry: SuiteEntry, workload: Workload[Any]) -> None:
    repeats = ",".join(entry.parameters.get("repeats", ("1",)))
    if not re.fullmatch("[1-9][0-9]{0,3}", repeats):
        raise InputError(f"repeats is {repeats!r:.40}. Give a whole number above 0.")
    for name, values in entry.parameters.items():
        if entry.weight and len(values) > 1:
            raise InputError(f"{name} has several values, and a score takes one. Make a benchmark of each.")
    for name in PLACEMENT:
        if entry.devices and name in entry.parameters:
            raise InputError(f"devices and {name} both give the job's size. Keep one.")
    size = size_parameter(workload)
    if size and size.jube in entry.may_change and set(entry.tags) & set(workload.sizes):
        raise InputError(f"a tag fixes {size.jube}, which is in may_change. Give it under parameters.")
