"""On the null GPU: the host's time for a step and the reserved memory, beside transformers, and the memory model.

The device takes no time, so a step lasts as long as the host needs to queue it. transformers runs the same batches
under a plain torch.compile, with autocast and fused AdamW. None of these figures comes from a real GPU.
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

BESIDE_TRANSFORMERS = {"GPT-2 117M": 40, "BERT": 200, "Llama 1B": 5}  # and their steps
GIB = 2**30


def classifier_step(spec):
    import torch
    import transformers

    from perjoule.workloads import find

    task = find("capriccio").build(spec)
    model = transformers.AutoModelForSequenceClassification.from_config(task._config).cuda().train()
    optimizer, forward = torch.optim.AdamW(model.parameters(), fused=True), torch.compile(model)
    firsts = iter(range(0, sys.maxsize, spec.batch_size))

    def step():
        ids, mask, _, labels = (t.cuda(non_blocking=True) for t in task.batch(next(firsts), spec.batch_size))
        with torch.autocast("cuda", torch.bfloat16):
            loss = forward(input_ids=ids, attention_mask=mask, labels=labels).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def peer(record, steps):
    """Runs in a process of its own, on the null GPU. Prints the median step and the reserved peak."""
    import torch
    from step import COMPILED, transformers_step

    from perjoule.workloads import stored

    _, spec = stored(json.loads(record.read_text())["spec"])
    step, times = classifier_step(spec) if spec.workload == "capriccio" else transformers_step(COMPILED, spec), []
    for _ in range(steps):  # most of them come after the compilations
        began = time.perf_counter()
        step()
        times.append(time.perf_counter() - began)
    print(json.dumps([statistics.median(times), torch.cuda.max_memory_reserved()]))


def main(folder, names):
    from support import tools
    from support.commands import ROOT, run
    from support.null_gpu import JOBS, planned, play_rank_0

    gpu = tools.null_gpu(folder)

    def ours(name, out, *flags):
        benchmark, *words = JOBS[name][0].split()
        return play_rank_0(gpu, benchmark, planned(benchmark, *words), out, *flags, env={"NULL_GPU_TRACE": 0}).record

    print(f"{'':20}{'host ms':>9}{'theirs':>9}{'ratio':>7}{'GiB':>8}{'theirs':>8}{'ratio':>7}")
    for name, steps in BESIDE_TRANSFORMERS.items():
        if names and name not in names:
            continue
        record = ours(name, folder / name, "--steps", steps)
        seconds, memory = statistics.median(record["window"]["step_s"]), record["peak_memory_bytes"]
        command = (tools.cuda_python(), __file__, "--peer", folder / name / "rank.0.json", "--steps", steps)
        done = run(*command, env={**gpu, "PYTHONPATH": ROOT / "src"}, timeout=3600)
        their_seconds, their_memory = json.loads(done.stdout.splitlines()[-1])
        print(f"{name:20}{1e3 * seconds:9.2f}{1e3 * their_seconds:9.1f}{seconds / their_seconds:7.3f}", end="")
        print(f"{memory / GIB:8.1f}{their_memory / GIB:8.1f}{memory / their_memory:7.2f}", flush=True)

    print(f"\n{'GiB':34}{'reserved':>9}{'predicted':>10}{'error':>7}")
    for name, (command, _) in JOBS.items():
        if command.startswith(("gpt2", "llama")) and (name in names or not names):
            record = ours(name, folder / "memory" / name)
            found, predicted = record["peak_memory_bytes"], record["predicted_memory_bytes"]
            print(f"{name:34}{found / GIB:9.1f}{predicted / GIB:10.1f}{predicted / found - 1:+7.0%}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="of the jobs in tests/support/null_gpu.py; default: all")
    parser.add_argument("--peer", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--steps", type=int, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.peer:
        peer(arguments.peer, arguments.steps)
    else:
        with tempfile.TemporaryDirectory() as scratch:
            main(Path(scratch), arguments.names)
