"""Fine-tuning a text classifier, on Capriccio or on any labelled text."""

from __future__ import annotations

import functools
from dataclasses import replace
from pathlib import Path
from typing import Any

from perjoule.core.errors import InputError
from perjoule.core.metrics import HIGHER, LOSS, LOWER, Metric
from perjoule.core.platforms import Platform
from perjoule.core.task import Task
from perjoule.core.training import check_pipeline, place_layers, resolve_batch
from perjoule.core.workload import Measured, Staged, Workload
from perjoule.data.examples import capriccio_dir, read_examples, slice_numbers
from perjoule.data.models import hub_cache, layer_count, model_folder
from perjoule.workloads.capriccio.spec import FineTuneSpec, split_files, with_data

# All that it takes to reach an accuracy, once the model is loaded and compiled.
_TRAINING_PHASES = ("warmup", "steady", "eval")
_MATMUL_PROPORTION = 0.25
_GENERATED = "the text is generated, since Capriccio is not there: `perjoule data capriccio` makes it"


class Capriccio(Workload[FineTuneSpec]):
    title = "Capriccio"
    unit = "samples"
    spec = FineTuneSpec
    platforms = ("cpu", "cuda", "ipu")
    sizes = ("tiny",)
    compared = ("throughput", "efficiency", "time-to-target", "energy-to-target")
    metrics = (
        Metric("accuracy", "Accuracy", "Accuracy", better=HIGHER, headline=True),
        Metric("majority_baseline", "Majority baseline", "MajorityBaseline", headline=True),
        Metric("time_to_target_s", "Time to target (s)", "TimeToTarget(s)", "s", LOWER, headline=True),
        Metric("energy_to_target_wh", "Energy to target (Wh)", "EnergyToTarget(Wh)", "Wh", LOWER, True, True),
        Metric("target_reached", "Target reached", "TargetReached"),
        Metric("epochs", "Epochs", "Epochs"),
        Metric("best_accuracy", "Best accuracy", better=HIGHER),
        Metric("test_accuracy", "Test accuracy", better=HIGHER),
        Metric("training_s", "Training time (s)", unit="s"),
        Metric("training_energy_wh", "Training energy (Wh)", unit="Wh", needs_energy=True),
        Metric("train_rows", "Training rows", "TrainRows"),
        Metric("eval_subset_rows", "Rows evaluated, if not all", "EvalSubsetRows"),
        LOSS,
    )
    terminal = (
        ("Accuracy", "accuracy"),
        ("Majority", "majority_baseline"),
        ("Reached", "target_reached"),
        ("Epochs", "epochs"),
        ("s", "training_s"),
        ("Wh", "training_energy_wh"),
        ("Rows/s", "samples_per_second"),
    )

    def build(self, spec: FineTuneSpec) -> Task:
        from perjoule.workloads.capriccio.task import FineTuneTask

        return FineTuneTask(spec)

    def total_work(self, spec: FineTuneSpec, ranks: int) -> int:
        return spec.samples_per_step(ranks)

    def figures(self, spec: FineTuneSpec, measured: Measured) -> dict[str, Any]:
        """Return the accuracies, and what the training took.

        A run stops at its target. One that the time limit stopped short of it may yet have reached it.
        """
        record, evaluation = measured.record, measured.record["course"]
        accuracies = [epoch["accuracy"] for epoch in evaluation["epochs"] if epoch["accuracy"] is not None]
        reached = evaluation["target_reached"]
        if not reached and record["window"]["shortened_by_time_limit"]:
            reached = None
        seconds = sum(record["phases_s"][phase] for phase in _TRAINING_PHASES)
        watt_hours, rows = measured.watt_hours(_TRAINING_PHASES), record["provenance"]["data_rows"]
        is_subset = spec.max_eval_samples in (rows.get("dev", 0), rows.get("test", 0))
        return {
            "train_rows": rows["train"],
            "eval_subset_rows": spec.max_eval_samples if is_subset else None,
            "accuracy": accuracies[-1] if accuracies else None,
            "best_accuracy": max(accuracies, default=None),
            "majority_baseline": evaluation.get("dev_baseline"),
            "test_accuracy": evaluation["test_accuracy"],
            "epochs": evaluation["epochs"][-1]["epoch"],
            "target_reached": reached,
            "training_s": seconds,
            "training_energy_wh": watt_hours,
            "time_to_target_s": seconds if reached else None,
            "energy_to_target_wh": watt_hours if reached else None,
            "loss": record["losses"][-1],
        }

    def resolve(self, spec: FineTuneSpec, ranks: int) -> FineTuneSpec:
        spec = super().resolve(spec, ranks)
        if spec.zeus and (spec.profile or spec.power_limit):
            raise InputError(
                "--zeus chooses the power limit and does its own profiling. Give it without the other flag."
            )
        spec = resolve_batch(with_data(spec), ranks)
        if spec.platform.is_ipu:
            model = spec.model_name_or_path
            spec = place_layers(replace(spec, pad_to_max_length=True), model, layer_count(model), _MATMUL_PROPORTION)
            check_pipeline(spec, ranks)
        return spec

    def stage(self, spec: FineTuneSpec, datadir: Path | None, synthetic: bool, folder: Path) -> Staged:
        """Find and check the model and the data. `synthetic_rows` is kept only where the text must be generated."""
        local = Path(folder, Path(spec.model_name_or_path).expanduser())
        if spec.model_name_or_path and local.is_dir():
            spec = replace(spec, model_name_or_path=str(local.resolve()))
        if spec.train_file and (datadir or synthetic):
            raise InputError(f"train_file conflicts with {'datadir' if datadir else 'the tag synthetic'}. Drop one.")
        model_folder(spec.model_name_or_path)
        if spec.train_file:
            files = list(split_files(spec).values())
        elif datadir or (not synthetic and slice_numbers(capriccio_dir())):
            spec = replace(spec, data_dir=str(datadir or capriccio_dir()), synthetic_rows=None)
            files = [split_files(spec)["dev"]]  # the smaller file stands for both
        else:
            return Staged(spec, self.dataset(spec), () if synthetic else (_GENERATED,))
        for path in files:
            _check_examples(path)
        return Staged(spec, self.dataset(spec))

    def folders(self, spec: FineTuneSpec) -> list[Path]:
        folders = (spec.data_dir, hub_cache(spec.model_name_or_path) or model_folder(spec.model_name_or_path))
        saved = Path(spec.output_dir or "")  # a relative one is in the job's folder
        above = [next(path for path in saved.parents if path.exists())] if saved.is_absolute() else []
        data = {Path(name).parent for name in (spec.train_file, spec.dev_file, spec.test_file) if name}
        return [*(Path(folder) for folder in folders if folder), *sorted(data), *above]

    def environment(self, spec: FineTuneSpec) -> dict[str, str]:
        cache = hub_cache(spec.model_name_or_path)
        return {"HF_HUB_CACHE": str(cache), "HF_HUB_OFFLINE": "1"} if cache else {}

    def trial_settings(self, platform: Platform, tiny: bool) -> dict[str, Any]:
        model = "random-bert-tiny" if tiny else "random-bert-base"
        settings = {"model_name_or_path": model, "slice_number": 1, "max_eval_samples": 16}
        if platform.is_ipu:
            settings["batch_size"] = 2 if tiny else 4
        return settings

    def model(self, spec: FineTuneSpec) -> str:
        """Name the model. A folder's place differs by machine. A hub's `owner/name` does not."""
        name = spec.model_name_or_path
        return Path(name).name if name.startswith(("/", ".", "~")) else name

    def dataset(self, spec: FineTuneSpec) -> str:
        if spec.synthetic_rows:
            return "Synthetic"
        return Path(spec.train_file).name if spec.train_file else "Capriccio"

    def settings(self, spec: FineTuneSpec, ranks: int) -> dict[str, Any]:
        task = {"slice": spec.slice_number, "batch_size": spec.batch_size, "target": spec.target_metric}
        return {"model": spec.model_name_or_path, **task, **spec.batch_settings(ranks)}


@functools.lru_cache(maxsize=None)
def _check_examples(path: Path) -> None:
    read_examples(path)
