"""Whole jobs against the scripted server. Each is compared with what that server really did."""

import signal
import time
from pathlib import Path
from statistics import median

import pytest
from pytest import approx
from support.commands import read_json, start, wait_for
from support.serving import (
    BRIEF,
    LAUNCHER,
    doubt_codes,
    flags,
    running_server,
    serve,
    served,
    server_command,
    window_of,
)

from perjoule.core.processes import is_running

pytestmark = pytest.mark.slow


def true_figures(out, watts):
    begin, end = window_of(out)
    tokens = sum(count for each in served() for moment, count in each["chunks"] if begin <= moment < end)
    inside = [each for each in served() if begin <= each["came"] < end]
    ttft = [1000 * (each["chunks"][0][0] - each["came"]) for each in inside]
    tpot = []
    for (first, _), *rest in (each["chunks"] for each in inside):
        tpot.append(1000 * (rest[-1][0] - first) / sum(count for _, count in rest))
    return {
        "tokens_per_second": approx(tokens / (end - begin), rel=0.02),
        "ttft_p50_ms": approx(median(ttft), rel=0.02),
        "ttft_p99_ms": approx(max(ttft), rel=0.02),
        "tpot_p50_ms": approx(median(tpot), rel=0.02),
        "tpot_p99_ms": approx(max(tpot), rel=0.02),
        "joules_per_token": approx(watts * (end - begin) / tokens, rel=0.01),
        "tokens_per_wh": approx(3600 * tokens / watts / (end - begin), rel=0.01),
    }


@pytest.mark.parametrize(
    ("script", "load"),
    [
        # A closed loop's window begins and ends with an answer. In step, no chunk is then on its way to the client,
        # where it would be inside by one's clock and outside by the other's.
        ({"usage": "last", "in_step": True}, {"concurrency": 12}),
        ({"usage": "running"}, {"request_rate": 5}),
    ],
    ids=["closed", "open"],
)
def test_the_figures_are_those_that_the_server_took(nvml, script, load):
    # Counting chunks would give a third of the rate, and one token for the first chunk a fifth less time per token.
    command = server_command(ttft=1, gap=0.1, first_chunk=9, per_chunk=3, pid_file=Path("pid").absolute(), **script)
    env = nvml(gpus=2, watts=200, step=100, pids=Path("pid").absolute())
    for attempt in "abc":  # on a busy machine, either process may wake too late. An error of method is always there.
        result = serve(attempt, env, server_command=command, output_tokens=42, duration=5.5, **load)
        truth = true_figures(attempt, 500)
        figures = {key: result["metrics"][key] for key in truth}
        print(figures, truth)
        if figures == truth:
            break
    assert figures == truth
    assert result["settings"]["devices"] == 2 and result["metrics"]["power_per_device_w"] == approx(250, rel=0.01)
    assert result["energy"]["source"] == "pynvml:gpu" and "shared_device" not in result["energy"]["reason_codes"]


def test_an_open_loop_has_the_rate_that_was_asked_for_wherever_its_window_begins():
    with running_server() as url:
        for warmup in (0.3, 1):
            figures = serve(f"run{warmup}", url=url, request_rate=2.5, duration=1.9, warmup_seconds=warmup)["metrics"]
            assert figures["window_requests"] == 5 and figures["window_s"] == approx(2, abs=0.1)


def test_only_requests_within_both_limits_are_good():
    with running_server(ttft=0.05, gap=0.01) as url:
        for out, limits in {"first": {"ttft_limit_ms": 40}, "each": {"tpot_limit_ms": 1}}.items():
            assert serve(out, url=url, concurrency=2, **limits)["metrics"]["goodput_per_second"] == 0
        figures = serve(url=url, concurrency=2, ttft_limit_ms=1e5, tpot_limit_ms=1e5)["metrics"]
    assert figures["goodput_per_second"] == figures["requests_per_second"] == figures["tokens_per_second"] / 8
    prompts = [each["request"]["prompt"] for each in served() if len(each["request"]["prompt"].split()) > 1]
    assert len(set(prompts)) == len(prompts) > 20  # a running server remembers earlier runs


def test_more_than_a_hundred_requests_are_open_and_they_do_not_move_in_step():
    serve(server_command=server_command(ttft=0.05, gap=0.1), concurrency=150, output_tokens=20)
    requests = served()[4:]
    spans = [(each["came"], each["chunks"][-1][0]) for each in requests]
    assert max(sum(came <= moment < ended for came, ended in spans) for moment, _ in spans) > 110
    assert {each["request"]["max_tokens"] for each in requests} == set(range(1, 21))


def test_an_overloaded_server_is_timed_from_the_schedule_to_the_last_answer():
    result = serve(server_command=server_command(slots=1, ttft=0.1, gap=0.015), request_rate=15, duration=1.6)
    begin, end = window_of("run")
    waits = [each["chunks"][0][0] - each["came"] for each in served() if begin <= each["came"] < end - 0.2]
    assert result["metrics"]["ttft_p99_ms"] > 1000 * max(waits) > 2000
    assert result["metrics"]["requests_per_second"] < 6 and "drift" in doubt_codes(result)


def test_a_client_that_falls_behind_counts_its_delay_and_is_graded_poor():
    settings = {**BRIEF, "server_command": server_command(), "request_rate": 20, "duration": 3}
    with start(*LAUNCHER, "--out", "run", *flags(settings)) as process:
        wait_for(lambda: list(Path("run").glob("*.journal.jsonl")) and window_of("run"), "the window")
        process.send_signal(signal.SIGSTOP)
        time.sleep(1.5)
        process.send_signal(signal.SIGCONT)
    result = read_json("run/result.json")
    # The server answered each request at once. Only the schedule shows that a user would have waited.
    assert result["metrics"]["ttft_p99_ms"] > 1000 and result["metrics"]["client_lag_p99_ms"] > 1000
    assert "client_bound" in doubt_codes(result) and result["labels"]["throughput_quality"] == "poor"


@pytest.mark.parametrize(
    ("script", "settings", "code"),
    [
        ({"cached": 16}, {}, "cached_prompts"),
        ({"fault": "long-prompt"}, {}, "prompt_length"),
        ({"fault": "stall", "ttft": 0.2, "gap": 0.02}, {"concurrency": 4, "duration": 9}, "stall"),
    ],
)
def test_what_falsifies_the_figures_is_graded_poor(script, settings, code):
    assert code in doubt_codes(serve(server_command=server_command(**script), **settings))


def test_a_server_that_leaves_the_gpus_idle_is_graded_poor(nvml):
    assert "idle_gpus" in doubt_codes(serve(env=nvml(gpus=1, busy=0), server_command=server_command(), duration=1.5))


@pytest.mark.parametrize(
    ("script", "status", "words"),
    [
        ({"fault": "error"}, "failed", "the cache is full"),
        ({"fault": "short"}, "failed", "were asked for"),
        ({"fault": "cut"}, "failed", "broke off"),
        ({"fault": "500"}, "failed", "the engine is sick"),
        ({"usage": "none"}, "failed", "usage"),
        ({"first_chunk": 8}, "failed", "in one piece"),
        ({"buffers": True}, "failed", "in one piece"),
        ({"fault": "die"}, "failed", "RuntimeError: farewell"),
        ({"fault": "oom"}, "oom", "CUDA out of memory"),
        ({"fault": "never-ready"}, "failed", "Loading the weights"),
        ({"context": 39}, "failed", "lower input_tokens"),  # and so it was not sent the request that would kill it
    ],
    ids=str,
)
def test_a_faulty_server_gives_a_row_with_its_words_and_no_figures(script, status, words):
    limit = 5 if script.get("fault") == "never-ready" else 120
    result = serve(server_command=server_command(**script), ready_timeout=limit, code=1)
    assert (result["status"], result["metrics"]) == (status, {}) and words in result["reason"]


def test_prompts_are_seeded_fit_the_servers_tokenizer_and_never_repeat():
    prompts = {}
    for out, settings in {"a": {}, "again": {}, "load": {"concurrency": 3}, "seed": {"seed": 1}}.items():
        command = server_command(tokens_per_word=2, context=41)
        result = serve(out, server_command=command, input_tokens=33, **{"concurrency": 2, **settings})
        assert "prompt_length" not in doubt_codes(result)
        prompts[out] = [each["request"]["prompt"] for each in served()[4:]]
        assert {len(prompt.split()) for prompt in prompts[out]} == {16}
        Path("served.jsonl").unlink()
    assert prompts["a"][0] in prompts["again"]
    others = [*prompts["a"], *prompts["load"], *prompts["seed"]]
    assert len(set(others)) == len(others)


def test_a_running_server_on_this_node_is_measured_as_the_jobs_own(nvml):
    with running_server(pid_file="pid", models="one two") as url:
        env = nvml(gpus=1, watts=200, pids=Path("pid").absolute())
        assert "one, two" in serve("which", env, 1, url=url)["reason"]
        assert "no model three" in serve("wrong", env, 1, url=url, model="three")["reason"]
        result = serve(env=env, url=url + "/v1/", model="two", duration=1.5)
        assert is_running(int(Path("pid").read_text()))
    assert result["metrics"]["power_per_device_w"] == approx(200, rel=0.02)
    assert "shared_device" not in result["energy"]["reason_codes"] and result["description"]["title"] == "Serving two"


def test_behind_a_tunnel_the_energy_is_blank_and_the_system_unknown(nvml):
    with running_server(process_name="ssh") as url:
        result = serve(env=nvml(gpus=1), url=url)
    assert result["metrics"]["tokens_per_second"] and result["labels"]["system"] == "unknown"
    assert not {"energy_wh", "joules_per_token", "tokens_per_wh", "power_per_device_w"} & set(result["metrics"])


@pytest.mark.parametrize(("device", "is_gpu"), [("nvidia3", True), ("kfd", True), ("urandom", False)])
def test_a_job_for_cpus_gives_no_energy_for_a_server_on_this_nodes_gpu(device, is_gpu):
    Path("dev").mkdir()
    Path("dev", device).touch()
    with running_server(works=True, worker_opens=f"dev/{device}") as url:
        result = serve(url=url, device="cpu", concurrency=1)
    assert ("joules_per_token" in result["metrics"], result["labels"]["system"]) == (
        (False, "unknown") if is_gpu else (True, "CPU")
    )
    assert any("give the GPU's tag" in note for note in result["notes"]) == is_gpu


@pytest.mark.parametrize(("script", "is_relay"), [({"ttft": 0.3}, True), ({"works": True}, False)], ids=str)
def test_on_a_cpu_a_relay_of_any_name_is_not_taken_for_the_server(script, is_relay):
    with running_server(**script) as url:
        assert ("idle_server" in doubt_codes(serve(url=url, device="cpu", concurrency=1))) == is_relay
