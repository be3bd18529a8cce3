"""The cheapest load within the latency limits, and serving runs under check, compare, history and plan."""

import itertools
import json
from pathlib import Path

from pytest import approx
from support import in_process
from support.commands import read_json, rows
from support.made_runs import edit, make_run

from perjoule.analysis.loading import load_runs
from perjoule.analysis.loads import cheapest_load, load_sweeps
from perjoule.analysis.repeats import settings_of
from perjoule.core.run_folder import RunFolder
from perjoule.results.combine import combine_run

# By concurrency: tokens a second, and the 99th percentile of the time per token. The limit is 100 ms.
CURVE = {1: (100, 10), 8: (700, 12), 64: (4000, 40), 512: (9000, 150)}
NUMBERS = itertools.count()


def made(folder, concurrency, rate, tpot, cached=0, ttft_s=(0.2, 0.2), requests=None, **options):
    figures = {"ttft_p50_ms": 100, "ttft_p99_ms": 200, "tpot_p50_ms": tpot / 2, "tpot_p99_ms": tpot}
    requests = requests or max(100, 60 * rate // 256)
    figures.update(within_limits_percent=100, window_requests=requests, client_cpu_percent=5, client_lag_p99_ms=1)
    window = {"work": 60 * rate, "prompt_tokens": 1024, "cached_tokens": cached, "open_s": 60, "lag_median_s": 0}
    window.update(ttft_s=ttft_s, due_s=[10, 50])
    path = Path(folder, str(next(NUMBERS)))
    spec = {"concurrency": concurrency, "precision": None, "steps": None, **options}
    make_run(path, workload="serving", figures=figures, **spec)
    edit(path / "rank.0.json", lambda record: record.update(window={**record["window"], **window}, accelerators=[]))
    combine_run(RunFolder(path), path / "combined_energy.csv")
    return path


def sweep_of(folder, factors=(1,), **options):
    for concurrency, (rate, tpot) in CURVE.items():
        for factor in factors:
            made(folder, concurrency, rate * factor, tpot / factor, **options)


def answer(folder="runs"):
    (sweep,) = load_sweeps(settings_of(load_runs([Path(folder)]).runs))
    leader, findings = cheapest_load(sweep)
    return leader and sweep.load_of(leader), [finding.code for finding in findings]


def test_the_cheapest_load_is_the_highest_within_the_limits_and_the_page_draws_the_curve():
    sweep_of("runs")
    assert answer() == ("concurrency 64", [])
    for result in Path("runs").glob("*/result.json"):  # nothing depends on the workload's name
        edit(result, lambda record: [record[part].update(workload="mine:Own") for part in ("spec", "description")])
    shown = in_process.perjoule("report", "runs", "--out", "page.html").stdout
    for text in (shown, Path("page.html").read_text()):
        assert "the cheapest load within the limits is concurrency 64, with 0.0750 J/token" in text
        assert "J/token against TPOT p99" in text
    assert not [line for line in shown.splitlines() if "Most efficient" in line and "concurrency 512," in line]


def test_the_summary_has_the_cost_of_a_token_and_the_latencies():
    sweep_of("runs")
    in_process.perjoule("report", "runs", "--out", "summary.csv")
    (row,) = [row for row in rows(Path("summary.csv").read_text()) if row["concurrency"] == "64"]
    keys = ("joules_per_token", "ttft_p50_ms", "ttft_p99_ms", "tpot_p50_ms", "tpot_p99_ms")
    assert [float(row[key]) for key in keys] == approx([0.075, 100, 200, 20, 40], rel=1e-3)


def test_no_load_within_the_limits():
    sweep_of("runs", tpot_limit_ms=5.0)
    assert answer() == (None, ["beyond_limits"])
    done = in_process.perjoule("plan", "runs", "--tokens", "1e9", "--deadline-days", "1000", code=1)
    assert "No measured setting stays within its latency limits" in done.stdout


def test_an_estimate_or_a_doubted_load_leaves_the_choice_undecided():
    sweep_of("estimated", sensor="estimate")
    assert answer("estimated") == ("concurrency 64", ["unmeasured_energy"])
    made("runs", 8, 700, 12)
    made("runs", 64, 4000, 120, cached=512)  # without its fault it might have been within the limit
    assert answer() == ("concurrency 8", ["unsteady"])


def test_a_rate_that_the_server_cannot_sustain_holds_nothing_up():
    for rate in (700, 701):
        made("runs", None, rate, 12, request_rate=3.0)
    made("runs", None, 4000, 120, request_rate=30.0, ttft_s=(5, 30))
    assert answer() == ("request_rate 3", [])
    in_process.perjoule("plan", "runs", "--tokens", "1", "--deadline-days", "1")


def test_a_server_that_falls_behind_with_a_steady_first_token_is_not_the_cheapest_for_sure():
    made("runs", None, 2560, 12, request_rate=10.0, requests=600)
    assert answer() == ("request_rate 10", [])
    made("runs", None, 9000, 60, request_rate=40.0, requests=2400)  # it was asked for 10,240 tokens a second
    assert answer() == ("request_rate 40", ["unsteady"])


def test_too_few_requests_for_a_99th_percentile_leave_the_choice_undecided():
    made("runs", 1, 100, 10, requests=23)
    made("runs", 2, 200, 10, requests=50)
    assert answer() == ("concurrency 2", ["too_noisy"])
    made("runs", 2, 200, 10, requests=50)
    assert answer() == ("concurrency 2", [])  # the dearer load does not matter


def test_too_few_requests_for_a_99th_percentile_pass_no_contract_and_no_tender():
    Path("contract.yaml").write_text("checks: [{metric: tpot_p99_ms, at_most: 45}]")
    Path("suite.yaml").write_text("name: t\nbenchmarks: [{name: chat, run: serving, tags: [8B]}]\n")
    check = ("check", "runs", "--contract", "contract.yaml")
    for factor in (1, 1.001, 0.999):
        made("runs/chat", 1, 100 * factor, 40, requests=30)
    assert '"too_noisy"' in in_process.perjoule(*check, "--json", code=2).stdout
    score = in_process.perjoule("score", "suite.yaml", "--label", "A", "runs", "--allow", "code", "--json", code=2)
    assert [finding["code"] for finding in json.loads(score.stdout)["offers"][0]["findings"]] == ["too_noisy"]
    made("runs/chat", 1, 100.2, 40, requests=30)
    in_process.perjoule(*check)


def test_a_load_whose_noise_reaches_the_limit_is_undecided():
    for tpot in (90, 99, 104):
        made("runs", 64, 4000, tpot)
    assert answer() == ("concurrency 64", ["too_noisy"])
    assert (
        "past the limit" in in_process.perjoule("plan", "runs", "--tokens", "1", "--deadline-days", "1", code=2).stderr
    )


def test_an_offer_beyond_the_latency_limits_is_not_ranked_for_its_speed():
    Path("suite.yaml").write_text("name: t\nbenchmarks: [{name: chat, run: serving, tags: [8B]}]\n")
    for factor in (1, 1.001, 0.999):
        made("a/chat", 64, 4000 * factor, 40)
        made("b/chat", 64, 9000 * factor, 150, host="node2")
    offers = ("--label", "A", "a", "--label", "B", "b")
    record = json.loads(
        in_process.perjoule("score", "suite.yaml", *offers, "--allow", "code", "--json", code=None).stdout
    )
    codes = {offer["name"]: [finding["code"] for finding in offer["findings"]] for offer in record["offers"]}
    assert codes == {"A": [], "B": ["beyond_limits"]}


def test_plan_chooses_no_load_beyond_the_limits():
    sweep_of("runs", (1, 1.001))
    flags = ("--tokens", "1e9", "--deadline-days", "1000", "--json")
    (choice,) = json.loads(in_process.perjoule("plan", "runs", *flags).stdout)["choices"]
    assert "concurrency 64" in json.dumps(choice) and "concurrency 512" not in json.dumps(choice)


def test_compare_pairs_equal_loads_across_engines_and_check_holds_a_latency():
    sweep_of("a", (1, 1.001, 0.999))
    sweep_of("b", (0.8, 0.801, 0.799), engine="sglang")
    pairs = json.loads(in_process.perjoule("compare", "a", "b", "--json").stdout)["pairs"]
    assert [[each["name"] for each in pair["differences"]] for pair in pairs] == [["engine"]] * 4
    assert {pair["metrics"]["tpot_p99_ms"]["verdict"] for pair in pairs} == {"worse"}
    in_process.perjoule("compare", "a", "b", "--fail-below", "0.95", code=1)
    bounds = {"tpot_p99_ms": 45, "joules_per_token": 0.08}
    checks = [{"where": {"concurrency": 64}, "metric": key, "at_most": most} for key, most in bounds.items()]
    Path("contract.yaml").write_text(json.dumps({"checks": checks}))
    in_process.perjoule("check", "a", "--contract", "contract.yaml")
    in_process.perjoule("check", "b", "--contract", "contract.yaml", code=1)


def test_history_finds_the_night_on_which_serving_got_slower():
    for day in range(1, 15):
        rate = 4000 + day % 3 if day < 12 else 3000
        result = made("runs", 64, rate, 40) / "result.json"
        date = f"2026-01-{day:02}T00:00:00+00:00"
        result.write_text(json.dumps({**read_json(result), "started": date, "ended": date}))
    gate = ("history", "runs", "--fail-below", "0.95", "--as-of")
    in_process.perjoule(*gate, "2026-01-11")
    in_process.perjoule(*gate, "2026-01-14", code=1)
