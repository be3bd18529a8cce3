"""The real pynvml, against the fake library."""

import functools
import re

import pytest
from pytest import approx
from support.commands import BIN, DOUBLES, perjoule, refusal, run
from support.energy import measure, reasons, script

UUID = "GPU-a{}000000-1111-2222-3333-444444444444"


@pytest.fixture
def nvml(nvml):
    """With the UUIDs above."""
    return functools.partial(nvml, node="")


ACCURACY = """
    start = time.monotonic() + 3
    os.environ.update(FAKE_NVML_RAMP_AT=str(start), FAKE_NVML_RAMP_S="{seconds}")
    with get_power(["pynvml"], 100) as scope:
        time.sleep(max(0, start - time.monotonic()))
        before = time.monotonic()
        with scope.window("work"):
            time.sleep({seconds})
            after = time.monotonic()
    answer([before - start, after - start, scope.energy("work")[0]["pynvml:0"] * 3600])
"""


@pytest.mark.slow
@pytest.mark.parametrize(("seconds", "tolerance"), [(1, 0.01), (10, 0.002)])
@pytest.mark.parametrize(("low", "high"), [(300, 300), (100, 400)])
def test_error_against_a_known_signal(nvml, seconds, tolerance, low, high):
    before, after, joules = script(ACCURACY.format(seconds=seconds), nvml(gpus=1, watts=low, ramp_to=high))

    def truth(t):
        inside = min(t, seconds)
        return low * t + (high - low) * (inside**2 / seconds / 2 + t - inside)

    assert joules == approx(truth(after) - truth(before), rel=tolerance)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("visible", "shape", "expected"),
    [
        (None, {}, {f"pynvml:{n}": 300 + 10 * n for n in range(8)}),
        ("5", {}, {"pynvml:5": 350}),
        ("6,2", {}, {"pynvml:6": 360, "pynvml:2": 320}),
        ("1gpu2,-1,3", {}, {"pynvml:1": 310}),
        (f"{UUID.format(3)},GPU-a7", {}, {"pynvml:3": 330, "pynvml:7": 370}),
        # Under Slurm's device cgroups the job's one GPU is number 0, whether the others are hidden or refused.
        ("0", {"hidden": 0b11111011}, {"pynvml:0": 320}),
        ("0", {"denied": 0b11111011}, {"pynvml:2": 320}),
    ],
)
def test_only_the_visible_gpus_are_measured(nvml, visible, shape, expected):
    env = {**nvml(gpus=8, step=10, **shape), "CUDA_VISIBLE_DEVICES": visible}
    total, watts = measure("pynvml", env=env, seconds=0.3)
    assert watts == approx(expected)
    assert total.joules == approx(sum(expected.values()))
    assert (total.source, total.complete) == ("pynvml:gpu", True)


@pytest.mark.parametrize("visible", ["", "1,1", "-1", "9"])
def test_no_visible_gpu_is_said_before_the_command_starts(nvml, tmp_path, visible):
    env = {**nvml(), "CUDA_VISIBLE_DEVICES": visible}
    assert "no NVIDIA GPU is visible" in refusal(
        BIN / "perjoule", "measure", "--methods", "pynvml", "--", "touch", "ran", env=env
    )
    assert not list(tmp_path.iterdir())


def test_the_frameworks_uuid_beats_the_environment(nvml):
    code = f"""
        from pathlib import Path
        from perjoule.core.ranks import Rank
        from perjoule.energy.collector import Collector
        from perjoule.energy.files import rank_files
        from perjoule.energy.methods import select
        uuid = "{UUID.format(2)[4:]}"  # as torch spells it
        collector = Collector(rank_files(Path("p.csv"), 1), select((), "cuda"), 100, Rank(1, 2, 1, "n"), [uuid])
        collector.start()
        answer([(c.name, c.device, c.facts["enforced_limit_w"]) for c in collector.stop().channels])
    """
    assert script(code, {**nvml(), "CUDA_VISIBLE_DEVICES": "0,1,2,3"}) == [["pynvml:2", UUID.format(2), 400]]


def test_numbers_are_doubted_on_a_node_with_mixed_models(nvml):
    env = {**nvml(last_name="NVIDIA H100 PCIe"), "CUDA_VISIBLE_DEVICES": "0"}
    assert "CUDA_DEVICE_ORDER" in reasons(measure("pynvml", env=env, seconds=0.2)[0])
    assert "CUDA_DEVICE_ORDER" not in reasons(
        measure("pynvml", env={**env, "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}, seconds=0.2)[0]
    )


def test_a_mig_slice_measures_its_board_and_is_shared(nvml):
    env = {**nvml(mig=1, step=10), "CUDA_VISIBLE_DEVICES": "MIG-b1000000-1111-2222-3333-444444444444"}
    total, watts = measure("pynvml", env=env, seconds=0.3)
    assert watts == approx({"pynvml:1": 310})
    assert "shared device" in reasons(total)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ({"users": 1}, "shared device"),
        ({"reasons": 0x40}, None),  # a hot GPU is a sick device, measured well
        ({"reasons": 0x4 | 0x1 | 0x4000}, None),  # a power cap is normal, and unknown bits are let be
        ({"watts": 65, "counter_watts": 37}, "counter and integral disagree"),
        ({"watts": 200, "counter_watts": 0}, "counter did not move"),
        ({"counter_watts": -1}, None),
    ],
)
def test_the_figure_stands_and_the_grade_says_why_it_is_doubted(nvml, shape, expected):
    total, _ = measure("pynvml", env=nvml(gpus=1, **shape), seconds=2)
    assert total.joules == approx(shape.get("watts", 300))
    others = [reason.text for reason in total.reasons if not reason.text.startswith("short window")]
    assert [expected in text for text in others] == [True] if expected else not others


def test_a_grace_hopper_counter_is_the_modules_and_is_not_added(nvml):
    total, watts = measure(
        "pynvml", env=nvml(gpus=1, name="NVIDIA GH200 480GB", watts=110, module_watts=215), seconds=2
    )
    assert watts == approx({"pynvml:0": 110, "pynvml:0:module": 215})
    assert (total.joules, total.source) == (approx(110), "pynvml:gpu")
    assert "disagree" not in reasons(total)


def test_a_module_is_shared_where_other_jobs_have_its_cpu_and_its_gpu_is_not(nvml):
    env = {**nvml(gpus=1, name="NVIDIA GH200 480GB", module_watts=500), "SLURM_CPUS_ON_NODE": 0}
    total, _ = measure("pynvml", env=env, seconds=0.2)
    assert "shared" not in reasons(total) and "shared device" in total.apart[0].figure.reasons[-1].text


def test_a_superchip_without_gpu_power_falls_back_to_the_module_and_says_so(nvml):
    total, _ = measure("pynvml", env=nvml(gpus=1, no_power=1, module_watts=215), seconds=0.5)
    assert (total.joules, total.source) == (approx(215), "pynvml:module")


@pytest.mark.slow
def test_bindings_that_return_bytes_give_the_same_ids(nvml, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import pynvml\n"
        "for name in ('nvmlDeviceGetName', 'nvmlDeviceGetUUID', 'nvmlSystemGetDriverVersion'):\n"
        "    setattr(pynvml, name, lambda *a, call=getattr(pynvml, name): call(*a).encode())\n"
    )
    old, new = (measure("pynvml", env={**nvml(), **extra}, seconds=0.2)[0] for extra in ({"PYTHONPATH": tmp_path}, {}))
    assert [entry.channel for entry in old.counted] == [entry.channel for entry in new.counted] != []


@pytest.mark.slow
def test_reads_that_fail_for_a_while_leave_a_gap_that_the_counter_bridges(nvml):
    total, _ = measure("pynvml", env=nvml(gpus=1, fail_at=1, fail_s=1.5), seconds=4)
    assert total.joules == approx(300, rel=0.03)
    assert total.complete and "gaps" in reasons(total)
    assert total.counted[0].figure.basis == "counter"


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["fail_at", "block_at"])
def test_a_sensor_that_dies_midway_makes_the_total_incomplete(nvml, tmp_path, fault):
    total, _ = measure("pynvml", env=nvml(gpus=1, **{fault: 1}), seconds=3)
    assert (total.complete, total.quality) == (False, "poor")
    assert {"fail_at": "the power: NVMLError_GpuIsLost: GPU is lost", "block_at": "in time"}[fault] in reasons(total)
    assert next(tmp_path.glob("measured0/energy.*")).read_text() == ",0\npynvml:0,\n"


@pytest.mark.slow
def test_a_sensor_that_never_opens_does_not_stop_the_command(nvml, tmp_path):
    total, _ = measure("pynvml", env=nvml(init=-1), command=["touch", "ran"], flags=["--ignore-measure-errors"])
    assert (tmp_path / "ran").exists()
    assert total.joules is None and "no answer" in reasons(total)


def test_with_no_methods_the_sensors_that_are_there_are_used(nvml):
    assert "pynvml:gpu" in measure(env=nvml(), seconds=0.2)[0].source


def test_a_broken_driver_is_not_passed_over_in_silence(nvml):
    total, _ = measure(env=nvml(init=18), seconds=0.2)
    assert not total.complete and "pynvml" in reasons(total)


def test_a_driver_that_lacks_newer_functions_loses_only_their_answers(nvml, tmp_path):
    lacking = ("nvmlDeviceGetComputeRunningProcesses_v3", "nvmlDeviceGetCurrentClocksEventReasons")
    renamed = [f"-D{name}=old_{name}" for name in lacking]
    run("cc", "-w", "-shared", "-fPIC", *renamed, "-o", "libnvidia-ml.so.1", DOUBLES / "nvml.c")
    total, _ = measure("pynvml", env={**nvml(gpus=2, reasons=0x40), "LD_LIBRARY_PATH": tmp_path})
    assert (total.joules, total.complete) == (approx(600), True)
    assert total.counted[0].figure.throttled_s and reasons(total).count("cannot read the GPU's other users") == 1


def test_every_side_question_may_fail_and_the_terminal_says_how(nvml):
    facts = ("Name", "UUID", "Index", "MigMode", "EnforcedPowerLimit", "TotalEnergyConsumption", "FieldValues")
    faults = " ".join([*(f"nvmlDeviceGet{fact}:17" for fact in facts), "nvmlSystemGetDriverVersion:17"])
    said = perjoule("measure", "--methods", "pynvml", "--", "sleep", 0.3, env=nvml(gpus=2, faults=faults)).stderr
    joules, seconds = map(float, re.search(r"\(([\d.]+) J\) in ([\d.]+) s", said).groups())
    assert joules / seconds == approx(600, rel=0.02) and "incomplete" not in said
    assert said.count("Generic operating system error") == 7


@pytest.mark.slow
def test_a_side_question_that_never_returns_costs_no_sample(nvml):
    total, _ = measure("pynvml", env=nvml(gpus=1, faults="nvmlDeviceGetComputeRunningProcesses_v3:-1"), seconds=3.5)
    assert (total.joules, total.complete) == (approx(300), True) and "no answer" in reasons(total)


def test_a_lost_gpu_is_nothing_to_a_job_that_names_another(nvml):
    env = {**nvml(lost=0b1, step=10), "CUDA_VISIBLE_DEVICES": UUID.format(2)}
    total, _ = measure("pynvml", env=env, seconds=0.2)
    assert total.joules == approx(320) and "GPU 0" not in reasons(total)
    env["CUDA_VISIBLE_DEVICES"] += "," + UUID.format(0)
    assert "was not found" in reasons(measure("pynvml", env=env, seconds=0.2)[0])


def test_a_gpu_cannot_draw_several_times_its_limit(nvml):
    total, _ = measure("pynvml", env=nvml(gpus=1, cap=120, watts=480, counter_watts=-1), seconds=0.2)
    assert total.joules is None and "at its limit of 120 W" in reasons(total)


def test_one_sentinel_leaves_the_figure_as_it_is(nvml):
    total, _ = measure("pynvml", env=nvml(gpus=1, glitch="2:4294967295"), seconds=0.5)
    assert (total.joules, total.complete) == (approx(300), True) and "left out: 1," in reasons(total)


def test_a_limit_that_is_raised_midway_raises_what_is_possible(limited_gpus, tmp_path):
    (tmp_path / "limits/0").write_text("100000 0 0")
    raising = "echo 250000 0 0 > new; mv new limits/0; sleep 0.5"
    total, _ = measure("pynvml", env=limited_gpus(gpus=1, watts=240, counter_watts=-1), command=["sh", "-c", raising])
    assert total.complete and total.joules > 150 and "impossible" not in reasons(total)
