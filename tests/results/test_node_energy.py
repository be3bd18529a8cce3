"""The nodes' energy. Here a stand-in gives the answers that the real Prometheus cannot be made to give quickly."""

import contextlib
import json
import math
import re
import sys
import threading
import time
import urllib.parse
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from support import in_process
from support.commands import read_json, rows
from support.made_runs import edit, make_run
from support.prometheus import QUERY, answering, free_address

from perjoule.cli import combine
from perjoule.core.errors import InputError
from perjoule.core.files import write_record
from perjoule.core.run_folder import RunFolder
from perjoule.energy import prometheus
from perjoule.energy.scraped import scraped_figure
from perjoule.results.node_power import allow_token_for, fetch_node_power
from perjoule.suite import doctor
from perjoule.suite.sites import load_site

EPOCH = 1.7e9  # of a made run, whose window begins 12 s later
TOKEN = "s3cret-t0ken-9f2a"


def load_of(watts, every=1.0, until=math.inf, seconds=60, **labels):
    """A series that is idle outside the window."""
    moments = [moment for moment in (every * n - 99.5 for n in range(int((seconds + 300) / every))) if moment < until]
    values = [[EPOCH + t, str((watts if 12 < t < 12 + seconds else 200) + math.sin(t))] for t in moments]
    return {"metric": {"watts": str(watts), **labels}, "values": values}


@contextlib.contextmanager
def server(series_by_host, requests=None):
    def respond(request):
        query = urllib.parse.parse_qs(urllib.parse.urlsplit(request.path).query)["query"][0]
        host = re.fullmatch(r'node_watts\{hostname="(.*)"\}\[\d+s\]', query)[1]
        if requests is not None:
            requests.append(request.headers)
        data = {"resultType": "matrix", "result": series_by_host.get(host, [])}
        return 200, {}, json.dumps({"status": "success", "data": data})

    with answering(respond) as address:
        yield f"http://{address}"


def job(url, path="run", **options):
    """Two nodes, n-0 and n-1, on each of which four GPUs draw 1,200 W."""
    folder = RunFolder(Path(path))
    result = make_run(folder.path, **{"ranks": 8, "host": "n", "hz": 1, **options})
    for record in folder.rank_files():
        edit(record, lambda own: own.update(started_at=EPOCH, ended_at=EPOCH + 12 + own["window"]["seconds"]))
    source = url and {"url": url, "query": QUERY}
    write_record(folder.job, "job", {"spec": result["spec"], "world": result["ranks"], "prometheus": source})
    return folder


def combined(folder):
    argv = ["combine_energy.py", "--run", str(folder.path), "--output", str(folder.path / "combined_energy.csv")]
    with mock.patch.object(sys, "argv", argv):
        assert combine.main() == 0
    result = read_json(folder.result)
    assert result["status"] == "ok"
    return result


def bill(*flags):
    said = in_process.perjoule("report", "run", "--price", 1, "--out", "summary.json", *flags)
    return read_json("summary.json")["settings"][0]["bill_scope"], said


def test_the_nodes_are_billed_and_verified_from_the_folder_alone(capsys):
    with server({"n-0": [load_of(2000)], "n-1": [load_of(1600, every=10)]}) as url:
        result = combined(folder := job(url))
    assert result["metrics"]["node_energy_wh"] == approx(60, rel=1e-3)
    assert result["metrics"]["energy_wh"] == approx(40, rel=1e-3) and result["energy"]["source"] == "pynvml:gpu"
    node = result["energy"]["node"]
    assert (node["source"], node["quality"]) == ("prometheus:node", "fair")
    assert node["by_node_wh"] == approx({"n-0": 2000 / 60, "n-1": 1600 / 60}, rel=1e-3)
    assert re.search(r"^node_energy_wh: (59\.9|60)", capsys.readouterr().out, re.MULTILINE)

    assert combined(folder) == result  # the server has gone
    assert bill("--recompute")[0] == "node"
    in_process.perjoule("report", "run", "--out", "page.md", "--out", "summary.csv")
    assert re.search(r"Node energy.*Accelerators' share(?s:.*)\| 60\S* \| 67% \|", Path("page.md").read_text())
    assert float(rows(Path("summary.csv").read_text())[0]["accelerators_percent"]) == approx(66.67, rel=1e-3)
    in_process.perjoule("pack", "run", "--out", "offer.tar.gz")
    in_process.perjoule("report", "offer.tar.gz", "--recompute", "--out", "offer.json")
    edit(
        folder.node_power,
        lambda stored: stored["hosts"]["n-0"].update(watts=[2 * w for w in stored["hosts"]["n-0"]["watts"]]),
    )
    said = in_process.perjoule("report", "run", "--recompute", "--out", "edited.json", code=2).stderr
    assert "metrics.node_energy_wh" in said


@pytest.mark.parametrize("answer", [None, {}, {"labels": {}, "times": [2, 1], "watts": [1, 1]}, {"problem": 0}])
def test_a_damaged_file_of_samples_is_named_and_kept(answer):
    write_record(
        (folder := job(f"http://{free_address()}", ranks=1)).node_power, "node-power", {"hosts": {"n": answer}}
    )
    with pytest.raises(InputError, match=r"node_power\.json is damaged"):
        fetch_node_power(folder)
    assert read_json(folder.node_power)["hosts"] == {"n": answer}


def erratic():
    series = load_of(1600, every=10)
    series["values"] = [[moment, str(1500 + 1000 * (at % 2))] for at, (moment, _) in enumerate(series["values"])]
    return series


def changed(series, change):
    return {**series, "values": [[moment, change(moment - EPOCH, text)] for moment, text in series["values"]]}


@pytest.mark.parametrize(
    ("series", "why"),
    [
        ([], "no samples of this host"),
        ([load_of(1000, psu="a"), load_of(1000, psu="b")], "2 series match this host, and differ in psu"),
        ([load_of(2000)], "one series matches several hosts"),
        ([load_of(1100)], "less than its own devices drew"),
        ([load_of(1600, every=30)], "too sparse"),
        ([erratic()], "too sparse for how the power varies"),
        ([load_of(1600, until=40)], "readings cover only"),
        ([changed(load_of(1600), lambda t, text: "NaN" if 30 < t < 50 else text)], "gaps in 35%"),
        ([changed(load_of(1600), lambda t, text: "1600")], "stuck sensor"),
        ([changed(load_of(1600), lambda t, text: f"{float(text) * 1000}")], "impossible readings"),
    ],
)
def test_what_is_doubtful_gives_a_reason_and_no_figure(series, why, capsys):
    with server({"n-0": [load_of(2000)], "n-1": series}) as url:
        result = combined(job(url))
    assert result["metrics"]["node_energy_wh"] is None and not result["energy"]["node"]["complete"]
    assert (result["energy"]["complete"], result["energy"]["quality"]) == (True, "good")
    assert re.search(rf"incomplete \(prometheus:node\): n-(1|\[0-1\]): .*{why}", capsys.readouterr().out)
    assert bill()[0] == "accelerators"


@pytest.mark.parametrize(
    ("watts", "is_sound"),
    [
        (lambda t: 2400 if t < 305 else 600, True),  # it falls with the load
        (lambda t: 2400 + 24 * (t > 270), True),  # it moves by one step near the end
        (lambda t: 2400 + 24 * (t < 100), False),  # it froze
        (lambda t: 600 if t < 280 else 2400, False),  # it had frozen while the node was idle
        (lambda t: 600 + (t > 305), False),
    ],
)
def test_a_coarse_meter_under_a_steady_load_is_told_from_a_stuck_one(watts, is_sound):
    times = list(range(-150, 320, 15))
    figure = scraped_figure(times, list(map(watts, times)), [(1, 301)])
    assert (figure.complete and all(reason.grade != "poor" for reason in figure.reasons)) == is_sound
    if is_sound:
        assert figure.joules == approx(2400 * 300, rel=0.002)


def test_a_constant_meter_is_given_the_time_to_fall_after_the_job(monkeypatch):
    clock = [EPOCH + 73]  # the job has just ended, and the meter lags by 20 s
    constant = changed(load_of(2000, every=5), lambda t, _: "2000" if 5 < t < 92 else "600")

    def so_far(*_):
        times, watts = zip(*((at, float(text)) for at, text in constant["values"] if at <= clock[0]), strict=True)
        return [prometheus.RawSeries({}, list(times), list(watts))]

    def sleep(seconds):
        clock[0] += seconds

    monkeypatch.setattr(prometheus, "raw_series", so_far)
    monkeypatch.setattr("perjoule.results.node_power.time", mock.Mock(time=lambda: clock[0], sleep=sleep))
    result = combined(job("http://127.0.0.1:1", ranks=1))
    assert result["metrics"]["node_energy_wh"] == approx(2000 / 60) and result["energy"]["node"]["quality"] == "fair"
    assert clock[0] < EPOCH + 100

    clock[0], constant = EPOCH + 73, changed(constant, lambda *_: "2000")  # whatever the load does
    assert "stuck" in combined(job("http://127.0.0.1:1", "stuck", ranks=1))["energy"]["node"]["reasons"][0]
    assert clock[0] <= EPOCH + 73 + 75


@pytest.mark.parametrize(
    ("watts", "age_s", "said"),
    [
        (812, 0, r"ok  Prometheus +n7 draws 812 W, with a sample every 30 s\s+A window of under 150 s"),
        (812_000, 0, "--  Prometheus .* which no node can"),
        (812, 200, r"--  Prometheus +n7's last sample is 2\d\d s old"),
        (None, 0, "--  Prometheus +n7: Prometheus has no samples of this host"),
    ],
)
def test_doctor_asks_the_sites_server_for_one_node(watts, age_s, said, monkeypatch):
    monkeypatch.setenv("SLURMD_NODENAME", "n7")
    monkeypatch.setenv(prometheus.TOKEN, TOKEN)
    monkeypatch.setattr(doctor, "_devices", list)  # torch takes seconds to load
    monkeypatch.setattr(doctor, "_sensors", lambda _: [])
    values, requests = [[time.time() - age_s - 30 * back, str(watts)] for back in range(3)], []
    with server({"n7": [{"metric": {}, "values": values}] if watts else []}, requests) as url:
        Path("site.yaml").write_text(json.dumps({"prometheus_url": url, "node_power_query": QUERY}))
        shown = in_process.perjoule("doctor", "--site", "site.yaml").stdout
    assert re.search(said, shown) and TOKEN not in shown
    assert [headers["Authorization"] for headers in requests] == [f"Bearer {TOKEN}"]
    assert "Prometheus" not in in_process.perjoule("doctor", "--site", "local").stdout


def test_no_part_of_a_long_token_is_quoted_from_a_refusal():
    token = "a1" * 400
    echo = answering(lambda _: (400, {}, json.dumps({"error": f"cannot read {token}"})))
    with echo as address, pytest.raises(prometheus.NoAnswer, match=r"cannot read \*\*\*\)"):
        prometheus.raw_series(f"http://{address}", "watts{}", 0, 1, token)


def test_a_node_that_the_job_shared_has_no_figure():
    with server({"n": [load_of(2000)]}) as url:
        edit((folder := job(url, ranks=1)).rank(0), lambda record: record.update(shares_node=True))
        assert "shared device" in combined(folder)["energy"]["node"]["reasons"][0]
    assert bill()[0] == "accelerators"


def test_it_replaces_an_estimate_only_where_it_is_sound():
    on_cpus = {"ranks": 1, "sensor": "estimate", "device": "cpu", "system": "CPU", "precision": "fp32"}
    with server({"n": [load_of(600)], "sparse": [load_of(600, every=30)]}) as url:
        result = combined(job(url, **on_cpus))
        assert combined(job(url, "sparse", host="sparse", **on_cpus))["energy"]["source"] == "estimated"
    assert result["energy"]["source"] == "prometheus:node"
    assert result["metrics"]["energy_wh"] == result["metrics"]["node_energy_wh"] == approx(10, rel=1e-3)


def test_any_sensor_of_the_node_gives_the_figure_and_nothing_is_asked_unless_a_server_is_named():
    with mock.patch.object(prometheus, "raw_series", side_effect=AssertionError) as asked:
        result = combined(folder := job(None, ranks=1, sensor="node", watts=900))
    assert result["metrics"]["node_energy_wh"] == approx(15, rel=1e-3)
    assert not asked.called and not folder.node_power.exists()


def test_combining_again_fills_the_figure_in_and_takes_no_samples_away():
    series = {"n": [load_of(2000, until=40)]}
    folder = job(f"http://{free_address()}", ranks=1)
    assert "cannot be reached" in combined(folder)["energy"]["node"]["reasons"][0]
    with server(series) as url:
        edit(folder.job, lambda record: record["prometheus"].update(url=url))
        partial = combined(folder)
        series["n"] = []
        assert combined(folder) == partial
        series["n"] = [load_of(2000)]
        assert combined(folder)["metrics"]["node_energy_wh"] == approx(2000 / 60, rel=1e-3)


def test_a_server_that_hangs_is_waited_for_once(monkeypatch):
    monkeypatch.setattr(prometheus, "TIMEOUT_S", 0.2)
    requests, release = [], threading.Event()

    def hang(request):
        requests.append(request)
        release.wait(30)
        return 500, {}, ""

    with answering(hang) as address:
        allow_token_for(f"http://{address}")
        folders = [job(f"http://{address}", name, ranks=1) for name in "abc"]
        results = [combined(folder) for folder in folders]
        release.set()
        assert len(requests) <= 1
        assert all("did not answer in time" in result["energy"]["node"]["reasons"][0] for result in results)


@pytest.mark.parametrize(
    ("status", "body", "why"),
    [
        (401, "", "Set PERJOULE_PROMETHEUS_TOKEN"),
        (404, "not found", "Check prometheus_url"),
        (200, "<html>Log in</html>", "not one of Prometheus"),
        (422, json.dumps({"error": f"no tenant for {TOKEN}"}), "no tenant for ***"),
    ],
)
def test_a_refusal_is_named_and_the_token_is_not_stored(status, body, why, monkeypatch):
    monkeypatch.setenv(prometheus.TOKEN, TOKEN)
    with answering(lambda _: (status, {}, body)) as address:
        assert why in combined(job(f"http://{address}", ranks=1))["energy"]["node"]["reasons"][0]
    assert not any(TOKEN in path.read_text() for path in Path("run").iterdir())


def test_the_token_goes_only_to_a_server_that_the_users_own_site_named(monkeypatch):
    monkeypatch.setenv(prometheus.TOKEN, f"{TOKEN}\n")
    monkeypatch.setenv("PERJOULE_CACHE", "cache")
    seen, redirected = [], []

    def redirect(request):
        redirected.append(request.headers["Authorization"])
        return 302, {"Location": url + request.path}, ""

    with server({"n": [load_of(2000)]}, seen) as url, answering(redirect) as address:
        combined(job(url, "a vendor's", ranks=1))
        allow_token_for(f"http://{address}")
        combined(job(f"http://{address}", "own", ranks=1))
    assert redirected == [f"Bearer {TOKEN}"] and [headers["Authorization"] for headers in seen] == [None, None]


@given(st.floats(0.2, 15), st.floats(0, 1), st.floats(300, 9000), st.floats(0, 100))
def test_a_steady_load_is_exact_wherever_the_scrapes_fall(every, phase, watts, pause):
    spans = [(100.0, 190.0), (190 + pause, 280 + pause)]
    times = [every * (n + phase) for n in range(int(500 / every))]
    readings = [(watts if any(a <= t <= b for a, b in spans) else 100) + n % 2 / 100 for n, t in enumerate(times)]
    assert scraped_figure(times, readings, spans).joules == approx(180 * watts, rel=1e-3)


@pytest.mark.parametrize(
    ("url", "query", "why"),
    [
        ("https://m.example.org", None, "go together"),
        (None, QUERY, "go together"),
        ("m.example.org", QUERY, "is no address"),
        ("https://me:hunter2@m.example.org", QUERY, "takes no login"),
        ("https://m.example.org", f"sum({QUERY})", "no plain selector"),
        ("https://m.example.org", f"{QUERY} + {QUERY}", "no plain selector"),
        ("https://m.example.org", "node_watts{hostname={host}}", "no plain selector"),
        ("https://m.example.org", 'node_watts{hostname!="{host}"}', "no label that matches"),
        ("https://m.example.org", 'node_energy_joules{hostname="{host}"}', "not in watts"),
    ],
)
def test_a_site_that_cannot_work_is_refused(url, query, why):
    Path("site.yaml").write_text(json.dumps({"prometheus_url": url, "node_power_query": query}))
    with pytest.raises(InputError, match=why) as refused:
        load_site(Path("site.yaml"))
    assert "hunter2" not in str(refused.value)
