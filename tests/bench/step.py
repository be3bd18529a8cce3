"""A decoder's step, as the trainer's own command times it, beside transformers and the matrix-product rate.

Flags that this script does not know go to the trainer, such as --model 800M. The contenders take turns, each in
a process of its own, because only ratios within one round mean anything on a machine whose speed drifts.
"""

import argparse
import contextlib
import io
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import torch

from perjoule.core.processes import family
from perjoule.core.ranks import Rank
from perjoule.energy.collector import Collector
from perjoule.energy.files import rank_files
from perjoule.energy.methods import select
from perjoule.train.backends.memory_cap import peak_memory
from perjoule.train.loop import TimedLoop
from perjoule.train.probe import matmul_flops
from perjoule.train.process_group import ProcessGroup
from perjoule.train.replica import DTYPES
from perjoule.workloads import stored

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
BATCH, STEPS_PER_TURN = (16, 20) if DEVICE.type == "cuda" else (1, 2)
RANK = Rank(0, 1, 0, "bench")
TRAINER, MATMUL = "perjoule's trainer", "matrix-product rate"
EAGER, COMPILED, PLAIN = (f"transformers, {how}" for how in ("eager", "compiled", "16-bit weights"))


def gpt2(transformers, spec):
    sizes = {"n_embd": spec.shape.width, "n_layer": spec.shape.layers, "n_head": spec.shape.heads}
    dropout = dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), spec.dropout)
    return transformers.GPT2Config(**sizes, **dropout, n_positions=spec.length, use_cache=False)


def llama(transformers, spec):
    if spec.model_config:
        return transformers.AutoConfig.from_pretrained(spec.model_config, use_cache=False)
    shape = spec.shape
    sizes = {"hidden_size": shape.width, "num_hidden_layers": shape.layers, "intermediate_size": shape.mlp_width}
    sizes.update(num_attention_heads=shape.heads, num_key_value_heads=shape.kv_heads, vocab_size=shape.vocabulary)
    return transformers.LlamaConfig(**sizes, tie_word_embeddings=shape.tied, use_cache=False)


# For each workload, the same model's configuration in transformers.
CONFIGS = {"gpt2": gpt2, "llama": llama}


def trainer_turn(workload, flags):
    """A whole run, with its batches, its log and its energy sampler. The first step is its warm-up."""
    script = next(Path(__file__).resolve().parents[2].glob(f"benchmarks/{workload}/train*.py"))
    with tempfile.TemporaryDirectory() as folder:
        usual = ["--batch-size", BATCH, "--warmup-steps", 1, "--steps", STEPS_PER_TURN, "--out", folder]
        subprocess.run([sys.executable, script, *map(str, usual), *flags], check=True, stdout=subprocess.DEVNULL)
        return json.loads(Path(folder, "result.json").read_text())


def transformers_step(name, spec):
    import transformers

    transformers.logging.set_verbosity_error()
    config, dtype = CONFIGS[spec.workload](transformers, spec), DTYPES[spec.precision]
    model = transformers.AutoModelForCausalLM.from_config(config).to(DEVICE, dtype if name == PLAIN else torch.float32)
    optimizer = torch.optim.AdamW(model.train().parameters(), lr=spec.learning_rate, fused=True)
    forward = torch.compile(model) if name == COMPILED else model

    def step():
        for _ in range(spec.accumulation):
            tokens = torch.randint(config.vocab_size, (spec.batch_size, spec.length), device=DEVICE)
            with torch.autocast(DEVICE.type, dtype, enabled=name != PLAIN and dtype != torch.float32):
                loss = forward(tokens, labels=tokens).loss / spec.accumulation
            loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        return loss

    return step


def contend(name, result, pipe):
    _, spec = stored(result["spec"])
    step, figures = None if name == MATMUL else transformers_step(name, spec), result["metrics"]
    while steps := pipe.recv():
        if step is None:
            flops_per_token = 1e12 * figures["tflops_per_device"] / figures["tokens_per_second"]
            pipe.send(matmul_flops(DEVICE, DTYPES[spec.precision], seconds=2 * min(steps, 2)) / flops_per_token)
            continue
        start = time.perf_counter()
        for _ in range(steps):
            loss = step()
        loss.item()
        pipe.send(steps * spec.accumulation * spec.batch_size * spec.length / (time.perf_counter() - start))
    pipe.send(peak_memory(DEVICE))


def compare(workload, flags, rounds):
    result = trainer_turn(workload, flags)  # its first round also says what the others must do
    spec, device = result["spec"], result["devices"][0]
    print(f"{result['description']['title']}, {spec['batch_size']} x {spec['max_len']} tokens, {spec['precision']},")
    print(f"on {device['name']}, torch {torch.__version__}, fast paths: {' '.join(result['fast_paths']) or 'none'}")
    context, pipes = multiprocessing.get_context("spawn"), {}

    def ask(name, steps):
        pipes[name].send(steps)
        return pipes[name].recv()

    for name in (COMPILED, EAGER, *[PLAIN] * (spec["precision"] != "fp32"), MATMUL):
        pipes[name], theirs = context.Pipe()
        context.Process(target=contend, args=(name, result, theirs), daemon=True).start()
        theirs.close()
        ask(name, 1)  # warm-up
    rates = {name: [] for name in (TRAINER, *pipes)}
    for number in range(rounds):
        result = trainer_turn(workload, flags) if number else result
        rates[TRAINER].append(result["metrics"]["tokens_per_second"])
        for name in pipes:
            rates[name].append(ask(name, STEPS_PER_TURN))
        print(f"round {number + 1}:", ", ".join(f"{name} {v[-1]:.0f}" for name, v in rates.items()), flush=True)
    memory = {TRAINER: result["peak_memory_bytes"], **{name: ask(name, 0) for name in pipes}}
    summarise(rates, memory)
    return result


def summarise(rates, memory):
    print(f"{'tokens/s':36}{'median':>9}{'best':>9}{'peak GiB':>10}")
    for name, values in rates.items():
        peak = "" if name == MATMUL else f"{memory[name] / 2**30:.2f}"
        print(f"{name:36}{statistics.median(values):9.0f}{max(values):9.0f}{peak:>10}")
    faster = max((EAGER, COMPILED), key=lambda name: statistics.median(rates[name]))
    for name in list(rates)[1:]:
        by_round = statistics.median(ours / theirs for ours, theirs in zip(rates[TRAINER], rates[name], strict=True))
        best, remark = max(rates[TRAINER]) / max(rates[name]), ", the faster setting" * (name == faster)
        print(f"trainer / {name}{remark}: {by_round:.2f} (median of rounds), {best:.2f} (best against best)")
    print(f"trainer / {EAGER}, peak memory: {memory[TRAINER] / memory[EAGER]:.2f}")


def cpu_seconds_of_children():
    tasks = [path for pid in family(os.getpid())[1:] for path in Path(f"/proc/{pid}/task").glob("*/schedstat")]
    return sum(int(path.read_text().split()[0]) for path in tasks) / 1e9


def overheads(result, steps=2000, seconds=5):
    """Of the trainer's step, with a task that loads each batch and trains nothing."""
    (workload, spec), step_s = stored(result["spec"]), result["metrics"]["time_per_iteration_s"]
    task, rows = workload.build(replace(spec, steps=steps)), spec.samples_per_step(1)
    task.step = lambda index: task.batch(index * rows, rows)[0][0, 0].float()
    with tempfile.TemporaryDirectory() as folder:
        group = ProcessGroup(RANK, torch.device("cpu"), Path(folder))
        with contextlib.redirect_stdout(io.StringIO()):
            window = TimedLoop(task, group, 1).run(lambda _: time.monotonic())
        collector = Collector(rank_files(Path(folder, "power.csv"), 0), select((), spec.device), 100, RANK)
        collector.start()
        before = cpu_seconds_of_children()
        time.sleep(seconds)
        sampling = (cpu_seconds_of_children() - before) / seconds
        collector.stop()
    loop = window["seconds"] / steps / step_s
    # Counted as if the step stood still whenever the sampler ran.
    print(f"of a step: batches and logging {loop:.3%}, collector {sampling:.3%}, together {loop + sampling:.2%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--workload", choices=CONFIGS, default="gpt2")
    parser.add_argument("--rounds", type=int, default=5)
    arguments, trainer_flags = parser.parse_known_args()
    last = compare(arguments.workload, trainer_flags, arguments.rounds)
    for child in multiprocessing.active_children():
        child.join()
    overheads(last)
