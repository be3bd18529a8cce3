"""Power limits and node power for a user without root, through commands that the site names."""

import json
import shlex
import sys
import time
from pathlib import Path

import psutil
import pytest
from pytest import approx
from support.commands import DOUBLES, ROOT, read_json, run, script, start, train, wait_for
from support.energy import measure, reasons
from support.in_process import refusal

from perjoule.energy import site_commands
from perjoule.energy.channel import Target
from perjoule.energy.sensors.command import CommandSensor, watts_in
from perjoule.suite.sites import load_site

LIMIT_GPU = shlex.join([sys.executable, str(DOUBLES / "bin/limit-gpu")]) + " -i {uuid} -pl {watts}"
SET = """if True:
    import sys, time
    from perjoule.energy.limits import GpuControl, own_gpu
    GpuControl(own_gpu(None, 1)).set(150)
    time.sleep(float(sys.argv[1]))
"""
IPMITOOL = """
    Instantaneous power reading:                   812 Watts
    Minimum during sampling period:                 96 Watts
    Average power reading over sample period:      640 Watts
    Power reading state is:                   activated
"""


@pytest.fixture
def without_root(limited_gpus):
    def environment(command=LIMIT_GPU, **values):
        gpus = limited_gpus(faults="nvmlDeviceSetPowerManagementLimit:4", **values)
        return {**gpus, site_commands.POWER_LIMIT: command}

    return environment


def given(gpu):
    log = Path(f"limits/{gpu}.log")
    return [int(watts) for watts in log.read_text().split()] if log.exists() else []


@pytest.mark.slow
def test_a_run_sets_its_limit_through_the_command_and_records_the_node_beside_it(without_root, tmp_path):
    env = {**without_root(gpus=1), site_commands.NODE_POWER: "echo 900"}
    flags = ("--max-len", 16, "--steps", 3, "--energy-methods", "pynvml", "command", "--power-limit", 150)
    result = train(tmp_path / "run", *flags, env=env)
    assert (result["metrics"]["power_limit_w"], given(0)) == (150, [150, 250])
    assert result["energy"]["source"] == "command:node"  # the GPU lies inside it
    assert result["metrics"]["power_per_device_w"] == approx(900, rel=0.02)


@pytest.mark.slow
def test_the_search_finds_the_best_limit_through_the_command(without_root):
    limits = range(100, 251, 25)
    curve = " ".join(f"{limit}:{60 if limit == 175 else limit}" for limit in limits)
    zeus = {"ZEUS_TARGET_METRIC": 1, "ZEUS_ETA_KNOB": 1, "ZEUS_PROFILE_PARAMS": "1,4"}
    loop = (ROOT / "tests/support/paced_loop.py", json.dumps(dict.fromkeys(limits, 0.08)), 1, 38)
    script(*loop, env={**without_root(gpus=1, curve=curve), **zeus})
    assert read_json("zeus_log/bs8.power.json")["optimal_pl"] == 175000 and given(0)[-2:] == [175, 250]


@pytest.mark.parametrize("delay", [0, 1], ids=["after the command", "during the command"])
def test_the_limit_is_restored_after_sigkill(without_root, delay):
    Path("limits/1").write_text("180000 0 0")
    with start(sys.executable, "-c", SET, 60, env={**without_root(), "FAKE_LIMIT_DELAY": delay}) as process:
        wait_for(lambda: Path("setting").exists() if delay else given(1), "the command", 60)
        process.kill()
    wait_for(lambda: given(1) == [150, 180], "the restored limit", 30)
    assert not given(0)


def test_slurms_sigterm_to_the_guard_restores_while_the_run_hangs(without_root):
    with start(sys.executable, "-c", SET, 60, env=without_root()) as process:
        try:
            wait_for(lambda: given(1), "the limit", 60)
            psutil.Process(process.pid).children()[0].terminate()
            wait_for(lambda: given(1) == [150, 250], "the restored limit", 30)
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("sh -c 'echo a password is required >&2; exit 1'", "ended with code 1 (a password is required)"),
        ("absent-program", "cannot be started"),
        pytest.param("true", "reads 250 W after `true` took", marks=pytest.mark.slow),
    ],
)
def test_a_command_that_sets_no_limit_is_found_out(without_root, command, words):
    done = run(sys.executable, "-c", SET, 0, env=without_root(command + " {uuid} {watts}"), code=1)
    assert words in done.stderr and "not restored" not in done.stderr


def test_a_command_that_hangs_is_ended_with_its_children(monkeypatch):
    monkeypatch.setattr(site_commands, "TIMEOUT_S", 1)
    with pytest.raises(site_commands.CommandFailed, match="did not end within 1 s"):
        site_commands.run(["sh", "-c", "trap '' TERM; sleep 60 & echo $! > child; wait"])
    status = Path(f"/proc/{int(Path('child').read_text())}/status")
    wait_for(lambda: not status.exists() or "zombie" in status.read_text(), "the child's end", 20)


@pytest.mark.parametrize(
    "written",
    [
        "bin/cap 'a $(b)'\N{NO-BREAK SPACE}{uuid} -w={watts}",
        "[bin/cap, a $(b), {uuid}, '-w={watts}']",
        "\n- bin/cap\n- a $(b)\n- {uuid}\n- -w={watts}",
    ],
)
def test_a_sites_command_reaches_a_process_as_whole_words(tmp_path, monkeypatch, written):
    (tmp_path / "site.yaml").write_text(f"power_limit_command: {written}\n")
    for name, value in load_site(tmp_path / "site.yaml").command_variables.items():
        monkeypatch.setenv(name, value)
    words = site_commands.filled(site_commands.limit_command(), "GPU-1", 150.0)
    assert words == [str(tmp_path / "bin/cap"), "a $(b)", "GPU-1", "-w=150"]


@pytest.mark.parametrize(
    ("written", "words"),
    [
        ("cap {watts}", "lacks the placeholder {uuid}"),
        ("cap {gpu} {watts}", "unknown placeholder {gpu}"),
        ("cap 'a", "quotes"),
    ],
)
def test_a_wrong_command_is_refused(monkeypatch, written, words):
    Path("site.yaml").write_text(f"power_limit_command: {written}\n")
    assert words in refusal("doctor", "--site", "site.yaml")
    monkeypatch.setenv(site_commands.POWER_LIMIT, written)
    assert words in refusal("doctor")


@pytest.mark.parametrize(
    ("output", "watts"),
    [
        (IPMITOOL, 812),
        ("Current Power      : 812 Watts\r\nMinimum Power over sampling duration : 9 watts\r\n", 812),
        ("812.5\n", 812.5),
        ("812,5 W", 812.5),
        ("1.25 kW", 1250),
    ],
)
def test_a_reading_is_found(output, watts):
    assert watts_in(output) == watts


@pytest.mark.parametrize(
    "output",
    ["", "nan", "-1", "1,250", "410\n402\n", "error 17", "230 V", IPMITOOL.replace("activated", "deactivated")],
)
def test_other_output_is_no_reading(output):
    with pytest.raises(ValueError):
        watts_in(output)


def test_a_node_with_two_meters_counts_once(tmp_path):
    (tmp_path / "energy").write_text("1000 J")
    (tmp_path / "power").write_text("700 W")
    total, _ = measure(f"pm_counters:{tmp_path}", "command:echo 900", seconds=0.2)
    assert (total.joules, total.source) == (approx(700), "pm_counters:node")


def test_only_the_nodes_first_rank_runs_the_command():
    CommandSensor(Target("touch ran", 0, 1, None, owns_node=False))
    time.sleep(0.2)
    assert not Path("ran").exists()


@pytest.mark.slow
@pytest.mark.parametrize(("then", "words"), [("sleep 4", "took over 2 s"), ("exit 3", "ended with code 3")])
def test_a_slow_or_failing_command_leaves_a_gap_in_its_own_channel_only(nvml, then, words):
    command = f"command:sh -c 'if [ -e asked ]; then {then}; fi; touch asked; echo 900'"
    total, watts = measure("pynvml", command, env=nvml(gpus=1), seconds=3)
    assert not total.complete and words in reasons(total) and watts["command:node"] < 850
    (gpu,) = total.apart
    assert gpu.figure.complete and gpu.figure.samples > 15 and watts["pynvml:0"] == approx(300, rel=0.01)


@pytest.mark.slow
def test_doctor_says_what_this_user_may_read_and_set(without_root):
    def doctor(site, *flags):
        Path("site.yaml").write_text(site)
        code = "import sys; from perjoule.suite import doctor; doctor._devices = list; "
        code += "from perjoule.cli.main import main; "
        words = ("doctor", "--site", "site.yaml", *flags)
        return " ".join(
            run(sys.executable, "-c", code + "sys.exit(main())", *words, env=without_root("")).stdout.split()
        )

    allowed = f"power_limit_command: {json.dumps(LIMIT_GPU)}\nnode_power_command: echo 900\n"
    said = doctor(allowed)
    assert "ok Sensor command" in said and "250 W, of 100 to 250 W; runs would set it" in said and not given(0)
    assert "this user can set it through `" in doctor(allowed, "--try-power-limit") and given(0) == [250]
    said = doctor("node_power_command: sh -c 'exit 1'", "--try-power-limit")
    assert "-- Sensor command" in said and "ended with code 1" in said and "cannot set it No permission" in said
