"""AMD and Graphcore against their stand-ins, and the sensors that are files against made-up trees."""

import json
import os
import subprocess
import sys

import pytest
from pytest import approx
from support.commands import BIN, DOUBLES, read_json, refusal, train_ranks
from support.energy import measure, reasons, script

from perjoule.energy.channel import SHARED, Target
from perjoule.energy.sensors.cray import CraySensor

# Writes each value in turn into a file, as the kernel would, with time for a sample after each.
COUNT = """
import os, sys, time
for value in sys.argv[2:]:
    with open(sys.argv[1] + ".new", "w") as stream:
        stream.write(value)
    os.replace(sys.argv[1] + ".new", sys.argv[1])
    time.sleep(0.7)
"""


def tree(root, files):
    for name, value in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{value}\n")
    return root


def zone(name, label, microjoules=1000, wrap=262143328850):
    files = {"name": label, "energy_uj": microjoules, **({"max_energy_range_uj": wrap} if wrap else {})}
    return {f"{name}/{file}": value for file, value in files.items()}


def grace(root, folder="device"):
    watts = {"Module": 400, "Grace": 90, "CPU": 70, "SysIO": 5}
    files = {"hwmon9/device/name": "nvme"}
    for number, (label, value) in enumerate(watts.items()):
        files[f"hwmon{number}/{folder}/power1_oem_info"] = f"{label} Power Socket 0"
        files[f"hwmon{number}/{folder}/power1_average"] = value * 10**6
    return tree(root, files)


def amd(**setup):
    return {"PYTHONPATH": DOUBLES / "python", "FAKE_AMDSMI": json.dumps(setup), "CUDA_VISIBLE_DEVICES": None}


@pytest.mark.parametrize(("odd", "release"), [(0, 7.0), ("unsupported", 6.2), (None, 6.0)])
def test_an_mi250s_odd_dies_are_neither_zeros_nor_counted_again(odd, release):
    total, watts = measure("rocm", env=amd(watts=[89, odd, 93, odd], release=release), seconds=0.3)
    assert "shared" not in reasons(total) and "cannot read" not in reasons(total)
    assert watts == approx({"rocm:0": 89, "rocm:2": 93})
    assert total.complete and [entry.channel.covers for entry in total.counted] == [2, 2]


def test_an_odd_die_is_measured_through_its_card():
    env = {**amd(watts=[89, 0, 93, 0], hip=[0, 1, 2, 3]), "ROCR_VISIBLE_DEVICES": "3"}
    total, watts = measure("rocm", env=env, seconds=0.3)
    assert watts == approx({"rocm:2": 93})
    assert "shared device" in reasons(total)


def test_a_die_whose_twin_a_cgroup_hides_is_shared_or_has_no_figure():
    even, odd = (measure("rocm", env=amd(watts=[watts], model=0x740C), seconds=0.2)[0] for watts in (89, 0))
    assert even.joules == approx(89) and "shared device" in reasons(even)
    assert odd.joules is None and "the card's other die" in reasons(odd)


def test_a_single_gpu_without_readings_is_not_taken_for_its_neighbours_die():
    total, _ = measure("rocm", env=amd(watts=[400, "unsupported"], model=0x74A1), seconds=0.2)
    assert not total.complete and "AMDSMI_STATUS_NOT_SUPPORTED" in reasons(total)


def test_partitions_of_one_gpu_count_once_and_some_of_them_are_shared():
    env = {**amd(watts=[500] * 4 + [600] * 4, partitions=4, release=7.0), "ROCR_VISIBLE_DEVICES": "0,1,2,3,5"}
    total, watts = measure("rocm", env=env, seconds=0.2)
    assert watts == approx({"rocm:0": 500, "rocm:4": 600})
    assert reasons(total).count("shared device") == 1 and "rocm:4 covers 4 devices" in reasons(total)


def test_amds_power_limit_bounds_its_readings():
    assert measure("rocm", env=amd(watts=[900], old=True), seconds=0.2)[0].counted[0].figure.integral_j is None


def test_amds_side_questions_cost_only_their_answers():
    questions = ("gpu_device_uuid", "gpu_asic_info", "energy_count", "power_cap_info", "gpu_enumeration_info")
    env = amd(watts=[200, 300], release=7.0, faults={f"amdsmi_get_{question}": 10 for question in questions})
    total, _ = measure("rocm", env=env, seconds=0.2)
    assert (total.joules, total.complete) == (approx(500), True)
    assert reasons(total).count("AMDSMI_STATUS_NO_PERM") == len(questions)


def test_hip_numbers_select_within_rocrs():
    env = {
        **amd(watts=[100, 200, 300, 400], hip=[3, 2, 1, 0]),
        "ROCR_VISIBLE_DEVICES": "1,3",
        "HIP_VISIBLE_DEVICES": "0",
    }
    assert measure("rocm", env=env, seconds=0.3)[1] == approx({"rocm:2": 300})


@pytest.mark.slow
def test_an_amd_counter_is_scaled_by_its_resolution_and_a_frozen_one_is_set_aside():
    moving, frozen = (measure("rocm", env=amd(watts=[200], frozen=frozen))[0] for frozen in (False, True))
    figure = moving.counted[0].figure
    assert figure.counter_j == approx(figure.integral_j, rel=0.1)
    assert frozen.joules == approx(200) and "did not move" in reasons(frozen)


@pytest.mark.slow
def test_ipus_are_refreshed_and_only_ours_are_counted(ipus):
    code = """
        from pathlib import Path
        def attach(number, pid):
            Path(os.environ["FAKE_IPUS"], str(number)).write_text(json.dumps({"pid": pid, "monitor": True}))
        with get_power(["gc"], 50) as scope:
            attach(0, os.getpid()), attach(3, os.getpid()), attach(2, 1)
            time.sleep(0.3)
            with scope.window("work"):
                time.sleep(0.5)
        total = scope.total("work")
        answer([scope.df.iloc[[0, -1], 1:].fillna("blank").values.tolist(), total.complete, os.environ["GCDA_MONITOR"],
                [entry.channel.name for entry in total.counted]])
    """
    (first, last), complete, monitor, counted = script(code, ipus)
    assert first == ["blank"] * 4
    assert last == [100, "blank", "blank", 103]
    assert (complete, monitor, counted) == (True, "1", ["gc:0", "gc:3"])


def attach(ipus, number, pid=None, **more):
    (ipus["FAKE_IPUS"] / str(number)).write_text(json.dumps({"pid": pid or os.getpid(), "monitor": True, **more}))


@pytest.mark.slow
def test_one_ipus_fault_costs_no_other_its_reading(ipus):
    code = """
        from pathlib import Path
        def attach(number, **more):
            user = {"pid": os.getpid(), "monitor": True, **more}
            Path(os.environ["FAKE_IPUS"], str(number)).write_text(json.dumps(user))
        attach(0), attach(1, attributes={"ipu power": "sensor fault"})
        with get_power(["gc"], 50) as scope:
            attach(2, gone=True)
            time.sleep(0.2)
        answer([scope.df["gc:0"].iloc[-1], [reason.text for reason in scope.total().reasons]])
    """
    watts, texts = script(code, ipus)
    assert watts == 100 and "'sensor fault'" in texts[-1]


def test_an_ipu_that_nobody_holds_is_not_the_jobs(ipus):
    attach(ipus, 0, attributes={"user process id": ""})
    assert "shared device" in reasons(measure("gc", env=ipus, seconds=0.2)[0])


def test_ipus_that_never_report_power_give_no_figure(ipus):
    assert measure("gc", env=ipus, seconds=0.3)[0].joules is None


@pytest.mark.slow
@pytest.mark.parametrize("folders", [["device"], ["."], ["device", "."]])
def test_graces_nested_meters_count_as_the_module_alone_wherever_linux_puts_them(tmp_path, folders):
    for folder in folders:
        grace(tmp_path / "hwmon", folder)
    total, watts = measure("gh:hwmon", seconds=0.3)
    assert not total.duplicates
    assert watts["gh:CPU Power Socket 0"] == approx(70)
    assert (total.joules, total.source) == (approx(400), "gh:module")


def test_another_meters_fault_costs_grace_nothing(tmp_path):
    root = grace(tmp_path / "hwmon")
    (root / "hwmon9/power1_oem_info").mkdir()
    (root / "hwmon3/device/power1_average").unlink()
    total, _ = measure(f"gh:{root}", seconds=0.2)
    assert (total.joules, total.complete) == (approx(400), True)
    assert "Is a directory" in reasons(total) and "No such file" in reasons(total)


def test_a_module_meter_hides_the_gpu_inside_it(nvml, tmp_path):
    env = nvml(gpus=1, watts=110, module_watts=215)
    assert measure("pynvml", f"gh:{grace(tmp_path / 'hwmon')}", env=env, seconds=0.3)[0].joules == approx(400)


def test_overlapping_rapl_domains_are_left_out(tmp_path):
    zones = [("intel-rapl:0", "package-0"), ("intel-rapl:0:0", "core"), ("intel-rapl:0:1", "dram")]
    zones += [("intel-rapl:1", "psys"), ("intel-rapl-mmio:0", "package-0")]
    root = tree(tmp_path / "rapl", {name: v for args in zones for name, v in zone(*args).items()})
    step = 'for f in "$0"/*/energy_uj; do echo 50001000 > "$f.new"; mv "$f.new" "$f"; done; sleep 0.3'
    total, _ = measure(f"rapl:{root}", command=["sh", "-c", f"sleep 0.3; {step}", root])
    assert {entry.channel.name: entry.figure.joules for entry in total.counted} == approx(
        {"rapl:package-0": 50, "rapl:dram-0": 50}
    )
    assert total.source == "rapl:cpu+rapl:dram" and not total.apart


@pytest.mark.slow
@pytest.mark.parametrize(
    ("wrap", "joules", "doubted"), [(4_010_000_000, 10 + 10.01 + 20, False), (None, 10 + 20, True)]
)
def test_a_rapl_wrap_never_gives_negative_energy(tmp_path, wrap, joules, doubted):
    root = tree(tmp_path / "rapl", zone("intel-rapl:0", "package-0", 3_990_000_000, wrap))
    values = [3_990_000_000, 4_000_000_000, 10_000, 20_010_000]
    total, _ = measure(f"rapl:{root}", command=[sys.executable, "-c", COUNT, root / "intel-rapl:0/energy_uj", *values])
    assert total.counted[0].figure.joules == approx(joules)
    assert ("went backwards" in reasons(total)) == doubted


def test_one_zones_fault_costs_no_other_its_reading(tmp_path):
    root = tree(tmp_path / "rapl", {**zone("intel-rapl:0", "package-0", wrap="none"), "intel-rapl:0:0/enabled": 0})
    counter = root / "intel-rapl:0/energy_uj"
    total, _ = measure(f"rapl:{root}", command=[sys.executable, "-c", COUNT, counter, 30_001_000])
    assert total.counted[0].figure.joules == approx(30, rel=0.01)
    assert "intel-rapl:0:0 has no name" in reasons(total) and "max_energy_range_uj" in reasons(total)


def test_a_root_only_rapl_file_is_named(tmp_path):
    root = tree(tmp_path / "rapl", zone("intel-rapl:0", "package-0"))
    (root / "intel-rapl:0/energy_uj").chmod(0)
    as_user = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []
    message = refusal(*as_user, BIN / "perjoule", "measure", "--methods", f"rapl:{root}", "--", "true")
    assert "only root may read" in message and "--ignore-measure-errors" in message


def cray(root):
    watts = {"": 1500, "cpu_": 200, "memory_": 80, "accel0_": 300}
    files = {f"{part}power": f"{value} W 1700000000 us" for part, value in watts.items()}
    return tree(root, {**files, **{f"{part}energy": "1000 J 1700000000 us" for part in watts}, "freshness": 7})


def test_a_cray_node_counter_includes_its_parts(nvml, tmp_path):
    total, watts = measure("pynvml", f"pm_counters:{cray(tmp_path / 'pm')}", env=nvml(), seconds=0.3)
    assert watts["pm_counters:accel0"] == approx(300)
    assert (total.joules, total.source) == (approx(1500), "pm_counters:node")


def test_cray_values_from_two_updates_are_not_mixed(tmp_path):
    root = cray(tmp_path / "pm")
    sensor = CraySensor(Target(str(root), os.getpid(), 0, None))
    assert sensor.read()[0][:2] == (1500, 1000)
    (root / "freshness").unlink()
    os.mkfifo(root / "freshness")  # each read gets the next number
    ticking = "for n in 1 2 3 4 5 6; do echo $n > freshness; sleep 0.2; done"
    with subprocess.Popen(["sh", "-c", ticking], cwd=root):
        assert sensor.read()[0][:2] == (None, None)


@pytest.mark.slow
def test_a_node_wide_sensor_has_one_owner(tmp_path):
    methods = ("--energy-methods", f"gh:{grace(tmp_path / 'hwmon')}")
    result = train_ranks(2, tmp_path / "run", "--max-len", 8, "--steps", 2, *methods)
    assert [len(read_json(tmp_path / f"run/CPU_power.{rank}.summary.json")["channels"]) for rank in (0, 1)] == [4, 0]
    assert result["metrics"]["power_per_device_w"] == approx(200, rel=1e-3)


def test_a_node_wide_sensor_is_shared_where_slurm_gave_a_part_of_the_node(tmp_path):
    total, _ = measure(f"gh:{grace(tmp_path / 'hwmon')}", env={"SLURM_CPUS_ON_NODE": 0}, seconds=0.2)
    assert "shared device" in reasons(total)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("threads", "slurm", "shared"),
    [
        (2, {"CPUS_ON_NODE": 64, "THREADS_PER_CORE": 1}, False),
        (2, {"CPUS_ON_NODE": 96}, True),
        (2, {"CPUS_ON_NODE": 112}, False),  # the rest is the system's
        (1, {"CPUS_ON_NODE": 8, "JOB_CPUS_PER_NODE": "128(x2)"}, False),
        (1, {"CPUS_ON_NODE": 8, "JOB_CPUS_PER_NODE": "128(x2),36"}, True),
        (1, {"CPUS_ON_NODE": 128, "GPUS_ON_NODE": 0}, True),
    ],
)
def test_what_part_of_a_node_counts_as_all_of_it(tmp_path, monkeypatch, threads, slurm, shared):
    monkeypatch.setattr(os, "cpu_count", lambda: 128)
    monkeypatch.setattr("perjoule.energy.sharing.threads_per_core", lambda: threads)
    for name, value in slurm.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    assert CraySensor(Target(str(cray(tmp_path / "pm")), os.getpid(), 0, None)).read()[0][2] == SHARED * shared


@pytest.mark.slow
def test_the_estimate_is_the_commands_cpu_time_and_is_labelled():
    burn = "import time\nwhile time.process_time() < 1.5: pass"
    total, _ = measure("estimate:8", command=["sh", "-c", '"$0" -c "$1"; sleep 0.3', sys.executable, burn])
    assert total.counted[0].figure.joules == approx(1.5 * 8, rel=0.1)
    assert (total.source, total.quality) == ("estimated", "poor")
    assert "8.0 W per core" in reasons(total)
