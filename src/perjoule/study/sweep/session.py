"""Running a sweep's trials on Ray, and resuming it."""

from __future__ import annotations

import datetime
import itertools
import os
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from perjoule.core.errors import InputError, RunFailure, is_disk_full
from perjoule.core.files import check_space
from perjoule.core.flags import to_argv
from perjoule.core.run_folder import FAILED, OK
from perjoule.core.study_record import Study
from perjoule.study.journal import Journal
from perjoule.study.sweep import remote, summary
from perjoule.study.sweep.cluster import connected
from perjoule.study.sweep.configs import CAPRICCIO
from perjoule.study.sweep.plan import Capacity, SweepTrial, on_share, share_of

_RETRIES_AFTER_A_LOST_WORKER = 2


class Resources(NamedTuple):
    ray_options: dict[str, Any]
    cpus_per_trial: int | None
    gpus_per_trial: float | None
    cool_down_s: float


class Sweep:
    def __init__(
        self, trials: Sequence[SweepTrial], folder: Path, resources: Resources, say: Callable[[str], None]
    ) -> None:
        self._trials, self._folder, self._resources, self._say = trials, folder.absolute(), resources, say
        self._keys = [trial.key((resources.cpus_per_trial, resources.gpus_per_trial)) for trial in trials]
        self._entries: dict[str, dict[str, Any]] = {}

    @property
    def succeeded(self) -> bool:
        return all(self._entries.get(key, {}).get("status") == OK for key in self._keys)

    def _log(self, line: str) -> None:
        self._say(line)
        with (self._folder / "sweep.log").open("a", encoding="utf-8") as stream:
            stream.write(f"{datetime.datetime.now():%F %T} {' '.join(line.splitlines())}\n")

    def _runs(self) -> list[summary.Row]:
        pairs = zip(self._trials, self._keys, strict=True)
        return [summary.run_row(trial, self._entries[key]) for trial, key in pairs if key in self._entries]

    def run(self) -> Study:
        """Run the trials that the journal lacks.

        Trials are known by their work, so a sweep can be resumed with more seeds, models or configs.
        """
        with Journal(self._folder, "sweep-journal", {}) as journal:
            stored = journal.read(lambda entry: (entry["key"], entry["status"], entry))
            self._entries = {key: entry for key, status, entry in stored if status == OK}
            todo = {key: t for key, t in zip(self._keys, self._trials, strict=True) if key not in self._entries}
            self._log(f"{len(self._trials)} trials, of which {len(todo)} are still to run")
            try:
                if todo:
                    with connected(self._resources.ray_options, self._folder / "ray.log") as capacity:
                        self._record(todo, self._run_on_ray(todo, capacity), journal)
            except RunFailure:
                check_space(self._folder)  # Ray's nodes log there
                raise
            finally:
                runs = self._runs()
                if runs:
                    study = summary.write_summary(self._folder, runs, len(self._trials))
            for row in summary.experiment_rows(runs):
                name = ", ".join(filter(None, (row["config"], row["model"])))
                self._log(f"{name}: n = {row['n']}: {summary.figures_line(row)}")
        return study

    def _record(self, todo: dict[str, SweepTrial], entries: Iterator[dict[str, Any]], journal: Journal) -> None:
        began = datetime.datetime.now()
        for done, entry in enumerate(entries, 1):
            journal.append(entry)
            self._entries[entry["key"]] = entry
            trial, now = todo[entry["key"]], datetime.datetime.now()
            figures = summary.figures_line(summary.run_row(trial, entry))
            what = figures if entry["status"] == OK else f"{entry['status']}: {entry['reason']}"
            line = f"[{done}/{len(todo)}] {trial.name}: {what}"
            if done < len(todo):
                line += f"; expected to finish at {began + (now - began) * len(todo) / done:%F %T}"
            self._log(line)

    def _run_on_ray(self, todo: dict[str, SweepTrial], capacity: Capacity) -> Iterator[dict[str, Any]]:
        import ray

        resources = self._resources
        asked = resources.cpus_per_trial, resources.gpus_per_trial
        shares = {key: share_of(trial.spec, capacity, *asked) for key, trial in todo.items()}
        specs = {key: on_share(trial.spec, shares[key]) for key, trial in todo.items()}
        task = ray.remote(max_retries=_RETRIES_AFTER_A_LOST_WORKER)(remote.attempt)

        def submit(key: str) -> Any:
            share = shares[key]
            variables = {"HOME": str(Path.home()), "OMP_NUM_THREADS": str(max(1, share.cpus // share.ranks))}
            variables.update(CAPRICCIO.environment(specs[key]))
            placed = task.options(num_cpus=share.cpus, num_gpus=share.gpus)
            return placed.remote(to_argv(specs[key]), str(self._folder / "trials" / key), share.ranks, variables)

        groups = itertools.groupby(todo, lambda key: resources.cool_down_s and todo[key].experiment)
        for number, (_, keys) in enumerate(groups):
            if number:
                self._log(f"cooling down for {resources.cool_down_s:g} s")
                time.sleep(resources.cool_down_s)
            pending = {submit(key): key for key in keys}
            while pending:
                (finished,), _ = ray.wait(list(pending))
                key = pending.pop(finished)
                try:
                    entry = ray.get(finished)
                except ray.exceptions.RayError as error:
                    if isinstance(cause := getattr(error, "cause", error), InputError) or is_disk_full(cause):
                        raise cause from None  # a full disk is no fault of the trial
                    detail = str(error).strip().splitlines()[-1]
                    entry = {"status": FAILED, "reason": f"Ray lost the trial: {detail}", "folder": ""}
                folder, share = os.path.join("trials", key, entry["folder"]), shares[key]
                alone_on = "gpu" if share.gpus >= 1 else None
                if share.whole_node or len(todo) == 1:
                    alone_on = "node"
                yield {**entry, "key": key, "folder": folder, "alone_on": alone_on}
