"""Power limits, through the real pynvml on fake GPUs."""

import csv
import json
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from support.bert import fine_tune
from support.commands import QUICK, ROOT, parameters, perjoule, read_json, rows, run, start, train, wait_for

from perjoule.core.errors import InputError
from perjoule.policy.power_limit import LimitPolicy, limits_between
from perjoule.recording.zeus.settings import job_settings

LOOP = (sys.executable, ROOT / "tests/support/paced_loop.py")
LIMITS = [250, 225, 200, 175, 150, 125, 100]
# Watts, and seconds of an iteration. With eta 0.5 the cheapest is 150 W, by a fifth.
MODEL = dict(
    zip(LIMITS, zip([248, 224, 199, 174, 100, 124, 99], [10, 11, 12, 13, 11, 18, 24], strict=True), strict=True)
)
MODEL = {limit: (watts, ms / 1000) for limit, (watts, ms) in MODEL.items()}
TINY = ("--model", "tiny", "--max-len", 16, "--steps", 3, "--energy-methods", "pynvml")


def paced(gpus, model, *arguments, fake=None, **zeus):
    curve = " ".join(f"{limit}:{watts}" for limit, (watts, _) in model.items())
    variables = {f"ZEUS_{name.upper()}": value for name, value in {"target_metric": 1, **zeus}.items()}
    seconds = json.dumps({limit: s for limit, (_, s) in model.items()})
    return (*LOOP, seconds, *arguments), {**gpus(curve=curve, **fake or {}), **variables}


def loop(*arguments, code=0, **options):
    command, env = paced(*arguments, **options)
    return run(*command, env=env, code=code)


def given_limits(gpu=0):
    log = Path(f"limits/{gpu}.log")
    return [int(line) for line in log.read_text().split()] if log.exists() else []


def bert_on_a_v100(test_data):
    table = csv.DictReader((test_data / "zeus/v100_bert_power_limits.csv").read_text().splitlines())
    figures = {int(row["window_name"][-3:]): (float(row["gpu0_energy"]), float(row["elapsed_time"])) for row in table}
    return {limit: (joules / seconds, seconds) for limit, (joules, seconds) in figures.items()}


@pytest.mark.parametrize(("eta", "cheapest"), [(0, 250), (0.5, 200), (1, 125)])
def test_the_policy_picks_the_cheapest_of_real_measurements(test_data, eta, cheapest):
    policy, measured = LimitPolicy(limits_between(100, 250), eta, 250), bert_on_a_v100(test_data)
    for limit in LIMITS:
        assert policy.propose() == limit
        policy.observe(limit, *measured[limit])
    assert policy.propose() == cheapest


@given(st.integers(50, 400), st.integers(0, 400))
def test_limits_stay_inside_the_range(lowest, span):
    limits = limits_between(lowest, lowest + span)
    assert limits[0] == lowest + span and lowest <= limits[-1] < lowest + 25


@pytest.mark.slow
def test_a_live_loop_ends_within_three_percent_of_the_best_cost(limited_gpus, test_data):
    model = {limit: (watts, seconds / 600) for limit, (watts, seconds) in bert_on_a_v100(test_data).items()}
    seen = json.loads(loop(limited_gpus, model, 1, 360).stdout)
    assert seen[:350] == [limit for limit in LIMITS for _ in range(50)]
    costs = {limit: (watts + 250) / 2 * seconds for limit, (watts, seconds) in model.items()}
    assert costs[seen[-1]] <= 1.03 * min(costs.values())


@pytest.mark.slow
def test_it_profiles_across_epochs_writes_zeus_files_and_uses_them_again(limited_gpus, monkeypatch):
    # Three times as slow, so that a busy machine's late wake-ups do not decide which limit is the cheapest.
    model = {limit: (watts, 3 * seconds) for limit, (watts, seconds) in MODEL.items()}
    monkeypatch.setenv("EVALUATION_S", "0.6")
    Path("limits/0").write_text("180000 0 0")
    seen = json.loads(loop(limited_gpus, model, 9, 80, profile_params="5,25", target_metric=0.4, job_id="a").stdout)
    assert seen == [limit for limit in LIMITS for _ in range(30)] + [150] * 110 and given_limits()[-1] == 180
    profile, account = read_json("zeus_log/bs8.power.json"), read_json("zeus_log/a+bs8.train.json")
    assert profile["optimal_pl"] == 150000 and profile["eval_power"]["150000"] == approx(100, rel=0.1)
    assert profile["train_power"] == approx({f"{limit}000": watts for limit, (watts, _) in model.items()}, rel=0.03)
    assert (account["num_epochs"], account["reached"], account["power_limit"]) == (4, True, 150)
    assert account["cost"] == approx(account["energy"] / 2 + 250 * account["time"] / 2)
    assert account["time"] > sum(model[limit][1] for limit in seen) and 100 < account["energy"] / account["time"] < 200

    assert profile["train_throughput"]["200000"] > 1 / 0.054  # an evaluation fell into its 25 iterations of 36 ms

    # A third epoch would pass the threshold.
    epoch = 175 * (80 / profile["train_throughput"]["150000"] + 0.6)
    assert (
        json.loads(loop(limited_gpus, model, 9, 80, profile_params="5,25", cost_thresh=2.6 * epoch).stdout)
        == [150] * 160
    )
    assert read_json("zeus_log/zeus+bs8.train.json")["reached"] is False
    assert set(json.loads(loop(limited_gpus, model, 1, 80, profile_params="5,25", use_optimal_pl="FALSE").stdout)) == {
        250
    }


@pytest.mark.slow
@pytest.mark.parametrize(("ending", "code"), [("exception", 1), ("SIGTERM", -15), ("SIGKILL", -9)])
def test_the_limit_that_was_found_is_restored(limited_gpus, ending, code):
    Path("limits/0").write_text("180000 0 0")
    Path("zeus_log").mkdir()
    Path("zeus_log/zeus+bs8.train.json").write_text("of an earlier job")
    loop(limited_gpus, MODEL, 1, 80, ending, profile_params="1,2", code=code)
    wait_for(lambda: given_limits()[-2:] == [200, 180], "the restored limit", 20)
    assert [path.name for path in Path("zeus_log").iterdir()] == ["bs8.power.json"]


@pytest.mark.slow
def test_two_runs_never_control_one_gpu(limited_gpus):
    code = """if True:
        from perjoule.energy.limits import GpuControl, own_gpu
        first, second = GpuControl(own_gpu(None, 0)), GpuControl(own_gpu(None, 0))
        first.set(150)
        second.set(200)
    """
    assert "another run is setting" in run(sys.executable, "-c", code, env=limited_gpus(), code=1).stderr
    wait_for(lambda: given_limits() == [150, 250], "the restored limit", 20)


@pytest.mark.slow
def test_ranks_switch_together_and_stay_under_the_nodes_cap(limited_gpus):
    command, env = paced(limited_gpus, MODEL, 1, 100, profile_params="2,15", fake={"cap": 200})
    ranks = [start(*command, env={**env, "RANK": r, "WORLD_SIZE": 2, "GLOO_SOCKET_IFNAME": "lo"}) for r in (0, 1)]
    first, second = (json.loads(rank.communicate(timeout=120)[0]) for rank in ranks)
    assert first == second and first[:85:17] == [200, 175, 150, 125, 100]
    assert given_limits(0) == given_limits(1) and given_limits(1)[-1] == 250 and not given_limits(2)
    assert read_json("zeus_log/bs8.power.json")["train_power"]["175000"] == approx(2 * 174, rel=0.05)
    assert read_json("zeus_log/zeus+bs8.train.json")["max_power"] == 500


@pytest.mark.slow
@pytest.mark.parametrize(("fake", "words"), [({}, "no permission"), ({"no_limits": 1}, "no power limit")])
def test_without_control_it_says_so_and_only_measures(nvml, fake, words):
    done = loop(lambda curve: nvml(**fake), {400: (300, 0.01)}, 2, 50)
    account = read_json("zeus_log/zeus+bs8.train.json")
    assert words in done.stderr and "measuring only" in done.stderr and account["power_limit"] is None
    assert account["energy"] == approx(300 * account["time"], rel=0.01) and not Path("zeus_log/bs8.power.json").exists()


@pytest.mark.slow
def test_the_trainer_under_zeus(limited_gpus, tmp_path):
    work = (
        "--model_name_or_path",
        "random-bert-tiny",
        "--synthetic_rows",
        400,
        "--slice_number",
        1,
        "--batch_size",
        16,
    )
    env = {**limited_gpus(gpus=1), "ZEUS_TARGET_METRIC": 0.99, "ZEUS_PROFILE_PARAMS": "1,3", "ZEUS_COST_THRESH": 1}
    env["ZEUS_MONITOR_PATH"] = "/nowhere"
    result = fine_tune(tmp_path / "run", *work, "--zeus", "--energy_methods", "pynvml", env=env)
    account, metrics = read_json("zeus_log/zeus+bs16.train.json"), result["metrics"]
    assert given_limits() == [250, *LIMITS[:6], 250] and (account["num_epochs"], account["reached"]) == (1, False)
    assert account["power_limit"] is None  # it stopped while a limit was only being tried
    assert read_json("run/rank.0.json")["window"]["search_steps"] == metrics["window_steps"]
    assert account["energy"] == approx(3600 * metrics["training_energy_wh"], rel=0.1)
    assert (metrics["target_reached"], metrics["power_limit_w"], result["settings"]["target"]) == (False, None, 0.99)


@pytest.mark.slow
def test_a_sweep_of_limits_shows_only_those_in_force(limited_gpus):
    settings = parameters(**QUICK, power_limit="150,240,300", energy_methods="pynvml")
    env = {**limited_gpus(gpus=1, cap=200), **settings}
    said = perjoule("run", "gpt2", "--tag", "tiny", "synthetic", "CPU", "--out", "o", env=env, code=1).stdout
    table = rows(Path("o/000000/result.csv").read_text())
    assert [(row["Status"], row["PowerLimit(W)"]) for row in table] == [("ok", "150"), ("ok", "200"), ("failed", "")]
    assert [float(row["Power/Device(W)"]) for row in table[:2]] == approx([150, 200], rel=0.01)
    assert "Give 100 to 250" in said and "240 W was not in force" in said and given_limits() == [150, 250, 240, 250]


@pytest.mark.slow
def test_no_limit_changes_unasked_and_one_that_is_forbidden_fails_the_run(limited_gpus, nvml, tmp_path):
    assert train(tmp_path / "a", *TINY, env=limited_gpus(gpus=1))["metrics"]["power_limit_w"] == 250
    assert given_limits() == []
    result = train(tmp_path / "b", *TINY, "--power-limit", 200, env=nvml(gpus=1), code=1)
    assert "no permission" in result["reason"] and result["metrics"] == {}


@pytest.mark.slow
def test_the_profile_loader_scales_a_subsets_time(nvml):
    code = """if True:
        import time
        from perjoule.zeus import ProfileDataLoader
        train = ProfileDataLoader(range(400), batch_size=10, split="train", subset_proportion=0.1)
        held_out = ProfileDataLoader(range(20), batch_size=10, split="eval")
        for loader in (train, held_out, train):
            print(sum(time.sleep(0.2) or 1 for _ in loader))
    """
    assert run(sys.executable, "-c", code, env={**nvml(gpus=1), "ZEUS_LOG_PREFIX": "p"}).stdout.split() == [
        "4",
        "2",
        "4",
    ]
    passes = rows(Path("p.time.csv").read_text())
    assert [(row["epoch"], row["split"]) for row in passes] == [("1", "train"), ("1", "eval"), ("2", "train")]
    assert 8 <= float(passes[2]["time"]) < 12 and {r["Power"] for r in rows(Path("p+gpu0.power.csv").read_text())} == {
        "300000"
    }


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("TARGET_METRIC", ""),
        ("ETA_KNOB", "2"),
        ("PROFILE_PARAMS", "1.0,4.0"),
        ("USE_OPTIMAL_PL", "1"),
        ("JOB_ID", "a/b"),
    ],
)
def test_a_wrong_variable_is_refused_by_name(monkeypatch, name, value):
    monkeypatch.setenv("ZEUS_TARGET_METRIC", "0.8")
    monkeypatch.setenv(f"ZEUS_{name}", value)
    with pytest.raises(InputError, match=f"ZEUS_{name} is"):
        job_settings()
