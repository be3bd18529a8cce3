"""The parameters of a fine-tuning, and the data that they name."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

from perjoule.core.errors import InputError
from perjoule.core.parameters import MEANS, PATH, parameter
from perjoule.core.spec import Spec
from perjoule.data.examples import capriccio_dir, slice_files, slice_numbers


@dataclass(frozen=True)
class FineTuneSpec(Spec):
    """Fine-tuning a text classifier. Names and defaults are those of Zeus's Capriccio example."""

    groups = ("run", "training", "ipu")
    without = ("compile",)
    underscores = True

    workload: str = "capriccio"
    # A folder's place differs by machine. The run's title stands for the model.
    model_name_or_path: str = parameter(
        "bert-base-uncased", str, "a Hugging Face name, a folder, or random-bert-base", role=PATH, staged=True
    )
    data_dir: str | None = parameter(
        None, str, "Capriccio's folder; default: that of `perjoule data capriccio`", role=PATH, staged=True
    )
    slice_number: int | None = parameter(None, int, "which slice, from 1", least=1, most=10**4)
    synthetic_rows: int | None = parameter(
        None, int, "generate a slice of this many rows", least=20, most=10**7, staged=True
    )
    train_file: str | None = parameter(
        None, str, "JSON lines with `text` and `label`, in place of a slice", role=PATH, staged=True
    )
    dev_file: str | None = parameter(None, str, "evaluated after each epoch", role=PATH, staged=True)
    test_file: str | None = parameter(None, str, "evaluated once, at the end", role=PATH, staged=True)
    max_eval_samples: int | None = parameter(None, int, "evaluate on only so many rows, drawn at random", least=1)
    max_len: int | None = parameter(128, int, "longer texts are cut", least=3, alias="max_length")
    pad_to_max_length: bool = parameter(False, bool, "give every row that length, as IPUs always do")
    batch_size: int = parameter(32, int, "rows in a micro batch, on each device")
    epochs: int | None = parameter(3, int, "passes over the data, at most", alias="num_train_epochs")
    target_metric: float | None = parameter(None, float, "stop at this accuracy", above=0, most=1)
    learning_rate: float = 5e-5
    lr_schedule: str = "constant"
    lr_warmup: float = 0.0
    weight_decay: float = 0.0
    clip_grad: float = 0.0
    loss_scaling: float = 64.0
    zeus: bool = parameter(
        False, bool, "find the cheapest power limit while training; see the ZEUS_* variables", role=MEANS
    )
    profile: bool = parameter(False, bool, "write Zeus's power and time files, to ZEUS_LOG_PREFIX", role=MEANS)
    output_dir: str | None = parameter(None, str, "save the fine-tuned model in this new folder", role=PATH)


def with_data(spec: FineTuneSpec) -> FineTuneSpec:
    """Check that the specification names one source of data, and fill in Capriccio's folder."""
    if spec.train_file:
        if spec.data_dir or spec.slice_number or spec.synthetic_rows:
            raise InputError("--train_file stands in place of a slice. Drop it, or the slice's flags.")
        if not spec.dev_file and (spec.target_metric or spec.zeus):
            raise InputError("a target accuracy needs data to be measured on. Add --dev_file.")
        return spec
    if spec.dev_file or spec.test_file:
        raise InputError("--dev_file and --test_file go with --train_file. Add that.")
    if not spec.slice_number:
        raise InputError("no data is named. Give --slice_number N, with --data_dir DIR, or --train_file FILE.")
    if spec.synthetic_rows and spec.data_dir:
        raise InputError("--synthetic_rows conflicts with --data_dir. Drop one.")
    return spec if spec.synthetic_rows else replace(spec, data_dir=spec.data_dir or str(capriccio_dir()))


def split_files(spec: FineTuneSpec) -> dict[str, Path]:
    """Return the files of `train`, `dev` and `test`, as far as the run has them. Generated data has none."""
    if spec.synthetic_rows:
        return {}
    if spec.train_file:
        named = {"train": spec.train_file, "dev": spec.dev_file, "test": spec.test_file}
        files = {split: Path(name) for split, name in named.items() if name}
        for split, path in files.items():
            if not path.is_file():
                raise InputError(f"{path} is no file. Correct {split}_file.")
        return files
    folder, number = Path(spec.data_dir or ""), spec.slice_number or 0
    numbers = slice_numbers(folder)
    if not numbers:
        raise InputError(f"{folder} holds no Capriccio slices. Make them with `perjoule data capriccio --out DIR`.")
    if number not in numbers:
        raise InputError(f"{folder} has no slice {number}. Choose one from {numbers[0]} to {numbers[-1]}.")
    return dict(zip(("train", "dev"), slice_files(folder, number)))
