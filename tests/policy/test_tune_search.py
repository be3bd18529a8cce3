"""The tuner's algorithms, on made-up machines whose truth the tests know."""

import math
import random
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from perjoule.core.accelerators import GIB
from perjoule.core.errors import InputError
from perjoule.policy.search import ALGORITHMS, start_search
from perjoule.policy.search.confirmation import Confirmation, choose_finalists
from perjoule.policy.search.objective import Measurement, Objective
from perjoule.policy.search.space import Setting, make_space
from perjoule.workloads import find
from perjoule.workloads.decoder.memory import peak_bytes
from perjoule.workloads.decoder.spec import Gpt2Spec

GPUS = Gpt2Spec(model="800M", device="cuda", global_batch_size=32)
OOM, FAILED = Measurement("oom"), Measurement("failed")


def ok(rate=100.0, per_wh=None, peak=None):
    return Measurement("ok", rate, per_wh, peak)


def begin(name, base=GPUS, ranks=4, objective=None, capacity=None, **allowed):
    space = make_space(find(base.workload), base, ranks, min(ranks, 4), ALGORITHMS[name].axes, allowed)
    return start_search(name, space, objective or Objective(), capacity)


def drive(search, machine):
    """The trials in their order, each with its result."""
    done = []
    while trial := search.next_trial():
        assert trial.why and search.next_trial() == trial and len(done) < 200
        done.append((trial, machine(trial)))
        search.update(done[-1][1])
    return done


DEEPEST = begin("recompute", replace(GPUS, model="175B")).space


def recompute(layers):
    return ALGORITHMS["recompute"](replace(DEEPEST, recomputed=list(range(layers + 1))), Objective())


def test_recompute_finds_every_boundary_within_its_bound():
    for layers in range(1, 97):
        for boundary in range(layers + 2):  # the last does not fit at all
            search = recompute(layers)
            done = drive(search, lambda trial, least=boundary: ok() if trial.setting.recompute_layers >= least else OOM)
            tried = [trial.setting.recompute_layers for trial, _ in done]
            assert len(tried) <= 2 + math.ceil(math.log2(layers))
            assert tried[:2] == ([layers] if boundary > layers else [layers, 0])
            assert len(tried) + len(search.pruned()) == layers + 1
            answer = "does not fit even with" if boundary > layers else f"layers that fit: {boundary}."
            assert [answer in finding and "unknown" not in finding for finding in search.findings] == [True]
            assert boundary or len(tried) == 2


@given(st.integers(1, 96), st.data())
def test_recompute_goes_round_other_failures(layers, data):
    boundary, broken = data.draw(st.integers(0, layers)), data.draw(st.sets(st.integers(0, layers), max_size=6))

    def machine(trial):
        count = trial.setting.recompute_layers
        return FAILED if count in broken else ok() if count >= boundary else OOM

    search = recompute(layers)
    fitting = [trial.setting.recompute_layers for trial, result in drive(search, machine) if result.status == "ok"]
    fewest = min(set(range(boundary, layers + 1)) - broken, default=None)
    assert min(fitting, default=None) == fewest
    if fewest not in (None, boundary):
        assert "unknown" in search.findings[0]


@given(st.sets(st.integers(0, 3), min_size=1), st.lists(st.sampled_from([ok(), OOM, FAILED]), min_size=4, max_size=4))
def test_sharding_never_runs_a_stage_below_one_that_ran_out(stages, results):
    search = begin("sharding", sharding_stage=list(stages))
    tried = [trial.setting.sharding_stage for trial, _ in drive(search, lambda t: results[t.setting.sharding_stage])]
    floor = max((stage for stage in stages if results[stage] == OOM), default=0)
    assert tried == sorted((stage for stage in stages if stage >= floor), reverse=True)
    assert {setting.sharding_stage for setting in search.pruned()} == {stage for stage in stages if stage < floor}


@given(st.integers(1, 60), st.sampled_from([1, 2, 4]), st.integers(0, 64))
def test_micro_batch_keeps_the_global_batch_and_finds_all_that_fit(per_rank, ranks, largest):
    search = begin("micro_batch", replace(GPUS, global_batch_size=per_rank * ranks, precision="fp32"), ranks)
    done = drive(search, lambda trial: ok() if trial.setting.batch_size <= largest else OOM)
    assert {search.space.spec(trial.setting).samples_per_step(ranks) for trial, _ in done} == {per_rank * ranks}
    fitting = [size for size in range(1, largest + 1) if per_rank % size == 0]
    assert [trial.setting.batch_size for trial, result in done if result.status == "ok"] == fitting
    assert len(done) <= len(fitting) + 2


@given(st.floats(0, 0.7), st.floats(0, 0.2), st.integers(0, 3))
def test_ipu_times_exactly_what_compiles(most, least, on_first):
    def fits(setting):
        return setting.layers_per_ipu[0] <= on_first and all(least <= p <= most for p in setting.matmul_proportion)

    search = begin("ipu", Gpt2Spec(device="ipu", global_batch_size=128), 1)
    done = drive(search, lambda t: OOM if not fits(t.setting) else Measurement("compiled") if t.compile_only else ok())
    timed = [trial.setting for trial, _ in done if not trial.compile_only]
    assert timed == list(filter(fits, search.space.settings()))
    assert bool(search.findings) == (not timed)


def test_auto_on_ipus_raises_the_micro_batch_of_the_best_placement():
    def machine(trial):
        size, first = trial.setting.batch_size, trial.setting.layers_per_ipu[0]
        return OOM if size > 2 else Measurement("compiled") if trial.compile_only else ok(size * (10 - abs(first - 1)))

    search = begin("auto", Gpt2Spec(device="ipu", global_batch_size=128), 1, matmul_proportion=[(0.15,) * 4])
    assert [trial.setting.batch_size for trial, _ in drive(search, machine)][-3:] == [1, 2, 4]
    best = Objective().ranking(search.results)[0]
    assert (best.layers_per_ipu, best.batch_size) == ((1, 4, 4, 3), 2)


class Cluster:
    """Its costs are drawn at random, and its memory differs from the model's by `error`."""

    def __init__(self, space, seed, capacity, error):
        draw = random.Random(seed).uniform
        self.space, self.capacity, self.error = space, capacity, error
        self.talk, self.shard, self.launch, self.redo = draw(0, 0.4), draw(0, 0.1), draw(0, 2), draw(0.15, 1 / 3)

    def __call__(self, trial):
        return self.result(trial.setting)

    def result(self, setting):
        spec = self.space.spec(setting)
        peak = self.error * peak_bytes(spec, self.space.ranks)
        seconds = (1 + self.redo * setting.recompute_layers / spec.shape.layers) * (1 + self.launch / spec.batch_size)
        seconds *= 1 + self.talk * math.log2(spec.tensor_parallel) + self.shard * spec.sharding_stage
        seconds *= 1 + (spec.pipeline_parallel - 1) / spec.accumulation
        return ok(1000 / seconds, peak=peak) if peak <= self.capacity else OOM


@pytest.mark.slow
def test_auto_comes_close_to_the_best_in_a_fraction_of_the_trials():
    space, shares, counts = begin("auto").space, [], []
    for seed in range(30):
        draw = random.Random(-seed).uniform
        cluster = Cluster(space, seed, draw(9, 40) * GIB, draw(0.7, 1.4))
        search = begin("auto", capacity=cluster.capacity)
        done = drive(search, cluster)
        rates = [cluster.result(setting).tokens_per_second or 0 for setting in space.settings()]
        shares.append(max(result.tokens_per_second or 0 for _, result in done) / max(rates))
        counts.append(len(done))
        assert len({trial.setting for trial, _ in done}) == len(done)
    assert len(rates) > 800 and max(counts) <= 20 and min(shares) > 0.95


@pytest.mark.parametrize("error", [0.3, 3])
def test_auto_corrects_a_model_that_is_far_off(error):
    capacity = error * peak_bytes(begin("auto").space.spec(Setting(batch_size=4, recompute_layers=7)), 4)
    fixed = {"batch_size": [4], "sharding_stage": [0], "tensor_parallel": [1], "pipeline_parallel": [1]}
    search = begin("auto", capacity=capacity * 1.001, **fixed)
    done = drive(search, Cluster(search.space, 1, capacity * 1.001, error))
    assert Objective().ranking(search.results)[0].recompute_layers == 7 and len(done) <= 5
    assert any("expects" in why or "ran out" in why for why in search.pruned().values())


def test_auto_learns_the_capacity_from_a_device():
    search = begin("auto")
    cluster = Cluster(search.space, 2, 16 * GIB, 1)
    done = drive(search, lambda trial: cluster(trial)._replace(device_bytes=16 * GIB))
    assert done[0][1].status == "oom" and sum(result.status == "oom" for _, result in done) <= 4


def test_auto_says_when_nothing_fits_or_works():
    for result, finding in ((OOM, "Nothing fits"), (FAILED, "gave up")):
        search = begin("auto", capacity=GIB if result == OOM else None)
        assert len(drive(search, lambda _, result=result: result)) <= 5 and finding in search.findings[0]
    assert not search.pruned()


def test_in_auto_another_failure_prunes_nothing():
    search = begin("auto", recompute_layers=[0])
    cluster = Cluster(search.space, 3, math.inf, 1)
    done = drive(search, lambda trial: FAILED if trial.setting[:3] == (1, 1, 0) else cluster(trial))
    assert done[0][1] == FAILED and Objective().ranking(search.results) and not search.pruned()


@pytest.mark.parametrize(
    ("name", "allowed", "message"),
    [
        ("sharding", {"sharding_stage": [2, 4]}, "no sharding stage 4. Choose from: 0, 1, 2, 3"),
        ("auto", {"recompute_layers": [17]}, "0 to 16"),
        ("auto", {"batch_size": [5, 7]}, "no setting is left .* Choose from: 1, 2, 4, 8"),
        ("auto", {"batch_size": [0]}, "at least 1"),
        ("auto", {"tensor_parallel": [0]}, "at least 1"),
        ("auto", {"tensor_parallel": [1, 3]}, "--tensor-parallel 3: .* from 1, 2, 4, 8"),
        ("auto", {"layers_per_ipu": [(4, 4, 4, 4)]}, "does not apply"),
        ("recompute", {"batch_size": [1, 2]}, "does not vary --batch-size"),
        ("sharding", {"tensor_parallel": [4]}, "nothing to shard"),
        ("ipu", {}, "needs --device ipu"),
    ],
)
def test_a_bad_space_is_refused_with_the_choices(name, allowed, message):
    with pytest.raises(InputError, match=message):
        begin(name, **allowed)


@pytest.mark.slow
@given(st.sampled_from(["117M", "800M", "175B"]), st.sampled_from(["bf16", "fp32"]), st.data())
def test_the_model_never_counts_more_for_more_recomputation_or_sharding(size, precision, data):
    space = begin("auto", replace(GPUS, model=size, precision=precision), 16).space
    family, layers = data.draw(st.sampled_from(space.families)), data.draw(st.sampled_from(space.recomputed[1:]))
    fewer, more = (peak_bytes(space.spec(family.recomputing(count)), 16) for count in (layers - 1, layers))
    higher = peak_bytes(space.spec(family._replace(sharding_stage=3, recompute_layers=layers)), 16)
    assert fewer >= more and more >= higher


def test_sharding_does_not_hide_the_activations():
    spec = begin("auto", replace(GPUS, model="175B", global_batch_size=1024), 512).space.spec(Setting(1, 1, 3, 2))
    kept = 2 + 3 + 1 + 4  # widths: the stream twice, the queries, keys and values, their mix, and the MLP's input
    assert peak_bytes(spec, 512) > 96 * 2 * 2048 * 12288 * 2 * kept


A, B, C = (Setting(batch_size=size) for size in (1, 2, 4))


def finals(truth, seed, noise, drift=0.0):
    """Every trial is `drift` slower than the one before."""
    source, clock = random.Random(seed), iter(range(100))

    def measure(setting):
        return ok(truth[setting] * math.exp(source.gauss(0, noise) - drift * next(clock)))

    searched = {setting: measure(setting) for setting in truth}
    held = Confirmation(choose_finalists(searched, Objective()), 3, Objective())
    drive(held, lambda trial: measure(trial.setting))
    return held.verdict(searched)


@pytest.mark.parametrize(("noise", "drift"), [(0.02, 0), (0.1, 0), (0.3, 0), (0.001, 0.03)])
def test_noise_rarely_crowns_one_of_equals(noise, drift):
    verdicts = [finals(dict.fromkeys((A, B, C), 100), seed, noise, drift) for seed in range(400)]
    assert sum(not (verdict.tied or verdict.not_ruled_out) for verdict in verdicts) <= 0.05 * 400


def test_a_clear_lead_wins_and_a_trifling_one_ties():
    verdicts = [finals({A: 85, B: 100, C: 50}, seed, 0.01) for seed in range(100)]
    assert all((verdict.choice, verdict.tied, verdict.not_ruled_out) == (B, [], []) for verdict in verdicts)
    assert finals({A: 100, B: 100.5}, 0, 0).tied == [A]


def test_a_lucky_first_measurement_is_overturned_and_a_failing_finalist_is_out():
    searched = {A: ok(110), B: ok(104), C: ok(105)}
    held = Confirmation(choose_finalists(searched, Objective()), 3, Objective())
    done = drive(held, lambda trial: {A: ok(90), B: ok(104), C: OOM}[trial.setting])
    assert [trial.setting for trial, _ in done] == [A, C, B, B, A, A, B]
    assert (held.verdict(searched).choice, held.dropped) == (B, [C])


@settings(max_examples=200)
@given(st.lists(st.tuples(st.integers(50, 100), st.integers(1, 99) | st.none()), min_size=1), st.floats(0, 0.5))
def test_the_least_energy_within_a_slowdown(figures, slowdown):
    results = {Setting(batch_size=at + 1): ok(rate, per_wh) for at, (rate, per_wh) in enumerate(figures)}
    longest = (1 + slowdown) / max(rate for rate, _ in figures)
    ranking = Objective("energy", slowdown).ranking(results)
    assert all(1 / results[setting].tokens_per_second <= longest * (1 + 1e-9) for setting in ranking)
    best = results[ranking[0]].tokens_per_wh if ranking else 0
    assert all(per_wh <= best for rate, per_wh in figures if per_wh and 1 / rate < longest * (1 - 1e-9))
