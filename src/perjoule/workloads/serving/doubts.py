"""Why the figures of a serving run may not be the server's own."""

from __future__ import annotations

from typing import Any

from perjoule.core.metrics import DRIFT, Disturbance
from perjoule.energy.quality import POOR
from perjoule.workloads.serving.spec import ServingSpec

_BUSY_CLIENT_PERCENT = 90
# The client may be late by this share of the time to the first token, or by this many milliseconds.
_MEDIAN_LAG, _MEDIAN_LAG_MS = 0.05, 5
_P99_LAG, _P99_LAG_MS = 0.10, 50
_CACHED, _CACHED_BY_CHANCE = 0.01, 4  # of a prompt; and the start token with a few words that happen to agree
_PROMPT_ERROR = 0.02
_OVERLOAD, _OVERLOAD_S = 0.05, 1.0  # the wait grows by this share of the time that passes, and by this much
_BACKLOG_BY_CHANCE = 2  # answers, which may slip over the window's edge
_IDLE_PERCENT = 1.0  # of the time in which a request was open
_RELAY_CPU = 0.05  # of a core in that time. An engine takes a whole one.


def doubts(spec: ServingSpec, figures: dict[str, Any], window: dict[str, Any]) -> list[Disturbance]:
    reasons = {
        "client_bound": _client_bound(figures, window),
        "cached_prompts": _cached_prompts(window),
        "prompt_length": _prompt_length(spec, window),
        DRIFT: _overload(spec, window) or _backlog(spec, figures, window),
        "idle_gpus": _idle_gpus(figures, window),
        "idle_server": _idle_server(window),
    }
    return [Disturbance(code, POOR, text) for code, text in reasons.items() if text]


def _client_bound(figures: dict[str, Any], window: dict[str, Any]) -> str | None:
    busy, lag_ms = figures["client_cpu_percent"], figures["client_lag_p99_ms"]
    often_late = 1000 * window["lag_median_s"] > max(_MEDIAN_LAG * figures["ttft_p50_ms"], _MEDIAN_LAG_MS)
    very_late = lag_ms > max(_P99_LAG * figures["ttft_p99_ms"], _P99_LAG_MS)
    if busy < _BUSY_CLIENT_PERCENT and not often_late and not very_late:
        return None
    return (
        f"client: it could not keep up, with {busy:.0f}% of a core busy and delays of up to {lag_ms:.0f} ms "
        "(give the job more or faster cores, or lower the load)"
    )


def _cached_prompts(window: dict[str, Any]) -> str | None:
    cached, prompt = window["cached_tokens"], window["prompt_tokens"]
    if cached <= max(_CACHED * prompt, _CACHED_BY_CHANCE):
        return None
    return f"cache: the server took {cached:.0f} of a prompt's {prompt:.0f} tokens from its cache (turn that off)"


def _prompt_length(spec: ServingSpec, window: dict[str, Any]) -> str | None:
    assert spec.input_tokens
    if abs(window["prompt_tokens"] - spec.input_tokens) <= _PROMPT_ERROR * spec.input_tokens:
        return None
    return f"prompts: the server counted {window['prompt_tokens']:.1f} tokens in each, and not {spec.input_tokens}"


def _overload(spec: ServingSpec, window: dict[str, Any]) -> str | None:
    """An open loop above the server's capacity has no steady state: its latencies grow with the window."""
    (early_s, late_s), (first, last) = window["ttft_s"], window["due_s"]
    if not spec.request_rate or late_s - early_s < max(_OVERLOAD * (last - first), _OVERLOAD_S, early_s / 2):
        return None
    return (
        f"drift: the wait for the first token grew from {early_s:.3g} s to {late_s:.3g} s within the window, "
        "so the server cannot sustain this load (lower request_rate)"
    )


def _backlog(spec: ServingSpec, figures: dict[str, Any], window: dict[str, Any]) -> str | None:
    """A server that takes every request at once keeps its time to the first token, and falls behind all the same."""
    assert spec.output_tokens
    due, answered = figures["window_requests"], window["work"] / spec.output_tokens
    if not spec.request_rate or due - answered <= max(_OVERLOAD * due, _BACKLOG_BY_CHANCE):
        return None
    return (
        f"drift: the server gave only {answered / due:.0%} of the tokens that were asked for within the window, "
        "so it cannot sustain this load (lower request_rate)"
    )


def _idle_gpus(figures: dict[str, Any], window: dict[str, Any]) -> str | None:
    busy = figures.get("device_busy_percent")
    if busy is None or busy >= _IDLE_PERCENT * min(1.0, window["open_s"] / window["seconds"]):
        return None
    return (
        "idle GPUs: the server answered while the measured GPUs did nothing "
        "(use a build of the engine for them, or the tag CPU)"
    )


def _idle_server(window: dict[str, Any]) -> str | None:
    """A tunnel or a proxy can have any name, but it does next to no work."""
    used_s = window.get("listener_cpu_s")
    if used_s is None or used_s >= _RELAY_CPU * min(window["open_s"], window["seconds"]):
        return None
    return (
        "idle server: the process behind url did next to no work, so the energy is not that of the model "
        "(give the server's own address, or run perjoule on its node)"
    )
