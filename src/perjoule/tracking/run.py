"""`track`: any loop as a run."""

from __future__ import annotations

import atexit
import contextlib
import math
import os
import re
import sys
import threading
from dataclasses import replace
from pathlib import Path
from typing import Any, Iterator, Mapping, Sequence

from perjoule.core.errors import InputError
from perjoule.core.files import read_record, write_record
from perjoule.core.log import log
from perjoule.core.run_folder import CANCELLED, FAILED, OK, RunFolder
from perjoule.core.secrets import without_secrets
from perjoule.energy.own_devices import running_rank
from perjoule.recording.provenance import script_provenance
from perjoule.recording.recorder import Recorder
from perjoule.tracking import folder as folders
from perjoule.tracking.announce import announce
from perjoule.tracking.endings import SignalWatch, ending_of
from perjoule.tracking.options import Options
from perjoule.tracking.phases import Phases
from perjoule.train.disturbances import when_continued
from perjoule.workloads import find, stored

_MOST_LOGGED = 100


def track(
    name: str,
    unit: str = "samples",
    warmup_steps: int = 5,
    out: str | os.PathLike[str] | None = None,
    *,
    settings: Mapping[str, Any] | None = None,
    methods: Sequence[str] = (),
    interval: int = 100,
    gpus: Sequence[int] | None = None,
    search_power_limit: str | None = None,
    eta: float = 0.5,
    max_slowdown: float | None = None,
    search_steps: tuple[int, int] = (10, 40),
) -> Run:
    """Measure the loop in a `with` block. Call `step` on what it gives after each step, with this rank's work.

    docs/reference/python.md describes the arguments.
    """
    search = (search_power_limit, eta, max_slowdown, search_steps)
    return Run(Options(name, unit, warmup_steps, out, settings or {}, methods, interval, gpus, *search))


class Run:
    """A wrong argument is refused when it is made. From then on, no fault of its own reaches the training."""

    def __init__(self, options: Options, parent: Path | None = None) -> None:
        """Without `out`, the run gets a numbered folder in `parent`."""
        self._options, self._pid = options, os.getpid()
        self._parent = parent or Path("perjoule_runs", re.sub(r"[^\w.+-]+", "_", options.name).strip("."))
        self.unit = options.unit  # a callback knows it only from the first batch
        self.recorder: Recorder | None = None
        self.fault: str | None = None
        self._phases: Phases | None = None  # while the run lasts
        self._began = self._ended = False
        self._on_ending = contextlib.ExitStack()
        self._result: dict[str, Any] | None = None

    def __enter__(self) -> Run:
        self.start()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.finish(error)

    @contextlib.contextmanager
    def guarded(self) -> Iterator[None]:
        """A fault inside fails the run, and not the training."""
        try:
            yield
        except Exception as error:
            self.note_fault(error)

    def note_fault(self, error: Exception) -> None:
        """Fails the run, which is said once."""
        if not self.fault:
            self.fault = f"the measurement broke off ({type(error).__name__}: {error})"
            log.error(f"{self.fault}. The training goes on.")

    def start(self) -> None:
        if self._began:
            raise InputError("this run has been started already. Call track again.")
        self._began, self._pid = True, os.getpid()
        with self.guarded():
            rank, out = running_rank().with_known_world(), self._options.out
            planned: Any = None
            if job := os.environ.get(folders.JOB_FOLDER):
                out, planned = job, stored(read_record(RunFolder(Path(job)).job, "job")["spec"])[1]
            folder = folders.take(Path(out).expanduser() if out else None, self._parent, rank)
            self._planned = planned and planned.recorded()
            recorder = Recorder(folder, rank, self._options.spec(self._planned))
            if rank.index == 0:
                recorder.provenance.update(script_provenance())
            self._watch = SignalWatch(lambda reason: self._end(CANCELLED, reason))
            self.recorder = recorder
            atexit.register(self._at_exit)
            self._on_ending.callback(self._watch.close)
            try:
                self._new_phases(recorder).start()
            except KeyboardInterrupt as error:  # no `with` block has begun, and a notebook lives on
                self.finish(error)
                raise

    def restart(self, options: Options) -> None:
        """Drops what was measured, and begins again in the same folder. A framework may retry a training."""
        recorder, phases = self.recorder, self._phases
        if not recorder or not phases:
            return
        self._options, self.fault = options, None
        with self.guarded():
            phases.restore_limit()
            recorder.record["notes"] = ["the training was begun again, and its earlier attempts are not in the figures"]
            recorder.record.pop("power_limit_search", None)
            recorder.record.pop("logged", None)
            recorder.spec = options.spec(self._planned)
            self._new_phases(recorder).start()

    def _new_phases(self, recorder: Recorder) -> Phases:
        phases = self._phases = Phases(self._options, recorder, self.guarded)
        self._on_ending.callback(phases.restore_limit)
        if threading.current_thread() is threading.main_thread():
            self._on_ending.enter_context(when_continued(phases.note_stop))
        return phases

    def step(self, work: Any = 1, loss: Any = None) -> None:
        """After each step. `work` is this rank's, as a number or a tensor. The last `loss` must be finite."""
        if self._phases:
            try:
                self._phases.step(work, loss)
            except Exception as error:
                self.note_fault(error)
        elif not self._began:
            raise InputError("the run has not begun. Use track in a `with` statement, and call step inside it.")

    def log(self, figures: Mapping[str, Any] | None = None, /, **named: Any) -> None:
        """Adds figures of your own, as `accuracy=0.91` or in a dictionary, in the `with` block or after it.

        The last value counts.
        """
        if not self._began:
            raise InputError("the run has not begun. Use track in a `with` statement, and call log inside it.")
        recorder = self.recorder
        if not recorder or os.getpid() != self._pid:
            return
        if isinstance(figures, Mapping):
            named = {**figures, **named}
        elif figures is not None:
            _warn_once(recorder, "a figure was not logged: it has no name. Write log(accuracy=0.91)")
        for name, value in named.items():
            try:
                self._keep(recorder.record.setdefault("logged", {}), str(name), value)
            except Exception as why:  # hours of training may lie behind this line
                _warn_once(recorder, f"the figure {name!s:.64} was not logged: {why}")
        if self._ended and "status" in recorder.record:
            with self.guarded():
                write_record(recorder.folder.rank(recorder.rank.index), "rank", without_secrets(recorder.record))
                self._result = folders.combine_again(recorder.folder, recorder.rank)

    def _keep(self, logged: dict[str, float | None], name: str, value: Any) -> None:
        if name not in logged:
            if len(logged) >= _MOST_LOGGED:
                raise InputError(f"a run takes at most {_MOST_LOGGED} figures")
            custom: Any = find("custom")
            custom.check_logged_name(name, self.unit)
        logged[name] = None  # an earlier value must not stand in for one that is no number
        if isinstance(value, (str, bytes)):
            raise InputError("it is text. Give a number")
        number = float(value.detach() if hasattr(value, "detach") else value)
        logged[name] = number if math.isfinite(number) and abs(number) < 1e30 else None

    def pause(self) -> None:
        """Until `resume`, neither time, energy nor steps count. Pauses may nest."""
        if self._phases and os.getpid() == self._pid:
            with self.guarded():
                self._phases.pause()

    def resume(self) -> None:
        if self._phases and os.getpid() == self._pid:
            with self.guarded():
                self._phases.resume()

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """For evaluation and checkpoints."""
        self.pause()
        try:
            yield
        finally:
            self.resume()

    def finish(self, error: BaseException | None = None) -> None:
        if self._phases:
            self._end(*((CANCELLED, self._watch.reason) if self._watch.reason else ending_of(error)))

    def _end(self, status: str, reason: str | None) -> None:
        recorder, phases = self.recorder, self._phases
        if not recorder or not phases or os.getpid() != self._pid:  # a forked child has no run
            return
        with self._watch.deferring(), self.guarded(), self._on_ending:
            self._phases, self._ended = None, True
            if status == OK and not self.fault:  # otherwise the device may never answer
                with self.guarded():
                    status, reason = phases.close()
            if status == OK and self.fault:
                status, reason = FAILED, self.fault
            with self.guarded():
                recorder.spec = replace(recorder.spec, unit=self.unit)
                recorder.save(status, reason)
                self._result = folders.combine_if_due(recorder.folder, recorder.rank, status == OK)
                if self._result:
                    announce(self._result, recorder.folder)
        if status != OK or recorder.rank.index or self._result:
            atexit.unregister(self._at_exit)

    def _at_exit(self) -> None:
        """A framework may never end the run. And rank 0 writes the result if another rank was killed."""
        if not self._ended:
            self.finish(getattr(sys, "last_value", None) or SystemExit("the program ended inside the run"))
        elif os.getpid() == self._pid:
            self._await_result()

    def _await_result(self) -> None:
        recorder, result = self.recorder, self._result
        saved = recorder and recorder.folder.rank(recorder.rank.index).exists()
        if recorder and saved and not (result and len(result["devices"]) == recorder.rank.world):
            with self.guarded():
                self._result, is_new = folders.final_result(recorder.folder, recorder.rank)
                if is_new:
                    announce(self._result, recorder.folder)
            atexit.unregister(self._at_exit)

    @property
    def folder(self) -> Path | None:
        return self.recorder.folder.path if self.recorder else None

    @property
    def result(self) -> dict[str, Any] | None:
        """result.json, once all ranks have ended. None if it could not be written."""
        if not self._began or self._phases:
            raise InputError("the run has not ended. Ask for its result after the `with` block.")
        self._await_result()
        return self._result

    @property
    def summary(self) -> dict[str, Any]:
        """The status, the metrics of all ranks together, and how far they can be trusted."""
        result = self.result
        if result is None:
            return {"status": FAILED, "reason": self.fault}
        known = "energy_wh" in result["metrics"]
        grades = {f"energy_{name}": result["energy"][name] if known else None for name in ("source", "quality")}
        grades["throughput_quality"] = (result["throughput"] or {}).get("quality")
        return {"status": result["status"], "reason": result["reason"], **result["metrics"], **grades}


def _warn_once(recorder: Recorder, note: str) -> None:
    notes = recorder.record["notes"]
    if note not in notes and len(notes) < _MOST_LOGGED:
        notes.append(note)
        log.warning(f"{note}.")
