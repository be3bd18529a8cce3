"""Each cause, planted in the doubles of NVML and amdsmi, through `run --each-node` on Slurm and `check`."""

import json
import shlex
from pathlib import Path

import pytest
from conftest import tool
from support import in_process, tools
from support.cluster import private_cluster
from support.commands import DOUBLES, perjoule
from support.forking_python import served

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("health")]

# n1 to n3 are sound, and n4 has a slow network. Each other node has a fault, in the words of either double.
SLOW_CLOCK = {"clock": 1000}
PLANTED = {
    "n5": ("cooling", {"reasons": 0x20, "temperature": 88}, {"socket_thm": 0.8, "temperature": 100}),
    "n6": ("power_supply", {"reasons": 0x88}, {"prochot": 1}),
    "n7": ("power_limit", {"reasons": 0x4, "cap": 200, "watts": 200}, {"ppt": 1}),
    "n8": ("set_clocks", {"reasons": 0x2}, {"level": "MANUAL"}),
    "n9": ("narrow_link", {"pcie_width": 8}, {"pcie_width": 8}),
    "n10": ("memory_errors", {"rows": 2, "pending": 1}, {"pages": [1]}),
    "n11": ("driver_or_firmware", {"driver": "535.00"}, {"vbios": "022.040.003.001.000001"}),
    "n12": ("slow_host", {"busy": 70}, {}),
}
LOW_CLOCKS, SLOW = ("n5", "n6", "n7", "n8"), ("n5", "n6", "n7", "n8", "n11", "n12")

# The CPU computes, and the times that a GPU would take stand in for its own, which a busy machine would disturb.
_START = """
import json, os, runpy, sys, time
from perjoule.workloads.probes import bandwidth, products
with open({nodes!r}) as stream:
    node = json.load(stream)[os.environ["SLURMD_NODENAME"]]
os.environ.pop("CUDA_VISIBLE_DEVICES", None)
os.environ.update(node["env"])
multiply = products.Products.multiply
def timed(self):
    multiply(self), time.sleep(2.5)
    return self.flops / node["tflops"] / 1e12
products.Products.multiply = timed
bandwidth.memory = lambda *_: 2000.0
bandwidth.all_reduce = lambda *_, **__: node["network"]
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""
CONTRACT = """
nodes: n[1-12]
checks:
  - {benchmark: probes, metric: matmul_tflops, at_least: 270}
"""


@pytest.fixture(scope="module")
def cluster():
    with private_cluster(*tool("Slurm", tools.slurm), nodes=12) as env:
        yield env


def nvidia(host, library):
    shape = {"gpus": 1, "node": host, **PLANTED.get(host, ("", {}))[1]}
    if host in LOW_CLOCKS:
        shape.update(SLOW_CLOCK)
    return {**library, **{f"FAKE_NVML_{name.upper()}": str(value) for name, value in shape.items()}}


def amd(host, library):
    health = dict(PLANTED.get(host, ("", {}, {}))[2])
    if host in LOW_CLOCKS:
        health.update(SLOW_CLOCK)
    setup = {"watts": [600], "release": 7.0, "serial": 1000 + int(host[1:]), "busy": [100], "health": [health]}
    setup.update({"n7": {"cap": 400, "watts": [400]}, "n12": {"busy": [70]}}.get(host, {}))
    return {"PYTHONPATH": str(DOUBLES / "python"), "FAKE_AMDSMI": json.dumps(setup)}


def diagnoses(code=1):
    shown = in_process.perjoule("check", "runs", "--contract", "contract.yaml", "--json", code=code).stdout
    return {each["host"]: each for each in json.loads(shown)["diagnoses"]}


@pytest.mark.parametrize(("method", "double"), [("pynvml", nvidia), ("rocm", amd)])
def test_each_planted_cause_is_named_among_sound_nodes(cluster, nvml_library, method, double):
    nodes, expected = {}, {host: [cause] for host, (cause, *_) in PLANTED.items()}
    for host in (f"n{number}" for number in range(1, 13)):
        rates = {"tflops": 230 if host in SLOW else 300, "network": 40 if host == "n4" else 90}
        nodes[host] = {"env": double(host, nvml_library), **rates}
    Path("nodes.json").write_text(json.dumps(nodes))
    Path("contract.yaml").write_text(CONTRACT)
    env = {**cluster, "PERJOULE_SITE": Path("site.yaml").absolute()}
    with served(_START.format(nodes=str(Path("nodes.json").absolute()))) as python:
        Path("site.yaml").write_text(f"system: CPU\ninterface: lo\ncores_per_node: 1\npython: {python}\n")
        probes = shlex.split(f"run probes --tag tiny --out runs -p steps=1 warmup_steps=0 energy_methods={method}")
        perjoule(*probes, "--each-node", env=env)
        if method == "pynvml":  # the network is no part of either double
            perjoule(*probes, "nodes=2", "--each-node", "n[1-4]", env=env)
            check = "{where: {nodes: 2}, metric: allreduce_inter_node_gb_per_s, at_least: 80, nodes: any}"
            Path("contract.yaml").write_text(f"{CONTRACT}  - {check}\n")
            expected["n4"] = ["network"]
        found = diagnoses()
        assert {host: [cause["code"] for cause in each["causes"]] for host, each in found.items()} == expected
        assert {host for host, each in found.items() if not each["fails"]} == {"n9"}

        if method == "rocm":  # after a repair, the block's own command clears the node
            nodes["n10"]["env"] = double("n1", nvml_library)
            Path("nodes.json").write_text(json.dumps(nodes))
            perjoule(*shlex.split(found["n10"]["repeat"][0])[1:], env=env)
            shown = in_process.perjoule("check", "runs", "--contract", "contract.yaml", "--latest", code=1).stdout
            assert "Failing nodes: n[5-8,11-12]\n" in shown
