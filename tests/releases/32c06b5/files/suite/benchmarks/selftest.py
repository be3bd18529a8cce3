#!/usr/bin/env python3
"""One rank of the self-test's job. `perjoule run selftest` plans the job and starts this."""

import sys
from pathlib import Path

# In a checkout, or in a run's copy of one, perjoule needs no install.
sys.path[0] = str(Path(__file__).resolve().parents[1] / "src")

from perjoule.cli import train
from perjoule.selftest.runner import main

sys.exit(main(train.main))
