"""Made-up runs for buyers' questions: folders of two vendors, and runs that follow a known scaling law."""

import math
import random
from pathlib import Path
from statistics import median
from unittest import mock

from perjoule.analysis import sets
from perjoule.analysis.costs import Tariff
from perjoule.analysis.loading import Catalog
from perjoule.analysis.planning import Request, plan
from perjoule.analysis.run import run_from
from support.made_runs import STEPS, make_run

LENGTH, PER_DEVICE = 1024, 8  # sequences in a step
TOKENS = STEPS * LENGTH * PER_DEVICE  # of one device in a run
# The time of a step on n devices, with the work of each device fixed.
LAWS = {
    "linear": lambda n: 1,
    "Amdahl": lambda n: 1 + 0.004 * n,
    "tree": lambda n: 1 + 0.05 * math.log2(n),
    "power": lambda n: n**0.13,
    "ring": lambda n: 1 + 0.3 * (n - 1) / n,
    "contention": lambda n: 1 + 0.01 * n + 1e-4 * n * n,
    "second node": lambda n: 1 + 0.12 * (n > 4) + 0.02 * math.log2(n),
}


def make_series(folder, sizes=(4, 8), seconds=lambda devices: 40.0, watts=300.0, noise=(1, 1.004, 0.996), **options):
    """Weak scaling, with a run for each factor in `noise`."""
    for devices in sizes:
        for repeat, factor in enumerate(noise):
            spec = {"ranks": devices, "global_batch_size": PER_DEVICE * devices, "hz": 0.5, **options}
            make_run(folder / f"{devices}-{repeat}", seconds(devices) * factor, watts, **spec)


def noisy_runs(result, folder, levels, noise, rng: random.Random, **traits):
    """Runs in memory alone, one for each level. Rate and efficiency get independent noise."""
    template = run_from(result, folder)
    return [
        template._replace(
            folder=folder / str(number),
            traits={**template.traits, **traits},
            metrics={name: level * rng.gauss(1, noise) for name in ("tokens_per_second", "tokens_per_wh")},
        )
        for number, level in enumerate(levels)
    ]


def coverage(result, cost, noise, trials, repeats=3):
    """From runs on 4 to 32 devices: the share of intervals for 128 that hold the truth, and their median high / low."""
    rng, held, widths, truth = random.Random(3), 0, [], cost(128) / 128 / 86400
    for _ in range(trials):
        found = Catalog()
        for n in (4, 8, 16, 32):
            traits = {"devices": n, "global_batch_size": PER_DEVICE * n}
            found.runs += noisy_runs(result, Path(str(n)), [n / cost(n)] * repeats, noise, rng, **traits)
        found.runs = [run._replace(energy=None) for run in found.runs]  # it is fitted in the same way
        (option,) = plan(sets.Sets(found), Request(1, devices=(128,)), Tariff()).options
        _, low, high, _ = option.figures["days"]
        held += low <= truth <= high
        widths.append(high / low)
    return held / trials, median(widths)


def two_folders(result, gap, noise, trials):
    """What becomes of three runs in each of two folders, in each trial. It makes `a` and `b` in the current folder."""
    rng, paths = random.Random(5), [Path("a"), Path("b")]
    for path in paths:
        path.mkdir(exist_ok=True)
    for _ in range(trials):
        runs = noisy_runs(result, paths[0], [1] * 3, noise, rng) + noisy_runs(result, paths[1], [gap] * 3, noise, rng)
        with mock.patch.object(sets, "load_runs", lambda *_, runs=runs: Catalog(runs)):
            yield sets.gather(paths)
