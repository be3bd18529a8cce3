"""Logs from nvidia-smi, jpwr and Zeus."""

import re

import pytest
from pytest import approx
from support.energy import measure, reasons
from support.in_process import perjoule, refusal

SMI = "timestamp, power.draw [W], clocks.sm [MHz]\n" + "".join(
    f"2024/01/01 23:59:{second}.500, {watts}.25 W, [Unknown Error]\n"
    for second, watts in ((57, 100), (58, 200), (59, 400))
)
SMI_JOULES = 450.5


def replayed(path):
    report = perjoule("measure", "--methods", f"replay:{path}").stdout
    joules, grade = re.search(r"\(([\d.]+) J\).*source replay, quality (\w+)", report).groups()
    return float(joules), grade, report


@pytest.mark.slow
def test_a_real_a100_log(test_data):
    assert replayed(test_data / "power/a100_load_203s.csv")[:2] == (approx(29065.7, rel=0.001), "fair")


def test_a_real_stuck_sensor(test_data):
    _, grade, report = replayed(test_data / "power/stuck_sensor.csv")
    assert grade == "poor" and "stuck sensor" in report


def test_a_real_zeus_log(test_data):
    assert replayed(test_data / "formats/zeus/sample.csv")[0] == approx(31.0, abs=0.05)


@pytest.mark.parametrize(
    "data",
    [
        SMI.encode(),
        SMI.replace("\n", "\r\n").encode("utf-8-sig"),
        SMI.encode("utf-16"),
        SMI.replace(", ", ";").replace(".25", ",25").replace(".500", ",500").encode(),
        SMI.replace(", ", "\t").upper().encode(),
        f"Power of node 7\n\n{SMI}\n,,\n{SMI.splitlines()[0]}\n2024/01/0".encode(),
        b"Time [s],Power [W]\n0,100.25\n1,200.25\n2,400.25",
        b"Time,Power\n2024-01-01 00:00:00.0,100250\n2024-01-01 00:00:01.0,200250\n2024-01-01 00:00:02.0,400250\n",
        b",timestamps,pynvml:0,pynvml:1\n0,10.0,80,20.25\n1,11.0,180,\n2,12.0,380,20.25\n",
        b"time_s, index, power.draw [W]\n0, 0, 80\n0, 1, 20.25\n1, 0, 180\n1, 1, [N/A]\n2, 0, 380\n2, 1, 20.25\n",
    ],
)
def test_every_way_of_saving_gives_the_same_energy(tmp_path, data):
    (tmp_path / "log.csv").write_bytes(data)
    assert replayed("log.csv")[0] == SMI_JOULES


TWO_GPUS = "time_s, power.draw [W]\n" + "".join(f"{n // 2 + n % 2 / 1000}, {100 + n % 2 * 200}\n" for n in range(20))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a,b\n1,2\n", "not a power log"),
        (SMI.replace(":58.", ":50."), "line 3: time goes backwards"),
        (SMI.replace("200.25 W", "lots"), "line 3: 'lots' is not a number"),
        (SMI.replace("200.25 W", "200,25 W"), "line 3: more cells"),
        (SMI.replace("2024/01/01", "01/02/2024", 2).replace("2024/01/01", "01/03/2024"), "day or the month"),
        ("timestamp,power\n0,1\n1,2\n", "unit of its power column"),
        ("Time,Power\n10:00:00,32.402\n10:00:01,32.402\n", "unit of its power column"),
        (SMI.replace("[W]", "[dBm]"), "another unit"),
        ("timestamp, power.draw\n20240101120000, 5\n20240101120001, 5\n", "is no Unix time"),
        (TWO_GPUS, "several GPUs"),
    ],
)
def test_an_ambiguous_log_is_refused(tmp_path, text, words):
    (tmp_path / "log.csv").write_text(text)
    assert words in refusal("measure", "--methods", "replay:log.csv")


@pytest.mark.slow
def test_under_a_command_the_log_plays_in_real_time_and_is_labelled(tmp_path):
    spikes = "".join(f"{n / 100}, {400 if n % 10 else 50}\n" for n in range(3000))  # as fast as the sampler
    (tmp_path / "log.csv").write_text("time_s, power.draw [W]\n" + spikes)
    total, _ = measure("replay:log.csv", seconds=2)
    assert (total.joules, total.source, total.complete) == (approx(365, rel=0.02), "replay", True)


@pytest.mark.slow
def test_under_a_command_an_impossible_reading_stays_out_of_the_counter(tmp_path):
    rows = "".join(f"{n / 100}, 0, {590 if n % 10 == 5 else 100 + n % 2}, 160\n" for n in range(6000))
    (tmp_path / "log.csv").write_text("time_s, index, power.draw [W], power.limit [W]\n" + rows)
    total, _ = measure("replay:log.csv", seconds=2)
    assert total.joules < 102 and "impossible readings" in reasons(total)


@pytest.mark.slow
def test_a_log_that_ends_early_is_not_stretched(tmp_path):
    (tmp_path / "log.csv").write_text("time_s, power.draw [W]\n0, 100\n0.5, 101\n1, 100\n")
    assert not measure("replay:log.csv", seconds=2)[0].complete


def test_a_last_row_that_is_left_out_is_named(tmp_path):
    (tmp_path / "log.csv").write_text("time (s),Power (W)\n0,100\n1,101\n2,100\n3,10")
    assert "line 5 may have been cut" in perjoule("measure", "--methods", "replay:log.csv").stdout
