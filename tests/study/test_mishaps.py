"""Studies that are killed, that run out of disk, or whose trials stall."""

import json
import os
import signal
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.commands import BIN, processes_naming, rows, run, start, wait_for
from support.in_process import perjoule, refusal
from support.small_disk import says_only_that_it_is_full, small_disk
from test_recur import SCRIPT, history, series
from test_tune_session import Machine, resume, said, tune

from perjoule.core.errors import InputError
from perjoule.study.journal import Journal
from perjoule.study.runner import run_processes
from perjoule.study.sweep import remote, summary
from perjoule.study.sweep.folds import Fold
from perjoule.study.sweep.plan import SweepTrial
from perjoule.study.sweep.session import Resources, Sweep
from perjoule.workloads.capriccio.spec import FineTuneSpec

STALLED = {"quality": "poor", "reasons": [{"code": "stall", "grade": "poor", "text": "stall: 45 s were lost"}]}
TUNE = ("tune", "--model", "tiny", "--max-len", 8, "--global-batch-size", 2, "--steps", 1, "--site", "site.yaml")
# Children in the script's own group, in another group, and an orphan in another session. None hears of its parent.
WRAPPER = """#!/bin/bash
child=(sh -c 'touch "$0"; while :; do sleep 1; done')
"${child[@]}" "$HERE/plain" &
(setsid "${child[@]}" "$HERE/orphan" &)
timeout 600 "${child[@]}" "$HERE/timed"
echo never
"""


def executable(name, text):
    Path(name).write_text(text)
    Path(name).chmod(0o755)
    Path("site.yaml").write_text(f"scheduler: local\npython: {json.dumps(str(Path(name).absolute()))}\n")


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
@pytest.mark.parametrize("command", [("recur", "--", "./wrapper", "{bs}"), TUNE], ids=["recur", "tune"])
def test_a_killed_study_leaves_no_child_of_a_wrapper(command, number, tmp_path):
    executable("wrapper", WRAPPER)
    with start(BIN / "perjoule", *command, env={"HERE": tmp_path}) as study:
        try:
            wait_for(lambda: all(map(os.path.exists, ("plain", "orphan", "timed"))), "the children")
        finally:
            study.send_signal(number)
    wait_for(lambda: not processes_naming(tmp_path), "the children to end", 60)


@pytest.mark.parametrize(("ending", "code"), [("exit 7", 7), ("kill -KILL $$", -9), ("kill -TERM $$", -15), (":", 0)])
def test_a_trial_ends_as_its_command_did_and_takes_its_children_along(ending, code, tmp_path):
    script = f'setsid sh -c \'touch "$0"; while :; do sleep 1; done\' "$0" & until [ -e "$0" ]; do :; done; {ending}'
    assert run_processes(["sh", "-c", script, str(tmp_path / "child")], Path("log"), [os.environ]) == code
    assert not processes_naming(tmp_path)


@pytest.mark.slow
def test_a_series_rules_nothing_out_for_a_full_disk_and_resumes():
    Path("job.py").write_text(SCRIPT)
    perjoule(*series("--policy", "zeus", out="whole"))
    with small_disk() as disk:
        command = (*disk.enter, BIN / "perjoule", *series("--policy", "zeus", out=disk.path / "series"))
        # Its log is on that disk too, so the script's complaint is lost.
        fault = f"while size == 64: open({str(disk.path / 'filler')!r}, 'ab', 0).write(bytes(2**16))"
        says_only_that_it_is_full(run(*command, env={"FAULT": fault}, code=2).stderr)
        says_only_that_it_is_full(run(*command, code=2).stderr)
        disk.free()
        run(*command)
        assert history(disk.seen / "series") == history("whole")


@pytest.mark.parametrize(
    ("then", "status"), [("sys.exit(1)", None), ("sys.exit(0)", None), ("raise MemoryError", "oom")]
)
def test_another_full_disk_is_known_by_the_log(then, status, monkeypatch):
    Path("job.py").write_text(SCRIPT)
    monkeypatch.setenv("FAULT", f"if size == 64: print('save: Disk quota exceeded', flush=True); {then}")
    done = perjoule(*series("--policy", "zeus", count=2), code=0 if status else 2)
    assert dict(history()).get(64) == status and ("the disk is full" in done.stderr) == (not status)


@pytest.mark.slow
def test_the_tuner_stops_at_a_full_disk_and_remembers_nothing_of_that_trial():
    with small_disk() as disk:
        command = (*disk.enter, BIN / "perjoule", *TUNE, "--out", disk.path / "tuning", "--max-trials", 1)
        executable("python", '#!/bin/sh\necho std::bad_alloc; cat /dev/zero > "$FILLER"\n')
        disk.fill()
        says_only_that_it_is_full(run(*command, code=2).stderr)
        disk.free()
        says_only_that_it_is_full(run(*command, env={"FILLER": disk.path / "filler"}, code=2).stderr)
        assert (disk.seen / "tuning/journal.jsonl").read_text().count("\n") == 1
        disk.free()
        executable("python", "#!/bin/sh\necho 'cache: No space left on device'; exit 1\n")
        done = run(*command, code=2)
        says_only_that_it_is_full(done.stderr)
        assert "not finished" in done.stdout and (disk.seen / "tuning/trials/002").exists()


def test_a_sweeps_worker_reports_a_full_disk_and_no_failure():
    with small_disk() as disk:
        disk.fill()
        flags = ["--no-such-flag"]
        with pytest.raises(OSError, match="No space left"):
            remote.attempt(flags, str(disk.seen / "trial"), 1, {})
        disk.free()
        assert remote.attempt(flags, str(disk.seen / "trial"), 1, {})["status"] == "failed"


@given(st.floats(0, 1))
def test_a_journal_that_was_cut_anywhere_resumes(share):
    path = Path("journal.jsonl")
    path.unlink(missing_ok=True)
    with Journal(Path(), "recur-journal", {"seed": 1}) as journal:
        journal.append({"n": 1})
    os.truncate(path, round(share * path.stat().st_size))
    with Journal(Path(), "recur-journal", {"seed": 1}) as journal:
        journal.append({"n": 2})
    with Journal(Path(), "recur-journal", {"seed": 1}) as journal:
        assert journal.read(dict) in ([{"n": 2}], [{"n": 1}, {"n": 2}])


def test_a_foreign_file_in_the_journals_place_is_kept():
    Path("series").mkdir()
    Path("series/journal.jsonl").write_text("my notes")
    assert "damaged" in refusal(*series()) and Path("series/journal.jsonl").read_text() == "my notes"


def test_a_sweep_refuses_a_damaged_journal():
    with Journal(Path("out"), "sweep-journal", {}) as journal:
        journal.append({"status": "ok"})
    with pytest.raises(InputError, match="damaged"):
        Sweep([], Path("out"), Resources({}, None, None, 0), print).run()


class Stalling(Machine):
    """The best micro batch stalls in its first so many trials."""

    def __init__(self, stalls):
        super().__init__()
        self.stalls = stalls

    def run(self, spec, compile_only, timeout_s):
        outcome = super().run(spec, compile_only, timeout_s)
        if spec.batch_size == 8 and self.ran.count(8) <= self.stalls:
            return replace(outcome, result=outcome.result._replace(tokens_per_second=8.0), throughput=STALLED)
        return replace(outcome, throughput={"quality": "good", "reasons": []})


def test_the_tuner_measures_a_stalled_trial_again():
    found = tune(Stalling(1))
    assert (found.choice().batch_size, found.row()["throughput_quality"]) == (8, "good")
    assert "Trial 4 (micro batch 8) was not steady, and is set aside: stall: 45 s" in said(found)


def test_a_second_stall_counts_with_a_warning_until_the_tuning_is_resumed():
    found = resume(Stalling(2))
    assert found.choice().batch_size == 4 and "Trial 5 (micro batch 8) was not steady, and may have" in said(found)
    assert resume(Stalling(0)).choice().batch_size == 8


def test_a_series_names_its_stalled_try_and_a_trace_leaves_its_time_out(monkeypatch):
    Path("job.py").write_text(SCRIPT)
    result = {"format": "perjoule-result", "format_version": 1, "status": "ok", "throughput": STALLED}
    written = f"os.mkdir(sys.argv[3]); json.dump({result}, open(sys.argv[3] + '/result.json', 'w'))"
    monkeypatch.setenv("FAULT", f"if seed == 124: report['time'] *= 13; {written}")
    for _ in ("new", "resumed"):
        shown = perjoule(*series("--b_0", 32, "--b_min", 32, "--b_max", 32, count=2), "{out}").stdout
        assert "Not steady: 1 trial." in shown and "Recurrence 2, try 1 (batch size 32): stall: 45 s" in shown
    assert "stalled" in perjoule("data", "zeus-traces", "--from", "series", "--out", "trace").stderr
    assert rows(Path("trace/summary_power_own.csv").read_text())[0]["time_per_epoch"] == "10"


def test_a_sweep_names_its_stalled_trial_and_its_subset():
    trial = SweepTrial("config", "model", Fold("", {}, ""), FineTuneSpec())
    entry = {"status": "ok", "reason": None, "folder": "here", "devices": [{"host": "n1", "name": "CPU"}]}
    stalled = {**entry, "metrics": {"eval_subset_rows": 50}, "throughput": STALLED}
    findings = " ".join(
        summary.write_summary(Path(), [summary.run_row(trial, e) for e in (entry, stalled)], 2).findings
    )
    assert "stall: 45 s were lost (see here)" in findings and "only 50 rows" in findings
    assert [row["throughput_quality"] for row in rows(Path("runs.csv").read_text())] == ["", "poor"]
    assert rows(Path("experiments.csv").read_text())[0]["throughput_quality"] == "poor"
