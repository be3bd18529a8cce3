"""The serving client: its agreement with guidellm on one llama.cpp, and the tokens that it can take on one core."""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from support import tools
from support.commands import read_json, run, wait_for
from support.serving import LAUNCHER, flags, running_server

from perjoule.workloads.serving import random_models
from perjoule.workloads.serving.engines import ENGINES, Launch
from perjoule.workloads.serving.prompts import Prompts
from perjoule.workloads.serving.server import HOST, free_port

OFFLINE = dict.fromkeys(("HF_HUB_OFFLINE", "HF_HUB_DISABLE_TELEMETRY", "HF_HUB_DISABLE_UPDATE_CHECK"), "1")
# Large enough that the times are the server's, and not those of either client.
MODEL = random_models.llama_config(768, 6, 8, 2048, 1024, 4096)
INPUT, OUTPUT = 128, 64
FIGURES = ("tokens_per_second", "ttft_p50_ms", "tpot_p50_ms")
AGREEMENT, LEAST_RATE = 0.05, 20_000


def on_core(position):
    """Keeps a server and its client apart."""
    cores = sorted(os.sched_getaffinity(0))
    return lambda: os.sched_setaffinity(0, {cores[position]})


def ours(url, **settings):
    out = tempfile.mkdtemp(dir=".")
    run(*LAUNCHER, "--out", out, *flags({"url": url, "device": "cpu", **settings}), preexec_fn=on_core(0))
    return read_json(Path(out, "result.json"))["metrics"]


def theirs(url, streams, seconds, warmup):
    profile = f"kind=concurrent,streams={streams},warmup={warmup},rampup_duration={warmup / 2 if streams > 1 else 0}"
    run(
        *(tools.guidellm(), "run", "--backend", f"kind=openai_http,target={url},request_format=/v1/completions"),
        *("--tokenizer", "kind=huggingface_auto,model=./tokenizer", "--profile", profile),
        *(
            "--constraint",
            f"kind=max_duration,seconds={seconds + warmup}",
            "--data",
            "kind=json_file,path=prompts.jsonl",
        ),
        *("--output", "kind=json,path=guidellm.json", "--disable-console"),
        env=OFFLINE,
        preexec_fn=on_core(0),
    )
    metrics = read_json("guidellm.json")["benchmarks"][0]["metrics"]
    assert not metrics["request_totals"]["errored"], "its requests failed, though it ended well"
    lengths = [metrics[key]["successful"]["mean"] for key in ("prompt_token_count", "output_token_count")]
    assert [round(length) for length in lengths] == [INPUT, OUTPUT], lengths
    return {
        "tokens_per_second": metrics["output_tokens_per_second"]["total"]["mean"],
        "ttft_p50_ms": metrics["time_to_first_token_ms"]["successful"]["median"],
        "tpot_p50_ms": metrics["inter_token_latency_ms"]["successful"]["median"],  # its own TPOT includes the wait
    }


@contextlib.contextmanager
def llama_cpp(slots):
    port = free_port()
    _, *options = ENGINES["llama.cpp"].argv(Launch("model.gguf", False, HOST, port, 0, 1, slots, 256))
    argv = [Path(tools.llama_cpp(), "llama-server"), *map(str, options)]

    def is_ready():
        with contextlib.suppress(OSError):
            return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://{HOST}:{port}/health")
        return False

    with subprocess.Popen(argv, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, preexec_fn=on_core(-1)) as server:
        try:
            wait_for(is_ready, "llama.cpp")
            yield f"http://{HOST}:{port}"
        finally:
            server.kill()


def against_guidellm(seconds, rounds):
    """Returns whether they agree. The two take turns, so that a change in the machine falls on both."""
    random_models.write_gguf(MODEL, Path("model.gguf"))
    random_models.write_folder(MODEL, Path("tokenizer").absolute(), with_weights=False)
    prompts = Prompts("guidellm")  # its own would be no words to this model, and so of another length
    lines = [json.dumps({"prompt": prompts.draw(INPUT - 2), "output_tokens_count": OUTPUT}) for _ in range(2000)]
    Path("prompts.jsonl").write_text("\n".join(lines))
    agree = True
    for streams in (1, 4):
        settings = {"input_tokens": INPUT, "output_tokens": OUTPUT, "duration": seconds, "warmup_seconds": 4}
        with llama_cpp(streams) as url:
            pairs = [
                (ours(url, engine="llama.cpp", concurrency=streams, **settings), theirs(url, streams, seconds, 4))
                for _ in range(rounds)
            ]
        for key in FIGURES:
            own, peer = (median(figures[key] for figures in side) for side in zip(*pairs, strict=True))
            print(f"{streams} stream(s), {key}: {own:.1f}, guidellm {peer:.1f}, {own / peer - 1:+.1%}", flush=True)
            agree &= abs(own / peer - 1) <= AGREEMENT
    return agree


def on_one_core():
    """Returns whether the client takes enough tokens, each in a chunk of its own and with a running count."""
    with running_server(gap=0.015, usage="running", preexec_fn=on_core(-1)) as url:
        figures = ours(url, concurrency=512, input_tokens=1024, output_tokens=256, duration=10, warmup_seconds=2)
    rate, busy = figures["tokens_per_second"], figures["client_cpu_percent"]
    print(f"512 streams: {rate:,.0f} tokens/s with {busy:.0f}% of one core, or {100 * rate / busy:,.0f} a CPU second")
    return rate >= LEAST_RATE


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("guidellm", "client"))
    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    print(f"load average {os.getloadavg()[0]:.2f}; the machine should be idle")
    met = []
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        if arguments.only != "guidellm":
            met.append(on_one_core())
        if arguments.only != "client":
            met.append(against_guidellm(arguments.seconds, arguments.rounds))
    sys.exit(0 if all(met) else "a target was missed")
