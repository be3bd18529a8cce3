"""`track` for Lightning's Trainer."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import inspect
import sys
from typing import Any, Mapping

from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils.data import DataLoader, default_collate

from perjoule.integrations.counting import Batching, shares_of, uncertain
from perjoule.integrations.model_identity import model_settings
from perjoule.integrations.updates import TrackedUpdates, harmless
from perjoule.tracking.progress import window_figures

# Lightning has two names, and a Trainer takes only callbacks of its own. The program has imported its choice.
_PACKAGES = [name for name in ("lightning.pytorch", "pytorch_lightning") if name in sys.modules]
if not _PACKAGES and not importlib.util.find_spec("lightning"):
    raise ImportError("this callback needs Lightning. Install it, as with: pip install 'perjoule[lightning]'")
_CALLBACKS: Any = [importlib.import_module(name).Callback for name in _PACKAGES or ["lightning.pytorch"]]
_BATCH_HOOKS = ("on_before_batch_transfer", "on_after_batch_transfer")


def _batching(loader: Any, module: Any) -> Batching:
    loaders = list(loader.values()) if isinstance(loader, Mapping) else loader
    if isinstance(loaders, (list, tuple)) and sum(isinstance(each, DataLoader) for each in loaders) > 1:
        return Batching(combined=True)
    sampler = getattr(loader, "batch_sampler", None)
    size = getattr(loader, "batch_size", None) or getattr(sampler, "batch_size", None)
    # A module's or a data module's own hooks may reshape what the collator made.
    hooks = []
    for owner in (module, module.trainer.datamodule):
        hooks += [getattr(owner, name, None) for name in _BATCH_HOOKS]
    reshaped = any(hook and not getattr(hook, "__qualname__", "").startswith("DataHooks.") for hook in hooks)
    stacked = getattr(loader, "collate_fn", None) is default_collate and not reshaped
    return Batching(size if isinstance(size, int) else None, stacked)


def _has_parameters(optimizer: Any) -> bool:
    """Lightning puts an empty optimiser in the place of none."""
    return any(group["params"] for group in optimizer.param_groups)


class EnergyCallback(TrackedUpdates, *_CALLBACKS):  # type: ignore[misc]
    """Measures `trainer.fit()`. By default each run gets a folder in `default_root_dir`/perjoule."""

    @harmless
    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        self._drop_run()
        sampling = trainer.distributed_sampler_kwargs or {}
        shares = shares_of(trainer.world_size / sampling.get("num_replicas", trainer.world_size))
        batching = _batching(trainer.train_dataloader, pl_module)
        settings = {"gradient_accumulation": trainer.accumulate_grad_batches, "precision": trainer.precision}
        settings.update(model_settings(pl_module))
        if batching.size:
            settings["batch_size"] = batching.size
        self._global_step, self._updates, self._stepped = trainer.global_step, 0, False
        self._batch: Any = None
        self._draws_batches = "dataloader_iter" in inspect.signature(pl_module.training_step).parameters
        self._begin(type(pl_module).__name__, trainer.default_root_dir, shares, batching, settings)
        assert self._undo
        if not pl_module.automatic_optimization:  # global_step counts only the steps of Lightning's own wrappers
            self._undo.callback(register_optimizer_step_post_hook(self._note_step).remove)
        # The hooks miss a checkpoint of weights alone, the end of any other, and the start of validation's workers.
        self._wrap(trainer, "save_checkpoint", self._outside_window)
        self._wrap(trainer.strategy, "remove_checkpoint", self._outside_window)
        self._wrap(trainer.fit_loop.epoch_loop.val_loop, "run", functools.partial(self._validate, trainer))

    def _validate(self, trainer: Any, method: Any) -> Any:
        assert self.run
        with self.run.paused():
            figures = method()
            trainer.strategy.barrier()  # or the others would wait for rank 0's plots inside their window
        return figures

    def _note_step(self, *_: Any) -> None:
        self._stepped = True

    @harmless
    def on_train_batch_start(self, trainer: Any, pl_module: Any, batch: Any, batch_idx: int) -> None:
        self._batch = dict(batch) if isinstance(batch, Mapping) else batch  # the step may take entries out of it
        if self._undo and self._draws_batches and not self._count:
            raise uncertain("training_step draws its own batches from dataloader_iter")

    @harmless
    def on_train_batch_end(self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        begun, self._batch = self._batch, None
        if not self._undo:
            return
        if batch is not None:  # Lightning skips the step, and the hook before this one, for a batch that is None
            self._add_work(batch if self._draws_batches else begun)
        self._add_loss(outputs.get("loss") if isinstance(outputs, Mapping) else None)
        # Without an optimiser, the module updates its parameters by hand.
        by_hand = not pl_module.automatic_optimization and not any(map(_has_parameters, trainer.optimizers))
        if self._stepped or by_hand or trainer.global_step != self._global_step:
            self._global_step, self._updates, self._stepped = trainer.global_step, self._updates + 1, False
            self._update()
            if trainer.log_every_n_steps and self._updates % trainer.log_every_n_steps == 0:
                self._log(trainer, self._progress.figures())  # on every rank, even if only one has a logger

    @harmless
    def on_train_end(self, trainer: Any, pl_module: Any) -> None:
        if not self._undo or not self.run:
            return
        if self._work is not None:  # it was stopped between two updates
            self._update()
        self._end()
        if trainer.is_global_zero:
            self._log(trainer, window_figures(self.run.result))

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        self._end(exception)

    def _log(self, trainer: Any, figures: dict[str, float]) -> None:
        if not figures or not trainer.is_global_zero:
            return
        for logger in trainer.loggers:
            logger.log_metrics(figures, step=max(0, trainer.global_step - 1))
