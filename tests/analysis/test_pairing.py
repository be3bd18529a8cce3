"""The index that pairs settings, against the rule worked out pair by pair."""

from collections import namedtuple

from hypothesis import given
from hypothesis import strategies as st

from perjoule.analysis.pairing import pair_up

Setting = namedtuple("Setting", "side fingerprint")
TRAITS = st.dictionaries(st.sampled_from("abcde"), st.integers(0, 2)).map(lambda d: frozenset({**d, "z": 0}.items()))


def nearest(setting, others):
    shared = [len(setting.fingerprint & other.fingerprint) for other in others]
    return [other for other, count in zip(others, shared, strict=True) if count == max(shared)]


@given(st.lists(TRAITS, max_size=9, unique=True), st.lists(TRAITS, max_size=9, unique=True))
def test_pairs_are_each_others_nearest_and_not_tied_on_both_sides(a, b):
    left, right = [Setting("a", each) for each in a], [Setting("b", each) for each in b]
    assert pair_up(left, right) == [
        (x, y)
        for x in left
        for y in nearest(x, right)
        if x in nearest(y, left) and 1 in (len(nearest(x, right)), len(nearest(y, left)))
    ]
