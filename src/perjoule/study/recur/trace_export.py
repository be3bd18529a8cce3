"""The journals of live series as Zeus's trace files, for the simulator."""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from perjoule.core.errors import InputError
from perjoule.core.files import write_text
from perjoule.core.log import log
from perjoule.core.tables import csv_text
from perjoule.policy.learning_rate import scaled_learning_rate
from perjoule.study.journal import JOURNAL_FILE, parse_journal
from perjoule.study.recur.live import CostBasis, SeriesEntry, metering_of
from perjoule.study.recur.loop import REACHED, CostRecord, SeriesTrial
from perjoule.study.recur.traces import OUR_POWER_COLUMNS, POWER_COLUMNS, TRAIN_COLUMNS, TRAIN_FILE, Epoch, power_file

# What makes two series the same job.
_JOB_SETTINGS = ("command", "data_dir", "model_name_or_path", "max_length", "optimizer", "target_metric", "max_epochs")


@dataclass(frozen=True)
class StoredSeries:
    folder: Path
    settings: dict[str, Any]
    trials: list[SeriesTrial]  # those with figures
    metering: CostBasis
    stalled: set[CostRecord]

    def rate(self, size: int) -> float:
        return scaled_learning_rate(self.settings["optimizer"], self.settings["lr_0"], self.settings["b_0"], size)

    def max_power_w(self) -> float:
        eta, (_, result) = self.settings["eta_knob"], self.trials[0]
        if self.metering.max_power_w:
            return self.metering.max_power_w
        assert result.cost and result.energy_j and result.time_s
        if eta == 1 or result.cost <= eta * result.energy_j:
            raise InputError(
                f"the trials in {self.folder} do not tell the device's power. Add max_power to train.json."
            )
        return float(f"{(result.cost - eta * result.energy_j) / ((1 - eta) * result.time_s):.6g}")


def _read_series(folder: Path) -> StoredSeries:
    path = folder / JOURNAL_FILE
    if not path.is_file():
        raise InputError(f"{folder} has no {JOURNAL_FILE}. Give --from the --out folder of `perjoule recur`.")
    settings, entries = parse_journal(path, path.read_bytes(), "recur-journal", SeriesEntry.from_dict)
    trials = [entry.trial for entry in entries if entry.trial.result.cost]
    if not trials:
        raise InputError(f"{folder} has no finished trial yet. Resume the series, or leave it out.")
    stalled = {entry.trial.result for entry in entries if entry.throughput.stalled}
    return StoredSeries(folder, settings, trials, metering_of(entries), stalled)


def _check_alike(first: StoredSeries, other: StoredSeries) -> None:
    differing = [name for name in _JOB_SETTINGS if first.settings.get(name) != other.settings.get(name)]
    if abs(other.rate(1) / first.rate(1) - 1) > 0.01:
        differing.append("the learning rate of a batch size")
    if not first.metering.agrees_with(other.metering) or abs(other.max_power_w() / first.max_power_w() - 1) > 0.01:
        differing.append("their device or energy source")
    if differing:
        raise InputError(f"{first.folder} and {other.folder} differ in {differing[0]}. Export them apart.")


def _profile(folder: Path, size: int) -> dict[float, tuple[float, float]]:
    """Return watts and batches a second by limit, as far as the trainer has profiled them."""
    try:
        stored = json.loads((folder / f"bs{size}.power.json").read_bytes())
        profile = {}
        for key, watts in stored["train_power"].items():
            limit_w, pair = int(key) / 1000, (watts, stored["train_throughput"][key])
            if all(value and value > 0 for value in pair):
                profile[limit_w] = pair
        return profile
    except FileNotFoundError:
        return {}
    except (ValueError, KeyError, TypeError, AttributeError):
        raise InputError(f"{folder}/bs{size}.power.json is damaged. Restore it, or remove it.") from None


def _mean_epoch(results: Iterable[CostRecord]) -> Epoch:
    energy_j, time_s, epochs = map(sum, zip(*((r.energy_j, r.time_s, r.epochs) for r in results), strict=True))
    return Epoch(energy_j / time_s, time_s / epochs)


def _epochs_by_limit(series: Sequence[StoredSeries], size: int) -> dict[float | None, Epoch]:
    """Return an epoch at each limit.

    A limit that trials ran at has their mean epoch. Another has that, scaled by what profiling found.
    """
    ran: dict[float | None, list[CostRecord]] = {}
    scaled: dict[float | None, list[Epoch]] = {}
    for one in series:
        results = [result for request, result in one.trials if request.size == size]
        profile = _profile(one.folder, size)
        steady = results[1:] if len(profile) > 1 and len(results) > 1 else results  # the first one profiled
        if any(result in one.stalled for result in results):
            unharmed = [result for result in steady if result not in one.stalled]
            what = "its time and power are left out" if unharmed else "no other can stand in, so its figures are kept"
            log.warning(f"a trial of batch size {size} in {one.folder} stalled: {what}.")
            steady = unharmed or steady
        for result in steady:
            ran.setdefault(result.limit_w, []).append(result)
        if steady and (limit_w := steady[-1].limit_w) in profile:
            epoch, (watts, speed) = _mean_epoch(r for r in steady if r.limit_w == limit_w), profile[limit_w]
            for limit, (other_watts, other_speed) in profile.items():
                other = Epoch(epoch.power_w * other_watts / watts, epoch.time_s * speed / other_speed)
                scaled.setdefault(limit, []).append(other)
    epochs = {limit: Epoch(*map(fmean, zip(*estimates, strict=True))) for limit, estimates in scaled.items()}
    epochs.update({limit: _mean_epoch(results) for limit, results in ran.items()})
    return epochs if len(epochs) == 1 else {limit: epochs[limit] for limit in sorted(filter(None, epochs))}


def export_trace(folders: list[Path], out: Path, gpu: str, dataset: str | None, model: str | None) -> tuple[int, int]:
    """Write the trace files, and return how many runs went in and how many were left out.

    A trial that was stopped early has no known length.
    """
    if not re.fullmatch(r"[\w.+-]{1,100}", gpu):
        raise InputError(f"--gpu {gpu!r} becomes part of a file name. Use letters, digits, dots and hyphens.")
    distinct = {folder.resolve(): folder for folder in folders}
    series = [_read_series(folder) for folder in distinct.values()]
    for other in series[1:]:
        _check_alike(series[0], other)
    settings, max_power_w, source = series[0].settings, series[0].max_power_w(), series[0].metering.energy_source
    trained = settings.get("model_name_or_path")
    dataset = dataset or ("capriccio" if trained else "custom")
    names = [name.lower() for name in (dataset, model or Path(trained or "custom").name)]

    runs: dict[int, list[CostRecord]] = {}
    trials = sorted(itertools.chain.from_iterable(one.trials for one in series), key=lambda trial: trial.request.size)
    for request, result in trials:
        if result.status == REACHED or result.epochs >= settings["max_epochs"]:
            runs.setdefault(request.size, []).append(result)
    train: list[Sequence[object]] = [(*TRAIN_COLUMNS[:4], "learning_rate", "run", *TRAIN_COLUMNS[4:])]
    power: list[Sequence[object]] = [(*POWER_COLUMNS, *OUR_POWER_COLUMNS)]
    for size, results in runs.items():
        job = (*names, size, settings["optimizer"])
        for run, result in enumerate(results, 1):
            epochs = result.epochs if result.status == REACHED else None
            train.append((*job, f"{series[0].rate(size):.6g}", run, settings["target_metric"], epochs))
        for limit, epoch in _epochs_by_limit(series, size).items():
            figures = (limit and f"{limit:g}", f"{epoch.time_s:.8g}", f"{epoch.power_w:.8g}", f"{max_power_w:.8g}")
            power.append((*job, *figures, source))

    files = {out / power_file(gpu): csv_text(power), out / TRAIN_FILE: csv_text(train)}
    for path in files:
        if path.exists():
            raise InputError(f"{path} exists already. Remove it, or choose another --out.")
    out.mkdir(parents=True, exist_ok=True)
    for path, text in files.items():
        write_text(path, text)
    return len(train) - 1, len(trials) - len(train) + 1
