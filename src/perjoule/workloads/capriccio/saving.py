"""--output_dir: the fine-tuned model, saved once everything has been measured."""

from __future__ import annotations

import os
import shutil
from pathlib import Path
from typing import Any

from perjoule.core.errors import InputError
from perjoule.core.task import Callback
from perjoule.workloads.capriccio.pretrained import save_tokenizer


def check_output_dir(folder: Path) -> None:
    """Refuse a folder that cannot take the model, before a training that would be for nothing."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"--output_dir {folder} is not empty, or is a file. Give a new folder.")
    existing = next(path for path in folder.absolute().parents if path.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK | os.X_OK):
        raise InputError(f"--output_dir {folder} cannot be made in {existing}. Give a folder that you may write to.")


class SaveModel(Callback):
    """For rank 0. `classes` has each label's number, and `source` is the model that the training started from."""

    def __init__(self, model: Any, classes: dict[str, int], source: str, folder: Path) -> None:
        self._model, self._classes, self._source, self._folder = model, classes, source, folder.resolve()

    def finish(self, record: dict[str, Any]) -> None:
        config = self._model.config
        config.label2id, config.id2label = dict(self._classes), {at: label for label, at in self._classes.items()}
        # Copies, since the optimiser may keep all weights in one buffer.
        weights = {name: tensor.detach().to("cpu", copy=True) for name, tensor in self._model.state_dict().items()}
        scratch = self._folder.with_name(f".{self._folder.name}.{os.getpid()}.part")
        try:
            self._model.save_pretrained(str(scratch), state_dict=weights)
            save_tokenizer(self._source, scratch)
            try:
                scratch.rename(self._folder)
            except OSError:  # another run has filled it meanwhile, as the jobs of a sweep do
                self._folder = scratch.rename(self._folder.with_name(f"{self._folder.name}-{os.getpid()}"))
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
        record.setdefault("notes", []).append(f"the model is saved in {self._folder}")
