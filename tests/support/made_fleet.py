"""Many results with chosen figures, hosts and dates. Each is a changed copy of one that the product combined."""

import functools
import itertools
import json
import random
import tempfile
from collections import Counter
from datetime import datetime, timedelta, timezone
from pathlib import Path

from perjoule.analysis.acceptance import accept
from perjoule.analysis.contract import Contract, Rule
from perjoule.analysis.history import history
from perjoule.analysis.loading import Catalog
from perjoule.analysis.run import run_from
from support.made_runs import make_run

FIRST_NIGHT = datetime(2026, 3, 1, 23, 55, tzinfo=timezone.utc)  # its repeats pass midnight
RATE = 100_000.0
_NUMBERS = itertools.count()


@functools.cache
def _template(**options):
    with tempfile.TemporaryDirectory() as scratch:
        make_run(Path(scratch, "run"), host="HOST", **options)
        return Path(scratch, "run/result.json").read_text()


def result(hosts="n1", speed=1.0, night=0, minute=0, status="ok", driver="550.54", made=None, **keys):
    """`speed` is a share of RATE, `made` goes to make_run, and `keys` replace those of the result."""
    hosts = hosts.split(",")
    record = json.loads(_template(**made or {}).replace("HOST", hosts[0]).replace("550.54", driver))
    date = (FIRST_NIGHT + timedelta(days=night, minutes=minute)).isoformat()
    record.update(status=status, hosts=hosts, started=date, ended=date, phases_s={"steady": 60 + next(_NUMBERS) / 1e9})
    if "tokens_per_second" in record["metrics"]:
        factor = speed * RATE / record["metrics"]["tokens_per_second"]
        for key in ("tokens_per_second", "tokens_per_wh", "samples_per_second", "tflops_per_device", "mfu_percent"):
            if record["metrics"].get(key):
                record["metrics"][key] *= factor
        record["metrics"]["tokens_per_second"] = speed * RATE
    if status != "ok":  # as when no rank left a record
        record.update(reason="it is drained", metrics={}, devices=[], phases_s={}, started=None, provenance={})
    return {**record, **keys}


def store(folder, *results):
    for record in results:
        path = folder / f"{next(_NUMBERS):06}"
        path.mkdir(parents=True)
        (path / "result.json").write_text(json.dumps(record))
    return folder


def store_as_jube(folder, *results):
    """As one `perjoule run` lays them out."""
    numbered = folder / f"{next(_NUMBERS):06}"
    for number, record in enumerate(results):
        path = numbered / f"{number:06}_benchmark/work"
        path.mkdir(parents=True)
        (path / "result.json").write_text(json.dumps(record))
    return folder


def nights(speeds, first=0, **options):
    """Three repeats a night, with a little noise."""
    rng = random.Random(first)
    return [
        result(speed=speed * rng.gauss(1, 0.005), night=night, minute=4 * repeat, **options)
        for night, speed in enumerate(speeds, first)
        for repeat in range(3)
    ]


def one_sided(rng):
    """A run's speed on a production machine: 1% of noise, and one run in six is 12 to 30% slow."""
    return rng.gauss(1, 0.01) * (1 - rng.uniform(0.12, 0.30) if rng.random() < 1 / 6 else 1)


def trials(count, speeds, between_nights=0.0, slow_runs=False, repeats=3):
    """`history`'s verdicts at 0.95 and the kinds of change found, with 1% noise or with `one_sided` noise."""
    template, rng, outcomes = run_from(result(), Path()), random.Random(1), Counter()
    for _ in range(count):
        runs = []
        for night, speed in enumerate(speeds):
            level, date = speed * rng.gauss(1, between_nights), FIRST_NIGHT + timedelta(days=night)
            for _ in range(repeats):
                if slow_runs:  # a run that is held up loses efficiency too
                    figures = dict.fromkeys(("tokens_per_second", "tokens_per_wh"), level * one_sided(rng))
                else:
                    figures = {key: level * rng.gauss(1, 0.01) for key in ("tokens_per_second", "tokens_per_wh")}
                runs.append(template._replace(started=date, metrics=figures))
        found = history(Catalog(runs), bar=0.95, as_of=date)
        (tracks,) = found.tracks.values()
        outcomes[found.gate.verdict, frozenset(change.kind for track in tracks for change in track.changes)] += 1
    return outcomes


def checks(count, nodes, repeats=1, slow=0.95):
    """What `within: 3%` says of fleets with 1% noise, whose first node has the speed `slow`."""
    template, rng, outcomes = run_from(result(), Path()), random.Random(1), Counter()
    contract = Contract(Path(), (), [Rule("", "tokens_per_second", within=0.03)])
    for _ in range(count):
        runs = [
            template._replace(
                hosts=(f"n{node}",), metrics={"tokens_per_second": rng.gauss(1, 0.01) * (1 if node else slow)}
            )
            for node in range(nodes)
            for _ in range(repeats)
        ]
        found = accept(contract, Catalog(runs))
        outcomes["it fails"] += "n0" in found.failing_nodes
        outcomes["it is undecided"] += "n0" in found.undecided_nodes
        outcomes["a sound node fails"] += bool(found.failing_nodes - {"n0"})
    return outcomes
