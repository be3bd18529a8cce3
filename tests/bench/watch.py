"""How the time and memory of `check` and `history` grow with the runs, and how often `history` is right."""

import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path[0] = str(Path(__file__).resolve().parents[1])

from support.made_fleet import checks, result, store, trials

CONTRACT = """
checks:
  - {benchmark: gpt2, where: {llm_model_size: 117M}, metric: tokens_per_second, at_least: 95000}
  - {metric: tokens_per_second, within: 3%}
  - {metric: power_per_device_w, at_most: 700}
"""
# Each run's host and night. One run a night is the most that `history` has to split.
SHAPES = {
    "a run on each node": lambda number: (f"n{number:05}", 0),
    "100 nodes each night": lambda number: (f"n{number % 100:03}", number // 100 - 100),
    "one run each night": lambda number: ("n1", number - 10_000),
}
TRIALS = 1000
# Each night's speed, and the noise between nights.
NIGHTS = {
    "six nights, each 2% slower": ([0.98**night for night in range(6)], 0),
    "thirty stable nights": ([1] * 30, 0),
    "thirty stable nights that differ by 1% more": ([1] * 30, 0.01),
    "thirty nights, the last ten 3% slower": ([1] * 20 + [0.97] * 10, 0),
}
# With one run in six 12 to 30% slow: each night's speed, and the repeats.
ONE_SIDED = {
    "five stable nights": ([1] * 5, 3),
    "thirty stable nights": ([1] * 30, 3),
    "thirty stable nights, with one run each": ([1] * 30, 1),
    "five nights, the last two 10% slower": ([1] * 3 + [0.9] * 2, 3),
    "thirty nights, the last two 10% slower": ([1] * 28 + [0.9] * 2, 3),
}


def measured(*arguments):
    """CPU seconds, seconds and peak MiB."""
    start = time.perf_counter()
    command = [Path(sys.executable).with_name("perjoule"), *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    said = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    assert ("PASSED", "FAILED", "UNDECIDED")[process.returncode] in said, said
    return usage.ru_utime + usage.ru_stime, time.perf_counter() - start, usage.ru_maxrss / 1024


def print_shares(name, outcomes):
    failed, undecided = (
        sum(count for (verdict, _), count in outcomes.items() if verdict == wanted) / TRIALS
        for wanted in ("failed", "undecided")
    )
    found = sum(count for (_, kinds), count in outcomes.items() if kinds) / TRIALS
    print(f"  {name:45}failed{failed:7.1%}, undecided{undecided:7.1%}, change found{found:7.1%}", flush=True)


def check_rates(nodes, repeats, count):
    shares = ", ".join(f"{name} {n / count:.1%}" for name, n in checks(count, nodes, repeats).items())
    print(f"  {nodes} nodes, {repeats} run(s) a node, {count:,} trials: {shares}", flush=True)


def growth():
    print("1,000 and 10,000 runs of four GPUs (targets: under 20 s and 1,024 MiB, and at most 12 times as long)")
    for shape, place in SHAPES.items():
        rng, figures = random.Random(0), {"check": [], "history": []}
        with tempfile.TemporaryDirectory() as scratch:
            runs, contract = Path(scratch, "runs"), Path(scratch, "contract.yaml")
            contract.write_text(CONTRACT)
            for numbers in (range(1000), range(1000, 10_000)):
                for host, night in map(place, numbers):
                    store(runs, result(host, rng.gauss(1, 0.01), night, made={"ranks": 4}))
                figures["check"].append(measured("check", runs, "--contract", contract, "--junit", runs / "junit.xml"))
                figures["history"].append(measured("history", runs, "--fail-below", 0.95, "--as-of", "2026-03-02"))
        for name, ((few, _, _), (many, seconds, mebibytes)) in figures.items():
            cpu = f"{few:6.1f} and{many:5.1f} CPU s,{many / few:5.1f} times"
            print(f"  {name:8}{shape:22}{cpu};{seconds:6.1f} s{mebibytes:6.0f} MiB", flush=True)


def rates():
    print(f"history --fail-below 0.95 in {TRIALS:,} seeded trials, with three repeats and 1% noise")
    for name, (speeds, between_nights) in NIGHTS.items():
        print_shares(name, trials(TRIALS, speeds, between_nights))
    print(
        "the same, with one run in six 12 to 30% slow (targets: at most 5% of sound ones fail, and 90% of the others)"
    )
    for name, (speeds, repeats) in ONE_SIDED.items():
        print_shares(name, trials(TRIALS, speeds, slow_runs=True, repeats=repeats))
    print("check with `within: 3%` in seeded trials: one node 5% slow, with 1% noise")
    for nodes in (20, 100, 512):
        check_rates(nodes, 1, TRIALS)
        check_rates(nodes, 3, 200)


if __name__ == "__main__":
    growth()
    rates()
