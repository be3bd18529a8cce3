"""How `pack` and `score` grow with the runs, and how often `score` calls a tie and finds a lead."""

import contextlib
import os
import random
import sys
import tempfile
import time
from pathlib import Path

sys.path[0] = str(Path(__file__).resolve().parents[1])

from support.in_process import perjoule
from support.offers import SUITE, WORK, job_folder, labels, make_job, price_flags, shares_of_trials

TRIALS = 4000
ROUNDS = 3


def cpu_seconds(*arguments):
    """In this process, so that Python's start does not flatter the ratio."""
    start = time.process_time()
    perjoule(*arguments)
    return time.process_time() - start


def make_offers(runs):
    """Two offers that have so many runs together, each with ten samples a second for about half a minute."""
    rng = random.Random(0)
    Path("suite.yaml").write_text(SUITE)
    for number in range(runs):
        offer, benchmark = "ab"[number % 2], list(WORK)[number % 3]
        make_job(job_folder(offer, benchmark, number), rng.gauss(20, 0.2), 500, WORK[benchmark], hz=10)


def pack_both():
    for name in "ab":
        Path(f"{name}.tar.gz").unlink(missing_ok=True)
    return cpu_seconds("pack", "a") + cpu_seconds("pack", "b")


def growth():
    seconds = {"pack": [], "score": []}
    for runs in (100, 1000):
        with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
            stack.callback(os.chdir, Path.cwd())
            os.chdir(scratch)
            make_offers(runs)
            seconds["pack"].append(min(pack_both() for _ in range(ROUNDS)))
            score = ["score", "suite.yaml", *labels("a", "b"), *price_flags({"a": 1e5, "b": 2e5})]
            seconds["score"].append(min(cpu_seconds(*score) for _ in range(ROUNDS)))
    print("CPU seconds for 100 and 1,000 runs (target: at most 12 times as many)")
    for command, (few, many) in seconds.items():
        print(f"  {command:6}{few:6.2f}{many:7.2f}{many / few:6.1f} times", flush=True)


def verdicts():
    print(f"{TRIALS:,} trials at 1% noise (targets: equal offers tie in 95%, and a lead of 5% wins in 99%)")
    print(f"  {'weights':12}{'repeats':>8}{'2 tie':>8}{'3 tie':>8}{'4 tie':>8}{'5% wins':>9}")
    for weights, repeats in (([3, 2, 1], 3), ([1, 1, 1], 3), ([1, 1], 3), ([1], 3), ([1], 5)):
        ties = [shares_of_trials(weights, [1] * n, TRIALS, repeats=repeats)["all tie"] for n in (2, 3, 4)]
        wins = shares_of_trials(weights, [1.05, 1, 1], TRIALS, repeats=repeats)["first wins"]
        print(f"  {weights!s:12}{repeats:8}{''.join(f'{share:8.1%}' for share in ties)}{wins:9.1%}", flush=True)


if __name__ == "__main__":
    growth()
    verdicts()
