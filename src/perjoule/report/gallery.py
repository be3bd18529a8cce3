"""Which figures a report has. Their number is bounded, whatever that of the runs."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from perjoule.analysis.description import printable
from perjoule.analysis.repeats import Work
from perjoule.core.errors import InputError
from perjoule.report import buyer_charts, charts, watch_charts
from perjoule.report.answer import by_energy_basis, own_rankings, ranked
from perjoule.report.bills import by_billed_scope
from perjoule.report.canvas import COLOURS, Picture
from perjoule.report.content import Report, Section
from perjoule.report.power import read_trace

_MOST_WORKS = 6
_MOST_BASES = 3
_MOST_TRACES = 8
_MOST_STUDY_CHARTS = 30


@dataclass
class Gallery:
    colours: dict[str, str]  # by machine
    side_by_side: list[Picture] = field(default_factory=list)
    works: dict[Work, list[Picture]] = field(default_factory=dict)
    watch: dict[str, list[Picture]] = field(default_factory=dict)  # by anchor
    power: list[Picture] = field(default_factory=list)
    studies: list[list[Picture]] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)  # what is not drawn

    def by_file_name(self) -> Iterator[tuple[str, Picture]]:
        """`throughput`, then `throughput-2`."""
        seen: Counter[str] = Counter()
        groups = (*self.works.values(), self.side_by_side, *self.watch.values(), self.power, *self.studies)
        for picture in itertools.chain(*groups):
            name = re.sub(r"\W+", "_", picture.name)[:40] or "study"
            seen[name] += 1
            yield (f"{name}-{seen[name]}" if seen[name] > 1 else name), picture


def gallery_of(report: Report) -> Gallery:
    colours = dict(zip(report.machines, itertools.cycle(COLOURS)))
    gallery = Gallery(colours, watch=watch_charts.pictures(report.watch, colours))
    for section in report.sections[:_MOST_WORKS]:
        gallery.works[section.work] = _pictures(section, colours)
        if report.versus and len({setting.machine for setting in ranked(section.settings, section.work.rate)}) > 1:
            gallery.side_by_side.append(buyer_charts.throughput_per_device(section.settings, colours))
        owned = by_billed_scope(section.settings, report.tariff, "cost_to_own")[:_MOST_BASES]
        place = gallery.side_by_side if report.versus else gallery.works[section.work]
        place += [buyer_charts.cost_to_own(group, report.tariff, colours) for group in owned]
    if len(report.sections) > _MOST_WORKS:
        gallery.remarks.append(f"Only the {_MOST_WORKS} workloads, models and lengths with the most runs have figures.")
    _add_power(gallery, report)

    room = _MOST_STUDY_CHARTS
    for _, study in report.found.studies:
        pictures = [charts.study_chart(chart, study.kind, f"{study.title}.") for chart in study.charts]
        gallery.studies.append(pictures[: max(room, 0)])
        room -= len(pictures)
    if room < 0:
        gallery.remarks.append(f"Only the studies' first {_MOST_STUDY_CHARTS} figures are drawn.")
    return gallery


def _pictures(section: Section, colours: dict[str, str]) -> list[Picture]:
    groups = by_energy_basis(section.settings)[:_MOST_BASES]
    fronts = [ranked(group, section.work.efficiency) for group in groups]
    pictures = [
        charts.bars(section.settings, section.work.rate, colours),
        *(charts.bars(group, section.work.efficiency, colours) for group in groups),
        *(charts.bars(group, metric, colours) for metric, group in own_rankings(section.settings).items()),
        charts.scaling(section.scaling, colours) if section.scaling else None,
        *(charts.time_and_energy(front, colours) for front in fronts if len(front) > 1),
        *(charts.energy_by_phase(group, colours) for group in groups),
    ]
    return [picture for picture in pictures if picture]


def _add_power(gallery: Gallery, report: Report) -> None:
    """Settings with a device to check come first, and then each system's fastest."""
    outlying = {run.folder for suspect in report.suspects for run in suspect.setting.runs}
    metered = [setting for section in report.sections for setting in section.settings if setting.metered]
    metered = [setting for setting in metered if not setting.imported_from]
    seen: Counter[tuple[Work, str]] = Counter()
    place = {}
    for setting in metered:
        seen[setting.work, setting.machine] += 1
        place[setting] = (setting.runs[0].folder not in outlying, seen[setting.work, setting.machine])
    for setting in sorted(metered, key=place.__getitem__)[:_MOST_TRACES]:
        runs = sorted(setting.metered, key=lambda run: run.metrics[setting.work.rate.key])
        run = runs[len(runs) // 2]
        try:
            gallery.power.append(
                charts.power_over_time(setting, run, read_trace(run), gallery.colours[setting.machine])
            )
        except InputError as error:
            gallery.remarks.append(printable(error))
    if len(metered) > _MOST_TRACES:
        gallery.remarks.append(
            f"Power is drawn for {_MOST_TRACES} of {len(metered)} settings. For another, report on its folder alone."
        )
