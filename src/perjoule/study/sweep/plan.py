"""Every combination as a checked trial, and what each takes of a node."""

from __future__ import annotations

import hashlib
import itertools
import json
import math
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import NamedTuple

from perjoule.core.errors import InputError
from perjoule.core.platforms import CPU, CUDA
from perjoule.data.examples import read_examples
from perjoule.data.models import layer_count, model_folder, width
from perjoule.energy.methods import checked
from perjoule.study.sweep.configs import CAPRICCIO, FineTuneSpec, read_config
from perjoule.study.sweep.folds import Fold, find_folds

MAX_TRIALS = 10_000
# Weights in the layers: a base model has 85 million, and a large one 302.
_GPUS_UP_TO = ((150e6, 0.5), (450e6, 1.0), (math.inf, 2.0))


class SweepTrial(NamedTuple):
    config: str
    model: str
    fold: Fold
    spec: FineTuneSpec

    @property
    def experiment(self) -> tuple[str, str]:
        return self.config, self.model

    @property
    def name(self) -> str:
        return ", ".join(filter(None, (*self.experiment, self.fold.name, f"seed {self.spec.seed}")))

    def key(self, asked_share: tuple[int | None, float | None]) -> str:
        """Return a name that is the same for the same work on the same cores and GPUs, wherever its data lies."""
        work = asdict(replace(self.spec, train_file=None, dev_file=None, test_file=None))
        chosen = {name: value for name, value in work.items() if value != getattr(CAPRICCIO.spec, name)}
        text = json.dumps([chosen, self.fold.digest, asked_share], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:12]


class Capacity(NamedTuple):
    """The most that one node has."""

    cpus: int
    gpus: int


class Share(NamedTuple):
    cpus: int
    gpus: float
    whole_node: bool

    @property
    def ranks(self) -> int:
        return max(1, int(self.gpus))


def plan(prefix: Path, configs: Sequence[Path], models: Sequence[str], seeds: Sequence[int]) -> list[SweepTrial]:
    """Return a trial for every combination. Where no models or seeds are given, each config's own hold."""
    for flag, values in (("--config", configs), ("--model", models), ("--seeds", seeds)):
        if len(set(values)) < len(values):
            raise InputError(f"{flag} has a value twice, which would count one trial as two. Give each once.")
    names = [path.stem for path in configs] if len({p.stem for p in configs}) == len(configs) else map(str, configs)
    specs = {name: read_config(path) for name, path in zip(names, configs, strict=True)} or {"": CAPRICCIO.spec()}
    folds = find_folds(prefix)
    count = len(specs) * len(folds) * (len(models) or 1) * (len(seeds) or 1)
    if count > MAX_TRIALS:
        raise InputError(f"these make {count} trials, and a sweep takes at most {MAX_TRIALS}. Split it.")
    for path in folds[0].files.values():  # a fault in a later fold fails only that fold's trials
        read_examples(path)
    trials = []
    for config, spec in specs.items():
        for model, fold, seed in itertools.product(models or [spec.model_name_or_path], folds, seeds or [spec.seed]):
            trials.append(SweepTrial(config, model, fold, _spec(spec, model, fold, seed)))
    return trials


def _spec(config: FineTuneSpec, model: str, fold: Fold, seed: int) -> FineTuneSpec:
    model_folder(model)  # fetched now, once, since the nodes may be offline
    spec = replace(
        config,
        model_name_or_path=str(Path(model).resolve()) if Path(model).is_dir() else model,
        seed=seed,
        energy_methods=tuple(checked(config.energy_methods)),
        **{f"{split}_file": str(path) for split, path in fold.files.items()},
    )
    CAPRICCIO.resolve(replace(spec, device=spec.platform.name), 1)
    return spec


def share_of(spec: FineTuneSpec, node: Capacity, cpus: int | None, gpus: float | None) -> Share:
    """Return what a trial takes of a node. `cpus` and `gpus` are what the user asked for each trial, if anything."""
    if gpus is None:
        weights = 12 * layer_count(spec.model_name_or_path) * width(spec.model_name_or_path) ** 2
        on_gpus = spec.platform.accelerator and not spec.platform.is_ipu
        gpus = min(node.gpus, next(share for most, share in _GPUS_UP_TO if weights <= most)) if on_gpus else 0
        gpus = max(gpus, 1) if spec.power_limit or (spec.device and on_gpus and not gpus) else gpus
    if spec.power_limit and gpus < 1:
        raise InputError("a trial with a power_limit needs a GPU of its own. Give --gpus-per-trial 1.")
    # Ray does not know IPUs, so such a trial takes its node.
    cpus = cpus or (node.cpus if spec.platform.is_ipu else max(1, int(gpus)))
    if gpus > node.gpus or cpus > node.cpus:
        raise InputError(
            f"a trial needs {cpus} cores and {gpus:g} GPUs, and Ray's nodes have at most {node.cpus} and {node.gpus}. "
            "Lower --cpus-per-trial or --gpus-per-trial, or correct the config's device."
        )
    return Share(cpus, gpus, cpus == node.cpus)


def on_share(spec: FineTuneSpec, share: Share) -> FineTuneSpec:
    """Fit a trial to its share. Several GPUs divide the batch, so that every model trains with the config's."""
    if spec.batch_size % share.ranks:
        raise InputError(
            f"{spec.model_name_or_path} gets {share.ranks} GPUs, which cannot divide a batch of {spec.batch_size}. "
            "Change batch_size or --gpus-per-trial."
        )
    device = spec.device or (CUDA if share.gpus else CPU).name
    return replace(spec, device=device, batch_size=spec.batch_size // share.ranks)
