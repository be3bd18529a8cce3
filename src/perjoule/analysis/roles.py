"""The role of each trait of a run, and from that the one answer to "are these runs alike?"."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Collection, Iterable
from enum import Flag, auto
from typing import Any

from perjoule.analysis.run import StoredRun
from perjoule.core.errors import InputError, suggest


class Role(Flag):
    """A trait without a role is a means of doing the work. Paths are no traits."""

    NONE = 0
    WORK = auto()  # it changes what is computed. Each result names its own, in `work_traits`.
    SIZE = auto()  # it grows with the devices, in a scaling series
    MEASURING = auto()  # a run that was too short, or badly measured, is repeated with another value
    SWITCH = auto()  # changed for good, it is an event in a machine's life
    UPGRADE = auto()  # a switch that a user cannot turn back, so its earlier value is no longer on offer
    FOUND = auto()  # only the job finds it out, so a job that never started lacks it
    CIRCUMSTANCE = auto()  # a node does it to a run, unasked. A faulty node must not leave its peers by it.
    CODE = auto()  # what the job executed


_NAMES = {
    Role.SIZE: (
        "devices",
        "device_count",
        "ranks",
        "nodes",
        "replication_factor",
        "gradient_accumulation",
        "global_batch_size",
    ),
    Role.MEASURING: (
        *("steps", "duration", "epochs", "warmup_steps", "warmup_seconds", "ready_timeout", "probe_seconds"),
        *("energy_methods", "energy_interval"),
    ),
    Role.SWITCH: ("power_limit", "system_version", "compile", "cuda_graphs"),
    Role.UPGRADE: ("system_version",),
    Role.FOUND: ("precision", "system", "system_version", "device_name", "nodes", "ranks", "data"),
    Role.CIRCUMSTANCE: ("enforced_limit_w", "limit_not_held", "fast_paths", "threads", "watts_per_core"),
    Role.CODE: ("code_digest", "script", "script_digest"),
}
UNASKED = Role.CIRCUMSTANCE | Role.CODE

# The words of --allow that are not a parameter's own name.
ALLOWED_AS = {
    "max_len": "length",
    "global_batch_size": "batch",
    "dataset": "data",
    "slice_number": "data",
    "synthetic_rows": "data",
}
CODE = "code"
USUAL_WORDS = ("precision", "batch", "data", "length", "model", "scope", CODE)
_COMMIT_OF = {"code_digest": "commit", "script_digest": "script_commit"}


@functools.cache
def names_of(roles: Role) -> frozenset[str]:
    """Returns the traits that have any of these roles."""
    names: set[str] = set()
    for role, of_role in _NAMES.items():
        if role in roles:
            names.update(of_role)
    return frozenset(names)


def traits_of(run: StoredRun, ignoring: Role = Role.NONE) -> dict[str, Any]:
    """Returns the traits that are known and have none of those roles."""
    ignored = names_of(ignoring) | run.work_traits if Role.WORK in ignoring else names_of(ignoring)
    traits = {name: value for name, value in run.traits.items() if value is not None and name not in ignored}
    if "limit_not_held" in ignored and "power_limit" not in ignored and run.traits.get("limit_not_held"):
        traits["power_limit"] = run.traits["limit_not_held"]
    return traits


def group_by(runs: Iterable[StoredRun], ignoring: Role = Role.NONE) -> list[list[StoredRun]]:
    """Groups the runs of each set that agree in every trait, but for those with one of these roles."""
    groups = defaultdict(list)
    for run in runs:
        traits = frozenset(traits_of(run, ignoring).items())
        groups[run.set_name, run.imported_from, run.description.rate.key, traits].append(run)
    return list(groups.values())


def could_be(lost: StoredRun, finished: StoredRun, ignoring: Role = Role.NONE) -> bool:
    """Whether a run that ended early, and has not filled in its defaults, was meant to be like a finished one."""
    if (lost.set_name, lost.imported_from) != (finished.set_name, finished.imported_from):
        return False
    ignoring |= UNASKED
    return traits_of(lost, ignoring | Role.FOUND).items() <= traits_of(finished, ignoring).items()


def as_asked(run: StoredRun) -> StoredRun:
    """Returns the run without what it was not asked for, so that its label fits all of its peers."""
    return run._replace(traits=dict.fromkeys(run.traits) | traits_of(run, UNASKED))


def allow_words(runs: Iterable[StoredRun]) -> dict[str, str]:
    """Returns the traits that change the work of any of these runs, each with its word for --allow."""
    words = {}
    for run in runs:
        for name in run.work_traits:
            words[name] = ALLOWED_AS.get(name, name)
    return words


def check_allowed(words: Collection[str], runs: Iterable[StoredRun]) -> None:
    choices = list(dict.fromkeys([*USUAL_WORDS, *sorted(set(allow_words(runs).values()) - {"workload"})]))
    for word in words:
        if word not in choices:
            raise InputError(f"--allow {word} names no difference that can be allowed. {suggest(word, choices)}")


def altered_code(runs: Iterable[StoredRun], allow: Collection[str] = ()) -> str | None:
    """Says which code differs where no commit explains it. Runs that recorded no digest differ from none."""
    if CODE in allow:
        return None
    first: dict[tuple[str, str], str] = {}
    for run in runs:
        for name, commit_name in _COMMIT_OF.items():
            # An edited checkout is that commit with other code.
            digest, commit = run.traits.get(name), run.provenance.get(commit_name, "").removesuffix("-dirty")
            if not digest:
                continue
            other = first.setdefault((name, commit), digest)
            if other != digest:
                what = "perjoule's code" if name == "code_digest" else "the script's code"
                under = f"under the one commit {commit:.10}" if commit else "with no commit to say why"
                return f"{what} differs ({other!s:.10} against {digest!s:.10}) {under}. `--allow code` accepts that"
    return None
