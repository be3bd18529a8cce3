"""--zeus and --profile, as callbacks of the timed loop. Each follows the evaluation that it is given."""

from __future__ import annotations

from typing import Any, Protocol

from perjoule.core.task import Callback
from perjoule.recording.zeus.job import ZeusJob
from perjoule.recording.zeus.pass_log import PassLog


class Evaluated(Protocol):
    batches: int  # of one evaluation, on each rank
    epochs: list[dict[str, Any]]  # each with the `seconds` of its passes

    @property
    def reached(self) -> bool | None: ...


class ZeusCallback(Callback):
    def __init__(self, job: ZeusJob, evaluation: Evaluated, warmup_steps: int) -> None:
        self._job, self._evaluation, self._warmup_steps = job, evaluation, warmup_steps

    def attach_recorder(self, recorder: Any) -> None:
        self._job.start(recorder.collector)

    def before_step(self) -> None:
        self._job.before_iteration()

    def before_evaluation(self) -> None:
        self._job.begin_evaluation()

    def evaluate(self, steps: int) -> None:
        self._job.end_epoch(self._evaluation.batches)

    def should_stop(self) -> bool:
        return not self._job.should_continue(bool(self._evaluation.reached))

    def finish(self, record: dict[str, Any]) -> None:
        record["window"]["search_steps"] = max(0, self._job.searched_iterations - self._warmup_steps)
        if self._job.changed_limit:
            record["power_limit_w"] = None
        self._job.finish()

    def close(self) -> None:
        self._job.close()


class ProfileCallback(Callback):
    def __init__(self, log: PassLog, evaluation: Evaluated) -> None:
        self._log, self._epochs = log, evaluation.epochs

    def should_stop(self) -> bool:
        for split, seconds in self._epochs[-1]["seconds"].items():
            self._log.add(len(self._epochs), split, seconds)
        return False

    def close(self) -> None:
        self._log.close()
