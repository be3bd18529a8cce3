"""node_power.json: the raw samples of each node's power, fetched after a job. Nothing else asks a server."""

from __future__ import annotations

import contextlib
import hashlib
import math
import os
import threading
import time
from pathlib import Path
from typing import Any, Dict

from perjoule.core.errors import InputError
from perjoule.core.files import read_record, write_record
from perjoule.core.locations import cache_dir
from perjoule.core.run_folder import OK, RunFolder
from perjoule.core.secrets import mask_message
from perjoule.energy import prometheus
from perjoule.energy.scraped import awaits_fall, usual_step_s

_PADDING_S = 150.0  # so that a sample lies beyond each edge
_TIMEOUT_S_PER_HOST = 0.05
_LONGEST_WAIT_S = 75.0  # for the first scrape after a job: an interval of a minute, and the scrape itself
_SCRAPE_TIMEOUT_S = 10.0  # Prometheus' default
_SKIP_SLOW_SERVER_S = 300.0
_TOO_SLOW = "Prometheus did not answer in time"

# By host: `labels`, `times` and `watts`, or else a `problem`.
Answers = Dict[str, Dict[str, Any]]


def allow_token_for(url: str) -> None:
    """Notes that this user's own site names a server. A run folder from someone else may name any."""
    with contextlib.suppress(OSError):
        _mark(url, "named").parent.mkdir(parents=True, exist_ok=True)
        _mark(url, "named").touch()


def _mark(url: str, kind: str) -> Path:
    return cache_dir() / "prometheus" / f"{hashlib.sha256(url.encode()).hexdigest()[:32]}.{kind}"


def lacks_node_power(folder: RunFolder) -> bool:
    """Whether combining a job again may add samples of its nodes' power."""
    return folder.node_power.exists() and bool(_lacking(_lifetimes(folder), stored_answers(folder)))


def fetch_node_power(folder: RunFolder) -> None:
    """Stores the samples that a job's folder still lacks, or why there are none, if its site names a server."""
    source = read_record(folder.job, "job").get("prometheus") if folder.job.exists() else None
    if not source:
        return
    prometheus.checked_url(source["url"])
    answers = stored_answers(folder)
    wanted = _lacking(_lifetimes(folder), answers)
    if not wanted:
        return
    if not answers and _was_slow(source["url"]):  # the jobs of a sweep are combined in turn, and would each wait
        answers = {host: {"problem": _TOO_SLOW} for host in wanted}
    else:
        _ask_until_whole(source, wanted, answers)
    write_record(folder.node_power, "node-power", {"query": source["query"], "hosts": answers})


def recent_samples(source: dict[str, str], host: str) -> dict[str, Any]:
    """Returns a host's samples of the last minutes, asked for as after a job, or else a `problem`."""
    now = time.time()
    return _ask_in_time(source, {host: (now - _PADDING_S, now)})[host]


def stored_answers(folder: RunFolder) -> Answers:
    """Reads and checks what was fetched so far."""
    if not folder.node_power.exists():
        return {}
    answers = read_record(folder.node_power, "node-power").get("hosts")
    if not isinstance(answers, dict) or not all(map(_is_answer, answers.values())):
        raise InputError(f"{folder.node_power} is damaged. Remove it, and combine again.")
    return answers


def _is_answer(answer: Any) -> bool:
    try:
        if "problem" in answer:
            return isinstance(answer["problem"], str) and bool(answer["problem"])
        times, watts = answer["times"], answer["watts"]
        is_ordered = all(before < after for before, after in zip(times, times[1:]))
        return "labels" in answer and len(times) == len(watts) and is_ordered and math.isfinite(sum(times + watts))
    except (KeyError, TypeError, OverflowError):
        return False


def _lifetimes(folder: RunFolder) -> dict[str, tuple[float, float]]:
    """Returns when each host's first rank began and its last ended. A job that failed, or did not measure, has none."""
    lifetimes: dict[str, tuple[float, float]] = {}
    for path in folder.rank_files():
        record = read_record(path, "rank")
        if record["status"] != OK or "energy_file" not in record:
            return {}
        start, end = lifetimes.get(record["host"], (record["started_at"], record["ended_at"]))
        lifetimes[record["host"]] = min(start, record["started_at"]), max(end, record["ended_at"])
    return lifetimes


def _lacking(lifetimes: dict[str, tuple[float, float]], answers: Answers) -> dict[str, tuple[float, float]]:
    lacking = {}
    for host, (start, end) in lifetimes.items():
        times = answers.get(host, {}).get("times")
        if not times or times[-1] < end or awaits_fall(times, answers[host]["watts"], end):
            lacking[host] = start, end
    return lacking


def _was_slow(url: str) -> bool:
    mark = _mark(url, "slow")
    return mark.exists() and time.time() - mark.stat().st_mtime < _SKIP_SLOW_SERVER_S


def _ask_until_whole(source: dict[str, str], wanted: dict[str, tuple[float, float]], answers: Answers) -> None:
    """Asks, and asks again for the hosts whose next scrape is needed and about to come."""
    latest = time.time() + _LONGEST_WAIT_S
    while wanted:
        fresh = _ask_in_time(source, wanted)
        for host, answer in fresh.items():
            # A server that has since dropped its old samples takes none away.
            if len(answer.get("times", ())) >= len(answers.get(host, {}).get("times", ())):
                answers[host] = answer
        due = {host: _next_scrape(fresh[host]) for host in _lacking(wanted, fresh)}
        wanted = {host: wanted[host] for host, moment in due.items() if time.time() < moment < latest}
        if wanted:
            time.sleep(max(1.0, min(due[host] for host in wanted) - time.time() - _SCRAPE_TIMEOUT_S))


def _next_scrape(answer: dict[str, Any]) -> float:
    """Returns the time by which a series that goes on has its next sample."""
    times = answer.get("times") or [0.0]
    interval_s = usual_step_s(times)
    return times[-1] + interval_s + min(interval_s + 1, _SCRAPE_TIMEOUT_S)


def _ask_in_time(source: dict[str, str], wanted: dict[str, tuple[float, float]]) -> Answers:
    """Asks in a thread, since a socket's timeout bounds neither a name lookup nor an answer that trickles."""
    url, answers = source["url"], {host: {"problem": _TOO_SLOW} for host in wanted}

    def ask_all() -> None:
        for host, (start, end) in wanted.items():
            try:
                answers[host] = _ask(source, host, start, end)
            except prometheus.NoAnswer as why:
                answers[host] = {"problem": mask_message(str(why))}
            except TimeoutError:
                return

    thread = threading.Thread(target=ask_all, daemon=True)
    thread.start()
    thread.join(prometheus.TIMEOUT_S + _TIMEOUT_S_PER_HOST * len(wanted))
    in_time = dict(answers)
    with contextlib.suppress(OSError):
        if {"problem": _TOO_SLOW} in in_time.values():
            _mark(url, "slow").touch()
        else:
            _mark(url, "slow").unlink()
    return in_time


def _ask(source: dict[str, str], host: str, start: float, end: float) -> dict[str, Any]:
    url, selector = source["url"], prometheus.selector_for(source["query"], host)
    token = os.environ.get(prometheus.TOKEN, "").strip() if _mark(url, "named").exists() else ""
    found = prometheus.raw_series(url, selector, start - _PADDING_S, end + _PADDING_S, token)
    found = [series for series in found if series.times]
    # A series that ended before the job, or began after it, is that of an exporter which was set up anew.
    found = [series for series in found if series.times[0] <= end and start <= series.times[-1]] or found
    if not found:
        raise prometheus.NoAnswer("Prometheus has no samples of this host. Check the label in node_power_query")
    if len(found) > 1:
        first, second = found[0].labels, found[1].labels
        differing = ", ".join(sorted(name for name in {*first, *second} if first.get(name) != second.get(name)))
        raise prometheus.NoAnswer(
            f"{len(found)} series match this host, and differ in {differing:.80}. Narrow node_power_query to one"
        )
    return found[0]._asdict()
