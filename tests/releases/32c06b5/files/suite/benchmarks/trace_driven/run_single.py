#!/usr/bin/env python3
"""Replay one recurring job from traces, with Zeus choosing the batch size."""

import sys
from pathlib import Path

# In a checkout, perjoule needs no install.
sys.path[0] = str(Path(__file__).resolve().parents[2] / "src")

from perjoule.cli import simulate
from perjoule.cli.series_flags import launch

sys.exit(launch(simulate.add_arguments, simulate.execute, __doc__))
