"""The second workload: samples in place of tokens, and a target that may be missed."""

import json
import shutil
from pathlib import Path

import pytest
from support.bert import FINE_TUNER
from support.commands import read_json, script
from support.in_process import perjoule, refusal
from support.made_runs import edit, make_run

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("fine-tuning runs")]


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    out = tmp_path_factory.mktemp("capriccio") / "run"
    flags = "--model_name_or_path random-bert-tiny --synthetic_rows 400 --slice_number 9 --target_metric 0.1"
    script(FINE_TUNER, *flags.split(), "--energy_methods", "estimate", "--out", out)
    return out


def repeats(real, folder, seconds):
    """Copies with their own clocks, that reach the target after these times, or never."""
    for number, each in enumerate(seconds):

        def change(result, each=each, number=number):
            result["phases_s"]["setup"] = number + (each or 0) + 1000 * ord(folder)
            result["throughput"] = {"quality": "good", "reasons": []}  # however busy the machine was
            result["metrics"].update(target_reached=bool(each), time_to_target_s=each, energy_to_target_wh=each)

        shutil.copytree(real, f"{folder}/{number}")
        edit(Path(f"{folder}/{number}/result.json"), change)


def test_a_real_run_is_verified_and_reported(real):
    said = perjoule("report", real, "--recompute", "--out", "s.json", "--figures", "figures", "--carbon", 400).stdout
    assert (
        "Time to target (s): 1 x CPU" in said
        and "Efficiency (estimated)" in said
        and "CO2" not in said
        and "tokens" not in said
    )
    (setting,), stored = read_json("s.json")["settings"], read_json(real / "result.json")["metrics"]
    for name in ("samples_per_second", "samples_per_wh", "accuracy", "time_to_target_s"):
        assert setting["metrics"][name]["mean"] == pytest.approx(stored[name])
    assert "> eval<" in Path("figures/power.svg").read_text()
    make_run(Path("gpt"))
    assert "B lacks the benchmark capriccio" in refusal("compare", real, "gpt", "--allow", "model,length")


def test_less_time_to_the_target_is_better(real):
    repeats(real, "a", [100, 101, 99])
    repeats(real, "b", [50, 51, 49])
    found = json.loads(perjoule("compare", "a", "b", "--json").stdout)["pairs"][0]["metrics"]
    for name, verdict in (("time_to_target_s", "better"), ("energy_to_target_wh", "unreliable")):  # an estimate
        assert (found[name]["verdict"], found[name]["ratio"]) == (verdict, 2)
    perjoule("compare", "b", "a", "--fail-below", 0.95, code=1)


def test_the_runs_that_reached_the_target_do_not_stand_for_all(real):
    repeats(real, "a", [100, 101, 99])
    repeats(real, "b", [50, 51, None])
    assert "B did not reach the target" in perjoule("compare", "a", "b", "--fail-below", 0.95, code=1).stdout
    perjoule("report", "b", "--out", "s.json")
    (setting,) = read_json("s.json")["settings"]
    assert (setting["n"], setting["reached_n"]) == (3, 2) and "time_to_target_s" not in setting["metrics"]


def test_short_epochs_are_verified_and_a_subset_of_rows_decides_no_target():
    """An epoch has two steps, so the warm-up is cut to one."""
    flags = "--model_name_or_path random-bert-tiny --synthetic_rows 80 --slice_number 2 --batch_size 64"
    flags += " --warmup_steps 5 --num_train_epochs 3 --max_eval_samples 4 --target_metric 0.01 --out run"
    said = script(FINE_TUNER, *flags.split()).stdout
    assert "\neval_subset_rows: 4\n" in said and "from only 4 rows" in said
    assert read_json("run/rank.0.json")["window"]["unevenness"] > 1
    assert "from only 4 rows" in perjoule("report", "run", "--recompute", "--out", "s.json").stdout
    repeats("run", "a", [100, 101, 99])
    repeats("run", "b", [200, 201, 199])
    assert "from only 4 rows" in refusal("compare", "a", "b", "--fail-below", 0.95)
    perjoule("compare", "a", "b", "--fail-below", 0.95, "--metrics", "throughput")


def test_accuracy_is_judged_only_on_request(real):
    for side, accuracy in (("a", 0.9), ("b", 0.6)):
        repeats(real, side, [100, 101, 99])
        for number in range(3):
            figure = {"accuracy": accuracy + number / 1000}
            edit(Path(f"{side}/{number}/result.json"), lambda result, figure=figure: result["metrics"].update(figure))
    found = json.loads(perjoule("compare", "a", "b", "--fail-below", 0.95, "--json").stdout)["pairs"][0]["metrics"]
    assert list(found) == ["samples_per_second", "samples_per_wh", "time_to_target_s", "energy_to_target_wh"]
    assert "Accuracy of" in perjoule("compare", "a", "b", "--fail-below", 0.95, "--metrics", "accuracy", code=1).stdout
