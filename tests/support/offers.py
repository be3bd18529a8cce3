"""Made-up offers for a tender: folders as `perjoule run SUITE` leaves them, with chosen figures."""

import functools
import random
import shutil
from pathlib import Path

from perjoule.analysis.suite import SPEED, SuiteEntry, SuiteFile
from perjoule.analysis.tender import ranking_of
from perjoule.core.code import code_digest, defaults_digest
from perjoule.core.files import write_record
from perjoule.core.locations import suite_root
from perjoule.core.run_folder import RunFolder
from perjoule.results.combine import combine_run
from support.commands import read_json
from support.made_runs import STEPS, edit, make_run

SUITE = """\
name: gpu-partition
benchmarks:
  - name: large
    run: gpt2
    tags: [800M, synthetic]
    devices: 4
    parameters: {global_batch_size: 64, sequence_length: 2048, precision: bf16, repeats: 3}
    may_change: [batch_size]
    weight: 3
  - name: long
    run: gpt2
    tags: [117M, synthetic]
    devices: 2
    parameters: {global_batch_size: 32, sequence_length: 1024, precision: bf16, repeats: 3}
    weight: 2
  - name: small
    run: gpt2
    tags: [117M, synthetic]
    devices: 1
    parameters: {global_batch_size: 32, sequence_length: 256, precision: bf16, repeats: 3}
"""
WEIGHTS = {"large": 3, "long": 2, "small": 1}
WORK = {
    "large": {"model": "800M", "ranks": 4, "global_batch_size": 64, "max_len": 2048},
    "long": {"model": "117M", "ranks": 2, "global_batch_size": 32, "max_len": 1024},
    "small": {"model": "117M", "ranks": 1, "global_batch_size": 32, "max_len": 256},
}
NOISE = (1, 1.004, 0.997)
# North is the fastest, south the cheapest and the most frugal, and west is best at one benchmark.
THREE = {
    "north": {"seconds": (20.0, 12.0, 10.0), "watts": 660.0, "system": "H200"},
    "south": {"seconds": (21.6, 13.4, 10.3), "watts": 520.0, "system": "H100"},
    "west": {"seconds": (25.5, 14.0, 8.6), "watts": 560.0, "system": "GH200"},
}
PRICES = {"north": 300_000, "south": 250_000, "west": 240_000}
COST_FLAGS = ["--price", "0.25", "--currency", "EUR", "--pue", "1.2", "--years", "5", "--utilisation", "0.8"]


def price_flags(prices=PRICES):
    return [*COST_FLAGS, *(f"--node-price={name}={price}" for name, price in prices.items())]


def labels(*names, suffix=".tar.gz"):
    return [word for name in names for word in ("--label", name, f"{name}{suffix}")]


def tokens(benchmark):
    return STEPS * WORK[benchmark]["global_batch_size"] * WORK[benchmark]["max_len"]


@functools.cache
def _digests():
    return code_digest(), defaults_digest(suite_root())


def job_folder(offer, benchmark, repeat=0):
    return Path(offer, benchmark, "000000", f"{repeat:06d}_benchmark", "work")


def make_job(path, seconds, watts, work, given=None, code=None, defaults=None, node_size=4, **options):
    """One run with its job.json. `given` are the parameters that were set, beside or in place of the suite's."""
    make_run(path, seconds, watts, **{**work, **options})
    folder, (own_code, own_defaults) = RunFolder(path), _digests()
    for record in folder.rank_files():
        edit(record, lambda stored: stored["provenance"].update(code_digest=code or own_code))
    lead = read_json(folder.rank(0))
    spec = lead["spec"]
    parameters = {"global_batch_size": spec["global_batch_size"], "sequence_length": spec["max_len"]}
    parameters |= {"precision": spec["precision"], "repeats": 3, "nodes": 1, **(given or {})}
    parameters = {name: value for name, value in parameters.items() if value is not None}
    submission = {"given": sorted(parameters), "tags": [work["model"], "synthetic"]}
    submission.update(defaults_digest=defaults or own_defaults, devices_per_node=node_size)
    provenance = {"parameters": {name: str(value) for name, value in parameters.items()}, "submission": submission}
    job = {"labels": {"dataset": "Synthetic"}, "spec": spec, "world": lead["world"], "provenance": provenance}
    write_record(folder.job, "job", job)
    folder.result.unlink()
    combine_run(folder, path / "combined_energy.csv")


def make_offer(folder, seconds=(20.0, 12.0, 10.0), watts=600.0, noise=NOISE, **options):
    """`seconds` are those of each benchmark, and each factor in `noise` gives one repeat of it."""
    folder = Path(folder)
    for (benchmark, work), own in zip(WORK.items(), seconds, strict=True):
        for repeat, factor in enumerate(noise):
            path = job_folder(folder, benchmark, repeat)
            make_job(path, own * factor, watts, work, **{"host": f"{folder.name}1", **options})
    (folder / "suite.yaml").write_text(SUITE)
    return folder


def remake(offer, benchmark, seconds=12.0, watts=600.0, **options):
    """Replaces the runs of one benchmark, by default with runs on the same system."""
    options.setdefault("system", read_json(job_folder(offer, benchmark) / "job.json")["spec"]["system"])
    shutil.rmtree(Path(offer, benchmark))
    for repeat, factor in enumerate(NOISE):
        make_job(job_folder(offer, benchmark, repeat), seconds * factor, watts, WORK[benchmark], **options)


def rank(weights, offers):
    """Ranks offers that are only figures: for each benchmark, a list with one for each run."""
    entries = [SuiteEntry(str(at), "", "", (), {}, frozenset(), {}, weight) for at, weight in enumerate(weights)]
    figures = {name: {str(at): runs for at, runs in enumerate(offer)} for name, offer in offers.items()}
    return ranking_of(SPEED, SuiteFile(Path(), "", entries), figures, set())


def shares_of_trials(weights, levels, trials, noise=0.01, repeats=3):
    """How often all offers tie for first, and how often the first wins alone. `levels` are their true speeds."""
    rng, ties, wins = random.Random(30), 0, 0
    for _ in range(trials):
        offers = {}
        for number, level in enumerate(levels):
            offers[str(number)] = [[level * rng.gauss(1, noise) for _ in range(repeats)] for _ in weights]
        ranking = rank(weights, offers)
        are_level = all(len(standing.tied_with) == len(levels) - 1 for standing in ranking.standings)
        ties += are_level and not ranking.obstacles
        wins += ranking.winners == ["0"]
    return {"all tie": ties / trials, "first wins": wins / trials}
