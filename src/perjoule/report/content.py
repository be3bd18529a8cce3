"""What a report is about: the runs, grouped and judged once for all of its sections and files."""

from __future__ import annotations

import itertools
from collections.abc import Collection
from dataclasses import dataclass, replace

from perjoule.analysis.acceptance import Acceptance, accept
from perjoule.analysis.comparison import Referee
from perjoule.analysis.contract import Contract
from perjoule.analysis.costs import Tariff
from perjoule.analysis.diagnosis import diagnose, diagnose_acceptance
from perjoule.analysis.fleet import fleets, like_settings, suspects
from perjoule.analysis.labels import phrase
from perjoule.analysis.repeats import RunGroup, Work, by_work
from perjoule.analysis.roles import check_allowed
from perjoule.analysis.run import StoredRun
from perjoule.analysis.scaling import ScalingSeries, scaling_series
from perjoule.analysis.sets import Sets
from perjoule.analysis.summary import full_names
from perjoule.core.errors import InputError
from perjoule.report.chart import COLOURS, MUTED
from perjoule.report.headline import Headline, answers
from perjoule.report.over_time import series_over_time
from perjoule.report.ranking import machines_of, ranked_first, runs_of
from perjoule.report.side_by_side import SetComparison, against_the_first
from perjoule.report.wording import hardware_words, listed

_SHARED = ("precision", "global_batch_size", "power_limit", "implementation")


@dataclass
class WorkResults:
    """The settings that did one work, the fastest first."""

    work: Work
    settings: list[RunGroup]
    answers: list[Headline]
    scaling: list[ScalingSeries]

    @property
    def is_node_test(self) -> bool:
        """Whether it ran on each node or pair. Those sizes are neither a sweep nor a scaling series."""
        return all(setting.runs[0].each_node for setting in self.settings)

    @property
    def description(self) -> str:
        """What all of its settings share, which their labels leave out."""
        parts = [hardware_words(self.settings)]
        for name in (*_SHARED, *self.settings[0].runs[0].own_work):
            values = {setting.traits.get(name) for setting in self.settings}
            if len(values) == 1 and not values & {None, False, "tuned"}:
                parts.append(phrase(name, *values))
        if data := listed(run.dataset for run in runs_of(self.settings)):
            parts.append(f"data {data}")
        return "; ".join(parts)


class Report:
    def __init__(
        self,
        sets: Sets,
        tariff: Tariff,
        allow: Collection[str] = (),
        contract: Contract | None = None,
        latest: bool = False,
    ) -> None:
        catalog = sets.catalog
        if not catalog.runs and not catalog.studies and not catalog.imported:
            raise InputError(f"there is nothing to report. {[*catalog.disputed, *catalog.skipped][0]}")
        check_allowed(allow, (*catalog.runs, *catalog.imported))
        self.acceptance = accept(contract, catalog, latest, allow) if contract else None
        if self.acceptance and latest:
            sets = _without_superseded(sets, self.acceptance)
        self.sets, self.catalog, self.settings, self.tariff = sets, sets.catalog, sets.settings, tariff
        if tariff.ownership:
            tariff.ownership.check_names(self.settings)
        self.names = full_names(self.settings)
        self.colours = _colours(sets)
        self.works = self._works(Referee(self.settings, allow))
        self.comparisons: list[SetComparison] = []
        if sets.names:
            self.comparisons = against_the_first(sets.names, self.settings, allow)

        # A contract takes all runs for one machine's. Without one, each set is a machine, as it is now.
        peers = like_settings(self.acceptance.runs if self.acceptance else self._current_runs())
        self.fleets = fleets(peers, self.acceptance)
        self.suspects = suspects(peers, self.fleets)
        self.diagnoses = diagnose_acceptance(self.acceptance) if self.acceptance else diagnose(peers, self.fleets)
        self.over_time = series_over_time(self.catalog.runs)

    def _works(self, referee: Referee) -> list[WorkResults]:
        """Returns the works that were measured before those that were imported, and those with the most runs first."""
        works = []
        for work, unordered in by_work(self.settings).items():
            settings = ranked_first(unordered, unordered[0].leading[0])
            headlines = answers(settings, self.tariff, referee, self.colours)
            works.append(WorkResults(work, settings, headlines, scaling_series(settings, self.catalog.lost)))

        def order(results: WorkResults) -> tuple[bool, int]:
            return bool(results.work.imported_from), -sum(len(setting.runs) for setting in results.settings)

        return sorted(works, key=order)

    def _current_runs(self) -> list[StoredRun]:
        return runs_of([setting for setting in self.settings if not setting.replaced and not setting.imported_from])

    def name_of(self, setting: RunGroup) -> str:
        """Returns a setting's label, with its model where there are several."""
        return f"{setting.work.title}, {setting.label}" if len(self.works) > 1 else setting.label

    def colour_of(self, setting: RunGroup) -> str:
        """Returns its machine's colour, or grey if it spans several sets."""
        if len(self.colours) == 1:
            return COLOURS[0]
        return self.colours.get(setting.machine, MUTED)


def _without_superseded(sets: Sets, acceptance: Acceptance) -> Sets:
    """What the verdict sets aside is in no mean either."""
    old = {run.folder for run in acceptance.superseded}
    return replace(
        sets, catalog=replace(sets.catalog, runs=[run for run in sets.catalog.runs if run.folder not in old])
    )


def _colours(sets: Sets) -> dict[str, str]:
    """Gives each machine a colour, in the order of the sets."""
    place = {name: at for at, name in enumerate(sets.names)}
    settings = sorted(sets.settings, key=lambda setting: place.get(setting.set_name, 0))
    return dict(zip(machines_of(settings), itertools.cycle(COLOURS)))
