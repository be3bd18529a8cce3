"""The arithmetic of a tender, on figures alone."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy import stats
from support.offers import rank, shares_of_trials

FIGURE = st.floats(1e-3, 1e9)
RUNS = st.lists(FIGURE, min_size=2, max_size=4)
OFFER = st.tuples(RUNS, RUNS, RUNS)
WEIGHTS = st.tuples(*[st.floats(0.1, 10)] * 3)


def test_one_benchmark_gives_welchs_test():
    a, b = [100, 101.5, 99.2, 100.4], [97, 98.9, 96.1]
    gap = rank([1], {"a": [a], "b": [b]}).standings[1].gap
    # To first order, the logarithm of a mean scatters as the values over that mean do.
    scaled = [[value / (sum(side) / len(side)) for value in side] for side in (a, b)]
    low, high = stats.ttest_ind(*scaled, equal_var=False).confidence_interval(0.99)
    assert gap.value == approx(sum(a) / 4 / (sum(b) / 3))
    assert (gap.low, gap.high) == approx((gap.value * math.exp(low), gap.value * math.exp(high)))


@pytest.mark.slow
def test_equal_offers_tie_and_a_lead_of_5_percent_wins():
    for weights in ([1, 1, 1], [3, 2, 1]):
        assert shares_of_trials(weights, [1, 1], 1000)["all tie"] >= 0.95
        assert shares_of_trials(weights, [1, 1, 1], 1000)["all tie"] >= 0.95
        assert shares_of_trials(weights, [1.05, 1, 1], 1000)["first wins"] >= 0.99


@given(WEIGHTS, st.lists(OFFER, min_size=3, max_size=4))
def test_adding_an_offer_changes_no_score_no_order_and_no_tie_of_the_others(weights, offers):
    def among_the_others(ranking):
        kept = [standing for standing in ranking.standings if standing.offer != "0"]
        return [(each.offer, each.score, [name for name in each.tied_with if name != "0"]) for each in kept]

    named = {str(number): offer for number, offer in enumerate(offers)}
    before = rank(weights, {name: offer for name, offer in named.items() if name != "0"})
    assert among_the_others(rank(weights, named)) == among_the_others(before)


@given(WEIGHTS, OFFER, OFFER, st.floats(1e-3, 1e3))
def test_a_benchmarks_unit_does_not_matter(weights, a, b, factor):
    def ratio(*offers):
        scores = {
            each.offer: each.score.value for each in rank(weights, dict(zip("ab", offers, strict=True))).standings
        }
        return scores["a"] / scores["b"]

    assert ratio(*([[value * factor for value in offer[0]], *offer[1:]] for offer in (a, b))) == approx(ratio(a, b))


@given(WEIGHTS, OFFER, OFFER, OFFER)
def test_the_leader_is_caught_at_each_break_even_and_not_before(weights, a, b, c):
    offers = {"a": a, "b": b, "c": c}
    ranking = rank(weights, offers)
    leader = ranking.standings[0].offer

    def scores_at(benchmark, share):
        others = sum(weights) - weights[benchmark]
        moved = [share if at == benchmark else weight / others * (1 - share) for at, weight in enumerate(weights)]
        return {each.offer: math.log(each.score.value) for each in rank(moved, offers).standings}

    for point in ranking.break_evens:
        level = scores_at(int(point.benchmark), point.level_at)
        assert level[point.rival] == approx(level[leader], abs=1e-6)
        assert max(level.values()) == approx(level[leader], abs=1e-6)
    if not ranking.break_evens:
        for benchmark in range(3):
            for share in (1e-6, 1 - 1e-6):
                extreme = scores_at(benchmark, share)
                assert max(extreme.values()) == approx(extreme[leader], abs=1e-6)


def test_the_margin_of_all_weights_is_where_the_worst_case_draws_level():
    offers = {"a": [[120, 120], [100, 100], [90, 90]], "b": [[100, 100], [95, 95], [100, 100]]}
    margin = rank([1, 1, 1], offers).weight_margin
    first, second = rank([1 / margin, 1 / margin, margin], offers).standings
    assert margin > 1 and first.score.value == approx(second.score.value)
    assert rank([1, 1, 0.0001], {"a": offers["a"], "b": [[1, 1]] * 3}).weight_margin is None


@pytest.mark.parametrize("wild", [40, 130, 190])
def test_a_wild_repeat_buys_no_tie(wild):
    ranking = rank([1], {"a": [[100, 100.4, 99.7]], "b": [[85, 85.3, 84.8, wild]]})
    (finding,) = ranking.obstacles[""]
    assert not ranking.winners and finding.code == "too_noisy" and "of b scatter" in finding.reason


def test_noise_does_not_hold_up_a_lead_that_is_clear():
    assert rank([1], {"a": [[100, 100.4, 99.7]], "b": [[20, 25, 30]]}).winners == ["a"]


def test_single_runs_name_no_winner():
    ranking = rank([1], {"a": [[100]], "b": [[50]]})
    assert not ranking.winners and [finding.code for finding in ranking.obstacles[""]] == ["needs_repeats"]
