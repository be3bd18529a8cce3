"""Throughput per device, against the fewest devices that ran the same setting."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

from perjoule.analysis.repeats import RunGroup
from perjoule.analysis.roles import Role, could_be, traits_of
from perjoule.analysis.run import StoredRun
from perjoule.core.statistics import Estimate, interval_text, ratio
from perjoule.core.study_record import Cell, Table

STRONG, WEAK = "fixed global batch", "fixed batch per device"


class ScalingSeries(NamedTuple):
    kind: str
    settings: list[RunGroup]  # fewest devices first
    lost: int = 0  # failed runs that might have been the baseline, or a part of it

    @property
    def label(self) -> str:
        return self._named(self.settings[0].traits["system"])

    def label_at(self, devices: int) -> str:
        return self._named(f"{devices} x {self.settings[0].traits['system']}")

    def _named(self, hardware: str) -> str:
        shared = self.settings[0].details
        for setting in self.settings[1:]:
            shared = [part for part in shared if part in setting.details]
        return self.settings[0].named(", ".join([hardware, *shared, self.kind]))

    def percent(self, setting: RunGroup) -> Estimate:
        base, rate = self.settings[0], setting.work.rate
        if setting is base:
            return Estimate(100.0)
        growth = setting.traits["devices"] / base.traits["devices"]
        speedup = ratio(setting.values(rate), base.values(rate))
        if not (base.trust(rate).judged and setting.trust(rate).judged):
            speedup = Estimate(speedup.value)
        return speedup.scaled(100 / growth)

    def caveats(self, setting: RunGroup) -> list[str]:
        """Returns what speaks against a figure. An error in the baseline is in every figure of the series."""
        base, rate = self.settings[0], setting.work.rate
        caveats = []
        if self.lost:
            runs = "run" if self.lost == 1 else "runs"
            caveats.append(f"the baseline leaves out {self.lost} failed {runs} on as many devices or fewer")
        if not base.trust(rate).judged:
            caveats.append(f"the baseline cannot be judged: {base.trust(rate).reason}")
        if setting is not base and not setting.trust(rate).judged:
            caveats.append(f"it cannot be judged: {setting.trust(rate).reason}")
        return caveats


def _family(setting: RunGroup) -> frozenset[Any]:
    return frozenset([setting.machine, setting.work, *traits_of(setting.runs[0], Role.SIZE).items()])


def _held(kind: str, devices: int, global_batch: int) -> float:
    return global_batch if kind == STRONG else global_batch / devices


def scaling_series(settings: Sequence[RunGroup], failed: Sequence[StoredRun] = ()) -> list[ScalingSeries]:
    all_series = []
    settings = [setting for setting in settings if not setting.replaced]
    for kind in (STRONG, WEAK):
        groups: dict[Any, list[RunGroup]] = defaultdict(list)
        for setting in settings:
            batch = setting.traits.get("global_batch_size")
            if batch or kind == WEAK:  # without a batch, each rank does the same work at any size
                groups[_family(setting), _held(kind, setting.traits["devices"], batch or 0)].append(setting)
        for group in groups.values():
            group.sort(key=lambda setting: (setting.traits["devices"], setting.traits["nodes"] or 0))
            if group[0].traits["devices"] < group[-1].traits["devices"]:
                base = group[0].runs[0]
                smaller = (run for run in failed if run.traits["devices"] <= base.traits["devices"])
                all_series.append(ScalingSeries(kind, group, sum(could_be(run, base, Role.SIZE) for run in smaller)))
    return all_series


def mixture(batches: Collection[tuple[int, int]]) -> str | None:
    """A remark if no one series reaches all the sizes among these pairs of devices and global batch."""
    reached: dict[tuple[str, float], set[int]] = defaultdict(set)
    for devices, batch in batches:
        for kind in (STRONG, WEAK):
            reached[kind, _held(kind, devices, batch)].add(devices)
    if not batches or {devices for devices, _ in batches} in reached.values():
        return None
    shown = ", ".join(f"{batch} on {devices}" for devices, batch in sorted(batches)[:6])
    return (
        f"The sizes mix weak and strong scaling (global batch {shown} devices), so they are not one series. "
        "`-p scaling=weak` or `-p scaling=strong` makes them one."
    )


def mixtures(settings: Iterable[RunGroup]) -> list[str]:
    families: dict[Any, set[tuple[int, int]]] = defaultdict(set)
    for setting in settings:
        if (batch := setting.traits.get("global_batch_size")) and not setting.imported_from:
            families[_family(setting)].add((setting.traits["devices"], batch))
    return list(dict.fromkeys(filter(None, map(mixture, families.values()))))


def efficiency_table(all_series: Iterable[ScalingSeries]) -> Table:
    rows: list[list[Cell]] = []
    for series in all_series:
        for setting in series.settings[1:]:
            percent, against = series.percent(setting), f"{series.settings[0].hardware}, {series.kind}"
            interval = interval_text(percent, 1)
            rows.append([setting.label, against, f"{percent.value:.1f}", interval, "; ".join(series.caveats(setting))])
    return Table("Scaling efficiency", ["Setting", "Against", "% of linear", "95% interval", "Remarks"], rows)
