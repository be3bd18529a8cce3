"""One tuning: what the user asked for, on an allocation, from the check of its input to its study."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from perjoule.core.errors import InputError
from perjoule.core.spec import Spec
from perjoule.core.study_record import Study
from perjoule.core.supervisor import interrupt_on_termination
from perjoule.core.workload import tuning_of
from perjoule.study.journal import Journal, check_folder
from perjoule.study.tuner.allocation import Allocation, prepare_trials
from perjoule.study.tuner.options import TuneOptions
from perjoule.study.tuner.session import Session
from perjoule.study.tuner.summary import Summary
from perjoule.study.tuner.trials import Trainer
from perjoule.workloads import find


class TuningJob:
    """Creating it checks everything, and writes nothing. `axes` has the user's words for each axis that they named."""

    def __init__(
        self, options: TuneOptions, axes: Mapping[str, Sequence[str]], spec: Spec, allocation: Allocation
    ) -> None:
        self._allocation, self.folder, self._limit = allocation, Path(allocation.folder), spec.memory_limit
        if not spec.platform.accelerator and spec.memory_limit is None:
            # Nothing else would stop a trial short of the kernel, which may pick another program to end.
            spec = replace(spec, memory_limit=allocation.cpu_share_gib())
        ranks = allocation.ranks, allocation.ranks_per_node
        self.algorithm = options.search(spec, _allowed(axes, spec), *ranks, allocation.device_bytes)
        self.budget = options.budget(self.algorithm.space.base)
        self.summary: Summary | None = None
        check_folder(self.folder, "*")

    def _command(self, spec: Spec) -> str:
        return self._allocation.command(replace(spec, memory_limit=self._limit))

    def run(self, say: Callable[[str], None], show: Callable[[Study], None]) -> bool:
        """Run the tuning, and return whether a setting ran.

        The study is written and shown even if it is interrupted.
        """
        allocation, base = self._allocation, self.algorithm.space.base
        interrupt_on_termination()
        # Algorithm, space, objective and budget may change: a trial's result does not depend on them.
        settings = {**asdict(base), **allocation.identity()}
        with Journal(self.folder, "tune-journal", settings, defaults=asdict(type(base)())) as journal:
            newer = {parameter.flag for parameter in base.parameters() if parameter.name in journal.newer}
            trainer = Trainer(self.folder, prepare_trials(allocation, base), allocation.ranks, allocation.copies, newer)
            session = Session(self.algorithm, trainer, journal, self.budget, lambda: say(summary.progress()))
            summary: Summary = Summary(session, self.folder, self._command)
            self.summary = summary
            try:
                session.run()
            finally:
                study = summary.study()
                study.write(self.folder)
                show(study)
        return summary.choice() is not None


def _allowed(axes: Mapping[str, Sequence[str]], spec: Spec) -> dict[str, list[Any]]:
    """Parse the values that the user allowed for each axis."""
    declared = {p.name: p for p in spec.parameters()}
    spreading = [axis.name for axis in tuning_of(find(spec.workload)).axes if axis.spreads]
    allowed: dict[str, list[Any]] = {}
    for axis, given in axes.items():
        p = declared[axis]
        # A quoted list is whole, and needs no comma after it.
        text = ",".join(given) if not p.many or any(" " in word for word in given) else " ".join(given)
        try:
            lists = [tuple(map(p.kind, part.split())) for part in re.split("[,;]", text) if part.strip()]
        except ValueError:
            lists = []
        if not lists:
            few = p.most and ", ".join(map(str, range(int(p.least or 0), int(p.most) + 1)))
            wanted = few or ("numbers" if p.kind is float else "whole numbers")
            raise InputError(f"{p.flag} is {' '.join(given)!r}, which leaves nothing to try. Give {wanted}.")
        if axis in spreading:
            lists = [shares * min(64, spec.ipus_per_replica) if len(shares) == 1 else shares for shares in lists]
        allowed[axis] = list(lists) if p.many else list(itertools.chain.from_iterable(lists))
    return allowed
