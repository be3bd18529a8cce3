"""Seeded comparisons of made-up results, whose true difference is known."""

import random
from pathlib import Path

from perjoule.analysis.comparison import BETTER, WORSE, compare
from perjoule.analysis.repeats import settings_of
from perjoule.analysis.run import run_from


def _side(template, rng, n, noise, level, settings):
    """Throughput and efficiency get independent noise, which is the worst case for false alarms."""
    runs = []
    for setting in range(settings):
        traits = {**template.traits, "global_batch_size": 32 * (setting + 1)}
        for _ in range(n):
            noisy = {name: level * rng.gauss(1, noise) for name in ("tokens_per_second", "tokens_per_wh")}
            runs.append(template._replace(traits=traits, metrics=noisy))
    return settings_of(runs)


def shares(result, n=(5, 5), noise=(0.02, 0.02), loss=0.0, settings=1, trials=1000):
    """Of the trials: those with any verdict of a difference, and those whose first throughput is called worse."""
    template, rng = run_from(result, Path()), random.Random(1)
    different = found = 0
    for _ in range(trials):
        a, b = (_side(template, rng, n[side], noise[side], 1 - loss * side, settings) for side in (0, 1))
        verdicts = [contrast.verdict for pair in compare(a, b).pairs for contrast in pair.contrasts]
        assert len(verdicts) == 2 * settings
        different += BETTER in verdicts or WORSE in verdicts
        found += verdicts[0] == WORSE
    return different / trials, found / trials
