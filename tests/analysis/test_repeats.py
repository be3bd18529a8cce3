"""Which runs are repeats, and the statistics over them."""

import math
from pathlib import Path

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy import stats
from support.made_runs import STEPS, as_runs, make_repeats, make_run
from support.trials import shares

from perjoule.analysis.extrapolation import extrapolated
from perjoule.analysis.summary import summary_table
from perjoule.core.statistics import mean, ratio, typical

samples = st.lists(st.floats(1, 1e6), min_size=2, max_size=12)


def rows(results):
    table = summary_table(as_runs(results))
    return {row[0]: dict(zip(table.columns, row, strict=True)) for row in table.rows}


@given(samples.filter(lambda values: max(values) > 1.001 * min(values)))
def test_a_mean_has_scipys_interval(values):
    interval = stats.ttest_1samp(values, 0).confidence_interval()
    found = mean(values)
    if interval.low < 0.05 * found.value:
        assert found[1:] == (None, None, tuple(sorted(values)))
    else:
        assert found[1:3] == pytest.approx(interval, rel=1e-9, abs=1e-6)


@given(samples, st.booleans())
def test_the_typical_values_lie_together_and_near_the_best(values, lower_is_better):
    kept = typical(values, lower_is_better)
    better = [value for value in values if (value < min(kept) if lower_is_better else value > max(kept))]
    assert kept and max(kept) / min(kept) < 1.16 and len(better) < len(values) / 4


@given(st.lists(st.tuples(st.sampled_from([4, 8, 16]), st.floats(1, 5)), min_size=3, max_size=6), st.integers(1, 128))
def test_an_extrapolated_interval_stays_above_zero(points, devices):
    assume(len({size for size, _ in points}) > 1)
    found = extrapolated(points, devices)
    assert found is None or 0 < found.low <= found.value <= found.high * (1 + 1e-9)


@given(samples, samples, st.floats(1e-3, 1e3))
def test_a_ratio_turns_over_has_no_unit_and_widens_in_company(a, b, unit):
    there, back = ratio(a, b), ratio(b, a)
    assert there.low <= there.value <= there.high
    assert there[:3] == pytest.approx((1 / back.value, 1 / back.high, 1 / back.low), rel=1e-6)
    assert there[:3] == pytest.approx(ratio([x * unit for x in a], [x * unit for x in b])[:3], rel=1e-6)
    assert ratio(a, b, among=10).high >= there.high


def test_a_ratio_against_a_constant_is_students():
    values = [99.0, 100.0, 101.0]
    margin = stats.t.ppf(0.975, 2) * stats.sem(values) / 100
    assert ratio(values, [50.0] * 3)[:3] == pytest.approx((2, 2 / math.exp(margin), 2 * math.exp(margin)))


@pytest.mark.slow
@pytest.mark.parametrize(
    "case",
    [{}, {"noise": (0.08, 0.01)}, {"n": (3, 10), "noise": (0.04, 0.02)}, {"n": (2, 2)}, {"n": (3, 3), "settings": 4}],
    ids=str,
)
def test_equal_systems_are_seldom_called_different(case):
    different, _ = shares(make_run(Path("run")), **case)
    assert different <= 0.06


def test_a_tenth_lost_is_found():
    _, found = shares(make_run(Path("run")), loss=0.1)
    assert found >= 0.95


def test_the_summary_is_across_runs():
    seconds = (60, 62, 65)
    results = make_repeats(Path("a"), seconds) + make_repeats(Path("a"), [30], batch_size=2)
    table = summary_table(as_runs([*results, make_run(Path("oom"), status="oom")]))
    rates = [STEPS * 32 * 1024 / each for each in seconds]
    margin = stats.t.ppf(0.975, 2) * stats.sem(rates)
    assert table.columns == ["Setting", "n", "Tokens/s", "±", "Tokens/Wh", "±", "Energy"]
    assert table.rows[0][:4] == ["1 x H100, micro batch 1", 3, pytest.approx(sum(rates) / 3), pytest.approx(margin)]
    assert table.rows[1][:4] == ["1 x H100, micro batch 2", 1, pytest.approx(STEPS * 32 * 1024 / 30), None]


def test_hosts_paths_and_newer_fields_do_not_part_repeats():
    here = make_run(Path("a"), host="x", input_files="/here/oscar")
    there = make_run(Path("b"), host="y", input_files="/there/copy")
    del there["spec"]["workload"], there["spec"]["power_limit"]
    there["provenance"]["parameters"] = {"repeat": "2"}
    assert [row["n"] for row in rows([here, there]).values()] == [2]


@pytest.mark.parametrize(
    ("change", "label"),
    [
        (lambda r: r["spec"].update(a_later_flag=3), "a_later_flag 3"),
        (lambda r: r["spec"].update(seed=1), "seed 1"),
        (lambda r: r["provenance"].update(data_digest="sha256:abc"), "data sha256:abc"),
        (lambda r: r["devices"][0].update(name="NVIDIA H100 PCIe"), "NVIDIA H100 PCIe"),
        (lambda r: r["labels"].update(system_version="2"), "version 2"),
        (lambda r: r["energy"]["sensors"][0].update(enforced_limit_w=300.0), "enforced limit 300 W"),
        (lambda r: (r["spec"].update(power_limit=250.0), r["metrics"].update(power_limit_w=250.0)), "limit 250 W"),
        (lambda r: r["spec"].update(power_limit=250.0), "limit of 250 W not in force"),
    ],
)
def test_what_parts_two_settings_is_in_the_label(change, label):
    usual, other = make_run(Path("a")), make_run(Path("b"))
    change(other)
    found = rows([usual, other])
    assert len(found) == 2 and f"1 x H100, {label}" in found


def test_sources_are_not_averaged_together():
    results = [make_run(Path(f"{n}"), sensor=s, watts=w) for n, (s, w) in enumerate([("gpu", 300), (None, 0)])]
    results += make_repeats(Path("estimates"), sensor="estimate", watts=10)
    (row,) = rows(results).values()
    assert (row["n"], row["Energy"]) == (5, "pynvml:gpu, good, n = 1")
    assert row["Tokens/Wh"] == pytest.approx(STEPS * 32 * 1024 / 5, rel=1e-3)
