"""From what the client saw to the record of a window, and its figures."""

from __future__ import annotations

from statistics import fmean, median
from typing import Any, Sequence

import numpy as np

from perjoule.core.errors import RunFailure
from perjoule.workloads.serving.answer import Answer
from perjoule.workloads.serving.load import Observed
from perjoule.workloads.serving.spec import ServingSpec


def window_record(spec: ServingSpec, observed: Observed) -> dict[str, Any]:
    """Returns the window's work, and what tells whether it can be trusted. A token counts where it arrived."""
    start, end = observed.start, observed.end
    times = np.concatenate([answer.times for answer in observed.answers])
    tokens = np.concatenate([answer.tokens for answer in observed.answers])
    inside = (start <= times) & (times < end)
    answers = _begun_inside(observed)
    third = max(1, len(answers) // 3)
    ttft_s = [answer.ttft_s for answer in answers]
    due_s = [answer.due - start for answer in answers]
    window = {
        "steps": 1,
        "seconds": end - start,
        "work": round(float(tokens[inside].sum())),
        "prompt_tokens": fmean(answer.prompt_tokens for answer in answers),
        "cached_tokens": fmean(answer.cached_tokens for answer in answers),
        "open_s": sum(float(answer.times[-1]) - answer.due for answer in answers),
        "lag_median_s": median(observed.lags_s or [0.0]),
        # Of the first and the last third of the requests.
        "ttft_s": [median(ttft_s[:third]), median(ttft_s[-third:])],
        "due_s": [median(due_s[:third]), median(due_s[-third:])],
    }
    if spec.concurrency and spec.output_tokens:
        step_s = _step_times(times[inside] - start, tokens[inside], end - start, spec.concurrency * spec.output_tokens)
        window.update(steps=len(step_s), step_s=step_s, unevenness=1.0, search_steps=0, stopped_in=[], compilations=0)
    return window


def _step_times(times: np.ndarray, tokens: np.ndarray, seconds: float, round_tokens: int) -> list[float]:
    """Cuts a closed loop's window into steps of equal tokens, in which stalls and drift show as in training.

    A step is at least a second, and an answer for each user, since the work within an answer is uneven.
    """
    order = np.argsort(times)
    done = np.cumsum(tokens[order])
    steps = max(1, int(min(done[-1] / round_tokens, seconds)))
    edges = times[order][np.searchsorted(done, done[-1] * np.arange(1, steps) / steps)]
    return np.diff([0.0, *edges, seconds]).round(6).tolist()


def latency_figures(spec: ServingSpec, observed: Observed) -> dict[str, float]:
    """Returns the figures of the requests that were due in the window, however late they ended."""
    answers = _begun_inside(observed)
    ttft_ms = [1000 * answer.ttft_s for answer in answers]
    tpot_ms = [1000 * answer.tpot_s for answer in answers if answer.tpot_s is not None]
    if 2 * len(tpot_ms) <= len(answers):  # a short answer may well be whole before the client wakes
        raise RunFailure(
            "most answers came in one piece, so their tokens cannot be timed. "
            "Use a server that streams and no proxy that buffers, or raise output_tokens."
        )
    good = sum(_is_good(spec, answer) for answer in answers)
    return {
        "ttft_p50_ms": median(ttft_ms),
        "ttft_p99_ms": _p99(ttft_ms),
        "tpot_p50_ms": median(tpot_ms),
        "tpot_p99_ms": _p99(tpot_ms),
        "within_limits_percent": 100 * good / len(answers),
        "window_requests": len(answers),
        "client_cpu_percent": 100 * observed.cpu_s / (observed.end - observed.start),
        "client_lag_p99_ms": 1000 * _p99(observed.lags_s or [0.0]),
    }


def _is_good(spec: ServingSpec, answer: Answer) -> bool:
    """An answer in one piece has its whole wait in the time to the first token."""
    if 1000 * answer.ttft_s > spec.ttft_limit_ms:
        return False
    return answer.tpot_s is None or 1000 * answer.tpot_s <= spec.tpot_limit_ms


def _begun_inside(observed: Observed) -> list[Answer]:
    answers = [answer for answer in observed.answers if answer.due >= observed.start]
    if any(len(answer.times) == 0 for answer in answers):
        raise RunFailure("an answer came without text, so its tokens cannot be timed. Use another model or server.")
    return answers


def _p99(values: Sequence[float]) -> float:
    """Returns the least value that 99% of them do not exceed. It is never interpolated, and so never flatters."""
    return sorted(values)[-(-99 * len(values) // 100) - 1]
