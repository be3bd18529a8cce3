"""A classifier is evaluated after each epoch, and training stops at its target."""

from __future__ import annotations

import math
import time
from typing import Any

import numpy as np
import torch

from perjoule.core.ranks import Rank
from perjoule.core.task import Callback
from perjoule.recording.collectives import all_gather
from perjoule.train.training import Backend
from perjoule.workloads.capriccio.rows import Rows


class Evaluation(Callback):
    """`splits` are those that are held out."""

    def __init__(
        self, splits: dict[str, Rows], backend: Backend, rank: Rank, epoch_steps: int, target: float | None
    ) -> None:
        self._splits, self._backend, self._rank = splits, backend, rank
        self._epoch_steps, self._target = epoch_steps, target
        self.batches = math.ceil(len(splits.get("dev", ())) / rank.world / backend.prediction_rows)
        self.epochs: list[dict[str, Any]] = []
        self._pass_began: float | None = None

    @property
    def reached(self) -> bool | None:
        return self.epochs[-1]["accuracy"] >= self._target if self._target else None

    def _accuracy(self, split: str) -> float | None:
        """All ranks get as many batches, all full. Only the rows that are theirs count."""
        if split not in self._splits:
            return None
        held_out, backend, rank = self._splits[split], self._backend, self._rank
        order = np.argsort(held_out.lengths, kind="stable")  # rows of like length need little padding
        rows, right = backend.prediction_rows, torch.zeros((), dtype=torch.int64, device=backend.device)
        with backend.predicting() as predict:
            for start in range(0, len(order), rows * rank.world):
                numbers = order[start + rank.index : start + rows * rank.world : rank.world]
                right += predict(held_out.batch(np.resize(numbers, rows), 1))[: len(numbers)].sum()
        return sum(count for (count,) in all_gather([right.item()])) / len(held_out)

    def before_step(self) -> None:
        self._pass_began = self._pass_began or time.monotonic()

    def before_evaluation(self) -> None:
        self._trained_at = time.monotonic()

    def evaluate(self, steps: int) -> None:
        accuracy, trained_at = self._accuracy("dev"), self._trained_at
        seconds = {"train": trained_at - (self._pass_began or trained_at), "eval": time.monotonic() - trained_at}
        self.epochs.append({"epoch": steps / self._epoch_steps, "accuracy": accuracy, "seconds": seconds})
        self._pass_began = None

    def should_stop(self) -> bool:
        latest = self.epochs[-1]
        if self._rank.index == 0 and latest["accuracy"] is not None:
            print(f"epoch {latest['epoch']:.4g} accuracy: {latest['accuracy']:.4f}", flush=True)
        return bool(self.reached)

    def finish(self, record: dict[str, Any]) -> None:
        """A baseline is the accuracy of always giving that split's most common label."""
        record["course"] = {
            "epochs": self.epochs,
            "target_reached": self.reached,
            **{f"{name}_baseline": float(np.bincount(r.labels).max() / len(r)) for name, r in self._splits.items()},
            "test_accuracy": self._accuracy("test"),
        }
