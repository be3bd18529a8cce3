"""Asks each command for its verdict on made-up runs, and spoils such runs."""

import json
import tempfile
from datetime import timedelta
from pathlib import Path

from support.in_process import perjoule
from support.made_fleet import FIRST_NIGHT, nights

EXIT_CODES = {"passed": 0, "failed": 1, "undecided": 2}
A, B, RUNS = Path("a"), Path("b"), Path("runs")
FLOOR = "{metric: tokens_per_second, at_least: 95000}"
WITHIN = "{metric: tokens_per_second, within: 3%}"


def answer(*arguments):
    """The JSON of a command, whose exit code must be its verdict's."""
    done = perjoule(*arguments, "--json", code=None)
    record = json.loads(done.stdout)
    assert done.returncode == EXIT_CODES[(record.get("check") or record).get("verdict", "passed")], done.stderr
    return record


def outcome(verdict, findings):
    return verdict, {finding["code"] for finding in findings}


def checked(folder, *clauses, flags=()):
    contract = Path(folder).with_name("contract.yaml")
    contract.write_text(f"checks: [{', '.join(clauses)}]")
    return answer("check", folder, "--contract", contract, *flags)


def check(folder, *clauses, flags=()):
    record = checked(folder, *clauses, flags=flags)
    return outcome(record["verdict"], [finding for each in record["checks"] for finding in each["findings"]])


def gate(*arguments):
    record = answer(*arguments, "--fail-below", 0.95)["check"]
    return outcome(record["verdict"], record["findings"])


def day(night):
    return f"{FIRST_NIGHT + timedelta(days=night, hours=6):%Y-%m-%d}"


def history(folder, night, *flags):
    """As on the morning after that night."""
    return gate("history", folder, "--as-of", f"{day(night)}T06:00", *flags)


def choice(*arguments):
    (found,) = answer("plan", *arguments, "--tokens", 1e9)["choices"]
    return *outcome(found["verdict"], found["findings"]), found["option"] and found["option"]["set"]


def report(*arguments, code=0):
    with tempfile.TemporaryDirectory() as folder:
        perjoule("report", *arguments, "--out", Path(folder, "s.json"), code=code)
        return json.loads(Path(folder, "s.json").read_text())


def cards(record):
    return {card["question"].split(",")[0].split(" per ")[0]: card for card in record["answers"]}


def graded(quality, code):
    return {"throughput": {"quality": quality, "reasons": [{"code": code, "grade": quality, "text": code}]}}


def with_energy(record, **keys):
    return {**record, "energy": {**record["energy"], **keys}}


def with_code(records, digest, commit="c0ffee", name="code_digest"):
    commit_name = "commit" if name == "code_digest" else "script_commit"
    return [{**r, "provenance": {**r["provenance"], name: digest * 64, commit_name: commit}} for r in records]


def with_sensor(records, scope, factor, **facts):
    """Beside the GPU's, which counts, another sensor that reads `factor` times as much."""
    for record in records:
        (gpu,) = record["energy"]["sensors"]
        other = {
            "channel": f"command:{scope}",
            "scope": scope,
            "counted": False,
            "energy_wh": factor * gpu["energy_wh"],
        }
        record["energy"]["sensors"].append({**gpu, **other, **facts})
    return records


def repeats(speed=1, night=0, **options):
    return nights([speed], night, **options)


HOST_BOUND = {"note_codes": ["host_bound"]}
LOST_PATH = {"fast_paths": [], "fast_paths_lost": {"compile": "no compiler"}}
