"""A real Trainer and a real Lightning fit, on fake GPUs."""

import json
from pathlib import Path

import pytest
from pytest import approx
from support import in_process
from support.commands import ROOT, read_json, script

from perjoule.core.errors import InputError

PROGRAM = ROOT / "tests/support/tracked_frameworks.py"
WARM_UP_BATCHES = 4


def logged(folder):
    """The scalars that reached TensorBoard, by the end of their names."""
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(str(min(folder.rglob("events.*"), key=lambda path: path.stat().st_mtime))).Reload()
    return {tag.rpartition("/")[2]: [event.value for event in events.Scalars(tag)] for tag in events.Tags()["scalars"]}


def steady_parts(folder, rank):
    (journal,) = folder.glob(f"*.{rank}.journal.jsonl")
    marks = [json.loads(line) for line in journal.read_text().splitlines() if '"at"' in line]
    return zip(
        *([mark["at"] for mark in marks if mark.get(edge) == "steady"] for edge in ("begin", "end")), strict=True
    )


def check_fit(ranks):
    folder, watts = Path(str(ranks)), [300, 320][:ranks]
    seen = [read_json(folder / f"seen.{rank}.json") for rank in range(ranks)]
    result, records = read_json(folder / "run/result.json"), map(read_json, sorted(folder.glob("run/rank.*.json")))
    figures = result["metrics"]
    assert figures["window_tokens"] == sum(sum(own["tokens"][WARM_UP_BATCHES:]) for own in seen)
    assert figures["window_steps"] == 10 and result["settings"]["devices"] == ranks
    joules = sum(each * record["window"]["seconds"] for each, record in zip(watts, records, strict=True))
    assert figures["energy_wh"] * 3600 == approx(joules, rel=0.01)
    assert [sensor["channel"] for sensor in result["energy"]["sensors"]] == ["pynvml:0", "pynvml:1"][:ranks]

    moments = seen[0]["outside"]
    assert len(moments) >= 5 and result["phases_s"]["paused"] >= 0.2 * len(moments)  # evaluations and checkpoints
    for rank in range(ranks):
        parts = list(steady_parts(folder / "run", rank))
        assert parts and not [moment for moment in moments for begin, end in parts if begin < moment < end]

    scalars = logged(folder / "work")
    assert scalars["power_w"] == approx([sum(watts)] * 4, rel=0.02)
    assert scalars["energy_wh"] == sorted(scalars["energy_wh"]) and scalars["energy_wh"][-1] > scalars["energy_wh"][0]
    assert scalars["steady_tokens_per_wh"] == approx([figures["tokens_per_wh"]])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("framework", "example", "unit", "work"),
    [
        ("transformers", "transformers_trainer", "tokens", approx(15 * 8 * 12, rel=0.1)),
        ("lightning", "lightning_fit", "samples", 55 * 16),
    ],
    ids=["transformers", "lightning"],
)
def test_a_fit_gives_the_known_energy_and_the_exact_tokens_and_the_example_runs(nvml, framework, example, unit, work):
    printed = script(PROGRAM, framework, ROOT / f"examples/{example}.py", env=nvml(step=20)).stdout.split()
    check_fit(ranks=1)
    check_fit(ranks=2)
    resumed, tokens = read_json("1/run/run-2/result.json")["metrics"], read_json("1/seen.0.json")["resumed"]
    assert (resumed["window_steps"], resumed["window_tokens"]) == (6, sum(tokens[WARM_UP_BATCHES:]))
    assert read_json("1/failed/result.json")["reason"] == "OSError: the checkpoint failed"
    assert "tiny" in in_process.perjoule("report", "1/run", "2/run", "--recompute", "--out", "page.html").stdout
    compared = in_process.perjoule("compare", "1/run/result.json", "1/run/run-2", "--json").stdout
    assert len(json.loads(compared)["pairs"]) == 1

    (figures,) = (read_json(path)["metrics"] for path in Path("example").rglob("result.json"))
    assert (float(printed[-2]), printed[-1]) == (figures[f"{unit}_per_second"], f"{unit}/s")
    assert figures[f"window_{unit}"] == work and f"examples/{example}.py" in (ROOT / "README.md").read_text()


@pytest.mark.parametrize(
    ("wrong", "words"), [({"warmup": 1}, "warmup_steps"), ({"unit": "images"}, "Add count"), ({"count": len}, "unit")]
)
def test_a_wrong_argument_is_refused_at_once(wrong, words):
    from perjoule.integrations.updates import TrackedUpdates

    with pytest.raises(InputError, match=words):
        TrackedUpdates(**wrong)
