"""From journals to figures and grades."""

import tempfile
from itertools import accumulate
from pathlib import Path

import numpy
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from support.energy import reasons, write_journal

from perjoule.energy.channel import Channel
from perjoule.energy.journal import read_journal
from perjoule.energy.sensors.visible import visible_positions
from perjoule.energy.totals import add_up

GPU = Channel("pynvml:0", "GPU-a", "gpu", tick_s=0.1)
steps = st.lists(st.tuples(st.floats(0.01, 0.4), st.floats(1, 700)), min_size=2, max_size=40)
shares = st.lists(st.floats(0, 1), min_size=3, max_size=3).map(sorted)


def windows(channel, samples, marks, **header):
    with tempfile.TemporaryDirectory() as folder:
        return read_journal(write_journal(Path(folder, "journal"), [channel], samples, marks, **header))


@pytest.mark.slow
@given(steps, shares)
def test_the_integral_matches_numpys_and_phases_add_up(points, cuts):
    times, watts = list(accumulate(step for step, _ in points)), [value for _, value in points]
    a, b, c = (times[0] + share * (times[-1] - times[0]) for share in cuts)
    marks = [(a, "all", None), (a, "one", None), (b, "two", "one"), (c, None, "two"), (c, None, "all")]
    recording = windows(GPU, [[t, [w, None, 0]] for t, w in zip(times, watts, strict=True)], marks)
    joules = {name: window.figures[GPU.name].joules or 0 for name, window in recording.windows.items()}

    grid = numpy.array([a, *(t for t in times if a < t < c), c])
    assert joules["all"] == approx(numpy.trapezoid(numpy.interp(grid, times, watts), grid), abs=1e-6)
    assert joules["one"] + joules["two"] == approx(joules["all"], abs=1e-6)


@given(steps, st.floats(0, 1), st.floats(300, 1000))
def test_a_wrapping_counter_loses_nothing(points, start, wrap):
    times = list(accumulate(step for step, _ in points))
    totals = list(accumulate(step * watts for step, watts in points))
    samples = [[t, [None, (start * wrap + j) % wrap, 0]] for t, j in zip(times, totals, strict=True)]
    channel = Channel("rapl:package-0", "zone", "cpu", tick_s=0.001, wrap_j=wrap)
    recording = windows(channel, samples, [(times[0], "all", None), (times[-1], None, "all")])
    assert add_up([recording]).joules == approx(totals[-1] - totals[0])


def steady(seconds, watts=lambda t: 300 + t % 1, counter=lambda t: 300.45 * t, skip=(), state=0, step=0.1):
    times = [n * step for n in range(round(seconds / step) + 1)]
    samples = [[t, [watts(t), counter(t), state]] for t in times if not any(a < t < b for a, b in skip)]
    return add_up([windows(GPU, samples, [(0, "all", None), (seconds, None, "all")], interval_s=step)])


@pytest.mark.parametrize(
    ("total", "grade", "basis", "words"),
    [
        (lambda: steady(60), "good", "counter", ""),
        (lambda: steady(60, watts=lambda t: 300), "good", "counter", ""),  # the counter shows that it is not stuck
        (lambda: steady(40), "good", "integral", ""),
        (lambda: steady(10), "fair", "integral", "short window"),
        (lambda: steady(2), "poor", "integral", "short window"),
        (lambda: steady(60, skip=[(10, 30)]), "fair", "counter", "gaps"),
        (lambda: steady(60, counter=lambda t: None, skip=[(10, 30)]), "poor", "integral", "gaps"),
        (lambda: steady(60, counter=lambda t: None, watts=lambda t: 300), "poor", "integral", "stuck"),
        (lambda: steady(60, counter=lambda t: 280 * t), "fair", "counter", "disagree"),
        (lambda: steady(60, counter=lambda t: 170 * t), "poor", "integral", "disagree"),
        (lambda: steady(60, counter=lambda t: 300 * (t % 45)), "fair", "integral", "went backwards"),
        (
            lambda: steady(60, counter=lambda t: None, watts=lambda t: 300 + t % 3, step=2),
            "fair",
            "integral",
            "one sample",
        ),
        (lambda: steady(60, state=1), "good", "counter", ""),  # a throttled GPU is a sick device, measured well
        (lambda: steady(60, state=2), "good", "counter", ""),
    ],
)
def test_grades(total, grade, basis, words):
    total = total()
    assert (total.quality, total.counted[0].figure.basis) == (grade, basis)
    assert words in reasons(total) and bool(words) == bool(total.reasons)


def test_a_sensor_that_reads_zero_gives_no_figure():
    assert steady(60, watts=lambda t: 0, counter=lambda t: 5).joules is None


def test_a_reset_is_not_taken_for_a_wrap():
    channel = Channel("rapl:package-0", "zone", "cpu", tick_s=0.001, wrap_j=262143)
    samples = [[n / 10, [None, (1000 + 10 * n) if n < 50 else 10 * n - 500, 0]] for n in range(101)]
    assert add_up([windows(channel, samples, [(0, "all", None), (10, None, "all")])]).joules == approx(1000)


@given(st.text(), st.integers(0, 8))
def test_any_visible_devices_text_selects_distinct_devices(setting, count):
    chosen = visible_positions(setting, [f"GPU-{n}" for n in range(count)])
    assert len(set(chosen)) == len(chosen) and set(chosen) <= set(range(count))


@given(st.permutations(range(8)), st.integers(1, 8))
def test_visible_devices_keep_their_order(order, count):
    uuids = [f"GPU-{n}abc" for n in range(8)]
    for form in (str, uuids.__getitem__):
        assert visible_positions(",".join(map(form, order[:count])), uuids) == order[:count]


@pytest.mark.parametrize(
    ("counter", "joules", "complete"),
    [(lambda t: 1e5 + 200 * min(t, 10), 2000, False), (lambda t: 0 if t == 30 else 1e5 + 200 * t, 12000, True)],
)
def test_a_lone_counter_that_freezes_or_glitches(counter, joules, complete):
    channel = Channel("rapl:package-0", "zone", "cpu", tick_s=0.001, wrap_j=262143)
    samples = [[n / 10, [None, counter(n / 10), 0]] for n in range(601)]
    total = add_up([windows(channel, samples, [(0, "all", None), (60, None, "all")])])
    assert (total.joules, total.complete) == (approx(joules), complete) and total.quality != "good"
