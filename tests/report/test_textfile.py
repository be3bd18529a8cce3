"""`report --out FILE.prom`, `--since`, and the manual's alerts on the real Prometheus."""

import re
import shlex
import subprocess
from datetime import datetime, timedelta, timezone
from pathlib import Path

import pytest
import yaml
from conftest import tool
from pytest import approx
from support import tools
from support.commands import ROOT, wait_for
from support.in_process import perjoule, refusal
from support.made_fleet import FIRST_NIGHT, result, store, store_as_jube
from support.prometheus import ask, free_address, prometheus, running

MANUAL = (ROOT / "docs/how-to/monitor.md").read_text()
RUNS = Path("nightly")
ODD = 'a"b\\c'


def ago(days):
    """The keys that date a made result. Each night's runs began an hour before this time of day."""
    moment = datetime.now(timezone.utc) - timedelta(days=days, hours=1)
    return {"night": (moment - FIRST_NIGHT) / timedelta(days=1)}


def day(days):
    return f"{datetime.now(timezone.utc) - timedelta(days=days, hours=1):%Y-%m-%d}"


def night(days, hosts=("n1", "n2", "n3"), **changed):
    """One `perjoule run --each-node`. `changed` has more keys for some hosts."""
    runs = []
    for host in hosts:
        for repeat in range(3):
            own = result(re.sub(r"\W", "", host), minute=repeat, **ago(days), **changed.get(host, {}))
            runs.append({**own, "hosts": [host], "labels": {**own["labels"], "round": 1}})
    store_as_jube(RUNS, *runs)


def written(*flags, code=0):
    """The file's series, as {(name, labels): value}."""
    perjoule("report", RUNS, "--out", "nightly.prom", *flags, code=code)
    series = {}
    for line in Path("nightly.prom").read_text().splitlines():
        if not line.startswith("#"):
            name, labels, value = re.fullmatch(r"perjoule_(\w+)\{(.*)\} (\S+)", line).groups()  # so no timestamp
            key = name, frozenset(re.findall(r'(\w+)="((?:\\.|[^"\\])*)"', labels))
            assert key not in series
            series[key] = float(value)
    return series


def values(series, name, by="host", **labels):
    found = {}
    for (own_name, own), value in series.items():
        if own_name == name and labels.items() <= own:
            found[dict(own).get(by)] = value
    return found


def sick(host, **metrics):
    return [{"host": host, "device": "GPU 0", "channel": "pynvml:0", "xids": [], "metrics": metrics}]


@pytest.fixture
def fleet():
    """Last night n2 was slow, n3's power brake was on, and n4 was drained. n1's brake is a thing of the past."""
    hosts = ("n1", "n2", "n3", "n4", ODD)
    for days in (3, 2, 1):
        night(days, hosts, n1={"health": sick("n1", power_brake_percent=50.0 * (days == 1))})
    changed = {"n2": {"speed": 0.8}, "n3": {"health": sick("n3", power_brake_percent=40.0)}}
    night(0, hosts, n1={"health": sick("n1", power_brake_percent=0.0)}, n4={"status": "untested"}, **changed)


def test_each_node_has_its_latest_figures_health_verdict_and_age(fleet):
    series = written()
    assert values(series, "node_verdict") == {"n1": 0, "n2": 1, "n3": 1, "n4": 2, 'a\\"b\\\\c': 0}
    assert values(series, "finding", "code", host="n2") == {"below_bar": 1}
    assert values(series, "finding", "code", host="n3") == {"power_brake": 1}
    assert values(series, "verdict") == {None: 1}
    rates = values(series, "figure", metric="tokens_per_second")
    assert (rates["n1"], rates["n2"]) == approx((100_000, 80_000))
    assert values(series, "figure_ratio", metric="tokens_per_second")["n2"] == approx(0.8)
    assert values(series, "device_health", metric="power_brake_percent") == {"n1": 0, "n3": 40}
    ages = values(series, "run_age_seconds")
    assert (ages["n1"], ages["n4"]) == approx((3480, 86400 + 3480), abs=300)

    assert values(written("--fail-below", 0.7, "--out", "page.md", code=1), "node_verdict")["n2"] == 0
    Path("contract.yaml").write_text("checks: [{metric: tokens_per_second, at_least: 200000}]\n")
    assert values(written("--contract", "contract.yaml", code=1), "node_verdict")["n1"] == 1


def test_a_single_node_is_named_and_a_doubted_figure_is_left_out():
    for days, speed in ((3, 1), (2, 1), (1, 1), (0, 0.8)):
        store(RUNS, *(result(speed=speed, minute=n, made={"sensor": "estimate"}, **ago(days)) for n in range(3)))
    series = written()
    assert values(series, "node_verdict") == {"n1": 1}
    assert values(series, "doubt", "code") == {"unmeasured_energy": 1}
    assert {"tokens_per_second", "tokens_per_wh"} & values(series, "figure", "metric").keys() == {"tokens_per_second"}


def test_a_test_that_has_stopped_passes_no_node():
    for days in (9, 8, 7):
        night(days)
    assert values(written(), "node_verdict") == {"n1": 2, "n2": 2, "n3": 2}


def recipe(since, code):
    """Runs the lines of the manual's GitLab job that judge the runs."""
    job = yaml.safe_load(re.search(r"```yaml\n(nightly:.*?)```", MANUAL, re.DOTALL)[1])["nightly"]
    for line in job["script"][2:]:
        line = line.partition("||")[0].replace("$RUNS", str(RUNS)).replace("$SINCE", since)
        perjoule(*shlex.split(line.replace("/shared/perjoule/", "").replace(".html", ".md"))[1:], code=code)


def test_a_new_pipeline_begins_green():
    night(1)
    perjoule("history", RUNS, "--fail-below", 0.95, code=2)
    recipe(day(1), 0)
    recipe(day(30), 2)  # a pipeline that loses its folder must not pass for ever


def test_a_new_normal_needs_no_moved_folder():
    for days in (3, 2, 1):
        night(days)
    night(0, ("n1", "n2"), n1={"speed": 0.9}, n2={"speed": 0.9})
    recipe(day(3), 1)
    recipe(day(0), 0)
    assert "earlier --since" in refusal("history", RUNS, "--since", day(-2))


def test_another_programs_file_is_kept():
    night(0)
    Path("node.prom").write_text("# HELP theirs\n")
    assert "not from an earlier report" in refusal("report", RUNS, "--out", "node.prom")
    assert "goes with --out FILE.prom" in refusal("report", RUNS, "--fail-below", 0.95)


@pytest.mark.slow
def test_promtool_takes_the_file_and_the_manuals_alert_names_the_nodes(fleet, tmp_path):
    programs, series = tool("Prometheus", tools.prometheus), written()
    text = Path("nightly.prom").read_text()
    linted = subprocess.run([programs / "promtool", "check", "metrics"], input=text, capture_output=True, text=True)
    assert (linted.returncode, linted.stderr) == (0, "")

    perjoule("report", RUNS, "--out", "weekly.prom")  # a second file in the same collector
    Path("rules.yml").write_text(re.search(r"```yaml\n(groups:.*?)```", MANUAL, re.DOTALL)[1])
    address = free_address()
    flags = ("--collector.disable-defaults", "--collector.textfile", f"--collector.textfile.directory={tmp_path}")
    with (
        running(programs / "prometheus-node-exporter", *flags, f"--web.listen-address={address}"),
        prometheus(programs, tmp_path, address, rules=[tmp_path / "rules.yml"]) as url,
    ):
        alerts = wait_for(lambda: ask(url, 'ALERTS{alertstate="firing"}'), "an alert", 60)
        assert ask(url, "node_textfile_scrape_error")[0]["value"][1] == "0"
        assert len(ask(url, '{report="nightly", __name__=~"perjoule_.*"}')) == len(series)
        assert ODD in {entry["metric"]["host"] for entry in ask(url, "perjoule_node_verdict")}
    named = {(alert["metric"]["host"], alert["metric"]["code"]) for alert in alerts}
    assert named == {("n2", "below_bar"), ("n3", "power_brake")}
