"""The names of one recording's files, in CARAML's and in jpwr's scheme."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

_RANK_NAME = re.compile(r"(.+)\.(\d+)\.(?:energy\.csv|csv|journal\.jsonl|summary\.json)", re.IGNORECASE)
_JPWR_NAME = re.compile(
    r"(?:power|energy|energy_from_counter|journal|summary)\.(.+)\.(?:csv|h5|jsonl|json)", re.IGNORECASE
)


class EnergyFiles(NamedTuple):
    power: Path  # watts over time
    energy: Path  # watt-hours per channel
    journal: Path  # every reading and mark: all else can be recomputed from it
    summary: Path  # device ids, windows and grades
    rank: int | None = None
    suffix: str | None = None  # jpwr's scheme only

    @property
    def paths(self) -> tuple[Path, ...]:
        return self.power, self.energy, self.journal, self.summary


def rank_files(base: Path, rank: int) -> EnergyFiles:
    """Names a rank's files. `A100_power.csv` gives `A100_power.0.csv` and its companions."""
    stem = base.name[:-4] if base.name.lower().endswith(".csv") else base.name
    endings = ("csv", "energy.csv", "journal.jsonl", "summary.json")
    power, energy, journal, summary = (base.with_name(f"{stem}.{rank}.{ending}") for ending in endings)
    return EnergyFiles(power, energy, journal, summary, rank=rank)


def jpwr_files(folder: Path, suffix: str) -> EnergyFiles:
    kinds = (("power", "csv"), ("energy", "csv"), ("journal", "jsonl"), ("summary", "json"))
    power, energy, journal, summary = (folder / f"{kind}.{suffix}.{ending}" for kind, ending in kinds)
    return EnergyFiles(power, energy, journal, summary, suffix=suffix)


def files_of(path: Path) -> EnergyFiles | None:
    """Returns the recording that any one of its files belongs to, by name."""
    jpwr, ranked = _JPWR_NAME.fullmatch(path.name), _RANK_NAME.fullmatch(path.name)
    # ENERGY_PATH=power.csv gives names that fit both schemes.
    as_rank = ranked and rank_files(path.with_name(ranked[1] + ".csv"), int(ranked[2]))
    if as_rank and (not jpwr or as_rank.journal.exists() or as_rank.energy.exists()):
        return as_rank
    return jpwr_files(path.parent, jpwr[1]) if jpwr else None
