"""Jobs that run on this machine."""

import builtins
import os
import re
import subprocess
import time
from pathlib import Path

import pytest

from perjoule.core.processes import family, is_running
from perjoule.core.run_folder import RunFolder
from perjoule.core.supervisor import end_processes
from perjoule.suite.submit import run_locally, still_runs

LEAVES_A_TASK = "setsid sleep 600 & echo $! > .task; mv .task task"


@pytest.mark.parametrize(("then", "seconds", "ending"), [("wait", 0.01, "timeout\n"), ("exit 3", None, "exit 3\n")])
def test_no_process_outlives_its_job(then, seconds, ending, monkeypatch):
    real_wait = subprocess.Popen.wait

    def wait_once_started(process, timeout=None):
        while not Path("task").exists():
            time.sleep(0.01)
        return real_wait(process, timeout)

    monkeypatch.setattr(subprocess.Popen, "wait", wait_once_started)
    folder = RunFolder(Path.cwd())
    folder.script.write_text(f"{LEAVES_A_TASK}; {then}\n")
    run_locally(folder, seconds)
    assert folder.ending.read_text() == ending and not still_runs(folder)
    assert not is_running(int(Path("task").read_text()))


def test_processes_are_ended_where_other_users_processes_cannot_be_read(monkeypatch):
    """With hidepid=1, /proc lists them and refuses to open their files."""
    others, real_open = {int(name) for name in os.listdir("/proc") if name.isdigit()}, builtins.open

    def guarded(path, *arguments, **options):
        found = re.match(r"/proc/(\d+)/", str(path))
        if found and int(found[1]) in others:
            raise PermissionError(1, "Operation not permitted", path)
        return real_open(path, *arguments, **options)

    with subprocess.Popen(["sh", "-c", "trap '' TERM; sleep 600 & echo $!; wait"], stdout=subprocess.PIPE) as script:
        task = int(script.stdout.readline())
        monkeypatch.setattr(builtins, "open", guarded)
        members = family(script.pid)
        end_processes(lambda: members, grace_s=0.5)
    assert script.returncode == -9 and not is_running(task)
