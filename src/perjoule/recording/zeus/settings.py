"""The ZEUS_* variables."""

from __future__ import annotations

import math
import os
import re
from pathlib import Path
from typing import Callable, NamedTuple

from perjoule.core.errors import InputError


class ZeusSettings(NamedTuple):
    target: float
    log_dir: Path
    job_id: str
    cost_threshold: float
    eta: float
    warmup_iterations: int
    measured_iterations: int
    use_optimal_limit: bool

    def account(self, batch_size: int) -> Path:
        return self.log_dir / f"{self.job_id}+bs{batch_size}.train.json"

    def clear_account(self, batch_size: int) -> None:
        """After a crash, an earlier job's would pass for this one's."""
        self.log_dir.mkdir(parents=True, exist_ok=True)
        self.account(batch_size).unlink(missing_ok=True)


def _text(name: str, default: str, pattern: str, remedy: str) -> str:
    value = os.environ.get(name, "").strip() or default
    if not re.fullmatch(pattern, value, re.IGNORECASE):
        raise InputError(f"{name} is {repr(value) if value else 'not set'}. {remedy}")
    return value


def _number(name: str, default: float | None, is_valid: Callable[[float], bool], remedy: str) -> float:
    text = _text(name, "" if default is None else str(default), ".+", remedy)
    try:
        if is_valid(float(text)):
            return float(text)
    except ValueError:
        pass
    raise InputError(f"{name} is {text!r}. {remedy}")


def job_settings(target: float | None = None) -> ZeusSettings:
    """`target` stands in where ZEUS_TARGET_METRIC is not set."""
    counts = _text(
        "ZEUS_PROFILE_PARAMS",
        "10,40",
        r"\d{1,9} *, *0*[1-9]\d{0,8}",
        "Give whole numbers of warm-up and of measured iterations, such as 10,40.",
    )
    return ZeusSettings(
        _number("ZEUS_TARGET_METRIC", target, math.isfinite, "Give the metric to stop at, such as 0.84."),
        Path(os.environ.get("ZEUS_LOG_DIR") or "zeus_log"),
        _text("ZEUS_JOB_ID", "zeus", "[^/]{1,200}", "Give a name without a slash."),
        _number("ZEUS_COST_THRESH", math.inf, lambda cost: cost >= 0, "Give a cost in joules, or inf."),
        _number("ZEUS_ETA_KNOB", 0.5, lambda eta: 0 <= eta <= 1, "Give a number from 0 (time) to 1 (energy)."),
        int(counts.split(",")[0]),
        int(counts.split(",")[1]),
        _text("ZEUS_USE_OPTIMAL_PL", "true", "true|false", "Give True or False.").lower() == "true",
    )


def log_prefix() -> str:
    return _text("ZEUS_LOG_PREFIX", "", ".+", "Give the start of the power and time files' names, such as logs/run1.")


def monitor_interval_ms() -> float:
    return _number("ZEUS_MONITOR_SLEEP_MS", 100, lambda ms: 1 <= ms <= 60_000, "Give 1 to 60000 milliseconds.")
