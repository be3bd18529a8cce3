"""Readings that cannot be true, in journals, replayed logs and the logs that the combiner reads."""

import math
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from support.commands import BIN, refusal
from support.energy import reasons, write_journal

from perjoule.energy.channel import Channel
from perjoule.energy.journal import read_journal, read_log
from perjoule.energy.logs import PowerLog
from perjoule.energy.sensors.replay import replayed_channels
from perjoule.energy.totals import add_up
from perjoule.results.combine import combine_files

GPU = Channel("pynvml:0", "GPU-a", "gpu", tick_s=0.1, facts={"enforced_limit_w": 250.0})
CPU = Channel("rapl:package-0", "intel-rapl:0", "cpu", tick_s=0.001, wrap_j=262143)


def recorded(channels, reading, marks=()):
    """60 s at 10 Hz. `reading(n)` gives sample n's watts and joules, a pair for each channel."""
    samples = [[n / 10, *([*pair, 0] for pair in reading(n))] for n in range(601)]
    with tempfile.TemporaryDirectory() as folder:
        marks = [(0, "all", None), *marks, (60, None, "all")]
        return read_journal(write_journal(Path(folder, "journal"), channels, samples, marks))


def total(channel, watts=lambda n: None, joules=lambda n: None):
    return add_up([recorded([channel], lambda n: [(watts(n), joules(n))])])


def replayed(path):
    log = PowerLog(path)
    return add_up([read_log(log, "node", None, replayed_channels(log))])


def near(watts, n):
    return watts * (1 + n % 2 / 10_000)


@pytest.mark.slow
@given(
    st.dictionaries(
        st.sampled_from([0, 1, 7, 8, 300, 599, 600]),
        st.sampled_from([0, -1, 0.2, 900, 0xFFFF, 0xFFFFFFFF / 1000, math.nan, math.inf]),
        min_size=1,
        max_size=3,
    )
)
def test_a_brief_fault_costs_only_its_own_samples(faults):
    found = total(GPU, lambda n: faults.get(n, near(200, n)))
    assert (found.joules, found.complete, found.quality) == (approx(12_000, rel=2e-4), True, "good")
    assert f"impossible readings left out: {len(faults)}," in reasons(found)


@pytest.mark.parametrize(
    ("channel", "watts"),
    [
        (GPU, 800),
        (GPU, 1.1),
        (GPU._replace(facts=None), 0.3),
        (GPU._replace(facts={"enforced_limit_w": 4294967.295}), 250_000),
        (Channel("gc:0", "a", "ipu"), 4000),
        (Channel("gh:Module Power Socket 0", "socket 0", "module"), 0.0004),
        (Channel("pm_counters:node", "node", "node"), 4e6),
    ],
)
def test_a_sensor_that_is_always_impossible_gives_no_figure_and_says_why(channel, watts):
    found = total(channel, lambda n: near(watts, n))
    assert found.joules is None and f"the first {watts:.7g} W" in reasons(found)


@pytest.mark.parametrize(("last", "grade"), [(120, "fair"), (400, "poor")])
def test_a_longer_fault_is_graded_as_a_gap(last, grade):
    found = total(GPU, lambda n: 0xFFFF if 100 <= n < last else near(200, n))
    assert (found.joules, found.quality) == (approx(12_000, rel=2e-4), grade)


def test_a_fault_is_blamed_on_its_own_window():
    marks = [(0, "early", None), (30, "late", "early"), (60, None, "late")]
    recording = recorded([GPU], lambda n: [(7000 if n == 450 else near(200, n), None)], marks)
    assert not add_up([recording], "early").reasons and "7000 W" in reasons(add_up([recording], "late"))


def test_peaks_may_pass_the_limit_and_the_mean_may_not():
    assert not total(GPU, lambda n: 450 if n % 10 == 0 else near(220, n)).reasons
    assert not total(GPU, lambda n: near(4, n)).reasons  # idle
    over = total(GPU, lambda n: near(420, n))
    assert over.quality == "poor" and "far above the power limit of 250 W" in reasons(over)


@pytest.mark.parametrize("rate", [0.002, 9000, 2e7])
def test_a_counter_with_an_impossible_rate_is_set_aside(rate):
    alone = total(CPU._replace(wrap_j=None), joules=lambda n: rate * n / 10)
    assert alone.joules is None and "impossible" in reasons(alone)
    beside = total(GPU, lambda n: near(200, n), lambda n: rate * n / 10)
    assert (beside.joules, beside.quality) == (approx(12_000, rel=2e-4), "fair")


def test_a_counter_stands_in_for_impossible_power():
    found = total(GPU, lambda n: 0xFFFF, lambda n: 20 * n)
    assert (found.joules, found.quality, found.complete) == (approx(12_000), "fair", True)


def test_a_counter_that_leaps_loses_that_step():
    found = total(CPU, joules=lambda n: 20 * n + 1900 * (n > 300))
    assert found.joules == approx(12_000) and "jumped" in reasons(found)


@pytest.mark.parametrize("joules", [lambda n: 240 * (n // 10), lambda n: 24 * (max(n, 108) if n > 100 else n)])
def test_a_counter_that_moves_seldom_or_is_read_late_is_no_fault(joules):
    found = total(GPU, joules=joules)
    assert found.joules == approx(14_400) and not found.reasons


def test_logs_are_held_to_the_same_rule(tmp_path):
    rows = "".join(f"{n},{1.7e9 + n},{0xFFFF if n in (0, 30) else near(200, n)}\n" for n in range(61))
    path = tmp_path / "power.node.1.csv"
    path.write_text(",timestamps,rocm:0\n" + rows)
    found = replayed(path)
    assert (found.joules, found.complete) == (approx(12_000, rel=2e-4), True) and "65535 W" in reasons(found)
    energy = combine_files([path], tmp_path / "out/combined.csv", None, None)["energy"]
    assert energy["total_wh"] * 3600 == approx(12_000, rel=2e-4) and "65535 W" in energy["reasons"][0]


def test_a_log_with_no_possible_reading_is_refused(tmp_path):
    (tmp_path / "log.csv").write_text("time_s, power.draw [W]\n0, 25000\n1, 25100\n")
    assert "the first 25000 W" in refusal(BIN / "perjoule", "measure", "--methods", "replay:log.csv")


def test_a_logs_usual_interval_is_taken_from_all_its_rows(tmp_path):
    times = [n / 100 for n in range(1100)] + list(range(11, 2000))
    (tmp_path / "log.csv").write_text(
        ",timestamps,pynvml:0\n" + "".join(f"{n},{t},{near(200, n)}\n" for n, t in enumerate(times))
    )
    assert "gaps" not in reasons(replayed(tmp_path / "log.csv"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "joules", "grade", "notes"),
    [
        ("a100_load_203s", 29065.7, "fair", ["replay"]),
        ("a100_square_wave", 1308.8, "fair", ["short", "replay"]),
        ("a100_square_wave_external_meter", 1156.2, "fair", ["short", "replay"]),
        ("stuck_sensor", 32315.9, "poor", ["replay", "stuck"]),
    ],
)
def test_real_recordings_raise_no_false_alarm(test_data, name, joules, grade, notes):
    found = replayed(test_data / f"power/{name}.csv")
    assert (found.joules, found.quality, found.complete) == (approx(joules, abs=0.05), grade, True)
    assert [reason.text.split()[0] for reason in found.reasons] == notes


def zones(*names):
    return [CPU._replace(name=f"rapl:{name}", device=f"intel-rapl:{at}", wrap_j=9000) for at, name in enumerate(names)]


@pytest.mark.parametrize(
    ("second", "other", "watts"),
    [
        ("package-0-die-1", lambda n: 7000 + 9 * n, 90),
        ("package-0-die-1", lambda n: 7000.04 + 9 * n, 90),  # read a moment later
        ("package-0-die-1", lambda n: 7000 + 8 * n, 170),
        ("package-0-die-1", lambda n: 2000 + 9 * n, 180),
        ("package-1-die-0", lambda n: 7000 + 9 * n, 180),
    ],
)
def test_dies_that_show_one_counter_count_once(second, other, watts):
    recording = recorded(
        zones("package-0-die-0", second), lambda n: [(None, (7000 + 9 * n) % 9000), (None, other(n) % 9000)]
    )
    found = add_up([recording])
    assert (found.joules, found.quality) == (approx(60 * watts), "good")
    assert [entry.channel.facts["mirrors"] for entry in found.apart] == ["rapl:package-0-die-0"] * (watts == 90)


def test_mirrored_memory_zones_count_once_too():
    packages = zones("package-0-die-0", "package-0-die-1")
    memory = [c._replace(name=f"rapl:dram-{at}", device=f"{c.device}:0", scope="dram") for at, c in enumerate(packages)]
    recording = recorded(packages + memory, lambda n: [(None, 9 * n)] * 2 + [(None, n)] * 2)
    assert add_up([recording]).joules == approx(60 * 100)


def logged(tmp_path, title, cell):
    (tmp_path / "log.csv").write_text(f"Time (s),{title}\n" + "".join(f"{n},{cell(n)}\n" for n in range(101)))
    return replayed(tmp_path / "log.csv")


@pytest.mark.parametrize(
    ("title", "usual", "fault", "samples", "watts"),
    [
        ("Power (W)", 9000, 32767, 8, 9000),
        ("Node (W)", 900, 6553.5, 8, 900),
        ("Power (uW)", 7e8, 2**32 - 1, 8, 700),
        ("GPU (mW)", 250_000, 65535, 8, 250),
        ("Power (W)", 150, 8888, 2, 150),
    ],
)
def test_a_logs_sentinels_and_spikes_are_left_out(tmp_path, title, usual, fault, samples, watts):
    found = logged(tmp_path, title, lambda n: fault if 40 <= n < 40 + samples else f"{near(usual, n):.2f}")
    assert found.joules == approx(100 * watts, rel=2e-4) and f"left out: {samples}," in reasons(found)


@pytest.mark.parametrize(
    ("title", "cell"),
    [
        ("GPU (mW)", lambda n: 65_500 + n),
        ("GPU (W)", lambda n: 450 if n == 50 else near(9, n)),
        ("Power (W)", lambda n: near(2500 if 50 <= n < 55 else 90, n)),
        ("Power (W)", lambda n: near(2500 if n % 12 < 3 else 90, n)),
    ],
)
def test_true_leaps_and_lookalikes_are_kept(tmp_path, title, cell):
    assert "impossible" not in reasons(logged(tmp_path, title, cell))
