"""The nodes' energy from the real Prometheus, for jobs on a private two-node cluster."""

import json
import re
import threading
import time
import urllib.request
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from conftest import tool
from pytest import approx
from support import in_process, tools
from support.cluster import cancel_all, private_cluster
from support.commands import perjoule, read_json, rows
from support.prometheus import QUERY, answering, exporter, prometheus

from perjoule.energy.prometheus import TOKEN, NoAnswer, raw_series, selector_for

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("prometheus")]
ODD_HOSTS = {"n1.hpc": 101, "n1xhpc": 102, "a\"} or {b='c": 103, "back\\slash é$1": 104, ".*": 105}
WATTS = {"n1": 400, "n2": 650.5, **ODD_HOSTS}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Its exporter fails while the file `stop` exists."""
    folder = tmp_path_factory.mktemp("prometheus")
    stopped = SimpleNamespace(is_set=(folder / "stop").exists)
    with exporter(WATTS, stopped) as target, prometheus(tool("Prometheus", tools.prometheus), folder, target) as url:
        yield SimpleNamespace(url=url, stop=folder / "stop")


@pytest.fixture(scope="module")
def slurm():
    with private_cluster(*tool("Slurm", tools.slurm)) as env:
        yield env
        cancel_all(env)


def job(slurm, url, command, options=("--exclusive",), **env):
    site = {"system": "CPU", "sbatch_options": list(options), "prometheus_url": url, "node_power_query": QUERY}
    Path("site.yaml").write_text(yaml.safe_dump(site))
    flags = ("--site", "site.yaml", "--out", "runs", "-p", "nodes=2", "unit=jobs")
    shown = perjoule("run", "custom", *flags, "--", "sh", "-c", command, env={**slurm, **env}).stdout
    return shown, *outcome()


def outcome():
    (row,) = rows(Path("runs/000000/result.csv").read_text())
    assert row["Status"] == "ok"
    return row, read_json("runs/000000/000000_benchmark/work/result.json")


def true_wh(result):
    return (400 + 650.5) * result["metrics"]["window_s"] / 3600


def test_a_two_node_job_gets_its_nodes_energy_and_plan_bills_on_it(slurm, server):
    shown, row, result = job(slurm, server.url, "sleep 8")
    assert float(row["NodeEnergy(Wh)"]) == approx(true_wh(result), rel=0.01)
    assert list(row)[-2:] == ["NodeEnergy(Wh)", "Logged"]
    by_node = result["energy"]["node"]["by_node_wh"]
    assert by_node["n2"] / by_node["n1"] == approx(650.5 / 400, rel=0.01)
    assert float(re.search(r"Node energy: ([\d.]+) Wh \(prometheus:node", shown)[1]) == approx(
        true_wh(result), rel=0.01
    )

    flags = ("--work", 2000, "--price", 0.25, "--budget-kwh", 1000, "--recompute", "--json")
    record = json.loads(in_process.perjoule("plan", "runs", *flags, code=2).stdout)
    (option,), (choice,) = record["options"], record["choices"]
    assert [finding["code"] for finding in choice["findings"]] == ["needs_repeats"]  # and not `lower_bound`
    kwh = 2000 / result["metrics"]["window_jobs"] * true_wh(result) / 1000
    assert option["cost"]["value"] == approx(0.25 * kwh, rel=0.01)


def test_resuming_fills_in_what_an_absent_server_withheld_and_no_file_has_the_token(slurm, server):
    token, is_up = "s3cret-t0ken-9f2a", threading.Event()

    def gateway(request):
        if not is_up.is_set() or request.headers["Authorization"] != f"Bearer {token}":
            return 503, {}, ""
        with urllib.request.urlopen(server.url + request.path) as answer:
            return 200, {}, answer.read().decode()

    with answering(gateway) as address:
        shown, row, _ = job(slurm, f"http://{address}", "sleep 7", **{TOKEN: token})
        assert row["NodeEnergy(Wh)"] == "" and "HTTP 503" in shown
        is_up.set()
        perjoule("run", "--resume", "runs", env={**slurm, TOKEN: token})
    row, result = outcome()
    assert float(row["NodeEnergy(Wh)"]) == approx(true_wh(result), rel=0.01)
    assert not [path for path in Path("runs").rglob("*") if path.is_file() and token.encode() in path.read_bytes()]


def test_a_job_on_a_part_of_each_node_has_no_figure_for_them(slurm, server):
    shown, row, _ = job(slurm, server.url, "sleep 6", options=(), PERJOULE_THREADSPERTASK=1)
    assert row["NodeEnergy(Wh)"] == "" and "n[1-2]: shared device" in shown


def test_with_the_exporter_stopped_midway_the_figure_is_incomplete(slurm, server):
    try:
        shown, row, result = job(slurm, server.url, f"sleep 6; touch {server.stop}; sleep 3")
    finally:
        server.stop.unlink(missing_ok=True)
    assert row["NodeEnergy(Wh)"] == "" and not result["energy"]["node"]["complete"]
    assert re.search(r"energy is incomplete \(prometheus:node\): .*readings cover only", shown)


@pytest.mark.parametrize("matcher", ['="{host}"', "='{host}'", '=~"{host}(:\\\\d+)?"', "=~'{host}'"])
def test_a_hosts_name_matches_only_itself(server, matcher):
    now = time.time()
    for host, watts in ODD_HOSTS.items():
        (series,) = raw_series(server.url, selector_for(f"node_watts{{hostname{matcher}}}", host), now - 600, now)
        assert series.labels["hostname"] == host and series.watts[0] == approx(watts, abs=0.51)


def test_the_servers_own_complaint_is_passed_on(server):
    with pytest.raises(NoAnswer, match=r"HTTP 400: .*regexp"):
        raw_series(server.url, selector_for('node_watts{hostname=~"({host}"}', "n1"), 0, 1)
