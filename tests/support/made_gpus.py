"""Results of nodes with four GPUs, whose figures scatter as those of a real fleet of V100s do."""

import csv
import functools
import random
from collections import defaultdict
from pathlib import Path
from statistics import median

from perjoule.analysis.acceptance import accept
from perjoule.analysis.contract import Contract, Rule
from perjoule.analysis.diagnosis import diagnose_acceptance
from perjoule.analysis.loading import Catalog
from perjoule.analysis.run import run_from
from support.made_fleet import result

_RATES = {
    "matmul_tflops": 660.0,
    "memory_gb_per_s": 2900.0,
    "host_to_device_gb_per_s": 52.0,
    "allreduce_intra_node_gb_per_s": 360.0,
}
NETWORK = "allreduce_inter_node_gb_per_s"
_SOUND = {
    **dict.fromkeys(("thermal_throttled_percent", "power_brake_percent", "hardware_slowdown_percent"), 0),
    **dict.fromkeys(("set_clocks_percent", "corrected_memory_errors", "uncorrected_memory_errors", "remap_pending"), 0),
    "power_capped_percent": 98,
    "pcie_width": 16,
    "pcie_generation": 5,
    "nvlinks_up": 18,
    "enforced_limit_w": 700,
    "busy_percent": 99,
}


class _Figures(dict):
    """Can be a key of the templates' cache."""

    def __hash__(self):
        return 0


def gpu(rng, **own):
    """A sound GPU's figures. Hot ones have lower clocks. A rate in `own` is a factor, and anything else replaces."""
    slowness = rng.gauss(0, 1)
    clock = 1700 * (1 - 0.016 * slowness)
    figures = {
        **_SOUND,
        "gpu_clock_mhz": round(clock),
        "lowest_gpu_clock_mhz": round(clock - 45),
        "temperature_c": round(66 + 7.4 * (0.53 * slowness + 0.85 * rng.gauss(0, 1)), 1),
        "power_w": rng.gauss(694, 1.2),
        "busy_percent": min(100, rng.gauss(98, 1)),
        "thermal_throttled_percent": rng.uniform(0, 2) if rng.random() < 0.01 else 0,
        "corrected_memory_errors": rng.randint(1, 30) if rng.random() < 0.01 else 0,
        "remapped_rows": int(rng.random() < 0.02),
        **{key: rate * rng.gauss(1, 0.01) for key, rate in _RATES.items()},
        "matmul_tflops": _RATES["matmul_tflops"] * (1 - 0.015 * slowness + rng.gauss(0, 0.0085)),
        "firmware": "96.00.74.00.01" if rng.random() < 0.8 else "96.00.89.00.01",
        "driver": "550.54",
    }
    factors = {key: _RATES[key] * own[key] for key in _RATES.keys() & own.keys()}
    return {**figures, **own, **factors}


def _health(host, number, figures):
    identity = {"uuid": f"GPU-{host}-{number}", "model": "NVIDIA H100", "pci_address": f"0000:{0x18 + number:x}:00.0"}
    identity.update(serial=f"16{sum(host.encode()):05}{host[-3:]}{number}", firmware=figures.get("firmware"))
    metrics = {key: value for key, value in figures.items() if key not in _RATES and isinstance(value, int | float)}
    where = {"host": host, "device": f"GPU {number}", "channel": f"pynvml:{number}"}
    return {**where, **identity, "driver": figures.get("driver"), "metrics": metrics, "xids": figures.get("xids", [])}


def _placed(nodes):
    for host, gpus in nodes.items():
        for number, figures in enumerate(gpus):
            yield host, number, figures


def _as_submitted(record, nodes):
    record["health"] = [_health(*place) for place in _placed(nodes)]
    record["devices"] = [{"host": h, "name": "NVIDIA H100", "uuid": f"GPU-{h}-{n}"} for h, n, _ in _placed(nodes)]
    record["ranks"] = record["settings"]["devices"] = len(record["devices"])
    record["labels"]["round"] = 1
    submission = {"given": ["duration"], "tags": [], "defaults_digest": "0"}
    record["provenance"].update(parameters={"duration": "60"}, submission=submission, code_digest="0" * 64)
    return record


def probes(nodes, network=None, **options):
    """The probes' result on these hosts, each with its GPUs' figures."""
    figures = _Figures({**_RATES, "window_products": 4000, NETWORK: None})
    made = {"workload": "probes", "ranks": 4, "watts": 694.0, "figures": figures}
    record = _as_submitted(result(",".join(nodes), made=made, **options), nodes)
    record["device_metrics"] = []
    for host, number, own in _placed(nodes):
        metrics = {key: own[key] for key in _RATES if key in own} | {"power_per_device_w": own["power_w"]}
        record["device_metrics"].append({"host": host, "device": f"GPU {number}", "metrics": metrics})
    for key in _RATES:
        record["metrics"][key] = min(
            (d["metrics"][key] for d in record["device_metrics"] if key in d["metrics"]), default=None
        )
    record["metrics"][NETWORK] = network
    return record


def training(nodes, speed=1.0, **options):
    return _as_submitted(result(",".join(nodes), speed, made={"ranks": 4, "watts": 694.0}, **options), nodes)


def fleet(count, seed=0, **sick):
    """Each host's GPUs. `n003={2: {...}}` changes one GPU, and the key None all of a node's."""
    rng, nodes = random.Random(seed), {}
    for host in (f"n{number:03}" for number in range(1, count + 1)):
        own = sick.get(host, {})
        nodes[host] = [gpu(rng, **own.get(None, {}), **own.get(number, {})) for number in range(4)]
    return nodes


def each_node(nodes, **options):
    return [probes({host: gpus}, **options) for host, gpus in nodes.items()]


def pairs(nodes, seed=0, slow=()):
    """Two rounds, in which each node has two partners. The network of the `slow` hosts has half its rate."""
    rng, hosts, results = random.Random(seed), list(nodes), []
    for pair in zip(hosts, [*hosts[1:], hosts[0]], strict=True):
        rate = (90 if set(pair) & set(slow) else 180) * rng.gauss(1, 0.02)
        results.append(probes({host: nodes[host] for host in pair}, rate, minute=10))
    return results


def causes_in_a_sound_fleet(seed, count=512):
    """Every benchmark of an acceptance on one fleet, with a contract that it meets but for chance."""
    nodes, rng = fleet(count, seed), random.Random(seed)
    results = [*each_node(nodes), *pairs(nodes, seed)]
    for host, gpus in nodes.items():
        speed = min(own["matmul_tflops"] for own in gpus) / _RATES["matmul_tflops"]
        results.append(training({host: gpus}, speed * rng.gauss(1, 0.005)))
    rules = [Rule("", "matmul_tflops", at_least=0.9 * 660), Rule("", "tokens_per_second", within=0.07)]
    acceptance = accept(Contract(Path(), (), rules), Catalog([run_from(record, Path()) for record in results]))
    return [diagnosis for diagnosis in diagnose_acceptance(acceptance) if diagnosis.has_cause]


@functools.cache
def longhorn(path):
    """Returns a result for each GPU of the real fleet, with the medians of its rows, the slowest first."""
    with path.open() as stream:
        rows = {tuple(row.items()) for row in csv.DictReader(stream)}
    by_gpu = defaultdict(list)
    for row in map(dict, rows):
        by_gpu[row["uuid"]].append(row)
    results = []
    for uuid, own in by_gpu.items():
        usual = {name: median(float(row[name]) for row in own) for name in ("perf", "freq", "temp", "pwr")}
        figures = {"gpu_clock_mhz": usual["freq"], "temperature_c": usual["temp"], "power_w": usual["pwr"]}
        results.append(probes({uuid[:12]: [{**figures, "matmul_tflops": 2 * 25536**3 / usual["perf"] / 1e9}]}))
    return sorted(results, key=lambda record: record["metrics"]["matmul_tflops"])


CONTRACT = """\
nodes: n[001-512]
checks:
  - {name: Clause 4.1, benchmark: probes, metric: matmul_tflops, at_least: 600}
  - {name: Clause 4.2, metric: thermal_throttled_percent, at_most: 5}
  - {benchmark: probes, metric: memory_gb_per_s, at_least: 2700}
  - {benchmark: probes, metric: host_to_device_gb_per_s, within: 10%}
  - {benchmark: probes, metric: power_per_device_w, at_most: 700}
  - {benchmark: probes, where: {nodes: 2}, metric: allreduce_inter_node_gb_per_s, within: 10%}
"""


def delivery():
    """The probes on 512 nodes and their pairs. One GPU is hot, one has a narrow link, and one is fast and braked."""
    hot = {"matmul_tflops": 0.82, "thermal_throttled_percent": 64, "temperature_c": 88, "power_w": 590}
    narrow = {"host_to_device_gb_per_s": 0.5, "pcie_width": 8}
    sick = {"n017": {2: {**hot, "gpu_clock_mhz": 1390}}, "n204": {0: narrow}, "n388": {3: {"power_brake_percent": 2}}}
    nodes = fleet(512, 1, **sick)
    return [*each_node(nodes), *pairs(nodes, 1)]
