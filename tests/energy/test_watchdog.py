"""The sampler's watchdog ends a sampler that is stuck, and spares one that was suspended."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from perjoule.core.ranks import Rank
from perjoule.energy.collector import Collector
from perjoule.energy.files import rank_files
from perjoule.energy.methods import select

STUCK = """
import ctypes, signal
from perjoule.energy.sampler import _reset_watchdog
_reset_watchdog()
signal.raise_signal(signal.SIGALRM)
print(signal.getitimer(signal.ITIMER_REAL)[0], flush=True)
signal.setitimer(signal.ITIMER_REAL, 0.01)
ctypes.PyDLL(None).pause()  # it holds the interpreter lock
"""


def test_a_sampler_goes_on_after_a_suspension_in_which_its_alarm_fell_due():
    collector = Collector(rank_files(Path("p.csv"), 0), select(["estimate"], "cpu"), 20, Rank(0, 1, 0, "n"))
    collector.start()
    try:
        for number in (signal.SIGSTOP, signal.SIGALRM, signal.SIGCONT):
            os.kill(collector._process.pid, number)
        time.sleep(0.2)
        before = collector.journal_bytes
        collector.flush()
        assert collector.journal_bytes > before
    finally:
        collector.discard()


def test_the_second_alarm_ends_a_sampler_that_is_stuck():
    done = subprocess.run([sys.executable, "-c", STUCK], capture_output=True, text=True, timeout=20)
    assert 0 < float(done.stdout) <= 14 and done.returncode == -signal.SIGALRM
