"""A series of recurrences: live, from its journal to its study, or replayed from a trace."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from perjoule.core.errors import InputError, RunFailure
from perjoule.core.study_record import JOURNAL_FILE, STUDY_FILE, Study
from perjoule.policy.batch_size import BatchSizeSearch
from perjoule.study.journal import Journal, check_folder
from perjoule.study.recur import trace_choice
from perjoule.study.recur.live import LiveTrials
from perjoule.study.recur.loop import POLICIES, recur, why_it_ended
from perjoule.study.recur.options import SeriesOptions
from perjoule.study.recur.simulator import TracedJob, simulate
from perjoule.study.recur.summary import Simulation, live_study
from perjoule.study.recur.traces import read_trace


def run_series(
    options: SeriesOptions, out: Path, planned: int, say: Callable[[str], None]
) -> tuple[Study | None, str | None]:
    """Returns the study, if any trial ran, and why the series ended early, if it did."""
    search, options = options.search(), options.resolved(planned)
    check_folder(out, "rec*+try*")
    policy = POLICIES[options.policy](search)
    with Journal(out, "recur-journal", options.stored()) as journal:
        live = LiveTrials(options, journal, say)
        if resumed := len(live.earlier):
            say(f"Resuming the series in {out} after trial {resumed}.")

        def summary() -> Study:
            return live_study(live.done, planned, options.policy, search.first, policy.favourite())

        try:
            for _ in recur(policy, search, live, planned):
                if len(live.done) >= resumed:
                    summary().write(out)
            failure = why_it_ended([entry.trial for entry in live.done], planned)
        except RunFailure as error:
            failure = str(error)
        finally:
            if not live.earlier and not live.done:
                journal.path.write_bytes(b"")  # so that a corrected command is not held to these settings
    return summary() if live.done else None, failure


@dataclass(frozen=True)
class SimulationOptions:
    """The flags of `perjoule simulate`. What is None is chosen from the trace."""

    trace_dir: Path | None
    gpu: str | None
    dataset: str | None
    model: str | None
    optimizer: str | None
    target_metric: float | None
    max_epochs: int
    b_0: int | None
    seed: int
    num_recurrence: int | None
    policy: str
    eta_knob: float
    beta_knob: float
    window_size: int


def simulate_series(options: SimulationOptions, out: Path | None) -> tuple[Simulation, dict[str, Any]]:
    """Replay a series, and write its study to `out`. Returns the simulation, and the settings that it took."""
    if out and any((out / name).exists() for name in (STUDY_FILE, JOURNAL_FILE)):
        raise InputError(f"{out} holds a study already. Give --out a new folder.")
    folder = options.trace_dir or trace_choice.fallback_folder()
    gpu = trace_choice.choose_gpu(folder, options.gpu)
    trace = read_trace(folder, gpu)
    workload = trace_choice.choose_workload(folder, trace, (options.dataset, options.model, options.optimizer))
    target = trace_choice.choose_target(trace, workload, options.target_metric)
    runs, profiles = trace.runs[workload][target], trace.profiles[workload]
    job = TracedJob(runs, profiles, trace.max_power_w, options.max_epochs, options.eta_knob)
    first = trace_choice.choose_first_size(job, options.b_0)

    search = BatchSizeSearch(tuple(runs), first, job.max_epochs, options.beta_knob, options.window_size, options.seed)
    policy, planned = POLICIES[options.policy](search), options.num_recurrence or job.default_recurrences()
    trials = simulate(job, policy, search, planned)
    about = f"{' '.join(workload)} to {target:g} on {gpu}, from {folder}"
    provenance = (about, trace.energy_source, trace.left_out(workload))
    simulation = Simulation(job, trials, planned, options.policy, first, policy.favourite(), *provenance)
    if out:
        out.mkdir(parents=True, exist_ok=True)
        simulation.study().write(out)
    settings = {**workload._asdict(), "gpu": gpu, "target_metric": target, "eta_knob": job.eta, "seed": search.seed}
    return simulation, settings
