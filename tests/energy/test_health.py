"""What a measurement records of each GPU's health, on the doubles of NVML and amdsmi."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from support.commands import DOUBLES, perjoule, run

from perjoule.energy.health import summarise
from perjoule.results.combine import combine_files


def measured(method, env, seconds=1.3):
    """The result of `measure` and `combine`."""
    perjoule("measure", "--methods", method, "--df-out", "out", "--", "sleep", seconds, env=env)
    return combine_files(list(Path("out").glob("energy.*")), Path("combined.csv"), None, None)


def amd(**setup):
    return {"PYTHONPATH": DOUBLES / "python", "FAKE_AMDSMI": json.dumps(setup), "CUDA_VISIBLE_DEVICES": None}


def figures(gpu, *keys):
    return [gpu["metrics"].get(key) for key in keys]


def test_each_nvidia_gpu_has_its_identity_and_its_own_figures(nvml):
    hot = {"reasons_1": 0x20, "temperature_1": 88, "clock_1": 1100}
    braked = {"reasons_2": 0x80, "reasons_share_2": 0.02}  # too brief for any poll
    worn = {"corrected_3": 7, "uncorrected_3": 2, "rows_3": 4, "pending_3": 1, "xid_3": 48, "links_down_3": 2}
    result = measured("pynvml", nvml(gpus=5, reasons_4=0x1, pcie_width_3=8, **hot, **braked, **worn))
    sound, hot, braked, worn, idle = result["health"]
    identity = [hot[key] for key in ("device", "serial", "pci_address", "firmware", "driver")]
    assert identity == ["GPU 1", "1650000000001", "0000:18:00.0", "92.00.19.00.10", "555.00"]
    assert figures(hot, "gpu_clock_mhz", "temperature_c", "memory_temperature_c") == [1100, 88, 92]
    reasons = ("thermal_throttled_percent", "power_brake_percent", "power_capped_percent", "set_clocks_percent")
    assert figures(sound, *reasons) == [0, 0, 0, 0]
    assert figures(hot, *reasons) == approx([100, 0, 0, 0], abs=5)
    assert figures(braked, *reasons) == approx([0, 2, 0, 0], abs=0.2)
    faults = ("corrected_memory_errors", "uncorrected_memory_errors", "remapped_rows", "remap_pending", "xid_events")
    assert figures(sound, *faults, "nvlinks_up", "pcie_width", "pcie_replays") == [0, 0, 0, 0, 0, 12, 16, 0]
    assert figures(worn, *faults, "nvlinks_up", "pcie_width") == [7, 2, 4, 1, 1, 10, 8] and worn["xids"] == [48]
    assert figures(sound, "enforced_limit_w", "mean_power_limit_w", "lowest_power_limit_w") == [400, 400, 400]
    assert figures(idle, "gpu_clock_mhz", "pcie_generation") == [None, None]
    assert not any("throttl" in reason for reason in result["energy"]["reasons"])


@pytest.mark.slow
def test_an_old_driver_is_polled_and_what_it_lacks_is_unknown(nvml, tmp_path):
    lacking = ("nvmlDeviceGetTemperatureV", "nvmlDeviceGetCurrentClocksEventReasons", "nvmlEventSetWait_v2")
    run(
        "cc",
        "-w",
        "-shared",
        "-fPIC",
        *(f"-D{n}=old_{n}" for n in lacking),
        "-o",
        "libnvidia-ml.so.1",
        DOUBLES / "nvml.c",
    )
    env = nvml(gpus=1, name="Tesla V100", reasons=0x80, no_reason_counters=1, no_ecc=1, rows=3, pending=1)
    (gpu,) = measured("pynvml", {**env, "LD_LIBRARY_PATH": tmp_path})["health"]
    assert figures(gpu, "power_brake_percent", "temperature_c", "remapped_rows", "remap_pending") == [100, 60, 3, 1]
    assert figures(gpu, "uncorrected_memory_errors", "xid_events") == [None, None] and not gpu["errors"]


@pytest.mark.slow
@pytest.mark.parametrize("code", [999, -1], ids=["fails", "never returns"])
def test_a_call_for_health_costs_no_power_sample(nvml, code):
    result = measured("pynvml", nvml(gpus=2, faults=f"nvmlDeviceGetTotalEccErrors:{code}"))
    assert result["energy"]["complete"] and result["energy"]["reasons"] == ["short window: under 5 s"]
    for gpu in result.get("health", []):
        assert figures(gpu, "uncorrected_memory_errors", "gpu_clock_mhz") == [None, 1410]
        assert gpu["errors"] == ["cannot read nvmlDeviceGetTotalEccErrors: Unknown Error"]
    assert ("health" in result) == (code == 999)


def test_each_amd_gpu_has_its_identity_and_its_own_figures():
    hot = {"hbm_thm": 0.4, "ppt": 0.1, "temperature": 101, "clock": 1500}
    worn = {"uncorrectable": 1, "deferred": 2, "pages": [0, 1], "pcie_speed": 80, "level": "DETERMINISM"}
    sound, hot, worn = measured("rocm", amd(watts=[600] * 3, release=7.0, health=[{}, hot, worn]))["health"]
    identity = [hot[key] for key in ("device", "serial", "pci_address", "driver")]
    assert identity == ["GPU 1", "692400000001", "0000:c2:00.0", "6.10.5"]
    keys = ("thermal_throttled_percent", "memory_thermal_percent", "power_capped_percent", "gpu_clock_mhz")
    assert figures(sound, *keys) == [0, 0, 0, 2100] and figures(hot, *keys) == approx([40, 40, 10, 1500], abs=1)
    assert sound["metrics"]["lowest_power_limit_w"] == sound["metrics"]["enforced_limit_w"]
    keys = ("uncorrected_memory_errors", "remapped_rows", "remap_pending", "pcie_generation", "set_clocks_percent")
    assert figures(sound, *keys) == [0, 0, 0, 5, 0] and figures(worn, *keys) == [3, 2, 1, 3, 100]


@pytest.mark.slow
def test_an_mi250_has_two_gpus_and_names_no_reason():
    first, second = measured("rocm", amd(watts=[500, 0], release=6.0, health=[{}, {"temperature": 99}]))["health"]
    keys = ("temperature_c", "power_w", "thermal_throttled_percent", "remapped_rows", "pcie_replays")
    assert figures(first, *keys) == [70, approx(500, rel=0.02), None, 0, None]
    assert figures(second, *keys) == [99, None, None, 0, None]


def summary(readings, window):
    (gpu,) = summarise(({"gpu": "pynvml:0", "at": at, "health": changes} for at, changes in readings), window)
    return gpu["metrics"]


@given(st.lists(st.sampled_from([0, 100]), min_size=12, max_size=12), st.integers(0, 4), st.integers(6, 9))
def test_a_share_is_of_the_window_and_leaves_its_pauses_out(percents, start, resumed):
    readings = [(second, {"thermal_throttled_percent": percent}) for second, percent in enumerate(percents)]
    inside = percents[start + 1 : 6] + percents[resumed + 1 :]
    found = summary(readings, [(start, 5), (resumed, 11)])
    assert found["thermal_throttled_percent"] == approx(sum(inside) / len(inside), rel=1e-5)


def test_a_power_limit_is_followed_through_the_window():
    readings = [(second, {"mean_power_limit_w": watts}) for second, watts in enumerate([300, 700, 700, 700, 500, 200])]
    assert summary(readings, [(0.5, 4.5)]) == {"mean_power_limit_w": 650, "lowest_power_limit_w": 500}


def test_readings_that_stopped_early_prove_no_health():
    clean = {"power_brake_percent": 0, "uncorrected_memory_errors": 0, "remap_pending": 1}
    assert summary([(0, clean), (1, {}), (2, {})], [(0, 60)]) == {"remap_pending": 1}
