"""What the user asked of a live series, checked, and from that the command and the environment of each trial."""

from __future__ import annotations

import itertools
import shutil
import sys
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from perjoule.core.errors import InputError
from perjoule.core.locations import suite_root
from perjoule.data.examples import capriccio_dir, slice_files
from perjoule.policy.batch_size import BatchSizeSearch
from perjoule.policy.learning_rate import scaled_learning_rate
from perjoule.study.recur.loop import TrialRequest

MODEL, MAX_LENGTH = "bert-base-uncased", 128
_FOR_CAPRICCIO = ("data_dir", "model_name_or_path", "max_length")
_SIZE_WORDS = ("{bs}", "{batch_size}")
_CAPRICCIO_FLAGS = {
    "--slice_number": "{slice_number}",
    "--batch_size": "{batch_size}",
    "--learning_rate": "{learning_rate}",
    "--num_train_epochs": "{epochs}",
    "--seed": "{seed}",
    "--out": "{out}",
}


@dataclass(frozen=True)
class SeriesOptions:
    """The flags of `perjoule recur` that a resumed series must repeat. The journal stores them by these names."""

    b_0: int
    b_min: int
    b_max: int
    lr_0: float
    optimizer: str
    target_metric: float
    max_epochs: int
    seed: int
    policy: str
    eta_knob: float
    beta_knob: float
    window_size: int
    data_dir: Path | None
    model_name_or_path: str | None
    max_length: int | None
    command: list[str]  # the user's own, or further flags for Capriccio's trainer

    def search(self) -> BatchSizeSearch:
        if self.b_min > self.b_max:
            raise InputError(f"--b_min {self.b_min} is above --b_max {self.b_max}. Change one of them.")
        sizes = tuple(self.b_min << doublings for doublings in range((self.b_max // self.b_min).bit_length()))
        if self.b_0 not in sizes:
            listing = ", ".join(map(str, sizes))
            raise InputError(f"--b_0 {self.b_0} is not among the batch sizes. Give one of: {listing}.")
        return BatchSizeSearch(sizes, self.b_0, self.max_epochs, self.beta_knob, self.window_size, self.seed)

    @property
    def _is_own_command(self) -> bool:
        return bool(self.command) and not self.command[0].startswith("-")

    def resolved(self, recurrences: int) -> SeriesOptions:
        """Return the options checked, and with Capriccio's defaults filled in."""
        if self._is_own_command:
            for name in _FOR_CAPRICCIO:
                if getattr(self, name) is not None:
                    raise InputError(f"--{name} is for Capriccio, and your command would not get it. Put it after --.")
            _check_command(self.command)
            return self
        if self.optimizer != "adamw":
            raise InputError(f"Capriccio trains with adamw, not {self.optimizer}. Leave --optimizer out.")
        data_dir = (self.data_dir or capriccio_dir()).resolve()
        _check_capriccio(data_dir, self.command, recurrences)
        model, length = self.model_name_or_path or MODEL, self.max_length or MAX_LENGTH
        return replace(self, data_dir=data_dir, model_name_or_path=model, max_length=length)

    def stored(self) -> dict[str, Any]:
        """Return the options for the journal. JSON has no infinity, so beta is a text."""
        return {**asdict(self), "beta_knob": str(self.beta_knob), "data_dir": self.data_dir and str(self.data_dir)}

    def _template(self) -> list[str]:
        if self._is_own_command:
            return self.command
        flags = {**{f"--{name}": str(getattr(self, name)) for name in _FOR_CAPRICCIO}, **_CAPRICCIO_FLAGS}
        trainer = [sys.executable, str(suite_root() / "benchmarks/capriccio/train.py"), "--zeus"]
        return [*trainer, *itertools.chain.from_iterable(flags.items()), *self.command]

    def argv(self, request: TrialRequest, seed: int, out: Path) -> list[str]:
        """Return a trial's command. As in Zeus, only a whole word is replaced, so other braces need no escaping."""
        rate = scaled_learning_rate(self.optimizer, self.lr_0, self.b_0, request.size)
        values = {
            **dict.fromkeys(_SIZE_WORDS, request.size),
            **dict.fromkeys(("{lr}", "{learning_rate}"), rate),
            **dict.fromkeys(("{epoch}", "{epochs}"), self.max_epochs),
            "{seed}": seed,
            "{slice_number}": request.recurrence,
            "{target_metric}": self.target_metric,
            "{out}": out,
        }
        return [str(values.get(word, word)) for word in self._template()]

    def variables(self, request: TrialRequest, job_id: str, folder: Path) -> dict[str, str]:
        return {
            "ZEUS_LOG_DIR": str(folder),
            "ZEUS_JOB_ID": job_id,
            "ZEUS_COST_THRESH": str(request.threshold),
            "ZEUS_ETA_KNOB": str(self.eta_knob),
            "ZEUS_TARGET_METRIC": str(self.target_metric),
        }


def _check_command(argv: list[str]) -> None:
    if not set(argv) & set(_SIZE_WORDS):
        raise InputError("the command never gets the batch size. Put {batch_size} in it, as a word of its own.")
    if not shutil.which(argv[0]):
        raise InputError(f"cannot run {argv[0]}. Give a program on PATH or an executable file, such as python.")


def _check_capriccio(data_dir: Path, flags: list[str], recurrences: int) -> None:
    for flag in flags:
        if (name := "--" + flag[2:].split("=")[0].replace("-", "_")) in _CAPRICCIO_FLAGS:
            raise InputError(f"{name} is set for each trial by the series. Remove it from the flags after --.")
    for number in range(1, recurrences + 1):
        if not all(path.is_file() for path in slice_files(data_dir, number)):
            fewer = f"Give --num_recurrence {number - 1} or less."
            remedy = fewer if number > 1 else "Make the slices with `perjoule data capriccio`, or give --data_dir."
            raise InputError(f"{data_dir} has no Capriccio slice {number}. {remedy}")
