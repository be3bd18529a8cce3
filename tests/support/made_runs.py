"""Run folders with chosen figures. The raw files are made up, and the product combines them."""

import itertools
import json
import math
from dataclasses import asdict
from pathlib import Path

from perjoule.analysis.run import run_from
from perjoule.core.files import write_record
from perjoule.core.run_folder import RunFolder
from perjoule.energy.channel import Channel
from perjoule.energy.files import rank_files
from perjoule.energy.journal import read_journal
from perjoule.energy.recording import write_recording
from perjoule.results.combine import combine_run
from perjoule.workloads import find
from support.energy import write_journal

STEPS = 20
_SETUP_S = itertools.count(8.0, 1e-6)  # no two runs' clocks agree
_SENSORS = {
    "gpu": lambda host, n: Channel(f"pynvml:{n}", f"GPU-{host}-{n}", "gpu", facts={"driver": "550.54"}),
    "ipu": lambda host, n: Channel(f"gc:{n}", f"IPU-{host}-{n}", "ipu"),
    "node": lambda host, n: Channel("pm_counters:node", "node", "node"),
    "estimate": lambda host, n: Channel("estimate:0", f"pid {n}", "process", "estimated"),
}


def window_of(step_s, **more):
    return {"step_s": step_s, "unevenness": 1.0, "search_steps": 0, "compilations": 0, "stopped_in": [], **more}


def make_run(
    path,
    seconds=60.0,
    watts=300.0,
    ranks=1,
    host="node1",
    sensor="gpu",
    status="ok",
    name=None,
    state=0,
    hz=2,
    stall=0,
    workload="gpt2",
    figures=None,
    **spec,
):
    """`seconds` for STEPS steps, at `watts` (one value, or one per rank). A node has four ranks.

    One step takes `stall` seconds more. With None, the run records no step times, like those of the first release.
    `figures` are those of a task that has no loss.
    """
    window = {"steps": STEPS, "seconds": seconds + (stall or 0)}
    if stall is not None:
        window.update(window_of([seconds / STEPS + stall * (step == 7) for step in range(STEPS)]))
    seconds = window["seconds"]
    path.mkdir(parents=True)
    defaults = {"device": "cuda", "precision": "bf16", "system": "H100", "steps": STEPS}
    defaults.update({"global_batch_size": 32} if workload == "gpt2" else {})
    settled = find(workload).resolve(find(workload).spec(**{**defaults, **spec}), ranks)
    setup = next(_SETUP_S)
    start, end = setup + 4, setup + 4 + seconds
    marks = [(0, "all", None), (0, "setup", None), (setup, "warmup", "setup"), (start, "steady", "warmup")]
    marks += [(end, None, "steady"), (end, None, "all")]
    phases_s = {"setup": setup, "warmup": 4.0, "steady": seconds}
    if workload == "probes":
        marks += [(1, "idle", None), (7, None, "idle")]
        phases_s["idle"] = 6.0
    for rank in range(ranks):
        node = host if ranks <= 4 else f"{host}-{rank // 4}"
        power = watts[rank] if isinstance(watts, list) else watts
        files = rank_files(path / "power_of.csv", rank)
        channels = [_SENSORS[sensor](node, rank % 4)] if sensor else []
        samples = [
            [t, *[[(power if t > setup else power / 4) + 0.01 * math.sin(9 * t), None, state]] * len(channels)]
            for t in (n / hz for n in range(int(end * hz) + 2))
        ]
        header = {"host": node, "rank": rank, "world": ranks, "main_window": "steady"}
        write_journal(files.journal, channels, samples, marks, 1 / hz, **header)
        write_recording(read_journal(files.journal), files)
        record = {
            "rank": rank,
            "world": ranks,
            "host": node,
            "spec": asdict(settled),
            "energy_file": files.energy.name,
            "device": {"name": name or f"NVIDIA {settled.system}", "uuid": f"GPU-{node}-{rank % 4}"},
            "phases_s": phases_s,
            "window": window,
            "status": status,
            "reason": None if status == "ok" else "out of memory. Lower it.",
            "ended_at": 1.7e9,
            "provenance": {"versions": {"torch": "2.7.0"}, "data_digest": f"sha256:{settled.seed:064d}"},
            "power_limit_w": settled.power_limit,
            **({"figures": figures} if figures else {"losses": [10.0] * (settled.warmup_steps + STEPS)}),
        }
        write_record(RunFolder(path).rank(rank), "rank", record)
    return combine_run(RunFolder(path), path / "combined_energy.csv")


def make_repeats(folder, seconds=(60.0, 60.3, 59.8), **options):
    first = len(list(folder.glob("*")))
    return [make_run(folder / str(first + number), each, **options) for number, each in enumerate(seconds)]


def as_runs(results):
    return [run_from(result, Path()) for result in results]


def edit(path, change):
    """`change` alters the file's JSON in place."""
    record = json.loads(path.read_text())
    change(record)
    path.write_text(json.dumps(record))
