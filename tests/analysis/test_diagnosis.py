"""Why a node is slow, as `check` and `history` say it. tests/e2e/test_sick_nodes.py plants causes in drivers."""

import json
import shlex
from pathlib import Path
from xml.etree import ElementTree

import pytest
from support import made_gpus
from support.in_process import perjoule
from support.made_fleet import result, store, store_as_jube
from support.made_gpus import NETWORK, each_node, fleet, pairs, training

from perjoule import track
from perjoule.analysis.diagnosis import diagnose
from perjoule.analysis.fleet import fleets, like_settings
from perjoule.analysis.repeat_command import repeat_command
from perjoule.analysis.run import run_from
from perjoule.report.nodes import nodes_section

RUNS = Path("runs")
PROBES = "{metric: matmul_tflops, at_least: 600}", "{metric: host_to_device_gb_per_s, at_least: 45}"
SLOW, SLOW_LINK = {"matmul_tflops": 0.8}, {"host_to_device_gb_per_s": 0.5}
LOW_CLOCK = {"gpu_clock_mhz": 1350, "power_capped_percent": 0, "power_w": 560, "temperature_c": 58}
HOT = {**SLOW, **LOW_CLOCK, "temperature_c": 88}
CAPPED_LATER = {"lowest_power_limit_w": 450, "mean_power_limit_w": 560, "power_capped_percent": 99}
BRAKED = {**LOW_CLOCK, "power_brake_percent": 100, "hardware_slowdown_percent": 100}


def check(results, *checks, flags=("--json",), code=None):
    store_as_jube(RUNS, *results)
    Path("contract.yaml").write_text("checks:\n" + "".join(f"  - {each}\n" for each in checks or PROBES))
    shown = perjoule("check", RUNS, "--contract", "contract.yaml", *flags, code=code).stdout
    return json.loads(shown) if "--json" in flags else shown


def causes(record):
    return {d["host"]: [(cause["code"], cause["device"]) for cause in d["causes"]] for d in record["diagnoses"]}


def on_gpu_2(*codes):
    return [(code, "GPU 2") for code in codes]


@pytest.mark.parametrize(
    ("figures", "expected"),
    [
        ({**HOT, "thermal_throttled_percent": 60}, on_gpu_2("cooling")),
        (HOT, on_gpu_2("cooling")),
        ({**HOT, "thermal_throttled_percent": 2}, on_gpu_2("cooling")),
        ({**SLOW, **BRAKED}, on_gpu_2("power_supply")),
        ({**SLOW, **LOW_CLOCK, "hardware_slowdown_percent": 90}, on_gpu_2("power_supply")),
        ({**SLOW, **LOW_CLOCK, "enforced_limit_w": 560, "power_capped_percent": 99}, on_gpu_2("power_limit")),
        ({**SLOW, **LOW_CLOCK, **CAPPED_LATER}, on_gpu_2("power_limit")),
        ({**SLOW, **LOW_CLOCK, "set_clocks_percent": 100}, on_gpu_2("set_clocks")),
        ({**SLOW, **LOW_CLOCK, "lowest_gpu_clock_mhz": 1350}, on_gpu_2("set_clocks")),
        ({**SLOW_LINK, "pcie_width": 8}, on_gpu_2("narrow_link")),
        ({"pcie_generation": 3}, on_gpu_2("narrow_link")),
        ({"nvlinks_up": 12}, on_gpu_2("narrow_link")),
        ({"remap_pending": 1}, on_gpu_2("memory_errors")),
        ({"xids": [95]}, on_gpu_2("memory_errors")),
        ({**SLOW, "corrected_memory_errors": 10**6}, on_gpu_2("memory_errors")),
        ({**SLOW, "firmware": "95.0"}, on_gpu_2("driver_or_firmware")),
        ({**SLOW, "busy_percent": 70}, [("slow_host", None)]),
        # What is there, and cannot explain it.
        (SLOW, on_gpu_2("unknown")),
        (SLOW_LINK, on_gpu_2("unknown")),
        ({**SLOW, "pcie_width": 8}, on_gpu_2("narrow_link", "unknown")),
        ({**SLOW, "uncorrected_memory_errors": 1}, on_gpu_2("memory_errors", "unknown")),
        ({**SLOW, "thermal_throttled_percent": 2}, on_gpu_2("unknown")),
        ({**SLOW, **CAPPED_LATER, "mean_power_limit_w": 695}, on_gpu_2("unknown")),
        ({**SLOW, "enforced_limit_w": 680, "power_w": 680}, on_gpu_2("power_limit", "unknown")),
        ({**SLOW, "temperature_c": 88, "gpu_clock_mhz": 1700}, on_gpu_2("unknown")),
        ({**SLOW, "firmware": "96.00.89.00.01"}, on_gpu_2("unknown")),  # sound nodes have it too
        ({"firmware": "95.0", "corrected_memory_errors": 10**6, "xids": [13]}, None),
    ],
)
def test_a_cause_is_named_only_where_the_evidence_says_it(figures, expected):
    record = check(each_node(fleet(8, n003={2: figures})))
    assert causes(record) == ({"n003": expected} if expected else {})


@pytest.mark.parametrize("capped", [["n003"], [f"n00{number}" for number in range(1, 9)]])
def test_a_cap_that_begins_during_a_run_is_named_on_one_node_and_on_all(capped):
    nodes = fleet(8, **{host: {2: {**SLOW, **LOW_CLOCK, **CAPPED_LATER}} for host in capped})
    for gpus in nodes.values():
        gpus[2].setdefault("lowest_power_limit_w", 700)
    record = check(each_node(nodes))
    assert causes(record) == dict.fromkeys(capped, on_gpu_2("power_limit"))
    assert "fell from 700 W to 450 W during the run" in record["diagnoses"][0]["causes"][0]["evidence"]


def test_one_fault_of_all_gpus_takes_one_line_and_json_has_each():
    hot = {number: {**HOT, "matmul_tflops": 0.8 + number / 100, "thermal_throttled_percent": 60} for number in range(4)}
    hot[0].update(gpu_clock_mhz=1300, thermal_throttled_percent=70, pcie_width=8)
    hot[1].update(pcie_width=4)
    shown = check(each_node(fleet(8, n003=hot)), flags=(), code=1)
    all_four = "GPUs 0, 1, 2, 3"
    assert f"{all_four}: 528 (margin -12.00%) is below 600 (GPU 0; the others have 534.6 to 547.8)." in shown
    assert f"{all_four}: thermal slowdown for 70% of the window (the figures are GPU 0's)." in shown
    assert shown.count("cooling") == 1 and f"Likely cause, on {all_four}: cooling" in shown
    assert "PCIe x8" in shown and "PCIe x4" in shown and shown.count("serial number") == 4
    assert len(check([])["diagnoses"][0]["causes"]) == 6
    nightly = perjoule("history", RUNS, "--fail-below", 0.95, "--as-of", "2026-03-02", code=1).stdout
    assert nightly.count("Failed: Health") == 1


def test_a_figure_of_the_work_is_not_put_down_to_the_machine():
    results = [training(fleet(1, n001={2: {"corrected_memory_errors": 10**6}}))]
    record = check(results, "{metric: loss, at_most: 0.001}")
    assert causes(record) == {"n001": [("unknown", None)]}
    assert "the code and the data" in record["diagnoses"][0]["causes"][0]["evidence"]


def test_a_users_logged_figure_is_repeated_by_their_own_program():
    with track("mine", unit="tokens", out=RUNS / "1") as run:
        for _ in range(20):
            run.step(100)
        run.log(accuracy=0.7)
    shown = check([], "{metric: accuracy, at_least: 0.9}", flags=(), code=1)
    assert "probes" not in shown and "health" not in shown and "start your program again" in shown


def test_what_every_node_has_is_no_cause():
    nodes = fleet(8, n003={2: SLOW})
    for gpus in nodes.values():
        gpus[2].update(pcie_width=8, set_clocks_percent=100, power_capped_percent=0)
    assert causes(check(each_node(nodes))) == {"n003": on_gpu_2("unknown")}


def test_where_all_clocks_are_set_and_no_reason_is_named_a_hot_gpu_is_not_taken_for_a_setting():
    nodes = fleet(8, n003={2: HOT}, n004={2: {**SLOW, **LOW_CLOCK}})
    for gpus in nodes.values():
        for gpu in gpus:
            gpu.update(set_clocks_percent=100, power_capped_percent=None, thermal_throttled_percent=None)
    assert causes(check(each_node(nodes))) == {"n003": on_gpu_2("cooling"), "n004": on_gpu_2("unknown")}


def test_a_node_with_a_slow_network_is_told_from_its_partners():
    record = check(pairs(fleet(8), slow=["n003"]), f"{{metric: {NETWORK}, at_least: 150}}")
    assert causes(record) == {"n003": [("network", None)]} and record["failing_nodes"] == "n003"


def test_in_training_the_gpu_that_holds_the_others_up_is_named():
    nodes = fleet(6, n003={2: {**HOT, "thermal_throttled_percent": 0}})  # no reason is named, as on an MI250
    hosts = list(nodes)
    results = [training({h: nodes[h] for h in hosts[at : at + 2]}, 0.8 if at == 2 else 1) for at in (0, 2, 4)]
    record = check(results, "{metric: tokens_per_second, at_least: 90000}")
    assert causes(record) == {"n003": on_gpu_2("cooling"), "n004": [("held_up", None)]}
    page = perjoule("report", RUNS, "--contract", "contract.yaml", "--out", "page.md", code=1).stdout
    returned = page.partition("Nodes to return")[2].partition("Checks")[0]
    assert "n003" in returned and "n004" not in returned
    findings = record["diagnoses"][0]["findings"]
    assert {("beyond_bound", None), ("straggler", "GPU 2")} <= {(f["code"], f["device"]) for f in findings}
    assert shlex.split(record["diagnoses"][0]["repeat"][0]) == shlex.split(
        "perjoule run gpt2 --tag H100 --each-node n[003-004] -p duration=60 nodes=2 --out runs"
    )


@pytest.mark.parametrize(("workload", "benchmark"), [("gpt2", "gpt2-ipu"), ("capriccio", "capriccio")])
def test_a_run_on_ipus_is_repeated_by_a_benchmark_that_exists(workload, benchmark):
    run = run_from(training(fleet(1)), Path())
    run = run._replace(description=run.description._replace(workload=workload), traits=run.traits | {"device": "ipu"})
    assert shlex.split(repeat_command(run))[:3] == ["perjoule", "run", benchmark]


def test_one_run_alone_names_its_straggler_and_no_cause():
    record = check([training(fleet(4, n003={2: LOW_CLOCK}))], "{metric: tokens_per_second, at_least: 1}", code=0)
    assert causes(record) == {"n003": on_gpu_2("unknown")}
    assert [finding["code"] for finding in record["diagnoses"][0]["findings"]] == ["straggler"]


@pytest.mark.parametrize(
    ("figures", "code", "verdict"),
    [
        (BRAKED, "power_brake", "failed"),
        ({"power_brake_s": 0.3}, "power_brake", "failed"),
        ({"thermal_throttled_percent": 5}, "thermal_slowdown", "failed"),
        ({"hardware_slowdown_percent": 50, "temperature_c": 80}, "hardware_slowdown", "failed"),
        ({"uncorrected_memory_errors": 1}, "uncorrected_errors", "failed"),
        ({"remap_pending": 1}, "remap_pending", "failed"),
        ({"remap_failed": 1}, "remap_failed", "failed"),
        ({"uncorrected_memory_errors": None}, "health_unknown", "undecided"),
        ({"thermal_throttled_percent": 4, "corrected_memory_errors": 9, "remapped_rows": 3}, None, "passed"),
    ],
)
def test_a_sick_device_fails_its_node_however_fast_it_was(figures, code, verdict):
    record = check(each_node(fleet(3, n002={1: figures})), code={"passed": 0, "failed": 1, "undecided": 2}[verdict])
    *others, health = record["checks"]
    assert {each["verdict"] for each in others} == {"passed"} and health["check"] == "every device was healthy"
    assert [(f["code"], f["hosts"], f["device"]) for f in health["findings"]] == (
        [(code, "n002", "GPU 1")] if code else []
    )


def test_a_run_that_failed_says_what_became_of_its_gpu():
    nodes = fleet(3, n002={1: {"xids": [79]}})
    results = each_node(nodes)
    results[1].update(status="failed", reason="CUDA error", metrics={})
    assert causes(check(results, code=1)) == {"n002": [("lost_gpu", "GPU 1")]}


def crash(record):
    record.update(status="failed", reason="CUDA error", metrics={})
    return record


def test_a_crash_is_not_put_down_to_a_slot_that_is_narrow_by_design_and_its_xid_is_shown():
    nodes = fleet(3, n002={1: {"xids": [119]}})
    for gpus in nodes.values():
        gpus[3]["pcie_width"] = 8
    results = each_node(nodes)
    crash(results[1])
    record = check(results, code=1)
    assert causes(record) == {"n002": [("unknown", "GPU 1")]}
    assert "Xid 119" in record["diagnoses"][0]["causes"][0]["evidence"]


def test_the_partners_of_a_gpu_that_ended_a_run_are_not_to_be_returned():
    record = check([crash(training(fleet(3, n002={1: {"xids": [48]}})))], code=1)
    held_up = [("held_up", None)]
    assert causes(record) == {"n002": [("memory_errors", "GPU 1")], "n001": held_up, "n003": held_up}


def test_faults_of_different_runs_are_all_named():
    store_as_jube(RUNS, *each_node(fleet(3, n002={2: {"uncorrected_memory_errors": 1}})))
    record = check(each_node(fleet(3, n002={2: BRAKED}), night=1), code=1)
    assert causes(record) == {"n002": on_gpu_2("power_supply", "memory_errors")}


def test_bad_cooling_on_a_third_of_the_fleet_does_not_pass_for_scatter():
    hot = {"matmul_tflops": 0.88, "temperature_c": 84, "power_w": 640, "gpu_clock_mhz": 1500}
    hosts = ["n001", "n004", "n007", "n010"]
    record = check(each_node(fleet(12, **{host: {None: hot} for host in hosts})))
    assert causes(record) == {host: [("cooling", f"GPU {n}") for n in (3, 2, 1, 0)] for host in hosts}


def test_firmware_is_no_cause_where_a_gpu_beside_it_does_well_with_the_same():
    nodes = fleet(4, n003={None: {"firmware": "95.0"}, 2: {**SLOW, "memory_clock_mhz": 1600}})
    for gpus in nodes.values():
        gpus[0]["memory_clock_mhz"] = 2619
    record = check(each_node(nodes))
    assert causes(record) == {"n003": on_gpu_2("unknown")}
    assert "memory clock of 1,600 MHz against 2,619" in record["diagnoses"][0]["causes"][0]["evidence"]


def all_slow(count, **figures):
    return fleet(count, **{f"n{n:03}": {None: {**SLOW, **figures}} for n in range(1, count + 1)})


def test_a_loss_of_the_whole_fleet_is_put_down_neither_to_a_rarer_firmware_nor_to_a_brief_slowdown():
    nodes = all_slow(6)
    nodes["n002"][1]["thermal_throttled_percent"] = 2
    nodes["n003"][1]["firmware"] = "95.0"
    assert {code for own in causes(check(each_node(nodes))).values() for code, _ in own} == {"unknown"}


def silenced(record):
    for gpu in record["health"]:
        gpu["metrics"] = {"power_w": 694}
    return record


def test_health_that_no_driver_told_has_not_passed():
    record = check(map(silenced, each_node(fleet(3))), code=0)
    assert "every device was healthy" not in [each["check"] for each in record["checks"]] and record["health_unknown"]


@pytest.mark.parametrize(
    "silence", [silenced, lambda record: record["health"].clear(), lambda record: record["health"].pop()]
)
def test_nodes_that_told_less_than_another_are_undecided_however_many(silence):
    results = each_node(fleet(3))
    for record in results[1:]:
        silence(record)
    assert check(results, code=2)["undecided_nodes"] == "n[002-003]"


def test_after_a_repair_the_old_fault_counts_until_latest_sets_it_aside():
    store_as_jube(RUNS, *each_node(fleet(3, n002={1: BRAKED})))
    assert causes(check(each_node(fleet(3), night=1), code=1)) == {"n002": [("power_supply", "GPU 1")]}
    assert check([], flags=("--json", "--latest"), code=0)["diagnoses"] == []


def test_the_commands_repeat_every_pair_in_which_a_fault_showed():
    (diagnosis,) = check(pairs(fleet(4, n002={1: {"power_brake_s": 1}})), code=1)["diagnoses"]
    assert {shlex.split(command)[6] for command in diagnosis["repeat"]} == {"n[001-002]", "n[002-003]"}


def test_runs_without_health_are_judged_as_before():
    results = [result(f"n{n}", 0.8 if n == 2 else 1) for n in range(4)]
    record = check(results, "{metric: tokens_per_second, within: 5%}", code=1)
    assert len(record["checks"]) == 3 and record["health_unknown"] and causes(record) == {"n2": [("unknown", None)]}
    record = check([], "{metric: thermal_throttled_percent, at_most: 0}", code=2)
    assert {finding["code"] for finding in record["checks"][0]["findings"]} == {"no_figure"}


def test_a_named_check_bounds_a_health_figure_even_in_an_unsteady_window():
    results = each_node(fleet(3, n002={None: {"thermal_throttled_percent": 0}, 1: {"temperature_c": 91}}))
    results[1]["throughput"] = {"quality": "poor", "reasons": [{"code": "stall", "grade": "poor", "text": "stall"}]}
    clause = "{name: Clause 4.2, metric: temperature_c, at_most: 90}"
    shown = check(results, clause, flags=("--junit", "junit.xml"), code=1)
    row = " ".join(shown.splitlines()[2].split())
    assert row == "failed Clause 4.2: GPU temperature at most 90 °C 91 °C -1.11% n002 GPU 1"
    cases = ElementTree.parse("junit.xml").findall(".//testcase[@classname='perjoule.check.nodes']")
    failures = {case.get("name"): case.findtext("failure") for case in cases}
    assert failures.keys() == {"n001", "n002", "n003"} and [bool(f) for f in failures.values()] == [False, True, False]
    assert "Clause 4.2" in failures["n002"] and "GPU 1" in failures["n002"]


def test_a_draft_bounds_the_probes_rates_and_its_checks_fit_a_terminal():
    store(RUNS, *each_node(fleet(4)))
    perjoule("check", RUNS, "--write-contract", "draft.yaml")
    assert "matmul_tflops" in Path("draft.yaml").read_text() and "products" not in Path("draft.yaml").read_text()
    assert max(map(len, perjoule("check", RUNS, "--contract", "draft.yaml").stdout.splitlines())) <= 120


def history(*flags, code=0):
    return json.loads(perjoule("history", RUNS, "--as-of", "2026-03-08", "--json", *flags, code=code).stdout)


@pytest.mark.parametrize("count", [1, 4])
@pytest.mark.parametrize(
    ("figures", "expected"),
    [({2: HOT}, on_gpu_2("cooling")), ({None: {**SLOW, "driver": "570.1"}}, [("driver_or_firmware", None)])],
)
def test_history_says_why_a_node_became_slow(count, figures, expected):
    for night in range(6):
        store_as_jube(RUNS, *each_node(fleet(count, n001=figures if night == 5 else {}), night=night))
    assert causes(history("--fail-below", 0.95, code=1)) == {"n001": expected}


def test_history_names_a_fault_that_cost_no_speed_yet():
    for night in range(5):
        store_as_jube(RUNS, *each_node(fleet(3, n001={2: {"remap_pending": night // 4}}), night=night))
    assert causes(history()) == {"n001": on_gpu_2("memory_errors")}


def test_a_sick_gpu_fails_the_nightly_test_until_it_has_run_soundly():
    for night in range(6):
        sick = {"uncorrected_memory_errors": night // 5}
        store_as_jube(RUNS, *each_node(fleet(3, n001={2: sick}, n003={0: sick}), night=night))
    record = history("--fail-below", 0.95, "--junit", "junit.xml", code=1)
    assert record["check"]["failing_nodes"] == "n[001,003]"
    assert causes(record) == {"n001": on_gpu_2("memory_errors"), "n003": [("memory_errors", "GPU 0")]}
    (failed,) = ElementTree.parse("junit.xml").findall(".//testcase[failure]")
    assert failed.get("name") == "every device was healthy"
    store_as_jube(RUNS, *each_node(fleet(3), night=6))
    assert history("--fail-below", 0.95)["diagnoses"] == []


def test_a_limit_that_was_lowered_on_every_node_shows_beside_their_past():
    for night in range(5):
        store_as_jube(RUNS, *each_node(fleet(5), night=night))
    store_as_jube(RUNS, *each_node(all_slow(5, enforced_limit_w=450, power_w=447, gpu_clock_mhz=1350), night=5))
    found = causes(history("--fail-below", 0.95, code=1))
    assert len(found) == 5 and {code for own in found.values() for code, _ in own} == {"power_limit"}


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 5])
def test_a_sound_fleet_gets_no_cause(seed):
    """tests/bench/health.py counts over many seeds."""
    assert made_gpus.causes_in_a_sound_fleet(seed) == []


@pytest.mark.slow
def test_the_slowest_gpus_of_a_real_fleet_are_hot_and_draw_too_little(test_data):
    results = made_gpus.longhorn(test_data / "real/fleet_longhorn_v100_sgemm.csv")
    record = check(results, "{metric: matmul_tflops, at_least: 1}", code=0)
    named = {d["host"]: d["causes"][0] for d in record["diagnoses"] if d["causes"][0]["code"] != "unknown"}
    for slowest in results[:4]:
        (gpu,), cause = slowest["health"], named[slowest["hosts"][0]]
        heat, watts = gpu["metrics"]["temperature_c"], gpu["metrics"]["power_w"]
        assert cause["code"] == "cooling" and f"{heat:.0f} °C against 66 °C" in cause["evidence"]
        assert f"{watts:.0f} W against 297 W" in cause["evidence"]
    assert len(results) == 392 and len(named) <= 0.05 * 392

    # The chart of power names those, and not the sound ones that draw a little more than the rest.
    settings = like_settings([run_from(each, Path()) for each in results])
    all_fleets = fleets(settings)
    charts = nodes_section(all_fleets, [], lambda _: "#000000", diagnose(settings, all_fleets)).charts
    (power,) = (chart for chart in charts if chart.title.startswith("W/device"))
    assert {label.split()[0] for label in power.y.ticks.values() if label.startswith("GPU-")} == named.keys()


def test_a_node_that_is_repeated_as_advised_does_not_speak_for_the_machine():
    for night in range(4):
        store_as_jube(RUNS, *each_node(fleet(8), night=night))
    store_as_jube(RUNS, *each_node({"n003": fleet(8, n003={2: HOT})["n003"]}, night=3, minute=600))
    shown = perjoule("history", RUNS, "--metrics", "matmul_tflops", "--as-of", "2026-03-06").stdout
    assert "2026-03-05, when only n003 ran, is 19% lower than the best stable stretch of all nodes" in shown


def test_a_draft_does_not_call_a_figure_left_out_that_it_bounds():
    nodes = fleet(4)
    store_as_jube(RUNS, *each_node(nodes), *pairs(nodes))
    said = perjoule("check", RUNS, "--write-contract", "draft.yaml").stdout
    assert NETWORK in Path("draft.yaml").read_text() and f"Left out {NETWORK} for some settings:" in said
