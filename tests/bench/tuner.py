"""The tuner's `auto` beside the full grid, on two gloo ranks, and the memory model beside measured peaks."""

import argparse
import statistics
import subprocess
import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

from perjoule.core.accelerators import GIB
from perjoule.core.files import read_record
from perjoule.core.flags import to_flags
from perjoule.core.parameters import flag_name
from perjoule.policy.search.space import Setting
from perjoule.study.tuner.allocation import current_allocation, prepare_trials
from perjoule.study.tuner.options import TuneOptions
from perjoule.study.tuner.trials import Trainer
from perjoule.train.devices import find_cpu
from perjoule.workloads import find
from perjoule.workloads.decoder.hf_config import architecture_of
from perjoule.workloads.decoder.memory import peak_bytes
from perjoule.workloads.decoder.spec import Gpt2Spec, LlamaSpec

RANKS, ROUNDS = 2, 3
WORK = Gpt2Spec(device="cpu", model="tiny", max_len=32, global_batch_size=8, duration=1, warmup_steps=1)
ALLOWED = {"batch_size": [1, 4], "recompute_layers": [0, 6, 12]}
NAMES = ("tp_size", "pp_size", "sharding_stage", "batch_size", "recompute_layers")
PEAKS = [
    (1, {"max_len": 1024}),
    (1, {"max_len": 256, "implementation": "reference", "recompute_layers": 12}),
    (2, {"max_len": 64, "gradient_accumulation": 2, "sharding_stage": 3}),
    (2, {"max_len": 64, "gradient_accumulation": 2, "pipeline_parallel": 2}),
]
MORE_PEAKS = [
    (1, {"max_len": 1024, "recompute_layers": 12}),
    (1, {"max_len": 512, "batch_size": 4, "gradient_accumulation": 2}),
    (1, {"max_len": 1024, "implementation": "reference"}),
    *((2, {"max_len": 256, "gradient_accumulation": 2, "sharding_stage": stage}) for stage in range(3)),
    (2, {"max_len": 256, "tensor_parallel": 2}),
]
# Llama 3's proportions in 98M parameters, so that torch's own memory is the smaller part.
LLAMA = {"model_type": "llama", "hidden_size": 768, "num_hidden_layers": 8, "intermediate_size": 2688}
LLAMA.update(num_attention_heads=8, num_key_value_heads=2, vocab_size=24000)
LLAMA_PEAKS = [
    (1, {"max_len": 1024}),
    (1, {"max_len": 512, "implementation": "reference", "recompute_layers": 8}),
    (2, {"max_len": 64, "gradient_accumulation": 2, "sharding_stage": 3}),
    (2, {"max_len": 64, "gradient_accumulation": 2, "pipeline_parallel": 2}),
    (2, {"max_len": 256, "tensor_parallel": 2}),
    (2, {"max_len": 128, "sharding_stage": 1}),
]


def trainer(folder, ranks, work=WORK):
    """A function that runs a specification as the tuner would."""
    _, place = current_allocation(work, ranks, "local", folder)
    trials = Trainer(folder, prepare_trials(place, work), place.ranks, place.copies)

    def measure(spec):
        outcome = trials.run(spec, False, 3600)
        assert outcome.result.status == "ok", outcome
        return outcome.result

    return measure


def tuned(folder, budget):
    """By the command, as a user would. Returns the winner and the number of trials."""
    flags = [word for flag in to_flags(WORK) if flag not in to_flags(Gpt2Spec()) for word in flag]
    flags += [str(word) for axis, values in ALLOWED.items() for word in (flag_name(axis), *values)]
    command = [Path(sys.executable).with_name("perjoule"), "tune", *flags, "--site", "local", "--out", folder]
    subprocess.run([*command, f"--ranks={RANKS}", f"--max-trials={budget}"], check=True, capture_output=True)
    study = read_record(folder / "study.json", "study")
    print(*study["findings"][:-1], sep="\n", flush=True)
    values = dict(word.split("=") for word in study["findings"][-1].split() if "=" in word)
    return Setting(*(int(values[name]) for name in NAMES)), len(study["tables"][0]["rows"])


def grid(scratch):
    space = TuneOptions().search(WORK, ALLOWED, RANKS, RANKS, None).space
    measure = trainer(scratch / "grid", RANKS)
    rates = {setting: measure(space.spec(setting)).tokens_per_second for setting in space.settings()}
    best, median = max(rates, key=rates.get), statistics.median(rates.values())
    print(
        f"grid: {len(rates)} settings; the best has {rates[best]:.0f} tokens/s, {rates[best] / median:.2f} x the median"
    )
    winner, count = tuned(scratch / "auto", len(rates) // 3)
    print(f"auto: {count} trials with its finals, {count / len(rates):.2f} of the grid (target: at most a third)")
    for title, setting in (("the grid's best", best), ("auto's choice", winner)):
        print(f"{title}:", *(f"{name}={value}" for name, value in zip(NAMES, setting, strict=False)))
    ratios = []
    for number in range(ROUNDS):
        pair = [winner, best][:: -1 if number % 2 else 1]
        again = [measure(replace(space.spec(setting), duration=2)).tokens_per_second for setting in pair]
        ratios.append((again[0] / again[1]) ** (-1 if number % 2 else 1))
    rounds = ", ".join(f"{ratio:.3f}" for ratio in ratios) + ("; one setting, so this is noise" * (winner == best))
    print(f"auto's choice / the grid's best, in turn: {statistics.geometric_mean(ratios):.3f} ({rounds}; target 0.95)")


def memory(scratch, base, cases):
    workload = find(base.workload)
    base = replace(base, device="cpu", precision=find_cpu().precision, steps=1, warmup_steps=1)
    measure = {ranks: trainer(scratch / f"{base.workload}.{ranks}", ranks, base) for ranks in (1, 2)}
    for ranks, values in cases:
        spec = workload.resolve(replace(base, **values), ranks)
        counted, peak = peak_bytes(spec, ranks), measure[ranks](spec).peak_bytes
        case = ", ".join(f"{name} {value}" for name, value in values.items())
        figures = f"model {counted / GIB:.2f} GiB, measured {peak / GIB:.2f} GiB, {counted / peak - 1:+.0%}"
        title = f"{workload.model(spec)} in {spec.precision}, {ranks} rank(s)"
        print(f"{title}, {case}: {figures} (target: within 20%)", flush=True)


if __name__ == "__main__":
    parts = {
        "memory": partial(memory, base=Gpt2Spec(), cases=PEAKS),
        "llama-memory": partial(memory, base=LlamaSpec(architecture=architecture_of(LLAMA, "")), cases=LLAMA_PEAKS),
        "grid": grid,
        "more-memory": partial(memory, base=Gpt2Spec(), cases=MORE_PEAKS),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, help="default: all but more-memory")
    chosen = parser.parse_args().only
    with tempfile.TemporaryDirectory() as folder:
        for name in [chosen] if chosen else ["memory", "llama-memory", "grid"]:
            parts[name](Path(folder))
