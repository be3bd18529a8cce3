"""Serving runs against the scripted server."""

import contextlib
import json
import shlex
import sys
from pathlib import Path

from support.commands import ROOT, read_json, run, start

LAUNCHER = (sys.executable, ROOT / "benchmarks/external.py", "serving")
BRIEF = {"input_tokens": 32, "output_tokens": 8, "duration": 0.5, "warmup_seconds": 0}


def flags(values):
    return [f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}") for name, value in values.items()]


def _server(script):
    log = Path("served.jsonl").absolute()
    return [sys.executable, "-S", str(ROOT / "tests/support/scripted_server.py"), f"--log={log}", *flags(script)]


def server_command(**script):
    return shlex.join(_server(script)) + " --port {port}"


@contextlib.contextmanager
def running_server(preexec_fn=None, **script):
    """Yields its URL."""
    with start(*_server(script), stderr=None, preexec_fn=preexec_fn) as process:
        try:
            yield f"http://127.0.0.1:{process.stdout.readline().split()[0]}"
        finally:
            process.kill()


def serve(out="run", env=None, code=0, **settings):
    """Starts the job by hand, and returns its result."""
    done = run(*LAUNCHER, "--out", out, *flags({**BRIEF, **settings}), env=env, code=code)
    assert "Traceback" not in done.stderr, done.stderr
    return read_json(Path(out, "result.json"))


def served():
    """What the server really did, for each request that it finished."""
    return [json.loads(line) for line in Path("served.jsonl").read_text().splitlines()]


def window_of(out):
    """The beginning and the end of a run's window, on the clock that all processes of a machine share."""
    lines = map(json.loads, next(Path(out).glob("*.journal.jsonl")).read_text().splitlines())
    return [line["at"] for line in lines if isinstance(line, dict) and "steady" in (line.get("begin"), line.get("end"))]


def doubt_codes(result):
    return {reason["code"] for reason in result["throughput"]["reasons"] if reason["grade"] == "poor"}
