"""`track` for transformers' Trainer."""

from __future__ import annotations

import functools
import inspect
from pathlib import Path
from typing import Any, Mapping

from transformers import Trainer, TrainerCallback

from perjoule.core.log import log
from perjoule.integrations.counting import Batching, shares_of, uncertain
from perjoule.integrations.model_identity import model_settings
from perjoule.integrations.updates import TrackedUpdates, harmless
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
    if args.bf16 or args.fp16:
        return "bf16" if args.bf16 else "fp16"
    return str(getattr(model, "dtype", "default")).replace("torch.", "")


def _parallel_size(trainer: Any, kind: str) -> int:
    """The ranks of tensor (`tp`), context (`cp`) or sequence (`sp`) parallelism, however they were asked for."""
    own = getattr(trainer, f"get_{kind}_size", lambda: 1)()  # older releases lack it, or do not ask accelerate
    launched = getattr(getattr(trainer.accelerator, "parallelism_config", None), f"{kind}_size", 1)
    return max(own or 1, launched or 1)


def _batching(trainer: Any, size: int, tokenizer: Any) -> Batching:
    padding = getattr(tokenizer, "pad_token_id", None)
    if padding == getattr(tokenizer, "eos_token_id", None):
        padding = None
    if trainer.accelerator.split_batches:
        size //= trainer.accelerator.num_processes
    return Batching(size, pad_token_id=padding)


class EnergyCallback(TrackedUpdates, TrainerCallback):
    """Measures `trainer.train()`. By default each run gets a folder in `output_dir`/perjoule."""

    @harmless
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

    @harmless
    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        trainer = _calling_trainer()
        size = getattr(trainer, "_train_batch_size", args.train_batch_size)  # the state's may be a checkpoint's
        is_retry = bool(self._undo and args.auto_find_batch_size and size < self._batch_size)
        if not is_retry:
            self._drop_run()
        if not trainer:
            log.warning("EnergyCallback was not called by a Trainer, and measures nothing. Use perjoule.track.")
            return
        model, tokenizer = trainer.model, kwargs.get("processing_class") or kwargs.get("tokenizer")
        tensor, context, sequence = (_parallel_size(trainer, kind) for kind in ("tp", "cp", "sp"))
        settings = {
            "batch_size": size,
            "gradient_accumulation": args.gradient_accumulation_steps,
            "precision": _precision(args, model),
            **model_settings(model),
        }
        self._batch_size: int = size
        self._may_retry, self._cuts_batches = args.auto_find_batch_size, context > 1
        self._preparations: int | None = None  # of a batch, in the training step that is under way
        self._figures: dict[str, float] = {}
        shares, batching = shares_of(tensor * context * sequence, sequence), _batching(trainer, size, tokenizer)
        self._begin(_name(model), args.output_dir or ".", shares, batching, settings, is_retry)
        self._wrap(trainer, "training_step", self._training_step)
        self._wrap(trainer, "_prepare_inputs", self._prepare_inputs)
        self._wrap(trainer, "evaluate", self._outside_window)
        self._wrap(trainer, "log", functools.partial(self._log, trainer))
        self._wrap(trainer, "_maybe_log_save_evaluate", functools.partial(self._maybe_log_save_evaluate, trainer))

    def _training_step(self, original: Any, model: Any, inputs: Any, *arguments: Any, **keywords: Any) -> Any:
        loaded = dict(inputs) if isinstance(inputs, Mapping) else inputs  # a loss may take entries out of it
        if self._cuts_batches:  # context parallelism is about to cut these very tensors into slices
            self._add_work(loaded)
        else:
            self._preparations = 0
        try:
            loss = original(model, inputs, *arguments, **keywords)
        except BaseException as error:
            if not self._may_retry:  # else the next beginning, or the end of train(), shows what became of it
                self._end(error)
            raise
        finally:
            preparations, self._preparations = self._preparations, None
        if preparations == 0:  # a subclass's own step gave the model the loader's batch
            self._add_work(loaded)
        self._add_loss(loss)
        return loss

    def _prepare_inputs(self, original: Any, *arguments: Any, **keywords: Any) -> Any:
        """What this returns goes to the model. GRPO's trainer generates it here, from the loader's prompts."""
        batch = original(*arguments, **keywords)
        if self._preparations is not None:
            self._count_prepared(batch)
        return batch

    @harmless
    def _count_prepared(self, batch: Any) -> None:
        self._preparations = (self._preparations or 0) + 1
        if self._preparations > 1 and not self._count:
            raise uncertain("a training step prepares several batches, which may be one batch again")
        self._add_work(batch)

    @harmless
    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if self._undo and self.run:
            self._update()
            if control.should_training_stop:
                self.run.pause()
            if control.should_log:
                self._figures = self._progress.figures()

    @harmless
    def on_epoch_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if self._undo and control.should_log:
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
            if trainer.is_world_process_zero():
                with self.run.guarded():
                    logs.update(window_figures(self.run.result))
        return original(logs, *arguments, **keywords)

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._end()
