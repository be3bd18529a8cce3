"""`track` for transformers' Trainer."""

from __future__ import annotations

import functools
import inspect
from pathlib import Path
from typing import Any

from transformers import Trainer, TrainerCallback

from perjoule.core.log import log
from perjoule.integrations.counting import shares_of
from perjoule.integrations.updates import TrackedUpdates
from perjoule.tracking.progress import window_figures


def _calling_trainer() -> Any:
    """A callback is shown no batch and no exception, and sees the logs only after TensorBoard has. Its Trainer is."""
    frame = inspect.currentframe()
    while frame and not isinstance(frame.f_locals.get("self"), Trainer):
        frame = frame.f_back
    return frame and frame.f_locals["self"]


def _name(model: Any) -> str:
    """A folder's place differs by machine. A hub's `owner/name` does not."""
    name = str(getattr(getattr(model, "config", None), "name_or_path", "") or type(model).__name__)
    return Path(name).resolve().name if name.startswith(("/", ".")) else name


def _precision(args: Any, model: Any) -> str:
    own = str(getattr(model, "dtype", "default")).replace("torch.", "")
    return "bf16" if args.bf16 else "fp16" if args.fp16 else own


class EnergyCallback(TrackedUpdates, TrainerCallback):
    """Measures `trainer.train()`. By default each run gets a folder in `output_dir`/perjoule."""

    def on_init_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        trainer = _calling_trainer()
        if trainer and "train" not in vars(trainer):
            trainer.train = functools.partial(self._train, trainer)

    def _train(self, trainer: Any, *arguments: Any, **keywords: Any) -> Any:
        try:
            return type(trainer).train(trainer, *arguments, **keywords)
        except BaseException as error:
            self._end(error)
            raise

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        trainer = _calling_trainer()
        if not trainer:
            log.warning("EnergyCallback was not called by a Trainer, and measures nothing. Use perjoule.track.")
            return
        model, tokenizer = trainer.model, kwargs.get("processing_class") or kwargs.get("tokenizer")
        padding = getattr(tokenizer, "pad_token_id", None)
        self._padding = None if padding == getattr(tokenizer, "eos_token_id", None) else padding
        layout = getattr(args, "parallelism_config", None)
        on_one_batch = getattr(layout, "non_data_parallel_size", None) or getattr(model, "tp_size", None) or 1
        self._begin(
            _name(model),
            args.output_dir or ".",
            shares_of(on_one_batch, getattr(layout, "sp_size", None) or 1),
            batch_size=state.train_batch_size or args.train_batch_size,
            gradient_accumulation=args.gradient_accumulation_steps,
            precision=_precision(args, model),
        )
        self._figures: dict[str, float] = {}
        self._wrap(trainer, "training_step", self._training_step)
        self._wrap(trainer, "evaluate", self._outside_window)
        self._wrap(trainer, "log", functools.partial(self._log, trainer))
        self._wrap(trainer, "_maybe_log_save_evaluate", functools.partial(self._maybe_log_save_evaluate, trainer))

    def _training_step(self, original: Any, model: Any, inputs: Any, *arguments: Any, **keywords: Any) -> Any:
        batch = dict(inputs) if hasattr(inputs, "keys") else inputs  # a loss may take entries out of it
        try:
            loss = original(model, inputs, *arguments, **keywords)
        except BaseException as error:  # the Trainer may try again with a smaller batch
            self._end(error)
            raise
        self._add(batch, loss, self._padding)
        return loss

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if self._wrapped and self.run:
            self._update()
            if control.should_training_stop:
                self.run.pause()
            if control.should_log:
                self._figures = self._progress.figures()

    def on_epoch_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if self._wrapped and control.should_log:
            self._figures = self._progress.figures()

    def _maybe_log_save_evaluate(self, trainer: Any, original: Any, *arguments: Any, **keywords: Any) -> None:
        if not (trainer.control.should_evaluate or trainer.control.should_save):
            original(*arguments, **keywords)
            return
        assert self.run
        with self.run.paused():
            original(*arguments, **keywords)
            trainer.accelerator.wait_for_everyone()  # or the others would wait for rank 0's files inside their window
            if trainer.control.should_training_stop:
                self.run.pause()

    def _log(self, trainer: Any, original: Any, logs: dict[str, Any], *arguments: Any, **keywords: Any) -> Any:
        assert self.run
        if "loss" in logs:
            logs = {**logs, **self._figures}
        elif "train_runtime" in logs:  # the last that the loggers are sent, and what train() returns
            self._end()
            logs.update(window_figures(self.run.result) if trainer.is_world_process_zero() else {})
        return original(logs, *arguments, **keywords)

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._end()
