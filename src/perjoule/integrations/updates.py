"""What both callbacks do: a run whose steps are the optimiser's updates, each of one or more batches."""

from __future__ import annotations

import contextlib
import functools
import numbers
import os
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, Callable, TypeVar, cast

from perjoule.core.errors import InputError, suggest
from perjoule.core.log import log
from perjoule.integrations.counting import (
    SAMPLES,
    TOKENS,
    Batching,
    check_masks,
    samples_in,
    tokens_in,
    uncertain,
    unit_of,
)
from perjoule.tracking.options import Options
from perjoule.tracking.progress import Progress
from perjoule.tracking.run import Run

_Hook = TypeVar("_Hook", bound=Callable[..., None])


def harmless(hook: _Hook) -> _Hook:
    """Make a fault in a callback's method fail the run, and never the user's training."""

    @functools.wraps(hook)
    def guarded(self: TrackedUpdates, *arguments: Any, **keywords: Any) -> None:
        try:
            hook(self, *arguments, **keywords)
        except Exception as error:
            if self.run:
                self.run.note_fault(error)
            else:
                log.error(f"nothing is measured ({type(error).__name__}: {error}). The training goes on.")

    return cast(_Hook, guarded)


class TrackedUpdates:
    """It takes the arguments of `track`. `count` gives a batch's work, where the usual ways to count do not fit."""

    def __init__(
        self,
        name: str | None = None,
        unit: str | None = None,
        warmup_steps: int = 5,
        out: str | os.PathLike[str] | None = None,
        *,
        count: Callable[[Any], Any] | None = None,
        pad_token_id: int | None = None,
        **options: Any,
    ) -> None:
        known = [field.name for field in fields(Options)]
        for wrong in options.keys() - known:
            raise InputError(f"the callback has no argument {wrong}. {suggest(wrong, known)}")
        if count and not unit:
            raise InputError("count needs the name of what it counts. Add unit, such as unit='tokens'.")
        if not count and unit not in (None, TOKENS, SAMPLES):
            raise InputError(f"the callback counts tokens or samples, and unit is {unit!r}. Add count, a function.")
        self._options = Options(name or "model", unit or SAMPLES, warmup_steps, out, **options)
        self._name, self._asked_unit, self._count, self._pad_token_id = name, unit, count, pad_token_id
        self.run: Run | None = None  # of the latest training
        self._undo: contextlib.ExitStack | None = None  # while it lasts: takes our wrappers and hooks off again

    def __getstate__(self) -> dict[str, Any]:
        """Frameworks copy their callbacks. A run belongs to the process that began it."""
        return {**vars(self), "run": None, "_progress": None, "_undo": None}

    @property
    def summary(self) -> dict[str, Any]:
        if not self.run:
            raise InputError("no training has run in this process. Ask after it, or read its result.json.")
        return self.run.summary

    def _begin(
        self,
        name: str,
        parent: str | os.PathLike[str],
        shares: dict[str, float],
        batching: Batching,
        settings: dict[str, Any],
        is_retry: bool = False,
    ) -> None:
        """Start a run. A retry takes the place of the attempt that is under way."""
        options = replace(self._options, name=self._name or name, settings={**settings, **self._options.settings})
        if is_retry and self.run and self._undo:
            self._undo.close()
            self.run.restart(options)
        else:
            self._drop_run()
            self.run = Run(options, Path(parent, "perjoule"))
            self.run.start()
            self._progress = Progress(self.run)
        if self._pad_token_id is not None:
            batching = batching._replace(pad_token_id=self._pad_token_id)
        self._unit, self._shares, self._batching = self._asked_unit, shares, batching
        self._most_rows, self._masks_checked = 0, False
        self._work: Any = None
        self._loss: Any = None
        self._undo = contextlib.ExitStack()

    def _drop_run(self) -> None:
        """Forget the last training's run, so that its figures never pass for those of the next."""
        self._end(RuntimeError("the training broke off, and was begun again"))
        self.run = None

    def _wrap(self, owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
        """For what no hook shows. Until the run ends, `wrapper` is called with the method and its arguments."""
        assert self._undo
        own = vars(owner).get(name)
        setattr(owner, name, functools.partial(wrapper, getattr(owner, name)))
        if own:
            self._undo.callback(setattr, owner, name, own)
        else:
            self._undo.callback(vars(owner).pop, name, None)

    def _outside_window(self, method: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        assert self.run
        with self.run.paused():
            return method(*arguments, **keywords)

    @harmless
    def _end(self, error: BaseException | None = None) -> None:
        undo, self._undo = self._undo, None
        if not self.run:
            return
        with self.run.guarded():
            if undo:
                undo.close()
            if undo and not error:
                self._check_rows()
        self.run.finish(error)

    def _check_rows(self) -> None:
        """Rows are samples only if some batch was full. Fewer may be joined samples, or an image's channels."""
        size = self._batching.size
        if size and not self._batching.stacked and 0 < self._most_rows < size:
            raise uncertain(f"the batches of {size} samples had at most {self._most_rows} rows")

    @harmless
    def _add_work(self, batch: Any) -> None:
        """Add a batch's work to that of the update."""
        assert self.run
        if not self._unit:
            self._unit = self.run.unit = unit_of(batch)
        if self._count:
            work = self._count(batch)
            if hasattr(work, "detach"):
                work = work.detach().sum(dtype=float)  # two masks would be or-ed
            elif not isinstance(work, numbers.Real):
                raise InputError(f"count returned a {type(work).__name__}. Have it return a number or a tensor")
        elif self._unit == TOKENS:
            work = tokens_in(batch, self._batching)
            if not self._masks_checked:
                check_masks(batch)
                self._masks_checked = True
        else:
            work = samples_in(batch, self._batching)
            self._most_rows = max(self._most_rows, work)
        self._work = work if self._work is None else self._work + work

    @harmless
    def _add_loss(self, loss: Any) -> None:
        """`loss` is a batch's share of its update's."""
        if hasattr(loss, "detach"):
            self._loss = loss.detach() if self._loss is None else self._loss + loss.detach()

    def _update(self) -> None:
        assert self.run
        work = 0 if self._work is None else self._work
        share = self._shares[TOKENS if self._unit == TOKENS else SAMPLES]
        if share != 1:
            work = (work.double() if hasattr(work, "double") else work) * share
        self.run.step(work, self._loss)
        self._work = self._loss = None
