"""The batch-size policies, on the published traces and on jobs that they have never met."""

import csv
import math
import statistics

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.traced_jobs import Case, drawn, made_up, mean_regret, moved, play, published

from perjoule.core.run_folder import OOM
from perjoule.policy.batch_size import BatchSizeSearch
from perjoule.policy.surrogate import SurrogatePolicy
from perjoule.policy.window import RollingWindow
from perjoule.policy.zeus import ZeusPolicy
from perjoule.study.recur.loop import CRASHED, MISSED, REACHED, CostRecord, finished, recur

SIZES = [8 << doublings for doublings in range(8)]
both = pytest.mark.parametrize("policy", [ZeusPolicy, SurrogatePolicy])


def sizes_of(trials):
    return [request.size for request, _ in trials]


@pytest.mark.slow
def test_zeus_makes_the_published_decisions(test_data):
    cases = published(test_data / "zeus")
    with (test_data / "zeus/reference_per_seed.csv").open() as stream:
        expected = list(csv.DictReader(stream))
    assert len(expected) == 240
    for row in expected:
        trials = play(cases[row["dataset"], row["gpu"]], ZeusPolicy, int(row["seed"]))
        assert (len(trials), trials[-1].request.size) == (int(row["tries"]), int(row["last_bs"])), row
        for column, figure in (("cum_cost", "cost"), ("cum_energy", "energy_j"), ("cum_time", "time_s")):
            assert sum(getattr(result, figure) for _, result in trials) == pytest.approx(float(row[column]), rel=1e-9)


def test_zeus_prunes_twice_and_stops_at_twice_the_cheapest_recurrence():
    costs = {8: 900, 16: 500, 32: 100, 64: 120, 128: 150, 256: 700, 512: 100}

    def run(request):
        spent = min(costs[request.size], request.threshold)
        return CostRecord(REACHED if spent == costs[request.size] else MISSED, 1, spent, 1, spent)

    search = BatchSizeSearch(tuple(costs), 64, 10, 2.0, 0, 1)
    trials = list(recur(ZeusPolicy(search), search, run, 9))
    assert sizes_of(trials) == [64, 32, 16, 128, 256, 32, 64, 128, 32, 32, 32]
    assert [request.threshold for request, _ in trials[:4]] == [math.inf, 240, 200, 200]
    assert [request[:2] for request, _ in trials[:4]] == [(1, 1), (2, 1), (3, 1), (3, 2)]


@pytest.mark.slow
def test_surrogate_has_a_fraction_of_zeus_regret_on_the_published_cases(test_data):
    cases = published(test_data / "zeus").values()
    ratios = [mean_regret(c, SurrogatePolicy, range(1, 21)) / mean_regret(c, ZeusPolicy, range(1, 21)) for c in cases]
    assert statistics.geometric_mean(ratios) <= 0.35 and max(ratios) <= 1.5


def test_surrogate_has_less_regret_on_made_up_jobs():
    cases = [drawn(seed) for seed in range(1000, 1020)]
    ours, zeus = ([mean_regret(case, p, (1, 2)) for case in cases] for p in (SurrogatePolicy, ZeusPolicy))
    # The sum is mostly the few dear starts, from which both have the same way to walk.
    assert statistics.median(ours) < 0.5 * statistics.median(zeus) and sum(ours) < sum(zeus)


def test_surrogate_moves_one_doubling_at_most_and_ignores_the_unit_of_cost():
    sizes = [round(8 * 2 ** (step / 2)) for step in range(17)]
    quick, slow = (Case(made_up(sizes, 1024, 256, seconds=seconds), 8, 40) for seconds in (1e-3, 1e6))
    tried = sizes_of(play(quick, SurrogatePolicy, 1))
    assert tried == sizes_of(play(slow, SurrogatePolicy, 1))
    assert all(size <= 2 * max(tried[:at]) for at, size in enumerate(tried) if at)
    assert 256 <= statistics.mode(tried) <= 1024


@pytest.mark.parametrize("upwards", [True, False])
def test_surrogate_follows_a_best_size_that_moves(upwards):
    case = moved(made_up([*SIZES, 2048, 4096], 256, 256, noise=0.03), upwards, 120)
    assert case.later.best().size == (256 if upwards else 64) != case.job.best().size
    assert statistics.mode(sizes_of(play(case, SurrogatePolicy, 1))[-30:]) == case.later.best().size
    assert mean_regret(case, SurrogatePolicy, range(4)) < mean_regret(case, ZeusPolicy, range(4), window=10)


@both
def test_a_job_that_becomes_ten_times_dearer_goes_on(policy):
    case = Case(made_up(SIZES, 64, 64), 64, 60, made_up(SIZES, 64, 64, seconds=1000))
    trials = play(case, policy, 1)
    assert finished(trials) == 60 and all(result.status == REACHED for _, result in trials[-5:])


@both
@pytest.mark.parametrize(("beta", "window"), [(0.5, 0), (1.0, 0), (1.2, 1), (2.0, 1), (math.inf, 2)])
def test_knobs_at_which_zeus_crashed_finish_and_every_try_is_paid_for(policy, beta, window):
    trials = play(Case(made_up(SIZES, 256, 256, epochs=1.5), 128, 30), policy, 3, beta=beta, window=window)
    assert finished(trials) == 30
    assert all(result.epochs >= 1 and result.cost > 0 for _, result in trials)


def test_surrogate_looks_further_when_the_first_size_fails():
    job = made_up(SIZES, 16, 16)
    assert job.success_rate(1024) == 0
    assert finished(play(Case(job, 1024, 5), SurrogatePolicy, 1)) == 5
    assert sizes_of(play(Case(job, 1024, 5), ZeusPolicy, 1)) == [1024]


@pytest.mark.slow
@both
@settings(max_examples=150)
@given(data=st.data())
def test_any_outcomes_give_allowed_sizes_and_an_end(policy, data):
    sizes = tuple(sorted(data.draw(st.sets(st.integers(1, 5000), min_size=1, max_size=6))))
    first, window = data.draw(st.sampled_from(sizes)), data.draw(st.integers(0, 3))
    search = BatchSizeSearch(sizes, first, 5, data.draw(st.sampled_from([0.5, 2, math.inf])), window, 1)
    random, allowed, chooser = data.draw(st.randoms(use_true_random=True)), set(sizes), policy(search)
    weights = data.draw(st.sampled_from([(20, 4, 1, 1), (1, 10, 0, 0), (9, 1, 0, 0), (2, 2, 1, 1)]))

    def run(request):
        assert request.size in allowed and request.threshold > 0 and request.attempt <= 40 + len(sizes)
        (status,) = random.choices([REACHED, MISSED, OOM, CRASHED], weights)
        if status in (OOM, CRASHED):
            allowed.difference_update(
                [s for s in sizes if s == request.size or (s > request.size and status != CRASHED)]
            )
            return CostRecord(status)
        return CostRecord(status, random.randint(1, 5), 1, 1, 10 ** random.uniform(-3, 9))

    for _ in recur(chooser, search, run, 15):
        assert chooser.favourite() in {*allowed, None}


@given(st.lists(st.floats(1e6, 1e6 + 100), min_size=1, max_size=30), st.integers(0, 5))
def test_a_window_has_the_moments_of_its_last_values(values, length):
    window = RollingWindow(length)
    for value in values:
        window.add(value)
    kept = values[-length:]
    assert (window.count, window.mean) == (len(kept), pytest.approx(statistics.fmean(kept), rel=1e-12))
    assert window.variance == pytest.approx(statistics.pvariance(kept), abs=1e-9)
