"""The times of an open loop."""

from itertools import islice, pairwise, takewhile
from statistics import fmean, stdev

from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from perjoule.workloads.serving.arrivals import Arrivals


@given(st.sampled_from([0.01, 0.2, 0.7, 5]), st.integers(1, 60), st.integers(0, 100), st.integers(0, 99))
def test_every_window_of_one_period_has_the_rate(rate, duration, warmup, seed):
    arrivals, start = Arrivals.lasting(duration, rate, 3, seed), warmup + 0.123
    times = list(takewhile(lambda time: time < start + arrivals.period_s, arrivals.times()))
    assert times == sorted(times) and arrivals.period_s >= duration - 1e-6
    assert sum(time >= start for time in times) / arrivals.period_s == approx(rate)


def test_the_gaps_are_exponential_and_follow_the_seed():
    times = list(islice(Arrivals.lasting(1000, 5, 3, 42).times(), 5001))
    gaps = [later - earlier for earlier, later in pairwise(times)]
    assert fmean(gaps) == approx(0.2) and stdev(gaps) == approx(0.2, rel=0.05)
    assert fmean(gaps[:2500]) == approx(0.2, rel=0.05)
    assert times[1] not in islice(Arrivals.lasting(1000, 5, 3, 43).times(), 3)
