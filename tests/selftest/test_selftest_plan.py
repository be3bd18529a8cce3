"""The checks that each kind of allocation gets."""

import argparse

import pytest
from support.selftest import planned

from perjoule.core.flags import add_flags, spec_from, to_flags
from perjoule.core.platforms import PLATFORMS
from perjoule.selftest.runner import flags
from perjoule.workloads import WORKLOADS, find, stored

GPUS = [name for name, platform in PLATFORMS.items() if platform.accelerator and not platform.is_ipu]


@pytest.mark.parametrize("device", PLATFORMS)
def test_every_workload_is_named_and_every_trial_is_a_command_that_the_trainer_takes(device):
    _, plan = planned(1 if PLATFORMS[device].is_ipu else 4, ipus=16, device=device)
    names = [check.name for check in plan.checks]
    assert len(set(names)) == len(names)
    assert {name.split()[1] for name in names if name.startswith("loss ")} == set(WORKLOADS)
    assert all(bool(check.judge) != bool(check.why_not) for check in plan.checks)
    for trial in plan.trials:
        workload, spec = stored(trial.spec)
        parser = argparse.ArgumentParser()
        add_flags(parser, workload.spec)
        again = workload.resolve(spec_from(parser.parse_args(flags(trial)), workload.spec), trial.ranks)
        assert to_flags(again) == to_flags(spec)


@pytest.mark.parametrize("ranks", [1, 2, 3, 4, 6, 8, 14, 64])
def test_a_layout_is_tried_wherever_there_are_ranks_for_it(ranks):
    _, plan = planned(ranks, workloads=("gpt2",), checks=("layouts",))
    layouts = [check for check in plan.checks if check.name.startswith("layout ")]
    assert sum(bool(check.judge) for check in layouts) == (1 if ranks == 1 else 7 if ranks < 4 else 10)
    assert len({trial.spec["global_batch_size"] for trial in plan.trials}) == 1
    assert max(trial.ranks for trial in plan.trials) == ranks
    assert "memory" in [check.name for check in plan.checks if not check.judge]


@pytest.mark.parametrize("device", GPUS)
def test_gpus_try_the_fast_paths_at_the_real_size_and_each_pair_on_one_device(device):
    _, plan = planned(4, device=device)
    trials = {trial.name: trial for trial in plan.trials}
    pairs = {c.name: [trials[name] for name in c.trials[:2]] for c in plan.checks if c.judge == "fast_path"}
    assert all(on.first == off.first and on.spec != off.spec for on, off in pairs.values())
    assert len({on.first for on, _ in pairs.values()}) > 1
    on, off = pairs["fast path gpt2 cuda_graphs"]
    assert (on.spec["cuda_graphs"], off.spec["cuda_graphs"]) == (None, False)
    strict = [trials[name].spec for name in next(c for c in plan.checks if c.name.endswith("cuda_graphs")).trials[2:]]
    assert [(spec["precision"], spec["cuda_graphs"]) for spec in strict] == [("fp32", True), ("fp32", False)]
    assert "fast path capriccio cuda_graphs" in pairs and "fast path capriccio compile" not in pairs
    assert find("gpt2").model(stored(on.spec)[1]) == "GPT-2 117M"
    assert pairs["fast path gpt2 compile"][1].spec["compile"] is False


@pytest.mark.parametrize("name", ["data parallel", "sharding 3", "tensor 2", "pipeline 2"])
def test_gpus_also_try_each_kind_of_layout_as_users_run_it(name):
    _, plan = planned(4, device="cuda", workloads=("llama",), checks=("layouts",))
    check = next(check for check in plan.checks if check.name == f"layout llama {name} 16-bit")
    spec = next(trial.spec for trial in plan.trials if trial.name == check.trials[0])
    assert (spec["precision"], spec["compile"], spec["cuda_graphs"], spec["recompute_layers"]) == (None, None, None, 2)
